"""What an environment that gives NaN, or blows up, does to each family of learners."""

import jax
import numpy as np
import pytest
from tiny import drive, job_of, tiny, values

import evosweep
from evosweep.learners.es import Played
from evosweep.rl.rollout import Transition

NORMALIZED = "learner.normalize_observations=true"


def finite(tree):
    return all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(tree))


def observed(buffer):
    """The number that each valid transition began with, and the one that followed."""
    return buffer.frames[0][buffer.seen[buffer.valid], 0]


def total(outcomes, name):
    return sum(jax.device_get(each.metrics[name]).result().sum() for each in outcomes)


def test_ppo_learns_from_the_finite_steps_and_counts_the_others():
    job = job_of(tiny("ppo", "learner.rollout_length=6", "population=1", env="doomed"))
    state, outcomes = jax.device_get(drive(job, values(job), 3))
    assert finite(state.members.model) and finite(state.members.returns)
    assert total(outcomes, "diverged_episodes") > 0 and total(outcomes, "skipped_updates") == 0
    assert np.isfinite(total(outcomes, "value_loss"))
    assert outcomes[0].metrics["episode_return"].total % 6 == 0
    healthy = total(outcomes, "episodes") - total(outcomes, "diverged_episodes")
    assert state.members.observations.samples == 6 * healthy
    assert state.members.observations.mean == pytest.approx(3, abs=0.3)


@pytest.mark.slow
@pytest.mark.parametrize("devices", [1, 2])
def test_an_episode_that_diverges_rollouts_later_leaves_the_shared_buffer(devices):
    """Episodes last three rollouts, and all end together."""
    sizes = ["learner.prefill_steps=96", "learner.buffer_size=1024", "steps_per_generation=3"]
    job = job_of(tiny("td3", *sizes, f"devices={devices}", NORMALIZED, env="doomed"))
    state, outcomes = jax.device_get(drive(job, values(job), 4))
    assert total(outcomes, "diverged_episodes") > 10
    rows = observed(state.pool)
    assert len(rows) > 300 and rows.max() < 7 and (rows[:, 1] > rows[:, 0]).all()
    assert finite(state.members.agent)


def test_of_whole_episodes_only_those_that_stay_finite_are_usable():
    reward = np.array([[[1, 1, np.nan], [1, np.nan, 1], [1, 1, 1]]])  # the first is over by then
    played = Played(
        None, None, {}, np.array([[2, 2, 3]]), Transition(None, None, reward, *[None] * 3)
    )
    usable = jax.jit(lambda played: played.usable)(played)
    np.testing.assert_array_equal(usable, [[[1, 1, 0], [0, 0, 0], [1, 1, 1]]])


@pytest.mark.slow
@pytest.mark.parametrize("learner", ["es", "erl_ga", "cem_rl"])
def test_whole_episodes_that_diverge_enter_neither_the_normalizer_nor_the_buffer(learner):
    prefill = [] if learner == "es" else ["learner.prefill_steps=96"]
    job = job_of(tiny(learner, NORMALIZED, "learner.candidate_episodes=4", *prefill, env="doomed"))
    state, outcomes = jax.device_get(drive(job, values(job), 2))
    assert total(outcomes, "diverged_episodes") > 0
    assert state.members.observations.mean == pytest.approx(3, abs=0.3)
    assert state.pool is None or observed(state.pool).max() < 7


def toy(name):
    return ["env=custom", f"env.factory=toy_envs.{name}", "trackers=[]", "devices=1"]


@pytest.mark.slow
@pytest.mark.parametrize(
    "overrides",
    [
        [*toy("blow_up"), "learner=es", "generations=100"],
        [*toy("offset"), "learner=es", "learner.evolver=ga"],
    ],
    ids=["a blow-up", "a bias"],
)
def test_evolution_learns_the_task(overrides):
    score = evosweep.train(overrides).summary["champion"]["return_mean"]
    print(score)
    assert score > -0.5


@pytest.mark.slow
def test_rare_rewards_of_nan_kill_no_ppo_member():
    run = evosweep.train([*toy("rare_nan"), "scheduler=random", "population=4", "generations=40"])
    assert (run.members.groupby("member")["train.diverged_episodes"].sum() > 0).all()
    print(last := run.members.query("generation == 40")["fitness"].tolist())
    assert min(last) > -0.5
