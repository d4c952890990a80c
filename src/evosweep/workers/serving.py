"""A worker's own side: `python -m evosweep.workers.serving SOCKET STACK [CORE...]`.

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

SHOW_STACK = signal.SIGQUIT
PACKAGE = str(Path(__file__).parents[1])


def serve(connection: Connection) -> None:
    served = None
    while request := connection.recv_bytes():
        try:
            if served is None:
                served, result = pickle.loads(request)(), None
            else:
                method, args = pickle.loads(request)
                result = getattr(served, method)(*args)
            reply = pickle.dumps((result, None))
        except (InputError, RunError) as error:
            reply = pickle.dumps((None, error))
        except BaseException as error:  # a user's own code may call `sys.exit`
            reply = pickle.dumps((None, Failure(traceback_of(error))))
        connection.send_bytes(reply)


def traceback_of(error: BaseException) -> str:
    """From where the user's code begins."""
    frames: Any = error.__traceback__
    while frames.tb_next and frames.tb_frame.f_code.co_filename.startswith(PACKAGE):
        frames = frames.tb_next
    return "".join(traceback.format_exception(type(error), error, frames)).rstrip()


def main(socket: int, stack: int, *cores: int) -> None:
    # A cluster signals every process of a job, and the run has yet to finish its generation.
    process.outlast_signals(signal.SIGINT, signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2)
    if cores:
        process.confine(cores, ())
    faulthandler.enable(stack, all_threads=False)
    faulthandler.register(SHOW_STACK, stack, all_threads=False)
    try:
        serve(Connection(socket))
    except (EOFError, ConnectionError):  # the run was killed
        sys.exit(1)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
