"""`evosweep train` as a Hydra application.

It drives Hydra's parts itself, because `hydra.main` gives every error the exit status 1, makes a
folder for every run, and ends a sweep at the first job that failed.
"""

import itertools
import math
import re
from collections.abc import Sequence
from typing import Any

from hydra.core.config_loader import ConfigLoader
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import IntervalSweep, Override, RangeSweep
from hydra.experimental.callback import Callback
from hydra.types import HydraContext, RunMode
from omegaconf import DictConfig, OmegaConf

from evosweep.config.compose import compose, explaining_errors, hydra_session, quote_text
from evosweep.config.keys import CONFIG_NAME
from evosweep.core.errors import InputError
from evosweep.core.nested import check_override

MAX_JOBS = 10_000


def train(overrides: Sequence[str], *, multirun: bool, dry_run: bool) -> None:
    with hydra_session() as hydra:
        with explaining_errors():
            texts = [quote_choices(text) if multirun else quote_text(text) for text in overrides]
            swept = swept_keys(texts)
            mode = RunMode.MULTIRUN if swept else RunMode.RUN
            config = hydra.compose_config(CONFIG_NAME, texts, mode)
        if config.hydra.callbacks:
            raise InputError(
                "hydra.callbacks: evosweep does not call them. Pass callback= to evosweep.train, "
                "or read the runs' records."
            )
        launched = multirun or config.hydra.mode == RunMode.MULTIRUN
        if not launched:
            _check_single(config, swept)

        if launched or dry_run:
            callbacks: Any = Callback()  # which a launcher calls, and which does nothing
            _sweep(config, HydraContext(hydra.config_loader, callbacks), dry_run)
        else:
            composed = compose(texts)

            from evosweep.run.training import train_run  # loads JAX, so only now

            train_run(composed)


def show_info(overrides: Sequence[str], topic: str) -> None:
    """Answers Hydra's flag `--info`."""
    texts = [quote_text(text) for text in overrides]
    with explaining_errors(), hydra_session() as hydra:
        for text in texts:
            check_override(text)
        hydra.show_info(topic, CONFIG_NAME, texts)


def _sweep(config: DictConfig, context: HydraContext, dry_run: bool) -> None:
    sweeper = config.hydra.sweeper
    is_grid = sweeper._target_.endswith(".BasicSweeper")
    with explaining_errors():
        given = [str(text) for text in OmegaConf.to_container(config.hydra.overrides.task) or ()]
        listed = [f"{key}={values}" for key, values in (sweeper.get("params") or {}).items()]
        swept = swept_keys([*listed, *given])
        jobs = expand([*listed, *given], context.config_loader) if is_grid else []
    if not is_grid:
        _check_search(sweeper, swept, dry_run)
        check_shuffles([*listed, *given])

    from evosweep.sweep.launch import Sweep  # loads JAX, so only now

    at_most = len(jobs) or sweeper.get("n_jobs", MAX_JOBS)
    sweep = Sweep(config, context, swept, at_most, interval_keys([*listed, *given]))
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
        check_size(count := sweeper.get(name, 1), key)
        if count < 1:
            raise InputError(f"{key}: expected at least 1, got {count}.")


def _check_single(config: DictConfig, swept: Sequence[str]) -> None:
    if swept:
        key = swept[0]
        raise InputError(f"{key}: several values need -m for a sweep, or [a,b] for a list.")
    for part in ("hydra/launcher", "hydra/sweeper"):
        if config.hydra.runtime.choices[part] != "basic":
            raise InputError(f"{part}: it takes effect only with -m.")


# From sweeping overrides to each job's own


def quote_choices(override: str) -> str:
    """`quote_text` for a sweep, where a comma separates names."""
    key, _, value = override.partition("=")
    if quote_text(override) == override or re.fullmatch(r"(choice|range)\(.*\)", value):
        return override
    parts = (quote_text(f"{key}={part}").partition("=")[2] for part in value.split(","))
    return f"{key}={','.join(parts)}"


def swept_keys(overrides: Sequence[str]) -> list[str]:
    for text in overrides:  # which are parsed here for the first time
        check_override(text)
    parsed = OverridesParser.create().parse_overrides(list(overrides))
    return [override.get_key_element() for override in parsed if override.is_sweep_override()]


def interval_keys(overrides: Sequence[str]) -> list[str]:
    """Those whose interval gives fractions, as it does unless it is inside `int()`."""
    parsed = OverridesParser.create().parse_overrides(list(overrides))
    values = {override.key_or_group: override.value() for override in parsed}
    return [
        key
        for key, value in values.items()
        if isinstance(value, IntervalSweep) and isinstance(value.start, float)
    ]


def expand(overrides: Sequence[str], loader: ConfigLoader) -> list[tuple[str, ...]]:
    """Every combination, with the last key changing fastest. A repeated key's last value holds."""
    parsed = OverridesParser.create(loader).parse_overrides(list(overrides))
    choices = {override.get_key_element(): _choices(override) for override in parsed}
    sizes = {key: len(values) for key, values in choices.items() if len(values) > 1}
    check_size(math.prod(sizes.values()), " × ".join(sizes))
    return list(itertools.product(*choices.values()))


def check_size(jobs: float, key: str) -> None:
    if jobs > MAX_JOBS:
        raise InputError(f"{key}: a sweep has at most {MAX_JOBS:,} jobs, and this has {jobs:,.0f}.")


def check_shuffles(overrides: Sequence[str]) -> None:
    """A sweeper draws from a range of any length, but writes a shuffled one out."""
    for override in OverridesParser.create().parse_overrides(list(overrides)):
        if isinstance(value := override.value(), RangeSweep) and value.shuffle:
            _choices(override)


def _choices(override: Override) -> list[str]:
    key, value = override.get_key_element(), override.value()
    if not override.is_sweep_override():
        return [str(override.input_line)]
    if not override.is_discrete_sweep():
        raise InputError(f"{key}: an interval needs sweeper=optuna. A grid takes a,b,c or range().")
    if isinstance(value, RangeSweep):
        length = (value.stop - value.start) / value.step if value.step else math.nan  # type: ignore[operator]
        if not length > 0:
            raise InputError(f"{override.input_line}: this range is empty.")
        check_size(length, key)  # before it is written out
    if not (values := [f"{key}={text}" for text in override.sweep_string_iterator()]):
        raise InputError(f"{override.input_line}: nothing matches.")
    return values
