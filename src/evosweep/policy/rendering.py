"""One greedy episode of a run's champion, as a GIF."""

import itertools
import logging
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import jax
import numpy as np
from PIL import Image

from evosweep.core.errors import InputError
from evosweep.core.keys import Purpose, derive
from evosweep.policy.loaded import load_actor
from evosweep.policy.reopening import reopen_scoring_task
from evosweep.record.files import replacing
from evosweep.record.reader import load_run
from evosweep.rl import rollout
from evosweep.rl.actor import Actor, ActorParameters
from evosweep.rl.task import Task
from evosweep.simulators.simulator import using

logger = logging.getLogger(__name__)

_SMALLEST_SIDE = 200
_SIGNATURE = b"evosweep render"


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
    run = load_run(path)
    actor, parameters = load_actor(path, trust)
    task = reopen_scoring_task(run, actor, trust, objects)
    if task.render is None:
        raise InputError(
            f"{run.config['env']['name']} cannot draw itself. An environment of your own can, if "
            f"it has a `render` function."
        )

    frames = []
    playing = _episode(derive(seed, Purpose.USER), task, actor, parameters)
    with using(task):
        for episode in itertools.islice(playing, steps + 1):
            frames.append(_frame(task.render(episode.state)))
            if len(frames) == 1 and os.path.lexists(out) and not _is_ours(out, frames[0]):
                raise InputError(
                    f"--out: {out} does not have evosweep's mark, and would be overwritten. Move "
                    f"it away, or choose another name."
                )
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


def _is_ours(file: Path, first_frame: Image.Image) -> bool:
    """Earlier versions left no mark. Their film of this episode begins with the same picture."""
    try:
        with Image.open(file, formats=["GIF"]) as film:
            return film.info.get("comment") == _SIGNATURE or np.array_equal(
                np.asarray(film.convert("RGB")), np.asarray(first_frame.convert("RGB"))
            )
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
