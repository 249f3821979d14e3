"""The paper's experiments, as trials for the engine."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

import joblib
import numpy as np
from sklearn.impute import SimpleImputer
from sklearn.model_selection import StratifiedKFold, train_test_split
from sklearn.preprocessing import StandardScaler

from rarefold._core.errors import RarefoldError, require_choice, require_number
from rarefold._core.files import digest, step_seed
from rarefold._core.numerics import Array, at_most, generator
from rarefold.benchmark import collection
from rarefold.benchmark.collection import UCI, Dataset
from rarefold.evaluation.trials import Candidate, Split, Trial
from rarefold.model.building import classifier, oversampler
from rarefold.parameters.methods import CLASSIFIERS, REBALANCING_NAMES
from rarefold.parameters.params import Params, rebalancing
from rarefold.schema.channels import are_counts, has_smooth_mean
from rarefold.spectra.gamma import make_gamma_spectra

RARE_ROWS, MAJORITY_ROWS, TEST_ROWS = 25, 250, 2_000
WEAK_ROWS = 100
# Rows, rare rows and channels of the paper's private sets.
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
FIVE = ["svm", "mlp", "knn", "naive_bayes", "decision_tree"]
QUICK: dict[str, Any] = {"p": [0, 90], "trials": 2}


@dataclass
class Protocol:
    """What to run. `datasets` takes names, and "uci" or "spectra" for a whole group."""

    data_dir: Path | None = None
    datasets: list[str] = field(default_factory=lambda: ["uci"])
    samplers: list[str] = field(default_factory=SAMPLERS.copy)
    classifiers: list[str] = field(default_factory=FIVE.copy)
    p: list[int] = field(default_factory=lambda: list(range(0, 91, 15)))
    trials: int = 30
    spectra_rows: int = 1_000
    seed: int = 0

    def groups(self) -> dict[str, list[str]]:
        if self.data_dir is None:
            return {"uci": list(UCI), "spectra": list(SIMULATED), "other": []}
        paths = collection.catalogue(self.data_dir)["path"]
        uci, measured = (
            list(paths.index[paths.str.startswith(f"{one}/")]) for one in ("uci", "spectra")
        )
        weak = [f"{name}_weak" for name in measured if name.startswith("gamma")]
        other = [name for name in paths.index if name not in uci + measured]
        return {"uci": uci or other, "spectra": [*SIMULATED, *measured, *weak], "other": other}

    def load(self, name: str) -> Dataset:
        rng = generator(step_seed(self.seed, name))
        if name in SIMULATED:
            size, rare, channels = SIMULATED[name]
            X, y = make_gamma_spectra(
                size,
                n_channels=channels,
                rare_fraction=rare / size,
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
        found = []
        for sampler in dict.fromkeys(self.samplers):
            require_choice("--samplers", sampler, REBALANCING_NAMES)
            for name in dict.fromkeys(self.classifiers):
                require_choice("--classifiers", name, CLASSIFIERS)
                params = Params().changed(
                    {"seed": self.seed, "train.classifier": name, **rebalancing(sampler)}
                )
                steps = [oversampler(params), classifier(params)]
                found.append(Candidate({"sampler": sampler, "classifier": name}, steps))
        return found

    def plan(self, candidates: list[Candidate] | None = None) -> list[Trial]:
        require_number("--trials", self.trials, 1, 10_000, whole=True)
        require_number("--spectra-rows", self.spectra_rows, 10, whole=True)
        for level in self.p:
            require_number("--p", level, 0, 1_000, whole=True)
        groups, candidates, trials = self.groups(), candidates or self.candidates(), []
        for name in self.datasets:
            require_choice("--datasets", name, ["uci", "spectra", *chain(*groups.values())])
        for name in dict.fromkeys(
            one for given in self.datasets for one in groups.get(given, [given])
        ):
            data, is_spectra = self.load(name), name in groups["spectra"]
            source = digest(joblib.hash((data.rows, data.is_rare)), self.seed)
            if is_spectra:
                source, levels, count = digest(source, self.spectra_rows), [0], min(10, self.trials)
            else:
                levels, count = list(dict.fromkeys(self.p)), self.trials
            if (rare := data.is_rare.sum()) < (least := 4 if is_spectra else RARE_ROWS + 2):
                raise RarefoldError(f"{name} has {rare} rare rows, and the protocol needs {least}.")
            choose = self._half if is_spectra else self._few
            for trial, level in ((trial, level) for trial in range(count) for level in levels):
                names = {
                    "dataset": name,
                    "p": level,
                    "trial": trial,
                    "kind": "spectra" if is_spectra else "uci",
                }
                split = partial(self._split, choose, data, name, trial, level)
                trials.append(Trial(names, source, split, candidates))
        return trials

    def _few(self, y: Array, name: str, trial: int) -> tuple[Array, Array]:
        """25 rare and 250 other rows to train on, the same at every p."""
        seed = step_seed(self.seed, name, trial)
        rare, common = (generator(seed).permutation(np.flatnonzero(y == one)) for one in (1, 0))
        kept = min(MAJORITY_ROWS, 3 * len(common) // 4)
        train = np.concatenate([rare[:RARE_ROWS], common[:kept]])
        test = np.concatenate([rare[RARE_ROWS:], common[kept:]])
        if len(test) > TEST_ROWS + 1:
            test = train_test_split(
                test, train_size=TEST_ROWS, stratify=y[test], random_state=seed
            )[0]
        return train, test

    def _half(self, y: Array, name: str, trial: int) -> tuple[Array, Array]:
        """One of the ten halves of 5 × 2 cross-validation, with the rare class kept rare."""
        folds = StratifiedKFold(
            2, shuffle=True, random_state=step_seed(self.seed, name, trial // 2)
        )
        train, test = list(folds.split(y, y))[trial % 2]
        rng = generator(step_seed(self.seed, name, trial))
        parts = (
            (train, 1, RARE_ROWS),
            (train, 0, self.spectra_rows),
            (test, 1, len(y)),
            (test, 0, 2 * self.spectra_rows),
        )
        chosen = [at_most(rows[y[rows] == label], most, rng) for rows, label, most in parts]
        return np.concatenate(chosen[:2]), np.concatenate(chosen[2:])

    def _split(
        self, choose: Callable[..., Any], data: Dataset, name: str, trial: int, level: int
    ) -> Split:
        y = data.is_rare
        train, test = choose(y, name, trial)
        rows, size = data.rows[np.concatenate([train, test])], len(train)
        if np.isnan(rows).any():
            rows = (
                SimpleImputer(strategy="median", keep_empty_features=True)
                .fit(rows[:size])
                .transform(rows)
            )
        # Drawn for each row, since a hash would give repeated rows the same noise.
        rng = generator(step_seed(self.seed, name, trial, level))
        rows = np.hstack([rows, rng.random((len(rows), round(level / 100 * rows.shape[1])))])
        scaler = StandardScaler().fit(rows[:size])
        if are_counts(rows[:size]) and has_smooth_mean(rows[:size]):
            # A sampler must see the counts themselves to know their noise.
            return Split(rows[:size], y[train], rows[size:], y[test], scaler)
        return Split(
            scaler.transform(rows[:size]), y[train], scaler.transform(rows[size:]), y[test]
        )
