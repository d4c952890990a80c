"""A budget of steps or seconds gives a run its length, and annealing follows what ends the run."""

import re
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from tiny import results, tiny
from toy_learners import ADDING

import evosweep
from evosweep.analysis.notebook import card_of
from evosweep.cli.main import main
from evosweep.config.compose import compose
from evosweep.config.resolve import resolve
from evosweep.core.plan import Standing
from evosweep.run.overview import generations_left
from evosweep.trackers.generations import generations_after

STEPS = 4 * (3 + 2 * 5)  # in each generation
OPEN_ENDED = [text for text in ADDING if not text.startswith(("generations", "space"))]
OPEN_ENDED += ["checkpoint.every=100", "eval.every=0"]


@pytest.mark.parametrize(
    ("overrides", "generations"),
    [
        ("stop.fitness=3", 30),
        ("stop.env_steps=1e8", None),
        ("stop={seconds:60} learner=es", None),
        ("stop.env_steps=1e8 generations=30", 30),
        ("stop.env_steps=1e8 experiment=bench_pbt_ppo", 10),
        ("experiment=timed", None),
        ("experiment=timed stop.seconds=null", 30),
        ("learner=both", 7),
    ],
)
def test_a_budget_replaces_only_the_default_generations(overrides, generations):
    for name, text in {
        "experiment/timed": "stop: {seconds: 9}",
        "learner/both": "# @package _global_\ndefaults: [ppo]\ngenerations: 7\nstop: {seconds: 9}",
    }.items():
        (file := Path(f"conf/{name}.yaml")).parent.mkdir(parents=True)
        file.write_text(text)
    assert compose(overrides.split())["generations"] == generations


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("generations=null", "generations: a value is required, unless"),
        ("generations=null stop.patience=3 anneal.lr=0", "anneal_generations: a value is required"),
    ],
)
def test_a_run_needs_an_end_and_annealing_a_length(overrides, message):
    with pytest.raises(evosweep.InputError, match=message):
        resolve(compose(overrides.split()))


@pytest.mark.slow
def test_a_budget_is_spent_and_a_larger_one_continues_the_run(capsys):
    first = evosweep.train(OPEN_ENDED, stop={"env_steps": 31 * STEPS}, run_dir=None)
    assert (first.config["generations"], first.summary["generations"]) == (None, 31)
    run = evosweep.train(OPEN_ENDED, stop={"env_steps": 32 * STEPS + 1}, run_dir=None)
    assert run.path == first.path and run.manifest["attempts"][-1]["resumed_from"] == 31
    assert [g.number for g in generations_after(run, 0)] == [*range(1, 34)]
    assert main(["status", str(run.path)]) == 0
    assert " 33 " in capsys.readouterr().out and ">33<" in card_of(run)


@pytest.mark.parametrize(
    ("generations", "length"),
    [(1000, 4.5), *(pytest.param(*x, marks=pytest.mark.slow) for x in ((None, 4.5), (3, 3)))],
)
def test_annealing_follows_the_limit_that_ends_the_run(generations, length):
    settings = dict(anneal={"rate": 0}, stop={"env_steps": 4.5 * STEPS}, generations=generations)
    run = evosweep.train(OPEN_ENDED, **settings)
    expected = 1 - np.arange(length) / length
    assert run.members["hp.rate"][::4].tolist() == pytest.approx(expected)
    champion = run.summary["champion"]
    assert champion["hyperparameters"]["rate"] == pytest.approx(
        expected[champion["generation"] - 1]
    )


@pytest.mark.slow
def test_a_resume_under_a_budget_of_steps_is_exact(monkeypatch):
    def train(**more):
        return evosweep.train(OPEN_ENDED, anneal={"rate": 0}, stop={"env_steps": 200}, **more)

    train(callback=lambda report: report.generation == 2)
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr("evosweep.engine.race.Finalists.champion", lambda *_: 1 / 0)
        train()
    assert results(train().path) == results(train(run_dir="whole").path)


@pytest.mark.slow
def test_annealing_by_the_clock_follows_the_recorded_times():
    def stop(report):
        return report.generation == 4

    run = evosweep.train(OPEN_ENDED, anneal={"rate": 0}, stop={"seconds": 900}, callback=stop)
    first, *_ = elapsed = run.timings["elapsed"].to_numpy()
    expected = [1, *(1 - (elapsed[:-1] - first) / (900 - first))]
    assert run.members["hp.rate"][::4].tolist() == pytest.approx(expected, rel=1e-12)


def test_the_annealing_s_length_stays_as_it_was_recorded():
    def resolved(*overrides):
        return resolve(compose(["anneal.lr=0", *overrides]))

    assert len({resolved(f"stop.env_steps={n}").fingerprint for n in (5, 6)}) == 2
    pinned = [resolved(f"stop.env_steps={n}", "anneal_env_steps=4") for n in (5, 6)]
    assert pinned[0].fingerprint == pinned[1].fingerprint
    stored = resolved("generations=4").as_dict() | {"stop": {"env_steps": 10}}
    del stored["anneal_env_steps"], stored["anneal_seconds"]
    assert resolve(stored).config.factor("lr", Standing(1, env_steps=9)) == 0.75


@pytest.mark.slow
def test_a_dry_run_bounds_the_steps_by_the_first_limit(messages, capsys):
    def most_steps(*limits):
        settings = [text for text in tiny("ppo") if not text.startswith("generations")]
        assert main(["train", "--dry-run", *settings, *limits]) == 0
        found = re.search(r"At most ([\d,]+)", messages.messages[-1])
        return found and int(found[1].replace(",", ""))

    one = most_steps("generations=1", "stop.env_steps=1e6")
    assert most_steps("stop.env_steps=1e6") == 10**6 + one
    assert most_steps("stop.seconds=5") is None and "unknown" in capsys.readouterr().out


@pytest.mark.slow
def test_a_learner_that_counts_no_steps_is_not_trained_without_end():
    silent = evosweep.Learner(
        {"rate": 1.0},
        init=lambda key, hp: 0.0,
        step=lambda key, state, hp: (state + hp["rate"], {}),
        policy=lambda state: state,
        score=lambda key, policy, episodes: policy * np.ones(episodes),
    )
    with pytest.raises(evosweep.RunError, match=r"stop\.env_steps: the learner counted no steps"):
        evosweep.train(OPEN_ENDED, learner=silent, stop={"env_steps": 9})


@given(*[st.none() | st.integers(1, 40)] * 3, st.integers(1, 5), st.integers(1, 5))
def test_the_generations_left_are_those_until_the_first_limit(most, budget, time, steps, seconds):
    limits = {"generations": most, "env_steps": budget, "seconds": time}
    first = {"generations": 1, "env_steps": steps, "seconds": seconds}
    paces = (most, 1), (budget, steps), (time, seconds)
    ends = [n for n in range(1, 41) if any(limit and n * pace >= limit for limit, pace in paces)]
    left = min(generations_left(limits, first, first).values(), default=None)
    assert left == (ends[0] - 1 if ends else None)
