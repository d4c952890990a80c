"""Scoring a finished run's champion again."""

from pathlib import Path
from typing import Any

import jax

from evosweep.app.config.resolve import env_config
from evosweep.app.prepare import build_env
from evosweep.core.axes import Split
from evosweep.core.keys import Purpose, derive
from evosweep.engine import rows
from evosweep.policy.files import read_policy
from evosweep.policy.loaded import parameters_from
from evosweep.record.reader import load_run
from evosweep.rl import rollout
from evosweep.rl.actor import Actor
from evosweep.rl.units import in_network_units


def evaluate(path: Path, episodes: int | None, seed: int) -> dict[str, Any]:
    """Plays greedy episodes that are new to the policy, whichever seed it was trained with."""
    run = load_run(path)
    description, weights = read_policy(path)
    actor = Actor.from_description(description["actor"])
    env = in_network_units(build_env(env_config(run.config).resolved()))
    score = jax.jit(rollout.scorer(env, actor, Split()), static_argnums=2)
    count = episodes or run.config["eval"]["episodes"]
    return rows.score(score(derive(seed, Purpose.USER), parameters_from(actor, weights), count))
