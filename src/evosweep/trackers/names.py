"""What runs are called, and turning users' names into keys that every tracker takes."""

import hashlib
import json
import re
from typing import Any

from evosweep.core.errors import InputError

# Room is left for a prefix and a statistic within MLflow's 250 characters.
_LONGEST_KEY = 200


def check_wandb_project(name: str, source: str) -> None:
    """W&B's client would refuse it only once training has begun."""
    if len(name) > 128 or re.search(r"[/\\#?%:]", name):
        raise InputError(
            f"{source}: W&B takes up to 128 characters other than / \\ # ? % :, got {name!r}."
        )


def name_in_study(folder: str) -> str | None:
    """Such as `pbt/seed-0`, as in the study's report. None for a folder that is no study's."""
    found = re.fullmatch(r"(?:.*/)?study/runs/([^/]+/seed-[^/]+(?:/[^/]+)?)", folder)
    return found[1] if found else None


def arm_of(name: str) -> str:
    return name.partition("/")[0]


def digest(content: Any) -> str:
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()[:32]


def key(name: str, *, ascii_only: bool = False) -> str:
    """The name itself where possible. Names that differ give keys that differ."""
    plain = re.sub(r"[^\w./ -]", "_", name, flags=re.ASCII if ascii_only else 0)[:_LONGEST_KEY]
    # MLflow reads a key as a path, and refuses one that is not in normal form.
    plain = "/".join(part.strip(".") or "_" for part in plain.split("/"))
    return name if plain == name else f"{plain}_{digest(name)[:6]}"
