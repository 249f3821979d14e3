"""The reports' figures, as SVG images that are embedded in the page.

Each function that takes `axes` draws one figure on those Matplotlib axes. Pass it to `svg`.
"""

import base64
import io
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

# Okabe and Ito's colours, which readers with colour blindness can tell apart.
COLOURS = [
    "#0072b2",
    "#d55e00",
    "#009e73",
    "#cc79a7",
    "#e69f00",
    "#56b4e9",
    "#000000",
    "#8c6d31",
    "#7f7f7f",
]
# A legend with more entries, or longer labels, would cover the figure.
MAX_LEGEND_ENTRIES = 12
MAX_LABEL_LENGTH = 28
# An SVG image with a dot for every row could take megabytes.
MAX_DOTS = 2_000
# The label and the colour of each kind of training row.
KINDS = {
    "common": ("Real, majority", "#a5adb5"),
    "synthetic": ("Synthetic", "#e69f00"),
    "rare": ("Real, rare", "#0072b2"),
}
# The style of reference lines.
GUIDE = {"color": "#8a939c", "linestyle": "--", "linewidth": 1}
_STYLE: Any = {
    "axes.spines.right": False,
    "axes.spines.top": False,
    "font.size": 10,
    "legend.fontsize": 9,
    "legend.edgecolor": "#d9dee3",
    "svg.fonttype": "none",
    "svg.hashsalt": "rarefold",
    "text.parse_math": False,  # a label with two $ is not a formula
}
# Room for the labels of axes that show rates. Measuring it would double the time of a figure.
RATE_MARGINS = {"left": 0.16, "right": 0.96, "bottom": 0.15, "top": 0.96}


