"""Confidence intervals for a logistic regression's odds ratios.

The model's own fit cannot give them: it is penalised, its classes are weighted, and some rows may
be synthetic. They come from a second regression with the same terms, on the real rows alone.
"""

import numpy as np
from scipy.special import expit
from scipy.stats import t as student
from sklearn.linear_model import LogisticRegression

from rarefold._core.errors import RarefoldError
from rarefold._core.numerics import Array, codes_in, generator, spread, subsample_classes
from rarefold.features.encode import FEW_LEVELS
from rarefold.model.steps import Steps
from rarefold.model.terms import LEVEL, OTHER, PER_UNIT, Term, Terms, require_equation
from rarefold.schema.schema import Schema
from rarefold.schema.training_rows import TrainingRows

# These bound the time. The majority class loses rows first, which widens an interval very little.
MOST_TERMS = 200
FIT_CELLS = 4_000_000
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


def record_intervals(schema: Schema, steps: Steps, rows: TrainingRows) -> None:
    """Give a logistic regression's steps `odds_intervals_`: 95% limits of log-odds by term's label.

    Other steps, and those with too many terms for these real `rows`, get none.
    """
    estimator = getattr(steps.classifier, "estimator_", None)
    if not isinstance(estimator, LogisticRegression) or estimator.n_features_in_ > MOST_TERMS:
        return
    try:
        require_equation(schema, steps)
        terms = Terms(schema, steps).terms
    except RarefoldError:
        return
    kept = subsample_classes(rows.codes, FIT_CELLS // estimator.n_features_in_, generator(0))
    labels, design = _design(terms, steps, rows, kept)
    if design.shape[1] > min(MOST_TERMS, len(kept) / MIN_ROWS_PER_TERM):
        return
    rows_kept = rows.take(kept)
    weights = np.ones(len(kept)) if rows_kept.weights is None else rows_kept.weights
    limits = confidence_limits(design, rows_kept.codes, weights, rows_kept.units)
    fractions_kept = np.bincount(rows_kept.codes) / np.bincount(rows.codes)
    limits[0] -= np.log(fractions_kept[1] / fractions_kept[0])
    by_label = zip([terms[0].label, *labels], limits.tolist(), strict=True)
    steps.classifier.odds_intervals_ = {label: pair for label, pair in by_label if label}


def _design(
    terms: list[Term], steps: Steps, rows: TrainingRows, kept: Array
) -> tuple[list[str], Array]:
    """Return the terms' labels and their values in the rows at `kept`, in the table's own units.

    The infrequent levels of a category with many share one column, whose label is "".
    """
    prepared = steps.prepare(rows.X).iloc[kept]
    matrix = steps.encoder.transform(prepared)
    factor, shift = steps.encoder.scaling_line(matrix.shape[1])
    matrix = (matrix - shift) / factor
    columns = [(term.label, matrix[:, term.position]) for term in terms if term.kind == PER_UNIT]
    for name, _ in steps.encoder.levels_:
        levels = [term for term in terms if term.kind == LEVEL and term.name == name]
        levels = [term for term in levels if term.value != OTHER][:FEW_LEVELS]
        index = codes_in(prepared[name], [term.value for term in levels])
        columns += [(levels[level].label, index == level) for level in range(1, len(levels))]
        columns.append(("", index < 0))
    columns = [(label, values) for label, values in columns if values.min() < values.max()]
    design = np.column_stack([matrix[:, :0], *(values for _, values in columns)])
    return [label for label, _ in columns], design


def confidence_limits(X: Array, y: Array, weights: Array, units: Array) -> Array:
    """Return 95% limits for a logistic regression's intercept and slopes, with a row for each.

    The estimates are Firth's, which stay finite for a level with no rare row. Each variance is the
    larger of the model's and the cluster-robust one, in which the rows of one of `units` count as
    one case.
    """
    centre = X.mean(axis=0)
    scale = spread(X)
    design = np.column_stack([np.ones(len(X)), (X - centre) / scale])
    weights = weights / weights.mean()
    coefficients = _firth(design, y, weights)
    probabilities = expit(design @ coefficients)
    weighted = design * np.sqrt(weights * probabilities * (1 - probabilities))[:, None]
    information = _information(weighted)
    group = np.unique(units, return_inverse=True)[1]
    n_groups = group.max() + 1
    scores = np.zeros((n_groups, design.shape[1]))
    np.add.at(scores, group, design * (weights * (y - probabilities))[:, None])
    covariance = np.linalg.inv(information)
    if n_groups > FEW_GROUPS:
        influence = scores @ covariance
    else:
        without = (_information(weighted[group != left_out]) for left_out in range(n_groups))
        influence = np.array([*map(np.linalg.solve, without, scores)])
    to_own_units = np.diag(np.append(1, 1 / scale))
    to_own_units[0, 1:] = -centre / scale
    variances = np.maximum(
        ((to_own_units @ covariance) * to_own_units).sum(axis=1),
        ((influence @ to_own_units.T) ** 2).sum(axis=0),
    )
    margins = student.ppf(0.975, max(1, n_groups - 1)) * np.sqrt(variances)
    return (to_own_units @ coefficients)[:, None] + np.outer(margins, [-1, 1])


def _information(weighted: Array) -> Array:
    return weighted.T @ weighted + RIDGE * np.eye(weighted.shape[1])


def _firth(design: Array, y: Array, weights: Array) -> Array:
    """Return the coefficients that maximise the likelihood under Jeffreys' prior."""
    coefficients = np.zeros(design.shape[1])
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
        coefficients += step / max(1, longest / LONGEST_STEP)
        if longest < TOLERANCE:
            break
    return coefficients
