"""A linear or additive model as an equation in the table's own units."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from sklearn.linear_model import LogisticRegression

from rarefold._core.errors import RarefoldError
from rarefold._core.numerics import Array, codes_in
from rarefold.classify.additive import AdditiveClassifier
from rarefold.features.dates import DateParts
from rarefold.features.encode import TextLengths
from rarefold.features.levels import LevelRates
from rarefold.features.sparse import INTERCEPT_COLUMN, Grams, OneHot, SparseScore, Words
from rarefold.impute.linear import LinearImputer
from rarefold.impute.simple import TypicalImputer
from rarefold.schema.column import DURATION, FREE_TEXT
from rarefold.schema.schema import Schema
from rarefold.steps.steps import Steps

# Rewriting a linear or additive model's fitted steps as terms in the table's own columns.

INTERCEPT, PER_UNIT, POINT, LEVEL, WORD, PAIR = (
    "intercept",
    "per unit",
    "point",
    "level",
    "word",
    "pair",
)
# The level that stands for any that training never had.
OTHER = "(Any other)"
REFERENCE = "the reference"
# Every combination of two columns' levels is looked up, which this keeps to a few seconds.
MOST_COMBINATIONS = 2_000_000
# A knot is a value of the table, and taking it back from the scaled one leaves noise in the rest.
KNOT_DIGITS = 12
_DATE_PARTS = {
    "hour": "the hour, from 0 to 23",
    "day_of_week": "the weekday, from 0 for Monday",
    "day": "the day of the month",
    "month": "the month, from 1",
    "winter": "the season, from 1 on 15 January to -1 in July",
    "spring": "the season, from 1 on 16 April to -1 in October",
    "gap": "1 if the date is missing",
    "date": "the days since 1 January 1970",
}


@dataclass
class Term:
    """One line of an equation, before calibration.

    Attributes
    ----------
    name : str
        A column's name, or that of a number derived from it.
    value : object
        The level, word or knot that the line is for, if it is for one.
    position : int, optional
        For a slope, its column in the classifier's matrix.
    sources : tuple of str
        The columns in which a gap makes the term's value unknown. A missing text is an empty one,
        and a history has gaps where there is no past, so those have none.
    """

    name: str
    kind: str
    coefficient: float
    column: str | None = None
    value: Any = None
    note: str = ""
    if_missing: Any = None
    position: int | None = None
    sources: tuple[str, ...] = ()

    @property
    def label(self) -> str:
        """The term's name in the equation, such as "age" or "site=north"."""
        if self.kind == PER_UNIT and self.name == INTERCEPT:
            return f"{INTERCEPT} (the column)"
        if self.kind == WORD:
            return f"{self.name} has {self.value}"
        value = f"{self.value:.{KNOT_DIGITS}g}" if self.kind == POINT else self.value
        return self.name if self.value is None else f"{self.name}={value}"


def is_readable(steps: Steps) -> bool:
    """Return whether the fitted classifier is of a kind that has an equation."""
    estimator = getattr(steps.classifier, "estimator_", None)
    return isinstance(estimator, LogisticRegression | AdditiveClassifier)


def require_equation(schema: Schema, steps: Steps) -> None:
    """Raise unless the steps' score is a sum that a table can hold."""
    if not is_readable(steps):
        raise RarefoldError(
            "Only logistic_regression and additive have an equation. Choose one as the classifier."
        )
    if len(schema.classes) > 2:
        raise RarefoldError(
            "An equation needs two classes. Join the rare ones into one with data.positive."
        )
    if schema.spectrum:
        raise RarefoldError(
            "A model of spectra learns from whole spectra, and has no equation in their channels. "
            "Set data.spectrum to false to use them as ordinary columns."
        )
    blocks = [block for part in steps.encoder.derivers_ for block in getattr(part, "blocks", ())]
    for block in blocks:
        if isinstance(block, Grams) and block.name in schema.of_kind(FREE_TEXT):
            raise RarefoldError(
                f"The text in {block.name!r} is scored by its characters, which no table can list. "
                "Choose the classifier additive, which lists words, or drop that column."
            )


