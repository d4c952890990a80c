"""The same task in JAX and in Gymnasium, whose observation is the time."""

import gymnasium
import jax.numpy as jnp
import numpy as np

from evosweep import Box, Discrete, Env, Step

METRICS = ("sum", "mean", "last", "max")


def outcome(time, end):
    """Step t pays t. Every metric is -(t - 2)², which is -1, 0, -1, -4, -9, -16 and so on."""
    return time, time >= end, False, dict.fromkeys(METRICS, -((time - 2.0) ** 2))


def clock_in_jax(end=99):
    def step(key, time, action):
        return time + 1.0, Step(jnp.array([time + 1.0]), *outcome(time + 1.0, end))

    return Env(lambda key: (0, jnp.zeros(1)), step, Box(0, 99, (1,)), Discrete(2), 99, np.asarray)


class ClockInGymnasium(gymnasium.Env):
    observation_space = gymnasium.spaces.Box(0, 99, (1,))
    action_space = gymnasium.spaces.Discrete(2)
    max_episode_steps = 99

    def __init__(self, end=99):
        self.end = end

    def reset(self, *, seed=None, options=None):
        self.time = 0
        return np.zeros(1, "f4"), {}

    def step(self, action):
        assert self.time < self.end
        self.time += 1
        return np.array([self.time], "f4"), *outcome(self.time, self.end)
