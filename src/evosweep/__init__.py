"""Population-based training and evolutionary RL in JAX.

The names in `__all__` are the public API. Each is imported when first used, so that reading a
record does not load JAX.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from evosweep.api import train
    from evosweep.core.env import Box, Discrete, Env, Step
    from evosweep.core.errors import InputError, RunError
    from evosweep.core.learner import Learner
    from evosweep.policy.loaded import Policy, load_policy
    from evosweep.record.reader import Run, load_run

__all__ = [
    "Box",
    "Discrete",
    "Env",
    "InputError",
    "Learner",
    "Policy",
    "Run",
    "RunError",
    "Step",
    "load_policy",
    "load_run",
    "train",
]

_HOMES = {
    "api": ("train",),
    "core.env": ("Box", "Discrete", "Env", "Step"),
    "core.errors": ("InputError", "RunError"),
    "core.learner": ("Learner",),
    "policy.loaded": ("Policy", "load_policy"),
    "record.reader": ("Run", "load_run"),
}


def __getattr__(name: str) -> Any:
    for module, names in _HOMES.items():
        if name in names:
            return getattr(importlib.import_module(f"{__name__}.{module}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
