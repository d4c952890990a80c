"""Each loss against numbers worked by hand.

The networks have no hidden layer, so their outputs are `obs @ kernel + bias`.
"""

import dataclasses
import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import toy_envs
from numpy.testing import assert_allclose

from evosweep.agents import AgentConfig, AgentState, Critics, dqn, fresh, sac, td3
from evosweep.learners import ppo, pqn
from evosweep.rl.actor import ActorParameters
from evosweep.rl.replay import Batch
from evosweep.rl.rollout import Transition

LINEAR = AgentConfig(
    hidden_sizes=(),
    activation="tanh",
    layer_norm=False,
    conv_channels=(),
    normalize_observations=False,
)
HP = dict(lr=0.01, discount=0.9, tau=0.5, actor_lr_factor=2.0, pessimism=1.0)
LOG_TWO = math.log(2)


def test_the_surrogate_gives_no_more_than_the_clipped_ratio_earns():
    ratio, advantage = np.array([1.5, 1.5, 0.5, 0.5, 1.1]), np.array([2, -2, 2, -2, 2])
    found = jax.jit(ppo.clipped_surrogate)(np.log(ratio), advantage, 0.2)
    assert_allclose(found, [-2.4, 3, -1, 1.6, -2.2], rtol=1e-6)


def linear(kernel, bias):
    return {"output": {"kernel": np.array(kernel, "f4"), "bias": np.array(bias, "f4")}}


def test_ppo_adds_the_value_error_and_subtracts_the_entropy():
    actor = LINEAR.actor("categorical", toy_envs.reach(discrete=True))
    critic = dataclasses.replace(actor.network, outputs=1)
    model = ppo.Model(linear([[0, 0]], [0, 0]), linear([[2]], [1]))  # π = ½, and V(1) = 3
    batch = ppo.Sequence(
        obs=np.ones((2, 1)),
        action=np.array([0, 1]),
        done=np.zeros(2, bool),
        finite=np.array([True, False]),  # so that each mean is half of the first step's term
        log_prob=np.log([0.25, 0.5]),  # ρ = 2, which is clipped to 1.2
        advantage=np.array([5.0, 99]),
        target=np.array([7.0, 99]),
        actor_memory=None,
        critic_memory=None,
    )
    hp = dict(clip=0.2, value_weight=0.5, entropy_weight=0.1)
    total, terms = jax.jit(lambda: ppo.loss(model, batch, hp, actor, critic))()
    expected = dict(policy_loss=-6, value_loss=8, entropy=LOG_TWO, kl=1 - LOG_TWO)
    assert {name: 2 * x for name, x in terms.items()} == pytest.approx(expected, rel=1e-5)
    assert 2 * total == pytest.approx(-6 + 0.5 * 8 - 0.1 * LOG_TWO, rel=1e-5)


def test_pqn_regresses_on_lambda_returns_of_the_highest_values():
    actor = LINEAR.actor("q_values", toy_envs.reach(discrete=True))
    weights = linear([[1, -1]], [0, 0])  # Q(s) = (s, -s), so the highest value is |s|
    steps = Transition(
        obs=np.array([[1.0], [2], [1], [3], [5], [6], [7]]),
        action=np.array([0, 1, 0, 0, 0, 0, 0]),
        reward=np.array([1, 2, 3, 4, 5, np.nan, 7]),
        next_obs=np.array([[2.0], [-4], [3], [9], [6], [np.nan], [8]]),
        terminated=np.array([0, 0, 0, 1, 0, 0, 0], bool),
        done=np.array([0, 1, 0, 1, 0, 1, 0], bool),
    )
    hp = dict(discount=0.5, q_lambda=0.25)
    batch = jax.jit(lambda: pqn.assess(actor, ActorParameters(weights, None), hp, steps, None))()
    truncated, terminated = 2 + 0.5 * 4, 4
    expected = [
        *(1 + 0.5 * (0.75 * 2 + 0.25 * truncated), truncated),
        *(3 + 0.5 * (0.75 * 3 + 0.25 * terminated), terminated),
        5 + 0.5 * 6,  # the step after it diverged
        7 + 0.5 * 8,  # the rollout ends
    ]
    assert_allclose(batch.target[batch.finite], expected, rtol=1e-6)
    errors = np.array([1, -2, 1, 3, 5, 7]) - expected
    total, _ = jax.jit(lambda: pqn.loss(weights, batch, actor))()
    assert total == pytest.approx((errors**2 / 2).sum() / 7, rel=1e-6)


def updater(update, state, action, noise, **hp):
    """Takes one step on (s = 1, a, r, s' = 2), and gives the state and the metrics."""

    @jax.jit
    def step(reward=1.0, terminated=False):
        columns = [1.0], action, reward, [2.0], jnp.where(terminated, 0, HP["discount"])
        batch = Batch(*(jnp.array(x)[None] for x in columns))
        return update(state, batch, jnp.array([[noise]]), HP | hp, lambda tree: tree)

    def numbers(**changes):
        after, metrics = jax.device_get(step(**changes))
        return after, {name: float(metric[0]) for name, metric in metrics.items()}

    return numbers


def trained(weights, target):
    return fresh(weights)._replace(target=target)


def bias(weights):
    return weights["output"]["bias"]


