"""A model's answers for some rows, and their output columns."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy.special import softmax

from rarefold._core.errors import RarefoldError, counted, require_number
from rarefold._core.numerics import Array, unused_name
from rarefold.explanation.reasons import LEADING, Reason
from rarefold.model.fitted import FittedModel
from rarefold.schema.schema import Schema
from rarefold.steps.capacity import TOP_PER, in_partial_periods
from rarefold.steps.heads import classes_for
from rarefold.tasks.base import Task

Columns = dict[str, Any]


@dataclass(frozen=True)
class Request:
    """What is asked of a model: a threshold in place of its own, quantiles, and limits to pass."""

    threshold: float | None = None
    levels: Sequence[float] = (0.05, 0.5, 0.95)
    limits: Sequence[float] = ()

    @classmethod
    def of(
        cls,
        task: Task,
        threshold: float | None = None,
        quantiles: Any = None,
        above: Any = None,
        by_sample: bool = False,
    ) -> Self:
        """Return the request for a user's options, or raise unless the model can answer it."""
        if threshold is not None:
            require_number("The threshold", threshold, 0, 1)
        task.check_request(bool(quantiles or above), by_sample)
        levels = checked_levels(quantiles).tolist() if quantiles else cls.levels
        return cls(threshold, levels, checked_numbers("above", above).tolist() if above else ())


@dataclass
class Answers:
    """A model's predictions for some rows.

    Attributes
    ----------
    scores : ndarray
        The uncalibrated scores, from which the head gives any other answer.
    probabilities : ndarray of shape (n_rows, n_classes)
        In the order of the schema's classes.
    predicted : ndarray of int
        Each row's class index, at the threshold that was asked for.
    risk : ndarray of float
        Each row's probability of being in any rare class.
    alarms : ndarray of bool
        The rows that are predicted to be rare.
    usual_alarms : ndarray of bool
        The same at the model's own threshold, which the batch check and the journal get.
    marks : dict of ndarray
        The result of `spectrum_marks`, if there was a `Request`.
    columns : dict of ndarray
        The output columns by name, if there was a `Request`.
    reasons : list of lists of Reason, optional
        Each row's leading reasons, if they were asked for.
    doubtful : ndarray of str
        Why each row's answer is not to be trusted, or "". Such a row feeds no history.
    unflagged : ndarray of bool, optional
        Under the rule `top_per`, the rows that get no prediction, since their period is not whole.
    """

    scores: Array
    probabilities: Array
    predicted: Array
    risk: Array
    alarms: Array
    usual_alarms: Array
    doubtful: Array
    marks: dict[str, Array] = field(default_factory=dict)
    columns: Columns = field(default_factory=dict)
    reasons: list[list[Reason]] | None = None
    unflagged: Array | None = None

    @property
    def priority(self) -> Array:
        """What ranks the rows for review: the expected loss if there is one, or else the risk."""
        return self.columns.get("expected_loss", self.risk)


def withhold_flags(
    model: FittedModel, rows: pd.DataFrame, answers: Answers, request: Request | None
) -> None:
    """Under `top_per`, take the flags from the answers for conformed rows of partial periods."""
    if model.rule["rule"] != TOP_PER:
        return
    is_partial = in_partial_periods(rows, model.schema, model.rule, model.about["whole_period"])
    answers.usual_alarms = answers.usual_alarms & ~is_partial
    if is_partial.any() and (request is None or request.threshold is None):
        answers.unflagged, answers.alarms = is_partial, answers.usual_alarms
        answers.predicted = classes_for(answers.alarms, answers.probabilities, model.schema.rare)


def about_flags(model: FittedModel, answers: Answers) -> list[str]:
    """Return a message if some of the answers have no flag."""
    if answers.unflagged is None:
        return []
    return [
        f"{counted(int(answers.unflagged.sum()), 'row gets', 'rows get')} a probability and no "
        f"flag. The rule top_per needs a whole period's rows together, and so at least "
        f"{model.about['whole_period']:,}."
    ]


def output_columns(
    model: FittedModel, rows: pd.DataFrame, answers: Answers, request: Request
) -> Columns:
    """Return the output columns of conformed rows: their classes', and then their task's."""
    task = model.task
    asked = request.levels, request.limits
    return {
        **class_columns(task, answers),
        **task.further_columns(model.head, answers.scores, answers.risk, rows, *asked),
        **spectrum_columns(task.schema, answers),
    }


def class_columns(task: Task, answers: Answers) -> Columns:
    """Return the predicted label and the probabilities, which every task has."""
    labels = np.array(task.schema.classes, object)[answers.predicted]
    if answers.unflagged is not None:
        labels[answers.unflagged] = None
    return {"prediction": labels} | task.probability_columns(answers.probabilities)


