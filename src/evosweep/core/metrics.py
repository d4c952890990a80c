"""Metrics that know how to merge, over the steps of a scan and over a batch alike.

On the device, `merge` folds the leading axis away. On the host, `result` gives the column that is
recorded.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

ENV_STEPS = "env_steps"
"""The metric in which a learner step reports, as a `Sum`, the environment steps that it took."""

CANDIDATES = "candidates"
"""The metric in which an evolutionary learner reports its `Candidates`."""

TASK = "task."
"""Begins the name under which a learner step passes on one of the task's own metrics."""

SO_FAR = "metrics_so_far"
"""The field in which a learner's state keeps those metrics for an episode in progress."""

ORIGINS = ("sampled", "elite", "injected", "updated", "scout")


class Mean(NamedTuple):
    """A mean as sum and count. With a count of 0 it is recorded as null."""

    total: Any
    weight: Any = 1

    def merge(self) -> "Mean":
        return Mean(self.total.sum(0), self.weight.sum(0))

    def result(self) -> np.ndarray:
        mean = self.total.astype(float) / np.where(self.weight > 0, self.weight, 1)
        return np.ma.masked_array(mean, mask=self.weight == 0)


class Sum(NamedTuple):
    """A total. The host adds it up, in 64 bits, because a device's 32-bit counters wrap."""

    terms: Any

    def merge(self) -> "Sum":
        return Sum(self.terms.ravel())

    def result(self) -> np.ndarray:
        return self.terms.sum(-1, dtype=float if self.terms.dtype.kind == "f" else np.int64)


class Max(NamedTuple):
    value: Any

    def merge(self) -> "Max":
        return Max(self.value.max(0))

    def result(self) -> np.ndarray:
        return self.value.astype(float if self.value.dtype.kind == "f" else np.int64)


class Candidates(NamedTuple):
    """One step's rows of `candidates.parquet`. Merging keeps them all."""

    fitness: Any
    returns: Any
    episode_length: Any
    origin: Any  # indices into ORIGINS; -1 for a row that is not to be recorded

    def merge(self) -> "Candidates":
        return self


Metric = Mean | Sum | Max | Candidates
Metrics = Mapping[str, Any]
"""Each value is a `Metric`, or a plain array that is to be averaged."""


def mean_of(values: jax.Array, where: jax.Array | bool = True) -> Mean:
    where = jnp.broadcast_to(where, jnp.shape(values))
    return Mean(jnp.where(where, values, 0).sum(dtype=jnp.float32), where.sum())


def of_task(per_episode: Mapping[str, jax.Array], where: jax.Array) -> dict[str, Metric]:
    """The means of the task's metrics over those of these episodes in which they are finite."""
    return {TASK + name: mean_of(x, where & jnp.isfinite(x)) for name, x in per_episode.items()}


def of_update(losses: Mapping[str, jax.Array], taken: jax.Array) -> dict[str, Metric]:
    """The metrics of one gradient step. One that was skipped is counted, and its losses are not."""
    means = {name: mean_of(loss, where=taken) for name, loss in losses.items()}
    return {**means, "skipped_updates": Sum(jnp.int32(~taken))}


def merge(stacked: Metrics) -> dict[str, Metric]:
    """Merges metrics that a scan or a map has stacked."""
    return {
        name: metric.merge() if isinstance(metric, Metric) else mean_of(metric)
        for name, metric in stacked.items()
    }
