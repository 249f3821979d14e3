"""The parts of `spectra.py` on what a spectrum holds: names, unknowns and other instruments."""

import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from common import report
from mixed_protocol import at_most, halves
from scipy.ndimage import gaussian_filter1d
from scipy.signal import savgol_filter
from sklearn.decomposition import PCA
from spectra_protocol import BACKGROUND_ROWS, OTHER_ROWS, RARE_ROWS, WEAK

from rarefold import RareClassifier, make_gamma_spectra, make_raman_spectra
from rarefold.metrics.classification import recall_at

STRENGTHS = (1, 3, 30, 300)
# Measured sources are thinned to these signal-to-noise ratios, which simulated ones have too.
TRAINING_SNR = (7, 14)
UNSEEN_SNR = (10, 20)
TEST_ROWS = 40
CONTINUOUS = {
    "hsi_indian_pines": "more_spectra",
    "raman_mouse_colon": "more_spectra",
    "ms_prostate": "more_spectra",
    "nir_mayonnaise": "more_spectra",
    "phoneme_periodogram": "spectra",
}
# A set's largest classes are used, and each is left out in turn.
MOST_CLASSES = 6
BATCH_ROWS = 10
BATCHES = 20
# The unknowns and the instrument check do not depend on the classifier, so it is a quick one.
QUICK = {"classifier": "logistic_regression", "folds": 2, "n_jobs": 1}


class Simulated:
    """Draws spectra of each simulated isotope."""

    def __init__(self, seed: int) -> None:
        self.rng = np.random.default_rng(seed)

    def draw(self, is_test: bool, n_rows: int, snr: Any) -> tuple[np.ndarray, np.ndarray]:
        """Return `n_rows` spectra of each isotope at these ratios, and their names."""
        X = make_gamma_spectra(
            7 * n_rows, rare_fraction=1, snr=snr, labels="isotope", random_state=self.rng
        )
        return X.iloc[:, :-1].to_numpy(), X["class"].to_numpy(str)

    def background(self, is_test: bool) -> np.ndarray:
        X = make_gamma_spectra(BACKGROUND_ROWS, rare_fraction=0, random_state=self.rng)
        return X.iloc[:, :-1].to_numpy()


class Measured:
    """Draws measured spectra of each isotope, from a training half or a test half of the rows."""

    def __init__(self, path: Any, seed: int) -> None:
        table = pd.read_csv(path).drop_duplicates()
        self.labels = table.pop("class").to_numpy(str)
        self.rows = table.to_numpy()
        self.halves = halves(self.labels, None, seed)
        self.rng = np.random.default_rng(seed)

    def background(self, is_test: bool) -> np.ndarray:
        rows = self.halves[is_test]
        return self.rows[rows[self.labels[rows] == "background"]]

    def draw(self, is_test: bool, n_rows: int, snr: Any) -> tuple[np.ndarray, np.ndarray]:
        """Return spectra of each isotope, and their names. With no `snr` they are as measured.

        Otherwise a source row is thinned and added to a background row. A row that is too weak
        for its ratio is added whole.
        """
        half = self.halves[is_test]
        names = np.setdiff1d(self.labels, ["background"])
        by_name = [self.rng.permutation(half[self.labels[half] == name]) for name in names]
        rows = np.concatenate([positions[:n_rows] for positions in by_name])
        if snr is None:
            return self.rows[rows], self.labels[rows]
        background = self.background(is_test)
        mean = background.mean(axis=0)
        full_snr = np.sqrt(((self.rows[rows] - mean) ** 2 / (mean + 1)).sum(axis=1))
        kept = np.minimum(self.rng.uniform(*snr, len(rows)) / full_snr, 1)
        thinned = self.rng.binomial(self.rows[rows], kept[:, None])
        return thinned + self.rng.choice(background, len(rows)), self.labels[rows]


def _detectors(args: Any) -> dict[str, Any]:
    measured = {
        name: Measured(args.data_dir / f"spectra/{name}.csv.gz", args.seed) for name in WEAK
    }
    return {"simulated": Simulated(args.seed), **measured}


def _frame(rows: np.ndarray) -> pd.DataFrame:
    return pd.DataFrame(rows).add_prefix("ch")


def _fitted(detector: Any, snr: Any, left_out: str = "", **options: Any) -> RareClassifier:
    """Return a model of the detector's background and of all its isotopes but one."""
    sources, labels = detector.draw(False, RARE_ROWS, snr)
    background = detector.background(False)
    rows = np.vstack([background, sources[labels != left_out]])
    labels = np.r_[["background"] * len(background), labels[labels != left_out]]
    return RareClassifier(**{"n_jobs": 1, **options}).fit(_frame(rows), labels)


