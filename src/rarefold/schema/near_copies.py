"""Finding rows that are nearly copies of each other, which a split would put on both sides.

A row's twin is far more like it than its other neighbours are. Twins matter only if they share
their label more often than those neighbours do, since a model then gains by memorising rows.
"""

from typing import NamedTuple

import joblib
import numpy as np
import pandas as pd
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree
from scipy.special import ndtri
from scipy.stats import binom

from rarefold._core.numerics import Array, evenly, float_columns
from rarefold.schema.column import DATE, days_since_1970
from rarefold.schema.repeats import find_split_groups, number_copies, row_hashes
from rarefold.schema.replicates import clumps, reach_of_replicates
from rarefold.schema.schema import Schema

# These bound the time. Rare rows are subsampled last, since a twin that is left out is not found.
CHECKED_ROWS = 150
MOST_COLUMNS = 24
MOST_RARE_ROWS = 30_000
MOST_MAJORITY_ROWS = 5_000
# Unequal values count as no closer than this fraction of the rows, so that chance in one column
# cannot decide.
CLOSEST = 0.005
# A twin's likeness is this many times that of the row's 30th best match. The strict limit is tried
# first, since in a table of few columns the best match often reaches the loose one by chance.
# Each limit comes with the most that other neighbours may share the row's label. Where twins hardly
# stand out, only a label that ends abruptly beyond them shows that they are one case.
CONTRASTS = {1.8: 1.0, 1.4: 1.0, 1.15: 0.35}
ORDINARY_MATCH = 30
# Twins are reported if this fraction of the rare rows have one, of their own class in nearly every
# case, and if the sign test against their other neighbours is significant at this level.
MIN_FRACTION = 0.05
MIN_SAME_CLASS = 0.8
SIGNIFICANCE = 0.001
# A column is what tells twins apart if it differs in more pairs than may be chance matches.
DIFFERING_FRACTION = 0.25
# A column is a stamp, such as an export's date, if twins are half as far apart in it as any rows,
STAMP_DISTANCE = 0.5
# and at most this fraction of the columns are.
MOST_STAMPS = 0.5
# A row is joined to this many nearest rows, within this many times the twins' usual distance.
MOST_TWINS = 6
REACH = 2.5
# The reach is shortened until no chain of twins holds more than this fraction of the rows.
LARGEST_CHAIN = 0.04
# Twins that make up more than this fraction of the rare rows are the class itself, or a kind of it.
LARGEST_KIND = 0.1
# A file lists each case's rows together if this many rare rows, and this fraction of them, are
# followed by another, which differs in the median column by at most this much of the usual.
MIN_RUN_PAIRS = 20
MIN_RUN_FRACTION = 0.4
RUN_CONTRAST = 0.65
MIN_DISTINCT_FRACTION = 0.1
# Consecutive rows then join if they differ by less than this much of what any two rows do.
RUN_REACH = 0.85
# Noisy replicates are sought only with this many columns of this many values, since the rows of a
# grid lie in clumps anyway.
MIN_MEASURED, MIN_VALUES = 3, 20


class NearCopies(NamedTuple):
    """The fraction of rare rows with a twin, the columns in which twins differ, and some pairs."""

    fraction: float
    differing: list[str]
    pairs: tuple[Array, Array]


class Alike(NamedTuple):
    """The split groups with alike rows joined, any twins, and a clause on what was found."""

    units: Array
    twins: NearCopies | None = None
    found: str = ""


# The last table's result by its hash, since its findings and then its splits all ask for it.
_LAST: dict[str, Alike] = {}


def find_alike(rows: pd.DataFrame, codes: Array, units: Array, schema: Schema) -> Alike:
    """Join the split groups `units` that hold near-copies, runs or replicates of one case."""
    if schema.timeline or not codes.any():  # an entity's rows are alike, and split in time or whole
        return Alike(units)
    names = list(schema.columns)
    arrays = [row_hashes(rows[names]), codes.astype(np.int64), units.astype(np.int64)]
    key = joblib.hash([arrays, names, schema.time, schema.group])
    if (alike := _LAST.get(key)) is None:
        alike = _find_alike(rows, codes, units, schema)
        _LAST.clear()
        _LAST[key] = alike
    return alike._replace(units=alike.units.copy())


