"""The result of giving a batch to `rarefold update`."""

from dataclasses import asdict, dataclass, field, replace
from typing import Any

from rarefold._core.errors import counted
from rarefold.evaluation.promises import percent
from rarefold.project.data.ledger import Batch, Entry
from rarefold.project.versions.record import now


@dataclass
class Outcome:
    """The decision on one file of labelled rows, and the figures behind it.

    Attributes
    ----------
    file : str
        The file's name.
    status : {"published", "waiting", "declined", "duplicate", "rejected", "recorded"}
        The decision, which `reason` explains.
    rows : int
        The number of its rows that the project did not have.
    before : dict
        The live model's metrics on those rows, before anything was learned from them.
    drift : dict
        The columns that drifted most from the training rows, with the size of the drift.
    comparison : dict
        For "earlier" and "recent" held-out rows, the "old" and the "new" model's metric.
    version : int or None
        The version that was published, if any.
    checks : list of dict
        The results of the data checks.
    corrected : int
        The number of known rows to which it gives another label.
    notes : list of str
        Further sentences for the user.
    live : dict
        The live model's recall and false-alarm rate on the `judged` rows, which have an outcome.
    broken : list of str
        A sentence for each promise of its report that those rows break.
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
    live: dict[str, float] = field(default_factory=dict)
    judged: int = 0
    broken: list[str] = field(default_factory=list)

    def entry(self, batch: Batch | None) -> Entry:
        """Return the decision as an entry for `history.json`: with the time, without the checks."""
        fields = asdict(replace(self, checks=[]))
        del fields["checks"]
        return {"time": now(), **fields, "batches": [asdict(batch)] if batch else []}

    def lines(self) -> list[str]:
        """Return the sentences that tell the user what happened, with the decision last."""
        lines = list(self.notes)
        if self.corrected:
            lines.append(
                f"This file gives another label to {counted(self.corrected, 'known row')}. Once "
                "it is learned, the correction replaces the old label."
            )
        lines += [
            f"Before learning, {metric} on its {self.judged or self.rows:,} rows was {score:.3f}."
            for metric, score in self.before.items()
        ]
        if self.live:
            rates = [f"{name} {percent(share)}" for name, share in self.live.items()]
            lines.append(f"At its threshold, the live model had {' and '.join(rates)}.")
        lines += [f"Warning: {sentence}" for sentence in self.broken]
        if self.drift:
            columns = ", ".join(f"{name!r} {size:.2f}" for name, size in self.drift.items())
            lines.append(f"Drift: {columns}.")
        lines += [
            f"On {rows} held-out rows the old model scores {result['old']:.3f} and the new "
            f"{result['new']:.3f} (a gain of {result['low']:+.3f} to {result['high']:+.3f})."
            for rows, result in self.comparison.items()
        ]
        version = f" The new model is version {self.version}." if self.version else ""
        return [*lines, f"{self.file}: {self.status}. {self.reason}{version}"]
