"""The defaults for an environment that a factory makes, which only calling it can choose.

Composing leaves what each suite would change under the key `tuning`.
"""

from collections.abc import Mapping
from typing import Any

from evosweep import envs
from evosweep.core.nested import merged
from evosweep.plugins.factory import Factory

# By the package and the name of their base class, so that none has to be imported to ask.
_SUITES = {
    ("gymnasium", "Env"): "gymnasium",
    ("brax", "Env"): "brax",
    ("mujoco_playground", "MjxEnv"): "playground",
}


def applied(composed: Mapping[str, Any]) -> dict[str, Any]:
    """The config with the defaults of its environment's own suite."""
    config = dict(composed)
    by_suite = config.pop("tuning", None)
    env = envs.env_config(config).resolved() if by_suite else None
    if by_suite and isinstance(env, Factory):
        config = merged(config, by_suite.get(_suite_of(env), {}))
    return config


def _suite_of(env: Factory) -> str | None:
    made = env.make()
    bases = ((cls.__module__.partition(".")[0], cls.__name__) for cls in type(made).__mro__)
    suite = next((_SUITES[base] for base in bases if base in _SUITES), None)
    if suite == "gymnasium" and env.makes_anew:
        made.close()
    return suite
