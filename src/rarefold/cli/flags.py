"""Converting a command's parsed flags to the parameters that they stand for."""

from argparse import Namespace
from typing import Any

from rarefold.schema.data_keys import ReadingKeys, RoleKeys, keys_of
from rarefold.schema.parsing.layout_keys import checked_header, checked_skip


def given_values(given: Namespace, *names: str) -> dict[str, Any]:
    """Return the values of the named flags, without those that the user did not pass."""
    values = {name: getattr(given, name) for name in names}
    return {name: value for name, value in values.items() if value is not None and value != []}


def reading_flags(given: Namespace) -> dict[str, Any]:
    """Return the flags that say how this one file is read, as arguments of `Reading`."""
    names = [name for name, info, _ in keys_of(ReadingKeys) if info.per_file]
    flags = given_values(given, *(name for name in names if name != "sentinels"))
    for column, value in getattr(given, "sentinel", []):
        flags.setdefault("sentinels", {}).setdefault(column, []).append(value)
    for name, check in (("header", checked_header), ("skip", checked_skip)):
        if name in flags:
            flags[name] = check(flags[name])
    return flags


def data_keys(given: Namespace) -> dict[str, Any]:
    """Return the `data.*` keys that the flags of `init` or `inspect` set, by dotted name."""
    keys = reading_flags(given)
    for name, info, default in keys_of(RoleKeys, ReadingKeys):
        if not info.per_file and getattr(given, name, default) != default:
            keys[name] = getattr(given, name)
    return {f"data.{name}": value for name, value in keys.items()}