def spectrum_marks(model: FittedModel, rows: pd.DataFrame, alarms: Array) -> dict[str, Array]:
    """Return those of "unusual", "unknown_score" and "sources" that the model can tell of spectra.

    The last has a column for each rare class, which says whether it is present.
    """
    marks = {"unusual": model.unusual(rows, alarms)} if model.unusual else {}
    if model.spectrum_checks and model.spectrum_checks.unknown is not None:
        scores, sources = model.spectrum_checks.contents(rows)
        marks |= {"unknown_score": scores} | ({} if sources is None else {"sources": sources})
    return marks


def spectrum_columns(schema: Schema, answers: Answers) -> Columns:
    """Return the marks, with the sources as text such as "Co-60 + Cs-137" or "Cs-137 + unknown".

    An unknown spectrum's `prediction` says so. Its class, and so any alarm, stays in `nearest`. An
    alarm that is too weak for its shape to tell gets that class as its source, and background none.
    """
    columns = dict(answers.marks)
    scores, sources = columns.pop("unknown_score", None), columns.pop("sources", None)
    if scores is None:
        return columns
    unknown = scores > 1
    word = unused_name("unknown", [label.casefold() for label in schema.classes])
    nearest = np.array(schema.classes, object)[answers.predicted]
    columns |= {
        "prediction": np.where(unknown, word, nearest),
        "unknown": unknown,
        "unknown_score": scores,
        "nearest": nearest,
    }
    if sources is None or len(schema.rare) == 1:
        return columns
    is_predicted = answers.predicted[:, None] == schema.rare
    is_clear = unknown | (is_predicted.any(axis=1) & sources.any(axis=1))
    is_named = np.column_stack([np.where(is_clear[:, None], sources, is_predicted), unknown])
    names = np.array([*(schema.classes[code] for code in schema.rare), word], object)
    return columns | {"sources": np.array([" + ".join(names[row]) for row in is_named], object)}


def naming_columns(schema: Schema) -> list[str | None]:
    """Return the columns, besides the id, by which a user of this task finds a row again."""
    of_spectra = ["file", "spectrum", "time"] if schema.is_spectrum else []
    return [*of_spectra, *schema.context, schema.clock]


def reason_columns(reasons: list[list[Reason]] | None) -> Columns:
    """Return the text columns `reason_1`, `reason_2`, ..., empty where a row has fewer reasons."""
    if reasons is None:
        return {}
    columns = {}
    for rank in range(LEADING):
        texts = [str(row[rank]) if rank < len(row) else None for row in reasons]
        columns[f"reason_{rank + 1}"] = pd.array(texts, "str")
    return columns


def as_records(schema: Schema, answers: Answers) -> list[dict[str, Any]]:
    """Return each row's answer for JSON, where columns such as `quantile_0.5` form one object."""
    columns = {name: values.tolist() for name, values in answers.columns.items()}
    if len(schema.classes) > 2:
        columns["probability"] = answers.risk.tolist()
    prefixes = {"probabilities": "probability_", "quantiles": "quantile_", "above": "above_"}
    for group, prefix in prefixes.items():
        names = [name for name in columns if name.startswith(prefix)]
        if names:
            columns[group] = _by_row({name[len(prefix) :]: columns.pop(name) for name in names})
    columns["doubtful"] = [cause or None for cause in answers.doubtful]
    if answers.reasons is not None:
        columns["reasons"] = [[asdict(reason) for reason in row] for row in answers.reasons]
    return _by_row(columns)


def _by_row(columns: dict[str, list[Any]]) -> list[dict[str, Any]]:
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def checked_levels(given: Any) -> Array:
    """Return the levels of quantiles as a 1-D array, or raise unless they are chances."""
    levels = checked_numbers("levels", given)
    if not ((levels > 0) & (levels < 1)).all():
        raise RarefoldError(
            f"Levels must be above 0 and below 1, such as 0.95, and these are {levels.tolist()}."
        )
    return levels


def checked_numbers(name: str, given: Any) -> Array:
    """Return a number or a list of numbers as a 1-D array. `name` names it in errors."""
    try:
        numbers = np.atleast_1d(np.asarray(given, np.float64))
    except (TypeError, ValueError):
        numbers = np.empty(0)
    if numbers.ndim != 1 or not len(numbers) or np.isnan(numbers).any():
        raise RarefoldError(f"{name} must be a number or a list of numbers, not {given!r:.80}.")
    return numbers


# Combining the predictions for one sample's replicates.

# A probability that has rounded to 0 must not outvote every other replicate.
SMALLEST_PROBABILITY = 1e-15


def log_probabilities(probabilities: Array) -> Array:
    """Return the logs that `pooled` takes the means of."""
    return np.log(np.maximum(probabilities, SMALLEST_PROBABILITY))


def pooled(mean_logs: Array) -> Array:
    """Return each sample's probabilities, from the means of its replicates' `log_probabilities`.

    This averages the log-odds. Adding them up would treat the replicates as independent, though
    they share whatever is odd about their sample. So copies of a row change nothing.
    """
    return softmax(mean_logs, axis=1)
