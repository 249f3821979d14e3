"""Rendering the HTML templates. Every value is escaped, so names and labels stay text."""

from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from jinja2 import Environment, PackageLoader, StrictUndefined

from rarefold import __version__
from rarefold._core.errors import counted
from rarefold._core.files import write_text
from rarefold.evaluation.comparison import NAME_COLUMNS, Standings
from rarefold.report import plots


def cell(value: Any) -> str:
    """Return a value as text for a table: three decimals for a float, and a dash if missing."""
    if not isinstance(value, str) and pd.isna(value):
        return "–"
    return f"{value:.3f}" if isinstance(value, float) else str(value)


def amount(value: float) -> str:
    """Return a number in the user's unit, with three digits or else all of its whole part.

    >>> amount(1234567.8), amount(0.012345)
    ('1,234,568', '0.0123')
    """
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def per_hundred(share: float) -> str:
    """Return a fraction as a percentage of about two digits, which reads 100 only if it is.

    >>> per_hundred(0.876), per_hundred(0.0123), per_hundred(0.0004), per_hundred(0.998)
    ('88', '1.2', '0.04', '99.8')
    """
    if 0.995 <= share < 1:
        return f"{min(100 * share, 99.9):.1f}"
    return f"{100 * share:.0f}" if share >= 0.1 else f"{100 * share:.2g}"


def one_in(share: float) -> str:
    """Return a small fraction as a reader would say it, to two digits.

    >>> one_in(0.00051)
    '1 in 2,000'
    """
    return f"1 in {float(f'{1 / share:.2g}'):,.0f}" if share else "none"


def write_page(path: Path, template: str, **values: Any) -> None:
    """Render the named template with these values, and write it to `path`."""
    write_text(path, _environment().get_template(template).render(version=__version__, **values))


@cache
def _environment() -> Environment:
    """Return the one Jinja environment, which compiles each template only once."""
    environment = Environment(
        loader=PackageLoader("rarefold.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "cell": cell,
        "amount": amount,
        "per_hundred": per_hundred,
        "one_in": one_in,
        "counted": counted,
        "count": "{:,}".format,
        "signed": "{:+.3f}".format,
    }
    return environment


# The reports of `compare` and `benchmark`.

# A comparison's figure shows this many of the best candidates, to stay readable.
MAX_CANDIDATES_DRAWN = 25
# The heading of each of the benchmark's tables.
TITLES = {
    "overall": "Means over all sets, levels, trials and classifiers",
    "table2_wins": "Sets won by mean AUC (the paper's Table 2)",
    "table3_loss": "AUC lost between the least and the most noise (the paper's Table 3)",
    "by_classifier": "Mean AUC by classifier",
    "by_p": "Mean AUC by the percentage of noise columns",
    "table1_spectra": "Mean AUC on spectra (the paper's Table 1)",
    "training_rows": "Training rows",
    "failures": "Failures, whose means are left blank",
}


def title(name: str) -> str:
    """Return the heading for the benchmark's table of this name."""
    return TITLES.get(name) or f"Mean AUC at p = {name.removeprefix('auc_at_p')}"


def write_comparison_report(path: Path, standings: Standings, folds: int) -> None:
    """Write the HTML report of `compare`, with each candidate's difference from the baseline."""
    shown = standings.table.dropna(subset="difference").head(MAX_CANDIDATES_DRAWN)
    varying = [name for name in NAME_COLUMNS if shown[name].nunique() > 1] or ["sampler"]
    labels = [" + ".join(names) or "as in params.yaml" for names in shown[varying].to_numpy()]
    image = plots.svg(
        plots.differences, shown, labels, standings.metric, size=(6, 1 + 0.3 * len(shown))
    )
    write_page(
        path, "comparison.html", standings=standings, folds=folds, figure=plots.embedded(image)
    )


def write_benchmark_report(folder: Path, tables: dict[str, pd.DataFrame], cells: int) -> None:
    """Write the benchmark's HTML report and its figure. `cells` is the number of fits."""
    figure = None
    if "by_p" in tables:
        image = plots.svg(plots.auc_against_p, tables["by_p"], size=(6.5, 3.8))
        write_text(folder / "auc_against_p.svg", image)
        figure = plots.embedded(image)
    by_title = {title(name): table.reset_index() for name, table in tables.items()}
    write_page(
        folder / "report.html", "benchmark.html", tables=by_title, figure=figure, cells=cells
    )


# The page of `rarefold monitor`.

# More labels would overlap along the axis.
MAX_TICKS = 4
LIVE_COLUMNS = (
    "rows", "alarms", "alarm_limit", "recall", "false_alarm_rate", "rare_rate", "mean_probability",
    "total", "expected_total", "promised.alarm_share", "promised.recall",
    "promised.false_alarm_rate",
)  # fmt: skip


def write_live_page(path: Path, target: str, periods: list[dict[str, Any]], **values: Any) -> None:
    """Write the page for a model of `target`, from the fields of a `LiveReport`."""
    table = pd.json_normalize(periods).reindex(columns=LIVE_COLUMNS).astype(float)
    lines = {
        "alarm_share": (table["alarms"] / table["rows"], table["promised.alarm_share"]),
        "alarm_limit": (table["alarms"].where(table["alarm_limit"] > 0), table["alarm_limit"]),
        "recall": (table["recall"], table["promised.recall"]),
        "false_alarm_rate": (table["false_alarm_rate"], table["promised.false_alarm_rate"]),
        "calibration": (table["rare_rate"], table["mean_probability"]),
        "total": (table["total"] / table["expected_total"].replace(0, np.nan), np.ones(len(table))),
    }
    figures = {
        name: plots.embedded(plots.svg(_against_promise, periods, name, *pair, size=(4.8, 2.5)))
        for name, pair in lines.items()
        if pair[0].notna().any()
    }
    write_page(path, "live.html", target=target, periods=periods, figures=figures, **values)


def _against_promise(
    axes: Any, periods: list[dict[str, Any]], measure: str, seen: Any, expected: Any
) -> None:
    """Draw a measure in each period, and as a dashed line what was expected of it."""
    positions = np.arange(len(periods))
    is_rate = measure != "alarm_limit"
    seen, expected = (100 if is_rate else 1) * np.array([seen, expected])
    at_fault = [any(one["measure"] == measure for one in period["faults"]) for period in periods]
    axes.plot(positions, expected, marker="_", **plots.GUIDE)
    axes.plot(positions, seen, "o-", color=plots.COLOURS[0], markersize=4)
    axes.plot(positions[at_fault], seen[at_fault], "s", color=plots.COLOURS[1])
    ticks = positions[:: -(-len(periods) // MAX_TICKS)]
    axes.set_xticks(ticks, [str(periods[position]["period"]) for position in ticks])
    low, high = 1.15 * np.nanquantile([0, *seen, *expected], [0, 1])
    axes.set(ylabel="%" if is_rate else "", ylim=(low, high if high > low else 1))
