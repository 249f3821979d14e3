"""`Schema`: what a model records about its table, and how later rows are made to match it."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd

from rarefold._core.errors import RarefoldError, counted, listing, require_format
from rarefold._core.numerics import Array, as_floats, columns_of, refuse_huge, side_by_side
from rarefold._legacy.schemas import upgraded_schema
from rarefold.schema.channels import (
    COUNTS,
    axis_value,
    bare_numbers,
    channels_to_resample,
    named_alike,
    resampled_onto,
)
from rarefold.schema.column import (
    CATEGORY,
    CHANNEL,
    DURATION,
    FLAG,
    HISTORY,
    Column,
    described_columns,
)
from rarefold.schema.conform import RULES, as_categories, as_keys, as_times, training_levels
from rarefold.schema.cut import Cut
from rarefold.schema.names import without_replicate
from rarefold.schema.norms import Norms, training_norms
from rarefold.schema.parsing import parse
from rarefold.schema.parsing.calendar import UTC_COLUMNS, in_utc
from rarefold.schema.parsing.cells import Cells
from rarefold.schema.parsing.layout_keys import NONE, checked_skip
from rarefold.schema.parsing.numbers import frame_with_flags, limit_flag_sources, with_flags
from rarefold.schema.parsing.options import UNIT, Reading
from rarefold.schema.parsing.parse import Parser
from rarefold.schema.timeline import Timeline

# Finding the columns that a model needs among those of a later table.


def column_positions(
    wanted: list[str], present: list[Any], reading: Reading, source: str
) -> list[int]:
    """Return the position in `present` of each wanted column. See `Schema.find`."""
    positions: dict[Any, list[int]] = {}
    for position, name in enumerate(present):
        positions.setdefault(str(name), []).append(position)
    unmatched = [name for name in wanted if name not in positions]
    if unmatched:
        by_key: dict[Any, list[int]] = {}
        for name in positions.keys() - set(wanted):
            by_key.setdefault(_name_key(name, reading), []).extend(positions[name])
        positions |= {name: by_key.get(_name_key(name, reading), []) for name in unmatched}
    if absent := [name for name in wanted if not positions[name]]:
        others = [name for name in present if name not in wanted]
        renaming = f"If they are among its others ({listing(others)}), rename them. " * bool(others)
        raise RarefoldError(
            f"{source} is missing {counted(len(absent), 'column')} that the model needs: "
            f"{listing(absent, 20)}. {renaming}If the names are in another row or in none, "
            "say so with --header."
        )
    if repeated := [name for name in wanted if len(positions[name]) > 1]:
        raise RarefoldError(f"{source} has repeated names: {listing(repeated)}. Keep one each.")
    return [positions[name][0] for name in wanted]


def _name_key(name: str, reading: Reading) -> Any:
    """Return a key for matching names loosely, under which 400.1 and 400.10 are equal too."""
    try:
        return repr(float(name))
    except ValueError:
        return reading.fold(name)


# `Schema`: what a model records about its table, and how later rows are made to match it.

FORMAT = 5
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
        The class of each label in the file. Several labels can be merged into one class.
    clock : str, optional
        A time-of-day column that completes the dates in `time`.
    left_out : dict
        Columns that the model does not use, and why.
    id : str, optional
        A column that names each row, and is copied into the predictions.
    spectrum : {"counts", "continuous"}, optional
        What the channels hold, if there are any. `live_time` names the seconds that counts took.
    target_kind : {"classes", "cut", "background", "events", "register", "follow_up", "value"}
        What the model learns. With `timeline`, it says which `Task` the schema belongs to.
    rare : list of int
        The positions in `classes` of all but the majority class of the real training rows.
    training_rows : int
        How many rows the columns describe. It is 0 before training, and in format 1.
    training_share : float
        The fraction of the training period's rows that were used for training.
    timeline : Timeline, optional
        Set if the rows are entities' series. A fitted model's `columns` then include its history.
    norms : dict
        What the batch check allows for in each column. It is empty before format 4.
    amount : str, optional
        The feature that says what each row is worth.
    follow_up : str, optional
        The column of time to an event or to censoring. It is a number or, by `follow_up_kind`, a
        duration in days. The model gives the risk by the `horizon`, in that unit.
    label_delay : float
        Without entities, how long a label takes to be known, in ticks.
    exposure : str, optional
        The column to which a row's expected value is proportional.
    names_replicates : bool
        Whether the `group` has names such as "S12_run2", of which the sample's part counts.
    usual_follow_up : list of float
        The training table's `Course`, with which later rows' follow-up is compared.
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
    timeline: Timeline | None = None
    norms: Norms = field(default_factory=dict)
    amount: str | None = None
    site: str | None = None
    follow_up: str | None = None
    follow_up_kind: str | None = None
    horizon: float = 0.0
    label_delay: float = 0.0
    exposure: str | None = None
    names_replicates: bool = False
    usual_follow_up: list[float] = field(default_factory=list)

    def to_dict(self) -> dict[str, Any]:
        """Return the schema as plain data for JSON, with its format version."""
        columns = {name: dict(vars(column)) for name, column in self.columns.items()}
        fields = asdict(replace(self, columns={}, norms={}))
        return {"format": FORMAT, **fields, "columns": columns, "norms": self.norms}

    @classmethod
    def from_dict(cls, stored: dict[str, Any]) -> Self:
        """Return the schema that `to_dict` stored, in this format or an earlier one."""
        require_format("The schema", stored.get("format"), FORMAT)
        fields = upgraded_schema(stored)
        fields["columns"] = {name: Column(**column) for name, column in fields["columns"].items()}
        fields["reading"] = Reading(**fields["reading"])
        fields["cut"] = Cut(**fields["cut"]) if fields.get("cut") else None
        fields["timeline"] = Timeline(**fields["timeline"]) if fields.get("timeline") else None
        return cls(**fields)

    @cached_property
    def given(self) -> dict[str, Column]:
        """The columns that come from the user's table, which are all but the history."""
        return {name: column for name, column in self.columns.items() if column.kind != HISTORY}

    @cached_property
    def features(self) -> dict[str, str]:
        """Each of the `given` columns, and how it is held: "number", "text" or "date"."""
        return {name: column.cells for name, column in self.given.items()}

    @property
    def entity(self) -> str | None:
        """The column that names each row's card, machine or patient, if there is one."""
        return self.timeline.entity if self.timeline else None

    @property
    def is_register(self) -> bool:
        """Whether the table has one row for each entity, which needs no time."""
        return bool(self.timeline and self.timeline.every)

    @property
    def has_found_group(self) -> bool:
        """Whether the group is an identifier that was found to repeat. Later rows may lack it."""
        return self.group is not None and (self.group in self.left_out or self.group == self.id)

    @property
    def context(self) -> list[str]:
        """The names of the time, group, entity and site columns, where there are any."""
        return [name for name in (self.time, self.group, self.entity, self.site) if name]

    @cached_property
    def channels(self) -> list[str]:
        """The names of a spectrum's channels, in the order of their axis if the names give one."""
        names = self.of_kind(CHANNEL)
        ordered = named_alike(names)
        return ordered if len(ordered) == len(names) else names

    @property
    def axis(self) -> Array | None:
        """The channels' axis values if their names are plain numbers, or else None."""
        if not self.channels or bare_numbers(self.channels) != self.channels:
            return None
        return np.array([axis_value(name) for name in self.channels])

    def of_kind(self, *kinds: str) -> list[str]:
        """Return the names of the columns that are of any of these kinds."""
        return [name for name, column in self.columns.items() if column.kind in kinds]

    def described(self, rows: pd.DataFrame, codes: Any) -> Self:
        """Return a copy that records the statistics and rare classes of these training rows."""
        columns = described_columns(self.columns, rows)
        schema = self.with_rare_classes(np.bincount(codes))
        norms = training_norms(columns, rows, np.isin(codes, schema.rare), self.time, self.group)
        return replace(schema, columns=columns, training_rows=len(rows), norms=norms)

    def with_rare_classes(self, counts: Any) -> Self:
        """Return a copy with `rare` set from the class counts. Of two classes, it is the second."""
        majority = 0 if len(self.classes) == 2 else counts.argmax()
        return replace(self, rare=[code for code in range(len(self.classes)) if code != majority])

    def compared(self, by_time: bool = False) -> list[str]:
        """Return the columns in which two rows must be equal to count as copies.

        `by_time` adds the time column, since equal readings at different times are not copies.
        Neither are those of different entities.
        """
        time = [self.time] if by_time and self.time else []
        series = [self.entity, self.time] if self.entity and self.time else time
        return list(dict.fromkeys([*self.given, *series]))

    def with_cut_fixed_on(self, values: Any, weights: Array | None = None) -> Self:
        """Return a copy in which a cut such as "top 5%" has its bound set from these values."""
        assert self.cut is not None
        cut = self.cut.fixed_on(np.asarray(values), weights)
        return replace(self, cut=cut, classes=cut.classes)

    def parser(self, **settings: Any) -> Parser:
        """Return a parser for a later file, whose layout may differ from the training file's.

        `settings` are fields of `Reading` that the user gave for that file. None means not given.
        Its missing words and sentinels are added to the model's.
        """
        overrides = {key: value for key, value in settings.items() if value is not None}
        training = self.reading
        # Rows that were skipped by number would be other rows here.
        skipped = [entry for entry in training.skipped if isinstance(entry, str)]
        layout: dict[str, Any] = {
            "separator": None,
            "keep_case": True,  # spellings are merged later, into the training categories
            "spectra_in_columns": False,
            "header": NONE if training.header == NONE else None,
            "skip": NONE if training.skip == NONE else skipped,
            "expected": list(self.given),
            "training_levels": training_levels(self.given) | {self.target: list(self.labels)},
        }
        if overrides.get("skip", NONE) != NONE:
            overrides["skip"] = [*skipped, *checked_skip(overrides["skip"])]
        overrides["missing"] = [*training.missing, *overrides.get("missing", [])]
        sentinels = dict(training.sentinels)
        for name, values in overrides.get("sentinels", {}).items():
            name = training.find(name, [*sentinels, *self.given]) or name
            sentinels[name] = [*training.sentinels_of(name), *values]
        overrides["sentinels"] = sentinels
        return Parser(replace(training, **(layout | overrides)))

    @cached_property
    def limit_flags(self) -> dict[str, tuple[str, str]]:
        """The flag columns that mark values written as a limit, such as "<0.5".

        Each maps to the column that it is derived from and to its suffix. Later rows need not have
        them, since they are derived again.
        """
        return limit_flag_sources(self.columns)

    def _limits_to_flag(self, present: list[Any]) -> list[tuple[str, str]]:
        """Return (column, suffix) for each limit flag to derive, as it is not among `present`."""
        names = [str(name) for name in present] if self.limit_flags else []
        return [
            (spelled, suffix)
            for flag, (name, suffix) in self.limit_flags.items()
            if not self.reading.find(flag, names) and (spelled := self.reading.find(name, names))
        ]

    def needed(self, context: bool = False) -> dict[str, str | None]:
        """Return the columns that later rows must have, and how to parse each from a file.

        A value is "number", "text", "date", or None to detect it. `context` adds the time and
        group columns. A history always needs its entity and time.
        """
        wanted: dict[str, str | None] = {
            name: None if column.kind in (FLAG, DURATION) else column.cells
            for name, column in self.given.items()
        }
        if self.entity and self.time:
            wanted |= {self.entity: parse.TEXT, self.time: self.time_kind}
        if self.clock and (context or self.time in wanted):
            wanted[self.clock] = parse.TEXT
        if context:
            wanted |= {name: parse.TEXT for name in (self.group, self.site) if name}
        if context and self.time:
            wanted[self.time] = self.time_kind
        if self.is_register:
            del wanted[str(self.time)]
        return wanted

    def _period_among(self, names: Any) -> dict[str, str | None]:
        """Return how to parse a register's time, if a table with these columns gives it."""
        has_period = self.is_register and self.reading.find(self.time, names)
        return {str(self.time): self.time_kind} if has_period else {}

    def _with_period(self, table: pd.DataFrame) -> pd.DataFrame:
        """Return a table with an empty time, if it is a register that has none."""
        if not self.is_register or self.time in table:
            return table
        return table.assign(**{str(self.time): np.datetime64("NaT", "us")})

    def find(self, wanted: list[str], present: list[Any], source: str) -> list[int]:
        """Return the position in `present` of each wanted column. Each must be there exactly once.

        Without an exact match, a name that differs only in such things as letter case will do.
        `source` names the table in errors.
        """
        return column_positions(wanted, present, self.reading, source)

    def typed(
        self,
        cells: Cells,
        parser: Parser,
        context: bool = False,
        labels: Mapping[str, str | None] | None = None,
    ) -> pd.DataFrame:
        """Parse a file's cells into the columns that the model needs, under their training names.

        Spectra on another axis are resampled. `context` is as in `needed`, and `labels` has
        any further columns, with how to parse each.
        """
        cells = with_flags(cells, self._limits_to_flag(cells.names))
        wanted = self.needed(context) | self._period_among(cells.names) | dict(labels or {})
        names = cells.names
        if (
            self.group in wanted
            and self.has_found_group
            and not self.reading.find(self.group, names)
        ):
            cells = cells.with_empty_column(str(self.group))
            names = cells.names
        if other_channels := channels_to_resample(names, self.channels):
            wanted = {name: kind for name, kind in wanted.items() if self._kind(name) != CHANNEL}
            wanted |= dict.fromkeys(other_channels, parse.NUMBER)
        positions = self.find(list(wanted), names, cells.source)
        kinds = {
            names[position]: kind for position, kind in zip(positions, wanted.values(), strict=True)
        }
        table = self._with_period(parser.parse(cells, kinds).set_axis(list(wanted), axis=1))
        return resampled_onto(table, self.channels, self.spectrum == COUNTS, cells.source)

    def _kind(self, name: str) -> str | None:
        return self.columns[name].kind if name in self.columns else None

    def select(self, frame: pd.DataFrame, context: bool = False) -> pd.DataFrame:
        """Return the columns of a frame that the model needs, under their training names.

        Spectra on another axis are resampled. `context` adds the time and group columns.
        """
        self.reading.require_unit(frame.attrs.get(UNIT), "The table")
        frame = in_utc(frame, frame.attrs.get(UTC_COLUMNS, ()))
        wanted = list(self.needed(context=context) | self._period_among(frame.columns))
        frame = frame_with_flags(frame, self._limits_to_flag(frame.columns))
        frame = resampled_onto(frame, self.channels, self.spectrum == COUNTS)
        if (
            self.group in wanted
            and self.has_found_group
            and not self.reading.find(self.group, frame)
        ):
            frame = frame.assign(**{str(self.group): None})
        present = frame.columns.tolist()
        if present != wanted:
            frame = frame.take(self.find(wanted, present, "The table"), axis=1)
            frame = frame if frame.columns.tolist() == wanted else frame.set_axis(wanted, axis=1)
        if not (dated := [name for name in self.reading.zones if name in wanted]):
            return frame
        # Only here is it still known which of the times were given with a zone.
        parser = Parser(self.reading)
        return frame.assign(**{name: parser.dates_of(frame[name]).array for name in dated})

    def with_zones(self, rows: pd.DataFrame) -> pd.DataFrame:
        """Return conformed rows with a zone on their times in UTC, as training had them."""
        return in_utc(rows, [name for name, zone in self.reading.zones.items() if zone == "UTC"])

    def _conforming_parser(self) -> Parser:
        """Return a parser that leaves times as they are, since they are on the model's clock."""
        return Parser(replace(self.reading, zones={}, timezone=None))

    def conform(
        self, table: pd.DataFrame, labels: Mapping[str, pd.Series] | None = None
    ) -> pd.DataFrame:
        """Return a table from `typed` or `select` in the form that the model's steps take.

        Such rows are called conformed. Numbers and durations are floats, sentinel values are
        missing, and categories have their training spellings. A task's `labels` become the last
        columns.
        """
        table = self._with_period(table)
        parser = self._conforming_parser()
        with_sentinels = {self.reading.fold(name) for name in self.reading.sentinels}
        dtypes = dict(zip(table.columns.tolist(), table.dtypes, strict=True))
        # Only made-up rows, such as the probe's, come with their history.
        columns = self.columns if dtypes.keys() >= self.columns.keys() else self.given
        # Most columns of a wide table are already plain numbers, and are taken as one block.
        plain = [
            name
            for name, column in columns.items()
            if column.cells == parse.NUMBER
            and column.kind != DURATION
            and dtypes[name] in _PLAIN_TYPES
            and column.tick is None
            and not (with_sentinels and self.reading.fold(name) in with_sentinels)
        ]
        converted = {
            name: RULES[columns[name].kind](table[name], columns[name], parser)
            for name in columns.keys() - set(plain)
        }
        converted |= self.conform_context(table) | dict(labels or {})
        for name, values in converted.items():
            if values.dtype == np.float64:
                refuse_huge(values.to_numpy()[:, None], [name])
        plain_columns = columns_of(table, plain)
        numbers = as_floats(plain_columns)
        if sentinels := self.reading.sentinels_of("*"):
            numbers = np.where(np.isin(numbers, sentinels), np.nan, numbers)
        refuse_huge(numbers, plain)
        blocks = [pd.DataFrame(numbers, table.index, plain_columns.columns, copy=False)]
        if converted:
            arrays = {name: values.array for name, values in converted.items()}
            blocks.append(pd.DataFrame(arrays, table.index))
        role_columns = [name for name in (*self.context, *(labels or ())) if name in converted]
        return side_by_side(blocks, list(dict.fromkeys([*columns, *role_columns])))

    def conform_context(self, table: pd.DataFrame) -> dict[str, pd.Series]:
        """Return the conformed time, group and entity columns, of those that the table has."""
        parser = self._conforming_parser()
        columns = {}
        if self.time and self.time in table:
            clock = table.get(self.clock)
            columns[self.time] = as_times(table[self.time], self.time_kind, clock, parser)
        for name in (self.group, self.entity, self.site):
            if not name or name not in table:
                continue
            if self.timeline and self.timeline.exact_entities and name == self.entity:
                columns[name] = as_keys(table[name], parser)
                continue
            values = table[name]
            if self.names_replicates and name == self.group:
                values = values.astype("str").map(without_replicate, na_action="ignore")
            columns[name] = as_categories(values, Column(CATEGORY, parse.TEXT), parser)
        return columns

    def amounts(self, rows: pd.DataFrame) -> Array:
        """Return what each row is worth: the training median if missing, and never below 0."""
        assert self.amount is not None
        median = self.columns[self.amount].median
        return rows[self.amount].fillna(median or 0.0).clip(lower=0).to_numpy()

    def class_codes(self, labels: pd.Series) -> pd.Series:
        """Return each label's class index, or raise for a label that training never had."""
        normalise = self.reading.fold
        code_of_label = {
            normalise(label): self.classes.index(name) for label, name in self.labels.items()
        }
        positions, distinct = pd.factorize(labels)
        # In Python, two labels may differ only in their letter case.
        by_label = [
            self.classes.index(self.labels[label])
            if label in self.labels
            else code_of_label.get(normalise(label), -1)
            for label in distinct
        ]
        codes = np.array([*by_label, -1])[positions]
        is_unknown = codes < 0
        if is_unknown.any():
            raise RarefoldError(
                f"Row {labels.index[is_unknown][0]} has the label {labels[is_unknown].iloc[0]!r}, "
                f"which the model has never seen. Its labels are {listing(self.labels, 20)}."
            )
        return pd.Series(codes, dtype=np.int64)
