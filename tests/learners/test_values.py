"""Truncation bootstraps and termination does not, in each learner that has a critic."""

import dataclasses

import jax
import jax.numpy as jnp
import pytest
from tiny import drive, job_of, tiny, values

from evosweep.rl.actor import Actor

DISCOUNT = 0.8


def learned_value(learner, job, state):
    actor = Actor.from_description(job.learner.description["actor"])
    member, obs = jax.tree.map(lambda x: x[0], state.members), jnp.ones(1)
    critic = dataclasses.replace(actor.network, outputs=1)
    if learner == "ppo":
        return critic.apply(member.model.critic, obs)[0][0]
    if learner == "dqn":
        return actor.network.apply(member.agent.actor.weights, obs)[0].max()
    return critic.apply(member.agent.critic.weights[0], obs, extra=jnp.zeros(1))[0][0]


@pytest.mark.parametrize("learner", ["ppo", "td3", "dqn"])
@pytest.mark.parametrize(("terminates", "expected"), [(False, 1 / (1 - DISCOUNT)), (True, 1)])
def test_the_value_of_a_constant_reward(learner, terminates, expected):
    plain = ["learner.normalize_rewards=false"] if learner == "ppo" else ["learner.tau=0.1"]
    job = job_of(
        tiny(
            learner,
            *(f"+env.params.terminates={terminates}", "+env.params.steps=1", *plain),
            *("scheduler=fixed", "population=1", "steps_per_generation=400"),
            *("learner.normalize_observations=false", f"learner.discount={DISCOUNT}"),
            env="constant",
        )
    )
    state, _ = drive(job, values(job, lr=0.01), 2)
    assert learned_value(learner, job, state) == pytest.approx(expected, rel=0.03)
