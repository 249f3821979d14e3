"""A training table with typed columns and known roles, and how a DataFrame becomes one."""

import re
from dataclasses import dataclass, field, replace
from typing import Any

import pandas as pd

from rarefold._core.errors import RarefoldError, listing
from rarefold._core.numerics import evenly, is_number, without_columns
from rarefold.schema.channels import MIN_CHANNELS, named_alike
from rarefold.schema.column import NUMBER, Column
from rarefold.schema.conform import as_numbers
from rarefold.schema.data_keys import ReadingKeys, RoleKeys, keys_of
from rarefold.schema.parsing import parse
from rarefold.schema.parsing.calendar import UTC_COLUMNS, in_utc
from rarefold.schema.parsing.cells import Cells
from rarefold.schema.parsing.numbers import find_limit_flags, frame_with_flags
from rarefold.schema.parsing.options import GAPS, NUMBER_GAPS, UNIT, Reading
from rarefold.schema.parsing.parse import Parser

# Parsing is slow, so it is tried only if a subsample of this many rows has digits in it.
SUBSAMPLE_ROWS = 200
# A number or a date is no longer than this, even with a weekday and a zone.
LONGEST_DATE = 45
# Whole numbers in a text column are codes only if each has this many rows on average. With fewer,
# a model could learn little about each code, and the column is more likely a measurement.
MIN_ROWS_PER_CODE = 3
# Up to this many levels are one-hot encoded, so a count that is mistaken for codes loses little.
FEW_CODES = 20
_WORD_START = re.compile(r"(?<=[a-z])(?=[A-Z])|[\W_]")
_MEASUREMENT_NAME = re.compile(
    r"(?i)^(n|num|number of) |\b(age|amount|count|cost|days|distance|dose|duration|height|hours"
    r"|income|length|mass|minutes|months|pressure|price|pulse|quantity|rate|score|seconds|speed"
    r"|temperature|total|visits|weight|width|years?)$"
)


@dataclass
class Roles(RoleKeys):
    """What the columns and the labels of a training table are for. See `RoleKeys`."""

    @property
    def dropped_subjects(self) -> list[str]:
        """The dropped columns, any of which may name a patient, unless a key says whose rows are.

        They are read as text, and are never features.
        """
        return [] if self.group or self.entity else list(self.drop)

    def spelled_as(self, names: list[str], reading: Reading) -> "Roles":
        """Return a copy in which each column is spelled as in `names`, the table's columns.

        Raise an error if a column does not exist, or has two roles that exclude each other.
        """
        changes: dict[str, Any] = {}
        for key, info, default in keys_of(RoleKeys):
            value = getattr(self, key)
            if info.is_column and isinstance(default, list):
                changes[key] = [reading.require(f"data.{key}", name, names) for name in value]
            elif info.is_column and value is not None:
                changes[key] = reading.require(f"data.{key}", value, names)
        # Only the files that are scored need have the id.
        roles = replace(self, **changes, id=self.id and (reading.find(self.id, names) or self.id))
        if roles.entity and roles.entity == roles.group:
            raise RarefoldError(
                f"{roles.entity!r} is both data.entity and data.group. Leave data.group out. To "
                "keep each entity on one side of the split, set split.method to grouped."
            )
        named = (roles.target, roles.group, roles.time, roles.entity, roles.site, roles.follow_up)
        exclusive = [name for name in named if name]
        twice = [name for name in exclusive if [*exclusive, *roles.drop].count(name) > 1]
        if twice:
            raise RarefoldError(
                f"{twice[0]!r} can be only one of data.target, data.group, data.entity, data.time, "
                "data.site, data.follow_up and data.drop."
            )
        if roles.id and roles.id in [roles.target, *roles.keep, *roles.text]:
            raise RarefoldError(f"{roles.id!r} is data.id, so the model cannot also use it.")
        return roles


@dataclass
class Source:
    """A training table with typed columns, and the settings that it was read with.

    Attributes
    ----------
    unlabelled : int
        How many rows were left out of `table` because they have no label.
    sentinel_counts : dict
        For each column, how many cells held a sentinel value.
    is_file : bool
        Whether it was read from a file, and is not the user's own DataFrame.
    weights : Series, optional
        If `table` is only a large one's pilot, the rows that each stands for, by row number.
    """

    table: pd.DataFrame
    roles: Roles  # spelled as the table spells them
    reading: Reading
    unlabelled: int = 0
    sentinel_counts: dict[str, int] = field(default_factory=dict)
    is_file: bool = False
    weights: pd.Series | None = None


def settings_of(data: Any) -> tuple[Reading, Roles]:
    """Split the `data` section of the parameters into the reading settings and the roles."""
    reading = {key: getattr(data, key) for key, _, _ in keys_of(ReadingKeys)}
    roles = {key: getattr(data, key) for key, _, _ in keys_of(RoleKeys)}
    return Reading(**reading), Roles(**roles)


