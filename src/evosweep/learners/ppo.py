"""Proximal policy optimization (Schulman et al. 2017), with a separate actor and critic.

One step collects `num_envs × rollout_length` transitions and makes `epochs` passes over them.
"""

from functools import partial
from typing import Annotated, Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import optax
from pydantic import Field, model_validator

from evosweep.core.axes import Split
from evosweep.core.learner import HyperValues, Learner, Metrics, merge, of_update
from evosweep.core.settings import Count, Hyperparameter, Natural
from evosweep.core.trees import take
from evosweep.learners import (
    MAX_PASSED_TRANSITIONS,
    MAX_TRANSITIONS,
    BatchSize,
    LearnerConfig,
    check_size,
)
from evosweep.rl import normalizer, optimizer, rollout
from evosweep.rl.actor import Actor, ActorConfig, ActorParameters
from evosweep.rl.networks import MAX_WIDTH, Memory, Network, Weights, forget
from evosweep.rl.task import Task

HYPERPARAMETERS = {
    "lr": Hyperparameter(1e-3),
    "discount": Hyperparameter(0.99, maximum=1),
    "gae_lambda": Hyperparameter(0.95, maximum=1),
    "clip": Hyperparameter(0.2),
    "entropy_weight": Hyperparameter(0.003),
    "value_weight": Hyperparameter(0.5),
    "max_grad_norm": Hyperparameter(0.5),
}


class Config(ActorConfig, LearnerConfig):
    num_envs: BatchSize
    rollout_length: Count
    epochs: Count
    minibatch_size: Count
    memory_size: Annotated[Natural, Field(le=MAX_WIDTH)]
    normalize_advantages: bool
    normalize_rewards: bool

    @property
    def sequence_length(self) -> int:
        """A recurrent policy learns from whole rollouts, and any other from single steps."""
        return self.rollout_length if self.memory_size else 1

    @model_validator(mode="after")
    def _check_minibatch(self) -> Self:
        batch = self.num_envs * self.rollout_length
        sizes = "learner.num_envs × learner.rollout_length"
        check_size(sizes, batch, MAX_TRANSITIONS)
        passed = self.epochs * batch
        check_size(f"learner.epochs × {sizes}", passed, MAX_PASSED_TRANSITIONS)
        if batch % self.minibatch_size:
            raise ValueError(
                f"learner.minibatch_size ({self.minibatch_size}) must divide {sizes} ({batch})"
            )
        if self.minibatch_size % self.sequence_length:
            raise ValueError(
                f"with memory, learner.minibatch_size ({self.minibatch_size}) must be a multiple "
                f"of learner.rollout_length ({self.rollout_length})"
            )
        return self

    def hyperparameters(self) -> dict[str, Hyperparameter]:
        return HYPERPARAMETERS

    def learns_from_rewards(self) -> bool:
        return True

    def most_env_steps(self, steps: int, episode_length: int) -> int:
        return steps * self.num_envs * self.rollout_length

    def lasting_episodes(self) -> int:
        return self.num_envs

    def batches(self) -> dict[str, int]:
        sequences = self.minibatch_size // self.sequence_length
        return {"num_envs": self.num_envs, "minibatch_size": sequences}


class Model(NamedTuple):
    actor: Weights
    critic: Weights


class Envs(NamedTuple):
    """What a member knows of its own environments. A clone keeps this."""

    episodes: rollout.Episode
    critic_memory: Memory
    running_return: jax.Array


class State(NamedTuple):
    model: Model
    optimizer: optax.OptState
    observations: normalizer.Moments | None
    returns: normalizer.Moments | None
    envs: Envs


class Sequence(NamedTuple):
    """Consecutive steps and both networks' memory before them. Without memory, a single step."""

    obs: jax.Array
    action: Any
    done: jax.Array
    finite: jax.Array  # the other steps are not learned from
    log_prob: jax.Array
    advantage: jax.Array
    target: jax.Array
    actor_memory: Memory
    critic_memory: Memory


def clipped_surrogate(log_ratio: jax.Array, advantage: jax.Array, clip: jax.Array) -> jax.Array:
    """-min(ρA, clip(ρ, 1 ± ε)·A), with ρ = π/π_old."""
    ratio = jnp.exp(log_ratio)
    return -jnp.minimum(ratio * advantage, jnp.clip(ratio, 1 - clip, 1 + clip) * advantage)


