"""Where a study keeps what, as `dvc.yaml` also says, and how its YAML is read and written."""

import io
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML, YAMLError

from evosweep.core.errors import InputError
from evosweep.core.limits import check_yaml
from evosweep.record.files import write_bytes

PARAMS = Path("params.yaml")
PIPELINE = Path("dvc.yaml")

STUDY = Path("study")
CONFIGS = STUDY / "configs"
CODE = STUDY / "code.txt"
TRACKING = STUDY / "tracking.yaml"
STAGING = STUDY / "staging"
REPORT = STUDY / "report"
RECEIPT = STUDY / "published.txt"
SCHEDULES = STUDY / "schedules"
RUNS = STUDY / "runs"
OUTPUTS = (CONFIGS, CODE, TRACKING, SCHEDULES, RUNS, REPORT, RECEIPT)


def arm_config(arm: str) -> Path:
    return CONFIGS / f"{arm}.yaml"


def replay_config(arm: str, seed: str) -> Path:
    return SCHEDULES / arm / f"seed-{seed}.yaml"


def run_folder(arm: str, seed: str) -> Path:
    return RUNS / arm / f"seed-{seed}"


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


def write_yaml(path: Path, content: dict[str, Any]) -> None:
    text = io.BytesIO()
    YAML().dump(content, text)
    path.parent.mkdir(parents=True, exist_ok=True)
    write_bytes(path, text.getvalue())
