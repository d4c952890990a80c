"""Scoring a run's champion again, or its best policy so far."""

from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import jax

from evosweep.core.axes import Split
from evosweep.core.env import Env
from evosweep.core.errors import InputError
from evosweep.core.goal import Actions
from evosweep.core.keys import Purpose, derive, host_seed
from evosweep.core.learner import Episodes, check_finished, play
from evosweep.core.plan import Evaluation
from evosweep.core.settings import section, validate
from evosweep.engine import rows
from evosweep.engine.devices import configure_jax
from evosweep.engine.hosted.trainers import scores
from evosweep.learners import trainer
from evosweep.learners.custom import abstract_policy
from evosweep.policy.acting import as_tree
from evosweep.policy.loaded import load_actor
from evosweep.policy.reopening import reopen_custom_learner, reopen_scoring_task, reopen_trainer
from evosweep.policy.unfinished import best_trainer, read_best
from evosweep.record.policy import read_policy
from evosweep.record.reader import load_run
from evosweep.rl import rollout
from evosweep.simulators.simulator import using


def evaluate(
    path: Path,
    episodes: int | None,
    seed: int,
    trust: bool = False,
    objects: Mapping[str, Any] = {},
    params: Mapping[str, Any] = {},
    actions: Actions | None = None,
) -> dict[str, Any]:
    """Plays episodes that are new to the policy, whichever seed it was trained with."""
    run = load_run(path)
    configure_jax(1)
    count = episodes or validate(Evaluation, run.config.get("eval"), "eval").episodes
    score: Callable[..., Any]
    env: Env | None
    if (kind := section(run.config, "learner").get("kind")) not in ("custom", trainer.KIND):
        actor, parameters = load_actor(run.path, trust)
        env = task = reopen_scoring_task(run, actor, trust, objects, params, actions)
        score = rollout.scorer(task, actor, Split())
    elif params or actions:
        asked = "params" if params else "actions"
        raise InputError(f"{asked}: a learner of your own is scored by its own `score`.")
    elif kind == trainer.KIND:
        with best_trainer(run.path) as folder:
            champion = reopen_trainer(run, trust, objects, folder)
            returns: Any = scores(champion, host_seed(seed, Purpose.USER), count)
        return rows.score(Episodes(returns))
    else:
        learner, env = reopen_custom_learner(run, trust, objects)
        score = partial(play, learner)
        parameters = as_tree(abstract_policy(learner), read_best(run.path, read_policy)[1])
    key = derive(seed, Purpose.USER)
    with using(env):
        played = jax.jit(score, static_argnums=2)(key, parameters, count)
        return rows.score(check_finished(played))
