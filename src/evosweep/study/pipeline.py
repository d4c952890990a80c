"""What the project's `dvc.yaml` and `dvc.lock` say."""

import functools
import hashlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML, YAMLError

from evosweep.core.errors import InputError
from evosweep.core.validation import section
from evosweep.plugins import reads
from evosweep.study import files

Locked = Mapping[str, Any]
"""One stage's entry in `dvc.lock`: its inputs and outputs when it last ran."""


def dependencies(stage: str) -> list[Path]:
    definition = _stages(*reads.digests([str(files.PIPELINE)]).values()).get(stage)
    if not isinstance(definition, dict):
        raise InputError(f"{files.PIPELINE} lacks the stage {stage}, which `evosweep init` writes.")
    return [Path(dep) for dep in definition.get("do", definition).get("deps", ())]


def watches(stage: str, path: Path) -> bool:
    return any(path.resolve().is_relative_to(dep.resolve()) for dep in dependencies(stage))


def data_files() -> dict[str, str]:
    """The hashes of the files that `compose` depends on, other than code, presets and notes."""
    tops = set(dependencies("compose")) - {Path("conf"), files.WATCHED}
    found = (path for top in tops for path in (top, *top.rglob("[!.]*")))
    return reads.digests(p.as_posix() for p in found if p.suffix not in (".py", ".pyc", ".md"))


def is_first_release() -> bool:
    """Whether the stages are those that evosweep 0.1 gave a project."""
    return files.CODE in dependencies("train")


def read_lock() -> dict[str, Locked]:
    """The entries of training stages, without those of stages that newer ones have replaced."""
    try:
        stages: dict[str, Locked] = YAML(typ="safe").load(files.LOCK)["stages"]
    except (OSError, YAMLError, KeyError, TypeError):
        return {}
    first = is_first_release()
    return {
        name: stage
        for name, stage in stages.items()
        if (files.CODE.as_posix() in _hashes(stage)) == first
    }


def has_run_with(locked: Locked, path: Path, content: bytes) -> bool:
    """Whether the stage last ran with this content in one of its files."""
    if (values := locked.get("params", {}).get(path.as_posix())) is not None:
        return bool(values == YAML(typ="safe").load(content))
    return _hashes(locked).get(path.as_posix()) == _md5(content)


def edited_files(locked: Locked) -> list[str]:
    """Those of the stage's dependencies that are the user's, and have changed since it ran."""
    own = (Path(name) for name in _hashes(locked) if not Path(name).is_relative_to(files.STUDY))
    return [str(p) for p in own if p.is_file() and not has_run_with(locked, p, p.read_bytes())]


@functools.cache  # by the file's hash, because every run of a grid asks several times
def _stages(*version: str) -> dict[str, Any]:
    return section(files.read_yaml(files.PIPELINE), "stages")


def _hashes(locked: Locked) -> dict[str, str]:
    return {dep["path"]: dep.get("md5") for dep in locked.get("deps", ())}


def _md5(content: bytes) -> str:
    return hashlib.md5(content, usedforsecurity=False).hexdigest()
