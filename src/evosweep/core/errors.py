"""The ways of ending early that are explained without a traceback, and their wording."""

import contextlib
import difflib
import signal
from collections.abc import Iterable, Iterator

_SHORTEST_SECRET = 8  # anything shorter would also be found in other words and numbers

_secrets: dict[str, str] = {}


def keep_secret(text: str, stand_in: str) -> None:
    """For text that the user's code is given, and that an error of its may quote."""
    if len(text) >= _SHORTEST_SECRET:
        _secrets[text] = stand_in


def without_secrets(message: str) -> str:
    for text in sorted(_secrets, key=len, reverse=True):
        message = message.replace(text, _secrets[text])
    return message


class _Explained(Exception):
    def __str__(self) -> str:
        return without_secrets(super().__str__())


class InputError(_Explained, ValueError):
    """Bad input. The message names the key or file at fault. Commands exit with status 2.

    Examples:
        >>> try:
        ...     evosweep.train(populaton=4)
        ... except evosweep.InputError as error:
        ...     print(error)
        populaton: unknown key. Did you mean 'population'?
    """


class RunError(_Explained, RuntimeError):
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


def count(amount: int, noun: str) -> str:
    return f"{amount:,} {noun}{'' if amount == 1 else 's'}"
