"""The odds ratios that explain a logistic regression, with their confidence intervals.

The fit that scores cannot give them: it is penalised, its classes are weighted, some rows may be
synthetic, and its gaps are filled once and without the outcome. They come from a second regression
on the real rows alone, which is pooled over multiple imputations wherever there are gaps.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from scipy.special import expit
from sklearn.linear_model import LogisticRegression

from rarefold._core.errors import RarefoldError
from rarefold._core.numerics import Array, codes_in, generator, spread, subsample_classes
from rarefold.features.encode import FEW_LEVELS
from rarefold.impute.multiple import imputations, pooled
from rarefold.schema.sampled import SampledRows, to_learn
from rarefold.schema.schema import Schema
from rarefold.schema.splits import TrainingRows
from rarefold.steps.equation import LEVEL, OTHER, PER_UNIT, Term, Terms, require_equation
from rarefold.steps.steps import Steps

# These bound the time. The majority class loses rows first, which widens an interval very little.
MOST_TERMS = 200
FIT_CELLS = 4_000_000
IMPUTED_CELLS = 1_000_000
# With fewer rows than this for each term, the normal approximation says nothing.
MIN_ROWS_PER_TERM = 5
# Terms that repeat each other get a very wide interval from this, and no singular matrix.
RIDGE = 1e-6
# A Newton step is limited to this many log-odds per standard deviation, against overshooting.
LONGEST_STEP = 1.0
MAX_STEPS = 100
TOLERANCE = 1e-5
# The sandwich variance is too small with few groups, so up to this many are each left out in turn.
FEW_GROUPS = 100
# Only a term that others repeat has a wider interval, in log-odds for one standard deviation.
WIDEST = 30


class _Design(NamedTuple):
    """The terms' values in the table's own units, as the model has them `filled`.

    The infrequent levels of a category share one column, whose label is "". `categories` has the
    positions of each category's columns, and `gaps` marks the values that were missing.
    """

    labels: list[str]
    filled: Array
    gaps: Array
    categories: list[Array]


def record_odds(schema: Schema, steps: Steps, rows: TrainingRows, draws: int, seed: int) -> None:
    """Give a logistic regression's `steps.classifier` the results of the second regression.

    They are `odds_intervals_`, the 95% limits of the log-odds by term's label, or none for a term
    that others repeat. With gaps there are also `draws_`, `missing_information_` by label, and
    `changed_by_imputation_`: the terms that would be judged otherwise with the model's own fills.
    Other steps, and those with too many terms for these real `rows`, get none.
    """
    estimator = getattr(steps.classifier, "estimator_", None)
    if not (draws and isinstance(estimator, LogisticRegression)):
        return
    # The imputations take the place of the indicators, of which there may be one for each term.
    if estimator.n_features_in_ > 2 * MOST_TERMS:
        return
    try:
        require_equation(schema, steps)
        terms = Terms(schema, steps).terms
    except RarefoldError:
        return
    rng = generator(seed)
    totals = np.bincount(rows.codes, rows.weights if isinstance(rows, SampledRows) else None)
    rows = to_learn(rows)
    has_gaps = rows.X[list(schema.given)].isna().any(axis=None)
    most_rows = (IMPUTED_CELLS if has_gaps else FIT_CELLS) // estimator.n_features_in_
    positions = subsample_classes(rows.codes, most_rows, rng)
    design = _design(terms, steps, rows, positions)
    if len(design.labels) > min(MOST_TERMS, len(positions) / MIN_ROWS_PER_TERM):
        return
    kept = rows.take(positions)
    weights = np.ones(len(kept)) if kept.weights is None else kept.weights
    labels = [terms[0].label, *design.labels]

    def by_label(values: Array) -> dict[str, object]:
        return {label: value for label, value in zip(labels, values.tolist(), strict=True) if label}

    limits, _ = confidence_limits([design.filled], kept.codes, weights, kept.units)
    if design.gaps.any():
        single = limits
        X = np.where(design.gaps, np.nan, design.filled)
        tables = imputations(X, kept.codes, draws, rng, design.categories, weights, kept.units)
        limits, information = confidence_limits(tables, kept.codes, weights, kept.units)
        is_changed = np.sign(single).sum(axis=1) != np.sign(limits).sum(axis=1)
        steps.classifier.draws_ = draws
        steps.classifier.missing_information_ = by_label(information)
        steps.classifier.changed_by_imputation_ = [
            label
            for label, changed in zip(design.labels, is_changed[1:], strict=True)
            if label and changed
        ]
    fractions_kept = np.bincount(kept.codes) / totals
    limits[0] -= np.log(fractions_kept[1] / fractions_kept[0])
    is_repeated = by_label(np.ptp(limits, axis=1) * np.append(0, spread(design.filled)) > WIDEST)
    steps.classifier.odds_intervals_ = {
        label: [] if is_repeated[label] else pair for label, pair in by_label(limits).items()
    }


def describe_fits(steps: Steps) -> str:
    """Return the sentences that say which fit gives what, or "" if one fit gives everything."""
    if not hasattr(steps.classifier, "odds_intervals_"):
        return ""
    text = (
        "The coefficients are those of the penalised model that predicts. The odds ratios and "
        "their 95% intervals are from a second logistic regression on the real rows, by Firth's "
        "method, without class weights, and with the larger of the model-based and cluster-robust "
        "variances."
    )
    if draws := getattr(steps.classifier, "draws_", 0):
        text += (
            f" It has no indicators of missingness, and is pooled by Rubin's rules over {draws} "
            "imputations, which assume that values are missing at random. They were drawn from a "
            "Gaussian mixture for numbers and multinomial logits for categories, given the other "
            "predictors and, through that regression, the outcome. The largest fraction of missing "
            f"information was {max(steps.classifier.missing_information_.values()):.0%}."
        )
    return text


def account_of_fits(steps: Steps) -> dict[str, object]:
    """Return for the report which fit gives what, and the terms that imputation has `changed`."""
    changed = getattr(steps.classifier, "changed_by_imputation_", [])
    return {"fits": describe_fits(steps), "changed": changed}


def _design(terms: list[Term], steps: Steps, rows: TrainingRows, kept: Array) -> _Design:
    """Return the design of the rows at `kept`, without the terms that only mark an imputed gap."""
    prepared = steps.prepare(rows.X).iloc[kept]
    given = rows.X.iloc[kept]
    # In a column of one value or nothing, a gap is the other value.
    is_missing = given.isna() & (given.nunique() > 1)
    matrix = steps.encoder.transform(prepared)
    factor, shift = steps.encoder.scaling_line(matrix.shape[1])
    matrix = (matrix - shift) / factor
    columns: list[tuple[str, Array, Array]] = []

    def add(label: str, values: Array, term: Term) -> None:
        gaps = is_missing[list(term.sources)].to_numpy(bool).any(axis=1)
        if not gaps.all() and values[~gaps].min() < values[~gaps].max():
            columns.append((label, values, gaps))

    # An indicator is constant where its source is known, so it is not added.
    for term in terms:
        if term.kind == PER_UNIT:
            add(term.label, matrix[:, term.position], term)
    categories = []
    for name, _ in steps.encoder.levels_:
        levels = [term for term in terms if term.kind == LEVEL and term.name == name]
        named = [term for term in levels if term.value != OTHER][:FEW_LEVELS]
        index = codes_in(prepared[name], [term.value for term in named])
        start = len(columns)
        for level in range(1, len(named)):
            add(named[level].label, index == level, levels[0])
        add("", index < 0, levels[0])
        categories.append(np.arange(start, len(columns)))
    filled = np.column_stack([matrix[:, :0], *(values for _, values, _ in columns)])
    gaps = np.column_stack([matrix[:, :0] > 0, *(gaps for *_, gaps in columns)])
    return _Design([label for label, *_ in columns], filled, gaps, categories)


def confidence_limits(
    tables: Iterable[Array], y: Array, weights: Array, units: Array
) -> tuple[Array, Array]:
    """Return a logistic regression's 95% limits and fractions of missing information.

    Both have a row for the intercept and for each slope. `tables` are the imputations of a design,
    or the design alone. The estimates are Firth's, which stay finite for a level with no rare row.
    """
    weights = weights / weights.mean()
    group = np.unique(units, return_inverse=True)[1]
    estimates: list[Array] = []
    variances = []
    for X in tables:
        if not estimates:
            centre, scale = X.mean(axis=0), spread(X)
            to_own_units = np.diag(np.append(1, 1 / scale))
            to_own_units[0, 1:] = -centre / scale
            coefficients = np.zeros(len(to_own_units))
        design = np.column_stack([np.ones(len(X)), (X - centre) / scale])
        coefficients = _firth(design, y, weights, coefficients)
        estimates.append(to_own_units @ coefficients)
        covariances = _covariances(design, y, weights, group, coefficients)
        variances.append(((to_own_units @ covariances) * to_own_units).sum(axis=2).max(axis=0))
    return pooled(np.array(estimates), np.array(variances), max(1, group.max()))


def _covariances(
    design: Array, y: Array, weights: Array, group: Array, coefficients: Array
) -> Array:
    """Return the model's covariance and the cluster-robust one, in which a group is one case."""
    probabilities = expit(design @ coefficients)
    weighted = design * np.sqrt(weights * probabilities * (1 - probabilities))[:, None]
    information = _information(weighted)
    n_groups = group.max() + 1
    scores = np.zeros((n_groups, design.shape[1]))
    np.add.at(scores, group, design * (weights * (y - probabilities))[:, None])
    covariance = np.linalg.inv(information)
    if n_groups > FEW_GROUPS:
        influence = scores @ covariance
    else:
        own = (weighted[group == left_out] for left_out in range(n_groups))
        without = (information - rows.T @ rows for rows in own)
        influence = np.array([*map(np.linalg.solve, without, scores)])
    return np.array([covariance, influence.T @ influence])


def _information(weighted: Array) -> Array:
    return weighted.T @ weighted + RIDGE * np.eye(weighted.shape[1])


def _firth(design: Array, y: Array, weights: Array, coefficients: Array) -> Array:
    """Return the maximum of the likelihood under Jeffreys' prior, starting from `coefficients`."""
    for _ in range(MAX_STEPS):
        probabilities = expit(design @ coefficients)
        variances = probabilities * (1 - probabilities)
        weighted = design * np.sqrt(weights * variances)[:, None]
        leverage = ((weighted @ np.linalg.inv(_information(weighted))) * weighted).sum(axis=1)
        residuals = weights * (y - probabilities) + leverage * (0.5 - probabilities)
        # The prior acts as extra rows. Without their curvature, a level of one row would oscillate.
        curvature = _information(design * np.sqrt((weights + leverage) * variances)[:, None])
        step = np.linalg.solve(curvature, design.T @ residuals - RIDGE * coefficients)
        longest = np.abs(step).max()
        coefficients = coefficients + step / max(1, longest / LONGEST_STEP)
        if longest < TOLERANCE:
            break
    return coefficients
