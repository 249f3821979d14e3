"""Working out a table's schema: its label, its rare class, and the columns worth using."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import pandas as pd

from rarefold.errors import RarefoldError, listing
from rarefold.tables.columns import is_number, unused_name
from rarefold.tables.dates import are_clock_times
from rarefold.tables.options import Reading
from rarefold.tables.parse import DATE, NUMBER, TEXT, Parser
from rarefold.tables.read import declared_kinds
from rarefold.tables.schema import Schema
from rarefold.tables.sources import read_cells

MAX_CLASSES = 100
MIN_CHANNELS = 20
_ID_NAME = re.compile(r"(?i:(^|[\W_])(id|key|index|row|serial)$|^id[\W_]|^unnamed)|[a-z]I[dD]$")


@dataclass
class Roles:
    """Each field is the `data.*` key of the same name in `params.yaml`."""

    target: str | None = None
    positive: list[str] = field(default_factory=list)
    drop: list[str] = field(default_factory=list)
    keep: list[str] = field(default_factory=list)
    group: str | None = None
    time: str | None = None
    spectrum: bool | None = None


@dataclass
class Source:
    """A file as it was read: typed columns, without the rows that have no label."""

    table: pd.DataFrame
    roles: Roles  # spelled as the file spells them
    reading: Reading
    unlabelled: int
    sentinel_counts: dict[str, int]


def read_source(path: Path, reading: Reading, roles: Roles) -> Source:
    cells = read_cells(path, reading)

    def one(key: str) -> str | None:
        name = getattr(roles, key)
        return None if name is None else reading.require(f"data.{key}", name, cells.names)

    def several(key: str) -> list[str]:
        return [reading.require(f"data.{key}", name, cells.names) for name in getattr(roles, key)]

    found = Roles(
        one("target"), roles.positive, several("drop"), several("keep"),
        one("group"), one("time"), roles.spectrum,
    )  # fmt: skip
    special = [name for name in (found.target, found.group, found.time) if name]
    if twice := [name for name in special if [*special, *found.drop].count(name) > 1]:
        raise RarefoldError(
            f"{twice[0]!r} can be only one of data.target, data.group, data.time and data.drop."
        )
    text = [name for name in (found.target, found.group) if name]
    parser = Parser(reading)
    table = parser.parse(cells, declared_kinds(cells, reading, text, found.drop))
    labelled = table[table[found.target].notna()] if found.target else table
    unlabelled = len(table) - len(labelled)
    return Source(labelled, found, parser.reading, unlabelled, parser.sentinel_counts)


def kind_of(column: pd.Series) -> str:
    return NUMBER if is_number(column.dtype) else DATE if column.dtype.kind == "M" else TEXT


def is_identifier(column: pd.Series) -> bool:
    """Text, or whole numbers with a name like 'id', that differs in nearly every row."""
    kind, present = kind_of(column), column.dropna()
    if len(present) < 20 or kind == DATE:
        return False
    if kind == NUMBER and not (_ID_NAME.search(str(column.name)) and (present % 1 == 0).all()):
        return False
    return bool(present.nunique() > 0.9 * len(present))


def choose_features(
    table: pd.DataFrame, keep: Sequence[str]
) -> tuple[dict[str, str], dict[str, str]]:
    """The usable columns with their kinds, and the others with the reason."""
    features, left_out = {}, {}
    for name, column in table.items():
        if kind_of(column) == DATE:
            left_out[name] = "it holds dates; name it as data.time to split by time"
        elif name not in keep and is_identifier(column):
            left_out[name] = "it looks like an identifier; list it under data.keep to use it"
        else:
            features[name] = kind_of(column)
    if not features:
        raise RarefoldError("No column is left to predict from, besides dates and identifiers.")
    return features, left_out


def infer_schema(source: Source) -> Schema:
    table, roles = source.table, source.roles
    if roles.target is None:
        raise RarefoldError("Set data.target to the column that holds the label.")
    classes, labels = _classes(table[roles.target], roles.positive, source.reading)
    time_kind, clock = _time(table, roles.time) if roles.time else (None, None)
    special = [name for name in (roles.target, roles.group, roles.time, clock) if name]
    features, left_out = choose_features(table.drop(columns=special), roles.keep)
    left_out |= dict.fromkeys(roles.drop, "it is listed under data.drop")
    spectrum = _is_spectrum(table, features) if roles.spectrum is None else roles.spectrum
    return Schema(
        features, roles.target, classes, labels, roles.group, roles.time, time_kind, clock,
        spectrum, left_out, source.reading,
    )  # fmt: skip


def _classes(
    column: pd.Series, positive: Sequence[str], reading: Reading
) -> tuple[list[str], dict[str, str]]:
    counts = column.value_counts().loc[lambda found: found > 0]
    names = sorted(counts.index)
    if len(names) < 2:
        held = f"a single class, {names[0]!r}" if names else "no labels"
        raise RarefoldError(f"The target {column.name!r} has {held}. It needs two or more classes.")
    rare = sorted({reading.require("data.positive", one, names, "label") for one in positive})
    if not rare and len(names) > MAX_CLASSES:
        raise RarefoldError(
            f"The target {column.name!r} has {len(names):,} different values, and the limit is "
            f"{MAX_CLASSES} classes. Name a column of classes, or set data.positive."
        )
    if not rare and len(names) > 2:
        return names, {name: name for name in names}
    rare = rare or [min(reversed(names), key=counts.get)]
    rest = [name for name in names if name not in rare]
    if not rest:
        raise RarefoldError(f"data.positive names every label ({listing(names)}). Leave one out.")
    yes = " or ".join(rare) if len(rare) <= 4 else unused_name("rare", names)
    no = rest[0] if len(rest) == 1 else unused_name("other", rare)
    return [no, yes], {name: yes if name in rare else no for name in names}


def _time(table: pd.DataFrame, name: str) -> tuple[str, str | None]:
    """The kind of the time column, and the time-of-day column that completes it."""
    times = table[name]
    if (kind := kind_of(times)) == TEXT:
        raise RarefoldError(
            f"data.time names {name!r}, which holds neither dates nor numbers: "
            f"{listing(times[:3])}."
        )
    if times.isna().any():
        row = times.index[times.isna()][0]
        raise RarefoldError(f"Row {row} has no {name!r}. With data.time, every row needs a time.")
    if kind == NUMBER or (times != times.dt.normalize()).any():
        return kind, None
    text = table.select_dtypes("category")
    clocks = [one for one in text if are_clock_times(pd.Series(text[one].cat.categories))]
    return kind, clocks[0] if len(clocks) == 1 else None


def _is_spectrum(table: pd.DataFrame, features: dict[str, str]) -> bool:
    """Many numeric columns, each much like its neighbour."""
    if len(features) < MIN_CHANNELS or TEXT in features.values():
        return False
    rows = table[list(features)].iloc[:: max(1, len(table) // 500)]
    curve = rows.mean().dropna()
    numbered = len({re.sub(r"[\d.,]+", "0", name) for name in features}) == 1
    return bool(numbered and curve.std() > 0 and curve.rank().autocorr() > 0.9)
