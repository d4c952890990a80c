"""Compiled code, shared among the tests of a process.

Tracing and compiling are most of a tiny run. Runs that differ only in what the compiled functions
take as arguments, or never see, get the same ones. Only built-in parts and toys are shared, since
other tests' own code may call back into Python.
"""

import gc
import json
from pathlib import Path

import jax

from evosweep.core.nested import flatten, lies_in
from evosweep.engine.compiled import CompiledPopulation
from evosweep.run import identity

NOT_COMPILED = (
    *("seed", "generations", "warmup_generations", "stop", "scheduler", "space"),
    *("anneal", "anneal_generations", "anneal_env_steps", "anneal_seconds"),
    *("checkpoint", "devices", "devices_per_member"),
    *("study", "run_dir", "trackers", "wandb", "champion", "first_draw", "eval"),
)
TOYS = ("toy_envs.", "toy_learners.")
MAPPINGS = Path("/proc/self/maps")
MOST_MAPPINGS = 40_000  # Linux allows a process 65,530, and a run's kernels take thousands

_made, _traced = {}, {}
_of_learner = identity._of_learner


def population(learner, config, mesh, searchable, team_size):
    """Takes the place of `CompiledPopulation`."""
    if MAPPINGS.exists() and MAPPINGS.read_bytes().count(b"\n") > MOST_MAPPINGS:
        forget()
        jax.clear_caches()
        gc.collect()
    new = CompiledPopulation(learner, config, mesh, searchable, team_size)
    if (compiled := _compiled_from(config)) is None:
        return new
    key = compiled, mesh, frozenset(searchable), team_size
    return _made.setdefault(key, new).for_plan(config)


def traced(resolved, hp):
    """Takes the place of the trace that tells runs apart."""
    if (compiled := _compiled_from(resolved.config)) is None:
        return _of_learner(resolved, hp)
    key = compiled, frozenset(hp)
    if key not in _traced:
        python, results = _of_learner(resolved, hp)
        if python:
            return python, results
        _traced[key] = results
    return [], dict(_traced[key])


def _compiled_from(config):
    settings = flatten(config.model_dump(mode="json"))
    code = [x for name, x in settings.items() if name.endswith(("factory", "network")) and x]
    if not all(str(name).startswith(TOYS) for name in code) or "${" in str(settings):
        return None
    compiled = {name: x for name, x in settings.items() if not lies_in(name, *NOT_COMPILED)}
    return json.dumps(compiled), jax.config.jax_enable_x64


def forget():
    _made.clear()
