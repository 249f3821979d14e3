"""The material for a paper: tables, figures as SVG files, and a paragraph of methods.

`docs/study.md` lists the files.
"""

import base64
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from rarefold import __version__
from rarefold._core.errors import counted, listing
from rarefold._core.files import write_text
from rarefold.evaluation.validation import MAX_SITE_FOLDS
from rarefold.history.censoring import MAX_WEIGHT, Censoring
from rarefold.metrics.intervals import WIDER_RANKING, WIDER_RATE
from rarefold.metrics.subgroups import MIN_CASES, nameable, people_of
from rarefold.model.fitted import FittedModel
from rarefold.reading.write import write_table
from rarefold.report.model import describe_rule, rebalancing
from rarefold.schema.column import CATEGORY, DURATION, FLAG, NUMBER
from rarefold.schema.sampled import representative_rows
from rarefold.schema.schema import Schema
from rarefold.schema.splits import UNKNOWN
from rarefold.steps.odds import describe_fits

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
    cohorts: dict[str, pd.DataFrame],
) -> None:
    """Replace the folder with the material. `figures` are the report's, as data URLs by name.

    `cohorts` has the conformed rows to describe, by name. The first has any censored rows too.
    """
    shutil.rmtree(folder, ignore_errors=True)
    tables = {
        "characteristics": characteristics(cohorts, model.schema),
        "flow": pd.DataFrame(_flow(summary), columns=["step", "rows"]),
        "performance": _performance(summary),
    }
    shared = ("sites", "subgroups", "totals")
    tables |= {name: table for name, table in summary["plots"].items() if name in shared}
    for name, table in tables.items():
        write_table([table], folder / f"{name}.csv")
    for name, url in figures.items():
        write_text(folder / f"{name}.svg", base64.b64decode(url.partition(",")[2]).decode())
    write_text(folder / "methods.txt", " ".join(_methods(model, summary, cohorts)) + "\n")


def _flow(summary: dict[str, Any]) -> Iterator[tuple[str, int]]:
    """Yield the number of rows at each step. Each is left out or used, so they add up."""
    split = summary["split"]
    if not split["train"]:
        learned = summary["metrics"].get("learned_rows_left_out", 0)
        left_out = {"no label": split["unlabelled"]}
        if split["out_of_reach"]:
            left_out["of a kind that was not followed to the horizon"] = split["out_of_reach"]
        left_out["outcome not known at the horizon"] = split["without_outcome"]
        if learned:
            left_out["learned by the model"] = learned
        yield "In the file", split["test"] + sum(left_out.values())
        yield from ((f"Left out: {reason}", n_rows) for reason, n_rows in left_out.items())
        yield "Evaluated", split["test"]
        return
    profile = summary["profile"]
    yield "In the table", profile["rows"]
    yield "Left out: no label", profile["unlabelled_rows"]
    if split["without_outcome"]:
        yield "Censored before the horizon, and used for the weights", split["without_outcome"]
    used = split["distinct"] + (split["test"] if split["evaluation"] == "holdout" else 0)
    others = profile["rows"] - profile["unlabelled_rows"] - split["without_outcome"] - used
    if sample := summary["metrics"].get("sample"):
        others -= sample["left_out"]
    if others > 0:
        yield "Left out: outcome not known, or too close to a test row", others
    elif others:
        yield "Added by later batches", -others
    if sample:
        yield "Left out by sampling, and made up for by weights", sample["left_out"]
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
    if value := metrics.get("value"):
        lines += [
            (name, value[name], value.get(f"{name}_low"), value.get(f"{name}_high"))
            for name in ("rmse", "mae", "pinball", "expected_total", "total", "total_ratio")
            if name in value
        ]
    for name, mean in (summary["sites"] or {}).get("pooled", {}).items():
        lines.append((f"{name}, pooled over sites", mean["value"], mean["low"], mean["high"]))
        lines.append((f"{name}, at a new site", None, mean["new_site_low"], mean["new_site_high"]))
    return pd.DataFrame(lines, columns=["measure", "value", "low", "high"])


