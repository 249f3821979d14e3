"""Running the suites under `expectations/` with Great Expectations."""

from pathlib import Path
from typing import Any

import great_expectations as gx
import numpy as np
import pandas as pd
from great_expectations.data_context.types.base import ProgressBarsConfig
from great_expectations.expectations.expectation_configuration import ExpectationConfiguration

from rarefold._core.errors import (
    CheckFailed,
    RarefoldError,
    counted,
    listing,
    require_format,
    suggestion,
)
from rarefold._core.files import read_json, write_json
from rarefold._core.numerics import as_floats, float_columns
from rarefold.quality.gaps import applies, chance_rise
from rarefold.schema.sampled import representative_rows

FORMAT = 1
# The outcome of one expectation, as `_as_check` returns it.
Check = dict[str, Any]


def run_suite(
    path: Path, tables: dict[str, pd.DataFrame], parameters: dict[str, Any], is_batch: bool = False
) -> list[Check]:
    """Run the expectation suite in a JSON file, and return each expectation's outcome.

    An expectation reads `tables["rows"]`, or the table of statistics that its `meta.table` names.
    One expectation on a table with a row for each column is hundreds of times faster than one for
    each column. `is_batch` skips the expectations whose `meta.batches` is false. If the rows are a
    sample, `tables["filled"]` has the fraction of each column's cells that the whole table has.
    """
    context = gx.get_context(mode="ephemeral")
    context.variables.progress_bars = ProgressBarsConfig(globally=False)
    source = context.data_sources.add_pandas("rarefold")
    checks = []
    in_use = tables["columns"].index if "columns" in tables else tables["rows"].columns
    by_table = _load_expectations(path, is_batch, len(tables["rows"]), in_use)
    if "filled" in tables:
        by_table = _for_sample(by_table)
    for table, expectations in by_table.items():
        if table not in tables:
            raise RarefoldError(f"{path} has no table {table!r}. {suggestion(table, tables)}")
        try:
            # Given plain objects, a suite would drop a mistyped expectation without a word.
            dated = [_with_dates(expectation, tables[table]) for expectation in expectations]
            built = [
                ExpectationConfiguration(**expectation).to_domain_obj() for expectation in dated
            ]
            suite = gx.ExpectationSuite(name=table, expectations=built)
            outcome = source.read_dataframe(tables[table], asset_name=table).validate(
                suite,
                expectation_parameters=parameters,
                result_format={"result_format": "SUMMARY", "partial_unexpected_count": 1_000},
            )
        except (gx.exceptions.GreatExpectationsError, KeyError, TypeError, ValueError) as error:
            raise RarefoldError(f"{path} has an expectation that is not valid: {error}") from None
        checks += [_as_check(result, table) for result in outcome.results]
    return checks


def _for_sample(by_table: dict[str, list[Any]]) -> dict[str, list[Any]]:
    """Move the rows' expectations on gaps to the table "filled", and mark the others."""
    moved = {table: listed for table, listed in by_table.items() if table != "rows"}
    for expectation in by_table.get("rows", []):
        if "proportion_of_non_null" in expectation["type"]:
            table, changes = "filled", {"type": "expect_column_mean_to_be_between"}
        else:
            name = expectation.get("description") or expectation["type"]
            table, changes = "rows", {"description": f"{name} (in a sample of the rows)"}
        moved.setdefault(table, []).append(expectation | changes)
    return moved


def _with_dates(expectation: dict[str, Any], table: pd.DataFrame) -> dict[str, Any]:
    """Return the expectation with its bounds parsed as dates, if it is about a date column.

    JSON has no dates, and Great Expectations cannot compare a column of them with text.
    """
    arguments = dict(expectation.get("kwargs") or {})
    name = arguments.get("column")
    if name in table and table[name].dtype.kind == "M":
        for key in ("min_value", "max_value"):
            if isinstance(arguments.get(key), str):
                arguments[key] = (
                    pd.to_datetime(arguments[key], utc=True).tz_localize(None).to_pydatetime()
                )
    return expectation | {"kwargs": arguments}


