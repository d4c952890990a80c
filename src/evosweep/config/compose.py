"""Composing the config with Hydra, from the package's `conf/` and the working folder's."""

import contextlib
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, cast

import hydra
import yaml
from hydra.core.config_search_path import ConfigSearchPath
from hydra.core.config_store import ConfigStore
from hydra.core.global_hydra import GlobalHydra
from hydra.core.object_type import ObjectType
from hydra.core.override_parser.types import Quote, QuotedString
from hydra.core.plugins import Plugins
from hydra.core.utils import JobRuntime
from hydra.errors import HydraException, MissingConfigException
from hydra.plugins.config_source import ConfigResult, ConfigSource
from hydra.plugins.search_path_plugin import SearchPathPlugin
from hydra.version import VersionBase
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import MissingMandatoryValue, OmegaConfBaseException

from evosweep.config import precedence
from evosweep.config.keys import CONFIG_DIR, CONFIG_NAME, keys_in, presets_in
from evosweep.config.references import with_references
from evosweep.config.schema import Config
from evosweep.core.errors import InputError, blaming, suggest
from evosweep.core.nested import changed, check_interpolations, check_override, check_yaml

# These sections take any key without a `+`. The schema then names one that is unknown.
_OPEN_SECTIONS = (
    *("learner", "scheduler", "env", "space", "eval", "checkpoint", "stop", "wandb"),
    *("metrics", "reward", "scoring", "anneal", "trainer", "champion"),
    *("fork", "demonstrations", "league", "constraints", "randomize", "curriculum"),
)
_TEXT_KEYS = (
    *("study", "run_dir", "scheduler.run", "init_policy", "fork.run"),
    *("demonstrations.data", "wandb.project", "wandb.entity"),
)
_EXTRAS = {
    "hydra/launcher/submitit_slurm": "slurm",
    "hydra/launcher/ray": "ray",
    "hydra/sweeper/optuna": "optuna",
}


def compose(overrides: Sequence[str], *, in_sweep: bool = False) -> dict[str, Any]:
    """The config that the overrides ask for, not yet validated.

    Only `in_sweep` may a preset choose a cluster or a sweeper, since nothing else would use them.
    """
    with explaining_errors():
        config = _hydra_compose([quote_text(text) for text in overrides])
        named = {text.partition("=")[0].lstrip("+") for text in overrides}
        for group in () if in_sweep else precedence.SWEEP_GROUPS:
            if (choice := config.hydra.runtime.choices.get(group)) and group not in named:
                raise InputError(
                    f"a preset chooses {group}={choice}, but sweeps and launchers need the "
                    f"command, evosweep train."
                )
        return _as_plain_data(config)


def _as_plain_data(config: DictConfig) -> dict[str, Any]:
    """What Hydra has composed, with its `hydra` section, as the plain data that `resolve` takes."""
    config = _with_precedence(config)
    plain = with_references(config)
    if "tuning" in plain and "${" in str(OmegaConf.to_container(config)):
        for suite in plain["tuning"]:  # other keys may refer to those that it changes
            tuned = cast(DictConfig, OmegaConf.merge(config, config.tuning[suite]))
            differences = changed(plain, with_references(tuned))
            plain["tuning"][suite] = {k: x for k, x in differences.items() if k != "tuning"}
    return plain


def as_yaml(overrides: Sequence[str], part: str, package: str | None, resolve: bool) -> str:
    """For `--cfg`. Unlike Hydra's own answer, it has the values that a run would get."""
    with explaining_errors():
        config = _hydra_compose([quote_text(text) for text in overrides])
        own = _with_precedence(config)
        shown = DictConfig({}) if part == "hydra" else own
        if part != "job":
            shown.hydra = config.hydra
        if package in (None, "_global_"):
            return OmegaConf.to_yaml(shown, resolve=resolve)
        section = OmegaConf.select(shown, str(package), default=...)
        if section is ...:
            raise InputError(f"--package: the config has no '{package}'.")
        if not OmegaConf.is_config(section):
            return f"{section}\n"
        return f"# @package {package}\n{OmegaConf.to_yaml(section, resolve=resolve)}"


def presets(group: str) -> list[str]:
    """The choices of a config group, the working folder's included."""
    with hydra_session() as session:
        return list(session.config_loader.get_group_options(group))


def without_hydra(config: DictConfig) -> DictConfig:
    return OmegaConf.masked_copy(config, [str(key) for key in config if key != "hydra"])


def quote_text(override: str) -> str:
    """Keeps a name or a path as typed. Hydra would refuse an accent and read `007` as 7."""
    key, _, value = override.partition("=")
    if key.lstrip("+") not in _TEXT_KEYS or value == "null" or re.search(r"^['\"]|\$\{", value):
        return override
    return f"{key}={QuotedString(value, Quote.single).with_quotes()}"


