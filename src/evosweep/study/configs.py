"""Resolving a study's arms into the files that training depends on.

A file holds only what its arm trains with, so DVC retrains an arm only when that changes.
"""

import functools
import logging
from collections.abc import Mapping, Sequence
from typing import Any

from evosweep.config.compose import compose
from evosweep.core.errors import InputError
from evosweep.core.validation import section
from evosweep.run.prepare import build_learner, resolve_here
from evosweep.study import code, files
from evosweep.study.params import TRACKING_KEYS, Study, read_study

logger = logging.getLogger(__name__)

_BUDGET = ("generations", "steps_per_generation")


def write_arms() -> None:
    study = read_study()
    configs = {arm: _resolve(study, arm, texts, "compose") for arm, texts in study.arms.items()}
    for arm, replay in study.replays.items():
        # The schedule is not known yet, but a mistake elsewhere need not wait for it.
        budget = [f"{key}={configs[replay.of][key]}" for key in _BUDGET]
        _resolve(study, arm, [*budget, "scheduler.schedule={}", *replay.overrides], "schedule")

    for arm, config in configs.items():
        files.write_yaml(files.arm_config(arm), _for_training(config))
    any_config = next(iter(configs.values()))
    files.write_yaml(files.TRACKING, {key: any_config[key] for key in TRACKING_KEYS})
    files.CODE.write_text(f"{code.training_code()}\n")
    logger.info("%d run(s): each arm with %d seed(s).", len(study.runs()), len(study.seeds))


def write_replays(arm: str) -> None:
    """One config per seed, since each replays the schedule that the same seed found."""
    study = read_study()
    replay = study.replays[arm]
    for seed in study.seeds:
        overrides = [*replay.overrides, f"scheduler.run={files.run_folder(replay.of, seed)}"]
        config = _resolve(study, arm, overrides, "schedule")
        files.write_yaml(files.replay_config(arm, seed), _for_training(config))


def _resolve(study: Study, arm: str, overrides: Sequence[str], stage: str) -> dict[str, Any]:
    try:
        resolved = resolve_here(compose(overrides) | _tracking(study))
        code.check_watched(resolved.config, stage)
        build_learner(resolved.config)  # the last check that holds on any machine
    except InputError as error:
        raise InputError(f"{files.PARAMS}, arm '{arm}': {error}") from None
    for note in resolved.notes:
        logger.info("%s: %s", arm, note)
    return resolved.as_dict()


def _tracking(study: Study) -> dict[str, Any]:
    """The same for every arm. It does not pass through Hydra, which would expand a `${…}`."""
    defaults = {key: _defaults()[key] for key in TRACKING_KEYS}
    settings = defaults | study.tracking
    return settings | {"wandb": defaults["wandb"] | section(settings, "wandb")}


@functools.cache
def _defaults() -> dict[str, Any]:
    return compose([])


def _for_training(config: Mapping[str, Any]) -> dict[str, Any]:
    return {k: v for k, v in config.items() if k not in (*TRACKING_KEYS, "seed", "run_dir")}
