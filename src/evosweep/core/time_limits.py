"""How long an episode may last: what an environment declares, or else a cap."""

import numbers
from collections.abc import Iterable, Mapping
from typing import Any

CAP = 100_000
"""The steps after which an episode without a limit is given up. In scoring that is an error."""

NAMES = (
    "max_steps_in_episode",
    "max_episode_steps",
    "max_episode_length",
    "max_episode_len",
    "max_episode_timesteps",
    "max_timesteps",
    "max_time_steps",
    "max_steps",
    "episode_limit",
    "step_limit",
    "max_num_frames_per_episode",  # Atari's. A step takes at least a frame.
)
VAGUE_NAMES = ("episode_length", "time_limit", "horizon")
"""They may also mean a count so far, seconds, or how far a forecast reaches."""


def declared(holders: Iterable[Any], names: Iterable[str] = NAMES + VAGUE_NAMES) -> dict[str, int]:
    """The limits among some objects' attributes or dictionaries' entries, the plainest first."""
    holders, found = list(holders), dict[str, int]()
    for name in names:
        for holder in holders:
            value = holder.get(name) if isinstance(holder, Mapping) else getattr(holder, name, None)
            if _is_count(value, may_be_float=name not in VAGUE_NAMES):
                found.setdefault(name, int(value))  # type: ignore[arg-type]
    return found


def _is_count(value: Any, may_be_float: bool) -> bool:
    if getattr(value, "shape", None) == ():
        value = value.item()
    kind = numbers.Real if may_be_float else numbers.Integral
    is_number = isinstance(value, kind) and not isinstance(value, bool)
    return is_number and 0 < value < 2**31 - 1 and value % 1 == 0
