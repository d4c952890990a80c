"""Composing the config with Hydra, from the package's `conf/` and the working folder's."""

import contextlib
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, cast

import hydra
import yaml
from hydra._internal.core_plugins.file_config_source import FileConfigSource
from hydra.core.config_search_path import ConfigSearchPath
from hydra.core.config_store import ConfigStore
from hydra.core.global_hydra import GlobalHydra
from hydra.core.override_parser.types import Quote, QuotedString
from hydra.core.plugins import Plugins
from hydra.errors import HydraException, MissingConfigException
from hydra.plugins.config_source import ConfigResult
from hydra.plugins.search_path_plugin import SearchPathPlugin
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import MissingMandatoryValue, OmegaConfBaseException

from evosweep.config.schema import Config
from evosweep.core.errors import InputError, suggest

CONFIG_NAME = "evosweep"

_PACKAGE = Path(__file__).parents[1]
# A wheel holds `conf/` inside the package; a checkout has it at the top.
CONFIG_DIR = _PACKAGE / "conf" if (_PACKAGE / "conf").is_dir() else _PACKAGE.parents[1] / "conf"

_OPEN_SECTIONS = ("learner", "scheduler", "env", "space", "eval", "checkpoint", "wandb")
_TEXT_KEYS = ("study", "run_dir", "scheduler.run", "init_policy", "wandb.project", "wandb.entity")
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
        loaded = super().load_config(config_path)
        file = Path(self.path, self._normalize_file_name(config_path))
        if line := re.search(r"^#\s*@package\s+(\S+)", file.read_text("utf-8-sig"), re.MULTILINE):
            loaded.header["package"] = line[1]
        elif config_path.startswith("experiment/"):  # which has no section of its own
            loaded.header["package"] = "_global_"
        return loaded


class WorkingFolderFirst(SearchPathPlugin):
    """Lets `./conf` add to the package's config groups, and replace their files."""

    def manipulate_search_path(self, search_path: ConfigSearchPath) -> None:
        if Path("conf").is_dir():
            search_path.prepend("project", f"project://{Path('conf').resolve()}")


def compose(overrides: Sequence[str]) -> dict[str, Any]:
    """The config that the overrides ask for, not yet validated."""
    with explaining_errors(), hydra_session():
        return to_plain(hydra.compose(CONFIG_NAME, [quote_text(text) for text in overrides]))


@contextlib.contextmanager
def hydra_session() -> Iterator[Any]:
    """Yields Hydra's own object, set up for this package's configs."""
    with _own_hydra(), hydra.initialize_config_dir(str(CONFIG_DIR), "evosweep", "1.3"):
        yield GlobalHydra.instance().hydra


def to_plain(config: DictConfig) -> dict[str, Any]:
    return cast(dict[str, Any], OmegaConf.to_container(config, resolve=True, throw_on_missing=True))


def without_hydra(config: DictConfig) -> DictConfig:
    return OmegaConf.masked_copy(config, [str(key) for key in config if key != "hydra"])


def register_with_hydra() -> None:
    # These sections take any key without a `+`. The schema then names one that is unknown.
    sections = {name: DictConfig({}, flags={"struct": False}) for name in _OPEN_SECTIONS}
    ConfigStore.instance().store("open_sections", DictConfig(sections))
    Plugins.instance().register(ProjectFiles)
    Plugins.instance().register(WorkingFolderFirst)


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
    except ValueError as error:
        if not str(error).startswith("Config group override"):
            raise
        raise InputError("a group such as env= takes a name. To drop one: '~group'.") from None


@contextlib.contextmanager
def _own_hydra() -> Iterator[None]:
    """Hydra is a singleton, which the caller's own application may be using."""
    register_with_hydra()
    theirs, GlobalHydra.instance().hydra = GlobalHydra.instance().hydra, None
    try:
        yield
    finally:
        GlobalHydra.instance().hydra = theirs
