"""What the flows share: when to retry, and how to show a result."""

import os
import re
from collections.abc import Callable, Iterable
from typing import Any

from prefect import Task
from prefect.artifacts import create_markdown_artifact
from prefect.cache_policies import NO_CACHE

from rarefold._core.errors import Busy, StageFailed
from rarefold._core.lifetime import exit_with
from rarefold.parameters.params import Params

# A scheduled run waits this long for another to let go of the project.
WAIT_SECONDS = 3_600
# The process of `rarefold schedule`, for the runs that it starts.
SCHEDULE = "RAREFOLD_SCHEDULE"

# A run that outlived a killed schedule would hold the project against the next. It imports its flow
# before it tells the server that it has begun, so one that is still starting ends here too.
if SCHEDULE in os.environ:
    exit_with([int(os.environ[SCHEDULE])])


def is_passing(error: Any) -> bool:
    """A fault of the machine may pass. A failed check or a mistaken file will not."""
    return isinstance(error, Busy | StageFailed | OSError)


def as_task(work: Callable[..., Any], name: str, params: Params) -> Any:
    return Task(
        work,
        name=re.sub(r"[/%&><]", "_", name),
        cache_policy=NO_CACHE,
        retries=params.schedule.retries,
        retry_delay_seconds=params.schedule.retry_seconds,
        retry_condition_fn=lambda task, run, state: is_passing(state.data),
    )


def as_text(value: Any) -> str:
    r"""Markdown that shows the value as it is.

    >>> print(as_text("![a|b](x)"))
    \!\[a\|b\]\(x\)
    """
    text = f"{value:.4g}" if isinstance(value, float) else " ".join(str(value).split())
    return re.sub(r"([\\`*\[\]()<>!|~&#@:]|\b_|_\b)", r"\\\1", text)


def show(key: str, rows: Iterable[dict[str, Any]], said: Iterable[str] = ()) -> None:
    """Put sentences and a table among the run's artifacts."""
    lines, rows = [as_text(sentence) + "\n" for sentence in said], list(rows)
    if rows:
        cells = [
            map(as_text, rows[0]),
            ["---"] * len(rows[0]),
            *(map(as_text, row.values()) for row in rows),
        ]
        lines += ["| " + " | ".join(row) + " |" for row in cells]
    create_markdown_artifact("\n".join(lines), key=key)


def show_checks(checks: Iterable[dict[str, Any]], key: str = "checks") -> None:
    shown = ("table", "check", "passed", "detail")
    show(key, ({name: one[name] for name in shown if name in one} for one in checks))
