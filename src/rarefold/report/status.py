"""The status of a model in use, and the sentences that say what to do about it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from shlex import quote
from typing import Any, NamedTuple

from rarefold._core.errors import counted, listing
from rarefold.metrics.promises import MISCALIBRATED

Period = dict[str, Any]
# The promises are only said to hold once this many rare rows have been judged.
ENOUGH_RARE_ROWS = 10
# Labels are overdue if this many periods lack them, besides the latest, and if fewer than this many
# rows have been labelled since.
OVERDUE_PERIODS = 2
ENOUGH_LABELS = 30


class Concern(NamedTuple):
    """A reason for the status "act" or "watch", and what would end it."""

    status: str
    reason: str
    advice: str


@dataclass
class Situation:
    """What the advice depends on, besides the periods of `live.by_period`.

    Attributes
    ----------
    version : int
        The live version.
    has_labels : bool
        Whether the task has any. One of background alone does not.
    expects_labels : bool
        Whether it is known when they are due.
    labels_file : str
        The latest file of labels or events.
    held, rejected : sequence of (str, str)
        The files whose labels are doubtful or could not be read, and the reasons.
    max_drift : float
        `update.max_drift`.
    threshold : float, optional
        The threshold that would have kept the latest rows to the limit on alarms.
    has_learned_withdrawn : bool
        Whether the live version has learned facts that were since withdrawn.
    sound_version : int, optional
        The latest version on the way to the live one that has not.
    """

    version: int
    has_labels: bool = True
    expects_labels: bool = False
    labels_file: str = "FILE"
    held: Sequence[tuple[str, str]] = ()
    rejected: Sequence[tuple[str, str]] = ()
    max_drift: float = 1.0
    threshold: float | None = None
    has_learned_withdrawn: bool = False
    sound_version: int | None = None


def verdict(periods: list[Period], now: Situation) -> tuple[str, list[str]]:
    """Return the status ("act", "watch", "ok" or "waiting"), and sentences. The first is advice.

    `periods` are those of the versions that led to the live one, in order.
    """
    if not (periods or now.has_learned_withdrawn):
        return "waiting", ["Score rows that have an id or an entity. None has been recorded yet."]
    faulty, n_rare = _replaced_at_fault(periods, now.version)
    # A cause comes before its effects: a model must not learn from a dead column or wrong labels.
    concerns = [
        *(_about_columns(periods[-1]) if periods else ()),
        *_about_files(now),
        *(_about_answers(periods, faulty, now) if periods else ()),
        *_about_overdue_labels(periods, now),
    ]
    if concerns:
        status = "act" if any(one.status == "act" for one in concerns) else "watch"
        first, *others = dict.fromkeys(one.advice for one in concerns)
        reasons = [one.reason for one in concerns]
        return status, [f"{status.title()}: {first}", *reasons, *(f"Then {one}" for one in others)]
    if not periods[-1]["promised"] and periods[-1]["version"] == now.version:
        return "waiting", [
            "Fetch the live version's folder with `dvc pull`, or train again with `rarefold run`.",
            "No promise is stored for it here, so its rows cannot be judged.",
        ]
    if not now.has_labels:
        return "ok", ["No action is needed.", "The alarms are as few as promised."]
    if faulty:
        return "waiting", [
            f"Give `rarefold update` the labels of version {now.version}'s rows when they come.",
            f"It has replaced version {faulty['version']}, which had a fault.",
            *(fault["sentence"] for fault in faulty["faults"]),
        ]
    if n_rare < ENOUGH_RARE_ROWS:
        return "waiting", [
            "Give `rarefold update` the labels or events of the scored rows when they come.",
            f"Only {counted(n_rare, 'rare row')} can be judged so far.",
        ]
    latest = next(period for period in reversed(periods) if period["judged"])
    return "ok", [
        "No action is needed.",
        f"The promises hold up to the period from {latest['period']}, the latest with labels.",
        *_about_rate([period for period in periods if period["judged"]][-2:]),
    ]


def _about_rate(periods: list[Period]) -> Iterator[str]:
    """Yield a sentence if the rare rows are far from their expected count, and no fault yet."""
    seen = sum(period["rare"] for period in periods)
    expected = sum(period["judged"] * period["mean_probability"] for period in periods)
    fewer, more = sorted((seen, expected))
    if more > MISCALIBRATED * fewer and more - fewer > 3 * more**0.5:
        yield (
            f"Lately {seen:,} rare rows came where the probabilities expected {expected:,.0f}. A "
            "model can be that far out for a while, but check that no case is missing or doubled."
        )


def _replaced_at_fault(periods: list[Period], version: int) -> tuple[Period | None, int]:
    """Return any period after which a faulty version was replaced, and the rare rows judged since.

    The search ends once there are enough of those.
    """
    n_rare = 0
    for period in reversed(periods):
        if period["version"] != version and any(map(_needs_labels, period["faults"])):
            return period, n_rare
        version = period["version"]
        n_rare += period["rare"] if period["promised"] else 0
        if n_rare >= ENOUGH_RARE_ROWS:
            break
    return None, n_rare


def _needs_labels(fault: dict[str, Any]) -> bool:
    return not fault["measure"].startswith("alarm_")


def _about_columns(period: Period) -> Iterator[Concern]:
    """Yield a concern if the latest rows have dead columns, or were mostly marked as doubtful."""
    rescore = "Score those rows again once they are right."
    if dead := period.get("dead"):
        states = [f"{name!r} is {death}" for name, death in dead.items()]
        more = f", and {len(states) - 3:,} more are dead" if len(states) > 3 else ""
        yield Concern(
            "watch",
            f"In the latest rows {', '.join(states[:3])}{more}, unlike in training.",
            f"repair the export, join or sensor that fills {listing(dead, 3)}. {rescore}",
        )
    elif cause := period.get("doubtful"):
        reason = f"Most of the latest rows were marked as doubtful: {cause.rstrip('.')}."
        yield Concern("watch", reason, f"find why the latest rows look broken. {rescore}")


def _about_files(now: Situation) -> Iterator[Concern]:
    if now.has_learned_withdrawn:
        advice = "give the right file to `rarefold update`, which retrains without the wrong one."
        if now.sound_version:
            advice += (
                f" If there is none, run `rarefold rollback {now.sound_version}`, and give any "
                "later files again."
            )
        reason = f"Version {now.version} has learned from a file that has since been withdrawn."
        yield Concern("watch", reason, advice)
    for name, reason in now.held:
        yield Concern(
            "watch",
            f"The labels of {name} are doubtful, and count here all the same. {reason}",
            f"check the labels in {name}. If they are right, run `rarefold update {quote(name)} "
            f"--force`, and otherwise `rarefold journal withdraw {quote(name)}`.",
        )
    for name, reason in now.rejected:
        advice = f"correct {name}, and give it to `rarefold update` again."
        yield Concern("watch", f"{name} was rejected, so its labels are missing. {reason}", advice)


def _about_answers(
    periods: list[Period], faulty: Period | None, now: Situation
) -> Iterator[Concern]:
    """Yield a concern for each standing fault of the answers, and for drift in the latest rows."""
    latest = periods[-1]
    is_live = latest["version"] == now.version
    retrain = f"retrain with `rarefold update {quote(now.labels_file)} --force`."
    keep_up = f"give new rows more weight. Raise update.new_weight, as to 5, and {retrain}"
    for fault in faulty["faults"] if faulty else ():
        if fault["is_repeated"] and _needs_labels(fault):
            reason = (
                f"Several versions have had a fault, up to the last with labels. {_since(fault)}"
            )
            yield Concern("watch", reason, keep_up)
    if not now.has_labels:
        adapt = (
            "look at the latest alarms. If they are of ordinary background, add the latest spectra "
            "to data.path, and run `rarefold run`."
        )
    elif latest["judged"] >= ENOUGH_LABELS:
        adapt = f"check that the latest rows are right. If so, {retrain}"
    else:
        adapt = "check that the latest rows are right. If so, give `rarefold update` their labels."
    for fault in latest["faults"] if is_live else ():
        if fault["measure"] == "alarm_share" or not now.has_labels:
            advice = adapt
        elif fault["measure"].endswith("limit") and now.threshold:
            advice = (
                f"raise the threshold. Under train.threshold in params.yaml, set `rule: fixed` and "
                f"`value: {now.threshold:.6g}`, and run `rarefold run`."
            )
        else:
            advice = keep_up if fault["is_repeated"] else retrain
        yield Concern(fault["status"], _since(fault), advice)
    for name, size in (latest.get("drift") or {}).items() if is_live else ():
        if size > now.max_drift and name not in latest["dead"]:
            yield Concern("watch", f"{name!r} has drifted by {size:.2f} from training.", adapt)


def _since(fault: dict[str, Any]) -> str:
    return f"From {fault['since']} on: {fault['sentence']}"


def _about_overdue_labels(periods: list[Period], now: Situation) -> Iterator[Concern]:
    """Yield a concern if labels have stopped coming, or have not begun when they were due."""
    lacking, n_judged = [], 0
    for period in reversed(periods):
        n_judged += period["judged"]
        if n_judged >= ENOUGH_LABELS:
            break
        if (
            period["period"] != periods[-1]["period"]
            and period.get("overdue", 0) > period["rows"] / 2
        ):
            lacking.append(period)
    is_expected = now.has_labels and (now.expects_labels or n_judged)
    if is_expected and len({period["period"] for period in lacking}) >= OVERDUE_PERIODS:
        n_rows = sum(period["overdue"] for period in lacking)
        reason = f"The labels of {n_rows:,} rows are overdue, from {lacking[-1]['period']} on."
        advice = (
            "give `rarefold update` the labels of a random sample of the rows, alarms or not."
            if any(period["labelled"] > period["judged"] for period in lacking)
            else "give `rarefold update` the latest labels or events. If they always take longer, "
            "say so in data.label_delay."
        )
        yield Concern("watch", reason, advice)
