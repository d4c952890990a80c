"""What the pipelines of older projects import. Newer ones use `evosweep.stages`."""

from types import SimpleNamespace

from evosweep.stages import run_stage, stage_key, work

__all__ = ["configs", "results", "run_stage", "stage_key", "training"]

configs = SimpleNamespace(
    write_arms=work("configs", "write_arms"), write_replays=work("configs", "write_replays")
)
results = SimpleNamespace(report=work("results", "report"), publish=work("results", "publish"))
training = SimpleNamespace(train=work("training", "train"))
