"""Playing a stored run's champion again: scoring it, or filming an episode as a GIF.

Both build the run's environment or learner anew, from a folder that may be someone else's.
`objects` holds the user's own, by section, to be used in place of what the run names. Under
`env.params`, say, it holds arguments that the record cannot give back.
"""

import inspect
import itertools
import logging
import os
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import jax
import numpy as np
from PIL import Image

from evosweep import envs
from evosweep.core.arguments import Arguments
from evosweep.core.axes import Split
from evosweep.core.env import Env
from evosweep.core.errors import InputError
from evosweep.core.game import LeagueSettings
from evosweep.core.goal import Actions, Goal
from evosweep.core.keys import Purpose, derive, host_seed
from evosweep.core.learner import Learner, check_finished, play
from evosweep.core.nested import unflatten
from evosweep.core.plan import Evaluation, Numerics
from evosweep.core.settings import section, validate, validate_fields
from evosweep.core.trainer import Trainer
from evosweep.engine import rows
from evosweep.engine.devices import configure_jax
from evosweep.engine.hosted.population import episodes_of
from evosweep.engine.hosted.trainers import scores
from evosweep.envs import custom as custom_env
from evosweep.envs._games import admit_scripts
from evosweep.envs._task import scoring_task
from evosweep.envs._varied import varied
from evosweep.learners import custom as custom_learner
from evosweep.learners import trainer
from evosweep.learners.custom import abstract_policy
from evosweep.plugins import syntax
from evosweep.plugins.factory import OBJECT, Factory
from evosweep.plugins.trust import admit, admit_arguments, admit_module
from evosweep.policy.acting import as_tree
from evosweep.policy.loaded import best_trainer, check_suits, load_actor, read_best
from evosweep.record.files import replacing
from evosweep.record.identity import Code
from evosweep.record.policy import read_policy, read_trainer, run_holding
from evosweep.record.reader import Run
from evosweep.rl import rollout
from evosweep.rl.actor import Actor, ActorParameters
from evosweep.rl.frames import framed
from evosweep.rl.task import Task
from evosweep.simulators.simulator import using

logger = logging.getLogger(__name__)


_SMALLEST_SIDE = 200
_SIGNATURE = b"evosweep render"


_Factory = TypeVar("_Factory", bound=Factory)


def evaluate(
    path: Path,
    episodes: int | None,
    seed: int,
    trust: bool = False,
    objects: Mapping[str, Any] = {},
    params: Mapping[str, Any] = {},
    actions: Actions | None = None,
    against: str | None = None,
) -> dict[str, Any]:
    """Plays episodes that are new to the policy, whichever seed it was trained with."""
    run = run_holding(path)
    configure_jax(1)
    count = episodes or validate(Evaluation, run.config.get("eval"), "eval").episodes
    goal = _goal_of(run, objects)
    score: Callable[..., Any]
    env: Env | None
    kind = section(run.config, "learner").get("kind")
    if kind not in ("custom", trainer.KIND):
        actor, parameters = load_actor(path, trust)
        env = task = reopen_scoring_task(run, actor, trust, objects, params, actions, against)
        score = rollout.scorer(task, actor, Split())
    elif params or actions or against:
        asked = "params" if params else "actions" if actions else "against"
        raise InputError(f"{asked}: a learner of your own is scored by its own `score`.")
    elif kind == trainer.KIND:
        with best_trainer(path) as folder:
            champion = reopen_trainer(run, trust, objects, folder)
            scored = scores(champion, host_seed(seed, Purpose.USER), count)
        return rows.score(episodes_of(scored, goal), goal.constraints)
    else:
        learner, env = reopen_custom_learner(run, trust, objects)
        score = partial(play, custom_learner.scored_for(goal, learner))
        parameters = as_tree(abstract_policy(learner), read_best(path, read_policy)[1])
    key = derive(seed, Purpose.USER)
    with using(env), jax.default_matmul_precision(_precision_of(run)):
        played = jax.jit(score, static_argnums=2)(key, parameters, count)
        return rows.score(check_finished(played), goal.constraints)


def _precision_of(run: Run) -> str | None:
    numerics = validate(Numerics, run.config.get("numerics"), "numerics")
    return numerics.matmul_precision or jax.config.values["jax_default_matmul_precision"]  # type: ignore[no-any-return]


