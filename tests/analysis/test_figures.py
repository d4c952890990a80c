"""What the figures draw, read back from their artists."""

import itertools

import numpy as np
import pytest
from analysis.records import write_arm, write_hybrid, write_run
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from matplotlib.colors import same_color

from evosweep.analysis import charts, plotting
from evosweep.analysis.comparison import compare
from evosweep.analysis.comparison_figures import comparison_figures
from evosweep.analysis.results import load_results
from evosweep.analysis.run_figures import has_living_descendants, run_figures, untangle
from evosweep.core.space import Choices, Interval
from evosweep.record.reader import load_run
from evosweep.record.scales import covering

trees = arrays(int, (5, 4), elements=st.integers(0, 3))


def figures(folder):
    return dict(run_figures(load_run(folder)))


def drawn(figure, colour):
    (line,) = [line for line in figure.axes[0].lines if same_color(line.get_color(), colour)]
    return list(line.get_ydata())


def legend(figure):
    return [text.get_text() for text in figure.legends[0].get_texts()]


@given(trees)
def test_no_branches_cross(parents):
    heights = untangle(parents)
    assert (np.sort(heights) == np.arange(4)).all()
    for g, (a, b) in itertools.product(range(1, 5), itertools.combinations(range(4), 2)):
        before = heights[g - 1, parents[g, a]] - heights[g - 1, parents[g, b]]
        assert before * (heights[g, a] - heights[g, b]) >= 0


@given(trees)
def test_living_lines_are_the_ancestors_of_the_last_generation(parents):
    ancestors = set()
    for member in range(4):
        for generation in reversed(range(5)):
            ancestors.add((generation, member))
            member = parents[generation, member]
    assert set(zip(*np.nonzero(has_living_descendants(parents)), strict=True)) == ancestors


def test_the_champion_s_line_follows_its_parents(tmp_path):
    folder = write_run(
        tmp_path / "run",
        fitness=[[1, 5, 3], [4, 6, 9], [12, 7, 10]],
        parents=np.array([[0, 1, 2], [0, 1, 1], [2, 1, 2]]),
        columns={"hp.lr": np.array([[0.1, 1e-4, 0.1], [0.1, 0.1, 1e-3], [1e-2, 0.1, 0.1]])},
    )
    found = figures(folder)
    assert list(found) == ["fitness", "lineage", "hyperparameters"]
    assert drawn(found["fitness"], charts.RED) == [5, 9, 12]
    assert drawn(found["fitness"], charts.BLUE) == [3, 6, 10]
    assert [text.get_text() for text in found["lineage"].axes[0].texts] == ["1", "2", "0"]
    assert [axes.get_title() for axes in found["hyperparameters"].axes] == ["lr"]
    assert drawn(found["hyperparameters"], charts.RED) == pytest.approx([0, 1 / 3, 2 / 3])


def test_erl_shows_its_agent_and_the_fate_of_injections(tmp_path):
    found = figures(write_hybrid(tmp_path / "run"))
    assert drawn(found["candidates"], charts.RED) == [0, 12, 24, 36, 48, 60]
    assert drawn(found["candidates"], charts.BLUE) == [1, 11, 21, 31, 41, 51]
    assert legend(found["injections"]) == ["Elite (3)", "Selected (1)", "Discarded (2)"]


def test_cem_rl_shows_its_updated_candidates(tmp_path):
    found = figures(write_hybrid(tmp_path / "run", "updated"))
    assert drawn(found["candidates"], charts.RED) == [3, 13, 23, 33, 43, 53]
    assert "injections" not in found


def test_training_shows_what_was_measured_and_not_the_counters(tmp_path):
    columns = {"train.kl": 0.1, "train.unmeasured": np.nan, "train.env_steps": 5}
    figure = figures(write_run(tmp_path / "run", columns=columns))["training"]
    assert [axes.get_title() for axes in figure.axes] == ["kl"]


def test_one_exploding_member_does_not_flatten_the_rest(tmp_path):
    fitness = np.indices((8, 8))[1] * 1.0
    fitness[3, 1] = -1e30
    assert (
        figures(write_run(tmp_path / "run", fitness=fitness))["fitness"].axes[0].get_ylim()[0] > -50
    )


@pytest.mark.parametrize(
    ("dimension", "values"),
    [
        (Interval(low=1e-9, high=1e-2, scale="log"), [1e-3]),
        (Interval(low=2e-4, high=3e-4, scale="log"), [2e-4]),
        (Interval(low=0.9, high=0.9999, scale="one_minus_log"), [0.95]),
        (Interval(low=0.1, high=1), [0.5]),
        (Interval(low=1e-4, high=1e-2, scale="log"), [0.0, 0.5]),
        (Choices(choices=(3, 1, 2)), [1, 2]),
        (Choices(choices=(1, 2)), [1, 1.5]),
        (None, [1e-5, 1e-2]),
    ],
)
def test_a_hyperparameter_s_axis_tells_the_truth(dimension, values):
    shown = covering(dimension, np.array(values))
    chart = charts.Chart([charts.Key("lr", charts.RED)], [charts.on_scale("lr", shown, [])])
    [axes] = plotting.draw(chart).axes
    assert shown.decode(shown.encode(values)) == pytest.approx(values)
    labels = [float(label.get_text()) for label in axes.get_yticklabels()]
    assert 3 <= len(labels) <= 9
    assert shown.decode(axes.get_yticks()) == pytest.approx(labels)


def test_many_arms_are_split_into_panels_in_which_no_colour_repeats(tmp_path):
    runs = [run for n in range(11) for run in write_arm(tmp_path, n, [n], fitness_episodes=n + 1)]
    _, curves = next(comparison_figures(compare(load_results(runs, None))))
    assert [len({line.get_color() for line in axes.lines}) for axes in curves.axes] == [4, 4, 3]
    assert len({axes.get_ylim() for axes in curves.axes}) == 1
    samples = curves.legends[0].get_lines()
    assert len({(line.get_color(), line.get_linestyle()) for line in samples}) == 11


def test_a_figure_has_every_generation_of_a_long_run_and_marks_who_diverged(tmp_path):
    fitness = np.indices((500, 2)).sum(axis=0) * 1.0
    fitness[7, 0] = np.nan
    found = figures(write_run(tmp_path / "run", fitness=fitness))
    assert drawn(found["fitness"], charts.RED) == list(range(1, 501))
    whole, close_up = found["lineage"].axes
    assert whole.lines[-1].get_xydata().tolist() == [[8, 0]]
    assert close_up.lines[-1].get_xdata().tolist() == list(range(461, 501))
