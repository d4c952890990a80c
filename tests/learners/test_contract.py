"""What every learner owes, whatever it does, under the scheduler that it comes with."""

import os
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pytest
from tiny import DISCRETE, LEARNERS, drive, job_of, results, slow_if, tiny, values, with_defaults

import evosweep
from evosweep.core.learner import CANDIDATES, policies
from evosweep.core.trees import ravel
from evosweep.engine.generation import Generation

# SAC has the most that can go wrong here: a shared buffer, two optimizers and searched values.
OTHERS = [name for name in LEARNERS if name != "sac"]


@pytest.fixture(scope="module", params=slow_if(LEARNERS, *OTHERS))
def learner(request):
    return request.param


@pytest.fixture(scope="module")
def on_four(learner, tmp_path_factory):
    """The run, and the names of the functions that were compiled for it."""
    compiled = []

    def note(event, seconds, fun_name="", **details):
        if event.endswith("jaxpr_to_mlir_module_duration"):
            compiled.append(fun_name)

    jax.monitoring.register_event_duration_secs_listener(note)
    folder = tmp_path_factory.mktemp("run")
    run = evosweep.train(with_defaults(learner, "devices=4", f"run_dir={folder}"))
    jax.monitoring.unregister_event_duration_listener(note)
    return run, compiled


def test_it_compiles_once(on_four):
    _, compiled = on_four
    assert (
        sum(compiled.count(f"jit({x.__name__})") for x in (Generation.run, Generation.train)) == 1
    )


@pytest.mark.slow
def test_what_another_process_began_it_resumes_exactly(learner, on_four):
    """Python orders sets differently in each, which must not make the run seem another."""
    overrides = with_defaults(learner, "devices=4", "run_dir=parts")
    stopping = f"from tiny import stopped; stopped({overrides}, after=2)"
    command = [sys.executable, "-c", stopping]
    elsewhere = {"PYTHONHASHSEED": "random", "PYTHONPATH": str(Path(__file__).parents[1])}
    subprocess.run(command, env=os.environ | elsewhere, check=True)
    resumed = evosweep.train(overrides)
    assert resumed.manifest["attempts"][-1]["resumed_from"] == 2
    assert results(resumed.path) == results(on_four[0].path)


@pytest.mark.slow
def test_four_devices_give_what_one_gives(learner):
    run, on_one = evosweep.train(tiny(learner, "devices=4")), job_of(tiny(learner))
    first = run.members.query("generation == 1")
    hp = values(on_one, **{name: first[f"hp.{name}"].to_numpy() for name in values(on_one)})
    _, (outcome,) = drive(on_one, hp, 1)
    assert run.manifest["devices"]["count"] == 4
    np.testing.assert_allclose(first["fitness"], outcome.episodes.returns.mean(1), rtol=1e-3)
    for name in {"critic_loss", "value_loss", "actor_loss", "sigma"} & outcome.metrics.keys():
        expected = jax.device_get(outcome.metrics[name]).result()
        np.testing.assert_allclose(first[f"train.{name}"], expected, rtol=1e-3)


@pytest.mark.slow
def test_each_searchable_name_changes_the_result(learner):
    job = job_of(tiny(learner, "devices=4"))
    flat = jax.jit(lambda member, played: ravel((policies(job.learner, member), played)))

    def result(hp):
        state, outcomes = jax.device_get(drive(job, hp, 3))
        member = jax.tree.map(lambda x: x[0], state.members)
        played = [
            each.metrics[CANDIDATES].fitness for each in outcomes if CANDIDATES in each.metrics
        ]
        return np.asarray(flat(member, played))

    hp = values(job)
    usual = result(hp)
    np.testing.assert_array_equal(result(hp), usual)
    for name, value in hp.items():
        other = {"target_entropy": 0.69}.get(name, value / 100 if value.any() else 0.9)
        assert not np.array_equal(result(values(job, **{name: other})), usual), name


def test_its_policy_loads_and_acts(learner, on_four):
    action, _ = evosweep.load_policy(on_four[0].path).act(np.zeros((5, 1)))
    assert action.shape == ((5,) if learner in DISCRETE else (5, 1))
    assert np.abs(action).max() <= 1
