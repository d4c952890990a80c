"""A game as an environment: from one seat against rivals, or from all seats as a team."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import jax.numpy as jnp

from evosweep.core.game import LEAD, Game
from evosweep.core.learner import Episodes
from evosweep.core.step import Step
from evosweep.core.trees import select, take, tiled, unravel, widened
from evosweep.rl import rollout
from evosweep.rl.actor import Act, Actor, ActorParameters
from evosweep.rl.frames import FramedEnv
from evosweep.rl.networks import Memory
from evosweep.rl.spaces import kind_of, random_action
from evosweep.rl.task import Task

if TYPE_CHECKING:
    from evosweep.simulators.simulator import Simulator

Player = Callable[[jax.Array, Any], Any]
"""`(key, obs) -> action`, in the game's units."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class SimulatedGame(Game):
    """Its state is the simulator's position, from which `observe` gives the observation."""

    simulator: "Simulator"
    observe: Callable[[Any], Any]


class Rivals(NamedTuple):
    """Who may fill the other seats. One of them is drawn for each game.

    Attributes:
        act: `(key, index, obs, memory) -> action, memory`, in the game's units.
        memory: What each begins a game with.
    """

    size: int
    act: Callable[[jax.Array, jax.Array, Any, Memory], tuple[Any, Memory]]
    memory: Memory = None


class Seated(NamedTuple):
    """A game under way, as one seat plays it."""

    inner: Any
    obs: Any
    seat: jax.Array
    rival: jax.Array
    memories: Memory  # the rival's, for each seat
    moves: jax.Array
    rewards: jax.Array  # of each seat, since this one last heard of any
    lead: jax.Array  # in all until then
    info: Any  # likewise since then
    terminated: jax.Array
    truncated: jax.Array


def random_player(game: Game) -> Player:
    act: Any = rollout.random_policy(game)  # type: ignore[arg-type]
    observations, actions = kind_of(game.observation_space), kind_of(game.action_space)
    return lambda key, obs: actions.to_env(act(key, observations.features(obs), None)[0])


def sampling(actor: Actor, parameters: ActorParameters) -> Callable[..., tuple[Any, Memory]]:
    """`(key, obs, memory) -> action, memory`. Rivals explore, or all their games would be alike."""

    def act(key: jax.Array, obs: Any, memory: Memory) -> tuple[Any, Memory]:
        action, memory = actor.exploring(parameters, {})(key, actor.features(obs), memory)
        return actor.actions.to_env(action), memory

    return act


def one_rival(actor: Actor, parameters: ActorParameters) -> Rivals:
    act = sampling(actor, parameters)
    return Rivals(1, lambda key, _, *seen: act(key, *seen), actor.network.initial_memory())


def fixed_rivals(players: Sequence[Player]) -> Rivals:
    def act(key: jax.Array, index: jax.Array, obs: Any, memory: Memory) -> tuple[Any, Memory]:
        return jax.lax.switch(index, players, key, obs), memory

    return Rivals(len(players), act)


def lined_up(lineup: jax.Array, actor: Actor, players: Sequence[Player]) -> Rivals:
    """Each row is the index of a fixed player, or else -1, and then the actor's flat parameters."""
    like = jax.eval_shape(actor.init, jax.random.key(0))

    def act(key: jax.Array, index: jax.Array, obs: Any, memory: Memory) -> tuple[Any, Memory]:
        # All act, since a product with shared weights is far faster than one with each game's own.
        each = jax.vmap(lambda row: sampling(actor, unravel(like, row[1:]))(key, obs, memory))
        action, after = take(each(lineup), index)
        player = lineup[index, 0].astype(jnp.int32)
        fixed, _ = fixed_rivals(players).act(key, player, obs, None)
        return select(player < 0, action, fixed), after

    return Rivals(len(lineup), act, actor.network.initial_memory())


