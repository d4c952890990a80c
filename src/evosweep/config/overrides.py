"""Settings from Python and from files, to and from the grammar of Hydra's overrides.

The keywords of `evosweep.train` become overrides, so that both are validated alike. The user's
objects, and the arguments for their code, are put in afterwards as they were given.
"""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, cast

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Quote, QuotedString
from hydra.errors import HydraException
from omegaconf import OmegaConf

from evosweep.config.compose import compose, presets, quote_text
from evosweep.core.arguments import PYTHON, Arguments, is_section
from evosweep.core.errors import InputError, blaming
from evosweep.core.metrics import as_key
from evosweep.core.nested import MAX_DEPTH, check_override, flatten, merged
from evosweep.core.settings import validate
from evosweep.plugins.factory import is_object
from evosweep.record.arrays import as_file

_PARTS = ("env", "learner", "scheduler")
_ARGUMENTS = (*((key, "params") for key in (*_PARTS, "scoring")), ("learner", "network_params"))
_OPTIONAL_GROUPS = ("experiment", "tuning")


def compose_with(overrides: Sequence[str], keywords: Mapping[str, Any]) -> dict[str, Any]:
    """The composed config, in which keywords win. An object stands as its section's `factory`."""
    texts = validate(list[str], overrides, "overrides")
    objects, arguments = _factories_in(keywords), _arguments_in(keywords)
    keywords = _with_files(keywords)
    for (key, name), given in arguments.items():
        keywords[key] = {**keywords[key], name: _escaped(given.record)}
    for key, value in keywords.items():
        if key in _PARTS:
            texts += _part(key, value, has_object=key in objects)
        elif key in _OPTIONAL_GROUPS and value is None:
            texts += ["~tuning"] if key == "tuning" else []
        else:
            texts += as_overrides({key: _plain(value, key)})
    for text in texts:
        if re.match(r"-|\+*(cluster|sweeper)=", text):
            raise InputError(f"{text}: sweeps and launchers need the command, evosweep train.")
    composed = compose(texts)
    for (key, name), given in arguments.items():
        of_gymnax = key in ("env", "scoring") and composed["env"].get("suite") == "gymnax"
        changes = _plain(given, f"{key}.{name}") if of_gymnax else given  # it takes only numbers
        composed[key][name] = Arguments(composed[key].get(name) or {}).updated(changes)
    return composed | {key: composed[key] | {"factory": made} for key, made in objects.items()}


def objects_in(keywords: Mapping[str, Any]) -> dict[str, Any]:
    """What a record cannot give back: objects by section, and arguments under `env.params`, say."""
    arguments = {
        ".".join(path): x.only(x.unrecorded()) for path, x in _arguments_in(keywords).items()
    }
    return _factories_in(keywords) | {key: given for key, given in arguments.items() if given}


def _with_files(keywords: Mapping[str, Any]) -> dict[str, Any]:
    """Weights and demonstrations that were given as arrays, as files that a config can name."""

    def named(value: Any, key: str) -> Any:
        with blaming(key):
            is_data = isinstance(value, Mapping) or hasattr(value, "iterate_episodes")
            return as_file(value) if is_data else value

    given, shown = dict(keywords), keywords.get("demonstrations")
    if "init_policy" in given:
        given["init_policy"] = named(given["init_policy"], "init_policy")
    if isinstance(shown, Mapping) and "data" in shown:
        given["demonstrations"] = {**shown, "data": named(shown["data"], "demonstrations.data")}
    return given


def _arguments_in(keywords: Mapping[str, Any]) -> dict[tuple[str, str], Arguments]:
    arguments = {}
    for key, name in _ARGUMENTS:
        given = keywords[key].get(name) if isinstance(keywords.get(key), Mapping) else None
        if given and isinstance(given, Mapping):
            with blaming(f"{key}.{name}"):
                if others := [x for x in given if not isinstance(x, str)]:
                    raise InputError(f"an argument's name is text, and not {others[0]!r}.")
                arguments[key, name] = Arguments.from_python(given)
    return arguments


def _escaped(record: Any) -> Any:
    """So that Hydra keeps it as it is. There it fills a preset's `???`, and can be referred to."""
    if isinstance(record, dict):
        return {name: _escaped(part) for name, part in record.items() if is_section({name: part})}
    if isinstance(record, list):
        return list(map(_escaped, record))
    if record == "???":
        return f"{PYTHON}{record!r}"
    return re.sub(r"(\\*)\$\{", r"\1\1\\${", record) if isinstance(record, str) else record


