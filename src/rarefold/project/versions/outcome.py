"""What became of a batch."""

from dataclasses import asdict, dataclass, field, replace
from typing import Any

from rarefold.project.data.ledger import Batch, Entry
from rarefold.project.versions.record import now


@dataclass
class Outcome:
    """The decision on one file.

    Attributes
    ----------
    status : {"published", "waiting", "declined", "duplicate", "rejected"}
    corrected : int
        The known rows that it gives another label.
    before : dict
        The current model's scores on the batch, before anything was learned from it.
    comparison : dict
        For "earlier" and "recent" held-out rows, the "old" and "new" model's score.
    """

    file: str
    status: str
    reason: str
    rows: int = 0
    before: dict[str, float] = field(default_factory=dict)
    drift: dict[str, float] = field(default_factory=dict)
    comparison: dict[str, dict[str, float]] = field(default_factory=dict)
    version: int | None = None
    checks: list[dict[str, Any]] = field(default_factory=list)
    corrected: int = 0
    notes: list[str] = field(default_factory=list)

    def entry(self, batch: Batch | None) -> Entry:
        """As the record keeps it."""
        kept = asdict(replace(self, checks=[]))
        del kept["checks"]
        return {"time": now(), **kept, "batches": [asdict(batch)] if batch else []}

    def lines(self) -> list[str]:
        said = list(self.notes)
        if self.corrected:
            said.append(
                f"{self.corrected:,} known row(s) have another label in this file. Once it is "
                "learned, the correction replaces the old label."
            )
        said += [
            f"Before learning, {name} on its {self.rows:,} rows was {score:.3f}."
            for name, score in self.before.items()
        ]
        if self.drift:
            moved = ", ".join(f"{name!r} {size:.2f}" for name, size in self.drift.items())
            said.append(f"Drift: {moved}.")
        said += [
            f"On {rows} held-out rows the old model scores {found['old']:.3f} and the new "
            f"{found['new']:.3f} (a gain of {found['low']:+.3f} to {found['high']:+.3f})."
            for rows, found in self.comparison.items()
        ]
        version = f" The new model is version {self.version}." if self.version else ""
        return [*said, f"{self.file}: {self.status}. {self.reason}{version}"]