def _hydra_compose(overrides: list[str]) -> DictConfig:
    for override in overrides:
        check_override(override)
    with hydra_session():
        return hydra.compose(CONFIG_NAME, overrides, return_hydra_config=True)


def _with_precedence(config: DictConfig) -> DictConfig:
    """The run's own part of the config, after the rules of `precedence`."""
    with blaming("the config"):
        check_interpolations(OmegaConf.to_container(config))
    if scheduler := _implied_scheduler(config):
        config = _hydra_compose([*precedence.overrides_in(config.hydra), f"scheduler={scheduler}"])
    own = without_hydra(config)
    with hydra_session() as session:
        origins = precedence.Origins(config.hydra, session.config_loader)
        for rule in precedence.RULES:
            rule(own, origins)
    return own


def _implied_scheduler(config: DictConfig) -> str | None:
    """Where no preset is chosen, `scheduler.name` chooses one, or a key of one of these two."""

    def given(preset: str) -> list[bool]:
        keys = keys_in(f"scheduler/{preset}")
        return [OmegaConf.select(config, key.name) is not None for key in keys]

    if config.hydra.runtime.choices.get("scheduler") != "auto":
        return None
    name = OmegaConf.select(config, "scheduler.name", default="branching")
    if name == "branching":
        return next((preset for preset in ("pbt", "noise_aware") if any(given(preset))), None)
    # A project's own `auto.yaml` may name another default, whose keys it then has already.
    return str(name) if name in presets_in("scheduler") and not all(given(name)) else None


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


@contextlib.contextmanager
def hydra_session() -> Iterator[Any]:
    """Yields Hydra's own object, set up for this package's configs.

    Hydra keeps its state in singletons, which the caller's own application may be using.
    """
    Plugins.instance().register(ProjectFiles)
    Plugins.instance().register(ProjectSearchPath)
    their_hydra, their_configs = GlobalHydra.instance().hydra, ConfigStore.instance().repo
    their_job, their_version = JobRuntime().get("name"), VersionBase.instance().version_base
    try:
        GlobalHydra.instance().clear()
        ConfigStore.instance().repo = dict(their_configs)
        sections = {name: DictConfig({}, flags={"struct": False}) for name in _OPEN_SECTIONS}
        ConfigStore.instance().store("open_sections", DictConfig(sections))
        hydra.initialize_config_dir(str(CONFIG_DIR), "evosweep", version_base="1.3")
        yield GlobalHydra.instance().hydra
    finally:
        GlobalHydra.instance().hydra, ConfigStore.instance().repo = their_hydra, their_configs
        VersionBase.instance().version_base = their_version
        JobRuntime().set("name", their_job)


class ProjectSearchPath(SearchPathPlugin):
    """The working folder's `conf/` adds to the package's groups, and replaces their files."""

    def manipulate_search_path(self, search_path: ConfigSearchPath) -> None:
        is_ours = any(entry.path == str(CONFIG_DIR) for entry in search_path.get_path())
        if is_ours and Path("conf").is_dir():
            search_path.prepend("project", f"{ProjectFiles.scheme()}://{Path('conf').resolve()}")


class ProjectFiles(ConfigSource):
    """That folder, read within the limits. Hydra would miss a `# @package` line after a `---`."""

    @staticmethod
    def scheme() -> str:
        return "evosweep"

    def load_config(self, config_path: str) -> ConfigResult:
        file = self._file(config_path)
        with blaming(f"conf/{file.relative_to(self.path)}"), file.open(encoding="utf-8-sig") as yml:
            text = yml.read()
            with contextlib.suppress(yaml.YAMLError):  # loading reports it, with the file's name
                check_yaml(text)
            yml.seek(0)
            config = OmegaConf.load(yml)
            check_interpolations(OmegaConf.to_container(config))
        package = "_global_" if config_path.startswith("experiment/") else None  # it has no section
        if line := re.search(r"^\s*#\s*@package\s+(\S+)", text, re.MULTILINE):
            package = line[1]
        return ConfigResult(self.provider, self.full_path(), config, {"package": package})

    def available(self) -> bool:
        return self.is_group("")

    def is_group(self, config_path: str) -> bool:
        return Path(self.path, config_path).is_dir()

    def is_config(self, config_path: str) -> bool:
        return self._file(config_path).is_file()

    def list(self, config_path: str, results_filter: ObjectType | None) -> list[str]:
        folder, names = Path(self.path, config_path), set[str]()
        if results_filter != ObjectType.CONFIG:
            names |= {entry.name for entry in folder.iterdir() if entry.is_dir()}
        if results_filter != ObjectType.GROUP:
            names |= {file.stem for file in folder.glob("*.yaml")}
        return sorted(names)

    def _file(self, config_path: str) -> Path:
        return Path(self.path, config_path.removesuffix(".yaml") + ".yaml")
