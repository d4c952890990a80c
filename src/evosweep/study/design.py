"""A study as it was read: its arms, the cells of their grids, and the runs that follow."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, NamedTuple

from evosweep.study import files

Take = Literal["schedule", "values"]


class Cell(NamedTuple):
    """One point of an arm's grid. An arm without a grid has one, whose name is empty.

    Attributes:
        label: Its arm in the report, which the cells of all environments share.
        overrides: As for `evosweep train`.
        budget: The overrides that `env_steps` stands for. They come last.
    """

    label: str
    overrides: tuple[str, ...] = ()
    budget: tuple[str, ...] = ()


@dataclass(frozen=True, eq=False)
class Arm:
    """An entry of `arms`, `replays` or `confirm`.

    Attributes:
        stage: The kind of DVC stage that trains it.
        seeds: By their spelling in the names of stages and folders.
        of: The arm whose hyperparameters it takes, unless its stage is `train`.
    """

    name: str
    stage: Literal["train", "replay", "confirm"]
    seeds: Mapping[str, int]
    cells: Mapping[str, Cell]
    of: "Arm | None" = None
    take: Take = "schedule"

    def trials(self) -> list["Trial"]:
        return [Trial(self, seed, cell) for seed in self.seeds for cell in self.cells]


class Trial(NamedTuple):
    """A run that the study asks for, whether or not it has been trained."""

    arm: Arm
    seed: str
    cell: str

    @property
    def folder(self) -> Path:
        return files.RUNS / self.arm.name / f"seed-{self.seed}" / self.cell

    @property
    def name(self) -> str:
        return self.folder.relative_to(files.RUNS).as_posix()

    @property
    def stage(self) -> str:
        """DVC can list only the study's own seeds, so one stage trains all the fresh ones."""
        seed = "" if self.arm.stage == "confirm" else f"-{self.seed}"
        return f"{self.arm.stage}@{self.arm.name}{seed}"

    @property
    def recipes(self) -> Path:
        """The file that its stage depends on."""
        if self.arm.stage == "train":
            return files.CONFIGS / f"{self.arm.name}.yaml"
        name = "chosen" if self.arm.stage == "confirm" else f"seed-{self.seed}"
        return files.SCHEDULES / self.arm.name / f"{name}.yaml"

    def across_grid(self) -> list["Trial"]:
        """The same seed in each cell of its arm."""
        return [self._replace(cell=cell) for cell in self.arm.cells]

    def sources(self) -> list["Trial"]:
        """The runs that it may take hyperparameters from: for a replay, that of its own seed."""
        runs = [t for t in self.arm.of.trials() if t.cell == self.cell] if self.arm.of else []
        return [t for t in runs if self.arm.stage == "confirm" or t.seed == self.seed]


@dataclass(frozen=True)
class Study:
    """What `params.yaml` asks for.

    Attributes:
        arms: Each comes after the arm that it takes hyperparameters from.
        tracking: The tracker settings that the file has.
    """

    arms: Mapping[str, Arm]
    tracking: Mapping[str, Any]

    def trials(self) -> list[Trial]:
        return [trial for arm in self.arms.values() for trial in arm.trials()]

    def runs(self) -> dict[Path, str]:
        """Each run's folder and label. Those that earlier arms or seeds left are not among them."""
        return {trial.folder: trial.arm.cells[trial.cell].label for trial in self.trials()}
