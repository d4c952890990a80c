"""A stored config with the user's changes: the one to resume with, or that of a fork."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from evosweep import learners
from evosweep.config import defaults, search
from evosweep.config.forks import cannot_change
from evosweep.config.overrides import compose_with
from evosweep.core.errors import InputError
from evosweep.core.goal import WEIGHT, config_key
from evosweep.core.metrics import as_key
from evosweep.core.nested import flatten, lies_in, merged
from evosweep.core.plan import BUDGETS, Fork, has_length
from evosweep.core.ranking import best
from evosweep.core.settings import optional_section, validate
from evosweep.core.variation import PARAMETER
from evosweep.plugins.modules import find_module
from evosweep.record import endings, forks
from evosweep.record.reader import Run, load_run, newest_record
from evosweep.record.standings import standings

Config = dict[str, Any]

_ENTRY_FIELDS = {"low", "high", "scale", "choices"}


def for_resume(run: Run, settings: Config) -> Config:
    if "run_dir" in settings:
        raise InputError("run_dir: a run is resumed where it is. To branch off, fork it.")
    # A finished run that was stopped while being made longer has its new limits only aside.
    latest = load_run(newest_record(run.path)).config
    stored = run.config | {key: latest[key] for key in ("generations", "stop")}
    if "init_policy" in settings:  # so that it is read, and shows whether it is the same
        stored["init_policy_digest"] = None
    if "demonstrations.data" in flatten(settings):
        stored["demonstrations"] = stored["demonstrations"] | {"digest": None}
    return _merged(stored, settings)


def for_fork(parent: Run, settings: Config) -> Config:
    """`settings` may have a section `fork`, which has no `run` yet."""
    settings = dict(settings)
    given = optional_section(settings.pop("fork", None), "fork")
    fork = validate(Fork, given | {"run": str(parent.path)}, "fork")
    for key in ("learner", "env", "init_policy"):
        if key in settings and not isinstance(settings[key], Mapping):
            raise cannot_change(key)
    generation = fork.generation or forks.newest(fork)
    if generation not in endings.saved_in(fork.saved_in):
        raise forks.no_checkpoint(fork, generation)

    if "demonstrations" in settings:
        raise cannot_change("demonstrations")
    config: Config = parent.config | {"run_dir": None, "fork": fork.model_dump()}
    if settings.keys() & {"scheduler", "population"}:
        config = defaults.with_auto(config)
    if scheduler := _preset(settings.get("scheduler"), config["scheduler"]["name"]):
        config["scheduler"] = settings["scheduler"] = scheduler
    if not has_length(settings):
        config = merged(config, _same_length_again(parent, generation))
    space = _space(config["space"], settings)
    settings.pop("space", None)
    config = _merged(config, settings) | {"space": space}
    return _with_values(config, parent, generation, flatten(settings))


def _same_length_again(parent: Run, generation: int) -> Config:
    """Limits of twice the parent's, if it has reached them. A fork's count from the same start."""
    *_, standing = standings(parent, generation)
    generations, *budgets = limits = endings.plan_of(parent.config).limits
    if standing.share_of(*limits) < 1:
        return {}
    stop = {name: 2 * limit for name, limit in zip(BUDGETS, budgets, strict=True) if limit}
    return {"generations": generations and 2 * generations, "stop": stop}


def _merged(stored: Config, settings: Config) -> Config:
    has_budget = any(flatten(settings).get(f"stop.{name}") for name in BUDGETS)
    # As in a new run, a budget takes the place of `generations` unless both are given.
    return dict(merged(stored, {"generations": None} | settings if has_budget else settings))


def _preset(given: Any, own: str) -> Config | None:
    """The section of another scheduler than the run's own, if the settings choose one."""
    section = given if isinstance(given, Mapping) else {"name": given}
    if given is None or ("factory" not in section and section.get("name", own) == own):
        return None
    chosen: Config = compose_with([], {"scheduler": given})["scheduler"]
    return chosen


def _space(stored: Config, settings: Config) -> Config:
    """Without the names that the settings fix."""
    asked = _entries(optional_section(settings.get("space"), "space"))
    given = {key for key, value in flatten(settings).items() if value is not None}
    space = {name: entry for name, entry in stored.items() if config_key(name) not in given}
    space = {} if settings.get("space", {}) is None else space
    return space | {name: search.changed_entry(space.get(name), x) for name, x in asked.items()}


def _entries(space: Mapping[str, Any], prefix: str = "") -> Config:
    """By the names that a stored space has, such as `reward.fuel`."""
    entries: Config = {}
    for key, entry in space.items():
        name = prefix + (as_key(key) if prefix == WEIGHT else key)
        is_section = isinstance(entry, Mapping) and not entry.keys() & _ENTRY_FIELDS
        entries |= _entries(entry, f"{name}.") if is_section else {name: entry}
    return entries


def _with_values(config: Config, parent: Run, generation: int, given: Config) -> Config:
    """What is now searched loses its stored value, and what no longer is gets the fittest's."""
    if config["scheduler"]["name"] == "replay":
        return config
    learner, reward = dict(config["learner"]), dict(config["reward"])
    settings = find_module(learners, learner["kind"], "learner.kind").Config.model_fields
    is_searching = config["scheduler"]["name"] != "fixed"
    searched = {name for name, entry in config["space"].items() if entry and is_searching}
    fitness, values = forks.members_at(parent, generation)
    for name in searched | values.keys():
        section, key = (reward, name.removeprefix(WEIGHT)) if WEIGHT in name else (learner, name)
        if name.startswith(PARAMETER) or any(lies_in(each, config_key(name)) for each in given):
            continue  # A parameter that is not searched is the task's own.
        if name in searched and key not in settings:
            section.pop(key, None)
        elif name not in searched and (key not in section or name in parent.config["space"]):
            section[key] = np.asarray(values[name][best(fitness)]).item()
    space = {name: entry for name, entry in config["space"].items() if name in searched}
    return config | {"learner": learner, "reward": reward, "space": space}
