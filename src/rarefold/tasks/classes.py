"""The tasks of telling classes apart: those of a label, or a number's extremes from the rest."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np
import pandas as pd

from rarefold._core.errors import RarefoldError, listing
from rarefold._core.numerics import Array, unused_name
from rarefold.schema.column import NUMBER, Column, distinct_texts
from rarefold.schema.conform import as_numbers
from rarefold.schema.cut import Cut
from rarefold.schema.parsing import parse
from rarefold.schema.parsing.options import Reading
from rarefold.schema.sampled import stands_for
from rarefold.schema.schema import Schema
from rarefold.schema.source import Roles, Source
from rarefold.schema.splits import UNKNOWN, VALUE
from rarefold.tasks.base import Task

# The task of telling classes apart, from a column of their labels.

# A label with more distinct values than this is almost always an amount or an identifier.
MAX_CLASSES = 100
# Up to this many different numbers are always taken as classes, such as the grades of a scale.
FEW_NUMBERS = 10


class ClassTask(Task):
    """Two or more classes, named by the label column. `data.positive` can merge labels."""

    kind = "classes"
    label_type = parse.TEXT

    @classmethod
    def define(cls, schema: Schema, source: Source) -> Schema:
        labels = source.table[schema.target]
        classes, class_of_label = find_classes(labels, source.roles.positive, source.reading)
        return replace(schema, classes=classes, labels=class_of_label)

    def encode(self, table: pd.DataFrame) -> dict[str, pd.Series]:
        name = self.schema.target
        return {name: pd.Series(self.label_codes(table[name]))}


def refuse_numeric_target(labels: pd.Series, opening: str = "") -> None:
    """Raise if the labels look like a continuous measurement, and suggest a cut for it.

    Numbers count as classes if there are few, or if there are at most `MAX_CLASSES` and each occurs
    more than once. `opening` is put at the start of the message.
    """
    numbers = pd.to_numeric(distinct_texts(labels).str.replace(",", "."), errors="coerce")
    if numbers.isna().any() or len(numbers) <= FEW_NUMBERS:
        return
    counts = labels.value_counts()
    if len(numbers) <= MAX_CLASSES and counts[counts > 0].min() > 1:
        return
    values = pd.to_numeric(labels.astype("str").str.replace(",", "."))
    side = "bottom" if values.skew() < -1 else "top"
    example = Cut.parse(f"{side} 5%").fixed_on(values.to_numpy()).classes[1]
    raise RarefoldError(
        f"{opening}The target {labels.name!r} is continuous: it has {len(numbers):,} different "
        f"numbers, and the limit is {MAX_CLASSES} classes of several rows each. To make its "
        f"extremes the rare class, set data.cut (--cut, or cut= in Python) to '{side} 5%' or to a "
        f"bound such as {example!r}."
    )


def find_classes(
    column: pd.Series, positive: Sequence[str], reading: Reading
) -> tuple[list[str], dict[str, str]]:
    """Return the classes' names, and a mapping from each label in `column` to its class.

    The labels in `positive` are merged into one rare class, and all others into the majority class.
    Without `positive`, each label is a class. Of two classes, the rare one is second.
    """
    counts = column.value_counts().loc[lambda counts: counts > 0]
    names = sorted(counts.index)
    if len(names) < 2:
        contents = f"a single class, {names[0]!r}" if names else "no labels"
        raise RarefoldError(
            f"The target {column.name!r} has {contents}. It needs two or more classes. If a "
            "blank is the common class, list the column under data.blank_means_no "
            "(--blank-means-no). For "
            "spectra of background alone, set data.background (--background)."
        )
    rare = sorted({reading.require("data.positive", name, names, "label") for name in positive})
    if not rare:
        refuse_numeric_target(column)
    if not rare and len(names) > MAX_CLASSES:
        raise RarefoldError(
            f"The target {column.name!r} has {len(names):,} different values, and the limit is "
            f"{MAX_CLASSES} classes. Name a column of classes, or set data.positive."
        )
    if not rare and len(names) > 2:
        return names, {name: name for name in names}
    rare = rare or [min(reversed(names), key=counts.get)]
    rest = [name for name in names if name not in rare]
    if not rest:
        raise RarefoldError(f"data.positive names every label ({listing(names)}). Leave one out.")
    rare_class = " or ".join(rare) if len(rare) <= 4 else unused_name("rare", names)
    majority_class = rest[0] if len(rest) == 1 else unused_name("other", rare)
    return [majority_class, rare_class], {
        name: rare_class if name in rare else majority_class for name in names
    }


# The task of telling a numeric column's extreme values from the others.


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
        task = type(self)(
            self.schema.with_cut_fixed_on(rows[VALUE][is_training], stands_for(rows)[is_training])
        )
        return rows.assign(**{self.schema.target: task.codes(rows)}), task

    def definition(self) -> Any:
        # The bound of a percentage depends on the split, so only the percentage is compared.
        return self.kind, self.cut.share or self.cut, self.roles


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
