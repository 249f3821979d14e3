"""Finding the columns that a model needs among those of a later table."""

from typing import Any

from rarefold._core.errors import RarefoldError, counted, listing
from rarefold.schema.parsing.options import Reading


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
        raise RarefoldError(
            f"{source} is missing {counted(len(absent), 'column')} that the model needs: "
            f"{listing(absent, 20)}. Add them; their cells may be empty. If the names are in "
            "another row or in none, say so with --header."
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
