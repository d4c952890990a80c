"""Composing the config with Hydra, from the package's `conf/` and the working folder's."""

import contextlib
import functools
import itertools
import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple, cast
from unittest import mock

import hydra
import yaml
from hydra._internal.config_loader_impl import ConfigLoaderImpl
from hydra._internal.config_repository import IConfigRepository
from hydra._internal.core_plugins.file_config_source import FileConfigSource
from hydra._internal.sources_registry import SourcesRegistry
from hydra.core.config_store import ConfigStore
from hydra.core.default_element import ResultDefault
from hydra.core.global_hydra import GlobalHydra
from hydra.core.override_parser.types import Quote, QuotedString
from hydra.core.plugins import Plugins
from hydra.core.singleton import Singleton
from hydra.core.utils import JobRuntime
from hydra.errors import HydraException, MissingConfigException
from hydra.plugins.config_source import ConfigResult
from hydra.types import RunMode
from hydra.version import VersionBase
from omegaconf import DictConfig, OmegaConf, open_dict
from omegaconf.errors import MissingMandatoryValue, OmegaConfBaseException

from evosweep.config.keys import CONFIG_DIR
from evosweep.config.references import to_plain, with_references
from evosweep.config.schema import Config
from evosweep.config.search import is_contradictory, own_fields
from evosweep.core import limits
from evosweep.core.errors import InputError, blaming, suggest
from evosweep.core.nested import changed, flatten, lies_in
from evosweep.core.stopping import BUDGETS

CONFIG_NAME = "evosweep"

_OPEN_SECTIONS = (
    *("learner", "scheduler", "env", "space", "eval", "checkpoint", "stop", "wandb"),
    *("metrics", "reward", "scoring", "anneal", "trainer", "champion"),
)
_TEXT_KEYS = ("study", "run_dir", "scheduler.run", "init_policy", "wandb.project", "wandb.entity")
_SPACES = ("space", "space.reward", "learner.default_space")
_SWEEP_GROUPS = ("cluster", "sweeper")
_FACTORIES_SUITES = ("gymnasium", "brax", "playground")  # those with defaults of their own
_TUNED_LIKE = {"envpool": "gymnasium"}
_EXTRAS = {
    "hydra/launcher/submitit_slurm": "slurm",
    "hydra/launcher/ray": "ray",
    "hydra/sweeper/optuna": "optuna",
}


class _Layer(NamedTuple):
    """The keys that a file or some overrides set, and the file's name, such as `learner/ppo`."""

    keys: set[str]
    file: str = ""

    @property
    def holds_defaults(self) -> bool:
        return self.file == CONFIG_NAME or self.file.startswith("learner/")


class ProjectFiles(FileConfigSource):
    """A folder of configs. Hydra's own misses a `# @package` line that is not the first."""

    @staticmethod
    def scheme() -> str:
        return "project"

    def load_config(self, config_path: str) -> ConfigResult:
        name = self._normalize_file_name(config_path)
        text = Path(self.path, name).read_text("utf-8-sig")
        with blaming(f"conf/{name}"):
            with contextlib.suppress(yaml.YAMLError):  # loading reports it, with the file's name
                limits.check_yaml(text)
            loaded = super().load_config(config_path)
            limits.check_interpolations(OmegaConf.to_container(loaded.config))
        if line := re.search(r"^#\s*@package\s+(\S+)", text, re.MULTILINE):
            loaded.header["package"] = line[1]
        elif config_path.startswith("experiment/"):  # which has no section of its own
            loaded.header["package"] = "_global_"
        return loaded


