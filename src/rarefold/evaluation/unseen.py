"""Evaluating a model of spectra on classes that it was not trained on."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.metrics import roc_auc_score

from rarefold._core.errors import counted, listing
from rarefold._core.files import write_json
from rarefold.metrics.classification import headline
from rarefold.model.fitted import FittedModel
from rarefold.report.page import write_page


def without_unseen(model: FittedModel, typed: pd.DataFrame) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return a labelled table's rows of known classes, and those of any other.

    The second is empty for a model that calls nothing unknown, which goes on to refuse such labels.
    """
    schema = model.schema
    if not (model.spectrum_checks and model.spectrum_checks.unknown and schema.labels):
        return typed, typed.iloc[:0]
    labels, fold = typed[schema.target], schema.reading.fold
    known = set(map(fold, schema.labels))
    is_unseen = labels.isin([name for name in labels.dropna().unique() if fold(name) not in known])
    return typed[~is_unseen], typed[is_unseen]


def unknown_figures(
    model: FittedModel, known: pd.DataFrame, unseen: pd.DataFrame
) -> dict[str, dict[str, Any]]:
    """Return the metrics of `unknown`, for conformed rows and the second of `without_unseen`."""
    if unseen.empty:
        return {}
    assert model.spectrum_checks is not None
    scores = model.spectrum_checks.contents(model.schema.conform(unseen))[0]
    by_class = pd.Series(scores > 1).groupby(unseen[model.schema.target].to_numpy(str))
    figures = {
        "unseen_rows": len(unseen),
        "unseen_called_unknown": float(np.mean(scores > 1)),
        "by_class": by_class.mean().to_dict(),
    }
    if len(known):
        of_known = model.spectrum_checks.contents(known)[0]
        is_unseen = np.repeat([True, False], [len(unseen), len(known)])
        figures |= {
            "known_rows": len(known),
            "known_called_unknown": float(np.mean(of_known > 1)),
            "roc_auc": float(roc_auc_score(is_unseen, np.r_[scores, of_known])),
        }
    return {"unknown": figures}


def write_unseen_only(out: Path, data: Path, metrics: dict[str, Any]) -> dict[str, Any]:
    """Write and return the metrics of a file whose known rows cannot test the classifier."""
    write_page(out / "report.html", "unseen.html", data=data.name, metrics=metrics)
    write_json(out / "metrics.json", metrics)
    return metrics


def headline_with_unseen(metrics: dict[str, Any]) -> str:
    """Return the `headline` of the known classes, and how much of any other was called unknown."""
    if not (unknown := metrics.get("unknown")):
        return headline(metrics)
    phrase = (
        f"{unknown['unseen_called_unknown']:.0%} of "
        f"{counted(unknown['unseen_rows'], 'spectrum', 'spectra')} of no known class "
        f"({listing(unknown['by_class'])}) called unknown"
    )
    if "known_rows" in unknown:
        phrase += f", against {unknown['known_called_unknown']:.0%} of the others"
    return f"{headline(metrics)}; {phrase}" if "roc_auc" in metrics else phrase
