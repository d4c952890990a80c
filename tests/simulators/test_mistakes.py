"""What cannot be trained on is refused before a run's folder is made."""

import re
import sys
import threading
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from simulators.playing import simulated, task_of
from tiny import job_of, tiny
from toy_simulators import Walk, walk

from evosweep import InputError


def changed(**attributes):
    return type("Changed", (Walk,), attributes)


@pytest.mark.parametrize(
    ("factory", "told"),
    [
        (walk(), "give a function that makes a new one"),
        (lambda: gymnasium.make_vec("CartPole-v1"), "Return a single environment"),
        (
            changed(action_space=property(lambda _: spaces.Text(5), lambda *_: None)),
            "space is Text",
        ),
        (changed(step=lambda self, a: (np.zeros(3), 0, 0, 0, {})), "obs has shape (3,), but its"),
        (changed(step=lambda self, action: (0, 0, 0, {})), "step must return obs, reward, term"),
        (changed(reset=lambda self, seed: np.zeros(2)), "reset must return obs, info"),
        (changed(step=lambda self, a: (np.zeros(2), 1, [1, 0], 0, {})), "as one value each"),
        (changed(step=lambda self, action: 1 / 0), "in <lambda>"),
    ],
)
def test_a_fault_of_the_simulator_is_named(factory, told):
    with pytest.raises(InputError, match=re.escape(told)):
        task_of(factory)


@pytest.mark.parametrize(
    ("overrides", "told"),
    [
        (["env=gymnasium", "env.name=Cartpol-v1"], "Did you mean 'CartPole-v1'"),
        (["env=gymnasium", "env.name=Park-v0"], "write your_module:Park-v0"),
        (["env=gymnasium", "env.name=nowhere:Maze-v0"], "nowhere cannot be imported"),
        (["env=gymnasium", "env.name=CartPole-v1", "+env.params.gravit=1"], "'gravit'"),
        (tiny("ppo", "env.instances=4"), "env.instances: it is for a simulator"),
        (simulated("ppo", "env.timeout=5"), "env.timeout: it needs workers"),
        (simulated("ppo", "fitness=arived"), "Choose from: return, arrived, costs/push"),
        (simulated("ppo", "+env.params.seeded=false", "env.instances=16"), "Allow 17, or lower"),
    ],
)
def test_a_wrong_setting_is_named(overrides, told):
    with pytest.raises(InputError, match=re.escape(told)):
        job_of([*overrides, *([] if "for a simulator" in told else ["env.workers=0"])])
    assert not Path("run").exists()


def test_a_factory_that_cannot_be_pickled_runs_here_unless_workers_are_asked_for():
    lock = threading.Lock()

    def make():
        with lock:
            return walk()

    assert task_of(make, workers="auto").simulator.pool.count == 0
    with pytest.raises(InputError, match=r"cannot be sent to a worker.*env.workers=0"):
        task_of(make, workers=2)


def test_a_metric_that_random_play_never_meets_can_be_named():
    assert "won" in task_of(walk, metrics=["won"]).metrics


@pytest.mark.parametrize(
    ("module", "name", "extra"),
    [("imageio", "Hopper-v5", "mujoco"), ("mujoco", "Ant-v5", "mujoco")],
)
def test_a_missing_extra_names_itself(module, name, extra, monkeypatch):
    for loaded in [x for x in sys.modules if x.startswith("gymnasium.envs.mujoco")]:
        monkeypatch.delitem(sys.modules, loaded)
    monkeypatch.setitem(sys.modules, module, None)
    told = re.escape(f"needs {module}: pip install 'evosweep[{extra}]'")
    with pytest.raises(InputError, match=told):
        job_of(["env=gymnasium", f"env.name={name}", "env.workers=0"])
    with pytest.raises(InputError, match=told):
        task_of(lambda: gymnasium.make(name))
