"""How a file was read, and what in it would spoil a result."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from scipy.stats import hypergeom

from rarefold.errors import listing
from rarefold.recipe.encode import Encoder
from rarefold.recipe.splits import row_hashes
from rarefold.sampling.neighbourhood import DANGER, NOISE, SAFE, difficulty, intrinsic_dimension
from rarefold.tables.columns import Array, evenly
from rarefold.tables.parse import NUMBER, TEXT
from rarefold.tables.roles import Source, is_identifier, kind_of
from rarefold.tables.schema import Schema

FORMAT = 1
SURVEY_ROWS = 20_000
JUDGED_ROWS = 2_000
GIVES_AWAY = 0.995
FEW_RARE_ROWS = 20
Finding = tuple[str, list[str], str]


def profile(source: Source, schema: Schema | None) -> dict[str, Any]:
    """A JSON-ready description. Without a schema, nothing about classes."""
    table = source.table
    survey = table.iloc[evenly(len(table), SURVEY_ROWS)]
    found: dict[str, Any] = {
        "format": FORMAT,
        "rows": len(table) + source.unlabelled,
        "unlabelled_rows": source.unlabelled,
        "columns": [
            {
                "name": name,
                "type": kind_of(column),
                "missing": int(column.isna().sum()),
                "sentinels": source.sentinel_counts.get(str(name), 0),
            }
            for name, column in table.items()
        ],
    }
    plain = [name for name in table if name not in (source.roles.target, source.roles.group)]
    findings = list(_about_columns(table[plain], survey[plain], schema))
    if source.unlabelled:
        findings.append(
            ("unlabelled", [], f"{source.unlabelled:,} row(s) have no label and are set aside.")
        )
    compared = list(schema.features) if schema else plain
    if repeats := int(pd.Series(row_hashes(table[compared])).duplicated().sum()):
        text = f"{repeats:,} row(s) repeat another. Copies are kept on one side of every split."
        findings.append(("repeated_rows", [], text))
    if schema:
        rows = schema.conform(table)
        codes = rows.pop(schema.target).to_numpy()
        counts = np.bincount(codes, minlength=len(schema.classes))
        found["target"] = schema.target
        found["classes"] = dict(zip(schema.classes, counts.tolist(), strict=True))
        found["rare_classes"] = _rare_rows(rows[list(schema.features)], codes, schema)
        findings += _about_classes(rows[list(schema.features)], codes, schema)
    found["warnings"] = [
        {"kind": kind, "columns": names, "message": text} for kind, names, text in findings
    ]
    return found


def _grouped(kind: str, names: list[str], text: str) -> Iterator[Finding]:
    if names:
        yield kind, names, f"{text}: {listing(names)}."


def _about_columns(
    table: pd.DataFrame, survey: pd.DataFrame, schema: Schema | None
) -> Iterator[Finding]:
    empty = [name for name, column in table.items() if column.isna().all()]
    constant = [
        name for name in table if survey[name].nunique() <= 1 and table[name].nunique() == 1
    ]
    yield from _grouped("empty", empty, "Empty columns, which tell nothing")
    yield from _grouped("constant", constant, "Constant columns, which tell nothing")
    identifiers = [name for name, column in survey.items() if is_identifier(column)]
    text = "Columns that look like identifiers are left out, unless listed under data.keep"
    yield from _grouped("identifier", identifiers, text)
    used = [
        name for name in table if (name in schema.features if schema else name not in identifiers)
    ]
    numbers = [name for name in used if kind_of(table[name]) == NUMBER]
    counters = [
        name for name in numbers if len(table) >= 20 and (table[name].diff()[1:] == 1).all()
    ]
    text = "Columns that count the rows like an identifier, and may belong under data.drop"
    yield from _grouped("identifier", counters, text)
    dates = [
        name for name in table if table[name].dtype.kind == "M" and schema and name != schema.time
    ]
    yield from _grouped(
        "dates", dates, "Dates are left out; to split by time, set data.time to one of"
    )
    piles: dict[float, list[str]] = {}
    for name in numbers:
        if (value := _piled_value(survey[name])) is not None:
            piles.setdefault(value, []).append(name)
    for value, names in sorted(piles.items(), key=lambda pile: -len(pile[1]))[:5]:
        text = (
            f"{value:g} is so common that it may mean 'no signal'; if so, declare it under "
            "data.sentinels"
        )
        yield from _grouped("sentinel", names, text)


def _piled_value(column: pd.Series) -> float | None:
    """A value at the edge of the range, or zero, that is far more common than those beside it."""
    values, counts = np.unique(column.dropna().to_numpy(), return_counts=True)
    if len(values) <= 10:
        return None
    for slot in dict.fromkeys([0, len(values) - 1, *np.flatnonzero(values == 0)]):
        beside = np.delete(counts, slot)[max(0, slot - 2) : slot + 2].max()
        if counts[slot] >= max(5 * beside, 10, 0.02 * counts.sum()):
            return float(values[slot])
    return None


def _rare_codes(codes: Array) -> list[int]:
    counts = np.bincount(codes)
    return [1] if len(counts) == 2 else [c for c in range(len(counts)) if c != counts.argmax()]


def _about_classes(rows: pd.DataFrame, codes: Array, schema: Schema) -> Iterator[Finding]:
    counts = np.bincount(codes)
    few = [f"{schema.classes[code]} ({n})" for code, n in enumerate(counts) if n < FEW_RARE_ROWS]
    if few:
        yield "few_rare_rows", [], f"Too few rows for a result that can be trusted: {listing(few)}."
    each = [np.flatnonzero(codes == code) for code in range(len(counts))]
    chosen = np.concatenate([one[evenly(len(one), SURVEY_ROWS // len(each))] for one in each])
    rows, codes = rows.iloc[chosen], codes[chosen]
    telling = [
        name for name, kind in schema.features.items() if _gives_away(rows[name], codes, kind)
    ]
    yield from _grouped(
        "leak",
        telling,
        "Columns that alone give the label away; drop any that is known only afterwards",
    )
    gaps, uneven = rows.isna().to_numpy(), np.zeros(rows.shape[1], dtype=bool)
    tests = max(1, gaps.any(axis=0).sum()) * len(rare := _rare_codes(codes))
    for code in rare:
        inside = gaps[codes == code].sum(axis=0)
        everywhere = gaps.sum(axis=0)
        size = (codes == code).sum()
        law = hypergeom(len(codes), everywhere, size)
        unlikely = 2 * np.minimum(law.cdf(inside), law.sf(inside - 1)) < 0.01 / tests
        uneven |= unlikely & (np.abs(inside / size - gaps[codes != code].mean(axis=0)) > 0.05)
    text = "Gaps depend on the class, so check that they will arise the same way in use"
    yield from _grouped("class_dependent_gaps", list(rows.columns[uneven]), text)


def _gives_away(column: pd.Series, codes: Array, kind: str) -> bool:
    """Whether the column's gaps, its values or their order tell nearly every row's class."""
    size = codes.max() + 1
    if np.bincount(codes).min() < 5:
        return False
    ranks = column.rank(na_option="top").to_numpy() if kind != TEXT else None
    views = [column.isna().to_numpy(int), pd.factorize(column)[0] + 1]
    for values in (view for view in views if view.max() <= len(codes) / 10):
        table = np.zeros((values.max() + 1, size))
        np.add.at(table, (values, codes), 1)
        if (table / table.sum(axis=0)).max(axis=1).sum() / size >= GIVES_AWAY - 0.01:
            return True
    if ranks is None or size > 2:
        return False
    area = (ranks[codes == 1].mean() - (codes.sum() + 1) / 2) / (codes == 0).sum()
    return bool(max(area, 1 - area) >= GIVES_AWAY)


def _rare_rows(rows: pd.DataFrame, codes: Array, schema: Schema) -> dict[str, Any]:
    """For each rare class, how its rows lie among their neighbours, and its dimension."""
    # An even survey keeps the classes' proportions, on which the neighbours depend.
    chosen = evenly(len(rows), max(SURVEY_ROWS, 5_000_000 // rows.shape[1]))
    rows, codes = rows.iloc[chosen].replace([np.inf, -np.inf], np.nan), codes[chosen]
    filled = rows.fillna(rows.median(numeric_only=True))
    if not (rows.nunique() > 1).any():
        return {}
    matrix, found = Encoder().fit_transform(filled), {}
    for code in _rare_codes(codes):
        members = np.flatnonzero(codes == code)
        if not len(members := members[evenly(len(members), JUDGED_ROWS)]):
            continue
        kinds = difficulty(matrix, codes, members)
        found[schema.classes[code]] = {
            **{kind: int((kinds == kind).sum()) for kind in (SAFE, DANGER, NOISE)},
            "intrinsic_dimension": intrinsic_dimension(matrix[members]),
            "rows": dict(zip(map(str, rows.index[members]), kinds.tolist(), strict=True)),
        }
    return found
