"""Which code and files a study's results depend on."""

import logging
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import evosweep
from evosweep.config.schema import Config
from evosweep.core.errors import InputError, RunError
from evosweep.core.nested import flatten
from evosweep.plugins import sources
from evosweep.plugins.factory import Factory
from evosweep.study import files

logger = logging.getLogger(__name__)

_PACKAGE = Path(evosweep.__file__).parent
_PLAYS_NO_PART = (
    *("analysis/", "trackers/", "cli/", "sweep/"),
    *("study/template/", "pipelines/"),  # what `evosweep init` copies
)
_HASH_OF = {
    "env.source": "env.factory",
    "learner.source": "learner.factory",
    "learner.network_source": "learner.network",
    "scheduler.source": "scheduler.factory",
    "init_policy_digest": "init_policy",
}


def training_code() -> str:
    """A hash of the part of evosweep that can change what is trained."""
    names = sorted(file.relative_to(_PACKAGE).as_posix() for file in _PACKAGE.rglob("*.py"))
    return sources.digest({n: _PACKAGE / n for n in names if not n.startswith(_PLAYS_NO_PART)})


def check_unchanged(composed: Mapping[str, Any], resolved: Mapping[str, Any]) -> None:
    """DVC would file a run of newer code under the hashes of the code that was composed."""
    before, now = flatten(composed), flatten(resolved)
    edited = [now[name] for key, name in _HASH_OF.items() if before.get(key) != now.get(key)]
    if files.CODE.read_text().strip() != training_code():
        edited.append("evosweep")
    if edited:
        raise RunError(
            f"{edited[0]} has changed since the compose stage ran. Run `dvc repro --force "
            f"--single-item compose`, and then `dvc repro`."
        )


def check_watched(config: Config, stage: str) -> None:
    """Only a stage that runs again can put an edited file's new hash into the config."""
    definition = files.read_yaml(files.PIPELINE)["stages"][stage]
    watched = [Path(dep).resolve() for dep in definition.get("do", definition)["deps"]]
    for key, name in _inputs(config, stage):
        path = Path(name).expanduser().resolve()
        if sources.is_installed(path) or any(map(path.is_relative_to, watched)):
            continue
        if path.is_relative_to(Path.cwd()):
            raise InputError(
                f"{key}: DVC would not notice an edit of {path.relative_to(Path.cwd())}. Add it, "
                f"or its folder, to the deps of the {stage} stage in {files.PIPELINE}."
            )
        logger.warning("%s is outside the project, so DVC will not notice an edit of it.", path)


def _inputs(config: Config, stage: str) -> Iterator[tuple[str, str | Path]]:
    """The files and folders that went into the config, each with the key that names it."""
    for part in (
        config.env,
        config.learner,
        config.scheduler,
        getattr(config.learner, "trunk", None),
    ):
        if isinstance(part, Factory):
            key = part.section if "." in part.section else f"{part.section}.factory"
            yield from ((key, file) for file in part.files().values())
    if config.init_policy:
        yield "init_policy", config.init_policy
    # The schedule stage depends on the arm that it replays.
    if stage == "compose" and (run := getattr(config.scheduler, "run", None)):
        yield "scheduler.run", run
