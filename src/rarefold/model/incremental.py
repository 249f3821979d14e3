"""The folds' models, with which an incremental classifier can be calibrated again."""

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
    """The fitted steps of each cross-validation fold, which go on learning with the model.

    Attributes
    ----------
    steps : list of Steps
        One fitted model for each fold.
    held : list of ndarray
        For each fold, the positions of the training rows that its model has never learned.
    """

    steps: list[Steps]
    held: list[Array]

    def learned_further(self, rows: TrainingRows, batch: Array, seed: int) -> Self:
        """Return a copy in which each model has learned the batch's rows outside its own fold.

        The batch is given as positions in `rows`.
        """
        folds = deepcopy(self)
        fold_of_row = folds._fold_numbers(rows, batch, seed)
        for fold, steps in enumerate(folds.steps):
            train = batch[fold_of_row != fold]
            if len(train):
                steps.learn_more(rows.take(train))
            folds.held[fold] = np.concatenate([folds.held[fold], batch[fold_of_row == fold]])
        return folds

    def _fold_numbers(self, rows: TrainingRows, batch: Array, seed: int) -> Array:
        """Return the test fold of each row in a new batch.

        A row whose split group came in earlier rows joins that group's fold. It gets -1 if the
        group is in no test fold.
        """
        seed = step_seed(seed, "folds", int(batch[0]))
        fold_of_row = rows.splitter.take(batch).fold_numbers(len(self.steps), seed)
        fold_of_row[pd.Series(rows.units[batch]).isin(rows.units[: batch[0]])] = -1
        for fold, test in enumerate(self.held):
            fold_of_row[np.isin(rows.units[batch], rows.units[test])] = fold
        return fold_of_row

    def held_out(self, rows: TrainingRows) -> HeldOut:
        """Return the out-of-fold scores that the fold models give their test rows."""
        pairs = zip(self.steps, self.held, strict=True)
        scores = [steps.scores(rows.X.iloc[test]) for steps, test in pairs]
        return HeldOut.of(self.held, scores)
