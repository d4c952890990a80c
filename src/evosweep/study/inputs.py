"""What a training stage depends on, and what `dvc.yaml` and `dvc.lock` say of it.

DVC starts a stage when its file of inputs changes, so that file has all that decides a result and
nothing else. The stage then decides how much it has to compute.
"""

import dataclasses
import functools
import hashlib
import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from ruamel.yaml import YAML, YAMLError

from evosweep.core.errors import InputError, RunError
from evosweep.core.nested import flatten, lies_in
from evosweep.core.settings import section
from evosweep.plugins import syntax
from evosweep.record.files import write_bytes
from evosweep.record.identity import RESULTS, Code, decisive, digest, setting_changes
from evosweep.study import project
from evosweep.study.params import Study, Trial

Lock = Mapping[str, Any]
"""By stage, its inputs and outputs when it last ran."""

_ALGORITHM = "evosweep's algorithm"


class Inputs(NamedTuple):
    """A resolved config, and the code that it had where it was composed."""

    config: dict[str, Any]
    code: Code

    def for_trial(self, trial: Trial) -> "Inputs":
        own = {"seed": trial.arm.seeds[trial.seed], "run_dir": trial.folder.as_posix()}
        return self._replace(config=self.config | own)

    def changes_since(self, config: Mapping[str, Any]) -> list[str]:
        """The settings that make it another run than one with that config, in words."""
        changes = setting_changes(decisive(config), decisive(self.config))
        short = [text for text in changes if not text.startswith("scheduler.schedule")]
        return short + ["the schedule has changed"] * (short != changes)

    def summary(self) -> dict[str, Any]:
        """All that decides the result."""
        return decisive(self.config) | ending(self.config) | {"code": dataclasses.asdict(self.code)}


def ending(config: Mapping[str, Any]) -> dict[str, Any]:
    """Where a run ends and how its champion is scored, which can change without a new start."""
    keys = "generations", "stop", "eval.episodes"
    return {key: value for key, value in flatten(config).items() if lies_in(key, *keys)}


# The stages' files


def for_dvc(study: Study, trial: Trial, cells: Mapping[str, Inputs]) -> bytes:
    """The content of the file that the trial's stage depends on."""
    summaries = {name: cell.summary() for name, cell in cells.items()}
    content = summaries.get("", summaries)
    if trial.arm.stage == "confirm":
        content = {"seeds": list(trial.arm.seeds)} | content
    if study.push_checkpoints:
        content = {"push_checkpoints": True} | content
    return project.as_yaml(content)


def write(study: Study, trial: Trial, cells: Mapping[str, Inputs]) -> bytes:
    """Writes that file, whose content it returns, and beside it the whole configs."""
    content = for_dvc(study, trial, cells)
    _whole(trial).parent.mkdir(parents=True, exist_ok=True)
    write_bytes(file_of(trial), content)
    write_bytes(_whole(trial), json.dumps(cells, indent=2, default=dataclasses.asdict).encode())
    return content


def read(trial: Trial) -> Inputs:
    file = _whole(trial)
    cells = json.loads(file.read_bytes()) if file.exists() else {}
    if trial.cell not in cells:
        raise RunError(f"the config of {trial.name} has not been composed. Run `dvc repro`.")
    config, code = cells[trial.cell]
    return Inputs(config, Code(**code)).for_trial(trial)


def file_of(trial: Trial) -> Path:
    """A replay has one for each seed, since each follows what the same seed found."""
    if trial.arm.of is None:
        return project.CONFIGS / f"{trial.arm.name}.yaml"
    name = "chosen" if trial.arm.stage == "confirm" else f"seed-{trial.seed}"
    return project.SCHEDULES / trial.arm.name / f"{name}.yaml"


def _whole(trial: Trial) -> Path:
    return file_of(trial).parent / "complete" / f"{file_of(trial).stem}.json"


# What dvc.yaml declares


def with_declared(code: Code) -> Code:
    """The user's files among the `deps` count as sources. Presets do not: they are in the config.

    So does the number of evosweep's results, where other libraries cannot explain a change away.
    """
    tops = [top for stage in ("compose", "train") for top in dependencies(stage)]
    found = (path for top in tops for path in (top, *top.rglob("*")) if path.is_file())
    names = sorted({path.as_posix() for path in found if _is_users(path)})
    declared = {name: _hash_of(Path(name)) for name in names} | {"the list of deps": digest(names)}
    return dataclasses.replace(code, sources={_ALGORITHM: str(RESULTS)} | code.sources | declared)


def has_older_results(code: Code) -> bool:
    return code.sources.get(_ALGORITHM) != str(RESULTS)


def dependencies(stage: str) -> list[Path]:
    definition = _stages(_hash_of(project.PIPELINE)).get(stage)
    if not isinstance(definition, dict):
        raise InputError(
            f"{project.PIPELINE} lacks the stage {stage}, which `evosweep init` writes."
        )
    return [Path(dep) for dep in definition.get("do", definition).get("deps", ())]


@functools.cache  # by the file's hash, because every cell of a grid asks
def _stages(version: str) -> dict[str, Any]:
    return section(project.read_yaml(project.PIPELINE), "stages")


def _is_users(file: Path) -> bool:
    is_preset = file.is_relative_to("conf") and file.suffix == ".yaml"
    is_pipelines = file.is_relative_to(project.STUDY) or file.is_relative_to("pipelines")
    is_litter = file.suffix == ".pyc" or any(re.match(r"\.[^.]", part) for part in file.parts)
    return not (is_preset or is_pipelines or is_litter)


def _hash_of(file: Path) -> str:
    if file.suffix == ".py":
        return syntax.of_file(file)
    status = file.stat()
    return _hash_of_content(file.absolute(), status.st_size, status.st_ctime_ns)


@functools.cache  # by the file's version, because each arm asks
def _hash_of_content(file: Path, *version: int) -> str:
    with file.open("rb") as content:
        return hashlib.file_digest(content, "sha256").hexdigest()[:16]


# What dvc.lock remembers


def read_lock() -> Lock:
    try:
        stages: Lock = YAML(typ="safe").load(project.LOCK)["stages"]
    except (OSError, YAMLError, KeyError, TypeError):
        return {}
    return stages


def has_run_with(lock: Lock, trial: Trial, content: bytes) -> bool:
    """Whether the trial's stage last ran with this content in its file of inputs."""
    return _locked_hashes(lock, trial).get(file_of(trial)) == _md5(content)


def edited_files(lock: Lock, trial: Trial) -> list[Path]:
    """Those of the stage's dependencies that are the user's, and have changed since it ran."""
    return [
        file
        for file, md5 in _locked_hashes(lock, trial).items()
        if not file.is_relative_to(project.STUDY)
        and file.is_file()
        and _md5(file.read_bytes()) != md5
    ]


def _locked_hashes(lock: Lock, trial: Trial) -> dict[Path, str]:
    return {Path(dep["path"]): dep.get("md5") for dep in lock.get(trial.stage, {}).get("deps", ())}


def _md5(content: bytes) -> str:
    return hashlib.md5(content, usedforsecurity=False).hexdigest()
