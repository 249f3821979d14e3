"""Base classes of the samplers: input checks, target class sizes, and each row's origin."""

from abc import abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from numbers import Real
from typing import Any, ClassVar, Self

import numpy as np
from imblearn.over_sampling.base import BaseOverSampler
from sklearn.neighbors import NearestNeighbors

from rarefold._core.errors import RarefoldError, counted, require_choice, require_number, suggestion
from rarefold._core.numerics import Array, at_most, generator
from rarefold.sampling.inputs import Labelled

SAFE = "safe"
DANGER = "danger"
NOISE = "noise"
# The same number as SMOTE's default `k_neighbors`.
NEIGHBOURS = 5


def nearest(reference: Array, queries: Array, k: int = 1) -> tuple[Array, Array]:
    """Return the distances to, and the positions of, each query's k nearest reference rows."""
    search = NearestNeighbors(n_neighbors=min(k, len(reference)), algorithm="brute")
    return search.fit(reference).kneighbors(queries)


def difficulty(rows: Array, labels: Array, chosen: Array) -> Array:
    """Return "safe", "danger" or "noise" for each of the rows at the positions `chosen`.

    As in Borderline-SMOTE, a row is noise if none of its five nearest neighbours has its class, in
    danger if at most half do, and safe otherwise.
    """
    neighbours = nearest(rows, rows[chosen], NEIGHBOURS + 1)[1]
    # With repeated rows, a row need not be the first of its own neighbours.
    order = np.argsort(neighbours == chosen[:, None], axis=1, kind="stable")[:, :-1]
    same_class = (
        labels[np.take_along_axis(neighbours, order, axis=1)] == labels[chosen, None]
    ).mean(axis=1)
    return np.select([same_class == 0, same_class <= 0.5], [NOISE, DANGER], SAFE)


def intrinsic_dimension(rows: Array, k: int = 10) -> float | None:
    """Return the Levina-Bickel maximum-likelihood estimate of the rows' intrinsic dimension.

    It uses each row's `k` nearest neighbours. With fewer than five distinct rows it is None.
    """
    distinct = np.unique(rows, axis=0)
    if len(distinct) < 5:
        return None
    distances = np.maximum(nearest(distinct, distinct, k + 1)[0][:, 1:], 1e-12)
    growth = np.log(distances[:, -1:] / distances[:, :-1]).mean()
    return float(min(1 / max(growth, 1e-12), rows.shape[1]))


# Synthetic rows are drawn in chunks of about this many cells, to keep temporary arrays small. The
# floor on a chunk's rows limits the overhead of each call on a very wide table.
CHUNK_CELLS = 500_000
MIN_CHUNK_ROWS = 256
# A sampler sees at most this many rows of the other classes, which bounds its neighbour search.
MAX_OTHER_ROWS = 4_000


@dataclass
class ClassManifold:
    """What a sampler learned about one class: how to make synthetic rows from seed rows.

    A seed is the real row that a synthetic one starts from, given as a position within the class.
    `draw` maps an array of seeds to as many new standardised rows. `seeds` has the seed of each row
    to make; by default every row is used equally often.
    """

    draw: Callable[[Array], Array]
    seeds: Array | None = None


@dataclass
class Resampled:
    """The result of resampling, before it is converted back to the type of the input.

    `sources` gives each output row's position in the input: first the `n_real` real rows, then the
    seed of each synthetic row. `values` holds the continuous columns, and is set only for synthetic
    rows. `donors` maps a discrete column's position to the input rows that the synthetic rows copy
    it from, if those are not their seeds.
    """

    sources: Array
    n_real: int
    values: Array
    donors: dict[int, Array] = field(default_factory=dict)

    @classmethod
    def blank(cls, data: Labelled, kept: Array, seeds: Array) -> Self:
        """Return a result with the `kept` real rows and one row for each seed, its values unset."""
        sources = np.concatenate([kept, seeds]).astype(np.intp)
        values = np.empty((len(sources), data.matrix.shape[1]), data.matrix.dtype)
        return cls(sources, len(kept), values)


