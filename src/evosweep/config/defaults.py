"""The defaults that depend on other settings: what `auto` means, and a factory's tuning."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from evosweep import envs
from evosweep.core.errors import blaming
from evosweep.core.nested import flatten, merged
from evosweep.core.plan import BUDGETS
from evosweep.core.scheduler import follows_budget
from evosweep.core.settings import Count, validate
from evosweep.plugins.modules import find_module
from evosweep.record.policy import read_start
from evosweep.simulators.source import ProbeCache

AUTO = "auto"
_NORMALIZES = "normalize_observations"
_EPISODES_PER_ROUND = 4  # the fewest from which their noise can be told


def filled_in(composed: Mapping[str, Any]) -> dict[str, Any]:
    """The config with values for `auto`."""
    given, filled = flatten(composed), dict(composed)
    values = _automatic(given, follows_budget(composed))
    values = {key: value for key, value in values.items() if given.get(key) == AUTO}
    source = composed.get("init_policy")
    if "learner.normalize_observations" in values and isinstance(source, str):
        with blaming("init_policy"):  # whose weights make sense only as they were trained
            description, weights = read_start(Path(source).expanduser())
        has_normalizer = any(name.startswith("normalizer/") for name in weights)
        actor = description.get("actor", {}) if description else {_NORMALIZES: has_normalizer}
        values[f"learner.{_NORMALIZES}"] = actor.get(_NORMALIZES, True)
    for key, value in values.items():
        section, _, name = key.rpartition(".")
        filled |= {section: filled[section] | {name: value}} if section else {name: value}
    return filled


def with_auto(resolved: Mapping[str, Any]) -> dict[str, Any]:
    """`auto` again for what follows from the scheduler and the population, if it has that value."""
    values = _automatic(flatten(resolved), follows_budget(resolved))
    keys = (key for key in ("scoring_share", "fitness_rounds") if resolved[key] == values[key])
    return {**resolved, **dict.fromkeys(keys, AUTO)}


def _automatic(given: Mapping[str, Any], starts_alone: bool) -> dict[str, Any]:
    # The user's own learner may count its episodes, and its policies may be of any size.
    is_built_in = given.get("learner.kind") not in ("custom", "trainer")
    ranks_members = is_built_in and _count(given, "population") != 1 and not starts_alone
    has_budget = any(given.get(f"stop.{name}") is not None for name in BUDGETS)
    is_paced = is_built_in and not ranks_members and has_budget and given.get("generations") is None
    is_paced = is_paced and given.get("scheduler.name") != "replay"  # whose rows are single blocks
    # The order by fitness may be clear long before it is known who keeps a constraint.
    may_end_early = ranks_members and not any(key.startswith("constraints.") for key in given)
    return {
        "scoring_share": 0.1 if is_paced else None,
        "learner.normalize_observations": True,
        "fitness_rounds": _rounds(_count(given, "fitness_episodes")) if may_end_early else 1,
        "champion.history": is_built_in,
    }


def _count(given: Mapping[str, Any], key: str) -> int | None:
    """As the schema will read it, which takes a number in quotes too."""
    count: int | None = validate(Count | None, given.get(key), key)
    return count


def _rounds(episodes: int | None) -> int:
    """The most, up to four, that divide the episodes into large enough parts."""
    if episodes is None:
        return 1
    fitting = (n for n in (4, 3, 2) if episodes % n == 0 and episodes >= n * _EPISODES_PER_ROUND)
    return next(fitting, 1)


def tuned(composed: Mapping[str, Any], trials: ProbeCache | None = None) -> dict[str, Any]:
    """The config with the defaults for a factory or a game, which only making that can tell.

    Composing leaves what each kind would change under the key `tuning`.
    """
    config = dict(composed)
    by_suite = config.pop("tuning", None)
    if by_suite:
        env = envs.env_config(config, trials).resolved()
        kinds_of = getattr(find_module(envs, env.suite, "env.suite"), "kinds_of", lambda _: ())
        for kind in kinds_of(env):
            config = merged(config, by_suite.get(kind, {}))
    return config
