"""Proximal policy optimization (Schulman et al. 2017), with a separate actor and critic.

One step collects `num_envs × rollout_length` transitions and makes `epochs` passes over them.
"""

from functools import partial
from typing import Annotated, Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from pydantic import Field

from evosweep.core.axes import Split
from evosweep.core.learner import HyperValues, Learner, Mean, Metrics, Sum, of_update
from evosweep.core.settings import Hyperparameter, Number
from evosweep.core.trees import select, take
from evosweep.learners import _on_policy as on_policy
from evosweep.rl import normalizer, optimizer, returns, rollout
from evosweep.rl.actor import Actor, ActorCriticConfig, ActorParameters
from evosweep.rl.networks import Memory, Network, Weights, forget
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


LR_STEP = 1.5  # by which a learning rate that adapts moves at a time
LR_FACTORS = 0.01, 10.0  # and how far in all
MAGNET_RATE = 1 / 16  # by which the magnet follows the actor in a step

Positive = Annotated[Number, Field(gt=0)]


class Config(ActorCriticConfig, on_policy.Config):
    normalize_advantages: bool
    initial_std: Annotated[Positive, Field(le=100)]
    weight_decay: Annotated[Number, Field(ge=0)] | None
    max_kl: Positive | None
    target_kl: Positive | None
    magnet: Positive | None

    def hyperparameters(self) -> dict[str, Hyperparameter]:
        return HYPERPARAMETERS

    def searchable_settings(self) -> dict[str, Hyperparameter]:
        return super().searchable_settings() | {
            "weight_decay": Hyperparameter(self.weight_decay or 0.0),
            "max_kl": Hyperparameter(self.max_kl or 0.05),
            "target_kl": Hyperparameter(self.target_kl or 0.01),
        }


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
    lr_factor: jax.Array | None  # where the learning rate adapts
    magnet: Weights | None  # a moving average of the actor's, where that is drawn to it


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
    outputs = on_policy.outputs(actor.network, model.actor, batch, batch.actor_memory)
    values = on_policy.outputs(critic, model.critic, batch, batch.critic_memory)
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


def adapted(lr_factor: jax.Array, kl: Mean, target: jax.Array) -> jax.Array:
    """Smaller after a KL divergence of over twice the target, and larger after under half of it."""
    ratio = kl.total / kl.weight / target  # NaN, and so no change, if no update was taken
    change = jnp.select([ratio > 2, ratio < 0.5], [1 / LR_STEP, LR_STEP], 1)
    return jnp.clip(lr_factor * change, *LR_FACTORS)


