"""What a run makes of a game: the checks of its protocol, its fixed opponents, and its tasks."""

import dataclasses
import numbers
import re
from collections.abc import Collection
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from evosweep.core.errors import InputError, blaming
from evosweep.core.game import RANDOM, RATING, Game, GameSettings, scored_by
from evosweep.core.goal import Goal
from evosweep.core.step import Step
from evosweep.core.trees import from_paths, ravel, stack, take
from evosweep.envs._contract import check_declarations, refuse, traced
from evosweep.plugins.factory import Factory
from evosweep.plugins.trust import admit
from evosweep.record.policy import read_policy
from evosweep.rl import games
from evosweep.rl.actor import Actor
from evosweep.rl.frames import FramedEnv
from evosweep.rl.games import Player
from evosweep.rl.spaces import kind_of, random_action, same_form
from evosweep.rl.task import Task, in_network_units
from evosweep.simulators import REWARDS, SEATS, TO_MOVE, rows
from evosweep.simulators.requests import Position
from evosweep.simulators.simulator import Simulator

_WITH_HIDDEN_CARDS = "holdem", "rummy"
_ARE_TEAMS = {
    **dict.fromkeys(("chess", "go"), False),  # whose random games outlast a trial
    **dict.fromkeys(("hanabi", "pistonball", "knights_archers_zombies", "cooperative_pong"), True),
    **dict.fromkeys(("multiwalker", "pursuit", "simple_spread", "simple_reference"), True),
}


class Script(Factory):
    """A fixed opponent of the user's own."""

    section = "league.opponents"


def as_env(game: Game, max_steps: int | None = None) -> FramedEnv:
    """One seat among random players, which every check of an environment can take."""
    game = dataclasses.replace(game, max_steps=max_steps or game.max_steps)
    _check(game)
    if game.cooperative and game.to_move:
        return games.as_team(game)
    return games.from_seat(game, games.fixed_rivals([games.random_player(game)]))


def tuning_of(game: Game | None) -> list[str]:
    """The kinds in `conf/tuning` that suit it. A later one wins."""
    assert game
    is_simulated = isinstance(game, games.SimulatedGame)
    if game.cooperative:
        return ["gymnasium"] * is_simulated
    return ["league", *["mixed_play"] * game.needs_mixed_play, *["simulated_league"] * is_simulated]


def simulated_game(simulator: Simulator, settings: GameSettings) -> Game:
    """From the simulator of a `Table`."""
    found: Any = simulator.description
    space, name = found.observation_space, found.game
    in_turn, seats = len(space[SEATS]) == 1, space[REWARDS].shape[0]

    def part(at: Position, name: str) -> Any:
        return take(rows.from_rows(space, at.obs[None])[name], 0)

    def observe(at: Position) -> Any:
        return part(at, SEATS)[0] if in_turn else stack(part(at, SEATS))

    def reset(key: jax.Array) -> tuple[Position, Any]:
        at, _ = simulator.reset(key)
        return at, observe(at)

    def step(key: jax.Array, at: Position, action: Any) -> tuple[Position, Step]:
        each = (action,) if in_turn else tuple(take(action, seat) for seat in range(seats))
        after, result = simulator.step(key, at, each)
        rewards = jnp.where(at.has_ended, 0, part(after, REWARDS))
        return after, result._replace(obs=observe(after), reward=rewards)

    cooperative = settings.cooperative
    if cooperative is None:
        cooperative = _is_team(name, rows.from_rows(space, found.next_obs)[REWARDS])
    game = games.SimulatedGame(
        *(reset, step, space[SEATS][0], found.action_space[0], seats, simulator.max_steps),
        to_move=(lambda at: part(at, TO_MOVE).astype(jnp.int32)) if in_turn else None,
        cooperative=cooperative,
        hidden_information=any(word in name for word in _WITH_HIDDEN_CARDS),
        render=simulator.render if found.can_render else None,
        simulator=simulator,
        observe=observe,
    )
    return settings.applied_to(game)


def _is_team(name: str, rewards: np.ndarray) -> bool:
    """PettingZoo's own games are known. Any other shows it by what its trial paid the seats."""
    known = _ARE_TEAMS.get(re.sub(r"_v\d+$", "", name))
    if known is not None:
        return known
    are_equal, cancel_out = (rewards == rewards[:, :1]).all(), np.allclose(rewards.sum(1), 0)
    if are_equal == cancel_out:
        raise InputError(
            f"env.cooperative: the rewards of {name} do not show whether its seats are one team. "
            f"Set it to true, or to false if each plays for itself."
        )
    return bool(are_equal)


