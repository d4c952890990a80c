"""Acting in one environment, which is in a network's units. Callers map over environments."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from evosweep.core.axes import Split
from evosweep.core.env import Env
from evosweep.core.learner import Episodes
from evosweep.core.metrics import ENV_STEPS, Metrics, Sum, mean_of
from evosweep.core.trees import select
from evosweep.rl import masks
from evosweep.rl.actor import Act, Actor, ActorParameters
from evosweep.rl.networks import Memory
from evosweep.rl.spaces import kind_of


class Episode(NamedTuple):
    """An episode in progress."""

    state: Any
    obs: jax.Array
    memory: Memory
    total_reward: jax.Array
    length: jax.Array


class Transition(NamedTuple):
    obs: jax.Array
    action: jax.Array
    reward: jax.Array
    next_obs: jax.Array  # the true one, never the first of the next episode
    terminated: jax.Array
    done: jax.Array  # terminated or truncated

    @property
    def finite(self) -> jax.Array:
        """False for a step that gave NaN or infinity. Its episode has diverged, and ends there."""
        return jnp.isfinite(self.reward)


def start(key: jax.Array, env: Env, memory: Memory = None) -> Episode:
    state, obs = env.reset(key)
    return Episode(state, obs, memory, jnp.zeros(()), jnp.zeros((), jnp.int32))


def start_many(key: jax.Array, env: Env, count: int, memory: Memory = None) -> Episode:
    return jax.vmap(lambda key: start(key, env, memory))(jax.random.split(key, count))


def random_policy(env: Env) -> Act:
    """Uniformly random legal actions."""
    actions = kind_of(env.action_space)
    columns = masks.mask_columns(kind_of(env.observation_space), actions)
    return lambda key, obs, memory: (actions.random_action(key, masks.legal(obs, columns)), memory)


def advance(
    act_key: jax.Array, env_key: jax.Array, env: Env, act: Act, episode: Episode
) -> tuple[Episode, Transition]:
    action, memory = act(act_key, episode.obs, episode.memory)
    state, step = env.step(env_key, episode.state, action)
    after = Episode(state, step.obs, memory, episode.total_reward + step.reward, episode.length + 1)
    done = step.terminated | step.truncated | (after.length >= env.max_steps)
    return after, Transition(episode.obs, action, step.reward, step.obs, step.terminated, done)


def collect(
    key: jax.Array, env: Env, act: Act, episodes: Episode, steps: int, split: Split
) -> tuple[Episode, Transition, Metrics]:
    """Takes `steps` steps in a batch of environments, each starting afresh when its episode ends.

    Returns:
        Where the environments stand, transitions of shape `[environments, steps]`, and metrics.
    """

    def take_step(episode: Episode, keys: jax.Array) -> tuple[Episode, Any]:
        after, transition = advance(keys[0], keys[1], env, act, episode)
        fresh = start(keys[2], env, jax.tree.map(jnp.zeros_like, episode.memory))
        return select(transition.done, fresh, after), (transition, after.total_reward)

    def run(key: jax.Array, episode: Episode) -> tuple[Episode, Any]:
        return jax.lax.scan(take_step, episode, jax.random.split(key, (steps, 3)))

    keys = jax.random.split(key, len(episodes.obs))
    episodes, (transitions, total_rewards) = split.map(run, keys, episodes)
    metrics = {
        ENV_STEPS: Sum(transitions.done.size),
        "episodes": Sum(transitions.done.sum()),
        "diverged_episodes": Sum((~transitions.finite).sum()),
        "episode_return": mean_of(total_rewards, where=transitions.done & transitions.finite),
    }
    return episodes, transitions, metrics


def diverged(steps: Transition) -> jax.Array:
    """Which of the steps from `collect` belong to an episode that diverges among them."""

    def look_back(later: jax.Array, step: tuple[jax.Array, jax.Array]) -> tuple[Any, Any]:
        done, finite = step
        diverges = jnp.where(done, ~finite, later)
        return diverges, diverges

    unfinished = jnp.zeros(len(steps.done), bool)
    return jax.lax.scan(look_back, unfinished, (steps.done.T, steps.finite.T), reverse=True)[1].T


def play(key: jax.Array, env: Env, act: Act, memory: Memory = None) -> Episodes:
    """The return and length of one whole episode. A batch stops as soon as all have ended."""

    def take_step(carry: tuple[Episode, jax.Array]) -> tuple[Episode, jax.Array]:
        episode, _ = carry
        episode, transition = advance(*_step_keys(key, episode), env, act, episode)
        return episode, transition.done

    first = start(jax.random.fold_in(key, 0), env, memory), jnp.array(False)
    episode, _ = jax.lax.while_loop(lambda carry: ~carry[1], take_step, first)
    return Episodes(episode.total_reward, episode.length)


def record(key: jax.Array, env: Env, act: Act) -> tuple[Episodes, Transition]:
    """Like `play`, with `env.max_steps` transitions. Those past the episode's end are void."""

    def take_step(carry: tuple[Episode, jax.Array], _: None) -> tuple[Any, Transition]:
        episode, ended = carry
        after, transition = advance(*_step_keys(key, episode), env, act, episode)
        return (select(ended, episode, after), ended | transition.done), transition

    first = start(jax.random.fold_in(key, 0), env), jnp.array(False)
    (episode, _), transitions = jax.lax.scan(take_step, first, length=env.max_steps)
    return Episodes(episode.total_reward, episode.length), transitions


def scorer(
    env: Env, actor: Actor, split: Split
) -> Callable[[jax.Array, ActorParameters, int], Episodes]:
    """The `score` of every reinforcement learner: greedy episodes."""

    def score(key: jax.Array, parameters: ActorParameters, episodes: int) -> Episodes:
        act, memory = actor.greedy(parameters), actor.network.initial_memory()
        return split.map(lambda key: play(key, env, act, memory), jax.random.split(key, episodes))

    return score


def _step_keys(key: jax.Array, episode: Episode) -> tuple[jax.Array, jax.Array]:
    """Two keys that are derived apart, so that one which goes unused costs nothing."""
    first = 2 * episode.length + 1
    return jax.random.fold_in(key, first), jax.random.fold_in(key, first + 1)
