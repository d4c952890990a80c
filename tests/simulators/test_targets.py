"""With the defaults, the first generations of the 30 are enough for these returns."""

import statistics

import pytest

import evosweep

TARGETS = [
    ("ppo", "Acrobot-v1", 3, -100),
    ("ppo", "LunarLander-v3", 10, 200),
    ("sac", "Pendulum-v1", 10, -200),
]


@pytest.mark.slow
@pytest.mark.parametrize(("learner", "name", "generations", "target"), TARGETS)
def test_the_median_of_three_seeds_reaches_the_target(learner, name, generations, target):
    task = f"learner={learner}", "env=gymnasium", f"env.name={name}", f"generations={generations}"
    overrides = *task, "eval.every=0", "trackers=[]", "devices=1"
    runs = [evosweep.train([*overrides, f"seed={seed}"]) for seed in (0, 1, 2)]
    returns = [run.summary["champion"]["return_mean"] for run in runs]
    print(f"\n{learner} {name}: {returns}, {runs[0].summary['env_steps']:,} steps")
    assert statistics.median(returns) >= target
