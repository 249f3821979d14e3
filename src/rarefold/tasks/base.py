"""`Task`: all that differs between predicting classes, values, events and the rest."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd

from rarefold._core.errors import RarefoldError, counted
from rarefold._core.files import step_seed
from rarefold._core.numerics import Array
from rarefold.history.state import History
from rarefold.metrics.classification import all_metrics
from rarefold.metrics.intervals import gains_over
from rarefold.metrics.predictions import HeldOutPredictions
from rarefold.parameters.params import EVENT_RULES, Params, Threshold
from rarefold.schema.column import DATE, FREE_TEXT
from rarefold.schema.near_copies import join_near_copies
from rarefold.schema.parsing.parse import Parser
from rarefold.schema.repeats import find_split_groups, mostly_return, number_copies
from rarefold.schema.sampled import Pieces, SampledRows, is_sampled, stands_for, with_margin
from rarefold.schema.schema import Schema
from rarefold.schema.source import Source
from rarefold.schema.splits import UNKNOWN, Fold, TrainingRows, split_methods
from rarefold.schema.timeline import ticks
from rarefold.steps import building
from rarefold.steps.capacity import TOP_PER, riskiest
from rarefold.steps.heads import Decision, Head, worth_an_alarm
from rarefold.steps.steps import Steps

# With this many rows, and this many in every class, a fit on two thirds of them is nearly the final
# one. So the default five folds become three.
LARGE_ROWS = 100_000
LARGE_CLASS_ROWS = 1_000
LARGE_TABLE_FOLDS = 3

# Estimators that the user gave in place of named methods, by section of the parameters.
Estimators = Mapping[str, Any]


@dataclass(frozen=True)
class Task(ABC):
    """The rules of one kind of problem, from its labels to its evidence.

    The methods here are those of a classifier of independent rows, and a subclass overrides what
    differs. A task keeps nothing but its schema, so `task_of` makes it again from a stored model.

    Attributes
    ----------
    kind : str
        The name under which a schema stores the task.
    label_type : str or None
        How a file's label column is parsed, or None if no label column is needed.
    has_rare_rows : bool
        Whether training has examples of the rare class. Baselines and promises need them.
    keeps_row_order : bool
        Whether, without a time column, the last rows are held out in place of a random sample.
    needs_log : bool
        Whether the outcomes come from a log of events.
    head_keys : tuple of str
        The keys of `train` that only the head reads. They can change without a new fit.
    reason_to_learn : str
        Why every batch must be learned at once, if it must.
    """

    schema: Schema

    kind: ClassVar[str]
    label_type: ClassVar[str | None]
    has_rare_rows: ClassVar[bool] = True
    keeps_row_order: ClassVar[bool] = False
    needs_log: ClassVar[bool] = False
    head_keys: ClassVar[tuple[str, ...]] = ("calibration", "threshold")
    reason_to_learn: ClassVar[str] = ""

    # Labels

    @classmethod
    @abstractmethod
    def define(cls, schema: Schema, source: Source) -> Schema:
        """Return the schema with this task's classes, as found in the training table."""

    @abstractmethod
    def encode(self, table: pd.DataFrame) -> dict[str, pd.Series]:
        """Return the `label_columns` for a parsed table that has its labels."""

    @property
    def label_types(self) -> dict[str, str | None]:
        """The columns of a file that hold the label, and how to parse each."""
        return {self.schema.target: self.label_type} if self.label_type else {}

    @property
    def label_columns(self) -> list[str]:
        """The columns of a conformed table that hold the label. The class indices come first."""
        return [self.schema.target]

    @property
    def training_classes(self) -> list[str]:
        """The classes of which training has rows."""
        return self.schema.classes

    @property
    def parser(self) -> Parser:
        return Parser(self.schema.reading)

    def conform(self, table: pd.DataFrame) -> pd.DataFrame:
        """Return a parsed, labelled table as the schema conforms it, with its `label_columns`."""
        return self.schema.conform(table, self.encode(table))

    def label_codes(self, labels: pd.Series) -> Array:
        """Return the class index of each cell of a label column, or `UNKNOWN` for a gap."""
        is_labelled = labels.notna().to_numpy()
        codes = np.full(len(labels), UNKNOWN)
        codes[is_labelled] = self.schema.class_codes(labels[is_labelled])
        return codes

    def labelled_rows(self, table: pd.DataFrame) -> pd.DataFrame:
        """Return the rows of a parsed table that a model can be trained or tested on.

        Where labels are late, a row without one stays, since it shows how old the others are.
        """
        if not self.label_type or self.schema.label_delay:
            return table
        return table[table[self.schema.target].notna()]

    def is_labelled(self, rows: pd.DataFrame) -> Array:
        """Return whether each conformed row came with its label."""
        return rows[self.schema.target].to_numpy() != UNKNOWN

    def codes(self, rows: pd.DataFrame) -> Array:
        """Return each conformed row's position in `schema.classes`. Folds are stratified by it."""
        return rows[self.schema.target].to_numpy()

    def extremity(self, rows: pd.DataFrame) -> Array | None:
        """Return the number behind each label, highest in the rare class, if there is one."""
        return None

    def fixed_on(self, rows: pd.DataFrame, is_training: Array) -> tuple[pd.DataFrame, Self]:
        """Return the rows and the task, with any class boundary set from the training rows."""
        return rows, self

    def definition(self) -> Any:
        """Return a value that is equal for two tasks whose labels and roles mean the same."""
        return self.kind, self.schema.labels, self.roles

    @property
    def roles(self) -> list[str]:
        """The schema's `context`, without a group that the user did not name."""
        found = self.schema.group if self.schema.has_found_group else None
        return [name for name in self.schema.context if name != found]

    def changed(self, **fields: Any) -> Self:
        """Return the same task with these fields of its schema changed."""
        return type(self)(replace(self.schema, **fields))

    # Examples

    def with_outcomes(self, rows: pd.DataFrame, log: pd.DataFrame | None = None) -> pd.DataFrame:
        """Return the conformed rows whose outcome is known, with that outcome as their label."""
        return self.settled(rows, rows) if self.schema.label_delay else rows

    def require_both_outcomes(self, known: pd.DataFrame) -> None:
        """Raise if a class is missing from the result of `with_outcomes`, though it has labels."""
        if self.schema.label_delay and len(np.unique(self.codes(known))) < len(self.schema.classes):
            raise RarefoldError(
                "A class has no row that is data.label_delay older than the latest row, so its "
                "labels cannot be trusted yet. Check that key, or add rows."
            )

    def describe_outcomes(self, rows: pd.DataFrame, known: pd.DataFrame) -> dict[str, Any]:
        """Return what a table's profile says of the rows that are not among the `known`."""
        return {}

    def examples(
        self, rows: pd.DataFrame, log: pd.DataFrame | None = None, left_out: Pieces | None = None
    ) -> tuple[pd.DataFrame, Self, History | None]:
        """Return the rows to learn from, the task with any new columns, and any history.

        A history also sees the rows that a sample has `left_out`.
        """
        known = self.with_outcomes(rows, log)
        self.require_both_outcomes(known)
        return known, self, None

    def in_reach(self, rows: pd.DataFrame) -> pd.DataFrame:
        """Return those of some later, labelled rows of whose kind the outcome can be known."""
        return rows

    def later_examples(
        self, rows: pd.DataFrame, history: History | None, log: pd.DataFrame | None = None
    ) -> pd.DataFrame:
        """Return `examples` for labelled rows that follow training, as they would be scored.

        Rows that span less than the labels' delay cannot show how old their labels are. Those
        labels are taken as given.
        """
        known = self.with_outcomes(rows, log)
        return rows[self.is_labelled(rows)] if self.schema.label_delay and known.empty else known

    def without_new_labels(
        self, rows: pd.DataFrame, log: pd.DataFrame | None, tests: list[pd.DataFrame]
    ) -> list[pd.DataFrame]:
        """Return the sets of examples as they would be had no label come in since each began.

        `rows` are all the conformed rows. The result is empty if no feature reads a label.
        """
        return []

    def row_weights(self, rows: pd.DataFrame) -> Array | None:
        """Return the weights with which these examples stand for all rows, if they need any."""
        return stands_for(rows) if is_sampled(rows) else None

    def population_weights(self, rows: TrainingRows) -> Array | None:
        """Return the rows' weights if they make them like later rows, as a user's need not."""
        return rows.weights if isinstance(rows, SampledRows) else None

    # Folds

    def for_split(self, method: str) -> Self:
        """Return the task as `split.method` implies it."""
        return self

    def evaluation(self, params: Params) -> str:
        """Return where the figures come from: "folds", "holdout", "file", "nested" or "sites"."""
        if params.split.evaluation == "cross_validation":
            return "sites" if self.schema.site else "nested"
        return "file" if params.data.test else params.split.evaluation

    def split_methods(self, method: str, has_group: bool) -> list[str]:
        """Return the ways of splitting that `split.method` allows, in the order to try them."""
        return split_methods(method, bool(self.schema.time), has_group)

    def split_methods_for(self, rows: pd.DataFrame, method: str, has_group: bool) -> list[str]:
        """Return `split_methods`, but not time if a found group would leave few rows to test."""
        schema = self.schema
        methods = self.split_methods(method, has_group)
        is_open = len(methods) > 1 and schema.has_found_group
        is_lasting = is_open and mostly_return(rows[schema.group], rows[schema.time])
        return methods[1:] if is_lasting else methods

    def split_groups(
        self, rows: pd.DataFrame, codes: Array, method: str, repeats: str, groups: Any = None
    ) -> Array:
        """Return a number for each row, equal for its copies, near-copies and group."""
        copies = number_copies(rows[self.schema.compared(by_time=method == "time")], codes, repeats)
        units = find_split_groups(copies, rows.get(self.schema.group) if groups is None else groups)
        if repeats == "independent":
            return units
        return join_near_copies(rows, codes, units, self.schema)

    def cases(self, rows: pd.DataFrame, units: Array) -> Array:
        """Return the examples' split groups, joined so that each is one case of evidence."""
        return units

    def training_rows(self, rows: pd.DataFrame, units: Array, method: str) -> TrainingRows:
        """Return examples as a fit takes them, with what a split by this method needs."""
        schema = self.schema
        return TrainingRows(
            rows[list(dict.fromkeys([*schema.columns, *schema.context]))],
            rows[schema.target].to_numpy(),
            units,
            self.row_weights(rows),
            rows[schema.time].to_numpy() if method == "time" else None,
            self.extremity(rows),
        )

    def folds(self, params: Params, rows: TrainingRows) -> list[Fold]:
        """Return up to `train.folds` pairs of (train, test) positions, without weightless rows."""
        weighted = np.flatnonzero(rows.has_weight)
        n_folds = params.train.folds
        is_large = len(weighted) >= LARGE_ROWS and np.bincount(rows.codes).min() >= LARGE_CLASS_ROWS
        if is_large and n_folds == Params().train.folds:
            n_folds = LARGE_TABLE_FOLDS
        seed = step_seed(params.seed, "folds")
        folds = rows.splitter.take(weighted).folds(n_folds, seed, self.schema.classes)
        return [(weighted[train], weighted[test]) for train, test in folds]

    # The steps and the head

    def steps(
        self, params: Params, rows: TrainingRows, estimators: Estimators | None = None
    ) -> Steps:
        """Return the unfitted steps for these real rows, or raise if a parameter cannot work."""
        estimators = estimators or {}
        class_counts = np.bincount(rows.codes)
        building.check_options(params)
        building.check_scale(params, class_counts)
        self.threshold_rule(params, rows)  # a rule that these rows cannot support is refused now
        schema = self.schema.with_rare_classes(class_counts)
        unfilled = schema.of_kind(DATE, FREE_TEXT)
        imputer = building.imputer(params, schema, estimators.get("impute"))
        if len(unfilled) == len(schema.columns):
            imputer = None
        context = building.context_of(imputer)
        encoder, scorer = type(self)(schema).final_steps(params, rows, estimators.get("train"))
        return Steps(
            classes=schema.classes,
            inputs=list(dict.fromkeys([*schema.columns, *context])),
            unfilled=unfilled,
            context=context,
            imputer=imputer,
            augmenter=building.augmenter(params),
            downsampler=building.downsampler(params),
            oversampler=building.oversampler(params, schema, estimators.get("oversample")),
            encoder=encoder,
            classifier=scorer,
        )

    def final_steps(self, params: Params, rows: TrainingRows, given: Any) -> tuple[Any, Any]:
        """Return the unfitted encoder, and the scorer of its output around any `given` one."""
        # Another classifier gets the columns as they are, so that its equation is in their terms.
        encoder = building.encoder(params, self.schema, params.train.classifier == "blend")
        return encoder, building.classifier(params, self.schema, np.bincount(rows.codes), given)

    def threshold_rule(self, params: Params, rows: TrainingRows) -> Threshold:
        """Return `train.threshold`, with any limit per period turned into a rate per row."""
        if (name := params.train.threshold.rule) in EVENT_RULES:
            raise RarefoldError(f"The threshold rule {name} needs data.entity and two classes.")
        return building.threshold_rule(params, self.schema, rows)

    def can_fit_head(self, codes: Array) -> bool:
        """Return whether held-out rows with these class indices are enough for a head."""
        return len(np.unique(codes)) == len(self.schema.classes)

    def fit_head(
        self, params: Params, rule: Threshold, scores: Array, rows: TrainingRows, positions: Array
    ) -> Head:
        """Return the head for the scores that the rows at `positions` got while held out."""
        weights = None if rows.weights is None else rows.weights[positions]
        if isinstance(rows, SampledRows) and scores.ndim == 1:
            common = rows.codes[positions] == 0
            rate = with_margin(
                rule.max_false_alarm_rate, scores[common], rows.weights[positions][common]
            )
            rule = rule.model_copy(update={"max_false_alarm_rate": rate})
        return Decision.fit(scores, rows.codes[positions], params.train.calibration, rule, weights)

    def review(self, head: Head, rule: Threshold, rows: TrainingRows, codes: Array) -> None:
        """Raise if the held-out rows, whose class indices are `codes`, cannot set the head."""
        n_ordinary = int((~np.isin(codes, self.schema.rare)).sum())
        building.require_rows_for_limit(rule, n_ordinary, isinstance(rows, SampledRows))

    def about(self, rows: TrainingRows) -> dict[str, Any]:
        """Return what else a model must record of its training rows."""
        return {}

    # Answers

    def check_rows(self, rows: pd.DataFrame) -> None:  # noqa: B027
        """Call `doubt` for any conformed rows that cannot be answered as they stand."""

    def weighs_amounts(self, rule: Mapping[str, Any]) -> bool:
        """Return whether each row has its own threshold, from the cost rule and its amount."""
        return self.schema.amount is not None and rule["rule"] == "cost"

    def decide(
        self, head: Head, rule: Mapping[str, Any], probabilities: Array, rows: pd.DataFrame | None
    ) -> Array:
        """Return each row's predicted class. The rules cost and top_per read the `rows`."""
        if rows is not None and rule["rule"] == TOP_PER:
            return riskiest(probabilities, rows, self.schema, rule)
        if rows is None or not self.weighs_amounts(rule):
            return head.predict(probabilities)
        amounts = self.schema.amounts(rows)
        return worth_an_alarm(probabilities, self.schema.rare, amounts, rule["false_alarm_cost"])

    def check_request(self, has_levels: bool, by_sample: bool) -> None:
        """Raise if quantiles or limits are asked for, or one answer for each sample, in vain."""
        if has_levels:
            raise RarefoldError(
                "quantiles and above need a model of values. Train one with data.value (--value)."
            )
        if by_sample and self.schema.amount:
            raise RarefoldError("--by pools the odds of replicates, and not their amounts.")

    def probability_columns(self, probabilities: Array) -> dict[str, Array]:
        """Return the output columns of probabilities: the rare one of two classes, or each."""
        if len(self.schema.classes) == 2:
            return {"probability": probabilities[:, 1]}
        names = [f"probability_{label}" for label in self.schema.classes]
        return dict(zip(names, probabilities.T, strict=True))

    def further_columns(
        self, head: Head, scores: Array, risk: Array, rows: pd.DataFrame, levels: Any, limits: Any
    ) -> dict[str, Array]:
        """Return the output columns that follow the probabilities of conformed rows."""
        return {"expected_loss": risk * self.schema.amounts(rows)} if self.schema.amount else {}

    @property
    def forecast_names(self) -> list[str]:
        """The names of the columns of the head's `forecasts`."""
        return []

    def true_values(self, rows: pd.DataFrame) -> dict[str, pd.Series]:
        """Return the columns that such forecasts are judged against."""
        return {}

    def probe(self, head: Head, scores: Array) -> Array:
        """Return the answers by which a stored model is checked when it is opened."""
        return head.probabilities(scores)

    # Evidence

    def metrics(
        self,
        codes: Array,
        probabilities: Array,
        predicted: Array,
        beta: float = 1.0,
        weights: Array | None = None,
    ) -> dict[str, Any]:
        """Return the metrics by which predictions of this task are evaluated."""
        return all_metrics(codes, probabilities, predicted, beta, weights)

    def add_evidence(  # noqa: B027
        self, summary: dict[str, Any], judged: HeldOutPredictions, about: Mapping[str, Any]
    ) -> None:
        """Add this task's own sections, metrics and plots to a report's summary."""

    def baselines(self, params: Params, every: bool) -> dict[str, dict[str, str]]:
        """Return the changes to the parameters that give each of the report's baselines.

        Unless `every` one is wanted, they are those that the user could switch to and gain by.
        """
        return building.classifier_baselines(params, every)

    def add_comparison(
        self,
        summary: dict[str, Any],
        own: HeldOutPredictions,
        others: dict[str, HeldOutPredictions],
        remarks: dict[str, Any],
    ) -> None:
        """Add to a summary how the model compares with its baselines on the same rows."""
        summary["helped"] = gains_over(own, others) | remarks

    def losses_over(self, new: HeldOutPredictions, old: HeldOutPredictions) -> dict[str, float]:
        """Return what the update gate compares besides the ranking and the calibration."""
        return {}

    @property
    def outcome(self) -> str:
        """What is predicted, in the words of a paper."""
        schema = self.schema
        return f"{schema.target} ({' or '.join(schema.classes[code] for code in schema.rare)})"

    def methods(self) -> Iterator[str]:
        """Yield a paper's sentences on what was predicted, and from what."""
        predictors = counted(len(self.schema.given), "candidate predictor")
        yield f"We predicted {self.outcome} from {predictors}."

    def describe_fit(self, classifier: str, rebalancing: str, calibration: str) -> tuple[str, str]:
        """Return a paper's phrases for the model and for what calibrated it."""
        return f"{classifier}, with {rebalancing}", calibration

    # Updates

    def check_update(self, params: Params) -> None:
        """Raise if a project of this task cannot be updated with these parameters."""
        if params.update.mode == "incremental" and self.reason_to_learn:
            raise RarefoldError(
                "With data.follow_up, a batch bears on the outcomes of earlier rows too, so it "
                "cannot be learned by itself. Set update.mode to retrain."
            )

    def check_compare(self) -> None:  # noqa: B027
        """Raise if `rarefold compare` cannot rank methods for this task."""

    def settled(self, rows: pd.DataFrame, every_row: pd.DataFrame) -> pd.DataFrame:
        """Return those of the conformed rows whose labels show the rate of rare rows.

        A label does so once its delay has passed by the latest of `every_row`.
        """
        rows = rows[self.is_labelled(rows)]
        time, delay = self.schema.time, self.schema.label_delay
        if not delay or rows.empty or time not in rows:
            return rows
        return rows[ticks(rows[time]) + delay <= ticks(every_row[time]).max()]

    def can_judge(self, rows: pd.DataFrame) -> bool:
        """Return whether a model's answers can be judged on these conformed rows alone."""
        return True
