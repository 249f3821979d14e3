"""`rarefold history`: the versions, what became of each batch, and the files that were scored."""

from typing import Any

from rarefold._core.errors import warn
from rarefold.cli.display import print_rows
from rarefold.project.data import ledger
from rarefold.project.layout import Project
from rarefold.project.versions.record import Record
from rarefold.project.versions.scored import read_scored

# The log of scored files grows without limit, so only about a screenful is shown.
RECENT_FILES = 20
# A file is stored as "held" if it was rejected and the journal has its labels.
SHOWN = {"held": "rejected"}


def print_history(project: Project, record: Record) -> None:
    """Print tables of the published versions, the labelled batches and the latest scored files."""
    if not record.versions:
        print("No model has been published. Run `rarefold run`.")
    else:
        print_rows(_version_rows(record))
    if batches := _batch_rows(project, record):
        print("\nLabelled batches:")
        print_rows([["given", "file", "rows", "state", "recall", "false alarms", "why"], *batches])
        latest = next((entry for entry in reversed(record.updates) if entry.get("live")), {})
        for sentence in latest.get("broken", ()):
            warn(f"On the rows of {latest['file']}, before they were learned: {sentence}")
    if scored := read_scored(project):
        print(f"\nScored here ({min(len(scored), RECENT_FILES)} latest of {len(scored):,}):")
        header = ["scored", "file", "version", "rows", "alarms", "change", "greatest drift"]
        print_rows([header, *_scored_file_rows(scored)[-RECENT_FILES:]])


def _version_rows(record: Record) -> list[list[Any]]:
    """Return a header and a table row for each published version."""
    rows: list[list[Any]] = [
        ["version", "parent", "published", "by", "batches", "roc_auc", "average_precision", ""]
    ]
    states = dict.fromkeys(record.withdrawn, "withdrawn") | {record.current: "current"}
    last_of_files = {batch["id"] for entry in record.updates for batch in entry["batches"][-1:]}
    for version in record.versions:
        number = version["version"]
        origin = [version["parent"] or "-", version["published"], version["source"]]
        scores = ["-" if score is None else f"{score:.3f}" for score in version["metrics"].values()]
        # One file may be stored as several batches, and is known by its last.
        n_files = len({batch["id"] for batch in version["batches"]} & last_of_files)
        rows.append([number, *origin, n_files, *scores, states.get(number, "")])
    return rows


def _batch_rows(project: Project, record: Record) -> list[list[Any]]:
    """Return a table row for each labelled batch, with its state and the rates on its rows."""
    rows = []
    for state, entry in ledger.states(record.updates, record.learned(project)):
        reason = entry["reason"]
        if state == "learned":
            number = _first_version_with(record, entry["batches"][0]["id"])
            reason = f"Since version {number}." if number else ""
            reason += " It has been withdrawn." if entry["status"] == "withdrawn" else ""
        elif entry["status"] == "published":
            reason = f"Version {entry['version']} was rolled back. Give the file again to learn it."
        elif state == "waiting":
            reason = "The next update takes it too."
        # An entity's batch also has rows that still wait for their labels.
        n_labelled = entry.get("judged") or entry.get("rows")
        n_rows = f"{n_labelled:,}" if n_labelled else "-"
        shares = map(entry.get("live", {}).get, ("recall", "false_alarm_rate"))
        live = ["-" if share is None else f"{share:.1%}" for share in shares]
        rows.append([entry["time"], entry["file"], n_rows, SHOWN.get(state, state), *live, reason])
    return rows


def _first_version_with(record: Record, batch_id: str) -> int | None:
    """Return the number of the first version that learned this batch, if any did."""
    for version in record.versions:
        if any(batch["id"] == batch_id for batch in version["batches"]):
            return version["version"]
    return None


def _scored_file_rows(entries: list[dict[str, Any]]) -> list[list[Any]]:
    """Return a table row for each scored file, with its alarm rate and its most drifted column.

    The change in the alarm rate is from the rate over all the rows that were scored before it.
    A file that was held back is marked so, and does not count towards that rate.
    """
    rows = []
    earlier_alarms = 0
    earlier_rows = 0
    for entry in entries:
        rate = entry["alarms"] / entry["rows"]
        is_held = entry.get("held", False)
        change = "held back" if is_held else "-"
        if earlier_rows and not is_held:
            change = f"{100 * (rate - earlier_alarms / earlier_rows):+.1f} points"
        drift = "-"
        if entry["drift"] is not None:
            drift = next((f"{name} {size:.2f}" for name, size in entry["drift"].items()), "none")
        details = [entry["time"], entry["file"], entry["version"] or "-", f"{entry['rows']:,}"]
        rows.append([*details, f"{rate:.1%}", change, drift])
        if not is_held:
            earlier_alarms += entry["alarms"]
            earlier_rows += entry["rows"]
    return rows
