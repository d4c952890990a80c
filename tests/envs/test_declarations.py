"""What cannot be taken as it is declared is refused, by `train` and `check-env` alike."""

import re
from pathlib import Path

import pytest

from evosweep.cli.main import main

TASK = """
import jax, jax.numpy as jnp, numpy as np
from evosweep import Step
from evosweep.core.env import *

def make():
    def step(key, time, action):
        return time + 1, Step(observe(time + 1), 1.0, False)

    observe = lambda time: {obs}
    return Env(lambda key: (0, observe(0)), step, {seen}, {actions}, 5)
"""
PLAIN = dict(obs="jnp.zeros(1)", seen="Box(0, 1, (1,))", actions="Discrete(2)", learner="ppo")
MASKED = dict(seen="{'action_mask': Box(0, 1, (2,))}")
CASES = {
    "too narrow for its distance from 0": dict(actions="Box(1e9, 1e9 + 10, (1,), np.float64)"),
    "observation_space has a range that is too narrow": dict(seen="Box(2**40, 2**40 + 9, (1,))"),
    "can only go from -4,194,304 to 4,194,304": dict(actions="Box(0, 2**31 - 1, (1,), np.int32)"),
    "uint8 can only go from 0 to 255": dict(actions="Box(-1, 1, (1,), np.uint8)"),
    "no whole number between": dict(actions="Box(0.2, 0.8, (1,), int)"),
    "not complex64": dict(actions="Box(0, 1, (1,), np.complex64)"),
    "would be scaled to that size": dict(actions="Box(0, np.finfo('f4').max, (1,))"),
    "would start outside it": dict(actions="Box(5, np.inf, (1,))"),
    "Declare both bounds, or use learner=ppo": dict(actions="Box(0, np.inf, (1,))", learner="sac"),
    "lie between two bounds": dict(actions="Box(-np.inf, np.inf, (1,))", learner="es"),
    r"action_space\['a'\] needs a whole number": dict(actions="{'a': MultiDiscrete([2, 0])}"),
    "not a builtins.list": dict(actions="[Discrete(2)]"),
    "dqn needs .* one choice.*ppo or es": dict(actions="MultiBinary(2)", learner="dqn"),
    "partly discrete. Use learner=ppo or es": dict(
        actions="(Discrete(2), Box(0, 1, (1,)))", learner="td3"
    ),
    r"shape \(3, 4, 4\), but": dict(obs="jnp.zeros((3, 4, 4))", seen="Box(0, 1, (4, 4, 3))"),
    "as a tuple of 2 parts": dict(seen="(Discrete(2), Discrete(2))"),
    "obs lay outside its space, the integers from 1 to 6": dict(obs="time", seen="Discrete(6, 1)"),
    "an entry for each option": dict(MASKED, actions="Discrete(3)"),
    "must be a Box or a MultiBinary": dict(seen="{'action_mask': Discrete(2)}"),
    "left no option legal": dict(MASKED, obs="{'action_mask': jnp.full(2, time < 4)}"),
    "must hold 1 for a legal option": dict(MASKED, obs="{'action_mask': jnp.array([0, -1e9])}"),
    "privileged: .* no named parts": dict(learner="ppo learner.privileged=[a]"),
    "the policy needs action_mask": dict(
        MASKED, obs="{'action_mask': jnp.ones(2)}", learner="ppo learner.privileged=[action_mask]"
    ),
}


def run(command, **changes):
    case = PLAIN | changes
    Path("task.py").write_text(TASK.format(**case))
    learner = f"learner={case['learner']}".split()
    return main([command, "env=custom", "env.factory=task.make", "trackers=[]", *learner])


@pytest.mark.parametrize("message", CASES)
def test_training_refuses_with_the_reason(message, capsys):
    assert run("train", **CASES[message]) == 2
    assert re.search(message, capsys.readouterr().err.splitlines()[-1])
    assert not Path("runs").exists()


@pytest.mark.parametrize("message", ["not complex64", "lie between two bounds"])
def test_check_env_refuses_what_the_contract_or_the_learner_would(message, capsys):
    assert run("check-env", **CASES[message]) == 2
    assert message in capsys.readouterr().err.splitlines()[-1]


def test_the_last_observation_of_an_episode_needs_no_legal_action(capsys):
    assert run("check-env", **MASKED, obs="{'action_mask': jnp.full(2, time < 5)}") == 0
    assert "only legal actions are taken" in capsys.readouterr().out


@pytest.mark.slow
def test_a_mask_that_is_not_declared_gets_a_warning(messages):
    obs = "{'action_mask': jnp.ones(2), 'x': 0}"
    assert run("check-env", obs=obs, seen="{'x': Discrete(1)}") == 0
    assert "obs.action_mask masks nothing" in messages.text
