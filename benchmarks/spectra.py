"""Evaluate the models of spectra: against PLS-DA, on weak and unknown sources, and on background.

gamma_bfs_right and nir_mayonnaise were set aside while the naming of sources, the unknowns, the
instrument check and the present ridge ensemble were designed.
"""

import time
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import pandas as pd
import spectra_contents as contents
import spectra_protocol as protocol
from common import arguments, report
from mixed_protocol import catalogue
from scipy.signal import savgol_filter
from sklearn.cross_decomposition import PLSRegression
from sklearn.decomposition import PCA
from sklearn.ensemble import IsolationForest
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import StratifiedGroupKFold, cross_val_predict
from spectra_protocol import Task
from threadpoolctl import threadpool_limits

from rarefold import BackgroundDetector, RareClassifier
from rarefold.benchmark import collection
from rarefold.metrics.classification import recall_at

Model = Callable[[Task], Any]


def imputed(task: Task) -> tuple[Any, Any]:
    """Return the training and test rows as arrays, with the training medians imputed."""
    return tuple(
        rows.fillna(task.train.median()).to_numpy(float) for rows in (task.train, task.test)
    )


def rarefold(task: Task) -> Any:
    """Return the default model's scores for the test rows, as each model below does."""
    model = RareClassifier(n_jobs=1).fit(task.train, task.labels, task.groups)
    return model.predict_proba(task.test)[:, 1]


def as_any_table(task: Task) -> Any:
    """Score with the default model, but with its handling of spectra turned off."""
    model = RareClassifier(n_jobs=1, settings={"data.spectrum": False})
    return model.fit(task.train, task.labels, task.groups).predict_proba(task.test)[:, 1]


def pls_da(task: Task) -> Any:
    """Score with PLS-DA, choosing preprocessing and components by grouped cross-validation."""

    def views(X: Any) -> list[Any]:
        snv = (X - X.mean(axis=1, keepdims=True)) / X.std(axis=1, keepdims=True)
        return [X, snv, *(savgol_filter(snv, 15, 2, deriv=order) for order in (1, 2))]

    groups = np.arange(len(task.labels)) if task.groups is None else task.groups
    folds = list(StratifiedGroupKFold(4).split(task.train, task.labels, groups))
    train, test = (views(part) for part in imputed(task))

    def held_out_auc(choice: tuple[int, int]) -> float:
        scores = cross_val_predict(
            PLSRegression(choice[1]), train[choice[0]], task.labels, cv=folds
        )
        return roc_auc_score(task.labels, scores)

    view, n_components = max(
        ((v, n) for v in range(4) for n in (2, 4, 8, 12, 16)), key=held_out_auc
    )
    return PLSRegression(n_components).fit(train[view], task.labels).predict(test[view])


def detector(task: Task) -> Any:
    """Score with a `BackgroundDetector` fitted on the background rows alone."""
    return -BackgroundDetector().fit(task.train[task.labels == 0]).score_samples(task.test)


def gross_counts(task: Task) -> Any:
    """Score each spectrum by its total counts."""
    return imputed(task)[1].sum(axis=1)


def pca_residual(task: Task) -> Any:
    """Score by the squared residual from five principal components of the background."""
    train, test = (np.sqrt(counts + 0.375) for counts in imputed(task))
    components = PCA(5).fit(train[task.labels == 0])
    return np.square(test - components.inverse_transform(components.transform(test))).sum(axis=1)


def isolation_forest(task: Task) -> Any:
    train, test = imputed(task)
    return (
        -IsolationForest(n_estimators=300, random_state=0)
        .fit(train[task.labels == 0])
        .score_samples(test)
    )


