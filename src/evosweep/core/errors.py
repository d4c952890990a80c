"""The ways of ending early that are explained to the user without a traceback."""

import contextlib
import difflib
import signal
from collections.abc import Iterable, Iterator


class InputError(ValueError):
    """Bad input. The message names the key or file at fault. Commands exit with status 2.

    Examples:
        >>> try:
        ...     evosweep.train(populaton=4)
        ... except evosweep.InputError as error:
        ...     print(error)
        populaton: unknown key. Did you mean 'population'?
    """


class RunError(RuntimeError):
    """Work failed for a known cause, which the message names. Commands exit with status 1.

    The run's record is kept, and the same call resumes it.

    Examples:
        >>> try:
        ...     run = evosweep.train(env="pendulum")
        ... except evosweep.RunError as error:  # such as a full disk
        ...     print(error)
    """


class Interrupted(SystemExit):
    """A signal stopped the work at a checkpoint. Commands exit with 128 plus its number."""

    def __init__(self, number: int) -> None:
        super().__init__(number)
        self.code = 128 + number

    def __str__(self) -> str:
        return f"stopped by {signal.Signals(self.args[0]).name}"


@contextlib.contextmanager
def blaming(key: str) -> Iterator[None]:
    """Puts the key in front of the message of an `InputError`."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{key}: {error}") from None


def suggest(name: str, known: Iterable[str]) -> str:
    """The end of a message about an unknown name: the nearest known one, or else all of them."""
    by_lower_case = {option.lower(): option for option in known}
    nearest = difflib.get_close_matches(name.lower(), by_lower_case, n=1)
    if nearest:
        return f"Did you mean '{by_lower_case[nearest[0]]}'?"
    return f"Choose from: {', '.join(sorted(by_lower_case.values()))}."
