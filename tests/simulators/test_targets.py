"""The defaults reach these returns. Each run is the beginning of one of 30 generations."""

import statistics

import pytest

import evosweep

TARGETS = [
    ("ppo", "Acrobot-v1", "generations=3", -100),
    ("ppo", "LunarLander-v3", "stop.fitness=250", 200),
    ("sac", "Pendulum-v1", "generations=10", -200),
]


@pytest.mark.slow
@pytest.mark.parametrize(("learner", "name", "end", "target"), TARGETS)
def test_the_median_of_three_seeds_reaches_the_target(learner, name, end, target):
    task = f"learner={learner}", "env=gymnasium", f"env.name={name}", end
    overrides = *task, "eval.every=0", "trackers=[]", "devices=1"
    runs = [evosweep.train([*overrides, f"seed={seed}"]) for seed in (0, 1, 2)]
    returns = [run.summary["champion"]["return_mean"] for run in runs]
    print(f"\n{learner} {name}: {returns}, {runs[0].summary['env_steps']:,} steps")
    assert statistics.median(returns) >= target
