"""Training from Python."""

import re
from collections.abc import Sequence

from evosweep.config.compose import compose
from evosweep.core.errors import InputError
from evosweep.record.reader import Run
from evosweep.run.console import log_to_console


def train(overrides: Sequence[str] = ()) -> Run:
    """Does what `evosweep train` does with these overrides, and returns the finished run.

    Raises:
        InputError: If the config is wrong. Nothing has been written then.
        RunError: If training failed. The record is kept.
    """
    if isinstance(overrides, str):
        raise InputError(f"overrides: expected a list of strings, such as {overrides.split()}.")
    for text in overrides:
        if re.match(r"-|\+*(cluster|sweeper)=", text):
            raise InputError(f"{text}: sweeps and launchers need the command, evosweep train.")
    log_to_console()
    composed = compose(overrides)

    from evosweep.run.training import train_run  # loads JAX, so only once the overrides parse

    return train_run(composed)
