"""`load_policy`, against NumPy and SciPy."""

import json
import pickle
from pathlib import Path

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from policy.actors import KINDS, actor, observations, saved
from scipy import special, stats

from evosweep import Box, Discrete, InputError, load_policy

KEY = jax.random.key(0)
MIDDLE, HALF_WIDTH = np.array([0, 2.5]), np.array([2, 2.5])


def loaded(actor, **hp):
    return load_policy(saved(Path("policy"), actor, hp))


def outputs_of(policy, obs):
    """A normalizer and two tanh layers."""
    w = policy.get_weights()
    x = np.clip((obs - w["normalizer/mean"]) / np.sqrt(w["normalizer/variance"]), -10, 10)
    for layer in ("hidden_0", "hidden_1"):
        x = np.tanh(x @ w[f"weights/{layer}/kernel"] + w[f"weights/{layer}/bias"])
    return x @ w["weights/output/kernel"] + w["weights/output/bias"]


def test_a_categorical_policy_follows_its_softmax():
    policy, obs = loaded(KINDS["categorical"]), observations(KINDS["categorical"], 20)
    log_p = special.log_softmax(outputs_of(policy, obs), axis=1)
    actions, state = policy.act(obs)
    assert_array_equal(actions, log_p.argmax(1))
    assert state is None and policy.initial_state() is None
    assert_allclose(policy.log_prob(obs, np.ones(20, int)), log_p[:, 1], atol=1e-5)
    assert (policy.log_prob(obs, np.full(20, 3)) == -np.inf).all()
    drawn, _ = policy.act(np.tile(obs[0], (4000, 1)), key=KEY)
    assert_allclose(np.bincount(drawn) / 4000, np.exp(log_p[0]), atol=0.03)


def test_a_gaussian_policy_acts_and_has_its_density_in_the_environment_s_units():
    policy, obs = loaded(actor("gaussian")), observations(actor("gaussian"), 20)
    mean = MIDDLE + HALF_WIDTH * outputs_of(policy, obs)
    assert_allclose(policy.act(obs)[0], np.clip(mean, [-2, 0], [2, 5]), atol=1e-5)
    spread = HALF_WIDTH * np.exp(policy.get_weights()["weights/log_std"])
    action = np.tile([0.5, 1.0], (20, 1))
    expected = stats.norm.logpdf(action, mean, spread).sum(1)
    assert_allclose(policy.log_prob(obs, action), expected, atol=1e-4)


def test_a_squashed_density_sums_to_one_and_describes_the_exploring_actions():
    policy = loaded(actor("tanh_gaussian", actions=Box(1, 5, (1,))))
    policy.set_weights({"weights/output/bias": [0.3, -1.0]})
    obs, grid = np.zeros((4000, 3)), np.linspace(0, 6, 4000)
    density = np.exp(policy.log_prob(obs, grid[:, None]))
    assert np.trapezoid(density, grid) == pytest.approx(1, abs=1e-2)
    assert not density[(grid < 1) | (grid > 5)].any()
    drawn, _ = policy.act(obs, key=KEY)
    assert drawn.mean() == pytest.approx(np.trapezoid(grid * density, grid), abs=0.04)


def test_deterministic_and_value_policies_explore_as_their_champion_did():
    policy = loaded(actor("deterministic"), exploration_noise=0.01)
    obs = np.zeros((2000, 3))
    assert_allclose(policy.act(obs, key=KEY)[0].std(0), 0.01 * HALF_WIDTH, rtol=0.1)
    with pytest.raises(InputError, match="deterministic"):
        policy.log_prob(obs[0], MIDDLE)

    policy = loaded(KINDS["q_values"], epsilon=0.2)
    assert np.exp(policy.log_prob(2, policy.act(2)[0])) == pytest.approx(0.8 + 0.2 / 4)


@pytest.mark.parametrize("kind", ["dictionary", "recurrent"])
def test_a_batch_of_any_shape_gives_what_its_rows_give(kind):
    policy, obs = loaded(KINDS[kind]), observations(KINDS[kind], 2, 3)
    together = policy.act(obs)
    alone = policy.act(jax.tree.map(lambda x: x[1, 2], obs))
    jax.tree.map(lambda a, b: assert_allclose(a[1, 2], b, atol=1e-5), together, alone)
    assert policy.act(observations(KINDS[kind], 0))[0].shape == (0, *together[0].shape[2:])


def test_a_recurrent_policy_remembers_through_its_state():
    policy, obs = loaded(KINDS["recurrent"]), observations(KINDS["recurrent"], 4)
    first, state = policy.act(obs)
    assert_array_equal(policy.act(obs, policy.initial_state(4))[0], first)
    assert np.abs(policy.act(obs, state)[0] - first).max() > 0.01
    with pytest.raises(InputError, match=r"state: expected shape \(4, 5\)"):
        policy.act(obs, state[0])