def frame_source(frame: pd.DataFrame, reading: Reading, roles: Roles) -> Source:
    """Return a DataFrame as a training table.

    Columns keep their types, except that text which holds only measurements or only dates is
    converted. Text that holds repeated whole numbers stays text, and so becomes a category.
    """
    names = [str(name) for name in frame.columns]
    if len(set(names)) < len(names):
        repeated = dict.fromkeys(name for name in names if names.count(name) > 1)
        raise RarefoldError(f"The table has repeated names: {listing(repeated)}. Keep one each.")
    roles = roles.spelled_as(names, reading)
    for name in reading.sentinels.keys() - {"*"}:
        reading.require("data.sentinels", name, names)
    declared_text = {
        roles.group,
        roles.entity,
        roles.site,
        roles.id,
        *roles.text,
        *roles.dropped_subjects,
    }
    declared_text.update(reading.categorical_columns(names))
    parser = Parser(replace(reading, unit=frame.attrs.get(UNIT)), roles)
    frame = in_utc(frame, frame.attrs.get(UTC_COLUMNS, ()))
    unread = [name for name in roles.drop if name not in roles.dropped_subjects]
    table = without_columns(frame.set_axis(names, axis=1), unread)
    table = frame_with_flags(table, _limits_in(table, declared_text, reading))
    codes = _columns_of_codes(table, roles, reading)
    for name, dtype in table.dtypes.items():
        if name in declared_text:
            values = table[name].astype("str") if name in roles.drop else table[name]
            table[name] = values.astype("category")
        elif name in codes:
            continue
        elif is_number(dtype) and reading.sentinels:
            table[name] = as_numbers(table[name], Column(NUMBER, parse.NUMBER), parser).array
        elif dtype.kind == "M":
            table[name] = parser.dates_of(table[name]).array
        elif dtype.kind in "OU" and not isinstance(dtype, pd.CategoricalDtype):
            table[name] = _infer_type(table[name], parser).array
    if roles.time:
        table[roles.time] = parser.as_dates_if_compact(table[roles.time]).array
    return Source(table, roles, parser.reading)


def _columns_of_codes(table: pd.DataFrame, roles: Roles, reading: Reading) -> set[str]:
    """Return the text columns that hold repeated whole numbers, such as a machine's number.

    Text with a fraction, a sign or a word such as "?" is a measurement that pandas could not
    convert. So is a channel of a spectrum, or a column that is named like a measurement.
    """
    channels = named_alike(table.columns)
    measurements = {roles.target, roles.time, roles.live_time, roles.follow_up}
    measurements.update(channels if len(channels) >= MIN_CHANNELS else ())
    # If every column is text, that type was not chosen and says little about any one of them.
    types_were_chosen = any(map(is_number, table.dtypes))
    codes = set()
    for name, values in table.items():
        if name in measurements or pd.api.types.infer_dtype(values, skipna=True) != "string":
            continue
        if _MEASUREMENT_NAME.search(_WORD_START.sub(" ", name)) or reading.sentinels_of(name):
            continue
        cells = values.dropna().astype("str").str.strip()
        cells = cells[cells != ""]
        distinct = pd.Series(cells.unique(), dtype="str")
        if not distinct.str.fullmatch(r"\d+(?:\.0)?").all():
            continue
        is_flag = distinct.str.removesuffix(".0").isin(["0", "1"]).all()
        is_repeated = len(cells) >= MIN_ROWS_PER_CODE * len(distinct)
        if is_repeated and not is_flag and (types_were_chosen or len(distinct) <= FEW_CODES):
            codes.add(name)
    return codes


def _limits_in(
    table: pd.DataFrame, declared_text: set[Any], reading: Reading
) -> list[tuple[str, str]]:
    """Return (column, suffix) for each flag that values such as "<0.5" in a DataFrame need."""
    missing_words = reading.gap_words(GAPS + NUMBER_GAPS)
    limits = []
    for name, dtype in table.dtypes.items():
        if dtype.kind in "OU" and dtype != "category" and name not in declared_text:
            limits += find_limit_flags(Cells.from_text(table[name]), [name], missing_words)
    return [(name, suffix) for name, suffix in limits if name + suffix not in table]


def _infer_type(values: pd.Series, parser: Parser) -> pd.Series:
    """Convert a column of text or objects to numbers, durations or dates, or return it as text."""
    content = pd.api.types.infer_dtype(values, skipna=True)
    if content in ("integer", "floating", "mixed-integer-float", "decimal") or values.isna().all():
        return as_numbers(values, Column(NUMBER, parse.NUMBER), parser)
    if content == "timedelta":
        return pd.to_timedelta(values)
    text = values.astype("str")
    present = text.dropna()
    subsample = present.iloc[evenly(len(present), SUBSAMPLE_ROWS)]
    could_convert = subsample.str.contains(r"\d") & (subsample.str.len() <= LONGEST_DATE)
    # A leading zero shows a code, such as a postcode.
    if not could_convert.any() or present.str.fullmatch(r"0\d+").any():
        return text
    parsed = parser.parse_text(text, None)
    return text if isinstance(parsed.dtype, pd.CategoricalDtype) else parsed
