"""`params.yaml`: a study's arms, the cells of their grids, and the runs that follow from them."""

import itertools
import json
import math
import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple

from pydantic import Field

from evosweep.config.overrides import as_overrides
from evosweep.core.errors import InputError, blaming, suggest
from evosweep.core.nested import flatten, lies_in, unflatten
from evosweep.core.plan import BUDGETS, StopRules
from evosweep.core.settings import LargeCount, Natural, optional_section, validate
from evosweep.study import project

Take = Literal["schedule", "values"]
Axes = dict[str, list[Any]]  # a grid's values by dotted key, such as `use.env` or `learner.lr`
_Values = Annotated[list[Any], Field(min_length=1, strict=True)]

MOST_POINTS = 10_000
TRACKING_KEYS = ("study", "trackers", "wandb")
FRESH_SEEDS = 1000  # is added to each of the study's, for an arm under `confirm` that lists none

_STEPS = "stop.env_steps"
_SECTIONS = ("arms", "replays", "confirm", "forks")
_KEYS = (*TRACKING_KEYS, "seeds", "common", "grid", "push_checkpoints", *_SECTIONS)
_NO_SEARCH = {"schedule": ["scheduler=replay"], "values": ["scheduler=fixed", "space=null"]}
# What ended a search would cut short the members that are to train as long as its champion did.
_NO_LIMITS = tuple(
    f"{key}=null"
    for key in (
        *("generations", "anneal_env_steps", "anneal_seconds"),
        *(f"stop.{rule}" for rule in StopRules.model_fields),
    )
)
_SET_ELSEWHERE = {
    **dict.fromkeys(TRACKING_KEYS, "It holds for the whole study: set it at the top level."),
    **dict.fromkeys(("seed", "seeds"), "List it in seeds."),
    "run_dir": "A study chooses its runs' folders.",
    "grid": "A grid stands at the top level, or in an arm under arms.",
}
# A name is part of a path, and of a stage's name, where DVC gives `@` and `:` a meaning.
_BAD_NAME = re.compile(r"^[-. ]|[ .]$|[/\\@:\x00-\x1f\x7f-\x9f\u2028\u2029]|\$\{")
_LONGEST_NAME = 200  # bytes, which leaves room within a file name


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
    """An entry of `arms`, `replays`, `confirm` or `forks`.

    Attributes:
        stage: The kind of DVC stage that trains it.
        seeds: By their spelling in the names of stages and folders.
        of: The arm whose hyperparameters or population it takes, unless its stage is `train`.
    """

    name: str
    stage: Literal["train", "replay", "confirm", "fork"]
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
        return project.RUNS / self.arm.name / f"seed-{self.seed}" / self.cell

    @property
    def name(self) -> str:
        return self.folder.relative_to(project.RUNS).as_posix()

    @property
    def stage(self) -> str:
        """DVC can list only the study's own seeds, so one stage trains all the fresh ones."""
        seed = "" if self.arm.stage == "confirm" else f"-{self.seed}"
        return f"{self.arm.stage}@{self.arm.name}{seed}"

    def across_grid(self) -> list["Trial"]:
        """The same seed in each cell of its arm."""
        return [self._replace(cell=cell) for cell in self.arm.cells]

    def sources(self) -> list["Trial"]:
        """The runs whose best it takes hyperparameters from: that of its own seed, or else all."""
        runs = [t for t in self.arm.of.trials() if t.cell == self.cell] if self.arm.of else []
        return [run for run in runs if run.seed == self.seed] or runs


@dataclass(frozen=True)
class Study:
    """What `params.yaml` asks for.

    Attributes:
        arms: Each comes after the arm that it takes hyperparameters from.
        tracking: The tracker settings that the file has.
        push_checkpoints: Whether each run's last checkpoint is part of DVC's output.
    """

    arms: Mapping[str, Arm]
    tracking: Mapping[str, Any]
    push_checkpoints: bool

    def trials(self) -> list[Trial]:
        return [trial for arm in self.arms.values() for trial in arm.trials()]

    def runs(self) -> dict[Path, str]:
        """Each run's folder and label. Those that earlier arms or seeds left are not among them."""
        return {trial.folder: trial.arm.cells[trial.cell].label for trial in self.trials()}


def read_study() -> Study:
    params = project.read_yaml(project.PARAMS)
    with blaming(str(project.PARAMS)):
        return _study(params)


