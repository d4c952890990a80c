import os
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from evosweep import InputError
from evosweep.engine.devices import Layout, choose_layout


def choose(devices, population, available=8, candidates=None):
    batches = {"candidates": candidates} if candidates else {}
    return choose_layout(
        *(devices, "auto"),
        available=available,
        population=population,
        batches=batches,
        uses_idle_devices=bool(candidates),
    )


@given(st.integers(1, 100), st.integers(1, 16))
def test_auto_uses_the_most_devices_that_divide_the_population(population, available):
    most = max(count for count in range(1, available + 1) if population % count == 0)
    assert choose("auto", population, available) == Layout(most, 1)


def test_a_count_that_does_not_divide_the_population_is_refused():
    with pytest.raises(InputError, match=r"^devices: 4 do not divide population=6"):
        choose(4, 6)


def test_candidates_take_the_devices_that_members_leave():
    assert choose("auto", 1, candidates=12) == Layout(1, 6)
    assert choose("auto", 4, candidates=12) == Layout(4, 2)


@pytest.mark.slow
def test_every_core_is_a_device_even_if_the_environment_starts_jax_on_import():
    script = (
        "from evosweep.config.compose import compose\n"
        "from evosweep.run.prepare import resolve_here\n"
        "resolve_here(compose(['env=cartpole']))\n"
        "import jax; print(jax.device_count())"
    )
    plain = {name: value for name, value in os.environ.items() if name != "JAX_NUM_CPU_DEVICES"}
    printed = subprocess.check_output([sys.executable, "-c", script], env=plain)
    assert int(printed) == len(os.sched_getaffinity(0))
