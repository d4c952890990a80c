"""What every learner owes, whatever it does."""

import jax
import numpy as np
import pytest
from tiny import LEARNERS, drive, job_of, results, slow_if, tiny, values

import evosweep
from evosweep.core.learner import CANDIDATES, policies
from evosweep.core.trees import ravel
from evosweep.engine.generation import Generation

# These only combine an agent and an evolver that the others have tried.
VARIANTS = ("erl_es", "erl_eda", "cem_rl_es")


@pytest.fixture(scope="module", params=slow_if(LEARNERS, *VARIANTS))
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
    run = evosweep.train(tiny(learner, "devices=4", f"run_dir={tmp_path_factory.mktemp('run')}"))
    jax.monitoring.unregister_event_duration_listener(note)
    return run, compiled


def test_it_compiles_once(on_four):
    _, compiled = on_four
    assert compiled.count(f"jit({Generation.run.__name__})") == 1


def resumes_exactly(learner, whole):
    evosweep.train(tiny(learner, "devices=4", "generations=2", "run_dir=parts"))
    resumed = evosweep.train(tiny(learner, "devices=4", "run_dir=parts"))
    assert resumed.manifest["attempts"][-1]["resumed_from"] == 2
    assert results(resumed.path) == results(whole.path)


def test_it_resumes_exactly(learner, on_four):
    resumes_exactly(learner, on_four[0])


@pytest.mark.slow
def test_built_again_it_resumes_exactly(learner, on_four):
    resumes_exactly(learner, on_four[0])


@pytest.mark.parametrize(
    "learner", slow_if(LEARNERS, "td3", "dqn", "erl_ga", "cem_rl", *VARIANTS), indirect=True
)
def test_four_devices_give_what_one_gives(learner, on_four):
    (run, _), on_one = on_four, job_of(tiny(learner))
    first = run.members.query("generation == 1")
    hp = values(on_one, **{name: first[f"hp.{name}"].to_numpy() for name in values(on_one)})
    _, (outcome,) = drive(on_one, hp, 1)
    assert run.manifest["devices"]["count"] == 4
    np.testing.assert_allclose(first["fitness"], outcome.episodes.returns.mean(1), rtol=1e-3)
    for name in {"critic_loss", "value_loss", "actor_loss", "sigma"} & outcome.metrics.keys():
        expected = jax.device_get(outcome.metrics[name]).result()
        np.testing.assert_allclose(first[f"train.{name}"], expected, rtol=1e-3)


def test_each_searchable_name_changes_the_result(learner, on_four):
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
    assert action.shape == ((5,) if learner == "dqn" else (5, 1))
    assert np.abs(action).max() <= 1
