"""`rarefold monitor`: the page that compares the journal's rows with what the reports promised."""

from contextlib import suppress
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import numpy as np
import pandas as pd

from rarefold._core.errors import RarefoldError, counted
from rarefold._core.files import write_json
from rarefold._core.numerics import Array, evenly
from rarefold.history.outcomes import period_in_ticks
from rarefold.metrics import live
from rarefold.metrics.live import RUN_ROWS, SAMPLE, columns_checked_for_drift, drift_by_run
from rarefold.model.fitted import FittedModel
from rarefold.model.live import version_folder
from rarefold.parameters.params import Params, Threshold
from rarefold.project.data.held_out_rows import SAMPLE_ROWS, SPLIT
from rarefold.project.data.overlap import MAX_DUPLICATE_RATE, case_keys
from rarefold.project.layout import Project
from rarefold.project.versions.folders import read_stored_table
from rarefold.project.versions.holders import misled_versions
from rarefold.project.versions.reading import read_record
from rarefold.project.versions.record import Record
from rarefold.report.page import write_live_page
from rarefold.report.status import Period, Situation, verdict
from rarefold.schema.parsing import parse
from rarefold.schema.repeats import row_hashes
from rarefold.schema.schema import Schema
from rarefold.schema.timeline import TICKS_PER_UNIT, period_numbers, time_value
from rarefold.serving.journal.access import JournalAccess
from rarefold.serving.journal.cells import from_cells, stored_columns
from rarefold.serving.journal.database import HELD, WITHDRAWN
from rarefold.serving.journal.labels import promise_of_version, with_truth
from rarefold.serving.journal.store import Journal
from rarefold.serving.opening import ModelSource

# The format of `live.json`. Nothing reads the file back: it is made anew from the journal.
FORMAT = 2
# Drift is measured on about this many cells of a version's rows, which bounds the memory.
DRIFT_CELLS = 2_000_000
# The period is the shortest of these that the journal's span in days allows, or else a month.
MAX_DAYS_FOR = {"day": 14, "week": 366}
# A time column of numbers is divided into a power of ten that gives at most this many periods.
MAX_NUMBERED_PERIODS = 30
_PANDAS_PERIODS = {"hour": "h", "day": "D", "week": "W", "month": "M", "year": "Y"}


@dataclass
class LiveReport:
    """The status and the sentences of `verdict`, with the figures behind them.

    `overall` is of every judged row, and `periods` is from `live.by_period`.
    """

    status: str
    verdict: list[str]
    overall: dict[str, Any]
    periods: list[Period]
    notes: list[str]


def monitor(project: Project, params: Params) -> LiveReport:
    """Judge the scored rows, and write `reports/live.html` and `reports/live.json`."""
    record = read_record(project)
    model, _ = ModelSource(project).load()
    schema = model.schema
    lineage = list(dict.fromkeys([record.current or 0, *record.earlier[::-1]]))[::-1]
    with JournalAccess.of(project, params.journal, dry_run=True) as access:
        journal = access.journal
        events = access.events(schema)
        scored = with_truth(journal.table(), model.task, events, params.data.label_delay)
        situation = _situation(record, params, model, journal, scored)
        misled = misled_versions(project, params, record, journal, lineage)
        situation.has_learned_withdrawn = bool(misled)
        situation.sound_version = lineage[-len(misled) - 1] if len(misled) < len(lineage) else None
        scored, notes = _to_judge(project, journal, scored, schema)
        scored = scored.assign(period=_periods(scored, schema, params.monitor.period))
        scored = _with_limits(scored.sort_values("period", kind="stable"), record, model)
        promises = {
            version: promise_of_version(project, version)
            for version in scored["version"].unique().tolist()
        }
        periods = live.by_period(scored, promises, lineage)
        _add_columns(periods, project, journal, scored, schema)
    notes += [
        f"The promise of version {version} is not here, so its rows are not judged."
        for version, promise in promises.items()
        if not promise
    ]
    in_line = [period for period in periods if period["version"] in lineage]
    situation.threshold = _threshold_for_limit(in_line, scored)
    status, sentences = verdict(in_line, situation)
    periods.sort(key=lambda period: (period["period"], period["version"]))
    overall = live.overall(scored)
    report = LiveReport(status, sentences, overall, periods, notes)
    content = {"format": FORMAT, "status": status, "verdict": sentences, **overall}
    write_json(project.reports / "live.json", content | {"periods": periods, "notes": notes})
    write_live_page(project.reports / "live.html", schema.target, **vars(report))
    return report


def _held_files(journal: Journal, scored: pd.DataFrame) -> dict[str, str]:
    """Return why each file's labels are doubtful, unless accepted labels have taken its place."""
    files = journal.files().drop_duplicates(["name", "kind"], keep="last")
    is_held = (files["state"] == HELD) & scored["suspect"].any()
    return dict(files.loc[is_held, ["name", "reason"]].fillna("").to_numpy())


