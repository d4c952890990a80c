"""The typed schema. Learners, schedulers and environments each bring the type of their section."""

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, SerializeAsAny

from evosweep.core.goal import Goal
from evosweep.core.plan import Plan
from evosweep.core.settings import Count, Natural, Number, Settings
from evosweep.core.space import Dimension
from evosweep.envs import EnvConfig
from evosweep.learners import LearnerConfig
from evosweep.schedulers import SchedulerConfig

Name = Annotated[str, Field(min_length=1, max_length=200)]


def _as_list(value: Any) -> Any:
    return [value] if isinstance(value, str) else value


class Wandb(Settings):
    mode: Literal["online", "offline", "disabled"] | None
    project: Name | None
    entity: Name | None


class TrainerSettings(Settings):
    """How the members of a user's `Trainer` are run."""

    workers: Annotated[Count, Field(le=4096)] | Literal["auto"] = "auto"
    timeout: Annotated[Number, Field(gt=0)] | None = None  # seconds for one call of a method
    check: bool = True


class Demonstrations(Settings):
    data: Annotated[str, Field(min_length=1)] | None = None
    cloning_updates: Natural = 0
    fill_buffer: bool = True
    digest: str | None = None  # filled in: a hash of the data's arrays


class Config(Goal, Plan):
    study: Name
    run_dir: Annotated[str, Field(min_length=1)] | None
    init_policy: Annotated[str, Field(min_length=1)] | None = None
    init_policy_digest: str | None = None  # filled in: a hash of that policy's arrays
    demonstrations: Demonstrations = Demonstrations()
    learner: SerializeAsAny[LearnerConfig]
    scheduler: SerializeAsAny[SchedulerConfig]
    env: SerializeAsAny[EnvConfig]
    space: dict[str, SerializeAsAny[Dimension]]
    devices: Count | Literal["auto"]
    devices_per_member: Count | Literal["auto"]
    trainer: TrainerSettings = TrainerSettings()
    trackers: Annotated[tuple[str, ...], BeforeValidator(_as_list)]
    wandb: Wandb
