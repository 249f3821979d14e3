"""The page of `rarefold monitor`."""

from pathlib import Path
from typing import Any

import numpy as np

from rarefold.report import plots
from rarefold.report.page import write_page

# More labels would overlap along the axis.
MAX_TICKS = 4


def write_live_page(path: Path, target: str, periods: list[dict[str, Any]], **values: Any) -> None:
    """Write the page for a model of `target`, from the fields of a `LiveReport`."""
    figures = {}
    for name in ("alarm_share", "false_alarm_rate", "recall", "rare_rate"):
        seen = [
            period["alarms"] / period["rows"] if name == "alarm_share" else period[name]
            for period in periods
        ]
        expected = [
            period["mean_probability"] if name == "rare_rate" else period["promised"].get(name)
            for period in periods
        ]
        if any(value is not None for value in seen):
            image = plots.svg(_against_promise, periods, seen, expected, size=(4.8, 2.6))
            figures[name] = plots.embedded(image)
    write_page(path, "live.html", target=target, periods=periods, figures=figures, **values)


def _against_promise(axes: Any, periods: list[dict[str, Any]], seen: Any, expected: Any) -> None:
    """Draw a rate in each period, and as a dashed line what was expected of it."""
    positions = np.arange(len(periods))
    seen, expected = 100 * np.array([seen, expected], float)
    is_broken = np.array([bool(period["broken"]) for period in periods])
    axes.plot(positions, expected, marker="_", **plots.GUIDE)
    axes.plot(positions, seen, "o-", color=plots.COLOURS[0], markersize=4)
    axes.plot(positions[is_broken], seen[is_broken], "s", color=plots.COLOURS[1])
    ticks = positions[:: -(-len(periods) // MAX_TICKS)]
    axes.set_xticks(ticks, [str(periods[position]["period"]) for position in ticks])
    axes.set(ylabel="%", ylim=(0, max(1, 1.15 * np.nanmax([seen, expected]))))