def _methods(
    model: FittedModel, summary: dict[str, Any], cohorts: dict[str, pd.DataFrame]
) -> Iterator[str]:
    """Yield the sentences that say what was run."""
    yield from model.task.methods()
    if not summary["split"]["train"]:  # what was left out of the file, or looked wrong in it
        yield from (*summary["notes"], *summary["doubts"])
    if model.schema.follow_up:
        yield from _on_censoring(model.schema, summary["split"], next(iter(cohorts.values())))
    if sample := summary["metrics"].get("sample"):
        yield (
            f"We sampled {sample['rows']:,} rows by outcome, and weighted them by the inverse "
            "of their chances in the calibration and every figure. Each column of the "
            "characteristics is of a simple random sample of its rows."
        )
    yield from _on_the_model(model, cohorts)
    if summary["split"]["train"] and (fits := describe_fits(summary["published"].steps)):
        yield fits
    yield from _on_the_test(model.schema, summary["split"])
    yield from _on_the_figures(model.schema, summary)
    yield f"The software was Rarefold {__version__}, with the seed {model.about['params']['seed']}."


def _on_censoring(schema: Schema, split: dict[str, Any], cohort: pd.DataFrame) -> Iterator[str]:
    censoring = Censoring.of(cohort, schema)
    if not censoring.is_censored.any():
        yield "No row was censored before then."
        return
    uses = "the fit, the calibration and every figure" if split["train"] else "every figure"
    yield (
        f"Of {len(cohort):,} rows, {censoring.is_event.sum():,} had the event by then, and "
        f"{censoring.is_censored.sum():,} were censored before. Censoring was handled by "
        f"inverse-probability weights, of at most {MAX_WEIGHT:g}, in {uses}. The chance of still "
        f"being followed was from {censoring.describe()}. Competing risks were not modelled."
    )


def _on_the_model(model: FittedModel, cohorts: dict[str, pd.DataFrame]) -> Iterator[str]:
    params = model.about["params"]
    train = params["train"]
    filled = [name for name in model.schema.given if name not in model.steps.unfilled]
    if any(rows[filled].isna().any(axis=None) for rows in cohorts.values()):
        indicators = ", with indicators of missingness" * params["impute"].get("indicators", False)
        method = model.describe_imputation()["method"]
        yield (
            "For prediction, missing values were filled by single imputation "
            f"({method}){indicators}."
        )
    else:
        yield "No value was imputed."
    n_known = next(iter(cohorts.values())).filter(list(model.schema.given)).count()
    if empty := n_known.index[n_known == 0].tolist():
        yield f"No row had a value of {listing(empty)}."
    classifier = CLASSIFIERS.get(train["classifier"], f"the classifier {train['classifier']}")
    fitted, calibration = model.task.describe_fit(
        classifier, rebalancing(params), CALIBRATIONS[train["calibration"]]
    )
    yield f"The model was {fitted}."
    n_folds = model.cross_fit and len(np.unique(model.cross_fit.held_out.folds))
    yield (
        f"Its scores were calibrated by {calibration}, on real rows held out in "
        f"{counted(n_folds, 'fold') if n_folds else 'folds'} of the training data."
    )
    if model.task.weighs_amounts(model.rule):
        yield "The threshold was set by each row's amount."
    elif train["threshold"]["rule"] == "fixed":
        yield f"The threshold was fixed at {train['threshold']['value']:g}."
    else:
        yield f"The threshold was set on those rows, for {describe_rule(train['threshold'])}."


def _on_the_test(schema: Schema, split: dict[str, Any]) -> Iterator[str]:
    rows = "rows with a known outcome" if split["without_outcome"] else "rows"
    if not split["train"]:
        yield f"It was evaluated, with no refitting, on {split['test']:,} external {rows}."
        return
    if split["evaluation"] == "folds":
        others = "earlier rows" if split["method"] == "time" else "the other folds"
        yield (
            f"It was evaluated on {split['test']:,} {rows} in those same folds. Each fold's "
            f"model, calibration and threshold were fitted on {others} alone."
        )
    elif split["evaluation"] == "sites":
        yield f"It was evaluated on {split['test']:,} {rows} by internal-external cross-validation."
    elif split["evaluation"] == "nested":
        yield (
            f"The whole procedure was evaluated on {split['test']:,} {rows} by "
            f"{counted(split['rounds'], 'round')} of nested {split['folds']}-fold cross-validation."
        )
    else:
        source = "a separate file" if split["supplied"] else f"a {split['method']} split"
        yield (
            f"It was developed on {split['distinct']:,} {rows} and tested on {split['test']:,} "
            f"others, from {source}."
        )
    if n_learned := split["refit"] or (split["rounds"] and split["distinct"]):
        yield f"The final model was fitted in the same way on all {n_learned:,} {rows}."
    if schema.group:
        yield f"The rows of one {schema.group} were never both trained and tested on."
    if schema.site:
        left_out = f"each {schema.site}"
        if split["sites"] > MAX_SITE_FOLDS:
            left_out = f"each of {MAX_SITE_FOLDS} bundles of {schema.site}"
        yield f"The whole procedure was repeated without {left_out}, and tested there."


