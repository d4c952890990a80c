"""Validating a composed config and filling in what it leaves to the learner and the scheduler."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from evosweep import envs, learners, schedulers
from evosweep.config import annealing, defaults, goal, tuning
from evosweep.config.schema import Config
from evosweep.config.search import fixed_values, search_space
from evosweep.core.errors import InputError, blaming
from evosweep.core.goal import WEIGHT
from evosweep.core.nested import flatten, lies_in
from evosweep.core.scheduler import Scheduler, spread_out
from evosweep.core.settings import Count
from evosweep.core.validation import section, validate
from evosweep.engine.devices import DeviceCount
from evosweep.envs.none import NO_ENV
from evosweep.learners import custom, trainer
from evosweep.plugins.factory import Factory
from evosweep.plugins.modules import find_module
from evosweep.record.identity import decisive, digest
from evosweep.record.policy import policy_digest
from evosweep.trackers.mirror import check_trackers


@dataclass(frozen=True)
class Resolved:
    """A config in which nothing is left to check or to fill in.

    Attributes:
        constants: The value of each hyperparameter that the scheduler does not set.
        notes: What the user should know of how their settings were taken.
        folder: Where the run is, once that has been chosen.
        callback: The user's function, to be called after each generation.
        actors: Ray's options for the workers of a trainer, if they are to be Ray's actors.
    """

    config: Config
    scheduler: Scheduler
    constants: dict[str, Any]
    notes: tuple[str, ...]
    folder: Path | None = field(default=None, kw_only=True)
    callback: Callable[[Any], object] | None = field(default=None, kw_only=True)
    actors: Mapping[str, Any] | None = field(default=None, kw_only=True)

    def as_dict(self) -> dict[str, Any]:
        """The config as it is recorded. Resolving it again gives the same."""
        plain = self.config.model_dump(mode="json")
        learners_own = {k: x for k, x in self.constants.items() if not k.startswith(WEIGHT)}
        return plain | {"learner": plain["learner"] | learners_own}

    @property
    def hyperparameters(self) -> list[str]:
        return [*self.constants, *self.scheduler.space]

    @property
    def fingerprint(self) -> str:
        return digest(decisive(self.as_dict()))[:10]

    @property
    def defaults(self) -> dict[str, Any]:
        """The settings that are at their schema's default, which older runs may lack."""
        whole = flatten(self.config.model_dump(mode="json"))
        given = flatten(self.config.model_dump(mode="json", exclude_defaults=True))
        return {k: x for k, x in whole.items() if k not in given and not lies_in(k, "space")}

    @property
    def name(self) -> str:
        config = self.config
        parts = config.learner.name, config.scheduler.name, config.env.label(), f"s{config.seed}"
        return "-".join([*parts, self.fingerprint])

    @property
    def path(self) -> Path:
        if self.folder:
            return self.folder
        if self.config.run_dir:
            return Path(self.config.run_dir).expanduser()
        return Path("runs", _folder_name(self.config.study), _folder_name(self.name))


