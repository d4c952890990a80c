"""With nothing but the learner and the environment set, the defaults reach these returns."""

import statistics

import pytest
from tiny import CEM_RL, ERL

import evosweep

TARGETS = [
    ("ppo", "cartpole", 475),
    ("ppo", "acrobot", -90),
    ("ppo", "pendulum", -200),
    ("sac", "pendulum", -180),
    ("td3", "pendulum", -180),
    ("dqn", "cartpole", 475),
    ("es", "cartpole", 475),
    *((hybrid, "pendulum", -200) for hybrid in (*ERL, *CEM_RL)),
]


@pytest.mark.slow
@pytest.mark.parametrize(("learner", "env", "target"), TARGETS)
def test_the_median_of_three_seeds_reaches_the_target(learner, env, target):
    overrides = [f"learner={learner}", f"env={env}", "trackers=[]", "devices=2"]
    runs = [evosweep.train([*overrides, f"seed={seed}"]) for seed in (0, 1, 2)]
    champions = [run.summary["champion"] for run in runs]
    returns = [champion["return_mean"] for champion in champions]
    print(f"\n{learner} {env}: {returns}, {runs[0].summary['env_steps']:,} steps")
    assert min(champion["episodes"] for champion in champions) >= 100
    assert statistics.median(returns) >= target


@pytest.mark.slow
def test_dqn_keeps_the_pole_up_with_nine_of_ten_seeds():
    overrides = "learner=dqn", "env=cartpole", "trackers=[]", "devices=1"
    runs = [evosweep.train([*overrides, f"seed={seed}"]) for seed in range(10)]
    returns = [run.summary["champion"]["return_mean"] for run in runs]
    print(f"\ndqn cartpole: {returns}")
    assert sum(value >= 475 for value in returns) >= 9
