"""Building a job from a resolved config: the last checks, before anything is compiled."""

import contextlib
import dataclasses
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jax

from evosweep import learners
from evosweep.config.resolve import Resolved, devices_asked, resolve
from evosweep.config.schema import Config
from evosweep.config.search import weights
from evosweep.core.axes import Split
from evosweep.core.env import Env
from evosweep.core.errors import InputError, blaming
from evosweep.core.learner import HyperValues, Learner, Pool, State
from evosweep.engine import hosts
from evosweep.engine.compiled import CompiledPopulation
from evosweep.engine.devices import Layout, check_fits, choose_layout, configure_jax
from evosweep.engine.hosted.check import check
from evosweep.engine.hosted.population import HostedPopulation
from evosweep.engine.hosted.team import Placement, Team, place
from evosweep.engine.job import Job
from evosweep.engine.population import Population
from evosweep.engine.simulated import SimulatedPopulation
from evosweep.envs import build_env
from evosweep.envs._task import build_task
from evosweep.learners import custom, trainer
from evosweep.plugins.modules import find_module
from evosweep.policy.acting import as_tree
from evosweep.policy.loaded import actor_of, check_suits
from evosweep.record.policy import policy_digest, read_policy, read_trainer
from evosweep.rl.actor import Actor
from evosweep.simulators.simulator import simulators_of


def resolve_here(composed: Mapping[str, Any]) -> Resolved:
    """Resolves the config, once JAX is ready for the code that this runs."""
    configure_jax(devices_asked(composed))
    return resolve(composed)


def prepare(resolved: Resolved) -> Job:
    """The caller closes the job's population, which may have workers."""
    if isinstance(resolved.config.learner, trainer.Config):
        population, placement = hosted_population(resolved)
        with contextlib.ExitStack() as unless_checked:
            unless_checked.callback(population.close)
            population.check()
            unless_checked.pop_all()
        return job_of(resolved, None, population, placement)
    layout = layout_for(resolved.config, jax.device_count())
    job = build_job(resolved, layout)
    check_fits(job.abstract_state, layout)
    return job


def layout_for(config: Config, available: int) -> Layout:
    if config.devices == "auto":  # each device needs an instance of a simulator to itself
        available = min(available, getattr(config.env, "instances", None) or available)
    return choose_layout(
        config.devices,
        config.devices_per_member,
        available=available,
        population=config.population,
        batches=config.learner.batches(),
        uses_idle_devices=config.learner.uses_idle_devices(),
        processes=jax.process_count(),
    )


def build_job(resolved: Resolved, layout: Layout) -> Job:
    config = resolved.config
    task = task_for(config)
    learner = learner_on(task, config, layout.per_member)
    if config.init_policy and has_init_policy(config):
        learner = starting_from(config.init_policy, learner)
    parts = learner, config, layout.mesh(), resolved.hyperparameters, resolved.scheduler.team_size
    simulators = simulators_of(task)
    if not simulators:
        return job_of(resolved, learner, CompiledPopulation(*parts), layout)
    if jax.process_count() > 1:
        raise InputError(
            f"env: a simulator's run is one process, which starts its own workers, and not "
            f"{jax.process_count()}. Ask for one task with several cores."
        )
    training_envs = config.population * config.learner.lasting_episodes()
    for simulator, count in zip(simulators, (training_envs, 0), strict=False):
        simulator.plan(count, layout.count, len(simulators))
    return job_of(resolved, learner, SimulatedPopulation(*parts, simulators), layout)


def job_of(
    resolved: Resolved, learner: Learner | None, population: Population, layout: Layout | Placement
) -> Job:
    return Job(
        path=resolved.path,
        name=resolved.name,
        fingerprint=resolved.fingerprint,
        config=resolved.as_dict(),
        plan=resolved.config,
        learner=learner,
        population=population,
        scheduler=resolved.scheduler,
        constants=resolved.constants,
        layout=layout,
    )


def task_for(config: Config) -> Env | None:
    """A learner of the user's own takes the environment as it is."""
    env = build_env(config.env) if config.learner.uses_env() else None
    if env and not isinstance(config.learner, custom.Config):
        return build_task(config.env, env, config, weights(config.model_dump()))
    if not all(simulator.replays for simulator in simulators_of(env)):
        raise InputError(
            "env: a learner of your own may step from any state, and this simulator does not "
            "repeat an episode from its seed, so it cannot go back to one. Use a built-in learner "
            "or a Trainer."
        )
    return env


