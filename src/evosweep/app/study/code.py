"""Which code a study's results depend on."""

import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import evosweep
from evosweep.app.study import files
from evosweep.core import sources
from evosweep.core.errors import InputError, RunError
from evosweep.core.factory import Factory

logger = logging.getLogger(__name__)

_PACKAGE = Path(evosweep.__file__).parent
_PLAYS_NO_PART = (
    *("analysis/", "trackers/", "app/commands/", "app/sweep/"),
    *("app/study/template/", "pipelines/"),  # what `evosweep init` copies
)


def training_code() -> str:
    """A hash of the part of evosweep that can change what is trained."""
    names = sorted(file.relative_to(_PACKAGE).as_posix() for file in _PACKAGE.rglob("*.py"))
    return sources.digest({n: _PACKAGE / n for n in names if not n.startswith(_PLAYS_NO_PART)})


def check_unchanged(composed: Mapping[str, Any], resolved: Mapping[str, Any]) -> None:
    """DVC would file a run of newer code under the hashes of the code that was composed."""
    edited = [
        f"the source of {resolved[key]['factory']}"
        for key in ("env", "learner")
        if composed[key].get("source") != resolved[key].get("source")
    ]
    if files.CODE.read_text().strip() != training_code():
        edited.append("evosweep")
    if edited:
        raise RunError(
            f"{edited[0]} has changed since the compose stage ran. Run `dvc repro --force "
            f"--single-item compose`, and then `dvc repro`."
        )


def check_watched(factory: Factory, stage: str) -> None:
    """Only a stage that runs again can put an edited source's new hash into the config."""
    definition = files.read_yaml(files.PIPELINE)["stages"][stage]
    watched = [Path(dep).resolve() for dep in definition.get("do", definition)["deps"]]
    for file in (file.resolve() for file in factory.files().values()):
        if sources.is_installed(file) or any(map(file.is_relative_to, watched)):
            continue
        if file.is_relative_to(Path.cwd()):
            raise InputError(
                f"{factory.section}.factory: DVC would not notice an edit of "
                f"{file.relative_to(Path.cwd())}. Add it, or its folder, to the deps of the "
                f"{stage} stage in {files.PIPELINE}."
            )
        logger.warning("%s is outside the project, so DVC will not notice an edit of it.", file)
