"""The folds' models of an incremental classifier, kept so that it can be calibrated again."""

from copy import deepcopy
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from rarefold._core.files import step_seed
from rarefold._core.numerics import Array
from rarefold.model.held_out import HeldOut
from rarefold.model.steps import Steps
from rarefold.schema.training_rows import TrainingRows


@dataclass
class FoldModels:
    """`held` has the positions of the training rows that each of `steps` has never learned."""

    steps: list[Steps]
    held: list[Array]

    def learned_further(
        self, whole: Steps, rows: TrainingRows, batches: list[Array], seed: int
    ) -> tuple[Steps, Self]:
        """Copies of the whole model and of the folds' that have learned each batch in turn."""
        whole, folds = deepcopy(whole), deepcopy(self)
        for batch in batches:
            whole.learn_more(rows.take(batch))
            numbers = folds._fold_numbers(rows, batch, seed)
            for number, steps in enumerate(folds.steps):
                if len(learned := batch[numbers != number]):
                    steps.learn_more(rows.take(learned))
                folds.held[number] = np.concatenate([folds.held[number], batch[numbers == number]])
        return whole, folds

    def _fold_numbers(self, rows: TrainingRows, batch: Array, seed: int) -> Array:
        """A row of a known unit goes to that unit's fold, or to none if it is in none."""
        seed = step_seed(seed, "folds", int(batch[0]))
        numbers = rows.splitter.take(batch).fold_numbers(len(self.steps), seed)
        numbers[pd.Series(rows.units[batch]).isin(rows.units[: batch[0]])] = -1
        for number, held in enumerate(self.held):
            numbers[np.isin(rows.units[batch], rows.units[held])] = number
        return numbers

    def held_out(self, rows: TrainingRows) -> HeldOut:
        pairs = zip(self.steps, self.held, strict=True)
        scores = [steps.scores(rows.X.iloc[held]) for steps, held in pairs]
        return HeldOut(np.concatenate(self.held), np.concatenate(scores))
