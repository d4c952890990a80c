"""A command's flags are the arguments of the function that it calls."""

import contextlib
import re
from collections.abc import Iterator

from evosweep.core.errors import InputError


@contextlib.contextmanager
def as_flags(*names: str) -> Iterator[None]:
    """Words an error about one of these arguments as one about its flag."""
    try:
        yield
    except InputError as error:
        if re.split("[.:]", str(error))[0] in names:
            raise InputError(f"--{error}") from None
        raise
