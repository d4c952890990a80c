"""A new project: evosweep's own pipeline, around the sample study in `template/`."""

import shutil
import subprocess
import sys
from pathlib import Path

from evosweep.config.keys import CONFIG_DIR
from evosweep.core.errors import InputError, RunError
from evosweep.record.files import write_bytes
from evosweep.study import files
from evosweep.trackers.environment import give_identity

_TEMPLATE = Path(__file__).with_name("template")
_BESIDE_CONF = ("dvc.yaml", "pipelines/*", ".dvcignore", ".dvc/config", ".dvc/.gitignore")


def create_project(folder: Path) -> None:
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
    pipeline = contents[files.PIPELINE].replace(b"examples", b"tasks")
    interpreter = bytes(Path(sys.executable).parent)  # for pipelines/run.sh
    return contents | {files.PIPELINE: pipeline, Path(".evosweep-bin"): interpreter}


def _read(root: Path, *patterns: str) -> dict[Path, bytes]:
    found = (path for pattern in patterns for path in sorted(root.glob(pattern)))
    return {
        p.relative_to(root): p.read_bytes() for p in found if p.is_file() and p.suffix != ".pyc"
    }


def _check_free(folder: Path, contents: dict[Path, bytes]) -> None:
    # The outputs count too, since DVC deletes them before it runs a stage.
    for name in (*contents, *files.OUTPUTS):
        path = folder / name
        if path.is_file() and not path.is_symlink() and path.read_bytes() == contents.get(name):
            continue  # from an `init` that was cut short
        if path.exists() or path.is_symlink():
            raise InputError(f"{path} exists already. Move it away, or choose another folder.")
        if file := next((above for above in path.parents if above.is_file()), None):
            raise InputError(f"{file} is a file, and the project needs a folder there.")
