"""A generation in which no fitness is finite, although the members are sound."""

import numpy as np
import pytest
from tiny import results
from toy_learners import ADDING

import evosweep
from evosweep.cli.main import main

UNLUCKY = [*ADDING, "learner.params.unlucky_at=2", "champion.finalists=3", "champion.history=true"]


def test_the_run_goes_on_and_if_it_ends_there_takes_an_earlier_policy(messages):
    best = []
    whole = evosweep.train(UNLUCKY, run_dir="whole", callback=lambda x: best.append(x.best))
    finite = np.isfinite(whole.members["fitness"]).groupby(whole.members["generation"]).sum()
    assert finite.tolist() == [4, 0, 4, 4] and best[1] == best[0]
    assert "4 member(s) diverged in generation 2" in messages.text
    assert whole.evaluations["generation"].tolist() == [1, 3, 4]
    assert 2 not in [x["generation"] for x in whole.summary["champion"]["finalists"]]

    champion = evosweep.train([*UNLUCKY, "generations=2"]).summary["champion"]
    assert champion["generation"] == 1 and np.isfinite(champion["return_mean"])
    assert results(evosweep.train(UNLUCKY).path) == results(whole.path)


def test_twice_running_ends_it():
    with pytest.raises(evosweep.RunError, match="every member diverged in generation 2"):
        evosweep.train([*ADDING, "learner.params.diverges_at=2"])
    run = evosweep.load_run("run")
    assert run.members["generation"].max() == 3 and run.summary["generations"] == 1


@pytest.mark.slow
def test_it_is_tracked_and_reported(messages):
    evosweep.train([*UNLUCKY, "trackers=[mlflow,wandb]"])
    assert main(["report", "run", "--out", "report"]) == 0
    warnings = [x.message for x in messages.records if x.levelname == "WARNING"]
    assert not [text for text in warnings if "mlflow" in text or "wandb" in text]
