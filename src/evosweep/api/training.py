"""Training from Python."""

import logging
import os
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from evosweep import process
from evosweep.api.runs import Run, load_run
from evosweep.core.errors import InputError
from evosweep.core.nested import merged
from evosweep.record.layout import CHECKPOINTS
from evosweep.run import signals

if TYPE_CHECKING:
    from evosweep.run.callback import GenerationReport

logger = logging.getLogger(__name__)


def train(
    overrides: Sequence[str] = (),
    *,
    callback: "Callable[[GenerationReport], object] | None" = None,
    **config: Any,
) -> Run:
    """Trains a population, as `evosweep train` does. The same call resumes an unfinished run.

    Args:
        overrides: Settings as they are typed after the command, such as `"learner.lr=1e-3"`.
        callback: Called after each generation with a `GenerationReport`. If it returns a true
            value, the run finishes there.
        **config: Any key of the config, with a dictionary for a section. Keywords win over
            overrides. `env`, `learner` and `scheduler` each take a preset's name, an object of your
            own, a function that makes one, or a dictionary whose `name` or `factory` is one of
            those. `learner` also takes the class of a `Trainer`.

    Returns:
        The finished run.

    Raises:
        InputError: If the config is wrong. Nothing has been written then.
        RunError: If training failed. The record is kept.

    Examples:
        >>> run = evosweep.train(
        ...     env="cartpole",
        ...     learner={"name": "ppo", "hidden_sizes": [32, 32]},
        ...     space={"lr": {"low": 1e-4, "high": 1e-2, "scale": "log"}},
        ...     stop={"fitness": 475},
        ...     trackers=[],
        ... )
    """
    process.require_posix()
    _check_callback(callback)
    # From the start, because Ctrl-C in the middle of JAX's import can abort the process.
    with signals.deferred(), process.restored():
        from evosweep.config.overrides import compose_with, objects_in

        process.show_log()
        composed, objects = compose_with(overrides, config), objects_in(config)

        from evosweep.run.training import train_run

        _forget_traces(composed, objects)
        run = train_run(composed, callback=callback)
        if "env" in config and run.config["env"]["suite"] == "none":
            logger.warning(
                "env was not used: only a learner's factory with an `env` argument does."
            )
    return Run(run.path, run.config, run.manifest, run.summary, objects)


def resume(
    run: "str | os.PathLike[str]",
    overrides: Sequence[str] = (),
    *,
    callback: "Callable[[GenerationReport], object] | None" = None,
    changed_code: bool = False,
    trust: bool = False,
    **config: Any,
) -> Run:
    """Continues a run from the config that it stores, as `evosweep resume` does.

    Args:
        run: A run or its folder.
        overrides: Settings as they are typed after the command, such as `"generations=100"`.
        callback: As for `train`.
        changed_code: Go on although your code or its data has changed. The manifest records that.
        trust: Call the factories that the run names even if they are not your own code.
        **config: Settings that leave it the same run: `generations`, `stop`, `eval`, `devices`,
            `trackers` and the like. `env`, `learner` and `scheduler` take the objects that a script
            or a notebook passed to `train`, unless `run` still has them.

    Returns:
        The finished run.

    Raises:
        InputError: If a setting or the code makes it another run. Nothing has been changed then.
        RunError: If training failed. The record is kept.

    Examples:
        >>> longer = evosweep.resume("runs/sac", generations=100)
    """
    process.require_posix()
    _check_callback(callback)
    with signals.deferred(), process.restored():
        stored, settings, objects = _given(run, overrides, config)

        from evosweep.run.stored import resume_run

        options: dict[str, Any] = {"changed_code": changed_code, "trust": trust}
        resumed = resume_run(stored, settings, objects=objects, callback=callback, **options)
    return Run(resumed.path, resumed.config, resumed.manifest, resumed.summary, objects)


def fork(
    run: "str | os.PathLike[str]",
    overrides: Sequence[str] = (),
    *,
    generation: int | None = None,
    callback: "Callable[[GenerationReport], object] | None" = None,
    trust: bool = False,
    **config: Any,
) -> Run:
    """Starts a new run from the whole population of another, as `evosweep fork` does.

    Args:
        run: The parent, or its folder. It is only read.
        overrides: Settings as they are typed after the command, such as `"population=8"`.
        generation: That of one of its checkpoints. By default the newest.
        callback: As for `train`.
        trust: Call the factories that the run names even if they are not your own code.
        **config: What is to change, as for `train`. Generations, steps and seconds count from the
            parent's start. Without any, a parent that has spent them gets as many again.

    Returns:
        The finished fork.

    Raises:
        InputError: If a setting is wrong or cannot carry over. Nothing has been written then.
        RunError: If training failed. The record is kept.

    Examples:
        >>> wider = evosweep.fork("runs/sac", space={"lr": {"high": 0.01}}, generations=60)
    """
    process.require_posix()
    _check_callback(callback)
    with signals.deferred(), process.restored():
        parent, settings, objects = _given(run, overrides, config)

        from evosweep.config.overrides import objects_in
        from evosweep.run.stored import fork_run
        from evosweep.study.store import kept_checkpoints

        origin: dict[str, Any] = {} if generation is None else {"generation": generation}
        if parent.status == "finished" and not any(parent.path.glob(f"{CHECKPOINTS}/*")):
            kept = kept_checkpoints(parent)
            origin["checkpoints"] = kept and str(kept)
        if "scheduler" in objects_in(config):
            settings["scheduler"] = {"factory": "object"}
        elif "scheduler" in settings:
            objects = {key: x for key, x in objects.items() if not key.startswith("scheduler")}
        settings = merged({"fork": origin}, settings)
        forked = fork_run(parent, settings, objects=objects, callback=callback, trust=trust)
    return Run(forked.path, forked.config, forked.manifest, forked.summary, objects)


def _given(
    run: "str | os.PathLike[str]", overrides: Sequence[str], config: dict[str, Any]
) -> tuple[Run, dict[str, Any], dict[str, Any]]:
    """The stored run, the settings that are to change, and the user's objects."""
    from evosweep.config.overrides import changes_to_resume, objects_in

    process.show_log()
    stored, passed = load_run(run), objects_in(config)
    keywords = {k: x for k, x in config.items() if x is not passed.get(k, ...)}
    settings = changes_to_resume(overrides, keywords)
    objects = {**getattr(run, "objects", {}), **passed}
    _forget_traces(stored.config, objects)
    return stored, settings, objects


def _forget_traces(config: dict[str, Any], objects: dict[str, Any]) -> None:
    """Or a jitted function of the user's would go on with a global's old value."""
    import jax

    if objects.keys() - {"scheduler"} or config["learner"].get("network"):
        jax.clear_caches()


def _check_callback(callback: object) -> None:
    if callback is not None and not callable(callback):
        raise InputError(f"callback: expected a function of one argument, got {callback!r}.")
