"""Schedulers through the config and in real runs: replay, and resuming."""

import json
import logging
import shutil
from pathlib import Path

import numpy as np
import pytest
import yaml
from analysis.records import write_run
from pandas.testing import assert_frame_equal
from tiny import tiny
from toy_learners import ADDING

import evosweep
from evosweep.analysis.report import write_report
from evosweep.config.compose import compose
from evosweep.config.keys import CONFIG_DIR
from evosweep.config.resolve import resolve
from evosweep.core.errors import InputError

TINY = [*ADDING, "population=8", "warmup_generations=1", "eval.every=0"]
REPLAY = ["scheduler=replay", "scheduler.run=source"]


def resolved(*overrides):
    return resolve(compose(overrides))


def write_source(name="source", **changes):
    """The champion, member 2, descends from members 1 and 0."""
    run = {
        "fitness": [[1, 5, 3], [9, 6, 4], [7, 8, 12]],
        "parents": np.array([[0, 1, 2], [1, 1, 2], [0, 1, 0]]),
        "columns": {"hp.lr": np.array([[0.1, 1e-5, 0.1], [1 / 3, 0.1, 0.1], [0.1, 0.1, 3e-4]])},
        "steps_per_generation": 7,
    }
    return write_run(Path(name), **run | changes)


def test_a_replay_takes_the_champion_s_line_and_the_recorded_budget():
    write_source()
    replay = resolved(*REPLAY)
    assert replay.config.scheduler.schedule == {"clip": (0.2,), "lr": (1e-5, 1 / 3, 3e-4)}
    assert (replay.config.generations, replay.config.steps_per_generation) == (3, 7)
    assert not {"lr", "clip"} & set(replay.constants) and not replay.notes
    config = resolved(*REPLAY, "generations=5", "steps_per_generation=2").config
    assert (config.generations, config.steps_per_generation) == (5, 2)
    assert resolved(*REPLAY, "stop.env_steps=1e6").config.generations is None


def test_a_replay_is_as_long_as_the_champion_s_line_and_not_as_what_was_planned():
    source = write_source()
    config, summary = source / "config.yaml", source / "summary.json"
    config.write_text(yaml.safe_dump(yaml.safe_load(config.read_text()) | {"generations": 99}))
    assert resolved(*REPLAY).config.generations == 3
    written = json.loads(summary.read_text())
    written["champion"]["generation"] = 2
    summary.write_text(json.dumps(written))
    assert resolved(*REPLAY).config.generations == 2


@pytest.mark.parametrize(
    "choice",
    [
        f"{group}={file.stem}"
        for group in ("learner", "env")
        for file in sorted((CONFIG_DIR / group).glob("*.yaml"))
        if "???" not in file.read_text()
    ],
)
def test_no_learner_or_environment_brings_a_budget_into_a_replay(choice):
    config = compose([choice, *REPLAY])
    assert (config["generations"], config["steps_per_generation"]) == (None, None)


def test_the_fingerprint_covers_the_schedule_and_not_its_folder():
    shutil.copytree(write_source(), "é copy")
    write_source("other", parents=np.indices((3, 3))[1])
    first, copy, other = (
        resolved("scheduler=replay", f"scheduler.run={run}").fingerprint
        for run in ("source", "é copy", "other")
    )
    assert first == copy != other


def test_a_recorded_replay_does_without_its_source(caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("evosweep"), "propagate", True)
    write_source()
    replay = resolved(*REPLAY, "learner.clip=0.3")
    recorded = yaml.safe_load(yaml.safe_dump(replay.as_dict()))
    assert resolve(recorded).as_dict() == recorded
    shutil.rmtree("source")
    assert resolve(recorded).fingerprint == replay.fingerprint
    assert not caplog.text
    write_source(parents=np.indices((3, 3))[1])
    assert resolve(recorded).fingerprint == replay.fingerprint
    assert "source now holds another" in caplog.text


