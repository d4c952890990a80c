"""Where a study keeps what, as `dvc.yaml` also says, and how its YAML is read and written."""

import io
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML, YAMLError

from evosweep.core.errors import InputError
from evosweep.core.nested import check_yaml
from evosweep.record.files import write_bytes

PARAMS = Path("params.yaml")
PIPELINE = Path("dvc.yaml")
LOCK = Path("dvc.lock")

STUDY = Path("study")
WATCHED = STUDY / "watched.txt"
CONFIGS = STUDY / "configs"
ARMS = STUDY / "arms.yaml"
TRACES = STUDY / "traces.yaml"
TRACKING = STUDY / "tracking.yaml"
SCHEDULES = STUDY / "schedules"
RUNS = STUDY / "runs"
REPORT = STUDY / "report"
RECEIPT = STUDY / "published.txt"
OUTPUTS = (WATCHED, CONFIGS, ARMS, TRACES, TRACKING, SCHEDULES, RUNS, REPORT, RECEIPT)

# DVC knows nothing of these, so it never deletes them.
STAGING = STUDY / "staging"
LOGS = STAGING / "logs"
KEPT = STUDY / ".kept"


def complete(recipes: Path) -> Path:
    """The whole configs that go with a file of recipes. No stage depends on them."""
    return recipes.parent / "complete" / f"{recipes.stem}.json"


def read_yaml(path: Path) -> dict[str, Any]:
    """With DVC's parser, because others read `1e-3`, `010` and `on` differently."""
    try:
        text = path.read_bytes()
        check_yaml(text, YAML(typ="safe", pure=True).parse)
        content = YAML(typ="safe").load(path)
    except (OSError, YAMLError, InputError) as error:
        raise InputError(f"{path} cannot be read: {' '.join(str(error).split())}") from None
    if not isinstance(content, dict):
        raise InputError(f"{path} cannot be read: it does not hold keys and values.")
    return content


def as_yaml(content: dict[str, Any]) -> bytes:
    text, yaml = io.BytesIO(), YAML()
    yaml.representer.ignore_aliases = lambda *_: True
    yaml.dump(content, text)
    return text.getvalue()


def write_yaml(path: Path, content: dict[str, Any]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    write_bytes(path, as_yaml(content))
