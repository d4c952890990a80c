"""Scoring a finished run's champion again."""

from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import jax

from evosweep.core.axes import Split
from evosweep.core.keys import Purpose, derive
from evosweep.core.learner import Parameters, play
from evosweep.core.plan import Evaluation
from evosweep.core.validation import section, validate
from evosweep.engine import rows
from evosweep.engine.devices import configure_jax
from evosweep.learners.custom import abstract_policy
from evosweep.policy.loaded import as_tree, check_suits, load_actor
from evosweep.policy.reopening import reopen_custom_learner, reopen_env
from evosweep.record.policy import read_policy
from evosweep.record.reader import Run, load_run
from evosweep.rl import rollout
from evosweep.rl.units import in_network_units


def evaluate(
    path: Path,
    episodes: int | None,
    seed: int,
    trust: bool = False,
    objects: Mapping[str, Any] = {},
) -> dict[str, Any]:
    """Plays greedy episodes that are new to the policy, whichever seed it was trained with."""
    run = load_run(path)
    configure_jax(1)
    count = episodes or validate(Evaluation, run.config.get("eval"), "eval").episodes
    is_custom = section(run.config, "learner").get("kind") == "custom"
    score, parameters = (_custom_champion if is_custom else _champion)(run, trust, objects)
    key = derive(seed, Purpose.USER)
    return rows.score(jax.jit(score, static_argnums=2)(key, parameters, count))


def _champion(
    run: Run, trust: bool, objects: Mapping[str, Any]
) -> tuple[Callable[..., Any], Parameters]:
    actor, parameters = load_actor(run.path, trust)
    env = reopen_env(run, trust, objects)
    check_suits(actor, env)
    return rollout.scorer(in_network_units(env), actor, Split()), parameters


def _custom_champion(
    run: Run, trust: bool, objects: Mapping[str, Any]
) -> tuple[Callable[..., Any], Parameters]:
    _, weights = read_policy(run.path)
    learner = reopen_custom_learner(run, trust, objects)
    return partial(play, learner), as_tree(abstract_policy(learner), weights)
