"""The first stage, which always runs. It writes down what DVC cannot watch by itself."""

from pathlib import Path

from ruamel.yaml import YAML

from evosweep.core.nested import flatten
from evosweep.plugins import reads
from evosweep.record.files import write_bytes
from evosweep.record.identity import FILE
from evosweep.record.provenance import computing_versions
from evosweep.study import files, pipeline, release


def write_watched() -> None:
    """The installed versions, and the data files that lie outside the deps of `compose`."""
    hashes = computing_versions() | {"build": release.build()} | reads.digests(_unwatched_data())
    files.STUDY.mkdir(exist_ok=True)
    write_bytes(files.WATCHED, files.as_yaml(hashes))


def _unwatched_data() -> list[str]:
    written = [*files.CONFIGS.glob("*.yaml"), *files.SCHEDULES.glob("*/*.yaml")]
    keys = (key for file in written for key in flatten(YAML(typ="safe").load(file)))
    read = {key.partition(FILE)[2] for key in keys if FILE in key}
    return [name for name in read if not pipeline.watches("compose", Path(name))]