def _study(params: Mapping[str, Any]) -> Study:
    for key in params:
        if key not in _KEYS:
            raise InputError(
                f"{key}: unknown key. Settings for every arm go under common. "
                f"{suggest(str(key), _KEYS)}"
            )
    sections = [optional_section(params.get(key), key) for key in _SECTIONS]
    searches, replays, confirms, forks = sections
    if not searches:
        raise InputError("arms: a study needs at least one.")
    for key in _SECTIONS:
        if params.get(key, {}) is None:  # DVC stops at this before any stage can
            raise InputError(f"{key}: DVC cannot read it empty. Write `{key}: {{}}`.")
    _check_names(itertools.chain(*sections))

    seeds = _seeds(params.get("seeds"), "seeds")
    common = _with(Cell(""), params.get("common"), "common")
    axes = _axes(params.get("grid"), "grid")
    arms = {
        name: Arm(name, "train", seeds, _cells(name, own, common, axes))
        for name, own in searches.items()
    }
    derived = {name: _derived(name, own, arms, "replays") for name, own in replays.items()}
    derived |= {name: _derived(name, own, arms, "confirm") for name, own in confirms.items()}
    derived |= {name: _fork(name, own, arms) for name, own in forks.items()}
    tracking = {key: params[key] for key in TRACKING_KEYS if key in params}
    push = validate(bool, params.get("push_checkpoints", False), "push_checkpoints")
    return Study(arms | derived, tracking, push)


def _check_names(names: Iterable[Any]) -> None:
    seen = set()
    for name in names:
        if not isinstance(name, str):  # DVC would skip this arm without a word
            raise InputError(f"the arm {name} needs quotes around its name.")
        if _BAD_NAME.search(name) or not 0 < len(name.encode()) <= _LONGEST_NAME:
            raise InputError(
                f"{name!r} cannot name an arm. A name has 1 to {_LONGEST_NAME} bytes on one line, "
                f"none of / \\ @ : ${{, no - at its start, and no dot or space at either end."
            )
        if name.casefold() in seen:  # some file systems ignore case
            raise InputError(f"two arms are called '{name}'.")
        seen.add(name.casefold())


def _seeds(listed: Any, key: str) -> dict[str, int]:
    seeds: dict[str, int] = {}
    for spelling in validate(_Values, listed, key):
        if (seed := validate(Natural, spelling, key)) in seeds.values():
            raise InputError(f"{key}: {seed} is listed twice.")
        seeds[str(spelling)] = seed
    return seeds


def _cells(name: str, arm: Any, common: Cell, shared: Axes) -> dict[str, Cell]:
    where = f"arms.{name}"
    own = optional_section(arm, where)
    own_axes = _axes(own.pop("grid", None), f"{where}.grid")
    fixed = flatten(own).keys()
    if both := fixed & own_axes.keys():
        raise InputError(f"{where}.{min(both)}: the arm's grid sets this too. Drop one of them.")
    axes = {key: values for key, values in shared.items() if not lies_in(key, *fixed)} | own_axes
    if "scheduler.run" in fixed | axes.keys():  # a replay of a run from outside the study
        common = Cell(common.label, (*common.overrides, *_NO_LIMITS))
    cells = {}
    for point in _points(axes, where):
        choices = {k.removeprefix("use."): x for k, x in point.items() if k.startswith("use.")}
        settings = {key: value for key, value in point.items() if not key.startswith("use.")}
        cell = _with(_with(common, {"use": choices} | settings, "grid"), own, where)
        variant = [_assignment(k, x) for k, x in point.items() if not lies_in(k, "use.env", "env")]
        cells[_folder_name(point, where)] = cell._replace(label=", ".join([name, *variant]))
    return cells


def _derived(name: str, arm: Any, arms: Mapping[str, Arm], section: str) -> Arm:
    """The arm that it draws on, without that arm's search or budget, and then its own settings.

    A replay is a confirmation that takes the schedule and keeps the seeds.
    """
    where = f"{section}.{name}"
    own = optional_section(arm, where)
    of = _source(own.pop("of", ""), arms, where)
    derived = Arm(name, "replay", arms[of].seeds, {}, arms[of])
    if section == "confirm":
        take = validate(Take, own.pop("take", None), f"{where}.take")
        seeds = _fresh_seeds(own.pop("seeds", None), arms[of].seeds.values(), f"{where}.seeds")
        derived = replace(derived, stage="confirm", seeds=seeds, take=take)
    cells = {}
    for key, cell in arms[of].cells.items():
        kept = [text for text in cell.overrides if not re.match(r"(scheduler|space)[.=]", text)]
        overrides = (*kept, *_NO_SEARCH[derived.take], *_NO_LIMITS)
        cells[key] = _with(Cell(name + cell.label.removeprefix(of), overrides), own, where)
    return replace(derived, cells=cells)


