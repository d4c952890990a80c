"""Each family of learners learns to walk to 0, under the scheduler that it comes with.

An untrained policy stands still. The best one walks at full speed, and earns about -0.6.
"""

import numpy as np
import pytest
from tiny import STANDING_STILL, slow_if, with_defaults

import evosweep

LEARNED = STANDING_STILL + 0.7 * (-0.6 - STANDING_STILL)

_ROLLOUTS = ["population=2", "learner.num_envs=16", "learner.epochs=8", "learner.minibatch_size=32"]
_UPDATES = ["learner.batch_size=32", "learner.buffer_size=8192", "learner.prefill_steps=256"]
_UPDATES += ["learner.critic_sizes=[32]"]  # a normalized one of width 8 fails with half the seeds
_HYBRID = [*_UPDATES, "learner.updates=20", "learner.candidate_episodes=8"]
# With two actions, half of all untrained networks would walk to 0 without it.
_MIRROR = ["env.factory=toy_envs.reach_in_a_mirror", "learner.hidden_sizes=[32]", "learner.lr=3e-3"]
FAMILIES = {
    "ppo": _ROLLOUTS,
    "pqn": [*_ROLLOUTS, *_MIRROR, "population=1", "learner.exploration_steps=1000"],
    "sac": ["population=2", *_UPDATES, "learner.updates=10"],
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
    seen = [[-0.8, 1], [-0.8, -1]] if learner == "pqn" else [[-0.8], [0.8]]
    action, _ = evosweep.load_policy(run.path).act(np.array(seen))
    assert (action > 0).ravel().tolist() == [True, False]


@pytest.mark.slow
@pytest.mark.parametrize("learner", FAMILIES)
def test_with_a_learning_rate_of_zero_it_does_not(learner):
    still = "learner.es_lr=0" if learner == "es" else "learner.lr=0"
    run = train(learner, still)
    assert np.min(returns_of(run)) < LEARNED