def svg(
    draw: Callable[..., None],
    *data: Any,
    size: tuple[float, float] = (4.4, 3.4),
    margins: dict[str, float] | None = None,
) -> str:
    """Call `draw(axes, *data)` on a new figure, and return the figure as SVG text.

    `size` is in inches. Without `margins`, the layout is fitted to the labels.
    """
    # Imported here, since commands that draw nothing also import this module.
    from matplotlib import rc_context
    from matplotlib.figure import Figure
    from matplotlib.layout_engine import TightLayoutEngine
    from matplotlib.rcsetup import cycler

    line_styles = cycler(linestyle=["-", "--", ":"]) * cycler(color=COLOURS)
    with rc_context(_STYLE | {"axes.prop_cycle": line_styles}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # the browser supplies the fonts
        figure = Figure(figsize=size)
        text = io.StringIO()
        draw(figure.subplots(gridspec_kw=margins), *data)
        if not margins:
            # A figure that keeps a layout engine is drawn twice when it is saved.
            TightLayoutEngine().execute(figure)
        figure.savefig(
            text,
            format="svg",
            metadata={"Date": None, "Creator": None, "Format": None, "Type": None},
        )
    return text.getvalue()


def embedded(image: str) -> str:
    """Return SVG text as a data URL, for the `src` of an image."""
    return "data:image/svg+xml;base64," + base64.b64encode(image.encode()).decode()


def _legend(axes: Any, lines: list[Any], labels: Any, **options: Any) -> None:
    """Add a legend, unless there is only one line or there are too many."""
    shown = ["".join(filter(str.isprintable, str(label)))[:MAX_LABEL_LENGTH] for label in labels]
    if 1 < len(lines) <= MAX_LEGEND_ENTRIES:
        axes.legend(lines, shown, **options)


def _per_class(axes: Any, points: pd.DataFrame, x: str, y: str, **style: Any) -> None:
    """Plot column `y` against column `x`, with a line for each class in the column `label`."""
    curves = dict(list(points.groupby("label", sort=False)))
    lines = [axes.plot(curve[x], curve[y], **style)[0] for curve in curves.values()]
    _legend(axes, lines, curves)


def precision_recall(axes: Any, points: pd.DataFrame, chosen: list[tuple[float, float]]) -> None:
    """Draw precision-recall curves, with a dot at each (recall, precision) in `chosen`."""
    _per_class(axes, points, "recall", "precision", drawstyle="steps-pre")
    for spot in chosen:
        axes.plot(*spot, "o", color="black")
    axes.set(
        xlabel="Recall (rare cases caught)",
        ylabel="Precision (alarms that are right)",
        xlim=(0, 1.02),
        ylim=(0, 1.02),
    )


def roc(axes: Any, points: pd.DataFrame, chosen: list[tuple[float, float]]) -> None:
    """Draw ROC curves, with a dot at each (false-alarm rate, recall) in `chosen`."""
    axes.plot([0, 1], [0, 1], **GUIDE)
    _per_class(axes, points, "false_alarm_rate", "recall")
    for spot in chosen:
        axes.plot(*spot, "o", color="black")
    axes.set(
        xlabel="False-alarm rate",
        ylabel="Recall (rare cases caught)",
        xlim=(-0.02, 1),
        ylim=(0, 1.02),
    )


def calibration(axes: Any, points: pd.DataFrame) -> None:
    """Draw the observed rate against the predicted probability, with 95% intervals."""
    top = min(1.02, 1.1 * max(points["predicted"].max(), points["high"].max()))
    axes.plot([0, top], [0, top], **GUIDE)
    axes.vlines(points["predicted"], points["low"], points["high"], color="#c3cad1")
    _per_class(axes, points, "predicted", "observed", marker="o", markersize=4)
    axes.set(xlabel="Predicted probability", ylabel="Observed rate")


def trade_off(axes: Any, points: pd.DataFrame, threshold: float) -> None:
    """Draw recall, false-alarm rate and precision against the threshold. Mark the chosen one."""
    names = {"recall": "Recall", "false_alarm_rate": "False alarms", "precision": "Precision"}
    lines = [
        axes.plot(points["threshold"], points[name], drawstyle="steps-post")[0] for name in names
    ]
    axes.axvline(threshold, **GUIDE)
    if 0 < threshold < 0.1:
        axes.set_xscale("log")
        axes.set_xlim(threshold / 20, 1)
        axes.xaxis.set_major_formatter("{x:g}")
        axes.minorticks_off()
    axes.set(xlabel="Threshold on the probability", ylabel="Rate", ylim=(0, 1.02))
    _legend(
        axes,
        lines,
        names.values(),
        loc="lower center",
        bbox_to_anchor=(0.5, 1),
        ncols=3,
        columnspacing=1,
        handlelength=1,
    )


def decision_curve(axes: Any, points: pd.DataFrame) -> None:
    """Draw the net benefit of acting on the model, on every row and on none."""
    names = {"model": "Act on the model", "everyone": "Act on every row"}
    lines = [axes.plot(points["threshold"], 100 * points[name])[0] for name in names]
    lines.append(axes.axhline(0, **GUIDE))
    top = 110 * max(points["model"].max(), points["everyone"].max(), 1e-4)
    axes.set(
        xlabel="Probability worth acting on",
        ylabel="Net cases caught in 100 rows",
        ylim=(-top / 5, top),
    )
    _legend(axes, lines, [*names.values(), "Act on none"], loc="upper right")


def projection(axes: Any, points: dict[str, Any]) -> None:
    """Draw the majority, rare and synthetic rows on their first two principal components."""
    kinds = [kind for kind in KINDS if kind in points]
    dots = [
        axes.plot(*points[kind].T, ".", color=KINDS[kind][1], alpha=0.75, markersize=5)[0]
        for kind in kinds
    ]
    axes.set(xlabel="First principal component", ylabel="Second", xticks=[], yticks=[])
    _legend(axes, dots, [KINDS[kind][0] for kind in kinds], markerscale=2)


def spectra(axes: Any, curves: dict[str, Any]) -> None:
    """Draw example spectra of each kind of row, on a log scale if their peaks are high."""
    kinds = [kind for kind in KINDS if kind in curves]
    style = {"linewidth": 0.6, "alpha": 0.6, "linestyle": "-"}
    lines = [axes.plot(curves[kind].T, color=KINDS[kind][1], **style)[0] for kind in kinds]
    values = np.concatenate([of_kind.ravel() for of_kind in curves.values()])
    if values.min() >= 0 and values.max() > 20 * max(np.median(values), 1):
        axes.set_yscale("symlog", linthresh=10)
        axes.yaxis.set_major_formatter("{x:g}")
        axes.set_ylim(bottom=0)
    axes.set(xlabel="Channel", ylabel="Value")
    _legend(axes, lines, [KINDS[kind][0] for kind in kinds])


def losses(axes: Any, search: dict[str, Any]) -> None:
    """Draw each candidate network's training loss, and its held-out error at its last step."""
    from matplotlib.ticker import LogLocator

    steps, *curves = np.array(search["losses"]).T
    lines = {}
    for candidate in sorted(range(len(curves)), key=lambda one: one == search["best"]):
        is_best, last = candidate == search["best"], search["steps"][candidate]
        colour = KINDS["rare" if is_best else "common"][1]
        label = f"Chosen: {search['hidden_units'][candidate]} units" if is_best else "Others"
        [lines[label]] = axes.plot(
            steps[steps <= last], curves[candidate][steps <= last], color=colour, linestyle="-"
        )
        [dot] = axes.plot(last, search["held_out_error"][candidate], "o", color=colour)
    axes.set(xlabel="Step", ylabel="Mean squared error", yscale="log")
    # The default labels of a log scale are formulas, which are not parsed here.
    axes.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    axes.yaxis.set_major_formatter("{x:g}")
    axes.minorticks_off()
    _legend(axes, [*lines.values(), dot], [*lines, "Held-out rows"], loc="best")


def auc_against_p(axes: Any, by_p: pd.DataFrame) -> None:
    """Draw each method's mean ROC AUC against the percentage of noise columns added."""
    lines = [axes.plot(by_p.index, by_p[name], marker="o", markersize=3)[0] for name in by_p]
    axes.set(xlabel="Noise columns added, p (%)", ylabel="Mean ROC AUC", xticks=by_p.index)
    _legend(axes, lines, by_p.columns, loc="center left", bbox_to_anchor=(1, 0.5))


def differences(axes: Any, table: pd.DataFrame, labels: list[str], metric: str) -> None:
    """Draw each candidate's difference from the baseline, with its interval."""
    heights = -np.arange(len(table))
    axes.axvline(0, **GUIDE)
    axes.hlines(heights, table["low"], table["high"], color=COLOURS[0])
    axes.plot(table["difference"], heights, "o", color=COLOURS[0])
    axes.set(yticks=heights, yticklabels=labels, xlabel=f"{metric} minus the baseline's")


def importance_along_axis(axes: Any, bands: list[tuple[float, float, float]]) -> None:
    """Draw a bar for each band of channels, given as (start, end, importance)."""
    starts, ends, importances = np.array(bands).reshape(-1, 3).T
    min_width = np.median(np.diff(starts)) / 10 if len(starts) > 1 else 1
    widths = np.maximum(ends - starts, min_width)
    axes.bar(starts, np.maximum(importances, 0), widths, align="edge", color=COLOURS[0])
    axes.set(xlabel="Axis", ylabel="Permutation importance")


def excess(axes: Any, by_class: pd.DataFrame) -> None:
    """Draw how far each rare class's mean spectrum lies from that of the majority class."""
    axes.axhline(0, **GUIDE)
    lines = [axes.plot(by_class.index, curve, linewidth=1)[0] for _, curve in by_class.items()]
    axes.set(xlabel="Axis", ylabel="Standard deviations of the majority class")
    _legend(axes, lines, by_class.columns)


def scores_in_order(axes: Any, scores: Any, limit: float) -> None:
    """Draw a detector's scores in row order, with its alarm limit."""
    # The rows are thinned, but alarms are kept apart so that thinning does not hide them.
    thinned = np.arange(0, len(scores), 1 + len(scores) // MAX_DOTS)
    alarms = np.flatnonzero(scores > limit)[:MAX_DOTS]
    shown = np.union1d(thinned, alarms)
    axes.plot(shown + 1, scores[shown], ".", markersize=3)
    axes.axhline(limit, **GUIDE)
    axes.set(xlabel="Test row", ylabel="Standard deviations from background")


def lead_up(axes: Any, events: dict[str, Any], metrics: dict[str, Any]) -> None:
    """Draw the median and the quartiles of the probability as an event comes nearer."""
    points = events["lead_up"]
    axes.fill_between(points["before"], points["low"], points["high"], alpha=0.2, linewidth=0)
    axes.plot(points["before"], points["median"], marker=".", label="Before an event")
    axes.axhline(events["ordinary_risk"], label="Ordinary rows", **GUIDE)
    threshold = metrics.get("tested_threshold", metrics.get("threshold"))
    if threshold is not None:
        axes.axhline(threshold, color=COLOURS[1], linestyle=":", label="Threshold")
    axes.invert_xaxis()
    axes.set(xlabel=f"Time before the event ({events['unit']})", ylabel="Probability", ylim=0)
    axes.legend(loc="upper left")


# The figures of a study: the sites' forest plot and the smooth calibration curve.

# A forest plot of more sites is too tall to read. The largest are drawn, and the table has all.
MAX_SITES_DRAWN = 40


def forest(axes: Any, table: pd.DataFrame, pooled: dict[str, Any], name: str) -> None:
    """Draw each site's figure `name` with its interval, then the pooled one and a new site's."""
    table = table.nlargest(MAX_SITES_DRAWN, "rows").sort_index()
    lines = [
        (str(site)[:MAX_LABEL_LENGTH], *figures, "s", COLOURS[0])
        for site, *figures in table[["site", name, f"{name}_low", f"{name}_high"]].to_numpy()
    ]
    if name in pooled:
        mean = pooled[name]
        lines.append(("Pooled", mean["value"], mean["low"], mean["high"], "D", "black"))
        lines.append(
            ("A new site", np.nan, mean["new_site_low"], mean["new_site_high"], "", COLOURS[1])
        )
    for position, (_, value, low, high, marker, colour) in enumerate(lines):
        axes.plot([low, high], [position] * 2, "-", color=colour, linewidth=1.5 if marker else 4)
        axes.plot([value], [position], linestyle="", marker=marker, color=colour)
    axes.set_yticks(range(len(lines)), [line[0] for line in lines])
    axes.set_ylim(len(lines) - 0.5, -0.5)
    if name == "roc_auc":
        axes.set_xlabel("ROC AUC")
        return
    axes.axvline(1, **GUIDE)
    axes.set_xscale("log", base=2)
    axes.xaxis.set_major_formatter("{x:g}")
    axes.set_xlabel("Observed cases over expected")


def smooth_calibration(axes: Any, curve: pd.DataFrame) -> None:
    """Draw the observed rate against the predicted probability, with its band."""
    top = min(1, 1.1 * max(curve["predicted"].max(), curve["observed"].max()))
    axes.plot([0, top], [0, top], **GUIDE)
    axes.fill_between(curve["predicted"], curve["low"], curve["high"], alpha=0.2, linewidth=0)
    axes.plot(curve["predicted"], curve["observed"], color=COLOURS[0])
    axes.set(xlabel="Predicted probability", ylabel="Observed rate", xlim=(0, top), ylim=(0, top))
