"""Every change that evosweep makes to the whole process, each with its reason.

A command owns its process, and keeps these changes. The Python API runs in someone else's,
so it works inside `restored()`, which takes them back.
"""

import contextlib
import gc
import importlib
import io
import logging
import os
import signal
import sys
import threading
import types
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from evosweep.core.errors import InputError

IS_POSIX = hasattr(signal, "SIGUSR1")
_WAITS, _MONTH = ("warn_stuck", "terminate"), 30 * 24 * 3600

_undo = contextlib.ExitStack()
_callers: list[object] = []  # one for each `restored` that is open, in any thread
_lock = threading.Lock()
_added_to_path: list[str] = []
_is_command = threading.Event()


def require_posix() -> None:
    """Workers, locks and stopping at a checkpoint rest on process groups and POSIX's signals."""
    if not IS_POSIX:
        raise InputError("evosweep runs on Linux and macOS. On Windows, run it inside WSL 2.")


def begin_command() -> None:
    """Says that the process was started for evosweep's command, and does nothing else."""
    _is_command.set()
    _print_in_utf8()


def is_command() -> bool:
    return _is_command.is_set()


@contextlib.contextmanager
def restored() -> Iterator[None]:
    """Takes back what this module changes in the body, once no other thread is in such a body."""
    with _lock:
        if not _callers:
            _undo.pop_all()  # what a command changed in this process is there to stay
            _keep_list(sys.path)
            _keep_list(_added_to_path)
            # A library that logs before logging is set up gives the root logger a handler.
            _keep_list(logging.getLogger().handlers)
        _callers.append(object())
    try:
        yield
    finally:
        with _lock:
            _callers.pop()
            if not _callers:
                _undo.close()


def _keep_list(values: list[Any]) -> None:
    _undo.callback(values.__setitem__, slice(None), list(values))


# Python


def collect_garbage_rarely() -> None:
    """Importing, tracing and tracking make many objects that last.

    At the default threshold of 700, a fifth of their time goes into looking for garbage.
    """
    _undo.callback(gc.set_threshold, *gc.get_threshold())
    gc.set_threshold(50_000)


def _print_in_utf8() -> None:
    """Configs and records are UTF-8, and may hold text that the locale's encoding lacks."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="surrogateescape")


def discard_output() -> None:
    """For a worker whose libraries could print credentials."""
    with Path(os.devnull).open("wb") as nowhere:
        for stream in (sys.stdout, sys.stderr):
            os.dup2(nowhere.fileno(), stream.fileno())


def import_from_working_folder() -> None:
    """Users name their modules from there, and their functions may import more when called."""
    if _added_to_path and (earlier := _added_to_path.pop()) in sys.path:
        sys.path.remove(earlier)
    _added_to_path.append(str(Path.cwd()))
    sys.path.insert(0, _added_to_path[0])
    importlib.invalidate_caches()


def import_as_elsewhere(search_path: Iterable[str], finder: Any) -> None:
    """A worker finds modules where its run does, and the user's own as the run sent them."""
    sys.path[:] = dict.fromkeys([*search_path, *sys.path])
    sys.meta_path.insert(0, finder)


@contextlib.contextmanager
def writing_no_bytecode() -> Iterator[None]:
    """Cached bytecode hides an edit that keeps the file's size and falls in the same second."""
    before, sys.dont_write_bytecode = sys.dont_write_bytecode, True
    try:
        yield
    finally:
        sys.dont_write_bytecode = before


# Logging


