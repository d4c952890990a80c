"""Choices for a CPU. Training members in blocks must change nothing but rounding."""

import functools
from pathlib import Path
from types import SimpleNamespace

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from tiny import drive, inputs_for, job_of, tiny, values

import evosweep
from evosweep import load_run
from evosweep.core.plan import Numerics
from evosweep.core.trees import ravel
from evosweep.engine.compiler import describe, members_at_once, options_for
from evosweep.engine.devices import Layout
from evosweep.record.identity import changes_since
from evosweep.record.writer import Recorder

GPU = SimpleNamespace(devices=np.array([SimpleNamespace(platform="gpu")]))


@given(st.integers(1, 5000))
def test_blocks_are_equal_and_as_small_as_that_allows(members):
    size = members_at_once(Layout(1, 1).mesh(), members)
    assert members % size == 0
    assert size >= min(4, members)
    assert all(members % smaller for smaller in range(4, size))


def test_a_gpu_trains_all_its_members_at_once():
    assert members_at_once(GPU, 64) == 64


def test_xla_knows_the_option_that_makes_a_gpu_deterministic():
    assert options_for(GPU, Numerics()) == {}
    [(name, value)] = options_for(GPU, Numerics(deterministic=True)).items()
    assert jax.jit(abs, compiler_options={name: value})(-1) == 1
    with pytest.raises(Exception, match="No such compile option"):
        jax.jit(abs, compiler_options={f"{name}s": value})(-1)


@pytest.mark.parametrize(
    ("platform", "asked", "flags", "exact"),
    [
        ("cpu", False, "", True),
        ("gpu", False, "", False),
        ("gpu", True, "", True),
        ("gpu", False, "--xla_gpu_deterministic_ops=true --other", True),
        ("gpu", False, "--xla_gpu_deterministic_ops=false", False),
    ],
)
def test_a_run_is_recorded_as_exact_only_where_it_is(platform, asked, flags, exact, monkeypatch):
    monkeypatch.setenv("XLA_FLAGS", flags)
    devices, numerics = {"platform": platform}, describe(platform, Numerics(deterministic=asked))
    Recorder(Path()).begin({}, name="run", fingerprint="0", devices=devices, numerics=numerics)
    [attempt] = load_run(".").manifest["attempts"]
    assert attempt["exact"] is attempt["numerics"]["deterministic"] is exact
    assert bool(changes_since(attempt, devices, numerics)) is not exact


def test_the_precision_reaches_every_product_and_the_record_but_not_the_process():
    job = job_of(tiny("ppo", "numerics.matmul_precision=float32"))
    arguments = job.abstract_state, inputs_for(1, np.arange(4, dtype="i4"), values(job))
    program = job.population.programs.generation.lower(*arguments).as_text()
    products = [line for line in program.splitlines() if "dot_general" in line]
    assert products and all("[HIGHEST, HIGHEST]" in line for line in products)
    assert job.numerics()["default_matmul_precision"] == "float32"
    assert jax.config.jax_default_matmul_precision is None


@pytest.mark.parametrize(("disabled", "level"), [(False, 2), (True, None)])
def test_jaxs_switch_for_optimizations_is_not_overridden(disabled, level):
    name = "jax_disable_most_optimizations"
    before = jax.config.read(name)
    jax.config.update(name, disabled)
    options = options_for(Layout(1, 1).mesh(), Numerics())
    jax.config.update(name, before)
    assert options.get("xla_backend_optimization_level") == level


@functools.cache
def trained(*overrides):
    job = job_of(tiny("ppo", "population=8", *overrides))
    hp = values(job, lr=np.linspace(1e-3, 1e-2, 8))
    state, (outcome,) = drive(job, hp, 1, parent=[7, 1, 2, 3, 4, 5, 0, 7])
    return jax.device_get((jax.vmap(ravel)(state.members.model), outcome.episodes.returns))


@pytest.mark.parametrize(
    "layout",
    [["devices=1"], ["devices=2", "devices_per_member=2"]],
)
@pytest.mark.slow
def test_blocks_give_what_one_batch_gives_and_inherit_from_each_other(layout):
    for in_blocks, at_once in zip(trained(*layout), trained("devices=4"), strict=True):
        np.testing.assert_allclose(in_blocks, at_once, rtol=1e-3, atol=1e-4)


def test_blocks_take_a_state_with_an_empty_array():
    learner = evosweep.Learner(
        hyperparameters={"speed": 1.0},
        init=lambda key, hp: (np.float32(0), np.zeros((2, 0))),
        step=lambda key, state, hp: ((state[0] + hp["speed"], state[1]), {}),
        policy=lambda state: {"x": state[0]},
        score=lambda key, policy, episodes: policy["x"] * np.ones(episodes),
    )
    sizes = dict(population=8, devices=1, generations=1, steps_per_generation=3)
    run = evosweep.train(learner=learner, scheduler="fixed", trackers=[], **sizes)
    assert run.members["fitness"].tolist() == [3] * 8
