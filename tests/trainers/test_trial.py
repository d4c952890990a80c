"""The short trial by which a trainer is known again."""

import contextlib
from pathlib import Path

import pytest
from trainers.climbing import config
from trainers.toys import Climber

from evosweep.run.hosting import population_for
from evosweep.run.prepare import resolve_here


def trial(toy, workers=2, **hp):
    population, _ = population_for(resolve_here(config(toy, trainer={"workers": workers})))
    with contextlib.closing(population):
        return population.trial(Climber.hyperparameters | hp)


@pytest.mark.parametrize("workers", [1, 2])
def test_a_trial_shows_what_one_step_gives_in_any_process(workers):
    climber = Climber(1, {})
    metrics = climber.train(2, Climber.hyperparameters, 1)
    expected = {f"the metric {name}": repr(float(value)) for name, value in metrics.items()}
    expected["the score"] = repr(climber.score(4, 2))

    seen = trial("Witness", workers)
    assert expected.items() <= seen.items() and "the metric process" not in seen
    assert not Path("run").exists()


def test_a_trial_shows_nothing_of_a_trainer_that_is_unseeded_or_fails():
    assert trial("Unseeded") == trial("Faulty", gait="run") == {}
