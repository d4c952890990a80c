"""What a tracker is given and what it must do, in terms that belong to none of them."""

from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, NamedTuple, Protocol

import numpy as np

GENERATION = "generation"
ENV_STEPS = "env_steps"
BY_ENV_STEPS = {
    f"by_env_steps/{name.replace('/', '_')}": name
    for name in ("fitness/max", "fitness/mean", "eval/fitness_mean", "eval/return_mean")
}
"""Copies of metrics whose step is `ENV_STEPS`. For all others it is `GENERATION`."""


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
    former_id: str | None = None  # a summary's, from before projects had an identity


class Histogram(NamedTuple):
    counts: np.ndarray
    edges: np.ndarray


@dataclass(frozen=True)
class Generation:
    """Attributes:
    ended: Seconds since the epoch.
    metrics: Finite numbers, with `GENERATION` and `ENV_STEPS` among them.
    milestone: Marks a few generations over the run, for what is too dear to log at each.
    """

    number: int
    env_steps: int
    ended: float
    metrics: Mapping[str, float]
    histograms: Mapping[str, Histogram]
    milestone: bool


class Table(NamedTuple):
    columns: list[str]
    data: list[list[Any]]


@dataclass(frozen=True)
class State:
    """All that is known besides the generations. Each state replaces the one before.

    Attributes:
        stamp: Tells this state from any other.
        artifacts: By the name of a group of files, the files by their path within it.
    """

    stamp: str
    status: str
    time: float
    reason: str = ""
    generation: int = 0
    results: Mapping[str, float] = field(default_factory=dict)
    tables: Mapping[str, Table] = field(default_factory=dict)
    artifacts: Mapping[str, Mapping[str, Path]] = field(default_factory=dict)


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
