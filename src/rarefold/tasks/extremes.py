"""The task of telling a numeric column's extreme values from the others."""

from dataclasses import replace
from typing import Any, Self

import numpy as np
import pandas as pd

from rarefold._core.errors import RarefoldError
from rarefold._core.numerics import Array
from rarefold.schema.column import NUMBER, Column
from rarefold.schema.conform import as_numbers
from rarefold.schema.cut import Cut
from rarefold.schema.parsing import parse
from rarefold.schema.schema import Schema
from rarefold.schema.source import Roles, Source
from rarefold.schema.training_rows import UNKNOWN, VALUE
from rarefold.tasks.base import Task


class CutTask(Task):
    """Two classes: the values beyond `data.cut`, and all the others."""

    kind = "cut"
    label_type = parse.NUMBER

    @classmethod
    def define(cls, schema: Schema, source: Source) -> Schema:
        values = source.table[schema.target].dropna().to_numpy(np.float64)
        return with_cut(schema, source.roles, values)

    @property
    def cut(self) -> Cut:
        assert self.schema.cut is not None
        return self.schema.cut

    @property
    def label_columns(self) -> list[str]:
        return [self.schema.target, VALUE]

    def encode(self, table: pd.DataFrame) -> dict[str, pd.Series]:
        name = self.schema.target
        values = as_numbers(table[name], Column(NUMBER, parse.NUMBER), self.parser)
        return {name: pd.Series(self.codes(values.to_frame(VALUE))), VALUE: values}

    def codes(self, rows: pd.DataFrame) -> Array:
        """Apply this schema's bound, which may differ from the one that conformed the rows."""
        values = rows[VALUE].to_numpy()
        return np.where(np.isnan(values), UNKNOWN, self.cut.codes(values))

    def label_codes(self, labels: pd.Series) -> Array:
        return self.codes(labels.to_frame(VALUE))

    def extremity(self, rows: pd.DataFrame) -> Array:
        """Return each row's numeric target, negated if the low values are the rare class.

        The rare rows thus have the highest results. The threshold (`data.cut`) is not subtracted.
        """
        return self.cut.direction * rows[VALUE].to_numpy()

    def fixed_on(self, rows: pd.DataFrame, is_training: Array) -> tuple[pd.DataFrame, Self]:
        """Turn a cut such as "top 5%" into a bound, and label every row by that bound."""
        task = type(self)(self.schema.with_cut_fixed_on(rows[VALUE][is_training]))
        return rows.assign(**{self.schema.target: task.codes(rows)}), task

    def definition(self) -> Any:
        # The bound of a percentage depends on the split, so only the percentage is compared.
        return self.kind, self.cut.share or self.cut, self.schema.context


def with_cut(schema: Schema, roles: Roles, values: Array) -> Schema:
    """Return the schema with `data.cut` as its target. Both classes must occur in `values`."""
    if roles.positive:
        raise RarefoldError("data.cut and data.positive both name the rare class. Keep one.")
    if not np.isfinite(values).all():
        raise RarefoldError("With data.cut, every value of the target must be a finite number.")
    schema = replace(schema, target_kind=CutTask.kind, cut=Cut.parse(roles.cut))
    schema = schema.with_cut_fixed_on(values)
    assert schema.cut is not None
    n_rare = int(schema.cut.codes(values).sum())
    if n_rare in (0, len(values)):
        raise RarefoldError(
            f"data.cut is {roles.cut!r}, which {'every' if n_rare else 'no'} value meets: they run "
            f"from {values.min():g} to {values.max():g}. Choose a cut between them."
        )
    return schema
