"""What a model knows about its table, and how later rows are made to match it."""

from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd

from rarefold._core.errors import RarefoldError, listing, require_format
from rarefold._core.numerics import Array, as_floats, columns_of, refuse_huge, side_by_side
from rarefold._legacy.schemas import upgraded_schema
from rarefold.schema.channels import (
    COUNTS,
    axis_value,
    bare_numbers,
    named_alike,
    on_axis_of,
    other_axis,
)
from rarefold.schema.column import (
    CATEGORY,
    CHANNEL,
    DATE,
    DURATION,
    FLAG,
    NUMBER,
    Column,
    described_columns,
)
from rarefold.schema.conform import RULES, as_categories
from rarefold.schema.cut import Cut
from rarefold.schema.parsing import parse
from rarefold.schema.parsing.cells import Cells
from rarefold.schema.parsing.dates import clock_times
from rarefold.schema.parsing.layout_keys import NONE, checked_skip
from rarefold.schema.parsing.limits import flags_made_from, frame_with_flags, with_flags
from rarefold.schema.parsing.options import Reading
from rarefold.schema.parsing.parse import Parser
from rarefold.schema.targets.base import Target
from rarefold.schema.targets.registry import TARGETS

FORMAT = 4
_PLAIN_TYPES = (np.dtype(np.float64), np.dtype(np.int64))


