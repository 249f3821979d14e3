"""From a command's flags to the keys that they stand for."""

from argparse import Namespace
from typing import Any

from rarefold.schema.parsing.layout_keys import checked_header, checked_skip


def given_values(given: Namespace, *names: str) -> dict[str, Any]:
    values = {name: getattr(given, name) for name in names}
    return {name: value for name, value in values.items() if value is not None and value != []}


def reading_flags(given: Namespace) -> dict[str, Any]:
    layout = given_values(given, "header", "skip", "separator", "quotes")
    for key, checked in (("header", checked_header), ("skip", checked_skip)):
        layout |= {key: checked(layout[key])} if key in layout else {}
    return given_values(given, "decimal", "dayfirst", "sheet", "encoding") | layout


def data_keys(given: Namespace) -> dict[str, Any]:
    roles = ("target", "positive", "cut", "id", "text", "drop", "group", "time")
    keys = reading_flags(given) | given_values(
        given, *roles, "missing", "not_missing", "categorical"
    )
    keys |= {
        name: True
        for name in ("keep_case", "background", "spectra_in_columns")
        if getattr(given, name)
    }
    for column, value in given.sentinel:
        keys.setdefault("sentinels", {}).setdefault(column, []).append(value)
    return {f"data.{name}": value for name, value in keys.items()}
