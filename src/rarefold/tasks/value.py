"""The task of predicting a number, as a distribution for each row."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from rarefold._core.errors import CheckFailed, RarefoldError, counted, listing
from rarefold._core.numerics import LARGEST_NUMBER, Array, is_number
from rarefold.metrics.predictions import HeldOutPredictions
from rarefold.metrics.totals import totals
from rarefold.metrics.values import loss_ratios, on_values, row_losses
from rarefold.parameters.params import Params, Threshold
from rarefold.regress.blend import ValueScorer, as_row_counts
from rarefold.regress.calibration import ValueCalibration
from rarefold.regress.exposure import ExposedCalibration, ExposedScorer, Offset
from rarefold.regress.scale import Scale, Support
from rarefold.schema.column import DURATION, NUMBER, Column
from rarefold.schema.parsing import parse
from rarefold.schema.parsing.doubts import Doubt, doubt
from rarefold.schema.repeats import row_hashes
from rarefold.schema.sampled import SampledRows, representative, stands_for
from rarefold.schema.schema import Schema
from rarefold.schema.source import Roles, Source
from rarefold.schema.splits import VALUE, Fold, TrainingRows
from rarefold.steps import building
from rarefold.steps.exposure import ExposedSteps
from rarefold.steps.heads import LEVELS, Head, ValueHead, forecast_names
from rarefold.steps.steps import Steps, ValueSteps
from rarefold.tasks.base import Estimators, Task
from rarefold.tasks.classes import CutTask, with_cut

# Fewer rows than this cannot be split in two and still leave a regressor anything to learn.
MIN_ROWS = 6
# An exposure of this many times the top of the training range is likelier to be in another unit.
MAX_EXPOSURE = 10
# So are those of this many rows, if most are over training's 95th percentile and seven times its
# median, or nearly all are under a fifth of its 5th.
MIN_UNIT_ROWS, LONGER, SHORTER = 10, 7, 5
# Exposures that reach about 1, and are a seventh of training's, are taken for years.
NEARLY_A_YEAR = 0.9
OTHER_UNIT = "is far from those in training, as in another unit"
RIDGE = "sklearn.linear_model.RidgeCV"


class ValueTask(CutTask):
    """The value itself. The cut says which tail is rare, and its classes are those of an alarm."""

    kind = "value"
    head_keys = ("threshold",)

    @classmethod
    def define(cls, schema: Schema, source: Source) -> Schema:
        values = source.table[schema.target].dropna().to_numpy()
        schema = with_value(schema, source.roles, checked_values(values))
        return with_exposure(schema, source) if source.roles.exposure else schema

    def definition(self) -> Any:
        return *super().definition(), self.schema.exposure

    def conform(self, table: pd.DataFrame) -> pd.DataFrame:
        """Also raise unless every value can be proportional to its row's exposure, if any."""
        rows = super().conform(table)
        if name := self.schema.exposure:
            _doubt_unusable(rows.loc[rows[VALUE].notna(), name])
            if _has_other_unit(rows[name], self.schema.columns[name]):
                raise CheckFailed(f"{name!r} {OTHER_UNIT}. Convert it to the unit of training.")
            target = self.schema.target
            faults = {
                f"{target!r} is negative": rows[VALUE] < 0,
                f"{target!r} is above 0 with no {name!r}": (rows[VALUE] > 0) & (rows[name] == 0),
            }
            for fault, is_faulty in faults.items():
                if is_faulty.any():
                    faulty = rows.index[is_faulty]
                    doubt(Doubt(faulty.to_numpy(), target, fault), _exposure_error(fault, faulty))
        return rows

    def check_rows(self, rows: pd.DataFrame) -> None:
        """Check the exposures. The batch check does not, since all 1, or all short, is sound."""
        if not (name := self.schema.exposure):
            return
        _doubt_unusable(rows[name])
        column, exposures = self.schema.columns[name], rows[name]
        is_far = exposures > MAX_EXPOSURE * (column.high or np.inf)
        if _has_other_unit(exposures, column):
            is_far = exposures > 0
        if is_far.any():
            doubt(Doubt(rows.index[is_far].to_numpy(), name, f"{name!r} {OTHER_UNIT}"))

    def values(self, rows: TrainingRows) -> Array:
        """Return the rows' values, in the target's own sign."""
        assert rows.extremity is not None
        return self.cut.direction * rows.extremity

    def split_groups(
        self, rows: pd.DataFrame, codes: Array, method: str, repeats: str, groups: Any = None
    ) -> Array:
        """Take equal rows for separate cases if most differ in value, which copies would not."""
        if repeats == "auto":
            sets = rows[VALUE].groupby(row_hashes(rows[self.schema.compared()]))
            sizes = sets.size()
            if sizes[sets.nunique() > 1].sum() > sizes[sizes > 1].sum() / 2:
                repeats = "independent"
        return super().split_groups(rows, codes, method, repeats, groups)

    def folds(self, params: Params, rows: TrainingRows) -> list[Fold]:
        """Return the usual folds, but without strata if the tail has too few rows for them."""
        if (n_rows := int(rows.has_weight.sum())) < MIN_ROWS:
            raise RarefoldError(
                f"The table has n_samples = {n_rows}, and a distribution needs {MIN_ROWS} rows or "
                "more."
            )
        with suppress(RarefoldError):
            return super().folds(params, rows)
        with suppress(RarefoldError):
            unstratified = replace(rows, codes=np.zeros_like(rows.codes))
            return Task.folds(self.changed(classes=["any"]), params, unstratified)
        raise RarefoldError(
            "The rows cannot be cross-validated, since they have too few distinct rows, groups or "
            "times. The distribution is calibrated on held-out rows, so it needs more."
        )

    def steps(
        self, params: Params, rows: TrainingRows, estimators: Estimators | None = None
    ) -> Steps:
        steps = super().steps(params, rows, estimators)
        if not (name := self.schema.exposure):
            return ValueSteps(**vars(steps), direction=self.cut.direction)
        steps.unfilled.append(name)
        if len(steps.unfilled) == len(self.schema.columns):
            steps.imputer = None
        return ExposedSteps(**vars(steps), direction=self.cut.direction, exposure=name)

    def final_steps(self, params: Params, rows: TrainingRows, given: Any) -> tuple[Any, Any]:
        for key in ("class_weight", "calibration"):
            if getattr(params.train, key) != getattr(Params().train, key):
                raise RarefoldError(f"train.{key} is for classes, and not for a model of values.")
        kind = ExposedScorer if self.schema.exposure else ValueScorer
        scorer = kind(building.regressor(params, given), *self._shared_by_folds(rows))
        return building.encoder(params, self.schema, compares=False), scorer

    def _is_exposed(self, rows: TrainingRows) -> Array:
        """Return which rows can have a value. Those with an exposure of 0 teach nothing."""
        name = self.schema.exposure
        return rows.X[name].to_numpy() > 0 if name else np.ones(len(rows), bool)

    def _shared_by_folds(self, rows: TrainingRows) -> tuple[Any, ...]:
        """Return the `Scale` and the `Support` of the training values, and then any `Offset`."""
        rows = rows.take(np.flatnonzero(rows.has_weight & self._is_exposed(rows)))
        values = self.values(rows)
        counts = as_row_counts(rows.weights, len(rows))
        if self.schema.exposure:
            exposures = rows.X[self.schema.exposure].to_numpy()
            offset = Offset.of(exposures, values, counts)
            return *offset.scale_and_support(exposures, values, counts), offset
        support = Support.of(values, counts)
        regressed = support.regressed(values)
        return Scale.of(values[regressed], counts[regressed]), support

    def can_fit_head(self, codes: Array) -> bool:
        return len(codes) >= MIN_ROWS

    def fit_head(
        self, params: Params, rule: Threshold, scores: Array, rows: TrainingRows, positions: Array
    ) -> Head:
        held_out = rows.take(positions, rows.X)
        used = self._is_exposed(rows)[positions]
        counts = as_row_counts(held_out.weights, len(held_out))
        kind = ExposedCalibration if self.schema.exposure else ValueCalibration
        calibration = kind(*self._shared_by_folds(rows))
        calibration.fit(scores[used], self.values(held_out)[used], counts[used])
        head = ValueHead(calibration, self.cut)
        return head.with_threshold(scores, held_out.codes, rule, held_out.weights)

    def about(self, rows: TrainingRows) -> dict[str, Any]:
        values = self.values(rows.with_weight())
        if isinstance(rows, SampledRows):
            values = values[representative(rows.weights, rows.codes)]
        return {"without_skill": [values.mean(), *np.quantile(values, LEVELS).tolist()]}

    def check_request(self, has_levels: bool, by_sample: bool) -> None:
        if by_sample:
            raise RarefoldError("--by pools the odds of replicates, and not their values.")

    def further_columns(
        self, head: Head, scores: Array, risk: Array, rows: pd.DataFrame, levels: Any, limits: Any
    ) -> dict[str, Array]:
        forecasts = head.forecasts(scores, levels, limits)
        return dict(zip(forecast_names(levels, limits), forecasts.T, strict=True))

    @property
    def forecast_names(self) -> list[str]:
        return forecast_names()

    def true_values(self, rows: pd.DataFrame) -> dict[str, pd.Series]:
        return {"value": rows[VALUE]}

    def probe(self, head: Head, scores: Array) -> Array:
        return np.column_stack([head.probabilities(scores), head.ranking(scores)])

    def metrics(
        self,
        codes: Array,
        probabilities: Array,
        predicted: Array,
        beta: float = 1.0,
        weights: Array | None = None,
    ) -> dict[str, Any]:
        """Return the alarm's metrics, or none if every row is on one side of the cut."""
        if not np.ptp(codes):
            return {}
        return super().metrics(codes, probabilities, predicted, beta, weights)

    def add_evidence(
        self, summary: dict[str, Any], judged: HeldOutPredictions, about: Mapping[str, Any]
    ) -> None:
        found = on_values(judged, np.array(about["without_skill"]), self.cut.direction)
        summary["of_values"] = found
        summary["metrics"]["value"] = found["metrics"]
        summary["plots"]["bounds"] = found["bounds"]
        _add_totals(summary, judged)

    @property
    def outcome(self) -> str:
        return f"the distribution of {self.schema.target}"

    def methods(self) -> Iterator[str]:
        yield from super().methods()
        if self.schema.exposure:
            yield (
                f"The expected value was proportional to {self.schema.exposure}, the exposure. Its "
                "rate was blended with a penalised Tweedie regression's, and scaled to the total."
            )
        yield (
            "Totals have Fay and Feuer's gamma interval, or a normal one if a value is negative. "
            f"Alarms and rankings are for a value {self.schema.classes[1]}."
        )

    def baselines(self, params: Params, every: bool) -> dict[str, dict[str, str]]:
        unsampled = {"oversample.method": "none", "oversample.downsample": "none"}
        ridge = unsampled | {"train.classifier": RIDGE}
        return {"no sampler": unsampled, "a plain ridge regression": ridge}

    def add_comparison(
        self,
        summary: dict[str, Any],
        own: HeldOutPredictions,
        others: dict[str, HeldOutPredictions],
        remarks: dict[str, Any],
    ) -> None:
        ratios = {name: self._loss_ratios(own, other) for name, other in others.items()}
        summary["of_values"]["helped"] = ratios

    def losses_over(self, new: HeldOutPredictions, old: HeldOutPredictions) -> dict[str, float]:
        ratio = self._loss_ratios(new, old)["pinball"]
        return {"pinball_ratio": ratio["value"], "pinball_ratio_low": ratio["low"]}

    def _loss_ratios(self, own: HeldOutPredictions, other: HeldOutPredictions) -> dict[str, Any]:
        values = own.rows[VALUE].to_numpy()
        losses = [row_losses(values, side.forecasts, self.cut.direction) for side in (own, other)]
        return loss_ratios(losses[0], losses[1], own.units, own.weights)

    def describe_fit(self, classifier: str, rebalancing: str, calibration: str) -> tuple[str, str]:
        regressor = classifier.replace("classifier", "regressor")
        # The values are not weighted by class, whatever train.class_weight says.
        sampling = rebalancing.removesuffix("class weights").removesuffix(" and ")
        model = f"{regressor} of the value itself, with {sampling or 'no rebalancing'}"
        return model, "the distribution of its errors"

    def check_compare(self) -> None:
        raise RarefoldError(
            "`compare` ranks classifiers. To judge a sampler for a model of values, set "
            "oversample.method and run: the report then compares it with no sampler."
        )