def _load_expectations(
    path: Path, is_batch: bool, n_rows: int, columns: Any
) -> dict[str, list[Any]]:
    """Return the expectations in a suite's file that apply, by the table that they read."""
    stored = read_json(path)
    by_table: dict[str, list[Any]] = {}
    try:
        require_format(path, stored.get("meta", {}).get("format", FORMAT), FORMAT)
        for expectation in stored["expectations"]:
            meta = expectation.get("meta") or {}
            if (meta.get("batches", True) or not is_batch) and applies(
                expectation, n_rows, columns
            ):
                by_table.setdefault(meta.get("table", "rows"), []).append(expectation)
    except (AttributeError, KeyError, TypeError):
        raise RarefoldError(f'{path} must hold a list of objects under "expectations".') from None
    return by_table


def _as_check(result: Any, table: str) -> Check:
    """Return a result of Great Expectations as a plain dict, with a phrase for what failed."""
    config = result.expectation_config
    observed = result.result or {}
    column = config.kwargs.get("column")
    # With a named index, each label comes as a mapping that holds the value too.
    labels = [
        str(label.get("row", label) if isinstance(label, dict) else label)
        for label in observed.get("partial_unexpected_index_list") or []
    ]
    digits = 10 if table == "rows" else 3
    values, absent = (
        [_format_value(value, digits) for value in observed.get(key) or []]
        for key in ("partial_unexpected_list", "partial_missing_list")
    )
    errors = [entry for entry in (result.exception_info or {}).values() if hasattr(entry, "keys")]
    if result.success:
        detail = ""
    elif errors:
        detail = str(errors[0]["exception_message"])
    elif table == "rows" and labels:
        failed_rows = counted(observed["unexpected_count"], "row")
        detail = f"{failed_rows}, such as row {labels[0]} with {values[0]}"
    elif labels:
        pairs = [f"{label!r} ({value})" for label, value in zip(labels, values, strict=False)]
        detail = _first_few(pairs, observed["unexpected_count"])
    elif values or absent:
        parts = {"found": values, "did not find": absent}
        detail = "; ".join(f"{verb} {_first_few(some)}" for verb, some in parts.items() if some)
    elif (found := observed.get("observed_value")) is not None and (
        "non_null" in config.type or table == "filled"
    ):
        detail = f"{1 - found:.1%} missing"
    elif found is not None:
        detail = f"found {_format_value(found, 6)}"
    else:
        detail = "the table"
    default_name = f"{config.type} on {listing([column])}" if column else config.type
    return {
        "check": config.description or default_name,
        "passed": bool(result.success),
        "severity": str(config.severity.value),
        "columns": labels
        if table == "columns"
        else [column]
        if table in ("rows", "filled") and column
        else [],
        "detail": detail,
        "remedy": (config.meta or {}).get("remedy", ""),
    }


def _first_few(phrases: list[str], total: int = 0) -> str:
    """Return the first ten phrases, and how many more there are of them or of a `total`."""
    n_more = max(total, len(phrases)) - len(phrases[:10])
    return ", ".join(phrases[:10]) + (f" and {n_more} more" if n_more else "")


def _format_value(value: Any, digits: int) -> str:
    if isinstance(value, float):
        return f"{value:.{digits}g}"
    return repr(value) if isinstance(value, str) else str(value)


def failures(checks: list[Check]) -> list[str]:
    """Return a message for each failed check whose severity is "critical"."""
    failed = [check for check in checks if not check["passed"] and check["severity"] == "critical"]
    return [
        f"{check['check']}. Not met by: {check['detail']}. {check['remedy']}".strip()
        for check in failed
    ]


def guard(checks: list[Check], report: Path) -> None:
    """Write the checks to `report`, print any warnings, and raise if a critical check failed."""
    failed = failures(checks)
    write_json(report, {"format": FORMAT, "passed": not failed, "checks": checks})
    for check in checks:
        if not check["passed"] and check["severity"] != "critical":
            print(f"Warning: {check['check']}. Not met by: {check['detail']}.")
    if failed:
        lines = "".join(f"\n- {line}" for line in failed)
        raise CheckFailed(f"The data failed its checks:{lines}\nThe full report is {report}.")


# The tables of summary statistics that the data checks (expectations) read.

Tables = dict[str, pd.DataFrame]
# Only in a column with more distinct values than this is one frequent value suspicious,
MANY_VALUES = 10
# and only if it fills at least this many rows of a batch.
MIN_REPEATS = 5


