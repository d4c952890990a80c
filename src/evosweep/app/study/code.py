"""Which code a study's results depend on."""

import logging
from pathlib import Path

import evosweep
from evosweep.app.study import files
from evosweep.core import sources
from evosweep.core.errors import InputError
from evosweep.core.factory import Factory

logger = logging.getLogger(__name__)

_PACKAGE = Path(evosweep.__file__).parent
_ONLY_READS_RECORDS = ("analysis", "trackers")


def training_code() -> str:
    """A hash of the part of evosweep that can change what is trained."""
    paths = sorted(file.relative_to(_PACKAGE) for file in _PACKAGE.rglob("*.py"))
    return sources.digest(
        {p.as_posix(): _PACKAGE / p for p in paths if p.parts[0] not in _ONLY_READS_RECORDS}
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
