"""Sizes that no machine could hold are refused by a stated limit, before anything is allocated."""

import re
import subprocess
import sys

import pytest

from evosweep.cli.main import main

TOO_LARGE = [
    ("learner.hidden_sizes=[1000000,1000000]", "hidden_sizes: .* 65536"),
    ("learner=es learner.evolver=ga learner.hidden_sizes=[60000,60000]", "limit is 100,000,000"),
    (f"learner.hidden_sizes=[{','.join(['1'] * 257)}]", "hidden_sizes: .* at most 256"),
    ("learner.conv_channels=[1000000]", "conv_channels: .* 65536"),
    ("learner.memory_size=1000000", "memory_size: .* 65536"),
    ("learner.memory_size=60000", "limit is 100,000,000"),
    ("learner.num_envs=1000000", "num_envs: .* 262144"),
    ("learner.rollout_length=1e9", "rollout_length is 16,000,000,000, and the limit is 16,777,216"),
    ("learner.epochs=1e9", "epochs × .* the limit is 268,435,456"),
    ("learner=dqn learner.rollout_length=1e9", "limit is 16,777,216"),
    ("learner=dqn learner.batch_size=1e9", "batch_size: .* 262144"),
    ("learner=dqn learner.prefill_steps=1e9", "prefill_steps: .* 16777216"),
    ("learner=es learner.candidate_episodes=1000000", "env.max_steps is .* limit is 268,435,456"),
]


@pytest.mark.parametrize(("overrides", "message"), TOO_LARGE, ids=lambda text: text[:60])
def test_a_size_beyond_its_limit_is_refused(overrides, message, capsys):
    assert main(["train", "trackers=[]", *overrides.split()]) == 2
    assert re.search(message, capsys.readouterr().err)


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="ulimit -v")
@pytest.mark.parametrize("overrides", [overrides for overrides, _ in TOO_LARGE[:2]])
def test_that_takes_little_memory(overrides):
    command = [sys.executable, "-m", "evosweep", "train", "devices=1", *overrides.split()]
    capped = ["sh", "-c", 'ulimit -v 6000000; exec "$@"', "sh", *command]
    assert subprocess.run(capped, check=False).returncode == 2
