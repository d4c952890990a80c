"""Callbacks and stopping rules."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from tiny import results
from toy_learners import ADDING

import evosweep
from evosweep.cli.main import main
from evosweep.core.plan import Standing, StopRules, rule_met

STEPS_PER_GENERATION = 4 * (3 + 2 * 5)
FAST = [*ADDING, "checkpoint.every=100", "eval.every=0", "generations=6", "learner.params.peak=2.5"]


def train(**keywords):
    return evosweep.train(FAST, **keywords)


def attempts():
    return len(evosweep.load_run("run").manifest["attempts"])


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    return train(run_dir=tmp_path_factory.mktemp("whole"))


def test_the_callback_sees_each_generation_and_can_end_the_run(whole):
    reports = []

    def callback(report):
        reports.append(report)
        return report.generation == 3

    run = train(callback=callback)
    assert (run.status, run.summary["stopped_by"], run.summary["generations"]) == (
        "finished",
        "callback",
        3,
    )
    assert run.summary["champion"]["fitness"] == reports[-1].members["fitness"].max()
    train(callback=callback)
    assert attempts() == 1 and len(reports) == 3

    train(callback=callback, generations=7)
    seen = pd.concat([report.members for report in reports[:6]], ignore_index=True)
    pd.testing.assert_frame_equal(seen, whole.members)
    for number, report in enumerate(reports[:6], 1):
        so_far = whole.members.query(f"generation <= {number}")
        leader = so_far.loc[so_far["fitness"].idxmax()]
        assert (report.generation, report.env_steps) == (number, number * STEPS_PER_GENERATION)
        for column in ("generation", "member", "fitness", "hp.rate"):
            assert report.best[column] == leader[column]


@pytest.mark.slow
def test_a_callback_s_decision_outlasts_a_kill_before_the_champion_is_saved(monkeypatch):
    from evosweep.record.writer import Recorder

    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(Recorder, "finish", lambda *args: 1 / 0)
        train(callback=lambda report: report.generation == 2)
    assert train(callback=lambda report: report.generation == 2).summary["generations"] == 2


@pytest.mark.parametrize(
    "rule",
    [
        "env_steps",
        *(pytest.param(x, marks=pytest.mark.slow) for x in ("fitness", "seconds", "patience")),
    ],
)
def test_a_rule_ends_the_run_and_the_same_command_does_nothing(rule, whole):
    fittest = whole.members.groupby("generation")["fitness"].max()
    limit, generation = {
        "fitness": (fittest[2], 2),
        "env_steps": (2 * STEPS_PER_GENERATION + 1, 3),
        "seconds": (1e-9, 1),
        "patience": (2, fittest.idxmax() + 2),
    }[rule]
    for _ in range(2):
        assert main(["train", *FAST, f"stop.{rule}={limit}"]) == 0
    summary = evosweep.load_run("run").summary
    assert (summary["status"], summary["stopped_by"]) == ("finished", f"stop.{rule}")
    assert summary["generations"] == generation and attempts() == 1


@pytest.mark.slow
def test_a_looser_rule_continues_a_run_and_a_tighter_one_is_refused(whole):
    train(stop={"env_steps": 1})
    assert results(train().path) == results(whole.path)
    with pytest.raises(evosweep.InputError, match=r"stop.env_steps: .* in generation 1 .* holds 6"):
        train(stop={"env_steps": 1})


@pytest.mark.slow
def test_seconds_count_over_all_attempts(whole):
    shutil.copytree(whole.path, "run")
    whole.timings.assign(elapsed=100.0 * whole.timings["generation"]).to_parquet(
        "run/timings.parquet"
    )
    run = train(generations=99, stop={"seconds": 600.0001})
    assert (run.summary["stopped_by"], run.summary["generations"]) == ("stop.seconds", 7)
    assert Path("run/checkpoints/7").exists()


@given(st.lists(st.integers(0, 5), min_size=1, max_size=12), st.integers(1, 4))
def test_patience_counts_generations_since_the_first_best(values, patience):
    standing = Standing()
    for value in values:
        standing = standing.after(0, 0.0, np.array([np.nan, value, np.inf]))
    waited = len(values) - 1 - values.index(max(values))
    assert bool(rule_met(StopRules(patience=patience), standing)) == (waited >= patience)
