"""A game seen as 64×64 bytes: move a slow paddle to where a ball will land.

One frame does not show where the ball is heading, so the policy needs two.

evosweep check-env env=custom env.factory=examples.catch.make env.frame_stack=2
evosweep train env=custom env.factory=examples.catch.make env.frame_stack=2 \
    learner=dqn scheduler=fixed population=1 learner.buffer_size=100000 learner.batch_size=32 \
    learner.num_envs=16 learner.updates=2 steps_per_generation=160 generations=10
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from evosweep import Box, Discrete, Env, Step

SIDE = 64
STEPS = 7  # that the ball takes to fall
PADDLE_SPEED = 4.0
REACH = 7.0  # from the paddle's middle


class Game(NamedTuple):
    start: jax.Array  # the ball's column at the top
    landing: jax.Array  # and at the bottom
    paddle: jax.Array
    time: jax.Array


def draw(game: Game) -> jax.Array:
    row, column = np.ogrid[:SIDE, :SIDE]
    fallen = game.time / STEPS
    x, y = game.start + fallen * (game.landing - game.start), 4 + 52 * fallen
    ball = (jnp.abs(column - x) <= 3) & (jnp.abs(row - y) <= 3)
    paddle = (jnp.abs(column - game.paddle) <= REACH - 2) & (row >= SIDE - 4)
    return 255 * (ball | paddle).astype(jnp.uint8)


def make() -> Env:
    def reset(key: jax.Array) -> tuple[Game, jax.Array]:
        start, landing = jax.random.uniform(key, (2,), minval=4, maxval=SIDE - 4)
        game = Game(start, landing, jnp.float32(SIDE / 2), jnp.int32(0))
        return game, draw(game)

    def step(key: jax.Array, game: Game, move: jax.Array) -> tuple[Game, Step]:
        game = game._replace(paddle=game.paddle + PADDLE_SPEED * move, time=game.time + 1)
        has_landed = game.time == STEPS
        is_caught = has_landed & (jnp.abs(game.paddle - game.landing) <= REACH)
        return game, Step(draw(game), reward=is_caught.astype(float), terminated=has_landed)

    return Env(
        reset=reset,
        step=step,
        observation_space=Box(0, 255, (SIDE, SIDE), np.uint8),
        action_space=Discrete(3, start=-1),
        max_steps=STEPS,
        render=lambda game: np.dstack(3 * [draw(game)]),
    )
