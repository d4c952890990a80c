"""Compiled code calls Python, and is cached all the same."""

import gc
from pathlib import Path

import jax
import numpy as np

from evosweep import process
from evosweep.simulators.callback import Callbacks


def multiplying(factor):
    """Whatever the factor, it is the same program but for its owner."""
    owner = Callbacks()

    def function(given):
        return [factor * given["x"], ~given["flags"], given["none"]]

    return jax.jit(lambda given: owner.call("multiply", function, function(given), given))


GIVEN = {"x": np.arange(6, dtype="f4").reshape(2, 3), "flags": np.eye(2) > 0, "none": np.ones(0)}


def test_programs_that_are_alive_together_each_call_their_own_function():
    double, triple = multiplying(2), multiplying(3)
    for program, factor in ((double, 2), (triple, 3), (double, 2)):
        product, flags, none = program(GIVEN)
        assert np.array_equal(product, factor * GIVEN["x"])
        assert flags.tolist() == [[False, True], [True, False]] and none.shape == (0,)


def test_a_later_owner_finds_the_program_in_the_cache_and_is_the_one_that_it_calls(tmp_path):
    with process.restored():
        process.cache_compiled_code(str(tmp_path))
        process.set_jax_option("jax_persistent_cache_min_compile_time_secs", 0)
        for factor in (2, 3):
            jax.clear_caches()
            gc.collect()
            assert multiplying(factor)(GIVEN)[0].tolist() == (factor * GIVEN["x"]).tolist()
            assert len(list(Path().glob("jit__lambda*-cache"))) == 1
