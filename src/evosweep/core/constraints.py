"""Limits on the means of a policy's metrics, and by how much a policy breaks them."""

import math
from collections.abc import Mapping
from typing import Any, Self

from pydantic import model_validator

from evosweep.core.metrics import RETURN, as_key, by_key
from evosweep.core.ranking import Array
from evosweep.core.settings import Number, Settings

NONE_KEPT = "No policy was found that keeps the constraints on unseen episodes."


class Limit(Settings):
    min: Number | None = None
    max: Number | None = None

    @model_validator(mode="before")
    @classmethod
    def _check_form(cls, given: Any) -> Any:
        if isinstance(given, Mapping) and any(x is not None for x in given.values()):
            return given
        raise ValueError("expected {max: …}, {min: …} or both")

    @model_validator(mode="after")
    def _check_order(self) -> Self:
        if self.min is not None and self.max is not None and self.min > self.max:
            raise ValueError(f"min ({self.min:g}) must not be more than max ({self.max:g})")
        return self

    def excess(self, mean: Array, margin: Array = 0) -> Array:
        """How far a mean lies outside, as a share of the bound, so that several can be added."""
        xp = mean.__array_namespace__()
        total = xp.zeros_like(mean)
        for bound, side in ((self.min, -1), (self.max, 1)):
            if bound is not None:
                # Rounded like the metrics, or a cost of 0.1 would exceed a limit of 0.1.
                beyond = side * (xp.astype(mean, xp.float32) - xp.float32(bound)) + margin
                total = total + xp.maximum(beyond, 0) / (abs(bound) or 1)
        return xp.where(xp.isfinite(mean), total, math.inf)

    def __str__(self) -> str:
        bounds = {"at least": self.min, "at most": self.max}
        return " and ".join(f"{words} {x:g}" for words, x in bounds.items() if x is not None)


Constraints = Mapping[str, Limit]


def excesses(constraints: Constraints, episodes: Any, errors: float = 0) -> dict[str, Array]:
    """Of `Episodes`, whose last axis is that of the episodes. 0 where a constraint is kept.

    Args:
        errors: By how many standard errors a mean must lie within its limit.
    """
    known, found = by_key({RETURN: episodes.returns, **(episodes.metrics or {})}), {}
    for name, limit in constraints.items():
        # Where every trainer has failed, none has named a metric.
        values = known.get(as_key(name), episodes.returns + math.nan)
        count = values.shape[-1]
        margin = errors * values.std(-1, ddof=1) / count**0.5 if errors and count > 1 else 0
        found[name] = limit.excess(values.mean(-1), margin)
    return found


def violation_of(constraints: Constraints, episodes: Any, errors: float = 0) -> Array | None:
    """The sum of the `excesses`. None if there are no constraints."""
    return sum(excesses(constraints, episodes, errors).values()) if constraints else None


def account(config: Mapping[str, Any], scored: Mapping[str, Any]) -> str:
    """Such as `energy is 25.3, and must be at most 24`: the broken ones, or else all."""
    means = by_key({RETURN: scored["return_mean"], **scored["metrics"]})
    broken, parts = scored["broken_constraints"], []
    for name in broken or config["constraints"]:
        mean, limit = means.get(as_key(name)), Limit(**config["constraints"][name])
        value = "not finite" if mean is None else f"{mean:.5g}"
        parts.append(f"{name} is {value}, {'but' if broken else 'and'} must be {limit}")
    return "; ".join(parts)


def verdict(config: Mapping[str, Any], scored: Mapping[str, Any]) -> str:
    """The `account`, after `kept` or `BROKEN`. Empty without constraints."""
    if "broken_constraints" not in scored:
        return ""
    return f"{'BROKEN' if scored['broken_constraints'] else 'kept'}: {account(config, scored)}"