def render(
    path: Path,
    out: Path,
    *,
    seed: int,
    steps: int,
    fps: int,
    trust: bool = False,
    objects: Mapping[str, Any] = {},
) -> None:
    run = run_holding(path)
    actor, parameters = load_actor(path, trust)
    task = reopen_scoring_task(run, actor, trust, objects)
    if task.render is None:
        raise InputError(
            f"{run.config['env']['name']} cannot draw itself. An environment of your own can, if "
            f"it has a `render` function."
        )

    if os.path.lexists(out) and not _is_ours(out):
        raise InputError(
            f"--out: {out} does not have evosweep's mark, and would be overwritten. Move it away, "
            f"or choose another name."
        )
    playing = _episode(derive(seed, Purpose.USER), task, actor, parameters)
    with using(task):
        frames = []
        for episode in itertools.islice(playing, steps + 1):
            frames.append(_frame(task.render(episode.state)))
        goes_on = next(playing, None) is not None
    try:
        out.parent.mkdir(parents=True, exist_ok=True)
        with replacing(out) as file:
            timing = {"duration": round(1000 / fps, -1), "loop": 0}  # a GIF counts centiseconds
            frames[0].save(
                file, "GIF", save_all=True, append_images=frames[1:], comment=_SIGNATURE, **timing
            )
    except OSError as error:
        raise InputError(f"--out: {out} cannot be written: {error.strerror or error}.") from None
    logger.info("Wrote %s: %d steps, return %.5g.", out, episode.length, episode.total_reward)
    if goes_on:
        logger.info("The episode goes on. --steps shows more of it.")


def _is_ours(file: Path) -> bool:
    try:
        with Image.open(file, formats=["GIF"]) as film:
            return film.info.get("comment") == _SIGNATURE
    except OSError:
        return False


def _episode(
    key: jax.Array, task: Task, actor: Actor, parameters: ActorParameters
) -> Iterator[rollout.Episode]:
    """The episode at its start and after each step."""

    @jax.jit
    def advance(episode: rollout.Episode) -> tuple[rollout.Episode, jax.Array]:
        act_key, env_key = jax.random.split(jax.random.fold_in(key, episode.length + 1))
        act = rollout.scoring_policy(task, actor, parameters)
        after, step = rollout.advance(act_key, env_key, task, act, episode)
        return after, step.done

    start = jax.jit(lambda key: rollout.start(key, task, actor.network.initial_memory()))
    episode, done = start(jax.random.fold_in(key, 0)), False
    yield episode
    while not done:
        episode, done = advance(episode)
        yield episode


