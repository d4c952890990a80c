"""`evosweep check-env` on an environment with one thing wrong at a time."""

import re
from pathlib import Path

import pytest
from tiny import slow_if

from evosweep import InputError
from evosweep.cli.main import main
from evosweep.envs import build_env, custom

SOUND = """
import dataclasses
import flax.struct, gymnasium, jax, jax.numpy as jnp, numpy as np
from evosweep import Box, Discrete, Env, Step

@flax.struct.dataclass
class Static:
    x: jax.Array
    walls: np.ndarray = flax.struct.field(pytree_node=False)

@dataclasses.dataclass
class Plain:
    x: jax.Array

def make():
    def reset(key):
        x = jax.random.uniform(key, (2,))
        state = {"x": x, "time": 0}
        return state, x

    def step(key, state, action):
        x, time = state["x"] / 2, state["time"] + 1
        reward = 0.5
        return {"x": x, "time": time}, Step(x, reward, time == 3)

    return Env(reset, step, Box(0, 1, (2,)), Discrete(2), max_steps=10)
"""


def write(*edits):
    source = SOUND
    for old, new in zip(edits[::2], edits[1::2], strict=True):
        assert old in source
        source = source.replace(old, new)
    Path("mine.py").write_text(source)


def check(*edits):
    write(*edits)
    return main(["check-env", "env=custom", "env.factory=mine.make"])


def test_a_sound_environment_gets_its_return_and_speed(capsys, messages):
    assert check() == 0
    out = capsys.readouterr().out
    assert "3 steps on average; 64 of 64 terminated" in out
    assert "return 1.5 ± 0 on 64 episodes" in out
    assert re.search(r"[\d,]+ steps per second\nNo faults", out)
    assert not messages.text


IN_TRACING = {
    r"state\['x'\] has shape \(2,\) after reset and \(4,\)": (
        '{"x": x, "time": time}',
        '{"x": jnp.tile(x, 2), "time": time}',
    ),
    r"only one of the two has state\['more'\]": ('"time": time}', '"time": time, "more": 1}'),
    r"branches in Python(.|\n)*mine.py\", line 23(.|\n)*if action": (
        "= 0.5",
        "= 1 if action else 0",
    ),
    "traced value to NumPy": ("= 0.5", "= np.sin(x[0])"),
    "traced value as a Python number": ("= 0.5", "= float(x[0])"),
    "Python index": ("= 0.5", "= [0, 1][action]"),
    "traced mask": ("= 0.5", "= x[x > 0].sum()"),
    "Static with an array in its static data": ('{"x": x, "time": 0}', "Static(x, np.zeros(3))"),
    "gives state as a Plain": ('{"x": x, "time": 0}', "Plain(x)"),
    "reset must return state, obs, not a single": ("return state, x", "return state"),
    "step must return .*, not 4 values": ("Step(x, reward, time == 3)", "x, reward, False"),
    "not state, tuple": ("Step(x, reward, time == 3)", "(x, reward, False)"),
    r"reward with shape \(1, 2\)": ("= 0.5", "= x[None]"),
    r"reset gives obs with shape \(2,\), but": ("Box(0, 1, (2,))", "Box(0, 1, (3,))"),
    r"gives no obs\['x'\]": ("Box(0, 1, (2,))", "{'x': Box(0, 1, (2,))}"),
    "not a gymnasium.*Discrete": ("Discrete(2)", "gymnasium.spaces.Discrete(2)"),
    "low bound that is above": ("Box(0, 1, (2,))", "Box(1, 0, (2,))"),
    "max_steps must be a whole number": ("max_steps=10", "max_steps=float('inf')"),
}


@pytest.mark.parametrize("message", IN_TRACING)
def test_a_fault_that_tracing_shows_is_explained_when_it_is_built(message):
    write(*IN_TRACING[message])
    with pytest.raises(InputError, match=message):
        build_env(custom.Config(suite="custom", factory="mine.make").resolved())


FAULTS = {
    r"obs\[1\] was NaN": ("Step(x,", "Step(jnp.sqrt(x * jnp.array([1, -1])),"),
    "reward was NaN": ("= 0.5", "= 1 / (time - 2)"),
    r"obs\[1\] reached 0.9\d+, outside .* 0 to 0.5": ("Box(0, 1, (2,))", "Box(0, [1, 0.5])"),
    "64 of 64 episodes had not ended after 20,000": ("time == 3", "False", "=10)", "=10**9)"),
}


@pytest.mark.parametrize("message", slow_if(FAULTS, "64 of 64 episodes had not ended after 20,000"))
def test_a_fault_that_only_play_shows_is_explained(message, capsys):
    assert check(*FAULTS[message]) == 2
    out, err = capsys.readouterr()
    assert re.search(message, err)
    assert "No faults" not in out and "Traceback" not in err


def test_what_training_accepts_but_may_not_be_meant_gets_a_warning(capsys, messages):
    frozen = "jax.random.uniform(key, (2,))", "jnp.asarray(np.random.rand(2))"
    assert check(*frozen, "+ 1", "+ 0.7", "= 0.5", "= 0") == 0
    assert "none ever terminated (max_steps is 10)" in capsys.readouterr().out
    assert "start states were identical" in messages.text
    assert "state['time'] has dtype int32 after reset and float32 after step" in messages.text
    assert "Every reward was 0" in messages.text


def test_an_exception_of_the_user_s_own_keeps_its_traceback():
    with pytest.raises(KeyError, match="tme") as raised:
        check('state["time"]', 'state["tme"]')
    assert any(entry.path.name == "mine.py" for entry in raised.traceback)
