"""`rarefold monitor`: the page that compares the journal's rows with what the reports promised."""

from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from rarefold._core.errors import RarefoldError, counted
from rarefold._core.files import write_json
from rarefold._core.numerics import evenly
from rarefold.metrics import live
from rarefold.metrics.live import SAMPLE, columns_checked_for_drift, drift
from rarefold.model.live import version_folder
from rarefold.parameters.params import Params
from rarefold.project.data.held_out_rows import SPLIT
from rarefold.project.data.overlap import MAX_DUPLICATE_RATE, case_keys
from rarefold.project.data.rows import read_log
from rarefold.project.layout import Project
from rarefold.project.versions.folders import read_stored_table
from rarefold.project.versions.reading import read_record
from rarefold.report.page import write_live_page
from rarefold.schema.parsing import parse
from rarefold.schema.repeats import row_hashes
from rarefold.schema.schema import Schema
from rarefold.schema.timeline import TICKS_PER_UNIT, time_value
from rarefold.serving.journal.access import JournalAccess
from rarefold.serving.journal.cells import from_cells, stored_columns
from rarefold.serving.journal.labels import promise_of_version, with_truth
from rarefold.serving.journal.store import Journal
from rarefold.serving.opening import ModelSource

FORMAT = 1
# A period's drift is measured on this many of its rows, as many as a version keeps from training.
SAMPLE_ROWS = 2_000
# The period is the shortest of these that the journal's span in days allows, or else a month.
MAX_DAYS_FOR = {"day": 14, "week": 366}
# A time column of numbers is divided into a power of ten that gives at most this many periods.
MAX_NUMBERED_PERIODS = 30
_PANDAS_PERIODS = {"hour": "h", "day": "D", "week": "W", "month": "M"}


@dataclass
class LiveReport:
    """The status and the sentences of `live.verdict`, with the figures behind them.

    `overall` is of every judged row, and `periods` is from `live.by_period`.
    """

    status: str
    verdict: list[str]
    overall: dict[str, Any]
    periods: list[dict[str, Any]]
    notes: list[str]


def monitor(project: Project, params: Params) -> LiveReport:
    """Judge the scored rows, and write `reports/live.html` and `reports/live.json`."""
    record = read_record(project)
    model, _ = ModelSource(project).load()
    schema = model.schema
    with JournalAccess.of(project, params.journal, dry_run=True) as access:
        journal = access.journal
        scored = with_truth(journal.table(), model.task, read_log(project, params, schema))
        scored["version"] = scored["version"].fillna(0)  # a model that no project published
        notes = []
        if n_fitted := len(fitted := _rows_fitted_on(project, journal, scored, schema)):
            scored = scored.drop(fitted)
            notes.append(
                f"{counted(n_fitted, 'row is', 'rows are')} left out, since the version that "
                "scored them was trained or tested on them."
            )
        scored["period"] = _periods(scored, schema, params.monitor.period)
        promises = {
            int(version): promise_of_version(project, int(version))
            for version in scored["version"].unique()
        }
        periods = live.by_period(scored, promises)
        groups = [rows for _, rows in scored.groupby(["period", "version"])]
        for period, rows in zip(periods, groups, strict=True):
            _add_drift(period, project, journal, rows, schema, params.update.max_drift)
    if model.task.has_rare_rows:
        notes += [
            f"The metrics of version {version} are not here, so its rows are not judged."
            for version, promise in promises.items()
            if not promise
        ]
    judged = pd.concat([scored.iloc[:0], *map(live.fairly_labelled, groups)])
    overall: dict[str, Any] = {
        "rows": len(scored),
        "alarms": int(scored["alarm"].sum()),
        "judged": len(judged),
    }
    overall |= live.labelled_figures(judged)
    status, verdict = live.verdict(periods, record.current)
    report = LiveReport(status, verdict, overall, periods, notes)
    content = {"format": FORMAT, "status": status, "verdict": verdict, **overall}
    write_json(project.reports / "live.json", content | {"periods": periods, "notes": notes})
    write_live_page(project.reports / "live.html", schema.target, **vars(report))
    return report


def _periods(scored: pd.DataFrame, schema: Schema, period: str | float | None) -> pd.Series:
    """Return the start of each row's period: by its own time if that is a calendar's."""
    is_calendar = not schema.timeline or schema.timeline.shared_calendar
    has_times = is_calendar and len(scored) > 0 and scored["time"].notna().all()
    of_dates = not has_times or schema.time_kind == parse.DATE
    if period is not None and of_dates != isinstance(period, str):
        expected = "hour, day, week or month" if of_dates else "a number, as the times are numbers"
        raise RarefoldError(f"monitor.period cannot be {period!r} for these rows. Use {expected}.")
    times = scored["time"] if has_times else scored["scored_at"] * TICKS_PER_UNIT["second"]
    span = times.max() - times.min()
    if not of_dates:
        length = float(period or 10 ** np.ceil(np.log10(span / MAX_NUMBERED_PERIODS or 1)))
        return (times // length * length).round(9).map(lambda start: time_value(start, False))
    fitting = (name for name, days in MAX_DAYS_FOR.items() if span <= days * TICKS_PER_UNIT["day"])
    period = str(period or next(fitting, "month"))
    dates = pd.to_datetime(times.astype("int64"), unit="us")
    starts = dates.dt.to_period(_PANDAS_PERIODS[period]).dt.start_time
    return starts.dt.strftime("%Y-%m-%d %H:%M" if period == "hour" else "%Y-%m-%d")


def _rows_fitted_on(
    project: Project, journal: Journal, scored: pd.DataFrame, schema: Schema
) -> pd.Index:
    """Return the numbers of the rows that were among their own version's training or test rows."""
    cases: dict[int, int] = {}
    for chunk in journal.cells():
        numbers, cells = zip(*chunk, strict=True)
        keys = case_keys(from_cells(cells, schema, stored_columns(schema)), schema)
        cases.update(zip(numbers, keys.tolist(), strict=True))
    fitted = scored.index[:0]
    version: Any
    for version, rows in scored.groupby("version"):
        with suppress(RarefoldError):  # format 1 kept no record of its rows
            path = version_folder(project.models, int(version)) / SPLIT
            known = read_stored_table(path, ["key"])["key"]
            case = np.array([cases.get(number, 0) for number in rows.index], np.uint64)
            first_copy, second_copy = (
                np.isin(row_hashes(pd.DataFrame({"case": case, "copy": copy})), known)
                for copy in (0, 1)
            )
            # Where rows are often equal by chance, an equal row need not be the same case.
            if second_copy.sum() <= 2 * MAX_DUPLICATE_RATE * first_copy.sum():
                fitted = fitted.append(rows.index[first_copy])
    return fitted


def _add_drift(
    period: dict[str, Any],
    project: Project,
    journal: Journal,
    rows: pd.DataFrame,
    schema: Schema,
    max_drift: float,
) -> None:
    """Add to a period its most drifted column, and a sentence if that is past `max_drift`."""
    period["drift"] = None
    with suppress(RarefoldError):
        training = read_stored_table(version_folder(project.models, period["version"]) / SAMPLE)
        names = [name for name in columns_checked_for_drift(schema) if name in training]
        cells = journal.cells_of(rows.index[evenly(len(rows), SAMPLE_ROWS)].tolist())
        distances = drift(from_cells(cells, schema, names), training)
        period["drift"] = distances[distances > 0].head(1).to_dict()
        period["watch"] += [
            f"{name!r} has drifted by {size:.2f} from the training rows."
            for name, size in period["drift"].items()
            if size > max_drift
        ]
