"""`Faulty` fails whenever its gait is `run`."""

import numpy as np
import pytest
from trainers.climbing import train

import evosweep
from evosweep.core.errors import RunError


def faulty(fault, **changes):
    learner = {"params": {"fault": fault}}
    return train("Faulty", learner=learner, run_dir=fault, generations=3, **changes).members


def assert_replaced(members, told):
    failed = members["hp.gait"] == "run"
    assert failed[:6].any() and members["failure"][~failed].isna().all()
    assert members["failure"][failed].str.contains(told).all()
    assert np.isfinite(members["fitness"]).equals(~failed)
    parents = members["parent"][6:] + 6 * (members["generation"][6:] - 2)
    assert not failed[parents].any()


@pytest.mark.slow
def test_a_member_that_raises_or_scores_nan_is_replaced_and_its_traceback_recorded(messages):
    # The check's own trials fail too, with that gait.
    raising = faulty("raise", trainer={"check": True})
    assert_replaced(raising, r"(?s)toys.py.*in stumble.*ZeroDivisionError: it fell$")
    assert "failed in generation 1: ZeroDivisionError: it fell" in messages.text
    assert "diverged" not in messages.text
    assert_replaced(faulty("nan"), "score returned nan")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("fault", "told"),
    [("kill", "Crash: the worker's process was killed"), ("hang", "in stumble\nTimeout: .* 3 s")],
)
def test_a_member_that_takes_its_worker_down_costs_the_others_there_nothing(fault, told):
    members = faulty(fault, trainer={"workers": 1, "timeout": 3})
    assert_replaced(members, told)
    assert members.drop(columns="failure").equals(faulty("raise").drop(columns="failure"))


def test_if_all_fail_the_run_does_with_the_first_traceback(messages):
    everyone = {"learner": {"gait": "run"}, "space": {"gait": None}, "trainer": {"check": True}}
    with pytest.raises(RunError, match=r"(?s)every member has failed.*Member 0:.*it fell"):
        train("Faulty", **everyone)
    assert "could not be checked" in messages.text
    run = evosweep.load_run("run")
    assert run.status == "failed" and "in stumble" in run.summary["reason"]
    assert run.members["failure"].str.endswith("it fell").tolist() == [True] * 6
