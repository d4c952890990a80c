"""`evosweep train` as a Hydra application.

It drives Hydra's parts itself, because `hydra.main` gives every error the exit status 1, makes a
folder for every run, and ends a sweep at the first job that failed.
"""

import argparse
from collections.abc import Sequence

from hydra._internal.callbacks import Callbacks
from hydra.types import HydraContext, RunMode
from omegaconf import DictConfig, OmegaConf

from evosweep.config.compose import explaining_errors, for_resolving, hydra_session, quote_text
from evosweep.config.keys import CONFIG_NAME
from evosweep.core.errors import InputError
from evosweep.core.nested import check_override
from evosweep.sweep import grid


def train(overrides: Sequence[str], *, multirun: bool, dry_run: bool) -> None:
    with hydra_session() as hydra:
        with explaining_errors():
            texts = [
                grid.quote_choices(text) if multirun else quote_text(text) for text in overrides
            ]
            swept = grid.swept_keys(texts)
            mode = RunMode.MULTIRUN if swept else RunMode.RUN
            config = hydra.compose_config(CONFIG_NAME, texts, mode)
        launched = multirun or config.hydra.mode == RunMode.MULTIRUN
        if not launched:
            _check_single(config, swept)

        if launched or dry_run:
            callbacks = Callbacks(config)
            callbacks.on_multirun_start(config=config, config_name=CONFIG_NAME)
            _sweep(config, HydraContext(hydra.config_loader, callbacks), dry_run)
            callbacks.on_multirun_end(config=config, config_name=CONFIG_NAME)
        else:
            with explaining_errors():
                composed = for_resolving(config)

            from evosweep.run.training import train_run  # loads JAX, so only now

            train_run(composed)


def show(overrides: Sequence[str], flags: argparse.Namespace) -> None:
    """Answers one of Hydra's flags that print something."""
    texts = [quote_text(text) for text in overrides]
    with explaining_errors(), hydra_session() as hydra:
        for text in texts:  # `--info` parses them before the loader sees them
            check_override(text)
        if flags.cfg:
            hydra.show_cfg(CONFIG_NAME, texts, flags.cfg, flags.package, flags.resolve)
        else:
            hydra.show_info(flags.info, CONFIG_NAME, texts)


def _sweep(config: DictConfig, context: HydraContext, dry_run: bool) -> None:
    sweeper = config.hydra.sweeper
    is_grid = sweeper._target_.endswith(".BasicSweeper")
    with explaining_errors():
        given = [str(text) for text in OmegaConf.to_container(config.hydra.overrides.task) or ()]
        listed = [f"{key}={values}" for key, values in (sweeper.get("params") or {}).items()]
        swept = grid.swept_keys([*listed, *given])
        jobs = grid.expand([*listed, *given], context.config_loader) if is_grid else []
    if not is_grid:
        _check_search(sweeper, swept, dry_run)
        grid.check_shuffles([*listed, *given])

    from evosweep.sweep.launch import Sweep  # loads JAX, so only now

    at_most = len(jobs) or sweeper.get("n_jobs", grid.MAX_JOBS)
    sweep = Sweep(config, context, swept, at_most, grid.interval_keys([*listed, *given]))
    if dry_run:
        sweep.describe(jobs)
    elif is_grid:
        sweep.run_grid(jobs)
    else:
        # Optuna would let a key's fixed value win over a later sweep of it.
        sweep.run_sweeper(list({text.partition("=")[0]: text for text in given}.values()))


def _check_search(sweeper: DictConfig, swept: Sequence[str], dry_run: bool) -> None:
    if dry_run:
        raise InputError(
            "--dry-run: a sweeper's trials depend on results. Try their values as a grid."
        )
    if not swept and not sweeper.get("custom_search_space"):
        raise InputError("sweeper: nothing is searched. Add a key such as learner.epochs=2,4,8.")
    for name in ("n_trials", "n_jobs"):
        key = f"hydra.sweeper.{name}"
        grid.check_size(count := sweeper.get(name, 1), key)
        if count < 1:
            raise InputError(f"{key}: expected at least 1, got {count}.")


def _check_single(config: DictConfig, swept: Sequence[str]) -> None:
    if swept:
        key = swept[0]
        raise InputError(f"{key}: several values need -m for a sweep, or [a,b] for a list.")
    for part in ("hydra/launcher", "hydra/sweeper"):
        if config.hydra.runtime.choices[part] != "basic":
            raise InputError(f"{part}: it takes effect only with -m.")
