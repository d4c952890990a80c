"""Resolving `anneal`, which scales hyperparameters over the run."""

from collections.abc import Mapping

from evosweep.config.schema import Config
from evosweep.config.search import Known, check_range
from evosweep.core.errors import InputError, suggest
from evosweep.core.space import Space

_LENGTHS = ("anneal_generations", "anneal_env_steps", "anneal_seconds")


def checked(
    config: Config, known: Known, constants: Mapping[str, float], scheduled: Space
) -> tuple[Config, list[str]]:
    """Pins the length of the annealing, since the run is another with another length.

    Args:
        scheduled: What the scheduler sets.

    Returns:
        The config, and notes for the user.
    """
    for name, factor in config.anneal.items():
        if name not in known:
            raise InputError(
                f"anneal.{name}: the run has no such hyperparameter. {suggest(name, known)}"
            )
        if known[name].kind is not float:
            raise InputError(f"anneal.{name}: only a hyperparameter of type float can be annealed.")
        for value in scheduled[name].extremes if name in scheduled else [constants[name]]:
            check_range(
                f"anneal.{name}: at the end of the run, {name}", value * factor, known[name]
            )
    # A recorded schedule holds the values that were trained with, which were annealed already.
    replayed = [] if config.scheduler.searches else [x for x in config.anneal if x in scheduled]
    anneal = {name: x for name, x in config.anneal.items() if name not in replayed and x != 1}
    lengths = _lengths(config) if anneal else dict.fromkeys(_LENGTHS)
    notes = [f"{name} is replayed as it was recorded, so it is not annealed." for name in replayed]
    return config.model_copy(update={"anneal": anneal, **lengths}), notes


def _lengths(config: Config) -> dict[str, float | None]:
    """Those that the config gives, or else the run's own limits."""
    if any(getattr(config, key) for key in _LENGTHS):
        return {}
    limits = config.generations, config.stop.env_steps, config.stop.seconds
    if not any(limits):
        raise InputError(
            "anneal_generations: a value is required, since the run's length is not known. Or set "
            "generations, stop.env_steps or stop.seconds."
        )
    return dict(zip(_LENGTHS, limits, strict=True))
