"""Beginning an episode from its seed, where a suite's own `reset` is inexact or slow at that."""

from functools import partial
from typing import Any

STICKY_STREAMS = 64

_KEEPING_A_WORLD = {"gymnasium.envs.box2d.bipedal_walker", "gymnasium.envs.box2d.car_racing"}
_loaded_games: dict[tuple[Any, ...], Any] = {}


def reset(env: Any, seed: int) -> Any:
    inner = env.unwrapped
    modules = {cls.__module__ for cls in type(inner).__mro__}
    if modules & _KEEPING_A_WORLD:  # Box2D's order of contacts depends on earlier episodes.
        inner._destroy()
        inner.world = type(inner.world)(gravity=tuple(inner.world.gravity))
    if "ale_py.env" in modules:
        inner.load_game = partial(_load_atari, inner, seed)
    return env.reset(seed=seed)


def _load_atari(env: Any, seed: int) -> None:
    """Atari takes a seed by loading its ROM anew, which costs hundreds of steps.

    The emulator's seed decides only which frames repeat the action before. So a few are enough,
    whose loaded games are kept. All that Python draws still follows the episode's own seed.
    """
    chance = env.ale.getFloat("repeat_action_probability")
    stream = seed % STICKY_STREAMS if chance else 0
    key = env._game, env._game_mode, env._game_difficulty, chance, stream
    if key not in _loaded_games:
        env.ale.setInt("random_seed", stream)
        type(env).load_game(env)
        _loaded_games[key] = env.ale.cloneState(include_rng=True)
    env.ale.restoreState(_loaded_games[key])
