"""A study's project: where it keeps what, as `dvc.yaml` also says, and how a new one is made."""

import io
import shutil
import subprocess
import sys
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML, YAMLError

from evosweep.config.keys import CONFIG_DIR
from evosweep.core.errors import InputError, RunError
from evosweep.core.nested import check_yaml
from evosweep.record.files import write_bytes
from evosweep.trackers.environment import give_identity

PARAMS = Path("params.yaml")
PIPELINE = Path("dvc.yaml")
LOCK = Path("dvc.lock")

STUDY = Path("study")
CONFIGS = STUDY / "configs"
ARMS = STUDY / "arms.yaml"
TRACKING = STUDY / "tracking.yaml"
SCHEDULES = STUDY / "schedules"
RUNS = STUDY / "runs"
REPORT = STUDY / "report"
RECEIPT = STUDY / "published.txt"
OUTPUTS = (CONFIGS, ARMS, TRACKING, SCHEDULES, RUNS, REPORT, RECEIPT)

# DVC knows nothing of these, so it never deletes them.
STAGING = STUDY / "staging"
LOGS = STAGING / "logs"
PREVIOUS = STAGING / ".previous"
KEPT = STUDY / ".kept"

_TEMPLATE = Path(__file__).with_name("template")
_BESIDE_CONF = ("dvc.yaml", "pipelines/*", ".dvcignore", ".dvc/config", ".dvc/.gitignore")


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


def create_project(folder: Path) -> None:
    """evosweep's own pipeline, around the sample study in `template/`."""
    contents, has_git = _contents(), shutil.which("git") is not None
    if not has_git:
        contents[Path(".dvc/config.local")] = b"[core]\n    no_scm = true\n"
    try:
        _check_free(folder, contents)
        for name, content in contents.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            write_bytes(folder / name, content)
        give_identity(folder)
    except OSError as error:
        raise InputError(f"{error.filename} cannot be written: {error.strerror}.") from None
    if has_git and subprocess.run(["git", "init", "--quiet"], cwd=folder, check=False).returncode:
        raise RunError(f"the project is in {folder}, but `git init` failed there.")


def _contents() -> dict[Path, bytes]:
    contents = _read(CONFIG_DIR.parent, *_BESIDE_CONF) | _read(_TEMPLATE, "**/*")
    pipeline = contents[PIPELINE].replace(b"examples", b"tasks")
    interpreter = bytes(Path(sys.executable).parent)  # for pipelines/run.sh
    return contents | {PIPELINE: pipeline, Path(".evosweep-bin"): interpreter}


def _read(root: Path, *patterns: str) -> dict[Path, bytes]:
    found = (path for pattern in patterns for path in sorted(root.glob(pattern)))
    return {
        p.relative_to(root): p.read_bytes() for p in found if p.is_file() and p.suffix != ".pyc"
    }


def _check_free(folder: Path, contents: dict[Path, bytes]) -> None:
    # The outputs count too, since DVC deletes them before it runs a stage.
    for name in (*contents, *OUTPUTS):
        path = folder / name
        if path.is_file() and not path.is_symlink() and path.read_bytes() == contents.get(name):
            continue  # from an `init` that was cut short
        if path.exists() or path.is_symlink():
            raise InputError(f"{path} exists already. Move it away, or choose another folder.")
        if file := next((above for above in path.parents if above.is_file()), None):
            raise InputError(f"{file} is a file, and the project needs a folder there.")
