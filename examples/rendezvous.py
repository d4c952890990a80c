r"""A task with a sparse reward: bring a craft to rest at a distant station.

The only reward is 1 on arrival, which random thrust never earns. The metrics in `info` can guide
training, and PBT searches their weights while it selects on arrivals alone:

evosweep train env=custom env.factory=examples.rendezvous.make fitness=arrived \
    'space.reward.progress={low:0.1,high:10,scale:log}' 'space.reward.fuel={low:-0.1,high:0}'
"""

import jax
import jax.numpy as jnp

from evosweep import Box, Env, Step


def make(gusts: float = 0.05) -> Env:
    def reset(key: jax.Array) -> tuple[jax.Array, jax.Array]:
        direction = jax.random.normal(key, (3,))
        craft = jnp.stack([3 * direction / jnp.linalg.norm(direction), jnp.zeros(3)])
        return craft, craft  # its position and velocity: the state, and what the policy sees

    def step(key: jax.Array, craft: jax.Array, thrust: jax.Array) -> tuple[jax.Array, Step]:
        velocity = 0.9 * craft[1] + 0.2 * (thrust + gusts * jax.random.normal(key, (3,)))
        position = craft[0] + 0.2 * velocity
        distance = jnp.linalg.norm(position)
        arrived = (distance < 0.1) & (jnp.linalg.norm(velocity) < 0.2)
        info = {
            "arrived": arrived,
            "progress": jnp.linalg.norm(craft[0]) - distance,
            "fuel": jnp.mean(thrust**2),
        }
        craft = jnp.stack([position, velocity])
        return craft, Step(craft, reward=arrived, terminated=arrived, info=info)

    return Env(reset, step, Box(-jnp.inf, jnp.inf, (2, 3)), Box(-1, 1, (3,)), max_steps=40)