def _check(game: Game) -> None:
    fewest = 1 if game.cooperative and game.to_move else 2
    if not isinstance(game.seats, numbers.Integral) or game.seats < fewest:
        refuse([f"a game needs at least {fewest} seats, not {game.seats!r}."])
    check_declarations(games.as_team(game))
    key = jax.eval_shape(jax.random.key, 0)
    state, obs = traced("reset", "state, obs", game.reset, key)
    action = jax.eval_shape(lambda key: games.any_action(game, key), key)
    _, result = traced("step", "state, Step(…)", game.step, key, state, action)
    if not isinstance(result, Step):
        refuse([f"step must return state, evosweep.Step(…), not state, {type(result).__name__}."])
    if (shape := getattr(result.reward, "shape", "a list")) != (game.seats,):
        refuse([f"a game's reward needs shape ({game.seats},), an entry a seat, not {shape}."])
    if not game.to_move and any(x.shape[:1] != (game.seats,) for x in jax.tree.leaves(obs)):
        refuse([f"without to_move, each observation needs a first axis of {game.seats} seats."])
    if result.info.keys() & {"won", "lost", "lead", RATING}:
        refuse(["a game's info cannot have won, lost, lead or rating, which evosweep measures."])


def is_script(name: str) -> bool:
    """`module.function`, unless a folder has that name."""
    is_dotted = "." in name and all(part.isidentifier() for part in name.split("."))
    return is_dotted and not Path(name).is_dir()


def admit_scripts(opponents: Collection[str], run: Path, trust: bool) -> None:
    """Those that a stored run names, whose folder may be someone else's."""
    for name in filter(is_script, opponents):
        admit(Script(factory=name), run, trust)


def player_named(name: str, game: Game) -> Player:
    with blaming(f"league.opponents: {name}"):
        if name == RANDOM:
            return games.random_player(game)
        act = Script(factory=name).function() if is_script(name) else _champion(name, game)
    actions = kind_of(game.action_space)
    like = jax.eval_shape(lambda key: random_action(key, game.action_space), jax.random.key(0))

    def as_the_game_takes_it(key: jax.Array, obs: Any) -> Any:
        given = actions.flatten("action", act(key, obs))
        for path, expected in actions.flatten("action", like).items():
            if np.size(given[path]) != expected.size:
                raise InputError(f"league.opponents: {name} must act in {game.action_space}.")
            given[path] = jnp.asarray(given[path], expected.dtype).reshape(expected.shape)
        return actions.unflatten(iter(given.values()))

    return as_the_game_takes_it


def _champion(name: str, game: Game) -> Player:
    description, weights = read_policy(Path(name).expanduser())
    actor = Actor.from_description(description["actor"]) if "actor" in description else None
    if actor is None or actor.trunk or actor.memory_size:
        raise InputError("a fixed opponent cannot have memory, or a network or learner of its own.")
    for space in ("observation_space", "action_space"):
        if not same_form(getattr(actor, space), getattr(game, space)):
            raise InputError(f"it has played a game whose {space} is {getattr(actor, space)}.")
    parameters = from_paths(jax.eval_shape(actor.init, jax.random.key(0)), weights)
    return lambda key, obs: games.sampling(actor, parameters)(key, obs, None)[0]


def game_task(env: FramedEnv, goal: Goal, weights: Collection[str] = ()) -> Task:
    """A team's, or one seat's against the fixed opponents. `env` is what `as_env` gave."""
    game = env.game
    assert game
    own = goal.model_copy(update={"fitness": scored_by(goal.fitness)})
    if game.cooperative:
        return in_network_units(_like(env, games.as_team(game)), goal, weights)
    players = [player_named(name, game) for name in goal.league.opponents or [RANDOM]]
    seated = games.from_seat(game, games.fixed_rivals(players))
    return in_network_units(_like(env, seated), own, weights)


def in_league(task: Task, actor: Actor, goal: Goal) -> Task:
    """The task in which a member trains against its lineup. It is scored as before."""
    game = task.game
    assert game
    players = [player_named(name, game) for name in (RANDOM, *goal.league.opponents)]
    own = goal.model_copy(update={"fitness": task.fitness})

    def against(lineup: jax.Array, seat: Any = None) -> Task:
        env = games.from_seat(game, games.lined_up(lineup, actor, players), seat)
        return in_network_units(_like(task, env), own, task.terms)

    size = jax.eval_shape(lambda key: ravel(actor.init(key)), jax.random.key(0)).size
    among_random = against(jnp.zeros((1, 1 + size)))
    return dataclasses.replace(among_random, against=against, scored_on=task.scored_on or task)


def _like(env: FramedEnv, view: FramedEnv) -> FramedEnv:
    return dataclasses.replace(view, images=env.images)
