"""Simulated searches, in which it is known what matters."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from analysis.records import write_run
from schedulers.building import SQUARE, build

from evosweep.analysis.diagnostics import effects
from evosweep.cli.main import main
from evosweep.record.reader import load_run

SPACE = {name: {"low": 0, "high": 1} for name in SQUARE}


def search(gain, name="pbt", seed=0):
    """Members differ in their luck, which heirs inherit, and `y` does nothing."""
    scheduler, rng, rows = build(name, SQUARE, 16), np.random.default_rng(seed), []
    (state, points), parent, skill = scheduler.init(rng, 16), np.arange(16), rng.normal(size=16)
    for generation in range(1, 31):
        skill = skill[parent] + gain(points[:, 0]) + rng.normal(size=16)
        rows.append((skill + rng.normal(size=16), parent, *points.T))
        state, (parent, _, points, _) = scheduler.update(
            rng, state, points, rows[-1][0], generation
        )
    fitness, parents, x, y = map(np.array, zip(*rows, strict=True))
    columns = {"fitness": fitness, "parent": parents, "hp.x": x, "hp.y": y}
    columns["generation"] = np.indices(x.shape)[0] + 1
    columns["member"] = np.indices(x.shape)[1]
    members = pd.DataFrame({name: values.ravel() for name, values in columns.items()})
    config = {"space": SPACE, "anneal": {}, "cooldown": 0}
    return SimpleNamespace(members=members, config=config, manifest={"forks": []})


@pytest.mark.parametrize("name", ["pbt", "random"])
@pytest.mark.parametrize(
    ("gain", "better"),
    [
        (lambda x: 8 * x, "higher values"),
        (lambda x: -8 * x, "lower values"),
        (lambda x: -30 * (x - 0.5) ** 2, "the middle"),
    ],
)
def test_the_value_that_matters_mostly_comes_first_with_its_better_side(name, gain, better):
    firsts = [effects(search(gain, name, seed))[0] for seed in range(10)]
    assert sum((first.name, first.better) == ("x", better) for first in firsts) >= 8


@pytest.mark.slow
@pytest.mark.parametrize("name", ["pbt", "random"])
def test_where_nothing_matters_little_is_claimed(name):
    runs = (search(lambda x: 0, name, seed) for seed in range(400))
    claims = np.mean([any(effect.better for effect in effects(run)) for run in runs])
    print(f"\n{name}: {claims:.1%}")
    assert claims <= 0.05


def test_the_best_label_is_named_and_the_page_shows_it_as_text(tmp_path):
    labels = np.array(["adam", "<sgd>", "lion"] * 4)
    fitness = np.tile((labels == "<sgd>") * 20.0 + np.arange(12), (4, 1))
    settings = {"space": {"rule": {"choices": ["adam", "<sgd>", "lion"]}}, "parents": np.arange(12)}
    run = write_run(tmp_path / "run", fitness=fitness, columns={"hp.rule": labels}, **settings)
    assert main(["report", str(run), "--out", "report"]) == 0
    assert "<td>&lt;sgd&gt;</td>" in (tmp_path / "report/index.html").read_text()


def test_too_few_members_give_no_table(tmp_path):
    assert effects(load_run(write_run(tmp_path / "run", parents=np.arange(4)))) == []


@pytest.mark.parametrize(
    "choices", [["adam", "sgd"], pytest.param([False, True], marks=pytest.mark.slow)]
)
def test_schedules_of_labels_and_of_unequal_lengths_are_compared(tmp_path, choices):
    for seed, length in enumerate((4, 6)):
        settings = {"space": {"rule": {"choices": choices}}, "columns": {"hp.rule": choices * 2}}
        write_run(tmp_path / f"runs/{seed}", fitness=np.ones((length, 4)), seed=seed, **settings)
    assert main(["report", "runs", "--out", "report"]) == 0
    assert (tmp_path / "report/figures/schedules.png").exists()
