"""A custom environment: steer a drifting craft to the origin, and come to rest there.

evosweep check-env env=custom env.factory=examples.docking.make
evosweep train env=custom env.factory=examples.docking.make env.params.thrust=0.5
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from evosweep import Box, Env, Step

SECONDS_PER_STEP = 0.2
WALL = 2.0


class Craft(NamedTuple):
    position: jax.Array
    velocity: jax.Array


def render(craft: Craft) -> np.ndarray:
    """Optional, for `evosweep render`: a green dock and a white craft."""
    y, x = np.mgrid[WALL:-WALL:200j, -WALL:WALL:200j]
    image = np.zeros((200, 200, 3), np.uint8)
    image[np.hypot(x, y) < 0.1] = 0, 160, 0
    image[np.hypot(x - craft.position[0], y - craft.position[1]) < 0.05] = 255
    return image


def make(thrust: float = 1.0, gusts: float = 0.05) -> Env:
    def reset(key: jax.Array) -> tuple[Craft, dict]:
        craft = Craft(jax.random.uniform(key, (2,), minval=-1, maxval=1), jnp.zeros(2))
        return craft, craft._asdict()

    def step(key: jax.Array, craft: Craft, action: jax.Array) -> tuple[Craft, Step]:
        push = thrust * action + gusts * jax.random.normal(key, (2,))
        velocity = jnp.clip(craft.velocity + SECONDS_PER_STEP * push, -1, 1)
        position = jnp.clip(craft.position + SECONDS_PER_STEP * velocity, -WALL, WALL)
        craft, distance = Craft(position, velocity), jnp.linalg.norm(position)
        docked = (distance < 0.1) & (jnp.linalg.norm(velocity) < 0.2)
        return craft, Step(craft._asdict(), reward=-distance, terminated=docked)

    return Env(
        reset=reset,
        step=step,
        observation_space={"position": Box(-WALL, WALL, (2,)), "velocity": Box(-1, 1, (2,))},
        action_space=Box(-1, 1, (2,)),
        max_steps=50,
        render=render,
    )
