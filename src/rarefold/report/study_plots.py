"""The figures of a study: the sites' forest plot and the smooth calibration curve."""

from typing import Any

import numpy as np
import pandas as pd

from rarefold.report.plots import COLOURS, GUIDE, MAX_LABEL_LENGTH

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
