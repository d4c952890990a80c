"""The config's keys and what they mean, read from the comments in `conf/` without Hydra."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

_PACKAGE = Path(__file__).parents[1]
# A wheel holds `conf/` inside the package; a checkout has it at the top.
CONFIG_DIR = _PACKAGE / "conf" if (_PACKAGE / "conf").is_dir() else _PACKAGE.parents[1] / "conf"
CONFIG_NAME = "evosweep"

_LINE = re.compile(r"(?P<indent> *)(?P<name>\w+):(?P<default>[^#]*)(?:# (?P<meaning>.*))?")


class Key(NamedTuple):
    name: str
    default: str
    meaning: str


def keys_in(preset: str) -> Iterator[Key]:
    """Those that have a comment on their line, in a file such as `learner/ppo`."""
    text = (CONFIG_DIR / f"{preset}.yaml").read_text("utf-8")
    is_global = "/" not in preset or text.startswith("# @package _global_")
    section, path = [] if is_global else [preset.partition("/")[0]], list[str]()
    for line in filter(None, map(_LINE.fullmatch, text.splitlines())):
        path[len(line["indent"]) // 2 :] = [line["name"]]
        if line["meaning"]:
            default = line["default"].strip().replace("???", "required")
            yield Key(".".join(section + path), default, line["meaning"])


def presets_in(group: str) -> list[str]:
    return sorted(file.stem for file in (CONFIG_DIR / group).glob("*.yaml"))
