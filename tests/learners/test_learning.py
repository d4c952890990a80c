"""Each family of learners learns to walk to 0, under the scheduler that it comes with.

An untrained policy stands still. The best one walks at full speed, and earns about -0.6.
"""

import numpy as np
import pytest
from tiny import STANDING_STILL, slow_if, with_defaults

import evosweep

LEARNED = STANDING_STILL + 0.7 * (-0.6 - STANDING_STILL)

_UPDATES = ["learner.batch_size=32", "learner.buffer_size=8192", "learner.prefill_steps=256"]
_HYBRID = [*_UPDATES, "learner.updates=20", "learner.candidate_episodes=8"]
FAMILIES = {
    "ppo": ["population=2", "learner.num_envs=16", "learner.epochs=8", "learner.minibatch_size=32"],
    "pqn": ["population=2", "learner.num_envs=16", "learner.epochs=8", "learner.minibatch_size=32"],
    "sac": ["population=2", *_UPDATES, "learner.updates=10", "learner.critic_sizes=[32]"],
    # Scouts alone would solve the task, and so would the noise of CEM, without a single gradient.
    "es": ["learner.candidates=16", "learner.candidate_episodes=8", "learner.scout_fraction=0"],
    "erl_ga": _HYBRID,
    "cem_rl": [*_HYBRID, "learner.initial_sigma=0", "learner.variance_floor=0", "learner.lr=3e-3"],
}


def train(learner, *overrides):
    length = ["generations=5", "steps_per_generation=10", "eval.episodes=256"]
    return evosweep.train(with_defaults(learner, *length, *FAMILIES[learner], *overrides))


def returns_of(run):
    """All that must be good. In a hybrid, either half alone could make a good champion."""
    champion = run.summary["champion"]["return_mean"]
    if "train.agent_return" not in run.members:
        return [champion]
    sampled = run.candidates.query("origin == 'sampled' and generation == 5")
    return [champion, run.members["train.agent_return"].iloc[-1], sampled["fitness"].median()]


@pytest.mark.parametrize("seed", slow_if(range(3), 1, 2))
@pytest.mark.parametrize("learner", FAMILIES)
def test_it_learns(learner, seed):
    run = train(learner, f"seed={seed}")
    assert np.min(returns_of(run)) > LEARNED
    action, _ = evosweep.load_policy(run.path).act(np.array([[-0.8], [0.8]]))
    assert (action > 0).ravel().tolist() == [True, False]


@pytest.mark.slow
@pytest.mark.parametrize("learner", FAMILIES)
def test_with_a_learning_rate_of_zero_it_does_not(learner):
    run = train(learner, "learner.es_lr=0" if learner == "es" else "learner.lr=0")
    assert np.min(returns_of(run)) < LEARNED