def resolve(composed: Mapping[str, Any]) -> Resolved:
    """Raises `InputError` for the first mistake. The checks that take no import come first."""
    composed = defaults.filled_in(tuning.applied(composed))
    scheduler_name = section(composed, "scheduler").get("name")
    scheduler_module = find_module(schedulers, scheduler_name, "scheduler.name")
    composed = scheduler_module.Config.complete(dict(composed))
    scheduler_config = validate(scheduler_module.Config, composed["scheduler"], "scheduler")
    if isinstance(scheduler_config, Factory):
        scheduler_config = scheduler_config.pinned()

    given = section(composed, "learner")
    default_space = given.pop("default_space", None) or {}
    if given.get("kind") == "custom" and _names_trainer(given):
        given["kind"] = trainer.KIND
    learner_schema = find_module(learners, given.get("kind"), "learner.kind").Config
    settings = learner_schema.model_fields
    learner = validate(learner_schema, {k: v for k, v in given.items() if k in settings}, "learner")
    if isinstance(learner, custom.Config):
        learner = learner.resolved(lambda: envs.build_env(envs.env_config(composed).resolved()))
    elif isinstance(learner, trainer.Config):
        learner = learner.resolved()
    composed = goal.with_flat_weights(composed, learner.hyperparameters())
    weights = goal.weights(composed)
    known = learner.hyperparameters() | weights
    values = {name: x for name, x in given.items() if name not in settings}
    values |= {WEIGHT + name: x for name, x in composed["reward"].items()}
    fixed = fixed_values(values, known, settings)

    asked = dict.fromkeys(known) if composed.get("space") is None else section(composed, "space")
    compiled_in = [*(f"learner.{name}" for name in settings), *Config.model_fields]
    space = search_space(default_space, asked, fixed, known, compiled_in)
    notes = [
        f"learner.{name} is fixed, so it is not searched."
        for name in fixed
        if name in default_space
    ]
    if not scheduler_config.searches:
        unused = [name for name, entry in asked.items() if entry is not None]
        notes = [f"scheduler={scheduler_name} does not use space.{name}." for name in unused]
        space = {}
    scheduler_config, remarks = scheduler_config.for_learner(known, fixed)
    notes += remarks

    if scheduler_config.searches and known and not (space or default_space):
        notes.append(f"Nothing is searched. Give a range as space.{next(iter(known))}, say.")

    env = envs.env_config(composed) if learner.uses_env() else NO_ENV
    parts = {"learner": learner, "scheduler": scheduler_config, "env": env}
    config = validate(Config, {**composed, **parts, "space": space})
    check_trackers(config.trackers, config.wandb.project)
    if config.fitness_rounds > 1 and isinstance(learner, trainer.Config):
        raise InputError("fitness_rounds: a trainer plays all of its fitness_episodes in one call.")
    if space and config.population == 1:
        notes.append("With population=1 the hyperparameters are drawn once and never change.")

    scheduler = scheduler_module.build(scheduler_config, space, config.population)
    if scheduler.team_size > 1 and not learner.can_take_turns():
        raise InputError(
            "scheduler.team_size: a trainer's members, and those that share a replay buffer, "
            "cannot take turns. Set it to 1, and lower population if steps are dear."
        )
    draws_itself = isinstance(scheduler_config, Factory) and scheduler.init
    if config.first_draw == "spread" and space and not draws_itself:
        scheduler = spread_out(scheduler, {name: hp.default for name, hp in known.items()})
    constants = {
        name: fixed.get(name, hp.kind(hp.default))
        for name, hp in known.items()
        if name not in scheduler.space
    }
    with blaming("init_policy"):
        start = config.init_policy and policy_digest(Path(config.init_policy).expanduser())
    reward = {name.removeprefix(WEIGHT): constants[name] for name in weights if name in constants}
    filled_in = {"env": config.env.resolved(), "init_policy_digest": start, "reward": reward}
    config = goal.checked(config.model_copy(update=filled_in), weights)
    config, remarks = annealing.checked(config, known, constants, scheduler.space)
    notes += remarks
    return Resolved(config, scheduler, constants, tuple(notes))


def devices_asked(composed: Mapping[str, Any]) -> DeviceCount:
    """For `configure_jax`, which comes first because resolving runs code that can start JAX."""
    devices: DeviceCount = validate(Count | Literal["auto"], composed.get("devices"), "devices")
    return devices


def _names_trainer(given: Mapping[str, Any]) -> bool:
    settings = {key: x for key, x in given.items() if key in custom.Config.model_fields}
    return trainer.is_trainer(validate(custom.Config, settings, "learner").function())


def _folder_name(name: str) -> str:
    """One visible folder, whatever the name holds."""
    return re.sub(r"^\.|[/\\\x00-\x1f]", "_", name)
