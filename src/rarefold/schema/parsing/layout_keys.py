"""Validating `data.header` and `data.skip`, from `params.yaml`, a flag or an argument."""

import re
from numbers import Integral
from typing import Any

from rarefold._core.errors import RarefoldError

NONE = "none"


def checked_header(given: Any) -> int | str | None:
    """Return a value of `data.header` as a row number, "none", or None to find the header.

    >>> checked_header("2"), checked_header(False), checked_header(None)
    (2, 'none', None)
    """
    if given is None:
        return None
    if given is False or str(given).lower() in (NONE, "false", "no"):
        return NONE
    if given is True or (str(given).isdecimal() and int(given) > 0):
        return int(given)
    raise RarefoldError(
        f"data.header cannot be {given!r}. Give the number of the row that has the names, counting "
        "from 1, or none."
    )


def checked_skip(given: Any) -> list[int | str] | str:
    """Return a value of `data.skip` as a list of row numbers and texts, or as "none".

    >>> checked_skip(["2", -1, "Total"]), checked_skip("none")
    ([2, -1, 'Total'], 'none')
    """
    entries = [] if given is None else [given] if isinstance(given, str | Integral) else given
    if not isinstance(entries, list | tuple | range) or not all(
        isinstance(entry, str | Integral) and str(entry) not in ("0", "", "True", "False")
        for entry in entries
    ):
        raise RarefoldError(
            f"data.skip cannot be {given!r}. List rows by number, counting from 1 or from -1 for "
            "the last, or by the text of their first cell."
        )
    if list(entries) == [NONE]:
        return NONE
    return [int(entry) if re.fullmatch(r"-?\d+", str(entry)) else str(entry) for entry in entries]
