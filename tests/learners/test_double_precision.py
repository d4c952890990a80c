"""With JAX_ENABLE_X64, new arrays are float64 unless they say otherwise."""

import jax
import numpy as np
import pytest
from tiny import LEARNERS, inputs_for, job_of, tiny, values

import evosweep

ALL = [
    *([name] for name in LEARNERS),
    ["ppo", "learner.memory_size=4", "devices=2", "devices_per_member=2"],
    ["cem_rl", "learner.agent=sac", "learner.updates=per_step", "devices=2"],
    ["sac", "devices=2", "devices_per_member=2"],
    ["es", "learner.evolver=evosax"],
]


@pytest.fixture(autouse=True)
def _double_precision():
    jax.config.update("jax_enable_x64", True)
    yield
    jax.config.update("jax_enable_x64", False)


def test_a_generation_keeps_the_dtypes_of_the_state():
    job = job_of(tiny("erl_es", "learner.agent=sac", "devices=2", "devices_per_member=2"))
    before, parent = job.abstract_state, np.arange(job.plan.population)
    after, _ = job.population.programs.generation.eval_shape(
        before, inputs_for(1, parent, values(job))
    )
    assert jax.tree.all(jax.tree.map(lambda a, b: a.dtype == b.dtype, before, after))


@pytest.mark.slow
@pytest.mark.parametrize("choice", ALL, ids=" ".join)
def test_it_trains_and_its_policy_acts(choice):
    run = evosweep.train(tiny(*choice, "generations=2"))
    assert np.isfinite(run.members["fitness"]).all()
    assert np.isfinite(evosweep.load_policy(run.path).act(np.zeros(1))[0]).all()
