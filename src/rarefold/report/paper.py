"""The material for a paper: tables, figures as SVG files, and a paragraph of methods.

`docs/studies.md` says which items of TRIPOD+AI each file answers.
"""

import base64
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from rarefold import __version__
from rarefold._core.errors import counted
from rarefold._core.files import write_text
from rarefold.metrics.subgroups import nameable, people_of
from rarefold.model.fitted import FittedModel
from rarefold.reading.write import write_table
from rarefold.report.model import describe_rule, rebalancing
from rarefold.schema.column import CATEGORY, DURATION, FLAG, NUMBER
from rarefold.schema.schema import Schema

CLASSIFIERS = {
    "blend": "a weighted blend of linear, kernel and tree models",
    "logistic_regression": "a logistic regression with a ridge penalty",
    "additive": "an additive logistic model with a penalised curve for each number",
}
CALIBRATIONS = {"sigmoid": "Platt scaling", "isotonic": "isotonic regression"}


def write_paper(
    folder: Path,
    model: FittedModel,
    summary: dict[str, Any],
    figures: dict[str, str],
    characteristics: pd.DataFrame,
) -> None:
    """Replace the folder with the material. `figures` are the report's, as data URLs by name."""
    shutil.rmtree(folder, ignore_errors=True)
    tables = {
        "characteristics": characteristics,
        "flow": pd.DataFrame(_flow(summary), columns=["step", "rows"]),
        "performance": _performance(summary),
    }
    tables |= {
        name: table for name, table in summary["plots"].items() if name in ("sites", "subgroups")
    }
    for name, table in tables.items():
        write_table([table], folder / f"{name}.csv")
    for name, url in figures.items():
        write_text(folder / f"{name}.svg", base64.b64decode(url.partition(",")[2]).decode())
    write_text(folder / "methods.txt", " ".join(_methods(model, summary)) + "\n")


def _flow(summary: dict[str, Any]) -> Iterator[tuple[str, int]]:
    """Yield the number of rows at each step. Each is left out or used, so they add up."""
    split = summary["split"]
    if not split["train"]:
        yield "In the file", split["test"] + split["unlabelled"] + split["without_outcome"]
        yield "Left out: no label", split["unlabelled"]
        yield "Left out: outcome not known at the horizon", split["without_outcome"]
        yield "Evaluated", split["test"]
        return
    profile = summary["profile"]
    yield "In the table", profile["rows"]
    yield "Left out: no label", profile["unlabelled_rows"]
    if "censored_rows" in profile:
        yield "Censored before the horizon, and used for the weights", profile["censored_rows"]
    used = split["distinct"] + (split["test"] if split["evaluation"] == "holdout" else 0)
    others = profile["rows"] - profile["unlabelled_rows"] - profile.get("censored_rows", 0) - used
    if others > 0:
        yield "Left out: outcome not known, or too close to a test row", others
    elif others:
        yield "Added by later batches", -others
    yield "Development", split["distinct"]
    yield "Evaluated, by cross-validation" if split["rounds"] else "Test", split["test"]
    if split["refit"]:
        yield "Learned by the published model", split["refit"]


def _performance(summary: dict[str, Any]) -> pd.DataFrame:
    """Return each figure with its 95% interval."""
    metrics = summary["metrics"]
    lines = [
        (name, estimate["share"], estimate["low"], estimate["high"])
        for name, estimate in summary["performance"].items()
        if estimate
    ]
    lines += [
        (name, metrics[name], estimate["low"], estimate["high"])
        for name, estimate in summary["estimates"].items()
    ]
    lines.append(("brier", metrics["brier"], None, None))
    return pd.DataFrame(lines, columns=["measure", "value", "low", "high"])


