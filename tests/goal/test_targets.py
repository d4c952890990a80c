"""What the defaults learn on tasks that are not benchmarks."""

from pathlib import Path

import pytest
from tiny import DISCRETE, GRADIENTS_ALONE, LEARNERS

import evosweep

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[2]
RENDEZVOUS = ["env=custom", "env.factory=examples.rendezvous.make", "fitness=arrived"]
WEIGHTS = [
    "space.reward.progress={low:0.1,high:10,scale:log}",
    "space.reward.fuel={low:-0.1,high:0}",
]


def champion(*overrides):
    return evosweep.train([*overrides, "trackers=[]", "devices=2"]).summary["champion"]


@pytest.mark.parametrize("seed", [0, 1, 2])
@pytest.mark.parametrize(("learner", "weights"), [("ppo", []), ("ppo", WEIGHTS), ("sac", WEIGHTS)])
def test_a_sparse_task_is_learned_only_with_searched_weights(learner, weights, seed, monkeypatch):
    monkeypatch.syspath_prepend(ROOT)
    arrived = champion(*RENDEZVOUS, *weights, f"learner={learner}", f"seed={seed}")["fitness_mean"]
    print(f"\n{learner}, {len(weights)} weights, seed {seed}: {arrived}")
    assert arrived >= 0.9 if weights else arrived < 0.1


@pytest.mark.parametrize("learner", LEARNERS)
def test_no_default_depends_on_units(learner):
    """Standing still earns -3.95, and the best policy about -0.75."""
    asked = [f"learner={learner}", "env=custom", "env.factory=toy_envs.in_other_units"]
    asked += [f"env.params.discrete={learner in DISCRETE}", "generations=8", "eval.episodes=1000"]
    asked += ["population=2", "warmup_generations=0"] if learner in GRADIENTS_ALONE else []

    def learned(scale, offset, worth):
        params = {"scale": scale, "offset": offset, "worth": worth}
        return champion(*asked, *(f"env.params.{k}={x}" for k, x in params.items()))["return_mean"]

    original, *others = (
        learned(1, 0, 1),
        learned(1e3, 5e3, 1e3) / 1e3,
        learned(1e3, -5e4, 1e-3) * 1e3,
    )
    print(f"\n{learner}: {original:.3f}, {others[0]:.3f}, {others[1]:.3f}")
    assert original > -1 and min(others) > original - 0.1
