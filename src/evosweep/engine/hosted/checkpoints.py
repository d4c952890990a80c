"""A checkpoint of trainers: each member's saved folder, and a JSON file that vouches for them."""

import hashlib
import json
import os
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from evosweep.engine.hosted.team import Origin
from evosweep.engine.population import DamagedCheckpoint
from evosweep.record.files import files_in, write_bytes

_INDEX, _MEMBERS = "progress.json", "members"


class Member(NamedTuple):
    """All that it takes to make a member's instance again.

    Attributes:
        hp: What it last trained with.
        saved: What its `save` wrote. `None` before it has trained.
    """

    origin: Origin
    hp: Mapping[str, Any]
    saved: Path | None


Members = list[Member | None]
"""`None` stands for one that has failed, or that nothing needs any more."""


def save(folder: Path, members: Members, progress: Mapping[str, Any]) -> Members:
    """Moves the members' folders into the checkpoint. Returns the members, as they then lie."""
    partial = folder.with_name(f"{folder.name}-tmp")
    (partial / _MEMBERS).mkdir(parents=True)
    entries, moved = list[Any](), list[Member | None]()
    for number, member in enumerate(members):
        if member is None or member.saved is None:
            entries.append(None)
            moved.append(None)
            continue
        place = Path(_MEMBERS, str(number))
        _move_to_disk(member.saved, partial / place)
        files = digests(partial / place)
        entries.append({"origin": member.origin, "hp": member.hp, "files": files})
        moved.append(member._replace(saved=folder.absolute() / place))
    index = json.dumps({"progress": progress, "members": entries})  # a fitness may be NaN
    write_bytes(partial / _INDEX, index.encode())
    partial.rename(folder)
    return moved


def restore(folder: Path) -> tuple[Members, dict[str, Any]]:
    """The members' folders stay where they are. No worker is needed."""
    try:
        index = json.loads((folder / _INDEX).read_bytes())
        members = [
            entry and _member(entry, folder.absolute() / _MEMBERS / str(number))
            for number, entry in enumerate(index["members"])
        ]
        return members, index["progress"]
    except (FileNotFoundError, ValueError, KeyError, TypeError) as error:
        raise DamagedCheckpoint(f"{_INDEX} cannot be read: {error}") from None


def digests(folder: Path) -> dict[str, str]:
    """Of each file in a folder, by its path there."""

    def digest(path: Path) -> str:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()[:16]

    return {name: digest(path) for name, path in files_in(folder).items()}


def _member(entry: Mapping[str, Any], saved: Path) -> Member:
    found = digests(saved)
    if wrong := sorted(found.items() ^ dict(entry["files"]).items()):
        raise DamagedCheckpoint(f"{_MEMBERS}/{saved.name}/{wrong[0][0]} is not as it was saved")
    return Member(Origin(*entry["origin"]), entry["hp"], saved)


def _move_to_disk(source: Path, target: Path) -> None:
    """By copying, since a trainer may have saved a link, or may still hold a file open."""
    shutil.copytree(source, target, copy_function=_copy_to_disk)
    shutil.rmtree(source)


def _copy_to_disk(source: str, target: str) -> None:
    """Older checkpoints are deleted next, so this one must outlast a loss of power."""
    shutil.copyfile(source, target)
    with Path(target).open("rb") as file:
        os.fsync(file.fileno())
