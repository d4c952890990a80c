"""The smallest config of each learner, and ways to drive and compare runs."""

import itertools
import signal

import numpy as np
import pytest

from evosweep.config.compose import compose
from evosweep.core.errors import Interrupted
from evosweep.engine.generation import Inputs, PopulationState
from evosweep.run.prepare import prepare, resolve_here
from evosweep.run.training import train_run

OFF_POLICY = ("sac", "td3", "dqn")
ERL = ("erl_ga", "erl_es", "erl_eda")
CEM_RL = ("cem_rl", "cem_rl_es")
GRADIENTS_ALONE = ("ppo", "pqn", *OFF_POLICY)
LEARNERS = (*GRADIENTS_ALONE, "es", *ERL, *CEM_RL)
DISCRETE = ("pqn", "dqn")

_ON_POLICY = dict(num_envs=4, rollout_length=4, epochs=2, minibatch_size=8)
_REPLAY = dict(batch_size=8, buffer_size=256, prefill_steps=32, updates=3)
_HYBRID = dict(_REPLAY, candidates=8, warmup_steps=1)
_SETTINGS = {
    "ppo": _ON_POLICY,
    "pqn": dict(_ON_POLICY, exploration_steps=32),
    "es": dict(candidates=8),
    **{name: dict(_REPLAY, num_envs=4, rollout_length=2) for name in OFF_POLICY},
    **{name: dict(_HYBRID, injection_interval=1) for name in ERL},
    **dict.fromkeys(CEM_RL, _HYBRID),
}

STANDING_STILL = -3.95  # in `reach`: 8·E[|x|; |x| > 0.1] + E[|x|; |x| < 0.1], for x uniform in ±1


def with_defaults(learner, *overrides, env="reach"):
    """Overrides for a run of four generations on a toy environment. Later ones win.

    The learner keeps the population and the scheduler that it comes with.
    """
    discrete = ["+env.params.discrete=true"] if learner in DISCRETE else []
    return [
        *(f"learner={learner}", "env=custom", f"env.factory=toy_envs.{env}", *discrete),
        *(f"learner.{name}={value}" for name, value in _SETTINGS[learner].items()),
        *("learner.hidden_sizes=[8]", "generations=4", "steps_per_generation=2"),
        *("warmup_generations=0", "fitness_episodes=4", "eval.every=0", "eval.episodes=4"),
        *("trackers=[]", "devices=1", *overrides),
    ]


def tiny(learner, *overrides, env="reach"):
    """Like that, with four members under PBT, since the default may let nobody inherit so soon."""
    inheriting = ["population=4", "scheduler=pbt"] if learner in GRADIENTS_ALONE else []
    return with_defaults(learner, *inheriting, *overrides, env=env)


def slow_if(cases, *slow):
    """Cases for `parametrize`, of which some are left to the slow suite."""
    return [pytest.param(case, marks=[pytest.mark.slow] * (case in slow)) for case in cases]


def job_of(overrides):
    return prepare(resolve_here(compose(overrides)))


def values(job, **changed):
    """Hyperparameters from the middle of the space, as the compiled functions take them."""
    size = job.plan.population
    middle = job.hyperparameters(np.full((size, len(job.scheduler.space)), 0.5))
    return {name: np.broadcast_to(x, size).astype("f4") for name, x in (middle | changed).items()}


def inputs_for(generation, parent, hp):
    return Inputs(0, generation, parent, hp, np.float32(0))


def first_state(job, hp):
    """As the compiled functions take it, for a population that is one group."""
    (members,), pool, _ = job.population.initialize(None, 0, job.plan.population, hp)[0]
    return PopulationState(members, pool)


def drive(job, hp, generations, state=None, first=1, parent=None):
    """Runs the compiled generations without a scheduler or a record. The state is used up."""
    state = first_state(job, hp) if state is None else state
    parent = np.array(range(job.plan.population) if parent is None else parent, "i4")
    outcomes = []
    for generation in range(first, first + generations):
        inputs = inputs_for(generation, parent, hp)
        state, outcome = job.population.programs.generation(state, inputs)
        outcomes.append(outcome)
    return state, outcomes


def stopped(overrides, after):
    """Trains until a signal comes, after that generation."""
    asked = itertools.count()  # once before it begins, and after each generation
    with pytest.raises(Interrupted):
        train_run(compose(overrides), lambda: signal.SIGTERM * (next(asked) == after))


def interrupted(overrides, after):
    """The run, stopped after that generation and resumed."""
    stopped(overrides, after)
    run = train_run(compose(overrides))
    assert [attempt["resumed_from"] for attempt in run.manifest["attempts"]] == [0, after]
    return run


def first_with_most_members(run):
    sizes = run.members.groupby("generation").size()
    assert sizes.max() > sizes.iloc[0]
    return int(sizes.idxmax())


def results(folder):
    """The bytes of everything in a run folder that is promised to be reproducible."""
    files = [*folder.glob("*.parquet"), folder / "summary.json", *(folder / "policy").iterdir()]
    return {file.name: file.read_bytes() for file in files if file.name != "timings.parquet"}
