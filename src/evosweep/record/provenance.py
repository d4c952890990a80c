"""Where a run came from: code, libraries and the pipeline stage."""

import functools
import os
import platform
import re
import shutil
import subprocess
from collections.abc import Collection, Iterator, Mapping
from importlib import metadata
from typing import Any

_COMPUTING = (
    *("evosweep", "jax", "jaxlib", "optax", "flax", "numpy", "scipy"),
    *("gymnax", "brax", "playground", "mujoco", "mujoco-mjx", "evosax"),
    *("gymnasium", "box2d", "envpool"),
)
_LIBRARIES = (*_COMPUTING, "chex", "orbax-checkpoint", "hydra-core", "dvc", "mlflow", "wandb")


def provenance(libraries: Mapping[str, str] = {}) -> dict[str, Any]:
    """`libraries` are the versions of those that the user's code imports."""
    return {
        "versions": _versions() | dict(libraries),
        "git": _git(),
        "dvc": {"stage": os.environ.get("DVC_STAGE"), "experiment": os.environ.get("DVC_EXP_NAME")},
    }


def changes_since(
    attempt: Mapping[str, Any],
    devices: Mapping[str, Any],
    numerics: Mapping[str, Any],
    libraries: Mapping[str, str] = {},
) -> list[str]:
    """What could make this process compute other numbers than that attempt did."""
    then, now = attempt["versions"], _versions() | dict(libraries)
    changed = [
        f"{name} {then[name]} is now {now[name]}"
        for name in (*_COMPUTING, *libraries)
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


def versions_of(packages: Collection[str]) -> dict[str, str]:
    """Of the libraries that provide these packages, and of those that they require.

    Stable-Baselines3, say, computes with PyTorch. The libraries that every run notes are left out.
    """
    unknown = set(packages) - set(_LIBRARIES)
    names = {name for package in unknown for name in _providers().get(package, ())}
    names |= {required for name in names - set(_LIBRARIES) for required in _required_by(name)}
    return _installed(sorted(names - set(_LIBRARIES)))


_providers = functools.cache(metadata.packages_distributions)


def _required_by(library: str) -> Iterator[str]:
    for requirement in metadata.requires(library) or ():
        if "extra" not in requirement.partition(";")[2]:
            yield re.split(r"[^\w.-]", requirement)[0]


def _versions() -> dict[str, str]:
    return {"python": platform.python_version(), **_installed(_LIBRARIES)}


def _installed(libraries: Collection[str]) -> dict[str, str]:
    return {name: version for name in libraries if (version := _version(name))}


@functools.cache  # what is installed later is not what this process has imported
def _version(library: str) -> str | None:
    # Of a library that is installed twice, the first on the path is the one that is imported.
    found = next(iter(metadata.distributions(name=library)), None)
    return found.version if found else None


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
