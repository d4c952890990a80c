"""What PPO and PQN share: learning from one fresh rollout, in shuffled passes over it."""

from collections.abc import Callable
from functools import partial
from typing import Annotated, Any, Self

import jax
import jax.numpy as jnp
from pydantic import Field, model_validator

from evosweep.core.axes import Split
from evosweep.core.learner import HyperValues, Metrics, merge, repeat
from evosweep.core.settings import Count, Hyperparameter, Natural
from evosweep.core.trees import take
from evosweep.learners import (
    MAX_PASSED_TRANSITIONS,
    MAX_SEARCHED_COUNT,
    MAX_TRANSITIONS,
    BatchSize,
    LearnerConfig,
    check_size,
)
from evosweep.rl import normalizer, returns
from evosweep.rl.networks import MAX_WIDTH, Memory, Network, Weights
from evosweep.rl.rollout import Transition
from evosweep.rl.task import Task


class Config(LearnerConfig):
    num_envs: BatchSize
    rollout_length: Count
    epochs: Count
    minibatch_size: Count
    memory_size: Annotated[Natural, Field(le=MAX_WIDTH)]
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

    def searchable_settings(self) -> dict[str, Hyperparameter]:
        most = min(
            MAX_PASSED_TRANSITIONS // (self.num_envs * self.rollout_length), MAX_SEARCHED_COUNT
        )
        return {"epochs": Hyperparameter(self.epochs, minimum=1, maximum=most, kind=int)}

    def learns_from_rewards(self) -> bool:
        return True

    def most_env_steps(self, steps: int, episode_length: int) -> int:
        return steps * self.num_envs * self.rollout_length

    def lasting_episodes(self) -> int:
        return self.num_envs

    def batches(self) -> dict[str, int]:
        sequences = self.minibatch_size // self.sequence_length
        return {"num_envs": self.num_envs, "minibatch_size": sequences}

    def passes(
        self,
        key: jax.Array,
        descend: Callable[[Any, Any], tuple[Any, Metrics]],
        state: Any,
        sequences: Any,
        epochs: Any,
        split: Split,
    ) -> tuple[Any, Metrics]:
        """Applies `descend(state, minibatch)` to all of `[environments, steps]`, `epochs` times."""
        if not self.memory_size:
            sequences = jax.tree.map(lambda x: x.reshape(-1, *x.shape[2:]), sequences)

        def on_minibatch(state: Any, indices: jax.Array) -> tuple[Any, Metrics]:
            return descend(state, take(sequences, split.share(indices)))

        def one_pass(epoch: jax.Array, state: Any) -> tuple[Any, Metrics]:
            order = shuffled(jax.random.fold_in(key, epoch), len(sequences.obs))
            minibatches = order.reshape(-1, self.minibatch_size // self.sequence_length)
            state, metrics = jax.lax.scan(on_minibatch, state, minibatches)
            return state, merge(metrics)

        return repeat(one_pass, state, epochs if isinstance(epochs, int) else jnp.int32(epochs))


def outputs(network: Network, weights: Weights, batch: Any, memory: Memory) -> jax.Array:
    """Those of a minibatch, which holds single steps, or sequences if there is a memory."""
    if memory is None:
        return jax.vmap(partial(network.apply, weights))(batch.obs)[0]
    return jax.vmap(partial(network.unroll, weights))(batch.obs, memory, batch.done)[0]


def zeroed_unless_finite(steps: Transition) -> Transition:
    """Masking the loss is not enough, since a gradient of 0 times NaN is still NaN."""

    def zeroed(step: Transition) -> Any:
        return jax.tree.map(lambda x: jnp.where(step.finite, x, jnp.zeros_like(x)), step)

    cleared = Transition(*jax.vmap(zeroed)(steps))
    return cleared._replace(terminated=steps.terminated, done=steps.done)


def without_nan(memory: Memory) -> Memory:
    """A member that diverged must not pass the NaN in its memory on to the clone in its place."""
    return None if memory is None else jnp.nan_to_num(memory)


def shuffled(key: jax.Array, count: int) -> jax.Array:
    """A permutation from sorting one array, which a CPU does far faster than keys with values.

    Each index rides in the low bits of its random number.
    """
    mask = jnp.uint32((1 << (count - 1).bit_length()) - 1)
    tagged = jax.random.bits(key, (count,), jnp.uint32) & ~mask | jnp.arange(
        count, dtype=mask.dtype
    )
    return jnp.sort(tagged, stable=False) & mask


def training_rewards(
    task: Task,
    hp: HyperValues,
    steps: Transition,
    usable: jax.Array,
    running_return: jax.Array,
    moments: normalizer.Moments | None,
) -> tuple[jax.Array, normalizer.Moments | None, Transition]:
    """Weighted, and divided by the discounted return's spread, so that one `lr` suits any task."""
    steps = steps._replace(reward=task.training_reward(steps.reward, steps.terms, hp))
    if moments is None:
        return running_return, None, steps
    accumulate = jax.vmap(partial(returns.running_returns, discount=hp["discount"]))
    running_return, so_far = accumulate(running_return, steps.reward, steps.done)
    moments = normalizer.update(moments, so_far, usable)
    scaled = steps.reward / jnp.sqrt(moments.variance + normalizer.EPSILON)
    reward = jnp.clip(scaled, -normalizer.CLIP, normalizer.CLIP)
    return running_return, moments, steps._replace(reward=reward)
