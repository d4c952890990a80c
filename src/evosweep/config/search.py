"""A run's hyperparameters: those that are fixed, those that are searched, and their annealing.

The weights of the training reward are hyperparameters too, and so can the task's parameters be.
"""

import math
from collections.abc import Callable, Collection, Mapping
from typing import Annotated, Any

from pydantic import Field, ValidationError

from evosweep.config.schema import Config
from evosweep.core.constraints import Limit
from evosweep.core.errors import InputError, suggest
from evosweep.core.goal import TASK_WEIGHT, WEIGHT, config_key
from evosweep.core.metrics import as_key
from evosweep.core.nested import flatten, merged
from evosweep.core.plan import COOLED
from evosweep.core.settings import Hyperparameter, as_kind, optional_section, validate
from evosweep.core.space import (
    Dimension,
    Interval,
    SignedInterval,
    Space,
    WholeInterval,
    choices_for,
    dimension,
    is_label,
)
from evosweep.core.variation import PARAMETER, Curriculum, Range

Known = Mapping[str, Hyperparameter]

_BY_HYPERPARAMETER = ("space", "anneal")

_ANNEALING_LENGTHS = ("anneal_generations", "anneal_env_steps", "anneal_seconds")


def fixed_values(
    given: Mapping[str, Any], known: Known, settings: Collection[str]
) -> dict[str, Any]:
    """The hyperparameters that the config sets as `learner.<name>` or `reward.<name>`."""
    values = {}
    for name, value in given.items():
        if name not in known:
            raise InputError(f"learner.{name}: unknown key. {suggest(name, [*known, *settings])}")
        if value is not None:
            values[name] = as_kind(known[name].kind, value, config_key(name))
            _check_range(config_key(name), values[name], known[name])
    return values


def search_space(
    default: Mapping[str, Any],
    asked: Mapping[str, Any],
    fixed: Collection[str],
    known: Known,
    settings: Collection[str],
) -> dict[str, Dimension]:
    """The learner's default space without what is fixed, changed as the config's `space` asks.

    Args:
        known: The run's hyperparameters.
        settings: The keys that are not hyperparameters, and so can only be swept.
    """
    entries = {
        name: entry for name, entry in default.items() if name in known and name not in fixed
    }
    for name, entry in asked.items():
        _check_searchable(name, known, settings)
        if entry is not None and name in fixed:
            raise InputError(
                f"{config_key(name)} fixes a value that space.{name} searches. Drop one of them."
            )
        entries[name] = changed_entry(entries.get(name), entry)
    # Sorted, because the order decides which random numbers each name gets.
    return {
        name: _dimension(f"space.{name}", entry, known[name])
        for name, entry in sorted(entries.items())
        if entry is not None
    }


def is_whole(fields: Collection[str]) -> bool:
    """Whether an entry with these fields needs nothing from the one that it overrides."""
    return "choices" in fields or ("low" in fields and "high" in fields)


def is_contradictory(entry: Any) -> bool:
    """Whether an entry lacks nothing, and yet its fields do not go together."""
    if not isinstance(entry, Mapping) or not is_whole(entry):
        return False
    try:
        dimension(entry)
    except ValidationError:
        return True
    return False


def _check_searchable(name: str, known: Known, settings: Collection[str]) -> None:
    for key in (name, f"learner.{name}"):
        if key in settings:
            raise InputError(
                f"space.{name}: this setting changes array shapes or compiled code, so one "
                f"population cannot differ in it. Sweep it instead: evosweep train -m {key}=A,B"
            )
    if name not in known:
        raise InputError(
            f"space.{name}: the learner has no such hyperparameter. {suggest(name, known)}"
        )


def changed_entry(default: Any, entry: Any) -> Any:
    """An entry keeps the default's other fields, unless it is whole and they do not suit it."""
    if not isinstance(default, Mapping) or not isinstance(entry, Mapping):
        return entry
    merged = {**default, **entry}
    stands_alone = "choices" in merged or (is_whole(entry) and is_contradictory(merged))
    return entry if stands_alone else merged


