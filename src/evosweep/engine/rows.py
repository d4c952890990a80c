"""Turns what a generation fetched into rows of the record."""

from collections.abc import Mapping
from typing import Any

import jax
import numpy as np
import pyarrow as pa

from evosweep.core.constraints import Constraints, Limit, excesses, violation_of
from evosweep.core.learner import (
    ENV_STEPS,
    EPISODE_RETURN,
    ORIGINS,
    TASK,
    Candidates,
    Episodes,
    Mean,
)
from evosweep.core.metrics import RETURN
from evosweep.core.ranking import fitness_of, scores_of
from evosweep.core.scheduler import NEW
from evosweep.engine.population import Outcome, Progress
from evosweep.record import layout

Columns = dict[str, Any]


def fitness(outcome: Outcome) -> np.ndarray:
    with np.errstate(invalid="ignore"):
        return fitness_of(outcome.episodes, dtype=float)


def violation(episodes: Episodes, constraints: Constraints, errors: float = 0) -> np.ndarray | None:
    with np.errstate(invalid="ignore", over="ignore"):
        return violation_of(constraints, _in_64_bits(episodes), errors)


def _in_64_bits(episodes: Episodes) -> Episodes:
    """So that a constraint is judged by the very means that are recorded."""
    precise: Episodes = jax.tree.map(lambda x: np.asarray(x, float), episodes)
    return precise


def training_fitness(metrics: Mapping[str, Any], goal: str) -> np.ndarray | None:
    """The config's `fitness` in the training episodes that ended. NaN where none did."""
    name = goal.removeprefix("-")
    metric = metrics.get(EPISODE_RETURN if name == RETURN else TASK + name)
    if not isinstance(metric, Mean):
        return None
    return np.ma.filled(metric.result(), np.nan) * (1 if name == goal else -1)


def training_steps(metrics: Mapping[str, Any]) -> int:
    """The whole population's."""
    counted = metrics.get(ENV_STEPS)
    return 0 if counted is None else int(counted.result().sum())


def scoring_steps(outcome: Outcome) -> int:
    return 0 if outcome.scoring_steps is None else int(outcome.scoring_steps.sum(dtype=np.int64))


def members(
    outcome: Outcome, before: Progress, hp: Mapping[str, np.ndarray], progress: Progress
) -> Columns:
    size, lengths, applied = len(progress.fitness), outcome.episodes.lengths, before.decision
    return {
        "generation": np.full(size, progress.generation),
        "member": progress.ids,
        "parent": np.where(applied.parent == NEW, NEW, before.ids[applied.parent]),
        "hp_parent": np.where(applied.hp_parent == NEW, NEW, before.ids[applied.hp_parent]),
        "fitness": progress.fitness,
        **({} if progress.violation is None else {layout.VIOLATION: progress.violation}),
        "return": _means(outcome.episodes.returns),
        "episode_length": np.ma.masked_all(size)
        if lengths is None
        else lengths.mean(1, dtype=float),
        "episodes": np.full(size, outcome.episodes.returns.shape[1]),
        "env_steps": np.full(size, progress.env_steps),
        "training_steps": np.full(size, progress.env_steps - progress.scoring_steps),
        "scoring_steps": np.full(size, progress.scoring_steps),
        **({layout.BLOCKS: np.full(size, outcome.blocks)} if outcome.blocks else {}),
        **{layout.HP + name: values for name, values in hp.items()},
        **{layout.METRIC + name: _means(x) for name, x in (outcome.episodes.metrics or {}).items()},
        **_training_metrics(outcome.metrics),
        **({layout.FAILURE: pa.array(outcome.failures, pa.string())} if outcome.failures else {}),
        **({layout.REASON: [applied.reason] * size} if applied.reason else {}),
    }


def _means(per_episode: Any) -> np.ndarray:
    with np.errstate(invalid="ignore"):
        return np.asarray(per_episode.mean(-1, dtype=float))


def _training_metrics(metrics: Mapping[str, Any]) -> Columns:
    """One of the task's own keeps its prefix only if the learner has one of the same name."""
    return {
        layout.TRAIN
        + (name if (plain := name.removeprefix(TASK)) in metrics else plain): x.result()
        for name, x in metrics.items()
        if not isinstance(x, Candidates)
    }


def candidates(played: Candidates, progress: Progress) -> Columns:
    index = member, step, candidate = np.nonzero(played.origin >= 0)
    return {
        "generation": np.full(len(member), progress.generation),
        "member": progress.ids[member],
        "step": step,
        "candidate": candidate,
        "fitness": played.fitness[index].astype(float),
        "return": played.returns[index].astype(float),
        "episode_length": played.episode_length[index].astype(float),
        "origin": np.array(ORIGINS)[played.origin[index]],
    }


def score(episodes: Episodes, constraints: Mapping[str, Limit] = {}) -> dict[str, Any]:
    """Means and standard errors of an evaluation. What is not defined or not finite is `None`."""
    returns, fitness = _estimate(episodes.returns), _estimate(scores_of(episodes))
    with np.errstate(invalid="ignore", over="ignore"):
        broken = [name for name, x in excesses(constraints, _in_64_bits(episodes)).items() if x > 0]
    return {
        "return_mean": returns[0],
        "return_stderr": returns[1],
        "episode_length": None
        if episodes.lengths is None
        else float(np.mean(np.asarray(episodes.lengths))),
        "episodes": len(episodes.returns),
        "fitness_mean": fitness[0],
        "fitness_stderr": fitness[1],
        "metrics": {name: _estimate(x)[0] for name, x in (episodes.metrics or {}).items()},
        **({"broken_constraints": broken} if constraints else {}),
    }


def _estimate(per_episode: Any) -> tuple[float | None, float | None]:
    values = np.asarray(per_episode, float)
    if not np.isfinite(values).all():
        return None, None
    count = len(values)
    return float(values.mean()), float(values.std(ddof=1) / count**0.5) if count > 1 else None


def evaluation(episodes: Episodes, member: int, progress: Progress) -> Columns:
    scored = score(episodes)
    count = scored.pop("episodes")
    scored |= {layout.METRIC + name: mean for name, mean in scored.pop("metrics").items()}
    return {
        "generation": [progress.generation],
        "member": [int(progress.ids[member])],
        "env_steps": [progress.env_steps],
        **{name: np.ma.masked_invalid(np.array([value], float)) for name, value in scored.items()},
        "episodes": [count],
    }
