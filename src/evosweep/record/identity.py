"""When two runs are the same: by their configs, their code and what they ran with.

What Python code computes cannot be told from outside it. So only a traced program is proof. For all
other code there is a check: its source is unchanged, and a short trial gives the recorded numbers.
"""

import functools
import hashlib
import json
import os
import platform
import re
import shutil
import subprocess
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from importlib import metadata
from typing import Any, NamedTuple

from evosweep.core.nested import flatten, lies_in

INCIDENTAL = (
    *("study", "run_dir", "trackers", "wandb"),
    *("devices", "devices_per_member", "checkpoint", "eval", "trainer"),
    *("env.workers", "env.instances", "env.memory_gb", "env.timeout"),
    "champion.history",
    "scheduler.run",  # where a replayed schedule came from; the schedule itself counts
    "init_policy",  # likewise: `init_policy_digest` counts
    *("fork.run", "fork.checkpoints", "demonstrations.data"),  # and their sections' digests
)
"""Keys and sections that do not change what is trained, rounding aside."""

SOURCES = {
    "env.source": "the environment's code",
    "learner.source": "the learner's code",
    "learner.network_source": "the network's code",
    "scheduler.source": "the scheduler's code",
}
"""The keys at which a config notes the text of the user's code. `Code` judges that code."""

RESULTS = 4
"""Raised by a release in which a config gives other results. No trace shows the host's part."""

PROGRAM = "the traced program"
CALLBACK = "the callback"
TRIAL = "the trial"
OWN_SCHEDULER, OWN_CALLBACK = "a scheduler of your own", "a callback"  # never called for a trial


@dataclass(frozen=True)
class Code:
    """What is known of a run's code. The manifest holds it as `code`.

    Attributes:
        python: What it has that JAX cannot trace, such as `a simulator`.
        sources: Hashes of syntax trees by module, and of any files that a study declares.
        results: What it was seen to compute: the traced program's hash, and a trial's numbers.
        libraries: The version of each that the user's code imports.
        toolchain: A hash of evosweep's own libraries and the processor. Results may depend on both.
    """

    python: list[str] = field(default_factory=list)
    sources: dict[str, str] = field(default_factory=dict)
    results: dict[str, str] = field(default_factory=dict)
    libraries: dict[str, str] = field(default_factory=dict)
    toolchain: str = ""

    @classmethod
    def of(cls, manifest: Mapping[str, Any]) -> "Code":
        """Nothing is known of a run whose manifest could not be read."""
        return cls(**manifest.get("code", {}))


class Comparison(NamedTuple):
    """How the code at hand compares with that of a recorded run.

    Attributes:
        changes: What is known to differ.
        doubts: What cannot be compared, or differs where other libraries could explain it.
        is_proof: Whether both are the same traced program, and nothing else.
        is_checked: Whether a trace or a trial was there to compare, and agreed.
    """

    changes: list[str]
    doubts: list[str]
    is_proof: bool = False
    is_checked: bool = False

    @property
    def differences(self) -> list[str]:
        return self.changes + self.doubts

    @property
    def grounds(self) -> str:
        """Ends the sentence which says that a run is reused or continued."""
        if self.differences:
            return f"although {'; '.join(self.differences)}"
        if self.is_proof:
            return "since its config and its traced program are the same"
        if self.is_checked:
            return "since its config and source files are the same, and it computes what it did"
        return "since its config and source files are the same, though no trial can confirm it"


NOTHING_TO_COMPARE = Comparison([], [])


def compare(then: Code, now: Code) -> Comparison:
    if not (then.python or now.python) and then.results == now.results:
        return Comparison([], [], is_proof=True, is_checked=True)
    # A module that only one of them has is another script, or came with an edit of its importer.
    edited = [name for name, text in now.sources.items() if then.sources.get(name, text) != text]
    changes = [f"{SOURCES.get(name, name)} has changed" for name in edited]
    if not then.results:
        unknown = (SOURCES[k] for k in SOURCES if k in now.sources and k not in then.sources)
        return Comparison(changes, [f"an earlier release did not record {x}" for x in unknown])

    lacking = [name for name in then.results if name not in now.results]
    doubts = [f"{name} no longer repeats" for name in lacking[:1]]
    differing = [f"{k} differs" for k, x in then.results.items() if now.results.get(k, x) != x][:3]
    # That more is imported, as in a notebook that has gone on to plot, explains no difference.
    is_upgraded = any(then.libraries.get(name, x) != x for name, x in now.libraries.items())
    if then.toolchain != now.toolchain or is_upgraded:
        doubts += [f"{text} under other libraries or hardware" for text in differing]
    else:
        changes += differing
    trains = {*then.python, *now.python} - {OWN_CALLBACK}  # which only watches
    has_trial = any(name.startswith(TRIAL) for name in then.results)
    was_tried = not trains or (has_trial and OWN_SCHEDULER not in trains)
    return Comparison(changes, doubts, is_checked=was_tried and not (changes or doubts))


def decisive(config: Mapping[str, Any]) -> dict[str, Any]:
    """What the fingerprint covers. A later end continues a run, so the end is left out too."""
    return {
        key: value
        for key, value in flatten(config).items()
        if not lies_in(key, *INCIDENTAL, *SOURCES, "generations", "stop")
    }


def setting_changes(then: Mapping[str, Any], now: Mapping[str, Any]) -> list[str]:
    """Such as `population 4 → 8`, for each dotted key that differs."""
    pairs = {key: (then.get(key), now.get(key)) for key in {**then, **now}}
    shown = {k: ["unset" if x is None else x for x in both] for k, both in pairs.items()}
    return [f"{key} {old} → {new}" for key, (old, new) in shown.items() if old != new]


def digest(value: Any) -> str:
    """A short hash of plain data."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:12]


# Where a run came from: code, libraries and the pipeline stage


_COMPUTING = (
    *("evosweep", "jax", "jaxlib", "optax", "flax", "numpy", "scipy"),
    *("gymnax", "brax", "playground", "mujoco", "mujoco-mjx", "evosax"),
    *("gymnasium", "box2d", "envpool", "pettingzoo", "pgx", "jaxmarl"),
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
    if not attempt["numerics"]["deterministic"]:
        changed.append("it was trained on a GPU without numerics.deterministic=true")
    before = attempt["numerics"]
    return changed + [
        f"{name} was {before[name]!r} and is {value!r}"
        for name, value in numerics.items()
        if name in before and before[name] != value
    ]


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
