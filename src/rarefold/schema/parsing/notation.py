"""Deciding a file's decimal mark, and whether its dates have the day or the month first."""

from collections import Counter
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from rarefold._core.errors import RarefoldError
from rarefold._core.findings import Question, ask
from rarefold._core.numerics import Array
from rarefold.schema.parsing import dates
from rarefold.schema.parsing.cells import Cells
from rarefold.schema.parsing.options import Reading

SET_DECIMAL = "Set data.decimal (--decimal) to '.' or ','."
SET_DAYFIRST = "Set data.dayfirst (--dayfirst) to true or false."
_DECIMAL_ANSWERS = {"For a point": {"data.decimal": "."}, "For a comma": {"data.decimal": ","}}
_DAYFIRST_ANSWERS = {
    "If the day is first": {"data.dayfirst": True},
    "If the month is first": {"data.dayfirst": False},
}
_UNLIKE_TRAINING = " Other cells have another notation than the training data had."


class Notation:
    """What one file has shown so far about its decimal mark and its order of day and month.

    A declared setting always decides. Otherwise the column's own cells do, then the file's other
    columns, and then the training file. Once a column has been read one way, that holds for the
    rest of the file and a later chunk that disagrees is refused. So the value of a cell never
    depends on where a chunk ends.

    A few stray rows must not change how the others are read. So an ambiguous cell is read otherwise
    than in training only if more rows of its file show that notation than are ambiguous. The rows
    of a DataFrame or a request need not come from one source, so there it is always refused.

    Attributes
    ----------
    declared : Reading
        The settings as they were given.
    reading : Reading
        The same settings, with the `usual_` notation filled in as a training file reveals it.
    shown : set of str
        The decimal marks that some column has used unambiguously.
    """

    def __init__(self, reading: Reading) -> None:
        self.declared = replace(reading)
        self.reading = reading
        self.shown: set[str] = set()
        self._marks: dict[str, str] = {}
        self._orders: dict[str, bool] = {}
        # The rows so far that show a notation (a mark, or whether the day is first), by column.
        self._n_showing: Counter[tuple[Any, str]] = Counter()
        self._n_ambiguous: Counter[str] = Counter()
        if not reading.expected:
            reading.usual_decimal = reading.decimal or reading.usual_decimal
            if reading.dayfirst is not None:
                reading.usual_dayfirst = reading.dayfirst

    def mark_for(self, name: str, counts: dict[str, int]) -> str:
        """Return a column's decimal mark: as declared, as used before, or as most cells have it.

        `counts` has, for each mark, the number of cells that are numbers under that mark only.
        """
        return self.declared.decimal or self._marks.get(name) or max(".,", key=counts.__getitem__)

    def show(self, name: str, mark: str, n_rows: int) -> None:
        """Record that a column has used this decimal mark unambiguously, in `n_rows` rows."""
        self.shown.add(mark)
        self._marks[name] = mark
        self._n_showing[mark, name] += n_rows
        self._remember("usual_decimal", name, mark)

    def training_mark(self, name: str) -> str | None:
        """Return the decimal mark that a column had in training, if that is known."""
        return self._in_training("usual_decimal", name, str)

    def _in_training(self, key: str, name: str, kind: type) -> Any:
        """Return a column's own notation of this `kind` in training, or else the file's `key`."""
        exceptions = self.declared.unusual_notation
        own = exceptions.get(self.declared.find(name, exceptions) or "")
        return own if isinstance(own, kind) else getattr(self.declared, key)

    def _remember(self, key: str, name: str, notation: str | bool) -> None:
        """Record a training file's first notation under `key`, and any column that differs."""
        if self.reading.expected:
            return
        if getattr(self.reading, key) is None:
            setattr(self.reading, key, notation)
        elif getattr(self.reading, key) != notation:
            self.reading.unusual_notation = {**self.reading.unusual_notation, name: notation}

    def _outweighs_training(self, cells: Cells, name: str, notation: str | bool) -> bool:
        """Return whether enough rows show `notation` to read a column's ambiguous cells by it."""
        if self.declared.was_accepted:
            return True
        n_showing = [count for (shown, _), count in self._n_showing.items() if shown == notation]
        return cells.is_file and max(n_showing, default=0) > self._n_ambiguous[name]

    def settle(self, cells: Cells, name: str, found: dict[str, Array]) -> Array:
        """Return a column's values under the right decimal mark, or raise an error if in doubt.

        `found` holds the values under each mark. They differ where a cell, like 1,234, is a
        number under both.
        """
        is_number_under_both = ~np.isnan(found["."] + found[","])
        ambiguous = np.flatnonzero((found["."] != found[","]) & is_number_under_both)
        if self.declared.decimal or not len(ambiguous):
            return found[self.mark_for(name, {".": 0, ",": 0})]

        self._n_ambiguous[name] += len(ambiguous)
        training_mark = self.training_mark(name)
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
        # Commas between the cells are evidence of decimal points that no single row can supply.
        is_stray = differs_from_training and not (
            (mark, cells.separator) == (".", ",")
            or self._outweighs_training(cells, name, str(mark))
        )
        is_risky = (differs_from_training or is_weakly_shown) and len(multiplied)
        if mark is None or is_stray or is_risky:
            position = (multiplied if len(multiplied) else ambiguous)[0]
            evidence = self._evidence_for(mark, name) + (_UNLIKE_TRAINING if is_stray else "")
            text = (
                f"{cells.place(name, position)}, which is ambiguous: {found['.'][position]:g} with "
                f"a decimal point or {found[','][position]:g} with a decimal comma.{evidence} "
                f"{SET_DECIMAL}"
            )
            if training_mark or self.reading.expected:
                raise RarefoldError(text)
            ask(Question(text, _DECIMAL_ANSWERS))
            return found[mark or "."]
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
        if self.declared.dayfirst is not None:
            return self.declared.dayfirst
        rows_of = {key: np.isin(codes, texts) for key, texts in dates.by_order(values).items()}
        n_day_first, n_month_first = int(rows_of[True].sum()), int(rows_of[False].sum())
        self._n_showing.update({(True, name): n_day_first, (False, name): n_month_first})
        self._n_ambiguous[name] += int(rows_of[None].sum())
        order_shown = n_day_first > n_month_first if n_day_first or n_month_first else None
        training_order = self._in_training("usual_dayfirst", name, bool)
        is_own = self.declared.find(name, self.declared.unusual_notation) is not None
        file_order = None if is_own else next(iter(self._orders.values()), None)
        by_priority = (self._orders.get(name), order_shown, file_order, training_order)
        dayfirst = next((order for order in by_priority if order is not None), None)
        if rows_of[None].any():
            ambiguous = cells.place(name, int(rows_of[None].argmax()))
            if dayfirst is None:
                text = f"{ambiguous}, which is ambiguous: the day or the month may come first."
                ask(Question(f"{text} {SET_DAYFIRST}", _DAYFIRST_ANSWERS))
                return False
            if training_order not in (None, dayfirst) and not self._outweighs_training(
                cells, name, dayfirst
            ):
                has_stray = rows_of[dayfirst].any()
                position = int(rows_of[dayfirst].argmax())
                stray = f" {cells.place(name, position)}." if has_stray else ""
                raise RarefoldError(
                    f"{ambiguous}, which is ambiguous.{_UNLIKE_TRAINING}{stray} Correct those, or "
                    f"say which is right: {SET_DAYFIRST}"
                )
        if dayfirst is not None and (rows_of[None].any() or order_shown is not None):
            self._orders[name] = dayfirst
            self._remember("usual_dayfirst", name, dayfirst)
        return bool(dayfirst)


def _other_mark(mark: str) -> str:
    return "," if mark == "." else "."