class Terms:
    """The terms of fitted steps that pass `require_equation`. They add up to the steps' score.

    Attributes
    ----------
    terms : list of Term
        The intercept, and then every term but those for pairs of levels, which `pairs` yields.
    """

    def __init__(self, schema: Schema, steps: Steps) -> None:
        self.schema = schema
        self.encoder = steps.encoder
        self.terms = [Term(INTERCEPT, INTERCEPT, 0.0)]
        self._read_classifier(steps.classifier.estimator_)
        self._by_level: dict[str, Any] = defaultdict(float)
        self._pair_blocks: list[tuple[OneHot, Array]] = []
        self._spelled: set[str] = set()
        self._known = dict(self.encoder.levels_)
        for position, name in enumerate(self.encoder.numbers_):
            is_duration = name in schema.of_kind(DURATION)
            self._add_number(position, name, name, "in days" if is_duration else "")
        features = [
            (deriver, index)
            for deriver in self.encoder.derivers_
            for index in range(len(deriver.owners()))
        ]
        position = len(self.encoder.numbers_)
        for feature in self.encoder.derived_:
            self._add_derived(position, *features[feature])
            position += 1
        for name in self.encoder.flags_:
            self._add_flag(position, name)
            position += 1
        for name, categories in self.encoder.levels_:
            slopes = np.append(self._slopes[position : position + len(categories)], 0)
            self._by_level[name] += slopes[codes_in(self._probe(name)[name], categories)]
            position += len(categories)
            self._add_levels(name)
        imputed = set(schema.given) - set(schema.of_kind(FREE_TEXT))
        for term in self.terms:
            term.sources = tuple(name for name in (term.column, *term.sources) if name in imputed)

    def pairs(self) -> Iterator[Term]:
        """Yield a term for each pair of levels to which a logistic regression gives its own."""
        for block, slopes in self._pair_blocks:
            names = [str(block.name), str(block.other)]
            levels = [self._levels(name) for name in names]
            if len(levels[0]) * len(levels[1]) > MOST_COMBINATIONS:
                raise RarefoldError(
                    f"The model crosses {names[0]!r} with {names[1]!r}, and they have too many "
                    "levels to list in pairs. Choose the classifier additive, which crosses none."
                )
            grid = pd.MultiIndex.from_product(levels, names=names).to_frame(index=False)
            effects = pd.Series(block.transform(grid.astype("str")) @ slopes)
            for row, effect in effects[effects != 0].items():
                both = " & ".join(grid.iloc[row])
                yield Term(" & ".join(names), PAIR, effect, names[1], both)

    def _read_classifier(self, estimator: Any) -> None:
        """Set the intercept, and the slope or the curve of each matrix column before scaling."""
        is_additive = isinstance(estimator, AdditiveClassifier)
        slopes = (estimator.slopes_ if is_additive else estimator.coef_)[0]
        factor, shift = self.encoder.scaling_line(len(slopes))
        self._slopes = slopes * factor
        self.terms[0].coefficient = float(estimator.intercept_[0] + slopes @ shift)
        self._curves = {}
        for curve, position in enumerate(estimator.curved_ if is_additive else ()):
            knots, first = np.unique(estimator.knots_[curve], return_index=True)
            knots = (knots - shift[position]) / factor[position]
            self._curves[position] = knots, estimator.heights_[0, curve, first]

    def _add_number(
        self, position: int, name: str, column: str, note: str = "", if_missing: Any = None
    ) -> None:
        """Add a number's slope, or the points of its curve with the middle one as the reference."""
        if position not in self._curves:
            slope = self._slopes[position]
            self.terms.append(Term(name, PER_UNIT, slope, column, None, note, if_missing, position))
            return
        knots, heights = self._curves[position]
        reference = heights[len(heights) // 2]
        self.terms[0].coefficient += reference
        decimals = KNOT_DIGITS - int(np.ceil(np.log10(np.abs(knots).max())))
        for knot, height in zip(knots.tolist(), heights - reference, strict=True):
            value = round(knot, decimals) + 0.0
            self.terms.append(Term(name, POINT, height, column, value, note, if_missing))

    def _add_flag(self, position: int, name: str) -> None:
        source = name.rstrip("_").removesuffix("_was_missing")
        if name in self.encoder.truths_:
            self._add_number(position, name, name, f"1 if it is {self.encoder.truths_[name]}")
        elif name not in self.schema.columns and source in self.schema.columns:
            self._add_number(position, name, source, f"1 if {source} is missing")
        else:
            self._add_number(position, name, name)

    def _add_derived(self, position: int, deriver: Any, index: int) -> None:
        """Add the feature number `index` of a deriver, which is at `position` in the matrix."""
        column = deriver.owners()[index]
        if isinstance(deriver, SparseScore) and position not in self._curves:
            self._add_score(deriver, self._slopes[position])
        elif isinstance(deriver, LevelRates):
            values = deriver.transform(self._probe(column))[:, index]
            curve = self._curves.get(position)
            self._by_level[column] += (
                np.interp(values, *curve) if curve else self._slopes[position] * values
            )
        elif isinstance(deriver, TextLengths):
            note = "the natural log of 1 plus its number of characters"
            self._add_number(position, f"{column} length", column, note, 0.0)
        elif isinstance(deriver, DateParts) and index < len(deriver.parts):
            part = deriver.parts[index][1]
            name = f"{column}_was_missing" if part == "gap" else f"{column} {part}"
            fill = None if part == "gap" else float(deriver.usual[index])
            self._add_number(position, name, column, _DATE_PARTS[part], fill)
        elif isinstance(deriver, DateParts):
            first, second = deriver.pairs[index - len(deriver.parts)]
            fill = float(deriver.usual[index])
            self._add_number(position, f"{second} - {first}", column, "in days", fill)
            self.terms[-1].sources = first, second
        else:
            raise RarefoldError(f"The features of {column!r} cannot be written as an equation.")

    def _add_score(self, score: SparseScore, slope: float) -> None:
        """Share a sparse score, which enters with this slope, among its levels, pairs and words."""
        slopes = slope * score.slopes[:, 0]
        self.terms[0].coefficient += INTERCEPT_COLUMN * slopes[-1]
        for block in score.blocks:
            width = len(block.keys if isinstance(block, OneHot) else block.rarity)
            own, slopes = np.split(slopes, [width])
            name = block.name
            if isinstance(block, Words):
                effects = own * block.rarity
                strongest_first = np.argsort(-np.abs(effects), kind="stable")
                self.terms += [
                    Term(str(name), WORD, effects[word], str(name), block.words[word])
                    for word in strongest_first
                ]
            elif isinstance(block, OneHot) and block.other is not None:
                self._pair_blocks.append((block, own))
            else:
                self._by_level[name] += block.transform(self._probe(name)) @ own
                self._spelled |= {name} if isinstance(block, Grams) else set()

    def _add_levels(self, name: str) -> None:
        """Add a category's levels, with the most frequent as the reference."""
        effects = self._by_level[name]
        self.terms[0].coefficient += effects[0]
        levels = [*self._levels(name), OTHER]
        terms = [
            Term(name, LEVEL, effect, name, level)
            for level, effect in zip(levels, effects - effects[0], strict=True)
        ]
        terms[0].note = REFERENCE
        if name in self._spelled:
            terms[-1].coefficient = np.nan
            terms[-1].note = "it is scored by its spelling, so this table cannot give it"
        self.terms += terms

    def _levels(self, name: str) -> list[str]:
        """Return a category's training levels, most frequent first."""
        levels = self.schema.columns[name].levels
        if not (levels or self.schema.columns[name].pooled_levels):
            raise RarefoldError("This model has no record of its levels. Train it again.")
        return list(dict.fromkeys([*levels, *self._known[name]]))

    def _probe(self, name: str) -> pd.DataFrame:
        """Return a column with each level of a category, and then one that training never had."""
        return pd.DataFrame({name: [*self._levels(name), OTHER]}, dtype="str")


# A linear or additive model as a table, from which its probability can be worked out by hand.

# What `if_missing` says where the imputer's value depends on the row.
IMPUTED = "(Imputed)"
# What `odds_from` says, unless it counts imputations.
SCORING_FIT, SECOND_FIT = "the coefficient", "an unpenalised fit"
# Beyond this, an odds ratio reads as 0 or infinity.
LARGEST_LOG_ODDS = 30


def equation_table(schema: Schema, steps: Steps, head: Any) -> pd.DataFrame:
    """Return the table of `RareClassifier.equation`, for these fitted steps and their head."""
    require_equation(schema, steps)
    [calibration] = head.calibrations
    if calibration.knots is not None:
        raise RarefoldError(
            "An isotonic calibration cannot be folded into an equation. Set it to sigmoid."
        )
    found = Terms(schema, steps)
    place = {name: position for position, name in enumerate(schema.columns)}
    terms = sorted(found.terms, key=lambda term: place.get(term.column or "", -1))
    terms += found.pairs()
    coefficients = calibration.slope * np.array([term.coefficient for term in terms])
    coefficients[0] += calibration.intercept
    terms[0].note = f"the terms add up to the log-odds of {schema.classes[1]}"
    odds = pd.DataFrame(
        [_odds(*pair, steps.classifier) for pair in zip(terms, coefficients, strict=True)]
    )
    fills = _fills(schema, steps)
    information = getattr(steps.classifier, "missing_information_", {})
    table = {
        "coefficient": coefficients,
        **{name: odds[name].to_numpy() for name in ("odds_ratio", "low", "high")},
        "kind": [term.kind for term in terms],
        "variable": [term.name for term in terms],
        "value": [term.value for term in terms],
        "if_missing": [None, *(fills.get(term.name, term.if_missing) for term in terms[1:])],
        "note": odds["note"].tolist(),
        "odds_from": odds["odds_from"].tolist(),
        "missing_information": [information.get(term.label, np.nan) for term in terms],
    }
    return pd.DataFrame(table, pd.Index([term.label for term in terms], name="term"))


def _odds(term: Term, coefficient: float, classifier: Any) -> dict[str, Any]:
    """Return a term's odds ratio and interval, the fit that they are from, and its note.

    They are from the second regression that `steps.odds` recorded, if that has the term.
    """
    intervals = getattr(classifier, "odds_intervals_", {})
    limits = [0, 0] if intervals and term.note == REFERENCE else intervals.get(term.label)
    log_odds = np.array([coefficient, np.nan, np.nan])
    source = SCORING_FIT
    remark = ""
    if limits:
        log_odds = np.array([np.mean(limits), *limits])
        draws = getattr(classifier, "draws_", 0)
        source = f"{draws} imputations" if draws else SECOND_FIT
    elif limits is not None:
        remark = "other terms repeat it, so it has no interval"
    if (largest := np.abs(np.nan_to_num(log_odds)).max()) > LARGEST_LOG_ODDS:
        remark = "its odds are too extreme to give"
        if term.kind == PER_UNIT:
            step = 10 ** -np.ceil(np.log10(largest))
            ratio, low, high = np.exp(step * log_odds)
            remark = f"one unit is too large a step, and for {step:g} the odds ratio is {ratio:.3g}"
            remark += f" ({low:.3g} to {high:.3g})" if limits else ""
        log_odds[:] = np.nan
    ratios = dict(zip(("odds_ratio", "low", "high"), np.exp(log_odds), strict=True))
    return ratios | {"odds_from": source, "note": "; ".join(filter(None, [term.note, remark]))}


def _fills(schema: Schema, steps: Steps) -> dict[str, Any]:
    """Return the value or the formula that fills a gap, for each column that is imputed."""
    names = [name for name in schema.columns if name not in steps.unfilled]
    imputer = getattr(steps.imputer, "imputer_", steps.imputer)
    if not isinstance(imputer, TypicalImputer):
        return dict.fromkeys(names, IMPUTED)
    fitted = zip(imputer.columns_, imputer.categories_, imputer.statistics_.tolist(), strict=True)
    fills = {
        imputer.feature_names_in_[position]: categories[0] if categories else typical
        for position, categories, typical in fitted
    }
    if isinstance(imputer, LinearImputer):
        fills |= imputer.written(list(imputer.feature_names_in_))
    return fills
