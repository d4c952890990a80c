"""Validating a composed config and filling in what it leaves to the learner and the scheduler."""

import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

from evosweep import envs, learners, schedulers
from evosweep.config import defaults, forks, search, task
from evosweep.config.keys import keys_in, presets_in
from evosweep.config.schema import Config, Demonstrations
from evosweep.core.errors import InputError, blaming
from evosweep.core.goal import WEIGHT
from evosweep.core.scheduler import Scheduler, follows_budget, spread_out
from evosweep.core.settings import Count, section, validate, validate_fields
from evosweep.core.variation import LEVEL
from evosweep.engine.devices import DeviceCount
from evosweep.envs.none import NO_ENV
from evosweep.learners import custom, trainer
from evosweep.plugins.factory import Factory
from evosweep.plugins.modules import find_module
from evosweep.record.arrays import digest_of, read_episodes
from evosweep.record.identity import decisive, digest
from evosweep.record.policy import policy_digest
from evosweep.simulators.source import ProbeCache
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
        """The names of all that a member is told, its levels in any curricula included."""
        levels = (LEVEL + name for name in self.config.curriculum)
        return [*self.constants, *self.scheduler.space, *levels]

    @property
    def fingerprint(self) -> str:
        return digest(decisive(self.as_dict()))[:10]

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
    trials = ProbeCache()
    composed = defaults.filled_in(defaults.tuned(composed, trials))
    scheduler_name = section(composed, "scheduler").get("name")
    scheduler_module = find_module(schedulers, scheduler_name, "scheduler.name")
    composed = scheduler_module.Config.complete(dict(composed))
    _check_scheduler_keys(composed["scheduler"], scheduler_module.Config.model_fields)
    scheduler_config = validate(scheduler_module.Config, composed["scheduler"], "scheduler")
    if isinstance(scheduler_config, Factory):
        scheduler_config = scheduler_config.pinned()

    given = section(composed, "learner")
    default_space = given.pop("default_space", None) or {}
    learner = _learner_config(given, composed, trials)
    settings = type(learner).model_fields
    composed = search.with_flat_names(composed, learner.hyperparameters())
    weights = search.weights(composed)
    known = learner.hyperparameters() | weights
    values = search.by_hyperparameter({k: x for k, x in given.items() if k not in settings}, known)
    values |= {WEIGHT + name: x for name, x in composed["reward"].items()}
    fixed = search.fixed_values(values, known, settings)

    default_space = search.by_hyperparameter(default_space, known)
    searchable = known | learner.searchable_settings()
    searchable |= task.searchable_parameters(composed, learner, trials)
    asked = dict.fromkeys(known) if composed.get("space") is None else section(composed, "space")
    compiled_in = [f"learner.{name}" for name in settings if name not in searchable]
    space = search.search_space(
        default_space, asked, fixed, searchable, [*compiled_in, *Config.model_fields]
    )
    notes = [
        f"learner.{name} is fixed, so it is not searched."
        for name in fixed
        if name in default_space
    ]
    if not scheduler_config.searches:
        unused = [name for name, entry in asked.items() if entry is not None]
        notes = [f"scheduler={scheduler_name} does not use space.{name}." for name in unused]
        space = {}
    scheduler_config, remarks = scheduler_config.for_learner(searchable, fixed)
    notes += remarks

    if scheduler_config.searches and known and not (space or default_space):
        notes.append(f"Nothing is searched. Give a range as space.{next(iter(known))}, say.")

    env = envs.env_config(composed, trials) if learner.uses_env() else NO_ENV
    parts = {"learner": learner, "scheduler": scheduler_config, "env": env}
    config = validate(Config, {**composed, **parts, "space": space})
    check_trackers(config.trackers, config.wandb.project)
    if config.fitness_rounds > 1 and isinstance(learner, trainer.Config):
        raise InputError("fitness_rounds: a trainer plays all of its fitness_episodes in one call.")
    if config.scoring_share and isinstance(learner, custom.Config | trainer.Config):
        raise InputError("scoring_share: only a built-in learner counts the steps that this needs.")
    if space and config.population == 1:
        how = "stay at their defaults" if follows_budget(composed) else "are drawn once"
        notes.append(f"With population=1 the hyperparameters {how}, and never change.")
    if follows_budget(composed) and not any(config.limits):
        notes.append("Without generations or a budget, the first member trains alone.")

    scheduler = scheduler_module.build(scheduler_config, space, config.population)
    known |= {name: searchable[name] for name in scheduler.space}
    draws_itself = isinstance(scheduler_config, Factory) and scheduler.init
    if config.first_draw == "spread" and space and not draws_itself:
        usual = {name: hp.default for name, hp in known.items()}
        scheduler = spread_out(scheduler, usual, grows=follows_budget(composed))
    constants = {
        name: fixed.get(name, hp.kind(hp.default))
        for name, hp in known.items()
        if name not in scheduler.space
    }
    with blaming("init_policy"):  # a recorded config outlives it
        source = config.init_policy and Path(config.init_policy).expanduser()
        start = source and (config.init_policy_digest or policy_digest(source))
    reward = {name.removeprefix(WEIGHT): constants[name] for name in weights if name in constants}
    filled_in = {"env": config.env.resolved(), "init_policy_digest": start, "reward": reward}
    filled_in["demonstrations"] = _pinned(config.demonstrations, learner)
    config, remarks = task.checked_task(
        config.model_copy(update=filled_in), weights, scheduler.space
    )
    notes += remarks
    config, remarks = search.checked_annealing(config, known, constants, scheduler.space)
    notes += remarks
    resolved = Resolved(config, scheduler, constants, tuple(notes))
    if config.fork.run and not config.fork.digest:  # a recorded config outlives its parent too
        config = config.model_copy(update={"fork": forks.pinned(resolved.as_dict())})
    return replace(resolved, config=config)


