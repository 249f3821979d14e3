"""Deciding a file's decimal mark, and whether its dates have the day or the month first."""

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
    """What one file has shown so far about its decimal mark and its order of day and month.

    A declared setting always decides. Otherwise the column's own cells do, then the file's other
    columns, and then the training file. Once a column has been read one way, that holds for the
    rest of the file and a later chunk that disagrees is refused. So the value of a cell never
    depends on where a chunk ends.

    Attributes
    ----------
    declared : Reading
        The settings as they were given.
    reading : Reading
        The same settings, with `decimal` and `dayfirst` filled in as the file reveals them.
    shown : set of str
        The decimal marks that some column has used unambiguously.
    """

    def __init__(self, reading: Reading) -> None:
        self.declared = replace(reading)
        self.reading = reading
        self.shown: set[str] = set()
        self._marks: dict[str, str] = {}
        self._orders: dict[str, bool] = {}

    def mark_for(self, name: str, counts: dict[str, int]) -> str:
        """Return a column's decimal mark: as declared, as used before, or as most cells have it.

        `counts` has, for each mark, the number of cells that are numbers under that mark only.
        """
        return self.declared.decimal or self._marks.get(name) or max(".,", key=counts.__getitem__)

    def show(self, name: str, mark: str) -> None:
        """Record that a column has used this decimal mark unambiguously."""
        self.shown.add(mark)
        self._marks[name] = mark
        self.reading.decimal = self.reading.decimal or mark

    def settle(self, cells: Cells, name: str, found: dict[str, Array]) -> Array:
        """Return a column's values under the right decimal mark, or raise an error if in doubt.

        `found` holds the values under each mark. They differ where a cell, like 1,234, is a
        number under both.
        """
        is_number_under_both = ~np.isnan(found["."] + found[","])
        ambiguous = np.flatnonzero((found["."] != found[","]) & is_number_under_both)
        if self.declared.decimal or not len(ambiguous):
            return found[self.mark_for(name, {".": 0, ",": 0})]

        training_mark = self.declared.usual_decimal
        file_mark = next(iter(self.shown)) if len(self.shown) == 1 else training_mark
        mark = self._marks.get(name) or file_mark
        has_comma = "," in cells.table[name][int(ambiguous[0])].as_py()
        if mark is None and not has_comma and cells.separator != ";":
            mark = "."

        # Taking a mark for a thousands separator multiplies by a thousand, so it needs good cause.
        chosen = np.abs(found[mark or "."][ambiguous])
        alternative = np.abs(found[_other_mark(mark or ".")][ambiguous])
        multiplied = ambiguous[chosen > alternative]
        differs_from_training = training_mark not in (None, mark)
        is_weakly_shown = name not in self._marks and not training_mark and mark == cells.separator
        if mark is None or ((differs_from_training or is_weakly_shown) and len(multiplied)):
            position = (multiplied if len(multiplied) else ambiguous)[0]
            raise RarefoldError(
                f"{cells.place(name, position)}, which is ambiguous: {found['.'][position]:g} with "
                f"a decimal point or {found[','][position]:g} with a decimal comma."
                f"{self._evidence_for(mark, name)} {SET_DECIMAL}"
            )
        self._marks[name] = mark
        return found[mark]

    def _evidence_for(self, mark: str | None, name: str) -> str:
        """Return a sentence about a column other than `name` that uses `mark`, if there is one."""
        others = [other for other, used in self._marks.items() if used == mark and other != name]
        return f" Column {others[0]!r} has the decimal mark {mark!r}." if others else ""

    def day_comes_first(self, cells: Cells, name: str, values: pd.Series, codes: Array) -> bool:
        """Return whether a column's dates have the day first, or raise an error if in doubt.

        `values` are the column's distinct texts, and `codes` gives each row's position in them.
        """
        order_shown, ambiguous = dates.day_comes_first(values)
        by_priority = (
            self.declared.dayfirst,
            self._orders.get(name),
            order_shown,
            self.reading.dayfirst,
            self.declared.usual_dayfirst,
        )
        dayfirst = next((order for order in by_priority if order is not None), None)
        if dayfirst is None and ambiguous:
            position = int(np.argmax(np.isin(codes, np.flatnonzero(values == ambiguous))))
            raise RarefoldError(
                f"{cells.place(name, position)}, which is ambiguous: the day or the month may come "
                f"first. {SET_DAYFIRST}"
            )
        if dayfirst is not None and (ambiguous or order_shown is not None):
            self._orders[name] = dayfirst
            if self.reading.dayfirst is None:
                self.reading.dayfirst = dayfirst
        return bool(dayfirst)


def _other_mark(mark: str) -> str:
    return "," if mark == "." else "."
