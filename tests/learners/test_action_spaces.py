"""Every pair of learner and action space can be trained, or is refused before anything is made."""

from pathlib import Path

import numpy as np
import pytest
from tiny import CEM_RL, ERL, tiny

import evosweep

FITTING = [
    ("ppo", None, True),
    ("es", None, True),
    *((name, "dqn", True) for name in ERL),
    *((name, "sac", False) for name in ("erl_ga", *CEM_RL)),
]
UNFITTING = [
    *((name, None, True) for name in ("sac", "td3", *ERL, *CEM_RL)),
    ("pqn", None, False),
    ("dqn", None, False),
    ("erl_ga", "dqn", False),
    ("cem_rl", "dqn", True),
]


def overrides(learner, agent, discrete):
    chosen = [f"learner.agent={agent}"] if agent else []
    return tiny(learner, f"++env.params.discrete={discrete}", *chosen)


@pytest.mark.slow
@pytest.mark.parametrize(("learner", "agent", "discrete"), FITTING)
def test_a_fitting_pair_trains(learner, agent, discrete):
    run = evosweep.train(overrides(learner, agent, discrete))
    assert np.isfinite(run.members["fitness"]).all()


@pytest.mark.parametrize(("learner", "agent", "discrete"), UNFITTING)
def test_an_unfitting_pair_is_refused(learner, agent, discrete):
    with pytest.raises(evosweep.InputError, match=r"^learner.*(actions|critic)"):
        evosweep.train(overrides(learner, agent, discrete))
    assert not Path("runs").exists()