def from_seat(game: Game, rivals: Rivals, seat: Any = None) -> FramedEnv:
    """A step lasts until that seat is to move again. By default each game draws the seat."""
    others = jnp.arange(game.seats)

    def move(key: jax.Array, state: Seated, action: Any, memories: Memory, where: Any) -> Seated:
        """The caller discards it unless `where`, but a simulator's step cannot be taken back."""
        inner = state.inner
        if isinstance(game, SimulatedGame):
            inner = inner._replace(has_ended=inner.has_ended | ~where)
        inner, result = game.step(key, inner, action)
        after = state._replace(
            inner=inner,
            obs=result.obs,
            memories=memories,
            moves=state.moves + 1,
            rewards=state.rewards + result.reward,
            info=jax.tree.map(jnp.add, state.info, dict(result.info)),
            terminated=result.terminated,
            truncated=jnp.logical_or(result.truncated, state.moves + 1 >= game.max_steps),
        )
        return widened(after, state, state)  # type: ignore[no-any-return]

    def at_once(key: jax.Array, state: Seated, own: Any) -> Seated:
        key, *keys = jax.random.split(key, 1 + game.seats)
        act = jax.vmap(rivals.act, (0, None, 0, 0))
        actions, memories = act(jnp.stack(keys), state.rival, state.obs, state.memories)
        actions = jax.tree.map(lambda x, y: x.at[state.seat].set(y), actions, own)
        return move(key, state, actions, memories, ~_is_over(state))

    def until_own_turn(key: jax.Array, state: Seated) -> Seated:
        to_move = game.to_move
        if to_move is None:
            return state

        def is_waiting(state: Seated) -> jax.Array:
            return ~_is_over(state) & (to_move(state.inner) != state.seat)  # type: ignore[no-any-return]

        def reply(state: Seated) -> Seated:
            act_key, move_key = jax.random.split(jax.random.fold_in(key, state.moves))
            mover = to_move(state.inner)
            action, memory = rivals.act(
                act_key, state.rival, state.obs, take(state.memories, mover)
            )
            memories = jax.tree.map(lambda x, y: x.at[mover].set(y), state.memories, memory)
            return move(move_key, state, action, memories, is_waiting(state))

        return jax.lax.while_loop(is_waiting, reply, state)

    def observed(state: Seated) -> Any:
        return state.obs if game.to_move else take(state.obs, state.seat)

    def take_seat(key: jax.Array, inner: Any, obs: Any, where: jax.Array) -> tuple[Seated, Any]:
        _, seat_key, rival_key, reply_key = jax.random.split(key, 4)
        inner, obs, info = _settled(game, key, inner, obs)
        own = jax.random.randint(seat_key, (), 0, game.seats) if seat is None else jnp.int32(seat)
        rival = jax.random.randint(rival_key, (), 0, rivals.size)
        memories = tiled(rivals.memory, game.seats)
        nothing = jnp.int32(0), jnp.zeros(game.seats), jnp.zeros(()), info, ~where, jnp.array(False)
        state = until_own_turn(reply_key, Seated(inner, obs, own, rival, memories, *nothing))
        return state, observed(state)

    def reset(key: jax.Array) -> tuple[Seated, Any]:
        return take_seat(key, *game.reset(jax.random.split(key, 4)[0]), jnp.array(True))

    def step(key: jax.Array, state: Seated, action: Any) -> tuple[Seated, Step]:
        own_key, reply_key = jax.random.split(key)
        if game.to_move:  # A rival may have ended the game before this seat's first move.
            goes_on = ~_is_over(state)
            state = select(goes_on, move(own_key, state, action, state.memories, goes_on), state)
        state = until_own_turn(reply_key, state) if game.to_move else at_once(key, state, action)
        reward = state.rewards[state.seat]
        lead = reward - state.rewards.mean(where=others != state.seat)
        final = jnp.where(_is_over(state), state.lead + lead, 0)
        info = {**state.info, LEAD: lead, "won": final > 0, "lost": final < 0}
        result = Step(observed(state), reward, state.terminated, state.truncated, info)
        rewards, info = jax.tree.map(jnp.zeros_like, (state.rewards, state.info))
        return state._replace(rewards=rewards, info=info, lead=state.lead + lead), result

    draw = game.render
    return dataclasses.replace(
        _with(game, reset, step, take_seat), render=draw and (lambda state: draw(state.inner))
    )


def play_each_seat(
    keys: jax.Array, seated: Callable[[Any], Task], act: Act, memory: Memory, seats: int
) -> Episodes:
    """A game for each key, in which the player takes the seats in turn."""

    def play(key: jax.Array, seat: jax.Array) -> Episodes:
        return rollout.play(key, seated(seat), act, memory)

    return jax.vmap(play)(keys, jnp.arange(len(keys)) % seats)


def as_team(game: Game) -> FramedEnv:
    """Seats that move in turn make one line of steps, with the mean of their rewards.

    Where they move at once, observations, actions and rewards keep their axis of `seats`.
    """
    if game.to_move is None:
        return dataclasses.replace(_with(game, game.reset, game.step), seats=game.seats)

    def step(key: jax.Array, state: Any, action: Any) -> tuple[Any, Step]:
        state, result = game.step(key, state, action)
        return state, result._replace(reward=jnp.mean(result.reward))

    return _with(game, game.reset, step)


def _with(
    game: Game, reset: Any, step: Any, take_seat: Any = lambda key, state, obs, where: (state, obs)
) -> FramedEnv:
    spaces = game.observation_space, game.action_space
    env = FramedEnv(reset, step, *spaces, game.max_steps, game.render, game=game)
    if not isinstance(game, SimulatedGame):
        return env

    def opening(key: jax.Array, position: Any, where: jax.Array) -> Any:
        return take_seat(key, position, game.observe(position), where)

    return dataclasses.replace(env, simulator=game.simulator, opening=opening)


def _is_over(state: Seated) -> jax.Array:
    return state.terminated | state.truncated


def any_action(game: Game, key: jax.Array) -> Any:
    """As `step` takes it, to trace that with. It need not be legal."""
    action = random_action(key, game.action_space)
    return action if game.to_move else tiled(action, game.seats)


def _settled(game: Game, key: jax.Array, state: Any, obs: Any) -> tuple[Any, Any, Any]:
    """The first state and observation in dtypes that hold those of later steps, and no metrics."""
    first = list(jax.eval_shape(game.reset, key))
    following, result = jax.eval_shape(game.step, key, first[0], any_action(game, key))
    state, obs = widened([state, obs], first, [following, result.obs])
    return state, obs, jax.tree.map(lambda x: jnp.zeros(x.shape), dict(result.info))
