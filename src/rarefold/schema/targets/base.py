"""The interface between a table's label column and everything that is fitted on it."""

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, Any, ClassVar

import pandas as pd

from rarefold._core.numerics import Array
from rarefold.schema.parsing.parse import Parser

if TYPE_CHECKING:
    from rarefold.schema.schema import Schema
    from rarefold.schema.source import Source

# The class index of a row that has no label, or whose outcome cannot be known yet.
UNKNOWN = -1


class Target(ABC):
    """Turns the label column into class indices, and says how to split rows and score models.

    A target keeps no state of its own. It reads the classes and the cut from its schema, where
    `Schema.target_type` returns it.

    Attributes
    ----------
    kind : str
        The name under which a schema stores the target.
    label_type : str or None
        How a file's label column is parsed, or None if no label column is needed.
    has_rare_rows : bool
        Whether training has examples of the rare class. Cross-validating the whole procedure,
        comparing methods and evaluating an update all need them.
    keeps_row_order : bool
        Whether, without a time column, the last rows are held out in place of a random sample.
    score_column : str
        The name, in a file of predictions, of the model's output for two classes.
    """

    kind: ClassVar[str]
    label_type: ClassVar[str | None]
    has_rare_rows: ClassVar[bool] = True
    keeps_row_order: ClassVar[bool] = False
    score_column: ClassVar[str] = "probability"

    def __init__(self, schema: "Schema") -> None:
        self.schema = schema

    @classmethod
    @abstractmethod
    def define(cls, schema: "Schema", source: "Source") -> "Schema":
        """Return the schema with this target's classes, as found in the training table."""

    @abstractmethod
    def encode(self, table: pd.DataFrame, parser: Parser) -> dict[str, pd.Series]:
        """Return the `label_columns` for a parsed table, or nothing if it has no labels."""

    @property
    def label_columns(self) -> list[str]:
        """The columns of a conformed table that hold the label. The class indices come first."""
        return [self.schema.target]

    @property
    def training_classes(self) -> list[str]:
        """The classes of which training has rows."""
        return self.schema.classes

    def labelled_rows(self, table: pd.DataFrame) -> pd.DataFrame:
        """Return the rows of a parsed table that a model can be trained or tested on.

        A row without a label is kept if it is part of an entity's history.
        """
        return table if self.schema.timeline else table[table[self.schema.target].notna()]

    def codes(self, rows: pd.DataFrame) -> Array:
        """Return each conformed row's position in `schema.classes`. Folds are stratified by it."""
        return rows[self.schema.target].to_numpy()

    def extremity(self, rows: pd.DataFrame) -> Array | None:
        """Return the number behind each label, highest in the rare class, if there is one."""
        return None

    def fixed_on(self, rows: pd.DataFrame, is_training: Array) -> tuple[pd.DataFrame, "Schema"]:
        """Return the rows and the schema, with any class boundary set from the training rows."""
        return rows, self.schema

    def definition(self) -> Any:
        """Return a value that is equal for two schemas whose labels mean the same."""
        return self.kind, self.schema.labels

    def metrics(
        self,
        codes: Array,
        probabilities: Array,
        predicted: Array,
        beta: float = 1.0,
        weights: Array | None = None,
    ) -> dict[str, Any]:
        """Return the metrics by which predictions of this target are evaluated."""
        # Imported here, so that reading a table does not wait for scikit-learn's metrics.
        from rarefold.schema.targets.metrics import all_metrics

        return all_metrics(codes, probabilities, predicted, beta, weights)
