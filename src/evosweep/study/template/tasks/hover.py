"""A sample environment: fly a drone to a height, and hold it there in gusty air."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from evosweep import Box, Env, Step

SECONDS_PER_STEP = 0.1


class Drone(NamedTuple):
    height: jax.Array  # above the target
    velocity: jax.Array


def make(gravity: float = 1.0, gusts: float = 0.3) -> Env:
    """Its arguments come from `params` in conf/env/hover.yaml."""

    def reset(key: jax.Array) -> tuple[Drone, jax.Array]:
        drone = Drone(jax.random.uniform(key, minval=-1, maxval=1), jnp.zeros(()))
        return drone, jnp.stack(drone)

    def step(key: jax.Array, drone: Drone, thrust: jax.Array) -> tuple[Drone, Step]:
        acceleration = thrust[0] - gravity + gusts * jax.random.normal(key)
        velocity = jnp.clip(drone.velocity + SECONDS_PER_STEP * acceleration, -2, 2)
        height = jnp.clip(drone.height + SECONDS_PER_STEP * velocity, -2, 2)
        drone = Drone(height, velocity)
        return drone, Step(jnp.stack(drone), reward=-jnp.abs(height), terminated=False)

    return Env(
        reset=reset,
        step=step,
        observation_space=Box(-2, 2, (2,)),
        action_space=Box(0, 3, (1,)),
        max_steps=50,
    )