def build(config: Config, task: Task, split: Split) -> Learner:
    actor = config.actor("gaussian", task, config.memory_size)
    critic = config.critic(actor)

    def init(key: jax.Array, hp: HyperValues) -> State:
        actor_key, critic_key, env_key = jax.random.split(key, 3)
        weights, observations = actor.init(actor_key, config.initial_std)
        model = Model(weights, critic.init(critic_key))
        episodes = rollout.start_many(
            env_key, task.for_member(hp), config.num_envs, actor.network.initial_memory()
        )
        envs = Envs(episodes, episodes.memory, jnp.zeros(config.num_envs))
        return_moments = normalizer.init(()) if config.normalize_rewards else None
        lr_factor = jnp.ones(()) if "target_kl" in config.with_settings(hp) else None
        optional = lr_factor, weights if config.magnet else None
        return State(model, optimizer.init(model), observations, return_moments, envs, *optional)

    def step(key: jax.Array, state: State, hp: HyperValues) -> tuple[State, Metrics]:
        hp = config.with_settings(hp)
        collect_key, learn_key = jax.random.split(key)
        act, before = actor.exploring(policy(state), hp), state.envs
        episodes, steps, metrics = rollout.collect(
            collect_key, task.for_member(hp), act, before.episodes, config.rollout_length, split
        )
        usable = ~rollout.diverged(steps)
        running_return, return_moments, steps = on_policy.training_rewards(
            task, hp, steps, usable, before.running_return, state.returns
        )
        memories = before.episodes.memory, before.critic_memory
        sequences, critic_memory = split.map(
            partial(assess, state, hp), steps, *memories, sequentially=actor.has_large_images
        )
        model, optimizer_state, learned = learn(learn_key, state, sequences, hp)

        # Only now, so that acting and learning have seen the same statistics.
        observations = normalizer.track(state.observations, steps.obs, usable)
        envs = Envs(episodes, critic_memory, running_return)
        lr_factor = state.lr_factor
        if lr_factor is not None:
            metrics = {**metrics, "lr_factor": lr_factor}
            lr_factor = adapted(lr_factor, learned["kl"], hp["target_kl"])
        magnet = state.magnet and optax.incremental_update(model.actor, state.magnet, MAGNET_RATE)
        state = State(model, optimizer_state, observations, return_moments, envs, lr_factor, magnet)
        return state, {**metrics, **learned}

    def assess(
        state: State,
        hp: HyperValues,
        steps: rollout.Transition,
        actor_memory: Memory,
        critic_memory: Memory,
    ) -> tuple[Sequence, Memory]:
        """Turns one environment's rollout into advantages and value targets."""
        finite, steps = steps.finite, on_policy.zeroed_unless_finite(steps)
        obs = actor.normalize(state.observations, steps.obs)
        next_obs = actor.normalize(state.observations, steps.next_obs)

        def log_prob_under(weights: Weights) -> jax.Array:
            outputs, _ = actor.network.unroll(weights, obs, actor_memory, steps.done)
            return actor.distribution(weights, outputs, obs).log_prob(steps.action)

        log_prob = log_prob_under(state.model.actor)
        v_tm1, memories = critic.unroll(state.model.critic, obs, critic_memory, steps.done)
        v_t, _ = jax.vmap(partial(critic.apply, state.model.critic))(next_obs, memories)
        v_tm1, v_t = v_tm1[:, 0], v_t[:, 0]
        # A step that is not finite earns just what was expected, and so changes no advantage.
        reward = jnp.where(finite, steps.reward, v_tm1)
        advantage = returns.advantages(
            reward, steps.terminated, steps.done, v_tm1, v_t, hp["discount"], hp["gae_lambda"]
        )
        target = advantage + v_tm1
        if state.magnet and config.magnet:  # -η·KL(π ‖ magnet), after Sokota et al. (2023)
            advantage -= config.magnet * (log_prob - log_prob_under(state.magnet))
        per_step = obs, steps.action, steps.done, finite, log_prob, advantage, target
        last_memory = take(forget(memories, steps.done), -1)
        return Sequence(*per_step, actor_memory, critic_memory), last_memory

    def learn(
        key: jax.Array, state: State, sequences: Sequence, hp: HyperValues
    ) -> tuple[Model, optax.OptState, Metrics]:
        if config.normalize_advantages:
            centered = sequences.advantage - sequences.advantage.mean()
            scaled = centered * jax.lax.rsqrt(jnp.mean(centered**2) + 1e-8)
            sequences = sequences._replace(advantage=scaled)
        lr = hp["lr"] if state.lr_factor is None else hp["lr"] * state.lr_factor

        def descend(carry: tuple[Any, jax.Array], batch: Sequence) -> tuple[Any, Metrics]:
            (model, optimizer_state), stopped = carry
            gradients, means = split.mean(
                jax.grad(loss, has_aux=True)(model, batch, hp, actor, critic)
            )
            model, optimizer_state, taken = optimizer.descend_clipped(
                model, optimizer_state, gradients, lr, hp["max_grad_norm"]
            )
            if "weight_decay" in hp:
                model = optimizer.decayed(model, lr * hp["weight_decay"])
            trained, metrics = (model, optimizer_state), of_update(means, taken)
            if "max_kl" in hp:
                stopped |= means["kl"] > hp["max_kl"]
                trained = select(stopped, carry[0], trained)
                metrics = {**metrics, "updates_over_kl": Sum(jnp.int32(stopped))}
            return (trained, stopped), metrics

        start = (state.model, state.optimizer), jnp.array(False)
        (trained, _), metrics = config.passes(key, descend, start, sequences, hp["epochs"], split)
        model, optimizer_state = trained
        return model, optimizer_state, metrics

    def policy(state: State) -> ActorParameters:
        return ActorParameters(state.model.actor, state.observations)

    def adopt(state: State, parameters: ActorParameters) -> State:
        model = state.model._replace(actor=parameters.weights)
        magnet = state.magnet and parameters.weights
        return state._replace(model=model, observations=parameters.normalizer, magnet=magnet)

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


def _inherit(parent: State, own: State) -> State:
    episodes = own.envs.episodes._replace(memory=on_policy.without_nan(own.envs.episodes.memory))
    critic_memory = on_policy.without_nan(own.envs.critic_memory)
    return parent._replace(envs=Envs(episodes, critic_memory, own.envs.running_return))
