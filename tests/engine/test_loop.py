"""The loop, with a learner that only reports what it was given."""

import dataclasses
import json

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from tiny import job_of, results, tiny

import evosweep
from evosweep.core.learner import ENV_STEPS, Episodes, Max, Mean, Sum
from evosweep.engine.checkpoint import find_start
from evosweep.engine.compiled import CompiledPopulation
from evosweep.engine.loop import Attempt
from evosweep.engine.programs import Programs

STEPS = 2**30  # per learner step, so that one generation overflows 32 bits


def witness(diverges=lambda hp: False):
    """The state is the sum of all learning rates so far. The return is that plus noise."""

    def step(key, total, hp):
        after = jnp.where(diverges(hp), jnp.nan, total + hp["lr"])
        seen = {"before": Max(total), "after": Max(after), "draw": jax.random.uniform(key)}
        return after, {**seen, ENV_STEPS: Sum(STEPS), "never": Mean(0.0, 0)}

    def score(key, total, episodes):
        return Episodes(total + jax.random.uniform(key, (episodes,)), jnp.full(episodes, 5))

    return evosweep.Learner({}, lambda key, hp: 0.0, step, lambda total: total, score)


def train(folder, *overrides, learner=None):
    usual = ["population=8", "generations=6", "warmup_generations=2", "steps_per_generation=1"]
    usual += ["first_draw=uniform"]
    job = job_of(tiny("ppo", *usual, "devices=4", "eval.every=2", f"run_dir={folder}", *overrides))
    job.path.mkdir(exist_ok=True)
    names = [*job.constants, *job.scheduler.space]
    programs = Programs(learner or witness(), job.plan, job.layout.mesh(), names, job.first_size)
    population = CompiledPopulation(job.plan, lambda width: programs, lambda size: size)
    job = dataclasses.replace(job, population=population)
    Attempt(job, find_start(job)).run()
    return evosweep.load_run(folder)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return train(tmp_path_factory.mktemp("run"))


def grid(run, column):
    """`[generation, member]`."""
    return run.members.pivot(index="generation", columns="member", values=column).to_numpy()


def test_each_member_starts_from_exactly_its_recorded_parents_state(run):
    inherited = np.take_along_axis(grid(run, "train.after")[:-1], grid(run, "parent")[1:], 1)
    np.testing.assert_array_equal(grid(run, "train.before")[1:], inherited)


def test_the_value_recorded_is_the_value_applied(run):
    before, lr, after = (
        grid(run, c).astype("f4") for c in ("train.before", "hp.lr", "train.after")
    )
    np.testing.assert_array_equal(after, before + lr)


def test_nobody_inherits_during_warm_up_and_the_worst_does_after_it(run):
    replaced = grid(run, "parent") != np.arange(8)
    assert replaced.sum(1).tolist() == [0, 0, 0, 1, 1, 1]
    np.testing.assert_array_equal(replaced[3:].argmax(1), grid(run, "fitness")[2:-1].argmin(1))
    np.testing.assert_array_equal(np.diff(grid(run, "hp.clip"), axis=0) != 0, replaced[1:])


def test_members_share_their_scoring_episodes_and_nothing_else(run):
    noise = grid(run, "fitness") - grid(run, "train.after")
    assert np.ptp(noise, axis=1).max() < 1e-6 < np.diff(np.sort(noise[:, 0])).min()
    assert run.members["train.draw"].is_unique


def test_steps_are_counted_exactly_and_leave_evaluation_out(run):
    expected = [generation * 8 * (STEPS + 4 * 5) for generation in range(1, 7)]
    assert grid(run, "env_steps")[:, 0].tolist() == expected
    assert run.summary["env_steps"] == expected[-1]


def test_a_mean_of_nothing_is_null(run):
    assert run.members["train.never"].isna().all()


def test_the_champion_is_the_fittest_and_is_scored_on_episodes_of_its_own(run):
    champion, fitness = run.summary["champion"], grid(run, "fitness")
    assert champion["member"] == fitness[-1].argmax()
    assert champion["hyperparameters"]["lr"] == grid(run, "hp.lr")[-1, champion["member"]]
    assert run.evaluations["generation"].tolist() == [2, 4, 6]
    scores = {champion["return_mean"], fitness[-1].max(), run.evaluations["return_mean"].iloc[-1]}
    assert len(scores) == 3


def test_evaluation_and_checkpoints_never_alter_training(run, tmp_path):
    other = train(tmp_path, "eval.every=1", "eval.episodes=7", "checkpoint.every=1")
    assert results(other.path)["members.parquet"] == results(run.path)["members.parquet"]
    assert sorted(path.name for path in (tmp_path / "checkpoints").iterdir()) == ["4", "5", "6"]


def test_another_seed_gives_another_run(run, tmp_path):
    other = train(tmp_path, "seed=1")
    for column in ("hp.lr", "train.draw", "fitness"):
        assert not np.isin(grid(other, column)[0], grid(run, column)[0]).any()


def test_diverged_members_are_reported_and_replaced_and_are_never_parents(tmp_path, messages):
    run = train(tmp_path, "warmup_generations=0", learner=witness(lambda hp: hp["lr"] > 1e-3))
    diverged, parent = np.isnan(grid(run, "fitness")), grid(run, "parent")
    assert f"{diverged[0].sum()} member(s) diverged in generation 1" in messages.text
    assert not np.take_along_axis(diverged[:-1], parent[1:], 1).any()
    assert np.isfinite(run.summary["champion"]["return_mean"])


def test_if_all_diverge_the_run_stops_and_keeps_its_record(tmp_path):
    with pytest.raises(evosweep.RunError, match="every member diverged in generation 1"):
        evosweep.train(tiny("es", "run_dir=run", env="broken"))
    summary = json.loads((tmp_path / "run/summary.json").read_text())
    assert summary["status"] == "failed" and "diverged" in summary["reason"]
    assert evosweep.load_run("run").members["fitness"].isna().tolist() == [True]