def _add_totals(summary: dict[str, Any], judged: HeldOutPredictions) -> None:
    """Add the real and the expected total to a summary, overall and for each of its subgroups."""
    masks = {
        (column, group["name"]): group["mask"]
        for column, groups in summary["subgroups"].items()
        for group in groups
    }
    expected = judged.forecasts[:, 0].reshape(judged.rounds, -1).mean(axis=0)
    values = judged.rows[VALUE].to_numpy()
    weights = stands_for(judged.rows)
    table = totals(weights * values, weights * expected, judged.units[: len(values)], masks)
    summary["of_values"]["totals"] = summary["plots"]["totals"] = table
    keys = ["column", "subgroup"]
    metrics = summary["metrics"]
    for (column, name), line in table.set_index(keys).iterrows():
        branch = metrics["subgroups"][column][name] if column else metrics["value"]
        branch |= line.dropna().to_dict()
    if masks:
        summary["plots"]["subgroups"] = summary["plots"]["subgroups"].merge(table, on=keys)


def _has_other_unit(exposures: pd.Series, training: Column) -> bool:
    """Return whether a batch's exposures lie wholly apart from training's. A tariff's do not."""
    known = exposures[(exposures > 0) & np.isfinite(exposures)]
    if not training.usual or len(known) < MIN_UNIT_ROWS or known.min() == known.max() <= 1:
        return False
    shortest, median, longest = training.usual
    middle, high = known.quantile([0.5, 0.95])
    is_in_years = NEARLY_A_YEAR <= high < longest / LONGER and middle < median / LONGER
    return bool(middle > max(longest, LONGER * median) or high < shortest / SHORTER or is_in_years)