def names(args: Any) -> dict[str, float]:
    """Report how known sources are named at multiples of their training strength, and in pairs."""
    results = {}
    for name, detector in _detectors(args).items():
        model = _fitted(detector, TRAINING_SNR)
        for strength in STRENGTHS:
            rows, labels = detector.draw(True, TEST_ROWS, strength * np.array(TRAINING_SNR))
            with warnings.catch_warnings(action="ignore"):
                probabilities = model.predict_proba(_frame(rows))
            results[name, f"{strength}×"] = {
                "probability": probabilities[labels[:, None] == model.classes_].mean(),
                "named": _is_named(model, rows, labels).mean(),
                "unknown": model.is_unknown(_frame(rows)).mean(),
            }
        # Two spectra are added, and a third's worth of background is taken off again.
        rows, labels = detector.draw(True, TEST_ROWS, 3 * np.array(TRAINING_SNR))
        others = np.roll(np.arange(len(rows)), TEST_ROWS)
        mean_background = np.nanmean(detector.background(False), axis=0)
        pairs = np.maximum(rows + rows[others] - mean_background, 0).round()
        results[name, "two at 3×"] = {
            "named": _is_named(model, pairs, labels, labels[others]).mean(),
            "unknown": model.is_unknown(_frame(pairs)).mean(),
        }
    table = pd.DataFrame(results).T
    report(table, args.out, "spectra_names")
    by_strength = table["probability"].dropna().groupby(level=1).mean()
    return {"known source, lowest mean probability": by_strength.min()}


def _is_named(model: RareClassifier, rows: np.ndarray, *labels: np.ndarray) -> np.ndarray:
    """Return whether `find_sources` gives exactly each row's labels."""
    named = model.find_sources(_frame(rows))
    truth = np.any([each[:, None] == named.columns.to_numpy() for each in labels], axis=0)
    return (named.to_numpy() == truth).all(axis=1)


def unseen_isotopes(args: Any) -> dict[str, float]:
    """Report how often an isotope that training lacked is called unknown, and how often others."""
    results = []
    for name, detector in _detectors(args).items():
        cases = {"weak": (TRAINING_SNR, UNSEEN_SNR)}
        if name != "simulated":
            cases["as measured"] = (None, None)
        for case, (training_snr, test_snr) in cases.items():
            rows, labels = detector.draw(True, TEST_ROWS, test_snr)
            background = _frame(detector.background(True))
            for isotope in np.unique(labels):
                model = _fitted(detector, training_snr, isotope, **QUICK)
                is_unknown = model.is_unknown(_frame(rows))
                results.append(
                    {
                        "set": f"{name}, {case}",
                        "left out": isotope,
                        "unseen": is_unknown[labels == isotope].mean(),
                        "known": is_unknown[labels != isotope].mean(),
                        "background": model.is_unknown(background).mean(),
                    }
                )
    table = pd.DataFrame(results).set_index(["set", "left out"])
    report(table, args.out, "spectra_unseen_isotopes_each")
    by_set = table.groupby(level=0, sort=False).mean()
    report(by_set, args.out, "spectra_unseen_isotopes")
    return {
        "unseen isotope called unknown": by_set["unseen"].mean(),
        "known sources called unknown": by_set["known"].mean(),
    }


