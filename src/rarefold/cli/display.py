"""Results as text for a terminal."""

from collections import Counter
from typing import Any

LISTED_COLUMNS = 40


def print_rows(rows: list[list[Any]]) -> None:
    # A control character in a name must not reach the terminal.
    cells = [
        [text if (text := str(one)).isprintable() else repr(text) for one in row] for row in rows
    ]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        print(
            "  "
            + "  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip()
        )


def print_profile(found: dict[str, Any]) -> None:
    columns, rows = found["columns"], found["rows"]
    kinds = ", ".join(
        f"{count} {kind}" for kind, count in Counter(one["type"] for one in columns).items()
    )
    print(
        f"{rows:,} rows and {len(columns):,} columns ({kinds}), with "
        f"{sum(one['missing'] for one in columns):,} gaps."
    )
    shown = columns
    if len(columns) > LISTED_COLUMNS:
        shown = sorted(columns, key=lambda one: (one["type"] == "number", -one["missing"]))[:12]
    lines = [
        [
            one["name"],
            one["type"],
            f"{one['missing']:,} ({one['missing'] / rows:.1%})" if one["missing"] else "0",
        ]
        for one in shown
    ]
    print_rows([["column", "type", "gaps"], *lines])
    if len(shown) < len(columns):
        print(
            f"  and {len(columns) - len(shown):,} more; `rarefold inspect --json` lists them all."
        )
    if "classes" in found:
        print(f"Classes of {found['target']!r}:")
        total = sum(found["classes"].values())
        print_rows(
            [
                [label, f"{count:,}", f"{count / total:.1%}"]
                for label, count in found["classes"].items()
            ]
        )
    for label, rare in found.get("rare_classes", {}).items():
        dimension = rare["intrinsic_dimension"]
        print(
            f"By their neighbours, {rare['safe']} rows of {label!r} are safe, {rare['danger']} in "
            "danger and "
            f"{rare['noise']} noise."
            + (f" Its intrinsic dimension is about {dimension:.1f}." if dimension else "")
        )
    for warning in found["warnings"]:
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
    for one in standings.table.itertuples():
        against = (
            "baseline"
            if one.baseline
            else f"{one.difference:+.4f} ({one.low:+.4f} to {one.high:+.4f})"
        )
        scores = (
            ["failed", one.error]
            if one.error
            else [f"{getattr(one, standings.metric):.4f}", against]
        )
        rows.append([one.imputer, one.sampler, one.classifier, *scores])
    print_rows(rows)
    print(standings.verdict)


def print_history(versions: list[dict[str, Any]], current: int | None) -> None:
    if not versions:
        print("No model has been published. Run `rarefold run`.")
        return
    rows: list[list[Any]] = [
        ["version", "published", "by", "batches", "roc_auc", "average_precision", ""]
    ]
    for one in versions:
        scores = [f"{score:.3f}" for score in one["metrics"].values()]
        mark = "current" if one["version"] == current else ""
        rows.append(
            [one["version"], one["published"], one["source"], len(one["batches"]), *scores, mark]
        )
    print_rows(rows)
