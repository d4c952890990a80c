"""Resolving a composed config's `${…}`, but for what the user's code takes from the environment.

That may be a secret, so it stays a reference. Any other key is evosweep's own, and gets the value.
"""

import re
from collections.abc import Mapping
from typing import Any, cast

from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from evosweep.core.arguments import REFERENCE, expanded, is_reference, record_of
from evosweep.core.errors import InputError

_ARGUMENTS = [("learner", "params"), ("learner", "network_params"), ("scheduler", "params")]
_OF_THE_ENV = [("env", "params"), ("scoring", "params")]
_OWN_CODE_SUITES = ("custom", "gymnasium", "pettingzoo")  # A registry may hold the user's classes.

# Stands for `$` meanwhile, since resolvers such as `oc.create` expand what they are given again.
_INERT = "\ue000"
_CALL = re.compile(r"(?<!\\)\$\{\s*oc\.(env|decode)\s*:")


def to_plain(config: DictConfig) -> dict[str, Any]:
    return cast(dict[str, Any], OmegaConf.to_container(config, resolve=True, throw_on_missing=True))


def with_references(config: DictConfig) -> dict[str, Any]:
    """Like `to_plain`, with the arguments of the user's code as they are recorded."""
    plain, written = to_plain(config), OmegaConf.to_container(config)
    if "oc.env" not in str(written):
        return plain
    # The same config, in which reading the environment gives the reference.
    OmegaConf.register_new_resolver("evosweep.env", _env, replace=True)
    OmegaConf.register_new_resolver("evosweep.decode", _decode, replace=True)
    symbolic = OmegaConf.create(_renamed(written))
    OmegaConf.copy_cache(config, symbolic)
    has_own_env = _at(plain, "env", "suite") in _OWN_CODE_SUITES
    for section, name in _ARGUMENTS + _OF_THE_ENV * has_own_env:
        if isinstance(values := _at(plain, section, name), dict):
            key = f"{section}.{name}"
            try:
                found = to_plain(OmegaConf.select(symbolic, key))
            except (OmegaConfBaseException, ValueError):
                raise _refusal(key) from None
            plain[section][name] = _recorded(values, found, key)
    return plain


def _recorded(value: Any, symbolic: Any, key: str) -> Any:
    if isinstance(value, dict) and isinstance(symbolic, dict) and value.keys() == symbolic.keys():
        return {name: _recorded(x, symbolic[name], f"{key}.{name}") for name, x in value.items()}
    if isinstance(value, list) and isinstance(symbolic, list) and len(value) == len(symbolic):
        return [_recorded(*pair, key) for pair in zip(value, symbolic, strict=True)]
    if repr(value) == repr(symbolic):  # it owes nothing to the environment
        return record_of(value) if is_reference(value) else value
    reference = str(symbolic).replace(_INERT, "$")
    if REFERENCE not in reference or repr(expanded(reference)) != repr(value):
        raise _refusal(key)
    return reference


def _refusal(key: str) -> InputError:
    return InputError(
        f"{key}: what this takes from the environment cannot be recorded as a reference. Use "
        f"${{oc.env:NAME}} alone, in a text or in ${{oc.decode:…}}, and do the rest in your code."
    )


def _renamed(node: Any) -> Any:
    if isinstance(node, dict):
        return {name: _renamed(part) for name, part in node.items()}
    if isinstance(node, list):
        return list(map(_renamed, node))
    return _CALL.sub(r"${evosweep.\1:", node) if isinstance(node, str) else node


def _env(name: str, *default: Any) -> str:
    spelled = ["null" if x is None else _quoted(str(x)) for x in default]
    return f"{_INERT}{{oc.env:{','.join([str(name), *spelled])}}}"


def _decode(text: str | None) -> Any:
    if text is None:
        return None
    call = f"{{oc.decode:{_quoted(text)}}}"
    return _INERT + call if _INERT in text else expanded("$" + call)


def _quoted(text: str) -> str:
    if re.fullmatch(_INERT + r"\{[^{}]*\}", text):
        return text
    return f'"{text}"' if "'" in text else f"'{text}'"


def _at(config: Mapping[str, Any], section: str, name: str) -> Any:
    return config[section].get(name) if isinstance(config.get(section), dict) else None
