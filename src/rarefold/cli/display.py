"""Printing results as plain text tables for a terminal."""

import shlex
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from rarefold._core.errors import counted
from rarefold._core.findings import MEND, STOP, Keys, OpenQuestions, Question
from rarefold.schema.data_keys import ReadingKeys, RoleKeys, keys_of

# A wider table is summarised, so that its profile fits on about one screen. The columns that are
# not ordinary numbers are listed, and then the few ordinary ones with the most missing values.
MAX_LISTED_COLUMNS = 40
MAX_LISTED_NUMERIC_COLUMNS = 8
NUMERIC_USES = ("number", "channel")


def print_rows(rows: list[list[Any]]) -> None:
    """Print rows of values as an indented table with aligned columns."""
    cells = [[_printable(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        padded = [cell.ljust(width) for cell, width in zip(row, widths, strict=True)]
        print("  " + "  ".join(padded).rstrip())


def _printable(value: Any) -> str:
    """Return the value as text, quoted and escaped by `repr` if any character is not printable.

    That covers a terminal's control codes, and also tabs, line breaks and non-breaking spaces.
    """
    text = str(value)
    return text if text.isprintable() else repr(text)


def print_profile(profile: dict[str, Any]) -> None:
    """Print a table's profile, as `inspect` shows it: its columns, its classes and its findings."""
    _print_columns(profile["columns"], profile["rows"])
    if "horizon" in profile:
        (_, n_reached), (event, n_events) = profile["classes"].items()
        by = f"by {profile['horizon']:g}"
        counts = {
            f"{event} {by}": n_events,
            f"no event {by}": n_reached,
            "censored before then": profile["censored_rows"],
        }
        print(f"Outcomes of {profile['target']!r}:")
        print_rows([[label, f"{n:,}"] for label, n in counts.items()])
        print(f"Allowing for the censored, the risk {by} is {profile['risk']:.1%}.")
    elif "classes" in profile:
        print(f"Classes of {profile['target']!r}:")
        counts = profile["classes"]
        total = sum(counts.values())
        print_rows([[label, f"{n:,}", f"{n / total:.1%}"] for label, n in counts.items()])
    for label, rare in profile.get("rare_classes", {}).items():
        line = (
            f"By their neighbours, {rare['safe']} rows of {label!r} are safe, {rare['danger']} in "
            f"danger and {rare['noise']} noise"
        )
        n_checked = rare["safe"] + rare["danger"] + rare["noise"]
        line += ", in a subsample." if n_checked < profile["classes"][label] else "."
        if rare["intrinsic_dimension"]:
            line += f" Its intrinsic dimension is about {rare['intrinsic_dimension']:.1f}."
        print(line)
    for found in profile["warnings"]:
        if found["action"] == STOP:
            print("Question:", Question(found["message"], found["answers"]).with_answers(as_flags))
        else:
            print("Mended:" if found["action"] == MEND else "Note:", found["message"])


def as_flags(keys: Keys) -> list[str]:
    """Return an answer's `data` keys as one line of flags, quoted for a shell."""
    defaults = {f"data.{name}": default for name, _, default in keys_of(RoleKeys, ReadingKeys)}
    words = []
    for key, value in keys.items():
        flag = "--" + key.partition(".")[2].replace("_", "-")
        if key == "data.sentinels":
            flag = "--sentinel"
            value = [f"{name}={number}" for name, numbers in value.items() for number in numbers]
        if defaults.get(key) is False:
            words.append(flag)
            continue
        for one in value if isinstance(value, list) else [value]:
            text = str(one).lower() if isinstance(one, bool) else str(one)
            words += [f"{flag}={text}"] if text.startswith("-") else [flag, text]
    return [shlex.join(words)] if words else []


@contextmanager
def answered_by_flags() -> Iterator[None]:
    """Give the answers to any questions that stop the block as flags of the same command."""
    try:
        yield
    except OpenQuestions as error:
        error.as_lines = as_flags
        error.advice = "Nothing was written. Give the command again, with each answer's flags."
        raise


def _print_columns(columns: list[dict[str, Any]], n_rows: int) -> None:
    """Print the table's size, and each column's type, missing values and use."""
    types = Counter(column["type"] for column in columns)
    type_counts = ", ".join(f"{count} {name}" for name, count in types.items())
    n_missing = sum(column["missing"] for column in columns)
    print(
        f"{n_rows:,} rows and {len(columns):,} columns ({type_counts}), with "
        f"{counted(n_missing, 'missing value')}."
    )
    shown = columns
    if len(columns) > MAX_LISTED_COLUMNS:
        numeric = [column for column in columns if column["use"].startswith(NUMERIC_USES)]
        others = [column for column in columns if not column["use"].startswith(NUMERIC_USES)]
        numeric.sort(key=lambda column: -column["missing"])
        shown = [*others[:MAX_LISTED_COLUMNS], *numeric[:MAX_LISTED_NUMERIC_COLUMNS]]
    rows = [["column", "type", "missing", "used as"]]
    for column in shown:
        count = column["missing"]
        missing = f"{count:,} ({count / n_rows:.1%})" if count else "0"
        rows.append([column["name"], column["type"], missing, column["use"]])
    print_rows(rows)
    if len(shown) < len(columns):
        print(
            f"  and {len(columns) - len(shown):,} more; `rarefold inspect --json` lists them all."
        )


def print_standings(standings: Any) -> None:
    """Print the ranking from `rarefold compare`, and its verdict."""
    metric = standings.metric
    rows = [["imputer", "sampler", "classifier", metric, "against the baseline (95% interval)"]]
    for entry in standings.table.itertuples():
        if entry.error:
            result = ["failed", entry.error]
        elif entry.baseline:
            result = [f"{getattr(entry, metric):.4f}", "baseline"]
        else:
            difference = f"{entry.difference:+.4f} ({entry.low:+.4f} to {entry.high:+.4f})"
            result = [f"{getattr(entry, metric):.4f}", difference]
        classifier = f"{entry.classifier} {entry.options}".strip()
        rows.append([entry.imputer, entry.sampler, classifier, *result])
    print_rows(rows)
    print(standings.verdict)