def compare(
    tasks: dict[str, Iterable[Task]], models: list[Model], args: Any, name: str
) -> pd.DataFrame:
    """Report each model's mean AUC, recall at 1% false alarms and CPU time on each set's tasks.

    The time is that of fitting and scoring. The result has a row for each task and model.
    """

    def cell(set_name: str, task: Task, model: Model) -> dict[str, Any]:
        started = time.process_time()
        scores = model(task)
        seconds = time.process_time() - started
        truth = task.truth == 1
        measures = {"auc": roc_auc_score(truth, scores), "recall": recall_at(0.01, truth, scores)}
        return {"set": set_name, "model": model.__name__, **measures, "seconds": seconds}

    cells = pd.DataFrame(
        [cell(key, task, model) for key in tasks for task in tasks[key] for model in models]
    )
    for measure in ("auc", "recall", "seconds"):
        table = cells.pivot_table(measure, "set", "model", sort=False)
        table.loc["mean"] = table.mean()
        report(table, args.out, f"spectra_{name}_{measure}")
    return cells


def measured_targets(args: Any, seeds: range, models: list[Model]) -> dict[str, float]:
    """Compare the models on the measured sets, and return the figures that have targets."""
    folder = args.data_dir / "more_spectra"
    tasks = {name: protocol.measured(folder, name, seeds) for name in catalogue(folder).index}
    cells = compare(tasks, models, args, "measured")
    seconds = cells[~cells["set"].str.startswith("gamma")].groupby("model")["seconds"].sum()
    return {
        "more_spectra, mean AUC": cells.groupby("model")["auc"].mean()["rarefold"],
        "CPU time over PLS-DA's": seconds["rarefold"] / seconds["pls_da"],
    }


def later_background(args: Any) -> None:
    """Report the false-alarm rate on the background that follows the training rows in a file."""
    backgrounds = {}
    for name in protocol.WEAK:
        data = collection.without_repeats(collection.from_folder(args.data_dir, name))
        backgrounds[name] = data.rows[data.labels == "background"]
    table = pd.read_csv(args.data_dir / "more_spectra/gamma_am241.csv.gz")
    backgrounds["gamma_am241"] = table[table.pop("class") == "background"].to_numpy(float)
    rates = {
        (name, f"first {fraction:.0%}"): {
            asked: np.mean(BackgroundDetector(asked).fit(rows[:cut]).predict(rows[cut:]) < 0)
            for asked in (0.01, 0.05)
        }
        for name, rows in backgrounds.items()
        for fraction in (0.33, 0.5, 0.67)
        for cut in [round(fraction * len(rows))]
    }
    report(pd.DataFrame(rates).T, args.out, "spectra_later_background")


# What each figure must reach, and its aim.
TARGETS = {
    "more_spectra, mean AUC": (0.925, 0.935),
    "known source, lowest mean probability": (0.9, 0.99),
    "unseen isotope called unknown": (0.9, 0.98),
    "known sources called unknown": (0.05, 0.01),
    "unseen class, recall minus SIMCA's": (0.0, 0.1),
    "CPU time over PLS-DA's": (3, 1.5),
}


def main() -> None:
    parts = "measured,raman,names,isotopes,classes,instrument,counts,background"
    args = arguments(__doc__, parts=parts, seed=0, trials=3, as_table=1)
    seeds = range(args.seed, args.seed + args.trials)
    weak = [*protocol.SIMULATED, *protocol.WEAK]
    models: list[Model] = [rarefold, as_any_table] if args.as_table else [rarefold]
    figures = {}
    if "measured" in args.parts:
        figures |= measured_targets(args, seeds, [*models, pls_da])
    if "raman" in args.parts:
        compare({"simulated Raman": protocol.raman(seeds)}, [*models, pls_da], args, "raman")
    if "names" in args.parts:
        figures |= contents.names(args)
    if "isotopes" in args.parts:
        figures |= contents.unseen_isotopes(args)
    if "classes" in args.parts:
        figures |= contents.unseen_classes(args)
    if "instrument" in args.parts:
        contents.other_instruments(args)
    if "counts" in args.parts:
        tasks = {name: protocol.counts(args.data_dir, name, seeds) for name in weak}
        compare(tasks, models, args, "counts")
    if "background" in args.parts:
        tasks = {name: protocol.counts(args.data_dir, name, seeds) for name in weak}
        compare(tasks, [detector, gross_counts, pca_residual, isolation_forest], args, "background")
        later_background(args)
    if figures:
        table = pd.DataFrame(TARGETS, ["required", "aim"]).T.assign(measured=pd.Series(figures))
        report(table.dropna(), args.out, "spectra_targets")


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