def column_statistics(rows: pd.DataFrame) -> pd.DataFrame:
    """Return each column's count and fraction of missing values, and count of infinite ones."""
    n_missing = rows.isna().sum()
    floats = float_columns(rows)
    other_floats = rows.select_dtypes(["float32", "Float32", "Float64"])
    floats |= dict(zip(other_floats, as_floats(other_floats).T, strict=True))
    n_infinite = [
        np.isinf(floats[name]).sum() if name in floats else 0 for name in rows.columns.tolist()
    ]
    return pd.DataFrame(
        {"missing": n_missing, "missing_share": n_missing / len(rows), "infinite": n_infinite}
    )


def class_statistics(codes: pd.Series, classes: list[str], weights: Any = None) -> pd.DataFrame:
    """Return the number of rows in each class."""
    counts = np.bincount(codes, weights, len(classes)).round().astype(int)
    return pd.DataFrame({"rows": counts}, index=classes)


def raw_statistics(
    rows: pd.DataFrame, codes: pd.Series, classes: list[str], sparse: float, weights: Any = None
) -> Tables:
    """Return the "columns", "classes" and "summary" tables for rows before imputation.

    The summary has the fraction of sparse rows: those with more than the fraction `sparse` of their
    values missing. Any `weights` of a sample count towards the classes.
    """
    sparse_fraction = float((rows.isna().mean(axis=1) > sparse).mean())
    return {
        "columns": column_statistics(rows),
        "classes": class_statistics(codes, classes, weights),
        "summary": pd.DataFrame({"sparse_row_share": [sparse_fraction]}, index=["the table"]),
    }


def changed_cells(before: pd.DataFrame, after: pd.DataFrame) -> pd.Series:
    """Return, for each column of `after`, how many values were present before and differ now."""
    old = float_columns(before)
    new = float_columns(after)
    changed = {}
    for name in set(after.columns.tolist()) & set(before.columns.tolist()):
        if name in old and name in new:
            differs = ~np.isnan(old[name]) & (old[name] != new[name])
        else:
            differs = before[name].notna().to_numpy() & (before[name].array != after[name].array)
        changed[name] = int(differs.sum())
    return pd.Series(changed).reindex(after.columns, fill_value=0)


def guarded_columns(suite: Path, batch: pd.DataFrame) -> set[str]:
    """Return the columns whose gaps in this batch are judged by their own expectation."""
    expectations = _load_expectations(suite, True, len(batch), batch.columns).get("rows", [])
    return {each["kwargs"]["column"] for each in expectations if "gaps" in (each.get("meta") or {})}


def jumps(batch: pd.DataFrame, known: pd.DataFrame, suite: Path) -> pd.DataFrame:
    """Return how much two rates have risen in each column, from the `known` rows to `batch`.

    "gap_jump" is for missing values. "value_jump" is for the batch's most frequent number, which
    may be a new sentinel such as -999. A rise that chance could explain is given as 0. So is
    the "gap_jump" of a column whose own expectation in the `suite` takes its place.
    """
    guarded = guarded_columns(suite, batch)
    known = representative_rows(known)

    def significant_rise(rate: float, known_rate: float) -> float:
        rise = rate - known_rate
        return rise if rise > chance_rise(known_rate, len(batch)) else 0.0

    new = float_columns(batch)
    old = float_columns(known)
    missing_rates = zip(batch.isna().mean(), known[batch.columns].isna().mean(), strict=True)
    rises = {}
    for name, (missing, known_missing) in zip(batch.columns.tolist(), missing_rates, strict=True):
        value_jump = 0.0
        if name in new and name in old and missing < 1:
            values, counts = np.unique(new[name][~np.isnan(new[name])], return_counts=True)
            known_values = old[name][~np.isnan(old[name])]
            if counts.max() >= MIN_REPEATS and len(pd.unique(known_values)) > MANY_VALUES:
                known_rate = (old[name] == values[counts.argmax()]).mean()
                value_jump = significant_rise(counts.max() / len(batch), known_rate)
        gap_jump = 0.0 if name in guarded else significant_rise(missing, known_missing)
        rises[name] = gap_jump, value_jump
    return pd.DataFrame.from_dict(rises, orient="index", columns=["gap_jump", "value_jump"])
