"""`rarefold history`: the versions, what became of each batch, and the files that were scored."""

from typing import Any

from rarefold.cli.display import print_rows
from rarefold.project.data import ledger
from rarefold.project.layout import Project
from rarefold.project.versions.record import Record
from rarefold.project.versions.scored import read_scored

RECENT_FILES = 20


def print_history(project: Project, record: Record) -> None:
    if not record.versions:
        print("No model has been published. Run `rarefold run`.")
    else:
        print_rows(_versions(record))
    if batches := _batches(project, record):
        print("\nLabelled batches:")
        print_rows([["given", "file", "rows", "state", "why"], *batches])
    if scored := read_scored(project):
        print(f"\nScored here ({min(len(scored), RECENT_FILES)} latest of {len(scored):,}):")
        names = ["scored", "file", "version", "rows", "alarms", "change", "greatest drift"]
        print_rows([names, *_scored(scored)[-RECENT_FILES:]])


def _versions(record: Record) -> list[list[Any]]:
    rows: list[list[Any]] = [
        ["version", "parent", "published", "by", "batches", "roc_auc", "average_precision", ""]
    ]
    marks = dict.fromkeys(record.withdrawn, "withdrawn") | {record.current: "current"}
    for version in record.versions:
        scores = ["-" if score is None else f"{score:.3f}" for score in version["metrics"].values()]
        about = [
            version["version"],
            version["parent"] or "-",
            version["published"],
            version["source"],
        ]
        rows.append([*about, len(version["batches"]), *scores, marks.get(version["version"], "")])
    return rows


def _batches(project: Project, record: Record) -> list[list[Any]]:
    rows = []
    for state, entry in ledger.states(record.updates, record.learned(project)):
        why = entry["reason"]
        if state == "learned":
            holding = (
                one
                for one in record.versions
                for batch in one["batches"]
                if batch["id"] == entry["batches"][0]["id"]
            )
            why = next((f"Since version {version['version']}." for version in holding), "")
        elif entry["status"] == "published":
            why = f"Version {entry['version']} was rolled back. Give the file again to learn it."
        elif state == "waiting":
            why = "The next update takes it too."
        rows.append(
            [
                entry["time"],
                entry["file"],
                f"{entry['rows']:,}" if entry.get("rows") else "-",
                state,
                why,
            ]
        )
    return rows


def _scored(entries: list[dict[str, Any]]) -> list[list[Any]]:
    """Each file's alarm rate, and its change from that of all the rows scored before it."""
    rows, alarms, total = [], 0, 0
    for entry in entries:
        rate = entry["alarms"] / entry["rows"]
        change = f"{100 * (rate - alarms / total):+.1f} points" if total else "-"
        moved = next(
            (f"{name} {size:.2f}" for name, size in (entry["drift"] or {}).items()), "none"
        )
        about = [entry["time"], entry["file"], entry["version"] or "-", f"{entry['rows']:,}"]
        rows.append([*about, f"{rate:.1%}", change, "-" if entry["drift"] is None else moved])
        alarms, total = alarms + entry["alarms"], total + entry["rows"]
    return rows