def _doubt_unusable(exposures: pd.Series) -> None:
    name = str(exposures.name)
    faults = {"empty": exposures.isna(), "negative": exposures < 0, "infinite": exposures == np.inf}
    for fault, is_faulty in faults.items():
        if is_faulty.any():
            cause, rows = f"{name!r} is {fault}", exposures.index[is_faulty]
            doubt(Doubt(rows.to_numpy(), name, cause), _exposure_error(cause, rows))


def _exposure_error(fault: str, rows: pd.Index) -> RarefoldError:
    return RarefoldError(
        f"{fault} in {counted(len(rows), 'row')}, first in row {rows[0]}. With data.exposure, a "
        "value is a rate of 0 or more times an exposure of 0 or more. Correct those rows, or leave "
        "them out."
    )


def with_exposure(schema: Schema, source: Source) -> Schema:
    """Return the schema with `data.exposure`, which stays a column that every later row needs."""
    name = source.roles.exposure
    assert name is not None
    others = schema.target, schema.id, *schema.context, *source.roles.drop
    if name in others or not (is_number(dtype := source.table[name].dtype) or dtype.kind == "m"):
        raise RarefoldError(
            f"data.exposure must be a column of numbers with no other role, and {name!r} is not. "
            "Name the time or size that is known when a row is scored, and do not drop it."
        )
    columns = schema.columns | {
        name: Column(DURATION if dtype.kind == "m" else NUMBER, parse.NUMBER)
    }
    if timeline := schema.timeline:  # its history would hold the row's own exposure
        numbers = {other: usual for other, usual in timeline.numbers.items() if other != name}
        timeline = replace(timeline, numbers=numbers)
    elif len(columns) == 1:
        raise RarefoldError(f"No column but the exposure, {name!r}, is left to predict from.")
    left_out = {other: why for other, why in schema.left_out.items() if other != name}
    return replace(schema, columns=columns, left_out=left_out, timeline=timeline, exposure=name)