def join_near_copies(rows: pd.DataFrame, codes: Array, units: Array, schema: Schema) -> Array:
    """Return the split groups of `find_alike`."""
    return find_alike(rows, codes, units, schema).units


def _find_alike(rows: pd.DataFrame, codes: Array, units: Array, schema: Schema) -> Alike:
    twins, found = find_near_copies(rows, codes, units, schema), ""
    replicates = find_replicates(rows, codes, units, schema)
    if (runs := find_runs(rows, codes, units, schema)) is not None:
        units = find_split_groups(units, pd.Series(runs))
        found = "Consecutive rows are alike, as one case's would be"
    if twins:
        units = _join_twins(rows, codes, units, schema, twins)
        found = f"About {twins.fraction:.0%} of the rare rows have a near-copy"
    if replicates is not None:
        units = find_split_groups(units, pd.Series(replicates))
        found = found or "The rare rows lie in small clumps, as a case's replicates would"
    return Alike(units, twins, found)


def _checked_rows(codes: Array, schema: Schema) -> tuple[Array, Array]:
    """Return the positions of the rare rows and of the others among which matches are sought."""
    is_rare = np.isin(codes, schema.with_rare_classes(np.bincount(codes)).rare)
    rare = np.flatnonzero(is_rare)[evenly(is_rare.sum(), MOST_RARE_ROWS)]
    return rare, np.flatnonzero(~is_rare)[evenly((~is_rare).sum(), MOST_MAJORITY_ROWS)]


def find_replicates(rows: pd.DataFrame, codes: Array, units: Array, schema: Schema) -> Array | None:
    """Return a number for each clump of one class's rows, if rare rows have noisy replicates."""
    rare, majority = _checked_rows(codes, schema)
    chosen = np.concatenate([rare, majority])
    table = rows[_compared_columns(schema)]
    n_values = table.iloc[chosen].select_dtypes(np.float64).nunique()
    if len(chosen) <= 2 * ORDINARY_MATCH or (n_values >= MIN_VALUES).sum() < MIN_MEASURED:
        return None
    points, first = np.unique(_normal_scores(table.iloc[chosen], schema), axis=0, return_index=True)
    distinct = chosen[first]
    reach = reach_of_replicates(points, codes[distinct], units[distinct], first < len(rare))
    if reach is None:
        return None
    points, numbers = _normal_scores(table, schema, chosen), np.empty(len(rows), np.int64)
    for code in np.unique(codes):
        numbers[codes == code] = clumps(points[codes == code], reach) + code * len(rows)
    return numbers


def _normal_scores(table: pd.DataFrame, schema: Schema, among: Array | None = None) -> Array:
    """Return the columns, each made standard normal in the rows at `among`, or else in all."""
    columns = []
    for _, values in table.items():
        ranks = column_ranks(values, schema)
        usual = np.sort(ranks if among is None else ranks[among])
        n_below = usual.searchsorted(ranks) + usual.searchsorted(ranks, "right")
        columns.append(ndtri((n_below + 1) / (2 * len(usual) + 2)))
    return np.column_stack(columns)


def find_near_copies(
    rows: pd.DataFrame, codes: Array, units: Array, schema: Schema
) -> NearCopies | None:
    """Return the near-copies of rare rows if they would flatter a model, or else None.

    `units` are the rows' split groups. Rows of one group are not twins, as no split parts them.
    """
    rare, majority = _checked_rows(codes, schema)
    chosen = np.concatenate([rare, majority])
    if len(chosen) <= 2 * ORDINARY_MATCH:
        return None
    table = rows[list(schema.columns)].iloc[chosen]
    codes = codes[chosen]
    checked = evenly(len(rare), CHECKED_ROWS)
    likeness, distance = _compare(table, checked, schema)
    is_together = units[chosen] == units[chosen][checked, None]
    likeness[is_together] = 0
    ordinary = np.partition(likeness, -ORDINARY_MATCH, axis=1)[:, -ORDINARY_MATCH]
    distance[is_together] = np.inf
    for contrast, most_agreeing in CONTRASTS.items():
        is_twin = likeness > contrast * ordinary[:, None]
        has_twin = is_twin.any(axis=1)
        row = checked[has_twin]
        twin = likeness.argmax(axis=1)[has_twin]
        neighbour = np.where(is_twin, np.inf, distance).argmin(axis=1)[has_twin]
        if (
            has_twin.mean() < MIN_FRACTION
            or (codes[neighbour] == codes[row]).mean() > most_agreeing
        ):
            continue
        n_twins = np.median(is_twin[has_twin, : len(rare)].sum(axis=1))
        if n_twins <= max(2, LARGEST_KIND * len(rare)) and _share_labels(
            codes, row, twin, neighbour
        ):
            differing = _differing_columns(table, row, twin)
            return NearCopies(float(has_twin.mean()), differing, (chosen[row], chosen[twin]))
    return None