def _situation(
    record: Record, params: Params, model: FittedModel, journal: Journal, scored: pd.DataFrame
) -> Situation:
    """Return what the advice depends on. A rejected file matters until a later one is taken."""
    rejected: dict[str, str] = {}
    taken: list[str] = []
    for entry in record.updates:
        name = entry["file"]
        if entry["status"] in ("rejected", "held"):
            rejected[name] = entry["reason"]
        elif entry["status"] == "withdrawn":
            rejected.pop(name, None)
            taken = [other for other in taken if other != name]
        else:
            rejected.clear()
            taken.append(name)
    held = _held_files(journal, scored)
    # Advice to give a withdrawn file again would bring its facts back.
    states = journal.files().groupby("name")["state"].last()
    taken = [name for name in taken if states.get(name) != WITHDRAWN]
    return Situation(
        record.current or 0,
        model.task.has_rare_rows,
        expects_labels=bool(params.data.label_delay or params.data.events),
        labels_file=[params.data.events or "FILE", *taken, *held][-1],
        held=list(held.items()),
        rejected=[pair for pair in rejected.items() if pair[0] not in held],
        max_drift=params.update.max_drift,
    )


def _to_judge(
    project: Project, journal: Journal, scored: pd.DataFrame, schema: Schema
) -> tuple[pd.DataFrame, list[str]]:
    """Return the rows that show how the model does in use, and a note on each kind that cannot."""
    # Version 0 is a model that no project published.
    scored = scored.assign(version=scored["version"].fillna(0).astype(int))
    is_fitted = scored.index.isin(_rows_fitted_on(project, journal, scored, schema))
    is_undated = scored["stray"] | (scored["time"].isna() & _has_times(scored, schema))
    causes = {
        "the version that scored them was trained or tested on them": is_fitted,
        "their time is missing or far from all the others": is_undated & ~is_fitted,
    }
    notes = [
        f"{counted(int(mask.sum()), 'row is', 'rows are')} left out, since {cause}."
        for cause, mask in causes.items()
        if mask.any()
    ]
    return scored[~(is_fitted | is_undated)], notes


def _has_times(scored: pd.DataFrame, schema: Schema) -> bool:
    """Return whether the rows are placed by their own times, and not by those of their scoring."""
    is_calendar = not schema.timeline or schema.timeline.shared_calendar
    return bool(is_calendar and scored["time"].notna().mean() > 0.5)


def _times(scored: pd.DataFrame, schema: Schema) -> pd.Series:
    has_times = _has_times(scored, schema)
    return scored["time"] if has_times else scored["scored_at"] * TICKS_PER_UNIT["second"]


def _periods(scored: pd.DataFrame, schema: Schema, period: str | float | None) -> pd.Series:
    """Return the start of each row's period."""
    if period is None and schema.is_register:  # each row's time is the start of its own period
        period = "day"
    of_dates = not _has_times(scored, schema) or schema.time_kind == parse.DATE
    if period is not None and len(scored) and of_dates != isinstance(period, str):
        expected = (
            "hour, day, week, month or year" if of_dates else "a number, as the times are numbers"
        )
        raise RarefoldError(f"monitor.period cannot be {period!r} for these rows. Use {expected}.")
    times = _times(scored, schema)
    if times.empty:
        return times
    # A few rows with a wrong year must not change the length of every period.
    span = times.quantile(0.995, "higher") - times.quantile(0.005, "lower")
    if not of_dates:
        length = float(period or 10 ** np.ceil(np.log10(span / MAX_NUMBERED_PERIODS or 1)))
        # Without the rounding, 1980 // 0.1 would fall in the period before.
        starts = (times / length).round(9) // 1 * length
        return starts.round(9).map(lambda start: time_value(start, False))
    fitting = (name for name, days in MAX_DAYS_FOR.items() if span <= days * TICKS_PER_UNIT["day"])
    period = str(period or next(fitting, "month"))
    dates = pd.to_datetime(times.astype("int64"), unit="us")
    starts = dates.dt.to_period(_PANDAS_PERIODS[period]).dt.start_time
    return starts.dt.strftime("%Y-%m-%d %H:%M" if period == "hour" else "%Y-%m-%d")


