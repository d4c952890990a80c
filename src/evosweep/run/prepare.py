"""Building a job from a resolved config: the last checks, before anything is compiled."""

import contextlib
import dataclasses
import functools
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jax

from evosweep import learners
from evosweep.config.resolve import Resolved, devices_asked, resolve
from evosweep.config.schema import Config
from evosweep.config.task import task_of
from evosweep.core.axes import Split
from evosweep.core.env import Env
from evosweep.core.errors import InputError, blaming
from evosweep.core.learner import Learner
from evosweep.core.scheduler import follows_budget
from evosweep.engine import hosts
from evosweep.engine.compiled import CompiledPopulation
from evosweep.engine.devices import Layout, check_fits, choose_layout, configure_jax
from evosweep.engine.hosted.check import check, check_names, uses_gpu
from evosweep.engine.hosted.pool import Placement, WorkerPool, place
from evosweep.engine.hosted.population import HostedPopulation
from evosweep.engine.job import Job
from evosweep.engine.population import Population
from evosweep.engine.programs import Programs
from evosweep.engine.simulated import SimulatedPopulation
from evosweep.envs._games import in_league
from evosweep.learners import custom, trainer
from evosweep.plugins.modules import find_module
from evosweep.record.policy import read_trainer
from evosweep.rl.actor import Actor
from evosweep.rl.task import Task
from evosweep.run.head_start import HeadStart, has_init_policy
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
        return job_of(resolved, None, population, placement, free=placement.count)
    job = build_job(resolved, jax.device_count())
    assert isinstance(job.layout, Layout)
    check_fits(job.abstract_state, job.layout)
    return job


def build_job(resolved: Resolved, available: int, is_here: bool = True) -> Job:
    """For that many devices. If they are not here, the job only tells its layout and its shapes."""
    config, task = resolved.config, task_for(resolved.config)
    simulators = simulators_of(task)
    if simulators and jax.process_count() > 1:
        raise InputError(
            f"env: a simulator's run is one process, which starts its own workers, and not "
            f"{jax.process_count()}. Ask for one task with several cores."
        )
    if config.devices == "auto":  # each device needs an instance of a simulator to itself
        available = min(available, getattr(config.env, "instances", None) or available)
    free = 1 if simulators else _side_by_side(config, available)
    is_narrow, first_size = follows_budget(resolved.as_dict()), _first_size(resolved, free)
    layout = _layout_for(config, available, first_size, is_exact=not is_narrow)
    mesh = layout.mesh() if is_here else None
    head_start = HeadStart(config, task, lambda: learner_on(task, config), mesh)

    @functools.cache
    def programs(width: int) -> Programs:
        most = layout.count if simulators else available  # which have planned for that many
        own = layout if width == first_size else _layout_for(config, most, width, is_exact=False)
        own = own if is_here else Layout(1, 1)
        learner = head_start.given_to(learner_on(task, config, own.split))
        names, recorded = resolved.hyperparameters, head_start.transitions
        return Programs(learner, config, own.mesh(), names, width, bool(simulators), recorded)

    def width(size: int) -> int:
        return math.gcd(size, first_size) if is_narrow else size

    training_envs = config.population * config.learner.lasting_episodes()
    for simulator, count in zip(simulators, (training_envs, 0), strict=False):
        simulator.plan(count, layout.count, len(simulators))
    parts = config, programs, width
    population = (
        SimulatedPopulation(*parts, simulators) if simulators else CompiledPopulation(*parts)
    )
    job = job_of(resolved, population.programs.learner, population, layout, free)
    return dataclasses.replace(
        job, league=task if isinstance(task, Task) and task.against else None
    )


def _side_by_side(config: Config, available: int) -> int:
    """How many members take no longer than one: one for each core, or all on an accelerator."""
    if jax.default_backend() != "cpu":
        return config.population
    devices = available if config.devices == "auto" else config.devices
    return devices // (1 if config.devices_per_member == "auto" else config.devices_per_member)


def _first_size(resolved: Resolved, free: int) -> int:
    """Members that train side by side cost steps, but no time."""
    config = resolved.config
    if not follows_budget(resolved.as_dict()):
        return config.population
    counts_only_time = config.stop.seconds and not (config.generations or config.stop.env_steps)
    fitting = (n for n in range(free, 0, -1) if config.population % n == 0)
    return next(fitting, 1) if counts_only_time else 1


def _layout_for(config: Config, available: int, members: int, is_exact: bool) -> Layout:
    return choose_layout(
        config.devices,
        config.devices_per_member,
        available=available,
        population=members,
        batches=config.learner.batches(),
        uses_idle_devices=config.learner.uses_idle_devices(),
        processes=jax.process_count(),
        is_exact=is_exact,
    )


def job_of(
    resolved: Resolved,
    learner: Learner | None,
    population: Population,
    layout: Layout | Placement,
    free: int = 1,
) -> Job:
    """`free` is how many members take no longer than one."""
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
        first_size=_first_size(resolved, free),
    )


def task_for(config: Config) -> Env | None:
    env = task_of(config) if config.learner.uses_env() else None
    is_own = isinstance(config.learner, custom.Config)
    if is_own and not all(simulator.replays for simulator in simulators_of(env)):
        raise InputError(
            "env: a learner of your own may step from any state, and this simulator does not "
            "repeat an episode from its seed, so it cannot go back to one. Use a built-in learner "
            "or a Trainer."
        )
    if isinstance(env, Task) and env.game and not env.game.cooperative:
        actor = Actor.from_description(learner_on(env, config).description["actor"])
        return in_league(env, actor, config)
    return env


def learner_on(task: Env | None, config: Config, devices_per_member: int = 1) -> Learner:
    build, own = find_module(learners, config.learner.kind, "learner.kind").build, config.learner
    if isinstance(task, Task) and task.seats > 1 and "num_envs" in dict(own):
        own = own.model_copy(update={"num_envs": dict(own)["num_envs"] * task.seats})
    learner: Learner = build(own, task, Split(devices_per_member))
    if isinstance(config.learner, custom.Config):
        varied = [*config.space, *config.scaled]
        keeps_values = config.scheduler.name in ("random", "replay")  # or replays checked ones
        custom.check_used(learner, varied, config.scaled if keeps_values else varied)
        return custom.scored_for(config, learner)
    return learner


# The population of a user's `Trainer`


def hosted_population(resolved: Resolved) -> tuple[HostedPopulation, Placement]:
    """It needs no run folder. The caller closes the population."""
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
    asked = config.trainer.workers, config.population, resolved.actors
    placement, parcel = place(*asked), trainer.parcel(learner)
    defaults = learner.defaults() | resolved.constants
    if placement.gpus:
        on_trial = WorkerPool(parcel, placement, config.trainer.timeout)
        placement = place(*asked, uses_gpus=uses_gpu(on_trial, config.space, defaults))
    workers = WorkerPool(parcel, placement, config.trainer.timeout)

    def checked() -> bool:
        if config.trainer.check:
            return check(workers, config, config, config.space, defaults)
        check_names(workers, config, config.space, defaults)
        return False

    return HostedPopulation(workers, config, config, checked, first), placement
