"""Serve MLflow's UI for this project's store, on loopback.

evosweep ui --port 5001

If MLFLOW_TRACKING_URI names a server, that has a UI already, and its address is printed.
"""

import argparse
import logging
import os
import socket
import sys

from evosweep.core.errors import InputError, RunError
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


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--port", type=int, default=5000, help="default: %(default)s")


def run(args: argparse.Namespace) -> None:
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
