"""The commands that show what runs have recorded. None loads JAX."""

import argparse
import functools
import json
import logging
import os
import socket
import sys
from pathlib import Path

from evosweep.cli import AddCommand
from evosweep.core.errors import InputError, RunError
from evosweep.record.reader import find_runs, load_run, require_runs
from evosweep.trackers import mirror
from evosweep.trackers.environment import explain, redact

logger = logging.getLogger(__name__)

_HOST = "127.0.0.1"
_SERVER_DEFAULTS = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    # These two serve MLflow's features for language models, the job runner with many processes.
    "MLFLOW_ENABLE_AI_GATEWAY": "false",
    "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
    "PYTHONWARNINGS": "ignore",
}


def add_commands(add: AddCommand) -> None:
    parser = add(status)
    parser.add_argument(
        "folder", nargs="?", type=Path, metavar="DIR", help="default: runs/ and study/"
    )
    parser.add_argument("--json", action="store_true", help="print a list of objects")

    parser = add(report)
    parser.add_argument("paths", nargs="+", type=Path, metavar="PATH", help="where the runs are")
    parser.add_argument("--out", required=True, type=Path, metavar="DIR", help="where to write")
    parser.add_argument(
        "--trust", action="store_true", help="build a league's game even if its code is not yours"
    )

    parser = add(sync)
    parser.add_argument(
        "paths", nargs="+", type=Path, metavar="PATH", help="a run folder, or a folder of them"
    )
    parser.add_argument(
        "--to",
        action="append",
        choices=mirror.tracker_names(),
        help="a tracker; may be repeated (default: each run's own, or all if it has none)",
    )

    parser = add(ui)
    parser.add_argument("--port", type=int, default=5000, help="default: %(default)s")


def status(args: argparse.Namespace) -> None:
    """List the runs in a folder: finished, running, interrupted or failed, and why.

    evosweep status runs/baselines

    The best fitness is the highest so far, and the leader is the member that reached it, or else
    the champion. The budget is whichever of generations, stop.env_steps and stop.seconds will end
    the run at its recent pace. A stopped run's generations and steps are those of its latest
    checkpoint.

    With --json, each run has path, status, reason, generations, generations_wanted, env_steps,
    fitness (its name), best_fitness, leader (its member and generation), budget (its name, limit
    and what is spent), seconds_left, and the champion's fitness_mean, fitness_stderr, return_mean
    and return_stderr.
    """
    from evosweep.run import overview

    usual = [folder for folder in map(Path, ("runs", "study")) if folder.is_dir()]
    folders = [args.folder.expanduser()] if args.folder else usual
    rows = [overview.status_row(path) for path in find_runs(folders)]
    if args.json:
        print(json.dumps(rows, indent=2))
    elif rows:
        print(overview.table([overview.status_cells(row) for row in rows]), flush=True)
        logger.info("%s.", overview.tally(row["status"] for row in rows))
    else:
        logger.info("There are no runs in %s.", args.folder or "runs/ or study/")


def report(args: argparse.Namespace) -> None:
    """Write a page, figures and tables about one run, or compare many.

    evosweep report runs/baselines --out report

    Each PATH is a run folder, or a folder with runs below it. Runs are grouped into arms by the
    config keys that differ, seed aside. The page, DIR/index.html, works offline and on its own. In
    a comparison, it links to a page for each run in DIR/pages.
    """
    runs = require_runs(args.paths)
    if len(runs) == 1:
        # Among many, a damaged run is flagged. Alone, it leaves nothing to report.
        alone = load_run(runs[0])
        _ = alone.members, alone.evaluations, alone.timings

    from evosweep.analysis.report import write_report
    from evosweep.policy import play_each_other

    play = functools.partial(play_each_other, trust=args.trust)
    logger.info("Wrote %s", write_report(runs, args.out.expanduser(), play=play))


def sync(args: argparse.Namespace) -> None:
    """Bring the trackers up to date with the records.

    evosweep sync runs --to mlflow

    Adds only what a tracker lacks, so it is safe to run again, and on any machine that has the
    folders.
    """
    from evosweep.study.results import kept_checkpoints

    folders = find_runs(args.paths)
    if not folders:
        raise InputError(f"There are no runs in {', '.join(map(str, args.paths))}.")
    errors: list[Exception] = []
    checkpoints = kept_checkpoints(folders)
    for folder in folders:
        try:
            places = mirror.sync(folder, args.to, checkpoints=checkpoints.get(folder))
        except (InputError, RunError) as error:
            if len(folders) == 1:
                raise
            logger.warning("%s: %s", folder, error)
            errors.append(error)
        else:
            logger.info("%s", "\n  ".join([str(folder), *(f"{k}: {v}" for k, v in places.items())]))
    if errors:
        raise RunError(f"{len(errors)} of {len(folders)} runs could not be synced.")


def ui(args: argparse.Namespace) -> None:
    """Serve MLflow's UI for this project's store, on loopback.

    evosweep ui --port 5001

    If MLFLOW_TRACKING_URI names a server, that has a UI already, and its address is printed.
    """
    from evosweep.trackers.backends.mlflow import store

    if store.is_server():
        place = "%s" if store.has_web_address() else "the pages of its provider for %s"
        logger.info(f"MLFLOW_TRACKING_URI is a server. Open {place}", redact(store.tracking_uri()))
        return
    file = store.database_file()
    if file is not None and not file.is_file():
        raise InputError(
            f"There is no MLflow store at {file}. Run this in the project's folder, after "
            "`evosweep train` or `evosweep sync`."
        )
    try:
        socket.create_server((_HOST, args.port)).close()
    except (OSError, OverflowError) as error:
        raise InputError(f"--port {args.port} cannot be used: {error}") from None

    try:
        with store.connect() as client:
            address = f"http://{_HOST}:{args.port}/{store.latest_runs_page(client)}"
    except Exception as error:  # MLflow and the drivers of its databases share no base class
        raise RunError(f"MLflow's store cannot be read: {explain(error)}") from None
    logger.info("Starting MLflow, which takes a few seconds. Ctrl-C stops it. Open %s", address)
    command = [sys.executable, "-P", "-m", "mlflow", "server", "--workers", "1"]
    command += ["--host", _HOST, "--port", str(args.port), "--uvicorn-opts", "--log-level warning"]
    command += ["--artifacts-destination", str(store.artifact_folder())]
    # Not an argument, where other users of the machine could read a password in it.
    location = {"MLFLOW_BACKEND_STORE_URI": store.tracking_uri()}
    os.execve(sys.executable, command, _SERVER_DEFAULTS | dict(os.environ) | location)