def test_weights_are_copies_and_setting_them_changes_the_actions():
    policy, obs = loaded(KINDS["categorical"]), observations(KINDS["categorical"], 20)
    before, weights = policy.act(obs)[0], policy.get_weights()
    policy.get_weights()["weights/output/kernel"][:] = 0
    policy.set_weights({"weights/output/bias": [0, 0, 100]})
    assert (policy.act(obs)[0] == 2).all() and not (before == 2).all()
    policy.set_weights(weights)
    assert_array_equal(policy.act(obs)[0], before)


@pytest.mark.parametrize(
    ("use", "message"),
    [
        (lambda p: p.act(np.zeros(4)), r"ends in \(3,\), got \(4,\)"),
        (lambda p: p.act({"x": 1}), "obs: expected an array"),
        (lambda p: p.log_prob(np.zeros(3), np.zeros(3)), r"action: expected shape \(2,\)"),
        (lambda p: p.set_weights({"weights/log_sd": 0}), "Did you mean 'weights/log_std'"),
        (lambda p: p.set_weights({"weights/log_std": 0}), r"needs shape \(2,\)"),
    ],
)
def test_a_wrong_argument_is_named(use, message):
    with pytest.raises(InputError, match=message):
        use(loaded(KINDS["gaussian"]))


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda d: d.update(format_version=99), "Upgrade evosweep"),
        (lambda d: d.pop("hyperparameters"), "cannot be read"),
        (lambda d: d["actor"].pop("action_space"), "does not describe"),
        (lambda d: d["actor"].update(head="other"), "does not describe"),
        (lambda d: d["actor"]["architecture"].update(activation="eval"), "does not describe"),
        (lambda d: d["actor"]["architecture"].update(hidden_sizes=[9, 8]), "needs shape"),
    ],
)
def test_a_damaged_description_is_refused(damage, message):
    file = saved(Path("policy"), actor("categorical", actions=Discrete(2))) / "policy.json"
    description = json.loads(file.read_text())
    damage(description)
    file.write_text(json.dumps(description))
    with pytest.raises(InputError, match=message):
        load_policy("policy")


def test_a_pickle_in_place_of_the_weights_is_not_run():
    class Marker:
        def __reduce__(self):
            return open, ("marker", "w")

    folder = saved(Path("policy"), KINDS["gaussian"])
    (folder / "weights.safetensors").write_bytes(pickle.dumps(Marker()))
    with pytest.raises(InputError, match="cannot be read"):
        load_policy(folder)
    assert not Path("marker").exists()


def test_the_parts_of_an_action_are_chosen_independently():
    policy, obs = loaded(KINDS["controls"]), observations(KINDS["controls"], 20)
    features = np.hstack(
        [np.eye(3)[obs[0] + 1], obs[1], np.eye(3)[obs[2][:, 0] + 1], np.eye(2)[obs[2][:, 1] - 5]]
    )
    # In the order of the names: two switches, two dials and the gear, and then the torques.
    *logits, mean = np.split(outputs_of(policy, features), [2, 4, 7, 9, 13], axis=1)
    action, _ = policy.act(obs)
    chosen = np.column_stack([action["arm"][1], action["dials"], action["gear"]])
    assert_array_equal(chosen, np.transpose([x.argmax(1) for x in logits]) + np.r_[0, 0, -1, 5, 1])

    spread = HALF_WIDTH * np.exp(policy.get_weights()["weights/log_std"])
    expected = stats.norm.logpdf(action["arm"][0], MIDDLE + HALF_WIDTH * mean, spread).sum(1)
    expected += sum(special.log_softmax(x, axis=1).max(1) for x in logits)
    assert_allclose(policy.log_prob(obs, action), expected, atol=1e-4)

    with pytest.raises(
        InputError, match=r"obs.0 lies outside its space, the integers from -1 to 1"
    ):
        policy.act((obs[0] + 1, *obs[1:]))


def test_a_masked_policy_takes_only_legal_actions_and_needs_no_privileged_part():
    policy, obs = loaded(KINDS["masked"]), observations(KINDS["masked"], 500)
    assert obs.keys() == {"action_mask", "b"}
    obs["action_mask"] = np.tile([1, 0, 1, 0, 1], (500, 1))
    for key in (None, KEY):
        assert set(map(tuple, policy.act(obs, key=key)[0].tolist())) <= {(-1, 6), (1, 6)}
    p = [np.exp(policy.log_prob(obs, np.tile([dial, 6], (500, 1)))) for dial in (-1, 0, 1)]
    assert_allclose(p[0] + p[2], 1, rtol=1e-5)
    assert not p[1].any()


def test_a_policy_that_was_trained_without_its_mask_still_acts_without_it():
    one = actor("categorical", {"action_mask": Box(0, 1, (2,))}, Discrete(2))
    policy = loaded(one)
    policy.set_weights({"weights/output/bias": [100, 0]})
    assert policy.act({"action_mask": np.array([0, 1])})[0] == 0
