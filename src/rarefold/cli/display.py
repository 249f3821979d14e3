"""Results as text for a terminal."""

from collections import Counter
from typing import Any

LISTED_COLUMNS = 40
PLAIN_USES = ("number", "channel")


def print_rows(rows: list[list[Any]]) -> None:
    # A control character in a name must not reach the terminal.
    cells = [
        [text if (text := str(cell)).isprintable() else repr(text) for cell in row] for row in rows
    ]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        print(
            "  "
            + "  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip()
        )


def print_profile(profile: dict[str, Any]) -> None:
    columns, rows = profile["columns"], profile["rows"]
    types = Counter(column["type"] for column in columns)
    print(
        f"{rows:,} rows and {len(columns):,} columns "
        f"({', '.join(f'{count} {name}' for name, count in types.items())}), with "
        f"{sum(column['missing'] for column in columns):,} gaps."
    )
    shown = columns
    if len(columns) > LISTED_COLUMNS:
        plain = [column for column in columns if column["use"].startswith(PLAIN_USES)]
        others = [column for column in columns if not column["use"].startswith(PLAIN_USES)]
        shown = [*others[:LISTED_COLUMNS], *sorted(plain, key=lambda c: -c["missing"])[:8]]
    lines = [["column", "type", "gaps", "used as"]]
    for column in shown:
        gaps = (
            f"{column['missing']:,} ({column['missing'] / rows:.1%})" if column["missing"] else "0"
        )
        lines.append([column["name"], column["type"], gaps, column["use"]])
    print_rows(lines)
    if len(shown) < len(columns):
        print(
            f"  and {len(columns) - len(shown):,} more; `rarefold inspect --json` lists them all."
        )
    if "classes" in profile:
        print(f"Classes of {profile['target']!r}:")
        total = sum(profile["classes"].values())
        print_rows(
            [
                [label, f"{count:,}", f"{count / total:.1%}"]
                for label, count in profile["classes"].items()
            ]
        )
    for label, rare in profile.get("rare_classes", {}).items():
        dimension = rare["intrinsic_dimension"]
        print(
            f"By their neighbours, {rare['safe']} rows of {label!r} are safe, {rare['danger']} in "
            "danger and "
            f"{rare['noise']} noise."
            + (f" Its intrinsic dimension is about {dimension:.1f}." if dimension else "")
        )
    for warning in profile["warnings"]:
        print("Warning:", warning["message"])


def print_standings(standings: Any) -> None:
    rows = [
        [
            "imputer",
            "sampler",
            "classifier",
            standings.metric,
            "against the baseline (95% interval)",
        ]
    ]
    for entry in standings.table.itertuples():
        against = (
            "baseline"
            if entry.baseline
            else f"{entry.difference:+.4f} ({entry.low:+.4f} to {entry.high:+.4f})"
        )
        scores = (
            ["failed", entry.error]
            if entry.error
            else [f"{getattr(entry, standings.metric):.4f}", against]
        )
        rows.append(
            [entry.imputer, entry.sampler, f"{entry.classifier} {entry.options}".strip(), *scores]
        )
    print_rows(rows)
    print(standings.verdict)
