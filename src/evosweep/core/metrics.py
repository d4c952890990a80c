"""The names of a task's metrics, and finding the one that a config means."""

import re
from collections.abc import Collection, Iterable, Mapping
from typing import TypeVar

from evosweep.core.errors import InputError

T = TypeVar("T")

RETURN = "return"

OBJECTIVE = "objective_"
"""With a number from 0, the metric that holds one part of a vector reward."""


def objectives(reward: Iterable[T]) -> dict[str, T]:
    """The parts of a vector reward, as metrics."""
    return {f"{OBJECTIVE}{index}": part for index, part in enumerate(reward)}


def as_key(metric: str) -> str:
    """A metric's name as a config key can spell it: `reward/upright` is `reward_upright`."""
    return re.sub(r"\W", "_", metric, flags=re.ASCII)


def by_key(metrics: Mapping[str, T]) -> dict[str, T]:
    return {as_key(name): value for name, value in metrics.items()}


def find_metric(
    name: str, known: Collection[str], key: str, *others: str, of_score: bool = False
) -> str:
    """The task's own spelling of a metric that the config names.

    Args:
        others: What else that key may name, for the message.
        of_score: Whether they come from the `score` of the user's learner, not an environment.
    """
    found = [name] if name in known else [x for x in known if as_key(x) == as_key(name)]
    if len(found) > 1:
        raise InputError(f"{key}: '{name}' could mean {' or '.join(found)}. Rename one of them.")
    if not found:
        listed = f" Choose from: {', '.join([*others, *sorted(known)])}." if known or others else ""
        source = "the environment"
        advice = " An environment gives its metrics as Step(…, info={…})."
        if of_score:
            source, advice = "the learner's score", " To name metrics, return a dictionary."
        raise InputError(f"{key}: {source} has no metric '{name}'.{listed}{advice * (not known)}")
    return found[0]


def spelled_as_in(known: Collection[str], signed: str, key: str, of_score: bool = False) -> str:
    """The return or a metric, with any sign, as the task spells it. An error names the key."""
    name = signed.removeprefix("-")
    if name == RETURN:
        return signed
    return signed.removesuffix(name) + find_metric(name, known, key, RETURN, of_score=of_score)
