"""Prints the seconds that RLlib takes for each PPO step of one member of `pbt_ppo`, on one core.

Usage, in RLlib's own environment: python run_rllib.py STEPS
"""

import json
import os
import sys
import tempfile
import time
from pathlib import Path

os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"  # on any system, this keeps Ray to loopback

import ray
import torch
from ray.rllib.algorithms.ppo import PPOConfig
from ray.rllib.core.rl_module.default_model_config import DefaultModelConfig


def main(steps: int) -> None:
    torch.set_num_threads(1)
    ray.init(include_dashboard=False, _node_ip_address="127.0.0.1", object_store_memory=10**8)
    network = DefaultModelConfig(
        fcnet_hiddens=[64, 64], fcnet_activation="relu", vf_share_layers=False
    )
    algorithm = (
        PPOConfig()
        .environment("CartPole-v1")
        .env_runners(num_env_runners=0, num_envs_per_env_runner=16, rollout_fragment_length=32)
        .training(train_batch_size_per_learner=512, num_epochs=4, minibatch_size=128)
        .rl_module(model_config=network)
        .build_algo()
    )
    algorithm.train()
    seconds = []
    for _ in range(steps):
        started = time.perf_counter()
        algorithm.train()
        seconds.append(time.perf_counter() - started)
    ray.shutdown()
    print(json.dumps(seconds))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as home:
        # Without this file Ray asks the clouds' metadata servers, even with usage statistics off.
        Path(home, "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
        os.environ["HOME"] = home
        main(int(sys.argv[1]))
