"""An environment that is passed from Python: walk along a line to 0."""

import jax
import jax.numpy as jnp

from evosweep import Box, Env, Step


def reset(key):
    place = jax.random.uniform(key, (1,), minval=-1, maxval=1)
    return place, place


def step(key, place, action):
    place = place + 0.2 * action
    return place, Step(place, -jnp.abs(place[0]), terminated=False)


REACH = Env(reset, step, Box(-3, 3, (1,)), Box(-1, 1, (1,)), 8)
