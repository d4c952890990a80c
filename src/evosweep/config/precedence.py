"""Which setting wins, where Hydra's rule, that the later one does field by field, is not enough.

Each rule changes the config that Hydra has composed, by what its files and overrides have set.
"""

import contextlib
import functools
import itertools
from collections.abc import Iterator
from typing import Any, NamedTuple, cast

from hydra.core.config_loader import ConfigLoader
from hydra.core.plugins import Plugins
from hydra.plugins.config_source import ConfigResult, ConfigSource
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from evosweep.config.keys import CONFIG_NAME
from evosweep.config.references import to_plain
from evosweep.config.search import is_contradictory, is_whole
from evosweep.core.nested import flatten, lies_in
from evosweep.core.plan import BUDGETS

SWEEP_GROUPS = ("cluster", "sweeper")

_SPACES = ("space", "space.reward", "space.env", "learner.default_space")
# The suites whose tuning depends on what they turn out to make, and all that this may be.
_LATE_SUITES = "custom", "jaxmarl", "pettingzoo", "pgx"
_MADE = "gymnasium", "brax", "playground", "league", "mixed_play", "simulated_league"
_TUNED_LIKE = {"envpool": "gymnasium"}


class Layer(NamedTuple):
    """What a file such as `learner/ppo` sets, by dotted key. Overrides have no file."""

    values: dict[str, Any]
    file: str = ""

    @property
    def holds_defaults(self) -> bool:
        return self.file == CONFIG_NAME or self.file.startswith("learner/")


class Origins:
    """What a config was composed from. Most need no rule, so the files are read only if asked for.

    Attributes:
        choices: The preset of each group.
    """

    def __init__(self, hydra_settings: DictConfig, loader: ConfigLoader) -> None:
        self._settings, self._loader = hydra_settings, loader
        self.choices = hydra_settings.runtime.choices

    @functools.cached_property
    def layers(self) -> list[Layer]:
        """In order: each file, each override with braces, and each row of other overrides."""
        texts = overrides_in(self._settings)
        chosen = self._loader.compute_defaults_list(CONFIG_NAME, texts, RunMode.RUN)
        layers = []
        for file in chosen.defaults:
            if not file.config_path.startswith("hydra/"):
                values = _flat(self._load(file.config_path), file.package)
                layers.append(Layer(values, file.config_path))
        given = ({item.key_or_group: item.value()} for item in chosen.config_overrides)
        for has_braces, row in itertools.groupby(given, lambda item: flatten(item) != item):
            if has_braces:
                layers += [Layer(flatten(item)) for item in row]
            else:
                layers.append(Layer({key: x for item in row for key, x in item.items()}))
        return layers

    def global_values(self, file: str) -> dict[str, Any]:
        """What a file sets, if it exists and speaks of the whole run."""
        loaded = self._load(file)
        return _flat(loaded, "") if loaded and loaded.header["package"] == "_global_" else {}

    def _load(self, file: str) -> ConfigResult | None:
        return next((x.load_config(file) for x in self._sources() if x.is_config(file)), None)

    def _sources(self) -> Iterator[ConfigSource]:
        """The loader's own would lack those that `hydra.searchpath` adds."""
        kinds: list[Any] = Plugins.instance().discover(ConfigSource)
        by_scheme = {kind.scheme(): kind for kind in kinds}
        for used in self._settings.runtime.config_sources:
            if used.provider != "hydra":
                yield by_scheme[used.schema](used.provider, f"{used.schema}://{used.path}")


def overrides_in(hydra_settings: DictConfig) -> list[str]:
    """Those that a config was composed from, as they were typed."""
    given = cast(dict[str, list[str]], OmegaConf.to_container(hydra_settings.overrides))
    return given["hydra"] + given["task"]


def let_sweep_presets_win(config: DictConfig, origins: Origins) -> None:
    """An experiment tunes the launcher and sweeper. Their other keys yield only to overrides."""
    if not any(origins.choices.get(group) for group in SWEEP_GROUPS):
        return
    typed = [key for layer in origins.layers if not layer.file for key in layer.values]
    for layer in origins.layers:
        if layer.file.partition("/")[0] in SWEEP_GROUPS:
            for key, value in layer.values.items():
                is_typed = any(lies_in(key, other) or lies_in(other, key) for other in typed)
                if not is_typed and value != "???":
                    OmegaConf.update(config, key, value, force_add=True)


