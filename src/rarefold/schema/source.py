"""A training table with typed columns and known roles, from a file or from a frame."""

import re
from dataclasses import dataclass, field, replace
from typing import Any

import pandas as pd

from rarefold._core.errors import RarefoldError, listing, warn
from rarefold._core.numerics import evenly, is_number, without_columns
from rarefold.schema.channels import MIN_CHANNELS, named_alike
from rarefold.schema.column import NUMBER, Column
from rarefold.schema.conform import as_numbers
from rarefold.schema.data_keys import ReadingKeys, RoleKeys, keys_of
from rarefold.schema.parsing import parse
from rarefold.schema.parsing.cells import Cells
from rarefold.schema.parsing.limits import found_limits, frame_with_flags
from rarefold.schema.parsing.options import GAPS, NUMBER_GAPS, Reading
from rarefold.schema.parsing.parse import Parser

SURVEY_ROWS = 200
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
    """Each field is the `data.*` key of the same name in `params.yaml`."""

    def spelled_as(self, names: list[str], reading: Reading) -> "Roles":
        """With each column spelled as the table spells it."""
        changes: dict[str, Any] = {}
        for key, info, default in keys_of(RoleKeys):
            value = getattr(self, key)
            if info.is_column and isinstance(default, list):
                changes[key] = [reading.require(f"data.{key}", name, names) for name in value]
            elif info.is_column and value is not None:
                changes[key] = reading.require(f"data.{key}", value, names)
        # Only the files that are scored need have the id.
        roles = replace(self, **changes, id=self.id and (reading.find(self.id, names) or self.id))
        special = [name for name in (roles.target, roles.group, roles.time) if name]
        if twice := [name for name in special if [*special, *roles.drop].count(name) > 1]:
            raise RarefoldError(
                f"{twice[0]!r} can be only one of data.target, data.group, data.time and data.drop."
            )
        if roles.id and roles.id in [roles.target, *roles.keep, *roles.text]:
            raise RarefoldError(f"{roles.id!r} is data.id, so the model cannot also use it.")
        return roles


@dataclass
class Source:
    """Typed columns, without the rows that have no label."""

    table: pd.DataFrame
    roles: Roles  # spelled as the table spells them
    reading: Reading
    unlabelled: int = 0
    sentinel_counts: dict[str, int] = field(default_factory=dict)


def settings_of(data: Any) -> tuple[Reading, Roles]:
    """The two halves of the `data` section."""
    reading = {key: getattr(data, key) for key, _, _ in keys_of(ReadingKeys)}
    roles = {key: getattr(data, key) for key, _, _ in keys_of(RoleKeys)}
    return Reading(**reading), Roles(**roles)


def frame_source(frame: pd.DataFrame, reading: Reading, roles: Roles) -> Source:
    """A frame keeps its types. Only text that is all numbers or all dates is read as such."""
    names = [str(name) for name in frame.columns]
    if len(set(names)) < len(names):
        repeated = dict.fromkeys(name for name in names if names.count(name) > 1)
        raise RarefoldError(f"The table has repeated names: {listing(repeated)}. Keep one each.")
    roles = roles.spelled_as(names, reading)
    for name in reading.sentinels.keys() - {"*"}:
        reading.require("data.sentinels", name, names)
    as_given = {roles.group, roles.id, *roles.text, *reading.categorical_columns(names)}
    parser, table = Parser(reading), without_columns(frame.set_axis(names, axis=1), roles.drop)
    table = frame_with_flags(table, _limits_in(table, as_given, reading))
    codes = _columns_of_codes(table, roles, reading)
    for name, dtype in table.dtypes.items():
        if name in as_given:
            table[name] = table[name].astype("category")
        elif name in codes:
            continue
        elif is_number(dtype) and reading.sentinels:
            table[name] = as_numbers(table[name], Column(NUMBER, parse.NUMBER), parser).array
        elif dtype.kind in "OU" and not isinstance(dtype, pd.CategoricalDtype):
            table[name] = _typed(table[name], parser).array
    return Source(table, roles, parser.reading)


def _columns_of_codes(table: pd.DataFrame, roles: Roles, reading: Reading) -> set[str]:
    """Return the text columns that hold repeated whole numbers, such as a machine's number.

    Text with a fraction, a sign or a word such as "?" is a measurement that pandas could not
    convert. So is a channel of a spectrum, or a column that is named like a measurement.
    """
    channels = named_alike(table.columns)
    measurements = {roles.target, roles.time, roles.live_time}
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


def _limits_in(table: pd.DataFrame, as_given: set[Any], reading: Reading) -> list[tuple[str, str]]:
    texts = [
        n
        for n, t in table.dtypes.items()
        if t.kind in "OU" and t != "category" and n not in as_given
    ]
    found = [
        limit
        for name in texts
        for limit in found_limits(
            Cells.from_text(table[name]), [name], reading.gap_words(GAPS + NUMBER_GAPS)
        )
    ]
    return [(name, suffix) for name, suffix in found if name + suffix not in table]


def _typed(values: pd.Series, parser: Parser) -> pd.Series:
    held = pd.api.types.infer_dtype(values, skipna=True)
    if held in ("integer", "floating", "mixed-integer-float", "decimal") or values.isna().all():
        return as_numbers(values, Column(NUMBER, parse.NUMBER), parser)
    if held == "timedelta":
        return pd.to_timedelta(values)
    text = values.astype("str")
    survey = (present := text.dropna()).iloc[evenly(len(present), SURVEY_ROWS)]
    short_with_digits = survey.str.contains(r"\d") & (survey.str.len() <= LONGEST_DATE)
    # A zero in front shows a code, such as a postcode.
    if not short_with_digits.any() or present.str.fullmatch(r"0\d+").any():
        return text
    try:
        parsed = parser.parse_text(text, None)
    except RarefoldError as error:
        warn(f"{values.name!r} is taken as text. To use it as numbers or dates: {error}")
        return text
    return text if isinstance(parsed.dtype, pd.CategoricalDtype) else parsed
