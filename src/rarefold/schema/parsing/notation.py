"""A file's decimal mark and order of dates, which its columns settle for each other."""

from dataclasses import replace

import numpy as np
import pandas as pd

from rarefold._core.errors import RarefoldError
from rarefold._core.numerics import Array
from rarefold.schema.parsing import dates
from rarefold.schema.parsing.cells import Cells
from rarefold.schema.parsing.options import Reading

SET_DECIMAL = "Set data.decimal (--decimal) to '.' or ','."
SET_DAYFIRST = "Set data.dayfirst (--dayfirst) to true or false."


class Notation:
    """A declared setting decides alone. Otherwise the cells do, and then the training file's.

    What a column was once read with holds for the rest of the file, so a later piece that shows
    otherwise is refused, and no row's reading depends on where a piece ends.
    """

    def __init__(self, reading: Reading) -> None:
        self.declared, self.reading = replace(reading), reading
        self.shown: set[str] = set()
        self._marks: dict[str, str] = {}
        self._orders: dict[str, bool] = {}

    def mark_for(self, name: str, counts: dict[str, int]) -> str:
        """`counts` has, for each mark, the column's cells that only it can read."""
        return self.declared.decimal or self._marks.get(name) or max(".,", key=counts.__getitem__)

    def show(self, name: str, mark: str) -> None:
        self.shown.add(mark)
        self._marks[name] = mark
        self.reading.decimal = self.reading.decimal or mark

    def settle(self, cells: Cells, name: str, found: dict[str, Array]) -> Array:
        """Choose between the readings of a column in which some cells, like 1,234, have two."""
        differs = np.flatnonzero((found["."] != found[","]) & ~np.isnan(found["."] + found[","]))
        if self.declared.decimal or not len(differs):
            return found[self.mark_for(name, {".": 0, ",": 0})]
        usual, is_shown = self.declared.usual_decimal, name in self._marks
        mark = self._marks.get(name) or (next(iter(self.shown)) if len(self.shown) == 1 else usual)
        written = "," if "," in cells.table[name][int(differs[0])].as_py() else "."
        if mark is None and written == "." and cells.separator != ";":
            mark = "."
        # Taking a mark for a thousands separator multiplies by a thousand, so it needs good cause.
        as_thousands = differs[
            np.abs(found[mark or "."][differs]) > np.abs(found[_other(mark or ".")][differs])
        ]
        is_doubted = usual not in (None, mark) or (
            not is_shown and not usual and mark == cells.separator
        )
        if mark is None or (is_doubted and len(as_thousands)):
            at = (as_thousands if len(as_thousands) else differs)[0]
            raise RarefoldError(
                f"{cells.place(name, at)}, which is ambiguous: {found['.'][at]:g} with a decimal "
                f"point or {found[','][at]:g} with a decimal comma."
                f"{self._others(name, mark)} {SET_DECIMAL}"
            )
        self._marks[name] = mark
        return found[mark]

    def _others(self, name: str, mark: str | None) -> str:
        showing = [other for other, shown in self._marks.items() if shown == mark and other != name]
        return f" Column {showing[0]!r} has the decimal mark {mark!r}." if showing else ""

    def day_comes_first(self, cells: Cells, name: str, values: pd.Series, codes: Array) -> bool:
        shown, unclear = dates.day_comes_first(values)
        choices = (
            self.declared.dayfirst,
            self._orders.get(name),
            shown,
            self.reading.dayfirst,
            self.declared.usual_dayfirst,
        )
        order = next((choice for choice in choices if choice is not None), None)
        if order is None and unclear:
            at = int(np.argmax(np.isin(codes, np.flatnonzero(values == unclear))))
            raise RarefoldError(
                f"{cells.place(name, at)}, which is ambiguous: the day or the month may come "
                f"first. {SET_DAYFIRST}"
            )
        if order is not None and (unclear or shown is not None):
            self._orders[name] = order
            self.reading.dayfirst = (
                order if self.reading.dayfirst is None else self.reading.dayfirst
            )
        return bool(order)


def _other(mark: str) -> str:
    return "," if mark == "." else "."