def _fork(name: str, arm: Any, arms: Mapping[str, Arm]) -> Arm:
    """All of the arm that it goes on from, and then its own settings."""
    where = f"forks.{name}"
    own = optional_section(arm, where)
    of = arms[_source(own.pop("of", ""), arms, where)]
    if not flatten(own).keys() & {"generations", "env_steps", *(f"stop.{x}" for x in BUDGETS)}:
        raise InputError(
            f"{where}: give env_steps or generations, with those of {of.name} included."
        )
    cells = {
        key: _with(cell._replace(label=name + cell.label.removeprefix(of.name)), own, where)
        for key, cell in of.cells.items()
    }
    return Arm(name, "fork", of.seeds, cells, of)


def _source(of: Any, arms: Collection[str], where: str) -> str:
    if str(of) not in arms:
        raise InputError(f"{where}.of: there is no arm '{of}'. {suggest(str(of), arms)}")
    return str(of)


def _fresh_seeds(listed: Any, used: Collection[int], key: str) -> dict[str, int]:
    seeds = _seeds([seed + FRESH_SEEDS for seed in used] if listed is None else listed, key)
    if again := set(used) & set(seeds.values()):
        raise InputError(f"{key}: the search has used {min(again)}. List fresh seeds.")
    return seeds


def _with(cell: Cell, more: Any, where: str) -> Cell:
    """With further settings, which win. Either kind of budget replaces an inherited one."""
    settings = optional_section(more, where)
    if (steps := flatten(settings).get(_STEPS)) is not None:  # as `evosweep train` spells it
        if "env_steps" in settings:
            raise InputError(f"{where}: env_steps and {_STEPS} are the same. Drop one of them.")
        settings = {k: x for k, x in flatten(settings).items() if k != _STEPS}
        settings = unflatten(settings) | {"env_steps": steps}
    budget = () if settings.keys() & {"generations", "env_steps"} else cell.budget
    if (steps := settings.pop("env_steps", None)) is not None:
        budget = (f"stop.env_steps={validate(LargeCount, steps, f'{where}.env_steps')}",)
        budget += () if "generations" in settings else ("generations=null",)
    # Choices have a section of their own so that `dvc exp run -S` can add `learner.lr` beside them.
    choices = optional_section(settings.pop("use", None), f"{where}.use")
    overrides = *cell.overrides, *_spelled(choices, f"{where}.use"), *_spelled(settings, where)
    return Cell(cell.label, overrides, budget)


def _spelled(settings: Mapping[str, Any], where: str) -> Iterator[str]:
    for key in flatten(settings):
        if advice := _SET_ELSEWHERE.get(key.partition(".")[0]):
            raise InputError(f"{where}.{key}: an arm cannot set this. {advice}")
    return as_overrides(settings)


# Grids


def _axes(grid: Any, where: str) -> Axes:
    axes = flatten(optional_section(grid, where))
    for key, values in axes.items():
        validate(_Values, values, f"{where}.{key}")
        names = [_safe(_text(value)).casefold() for value in values]
        if twice := [v for v, name in zip(values, names, strict=True) if names.count(name) > 1]:
            raise InputError(f"{where}.{key}: {twice[0]!r} and {twice[1]!r} would share a folder.")
    return axes


def _points(axes: Axes, where: str) -> Iterator[dict[str, Any]]:
    """Every combination of values. Without axes there is one, which sets nothing."""
    if (size := math.prod(map(len, axes.values()))) > MOST_POINTS:
        raise InputError(f"{where}: its grid has {size:,} points, and at most {MOST_POINTS:,} may.")
    return (dict(zip(axes, values, strict=True)) for values in itertools.product(*axes.values()))


def _folder_name(point: Mapping[str, Any], where: str) -> str:
    name = _safe(",".join(_assignment(key, value) for key, value in point.items()))
    if len(name.encode()) > _LONGEST_NAME:
        raise InputError(
            f"{where}: {name[:40]}… is too long to name a folder. Put such values into presets in "
            f"conf/, and list those under grid.use."
        )
    return name


def _assignment(key: str, value: Any) -> str:
    return f"{key.removeprefix('use.')}={_text(value)}"


def _text(value: Any) -> str:
    if isinstance(value, str):
        return value
    text = json.dumps(value, separators=(",", "="), ensure_ascii=False, default=str)
    return text.replace('"', "")


def _safe(name: str) -> str:
    """Fit for a folder, and for a shell without quotes."""
    return re.sub(r"[^\w.,=+-]+", "_", re.sub(r"[\[\]{}]", "", name))
