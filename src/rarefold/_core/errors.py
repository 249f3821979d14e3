"""Errors and warnings that a user can act on, and helpers for checks and messages."""

import sys
import warnings
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from difflib import get_close_matches
from numbers import Integral, Real
from typing import Any


class RarefoldError(ValueError):
    """A mistake in the user's file, parameters or arguments, with its cause and remedy."""

    exit_code = 2


class CheckFailed(RarefoldError):
    """The data did not meet an expectation."""

    exit_code = 3


class Busy(RarefoldError):
    """Another run holds the project. Retrying later can help."""

    exit_code = 75


class StageFailed(RarefoldError):
    """A stage was killed, or failed because of the machine. Retrying can help."""

    exit_code = 1


class RarefoldWarning(UserWarning):
    """The work goes on, but its result may not be what the user expects."""


class BatchWarning(RarefoldWarning):
    """The rows to be scored are unlike those that the model was trained on."""


# Unlike a filter of warnings, this holds for one thread and cannot be left on by another.
_IS_MUTED = ContextVar("is_muted", default=False)


@contextmanager
def muted() -> Iterator[None]:
    """Suppress Rarefold's own warnings inside the block, in this thread only."""
    token = _IS_MUTED.set(True)
    try:
        yield
    finally:
        _IS_MUTED.reset(token)


def is_muted() -> bool:
    """Return whether this thread is inside `muted`."""
    return _IS_MUTED.get()


def warn(message: str, kind: type[Warning] = RarefoldWarning) -> None:
    """Issue a warning that points at the line of the user's code that called Rarefold."""
    if is_muted():
        return
    frame = sys._getframe()
    level = 1
    while frame.f_back and frame.f_globals.get("__name__", "").startswith("rarefold."):
        frame = frame.f_back
        level = level + 1
    warnings.warn(message, kind, stacklevel=level)


def listing(names: Iterable[Any], most: int = 8) -> str:
    """Return the first `most` names, quoted and joined for a message, and a count of the rest.

    >>> listing("abc", most=2)
    "'a', 'b' and 1 more"
    """
    quoted = [repr(str(name)) for name in names]
    rest = f" and {len(quoted) - most} more" if len(quoted) > most else ""
    return ", ".join(quoted[:most]) + rest


def counted(n: float, noun: str, plural: str | None = None) -> str:
    """Return a count with its noun in the singular or the plural. Give `plural` if it is irregular.

    >>> counted(1, "row"), counted(1200, "row"), counted(2, "class", "classes")
    ('1 row', '1,200 rows', '2 classes')
    """
    return f"{n:,} {noun if n == 1 else plural or noun + 's'}"


def suggestion(name: Any, choices: Iterable[Any], most: int = 30) -> str:
    """Return sentences that suggest the choice closest to a mistyped name and list the choices."""
    options = [str(choice) for choice in choices]
    close = get_close_matches(str(name), options, n=1)
    hint = f"Did you mean {close[0]!r}? " if close else ""
    return f"{hint}The choices are {listing(options, most)}."


def require_choice(name: str, value: Any, choices: Collection[Any]) -> None:
    """Raise a `RarefoldError` unless the parameter called `name` has one of the choices."""
    if value not in list(choices):
        raise RarefoldError(f"{name} cannot be {value!r}. {suggestion(value, choices)}")


def require_number(
    name: str,
    value: Any,
    low: float = 0,
    high: float = float("inf"),
    *,
    whole: bool = False,
    above: bool = False,
) -> None:
    """Raise a `RarefoldError` unless the parameter called `name` is a number in [low, high].

    With `whole` it must be an integer, and with `above` it may not equal `low`.
    """
    is_number = isinstance(value, Integral if whole else Real) and not isinstance(value, bool)
    if not is_number or not low <= value <= high or (above and value == low):
        kind = "a whole number" if whole else "a number"
        start = f"above {low:g}" if above else f"of at least {low:g}"
        end = f" and at most {high:g}" if high < float("inf") else ""
        raise RarefoldError(f"{name} must be {kind} {start}{end}, not {value!r}.")


def require_format(what: Any, found: Any, supported: int) -> None:
    """Raise unless a stored file's format version (`found`) is at most the `supported` one.

    `what` names the file in the message.
    """
    if not isinstance(found, int):
        raise RarefoldError(f"{what} has no format version, so Rarefold did not write it.")
    if found > supported:
        raise RarefoldError(
            f"{what} has format {found}, and this release reads formats up to {supported}. "
            "Upgrade Rarefold."
        )