class Resampling:
    """A mixin that gives a sampler its public `fit` and `fit_resample`.

    imbalanced-learn's own `fit_resample` casts frames back with `astype`, which truncates integers
    and fails on nullable types, so it is replaced here.

    Attributes
    ----------
    sampling_strategy_ : dict
        For each class, the number of rows to add (oversampling) or to keep (down-sampling).
    is_synthetic_ : ndarray of bool
        For each returned row, whether it is synthetic.
    seed_indices_ : ndarray of int
        For each returned row, its position in the input, or that of the row it was made from.
    """

    sampling_strategy: Any
    random_state: Any
    adds_rows: ClassVar[bool]
    # With metadata routing on, this makes a pipeline pass its weights here, to be refused.
    __metadata_request__fit_resample: ClassVar[dict[str, bool]] = {"sample_weight": True}

    def fit(self, X: Any, y: Any) -> Self:
        """Check the input and set `sampling_strategy_`, without resampling.

        Parameters
        ----------
        X, y
            As for `fit_resample`.

        Returns
        -------
        self
        """
        self._prepare(X, y)
        return self

    def fit_resample(self, X: Any, y: Any, *, sample_weight: Any = None) -> tuple[Any, Any]:
        """Return the rebalanced rows and labels, in the types they were given in.

        Parameters
        ----------
        X : DataFrame, array-like or sparse matrix of shape (n_samples, n_features)
            Rows without missing values.
        y : array-like of shape (n_samples,)
            Their classes.
        sample_weight : None
            Weights are refused, because a pipeline would give the returned rows those of other
            rows. Use `sample_weight[sampler.seed_indices_]`, or `RareClassifier`, which does so.

        Returns
        -------
        X_resampled : DataFrame, array-like or sparse matrix of shape (n_resampled, n_features)
            The real rows that are kept, and then any synthetic ones.
        y_resampled : array-like of shape (n_resampled,)
        """
        if sample_weight is not None:
            raise RarefoldError(
                f"sample_weight would not match the rows that {type(self).__name__} returns. Use "
                "RareClassifier, which carries weights through its sampler, or class_weight. If "
                "the weights are only for an earlier step or a scorer, call the sampler's "
                "set_fit_resample_request(sample_weight=False)."
            )
        data, n_by_class = self._prepare(X, y)
        result = self._fit_resample(data, n_by_class)
        self.seed_indices_ = result.sources
        self.is_synthetic_ = np.arange(len(result.sources)) >= result.n_real
        rows = data.rows_like(result.sources, result.n_real, result.values, result.donors)
        return rows, data.labels_like(result.sources, result.n_real)

    @abstractmethod
    def _fit_resample(self, data: Labelled, n_by_class: dict[int, int]) -> Resampled:
        """Resample the data. `n_by_class` is `sampling_strategy_`, keyed by class index."""

    def check_parameters(self) -> None:
        """Raise a `RarefoldError` if a parameter is out of range."""

    def _prepare(self, X: Any, y: Any) -> tuple[Labelled, dict[int, int]]:
        """Return the checked input, and the number of rows to add or keep for each class index."""
        self.check_parameters()
        data = Labelled(self, X, y)
        n_by_class = {}
        for class_index, target in self._target_sizes(data, y).items():
            size = int(data.counts[class_index])
            n_by_class[class_index] = max(target - size, 0) if self.adds_rows else min(target, size)
        self.sampling_strategy_ = {
            data.classes[class_index]: n for class_index, n in n_by_class.items()
        }
        return data, n_by_class

    def _target_sizes(self, data: Labelled, y: Any) -> dict[int, int]:
        """Return the size that `sampling_strategy` asks for each class, keyed by class index.

        Unlike in imbalanced-learn, a size that is already met is not an error.
        """
        strategy = self.sampling_strategy
        counts = data.counts
        if callable(strategy):
            strategy = strategy(y)
        if isinstance(strategy, Mapping):
            for label, size in strategy.items():
                require_number(f"sampling_strategy[{label!r}]", size, whole=True)
                if label not in data.classes:
                    raise RarefoldError(
                        f"sampling_strategy names {label!r}, which is not a class. "
                        + suggestion(label, data.classes)
                    )
            return {data.classes.index(label): int(size) for label, size in strategy.items()}

        majority = int(counts.argmax())
        minority = int(counts.argmin())
        ratio = 1.0
        if isinstance(strategy, Real):
            require_number("sampling_strategy", strategy, 0, 1, above=True)
            ratio = float(strategy)
            strategy = "auto"
        all_classes = set(range(len(counts)))
        classes_by_strategy = {
            "auto": all_classes - {majority if self.adds_rows else minority},
            "all": all_classes,
            "not majority": all_classes - {majority},
            "not minority": all_classes - {minority},
            **({"minority": {minority}} if self.adds_rows else {"majority": {majority}}),
        }
        require_choice("sampling_strategy", strategy, classes_by_strategy)
        size = counts[majority] * ratio if self.adds_rows else counts[minority] / ratio
        # The 1e-9 keeps a product such as 100 × 0.29 from being rounded down to 28.
        return dict.fromkeys(sorted(classes_by_strategy[strategy]), int(size + 1e-9))


