"""Building blocks of the typed config schema."""

import contextlib
import math
from typing import Annotated, Any, NamedTuple

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field


class Settings(BaseModel):
    """A section of the config. A key added after a release needs a default that keeps old results.

    A stored run that lacks the key then has that value.
    """

    model_config = ConfigDict(
        extra="forbid", frozen=True, allow_inf_nan=False, coerce_numbers_to_str=True
    )


def _as_number(value: Any) -> Any:
    """Lets a quoted `1e5` count as a whole number, and stops `true` from counting as 1."""
    if isinstance(value, bool):
        raise ValueError("expected a number")
    if isinstance(value, str):
        with contextlib.suppress(ValueError):
            return float(value)
    return value


Number = Annotated[float, Field(allow_inf_nan=False), BeforeValidator(_as_number)]
Fraction = Annotated[Number, Field(ge=0, le=1)]
Natural = Annotated[int, Field(ge=0, lt=2**31), BeforeValidator(_as_number)]
Count = Annotated[int, Field(ge=1, lt=2**31), BeforeValidator(_as_number)]
Whole = Annotated[int, Field(gt=-(2**53), lt=2**53), BeforeValidator(_as_number)]
LargeCount = Annotated[int, Field(ge=1, lt=2**63), BeforeValidator(_as_number)]


class Hyperparameter(NamedTuple):
    """A searchable number: its default, and the closed range in which it makes sense.

    Only a trainer's can be of another kind than `float`: `int`, `str` or `bool`.
    """

    default: Any
    minimum: float = 0.0
    maximum: float = math.inf
    kind: type = float