def _on_the_figures(schema: Schema, summary: dict[str, Any]) -> Iterator[str]:
    split = summary["split"]
    is_pooled = bool(summary["sites"] and summary["sites"]["pooled"])
    if is_pooled:
        yield (
            "The sites' figures were pooled by a random-effects meta-analysis, with Paule and "
            "Mandel's variance, Hartung and Knapp's interval, and a prediction interval. The "
            f"ROC AUC is of the sites with {MIN_CASES} or more cases. Observed over expected is of "
            "all sites, with variances from their expected cases."
        )
    bootstrapped = "the ROC AUC and average precision"
    if is_pooled and split["evaluation"] == "sites" and len(schema.classes) == 2:
        yield "The ROC AUC is that pooled one, with its interval."
        bootstrapped = "average precision"
    elif split["evaluation"] == "sites":
        yield "The ROC AUC is the mean of the sites' own, weighted by their cases."
    yield (
        "Intervals are at 95%: Wilson's with a cluster-robust effective sample size for rates, "
        f"Wilson's with a bootstrap's effective sample size for {bootstrapped}, and "
        "cluster-robust for the calibration."
    )
    if split["evaluation"] == "folds":
        yield (
            f"Since folds share their training rows, those of rates were made {WIDER_RATE:g} times "
            f"as wide and those of rankings {WIDER_RANKING:g} times, and they also span the final "
            "model's own calibration and threshold."
        )
    if summary["auc_is_widened"]:
        yield "That of the ROC AUC also allows for the differences between sites."


# A paper's first table: each column's values and gaps, by cohort and by outcome.

# Longer tables are not read. The first columns and the most frequent levels are given.
MAX_COLUMNS = 200
MAX_LEVELS = 20
# Fewer rows are counted and not described, since their quartiles would be their own values.
MIN_DESCRIBED = 5


def characteristics(cohorts: dict[str, pd.DataFrame], schema: Schema) -> pd.DataFrame:
    """Return a line for each number, level and count of gaps, with a column for each set of rows.

    The values are those observed, before any imputation or weighting. Levels that few people have
    are pooled.
    """
    outcomes = [f"{schema.target} {label}" for label in schema.classes]
    if schema.follow_up:  # a row without the event by then may have had it later
        outcomes = [f"{outcome} by {schema.horizon:g}" for outcome in ("no event", outcomes[1])]
    groups = {}
    for cohort, rows in cohorts.items():
        if len(rows):
            groups[f"{cohort}: all"] = representative_rows(rows, schema.target)
            for code, outcome in enumerate(outcomes):
                groups[f"{cohort}: {outcome}"] = representative_rows(
                    rows[rows[schema.target] == code]
                )
            if (is_censored := rows[schema.target] == UNKNOWN).any():
                groups[f"{cohort}: censored"] = rows[is_censored]
    everyone = pd.concat(cohorts.values())
    everyone = everyone[~everyone.index.duplicated()]
    people = people_of(everyone, schema)
    lines = {("rows", "n"): [f"{len(rows):,}" for rows in groups.values()]}
    groups = {
        name: rows if len(rows) >= MIN_DESCRIBED else rows[:0] for name, rows in groups.items()
    }
    names = [*schema.of_kind(NUMBER, DURATION, FLAG, CATEGORY)[:MAX_COLUMNS], schema.site]
    for name in (name for name in names if name and name in next(iter(groups.values()))):
        columns = [rows[name] for rows in groups.values()]
        observed = [values.dropna() for values in columns]
        # A number with two values, such as a sex coded 1 and 2, has no useful quartiles.
        if name in schema.of_kind(NUMBER, DURATION) and everyone[name].nunique() != 2:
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
    if len(values) < MIN_DESCRIBED:
        return ""
    low, median, high = (
        np.format_float_positional(value, 4, fractional=False, trim="-")
        for value in values.quantile([0.25, 0.5, 0.75])
    )
    return f"{median} ({low} to {high})"


def _count(is_counted: pd.Series) -> str:
    return f"{is_counted.sum():,} ({is_counted.mean():.1%})" if len(is_counted) else ""
