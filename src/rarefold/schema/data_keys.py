"""The one definition of the keys in the `data` section of `params.yaml`.

`Roles`, `Reading`, the validation of `params.yaml` and the command line's flags are all derived
from the two classes here. To add a key, add a field at the end of one of them, and describe it in
`project/template/params.yaml`. The command line imports this module, so it imports no library.
"""

# ruff: noqa: RUF009 (the calls in the defaults return dataclass fields)
from collections.abc import Iterator
from dataclasses import dataclass, field, fields
from typing import Any


@dataclass(frozen=True)
class KeyInfo:
    """What a key's type and default do not say about it."""

    # The help of the flag with the key's name, and the placeholder for its value. A key without
    # help has no flag.
    help: str = ""
    metavar: str | None = None
    # The value is a name, which YAML may have read as a number. Lists always hold names.
    is_name: bool = False
    # The value names one or more columns, which the training table must have.
    is_column: bool = False
    # Commands that read a later file (predict, evaluate and update) have the flag too.
    per_file: bool = False
    # The key has no meaning for a DataFrame, so `RareClassifier` refuses it.
    files_only: bool = False


def _key(default: Any, help: str = "", metavar: str | None = None, **info: bool) -> Any:
    """Return the dataclass field for one key in the `data` section of `params.yaml`.

    A `default` of `list` or `dict` gives each instance a new, empty one. `help` and `metavar`
    describe the key's command-line flag, and without `help` there is no flag. `info` sets the other
    attributes of the `KeyInfo` that is kept in the field's metadata, such as `is_column`.
    """
    metadata = {"info": KeyInfo(help, metavar, **info)}
    if callable(default):
        return field(default_factory=default, metadata=metadata)
    return field(default=default, metadata=metadata)


def _column(default: Any, help: str = "") -> Any:
    """Return the field of a key that names one or more columns of the training table."""
    return _key(default, help, "COL", is_name=True, is_column=True)


@dataclass
class RoleKeys:
    """The keys that say what the columns and the labels are for."""

    target: str | None = _column(None, "the column that holds the label")
    positive: list[str] = _key(list, "a label of the rare class", "LABEL")
    drop: list[str] = _column(list, "a column not to use")
    keep: list[str] = _column(list, "a column to use, although it was questioned")
    group: str | None = _column(None, "rows that share it are never split up")
    time: str | None = _column(None, "test on the latest rows")
    spectrum: bool | str | None = _key(None)
    # Only the files that are scored need have this column.
    id: str | None = _key(None, "a column to copy into the predictions", "COL", is_name=True)
    text: list[str] = _column(list, "a column to read as language")
    cut: str | None = _key(
        None, "the rare values of a numeric target: '>150000' or 'top 5%'", "CUT"
    )
    value: bool = _key(False, "predict a numeric target's value, as well as its cut")
    live_time: str | None = _column(None)
    background: bool = _key(False, "every spectrum is background")
    entity: str | None = _column(None, "the card, machine or patient whose rows form a series")
    horizon: str | None = _key(
        None, "warn this long before an event, as in 7D", "TIME", is_name=True
    )
    label_delay: str | None = _key(None, "how long a label takes to be known", "TIME", is_name=True)
    events: str | None = _key(
        None, "a log of entity and time, in place of a label column", "FILE", files_only=True
    )
    amount: str | None = _column(None, "what each row is worth, for its expected loss")
    site: str | None = _column(None, "the hospital or plant; each is left out in turn")
    follow_up: str | None = _column(None, "the time to the event or to censoring, with --horizon")
    complete_log: bool = _key(
        False, "the log of events misses none, although it was questioned", files_only=True
    )
    exact_entities: bool = _key(True)
    exposure: str | None = _column(None, "the time or size to which a value is proportional")
    max_rows: int = _key(
        200_000, "above this, common rows are sampled, with weights", "N", files_only=True
    )
    every: str | None = _key(
        None,
        "the table is a register: give it rows this often",
        "TIME",
        is_name=True,
        files_only=True,
    )
    since: str | None = _key(
        None,
        "the date on which a register's entity starts",
        "COL",
        is_name=True,
        is_column=True,
        files_only=True,
    )


@dataclass
class ReadingKeys:
    """The keys that say how a file's cells become values."""

    sheet: str | None = _key(
        None, "the sheet of a workbook", is_name=True, per_file=True, files_only=True
    )
    encoding: str | None = _key(None, "such as cp1250", per_file=True, files_only=True)
    separator: str | None = _key(
        None, "one character, tab or space", "CHAR", per_file=True, files_only=True
    )
    decimal: str | None = _key(None, "the decimal mark: . or ,", "MARK", per_file=True)
    dayfirst: bool | None = _key(None, "whether 03/04 is 3 April", "true|false", per_file=True)
    missing: list[str] = _key(list, "a word that means a missing value", "WORD", per_file=True)
    categorical: list[str] = _key(list, "a column of codes", "COL")
    sentinels: Any = _key(dict, "a value that means no signal", "COL=NUMBER", per_file=True)
    keep_case: bool = _key(False, "tell names and labels apart by letter case")
    spectra_in_columns: bool = _key(False, "the first column is an axis", files_only=True)
    header: int | str | None = _key(
        None, "the number of the row of names, or none", "ROW", per_file=True, files_only=True
    )
    skip: Any = _key(
        list,
        "a row to leave out: its number, -1 for the last, or its first cell",
        "ROW",
        per_file=True,
        files_only=True,
    )
    quotes: bool | None = _key(
        None, 'false: a " is plain text', "true|false", per_file=True, files_only=True
    )
    not_missing: list[str] = _key(list, "a real value, such as NA or -999", "[COL=]WORD")
    trace: list[str] = _key(
        list, "which of a file's spectra to read, or *", "NAME", per_file=True, files_only=True
    )
    blank_means_no: list[str] = _key(
        list, "a column, such as the label, in which a blank is 'no'", "COL", files_only=True
    )
    timezone: str | None = _key(None, "the zone of times that have none", "ZONE", per_file=True)
    latest_year: list[str] = _key(list, "the last that two digits can mean", "[COL=]YEAR")
    merge_case: list[str] = _key(list, "a column in which letter case means nothing", "COL")


def keys_of(*classes: type) -> Iterator[tuple[str, KeyInfo, Any]]:
    """Yield the name, the `KeyInfo` and the default value of each key of the given classes."""
    for keys in classes:
        defaults = keys()
        for key in fields(keys):
            yield key.name, key.metadata["info"], getattr(defaults, key.name)
