"""Truncation bootstraps and termination does not, in each learner that has a critic."""

import jax
import jax.numpy as jnp
import pytest
from tiny import DISCRETE, OFF_POLICY, drive, job_of, slow_if, tiny, values

from evosweep.rl.actor import Actor

DISCOUNT = 0.8


def learned_value(learner, job, state, obs):
    actor = Actor.from_description(job.learner.description["actor"])
    member = jax.tree.map(lambda x: x[0], state.members)
    if learner in DISCRETE:
        return actor.network.apply(job.learner.policy(member).weights, obs)[0].max()
    critic = job.plan.learner.critic(actor)
    if learner == "ppo":
        return critic.apply(member.model.critic, obs)[0][0]
    # Of the policy's own action, since the buffer soon holds no other.
    action = actor.distributions(member.agent.actor.weights, obs[None]).mode()[0]
    return critic.apply(member.agent.critic.weights[0], obs, extra=action)[0][0]


SIMULATED = "toy_simulators.TwoEnds"


@pytest.mark.parametrize("factory", slow_if(["toy_envs.two_ends", SIMULATED], SIMULATED))
@pytest.mark.parametrize("learner", slow_if(["ppo", "pqn", "td3", "dqn"], "pqn", "td3", "dqn"))
def test_the_value_of_a_constant_reward(learner, factory):
    plain = ["learner.tau=0.1"] if learner in OFF_POLICY else ["learner.normalize_rewards=false"]
    job = job_of(
        tiny(
            learner,
            *plain,
            *("scheduler=fixed", "population=1", "steps_per_generation=400"),
            *("learner.normalize_observations=false", f"learner.discount={DISCOUNT}"),
            f"env.factory={factory}",
        )
    )
    state, _ = drive(job, values(job, lr=0.01), 2)
    job.population.close()
    found = jax.jit(jax.vmap(lambda obs: learned_value(learner, job, state, obs)))
    assert found(jnp.array([[1.0], [-1]])).tolist() == pytest.approx(
        [1 / (1 - DISCOUNT), 1], rel=0.03
    )


@pytest.mark.slow
def test_n_steps_give_the_value_of_an_episode_that_never_bootstraps():
    """Its steps look alike, and are worth 1 + γ + γ², 1 + γ and 1. One step would give 15/7."""
    settings = "learner.n_step=3", f"learner.discount={DISCOUNT}", "+env.params.terminates=true"
    alone = "scheduler=fixed", "population=1", "steps_per_generation=400", "learner.batch_size=256"
    plain = "learner.normalize_observations=false", "learner.normalize_rewards=false"
    job = job_of(tiny("dqn", *settings, *alone, *plain, "learner.epsilon=1", env="constant"))
    state, _ = drive(job, values(job, lr=0.003), 2)
    expected = (3 + 2 * DISCOUNT + DISCOUNT**2) / 3
    assert learned_value("dqn", job, state, jnp.ones(1)) == pytest.approx(expected, rel=0.06)
