"""What a run wants of its task. Three numbers are kept apart, so that no member can look better by
giving itself a larger reward.

- The training reward gives the gradients: a weighted sum of the task's reward and of its metrics.
- Fitness selects: one metric of the scoring episodes, or its negative.
- The return is the task's own reward, whatever the weights. It is the default fitness.
"""

from collections.abc import Collection
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from evosweep.core.arguments import Arguments
from evosweep.core.constraints import Limit
from evosweep.core.game import LeagueSettings
from evosweep.core.metrics import RETURN, as_key, spelled_as_in
from evosweep.core.settings import Number, Settings
from evosweep.core.variation import Range

WEIGHT = "reward."
"""Begins the name of a hyperparameter that weighs a term of the training reward."""

TASK_WEIGHT = WEIGHT + "task"

Reduction = Literal["sum", "mean", "last", "max"]
Actions = Literal["greedy", "sampled"]
Signed = Annotated[str, Field(pattern=r"^-?[^-]")]
"""`return` or a metric, with a `-` before it if less is better."""


def _check_competing(given: Any) -> Any:
    names = [as_key(str(x).removeprefix("-")) for x in given] if isinstance(given, list) else []
    if given not in ("auto", []) and not len(names) == len(set(names)) > 1:
        raise ValueError("expected two or more different metrics, as in [return,-energy]")
    return given


class Scoring(Settings):
    actions: Actions = "greedy"
    params: Arguments = Arguments()
    randomize: bool = True


class Goal(Settings):
    """Attributes:
    fitness: What members are selected on.
    constraints: Limits on the means of metrics. Keeping them counts for more than any fitness.
    pareto: The metrics that compete, for which the undominated policies are kept.
    metrics: How a metric's steps make its value for an episode, if not by their sum.
    reward: The weights that are not searched.
    randomize: The task's parameters that each episode draws anew.
    """

    fitness: Signed = RETURN
    constraints: dict[str, Limit] = {}  # noqa: RUF012
    pareto: Annotated[list[Signed] | Literal["auto"], BeforeValidator(_check_competing)] = "auto"
    metrics: dict[str, Reduction] = {}  # noqa: RUF012
    reward: dict[str, Number] = {}  # noqa: RUF012
    randomize: dict[str, Range] = {}  # noqa: RUF012
    scoring: Scoring = Scoring()
    league: LeagueSettings = LeagueSettings()

    @property
    def named(self) -> dict[str, str]:
        """All that scoring has to measure, by the config's key that names each."""
        competing = [] if self.pareto == "auto" else self.pareto
        return {
            "fitness": self.fitness,
            **{f"constraints.{name}": name for name in self.constraints},
            **{f"pareto[{index}]": name for index, name in enumerate(competing)},
        }

    def fitness_among(self, metrics: Collection[str], of_score: bool = False) -> str:
        """As these metrics spell it. Raises `InputError` if they lack any that is `named`."""
        found = {key: spelled_as_in(metrics, x, key, of_score) for key, x in self.named.items()}
        return found["fitness"]


def config_key(hyperparameter: str) -> str:
    """The key that fixes a hyperparameter."""
    return hyperparameter if hyperparameter.startswith(WEIGHT) else f"learner.{hyperparameter}"
