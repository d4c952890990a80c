"""Resuming or forking a run from the config that it stores. Its folder may be someone else's."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

from evosweep import envs
from evosweep.config import amending
from evosweep.config.resolve import Resolved, devices_asked, resolve
from evosweep.core.arguments import Arguments
from evosweep.core.settings import section, validate_fields
from evosweep.engine import hosts
from evosweep.engine.devices import configure_jax
from evosweep.envs import custom as custom_env
from evosweep.envs._games import admit_scripts
from evosweep.learners import custom as custom_learner
from evosweep.plugins.factory import OBJECT, Factory
from evosweep.plugins.trust import admit, admit_arguments, admit_module
from evosweep.record.reader import Run
from evosweep.rl.networks import Trunk
from evosweep.run.folder import Consent
from evosweep.run.training import train_resolved
from evosweep.schedulers import custom as custom_scheduler

_OWN_PARTS: tuple[type[Factory], ...] = (
    custom_env.Config,
    custom_learner.Config,
    custom_scheduler.Config,
)


def resume_run(
    run: Run,
    settings: dict[str, Any],
    *,
    objects: Mapping[str, Any] = {},
    callback: Callable[[Any], object] | None = None,
    changed_code: bool = False,
    trust: bool = False,
) -> Run:
    """`objects` are the user's own by section, for a run that was given them from Python."""
    resolved = _resolved(amending.for_resume(run, settings), run, objects, trust)
    resolved = dataclasses.replace(resolved, folder=run.path, callback=callback)
    return train_resolved(
        resolved, consent=Consent.CHANGED_CODE if changed_code else Consent.RESUMED
    )


def fork_run(
    parent: Run,
    settings: dict[str, Any],
    *,
    objects: Mapping[str, Any] = {},
    callback: Callable[[Any], object] | None = None,
    trust: bool = False,
) -> Run:
    resolved = _resolved(amending.for_fork(parent, settings), parent, objects, trust)
    return train_resolved(dataclasses.replace(resolved, callback=callback))


def _resolved(
    config: dict[str, Any], run: Run, objects: Mapping[str, Any], trust: bool
) -> Resolved:
    hosts.join()
    configure_jax(devices_asked(config))  # before any of the user's code is imported
    return resolve(_with_code(config, run, objects, trust))


def _with_code(
    config: dict[str, Any], run: Run, objects: Mapping[str, Any], trust: bool
) -> dict[str, Any]:
    """Imports what the config names, if that is the user's own or they trust it."""
    admit_arguments(run.config, run.path, trust)
    for key in (key for key in objects if "." in key):  # arguments that no record can hold
        name, _, field = key.partition(".")
        arguments = Arguments.from_config(config[name][field]).updated(objects[key])
        config = config | {name: config[name] | {field: arguments}}
    for schema in _OWN_PARTS:
        name, given = schema.section, section(config, schema.section)
        if name in objects:
            config = config | {name: given | {"factory": objects[name]}}
        elif "factory" in given:
            factory = _admitted(validate_fields(schema, given, name), run, trust)
            config = config | {name: given | {"factory": factory}}
    admit_scripts(run.config["league"]["opponents"], run.path, trust)
    network = section(config, "learner").get("network")
    if network:
        admit(
            Trunk(factory=network, params=config["learner"].get("network_params", {})),
            run.path,
            trust,
        )
    if "factory" not in section(config, "env") and (module := envs.env_config(config).imports()):
        admit_module("env.name", module, run.path, trust)
    return config


def _admitted(recorded: Factory, run: Run, trust: bool) -> Any:
    """Its name, or its function if that was passed from Python and lies in a module."""
    is_importable = recorded.is_object and recorded.module
    name = recorded.factory.removeprefix(OBJECT) if is_importable else recorded.factory
    named = recorded.model_copy(update={"factory": name, "source": None})
    admit(named, run.path, trust)
    return named.function() if is_importable else name
