"""Composing the config with Hydra, from the package's `conf/` and the working folder's."""

import contextlib
import itertools
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, cast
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
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import MissingMandatoryValue, OmegaConfBaseException

from evosweep.config.keys import CONFIG_DIR
from evosweep.config.schema import Config
from evosweep.config.search import is_contradictory, own_fields
from evosweep.core import limits
from evosweep.core.errors import InputError, blaming, suggest
from evosweep.core.nested import flatten

CONFIG_NAME = "evosweep"

_OPEN_SECTIONS = (
    *("learner", "scheduler", "env", "space", "eval", "checkpoint", "stop", "wandb"),
    *("metrics", "reward", "scoring", "anneal", "trainer", "champion"),
)
_TEXT_KEYS = ("study", "run_dir", "scheduler.run", "init_policy", "wandb.project", "wandb.entity")
_SPACES = ("space", "space.reward", "learner.default_space")
_SWEEP_GROUPS = ("cluster", "sweeper")
_EXTRAS = {
    "hydra/launcher/submitit_slurm": "slurm",
    "hydra/launcher/ray": "ray",
    "hydra/sweeper/optuna": "optuna",
}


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
        # Hydra merges field by field, but a whole entry drops inherited ones that contradict it.
        for key, entry in _contradictory_entries(config).items():
            layers = self._layers(config_name, overrides, run_mode)
            own = own_fields([name for name in entry if f"{key}.{name}" in keys] for keys in layers)
            if own:
                OmegaConf.update(config, key, {k: entry[k] for k in entry if k in own}, merge=False)
        return config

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
    ) -> Iterator[set[str]]:
        """The keys set by each file, each override with braces, and each row of other overrides."""
        _, repo = self._parse_overrides_and_create_caching_repo(config_name, overrides)
        chosen = self.compute_defaults_list(config_name, overrides, run_mode)
        for file in chosen.defaults:
            content = OmegaConf.to_container(self._load_single_config(file, repo).config)
            yield set(flatten(cast(dict[str, Any], content)))
        given = ({item.key_or_group: item.value()} for item in chosen.config_overrides)
        for braces, row in itertools.groupby(given, lambda item: flatten(item) != item):
            keys = [set(flatten(item)) for item in row]
            yield from keys if braces else [set().union(*keys)]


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
        return to_plain(without_hydra(config))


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


def to_plain(config: DictConfig) -> dict[str, Any]:
    return cast(dict[str, Any], OmegaConf.to_container(config, resolve=True, throw_on_missing=True))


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
