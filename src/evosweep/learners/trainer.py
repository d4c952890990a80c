"""The user's own `Trainer`. It is not compiled: `engine/hosted` keeps its members in workers.

`learner=custom` becomes this kind when its factory turns out to be a trainer's class.
"""

import inspect
import math
import numbers
from collections.abc import Mapping
from functools import partial
from typing import Any

from evosweep.core.errors import InputError
from evosweep.core.learner import Learner
from evosweep.core.settings import Hyperparameter
from evosweep.learners import LearnerConfig, custom
from evosweep.plugins import shipping, sources
from evosweep.plugins.factory import OBJECT, Factory

KIND = "trainer"

_METHODS = {
    "train": ("seed", "hp", "steps"),
    "score": ("seed", "episodes"),
    "save": ("folder",),
    "load": ("folder",),
}


class Config(Factory, LearnerConfig):
    section = "learner"
    supplied = ("seed", "hp")

    def uses_env(self) -> bool:
        return False

    def resolved(self) -> "Config":
        """Checks the class, without making an instance of it."""
        _check_protocol(made := self.function())
        pinned, in_module = self.pinned(), f"{made.__module__}.{made.__qualname__}"
        if self.is_object and made.__module__ != "__main__" and "<" not in in_module:
            return pinned.model_copy(update={"factory": OBJECT + in_module})  # to be found again
        return pinned

    def hyperparameters(self) -> dict[str, Hyperparameter]:
        defaults = getattr(self.function(), "hyperparameters", None)
        if not isinstance(defaults, Mapping):
            raise InputError(
                "learner.factory: the class needs an attribute hyperparameters, which maps names "
                "to default values."
            )
        return {k: _hyperparameter(k, x) for k, x in custom.dotted_defaults(defaults).items()}


def is_trainer(factory: Any) -> bool:
    """Whether it is meant as one. What it lacks is then named."""
    is_class = inspect.isclass(factory) and not issubclass(factory, Learner)
    return is_class and any(hasattr(factory, name) for name in ("hyperparameters", *_METHODS))


def parcel(config: Config) -> shipping.Parcel:
    """A function of `seed` and `hp` that makes a member, packed for the workers."""
    made = config.function()
    files = sources.loaded_own_files() if config.is_object else config.files()
    try:
        return shipping.pack(partial(made, **config.params), files)
    except Exception as error:  # pickling runs the objects' own code
        raise InputError(
            f"learner: {made.__name__} cannot be sent to a worker process: {error}. Make that "
            f"object in __init__, or move the class to a module."
        ) from None


def _check_protocol(made: Any) -> None:
    if not {"seed", "hp"} <= inspect.signature(made).parameters.keys():
        raise InputError("learner.factory: the class needs __init__(self, seed, hp).")
    for name, arguments in _METHODS.items():
        if not _takes(made, name, arguments):
            wanted = f"{name}({', '.join(['self', *arguments])})"
            raise InputError(f"learner.factory: the class needs a method {wanted}.")


def _takes(made: Any, name: str, arguments: tuple[str, ...]) -> bool:
    method = inspect.getattr_static(made, name, None)
    if not inspect.isfunction(method):  # such as a static method, whose call will tell
        return callable(getattr(made, name, None))
    try:
        inspect.signature(method).bind("self", *arguments)
    except TypeError:
        return False
    return True


def _hyperparameter(name: str, default: Any) -> Hyperparameter:
    kinds = {bool: bool, str: str, numbers.Integral: int, numbers.Real: float}
    kind = next((kind for base, kind in kinds.items() if isinstance(default, base)), None)
    if kind is None or (kind is float and not math.isfinite(default)):
        raise InputError(
            f"learner.factory: the default of {name} must be a finite number, text, True or "
            f"False, not {default!r}."
        )
    return Hyperparameter(kind(default), minimum=-math.inf, kind=kind)
