"""The scheduler protocol. Schedulers run on the host, in NumPy, and never see learner state."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from evosweep.core.settings import section
from evosweep.core.space import Space

SchedulerState = dict[str, np.ndarray]
"""Arrays by name. They are saved in checkpoints."""

NEW = -1
"""As a parent: the member starts from new weights."""

SPENT, COST, TRAINED = "spent", "cost", "trained"
"""Put into the state of a scheduler that follows the budget, before each update: the share of the
budget that is spent, the least share that one member takes for a generation, and, if the learner
reports it, the members' fitness in their training episodes."""

UNTRAINED = "untrained"
"""In a scheduler's state, the first generation's fitness. A fork fills it in from the record."""

VIOLATION = "violation"
"""Put into the state before each update, if the run has constraints: that of each member."""


def follows_budget(config: Mapping[str, Any]) -> bool:
    """Whether the scheduler starts small, and decides by the budget how many members to use."""
    return bool(section(config, "scheduler").get("name") == "branching")


class Decision(NamedTuple):
    """What each member starts the next generation with.

    It has a row for each of them. Those may be more or fewer than before, up to `population`.

    Attributes:
        parent: For each member, the one whose learner state it takes. A survivor names its own
            row, and -1 gives new weights.
        hp_parent: The one whose hyperparameters its own come from. This is only recorded.
        points: Its hyperparameters, as a row of numbers from 0 to 1, one for each searched name
            in alphabetical order. 0 is the low end of that name's range and 1 the high end.
        reason: Why the population grows or shrinks, for the record and the run's page.

    Examples:
        Member 2 takes the state and the hyperparameters of member 0, and the others go on:

        >>> points = np.array([[0.1], [0.5], [0.9]])
        >>> evosweep.Decision.unchanged(points).inherit([2], [0], points[[0]]).parent
        array([0, 1, 0])
    """

    parent: np.ndarray
    hp_parent: np.ndarray
    points: np.ndarray
    reason: str = ""

    @classmethod
    def unchanged(cls, points: np.ndarray) -> "Decision":
        """Makes the decision in which every member keeps its own state.

        Args:
            points: A row for each member.

        Returns:
            That decision, with a copy of the points.

        Examples:
            >>> evosweep.Decision.unchanged(np.zeros((3, 1))).parent
            array([0, 1, 2])
        """
        return cls(np.arange(len(points)), np.arange(len(points)), points.copy())

    def inherit(self, members: Any, parents: Any, points: ArrayLike) -> "Decision":
        """Adds inheritances to a decision.

        Args:
            members: The index of an heir, or several.
            parents: Whose state each of them takes.
            points: The row at which each goes on.

        Returns:
            A changed copy.

        Examples:
            >>> evosweep.Decision.unchanged(np.zeros((3, 1))).inherit(0, 2, [0.5]).parent
            array([2, 1, 2])
        """
        changed = Decision(
            self.parent.copy(), self.hp_parent.copy(), self.points.copy(), self.reason
        )
        changed.parent[members] = changed.hp_parent[members] = parents
        changed.points[members] = points
        return changed

    def select(self, rows: Any, reason: str = "") -> "Decision":
        """Changes the size of the population.

        Args:
            rows: Those that go on. One that is named again gets a clone.
            reason: Why, for the record and the run's page.

        Returns:
            A decision with those rows.

        Examples:
            Of four members, only two go on:

            >>> evosweep.Decision.unchanged(np.zeros((4, 1))).select([3, 1], "the best half").parent
            array([3, 1])
        """
        return Decision(self.parent[rows], self.hp_parent[rows], self.points[rows], reason)


def survivors(parent: np.ndarray, before: int) -> np.ndarray:
    """Which rows go on as the member that they were, in a population that had `before` of them.

    Where the size changes, rows move. A member then goes on in the first one that names it.
    """
    rows = np.arange(len(parent))
    if len(parent) == before:
        return np.asarray(parent == rows)
    return np.asarray(np.isin(rows, np.unique(parent, return_index=True)[1]) & (parent != NEW))


