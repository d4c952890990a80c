"""Games whose answers are known."""

import jax
import jax.numpy as jnp

from evosweep import Box, Discrete, Game, MultiBinary, Step


def nim(sticks=7):
    """Take one or two sticks, and win with the last. Whoever faces a multiple of three loses."""

    def observe(left):
        return {"left": left, "action_mask": left >= jnp.array([1, 2])}

    def step(key, state, action):
        left, seat = state[0] - 1 - action, state[1]
        reward = jnp.where(jnp.arange(2) == seat, 1.0, -1.0) * (left == 0)
        return (left, 1 - seat), Step(observe(left), reward, left == 0, info={"taken": 1 + action})

    def render(state):
        return jnp.full((2, 2, 3), 30 * state[0], jnp.uint8)

    spaces = {"left": Discrete(8), "action_mask": MultiBinary(2)}, Discrete(2)
    first = (sticks, 0), observe(jnp.int32(sticks))
    return Game(lambda key: first, step, *spaces, 2, 7, to_move=lambda x: x[1], render=render)


def perfect(key, obs):
    return obs["left"] % 3 == 2


def rock_paper_scissors():
    def step(key, state, actions):
        reward = jnp.array([0.0, 1, -1])[(actions - actions[::-1]) % 3]
        return state, Step(jnp.ones((2, 1)), reward, True)

    return Game(lambda key: ((), jnp.ones((2, 1))), step, Box(0, 1, (1,)), Discrete(3), 2, 1)


def mirrors(seats=3):
    """Each seat is paid for repeating the bit that it alone sees, and seat i is paid i + 1."""

    def reset(key):
        bits = jax.random.randint(key, (seats,), 0, 2)
        return bits, bits

    def step(key, bits, actions):
        state, obs = reset(key)
        return state, Step(obs, (actions == bits) * (1.0 + jnp.arange(seats)), False)

    return Game(reset, step, Discrete(2), Discrete(2), seats, 2, cooperative=True)
