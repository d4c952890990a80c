"""A trainer whose default learning rate is a hundredth of a good one, for `search.py`."""

from pathlib import Path
from typing import Any, ClassVar

import numpy as np

INPUTS, WIDTH, BATCH = 8, 64, 32
_TEACHER = np.random.default_rng(0).normal(size=(INPUTS, 4)) / 2


def examples(rng: np.random.Generator, count: int) -> tuple[np.ndarray, np.ndarray]:
    x = rng.normal(size=(count, INPUTS))
    return x, np.sin(x @ _TEACHER).sum(1)


class Regression:
    """One hidden layer, and SGD on noisy targets. An example counts as an environment step."""

    hyperparameters: ClassVar = {"lr": 3e-4, "weight_decay": 1e-5}

    def __init__(self, seed: int, hp: Any) -> None:
        self.hidden = np.random.default_rng(seed).normal(size=(INPUTS, WIDTH)) / INPUTS**0.5
        self.output = np.zeros(WIDTH)

    @np.errstate(all="ignore")
    def train(self, seed: int, hp: Any, steps: int) -> dict[str, float]:
        rng, kept = np.random.default_rng(seed), 1 - hp["lr"] * hp["weight_decay"]
        for _ in range(steps):
            x, y = examples(rng, BATCH)
            features = np.tanh(x @ self.hidden)
            error = (features @ self.output - y - rng.normal(0, 0.3, BATCH)) / BATCH
            inner = np.outer(error, self.output) * (1 - features**2)
            self.hidden = kept * self.hidden - hp["lr"] * x.T @ inner
            self.output = kept * self.output - hp["lr"] * features.T @ error
        return {"env_steps": steps * BATCH}

    @np.errstate(all="ignore")
    def score(self, seed: int, episodes: int) -> np.ndarray:
        x, y = examples(np.random.default_rng(seed), episodes * BATCH)
        return -((np.tanh(x @ self.hidden) @ self.output - y) ** 2).reshape(episodes, -1).mean(1)

    def save(self, folder: Path) -> None:
        np.savez(folder / "weights.npz", hidden=self.hidden, output=self.output)

    def load(self, folder: Path) -> None:
        with np.load(folder / "weights.npz") as stored:
            self.hidden, self.output = stored["hidden"], stored["output"]
