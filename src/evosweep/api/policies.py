"""Using a run's champion from Python. The commands of the same names call these."""

import contextlib
import logging
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field

from evosweep import process
from evosweep.core.arguments import Arguments
from evosweep.core.errors import InputError
from evosweep.core.goal import Actions
from evosweep.core.plan import EpisodeCount
from evosweep.core.settings import Count, Natural, validate

logger = logging.getLogger(__name__)

MOST_STEPS = 10_000  # all frames are held in memory
MOST_FPS = 50  # viewers slow a faster GIF down

PathLike = str | os.PathLike[str]


def evaluate(
    run: PathLike,
    episodes: int | None = None,
    *,
    seed: int = 0,
    params: Mapping[str, Any] | None = None,
    actions: Actions | None = None,
    against: PathLike | None = None,
    env: Any = None,
    learner: Any = None,
    trust: bool = False,
) -> dict[str, Any]:
    """Scores a run's champion on episodes that are new to it.

    Args:
        run: A run, or its folder. If it has not finished, its best policy so far is used.
        episodes: How many to play. By default the run's `eval.episodes`.
        seed: Of the episodes.
        params: Changes to the `env.params` that the run was scored with.
        actions: `greedy` or `sampled`. By default the run's `scoring.actions`.
        against: In a game between rivals, who takes the other seats: another run, `random` or
            `module.function`. The other samples its actions, and so does this one, unless it
            is deterministic.
        env: An environment of your own, or a function that makes one, in place of the run's. It
            is needed for a loaded run that was trained on an object of a script or a notebook.
        learner: Likewise, for a run of a learner of your own.
        trust: Whether to call the run's factories even if they are not your own code.

    Returns:
        `return_mean`, `return_stderr`, `fitness_mean`, `fitness_stderr`, `episode_length`,
        `episodes`, and `metrics`, which holds the mean of each of the task's metrics. If the
        run has constraints, `broken_constraints` lists those that these episodes break.

    Examples:
        >>> evosweep.evaluate("runs/sac", episodes=1000)["return_mean"]
    """
    count, seed = (
        validate(EpisodeCount | None, episodes, "episodes"),
        validate(Natural, seed, "seed"),
    )
    changes = Arguments.from_python(validate(dict[str, Any] | None, params, "params") or {})
    actions = validate(Actions | None, actions, "actions")
    with _as_a_library():
        from evosweep.policy import evaluation

        objects = _objects(run, env=env, learner=learner)
        given = changes, actions, None if against is None else os.fspath(against)
        return evaluation.evaluate(_path(run), count, seed, trust, objects, *given)


def load_trainer(
    run: PathLike,
    *,
    learner: Any = None,
    trust: bool = False,
    generation: int | None = None,
    rank: int | None = None,
) -> Any:
    """The champion of a run of a `Trainer`: a new instance, in this process, that has loaded it.

    evosweep reads only JSON for this. What the saved files may do is up to the class's `load`.

    Args:
        run: A run, or its folder. If it has not finished, its best policy so far is used.
        learner: The trainer's class. It is needed for a loaded run that was trained on a class
            of a script or a notebook.
        trust: Whether to call the class that the run names even if it is not your own code.
        generation: As for `load_policy`.
        rank: As for `load_policy`.

    Returns:
        An instance of the trainer's class.

    Examples:
        >>> evosweep.load_trainer("runs/digits").model(images)
    """
    with _as_a_library():
        from evosweep.policy.evaluation import reopen_trainer
        from evosweep.policy.loaded import best_trainer
        from evosweep.record.policy import policy_folder, run_holding

        objects = _objects(run, learner=learner)
        with best_trainer(policy_folder(_path(run), generation, rank)) as folder:
            return reopen_trainer(run_holding(_path(run)), trust, objects, folder)


def export(
    run: PathLike, out: PathLike, *, register: str | None = None, trust: bool = False
) -> Path:
    """Writes a run's champion as `policy.onnx` and `mlflow_model/`, which need no JAX.

    Args:
        run: A run, or its folder. If it has not finished, its best policy so far is used.
        out: The folder to write into. Only an earlier export in it is replaced.
        register: A name under which to add the model to MLflow's registry.
        trust: Whether to import the run's network even if it is not your own code.

    Returns:
        The path of the ONNX file.

    Examples:
        >>> session = onnxruntime.InferenceSession(evosweep.export("runs/sac", "exported"))
    """
    folder, out = _path(run), _path(out)
    with _as_a_library():
        from evosweep.policy import exporting

        if register is not None:
            exporting.check_registrable(folder, register)
        difference = exporting.export(folder, out, trust)
        logger.info("Wrote %s and %s", out / exporting.ONNX_FILE, out / exporting.MLFLOW_MODEL)
        logger.info("onnxruntime's answers lie within %.1g of the JAX policy's.", difference)
        if register is not None:
            logger.info("Registered %s", exporting.register(folder, out, register))
    return out / exporting.ONNX_FILE


def render(
    run: PathLike,
    out: PathLike,
    *,
    seed: int = 0,
    steps: int = 1000,
    fps: int = 25,
    env: Any = None,
    trust: bool = False,
) -> Path:
    """Shows a run's champion play one episode, as a GIF.

    Args:
        run: A run, or its folder. If it has not finished, its best policy so far is used.
        out: The file to write, whose name ends in `.gif`.
        seed: Of the episode.
        steps: The most that are shown.
        fps: Steps per second.
        env: As for `evaluate`.
        trust: As for `evaluate`.

    Returns:
        The path of the GIF.

    Examples:
        >>> IPython.display.Image(evosweep.render("runs/sac", "episode.gif"))
    """
    if (out := _path(out)).suffix.lower() != ".gif":
        raise InputError(f"out: expected a name that ends in .gif, got {out}.")
    seed = validate(Natural, seed, "seed")
    steps = validate(Annotated[Count, Field(le=MOST_STEPS)], steps, "steps")
    fps = validate(Annotated[Count, Field(le=MOST_FPS)], fps, "fps")
    with _as_a_library():
        from evosweep.policy import evaluation

        evaluation.render(
            _path(run),
            out,
            seed=seed,
            steps=steps,
            fps=fps,
            trust=trust,
            objects=_objects(run, env=env),
        )
    return out


@contextlib.contextmanager
def _as_a_library() -> Iterator[None]:
    with process.restored():
        process.show_log()
        yield


def _path(given: PathLike) -> Path:
    return Path(given).expanduser()


def _objects(run: PathLike, **given: Any) -> dict[str, Any]:
    for name, value in given.items():
        if isinstance(value, str | dict):
            raise InputError(
                f"{name}: expected an object of your own or a function, got {value!r}."
            )
    return dict(getattr(run, "objects", {})) | {k: v for k, v in given.items() if v is not None}
