"""Stored programs, in processes of their own: only a later process shows what a file is worth."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from tiny import results, tiny

SCRIPT = """
import sys
import jax, numpy as np
from evosweep import process
from evosweep.engine import programs
process.begin_command()
import factor

def function(x):
    print("traced")
    return {"root": jax.numpy.linalg.cholesky(x * factor.VALUE + 0.0)}

jitted = jax.jit(function, keep_unused=True)
if kind := sys.argv[1]:
    jitted = programs.store_for(kind, "cpu").program("root", jitted, jax.devices()[:1])
print(int(jitted(np.ones((1, 1), "f4"))["root"][0, 0]))
"""


def python(*arguments):
    own = {
        "JAX_COMPILATION_CACHE_DIR": "cache",
        "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
        "PYTHONPATH": str(Path(__file__).parents[1]),
    }
    ran = subprocess.run(
        [sys.executable, *arguments], env=os.environ | own, capture_output=True, text=True
    )
    assert ran.returncode == 0, ran.stderr
    return ran.stdout.split()


def call(kind="one"):
    return python("-c", SCRIPT, kind)


def test_a_program_is_traced_again_only_after_a_source_has_changed():
    Path("factor.py").write_text("VALUE = 4")
    assert [call(), call()] == [["traced", "2"], ["2"]]
    Path("factor.py").write_text("VALUE = 16")
    assert call() == ["traced", "4"]


@pytest.mark.slow
def test_a_program_is_found_from_another_main_module():
    Path("factor.py").write_text("VALUE = 4")
    for name in ("first.py", "second.py"):
        Path(name).write_text(f"import multiprocessing{SCRIPT}")  # which gives it a second name
    assert [python("first.py", "one"), python("second.py", "one")] == [["traced", "2"], ["2"]]


@pytest.mark.slow
def test_another_kind_of_run_finds_the_executable_and_damage_costs_only_time():
    Path("factor.py").write_text("VALUE = 4")
    assert [call(), call("other"), call("other")] == [["traced", "2"], ["traced", "2"], ["2"]]
    for file in Path("cache").glob("evosweep/*/*"):
        file.write_bytes(file.read_bytes()[:-9])
    assert call() == ["traced", "2"]


@pytest.mark.slow
def test_an_executable_from_the_cache_of_jax_is_not_stored():
    Path("factor.py").write_text("VALUE = 4")
    assert [call(""), call(), call()] == [["traced", "2"]] * 3


@pytest.mark.slow
@pytest.mark.parametrize("learner", ["ppo", "erl_ga"])
def test_a_command_gives_the_same_results_with_stored_programs(learner):
    def train(folder, *overrides):
        python(
            "-m", "evosweep", "train", *tiny(learner, "devices=2", f"run_dir={folder}", *overrides)
        )
        return {file: file.stat().st_mtime_ns for file in Path("cache").glob("evosweep/*/*")}

    stored = train("cold")
    assert (
        stored and train("warm", "generations=2") == train("warm") == train("b", "seed=1") == stored
    )
    assert results(Path("warm")) == results(Path("cold")) != results(Path("b"))
