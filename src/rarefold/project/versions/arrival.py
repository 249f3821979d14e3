"""What a batch's labels say on arrival: their rate of rare rows, and how the live model did."""

import numpy as np
import pandas as pd

from rarefold.evaluation import live
from rarefold.evaluation.drift import columns_checked_for_drift, drift
from rarefold.evaluation.metrics import ranking
from rarefold.evaluation.promises import Rate, percent
from rarefold.history.censoring import as_if_followed
from rarefold.project.versions.learning import Learner
from rarefold.project.versions.old_columns import as_trained
from rarefold.project.versions.outcome import Outcome
from rarefold.schema.schema import Schema
from rarefold.serving.journal.labels import Joined
from rarefold.serving.journal.outcomes import promise_of_version, with_truth
from rarefold.tasks.base import Task

# Only the most drifted columns are reported, so that the message fits on a line or two.
MAX_DRIFTED_COLUMNS = 5


def unusual_rate(learner: Learner, rows: pd.DataFrame) -> str:
    """Return why newly labelled rows are held for their rate of rare rows, or "" if not."""
    factor = learner.params.update.max_rate_change
    task = learner.live.model.task
    known = task.settled(learner.known, learner.known)
    rows = task.settled(rows, pd.concat([learner.known, rows]))
    if factor is None or learner.force or rows.empty or known.empty:
        return ""
    usual, seen = _rare_rate(known, task), _rare_rate(rows, task)
    if seen.share < usual.share:
        # A few entities with no case cannot show how alike their rows are. The known rows can.
        seen = Rate(seen.share, len(rows) * usual.size / len(known))
    if not usual.share or not seen.differs(usual, factor):
        return ""
    cause = (
        "Its latest cases may not have been confirmed yet. Wait for them, or set data.label_delay"
        if seen.share < usual.share
        else "It may have only the confirmed or the reviewed cases. Add the other rows, or set "
        "data.label_delay and list the confirmed cases of scored rows"
    )
    return (
        f"{percent(seen.share)} of its {len(rows):,} labelled rows are rare, and usually "
        f"{percent(usual.share)} are, so learning it would bend every probability. {cause}. If the "
        "rate has really changed, use `rarefold update --force`."
    )


def _units(rows: pd.DataFrame, schema: Schema) -> np.ndarray:
    name = schema.entity or schema.group
    return pd.factorize(rows[name], use_na_sentinel=False)[0] if name else np.arange(len(rows))


def _rare_rate(rows: pd.DataFrame, task: Task) -> Rate:
    return Rate.of(np.isin(task.codes(rows), task.schema.rare), _units(rows, task.schema))


def score_before_learning(
    outcome: Outcome, learner: Learner, rows: pd.DataFrame, late: Joined | None
) -> None:
    """Store in `outcome` the new rows' drift, and how the live model did on them.

    For `late` labels, the figures are of the answers that were given at the time.
    """
    column_drift = drift(rows[columns_checked_for_drift(learner.schema)], learner.before.train)
    outcome.drift = column_drift[column_drift > 0].head(MAX_DRIFTED_COLUMNS).to_dict()
    model = learner.live.model
    schema = model.schema
    version = model.version
    task = model.task
    if not task.can_judge(rows):
        return
    if late:
        before, after = (with_truth(table, task, None) for table in (late.before, late.after))
        scored = after[after["truth"].notna() & before["truth"].isna()]
        version = next(iter(scored["version"].mode()), version)
        risk = scored["probability"].to_numpy()
        outcome.before = ranking(scored["truth"].to_numpy(int), np.column_stack([1 - risk, risk]))
    else:
        rows = as_trained(schema, task.later_examples(rows, model.history, learner.log))
        probabilities = model.probabilities(rows)
        chosen = as_if_followed(rows, task.codes(rows), probabilities[:, -1])
        rows, probabilities = rows.iloc[chosen], probabilities[chosen]
        codes = task.codes(rows)
        outcome.before = ranking(codes, probabilities)
        units = _units(rows, schema) if schema.group else chosen
        columns = {
            "truth": np.isin(codes, schema.rare).astype(float),
            "probability": probabilities[:, schema.rare].sum(axis=1),
            "alarm": np.isin(model.decide(probabilities, rows), schema.rare),
            "unit": task.cases(rows, units) if len(rows) else units,
        }
        scored = pd.DataFrame(columns)
    figures = live.labelled_figures(scored)
    names = ("recall", "false_alarm_rate")
    outcome.live = {name: value for name in names if (value := figures[name]) is not None}
    outcome.judged = len(scored)
    outcome.broken = live.broken_by(scored, promise_of_version(learner.project, int(version or 0)))
