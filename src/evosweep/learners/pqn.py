"""Q-learning from parallel environments, with no buffer or target network (Gallici et al. 2025).

One step collects `num_envs × rollout_length` transitions, and makes `epochs` passes that regress
the values on Q(λ) returns. Layer normalization is what keeps that stable.
"""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax

from evosweep.agents.dqn import check_one_choice
from evosweep.core.axes import Split
from evosweep.core.learner import HyperValues, Learner, Metrics, of_update
from evosweep.core.settings import Count, Hyperparameter
from evosweep.learners import _on_policy as on_policy
from evosweep.rl import normalizer, optimizer, returns, rollout
from evosweep.rl.actor import Actor, ActorConfig, ActorParameters
from evosweep.rl.distributions import pick
from evosweep.rl.networks import Memory, Weights
from evosweep.rl.task import Task

HYPERPARAMETERS = {
    "lr": Hyperparameter(5e-4),
    "discount": Hyperparameter(0.99, maximum=1),
    "q_lambda": Hyperparameter(0.65, maximum=1),
    "epsilon": Hyperparameter(0.01, maximum=1),
    "max_grad_norm": Hyperparameter(10.0),
}


class Config(ActorConfig, on_policy.Config):
    exploration_steps: Count

    def hyperparameters(self) -> dict[str, Hyperparameter]:
        return HYPERPARAMETERS


class State(NamedTuple):
    weights: Weights
    optimizer: optax.OptState
    observations: normalizer.Moments | None
    returns: normalizer.Moments | None
    steps_to_explore: jax.Array  # those that are left of `exploration_steps`
    episodes: rollout.Episode
    running_return: jax.Array


class Sequence(NamedTuple):
    """Consecutive steps and the network's memory before them. Without memory, a single step."""

    obs: jax.Array
    action: jax.Array
    done: jax.Array
    finite: jax.Array  # the other steps are not learned from
    target: jax.Array
    memory: Memory


def loss(weights: Weights, batch: Sequence, actor: Actor) -> tuple[jax.Array, Metrics]:
    """(Q(s, a) - G)²/2, over the steps that are finite."""
    values = on_policy.outputs(actor.network, weights, batch, batch.memory)
    error = jnp.where(batch.finite, 0.5 * (pick(values, batch.action) - batch.target) ** 2, 0)
    return error.mean(), {"critic_loss": error.mean()}


def assess(
    actor: Actor,
    parameters: ActorParameters,
    hp: HyperValues,
    steps: rollout.Transition,
    memory: Memory,
) -> Sequence:
    """Gives one environment's steps their targets: λ-returns of the highest legal values."""
    finite, steps = steps.finite, on_policy.zeroed_unless_finite(steps)
    obs = actor.normalize(parameters.normalizer, steps.obs)
    _, memories = actor.network.unroll(parameters.weights, obs, memory, steps.done)
    following, _ = jax.vmap(partial(actor.observe, parameters))(steps.next_obs, memories)
    v_t = following.values.max(-1)
    # A return ends before a step that is not finite, as if the episode were truncated there.
    ends = steps.done | ~jnp.roll(finite, -1)
    target = returns.lambda_returns(
        steps.reward, steps.terminated, ends, v_t, hp["discount"], hp["q_lambda"]
    )
    return Sequence(obs, steps.action, steps.done, finite, target, memory)


def build(config: Config, task: Task, split: Split) -> Learner:
    actor = config.actor("q_values", task, config.memory_size)
    check_one_choice(actor, "pqn")

    def init(key: jax.Array, hp: HyperValues) -> State:
        actor_key, env_key = jax.random.split(key)
        weights, observations = actor.init(actor_key)
        memory = actor.network.initial_memory()
        return State(
            weights=weights,
            optimizer=optimizer.init(weights),
            observations=observations,
            returns=normalizer.init(()) if config.normalize_rewards else None,
            steps_to_explore=jnp.int32(config.exploration_steps),
            episodes=rollout.start_many(env_key, task.for_member(hp), config.num_envs, memory),
            running_return=jnp.zeros(config.num_envs),
        )

    def step(key: jax.Array, state: State, hp: HyperValues) -> tuple[State, Metrics]:
        hp = config.with_settings(hp)
        collect_key, learn_key = jax.random.split(key)
        early = state.steps_to_explore / config.exploration_steps
        epsilon = early + (1 - early) * hp["epsilon"]
        act = actor.exploring(_policy(state), {"epsilon": epsilon})
        episodes, steps, metrics = rollout.collect(
            collect_key, task.for_member(hp), act, state.episodes, config.rollout_length, split
        )
        usable = ~rollout.diverged(steps)
        running_return, return_moments, steps = on_policy.training_rewards(
            task, hp, steps, usable, state.running_return, state.returns
        )
        assess_one = partial(assess, actor, _policy(state), hp)
        sequences = split.map(
            assess_one, steps, state.episodes.memory, sequentially=actor.has_large_images
        )

        def descend(carry: tuple[Weights, optax.OptState], batch: Sequence) -> tuple[Any, Metrics]:
            gradients, means = split.mean(jax.grad(loss, has_aux=True)(carry[0], batch, actor))
            weights, optimizer_state, taken = optimizer.descend_clipped(
                *carry, gradients, hp["lr"], hp["max_grad_norm"]
            )
            return (weights, optimizer_state), of_update(means, taken)

        (weights, optimizer_state), learned = config.passes(
            learn_key, descend, (state.weights, state.optimizer), sequences, hp["epochs"], split
        )
        after = State(
            weights=weights,
            optimizer=optimizer_state,
            observations=normalizer.track(state.observations, steps.obs, usable),
            returns=return_moments,
            steps_to_explore=jnp.maximum(state.steps_to_explore - steps.done.size, 0),
            episodes=episodes,
            running_return=running_return,
        )
        return after, {**metrics, **learned, "exploration": epsilon}

    def adopt(state: State, parameters: ActorParameters) -> State:
        """A policy that has learned needs no random start."""
        weights, observations = parameters
        return state._replace(
            weights=weights, observations=observations, steps_to_explore=jnp.int32(0)
        )

    return Learner(
        hyperparameters=config.defaults(),
        init=init,
        step=step,
        policy=_policy,
        score=rollout.scorer(task, actor, split),
        inherit=_inherit,
        adopt=adopt,
        description={"actor": actor.describe()},
    )


def _policy(state: State) -> ActorParameters:
    return ActorParameters(state.weights, state.observations)


def _inherit(parent: State, own: State) -> State:
    episodes = own.episodes._replace(memory=on_policy.without_nan(own.episodes.memory))
    return parent._replace(episodes=episodes, running_return=own.running_return)