def loss(
    model: Model, batch: Sequence, hp: HyperValues, actor: Actor, critic: Network
) -> tuple[jax.Array, Metrics]:
    """The clipped surrogate + c₁·(V - target)²/2 - c₂·entropy, over the steps that are finite."""
    outputs = _outputs(actor.network, model.actor, batch, batch.actor_memory)
    values = _outputs(critic, model.critic, batch, batch.critic_memory)
    distribution = actor.distribution(model.actor, outputs, batch.obs)
    log_ratio = distribution.log_prob(batch.action) - batch.log_prob

    per_step = {
        "policy_loss": clipped_surrogate(log_ratio, batch.advantage, hp["clip"]),
        "value_loss": 0.5 * (values[..., 0] - batch.target) ** 2,
        "entropy": distribution.entropy(),
        "kl": jnp.exp(log_ratio) - 1 - log_ratio,  # its mean estimates KL(π_old ‖ π)
    }
    means = {name: jnp.where(batch.finite, x, 0).mean() for name, x in per_step.items()}
    bonus = hp["entropy_weight"] * means["entropy"]
    return means["policy_loss"] + hp["value_weight"] * means["value_loss"] - bonus, means


def build(config: Config, task: Task, split: Split) -> Learner:
    actor = config.actor("gaussian", task, config.memory_size)
    critic = actor.critic()

    def init(key: jax.Array, hp: HyperValues) -> State:
        actor_key, critic_key, env_key = jax.random.split(key, 3)
        weights, observations = actor.init(actor_key)
        model = Model(weights, critic.init(critic_key))
        episodes = rollout.start_many(
            env_key, task, config.num_envs, actor.network.initial_memory()
        )
        envs = Envs(episodes, episodes.memory, jnp.zeros(config.num_envs))
        return_moments = normalizer.init(()) if config.normalize_rewards else None
        return State(model, optimizer.init(model), observations, return_moments, envs)

    def step(key: jax.Array, state: State, hp: HyperValues) -> tuple[State, Metrics]:
        collect_key, learn_key = jax.random.split(key)
        act, before = actor.exploring(policy(state), hp), state.envs
        episodes, steps, metrics = rollout.collect(
            collect_key, task, act, before.episodes, config.rollout_length, split
        )
        usable = ~rollout.diverged(steps)
        steps = steps._replace(reward=task.training_reward(steps.reward, steps.terms, hp))
        running_return, return_moments, steps = _scale_rewards(state, steps, usable, hp)
        memories = before.episodes.memory, before.critic_memory
        sequences, critic_memory = split.map(partial(assess, state, hp), steps, *memories)
        model, optimizer_state, learned = learn(learn_key, state, sequences, hp)

        # Only now, so that acting and learning have seen the same statistics.
        observations = normalizer.track(state.observations, steps.obs, usable)
        envs = Envs(episodes, critic_memory, running_return)
        state = State(model, optimizer_state, observations, return_moments, envs)
        return state, {**metrics, **learned}

    def assess(
        state: State,
        hp: HyperValues,
        steps: rollout.Transition,
        actor_memory: Memory,
        critic_memory: Memory,
    ) -> tuple[Sequence, Memory]:
        """Turns one environment's rollout into advantages and value targets."""
        # Masking the loss is not enough, since a gradient of 0 times NaN is still NaN.
        finite, steps = steps.finite, jax.vmap(_zeroed_unless_finite)(steps)
        obs = actor.normalize(state.observations, steps.obs)
        next_obs = actor.normalize(state.observations, steps.next_obs)
        outputs, _ = actor.network.unroll(state.model.actor, obs, actor_memory, steps.done)
        log_prob = actor.distribution(state.model.actor, outputs, obs).log_prob(steps.action)

        v_tm1, memories = critic.unroll(state.model.critic, obs, critic_memory, steps.done)
        v_t, _ = jax.vmap(partial(critic.apply, state.model.critic))(next_obs, memories)
        v_tm1, v_t = v_tm1[:, 0], v_t[:, 0]
        # A step that is not finite earns just what was expected, and so changes no advantage.
        reward = jnp.where(finite, steps.reward, v_tm1)
        advantage = rollout.advantages(
            reward, steps.terminated, steps.done, v_tm1, v_t, hp["discount"], hp["gae_lambda"]
        )
        per_step = obs, steps.action, steps.done, finite, log_prob, advantage, advantage + v_tm1
        last_memory = take(forget(memories, steps.done), -1)
        return Sequence(*per_step, actor_memory, critic_memory), last_memory

    def learn(
        key: jax.Array, state: State, sequences: Sequence, hp: HyperValues
    ) -> tuple[Model, optax.OptState, Metrics]:
        if config.normalize_advantages:
            centered = sequences.advantage - sequences.advantage.mean()
            scaled = centered * jax.lax.rsqrt(jnp.mean(centered**2) + 1e-8)
            sequences = sequences._replace(advantage=scaled)
        if not config.memory_size:
            sequences = jax.tree.map(lambda x: x.reshape(-1, *x.shape[2:]), sequences)

        def descend(carry: tuple[Model, optax.OptState], indices: jax.Array) -> tuple[Any, Metrics]:
            batch = take(sequences, split.share(indices))
            gradients, means = split.mean(
                jax.grad(loss, has_aux=True)(carry[0], batch, hp, actor, critic)
            )
            model, optimizer_state, taken = optimizer.descend_clipped(
                *carry, gradients, hp["lr"], hp["max_grad_norm"]
            )
            return (model, optimizer_state), of_update(means, taken)

        shuffle = partial(_shuffled, count=len(sequences.obs))
        order = jax.vmap(shuffle)(jax.random.split(key, config.epochs))
        minibatches = order.reshape(-1, config.minibatch_size // config.sequence_length)
        (model, optimizer_state), metrics = jax.lax.scan(
            descend, (state.model, state.optimizer), minibatches
        )
        return model, optimizer_state, merge(metrics)

    def policy(state: State) -> ActorParameters:
        return ActorParameters(state.model.actor, state.observations)

    def adopt(state: State, parameters: ActorParameters) -> State:
        model = state.model._replace(actor=parameters.weights)
        return state._replace(model=model, observations=parameters.normalizer)

    return Learner(
        hyperparameters=config.defaults(),
        init=init,
        step=step,
        policy=policy,
        score=rollout.scorer(task, actor, split),
        inherit=_inherit,
        adopt=adopt,
        description={"actor": actor.describe()},
    )


def _outputs(network: Network, weights: Weights, batch: Sequence, memory: Memory) -> jax.Array:
    if memory is None:
        return jax.vmap(partial(network.apply, weights))(batch.obs)[0]
    return jax.vmap(partial(network.unroll, weights))(batch.obs, memory, batch.done)[0]


def _zeroed_unless_finite(step: rollout.Transition) -> rollout.Transition:
    zeroed = jax.tree.map(lambda x: jnp.where(step.finite, x, jnp.zeros_like(x)), step)
    return rollout.Transition(*zeroed)._replace(terminated=step.terminated, done=step.done)


def _shuffled(key: jax.Array, count: int) -> jax.Array:
    """A permutation from sorting one array, which a CPU does far faster than keys with values.

    Each index rides in the low bits of its random number.
    """
    mask = jnp.uint32((1 << (count - 1).bit_length()) - 1)
    tagged = jax.random.bits(key, (count,), jnp.uint32) & ~mask | jnp.arange(
        count, dtype=mask.dtype
    )
    return jnp.sort(tagged, stable=False) & mask


def _inherit(parent: State, own: State) -> State:
    # A member that diverged must not pass the NaN in its memory on to the clone that replaces it.
    episodes = own.envs.episodes._replace(
        memory=jax.tree.map(jnp.nan_to_num, own.envs.episodes.memory)
    )
    critic_memory = jax.tree.map(jnp.nan_to_num, own.envs.critic_memory)
    return parent._replace(envs=Envs(episodes, critic_memory, own.envs.running_return))


def _scale_rewards(
    state: State, steps: rollout.Transition, usable: jax.Array, hp: HyperValues
) -> tuple[jax.Array, normalizer.Moments | None, rollout.Transition]:
    """Divides rewards by the spread of the discounted return, so that one `lr` suits any task."""
    if state.returns is None:
        return state.envs.running_return, None, steps
    accumulate = jax.vmap(partial(rollout.running_returns, discount=hp["discount"]))
    running_return, so_far = accumulate(state.envs.running_return, steps.reward, steps.done)
    moments = normalizer.update(state.returns, so_far, usable)
    scaled = steps.reward / jnp.sqrt(moments.variance + normalizer.EPSILON)
    reward = jnp.clip(scaled, -normalizer.CLIP, normalizer.CLIP)
    return running_return, moments, steps._replace(reward=reward)
