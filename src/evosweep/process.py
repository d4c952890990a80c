"""Every change that evosweep makes to the whole process, each with its reason."""

import contextlib
import logging
from collections.abc import Iterator


@contextlib.contextmanager
def ignoring_log(logger: str, text: str) -> Iterator[None]:
    """Drops a library's log messages that hold the text."""

    def is_wanted(record: logging.LogRecord) -> bool:
        return text not in str(record.msg)

    logging.getLogger(logger).addFilter(is_wanted)
    try:
        yield
    finally:
        logging.getLogger(logger).removeFilter(is_wanted)
