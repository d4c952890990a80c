"""What is refused before anything is written."""

from pathlib import Path

import pytest
from trainers.climbing import config
from trainers.toys import Climber

from evosweep.core.errors import InputError
from evosweep.engine.hosted.trainers import _metrics, scores
from evosweep.run.prepare import prepare, resolve_here


def checked(toy):
    resolved = resolve_here(config(toy, trainer={"check": True, "workers": 1}))
    prepare(resolved).population.close()


@pytest.mark.parametrize(
    ("toy", "told"),
    [
        ("Forgetful", "load does not restore what save wrote"),
        ("WithoutMomentum", "load does not restore all that training depends on"),
        ("SetInItsWays", r"space.stride: it has no effect.* 0.001 and with 0.1\. Read hp"),
    ],
)
def test_the_check_finds_the_mistake(toy, told):
    with pytest.raises(InputError, match=told):
        checked(toy)
    assert not Path("run").exists()


def test_the_check_accuses_no_clock_and_no_value_that_needs_another(messages):
    checked("Subtle")
    assert not messages.text


def test_the_check_says_if_a_trainer_ignores_its_seeds(messages):
    checked("Unseeded")
    assert "two results for the same seeds" in messages.text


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
        (Climber, {"fitness": "distance"}, "scored by its own `score`"),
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
