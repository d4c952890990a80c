"""A project's `tasks/toy.py`: two learners that compile in no time. Only one reads a file."""

import json
from pathlib import Path

import jax
import jax.numpy as jnp

from evosweep import Box, Env, Learner, Step
from evosweep.core.learner import Episodes


def still(steps=8):
    def step(key, state, action):
        return state, Step(state, 0.0, terminated=False)

    space = Box(0, 1, (1,))
    return Env(lambda key: (jnp.zeros(1), jnp.zeros(1)), step, space, space, steps)


def plain(env):
    return _adding(peak=100.0)


def cooling(env):
    return _adding(peak=200.0, name="lr")


def reading(env):
    return _adding(json.loads(Path("tasks/peak.json").read_text()))


def _adding(peak, name="rate"):
    """Each step adds `rate` to a total and counts 3 steps. An episode of 5 gives it, with noise."""

    def step(key, total, hp):
        return total + hp[name], {"env_steps": 3}

    def score(key, total, episodes):
        noisy = jnp.minimum(total + jax.random.uniform(key, (episodes,)), peak)
        return Episodes(noisy, jnp.full(episodes, 5))

    def init(key, hp):
        return jnp.zeros(())

    return Learner({name: 1.0}, init, step, jnp.copy, score, adopt=lambda _, total: total)
