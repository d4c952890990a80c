"""What a run wants of its task. Three numbers are kept apart, so that no member can look better by
giving itself a larger reward.

- The training reward gives the gradients: a weighted sum of the task's reward and of its metrics.
- Fitness selects: one metric of the scoring episodes, or its negative.
- The return is the task's own reward, whatever the weights. It is the default fitness.
"""

import re
from collections.abc import Collection
from typing import Annotated, Literal

from pydantic import Field

from evosweep.core.arguments import Arguments
from evosweep.core.errors import InputError
from evosweep.core.settings import Number, Settings
from evosweep.core.variation import Range

RETURN = "return"
WEIGHT = "reward."
"""Begins the name of a hyperparameter that weighs a term of the training reward."""

TASK_WEIGHT = WEIGHT + "task"

Reduction = Literal["sum", "mean", "last", "max"]
Actions = Literal["greedy", "sampled"]


class Scoring(Settings):
    actions: Actions = "greedy"
    params: Arguments = Arguments()
    randomize: bool = True


class Goal(Settings):
    """Attributes:
    fitness: `return` or a metric, with a `-` before it if less is better.
    metrics: How a metric's steps make its value for an episode, if not by their sum.
    reward: The weights that are not searched.
    randomize: The task's parameters that each episode draws anew.
    """

    fitness: Annotated[str, Field(pattern=r"^-?[^-]")] = RETURN
    metrics: dict[str, Reduction] = {}  # noqa: RUF012
    reward: dict[str, Number] = {}  # noqa: RUF012
    randomize: dict[str, Range] = {}  # noqa: RUF012
    scoring: Scoring = Scoring()


def as_key(metric: str) -> str:
    """A metric's name as a config key can spell it: `reward/upright` is `reward_upright`."""
    return re.sub(r"\W", "_", metric, flags=re.ASCII)


def find_metric(name: str, known: Collection[str], key: str, *others: str) -> str:
    """The task's own spelling of a metric that the config names.

    Args:
        others: What else that key may name, for the message.
    """
    found = [name] if name in known else [x for x in known if as_key(x) == as_key(name)]
    if len(found) > 1:
        raise InputError(f"{key}: '{name}' could mean {' or '.join(found)}. Rename one of them.")
    if not found:
        listed = f" Choose from: {', '.join([*others, *sorted(known)])}." if known or others else ""
        advice = "" if known else " An environment gives its metrics as Step(…, info={…})."
        raise InputError(f"{key}: the environment has no metric '{name}'.{listed}{advice}")
    return found[0]


def config_key(hyperparameter: str) -> str:
    """The key that fixes a hyperparameter."""
    return hyperparameter if hyperparameter.startswith(WEIGHT) else f"learner.{hyperparameter}"