def _frame(drawn: Any) -> Image.Image:
    """A small image, such as a grid of cells, is enlarged without blurring."""
    pixels = np.asarray(drawn)
    if pixels.dtype != np.uint8 or pixels.ndim != 3 or pixels.shape[2] != 3 or not pixels.size:
        raise InputError(
            f"env: render must give a uint8 array of shape (height, width, 3), not {pixels.dtype} "
            f"of shape {pixels.shape}."
        )
    zoom = -(-_SMALLEST_SIDE // max(pixels.shape[:2]))
    image = Image.fromarray(pixels.repeat(zoom, 0).repeat(zoom, 1))
    return image.quantize(method=Image.Quantize.FASTOCTREE)


def reopen_env(
    run: Run, trust: bool, objects: Mapping[str, Any] = {}
) -> tuple[envs.EnvConfig, Env]:
    if "env" not in objects or callable(objects["env"]):  # a finished object takes no params
        admit_arguments({key: run.config.get(key) for key in ("env", "scoring")}, run.path, trust)
    config = envs.env_config({"env": _section(run, "env", objects)})
    if isinstance(config, Factory):
        config = _found(config, run, trust, objects)
    elif "env" in objects:
        kept = config.model_dump(include={"frame_stack", "action_repeat", "max_steps"})
        config = custom_env.Config(suite="custom", factory=objects["env"], **kept)
    elif module := config.imports():
        admit_module("env.name", module, run.path, trust)
    config = config.resolved()
    return config, envs.build_env(config)


def reopen_scoring_task(
    run: Run,
    actor: Actor,
    trust: bool,
    objects: Mapping[str, Any] = {},
    params: Mapping[str, Any] = {},
    actions: Actions | None = None,
    against: str | None = None,
) -> Task:
    """The task that the run was scored on, with any of its params, actions or opponents changed."""
    goal = _goal_of(run, objects)
    config, env = reopen_env(run, trust, objects)
    check_suits(actor, env)
    if against is None:
        admit_scripts(goal.league.opponents, run.path, trust)
    elif (game := framed(env).game) is None or game.cooperative:
        raise InputError(f"against: {run.path} has not played a game between rivals.")
    else:  # The other explores, and so does this one, or it would have that advantage.
        goal = goal.model_copy(update={"league": LeagueSettings(opponents=(against,))})
        actions = actions or (
            "greedy" if actor.head in ("q_values", "deterministic") else "sampled"
        )
    if "env" in objects and not callable(objects["env"]):  # a finished object takes no params
        goal = goal.model_copy(update={"randomize": {}})
    else:
        params = goal.scoring.params.updated(params)
    changed = {"actions": actions or goal.scoring.actions, "params": params}
    goal = goal.model_copy(update={"scoring": goal.scoring.model_copy(update=changed)})
    return scoring_task(config, env, goal, key="params")


def reopen_custom_learner(
    run: Run, trust: bool, objects: Mapping[str, Any] = {}
) -> tuple[Learner, Env | None]:
    admit_arguments({"learner": run.config.get("learner")}, run.path, trust)
    given = _section(run, "learner", objects)
    config = _found(validate_fields(custom_learner.Config, given, "learner"), run, trust, objects)
    env = None
    if config.uses_env():
        env = varied(*reopen_env(run, trust, objects), _goal_of(run, objects).randomize)
    config = config.pinned()
    return custom_learner.build(config, env, Split()), env


def reopen_trainer(
    run: Run, trust: bool, objects: Mapping[str, Any] = {}, policy: Path | None = None
) -> Trainer:
    admit_arguments({"learner": run.config.get("learner")}, run.path, trust)
    saved, given = read_trainer(policy or run.path), _section(run, "learner", objects)
    recorded = validate_fields(trainer.Config, given, "learner")
    config = _found(recorded, run, trust, objects).resolved()
    champion: Trainer = config.make(seed=saved.seed, hp=unflatten(saved.hp))
    champion.load(saved.folder)
    return champion


def _goal_of(run: Run, objects: Mapping[str, Any]) -> Goal:
    goal: Goal = validate_fields(Goal, run.config | {"scoring": _section(run, "scoring", objects)})
    return goal


def _section(run: Run, key: str, objects: Mapping[str, Any]) -> dict[str, Any]:
    """As it is stored, with those of its arguments that only the caller of `train` has."""
    stored = section(run.config, key)
    if given := objects.get(f"{key}.params"):
        stored["params"] = Arguments.from_config(stored["params"]).updated(given)
    return stored


def _still_needed(params: Arguments, function: Callable[..., Any]) -> Arguments:
    """Without those that cannot be rebuilt, if the function has them bound or needs none."""
    parameters = inspect.signature(function).parameters
    takes_any = any(p.kind is p.VAR_KEYWORD for p in parameters.values())
    bound = getattr(function, "keywords", {})
    spare = [k for k in params.unrecorded() if k in bound or not (k in parameters or takes_any)]
    return params.only(params.keys() - spare)


def _found(recorded: _Factory, run: Run, trust: bool, objects: Mapping[str, Any]) -> _Factory:
    """The section with the object that is given for it, or else with its factory admitted."""
    made = objects.get(recorded.section)
    if made is not None:
        _warn_if_changed(run, recorded.section, made)
        params = _still_needed(recorded.params, made) if callable(made) else Arguments()
        return recorded.model_validate(recorded.model_dump() | {"factory": made, "params": params})
    if recorded.is_object and recorded.module:  # a function that a module of the user's holds
        named = {"factory": recorded.factory.removeprefix(OBJECT), "source": None}
        recorded = recorded.model_copy(update=named)
    admit(recorded, run.path, trust)
    _warn_if_changed(run, recorded.section, recorded.function())
    return recorded


def _warn_if_changed(run: Run, name: str, made: Any) -> None:
    recorded = Code.of(run.manifest).sources.get(f"{name}.source")
    if str(run.config[name].get("factory")).startswith(OBJECT) and recorded != syntax.of_object(
        made
    ):
        logger.warning("This %s may compute something else than the one that was trained.", name)
