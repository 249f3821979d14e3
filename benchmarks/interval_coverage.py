"""Measure the coverage of the report's 95% intervals, on simulated scores with 25 rare cases."""

import numpy as np
from common import arguments, report
from scipy.special import expit
from scipy.stats import norm
from sklearn.metrics import average_precision_score

from rarefold._core.errors import counted
from rarefold.metrics.intervals import calibration_line, proportion, ranking_intervals

RARE = 25
# The classes' distance in standard deviations, the number of majority cases, and rows per case.
SETTINGS = [
    (0.5, 475, 1),
    (1.2, 225, 1),
    (1.2, 2_475, 1),
    (2, 475, 1),
    (3, 475, 1),
    (4, 225, 1),
    (1.5, 225, 4),
]


def draw(
    distance: float, n_rare: int, n_majority: int, rows: int, rng: np.random.Generator
) -> tuple:
    """Return simulated labels, calibrated probabilities, and each row's case.

    The rows of one case have four fifths of their variance in common.
    """
    cases = np.repeat(np.arange(n_rare + n_majority), rows)
    noise = 0.8**0.5 * rng.normal(size=n_rare + n_majority)[cases] + 0.2**0.5 * rng.normal(
        size=len(cases)
    )
    truth = cases < n_rare
    scores = distance * truth + noise
    return truth, expit(distance * scores - distance**2 / 2 + np.log(n_rare / n_majority)), cases


def main() -> None:
    args = arguments(__doc__, data=False, trials=500)
    rng = np.random.default_rng(1)
    coverage = {}
    for distance, n_majority, rows in SETTINGS:
        truth, risk, _ = draw(distance, 2_000 * RARE, 2_000 * n_majority, 1, rng)
        true = {
            "roc_auc": norm.cdf(distance / 2**0.5),
            "average_precision": average_precision_score(truth, risk),
            "calibration_slope": 1,
            "calibration_intercept": 0,
            "recall": norm.cdf(distance / 2),
        }
        covered: dict[str, list[bool]] = {name: [] for name in true}
        for _ in range(args.trials):
            truth, risk, cases = draw(distance, RARE, n_majority, rows, rng)
            intervals = ranking_intervals(truth.astype(int), risk, cases)
            intervals |= calibration_line(truth, risk, cases)
            intervals["recall"] = proportion(risk[truth] > RARE / (RARE + n_majority), cases[truth])
            for name, interval in intervals.items():
                covered[name].append(interval["low"] <= true[name] <= interval["high"])
        label = f"AUC {true['roc_auc']:.3f}, {n_majority} majority, {counted(rows, 'row')} each"
        coverage[label] = {name: np.mean(hits) for name, hits in covered.items()}
    report(
        {name: {label: row[name] for label, row in coverage.items()} for name in true},
        args.out,
        "coverage",
    )


if __name__ == "__main__":
    main()
