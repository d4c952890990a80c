"""The protocol of a game, and the settings of a league."""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass, replace
from typing import TYPE_CHECKING, Annotated, Any

from numpy.typing import ArrayLike
from pydantic import Field

from evosweep.core.env import Space
from evosweep.core.metrics import RETURN
from evosweep.core.settings import Count, Settings

if TYPE_CHECKING:
    from evosweep.core.step import Step

RATING = "rating"
"""The fitness of a member of a league."""

RANDOM = "random"
"""The player that takes any legal action. Its rating is 0."""

OPPONENTS = "opponents"
"""Beside a member's hyperparameters: a row for each opponent that it trains against."""

LEAD = "lead"
"""The metric by which a seat's reward exceeds the mean of the others'."""


@dataclass(frozen=True)
class Game:
    """An environment with several seats, as pure functions. All seats have the same spaces.

    A step's reward has an entry for each seat. Where all move at once, so have the observations and
    the actions. Where they move in turn, those are of the seat that is to move. Legal actions are
    given as in any environment, by the part `action_mask` of the observation.

    Attributes:
        reset: `key -> state, obs`.
        step: `(key, state, action) -> state, Step`.
        observation_space: That of one seat.
        action_space: Likewise.
        seats: How many there are.
        max_steps: The game is truncated after this many calls of `step`.
        to_move: `state -> seat`, counted from 0, if seats move in turn.
        cooperative: Whether all seats are one team. Otherwise each plays for itself.
        hidden_information: Whether a rival knows what another does not, so that good play is
            random. That always holds for rivals that move at once.
        render: As for `Env`.

    Examples:
        Take one or two sticks. Whoever takes the last one wins:

        >>> def step(key, state, action):
        ...     sticks, seat = state[0] - 1 - action, state[1]
        ...     reward = jnp.where(jnp.arange(2) == seat, 1.0, -1.0) * (sticks <= 0)
        ...     return (sticks, 1 - seat), evosweep.Step(sticks.clip(0), reward, sticks <= 0)
        >>> spaces = evosweep.Discrete(8), evosweep.Discrete(2)
        >>> start = lambda key: ((7, 0), 7)
        >>> nim = evosweep.Game(start, step, *spaces, 2, 7, to_move=lambda state: state[1])
    """

    reset: Callable[[Any], tuple[Any, Any]]
    step: Callable[[Any, Any, Any], tuple[Any, "Step"]]
    observation_space: Space
    action_space: Space
    seats: int
    max_steps: int
    _: KW_ONLY
    to_move: Callable[[Any], Any] | None = None
    cooperative: bool = False
    hidden_information: bool = False
    render: Callable[[Any], ArrayLike] | None = None

    @property
    def needs_mixed_play(self) -> bool:
        return not self.cooperative and (self.hidden_information or self.to_move is None)


def scored_by(fitness: str) -> str:
    """What a champion's score is. A rating means nothing outside its run, so that is the return."""
    return RETURN if fitness == RATING else fitness


class GameSettings(Settings):
    """The keys of the `env` section for a game that does not say all about itself."""

    cooperative: bool | None = None
    hidden_information: bool | None = None
    global_state: bool = False

    def applied_to(self, game: Game) -> Game:
        given = self.model_dump(include={"cooperative", "hidden_information"}, exclude_none=True)
        return replace(game, **given)


class LeagueSettings(Settings):
    archive: Annotated[Count, Field(le=256)] = 16
    games: Annotated[Count, Field(le=2**16)] = 32
    opponents: tuple[Annotated[str, Field(min_length=1)], ...] = ()
