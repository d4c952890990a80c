"""What a worker holds: instances of the user's trainer. It imports little, to start quickly."""

import errno
import math
import tempfile
from collections.abc import Hashable, Iterator, Mapping
from pathlib import Path
from typing import Any

from evosweep.core.errors import InputError, RunError
from evosweep.core.nested import flatten, unflatten
from evosweep.core.trainer import Trainer
from evosweep.plugins.shipping import Parcel, unpack
from evosweep.record.files import read_tree, write_tree

Files = Mapping[str, bytes]
"""A saved folder on its way between machines."""

Scores = list[float] | dict[str, list[float]]
"""A number for each episode, or several by name."""


class Trainers:
    """Each instance has a name, by which the run calls it."""

    def __init__(self, parcel: Parcel) -> None:
        self._make = unpack(parcel)
        self._named: dict[Hashable, Trainer] = {}

    def make(
        self, name: Hashable, seed: int, hp: Mapping[str, Any], saved: Path | Files | None
    ) -> None:
        self.drop(name)  # first, so that its memory is free
        self._named[name] = trainer = self._make(seed=seed, hp=unflatten(hp))
        if isinstance(saved, Path):
            trainer.load(saved)
        elif saved is not None:
            with tempfile.TemporaryDirectory() as folder:
                write_tree(Path(folder), saved)
                trainer.load(Path(folder))

    def train(
        self, name: Hashable, seed: int, hp: Mapping[str, Any], steps: int
    ) -> dict[str, float]:
        return _metrics(self._named[name].train(seed, unflatten(hp), steps))

    def unread(self, name: Hashable, seed: int, hp: Mapping[str, Any], steps: int) -> set[str]:
        """Trains and scores, and returns the hyperparameters that were never looked at."""
        watched = _Watched(unflatten(hp))
        self._named[name].train(seed, watched, steps)
        self.score(name, seed, 1)
        return hp.keys() - set(_taken(watched))

    def score(self, name: Hashable, seed: int, episodes: int) -> Scores:
        return scores(self._named[name], seed, episodes)

    def save(self, name: Hashable, folder: Path | None) -> Files | None:
        """Without a folder, it returns the files."""
        if folder is None:
            with tempfile.TemporaryDirectory() as own:
                self.save(name, Path(own))
                return read_tree(Path(own))
        try:
            self._named[name].save(folder)
        except OSError as error:
            if error.errno not in (errno.ENOSPC, errno.EDQUOT):
                raise
            raise full_disk(error) from None
        return None

    def drop(self, name: Hashable) -> None:
        if callable(close := getattr(self._named.pop(name, None), "close", None)):
            close()


class _Watched(dict[str, Any]):
    """Notes which of its values are taken. Going through it counts as taking them all."""

    def __init__(self, values: Mapping[str, Any]) -> None:
        super().__init__({k: _Watched(x) if isinstance(x, dict) else x for k, x in values.items()})
        self.read: set[str] = set()

    def __getitem__(self, name: str) -> Any:
        self.read.add(name)
        return super().__getitem__(name)

    def __iter__(self) -> Iterator[str]:  # which also makes `{**hp}` and `|` take each value
        self.read.update(dict.keys(self))
        return super().__iter__()

    def __getattribute__(self, name: str) -> Any:
        if name in ("items", "values", "copy", "pop", "popitem", "setdefault"):
            self.read.update(dict.keys(self))
        return super().__getattribute__(name)

    def get(self, name: str, default: Any = None) -> Any:
        self.read.add(name)
        return super().get(name, default)


def _taken(watched: _Watched) -> Iterator[str]:
    """Their dotted names."""
    for name, value in dict.items(watched):
        if isinstance(value, _Watched):
            yield from (f"{name}.{inner}" for inner in _taken(value))
        elif name in watched.read:
            yield name


def scores(trainer: Trainer, seed: int, episodes: int) -> Scores:
    returned = trainer.score(seed, episodes)
    if not (isinstance(returned, Mapping) and (named := flatten(returned, "/"))):
        return _per_episode(returned, episodes)
    return {name: _per_episode(x, episodes, f" as {name!r}") for name, x in named.items()}


def _per_episode(returned: Any, episodes: int, where: str = "") -> list[float]:
    try:
        numbers = [_number(value) for value in returned]
    except TypeError:
        if hasattr(returned, "send"):  # a generator, in which the user's own code has raised
            raise
        numbers = []
    if len(numbers) != episodes or None in numbers:
        raise InputError(
            f"learner.factory: score must return a number for each of its {episodes} episodes, "
            f"and returned {returned!r:.60}{where}. For a single one, return [value] * episodes."
        )
    return [number for number in numbers if number is not None]


def full_disk(error: OSError) -> RunError:
    """It is no fault of the member's, so it ends the run, which can be resumed."""
    return RunError(
        f"a member cannot be saved in {tempfile.gettempdir()}: {error.strerror}. Make room "
        f"there, or set TMPDIR to a larger disk."
    )


def _metrics(returned: Any) -> dict[str, float]:
    if not isinstance(returned, Mapping | None):
        raise InputError(
            f"learner.factory: train must return a dictionary of metrics, and returned "
            f"{returned!r:.60}."
        )
    metrics = {}
    for name, value in (returned or {}).items():
        if not isinstance(name, str) or (number := _number(value)) is None:
            raise InputError(
                f"learner.factory: train's metric {name!r} must be one number, under a name that "
                f"is text, and is {value!r:.60}."
            )
        metrics[name] = number
    if not 0 <= metrics.get("env_steps", 0) < math.inf:
        raise InputError("learner.factory: train's metric env_steps must be a count of steps.")
    return metrics


def _number(value: Any) -> float | None:
    """Also of an array or a tensor with one element."""
    try:
        return None if isinstance(value, str | bytes) else float(value)
    except (TypeError, ValueError, RuntimeError):  # each library has its own for a whole array
        return None