def replace_whole_entries(config: DictConfig, origins: Origins) -> None:
    """A whole entry of a space drops the inherited fields, if they contradict it."""
    for key, entry in _space_entries(config).items():
        if not is_contradictory(entry):
            continue
        own: set[str] = set()  # the fields since the last whole entry
        for layer in origins.layers:
            fields = {name for name in entry if f"{key}.{name}" in layer.values}
            own = fields if is_whole(fields) else own | fields
        if own:
            OmegaConf.update(config, key, {k: x for k, x in entry.items() if k in own}, merge=False)


def tune_for_suite(config: DictConfig, origins: Origins) -> None:
    """Gives the keys that are still at the learner's defaults those of the environment's suite.

    For a factory or a game, `tuning` gets them by kind, until it is known what is made.
    """
    suite = str(_selected(config, "env.suite"))
    for name in _MADE if suite in _LATE_SUITES else [suite]:
        for key, value in _suite_defaults(name, origins).items():
            if not lies_in(key, "env") and not _is_given(key, origins):
                where = f"tuning.{name}.{key}" if suite in _LATE_SUITES else key
                OmegaConf.update(config, where, value, force_add=True)


def let_budget_replace_generations(config: DictConfig, origins: Origins) -> None:
    """Unless the user gave `generations`, or a preset gave it along with the budget."""
    budgets = {f"stop.{name}" for name in BUDGETS if _selected(config, f"stop.{name}") is not None}
    if not budgets:
        return
    setting = [layer for layer in origins.layers if "generations" in layer.values]
    if not setting or (setting[-1].holds_defaults and not budgets <= setting[-1].values.keys()):
        OmegaConf.update(config, "generations", None, force_add=True)


def keep_given_episodes(config: DictConfig, origins: Origins) -> None:
    """Who sets `fitness_episodes` gets that many, unless they also ask for a `scoring_share`."""
    has_budget = any(_selected(config, f"stop.{name}") is not None for name in BUDGETS)
    if has_budget and _selected(config, "scoring_share") == "auto":
        setting = (
            x.file
            for x in origins.layers
            if "fitness_episodes" in x.values and not x.holds_defaults
        )
        if any(not file.startswith("tuning/") for file in setting):
            OmegaConf.update(config, "scoring_share", None)


RULES = (
    let_sweep_presets_win,
    replace_whole_entries,
    tune_for_suite,
    let_budget_replace_generations,
    keep_given_episodes,
)


def _suite_defaults(suite: str, origins: Origins) -> dict[str, Any]:
    """What the suite's own preset sets for the whole run, and the learner's tuning for it."""
    defaults, kind = origins.global_values(f"env/{suite}"), _TUNED_LIKE.get(suite, suite)
    defaults |= origins.global_values(f"tuning/{kind}")
    if origins.choices.get("tuning") == "auto":
        for task in (kind, origins.choices.get("env")):
            defaults |= origins.global_values(f"tuning/{origins.choices.get('learner')}_on_{task}")
    return defaults


def _is_given(key: str, origins: Origins) -> bool:
    return any(lies_in(key, *layer.values) for layer in origins.layers if not layer.holds_defaults)


def _flat(loaded: Any, package: str) -> dict[str, Any]:
    content = cast(dict[str, Any], OmegaConf.to_container(loaded.config))
    content.pop("defaults", None)
    values = flatten({package: content} if package else content)
    return {key: x for key, x in values.items() if not lies_in(key, "hydra")}


def _space_entries(config: DictConfig) -> dict[str, Any]:
    entries: dict[str, Any] = {}
    for key in _SPACES:
        with contextlib.suppress(OmegaConfBaseException):  # which resolving the config reports
            if isinstance(space := OmegaConf.select(config, key), DictConfig):
                entries |= {f"{key}.{name}": entry for name, entry in to_plain(space).items()}
    return entries


def _selected(config: DictConfig, key: str) -> Any:
    with contextlib.suppress(OmegaConfBaseException):  # which resolving the config reports
        return OmegaConf.select(config, key)
    return None
