"""A trainer that does as little as a population needs: members differ, and are saved."""

import random
from collections.abc import Mapping
from pathlib import Path
from typing import Any, ClassVar


class Idle:
    hyperparameters: ClassVar = {"lr": 0.1}

    def __init__(self, seed: int, hp: Mapping[str, Any]) -> None:
        self.x = 0.0

    def train(self, seed: int, hp: Mapping[str, Any], steps: int) -> dict[str, float]:
        self.x = hp["lr"] + random.Random(seed).random()
        return {"x": self.x}

    def score(self, seed: int, episodes: int) -> list[float]:
        return [self.x] * episodes

    def save(self, folder: Path) -> None:
        (folder / "x").write_text(repr(self.x))

    def load(self, folder: Path) -> None:
        self.x = float((folder / "x").read_text())
