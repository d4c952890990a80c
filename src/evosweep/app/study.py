"""What the pipelines of older projects import. Newer ones use `evosweep.stages`."""

import importlib
from types import ModuleType

from evosweep.stages import run_stage, stage_key

__all__ = ["run_stage", "stage_key"]


def __getattr__(name: str) -> ModuleType:
    if name not in ("configs", "results", "training"):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return importlib.import_module(f"evosweep.study.{name}")