def checked_values(y: Array, allow_missing: bool = False) -> Array:
    """Return a target as floats, or raise unless all of it is finite numbers."""
    if y.dtype.kind in "mM":
        raise RarefoldError(
            "The target holds dates or durations. Convert it to a number, such as of days."
        )
    if y.dtype.kind == "c":
        raise RarefoldError("Complex data not supported: the target must hold real numbers.")
    cells = pd.Series(y)
    if (n_missing := int(cells.isna().sum())) and not allow_missing:
        raise RarefoldError(
            f"The target is missing (NaN) in {counted(n_missing, 'row')}. Leave those rows out."
        )
    values = pd.to_numeric(cells, errors="coerce").to_numpy(np.float64)
    is_text = np.isnan(values) & cells.notna()
    if is_text.any():
        raise RarefoldError(
            f"The target must hold numbers, and it has "
            f"{listing(cells[is_text].unique(), 3)}. "
            "Correct those cells, or use RareClassifier if they are classes."
        )
    if n_infinite := int((np.abs(values) > LARGEST_NUMBER).sum()):
        raise RarefoldError(
            f"The target is infinite (inf), or beyond ±{LARGEST_NUMBER:g}, in "
            f"{counted(n_infinite, 'row')}. Give those rows a value, or leave them out."
        )
    return values


def with_value(schema: Schema, roles: Roles, values: Array) -> Schema:
    """Return the schema with these values as its target.

    Without `data.cut`, the rare tail is the outer 5% on the side to which they are skewed.
    """
    for key in ("background", "events", "horizon", "follow_up", "site", "amount"):
        if getattr(roles, key):
            raise RarefoldError(f"A model of values cannot use data.{key}. Leave it out.")
    if len(values) < 2 or not np.ptp(values):
        raise RarefoldError(
            f"The target has only one value, in {counted(len(values), 'sample')}, so there is "
            "nothing to predict."
        )
    offsets = (values - values.mean()) / np.ptp(values)
    longer_tail = "top 5%" if (offsets**3).sum() >= 0 else "bottom 5%"
    schema = with_cut(schema, replace(roles, cut=roles.cut or longer_tail), values)
    if roles.entity and not roles.cut:
        raise RarefoldError(
            f"With data.entity, give data.cut as a bound, such as {schema.classes[1]!r}. A "
            "percentage would let later values decide the earlier alarms."
        )
    return replace(schema, target_kind=ValueTask.kind)