def _with_limits(scored: pd.DataFrame, record: Record, model: FittedModel) -> pd.DataFrame:
    """Return the rows with each one's part of any limit that its version's rule set on alarms."""
    limits = pd.DataFrame(np.nan, scored.index, list(live.LIMITS))
    has_labels = model.task.has_rare_rows
    durations = cache(partial(_durations, scored, model.schema))
    for number in scored["version"].unique().tolist():
        version = record.version(number)
        settings = version["recipe"]["settings"] if version else {}
        keys = {
            key.rpartition(".")[2]: value for key, value in settings.items() if ".threshold." in key
        }
        rule = Threshold(**keys)
        # A threshold that was fixed so as to keep a limit is still held to it.
        kept = {"alarms_per": "max_alarms", "false_alarms_per": "max_false_alarms"}
        name = next(
            (name for name in kept if rule.rule == "fixed" and kept[name] in keys), rule.rule
        )
        is_own = scored["version"] == number
        if name in kept:
            allowed = getattr(rule, kept[name]) * durations(rule.period)
            is_of_false = name == "false_alarms_per" and has_labels
            limits.loc[is_own, "false_alarm_limit" if is_of_false else "alarm_limit"] = allowed
        elif name == "share":
            limits.loc[is_own, "alarm_limit"] = rule.max_share
        elif not has_labels:
            limits.loc[is_own, "alarm_limit"] = rule.max_false_alarm_rate
    return scored.join(limits)


def _durations(scored: pd.DataFrame, schema: Schema, period: str | float) -> pd.Series:
    """Return the time, in these periods, that each row stands for.

    The rows of a period share it, and any usual pause after it, as of a weekend.
    """
    if not isinstance(period, str) or schema.time_kind != parse.DATE:
        return pd.Series(np.nan, scored.index)
    length = period_in_ticks(period, schema)
    starts, positions, sizes = np.unique(
        period_numbers(_times(scored, schema), length), return_inverse=True, return_counts=True
    )
    gaps = np.diff(starts)
    usual = np.quantile(gaps, [0.5, 0.9], method="higher") if len(gaps) else np.ones(2)
    last = max(usual[0], schema.timeline.gap / length if schema.timeline else 1)
    # A file without times may hold the rows of any span, which only the next file's time shows.
    spans = np.append(np.minimum(gaps, usual[1]), last if _has_times(scored, schema) else np.nan)
    return pd.Series((spans / sizes)[positions], scored.index)


def _threshold_for_limit(periods: list[Period], scored: pd.DataFrame) -> float | None:
    """Return the threshold that would have kept to a limit which the latest rows pass, if any."""
    for fault in periods[-1]["faults"] if periods else ():
        if (name := fault["measure"]) in live.LIMITS:
            is_own = scored["version"] == periods[-1]["version"]
            rows = scored[is_own & (scored["period"] >= fault["since"])]
            rows = rows.dropna(subset=[name] if name == "alarm_limit" else [name, "truth"])
            risks = rows["probability"][(rows["truth"] == 0) | (name == "alarm_limit")]
            if len(risks):
                return float(risks.quantile(max(1 - rows[name].sum() / len(risks), 0), "higher"))
    return None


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


def _add_columns(
    periods: list[Period], project: Project, journal: Journal, scored: pd.DataFrame, schema: Schema
) -> None:
    """Add to each period its most drifted column, its dead ones, and any usual cause of doubt.

    A small period is judged with the rows before it, so that it neither hides nor ends a fault.
    """
    names = columns_checked_for_drift(schema)
    groups = scored.groupby(["period", "version"]).indices
    for version in scored["version"].unique().tolist():
        own = [period for period in periods if period["version"] == version]
        n_rows = int(np.clip(DRIFT_CELLS // max(len(own) * len(names), 1), RUN_ROWS, SAMPLE_ROWS))
        runs = [_latest(groups[period["period"], version], n_rows) for period in own]
        for period, run in zip(own, runs, strict=True):
            causes = scored["doubtful"].iloc[run].dropna()
            doubtful = (
                causes.mode().iloc[0] if 2 * len(causes) > max(len(run), RUN_ROWS / 10) else None
            )
            period |= {"drift": None, "dead": {}, "doubtful": doubtful}
        with suppress(RarefoldError):  # this machine may lack the version's folder
            training = read_stored_table(version_folder(project.models, version) / SAMPLE)
            numbers = scored.index[np.concatenate(runs)]
            cells = journal.cells_of(numbers.unique().tolist())
            rows = from_cells(cells, schema, names).set_axis(cells.index).reindex(numbers)
            run_of_row = np.repeat(np.arange(len(runs)), list(map(len, runs)))
            distances, deaths = drift_by_run(rows, run_of_row, training)
            for number, period in enumerate(own):
                period["drift"] = (
                    distances.loc[number].nlargest(1).loc[lambda size: size > 0].to_dict()
                )
                period["dead"] = deaths.loc[number].loc[lambda death: death != ""].to_dict()


def _latest(positions: Array, most: int) -> Array:
    """Return up to `most` of a period's positions, or the `RUN_ROWS` that end with them."""
    if len(positions) >= RUN_ROWS:
        return positions[evenly(len(positions), most)]
    return np.arange(max(positions[-1] + 1 - RUN_ROWS, 0), positions[-1] + 1)
