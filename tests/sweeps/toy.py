"""An environment that compiles quickly, and misbehaves on request."""

import ctypes
import json
import os
import signal
import sys
import time
import traceback
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np

from evosweep import Box, Env, Step

LENGTH = 5


def make(fault: str = "none") -> Env:
    def reset(key):
        place = jax.random.uniform(key, (2,), minval=-1, maxval=1)
        return place, place

    def step(key, place, action):
        if fault == "raise_at_once" or (fault == "raise" and _is_training()):
            raise ZeroDivisionError("the toy\nis broken")
        if fault == "exit" and _is_training():
            sys.exit("the toy gave up")
        if fault == "die" and _is_training():
            os.kill(os.getpid(), signal.SIGKILL)
        if fault == "stall":
            jax.debug.callback(_stall)
        if fault == "spin" and _is_training():
            place = _spin(place)
        if fault == "deadlock" and _is_training():
            _deadlock()
        if fault == "dawdle":
            jax.debug.callback(_dawdle)
        if fault == "tell" and _is_training():
            seen = f"{sorted(os.sched_getaffinity(0))} {jax.device_count()}"
            Path(f"cores-{os.getpid()}").write_text(seen)
        if fault == "variables" and _is_training():
            seen = {**os.environ, "x64": jax.config.jax_enable_x64}
            Path("variables.json").write_text(json.dumps(seen))
        place = place + 0.2 * action
        reward = -jnp.square(place).sum() * (jnp.nan if fault == "diverge" else 1)
        info = {"cost": -reward} if fault == "costs" else {}
        return place, Step(place, reward, terminated=False, info=info)

    return Env(reset, step, Box(-2, 2, (2,)), Box(-1, 1, (2,)), max_steps=LENGTH)


def _is_training():
    """The checks that come before a sweep's first job trace `step` too."""
    return any(frame.filename.endswith("engine/loop.py") for frame in traceback.extract_stack())


def _stall():
    Path("stalled").touch()
    time.sleep(600)


def _spin(place):
    """Compiled code that never ends, and begins once it has said so."""

    def announce():
        Path("stalled").touch()
        return np.True_

    forever = jax.pure_callback(announce, jax.ShapeDtypeStruct((), bool))
    return jax.lax.while_loop(lambda _: forever, jnp.cos, place)


def _deadlock():
    """A library call in the main thread, which returns for no signal."""
    lock = ctypes.CDLL(None).pthread_mutex_lock
    lock(mutex := ctypes.create_string_buffer(64))
    Path("stalled").touch()
    lock(mutex)


def _dawdle():
    """Slow in a Slurm job's first life, with the same results."""
    if "SLURM_JOB_ID" in os.environ and "SLURM_RESTART_COUNT" not in os.environ:
        time.sleep(0.1)