def next_ids(ids: np.ndarray, parent: np.ndarray) -> np.ndarray:
    """The rows' ids in the record. Survivors keep theirs, and others get the lowest free ones."""
    if len(parent) == len(ids):
        return ids
    goes_on, new = survivors(parent, len(ids)), ids[parent]
    new[~goes_on] = np.setdiff1d(np.arange(len(parent)), new[goes_on])[: (~goes_on).sum()]
    return np.asarray(new)


def no_op(
    rng: np.random.Generator,
    state: SchedulerState,
    points: np.ndarray,
    fitness: np.ndarray,
    generation: int,
) -> tuple[SchedulerState, Decision]:
    """The update that changes nothing."""
    return state, Decision.unchanged(points)


Update = Callable[
    [np.random.Generator, SchedulerState, np.ndarray, np.ndarray, int],
    tuple[SchedulerState, Decision],
]


@dataclass(frozen=True)
class Scheduler:
    """Decides who inherits from whom, with which hyperparameters. It runs on the host, in NumPy.

    Draw random numbers only from `rng`, and keep what has to be remembered in `state`, a
    dictionary of numbers and arrays. Then a resumed run makes the same decisions.

    Attributes:
        space: What the points mean. With `scheduler=custom` it defaults to the run's search space.
        init: `(rng, members) -> state, points`. By default the state is empty and the points are
            uniformly random.
        update: `(rng, state, points, fitness, generation) -> state, Decision`, called after
            `generation` (from 1) was scored. At least one fitness is finite. That of a member
            which breaks a constraint has been lowered below those of all that keep them.
        warm_up: Called in place of `update` after a warm-up generation. By default it does nothing.
        per_episode: Whether `fitness` has a row for each member and a column for each episode, in
            place of the rows' means. All members have played the same episodes.

    Examples:
        The worst member takes the state of the best, with slightly different hyperparameters:

        >>> def update(rng, state, points, fitness, generation):
        ...     worst, best = np.nan_to_num(fitness, nan=-np.inf).argsort()[[0, -1]]
        ...     near = np.clip(rng.normal(points[best], 0.1), 0, 1)
        ...     return state, evosweep.Decision.unchanged(points).inherit(worst, best, near)
        >>> scheduler = evosweep.Scheduler(update=update)
    """

    space: Space = field(default_factory=dict)
    init: Callable[[np.random.Generator, int], tuple[SchedulerState, np.ndarray]] | None = None
    update: Update = no_op
    warm_up: Update = no_op
    per_episode: bool = False


def draw_uniformly(
    space: Space, rng: np.random.Generator, members: int
) -> tuple[SchedulerState, np.ndarray]:
    """The `init` of a scheduler without state. With one seed, all start from the same points."""
    return {}, rng.uniform(size=(members, len(space)))


def first_points(
    scheduler: Scheduler, rng: np.random.Generator, members: int
) -> tuple[SchedulerState, np.ndarray]:
    if scheduler.init is None:
        return draw_uniformly(scheduler.space, rng, members)
    return scheduler.init(rng, members)


def stratified(rng: np.random.Generator, uniform: np.ndarray) -> np.ndarray:
    """A Latin hypercube from uniform points: n of them take one from each nth of every range."""
    return np.asarray((rng.permuted(np.indices(uniform.shape)[0], axis=0) + uniform) / len(uniform))


def spread_out(scheduler: Scheduler, defaults: Mapping[str, Any], grows: bool) -> Scheduler:
    """Starts member 0 as near to the defaults as the space allows, and spreads the others out.

    A member that stays alone keeps its random draw, as one of a search over seeds.
    """
    usual = np.array([dim.encode(defaults[name]) for name, dim in scheduler.space.items()], float)

    def init(rng: np.random.Generator, members: int) -> tuple[SchedulerState, np.ndarray]:
        state, points = first_points(scheduler, rng, members)
        if len(points) > 1 or grows:
            first = np.where(np.isnan(usual), points[0], usual)
            points = np.vstack([first, stratified(rng, points[1:])])
        return state, points

    return replace(scheduler, init=init)
