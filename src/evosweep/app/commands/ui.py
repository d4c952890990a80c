"""Serve MLflow's UI for this project's store, on loopback.

If MLFLOW_TRACKING_URI names a server, that has a UI already, and its address is printed.
"""

import argparse
import logging
import os
import socket
import sys

from evosweep.core.errors import InputError
from evosweep.trackers.environment import redact

logger = logging.getLogger(__name__)

_HOST = "127.0.0.1"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--port", type=int, default=5000, help="default: %(default)s")


def run(args: argparse.Namespace) -> None:
    from evosweep.trackers.backends.mlflow import store

    if store.is_server():
        logger.info("MLFLOW_TRACKING_URI is a server. Open %s", redact(store.tracking_uri()))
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

    logger.info("Starting MLflow at http://%s:%d. Ctrl-C stops it.", _HOST, args.port)
    command = [sys.executable, "-P", "-m", "mlflow", "server", "--workers", "1"]
    command += ["--host", _HOST, "--port", str(args.port), "--uvicorn-opts", "--log-level warning"]
    command += ["--artifacts-destination", str(store.artifact_folder())]
    # The job runner serves MLflow's features for language models, with many processes.
    defaults = {"MLFLOW_DISABLE_TELEMETRY": "true", "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
    # Not an argument, where other users of the machine could read a password in it.
    location = {"MLFLOW_BACKEND_STORE_URI": store.tracking_uri()}
    os.execve(sys.executable, command, defaults | dict(os.environ) | location)
