"""Whole runs of scripts that have set things up before they train."""

import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow

WORLDS = """
import gymnasium, numpy as np
PAY = 1.0

class World(gymnasium.Env):
    observation_space = gymnasium.spaces.Box(0, 1, (1,))
    action_space = gymnasium.spaces.Discrete(2)

    def __init__(self, bonus=0.0):
        self.bonus = bonus

    def reset(self, seed=None, options=None):
        return np.zeros(1, np.float32), {}

    def step(self, action):
        return np.zeros(1, np.float32), PAY + self.bonus, True, False, {}
"""
SET_UP = """
import pickle, evosweep, gymnasium, toys, worlds
worlds.PAY = 100.0
gymnasium.register("World-v0", "worlds:World", kwargs={"bonus": 5.0}, max_episode_steps=3)
few = dict(population=2, generations=1, steps_per_generation=1, fitness_episodes=2, trackers=[])
"""
TRAINER = """
class Box:
    def __init__(self, state):
        self.state = state

class Player(toys.Climber):
    def score(self, seed, episodes):
        world = gymnasium.make("World-v0")
        world.reset()
        return [world.step(0)[1]] * episodes

    def save(self, folder):
        (folder / "box").write_bytes(pickle.dumps(Box(self.state)))

    def load(self, folder):
        self.state = pickle.loads((folder / "box").read_bytes()).state

run = evosweep.train(learner=Player, space={"stride": {"low": 0.01, "high": 0.1}}, **few)
assert evosweep.load_trainer(run).state["distance"] > 0
"""
SIMULATOR = """
env = {"name": "custom", "factory": lambda: gymnasium.make("World-v0"), "workers": 1}
ppo = {"name": "ppo", "num_envs": 2, "rollout_length": 4, "minibatch_size": 8}
run = evosweep.train(env=env, learner=ppo, devices=1, eval={"episodes": 2}, **few)
"""


@pytest.mark.parametrize("training", [TRAINER, SIMULATOR], ids=["trainer", "simulator"])
def test_the_return_is_that_of_the_scripts_global_and_of_its_id(training):
    Path("worlds.py").write_text(WORLDS)
    Path("script.py").write_text(f"{SET_UP}{training}print(run.summary['champion']['return_mean'])")
    assert float(subprocess.check_output([sys.executable, "script.py"])) == 105
