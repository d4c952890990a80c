"""Building a job from a resolved config: the last checks, before anything is compiled."""

import contextlib
from collections.abc import Mapping
from typing import Any

import jax

from evosweep import learners
from evosweep.config.resolve import Resolved, devices_asked, resolve
from evosweep.config.schema import Config
from evosweep.config.search import weights
from evosweep.core.axes import Split
from evosweep.core.env import Env
from evosweep.core.errors import InputError
from evosweep.core.learner import Learner
from evosweep.engine.compiled import CompiledPopulation
from evosweep.engine.devices import Layout, choose_layout, configure_jax
from evosweep.engine.hosted.team import Placement
from evosweep.engine.job import Job
from evosweep.engine.memory import check_fits
from evosweep.engine.population import Population
from evosweep.engine.simulated import SimulatedPopulation, as_it_began
from evosweep.envs import build_env
from evosweep.envs._task import build_task
from evosweep.learners import custom, trainer
from evosweep.plugins.modules import find_module
from evosweep.record.layout import CHECKPOINTS
from evosweep.run import hosting
from evosweep.run.warm_start import starting_from
from evosweep.simulators.simulator import simulators_of


def resolve_here(composed: Mapping[str, Any]) -> Resolved:
    """Resolves the config, once JAX is ready for the code that this runs."""
    configure_jax(devices_asked(composed))
    return resolve(composed)


def prepare(resolved: Resolved) -> Job:
    if isinstance(resolved.config.learner, trainer.Config):
        population, placement = hosting.population_for(resolved)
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
    if task and simulators_of(task):
        task = as_it_began(task, bool(config.env.max_steps), resolved.path / CHECKPOINTS)
    learner = learner_on(task, config, layout.per_member)
    parts = learner, config, layout.mesh(), resolved.hyperparameters, resolved.scheduler.team_size
    if not (simulators := simulators_of(task)):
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
        defaults=resolved.defaults,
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
        varied = [*config.space, *config.anneal]
        keeps_values = config.scheduler.name in ("random", "replay")  # or replays checked ones
        custom.check_used(learner, varied, config.anneal if keeps_values else varied)
    return starting_from(config.init_policy, learner) if config.init_policy else learner
