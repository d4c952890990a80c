"""The trainer protocol: one member as a Python object, for training code that is not JAX."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, ClassVar, Protocol, SupportsFloat

_Numbers = Iterable[SupportsFloat]


class Trainer(Protocol):
    """What a class needs to be trained as a population. It does not have to inherit from this.

    Each member is an instance in a worker process. To copy or restore a member, evosweep makes a
    new instance and calls its `load`. If there is a method `close()`, it is called before an
    instance is dropped. A run resumes exactly if all that is random follows from the seeds.

    Attributes:
        hyperparameters: The searchable names and their defaults. A default's type, `float`, `int`,
            `str` or `bool`, is the type of every value that `hp` holds under that name. A
            dictionary groups several, and `hp` is then nested alike.

    Examples:
        >>> class Climber:
        ...     hyperparameters = {"stride": 0.1}
        ...
        ...     def __init__(self, seed, hp):
        ...         self.x = 0.0
        ...
        ...     def train(self, seed, hp, steps):
        ...         for _ in range(steps):
        ...             self.x += hp["stride"] * (3 - self.x)
        ...         return {"x": self.x}
        ...
        ...     def score(self, seed, episodes):
        ...         return [-abs(3 - self.x)] * episodes
        ...
        ...     def save(self, folder):
        ...         (folder / "x").write_text(repr(self.x))
        ...
        ...     def load(self, folder):
        ...         self.x = float((folder / "x").read_text())
        >>> run = evosweep.train(learner=Climber, space={"stride": {"low": 0.001, "high": 0.1}})
    """

    hyperparameters: ClassVar[Mapping[str, Any]]

    def __init__(self, seed: int, hp: Mapping[str, Any]) -> None:
        """Makes an untrained member. It is also given `learner.params`, as keywords."""

    def train(self, seed: int, hp: Mapping[str, Any], steps: int) -> Mapping[str, Any] | None:
        """Trains with these hyperparameters, which may differ from those of any earlier call.

        Args:
            seed: Differs by member and generation.
            hp: A value for each name in `hyperparameters`.
            steps: The config's `steps_per_generation`, in a unit of your choice.

        Returns:
            Numbers by name, which are recorded as `train.<name>`. One named `env_steps` is also
            added to the run's total.
        """

    def score(self, seed: int, episodes: int) -> _Numbers | Mapping[str, _Numbers]:
        """One number for each episode, or each batch of data. Their mean is the fitness.

        Args:
            seed: The same for all members of a generation, so that they are compared fairly.
            episodes: How many numbers to return. Higher is better.

        Returns:
            The numbers, or a dictionary of several such lists. Those are metrics, which the run's
            `fitness` and `constraints` can name.
        """

    def save(self, folder: Path) -> None:
        """Writes all that training has changed, as files in an empty folder."""

    def load(self, folder: Path) -> None:
        """Reads what `save` wrote. The folder is shared, and may be gone afterwards."""
