"""The short trial by which a trainer is known again."""

from pathlib import Path

import pytest
from trainers.climbing import config
from trainers.toys import Climber

from evosweep.record.identity import TRIAL
from evosweep.run.identity import identify
from evosweep.run.prepare import resolve_here


def trial(toy, **hp):
    given = config(toy, space=None, learner=hp)
    results = identify(resolve_here(given)).results
    return {k.removeprefix(f"{TRIAL}'s "): x for k, x in results.items() if k.startswith(TRIAL)}


@pytest.mark.parametrize("cores", [[0], [0, 1]])
def test_a_trial_shows_what_one_step_gives_in_any_process(cores, monkeypatch):
    monkeypatch.setattr("evosweep.run.identity.cores", lambda: cores)
    climber = Climber(1, {})
    metrics = climber.train(2, Climber.hyperparameters, 1)
    expected = {f"metric {name}": repr(float(value)) for name, value in metrics.items()}
    expected["score"] = repr(climber.score(4, 4))

    seen = trial("Witness")
    assert expected.items() <= seen.items() and "metric process" not in seen
    assert not Path("run").exists()


def test_a_trial_shows_nothing_of_a_trainer_that_is_unseeded_or_fails():
    assert trial("Unseeded") == trial("Faulty", gait="run") == {}
