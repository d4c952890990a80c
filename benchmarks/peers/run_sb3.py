"""Trains several Stable-Baselines3 runs in turn on one core, in the sizes of evosweep's defaults.

Usage: python run_sb3.py ppo|sac ENVIRONMENT RUNS GENERATIONS
It prints when each generation of all the runs ended, in seconds since the epoch.
"""

import json
import sys
import time
from collections.abc import Callable
from functools import partial

import gymnasium
import torch
from stable_baselines3 import PPO, SAC
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv, VecNormalize


def ppo(envs: Callable[[int], VecEnv], seed: int) -> tuple[BaseAlgorithm, int]:
    sizes = {"n_steps": 32, "n_epochs": 4, "batch_size": 128}
    rates = {"learning_rate": 1e-3, "ent_coef": 0.003}
    return PPO("MlpPolicy", envs(16), seed=seed, device="cpu", **sizes, **rates), 10 * 16 * 32


def sac(envs: Callable[[int], VecEnv], seed: int) -> tuple[BaseAlgorithm, int]:
    sizes = {"train_freq": 4, "gradient_steps": 8, "batch_size": 256, "buffer_size": 62_500}
    rest = {"learning_rate": 1e-3, "learning_starts": 0, "policy_kwargs": {"net_arch": [64, 64]}}
    return SAC("MlpPolicy", envs(4), seed=seed, device="cpu", **sizes, **rest), 25 * 4 * 4


def play(model: BaseAlgorithm, env: gymnasium.Env) -> None:
    (obs, _), done = env.reset(), False
    while not done:
        action, _ = model.predict(model.env.normalize_obs(obs), deterministic=True)
        obs, _, terminated, truncated, _ = env.step(action)
        done = terminated or truncated


def main(learner: str, name: str, runs: int, generations: int) -> None:
    torch.set_num_threads(1)
    make = partial(gymnasium.make, name, disable_env_checker=True)
    build = {"ppo": ppo, "sac": sac}[learner]
    models = [build(lambda n: VecNormalize(DummyVecEnv([make] * n)), seed) for seed in range(runs)]
    scored_on, ends = make(), []
    for _ in range(generations):
        for model, steps in models:
            play(model.learn(steps, reset_num_timesteps=False), scored_on)
        ends.append(time.time())
    print(json.dumps(ends))


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2], int(sys.argv[3]), int(sys.argv[4]))