def _dimension(key: str, entry: Any, allowed: Hyperparameter) -> Dimension:
    if not isinstance(entry, Mapping):
        raise InputError(
            f"{key}: expected {{low: …, high: …, scale: …}}, {{choices: […]}} or null, "
            f"got {entry!r}."
        )
    checked = _of_kind(key, entry, allowed)
    for extreme in checked.extremes:
        _check_range(key, extreme, allowed)
    has_sign = key.removeprefix("space.").startswith((WEIGHT, PARAMETER))
    if has_sign and type(checked) is Interval and checked.low <= 0 <= checked.high:
        return SignedInterval(**checked.model_dump())
    return checked


def _of_kind(key: str, entry: Mapping[str, Any], allowed: Hyperparameter) -> Dimension:
    kind = allowed.kind
    if kind is float:
        return validate(choices_for(kind) if "choices" in entry else Interval, entry, key)
    reason = f"Its default, {allowed.default!r}, makes it of type {kind.__name__}."
    if kind is int:
        reason += f" For fractions, write that default as {float(allowed.default)}."
    elif "choices" not in entry:
        raise InputError(f"{key}: expected {{choices: […]}}. {reason}")
    try:
        checked = validate(choices_for(kind) if "choices" in entry else WholeInterval, entry, key)
        for choice in getattr(checked, "choices", ()):
            as_kind(kind, choice, key)
    except InputError as error:
        raise InputError(f"{error} {reason}") from None
    return checked


def _check_range(key: str, value: Any, allowed: Hyperparameter) -> None:
    if not is_label(value):
        validate(Annotated[float, Field(ge=allowed.minimum, le=allowed.maximum)], value, key)


def with_flat_names(composed: Mapping[str, Any], learners_own: Collection[str]) -> dict[str, Any]:
    """The config in which a weight or a parameter has one name, such as `reward.progress`.

    An entry of null is dropped from these sections, so that an override can undo a preset.
    """
    flat = dict(composed)
    for key in ("metrics", "reward"):
        flat[key] = _by_key(key, _entries(composed, key))
    limits = sorted(_by_key("constraints", _entries(composed, "constraints")).items())
    flat["constraints"] = {name: validate(Limit, x, f"constraints.{name}") for name, x in limits}
    for key in _BY_HYPERPARAMETER:
        if isinstance(flat.get(key), Mapping):
            flat[key] = by_hyperparameter(flat[key], learners_own)
    flat["anneal"] = _entries(flat, "anneal")
    for key in _BY_HYPERPARAMETER:
        entries = flat.get(key)
        if isinstance(entries, Mapping) and "reward" in entries and "reward" not in learners_own:
            weights = _by_key(f"{key}.reward", _entries(entries, "reward", f"{key}."))
            flat[key] = {name: x for name, x in entries.items() if name != "reward"}
            flat[key] |= {WEIGHT + name: x for name, x in weights.items()}
        if isinstance(entries, Mapping) and "env" in entries and "env" not in learners_own:
            flat[key] = _dotted(flat[key], within=["env"], is_entry=_IS_ENTRY[key])
    flat["randomize"] = _validated(composed, "randomize", Range)
    flat["curriculum"] = _validated(composed, "curriculum", Curriculum)
    for name, bounds in flat["randomize"].items():
        if bounds.low == bounds.high:
            raise InputError(
                f"randomize.{name}: expected {{low: …, high: …}}, with low less than high. For one "
                f"value, set env.params.{name}."
            )
    return flat


def by_hyperparameter(entries: Mapping[str, Any], known: Collection[str]) -> dict[str, Any]:
    """With a dotted name for each entry of a nested hyperparameter, such as `optimizer.lr`."""
    return flatten(entries, is_leaf=lambda key: not any(x.startswith(f"{key}.") for x in known))


def _validated(composed: Mapping[str, Any], key: str, schema: type) -> dict[str, Any]:
    """One by one, so that an error has the parameter's name."""
    given = optional_section(composed.get(key), key)
    entries = sorted(_dotted({key: given}, [key], _IS_ENTRY[key]).items())
    return {k.removeprefix(f"{key}."): validate(schema, x, k) for k, x in entries if x is not None}


