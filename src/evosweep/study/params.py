"""`params.yaml`: a study's arms and seeds, and each arm as overrides for `evosweep train`."""

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from evosweep.config.overrides import as_overrides
from evosweep.core.errors import InputError, suggest
from evosweep.core.nested import flatten
from evosweep.core.settings import Natural
from evosweep.core.validation import validate
from evosweep.study import files

TRACKING_KEYS = ("study", "trackers", "wandb")

_KEYS = (*TRACKING_KEYS, "seeds", "common", "arms", "replays")
_SET_ELSEWHERE = {
    **dict.fromkeys(TRACKING_KEYS, "It holds for the whole study: set it at the top level."),
    "seed": "List it in seeds.",
    "run_dir": "A study chooses its runs' folders.",
}
# A name is part of a path, and of a stage's name, where DVC gives `@` and `:` a meaning.
_BAD_NAME = re.compile(r"^[-. ]|[ .]$|[/\\@:\x00-\x1f\x7f-\x9f\u2028\u2029]|\$\{")
_LONGEST_NAME = 200  # bytes, which leaves room within a file name


@dataclass(frozen=True)
class Replay:
    of: str
    overrides: list[str]


@dataclass(frozen=True)
class Study:
    """Attributes:
    seeds: By their spelling in the names of stages and folders.
    arms: Each arm's overrides.
    tracking: Those of `TRACKING_KEYS` that the file sets.
    """

    seeds: dict[str, int]
    arms: dict[str, list[str]]
    replays: dict[str, Replay]
    tracking: dict[str, Any]

    def runs(self) -> dict[Path, str]:
        """Each run's folder and arm. Folders that earlier arms or seeds left are not among them."""
        names = [*self.arms, *self.replays]
        return {files.run_folder(arm, seed): arm for arm in names for seed in self.seeds}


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
    arms, replays = (_section(params.get(key), key) for key in ("arms", "replays"))
    if not arms:
        raise InputError("arms: a study needs at least one.")
    _check_names([*arms, *replays])

    common = _overrides(params.get("common"), "common")
    overrides = {name: common + _overrides(arm, f"arms.{name}") for name, arm in arms.items()}
    return Study(
        seeds=_seeds(params.get("seeds")),
        arms=overrides,
        replays={name: _replay(arm, f"replays.{name}", overrides) for name, arm in replays.items()},
        tracking={key: params[key] for key in TRACKING_KEYS if key in params},
    )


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


def _seeds(listed: Any) -> dict[str, int]:
    if not isinstance(listed, list) or not listed:
        raise InputError(f"seeds: expected a list such as [0, 1, 2], got {listed!r}.")
    seeds: dict[str, int] = {}
    for spelling in listed:
        if (seed := validate(Natural, spelling, "seeds")) in seeds.values():
            raise InputError(f"seeds: {seed} is listed twice.")
        seeds[str(spelling)] = seed
    return seeds


def _replay(arm: Any, key: str, arms: Mapping[str, list[str]]) -> Replay:
    """The arm that it replays, without that arm's search, and then its own settings."""
    own = _section(arm, key)
    source = str(own.pop("of", ""))
    if source not in arms:
        raise InputError(f"{key}.of: there is no arm '{source}'. {suggest(source, arms)}")
    inherited = [text for text in arms[source] if not re.match(r"(scheduler|space)[.=]", text)]
    return Replay(source, [*inherited, "scheduler=replay", *_overrides(own, key)])


def _overrides(arm: Any, where: str) -> list[str]:
    settings = _section(arm, where)
    # Choices have a section of their own so that `dvc exp run -S` can add `learner.lr` beside them.
    choices = _section(settings.pop("use", None), f"{where}.use")
    return [*_spelled(choices, f"{where}.use"), *_spelled(settings, where)]


def _spelled(settings: Mapping[str, Any], where: str) -> Iterator[str]:
    for key in flatten(settings):
        if advice := _SET_ELSEWHERE.get(key.partition(".")[0]):
            raise InputError(f"{where}.{key}: an arm cannot set this. {advice}")
    return as_overrides(settings)