def learner_on(task: Env | None, config: Config, devices_per_member: int = 1) -> Learner:
    build = find_module(learners, config.learner.kind, "learner.kind").build
    learner: Learner = build(config.learner, task, Split(devices_per_member))
    if isinstance(config.learner, custom.Config):
        varied = [*config.space, *config.scaled]
        keeps_values = config.scheduler.name in ("random", "replay")  # or replays checked ones
        custom.check_used(learner, varied, config.scaled if keeps_values else varied)
    return learner


# The population of a user's `Trainer`


def hosted_population(resolved: Resolved) -> tuple[HostedPopulation, Placement]:
    """It starts no worker, and needs no run folder. The caller closes the population."""
    config, learner = resolved.config, resolved.config.learner
    assert isinstance(learner, trainer.Config)
    if hosts.count() > 1:
        raise InputError(
            f"learner: a trainer's run is one process, which starts its own workers, and not "
            f"{hosts.count()}. Ask for one task, or use cluster=ray for several machines."
        )
    first = None
    if config.init_policy and has_init_policy(config):
        with blaming("init_policy"):
            first = read_trainer(Path(config.init_policy).expanduser())
    placement = place(config.trainer.workers, config.population, resolved.actors)
    team = Team(trainer.parcel(learner), placement, config.trainer.timeout)
    defaults = learner.defaults() | resolved.constants

    def checked() -> bool:
        return config.trainer.check and check(team, config, config.space, defaults)

    return HostedPopulation(team, config, checked, first), placement


# Starting every member from another run's policy, which `init_policy` names


def has_init_policy(config: Config) -> bool:
    """Whether it is still there as recorded. A run that has a checkpoint does without it."""
    try:
        digest = policy_digest(Path(str(config.init_policy)).expanduser())
    except InputError:
        return False
    return digest == config.init_policy_digest


def starting_from(source: str, learner: Learner) -> Learner:
    """The learner whose members begin with that policy, and with all else as they would have."""
    path, adopt = Path(source).expanduser(), learner.adopt
    with blaming("init_policy"):
        if adopt is None:
            raise InputError("the learner has no `adopt`, with which to take a policy in.")
        description, weights = read_policy(path)
        if "actor" in description and "actor" in learner.description:
            _check_alike(path, actor_of(path, description), actor_of(path, learner.description))

    def init(key: jax.Array, hp: HyperValues, *pool: Pool) -> State:
        state = learner.init(key, hp, *pool)
        with blaming("init_policy"):
            parameters = as_tree(learner.policy(state), weights)
        return adopt(state, parameters)

    return dataclasses.replace(learner, init=init)


def _check_alike(path: Path, theirs: Actor, ours: Actor) -> None:
    """Arrays of the right shapes would still mean something else under another activation."""
    check_suits(theirs, ours)
    if theirs.head != ours.head:
        raise InputError(
            f"{path} holds a {theirs.head} policy, but this learner trains a {ours.head} one."
        )
    if theirs.frame_stack != ours.frame_stack:
        raise InputError(
            f"{path} sees other frames. Train with env.frame_stack={theirs.frame_stack}"
        )
    if theirs.images != ours.images:
        raise InputError(
            f"{path} takes {_layout(theirs)}, but this run takes {_layout(ours)}. Start from a "
            f"policy that was trained on observations with the same axes, dtype and bounds. "
            f"For one that took no images from JAX, env.find_jax_images=false will do."
        )
    there, here = _settings(theirs), _settings(ours)
    needed = [f"learner.{k}={json.dumps(v)}" for k, v in there.items() if v != here[k]]
    if needed:
        overrides = " ".join(text.replace(" ", "").replace('"', "") for text in needed)
        raise InputError(f"{path} has another network. Train with {overrides}")


def _layout(actor: Actor) -> str:
    images = [f"{name} as an image with its height on axis {x}" for name, x in actor.images.items()]
    if images:
        return " and ".join(images)
    if len(actor.stack.frame.feature_shape) == 3:
        return "obs as a grid of (height, width, channels)"
    return "no part of the observation as an image"


def _settings(actor: Actor) -> Mapping[str, Any]:
    return actor.architecture.model_dump() | {
        "normalize_observations": actor.normalize_observations,
        "scale_pixels": bool(actor.pixels),
        "memory_size": actor.memory_size,
        "privileged": actor.privileged,
        "network": actor.trunk and actor.trunk.factory,
        "network_params": actor.trunk.params.record if actor.trunk else {},
    }
