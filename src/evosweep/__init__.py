"""Population-based training and evolutionary RL in JAX.

The names in `__all__` are the public API. Each is imported when first used, so that reading a
record does not load JAX. `evosweep.rl` has the parts for a reinforcement learner of your own.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from evosweep.api.policies import evaluate, export, load_trainer, render
    from evosweep.api.runs import Run, compare, load_run
    from evosweep.api.training import fork, resume, train
    from evosweep.core.env import Box, Discrete, Env, MultiBinary, MultiDiscrete
    from evosweep.core.errors import InputError, RunError
    from evosweep.core.game import Game
    from evosweep.core.learner import Learner
    from evosweep.core.scheduler import Decision, Scheduler
    from evosweep.core.step import Step
    from evosweep.core.trainer import Trainer
    from evosweep.policy.acting import Policy
    from evosweep.policy.loaded import load_policy
    from evosweep.run.callback import GenerationReport

__all__ = [
    "Box",
    "Decision",
    "Discrete",
    "Env",
    "Game",
    "GenerationReport",
    "InputError",
    "Learner",
    "MultiBinary",
    "MultiDiscrete",
    "Policy",
    "Run",
    "RunError",
    "Scheduler",
    "Step",
    "Trainer",
    "compare",
    "evaluate",
    "export",
    "fork",
    "load_policy",
    "load_run",
    "load_trainer",
    "render",
    "resume",
    "train",
]

_HOMES = {
    "api.policies": ("evaluate", "export", "load_trainer", "render"),
    "api.runs": ("Run", "compare", "load_run"),
    "api.training": ("fork", "resume", "train"),
    "core.env": ("Box", "Discrete", "Env", "MultiBinary", "MultiDiscrete"),
    "core.errors": ("InputError", "RunError"),
    "core.game": ("Game",),
    "core.learner": ("Learner",),
    "core.scheduler": ("Decision", "Scheduler"),
    "core.step": ("Step",),
    "core.trainer": ("Trainer",),
    "policy.acting": ("Policy",),
    "policy.loaded": ("load_policy",),
    "run.callback": ("GenerationReport",),
}


def __getattr__(name: str) -> Any:
    for module, names in _HOMES.items():
        if name in names:
            return getattr(importlib.import_module(f"{__name__}.{module}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
