"""What a project knows about its table, and how later files are made to match it."""

from dataclasses import asdict, dataclass, field, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from rarefold.errors import RarefoldError, listing, require_format
from rarefold.tables.cells import Cells
from rarefold.tables.dates import clock_times
from rarefold.tables.options import Reading
from rarefold.tables.parse import NUMBER, TEXT, Parser

FORMAT = 1


@dataclass
class Schema:
    """The columns of a table and their roles.

    Attributes
    ----------
    features : dict
        Each column that the model uses, and its kind: "number" or "text".
    classes : list of str
        What the model predicts. Of two classes, the rare one is second.
    labels : dict
        Each label in the file, and its class.
    clock : str, optional
        A time-of-day column that completes the dates in `time`.
    left_out : dict
        Columns that the model does not use, and why.
    """

    features: dict[str, str]
    target: str
    classes: list[str]
    labels: dict[str, str]
    group: str | None = None
    time: str | None = None
    time_kind: str | None = None
    clock: str | None = None
    is_spectrum: bool = False
    left_out: dict[str, str] = field(default_factory=dict)
    reading: Reading = field(default_factory=Reading)

    def to_dict(self) -> dict[str, Any]:
        return {"format": FORMAT, **asdict(self)}

    @classmethod
    def from_dict(cls, stored: dict[str, Any]) -> Self:
        fields = dict(stored)
        require_format("The schema", fields.pop("format", None), FORMAT)
        return cls(**{**fields, "reading": Reading(**fields["reading"])})

    @property
    def context(self) -> list[str]:
        """The columns that order and group rows without being features."""
        return [name for name in (self.time, self.group) if name]

    def parser(self, **settings: Any) -> Parser:
        """A parser for a later file, which need not be saved the way the first one was."""
        given = {key: value for key, value in settings.items() if value is not None}
        return Parser(replace(replace(self.reading, separator=None), **given))

    def typed(
        self, cells: Cells, parser: Parser, labelled: bool = False, context: bool = False
    ) -> pd.DataFrame:
        """The columns that the model needs, under their names and kinds at training."""
        wanted: dict[str, Any] = dict(self.features)
        if context:
            roles = ((self.group, TEXT), (self.time, self.time_kind), (self.clock, TEXT))
            wanted |= {name: kind for name, kind in roles if name}
        if labelled:
            wanted[self.target] = TEXT
        fold = self.reading.fold
        present = {fold(name): name for name in cells.names}
        if absent := [name for name in wanted if fold(name) not in present]:
            raise RarefoldError(
                f"{cells.source} is missing {len(absent)} column(s) that the model needs: "
                f"{listing(absent, 20)}. Add them; their cells may be empty."
            )
        kinds = {present[fold(name)]: kind for name, kind in wanted.items()}
        return parser.parse(cells, kinds).set_axis(list(wanted), axis=1)

    def conform(self, table: pd.DataFrame) -> pd.DataFrame:
        """A typed table as the pipeline takes it: floats, folded categories and class codes."""
        columns: dict[str, Any] = {}
        for name, kind in self.features.items():
            column = table[name]
            columns[name] = column.astype(np.float64) if kind == NUMBER else self._folded(column)
        if self.time and self.time in table:
            columns[self.time] = table[self.time]
            if self.clock:
                columns[self.time] += clock_times(table[self.clock]).fillna(pd.Timedelta(0))
        if self.group and self.group in table:
            columns[self.group] = self._folded(table[self.group])
        if self.target in table:
            columns[self.target] = self._class_codes(table[self.target])
        return pd.DataFrame(columns, index=table.index)

    def _folded(self, column: pd.Series) -> pd.Series:
        folded = pd.Series(column.cat.categories.map(self.reading.fold), dtype="str")
        return pd.Series(
            folded.array.take(column.cat.codes.to_numpy(), allow_fill=True), column.index
        )

    def _class_codes(self, labels: pd.Series) -> pd.Series:
        known = {self.reading.fold(one): self.classes.index(to) for one, to in self.labels.items()}
        codes = self._folded(labels).map(known)
        if (unknown := codes.isna()).any():
            raise RarefoldError(
                f"Row {labels.index[unknown][0]} has the label {labels[unknown].iloc[0]!r}, which "
                f"the model has never seen. Its labels are {listing(self.labels, 20)}."
            )
        return codes.astype(np.int64)
