"""What a tracker is given and what it must do, in terms and names that every tracker takes."""

import hashlib
import json
import re
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, NamedTuple, Protocol

import numpy as np
import pandas as pd

from evosweep.core.space import Dimension

GENERATION = "generation"
ENV_STEPS = "env_steps"
BY_ENV_STEPS = {
    f"by_env_steps/{name.replace('/', '_')}": name
    for name in ("fitness/max", "fitness/mean", "eval/fitness_mean", "eval/return_mean")
}
"""Copies of metrics whose step is `ENV_STEPS`. For all others it is `GENERATION`."""


# Room is left for a prefix and a statistic within MLflow's 250 characters.
_LONGEST_KEY = 200


@dataclass(frozen=True)
class Subject:
    """What one tracker run stands for: a run, or a study's summary."""

    id: str
    kind: Literal["training", "summary"]
    name: str
    study: str
    started: float
    config: Mapping[str, Any] = field(default_factory=dict)
    provenance: Mapping[str, str] = field(default_factory=dict)
    folder: Path | None = None  # a run's
    arm: str | None = None  # that of a study's run


class Histogram(NamedTuple):
    counts: np.ndarray
    edges: np.ndarray


@dataclass(frozen=True)
class Generation:
    """What is logged of one generation.

    Attributes:
        ended: Seconds since the epoch.
        metrics: Finite numbers, with `GENERATION` and `ENV_STEPS` among them.
    """

    number: int
    env_steps: int
    ended: float
    metrics: Mapping[str, float]
    histograms: Mapping[str, Histogram]


class Distribution(NamedTuple):
    """One quantity over a whole run. Both series are indexed by generation.

    Attributes:
        values: Each member's or candidate's, with NaN for what is not finite.
        dimension: Its entry in the search space.
        line: Those of one line of descent, which is named `champion` or `leader`.
    """

    values: pd.Series
    dimension: Dimension | None = None
    line: pd.Series | None = None


class Table(NamedTuple):
    columns: list[str]
    data: list[list[Any]]


@dataclass(frozen=True)
class State:
    """All that is known besides the generations. Each state replaces the one before.

    Attributes:
        stamp: Tells this state from any other.
        artifacts: By the name of a group of files, the files by their path within it.
        runs: For a summary, the names of its study's runs by their ids. They replace all others.
    """

    stamp: str
    status: str
    time: float
    reason: str = ""
    generation: int = 0
    results: Mapping[str, float] = field(default_factory=dict)
    tables: Mapping[str, Table] = field(default_factory=dict)
    distributions: Mapping[str, Distribution] = field(default_factory=dict)
    artifacts: Mapping[str, Mapping[str, Path]] = field(default_factory=dict)
    runs: Mapping[str, str] = field(default_factory=dict)


class Held(NamedTuple):
    """What a tracker's store has of a subject."""

    generation: int = 0
    stamp: str | None = None


class Tracker(Protocol):
    """One subject's run in one tracker. Any method may raise, or be killed part of the way."""

    held: Held
    """What the store had when the tracker was opened."""

    @property
    def where(self) -> str:
        """Tells a person where to look."""

    def write(self, generations: Sequence[Generation]) -> None:
        """Adds the next generations. The store must never hold one without those before it."""

    def update(self, state: State) -> None:
        """Stores the state and the subject's config and provenance, and the stamp last of all."""


class Backend(Protocol):
    """A module in `backends`."""

    def open_tracker(
        self, subject: Subject, settings: Mapping[str, Any]
    ) -> AbstractContextManager[Tracker]:
        """`settings` is the section of the config that has the tracker's name, if there is one.

        Leaving it raises unless the store holds all that it was given.
        """


def name_in_study(folder: str) -> str | None:
    """Such as `pbt/seed-0`, as in the study's report. None for a folder that is no study's."""
    found = re.fullmatch(r"(?:.*/)?study/runs/([^/]+/seed-[^/]+(?:/[^/]+)?)", folder)
    return found[1] if found else None


def arm_of(name: str) -> str:
    return name.partition("/")[0]


def digest(content: Any) -> str:
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()[:32]


def key(name: str, *, ascii_only: bool = False) -> str:
    """The name itself where possible. Names that differ give keys that differ."""
    plain = re.sub(r"[^\w./ -]", "_", name, flags=re.ASCII if ascii_only else 0)[:_LONGEST_KEY]
    # MLflow reads a key as a path, and refuses one that is not in normal form.
    plain = "/".join(part.strip(".") or "_" for part in plain.split("/"))
    return name if plain == name else f"{plain}_{digest(name)[:6]}"
