"""The paper's experimental protocol, as trials for `rarefold.evaluation.trials` to run."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from itertools import chain, product
from pathlib import Path
from typing import Any

import joblib
import numpy as np
from sklearn.impute import SimpleImputer
from sklearn.model_selection import StratifiedKFold, train_test_split
from sklearn.preprocessing import StandardScaler

from rarefold._core.errors import RarefoldError, counted, require_choice, require_number
from rarefold._core.files import digest, step_seed
from rarefold._core.numerics import Array, at_most, generator
from rarefold.benchmark import collection
from rarefold.benchmark.collection import UCI, Dataset
from rarefold.evaluation.trials import Candidate, Split, Trial
from rarefold.parameters.methods import CLASSIFIERS, REBALANCING_NAMES
from rarefold.parameters.params import Params, rebalancing
from rarefold.schema.channels import are_counts, has_smooth_mean
from rarefold.spectra.simulated import make_gamma_spectra
from rarefold.steps.building import classifier, oversampler

# The paper trains on this many rare and majority rows.
RARE_ROWS = 25
MAJORITY_ROWS = 250
# The test rows are subsampled to this many, to bound the time spent on scoring.
TEST_ROWS = 2_000
# The number of background rows that get a weak source, in a data set named "…_weak".
WEAK_ROWS = 100
# Spectra get 5 × 2 cross-validation, which has ten splits, and need two rare rows in each half.
SPECTRA_TRIALS = 10
MIN_RARE_SPECTRA = 4
# The rows, rare rows and channels of the paper's private data sets, which are simulated instead.
SIMULATED = {
    "simulated_saanich": (19_112, 44, 250),
    "simulated_thunder_bay": (11_602, 29, 250),
    "simulated_vancouver": (39_039, 39, 500),
}
SAMPLERS = [
    "none",
    "class_weights",
    "random",
    "smote",
    "smote_tomek",
    "pca",
    "autoencoder",
    "gmm",
    "tangent",
]
# The paper's five classifiers.
FIVE = ["svm", "mlp", "knn", "naive_bayes", "decision_tree"]
# The settings of `rarefold benchmark --quick`.
QUICK: dict[str, Any] = {"p": [0, 90], "trials": 2}


@dataclass
class Protocol:
    """The data sets, samplers and classifiers that a benchmark crosses, and how often.

    `datasets` takes names, and "uci" or "spectra" for a whole group. Each value of `p` adds that
    percentage more columns of noise. `spectra_rows` limits the majority rows of spectra that are
    trained on. Without `data_dir`, the UCI sets come from OpenML.
    """

    data_dir: Path | None = None
    datasets: list[str] = field(default_factory=lambda: ["uci"])
    samplers: list[str] = field(default_factory=SAMPLERS.copy)
    classifiers: list[str] = field(default_factory=FIVE.copy)
    p: list[int] = field(default_factory=lambda: list(range(0, 91, 15)))
    trials: int = 30
    spectra_rows: int = 1_000
    seed: int = 0

    def groups(self) -> dict[str, list[str]]:
        """Return the names of the available data sets, under "uci", "spectra" and "other"."""
        if self.data_dir is None:
            return {"uci": list(UCI), "spectra": list(SIMULATED), "other": []}
        paths = collection.catalogue(self.data_dir)["path"]
        uci = list(paths.index[paths.str.startswith("uci/")])
        measured = list(paths.index[paths.str.startswith("spectra/")])
        weak = [f"{name}_weak" for name in measured if name.startswith("gamma")]
        other = [name for name in paths.index if name not in uci + measured]
        return {"uci": uci or other, "spectra": [*SIMULATED, *measured, *weak], "other": other}

    def load(self, name: str) -> Dataset:
        """Return the named data set: simulated, read from `data_dir`, or fetched from OpenML."""
        rng = generator(step_seed(self.seed, name))
        if name in SIMULATED:
            n_rows, n_rare, n_channels = SIMULATED[name]
            X, y = make_gamma_spectra(
                n_rows,
                n_channels=n_channels,
                rare_fraction=n_rare / n_rows,
                return_X_y=True,
                random_state=rng,
            )
            return Dataset(X.to_numpy(), y.to_numpy(str), "isotope")
        if self.data_dir is None:
            return collection.from_openml(name)
        if not name.startswith("gamma"):
            return collection.from_folder(self.data_dir, name)
        data = collection.without_repeats(
            collection.from_folder(self.data_dir, name.removesuffix("_weak"))
        )
        return collection.weak_sources(data, WEAK_ROWS, rng) if name.endswith("_weak") else data

    def candidates(self) -> list[Candidate]:
        """Return a candidate pipeline for each pair of a sampler and a classifier."""
        candidates = []
        for sampler in dict.fromkeys(self.samplers):
            require_choice("--samplers", sampler, REBALANCING_NAMES)
            for name in dict.fromkeys(self.classifiers):
                require_choice("--classifiers", name, CLASSIFIERS)
                params = Params().changed(
                    {"seed": self.seed, "train.classifier": name, **rebalancing(sampler)}
                )
                steps = [oversampler(params), classifier(params)]
                candidates.append(Candidate({"sampler": sampler, "classifier": name}, steps))
        return candidates

    def plan(self, candidates: list[Candidate] | None = None) -> list[Trial]:
        """Check the settings, and return the trials to run, with `candidates` if they are given."""
        require_number("--trials", self.trials, 1, 10_000, whole=True)
        require_number("--spectra-rows", self.spectra_rows, 10, whole=True)
        for noise_percent in self.p:
            require_number("--p", noise_percent, 0, 1_000, whole=True)
        groups = self.groups()
        candidates = candidates or self.candidates()
        trials = []
        for name in self.datasets:
            require_choice("--datasets", name, ["uci", "spectra", *chain(*groups.values())])
        dataset_names = []
        for name in self.datasets:
            dataset_names += groups.get(name, [name])
        for name in dict.fromkeys(dataset_names):
            trials += self._trials_for(name, name in groups["spectra"], candidates)
        return trials

    def _trials_for(self, name: str, is_spectra: bool, candidates: list[Candidate]) -> list[Trial]:
        """Load one data set, and return a trial for each repetition and each value of `p`."""
        data = self.load(name)
        source = digest(joblib.hash((data.rows, data.is_rare)), self.seed)
        if is_spectra:
            source = digest(source, self.spectra_rows)
            noise_percents = [0]
            n_trials = min(SPECTRA_TRIALS, self.trials)
        else:
            noise_percents = list(dict.fromkeys(self.p))
            n_trials = self.trials
        n_rare = data.is_rare.sum()
        min_rare = MIN_RARE_SPECTRA if is_spectra else RARE_ROWS + 2
        if n_rare < min_rare:
            raise RarefoldError(
                f"{name} has {counted(n_rare, 'rare row')}, and the protocol needs {min_rare}."
            )
        choose_rows = self._spectra_split if is_spectra else self._uci_split
        kind = "spectra" if is_spectra else "uci"
        trials = []
        for trial, noise_percent in product(range(n_trials), noise_percents):
            names = {"dataset": name, "p": noise_percent, "trial": trial, "kind": kind}
            split = partial(self._split, choose_rows, data, name, trial, noise_percent)
            trials.append(Trial(names, source, split, candidates))
        return trials

    def _uci_split(self, y: Array, name: str, trial: int) -> tuple[Array, Array]:
        """Return training positions (25 rare and 250 majority rows) and test positions.

        They depend on the trial, but are the same at every `p`.
        """
        seed = step_seed(self.seed, name, trial)
        rare = generator(seed).permutation(np.flatnonzero(y == 1))
        majority = generator(seed).permutation(np.flatnonzero(y == 0))
        # A small data set keeps at least a quarter of its majority rows for testing.
        n_majority = min(MAJORITY_ROWS, 3 * len(majority) // 4)
        train = np.concatenate([rare[:RARE_ROWS], majority[:n_majority]])
        test = np.concatenate([rare[RARE_ROWS:], majority[n_majority:]])
        if len(test) > TEST_ROWS + 1:
            test = train_test_split(
                test, train_size=TEST_ROWS, stratify=y[test], random_state=seed
            )[0]
        return train, test

    def _spectra_split(self, y: Array, name: str, trial: int) -> tuple[Array, Array]:
        """Return the training and test positions of one split of 5 × 2 cross-validation.

        The training half keeps at most 25 rare rows, so that the class stays rare.
        """
        folds = StratifiedKFold(
            2, shuffle=True, random_state=step_seed(self.seed, name, trial // 2)
        )
        train, test = list(folds.split(y, y))[trial % 2]
        rng = generator(step_seed(self.seed, name, trial))
        train_rare = at_most(train[y[train] == 1], RARE_ROWS, rng)
        train_majority = at_most(train[y[train] == 0], self.spectra_rows, rng)
        test_rare = test[y[test] == 1]
        test_majority = at_most(test[y[test] == 0], 2 * self.spectra_rows, rng)
        return np.concatenate([train_rare, train_majority]), np.concatenate(
            [test_rare, test_majority]
        )

    def _split(
        self,
        choose_rows: Callable[..., Any],
        data: Dataset,
        name: str,
        trial: int,
        noise_percent: int,
    ) -> Split:
        """Return one trial's training and test data: imputed, with noise columns, and standardised.

        Counts are left as they are, and come with the scaler to apply after sampling.
        """
        y = data.is_rare
        train, test = choose_rows(y, name, trial)
        rows = data.rows[np.concatenate([train, test])]
        n_train = len(train)
        if np.isnan(rows).any():
            imputer = SimpleImputer(strategy="median", keep_empty_features=True)
            rows = imputer.fit(rows[:n_train]).transform(rows)
        # The noise is drawn rather than hashed, since a hash would give repeated rows the same
        # noise.
        rng = generator(step_seed(self.seed, name, trial, noise_percent))
        rows = np.hstack(
            [rows, rng.random((len(rows), round(noise_percent / 100 * rows.shape[1])))]
        )
        scaler = StandardScaler().fit(rows[:n_train])
        if are_counts(rows[:n_train]) and has_smooth_mean(rows[:n_train]):
            # A sampler must see the counts themselves to know their noise.
            return Split(rows[:n_train], y[train], rows[n_train:], y[test], scaler)
        return Split(
            scaler.transform(rows[:n_train]), y[train], scaler.transform(rows[n_train:]), y[test]
        )
