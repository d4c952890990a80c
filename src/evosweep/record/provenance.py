"""Where a run came from: code, libraries and the pipeline stage."""

import functools
import os
import platform
import shutil
import subprocess
from collections.abc import Mapping
from importlib import metadata
from typing import Any

_COMPUTING = (
    *("evosweep", "jax", "jaxlib", "optax", "flax", "numpy", "scipy"),
    *("gymnax", "brax", "playground", "mujoco", "mujoco-mjx", "evosax"),
    *("gymnasium", "box2d", "envpool"),
)
_LIBRARIES = (*_COMPUTING, "chex", "orbax-checkpoint", "hydra-core", "dvc", "mlflow", "wandb")


def provenance() -> dict[str, Any]:
    return {
        "versions": dict(_versions()),
        "git": _git(),
        "dvc": {"stage": os.environ.get("DVC_STAGE"), "experiment": os.environ.get("DVC_EXP_NAME")},
    }


def changes_since(
    attempt: Mapping[str, Any], devices: Mapping[str, Any], numerics: Mapping[str, Any]
) -> list[str]:
    """What could make this process compute other numbers than that attempt did."""
    then, now = attempt["versions"], _versions()
    changed = [
        f"{name} {then[name]} is now {now[name]}"
        for name in _COMPUTING
        if name in then and name in now and then[name] != now[name]
    ]
    if attempt["devices"] != devices:
        changed.append("the devices have changed")
    if not is_deterministic(attempt):
        changed.append("it was trained on a GPU without numerics.deterministic=true")
    before = attempt.get("numerics", {})
    return changed + [
        f"{name} was {before[name]!r} and is {value!r}"
        for name, value in numerics.items()
        if before.get(name, value) != value
    ]


def is_deterministic(attempt: Mapping[str, Any]) -> bool:
    """Whether the same work gives the same bits again. Older records say only where it ran."""
    on_gpu = attempt["devices"].get("platform") == "gpu"
    return bool(attempt.get("numerics", {}).get("deterministic", not on_gpu))


def computing_versions() -> dict[str, str]:
    """Of Python, and of the libraries that can change a result."""
    return {name: text for name, text in _versions().items() if name in ("python", *_COMPUTING)}


@functools.cache  # what is installed later is not what this process has imported
def _versions() -> dict[str, str]:
    # Of a library that is installed twice, the first on the path is the one that is imported.
    first = {name: next(iter(metadata.distributions(name=name)), None) for name in _LIBRARIES}
    installed = {name: found.version for name, found in first.items() if found}
    return {"python": platform.python_version(), **installed}


def _git() -> dict[str, Any]:
    commit = _git_output("rev-parse", "HEAD")
    if commit is None:
        return {"commit": None, "dirty": None}
    # DVC rewrites its lock file after every stage, which is no change to the code.
    changes = _git_output("status", "--porcelain", "--untracked-files=no", ":/", ":!*dvc.lock")
    return {"commit": commit, "dirty": bool(changes)}


def _git_output(*arguments: str) -> str | None:
    if shutil.which("git") is None:
        return None
    command = ["git", "--no-optional-locks", *arguments]
    done = subprocess.run(command, capture_output=True, text=True, errors="replace", check=False)
    return done.stdout.strip() if done.returncode == 0 else None
