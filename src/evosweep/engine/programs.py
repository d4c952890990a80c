"""Compiled programs on disk, which a later command loads without tracing anything.

JAX's own cache is keyed by the traced program, and tracing is half of a warm start. Here a small
entry, keyed by what the program is made from, leads to the executable. It also lists the source
files that had been imported, as a compiler lists its headers, and is void once one has changed.
"""

import contextlib
import hashlib
import inspect
import logging
import os
import pickle
import platform
import sys
import zlib
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.experimental import serialize_executable

from evosweep import process
from evosweep.engine.devices import numerics
from evosweep.record.files import write_bytes
from evosweep.record.identity import digest
from evosweep.record.provenance import computing_versions

logger = logging.getLogger(__name__)

_MAIN = "__main__", "__mp_main__"  # differ between `evosweep` and `python -m evosweep`

Sources = dict[str, tuple[str, int, int]]
"""By module: its file, when that last changed, and its size."""


class _Entry(NamedTuple):
    sources: Sources
    executable: str  # the name of its file: a hash of the traced program
    trees: tuple[Any, Any]  # of the arguments and the results
    uses_lapack: bool


@dataclass(frozen=True)
class Store:
    """The programs of one kind of run, among all that were compiled in the same way."""

    folder: Path
    kind: str

    def program(self, name: str, jitted: Any, devices: Iterable[Any]) -> "Program":
        return Program(jitted, devices, self.folder / f"{self.kind}-{name}")


def store_for(made_from: Any, compiled_for: Any) -> Store | None:
    """There is none if JAX's cache is off, or in the cloud."""
    options = {name: str(value) for name, value in jax.config.values.items()}
    cache = jax.config.values["jax_compilation_cache_dir"]
    if not (cache and jax.config.values["jax_enable_compilation_cache"]) or "://" in cache:
        return None
    variables = {k: v for k, v in os.environ.items() if k.startswith(("JAX_", "XLA_", "FLAX_"))}
    machine = platform.node(), jax.devices()[0].client.platform_version, numerics()
    way = digest([compiled_for, machine, computing_versions(), options, variables])
    return Store(Path(cache, "evosweep", way), digest([made_from, sys.executable]))


class Program:
    """Stands in for a jitted function whose arguments always have the same shapes and types."""

    def __init__(self, jitted: Any, devices: Iterable[Any], file: Path) -> None:
        self._jitted, self._devices, self._file = jitted, list(devices), file
        self._compiled: Any = None

    def __call__(self, *args: Any) -> Any:
        self._compiled = self._compiled or self._stored() or self._traced(*args)
        return self._compiled(*args)

    def eval_shape(self, *args: Any) -> Any:
        self._compiled = self._compiled or self._stored()
        return self._compiled.out_info if self._compiled else self._jitted.eval_shape(*args)

    def _stored(self) -> Any:
        with _if_possible():
            entry, now = _read(self._file), _imported()
            files = {name: now.get(name, file) for name, (file, *_) in entry.sources.items()}
            if _stamped(files) == entry.sources:
                return self._load(entry)
        return None

    def _traced(self, *args: Any) -> Any:
        lowered = self._jitted.lower(*args)
        text, trees = lowered.as_text(), (lowered.in_tree, lowered.out_tree)
        name = hashlib.sha256(text.encode()).hexdigest()
        entry, compiled = _Entry(_stamped(_imported()), name, trees, "lapack_" in text), None
        with _if_possible():
            compiled = self._load(entry)
        if compiled is None:
            with _noting_events() as events:
                compiled = lowered.compile()
            # One that JAX's cache gave would be written without its kernels, and fail when called.
            if "/jax/compilation_cache/cache_hits" not in events:
                with _if_possible():
                    _write(self._file.with_name(name), serialize_executable.serialize(compiled)[0])
        # A file that has changed since the command began may not be the one that it imported.
        began = process.command_began() or 0
        if all(changed < began for _, changed, _ in entry.sources.values()):
            with _if_possible():
                _write(self._file, entry)
        return compiled

    def _load(self, entry: _Entry) -> Any:
        executable = _read(self._file.with_name(entry.executable))
        if entry.uses_lapack:  # which JAX links only when it lowers a factorization
            jax.jit(jnp.linalg.cholesky).lower(jax.ShapeDtypeStruct((1, 1), "float32"))
        return serialize_executable.deserialize_and_load(
            executable, *entry.trees, execution_devices=self._devices
        )


@contextlib.contextmanager
def _if_possible() -> Iterator[None]:
    """A file may be missing or damaged, the disk full, or a program may call back into Python."""
    try:
        yield
    except Exception as error:
        logger.debug("The store of programs is passed over: %r", error)


@contextlib.contextmanager
def _noting_events() -> Iterator[list[str]]:
    events: list[str] = []

    def note(event: str, **_: Any) -> None:
        events.append(event)

    jax.monitoring.register_event_listener(note)
    try:
        yield events
    finally:
        jax.monitoring.unregister_event_listener(note)


def _write(file: Path, content: Any) -> None:
    file.parent.mkdir(parents=True, exist_ok=True)
    write_bytes(file, zlib.compress(pickle.dumps(content), level=1))  # for its checksum, too


def _read(file: Path) -> Any:
    return pickle.loads(zlib.decompress(file.read_bytes()))


def _imported() -> dict[str, str]:
    """Each module's file. Not by `getattr`, which would make a lazy module import itself."""
    files = {k: inspect.getattr_static(m, "__file__", None) for k, m in sys.modules.copy().items()}
    return {name: x for name, x in files.items() if isinstance(x, str) and name not in _MAIN}


def _stamped(files: Mapping[str, str]) -> Sources:
    sources = {}
    for name, file in files.items():
        with contextlib.suppress(OSError):
            status = os.stat(file)  # noqa: PTH116 - a Path for each of thousands takes too long
            sources[name] = file, status.st_ctime_ns, status.st_size
    return sources
