"""What the figure of a distribution shows, read back through its own axis."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from trackers.records import Training

from evosweep import load_run
from evosweep.core.space import dimension
from evosweep.trackers.backends.mlflow.figures import draw
from evosweep.trackers.generations import distributions
from evosweep.trackers.tracker import Distribution


def marks(axes):
    return {label.get_text(): label.get_position()[1] for label in axes.get_yticklabels()}


def test_every_generation_lies_on_one_axis_with_the_champions_line():
    run = load_run(Training("run", generations=6).finish())
    axes = draw("hp/lr", distributions(run)["hp/lr"]).axes[0]

    def height(rate):  # in a space from 1e-12 to 1e-2
        return (np.log10(rate) + 12) / 10

    assert marks(axes) == pytest.approx({text: height(float(text)) for text in marks(axes)})
    cells = axes.collections[0].get_array().filled(0)
    for generation, rates in run.members.groupby("generation")["hp.lr"]:
        counts, _ = np.histogram(height(rates), len(cells), (0, 1))
        assert cells[:, generation - 1].tolist() == counts.tolist()

    member, [line] = 1, axes.lines
    assert (line.get_label(), list(line.get_xdata())) == ("champion", [1, 2, 3, 4, 5, 6])
    for generation in range(6, 0, -1):
        row = run.members.set_index(["generation", "member"]).loc[generation, member]
        assert line.get_ydata()[generation - 1] == pytest.approx(height(row["hp.lr"]))
        member = row["parent"]


def test_diverged_members_are_left_out_and_an_unfinished_run_shows_its_leader():
    run = load_run(Training("run", generations=9).advance(4).path)
    axes = draw("fitness", distributions(run)["fitness"]).axes[0]
    assert axes.collections[0].get_array().filled(0).sum(axis=0).tolist() == [5, 3, 0, 5]
    assert axes.lines[0].get_label() == "leader"


@given(st.lists(st.floats(allow_nan=False, allow_infinity=False, width=32), min_size=1))
@example([0.2, 0.20000000000000004])
@example([-200.0, -200.000001])
def test_every_score_is_in_the_figure(scores):
    axes = draw("fitness", Distribution(pd.Series(scores, index=[1] * len(scores)))).axes[0]
    assert axes.collections[0].get_array().sum() == len(scores)
    assert marks(axes)


@pytest.mark.parametrize(
    ("fields", "values", "expected"),
    [
        ({"choices": ["relu", "tanh"]}, ["tanh", "tanh"], {"relu": 0.25, "tanh": 0.75}),
        ({"choices": [False, True]}, [True, False], {"False": 0.25, "True": 0.75}),
        ({"choices": [64, 8]}, [8.0, 64.0], {"64": 0.25, "8": 0.75}),
        (None, ["a", "b"], {"a": 0.25, "b": 0.75}),
        (None, [3.0, 3.0], {"3": 0.5}),
        (dict(low=0.9, high=0.999, scale="one_minus_log"), [0.95, 0.99], {"0.99": 0.5}),
        (dict(low=-100, high=-1, scale="log"), [-5.0, -7.0], {"-10": 0.5}),
        # Annealed, out of their dimensions.
        (dict(low=0.1, high=1, scale="log"), [0.5, 0.01], {"0.01": 0, "0.1": 0.5}),
        (dict(low=0.1, high=1, scale="log"), [0.5, 0.0], {"0": 0, "0.5": 0.5}),
    ],
)
def test_the_axis_suits_each_kind_of_dimension(fields, values, expected):
    series = pd.Series(values, index=[1, 2], name="champion")
    axes = draw("x", Distribution(series, fields and dimension(fields), series)).axes[0]
    assert {text: marks(axes)[text] for text in expected} == pytest.approx(expected)
    assert axes.collections[0].get_array().sum() == 2
