"""Running the suites under `expectations/` with Great Expectations."""

from pathlib import Path
from typing import Any

import great_expectations as gx
import pandas as pd
from great_expectations.data_context.types.base import ProgressBarsConfig
from great_expectations.expectations.expectation_configuration import ExpectationConfiguration

from rarefold._core.errors import CheckFailed, RarefoldError, listing, require_format, suggestion
from rarefold._core.files import read_json, write_json

FORMAT = 1
Check = dict[str, Any]


def run_suite(
    path: Path, tables: dict[str, pd.DataFrame], parameters: dict[str, Any], is_batch: bool = False
) -> list[Check]:
    """Each expectation's outcome.

    An expectation reads the data, or the table of statistics that its `meta.table` names: one
    expectation on a row for each column is hundreds of times faster than one for each column.
    """
    context = gx.get_context(mode="ephemeral")
    context.variables.progress_bars = ProgressBarsConfig(globally=False)
    source, checks = context.data_sources.add_pandas("rarefold"), []
    for table, expectations in _load(path, is_batch).items():
        if table not in tables:
            raise RarefoldError(f"{path} has no table {table!r}. {suggestion(table, tables)}")
        try:
            # Given plain objects, a suite would drop a mistyped expectation without a word.
            dated = [_with_dates(one, tables[table]) for one in expectations]
            built = [ExpectationConfiguration(**one).to_domain_obj() for one in dated]
            suite = gx.ExpectationSuite(name=table, expectations=built)
            outcome = source.read_dataframe(tables[table], asset_name=table).validate(
                suite,
                expectation_parameters=parameters,
                result_format={"result_format": "SUMMARY", "partial_unexpected_count": 1_000},
            )
        except (gx.exceptions.GreatExpectationsError, KeyError, TypeError, ValueError) as error:
            raise RarefoldError(f"{path} has an expectation that is not valid: {error}") from None
        checks += [_check(result, table) for result in outcome.results]
    return checks


def _with_dates(expectation: dict[str, Any], table: pd.DataFrame) -> dict[str, Any]:
    """JSON has no dates, and Great Expectations cannot compare a column of them with text."""
    arguments = dict(expectation.get("kwargs") or {})
    if (name := arguments.get("column")) in table and table[name].dtype.kind == "M":
        for key in ("min_value", "max_value"):
            if isinstance(arguments.get(key), str):
                arguments[key] = (
                    pd.to_datetime(arguments[key], utc=True).tz_localize(None).to_pydatetime()
                )
    return expectation | {"kwargs": arguments}


def _load(path: Path, is_batch: bool) -> dict[str, list[Any]]:
    stored = read_json(path)
    by_table: dict[str, list[Any]] = {}
    try:
        require_format(path, stored.get("meta", {}).get("format", FORMAT), FORMAT)
        for expectation in stored["expectations"]:
            meta = expectation.get("meta") or {}
            if meta.get("batches", True) or not is_batch:
                by_table.setdefault(meta.get("table", "rows"), []).append(expectation)
    except (AttributeError, KeyError, TypeError):
        raise RarefoldError(f'{path} must hold a list of objects under "expectations".') from None
    return by_table


def _check(result: Any, table: str) -> Check:
    config, found = result.expectation_config, result.result or {}
    column = config.kwargs.get("column")
    # With a named index, each place comes as a mapping that holds the value too.
    places = [
        str(place.get("row", place) if isinstance(place, dict) else place)
        for place in found.get("partial_unexpected_index_list") or []
    ]
    digits = 10 if table == "rows" else 3
    values = [_written(value, digits) for value in found.get("partial_unexpected_list") or []]
    errors = [one for one in (result.exception_info or {}).values() if hasattr(one, "keys")]
    if result.success:
        detail = ""
    elif errors:
        detail = str(errors[0]["exception_message"])
    elif table == "rows" and places:
        detail = f"{found['unexpected_count']} row(s), such as row {places[0]} with {values[0]}"
    elif places:
        pairs = [f"{place!r} ({value})" for place, value in zip(places[:10], values, strict=False)]
        more = found["unexpected_count"] - len(pairs)
        detail = ", ".join(pairs) + (f" and {more} more" if more else "")
    else:
        detail = f"found {found.get('observed_value')}"
    about = f"{config.type} on {listing([column])}" if column else config.type
    return {
        "check": config.description or about,
        "passed": bool(result.success),
        "severity": str(config.severity.value),
        "columns": places if table == "columns" else [column] if table == "rows" and column else [],
        "detail": detail,
        "remedy": (config.meta or {}).get("remedy", ""),
    }


def _written(value: Any, digits: int) -> str:
    if isinstance(value, float):
        return f"{value:.{digits}g}"
    return repr(value) if isinstance(value, str) else str(value)


def failures(checks: list[Check]) -> list[str]:
    """A sentence for each failed check that is more than a warning."""
    failed = [one for one in checks if not one["passed"] and one["severity"] == "critical"]
    return [
        f"{one['check']}. Not met by: {one['detail']}. {one['remedy']}".strip() for one in failed
    ]


def guard(checks: list[Check], report: Path) -> None:
    """Write the report, and then stop if a check failed."""
    failed = failures(checks)
    write_json(report, {"format": FORMAT, "passed": not failed, "checks": checks})
    for one in checks:
        if not one["passed"] and one["severity"] != "critical":
            print(f"Warning: {one['check']}. Not met by: {one['detail']}.")
    if failed:
        lines = "".join(f"\n- {line}" for line in failed)
        raise CheckFailed(f"The data failed its checks:{lines}\nThe full report is {report}.")
