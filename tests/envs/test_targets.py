"""What PPO's defaults reach on the physics suites, and what memory adds."""

import statistics

import pytest

import evosweep

pytestmark = pytest.mark.slow


def champions_returns(*overrides):
    common = ["learner=ppo", "trackers=[]", "devices=2", *overrides]
    runs = [evosweep.train([*common, f"seed={seed}"]) for seed in (0, 1, 2)]
    champions = [run.summary["champion"] for run in runs]
    returns = [champion["return_mean"] for champion in champions]
    print(f"\n{' '.join(overrides)}: {returns}, {runs[0].summary['env_steps']:,} steps")
    assert min(champion["episodes"] for champion in champions) >= 100
    return returns


@pytest.mark.parametrize("env", ["inverted_pendulum", "cartpole_balance"])
def test_the_median_of_three_seeds_reaches_900_of_1000(env):
    assert statistics.median(champions_returns(f"env={env}")) >= 900


def test_only_a_recurrent_policy_solves_the_memory_chain():
    """A right answer earns 1 and a wrong one -1, so guessing scores 0 ± 0.03 on these episodes."""
    task = ["env=memory_chain", "population=4", "generations=8", "eval.episodes=1000"]
    assert min(champions_returns(*task, "learner.memory_size=32")) >= 0.95
    assert max(champions_returns(*task)) <= 0.15