def _factories_in(keywords: Mapping[str, Any]) -> dict[str, Any]:
    """The user's own objects by section, given alone or as its `factory`."""
    given = {key: keywords.get(key) for key in _PARTS}
    made = {k: v.get("factory") if isinstance(v, Mapping) else v for k, v in given.items()}
    return {key: value for key, value in made.items() if is_object(value)}


def _part(key: str, value: Any, has_object: bool) -> list[str]:
    """Chooses the part's preset, and then sets the keys of its section."""
    if not isinstance(value, Mapping) and not has_object:
        return list(as_overrides({key: _plain(value, key)}))
    section = dict(value) if isinstance(value, Mapping) else {}
    if has_object:
        section["factory"] = "object"
    if "factory" in section:
        preset = "custom"
    elif key == "env" and "suite" in section:
        preset = section["suite"]
    elif "name" in section and (key != "env" or section["name"] in presets(key)):
        preset = section.pop("name")
    else:
        preset = None
    chosen = as_overrides({} if preset is None else {key: preset})
    return [*chosen, *as_overrides({key: _plain(section, key)})]


def _plain(value: Any, key: str, depth: int = 0) -> Any:
    """The value as a config file could hold it."""
    if depth > MAX_DEPTH:
        raise InputError(f"{key[:60]}: it is nested more than {MAX_DEPTH} levels deep.")
    if hasattr(value, "tolist"):  # an array or a number from NumPy or JAX
        value = value.tolist()
    if isinstance(value, Mapping):
        return {name: _plain(part, f"{key}.{name}", depth + 1) for name, part in value.items()}
    if isinstance(value, list | tuple | range):
        return [_plain(part, key, depth + 1) for part in value]
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if is_object(value):
        raise InputError(
            f"{key}: expected a number, text, a list or a dictionary, got a {type(value).__name__}."
        )
    return value


def as_overrides(settings: Mapping[str, Any]) -> Iterator[str]:
    # An entry of the space stays in one piece, so that a whole one can replace an earlier one.
    for key, value in flatten(settings, is_leaf=_is_space_entry).items():
        if value != {}:
            yield f"{_spelled(key)}={_literal(value)}"


def as_settings(overrides: Sequence[str], key: str) -> dict[str, Any]:
    """The inverse of `as_overrides`, for texts that were given as `key`."""
    settings = OmegaConf.create()
    for text in validate(list[str], overrides, key):
        check_override(text)
        try:
            override = OverridesParser.create().parse_override(text)
        except HydraException:
            raise InputError(f"{key}: expected NAME=VALUE, got '{text}'.") from None
        if override.is_sweep_override() or override.is_delete():
            raise InputError(f"{key}: expected NAME=VALUE with one value, got '{text}'.")
        OmegaConf.update(settings, override.key_or_group, override.value())
    return cast(dict[str, Any], OmegaConf.to_container(settings))


def changes_to_resume(overrides: Sequence[str], keywords: Mapping[str, Any] = {}) -> dict[str, Any]:
    """Names and paths are taken as they are for a new run."""
    typed = as_settings(list(map(quote_text, overrides)), "settings")
    paths = {key: os.fspath(x) for key, x in keywords.items() if isinstance(x, os.PathLike)}
    return dict(merged(typed, _with_files(keywords) | paths))


def _spelled(key: str) -> str:
    """The name of a task's metric may hold characters that a key cannot."""
    found = re.fullmatch(r"(metrics\.|(?:space\.|anneal\.)?reward\.)(.+)()", key)
    found = found or re.fullmatch(r"(constraints\.)(.+)(\.\w+)", key)
    return found[1] + as_key(found[2]) + found[3] if found else key


def _is_space_entry(key: str) -> bool:
    sections = "space", "space.reward", "space.env"
    return key.rpartition(".")[0] in sections and key not in sections


def _literal(value: Any) -> str:
    match value:
        case None:
            return "null"
        case bool() | int() | float():
            return repr(value)
        case list():
            return f"[{','.join(map(_literal, value))}]"
        case dict():
            return f"{{{','.join(f'{key}:{_literal(part)}' for key, part in value.items())}}}"
    return QuotedString(str(value), Quote.single).with_quotes()