class _Console(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        prefix = "warning: " if record.levelno >= logging.WARNING else ""
        # Looked up on each call, because the progress bar and notebooks swap the stream.
        print(prefix + self.format(record), file=sys.stderr, flush=True)


def show_log(handler: logging.Handler | None = None) -> None:
    """People see progress on standard error, unless evosweep's logger has a handler already."""
    logger = logging.getLogger("evosweep")
    if not logger.handlers:
        _keep_list(logger.handlers)
        _undo.callback(logger.setLevel, logger.level)
        _undo.callback(setattr, logger, "propagate", logger.propagate)
        logger.addHandler(handler or _Console())
        logger.setLevel(logging.INFO)
        logger.propagate = False


def silence_log(name: str) -> None:
    """For a library whose log could quote credentials."""
    logger = logging.getLogger(name)
    _undo.callback(logger.setLevel, logger.level)
    logger.setLevel(logging.CRITICAL)


@contextlib.contextmanager
def ignoring_log(logger: str, text: str) -> Iterator[None]:
    """Drops a library's messages that hold the text, where they only repeat an exception."""

    def is_wanted(record: logging.LogRecord) -> bool:
        return text not in str(record.msg)

    logging.getLogger(logger).addFilter(is_wanted)
    try:
        yield
    finally:
        logging.getLogger(logger).removeFilter(is_wanted)


@contextlib.contextmanager
def ignoring_late_results() -> Iterator[None]:
    """After one write of a checkpoint has failed, the others report to an event loop that is gone.

    Python prints a traceback for each, whenever it comes. So after a failure, the silence lasts.
    """

    def hook(unraisable: Any) -> None:
        if str(unraisable.exc_value) != "Event loop is closed":
            usual(unraisable)

    usual, sys.unraisablehook = sys.unraisablehook, hook
    try:
        yield
    except BaseException:
        _undo.callback(setattr, sys, "unraisablehook", usual)
        _undo.enter_context(ignoring_log("asyncio", "exception was never retrieved"))
        raise
    sys.unraisablehook = usual


# Signals


def handle_signals(handlers: Mapping[int, Any]) -> dict[int, Any]:
    """A run puts signals off until it has a checkpoint. Returns the handlers that they had."""
    before = {number: signal.signal(number, handler) for number, handler in handlers.items()}
    return {number: signal.SIG_DFL if old is None else old for number, old in before.items()}


def outlast_signals(*numbers: int) -> None:
    """A worker leaves these to its run. Its own children must still end by them, as usual.

    So they are handled and not ignored, which a new program would inherit.
    """
    before = handle_signals(dict.fromkeys(numbers, lambda number, frame: None))
    os.register_at_fork(after_in_child=lambda: handle_signals(before))


@contextlib.contextmanager
def watching_signals(watch: Callable[[Iterable[int]], None]) -> Iterator[None]:
    """Gives a thread each signal's number, since Python runs no handler while XLA is at work."""

    def read() -> None:
        with os.fdopen(read_end, "rb", buffering=0) as pipe:
            watch(number for some in iter(lambda: pipe.read(64), b"") for number in some)

    read_end, write_end = os.pipe()
    os.set_blocking(write_end, False)
    threading.Thread(target=read, daemon=True).start()
    before = signal.set_wakeup_fd(write_end)
    try:
        yield
    finally:
        signal.set_wakeup_fd(before)
        os.close(write_end)


# JAX


def set_jax_option(name: str, value: Any) -> None:
    """For what JAX takes in no other way. The caller says why."""
    import jax

    if (before := jax.config.values[name]) != value:
        _undo.callback(jax.config.update, name, before)
        jax.config.update(name, value)


def cache_compiled_code(folder: str | None) -> None:
    """In that folder, or nowhere (`engine/cache.py`)."""
    import jax
    from jax.experimental.compilation_cache.compilation_cache import reset_cache

    set_jax_option("jax_persistent_cache_min_compile_time_secs", 0.1)
    name, value = (
        ("compilation_cache_dir", folder) if folder else ("enable_compilation_cache", False)
    )
    if jax.config.values[f"jax_{name}"] != value:
        _undo.callback(reset_cache)
        set_jax_option(f"jax_{name}", value)
        reset_cache()  # JAX looks at its options only once


def start_jax(cpu_devices: int | None) -> None:
    """Members are shared out over devices, so each core has to be one.

    A device may wait long for a slow member on another, and XLA would abort the process after a
    minute of that. This alone cannot be taken back, and it does nothing once JAX has computed
    anything. It goes by XLA's flags, because JAX's own option could never be set back.
    """
    import jax

    waits = (f"--xla_cpu_collective_call_{x}_timeout_seconds={_MONTH}" for x in _WAITS)
    count = [f"--xla_force_host_platform_device_count={cpu_devices}"] if cpu_devices else []
    # Of two alike, the later one holds.
    with variables(XLA_FLAGS=" ".join([*waits, *count, os.environ.get("XLA_FLAGS", "")]).strip()):
        jax.devices()


def amend_import(module: str, name: str, **attributes: Any) -> None:
    """Mends a suite's module, if that is loaded, by what it alone sees of a library it imports."""
    if module in sys.modules:
        own = vars(sys.modules[module])
        own[name] = types.SimpleNamespace(**vars(own[name]) | attributes)


def add_cpu_call(primitive: Any, rule: Callable[..., Any], handler: Any) -> None:
    """A primitive of evosweep's own, and the C function of its name (`simulators/callback.py`).

    They stay, since no other code knows them.
    """
    import jax
    from jax.interpreters import mlir

    mlir.register_lowering(primitive, rule, platform="cpu")
    jax.ffi.register_ffi_target(primitive.name, jax.ffi.pycapsule(handler), platform="cpu")


def replace_cpu_lowering(primitive: Any, make_rule: Callable[[Any], Any]) -> None:
    """Batched factorizations can hang a CPU (`engine/lapack.py`). The usual rule is passed in.

    JAX has no public way to look that rule up, so this reads two of its private tables.
    """
    from jax.interpreters import mlir

    rules = mlir._platform_specific_lowerings["cpu"]
    usual = rules.get(primitive) or mlir._lowerings[primitive]
    if not hasattr(usual.rule, "from_evosweep"):
        if primitive in rules:
            _undo.callback(rules.__setitem__, primitive, usual)
        else:
            _undo.callback(rules.pop, primitive)
        rule = make_rule(usual.rule)
        rule.from_evosweep = True
        mlir.register_lowering(primitive, rule, platform="cpu")


# The environment


@contextlib.contextmanager
def variables(**values: str | None) -> Iterator[None]:
    """Sets environment variables for a while, or with `None` unsets them.

    Some libraries take settings in no other way.
    """

    def assign(values: Mapping[str, str | None]) -> None:
        for name, value in values.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value

    before = {name: os.environ.get(name) for name in values}
    assign(values)
    try:
        yield
    finally:
        assign(before)


def default_variables(**values: str) -> None:
    """Sets those that the user has not, for a library that reads them when it starts."""
    for name in values.keys() - os.environ.keys():
        _undo.callback(os.environ.pop, name, None)
        os.environ[name] = values[name]


def confine(cores: Iterable[int]) -> None:
    """Jobs that share a machine keep to their parts of it, or JAX would take all for each."""
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, cores)


def limit_gpu_memory(fraction: float) -> None:
    """For jobs that share a GPU. The user's own limit holds, under either of its two names."""
    if not os.environ.get("XLA_PYTHON_CLIENT_MEM_FRACTION"):  # jaxlib refuses both at once
        default_variables(XLA_CLIENT_MEM_FRACTION=f"{fraction:.3g}")


def take_gpu_memory_as_needed() -> None:
    """For a command that trains nothing. JAX would take 75% at once, perhaps beside a run."""
    default_variables(XLA_PYTHON_CLIENT_PREALLOCATE="false")
