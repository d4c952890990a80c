"""Messages for people. Everything goes to standard error, which leaves standard output to data."""

import logging
import sys


class _ConsoleHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        prefix = "warning: " if record.levelno >= logging.WARNING else ""
        # Looked up on each call, because the progress bar and notebooks swap the stream.
        print(prefix + self.format(record), file=sys.stderr, flush=True)


def log_to_console() -> None:
    """Shows the package's log, unless the caller has given its logger a handler already."""
    logger = logging.getLogger("evosweep")
    if not logger.handlers:
        logger.addHandler(_ConsoleHandler())
        logger.setLevel(logging.INFO)
        logger.propagate = False