def test_dqn_values_the_online_choice_with_the_target_network():
    agent = dqn.build(LINEAR, toy_envs.reach(discrete=True))
    # Q(1) = (1, 2) and Q(2) = (2, 4), so the second action is chosen. Q'(2) = (9, 5).
    state = AgentState(trained(linear([[1, 2]], [0, 0]), linear([[0, 0]], [9, 5])), None)
    update = updater(agent.update_critic, state, action=0, noise=0.0)
    after, metrics = update()
    assert metrics == pytest.approx(dict(critic_loss=(1 + 0.9 * 5 - 1) ** 2 / 2, skipped_updates=0))
    assert_allclose(bias(after.actor.weights), [0.01, 0], rtol=1e-4)  # Adam's first step is `lr`
    assert_allclose(bias(after.actor.target), [(9 + 0.01) / 2, 5 / 2], rtol=1e-5)
    assert update(reward=3.0, terminated=True)[1]["critic_loss"] == pytest.approx(2)

    after, metrics = update(reward=np.nan)
    assert metrics == dict(critic_loss=0, skipped_updates=1) and not bias(after.actor.weights).any()


# Q₁ = s + 2a and Q₂ = 4 - a. Their targets are Q₁' = 10 and Q₂' = s + a.
TWINS = linear([[1], [2]], [0]), linear([[0], [-1]], [4])
TARGET_TWINS = linear([[0], [0]], [10]), linear([[1], [1]], [0])


def twin_error(target):
    """At s = 1 and a = 0.5, Q₁ = 2 and Q₂ = 3.5."""
    return ((2 - target) ** 2 + (3.5 - target) ** 2) / 2


def test_pessimism_moves_an_ensembles_value_from_the_mean_to_the_lowest():
    config = LINEAR.model_copy(update={"critics": 3})
    critics = Critics.of(config, config.actor("deterministic", toy_envs.reach()), "td3")
    ensemble, at = (*TWINS, linear([[0], [0]], [6.5])), (np.ones((1, 1)), np.full((1, 1), 0.5))
    found = [critics.cautious_value(ensemble, *at, pessimism)[0] for pessimism in (0, 0.25, 1)]
    assert found == pytest.approx([4, 3.5, 2])  # of 2, 3.5 and 6.5
    assert critics.loss(ensemble, *at, np.array([3.0])) == pytest.approx((1 + 0.25 + 12.25) / 3)


def test_td3_regresses_on_the_lower_smoothed_target_and_its_actor_ascends_the_first_critic():
    agent = td3.build(LINEAR, toy_envs.reach())
    actor = trained(linear([[0]], [math.atanh(0.25)]), linear([[0]], [math.atanh(-0.5)]))
    state = AgentState(actor, trained(TWINS, TARGET_TWINS))
    smoothing = dict(target_noise=0.2, target_noise_clip=0.5)

    after, metrics = updater(agent.update_critic, state, [0.5], 1.0, **smoothing)()
    target = 1 + 0.9 * (2 - 0.5 + 0.2)  # 2.53, between the two
    assert metrics["critic_loss"] == pytest.approx(twin_error(target), rel=1e-5)
    assert_allclose([*map(bias, after.critic.weights)], [[0.01], [3.99]], rtol=1e-4)

    # The noise is clipped, and then the action to ±1.
    for noise, limit, action in [(9.0, 0.5, 0), (-9.0, 0.8, -1)]:
        smoothing["target_noise_clip"] = limit
        _, metrics = updater(agent.update_critic, state, [0.5], noise, **smoothing)()
        assert metrics["critic_loss"] == pytest.approx(twin_error(1 + 0.9 * (2 + action)), rel=1e-5)

    after, metrics = updater(agent.update_actor, state, [0.5], 0.0)()
    assert metrics["actor_loss"] == pytest.approx(-(1 + 2 * 0.25), rel=1e-5)
    assert bias(after.actor.weights) == pytest.approx(math.atanh(0.25) + 0.02, rel=1e-4)


def test_sac_adds_the_entropy_to_its_values_and_tunes_the_temperature():
    agent = sac.build(LINEAR, toy_envs.reach())
    critics = (sac.SoftCritic(x, np.float32(y)) for x, y in [(TWINS, LOG_TWO), (TARGET_TWINS, 9)])
    state = AgentState(fresh(linear([[0, 0]], [0, 0])), trained(*critics))  # u is standard normal
    u = math.atanh(0.6)
    log_prob = -(u**2) / 2 - math.log(2 * math.pi) / 2 - math.log(1 - 0.6**2)  # -0.713

    after, metrics = updater(agent.update_critic, state, [0.5], u, target_entropy=0.5)()
    error = twin_error(1 + 0.9 * (2 + 0.6 - 2 * log_prob))
    expected = dict(critic_loss=error, entropy=-log_prob, temperature=2, skipped_updates=0)
    assert metrics == pytest.approx(expected, rel=1e-5)
    assert_allclose([*map(bias, after.critic.weights.twins)], [[0.01], [4.01]], rtol=1e-4)
    # The entropy is above its target, so the temperature falls.
    assert after.critic.weights.log_temperature == pytest.approx(LOG_TWO - 0.01, rel=1e-4)
    after, _ = updater(agent.update_critic, state, [0.5], u, target_entropy=0.8)()
    assert after.critic.weights.log_temperature == pytest.approx(LOG_TWO + 0.01, rel=1e-4)

    after, metrics = updater(agent.update_actor, state, [0.5], u)()
    assert metrics["actor_loss"] == pytest.approx(2 * log_prob - (1 + 2 * 0.6), rel=1e-5)
    # By the mean, that loss has the slope 2·2a - 2·(1 - a²) = 1.12, so the mean falls.
    assert bias(after.actor.weights)[0] == pytest.approx(-0.02, rel=1e-4)
