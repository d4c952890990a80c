"""The user's own flax module, which `learner.network` names, as the first part of every network."""

import contextlib
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from evosweep.core.errors import InputError
from evosweep.plugins.factory import Factory
from evosweep.rl.networks import is_module_class


class Trunk(Factory):
    """The module's class, its arguments and a hash of its source. Only `maker` imports it."""

    section = "learner.network"
    supplied = ("parent", "name")

    def maker(self) -> Callable[..., Any]:
        with naming_learner_keys():
            if not is_module_class(module := self.function()):
                raise InputError(
                    f"learner.network: {self.factory} must be a subclass of flax.linen.Module."
                )
            return partial(module, **self.pinned().params)


@contextlib.contextmanager
def naming_learner_keys() -> Iterator[None]:
    """A factory's messages name the keys of a section, but these are keys of the learner."""
    try:
        yield
    except InputError as error:
        message = str(error).replace("learner.network.factory", "learner.network")
        raise InputError(message.replace(".network.params", ".network_params")) from None
