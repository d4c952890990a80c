"""Limits on sizes, far above real use, so that a slip of the finger cannot exhaust the memory."""

from typing import Annotated

from pydantic import Field

from evosweep.core.errors import InputError
from evosweep.core.settings import Count

MAX_LAYERS = 256
MAX_WIDTH = 2**16  # of a layer, or of a memory
MAX_WEIGHTS = 10**8  # of one network
MAX_BATCH_SIZE = 2**18  # also of environments
MAX_TRANSITIONS = 2**24  # that one member collects in a step, or that prefill a buffer
MAX_PASSED_TRANSITIONS = 2**28  # that a step goes over: PPO's epochs, or candidates' episodes

Layers = Annotated[tuple[Annotated[Count, Field(le=MAX_WIDTH)], ...], Field(max_length=MAX_LAYERS)]
BatchSize = Annotated[Count, Field(le=MAX_BATCH_SIZE)]


def check_size(what: str, size: int, limit: int) -> None:
    """For a size that several settings make together."""
    if size > limit:
        raise InputError(f"{what} is {size:,}, and the limit is {limit:,}.")
