"""One module per kind of learner, found by the config's `learner.kind`.

A module defines `Config`, a subclass of `LearnerConfig`, and
`build(config, task, split) -> Learner`. Only `trainer` has nothing to build, as it is not JAX.
"""

from collections.abc import Mapping
from typing import Annotated, Any

from pydantic import Field

from evosweep.core.errors import InputError
from evosweep.core.settings import Count, Hyperparameter, Settings

# Far above real use, so that a slip of the finger cannot exhaust the memory.
MAX_TRANSITIONS = 2**24  # that one member collects in a step, or that prefill a buffer
MAX_PASSED_TRANSITIONS = 2**28  # that a step goes over: PPO's epochs, or candidates' episodes
MAX_SEARCHED_COUNT = 2**24  # hyperparameters travel as float32, which holds these exactly
BatchSize = Annotated[Count, Field(le=2**18)]  # also of environments


class LearnerConfig(Settings):
    """The settings that are compiled in. Hyperparameters are traced, and so are not among them."""

    name: str
    kind: str

    def hyperparameters(self) -> dict[str, Hyperparameter]:
        raise NotImplementedError

    def defaults(self) -> dict[str, float]:
        return {name: hp.default for name, hp in self.hyperparameters().items()}

    def searchable_settings(self) -> dict[str, Hyperparameter]:
        """Those that cost time when they are traced. Only where one is searched is it in `hp`."""
        return {}

    def with_settings(self, hp: Mapping[str, Any]) -> dict[str, Any]:
        """`hp` and the searchable settings that are not searched, but for those that are null."""
        given = {name: getattr(self, name) for name in self.searchable_settings()}
        return {name: value for name, value in given.items() if value is not None} | dict(hp)

    def uses_env(self) -> bool:
        return True

    def learns_from_rewards(self) -> bool:
        """Whether it takes gradients of a training reward, which can then be shaped."""
        return False

    def batches(self) -> dict[str, int]:
        """The sizes, by setting, that devices share out when a member has several."""
        return {}

    def most_env_steps(self, steps: int, episode_length: int) -> int | None:
        """The most environment steps that training takes for `steps` steps of any members."""
        return None

    def lasting_episodes(self) -> int:
        """How many of a member's episodes go on from one step to the next."""
        return 0

    def uses_idle_devices(self) -> bool:
        """Whether devices that the population leaves idle should go to each member's work."""
        return False


def check_size(what: str, size: int, limit: int) -> None:
    """For a size that several settings make together."""
    if size > limit:
        raise InputError(f"{what} is {size:,}, and the limit is {limit:,}.")
