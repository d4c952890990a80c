"""Each kind of space, between a network's units and the environment's."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special, stats

from evosweep import Box, Discrete
from evosweep.core.env import MultiBinary, MultiDiscrete
from evosweep.rl import distributions
from evosweep.rl.spaces import kind_of, read_space

KEYS = jax.random.split(jax.random.key(0), 12_000)


def random_actions(space, legal=None):
    kind = kind_of(space)
    draw = jax.vmap(lambda key: kind.to_env(kind.random_action(key, legal)))
    return jax.device_get(jax.jit(draw)(KEYS))


def assert_uniform(values, expected):
    found, counts = np.unique(values, return_counts=True)
    assert found.tolist() == expected
    assert_allclose(counts, len(values) / len(expected), rtol=0.06)


def test_random_actions_are_of_the_declared_type_and_reach_every_value_equally():
    actions = random_actions(
        {
            "crates": Box(-1.5, 2, (), np.int8),
            "flag": Box(0, 1, (), bool),
            "large": Box(2**22 - 2, 2**22, (), np.int32),
            "pair": (Discrete(3, start=-1), MultiBinary(1)),
            "dials": MultiDiscrete([2, 4], start=[7, 0]),
        }
    )
    assert (actions["crates"].dtype, actions["flag"].dtype) == (np.int8, bool)
    assert_uniform(actions["crates"], [-1, 0, 1, 2])
    assert_uniform(actions["flag"], [False, True])
    assert np.unique(actions["large"]).tolist() == [2**22 - 2, 2**22 - 1, 2**22]
    assert_uniform(actions["pair"][0], [-1, 0, 1])
    assert_uniform(actions["pair"][1], [0, 1])
    assert_uniform(actions["dials"] @ [10, 1], [70, 71, 72, 73, 80, 81, 82, 83])


def test_random_actions_keep_to_the_mask():
    actions = random_actions(MultiDiscrete([2, 3]), np.array([0, 1, 1, 0, 1], bool))
    assert_uniform(actions @ [10, 1], [10, 12])


ARRAYS = st.one_of(
    st.builds(Discrete, st.integers(1, 4), st.integers(-2, 2)),
    st.builds(MultiDiscrete, st.lists(st.integers(1, 4), min_size=1, max_size=3), st.just(3)),
    st.builds(MultiBinary, st.sampled_from([1, 3, (2, 2)])),
    st.builds(Box, st.just(-9), st.just(3), st.just((2,)), st.sampled_from(["f4", "i4"])),
)
SPACES = ARRAYS | st.tuples(ARRAYS, ARRAYS) | st.fixed_dictionaries({"b": ARRAYS, "a": ARRAYS})


@given(SPACES)
def test_a_description_is_read_back(space):
    described = kind_of(space).describe(as_action=True)
    assert kind_of(read_space(described)).describe(as_action=True) == described


@settings(max_examples=6)
@given(SPACES)
def test_an_action_lies_in_its_space_and_converts_back(space):
    kind = kind_of(space)

    def there_and_back(key):
        action = kind.to_env(kind.random_action(key))
        return action, kind.to_env(kind.from_env(action)[0]), kind.contains(action)

    action, again, inside = jax.jit(jax.vmap(there_and_back))(KEYS[:50])
    assert inside.all()
    jax.tree.map(lambda a, b: assert_allclose(a, b, atol=1e-5), action, again)


def test_a_discrete_observation_is_one_hot_and_one_outside_its_space_is_nan():
    features = jax.jit(kind_of((Discrete(3, start=1), MultiDiscrete([2, 3]))).features)
    assert features((1.0, np.array([1, 2]))).tolist() == [1, 0, 0, 0, 1, 0, 0, 1]
    for outside in (0.0, 4.0, 1.5):
        assert np.isnan(features((outside, np.array([1, 2])))[:3]).all()
    assert np.isnan(features((1.0, np.array([2, 0])))[3:]).all()


def test_a_masked_distribution_is_that_of_the_legal_options_alone():
    outputs, legal = np.array([0.5, 9, -1, 2, 3], "f4"), np.array([1, 0, 1, 0, 0], bool)

    @jax.jit
    def measures(outputs):
        def entropy(outputs):
            found = kind_of(MultiDiscrete([3, 2])).distribution(
                outputs, legal, distributions.Categorical, None
            )
            return found.entropy(), (found.mode(), found.log_prob(jnp.array([2, 0])))

        return jax.value_and_grad(entropy, has_aux=True)(outputs)

    (entropy, (mode, log_prob)), gradient = measures(outputs)
    # The second choice has no legal option, as at the end of a game, and so keeps both.
    first, second = special.softmax([0.5, -1]), special.softmax([2, 3])
    assert entropy == pytest.approx(stats.entropy(first) + stats.entropy(second), rel=1e-5)
    assert log_prob == pytest.approx(np.log(first[1] * second[0]), rel=1e-5)
    assert mode.tolist() == [0, 1]
    assert_array_equal(gradient != 0, [True, False, True, True, True])
    assert np.isfinite(gradient).all()


def test_epsilon_is_shared_among_the_legal_actions():
    explorer = distributions.EpsilonGreedy(np.array([1, -np.inf, 2, 0]), 0.3)
    p = np.exp(jax.jit(jax.vmap(explorer.log_prob))(np.arange(4)))
    assert_allclose(p, [0.1, 0, 0.8, 0.1], atol=1e-6)