def simca(train: np.ndarray, labels: np.ndarray, test: np.ndarray, variance: float) -> np.ndarray:
    """Return each test row's distance from the nearest class's PCA, combining its T² and Q."""
    distances = []
    for label in np.unique(labels):
        rows = train[labels == label]
        pca = PCA().fit(rows)
        n_kept = np.searchsorted(pca.explained_variance_ratio_.cumsum(), variance) + 1
        n_kept = min(n_kept, max(1, len(rows) // 3))
        both = np.vstack([rows, test]) - pca.mean_
        scores = both @ pca.components_[:n_kept].T
        t_squared = (scores**2 / pca.explained_variance_[:n_kept]).sum(axis=1)
        q = np.square(both - scores @ pca.components_[:n_kept]).sum(axis=1)
        reduced = [
            part[len(rows) :] / np.quantile(part[: len(rows)], 0.95) for part in (t_squared, q)
        ]
        distances.append(np.hypot(*reduced))
    return np.min(distances, axis=0)


def _simca_variants(train: np.ndarray, labels: np.ndarray, test: np.ndarray) -> Iterator[Any]:
    """Yield the name and scores of SIMCA with each preprocessing and fraction of the variance."""
    X = np.vstack([train, test])
    snv = (X - X.mean(axis=1, keepdims=True)) / X.std(axis=1, keepdims=True)
    for name, view in {"raw": X, "SNV": snv, "derivative": savgol_filter(snv, 15, 2, 1)}.items():
        for variance in (0.95, 0.99):
            scores = simca(view[: len(train)], labels, view[len(train) :], variance)
            yield f"SIMCA {name} {variance}", scores


def _continuous_sets(args: Any) -> Iterator[tuple[str, pd.DataFrame, np.ndarray, Any]]:
    for name, folder in CONTINUOUS.items():
        table = pd.read_csv(args.data_dir / folder / f"{name}.csv.gz")
        table = table[table["class"].isin(table["class"].value_counts().index[:MOST_CLASSES])]
        labels = table.pop("class").to_numpy(str)
        groups = table.pop("group").to_numpy() if "group" in table else np.arange(len(table))
        yield name, table, labels, groups


def _training_rows(labels: np.ndarray, rows: np.ndarray, seed: int) -> np.ndarray:
    """Return a subsample of `rows` in which every class but the largest is rare."""
    by_size = pd.Series(labels[rows]).value_counts().index
    kept = [
        at_most(rows[labels[rows] == label], RARE_ROWS if rank else OTHER_ROWS, seed)
        for rank, label in enumerate(by_size)
    ]
    return np.sort(np.concatenate(kept))


def unseen_classes(args: Any) -> dict[str, float]:
    """Report the recall of a class that training lacked, at 5% false alarms, against SIMCA's."""
    results = []
    for name, X, labels, groups in _continuous_sets(args):
        train, test = halves(labels, groups, args.seed)
        test = at_most(test, 600, args.seed)
        for label in np.unique(labels[test]):
            rows = _training_rows(labels, train[labels[train] != label], args.seed)
            model = RareClassifier(**QUICK).fit(X.iloc[rows], labels[rows], groups[rows])
            scores = model.unknown_scores(X.iloc[test])
            is_unseen = labels[test] == label
            peers = _simca_variants(X.to_numpy()[rows], labels[rows], X.to_numpy()[test])
            results.append(
                {
                    "set": name,
                    "unseen flagged": np.mean(scores[is_unseen] > 1),
                    "known flagged": np.mean(scores[~is_unseen] > 1),
                    "rarefold": recall_at(0.05, is_unseen, scores),
                    **{peer: recall_at(0.05, is_unseen, values) for peer, values in peers},
                }
            )
    table = pd.DataFrame(results).groupby("set", sort=False).mean()
    peers = table.filter(like="SIMCA")
    table = table.drop(columns=peers.columns)
    table["SIMCA, best overall"] = peers[peers.mean().idxmax()]
    table["SIMCA, best for the set"] = peers.max(axis=1)
    table.loc["mean"] = mean = table.mean()
    report(table, args.out, "spectra_unseen_classes")
    return {"unseen class, recall minus SIMCA's": mean["rarefold"] - mean["SIMCA, best overall"]}


def _altered(rows: np.ndarray, is_counts: bool) -> dict[str, np.ndarray]:
    """Return the rows as instruments with one simulated change each would have measured them."""
    channel = np.arange(rows.shape[1])

    def read_at(positions: np.ndarray) -> np.ndarray:
        return np.array([np.interp(positions, channel, row) for row in rows])

    return {
        "axis": read_at(channel - 2),
        "gain": read_at((channel + 0.5) / 1.05 - 0.5) / 1.05 if is_counts else 1.3 * rows,
        "baseline": rows + 0.3 * np.nanstd(np.nanmean(rows, axis=0)),
        "resolution": gaussian_filter1d(rows, 2),
    }


def other_instruments(args: Any) -> None:
    """Report the fraction of batches of ten in which a change is noticed and rightly named."""
    detectors = _detectors(args)
    cases = {
        name: (_fitted(detector, TRAINING_SNR, **QUICK), _frame(detector.background(True)))
        for name, detector in detectors.items()
    }
    raman = make_raman_spectra(300, random_state=args.seed)
    sets = [("simulated Raman", raman.iloc[:, 1:-1], raman["class"].to_numpy(str), raman["sample"])]
    for name, X, labels, groups in [*_continuous_sets(args), *sets]:
        train, test = halves(labels, groups, args.seed)
        rows = _training_rows(labels, train, args.seed)
        model = RareClassifier(**QUICK).fit(X.iloc[rows], labels[rows], np.asarray(groups)[rows])
        cases[name] = model, X.iloc[test]

    def noticed(model: RareClassifier, table: pd.DataFrame, words: str) -> float:
        rows = model.schema_.conform(table)
        starts = np.unique(np.linspace(0, len(rows) - BATCH_ROWS, BATCHES).astype(int))
        messages = []
        for start in starts:
            check = model.model_.batch_check()
            check.add(rows.iloc[start : start + BATCH_ROWS], np.zeros(BATCH_ROWS, bool))
            messages.append("".join(check.instrument.findings()))
        return float(np.mean([words in message for message in messages]))

    results = {}
    for name, (model, table) in cases.items():
        results[name] = {"unchanged": noticed(model, table, "another instrument")}
        for change, rows in _altered(table.to_numpy(float), name in detectors).items():
            altered = pd.DataFrame(rows, columns=table.columns)
            results[name][change] = noticed(model, altered, f"the {change}")
    for name, other in (WEAK, WEAK[::-1]):
        results[name]["other detector"] = noticed(cases[name][0], cases[other][1], "instrument")
    report(pd.DataFrame(results).T, args.out, "spectra_instruments")
