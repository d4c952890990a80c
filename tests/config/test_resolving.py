from pathlib import Path

import pytest
from tiny import GRADIENTS_ALONE, LEARNERS

from evosweep.config.compose import compose
from evosweep.config.keys import CONFIG_DIR
from evosweep.config.resolve import resolve


def resolved(overrides):
    return resolve(compose(overrides.split()))


@pytest.mark.parametrize("learner", LEARNERS)
def test_each_learner_brings_its_scheduler_and_its_recorded_config_resolves_again(learner):
    first = resolved(f"learner={learner}")
    gradients_alone = learner in GRADIENTS_ALONE
    assert first.config.scheduler.name == ("branching" if gradients_alone else "fixed")
    assert (first.config.population > 1) == bool(first.config.space) == gradients_alone
    again = resolve(first.as_dict())
    assert (again.as_dict(), again.fingerprint) == (first.as_dict(), first.fingerprint)


@pytest.mark.parametrize("preset", sorted(file.stem for file in CONFIG_DIR.glob("experiment/*")))
def test_each_experiment_resolves(preset):
    assert resolved(f"experiment={preset}").config.study == "bench"


@pytest.mark.parametrize(
    ("clean", "same"),
    [
        ("", "generations=999 trackers=[] devices=2 eval.every=3 checkpoint.every=7 study=other"),
        ("", "env=gymnax env.name=cartpole-V1"),
        ("seed=100000", "seed=1e5"),
        ("seed=100000", "seed='100000'"),
        ("learner.lr=0.001", "learner.lr='1e-3'"),
        ("learner.lr=0.001", "space.lr=null"),
    ],
)
def test_these_are_the_same_run(clean, same):
    assert resolved(same).name == resolved(clean).name


def test_whatever_changes_results_changes_the_fingerprint():
    changes = ["", "seed=1", "population=8", "steps_per_generation=3", "warmup_generations=7"]
    changes += ["fitness_episodes=3", "learner.epochs=1", "learner.value_weight=1", "env=acrobot"]
    changes += ["space.lr.high=0.1", "scheduler=random", "scheduler.perturb_factor=0.1"]
    assert len({resolved(change).fingerprint for change in changes}) == len(changes)


def test_a_fixed_value_is_used_and_no_longer_searched():
    pinned = resolved("learner.lr=0.25")
    assert pinned.constants["lr"] == 0.25 and "lr" not in pinned.scheduler.space
    assert pinned.notes == ("learner.lr is fixed, so it is not searched.",)


@pytest.mark.parametrize("name", ["007", "été 2026", "a;b $(c) 'd'", "true", "x,y"])
def test_a_study_keeps_its_name(name):
    found = resolve(compose([f"study={name}"]))
    assert found.config.study == found.path.parent.name == name


def test_a_study_cannot_leave_the_runs_folder():
    assert resolved("study=../..").path.resolve().parents[1] == Path("runs").resolve()


@pytest.mark.parametrize(
    ("group", "start"),
    [
        *(("env", f"{before}# @package _global_") for before in ("", "\ufeff", "---\n", "# é\n")),
        ("experiment", ""),
    ],
)
def test_the_working_folder_adds_presets_however_they_were_saved(group, start):
    Path("conf", group).mkdir(parents=True)
    text = "\nseed: '5'\nlearner:\n  lr: 1e-3\nenv: {suite: gymnax, name: CartPole-v1}\n"
    Path("conf", group, "mine.yaml").write_text(start + text, "utf-8", newline="\r\n")
    assert resolved(f"{group}=mine").name == resolved("seed=5 learner.lr=0.001").name
