"""The report's section on a model that can be read, and `equation.csv`."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from rarefold._core.errors import RarefoldError
from rarefold.model.fitted import FittedModel
from rarefold.model.terms import LEVEL, OTHER, PAIR, PER_UNIT, POINT, WORD, is_readable
from rarefold.parameters.methods import ADDITIVE
from rarefold.reading.write import write_table
from rarefold.report import plots

# The page shows this much, and `equation.csv` has the rest.
MOST_LINES = 60
MOST_FIGURES = 24
MOST_BARS = 10
FIGURE_SIZE = (3.2, 2.3)


def write_equation(folder: Path, model: FittedModel) -> None:
    """Write `equation.csv` into the folder, if the model has an equation."""
    try:
        write_table([model.equation().reset_index()], folder / "equation.csv")
    except RarefoldError:
        (folder / "equation.csv").unlink(missing_ok=True)


def equation_section(model: FittedModel) -> dict[str, Any] | None:
    """Return the values of `equation.html`, or None for a classifier that is not meant to be read.

    They are the `refusal`, or else the equation's `figures` and its other `lines`.
    """
    if not is_readable(model.steps):
        return None
    try:
        table = model.equation()
    except RarefoldError as error:
        return {"refusal": str(error)}
    section = {"refusal": "", "figures": {}, "has_intervals": table["low"].notna().any()}
    if model.about["params"]["train"]["classifier"] in ADDITIVE:
        section["figures"] = _figures(table)
        lines = table[~table["kind"].isin([POINT, LEVEL, WORD])]
    else:
        lines = table[(table["kind"] != PAIR) & (table["value"] != OTHER)]
    lines = lines[:MOST_LINES]
    return section | {
        "lines": lines.reset_index().to_dict("records"),
        "n_terms": len(table),
        "has_slopes": (lines["kind"] == PER_UNIT).any(),
    }


def _figures(table: pd.DataFrame) -> dict[str, str]:
    """Return a figure for each of the variables with the widest effects, by its name."""
    drawn = table[table["kind"].isin([POINT, LEVEL, WORD]) & (table["value"] != OTHER)]
    by_variable = {}
    for name, terms in drawn.groupby("variable", sort=False):
        if terms["kind"].iloc[0] != POINT:
            terms = terms[:MOST_BARS]
        by_variable[str(name)] = terms
    effects = [terms["coefficient"].to_numpy() for terms in by_variable.values()]
    widest = np.argsort([-np.ptp(np.append(values, 0)) for values in effects])[:MOST_FIGURES]
    every = np.concatenate([[0], *effects])
    # One scale for all, so that a flat curve looks flat.
    limits = np.array([every.min(), every.max()]) + 0.05 * max(np.ptp(every), 1) * np.array([-1, 1])
    names = [list(by_variable)[position] for position in widest]
    return {
        name: plots.embedded(plots.svg(_effects, by_variable[name], limits, size=FIGURE_SIZE))
        for name in names
    }


def _effects(axes: Any, terms: pd.DataFrame, limits: Any) -> None:
    """Draw one variable's log-odds: as a curve for a number, and as bars for levels or words."""
    if terms["kind"].iloc[0] == POINT:
        axes.axhline(0, **plots.GUIDE)
        axes.plot(terms["value"].astype(float), terms["coefficient"], marker="o", markersize=3)
        axes.set(ylim=limits, ylabel="Log-odds")
        axes.locator_params(axis="x", nbins=4)
        return
    labels = [value if len(value) <= 16 else f"{value[:15]}…" for value in terms["value"]]
    axes.axvline(0, **plots.GUIDE)
    axes.barh(range(len(terms)), terms["coefficient"], tick_label=labels, height=0.6)
    axes.set(xlim=limits, xlabel="Log-odds", ylim=(max(len(terms), 4) - 0.5, -0.5))
    axes.tick_params(axis="y", labelsize=8)
