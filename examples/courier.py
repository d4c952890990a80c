"""A drone flies a parcel to a pad, and is paid only if it stops there: the sooner, the more.

Random thrust never reaches a distant pad, so a curriculum begins with a near one. Worn motors lag
behind their commands, and a policy copes with that only if it has met some in training. Hurrying
drains the battery, unless a constraint limits the energy. `benchmarks/courier.py` measures all
three, and `docs/parameters.md` and `docs/robot.md` have the commands.
"""

import jax
import jax.numpy as jnp

from evosweep import Box, Env, Step

STEPS = 60


def make(distance: float = 5.0, lag: float = 0.0) -> Env:
    """The arguments are used only as numbers in JAX's arithmetic, so both can vary."""

    def reset(key: jax.Array) -> tuple[tuple, jax.Array]:
        direction = jax.random.normal(key, (3,))
        position = distance * direction / jnp.linalg.norm(direction)
        drone = jnp.stack([position, jnp.zeros(3)])  # with its velocity
        return (drone, jnp.zeros(3), 0), drone

    def step(key: jax.Array, state: tuple, command: jax.Array) -> tuple[tuple, Step]:
        (position, velocity), thrust, time = state
        thrust += (command - thrust) / (1 + lag)  # which the policy does not see
        velocity = 0.8 * velocity + 0.2 * thrust
        position += 0.3 * velocity
        delivered = (jnp.linalg.norm(position) < 0.2) & (jnp.linalg.norm(velocity) < 0.3)
        drone, pay = jnp.stack([position, velocity]), delivered * (1 - 0.5 * time / STEPS)
        info = {"delivered": delivered, "energy": jnp.sum(command**2)}
        return (drone, thrust, time + 1), Step(drone, pay, terminated=delivered, info=info)

    return Env(reset, step, Box(-jnp.inf, jnp.inf, (2, 3)), Box(-1, 1, (3,)), STEPS)
