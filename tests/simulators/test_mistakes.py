"""What cannot be trained on is refused before a run's folder is made."""

import re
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


def endless(self, action):
    return np.zeros(2), 0, False, False, {}


@pytest.mark.parametrize(
    ("factory", "told"),
    [
        (walk(), "give a function that makes a new one"),
        (lambda: gymnasium.make_vec("CartPole-v1"), "Return a single environment"),
        (changed(observation_space=spaces.Text(5)), "observation_space is Text"),
        (changed(observation_space=spaces.Box(0, 1, (3,))), "obs has shape (2,), but its space"),
        (changed(step=lambda self, action: (0, 0, 0, {})), "step must return obs, reward, term"),
        (changed(reset=lambda self, seed: np.zeros(2)), "reset must return obs, info"),
        (changed(step=lambda self, a: (np.zeros(2), [1, 2], 1, 0, {})), "as one value each"),
        (changed(step=lambda self, action: 1 / 0), "in <lambda>"),
        (changed(step=endless), "env.max_steps: a value is required"),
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


def test_a_file_that_only_reset_reads_belongs_to_the_run():
    Path("lake.py").write_text(
        "import toy_simulators\n"
        "class Lake(toy_simulators.Walk):\n"
        "    def reset(self, *, seed=None, options=None):\n"
        "        self.stride = float(open('stride.txt').read())\n"
        "        return super().reset(seed=seed)\n"
    )
    hashes = []
    for stride in ("0.2", "0.3"):
        Path("stride.txt").write_text(stride)
        job = job_of(simulated("ppo", "env.factory=lake.Lake", "env.max_steps=8"))
        hashes.append(job.computations["file:stride.txt"])
    assert hashes[0] != hashes[1]