def _join_twins(
    rows: pd.DataFrame, codes: Array, units: Array, schema: Schema, twins: NearCopies
) -> Array:
    """Return the split groups `units`, with those joined that hold near-copies of each other.

    The labels only say whether there are twins, and how far to reach. Rows join by their columns.
    """
    names = [name for name in _compared_columns(schema) if rows[name].nunique(dropna=False) > 1]
    ranks = np.column_stack([column_ranks(rows[name], schema) for name in names])
    gaps = np.abs(ranks[twins.pairs[0]] - ranks[twins.pairs[1]])
    apart = gaps.mean(axis=0) / ranks.std(axis=0).clip(1e-9)
    is_shared = apart <= max(STAMP_DISTANCE, np.quantile(apart, 1 - MOST_STAMPS))
    stamps = {name for name, is_kept in zip(names, is_shared, strict=True) if not is_kept}
    if len(twins.differing) <= MOST_STAMPS * len(schema.columns):
        stamps.update(set(twins.differing) - set(names))  # a wide table is compared only in part
    copies = number_copies(rows[[name for name in schema.columns if name not in stamps]], codes)
    reach = REACH * np.median(np.linalg.norm(gaps[:, is_shared], axis=1))
    chains = _chains(ranks[:, is_shared], reach, codes)
    return find_split_groups(find_split_groups(units, pd.Series(copies)), pd.Series(chains))


def find_runs(rows: pd.DataFrame, codes: Array, units: Array, schema: Schema) -> Array | None:
    """Return a number for each run of alike rows, if the file lists each case's rows together.

    Visits or replicates that have lost their identifier may be too noisy to be twins, and still
    show in the order of the rows.
    """
    if schema.time or schema.group or not codes.any():
        return None
    rare = np.flatnonzero(np.isin(codes, schema.with_rare_classes(np.bincount(codes)).rare))
    first = rare[:-1][(np.diff(rare) == 1) & (np.diff(codes[rare]) == 0)]
    first = first[units[first] != units[first + 1]]
    if len(first) < max(MIN_RUN_PAIRS, MIN_RUN_FRACTION * len(rare)):
        return None
    ranks = np.column_stack(
        [column_ranks(rows[name], schema) for name in _compared_columns(schema)]
    )
    # A sorted table of a few categories has alike neighbours anyway.
    if len(np.unique(ranks, axis=0)) < MIN_DISTINCT_FRACTION * len(ranks):
        return None
    first = first[np.argsort(codes[first], kind="stable")]
    shuffled = pd.Series(first).groupby(codes[first]).sample(frac=1, random_state=0).to_numpy()
    usual = np.abs(ranks[first + 1] - ranks[shuffled]).mean(axis=0)
    steps = np.abs(np.diff(ranks[:, usual > 0], axis=0)) / usual[usual > 0]
    if not steps.size or np.median(steps[first].mean(axis=0)) > RUN_CONTRAST:
        return None
    distances, reach = steps.mean(axis=1), RUN_REACH
    while True:
        runs = np.append(0, np.cumsum(distances >= reach))
        sizes = pd.get_dummies(codes).groupby(runs).sum()
        if (sizes.max() <= (2 * LARGEST_KIND * sizes.sum()).clip(lower=3)).all():
            return runs
        reach = 0.9 * reach if reach > CLOSEST else 0


def _compared_columns(schema: Schema) -> list[str]:
    names = list(schema.columns)
    return [names[position] for position in evenly(len(names), MOST_COLUMNS)]