def rows_without_noise(data: Labelled, code: int, minimum: int) -> Array:
    """Return the positions of the rows of class index `code` that are not noise.

    A row is noise if its five nearest neighbours are all of other classes. If fewer than `minimum`
    rows would be left, the whole class is returned.
    """
    members = np.flatnonzero(data.codes == code)
    not_noise = members[difficulty(data.with_indicators(), data.codes, members) != NOISE]
    # If nearly every row looks like noise, the class is merely sparse, so all its rows are kept.
    return not_noise if len(not_noise) >= minimum else members


def require_rows(sampler: str, data: Labelled, code: int, minimum: int) -> None:
    """Raise a `RarefoldError` if class index `code` has fewer than `minimum` rows."""
    if data.counts[code] < minimum:
        raise RarefoldError(
            f"Class {str(data.classes[code])!r} has {counted(data.counts[code], 'row')}, and "
            f"{sampler} needs at least {minimum}. Add rows, or use random oversampling or class "
            "weights."
        )


class SyntheticOverSampler(Resampling, BaseOverSampler):
    """Base class of the samplers that make new rows from seed rows. A subclass writes `_learn`."""

    adds_rows = True
    minimum_rows = 2
    # Whether `_learn` is given any rows of the other classes.
    reads_others = True
    skip_noise: bool

    @abstractmethod
    def _learn(
        self, rare: Array, others: Array, count: int, rng: np.random.Generator
    ) -> ClassManifold:
        """Learn how to make `count` rows of one class, and return that as a `ClassManifold`.

        `rare` holds the class's rows, and `others` a subsample of the other classes' rows. Both
        have only the continuous columns, standardised over the whole table so that units do not
        matter.
        """

    def _fit_resample(self, data: Labelled, n_by_class: dict[int, int]) -> Resampled:
        rng = generator(self.random_state)
        n_real = len(data.codes)
        result = Resampled.blank(data, np.arange(n_real), np.zeros(sum(n_by_class.values())))
        start = n_real
        chunk_rows = max(MIN_CHUNK_ROWS, CHUNK_CELLS // max(1, data.matrix.shape[1]))
        for class_index, count in n_by_class.items():
            if count == 0:
                continue
            members = self._seed_rows(data, class_index)
            manifold = self._learn_class(data, members, count, rng)
            seeds = manifold.seeds
            if seeds is None:
                seeds = np.sort(np.resize(rng.permutation(len(members)), count))
            result.sources[start : start + count] = members[seeds]
            out = result.values[start : start + count]
            for first in range(0, count, chunk_rows):
                data.to_units(
                    manifold.draw(seeds[first : first + chunk_rows]),
                    out[first : first + chunk_rows],
                )
            start += count
        return result

    def _learn_class(
        self, data: Labelled, members: Array, count: int, rng: np.random.Generator
    ) -> ClassManifold:
        """Call `_learn` for the rows at `members`. With no continuous column, seeds are copied."""
        others = at_most(np.flatnonzero(data.codes != data.codes[members[0]]), MAX_OTHER_ROWS, rng)
        rare = data.standardised(members)
        if not len(data.continuous):
            return ClassManifold(rare.__getitem__)
        others = data.standardised(others) if self.reads_others else rare[:0]
        return self._learn(rare, others, count, rng)

    def _seed_rows(self, data: Labelled, class_index: int) -> Array:
        """Return the positions of the rows of a class that may be used as seeds."""
        require_rows(type(self).__name__, data, class_index, self.minimum_rows)
        if self.skip_noise:
            return rows_without_noise(data, class_index, self.minimum_rows)
        return np.flatnonzero(data.codes == class_index)
