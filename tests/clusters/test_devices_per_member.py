import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from jax.sharding import Mesh
from jax.sharding import PartitionSpec as P
from tiny import drive, inputs_for, job_of, tiny, values

from evosweep import InputError
from evosweep.agents import Critics
from evosweep.core.axes import DATA, Split
from evosweep.core.trees import by_path
from evosweep.learners import ppo

slow = pytest.mark.slow


def on_each_device(function, count):
    """What each of that many devices computes, along a new leading axis."""
    mesh = Mesh(jax.devices()[:count], (DATA,))
    sharded = jax.shard_map(
        lambda: function()[None], mesh=mesh, in_specs=(), out_specs=P(DATA), check_vma=False
    )
    return jax.jit(sharded)()


@settings(max_examples=6)
@given(st.integers(2, 4), st.integers(1, 3), st.integers(0, 99))
def test_the_averaged_gradient_is_the_whole_batchs(count, rows_each, seed):
    rng, split = np.random.default_rng(seed), Split(count)
    x, y, w = (rng.normal(size=size) for size in [(count * rows_each, 3), count * rows_each, 3])

    def averaged():
        own_x, own_y = split.share((jnp.asarray(x), jnp.asarray(y)))
        assert len(own_x) == rows_each
        return split.mean(jax.grad(lambda w: ((own_x @ w - own_y) ** 2).mean())(jnp.asarray(w)))

    whole = 2 * x.T @ (x @ w - y) / len(x)
    np.testing.assert_allclose(on_each_device(averaged, count), [whole] * count, atol=1e-5)


@settings(max_examples=6)
@given(st.integers(2, 4), st.integers(1, 9))
def test_rows_that_do_not_divide_are_each_mapped_once(count, rows):
    squares = on_each_device(lambda: Split(count).map(jnp.square, jnp.arange(rows)), count)
    assert squares.tolist() == [[row**2 for row in range(rows)]] * count


def trained(learner, overrides, devices):
    """One member's state and outcome after a generation, by name."""
    layout = f"devices={devices}", f"devices_per_member={devices}"
    one = "population=1", "scheduler=fixed", "learner.normalize_observations=true"
    job = job_of(tiny(learner, *one, *layout, *overrides))
    assert job.layout.per_member == devices
    state, [outcome] = drive(job, values(job), generations=1)
    return by_path({"state": state, "outcome": outcome})


@slow
@pytest.mark.parametrize(
    ("learner", "overrides"),
    [
        # One unclipped update on the whole rollout: Adam's first moment is a tenth of its gradient.
        (
            "ppo",
            [
                *("steps_per_generation=1", "learner.epochs=1"),
                *("learner.minibatch_size=16", "learner.max_grad_norm=1e9"),
            ],
        ),
        ("ppo", []),
        ("ppo", ["learner.memory_size=4", "learner.minibatch_size=16"]),
        *((name, []) for name in ("pqn", "sac", "td3", "dqn", "erl_es", "cem_rl")),
    ],
)
def test_a_member_on_four_devices_learns_what_it_learns_on_one(learner, overrides):
    split, whole = trained(learner, overrides, 4), trained(learner, overrides, 1)
    # Adam's steps do not show a gradient's scale, but its moments do.
    assert any(name.endswith("/mu") and np.abs(leaf).max() > 1e-3 for name, leaf in whole.items())
    for name, leaf in split.items():
        first, *others = (shard.data for shard in leaf.addressable_shards)
        np.testing.assert_array_equal(others, [first] * 3, err_msg=name)
        if leaf.dtype.kind == "f":
            np.testing.assert_allclose(leaf, whole[name], rtol=1e-3, atol=1e-5, err_msg=name)
        else:  # steps, episodes, updates and the buffer's size
            np.testing.assert_array_equal(leaf, whole[name], err_msg=name)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("learner", "owner", "key"), [("ppo", ppo, "minibatch_size"), ("sac", Critics, "batch_size")]
)
def test_the_devices_batches_add_up_to_the_configured_one(learner, owner, key, monkeypatch):
    sizes, loss = set(), owner.loss

    def noting_the_size(*arguments):
        sizes.add(len(arguments[1].obs if learner == "ppo" else arguments[2]))
        return loss(*arguments)

    monkeypatch.setattr(owner, "loss", noting_the_size)
    job = job_of(tiny(learner, "devices=4", "devices_per_member=2", f"learner.{key}=16"))
    job.population.programs.generation.eval_shape(
        job.abstract_state, inputs_for(1, np.arange(4), values(job))
    )
    assert sizes == {8}


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["devices=3", "devices_per_member=3"], r"3 does not divide learner.num_envs \(4\)"),
        (["devices=4", "devices_per_member=4", "learner.batch_size=6"], r"batch_size \(6\)"),
        (["devices=2", "devices_per_member=4"], "4 does not fit into devices=2"),
    ],
)
def test_a_batch_is_never_resized_to_suit_the_devices(overrides, message):
    with pytest.raises(InputError, match=f"^devices_per_member: .*{message}"):
        job_of(tiny("sac", *overrides))