class Loader(ConfigLoaderImpl):
    """Hydra's loader with evosweep's own rules. Launchers compose their jobs with it too."""

    def load_configuration(
        self,
        config_name: str | None,
        overrides: list[str],
        run_mode: RunMode,
        *args: Any,
        **kw: Any,
    ) -> DictConfig:
        for override in overrides:
            limits.check_override(override)
        config = super().load_configuration(config_name, overrides, run_mode, *args, **kw)
        with blaming("the config"):
            limits.check_interpolations(OmegaConf.to_container(config))
        layers = functools.cache(lambda: list(self._layers(config_name, overrides, run_mode)))
        # Hydra merges field by field, but a whole entry drops inherited ones that contradict it.
        for key, entry in _contradictory_entries(config).items():
            own = own_fields([k for k in entry if f"{key}.{k}" in layer.keys] for layer in layers())
            if own:
                OmegaConf.update(config, key, {k: entry[k] for k in entry if k in own}, merge=False)
        with open_dict(config):
            self._tune(config, layers)
            if _budget_replaces_generations(config, layers):
                config.generations = None
        return config

    def _tune(self, config: DictConfig, layers: Callable[[], list[_Layer]]) -> None:
        """Gives the keys that are still at the learner's defaults those of the environment's suite.

        For a factory, `tuning` gets them by suite, until it is known what the factory makes.
        """
        suite = _selected(config, "env.suite")
        suites = _FACTORIES_SUITES if suite == "custom" else [suite]
        by_suite = {name: self._suite_defaults(config, str(name)) for name in suites}
        if not any(by_suite.values()):
            return
        given = {key for layer in layers() if not layer.holds_defaults for key in layer.keys}
        for name, defaults in by_suite.items():
            for key, value in defaults.items():
                if not lies_in(key, "env", *given):
                    where = f"tuning.{name}.{key}" if suite == "custom" else key
                    OmegaConf.update(config, where, value, force_add=True)

    def _suite_defaults(self, config: DictConfig, suite: str) -> dict[str, Any]:
        """What the suite's own preset sets for the whole run, and the learner's tuning for it."""
        choices, files = config.hydra.runtime.choices, [f"env/{suite}"]
        if choices.get("tuning") == "auto":
            tasks = _TUNED_LIKE.get(suite, suite), choices.get("env")
            files += [f"tuning/{choices.get('learner')}_on_{task}" for task in tasks]
        defaults: dict[str, Any] = {}
        for file in filter(self.repository.config_exists, files):
            loaded = self.repository.load_config(file)
            if loaded and loaded.header["package"] == "_global_":
                defaults |= flatten(cast(dict[str, Any], OmegaConf.to_container(loaded.config)))
        return defaults

    def _compose_config_from_defaults_list(
        self, defaults: list[ResultDefault], repo: IConfigRepository
    ) -> DictConfig:
        """An experiment tunes its launcher and sweeper, but their other keys have the last word."""
        merge = super()._compose_config_from_defaults_list
        last = [file for file in defaults if str(file.config_path).split("/")[0] in _SWEEP_GROUPS]
        last_word = without_hydra(merge(last, repo))
        config = merge(defaults, repo)
        config.merge_with(last_word)
        return config

    def _layers(
        self, config_name: str | None, overrides: list[str], run_mode: RunMode
    ) -> Iterator[_Layer]:
        """The keys set by each file, each override with braces, and each row of other overrides."""
        _, repo = self._parse_overrides_and_create_caching_repo(config_name, overrides)
        chosen = self.compute_defaults_list(config_name, overrides, run_mode)
        for file in chosen.defaults:
            content = OmegaConf.to_container(self._load_single_config(file, repo).config)
            yield _Layer(set(flatten(cast(dict[str, Any], content))), str(file.config_path))
        given = ({item.key_or_group: item.value()} for item in chosen.config_overrides)
        for braces, row in itertools.groupby(given, lambda item: flatten(item) != item):
            keys = [set(flatten(item)) for item in row]
            yield from map(_Layer, keys if braces else [set().union(*keys)])


def compose(overrides: Sequence[str]) -> dict[str, Any]:
    """The config that the overrides ask for, not yet validated."""
    with explaining_errors(), hydra_session():
        texts = [quote_text(text) for text in overrides]
        config = hydra.compose(CONFIG_NAME, texts, return_hydra_config=True)
        named = {text.partition("=")[0].lstrip("+") for text in overrides}
        for group in _SWEEP_GROUPS:
            if (choice := config.hydra.runtime.choices.get(group)) and group not in named:
                raise InputError(
                    f"a preset chooses {group}={choice}, but sweeps and launchers need the "
                    f"command, evosweep train."
                )
        return for_resolving(config)


@contextlib.contextmanager
def hydra_session() -> Iterator[Any]:
    """Yields Hydra's own object, set up for this package's configs."""
    with _own_hydra(), hydra.initialize_config_dir(str(CONFIG_DIR), "evosweep", "1.3"):
        session: Any = GlobalHydra.instance().hydra
        search_path = session.config_loader.get_search_path()
        if Path("conf").is_dir():  # it adds to the package's groups, and replaces their files
            search_path.prepend("project", f"project://{Path('conf').resolve()}")
        session.config_loader = Loader(search_path)
        yield session


def presets(group: str) -> list[str]:
    """The choices of a config group, the working folder's included."""
    with hydra_session() as session:
        return list(session.config_loader.get_group_options(group))


