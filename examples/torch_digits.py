"""A PyTorch trainer: a classifier of small handwritten digits. It needs `pip install torch`.

evosweep train learner=custom learner.factory=examples.torch_digits.Digits \
    'space.lr={low:1e-4,high:0.5,scale:log}' 'space.batch_size={low:8,high:256,scale:log}' \
    'space.loss={choices:[cross_entropy,hinge]}'
"""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, ClassVar

import torch
from sklearn.datasets import load_digits
from torch import nn

_images, _labels = load_digits(return_X_y=True)
IMAGES, LABELS = torch.tensor(_images / 16, dtype=torch.float32), torch.tensor(_labels)
TRAINING = 1400  # the other 397 images are for scoring
LOSSES = {"cross_entropy": nn.functional.cross_entropy, "hinge": nn.functional.multi_margin_loss}


class Digits:
    hyperparameters: ClassVar = {"lr": 0.1, "batch_size": 32, "loss": "cross_entropy"}

    def __init__(self, seed: int, hp: Mapping[str, Any], width: int = 64) -> None:
        torch.manual_seed(seed)
        self.model = nn.Sequential(nn.Linear(64, width), nn.ReLU(), nn.Linear(width, 10))
        self.optimizer = torch.optim.SGD(self.model.parameters(), momentum=0.9)

    def train(self, seed: int, hp: Mapping[str, Any], steps: int) -> dict[str, float]:
        torch.manual_seed(seed)
        self.optimizer.param_groups[0]["lr"] = hp["lr"]  # since `load` brings the parent's
        for batch in torch.randint(TRAINING, (steps, hp["batch_size"])):
            loss = LOSSES[hp["loss"]](self.model(IMAGES[batch]), LABELS[batch])
            self.optimizer.zero_grad()
            loss.backward()
            self.optimizer.step()
        return {"loss": loss.item()}

    @torch.no_grad()
    def score(self, seed: int, episodes: int) -> torch.Tensor:
        """An episode is the accuracy on 64 of the images that are not trained on."""
        torch.manual_seed(seed)
        batches = torch.randint(TRAINING, len(LABELS), (episodes, 64))
        return (self.model(IMAGES[batches]).argmax(-1) == LABELS[batches]).float().mean(-1)

    def save(self, folder: Path) -> None:
        torch.save(self.model.state_dict(), folder / "model.pt")
        torch.save(self.optimizer.state_dict(), folder / "optimizer.pt")

    def load(self, folder: Path) -> None:
        self.model.load_state_dict(torch.load(folder / "model.pt"))
        self.optimizer.load_state_dict(torch.load(folder / "optimizer.pt"))
