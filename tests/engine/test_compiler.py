"""Choices for a CPU. Training members in blocks must change nothing but rounding."""

from types import SimpleNamespace

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from tiny import drive, job_of, tiny, values

from evosweep.core.trees import ravel
from evosweep.engine.compiler import members_at_once, options_for
from evosweep.engine.devices import Layout


@given(st.integers(1, 5000))
def test_blocks_are_equal_and_as_small_as_that_allows(members):
    size = members_at_once(Layout(1, 1).mesh(), members)
    assert members % size == 0
    assert size >= min(4, members)
    assert all(members % smaller for smaller in range(4, size))


def test_a_gpu_trains_all_its_members_at_once():
    mesh = SimpleNamespace(devices=np.array([SimpleNamespace(platform="gpu")]))
    assert members_at_once(mesh, 64) == 64


@pytest.mark.parametrize(("disabled", "level"), [(False, 2), (True, None)])
def test_jaxs_switch_for_optimizations_is_not_overridden(disabled, level):
    name = "jax_disable_most_optimizations"
    before = jax.config.read(name)
    jax.config.update(name, disabled)
    options = options_for(Layout(1, 1).mesh())
    jax.config.update(name, before)
    assert options.get("xla_backend_optimization_level") == level


@pytest.mark.parametrize("layout", [["devices=1"], ["devices=2", "devices_per_member=2"]])
def test_blocks_give_what_one_batch_gives_and_inherit_from_each_other(layout):
    def trained(*overrides):
        job = job_of(tiny("ppo", "population=8", *overrides))
        hp = values(job, lr=np.linspace(1e-3, 1e-2, 8))
        state, (outcome,) = drive(job, hp, 1, parent=[7, 1, 2, 3, 4, 5, 0, 7])
        return jax.vmap(ravel)(state.members.model), outcome.episodes.returns

    for in_blocks, at_once in zip(trained(*layout), trained("devices=4"), strict=True):
        np.testing.assert_allclose(in_blocks, at_once, rtol=1e-3, atol=1e-4)
