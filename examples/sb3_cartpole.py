"""A Stable-Baselines3 trainer: PPO on CartPole. It needs `pip install stable-baselines3`.

evosweep train learner=custom learner.factory=examples.sb3_cartpole.Agent \
    population=4 generations=8 steps_per_generation=2048 fitness_episodes=4 eval.episodes=20 \
    'space.lr={low:1e-4,high:1e-2,scale:log}' 'space.epochs={low:2,high:10}'
"""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, ClassVar

import torch
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.logger import Logger


class Agent:
    hyperparameters: ClassVar = {"lr": 3e-4, "epochs": 4, "entropy": 0.0}

    def __init__(self, seed: int, hp: Mapping[str, Any], task: str = "CartPole-v1") -> None:
        self.task = task
        envs = make_vec_env(task, n_envs=8)
        self.model = PPO("MlpPolicy", envs, n_steps=64, batch_size=128, seed=seed, device="cpu")
        self.model.set_logger(Logger(None, []))  # its own would make a folder in each `learn`

    def train(self, seed: int, hp: Mapping[str, Any], steps: int) -> dict[str, float]:
        model = self.model
        model.lr_schedule = lambda progress: hp["lr"]
        model.n_epochs, model.ent_coef = hp["epochs"], hp["entropy"]
        # `learn` begins new episodes, so the environments have no state that must be saved.
        model.set_random_seed(seed)
        model.learn(steps)
        return {"loss": model.logger.name_to_value["train/loss"], "env_steps": model.num_timesteps}

    def score(self, seed: int, episodes: int) -> list[float]:
        envs = make_vec_env(self.task, n_envs=episodes, seed=seed)
        return evaluate_policy(self.model, envs, episodes, return_episode_rewards=True)[0]

    def save(self, folder: Path) -> None:
        """The networks and the optimizer. `PPO.save` would add a pickle and the time of day."""
        torch.save(self.model.get_parameters(), folder / "parameters.pt")

    def load(self, folder: Path) -> None:
        self.model.set_parameters(torch.load(folder / "parameters.pt"))
