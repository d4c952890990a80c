"""What is refused before anything is written."""

import contextlib
import copy
import json
from pathlib import Path

import pytest
from trainers.climbing import config
from trainers.toys import Climber

from evosweep.core.errors import InputError
from evosweep.engine.checkpoint import find_start
from evosweep.engine.hosted.trainers import _metrics, _Watched, scores
from evosweep.run.prepare import prepare, resolve_here


def checked(toy, check=True, **changes):
    """Whether a run of it counts as exact."""
    job = prepare(resolve_here(config(toy, trainer={"check": check, "workers": 1}, **changes)))
    with contextlib.closing(job.population):
        return find_start(job).exact


@pytest.mark.parametrize(
    ("toy", "told"),
    [
        ("Forgetful", "load does not restore what save wrote"),
        ("SetInItsWays", r"stride has no effect\. .* 0.001 or 0.1\. Apply hp"),
        ("SetByFirstCall", r"stride has no effect\. "),
        ("UnseededAndSet", r"stride has no effect\. "),
        ("Stale", "stride has no effect after load"),
    ],
)
def test_the_check_finds_the_mistake(toy, told):
    with pytest.raises(InputError, match=told):
        checked(toy)
    assert not Path("run").exists()


def test_an_annealed_value_is_checked_too():
    with pytest.raises(InputError, match="stride has no effect after load"):
        checked("Stale", space={"stride": None}, anneal={"stride": 0})


def test_the_check_accuses_no_clock_and_no_value_that_needs_another(messages):
    assert checked("Subtle") and not messages.text


@pytest.mark.parametrize(
    ("toy", "told"),
    [
        ("Unseeded", "two results for the same seeds"),
        ("UnseededAndCoarse", "two results for the same seeds"),
        ("WithoutMomentum", "then differed in the score"),
        ("OwnGenerator", "then differed in what is saved"),
    ],
)
def test_a_trainer_that_does_not_repeat_itself_may_train_but_is_not_exact(toy, told, messages):
    assert not checked(toy) and told in messages.text


def test_a_trainer_that_was_not_checked_is_not_exact():
    assert not checked("Climber", check=False)


@pytest.mark.parametrize(
    "take",
    [dict, copy.copy, json.dumps, lambda hp: {**hp}, lambda hp: hp | {}, lambda hp: {} | hp],
)
def test_a_copy_of_hp_counts_as_reading_it(take):
    take(watched := _Watched({"a": 1, "b": 2}))
    assert watched.read == {"a", "b"}


def variant(**attributes):
    return type("Variant", (Climber,), attributes)


@pytest.mark.parametrize(
    ("toy", "changes", "told"),
    [
        (variant(load=None), {}, r"needs a method load\(self, folder\)"),
        (variant(train=lambda self, hp: {}), {}, r"train\(self, seed, hp, steps\)"),
        (variant(__init__=lambda self, config: None), {}, r"__init__\(self, seed, hp\)"),
        (variant(hyperparameters=["stride"]), {}, "needs an attribute hyperparameters"),
        (variant(hyperparameters={"sizes": [1]}), {}, "the default of sizes must be"),
        (Climber(0, {}), {}, "give the class itself"),
        (Climber, {"learner": {"params": {"nois": 1}}}, "params.nois: .* Did you mean 'noise'"),
        (Climber, {"space": {"hops": {"low": 0.5, "high": 2}}}, "write that default as 1.0"),
        (Climber, {"space": {"gait": {"low": 0, "high": 1}}}, "space.gait: expected {choices"),
        (Climber, {"space": {"gait": {"choices": ["walk", 2]}}}, "space.gait: .* of type str"),
        (Climber, {"learner": {"hops": 1.5}, "space": {"hops": None}}, "learner.hops: "),
        (Climber, {"anneal": {"hops": 0}}, "anneal.hops: only .* float"),
        (Climber, {"metrics": {"distance": "max"}}, "scored by its own `score`"),
        (Climber, {"trainer": {"timeout": 0}}, "trainer.timeout: "),
    ],
)
def test_a_wrong_class_or_setting_is_named(toy, changes, told):
    with pytest.raises(InputError, match=told):
        resolve_here(config(toy, **changes))


@pytest.mark.parametrize("returned", [0.5, [1.0], [1.0, "2"], [[1.0, 2.0]] * 2, None])
def test_score_must_give_a_number_for_each_episode(returned):
    with pytest.raises(InputError, match="a number for each of its 2 episodes"):
        scores(variant(score=lambda *_: returned)(0, {}), 0, 2)


@pytest.mark.parametrize("returned", [0.5, {"loss": [1, 2]}, {"loss": "low"}, {"env_steps": -1}])
def test_train_must_give_numbers_by_name(returned):
    with pytest.raises(InputError, match=r"learner.factory: train"):
        _metrics(returned)