def test_what_the_user_sets_is_never_silently_ignored():
    write_source()
    replay = resolved(*REPLAY, "learner.lr=0.01", "learner.clip=0.2", "space.discount.low=0.95")
    assert replay.constants["lr"] == 0.01 and not replay.scheduler.space
    assert replay.notes == (
        "scheduler=replay does not use space.discount.",
        "learner.lr is fixed, so it is not replayed.",
    )


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("scheduler=replay", "scheduler.run: name the folder"),
        ("scheduler=replay scheduler.run=nowhere", "scheduler.run: nowhere is not a run folder"),
        ("scheduler=replay scheduler.run=cut", "cut has no champion .* interrupted"),
        ("scheduler=replay scheduler.run=sac", "sac sets tau, which this learner lacks"),
        ("scheduler=replay scheduler.schedule={lr:[1]}", "generations: a value is required"),
        ("{written} scheduler.schedule={lrr:[1]}", "Did you mean 'lr'"),
        ("{written} scheduler.schedule={discount:[0.9,2]}", "discount to 2, outside its range"),
        ("{written} scheduler.schedule={lr:[]}", "scheduler.schedule.lr: .*at least 1"),
        ("scheduler=mf_pbt scheduler.periods=[5,1]", "scheduler.periods: .*longer than"),
        ("scheduler=pb2 scheduler.replace_fraction=0.8", "add up to more than 1"),
        ("scheduler=pbt scheduler.perturb_factors={lrr:0.5}", "factors.lrr: .*Did you mean 'lr'"),
    ],
)
def test_bad_settings_are_refused(overrides, message):
    write_source("cut", status="interrupted")
    write_source("sac", columns={"hp.tau": 0.01})
    written = "scheduler=replay generations=2 steps_per_generation=1"
    with pytest.raises(InputError, match=message):
        resolved(*overrides.replace("{written}", written).split())


@pytest.mark.parametrize("name", ["pb2", "pbt", "mf_pbt", "cso"])
@pytest.mark.slow
def test_a_resumed_run_decides_as_an_unbroken_one(name):
    settings = [*TINY, f"scheduler={name}"]
    whole = evosweep.train([*settings, "generations=6", "run_dir=whole"])
    evosweep.train([*settings, "generations=2", "run_dir=halves"])
    halves = evosweep.train([*settings, "generations=6", "run_dir=halves"])
    assert halves.manifest["attempts"][-1]["resumed_from"] == 2
    assert_frame_equal(halves.members, whole.members, check_exact=True)


@pytest.mark.slow
def test_a_resumed_replay_goes_on_with_its_schedule():
    rates = [0.3, 0.1, 0.7, 0.2]
    settings = [*TINY, "scheduler=replay", f"scheduler.schedule={{rate:{rates}}}"]
    evosweep.train([*settings, "generations=2"])
    run = evosweep.train(settings)
    assert run.manifest["attempts"][-1]["resumed_from"] == 2
    assert run.schedule()["hp.rate"].tolist() == rates


def test_fresh_members_train_on_exactly_the_recorded_values_and_then_hold_the_last():
    rates = [3e-3, 1 / 700, 1 / 700, 1e-4, 2e-3, 5e-4]
    written = ["scheduler=replay", f"scheduler.schedule={{rate:{rates}}}"]
    source = evosweep.train([*TINY, *written, "generations=6", "run_dir=source"])
    schedule = source.schedule().filter(like="hp.")
    assert schedule["hp.rate"].tolist() == rates
    members = evosweep.train([*TINY, *REPLAY, "seed=1", "generations=7"]).members
    expected = schedule.iloc[np.repeat([0, 1, 2, 3, 4, 5, 5], 8)].reset_index(drop=True)
    assert_frame_equal(members.filter(like="hp."), expected, check_exact=True)
    assert (members["parent"] == members["member"]).all()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("learner", "name"), [("sac", "pb2"), ("es", "mf_pbt"), ("erl_ga", "cso"), ("cem_rl", "pb2")]
)
def test_each_kind_of_learner_can_be_searched_replayed_and_reported(learner, name):
    source = evosweep.train(tiny(learner, "population=8", f"scheduler={name}", "run_dir=source"))
    assert (source.members["parent"] != source.members["member"]).any()
    replay = evosweep.train(tiny(learner, "population=8", *REPLAY, "seed=1"))
    assert_frame_equal(*(run.schedule().filter(like="hp.") for run in (source, replay)))
    page = write_report([source.path], Path("report")).read_text(encoding="utf-8")
    assert "<h2>Family tree" in page and ("<h2>Candidates" in page) == (learner != "sac")
