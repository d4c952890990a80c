"""Rollouts: acting in an environment to learn or to be scored."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from evosweep.core.axes import ROWS, Split
from evosweep.core.env import Env
from evosweep.core.errors import InputError
from evosweep.core.learner import (
    ENV_STEPS,
    EPISODE_RETURN,
    Episodes,
    Metrics,
    Sum,
    mean_of,
    of_task,
)
from evosweep.core.trees import select, take, tiled
from evosweep.rl.actor import Act, Actor, ActorParameters
from evosweep.rl.kinds import legal_options, mask_columns
from evosweep.rl.networks import Memory
from evosweep.rl.spaces import kind_of
from evosweep.rl.task import Task, Values

T = TypeVar("T")

NOTHING_HELD = np.zeros(2, np.int32)
_LONGEST_RECORDED, _SAMPLED = 5000, 1000  # steps of an episode
_ROUNDS_OF_RESETS = 8  # if all of a batch end at once


class Episode(NamedTuple):
    """An episode in progress."""

    state: Any
    obs: jax.Array
    memory: Memory
    total_reward: jax.Array
    length: jax.Array
    metrics_so_far: Values


class Transition(NamedTuple):
    """One step in a network's units, or a batch of them.

    Attributes:
        obs: What was observed.
        action: What was done.
        reward: The task's own. It is NaN if any value of the step was not finite.
        next_obs: The true one, never the first of the next episode.
        terminated: Whether nothing can follow.
        done: Whether the episode was terminated or truncated.
        terms: For built-in learners, the other parts of the training reward, not yet weighted.
        time: How many steps of its episode came before it.

    Examples:
        >>> truncated = transitions.done & ~transitions.terminated
    """

    obs: jax.Array
    action: jax.Array
    reward: jax.Array
    next_obs: jax.Array
    terminated: jax.Array
    done: jax.Array
    terms: jax.Array | None = None
    time: jax.Array | None = None

    @property
    def finite(self) -> jax.Array:
        """False for a step that gave NaN or infinity. Its episode has diverged, and ends there."""
        return jnp.isfinite(self.reward)


def start(key: jax.Array, task: Task, memory: Memory = None) -> Episode:
    """An episode that is played at once."""
    memory = _for_each_seat(task, memory)
    if task.simulator is None:
        return _first(task, *task.reset(key), memory)
    begun = task.simulator.begin(key, task.parameters(key))
    return _first(task, *task.from_simulator(key, *begun, jnp.array(True)), memory)


def start_many(key: jax.Array, task: Task, count: int, memory: Memory = None) -> Episode:
    """Episodes for `collect`. Each seat of a team counts as one, and has its own row of memory."""
    keys, memory = jax.random.split(key, max(count // task.seats, 1)), _for_each_seat(task, memory)
    episodes = jax.vmap(lambda key: _first(task, *task.reset(key), memory))(keys)
    return episodes._replace(memory=_seats_as_rows(task, episodes.memory))


def _restart_simulated(key: jax.Array, task: Task, episode: Episode, where: jax.Array) -> Episode:
    """A new episode if `where`, and else this one."""
    assert task.simulator
    memory = jax.tree.map(jnp.zeros_like, episode.memory)
    begun = task.simulator.restart(key, _position(episode), where, task.parameters(key))
    fresh = _first(task, *task.from_simulator(key, *begun, where), memory)
    # The simulator has moved for good, and only where it was to.
    return _at(_position(fresh), select(where, _at(None, fresh), _at(None, episode)))


def _restart_all(key: jax.Array, task: Task, episode: Episode, where: jax.Array) -> Episode:
    """Likewise in JAX. It always computes a reset, which may cost far more than a step."""
    fresh = _first(task, *task.reset(key), jax.tree.map(jnp.zeros_like, episode.memory))
    return select(where, fresh, episode)  # type: ignore[no-any-return]


def _restart_few(key: jax.Array, task: Task, episode: Episode, where: jax.Array) -> Episode:
    """The same for one of the `ROWS`, but without a gradient and without that waste.

    Under `vmap`, all rows would take a branch. So they share a loop, in which those that have
    ended are reset a few at a time.
    """
    keys, ended = jax.lax.all_gather((key, where), ROWS)
    counts, few = jnp.cumsum(ended), max(len(ended) // _ROUNDS_OF_RESETS, 1)
    own, memory = counts[jax.lax.axis_index(ROWS)] - 1, jax.tree.map(jnp.zeros_like, episode.memory)

    def reset_few(carry: tuple[jax.Array, Episode]) -> tuple[jax.Array, Episode]:
        first, episode = carry
        rows = (counts <= first + jnp.arange(few)[:, None]).sum(1)
        state, obs = take(jax.vmap(task.reset)(keys[rows]), own - first)
        is_among = where & (first <= own) & (own < first + few)
        return first + few, select(is_among, _first(task, state, obs, memory), episode)

    return jax.lax.while_loop(lambda x: x[0] < counts[-1], reset_few, (jnp.int32(0), episode))[1]


def random_policy(env: Env) -> Act:
    """Uniformly random legal actions."""
    actions = kind_of(env.action_space)
    columns = mask_columns(kind_of(env.observation_space), actions)

    def act(key: jax.Array, obs: jax.Array, memory: Memory) -> tuple[jax.Array, Memory]:
        return actions.random_action(key, legal_options(obs, columns)), memory

    return act


def with_held_actions(act: Act, env: Env, chance: jax.Array, longest: jax.Array) -> Act:
    """By that chance, a step begins to repeat a random action (Dabney et al. 2021).

    Actions that are drawn anew at each step cancel out, and lead nowhere far. How long one is held
    is log-uniform. The memory starts as `NOTHING_HELD`, and keeps the seed of the action, not the
    action itself, so that it stays legal.
    """
    random = random_policy(env)

    def act_or_hold(key: jax.Array, obs: jax.Array, memory: Memory) -> tuple[jax.Array, Memory]:
        assert memory is not None
        act_key, draw_key, seed_key = jax.random.split(key, 3)
        begins, length = jax.random.uniform(draw_key, (2,))
        seed = jax.random.randint(seed_key, (), 0, 2**31 - 1, jnp.int32)
        steps = jnp.where(begins < chance, longest**length, 0).astype(jnp.int32)
        seed, steps_left = jnp.where(memory[1] > 0, memory, jnp.array([seed, steps]))
        held, own = random(jax.random.key(seed), obs, None)[0], act(act_key, obs, None)[0]
        return select(steps_left > 0, held, own), jnp.array([seed, steps_left - 1])

    return act_or_hold


def advance(
    act_key: jax.Array, env_key: jax.Array, task: Task, act: Act, episode: Episode
) -> tuple[Episode, Transition]:
    act_key = act_key if task.seats == 1 else jax.random.split(act_key, task.seats)
    action, memory = task.by_seat(act)(act_key, episode.obs, episode.memory)
    state, step = task.step(env_key, episode.state, action)
    reward = step.reward if task.seats == 1 else step.reward.mean()  # a team's
    total_reward, length = episode.total_reward + reward, episode.length + 1
    so_far = task.with_step(episode.metrics_so_far, step.info)
    done = step.terminated | step.truncated | (length >= task.max_steps)
    outcome = step.reward, step.obs, step.terminated, done, task.terms_in(step.info)
    after = Episode(state, step.obs, memory, total_reward, length, so_far)
    return after, Transition(episode.obs, action, *outcome, episode.length)


def collect(
    key: jax.Array,
    task: Task,
    act: Act,
    episodes: Episode,
    steps: int,
    split: Split,
    differentiable: bool = False,
) -> tuple[Episode, Transition, Metrics]:
    """Takes `steps` steps in a batch of environments, each starting afresh when its episode ends.

    Returns:
        Where the environments stand, transitions of shape `[environments, steps]`, and metrics.
    """
    in_jax = _restart_all if differentiable else _restart_few
    restart = _restart_simulated if task.simulator else in_jax

    def take_step(episode: Episode, keys: jax.Array) -> tuple[Episode, Any]:
        after, transition = advance(keys[0], keys[1], task, act, episode)
        totals = after.total_reward, task.per_episode(after.metrics_so_far, after.length)
        return restart(keys[2], task, after, transition.done), (transition, totals)

    def run(key: jax.Array, episode: Episode) -> tuple[Episode, Any]:
        if task.simulator:  # whose instance may be gone, as after a resume
            position, is_lost = task.simulator.rejoin(_position(episode))
            spare_key = jax.random.fold_in(key, 3 * steps)
            episode = restart(spare_key, task, _at(position, episode), is_lost)
        return jax.lax.scan(take_step, episode, jax.random.split(key, (steps, 3)))

    keys = jax.random.split(key, len(episodes.obs))
    run = task.simulator.in_batches(run, for_training=True) if task.simulator else run
    if task.seats > 1:
        by_game = jax.tree.map(lambda x: x.reshape(len(keys), -1, *x.shape[1:]), episodes.memory)
        episodes = episodes._replace(memory=by_game)
    episodes, (transitions, (total_rewards, per_episode)) = split.map(run, keys, episodes)
    finite = transitions.finite if task.seats == 1 else transitions.finite.all(-1)
    ended = transitions.done & finite
    metrics = {
        ENV_STEPS: Sum(transitions.done.size),
        "episodes": Sum(transitions.done.sum()),
        "diverged_episodes": Sum((~finite).sum()),
        EPISODE_RETURN: mean_of(total_rewards, where=ended),
        **of_task(per_episode, where=ended),
    }
    reward = split.after((episodes, total_rewards, per_episode), transitions.reward)
    episodes = episodes._replace(memory=_seats_as_rows(task, episodes.memory))
    return episodes, _of_each_seat(task, transitions._replace(reward=reward)), metrics


def diverged(steps: Transition) -> jax.Array:
    """Which of the steps from `collect` belong to an episode that diverges among them."""

    def look_back(later: jax.Array, step: tuple[jax.Array, jax.Array]) -> tuple[Any, Any]:
        done, finite = step
        diverges = jnp.where(done, ~finite, later)
        return diverges, diverges

    unfinished = jnp.zeros(len(steps.done), bool)
    return jax.lax.scan(look_back, unfinished, (steps.done.T, steps.finite.T), reverse=True)[1].T


def play(key: jax.Array, task: Task, act: Act, memory: Memory = None) -> Episodes:
    """The score of one whole episode. A batch stops as soon as all have ended."""

    def run(key: jax.Array) -> Episodes:
        def take_step(carry: tuple[Episode, jax.Array]) -> tuple[Episode, jax.Array]:
            episode, transition = advance(*_step_keys(key, carry[0]), task, act, carry[0])
            return episode, transition.done

        first = start(jax.random.fold_in(key, 0), task, memory), jnp.array(False)
        episode, _ = jax.lax.while_loop(lambda carry: ~carry[1], take_step, first)
        return task.scored(episode.total_reward, episode.length, episode.metrics_so_far)

    return _whole_episode(task, run)(key)


def recorded(task: Task) -> int:
    """How many transitions `record` gives. Under a long limit, neither time nor memory grows."""
    return int(task.max_steps) if task.max_steps <= _LONGEST_RECORDED else _SAMPLED


def record(key: jax.Array, task: Task, act: Act) -> tuple[Episodes, Transition]:
    """Like `play`, with n = `recorded(task)` transitions. Those past the episode's end are void.

    Of a longer episode, the i-th is drawn evenly from the steps i, i + n, i + 2n and so on. A step
    that diverges is always among them.
    """
    count = recorded(task)

    def run(key: jax.Array) -> tuple[Episodes, Transition]:
        def take_step(carry: tuple[Episode, jax.Array], _: None) -> tuple[Any, Transition]:
            episode, ended = carry
            after, transition = advance(*_step_keys(key, episode), task, act, episode)
            return (select(ended, episode, after), ended | transition.done), transition

        def take_more(carry: tuple[Any, Transition]) -> tuple[Any, Transition]:
            so_far = carry[0][0].length
            (episode, ended), new = jax.lax.scan(take_step, carry[0], length=count)
            draw_key = jax.random.fold_in(jax.random.fold_in(key, 2**31 - 1), so_far)
            is_drawn = jax.random.randint(draw_key, (count,), 0, so_far // count + 1) == 0
            is_real = so_far + jnp.arange(count) < episode.length
            kept = jax.vmap(select)(is_real & (is_drawn | ~new.finite), new, carry[1])
            return (episode, ended), kept

        first = start(jax.random.fold_in(key, 0), task), jnp.array(False)
        if count == task.max_steps:
            (episode, _), steps = jax.lax.scan(take_step, first, length=count)
        else:
            like = jax.eval_shape(take_step, first, None)[1]
            none = jax.tree.map(lambda x: jnp.zeros((count, *x.shape), x.dtype), like)
            (episode, _), steps = jax.lax.while_loop(lambda x: ~x[0][1], take_more, (first, none))
        return task.scored(episode.total_reward, episode.length, episode.metrics_so_far), steps

    return _whole_episode(task, run)(key)


def scoring_policy(task: Task, actor: Actor, parameters: ActorParameters) -> Act:
    return actor.exploring(parameters, {}) if task.sampled else actor.greedy(parameters)


def scorer(
    task: Task, actor: Actor, split: Split
) -> Callable[[jax.Array, ActorParameters, int], Episodes]:
    """The `score` of every reinforcement learner."""
    task = task.scored_on or task
    if task.sampled and actor.head in ("deterministic", "q_values"):
        raise InputError(
            "scoring.actions: this learner's policy is deterministic, so there is nothing to "
            "sample. PPO and SAC learn a stochastic one, and so does es for discrete actions."
        )

    def score(key: jax.Array, parameters: ActorParameters, episodes: int) -> Episodes:
        act, memory = scoring_policy(task, actor, parameters), actor.network.initial_memory()
        return split.map(lambda key: play(key, task, act, memory), jax.random.split(key, episodes))

    return score


def _for_each_seat(task: Task, tree: T) -> T:
    return tree if task.seats == 1 else tiled(tree, task.seats)


def _seats_as_rows(task: Task, tree: T) -> T:
    return tree if task.seats == 1 else jax.tree.map(lambda x: jax.lax.collapse(x, 0, 2), tree)


def _of_each_seat(task: Task, steps: Transition) -> Transition:
    """A team's `[games, steps, seats]` as `[games × seats, steps]`, each seat as an environment."""
    if task.seats == 1:
        return steps
    own = jax.tree.map(lambda x: x.swapaxes(1, 2), steps[:4])
    shared = jax.vmap(lambda x: _for_each_seat(task, x))(steps[4:])
    return Transition(*_seats_as_rows(task, own + shared))


def _first(task: Task, state: Any, obs: jax.Array, memory: Memory) -> Episode:
    return Episode(state, obs, memory, jnp.zeros(()), jnp.zeros((), jnp.int32), task.no_steps())


def _position(episode: Episode) -> Any:
    """The simulator's part of its state, which a stack or a game has as its `inner` one."""
    return getattr(episode.state, "inner", episode.state)


def _at(position: Any, episode: Episode) -> Episode:
    is_inner = hasattr(episode.state, "inner")
    return episode._replace(state=episode.state._replace(inner=position) if is_inner else position)


def _whole_episode(task: Task, run: Callable[[jax.Array], T]) -> Callable[[jax.Array], T]:
    return task.simulator.in_batches(run, for_training=False) if task.simulator else run


def _step_keys(key: jax.Array, episode: Episode) -> tuple[jax.Array, jax.Array]:
    """Two keys that are derived apart, so that one which goes unused costs nothing."""
    first = 2 * episode.length + 1
    return jax.random.fold_in(key, first), jax.random.fold_in(key, first + 1)
