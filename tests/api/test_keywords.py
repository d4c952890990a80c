"""Keywords of `evosweep.train` mean what the same overrides mean."""

from pathlib import Path

import numpy as np
import pytest
import toy_envs
from hypothesis import given, settings
from hypothesis import strategies as st

import evosweep
from evosweep.config.compose import compose
from evosweep.config.overrides import compose_with

LR = {"low": 1e-4, "high": 1e-2, "scale": "log"}


@pytest.mark.parametrize(
    ("keywords", "overrides"),
    [
        (
            dict(
                learner="sac", env="pendulum", population=np.int64(4), trackers=[], space={"lr": LR}
            ),
            "learner=sac env=pendulum population=4 trackers=[] "
            "space.lr={low:1e-4,high:1e-2,scale:log}",
        ),
        (
            dict(
                learner={"name": "td3", "hidden_sizes": (8, 8)},
                scheduler={"name": "pb2", "window": 9},
            ),
            "learner=td3 learner.hidden_sizes=[8,8] scheduler=pb2 scheduler.window=9",
        ),
        (
            dict(
                env={"name": "pendulum", "params": {"g": 1.6}},
                stop={"patience": 3},
                run_dir=Path("é 1"),
            ),
            "env=pendulum env.params.g=1.6 stop.patience=3 run_dir='é\N{NO-BREAK SPACE}1'",
        ),
        (dict(env={"name": "Acrobot-v1"}, space={"lr": None}), "env.name=Acrobot-v1 space.lr=null"),
        (
            dict(env={"suite": "brax", "name": "ant"}, tuning=None, experiment=None),
            "env=brax env.name=ant ~tuning",
        ),
        (dict(env={"factory": "toy_envs.reach"}), "env=custom env.factory=toy_envs.reach"),
    ],
)
def test_they_give_the_same_config(keywords, overrides):
    texts = [text.replace("\N{NO-BREAK SPACE}", " ") for text in overrides.split(" ")]
    assert compose_with([], keywords) == compose(texts)


def test_they_win_over_overrides():
    composed = compose_with(["seed=1", "learner=sac", "generations=3"], dict(seed=2, learner="dqn"))
    assert (composed["seed"], composed["learner"]["name"], composed["generations"]) == (2, "dqn", 3)


@settings(max_examples=10)
@given(st.text("a7 é'\",:=[]{}\\#", min_size=1), st.floats(allow_nan=False, allow_infinity=False))
def test_text_and_numbers_arrive_unchanged(text, number):
    params = {"text": text, "number": number, "both": [text, {"n": number}]}
    composed = compose_with([], dict(study=text, env={"params": params}))
    assert (composed["study"], composed["env"]["params"]) == (text, params)


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        (dict(populaton=4), "populaton: unknown key. Did you mean 'population'"),
        (dict(learner={"name": "sacc"}), "learner: there is no 'sacc'. Did you mean 'sac'"),
        (dict(seed=object()), "seed: expected a number, text, a list or a dictionary"),
        (dict(cluster="slurm"), "need the command"),
        (dict(callback=3), "callback: expected a function"),
        (dict(overrides={"seed": 1}), "overrides: .* list"),
        (dict(env=object()), "must return an evosweep.Env"),
        (dict(scheduler=toy_envs.bandit), "expected an evosweep.Scheduler"),
    ],
)
def test_a_mistake_is_named_and_nothing_is_written(keywords, message):
    with pytest.raises(evosweep.InputError, match=message):
        evosweep.train(**keywords)
    assert not list(Path().iterdir())
