"""What a batch's labels say on arrival: their rate of rare rows, and how the live model did."""

import numpy as np
import pandas as pd

from rarefold.evaluation import live
from rarefold.evaluation.drift import columns_checked_for_drift, drift
from rarefold.evaluation.events import independent_cases
from rarefold.evaluation.promises import Rate, percent
from rarefold.history.censoring import as_if_followed
from rarefold.project.versions.learning import Learner
from rarefold.project.versions.old_columns import as_trained
from rarefold.project.versions.outcome import Outcome
from rarefold.schema.schema import Schema
from rarefold.schema.targets.base import UNKNOWN
from rarefold.schema.targets.metrics import ranking
from rarefold.schema.timeline import ticks
from rarefold.serving.journal.labels import Joined
from rarefold.serving.journal.outcomes import promise_of_version, with_truth

# Only the most drifted columns are reported, so that the message fits on a line or two.
MAX_DRIFTED_COLUMNS = 5


def unusual_rate(learner: Learner, rows: pd.DataFrame) -> str:
    """Return why newly labelled rows are held for their rate of rare rows, or "" if not."""
    factor = learner.params.update.max_rate_change
    schema = learner.live.model.schema_
    known = _mature(learner.known, schema, learner.known)
    rows = _mature(rows, schema, pd.concat([learner.known, rows]))
    # In a young cohort only the early events are known, and its weights allow for that.
    if factor is None or rows.empty or known.empty or schema.follow_up:
        return ""
    usual, seen = _rare_rate(known, schema), _rare_rate(rows, schema)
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


def _mature(rows: pd.DataFrame, schema: Schema, every_row: pd.DataFrame) -> pd.DataFrame:
    """Return the rows that have a label, and whose label delay had passed by the latest row."""
    is_mature = schema.target_type.codes(rows) != UNKNOWN
    if schema.timeline and schema.timeline.shared_calendar:
        latest = ticks(every_row[schema.time]).max()
        is_mature &= ticks(rows[schema.time]) + schema.timeline.delay <= latest
    return rows[is_mature]


def _units(rows: pd.DataFrame, schema: Schema) -> np.ndarray:
    name = schema.entity or schema.group
    return pd.factorize(rows[name], use_na_sentinel=False)[0] if name else np.arange(len(rows))


def _rare_rate(rows: pd.DataFrame, schema: Schema) -> Rate:
    return Rate.of(np.isin(schema.target_type.codes(rows), schema.rare), _units(rows, schema))


def score_before_learning(
    outcome: Outcome, learner: Learner, rows: pd.DataFrame, late: Joined | None
) -> None:
    """Store in `outcome` the new rows' drift, and how the live model did on them.

    For `late` labels, the figures are of the answers that were given at the time.
    """
    column_drift = drift(rows[columns_checked_for_drift(learner.schema)], learner.before.train)
    outcome.drift = column_drift[column_drift > 0].head(MAX_DRIFTED_COLUMNS).to_dict()
    model = learner.live.model
    schema = model.schema_
    version = model.version_
    if schema.follow_up and not (rows[schema.target] == 0).any():
        return  # no row has reached the horizon
    if late:
        before, after = (with_truth(table, schema, None) for table in (late.before, late.after))
        scored = after[after["truth"].notna() & before["truth"].isna()]
        version = next(iter(scored["version"].mode()), version)
        risk = scored["probability"].to_numpy()
        outcome.before = ranking(scored["truth"].to_numpy(int), np.column_stack([1 - risk, risk]))
    else:
        rows = as_trained(schema, model.examples(rows, learner.log))
        probabilities = model.probabilities(rows)
        chosen = as_if_followed(rows, schema.target_type.codes(rows), probabilities[:, -1])
        rows, probabilities = rows.iloc[chosen], probabilities[chosen]
        codes = schema.target_type.codes(rows)
        outcome.before = ranking(codes, probabilities)
        units = _units(rows, schema) if schema.group else chosen
        columns = {
            "truth": np.isin(codes, schema.rare).astype(float),
            "probability": probabilities[:, schema.rare].sum(axis=1),
            "alarm": np.isin(model.decide(probabilities, rows), schema.rare),
            "unit": independent_cases(rows, schema, units) if len(rows) else units,
        }
        scored = pd.DataFrame(columns)
    figures = live.labelled_figures(scored)
    names = ("recall", "false_alarm_rate")
    outcome.live = {name: value for name in names if (value := figures[name]) is not None}
    outcome.judged = len(scored)
    outcome.broken = live.broken_by(scored, promise_of_version(learner.project, int(version or 0)))