@dataclass
class Schema:
    """The columns of a table and their roles.

    Attributes
    ----------
    columns : dict
        Each column that the model uses, with its kind and what it held in training.
    classes : list of str
        What the model predicts. Of two classes, the rare one is second.
    labels : dict
        Each label in the file, and its class.
    clock : str, optional
        A time-of-day column that completes the dates in `time`.
    left_out : dict
        Columns that the model does not use, and why.
    id : str, optional
        A column that names each row, and is copied into the predictions.
    spectrum : {"counts", "continuous"}, optional
        What the channels hold, if there are any. `live_time` names the seconds that counts took.
    target_kind : {"classes", "cut", "background"}
        What the model learns. `target_type` is the `Target` of this kind.
    rare : list of int
        The positions in `classes` of all but the commonest class of the real training rows.
    training_rows : int
        How many rows the columns describe. It is 0 before training, and in format 1.
    training_share : float
        The share of the rows that came in their stretch of time which were not set aside.
    """

    columns: dict[str, Column]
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
    id: str | None = None
    spectrum: str | None = None
    live_time: str | None = None
    target_kind: str = "classes"
    cut: Cut | None = None
    rare: list[int] = field(default_factory=lambda: [1])
    training_rows: int = 0
    training_share: float = 1.0

    def to_dict(self) -> dict[str, Any]:
        columns = {name: dict(vars(column)) for name, column in self.columns.items()}
        return {"format": FORMAT, **asdict(replace(self, columns={})), "columns": columns}

    @classmethod
    def from_dict(cls, stored: dict[str, Any]) -> Self:
        require_format("The schema", stored.get("format"), FORMAT)
        fields = upgraded_schema(stored)
        fields["columns"] = {name: Column(**column) for name, column in fields["columns"].items()}
        fields["reading"] = Reading(**fields["reading"])
        fields["cut"] = Cut(**fields["cut"]) if fields.get("cut") else None
        return cls(**fields)

    @property
    def target_type(self) -> Target:
        """The rules for this schema's label column."""
        return TARGETS[self.target_kind](self)

    # Release 0.3 offered this attribute. Rarefold itself asks `target_type`.
    is_background = property(lambda self: self.target_kind == "background")

    @cached_property
    def features(self) -> dict[str, str]:
        """Each column that the model uses, and how it is held: "number", "text" or "date"."""
        return {name: column.cells for name, column in self.columns.items()}

    @property
    def context(self) -> list[str]:
        """The columns that order and group rows."""
        return [name for name in (self.time, self.group) if name]

    @property
    def labelled_classes(self) -> list[str]:
        """The classes that training rows have."""
        return self.target_type.training_classes

    @cached_property
    def channels(self) -> list[str]:
        """In the order of their axis."""
        names = self.of_kind(CHANNEL)
        return ordered if len(ordered := named_alike(names)) == len(names) else names

    @property
    def axis(self) -> Array | None:
        """The channels' axis values, if their names are nothing else."""
        if not self.channels or bare_numbers(self.channels) != self.channels:
            return None
        return np.array([axis_value(name) for name in self.channels])

    def of_kind(self, *kinds: str) -> list[str]:
        return [name for name, column in self.columns.items() if column.kind in kinds]

    def described(self, rows: pd.DataFrame, codes: Any) -> Self:
        """A copy that records these conformed training rows."""
        columns = described_columns(self.columns, rows)
        schema = self.with_rare_classes(np.bincount(codes))
        return replace(schema, columns=columns, training_rows=len(rows))

    def with_rare_classes(self, counts: Any) -> Self:
        usual = 0 if len(self.classes) == 2 else counts.argmax()
        return replace(self, rare=[code for code in range(len(self.classes)) if code != usual])

    def compared(self, by_time: bool = False) -> list[str]:
        """The columns in which copies agree. In a series, rows at different times are no copies."""
        return list(dict.fromkeys([*self.columns, *([self.time] if by_time and self.time else [])]))

    def with_cut_fixed_on(self, values: Any) -> Self:
        assert self.cut is not None
        cut = self.cut.fixed_on(np.asarray(values))
        return replace(self, cut=cut, classes=cut.classes)

    def parser(self, **settings: Any) -> Parser:
        """A parser for a later file, which need not be saved the way the first one was."""
        given = {key: value for key, value in settings.items() if value is not None}
        first = self.reading
        # Rows that were skipped by number would be other rows here.
        skipped = [entry for entry in first.skipped if isinstance(entry, str)]
        of_that_file = {
            "separator": None,
            "keep_case": True,  # spellings are merged later, by the levels in training
            "spectra_in_columns": False,
            "header": NONE if first.header == NONE else None,
            "skip": NONE if first.skip == NONE else skipped,
            "expected": list(self.columns),
        }
        if given.get("skip", NONE) != NONE:
            given["skip"] = [*skipped, *checked_skip(given["skip"])]
        return Parser(replace(self._later_reading, **{**of_that_file, **given}))

    @cached_property
    def _later_reading(self) -> Reading:
        """The training file's notation settles only what later values leave open."""
        first = self.reading
        return replace(
            first,
            decimal=None,
            dayfirst=None,
            usual_decimal=first.decimal,
            usual_dayfirst=first.dayfirst,
        )

    @cached_property
    def limit_flags(self) -> dict[str, tuple[str, str]]:
        """The columns that mark another's values as beyond a limit, and need not be given."""
        return flags_made_from(self.columns)

    def _limits_to_flag(self, present: list[Any]) -> list[tuple[str, str]]:
        names = [str(name) for name in present] if self.limit_flags else []
        return [
            (spelled, suffix)
            for flag, (name, suffix) in self.limit_flags.items()
            if not self.reading.find(flag, names) and (spelled := self.reading.find(name, names))
        ]

    def needed(self, labelled: bool = False, context: bool = False) -> dict[str, str | None]:
        """The columns that rows must have, and how a file's are read. None: as they come."""
        wanted: dict[str, str | None] = {
            name: None if column.kind in (FLAG, DURATION) else column.cells
            for name, column in self.columns.items()
        }
        if self.clock and (context or self.time in wanted):
            wanted[self.clock] = parse.TEXT
        if context:
            roles = ((self.group, parse.TEXT), (self.time, self.time_kind))
            wanted |= {name: cells for name, cells in roles if name}
        if labelled and (label_type := self.target_type.label_type):
            wanted[self.target] = label_type
        return wanted

    def find(self, wanted: list[str], present: list[Any], source: str) -> list[int]:
        """The position of each wanted column among those present, by name."""
        places: dict[Any, list[int]] = {}
        for position, name in enumerate(present):
            places.setdefault(str(name), []).append(position)
        if inexact := [name for name in wanted if name not in places]:
            taken, similar = set(wanted), dict[Any, list[int]]()
            for name in places.keys() - taken:
                similar.setdefault(self._name_key(name), []).extend(places[name])
            places |= {name: similar.get(self._name_key(name), []) for name in inexact}
        if absent := [name for name in wanted if not places[name]]:
            raise RarefoldError(
                f"{source} is missing {len(absent)} column(s) that the model needs: "
                f"{listing(absent, 20)}. Add them; their cells may be empty. If the names are in "
                "another row or in none, say so with --header."
            )
        if repeated := [name for name in wanted if len(places[name]) > 1]:
            raise RarefoldError(f"{source} has repeated names: {listing(repeated)}. Keep one each.")
        return [places[name][0] for name in wanted]

    def _name_key(self, name: str) -> Any:
        """Channels named 400.1 and 400.10 are the same."""
        try:
            return repr(float(name))
        except ValueError:
            return self.reading.fold(name)

    def typed(
        self, cells: Cells, parser: Parser, labelled: bool = False, context: bool = False
    ) -> pd.DataFrame:
        """A file's cells as the columns that the model needs, under their names in training."""
        cells = with_flags(cells, self._limits_to_flag(cells.names))
        wanted, names = self.needed(labelled, context), cells.names
        if moved := other_axis(names, self.channels):
            wanted = {name: kind for name, kind in wanted.items() if self._kind(name) != CHANNEL}
            wanted |= dict.fromkeys(moved, parse.NUMBER)
        positions = self.find(list(wanted), names, cells.source)
        kinds = {names[at]: kind for at, kind in zip(positions, wanted.values(), strict=True)}
        table = parser.parse(cells, kinds).set_axis(list(wanted), axis=1)
        return on_axis_of(table, self.channels, self.spectrum == COUNTS, cells.source)

    def _kind(self, name: str) -> str | None:
        return self.columns[name].kind if name in self.columns else None

    def select(self, frame: pd.DataFrame, context: bool = False) -> pd.DataFrame:
        """The columns of a frame that the model needs, under their names in training."""
        wanted = list(self.needed(context=context))
        frame = frame_with_flags(frame, self._limits_to_flag(frame.columns))
        frame = on_axis_of(frame, self.channels, self.spectrum == COUNTS)
        if (present := frame.columns.tolist()) == wanted:
            return frame
        chosen = frame.take(self.find(wanted, present, "The table"), axis=1)
        return chosen if chosen.columns.tolist() == wanted else chosen.set_axis(wanted, axis=1)

    def conform(self, table: pd.DataFrame) -> pd.DataFrame:
        """A typed table as the pipeline takes it: floats, dates, levels and class codes."""
        parser, types = (
            Parser(self._later_reading),
            dict(zip(table.columns.tolist(), table.dtypes, strict=True)),
        )
        # Most columns of a wide table need no work, and are taken in one piece.
        plain = [
            name
            for name, column in self.columns.items()
            if column.cells == parse.NUMBER
            and column.kind != DURATION
            and types[name] in _PLAIN_TYPES
            and not self.reading.sentinels_of(name)
        ]
        columns = {
            name: RULES[self.columns[name].kind](table[name], self.columns[name], parser)
            for name in self.columns.keys() - set(plain)
        }
        columns |= self._conform_roles(table, parser)
        for name, values in columns.items():
            if values.dtype == np.float64:
                refuse_huge(values.to_numpy()[:, None], [name])
        numbers = as_floats(given := columns_of(table, plain))
        if sentinels := self.reading.sentinels_of("*"):
            numbers = np.where(np.isin(numbers, sentinels), np.nan, numbers)
        refuse_huge(numbers, plain)
        parts = [pd.DataFrame(numbers, table.index, given.columns, copy=False)]
        if columns:
            arrays = {name: values.array for name, values in columns.items()}
            parts.append(pd.DataFrame(arrays, table.index))
        roles = [*self.context, *self.target_type.label_columns]
        roles = [name for name in roles if name in columns]
        return side_by_side(parts, list(dict.fromkeys([*self.columns, *roles])))

    def _conform_roles(self, table: pd.DataFrame, parser: Parser) -> dict[str, pd.Series]:
        columns, words = {}, Column(CATEGORY, parse.TEXT)
        if self.time and self.time in table:
            kind = DATE if self.time_kind == parse.DATE else NUMBER
            times = table[self.time]
            if times.dtype != np.int64 or kind == DATE:  # nanoseconds would not survive as floats
                times = RULES[kind](times, Column(kind, kind), parser)
            if self.clock:
                times = times + clock_times(table[self.clock]).fillna(pd.Timedelta(0)).array
                times = times.dt.as_unit("us")
            columns[self.time] = times
        if self.group and self.group in table:
            columns[self.group] = as_categories(table[self.group], words, parser)
        return columns | self.target_type.encode(table, parser)

    def probability_columns(self, probabilities: Array) -> dict[str, Array]:
        """Under their names in a file of predictions."""
        if len(self.classes) > 2:
            return dict(
                zip([f"probability_{c}" for c in self.classes], probabilities.T, strict=True)
            )
        return {self.target_type.score_column: probabilities[:, 1]}

    def class_codes(self, labels: pd.Series) -> pd.Series:
        fold = self.reading.fold
        known = {fold(label): self.classes.index(name) for label, name in self.labels.items()}
        positions, distinct = pd.factorize(labels)
        codes = np.array([known.get(fold(label), -1) for label in distinct] + [-1])[positions]
        if (unknown := codes < 0).any():
            raise RarefoldError(
                f"Row {labels.index[unknown][0]} has the label {labels[unknown].iloc[0]!r}, which "
                f"the model has never seen. Its labels are {listing(self.labels, 20)}."
            )
        return pd.Series(codes, dtype=np.int64)
