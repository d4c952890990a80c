"""What a run's folder already holds, and whether this config may use it."""

from evosweep.config.resolve import Resolved
from evosweep.core.errors import InputError
from evosweep.record import layout
from evosweep.record.identity import decisive
from evosweep.record.reader import Run, load_run

_OURS = (layout.CONFIG, layout.SUMMARY, layout.POLICY, layout.SCHEDULE, *layout.GROWING_TABLES)


def existing_run(resolved: Resolved) -> Run | None:
    """The run that this config would continue. Refuses a folder that holds anything else."""
    path = resolved.path
    if any(folder.is_file() for folder in (path, *path.parents)):
        raise InputError(f"run_dir: {path} is a file, or lies below one.")
    if not (path / layout.MANIFEST).exists():
        _check_nothing_in_the_way(resolved)
        return None

    run = load_run(path)
    if run.manifest["fingerprint"] != resolved.fingerprint:
        there, here = decisive(run.config), decisive(resolved.as_dict())
        differences = [
            f"{key} ({there.get(key, 'unset')} there, {here.get(key, 'unset')} here)"
            for key in sorted(there | here)
            if there.get(key) != here.get(key)
        ]
        raise InputError(f"run_dir: {path} holds a run that differs in {', '.join(differences)}.")
    if run.summary["generations"] > resolved.config.generations:
        raise InputError(
            f"generations: {path} already holds {run.summary['generations']}, and a run is never "
            f"shortened. Ask for at least that many, or choose another run_dir."
        )
    return run


def is_finished(run: Run | None, resolved: Resolved) -> bool:
    """Whether the run already is all that the config asks for."""
    return (
        run is not None
        and run.summary["status"] == "finished"
        and run.summary["generations"] == resolved.config.generations
        and run.config["eval"]["episodes"] == resolved.config.eval.episodes
    )


def _check_nothing_in_the_way(resolved: Resolved) -> None:
    path = resolved.path
    in_the_way = [name for name in _OURS if (path / name).exists()]
    # A run writes these two before its manifest, and may have been killed in between.
    if (path / layout.LOCK).exists():
        in_the_way = [name for name in in_the_way if name not in (layout.CONFIG, layout.SUMMARY)]
    if any((path / layout.CHECKPOINTS).glob("*")):
        in_the_way.append(layout.CHECKPOINTS)
    if in_the_way:
        raise InputError(
            f"run_dir: {path} is not a run, and its {in_the_way[0]} would be overwritten."
        )
