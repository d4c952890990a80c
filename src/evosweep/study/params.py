"""`params.yaml`: a study's arms and seeds, and each arm as overrides for `evosweep train`."""

import dataclasses
import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, get_args

from evosweep.config.overrides import as_overrides
from evosweep.core.errors import InputError, suggest
from evosweep.core.nested import flatten, lies_in
from evosweep.core.plan import StopRules
from evosweep.core.settings import LargeCount, Natural, validate
from evosweep.study import files, grid
from evosweep.study.design import Arm, Cell, Study, Take

TRACKING_KEYS = ("study", "trackers", "wandb")
FRESH_SEEDS = 1000  # is added to each of the study's, for an arm under `confirm` that lists none

_SECTIONS = ("arms", "replays", "confirm")
_KEYS = (*TRACKING_KEYS, "seeds", "common", "grid", *_SECTIONS)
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


def read_study(path: Path = files.PARAMS) -> Study:
    params = files.read_yaml(path)
    try:
        return _study(params)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def _study(params: Mapping[str, Any]) -> Study:
    for key in params:
        if key not in _KEYS:
            raise InputError(
                f"{key}: unknown key. Settings for every arm go under common. "
                f"{suggest(str(key), _KEYS)}"
            )
    searches, replays, confirms = (_section(params.get(key), key) for key in _SECTIONS)
    if not searches:
        raise InputError("arms: a study needs at least one.")
    for key in _SECTIONS:
        if params.get(key, {}) is None:  # DVC stops at this before any stage can
            raise InputError(f"{key}: DVC cannot read it empty. Write `{key}: {{}}`.")
    _check_names([*searches, *replays, *confirms])

    seeds = _seeds(params.get("seeds"), "seeds")
    common = _with(Cell(""), params.get("common"), "common")
    axes = grid.axes_of(_section(params.get("grid"), "grid"), "grid")
    arms = {
        name: Arm(name, "train", seeds, _cells(name, own, common, axes))
        for name, own in searches.items()
    }
    derived = [_taking(n, own, arms, f"replays.{n}", "schedule") for n, own in replays.items()]
    derived += [_confirmation(name, own, arms) for name, own in confirms.items()]
    tracking = {key: params[key] for key in TRACKING_KEYS if key in params}
    return Study(arms | {arm.name: arm for arm in derived}, tracking)


def _section(value: Any, key: str) -> dict[str, Any]:
    if not isinstance(value, Mapping | None):
        raise InputError(f"{key}: expected a section of keys, got {value!r}.")
    return dict(value or {})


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
    if not isinstance(listed, list) or not listed:
        raise InputError(f"{key}: expected a list such as [0, 1, 2], got {listed!r}.")
    seeds: dict[str, int] = {}
    for spelling in listed:
        if (seed := validate(Natural, spelling, key)) in seeds.values():
            raise InputError(f"{key}: {seed} is listed twice.")
        seeds[str(spelling)] = seed
    return seeds


def _cells(name: str, arm: Any, common: Cell, shared: grid.Axes) -> dict[str, Cell]:
    where = f"arms.{name}"
    own = _section(arm, where)
    own_axes = grid.axes_of(_section(own.pop("grid", None), f"{where}.grid"), f"{where}.grid")
    fixed = flatten(own).keys()
    if both := fixed & own_axes.keys():
        raise InputError(f"{where}.{min(both)}: the arm's grid sets this too. Drop one of them.")
    axes = {key: values for key, values in shared.items() if not lies_in(key, *fixed)} | own_axes
    if "scheduler.run" in fixed | axes.keys():  # a replay of a run from outside the study
        common = Cell(common.label, (*common.overrides, *_NO_LIMITS))
    cells = {}
    for point in grid.points(axes, where):
        cell = _with(_with(common, point.settings, "grid"), own, where)
        cells[point.name] = cell._replace(label=", ".join([name, *point.variant]))
    return cells


def _taking(name: str, arm: Any, arms: Mapping[str, Arm], where: str, take: Take) -> Arm:
    """The arm that it draws on, without that arm's search or budget, and then its own settings."""
    own = _section(arm, where)
    if (of := str(own.pop("of", ""))) not in arms:
        raise InputError(f"{where}.of: there is no arm '{of}'. {suggest(of, arms)}")
    cells = {}
    for key, cell in arms[of].cells.items():
        kept = [text for text in cell.overrides if not re.match(r"(scheduler|space)[.=]", text)]
        start = Cell(name + cell.label.removeprefix(of), (*kept, *_NO_SEARCH[take], *_NO_LIMITS))
        cells[key] = _with(start, own, where)
    return Arm(name, "replay", arms[of].seeds, cells, arms[of], take)


def _confirmation(name: str, arm: Any, arms: Mapping[str, Arm]) -> Arm:
    where = f"confirm.{name}"
    own = _section(arm, where)
    listed, take = own.pop("seeds", None), own.pop("take", None)
    if take not in get_args(Take):
        raise InputError(f"{where}.take: expected values or schedule, got {take!r}.")
    replay = _taking(name, own, arms, where, take)
    used = replay.seeds.values()
    fresh = [seed + FRESH_SEEDS for seed in used] if listed is None else listed
    seeds = _seeds(fresh, f"{where}.seeds")
    if again := set(used) & set(seeds.values()):
        raise InputError(f"{where}.seeds: the search has used {min(again)}. List fresh seeds.")
    return dataclasses.replace(replay, stage="confirm", seeds=seeds)


def _with(cell: Cell, more: Any, where: str) -> Cell:
    """With further settings, which win. Either kind of budget replaces an inherited one."""
    settings = _section(more, where)
    budget = () if settings.keys() & {"generations", "env_steps"} else cell.budget
    if (steps := settings.pop("env_steps", None)) is not None:
        budget = (f"stop.env_steps={validate(LargeCount, steps, f'{where}.env_steps')}",)
        budget += () if "generations" in settings else ("generations=null",)
    # Choices have a section of their own so that `dvc exp run -S` can add `learner.lr` beside them.
    choices = _section(settings.pop("use", None), f"{where}.use")
    overrides = *cell.overrides, *_spelled(choices, f"{where}.use"), *_spelled(settings, where)
    return Cell(cell.label, overrides, budget)


def _spelled(settings: Mapping[str, Any], where: str) -> Iterator[str]:
    for key in flatten(settings):
        if advice := _SET_ELSEWHERE.get(key.partition(".")[0]):
            raise InputError(f"{where}.{key}: an arm cannot set this. {advice}")
    return as_overrides(settings)