def _methods(model: FittedModel, summary: dict[str, Any]) -> Iterator[str]:
    """Yield the sentences that say what was run."""
    schema = model.schema
    params = model.about["params"]
    train = params["train"]
    split = summary["split"]
    yield from model.task.methods()
    indicators = ", with indicators of missingness" * params["impute"].get("indicators", False)
    method = model.describe_imputation()["method"]
    yield f"Missing values were filled by single imputation ({method}){indicators}."
    classifier = CLASSIFIERS.get(train["classifier"], f"the classifier {train['classifier']}")
    fitted, calibration = model.task.describe_fit(
        classifier, rebalancing(params), CALIBRATIONS[train["calibration"]]
    )
    yield f"The model was {fitted}."
    rule = (
        "by each row's amount"
        if model.task.weighs_amounts(model.rule)
        else f"for {describe_rule(train['threshold'])}"
    )
    yield (
        f"Its scores were calibrated by {calibration}, and the threshold "
        f"was set {rule}, on real rows held out in up to {train['folds']} folds of the training "
        "data."
    )
    if not split["train"]:
        yield f"It was evaluated, with no refitting, on {split['test']:,} external rows."
    elif split["evaluation"] == "folds":
        others = "earlier rows" if split["method"] == "time" else "the other folds"
        yield (
            f"It was evaluated on {split['test']:,} rows in those same folds. Each fold's model, "
            f"calibration and threshold were fitted on {others} alone."
        )
    elif split["evaluation"] == "sites":
        yield (
            f"It was evaluated on {split['test']:,} rows by internal-external cross-validation: "
            f"the whole procedure was repeated without each {schema.site}, and tested there."
        )
    elif split["evaluation"] == "nested":
        yield (
            f"The whole procedure was evaluated on {split['test']:,} rows by "
            f"{counted(split['rounds'], 'round')} of nested {split['folds']}-fold cross-validation."
        )
    else:
        source = "a separate file" if split["supplied"] else f"a {split['method']} split"
        yield (
            f"It was developed on {split['distinct']:,} rows and tested on {split['test']:,} "
            f"others, from {source}."
        )
        if split["refit"]:
            yield f"The final model was then fitted in the same way on all {split['refit']:,} rows."
    if schema.group:
        yield f"The rows of one {schema.group} were never both trained and tested on."
    if summary["sites"] and summary["sites"]["pooled"]:
        yield (
            "The sites' figures were pooled by a random-effects meta-analysis, with Paule and "
            "Mandel's variance, Hartung and Knapp's interval, and a prediction interval."
        )
    yield (
        "Intervals are at 95%: Wilson's for rates, Wilson's with a bootstrap's effective sample "
        "size for the ROC AUC and average precision, and cluster-robust for the calibration. The "
        f"software was Rarefold {__version__}, with the seed {params['seed']}."
    )


# A paper's first table: each column's values and gaps, by cohort and by outcome.

# Longer tables are not read. The first columns and the most frequent levels are given.
MAX_COLUMNS = 200
MAX_LEVELS = 20


def characteristics(cohorts: dict[str, pd.DataFrame], schema: Schema) -> pd.DataFrame:
    """Return a line for each number, level and count of gaps, with a column for each set of rows.

    The values are those observed, before any imputation or weighting. Levels that few people have
    are pooled.
    """
    groups = {}
    for cohort, rows in cohorts.items():
        if len(rows):
            groups[f"{cohort}: all"] = rows
            for code, label in enumerate(schema.classes):
                groups[f"{cohort}: {schema.target} {label}"] = rows[rows[schema.target] == code]
    everyone = pd.concat(cohorts.values(), ignore_index=True)
    people = people_of(everyone, schema)
    lines = {("rows", "n"): [f"{len(rows):,}" for rows in groups.values()]}
    names = [*schema.of_kind(NUMBER, DURATION, FLAG, CATEGORY)[:MAX_COLUMNS], schema.site]
    for name in (name for name in names if name and name in next(iter(groups.values()))):
        columns = [rows[name] for rows in groups.values()]
        observed = [values.dropna() for values in columns]
        if name in schema.of_kind(NUMBER, DURATION):
            lines[name, "median (quartiles)"] = list(map(_quartiles, observed))
        else:
            levels = nameable(everyone[name], people)[:MAX_LEVELS]
            for level in levels:
                text = f"{level:g}" if isinstance(level, float) else level
                lines[name, f"{text}, n (%)"] = [_count(values == level) for values in observed]
            if not everyone[name].dropna().isin(levels).all():
                pooled = [_count(~values.isin(levels)) for values in observed]
                lines[name, "(all others), n (%)"] = pooled
        lines[name, "missing, n (%)"] = [_count(values.isna()) for values in columns]
    index = pd.MultiIndex.from_tuples(lines, names=["variable", "statistic"])
    return pd.DataFrame(list(lines.values()), index, list(groups)).reset_index()


def _quartiles(values: pd.Series) -> str:
    if values.empty:
        return ""
    low, median, high = (
        np.format_float_positional(value, 4, fractional=False, trim="-")
        for value in values.quantile([0.25, 0.5, 0.75])
    )
    return f"{median} ({low} to {high})"


def _count(is_counted: pd.Series) -> str:
    return f"{is_counted.sum():,} ({is_counted.mean():.1%})" if len(is_counted) else ""