def column_ranks(values: pd.Series, schema: Schema) -> Array:
    """Return each value's place in its column, from 0 to 1. A gap comes first."""
    if schema.columns[str(values.name)].kind != DATE and values.dtype != np.float64:
        values = pd.Series(pd.util.hash_array(pd.factorize(values)[0]))
    return values.rank(pct=True, na_option="top").to_numpy()


def _chains(points: Array, reach: float, codes: Array) -> Array:
    """Return a number for each point, shared by those that steps within `reach` lead between.

    Equal points may be so by chance, which is for `number_copies` to say. Only the first is joined.
    """
    chains = -1 - np.arange(len(points))
    if not reach:
        return chains
    distinct, first = np.unique(points, axis=0, return_index=True)
    distance, nearest = KDTree(distinct).query(
        distinct, MOST_TWINS + 1, eps=1, distance_upper_bound=reach
    )
    while True:
        row, rank = np.nonzero(distance < reach)
        graph = coo_array((np.ones(len(row)), (row, nearest[row, rank])), shape=(len(first),) * 2)
        chains[first] = connected_components(graph, directed=False)[1]
        sizes = pd.get_dummies(codes[first]).groupby(chains[first]).sum()
        is_short = sizes.sum(axis=1).max() <= max(LARGEST_CHAIN * len(points), MOST_TWINS)
        if is_short and (sizes.max() <= (2 * LARGEST_KIND * sizes.sum()).clip(lower=3)).all():
            return chains
        reach *= 0.9


def _share_labels(codes: Array, row: Array, twin: Array, neighbour: Array) -> bool:
    """Return whether rows nearly always have their twin's class, and less often a neighbour's."""
    twin_agrees = codes[twin] == codes[row]
    neighbour_agrees = codes[neighbour] == codes[row]
    # Two rows that are each other's twin are one piece of evidence.
    is_first = ~pd.Series(np.minimum(row, twin)).duplicated().to_numpy()
    n_for = (is_first & twin_agrees & ~neighbour_agrees).sum()
    n_against = (is_first & ~twin_agrees & neighbour_agrees).sum()
    p_value = binom.cdf(n_against, n_for + n_against, 0.5)
    return bool(twin_agrees.mean() >= MIN_SAME_CLASS and p_value <= SIGNIFICANCE)


def _differing_columns(table: pd.DataFrame, row: Array, twin: Array) -> list[str]:
    """Return the columns in which the rows at these positions often differ from their twins."""
    first = table.iloc[row].reset_index(drop=True)
    second = table.iloc[twin].reset_index(drop=True)
    differs = (first != second) & (first.notna() | second.notna())
    return table.columns[differs.mean() >= DIFFERING_FRACTION].tolist()


def _compare(table: pd.DataFrame, checked: Array, schema: Schema) -> tuple[Array, Array]:
    """Return the likeness and the distance of each checked row to every row.

    Both sum over the columns, from the fraction of rows that are as close in that column. The
    distance sums that fraction. The likeness sums minus its log, so that a few columns which differ
    wholly do not hide the others' agreement.
    """
    names = _compared_columns(schema)
    numbers = float_columns(table[names])
    dates = [name for name in names if schema.columns[name].kind == DATE]
    numbers |= {name: days_since_1970(table[name]) for name in dates}
    likeness = np.zeros((len(checked), len(table)), np.float32)
    distance = np.zeros_like(likeness)
    for name in names:
        values = numbers[name] if name in numbers else pd.factorize(table[name])[0]
        _, level, counts = np.unique(values, return_inverse=True, return_counts=True)
        shares = (counts / len(table)).astype(np.float32)
        own = level[checked]
        if name in numbers:
            middles = shares.cumsum() - shares / 2
            as_close = 2 * np.abs(middles - middles[own, None]) + shares[own, None]
        else:
            as_close = np.where(np.arange(len(shares)) == own[:, None], shares, np.float32(1))
        as_close = as_close.clip(CLOSEST, 1)
        as_close[np.arange(len(own)), own] = shares[own]
        likeness -= np.log(as_close)[:, level]
        distance += as_close[:, level]
    return likeness, distance