def for_resolving(config: DictConfig) -> dict[str, Any]:
    """What the loader has composed, as the plain data that `resolve` takes."""
    config = without_hydra(config)
    plain = with_references(config)
    if "tuning" in plain and "${" in str(OmegaConf.to_container(config)):
        for suite in plain["tuning"]:  # other keys may refer to those that it changes
            tuned = cast(DictConfig, OmegaConf.merge(config, config.tuning[suite]))
            differences = changed(plain, with_references(tuned))
            plain["tuning"][suite] = {k: x for k, x in differences.items() if k != "tuning"}
    return plain


def without_hydra(config: DictConfig) -> DictConfig:
    return OmegaConf.masked_copy(config, [str(key) for key in config if key != "hydra"])


def quote_text(override: str) -> str:
    """Keeps a name or a path as typed. Hydra would refuse an accent and read `007` as 7."""
    key, _, value = override.partition("=")
    if key.lstrip("+") not in _TEXT_KEYS or value == "null" or re.search(r"^['\"]|\$\{", value):
        return override
    return f"{key}={QuotedString(value, Quote.single).with_quotes()}"


@contextlib.contextmanager
def explaining_errors() -> Iterator[None]:
    """Turns what Hydra, OmegaConf and the YAML parser raise into one short message."""
    try:
        yield
    except MissingConfigException as error:
        group, _, name = (error.missing_cfg_file or "").rpartition("/")
        if extra := _EXTRAS.get(f"{group}/{name}"):
            raise InputError(f"{name} is not installed: pip install 'evosweep[{extra}]'") from None
        hint = suggest(name, error.options or ()) if error.options else ""
        raise InputError(f"{group or 'conf'}: there is no '{name}'. {hint}".strip()) from None
    except MissingMandatoryValue as error:
        raise InputError(f"{error.full_key}: a value is required.") from None
    except OmegaConfBaseException as error:
        raise InputError(f"{error.full_key}: {str(error).splitlines()[0]}") from None
    except (HydraException, yaml.YAMLError, UnicodeDecodeError) as error:
        if unknown := re.match(r"Could not override '([^']+)'\.\nTo append", str(error)):
            hint = suggest(unknown[1], [*Config.model_fields, "experiment"])
            raise InputError(f"{unknown[1]}: unknown key. {hint}") from None
        override = getattr(error, "override", None)
        lines = [line for line in str(error).splitlines() if not line.startswith("See http")]
        raise InputError(
            (f"{override}: " if override else "") + " ".join(" ".join(lines).split())
        ) from None
    except RecursionError:
        raise InputError(
            "conf: the files' defaults lists include each other without end."
        ) from None
    except ValueError as error:
        if not str(error).startswith("Config group override"):
            raise
        raise InputError("a group such as env= takes a name. To drop one: '~group'.") from None


def _budget_replaces_generations(config: DictConfig, layers: Callable[[], list[_Layer]]) -> bool:
    """It does unless the user gave `generations`, or a preset gave it along with the budget."""
    budgets = {f"stop.{name}" for name in BUDGETS if _selected(config, f"stop.{name}") is not None}
    if not budgets:
        return False
    setting = [layer for layer in layers() if "generations" in layer.keys]
    return not setting or (setting[-1].holds_defaults and not budgets <= setting[-1].keys)


def _selected(config: DictConfig, key: str) -> Any:
    with contextlib.suppress(OmegaConfBaseException):  # which resolving the config reports
        return OmegaConf.select(config, key)
    return None


def _contradictory_entries(config: DictConfig) -> dict[str, dict[str, Any]]:
    entries: dict[str, Any] = {}
    for key in _SPACES:
        with contextlib.suppress(OmegaConfBaseException):  # which resolving the config reports
            if isinstance(space := OmegaConf.select(config, key), DictConfig):
                entries |= {f"{key}.{name}": entry for name, entry in to_plain(space).items()}
    return {key: entry for key, entry in entries.items() if is_contradictory(entry)}


@contextlib.contextmanager
def _own_hydra() -> Iterator[None]:
    """Hydra keeps its state in singletons, which the caller's own application may be using."""
    Plugins.instance()  # whose first call registers Hydra's own sources and configs
    store, sources = ConfigStore.instance(), SourcesRegistry.instance()
    own: tuple[type, ...] = (GlobalHydra, JobRuntime, VersionBase)
    theirs = {kind: Singleton._instances.pop(kind) for kind in own if kind in Singleton._instances}
    with mock.patch.dict(store.repo), mock.patch.dict(sources.types):
        # These sections take any key without a `+`. The schema then names one that is unknown.
        sections = {name: DictConfig({}, flags={"struct": False}) for name in _OPEN_SECTIONS}
        store.store("open_sections", DictConfig(sections))
        sources.register(ProjectFiles)
        try:
            yield
        finally:
            for kind in own:
                Singleton._instances.pop(kind, None)
            Singleton._instances.update(theirs)
