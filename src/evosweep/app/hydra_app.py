"""`evosweep train` as a Hydra application, for Hydra's own flags."""

import sys
from collections.abc import Sequence

import hydra
from omegaconf import DictConfig

from evosweep.app.config.compose import CONFIG_DIR, CONFIG_NAME, register_with_hydra, to_plain


def run_hydra(arguments: Sequence[str]) -> None:
    register_with_hydra()
    sys.argv = ["evosweep train", *arguments]
    hydra.main(str(CONFIG_DIR), CONFIG_NAME, version_base="1.3")(_train)()


def _train(config: DictConfig) -> None:
    from evosweep.app.training import train_run

    train_run(to_plain(config))
