"""The reports' figures, as SVG images that travel inside the page."""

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
KINDS = {
    "common": ("Real, common", "#a5adb5"),
    "synthetic": ("Synthetic", "#e69f00"),
    "rare": ("Real, rare", "#0072b2"),
}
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
# Room for the labels of axes that show shares. Measuring it would double the time of a figure.
SHARE_MARGINS = {"left": 0.16, "right": 0.96, "bottom": 0.15, "top": 0.96}


def svg(
    draw: Callable[..., None],
    *data: Any,
    size: tuple[float, float] = (4.4, 3.4),
    margins: dict[str, float] | None = None,
) -> str:
    # Imported here, since commands that draw nothing also import this module.
    from matplotlib import rc_context
    from matplotlib.figure import Figure
    from matplotlib.rcsetup import cycler

    lines = cycler(linestyle=["-", "--", ":"]) * cycler(color=COLOURS)
    with rc_context(_STYLE | {"axes.prop_cycle": lines}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # the browser supplies the fonts
        figure, text = Figure(figsize=size, layout=None if margins else "tight"), io.StringIO()
        draw(figure.subplots(gridspec_kw=margins), *data)
        figure.savefig(
            text,
            format="svg",
            metadata={"Date": None, "Creator": None, "Format": None, "Type": None},
        )
    return text.getvalue()


def embedded(image: str) -> str:
    return "data:image/svg+xml;base64," + base64.b64encode(image.encode()).decode()


def _legend(axes: Any, lines: list[Any], labels: Any, **options: Any) -> None:
    shown = ["".join(filter(str.isprintable, str(label)))[:28] for label in labels]
    if 1 < len(lines) <= 12:
        axes.legend(lines, shown, **options)


def _per_class(axes: Any, points: pd.DataFrame, x: str, y: str, **style: Any) -> None:
    groups = dict(list(points.groupby("label", sort=False)))
    _legend(axes, [axes.plot(one[x], one[y], **style)[0] for one in groups.values()], groups)


def precision_recall(axes: Any, points: pd.DataFrame, chosen: list[tuple[float, float]]) -> None:
    _per_class(axes, points, "recall", "precision", drawstyle="steps-pre")
    for spot in chosen:
        axes.plot(*spot, "o", color="black")
    axes.set(
        xlabel="Share of rare cases caught",
        ylabel="Share of alarms that are right",
        xlim=(0, 1.02),
        ylim=(0, 1.02),
    )


def roc(axes: Any, points: pd.DataFrame, chosen: list[tuple[float, float]]) -> None:
    axes.plot([0, 1], [0, 1], **GUIDE)
    _per_class(axes, points, "false_alarm_rate", "recall")
    for spot in chosen:
        axes.plot(*spot, "o", color="black")
    axes.set(
        xlabel="False-alarm rate",
        ylabel="Share of rare cases caught",
        xlim=(-0.02, 1),
        ylim=(0, 1.02),
    )


def calibration(axes: Any, points: pd.DataFrame) -> None:
    top = min(1.02, 1.1 * max(points["predicted"].max(), points["high"].max()))
    axes.plot([0, top], [0, top], **GUIDE)
    axes.vlines(points["predicted"], points["low"], points["high"], color="#c3cad1")
    _per_class(axes, points, "predicted", "observed", marker="o", markersize=4)
    axes.set(xlabel="Predicted probability", ylabel="Share that really were")


def trade_off(axes: Any, points: pd.DataFrame, threshold: float) -> None:
    names = {"recall": "Caught", "false_alarm_rate": "False alarms", "precision": "Alarms right"}
    lines = [
        axes.plot(points["threshold"], points[name], drawstyle="steps-post")[0] for name in names
    ]
    axes.axvline(threshold, **GUIDE)
    if 0 < threshold < 0.1:
        axes.set_xscale("log")
        axes.set_xlim(threshold / 20, 1)
        axes.xaxis.set_major_formatter("{x:g}")
        axes.minorticks_off()
    axes.set(xlabel="Threshold on the probability", ylabel="Share", ylim=(0, 1.02))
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
    kinds = [kind for kind in KINDS if kind in points]
    dots = [
        axes.plot(*points[kind].T, ".", color=KINDS[kind][1], alpha=0.75, markersize=5)[0]
        for kind in kinds
    ]
    axes.set(xlabel="First principal component", ylabel="Second", xticks=[], yticks=[])
    _legend(axes, dots, [KINDS[kind][0] for kind in kinds], markerscale=2)


def spectra(axes: Any, curves: dict[str, Any]) -> None:
    kinds = [kind for kind in KINDS if kind in curves]
    style = {"linewidth": 0.6, "alpha": 0.6, "linestyle": "-"}
    lines = [axes.plot(curves[kind].T, color=KINDS[kind][1], **style)[0] for kind in kinds]
    values = np.concatenate([one.ravel() for one in curves.values()])
    if values.min() >= 0 and values.max() > 20 * max(np.median(values), 1):
        axes.set_yscale("symlog", linthresh=10)
        axes.yaxis.set_major_formatter("{x:g}")
        axes.set_ylim(bottom=0)
    axes.set(xlabel="Channel", ylabel="Value")
    _legend(axes, lines, [KINDS[kind][0] for kind in kinds])


def auc_against_p(axes: Any, by_p: pd.DataFrame) -> None:
    lines = [axes.plot(by_p.index, by_p[name], marker="o", markersize=3)[0] for name in by_p]
    axes.set(xlabel="Noise columns added, p (%)", ylabel="Mean ROC AUC", xticks=by_p.index)
    _legend(axes, lines, by_p.columns, loc="center left", bbox_to_anchor=(1, 0.5))


def differences(axes: Any, table: pd.DataFrame, labels: list[str], metric: str) -> None:
    places = -np.arange(len(table))
    axes.axvline(0, **GUIDE)
    axes.hlines(places, table["low"], table["high"], color=COLOURS[0])
    axes.plot(table["difference"], places, "o", color=COLOURS[0])
    axes.set(yticks=places, yticklabels=labels, xlabel=f"{metric} less the baseline's")


def importance_along_axis(axes: Any, bands: list[tuple[float, float, float]]) -> None:
    starts, ends, shares = np.array(bands).reshape(-1, 3).T
    step = np.median(np.diff(starts)) / 10 if len(starts) > 1 else 1
    widths = np.maximum(ends - starts, step)
    axes.bar(starts, np.maximum(shares, 0), widths, align="edge", color=COLOURS[0])
    axes.set(xlabel="Axis", ylabel="Share of the difference lost")


def excess(axes: Any, by_class: pd.DataFrame) -> None:
    axes.axhline(0, **GUIDE)
    lines = [axes.plot(by_class.index, curve, linewidth=1)[0] for _, curve in by_class.items()]
    axes.set(xlabel="Axis", ylabel="Standard deviations of the usual rows")
    _legend(axes, lines, by_class.columns)


def scores_in_order(axes: Any, scores: Any, limit: float) -> None:
    # A picture of every dot would be megabytes. Those over the limit are all kept.
    shown = np.union1d(
        np.arange(0, len(scores), 1 + len(scores) // 2_000), np.flatnonzero(scores > limit)[:2_000]
    )
    axes.plot(shown + 1, scores[shown], ".", markersize=3)
    axes.axhline(limit, **GUIDE)
    axes.set(xlabel="Test row", ylabel="Standard deviations from background")
