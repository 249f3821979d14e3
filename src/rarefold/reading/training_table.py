"""Reading a training table from a file, with the role of each column."""

from dataclasses import replace
from pathlib import Path

from rarefold._core.errors import RarefoldError
from rarefold.reading.any_file import read_cells
from rarefold.reading.read import with_kinds
from rarefold.reading.spectra import holds_spectra
from rarefold.schema.parsing import parse
from rarefold.schema.parsing.options import Reading
from rarefold.schema.parsing.parse import Parser
from rarefold.schema.source import Roles, Source


def read_source(path: Path, reading: Reading, roles: Roles) -> Source:
    """Read a training table or a folder of spectra, and leave out the rows that have no label.

    Such rows are kept if they are part of an entity's history. The target, group, entity and id
    columns are read as text, unless `roles.cut` makes the target numeric.
    """
    cells = read_cells(path, reading)
    has_labels = reading.find(roles.target, cells.names) and not reading.find(
        roles.target, roles.drop
    )
    if roles.events and has_labels:
        raise RarefoldError(
            f"data.events takes the place of a label column, and the table has {roles.target!r}, "
            "which data.target names. Keep one, or list that column under data.drop."
        )
    if roles.events:
        roles = replace(roles, target=None)
    if roles.background and reading.find(roles.target, cells.names) is None:
        roles = replace(roles, target=None)
    if (
        roles.target
        and path.is_dir()
        and holds_spectra(path, reading)
        and reading.find(roles.target, cells.names) is None
    ):
        raise RarefoldError(
            f"The spectra in {path} have no {roles.target!r}. Put each class in a subfolder, add a "
            "labels.csv and name its column with --target, or say that all are --background."
        )
    roles = roles.spelled_as(cells.names, reading)
    text = [
        *filter(None, (roles.target, roles.group, roles.entity, roles.site, roles.id)),
        *roles.text,
    ]
    cells, kinds = with_kinds(cells, reading, text, roles.drop)
    if roles.time and kinds[roles.time] is None:
        kinds[roles.time] = parse.MEASURE
    if (roles.cut or roles.value) and roles.target:
        kinds[roles.target] = parse.NUMBER
    parser = Parser(reading)
    table = parser.parse(cells, kinds)
    labelled = table[table[roles.target].notna()] if roles.target and not roles.entity else table
    unlabelled = len(table) - len(labelled)
    return Source(labelled, roles, parser.reading, unlabelled, parser.sentinel_counts)
