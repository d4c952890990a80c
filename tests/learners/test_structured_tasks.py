"""Action masks, actions of several parts, and observations that only a critic sees."""

import jax
import numpy as np
import pytest
import toy_envs
from tiny import ERL, tiny

import evosweep
from evosweep.agents import AgentConfig, AgentState, dqn, fresh
from evosweep.rl.normalizer import Moments
from evosweep.rl.replay import Batch

BEST_MASKED_RETURN = 8 * (4 / 2 + 3 / 4 + 2 / 8 + 1 / 16)


def linear(**changes):
    layers = dict(hidden_sizes=(), activation="tanh", layer_norm=False, conv_channels=())
    return AgentConfig(**layers, normalize_observations=True, **changes)


def test_a_mask_is_not_normalized():
    actor = linear().actor("categorical", toy_envs.masked(2))
    moments = Moments(np.full(3, 5.0), np.full(3, 4.0), 1)
    assert jax.jit(actor.normalize)(moments, np.array([1, 0, 1.0])).tolist() == [1, 0, -2]


def test_dqn_s_target_is_the_best_legal_value():
    agent = dqn.build(linear(), toy_envs.masked(3))
    weights = {"output": {"kernel": np.zeros((4, 3), "f4"), "bias": np.array([1, 2, 9], "f4")}}
    obs, next_obs = np.array([[1, 0, 0, 1.0]]), np.array([[1, 1, 0, 1.0]])
    batch = Batch(obs, np.array([0]), np.array([3.0]), next_obs, np.array([0.5]))
    hp = dict(lr=0.1, tau=0.1)
    _, metrics = jax.jit(
        lambda: agent.update_critic(AgentState(fresh(weights), None), batch, 0, hp, lambda x: x)
    )()
    assert metrics["critic_loss"].total == (3 + 0.5 * 2 - 1) ** 2 / 2


def test_only_the_critic_depends_on_a_privileged_part():
    actor = linear(privileged=["gust"]).actor("gaussian", toy_envs.gusty())

    def depends(network):
        weights = jax.tree.map(
            lambda x: np.ones(x.shape), jax.eval_shape(network.init, jax.random.key(0))
        )
        return jax.jit(jax.grad(lambda obs: network.apply(weights, obs)[0][0]))(np.ones(2)).tolist()

    assert (depends(actor.network), depends(actor.critic())) == ([0, 1], [1, 1])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("learner", "env", "override"),
    [("ppo", "console", "learner.memory_size=2"), ("sac", "gusty", "learner.privileged=[gust]")],
)
def test_it_combines_with_memory_and_with_an_entropy_bonus(learner, env, override):
    assert np.isfinite(evosweep.train(tiny(learner, override, env=env)).members["fitness"]).all()


def train(env, learner, *overrides):
    task = ["env=custom", f"env.factory=toy_envs.{env}", f"learner={learner}"]
    run = evosweep.train([*task, "trackers=[]", "devices=1", "eval.episodes=1000", *overrides])
    print(env, learner, run.summary["champion"]["return_mean"])
    return run


def assert_no_illegal_action(run):
    assert not run.members["train.diverged_episodes"].any()
    assert not run.members.filter(like="skipped_updates").any(axis=None)
    assert np.isfinite(run.members["fitness"]).all()


@pytest.mark.slow
@pytest.mark.parametrize("learner", ["ppo", "pqn", "dqn"])
def test_a_masked_task_is_learned_without_one_illegal_action(learner):
    run = train("masked", learner, "population=2", "generations=16")
    assert_no_illegal_action(run)
    assert run.summary["champion"]["return_mean"] > 0.97 * BEST_MASKED_RETURN
    if learner == "dqn":  # the prefill lost no step either
        first = run.members.query("generation == 1")
        assert (first["train.buffer_size"] == 4096 + first["train.env_steps"].sum()).all()


@pytest.mark.slow
@pytest.mark.parametrize("choice", [["es"], [ERL[0], "learner.agent=dqn"]], ids=" ".join)
def test_evolution_takes_no_illegal_action(choice):
    assert_no_illegal_action(evosweep.train(tiny(*choice, env="masked")))


@pytest.mark.slow
@pytest.mark.parametrize(
    "choice", [["ppo", "population=2", "generations=15"], ["es", "learner.candidate_episodes=32"]]
)
def test_a_dictionary_of_actions_is_learned(choice):
    assert train("console", *choice).summary["champion"]["return_mean"] > -0.3  # -3 at random


@pytest.mark.slow
@pytest.mark.parametrize(("learner", "loss"), [("ppo", "value_loss"), ("td3", "critic_loss")])
def test_a_critic_explains_by_a_privileged_part_what_the_policy_cannot_see(learner, loss):
    plain = ["learner.normalize_rewards=false"] if learner == "ppo" else []
    settings = ["scheduler=fixed", "population=1", "generations=10", "learner.privileged=[gust]"]
    run = train("gusty", learner, *settings, *plain)
    assert run.members[f"train.{loss}"].iloc[-1] < 1  # the gust alone has a variance of 33
    seen = np.linspace(-0.8, 0.8, 9)[:, None]
    action, _ = evosweep.load_policy(run.path).act({"seen": seen})
    np.testing.assert_allclose(action, seen, atol=0.25)
