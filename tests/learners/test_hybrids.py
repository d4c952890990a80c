"""Both halves of a hybrid work, and its record is exact."""

import functools

import jax
import numpy as np
import pytest
from tiny import CEM_RL, ERL, STANDING_STILL, drive, first_state, job_of, tiny, values

import evosweep
from evosweep.core.learner import CANDIDATES, ORIGINS

pytestmark = pytest.mark.slow  # `test_learning` has the short version

NO_VARIATION = {
    "erl_ga": dict(mutation_fraction=0),
    "erl_es": dict(sigma=0),
    "erl_eda": dict(sigma=0),
    "cem_rl": dict(variance_floor=0),
    "cem_rl_es": dict(sigma=0),
}
MUCH_VARIATION = {"erl_ga": dict(mutation_fraction=0.5), "cem_rl": dict(variance_floor=0.1)}
GOOD = -1.5


@pytest.fixture(scope="module", params=[*ERL, *CEM_RL])
def hybrid(request):
    name = request.param
    overrides = ["learner.updates=20", "learner.batch_size=32", "learner.buffer_size=20000"]
    overrides += ["learner.candidate_episodes=8", "steps_per_generation=1"]
    overrides += ["learner.initial_sigma=0"] if name == "cem_rl" else []
    return name, job_of(tiny(name, *overrides))


@functools.partial(jax.jit, static_argnums=(0, 1))
def center_return(policy, score, members):
    center = policy(jax.tree.map(lambda x: x[0], members))
    return score(jax.random.key(0), center, 512).returns.mean()


def evolver_returns(job, **hp):
    """The return of the evolver's own best guess, at the start and after training."""

    def of(state):
        return float(center_return(job.learner.policy, job.learner.score, state.members))

    state = first_state(job, values(job, **hp))
    return of(state), of(drive(job, values(job, **hp), 150, state)[0])


def test_evolution_improves_without_the_agent(hybrid):
    name, job = hybrid
    variation = MUCH_VARIATION.get(name, dict(sigma=0.2))
    apart = dict(injection_step=0) if name == "erl_eda" else {}
    before, after = evolver_returns(job, lr=0, **variation, **apart)
    assert before == pytest.approx(STANDING_STILL, abs=0.4) and after > GOOD


def test_the_agent_improves_the_evolver_without_variation(hybrid):
    name, job = hybrid
    assert evolver_returns(job, lr=0, **NO_VARIATION[name])[1] < STANDING_STILL + 0.5
    assert evolver_returns(job, lr=3e-3, **NO_VARIATION[name])[1] > GOOD


@pytest.mark.parametrize("learner", ["erl_ga", "cem_rl"])
def test_the_evolver_is_told_what_the_very_weights_earned(learner):
    """The GA's center is the fittest that it was told of, and so must earn that fitness again."""
    overrides = ["learner.evolver=ga", "steps_per_generation=1", "learner.mutation_fraction=0"]
    job = job_of(tiny(learner, *overrides, env="bandit"))
    state, winners = None, set()

    @jax.jit
    def earned(members):
        center = job.learner.policy(jax.tree.map(lambda x: x[0], members))
        return job.learner.score(jax.random.key(0), center, 1).returns[0]

    for generation in range(1, 16):
        state, (outcome,) = drive(job, values(job, lr=0.01), 1, state, first=generation)
        played = jax.device_get(outcome.metrics[CANDIDATES])
        told = np.where(played.origin >= 0, played.fitness, -np.inf).ravel()
        assert earned(state.members) == pytest.approx(told.max(), abs=1e-5)
        winners.add(ORIGINS[played.origin.ravel()[told.argmax()]])
    assert winners & {"injected", "updated"}


def test_erl_under_pbt_records_exact_counts():
    overrides = ["scheduler=pbt", "population=2", "devices=4", "learner.updates=per_step"]
    overrides += ["steps_per_generation=1", "learner.buffer_size=4096"]
    run = evosweep.train(tiny("erl_ga", *overrides, env="sudden_end"))
    members, candidates = run.members.set_index(["generation", "member"]), run.candidates
    assert set(run.config["space"]) == {"lr", "mutation_strength"}
    assert (members["parent"] != members.index.get_level_values("member")).sum() == 3

    evolved = candidates.query("origin != 'injected'").groupby(["generation", "member"])
    assert (evolved.size() == 8).all() and candidates["episode_length"].nunique() > 1
    steps = evolved["episode_length"].sum() + members["train.agent_env_steps"]
    np.testing.assert_array_equal(members["train.env_steps"], steps)
    stored = 32 + steps.groupby("generation").sum().cumsum()
    np.testing.assert_array_equal(members["train.buffer_size"].groupby("generation").max(), stored)

    first = members.xs(0, level="member")
    assert first["train.episodes"].tolist() == [8, 10, 10, 10]
    assert first["train.updates"].tolist() == [0, *first["train.env_steps"][1:]]
    assert first["train.agent_return"].isna().tolist() == [True, False, False, False]
    assert first.filter(like="injections_").sum(axis=1).tolist() == [0, 0, 1, 1]
    injected = candidates.query("origin == 'injected' and member == 0")
    np.testing.assert_allclose(injected["fitness"], first["train.agent_return"][2:], rtol=1e-6)