def devices_asked(composed: Mapping[str, Any]) -> DeviceCount:
    """For `configure_jax`, which comes first because resolving runs code that can start JAX."""
    devices: DeviceCount = validate(Count | Literal["auto"], composed.get("devices"), "devices")
    return devices


def _check_scheduler_keys(given: Mapping[str, Any], known: Collection[str]) -> None:
    """Of another scheduler's key, it helps more to say whose it is than that it is unknown."""
    for key in (f"scheduler.{name}" for name in given if name not in known):
        owners = [
            f"scheduler={preset}"
            for preset in presets_in("scheduler")
            if any(own.name == key for own in keys_in(f"scheduler/{preset}"))
        ]
        if owners:
            raise InputError(f"{key}: {given['name']} has no such key. Set {' or '.join(owners)}.")


def _learner_config(
    given: Mapping[str, Any], composed: Mapping[str, Any], trials: ProbeCache
) -> Any:
    """The learner's own settings. The other keys of its section are hyperparameters."""
    kind = given.get("kind")
    if kind == "custom" and _names_trainer(given):
        kind = trainer.KIND
    schema = find_module(learners, kind, "learner.kind").Config
    learner = validate_fields(schema, {**given, "kind": kind}, "learner")
    if isinstance(learner, custom.Config):
        return learner.resolved(
            lambda: envs.build_env(envs.env_config(composed, trials).resolved())
        )
    return learner.resolved() if isinstance(learner, trainer.Config) else learner


def _pinned(shown: Demonstrations, learner: Any) -> Demonstrations:
    """Without data, its settings decide nothing. A recorded config outlives the data."""
    if not shown.data or shown.digest:
        return shown if shown.data else Demonstrations()
    with blaming("demonstrations.data"):
        if isinstance(learner, custom.Config | trainer.Config):
            raise InputError("only a built-in learner can learn from demonstrations.")
        return shown.model_copy(update={"digest": digest_of(read_episodes(shown.data))})


def _names_trainer(given: Mapping[str, Any]) -> bool:
    return trainer.is_trainer(validate_fields(custom.Config, given, "learner").function())


def _folder_name(name: str) -> str:
    """One visible folder, whatever the name holds."""
    return re.sub(r"^\.|[/\\\x00-\x1f]", "_", name)
