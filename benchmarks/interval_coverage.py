"""How often the report's 95% intervals hold the truth, on simulated scores with 25 rare cases."""

import numpy as np
from common import arguments, report
from scipy.special import expit
from scipy.stats import norm
from sklearn.metrics import average_precision_score

from rarefold.evaluation.evidence import proportion
from rarefold.evaluation.intervals import calibration_line, ranking_intervals

RARE = 25
# The classes' distance in standard deviations, the common cases, and each case's rows.
SETTINGS = [
    (0.5, 475, 1),
    (1.2, 225, 1),
    (1.2, 2_475, 1),
    (2, 475, 1),
    (3, 475, 1),
    (4, 225, 1),
    (1.5, 225, 4),
]


def draw(distance: float, rare: int, common: int, rows: int, rng: np.random.Generator) -> tuple:
    """Calibrated probabilities. The rows of one case share four fifths of their variance."""
    units = np.repeat(np.arange(rare + common), rows)
    noise = 0.8**0.5 * rng.normal(size=rare + common)[units] + 0.2**0.5 * rng.normal(
        size=len(units)
    )
    scores = distance * (truth := units < rare) + noise
    return truth, expit(distance * scores - distance**2 / 2 + np.log(rare / common)), units


def main() -> None:
    given, rng, found = arguments(__doc__, data=False, trials=500), np.random.default_rng(1), {}
    for distance, common, rows in SETTINGS:
        truth, risk, _ = draw(distance, 2_000 * RARE, 2_000 * common, 1, rng)
        true = {
            "roc_auc": norm.cdf(distance / 2**0.5),
            "average_precision": average_precision_score(truth, risk),
            "calibration_slope": 1,
            "calibration_intercept": 0,
            "recall": norm.cdf(distance / 2),
        }
        held: dict[str, list[bool]] = {name: [] for name in true}
        for _ in range(given.trials):
            truth, risk, units = draw(distance, RARE, common, rows, rng)
            intervals = ranking_intervals(truth.astype(int), risk, units)
            intervals |= calibration_line(truth, risk, units)
            intervals["recall"] = proportion(risk[truth] > RARE / (RARE + common), units[truth])
            for name, interval in intervals.items():
                held[name].append(interval["low"] <= true[name] <= interval["high"])
        label = f"AUC {true['roc_auc']:.3f}, {common} common, {rows} row(s) each"
        found[label] = {name: np.mean(hits) for name, hits in held.items()}
    report(
        {name: {label: row[name] for label, row in found.items()} for name in true},
        given.out,
        "coverage",
    )


if __name__ == "__main__":
    main()
