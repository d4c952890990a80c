"""What the project's `dvc.yaml` and `dvc.lock` say."""

import contextlib
import functools
import hashlib
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML, YAMLError

from evosweep.core.errors import InputError
from evosweep.core.settings import section
from evosweep.plugins import syntax
from evosweep.record.identity import digest
from evosweep.study import files

Locked = Mapping[str, Any]
"""One stage's entry in `dvc.lock`: its inputs and outputs when it last ran."""


def dependencies(stage: str) -> list[Path]:
    return [Path(dep) for dep in _definition(stage).get("deps", ())]


def outputs(stage: str) -> list[Path]:
    listed = _definition(stage).get("outs", ())
    return [Path(name) for out in listed for name in ([out] if isinstance(out, str) else out)]


def _definition(stage: str) -> Mapping[str, Any]:
    definition = _stages(_hash_of(files.PIPELINE)).get(stage)
    if not isinstance(definition, dict):
        raise InputError(f"{files.PIPELINE} lacks the stage {stage}, which `evosweep init` writes.")
    return dict(definition.get("do", definition))


def declared_files() -> dict[str, str]:
    """A hash of each of the user's files that a stage depends on, and one of their names.

    Presets are left out, since they are in the config.
    """
    tops = [top for stage in ("compose", "train") for top in dependencies(stage)]
    found = (path for top in tops for path in (top, *top.rglob("*")) if path.is_file())
    names = sorted({path.as_posix() for path in found if _is_users(path)})
    return {name: _hash_of(Path(name)) for name in names} | {"the list of deps": digest(names)}


def _is_users(file: Path) -> bool:
    is_preset = file.is_relative_to("conf") and file.suffix == ".yaml"
    is_pipelines = file.is_relative_to(files.STUDY) or file.is_relative_to("pipelines")
    is_litter = file.suffix == ".pyc" or any(re.match(r"\.[^.]", part) for part in file.parts)
    return not (is_preset or is_pipelines or is_litter)


def _hash_of(file: Path) -> str:
    if file.suffix == ".py":
        with contextlib.suppress(SyntaxError):  # in a draft that no arm imports
            return syntax.of_file(file)
    status = file.stat()
    return _hash_of_content(file.absolute(), status.st_size, status.st_ctime_ns)


@functools.cache  # by the file's version, because each arm asks
def _hash_of_content(file: Path, *version: int) -> str:
    with file.open("rb") as content:
        return hashlib.file_digest(content, "sha256").hexdigest()[:16]


def read_lock() -> dict[str, Locked]:
    try:
        stages: dict[str, Locked] = YAML(typ="safe").load(files.LOCK)["stages"]
    except (OSError, YAMLError, KeyError, TypeError):
        return {}
    return stages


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
def _stages(version: str) -> dict[str, Any]:
    return section(files.read_yaml(files.PIPELINE), "stages")


def _hashes(locked: Locked) -> dict[str, str]:
    return {dep["path"]: dep.get("md5") for dep in locked.get("deps", ())}


def _md5(content: bytes) -> str:
    return hashlib.md5(content, usedforsecurity=False).hexdigest()
