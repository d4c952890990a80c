"""One run in several processes. Each runs the same loop, and the first keeps the record.

With one process, nothing here communicates.
"""

import contextlib
import ipaddress
import logging
import os
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np
from jax.experimental import multihost_utils

from evosweep import process
from evosweep.core.errors import InputError, RunError
from evosweep.engine import slurm

logger = logging.getLogger(__name__)

PATIENCE_SECONDS = 30
"""How long a process may be silent, or late in leaving, before JAX ends the others."""

_JOINING_SECONDS = 300
_ADDRESS, _COUNT, _INDEX = "JAX_COORDINATOR_ADDRESS", "JAX_NUM_PROCESSES", "JAX_PROCESS_ID"


def wanted() -> int:
    """How many processes the environment asks for: as configured, or as `srun` started."""
    if _COUNT not in os.environ and slurm.is_task():
        return _number(slurm.TASKS, least=1)
    return _number(_COUNT, least=1) if os.environ.keys() & {_ADDRESS, _COUNT} else 1


def join() -> None:
    """Waits for the run's other processes, if it has any. Call it before JAX computes anything."""
    count = wanted()
    if count == 1 or jax.distributed.is_initialized():
        return
    if _COUNT in os.environ:
        found = _configured(count)
        awaited = f"processes to meet at {os.environ[_ADDRESS]}, as {_COUNT} asks"
    else:
        found = _from_slurm(count)
        awaited = f"tasks of this Slurm step to run this command. To train alone, set {_COUNT}=1"
    logger.info("Waiting up to %d s for all %d %s.", _JOINING_SECONDS, count, awaited)
    # It would take SIGTERM for itself.
    process.set_jax_option("jax_enable_preemption_service", False)
    jax.distributed.initialize(
        **found,
        initialization_timeout=_JOINING_SECONDS,
        heartbeat_timeout_seconds=PATIENCE_SECONDS,
        shutdown_timeout_seconds=PATIENCE_SECONDS,
    )


def count() -> int:
    """Unlike `jax.process_count`, this does not start JAX's back end."""
    return wanted() if jax.distributed.is_initialized() else 1


def is_first() -> bool:
    return jax.process_index() == 0


def gather(*values: int) -> np.ndarray:
    """Every process's values, as `[processes, values]`. It returns once all have called it."""
    own = np.array(values, np.int32)
    return own[None] if jax.process_count() == 1 else multihost_utils.process_allgather(own)


def of_first(value: float) -> float:
    """The first process's value, to the last bit."""
    halves = np.array([value], np.float64).view(np.int32)
    return float(np.array(gather(*halves)[0]).view(np.float64)[0])


def wait_for_all() -> None:
    gather(0)


@contextlib.contextmanager
def together() -> Iterator[None]:
    """If the body fails in one process it fails in all, and none is left waiting."""
    try:
        yield
    except Exception:
        gather(True)
        raise
    failed = gather(False)
    if failed.any():
        raise RunError(f"process {failed.argmax()} could not start the run. Its output says why.")


@contextlib.contextmanager
def noticing_loss() -> Iterator[None]:
    """Names the cause when an exchange between CPUs breaks off. On GPUs the heartbeat tells."""
    try:
        yield
    except Exception as error:  # the same failure comes as several types, from JAX and Orbax
        if "gloo" not in str(error).lower():
            raise
        raise RunError(
            f"process {jax.process_index()} lost contact with another process of this run, whose "
            f"own output may say why. The same command resumes from the last checkpoint."
        ) from None


def _from_slurm(count: int) -> dict[str, Any]:
    # Left alone, JAX takes the GPU with the task's number, whichever ones the task sees.
    own = None if os.environ.get("JAX_LOCAL_DEVICE_IDS") else slurm.own_gpus()
    return {"cluster_detection_method": "slurm", "num_processes": count, "local_device_ids": own}


def _configured(count: int) -> dict[str, Any]:
    address, index = os.environ.get(_ADDRESS, ""), _number(_INDEX, least=0)
    if index >= count:
        raise InputError(f"{_INDEX}: expected less than {_COUNT}={count}, got {index}.")
    host, _, port = address.rpartition(":")
    if not (host and port.isdecimal() and 0 < int(port) < 2**16):
        raise InputError(f"{_ADDRESS}: expected host:port of process 0, got {address!r}.")
    return {
        "coordinator_address": address,
        # Left alone, JAX listens on every interface even then.
        "coordinator_bind_address": address if _is_loopback(host) else None,
        "num_processes": count,
        "process_id": index,
        "cluster_detection_method": "deactivate",
    }


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return host == "localhost"


def _number(name: str, least: int) -> int:
    text = os.environ.get(name, "").strip()
    if not text.isdecimal() or int(text) < least:
        raise InputError(f"{name}: expected a whole number of at least {least}, got {text!r}.")
    return int(text)