def _dotted(
    entries: Mapping[str, Any], within: Collection[str], is_entry: Callable[[Any], bool]
) -> dict[str, Any]:
    """With a dotted name for each entry within those sections, as a record has it."""
    flat: dict[str, Any] = {}
    for name, x in entries.items():
        if name in within and isinstance(x, Mapping):
            groups = [k for k, y in x.items() if isinstance(y, Mapping) and not is_entry(y)]
            inner = {f"{name}.{k}": y for k, y in _dotted(x, groups, is_entry).items()}
        else:
            inner = {name: x}
        flat = merged(flat, inner)
    return flat


def _has_fields(given: Mapping[str, Any]) -> bool:
    return any(x is not None and not isinstance(x, Mapping) for x in given.values())


_IS_ENTRY: dict[str, Callable[[Any], bool]] = {
    "space": _has_fields,
    "anneal": lambda given: False,
    "randomize": _has_fields,
    "curriculum": lambda given: _has_fields(given) or "easy" in given or "hard" in given,
}
"""For each section, what tells one entry from a dictionary of several."""


def named(composed: Mapping[str, Any]) -> set[str]:
    """The hyperparameters that are to be searched or replayed."""
    sections = composed.get("space"), composed["scheduler"].get("schedule")
    return {str(name) for x in sections if isinstance(x, Mapping) for name in x}


def weights(composed: Mapping[str, Any]) -> dict[str, Hyperparameter]:
    """The training reward's hyperparameters: those that are fixed, searched or replayed."""
    names = {WEIGHT + name for name in composed["reward"]}
    names |= {name for name in named(composed) if name.startswith(WEIGHT)}
    return {name: Hyperparameter(float(name == TASK_WEIGHT), -math.inf) for name in sorted(names)}


def _entries(config: Mapping[str, Any], key: str, prefix: str = "") -> dict[str, Any]:
    given = optional_section(config.get(key), prefix + key)
    return {name: value for name, value in given.items() if value is not None}


def _by_key(key: str, entries: Mapping[str, Any]) -> dict[str, Any]:
    spelled = {as_key(str(name)): value for name, value in entries.items()}
    if len(spelled) < len(entries):
        raise InputError(f"{key}: two of {', '.join(map(str, entries))} name the same metric.")
    return spelled


def checked_annealing(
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
            _check_range(
                f"anneal.{name}: at the end of the run, {name}", value * factor, known[name]
            )
    # A recorded schedule holds the values that were trained with, which were annealed already.
    replayed = [] if config.scheduler.searches else [x for x in config.anneal if x in scheduled]
    anneal = {name: x for name, x in config.anneal.items() if name not in replayed and x != 1}
    has_length = anneal or any(each.is_scheduled for each in config.curriculum.values())
    lengths = _annealing_lengths(config) if has_length else dict.fromkeys(_ANNEALING_LENGTHS)
    notes = [f"{name} is replayed as it was recorded, so it is not annealed." for name in replayed]
    cooldown = _checked_cooldown(config, known, scheduled)
    return config.model_copy(update={"anneal": anneal, "cooldown": cooldown, **lengths}), notes


def _checked_cooldown(config: Config, known: Known, scheduled: Space) -> float:
    """There is none where the config says in another way how the learning rate goes."""
    if config.cooldown and (COOLED not in known or known[COOLED].kind is not float):
        raise InputError(
            f"cooldown: learner={config.learner.name} has no hyperparameter {COOLED} of type float "
            f"to lower. Set cooldown=0, and use anneal for one of another name."
        )
    is_replayed = COOLED in scheduled and not config.scheduler.searches
    return 0.0 if is_replayed or COOLED in config.anneal else config.cooldown


def _annealing_lengths(config: Config) -> dict[str, float | None]:
    """Those that the config gives, or else the run's own limits."""
    if any(getattr(config, key) for key in _ANNEALING_LENGTHS):
        return {}
    if not any(config.limits):
        raise InputError(
            "anneal_generations: a value is required, since the run's length is not known. Or set "
            "generations, stop.env_steps or stop.seconds."
        )
    return dict(zip(_ANNEALING_LENGTHS, config.limits, strict=True))
