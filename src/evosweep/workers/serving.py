"""A worker's own side: a new Python, whose arguments are `SOCKET STACK GRACE [CORE...]`.

The first message makes the object, and each later one calls a method. Every reply is a result and
an exception, of which at least one is `None`. A crash or a hang writes its stack to the file STACK.
"""

import faulthandler
import pickle
import signal
import sys
import traceback
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from evosweep import process
from evosweep.core.errors import InputError, RunError
from evosweep.workers import Failure

PACKAGE = str(Path(__file__).parents[1])


def serve(connection: Connection, has_grace: bool) -> None:
    served: Any = None
    try:
        while request := connection.recv_bytes():
            served, reply = _answer(served, request)
            connection.send_bytes(reply)
    except (EOFError, ConnectionError):  # the owner was killed
        if has_grace and served is not None:
            served.owner_lost()
        sys.exit(1)


def _answer(served: Any, request: bytes) -> tuple[Any, bytes]:
    """Returns the object, which the first request makes, and the reply."""
    try:
        if served is None:
            return pickle.loads(request)(), pickle.dumps((None, None))
        method, args = pickle.loads(request)
        result = getattr(served, method)(*args)
        return served, pickle.dumps((result, None))
    except (InputError, RunError) as error:
        return served, pickle.dumps((None, error))
    except BaseException as error:  # a user's own code may call `sys.exit`
        return served, pickle.dumps((None, Failure(traceback_of(error))))


def traceback_of(error: BaseException) -> str:
    """From where the user's code begins."""
    frames: Any = error.__traceback__
    while frames.tb_next and frames.tb_frame.f_code.co_filename.startswith(PACKAGE):
        frames = frames.tb_next
    return "".join(traceback.format_exception(type(error), error, frames)).rstrip()


def main() -> None:
    socket, stack, grace, *cores = map(int, sys.argv[1:])
    # A cluster signals every process of a job, and the run has yet to finish its generation.
    process.outlast_signals(signal.SIGINT, signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2)
    if cores:
        process.confine(cores)
    faulthandler.enable(stack, all_threads=False)
    faulthandler.register(signal.SIGQUIT, stack, all_threads=False)
    serve(Connection(socket), has_grace=grace > 0)
