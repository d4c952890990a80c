"""Board and card games from pgx."""

from types import ModuleType
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from evosweep.core.env import MASK, STEP_CAP, Box, Discrete, Env, MultiBinary, Space
from evosweep.core.game import Game
from evosweep.core.step import Step
from evosweep.envs import EnvConfig, import_suite, spelled_as_in
from evosweep.envs._games import as_env, tuning_of

_WITH_HIDDEN_CARDS = ("kuhn_poker", "leduc_holdem", "sparrow_mahjong")
_WITH_STONES = ("tic_tac_toe", "connect_four", "othello", "hex", "go_9x9", "go_19x19")
_COLOURS = np.array([(235, 235, 235), (213, 94, 0), (0, 114, 178)], np.uint8)
_CELL = 32  # pixels


class Config(EnvConfig):
    def resolved(self) -> "Config":
        name = spelled_as_in(_pgx().available_envs(), self.name, "pgx")
        return self.model_copy(update={"name": name})


def kinds_of(config: Config) -> list[str]:
    return tuning_of(from_pgx(_pgx().make(config.name)))


def build(config: Config) -> Env:
    return as_env(from_pgx(_pgx().make(config.name)), config.max_steps)


def from_pgx(env: Any) -> Game:
    """pgx draws which player begins. Here that is seat 0, so the state has that player too."""
    is_hidden = env.id in _WITH_HIDDEN_CARDS

    def observed(state: Any, first: jax.Array) -> dict[str, jax.Array]:
        """A hand of cards does not show who began, and good play depends on that."""
        seat = {"seat": (state.current_player - first) % env.num_players} if is_hidden else {}
        return {"observation": state.observation, MASK: state.legal_action_mask, **seat}

    def reset(key: jax.Array) -> tuple[Any, Any]:
        state = env.init(key)
        return (state, state.current_player), observed(state, state.current_player)

    def step(key: jax.Array, both: Any, action: jax.Array) -> tuple[Any, Step]:
        state, first = env.step(both[0], action, key), both[1]
        ends = state.terminated, state.truncated
        return (state, first), Step(observed(state, first), jnp.roll(state.rewards, -first), *ends)

    first = jax.eval_shape(env.init, jax.random.key(0))
    seen, options = first.observation, first.legal_action_mask.size
    low, high = (0, 1) if seen.dtype == bool else (-np.inf, np.inf)
    observations: dict[str, Space] = {"observation": Box(low, high, seen.shape)}
    observations[MASK] = MultiBinary(options)
    observations |= {"seat": Discrete(env.num_players)} if is_hidden else {}
    return Game(
        *(reset, step, observations, Discrete(options), env.num_players, STEP_CAP),
        to_move=lambda both: (both[0].current_player - both[1]) % env.num_players,
        cooperative=env.num_players == 1,
        hidden_information=is_hidden,
        render=_board if env.id in _WITH_STONES else None,
    )


def _board(both: Any) -> np.ndarray:
    """The first two planes of the observation are the mover's stones and the other's."""
    planes, mover = np.asarray(both[0].observation, int), int(both[0].current_player != both[1])
    stones = planes[..., mover] + 2 * planes[..., 1 - mover]
    x = np.linspace(-1, 1, _CELL) ** 2
    disc = x + x[:, None] < 0.7
    return np.where(np.tile(disc, stones.shape)[..., None], _COLOURS[np.kron(stones, disc)], 255)


def _pgx() -> ModuleType:
    return import_suite("pgx", "pgx")
