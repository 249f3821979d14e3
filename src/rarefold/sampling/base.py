"""What every sampler shares: checking the input, counting rows, and recording their origin."""

from abc import abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from numbers import Real
from typing import Any, ClassVar, Self

import numpy as np
from imblearn.over_sampling.base import BaseOverSampler

from rarefold._core.errors import RarefoldError, require_choice, require_number, suggestion
from rarefold._core.numerics import Array, at_most, generator
from rarefold.sampling.inputs import Labelled
from rarefold.sampling.neighbourhood import NOISE, difficulty

CHUNK_CELLS = 500_000
OTHER_ROWS = 4_000


@dataclass
class ClassManifold:
    """A class's manifold. Seeds are positions within the class."""

    draw: Callable[[Array], Array]  # seeds to new standardised rows
    seeds: Array | None = None  # by default every row, equally often


@dataclass
class Resampled:
    """For each output row its input row or seed, real rows first. See `Labelled.rows_like`."""

    sources: Array
    n_real: int
    values: Array
    donors: dict[int, Array] = field(default_factory=dict)

    @classmethod
    def blank(cls, data: Labelled, kept: Array, seeds: Array) -> Self:
        sources = np.concatenate([kept, seeds]).astype(np.intp)
        values = np.empty((len(sources), data.matrix.shape[1]), data.matrix.dtype)
        return cls(sources, len(kept), values)


class Resampling:
    """The public side of a sampler.

    imbalanced-learn's own `fit_resample` casts frames back with `astype`, which truncates
    integers and fails on nullable types, so it is replaced here.

    Attributes
    ----------
    sampling_strategy_ : dict
        For each class, the rows to add (oversampling) or to keep (down-sampling).
    is_synthetic_ : ndarray of bool
        For each returned row, whether it was made up.
    seed_indices_ : ndarray of int
        For each returned row, the position in the input of that row, or of its seed.
    """

    sampling_strategy: Any
    random_state: Any
    adds_rows: ClassVar[bool]
    # With scikit-learn's metadata routing on, a pipeline then shows the sampler its row weights.
    __metadata_request__fit_resample: ClassVar[dict[str, bool]] = {"sample_weight": True}

    def fit(self, X: Any, y: Any) -> Self:
        """Check the input and work out `sampling_strategy_`."""
        self._prepare(X, y)
        return self

    def fit_resample(self, X: Any, y: Any, *, sample_weight: Any = None) -> tuple[Any, Any]:
        """Return the rebalanced rows and labels, in the types they were given in.

        `sample_weight` is refused, because a pipeline does not resample weights: it would give
        the returned rows the weights of other rows. Use `sample_weight[sampler.seed_indices_]`
        for the returned rows, or use `RareClassifier`, which does so.
        """
        if sample_weight is not None:
            raise RarefoldError(
                f"sample_weight would not match the rows that {type(self).__name__} returns. Use "
                "RareClassifier, which carries weights through its sampler, or class_weight. If "
                "the weights are only for an earlier step or a scorer, call the sampler's "
                "set_fit_resample_request(sample_weight=False)."
            )
        data, wanted = self._prepare(X, y)
        made = self._fit_resample(data, wanted)
        self.seed_indices_ = made.sources
        self.is_synthetic_ = np.arange(len(made.sources)) >= made.n_real
        rows = data.rows_like(made.sources, made.n_real, made.values, made.donors)
        return rows, data.labels_like(made.sources, made.n_real)

    @abstractmethod
    def _fit_resample(self, data: Labelled, wanted: dict[int, int]) -> Resampled:
        """Resample, given `sampling_strategy_` by class code."""

    def check_parameters(self) -> None:
        """Raise for a parameter that is out of range."""

    def _prepare(self, X: Any, y: Any) -> tuple[Labelled, dict[int, int]]:
        self.check_parameters()
        data = Labelled(self, X, y)
        wanted = {}
        for code, target in self._targets(data, y).items():
            have = int(data.counts[code])
            wanted[code] = max(target - have, 0) if self.adds_rows else min(target, have)
        self.sampling_strategy_ = {data.classes[code]: n for code, n in wanted.items()}
        return data, wanted

    def _targets(self, data: Labelled, y: Any) -> dict[int, int]:
        """The size asked for each class. A size already met is no error, unlike in imblearn."""
        strategy, counts = self.sampling_strategy, data.counts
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

        most, least, ratio = int(counts.argmax()), int(counts.argmin()), 1.0
        if isinstance(strategy, Real):
            require_number("sampling_strategy", strategy, 0, 1, above=True)
            ratio, strategy = float(strategy), "auto"
        everyone = set(range(len(counts)))
        chosen = {
            "auto": everyone - {most if self.adds_rows else least},
            "all": everyone,
            "not majority": everyone - {most},
            "not minority": everyone - {least},
            **({"minority": {least}} if self.adds_rows else {"majority": {most}}),
        }
        require_choice("sampling_strategy", strategy, chosen)
        size = counts[most] * ratio if self.adds_rows else counts[least] / ratio
        return dict.fromkeys(sorted(chosen[strategy]), int(size + 1e-9))


def sound_rows(data: Labelled, code: int, minimum: int) -> Array:
    """A class's rows, without those whose neighbours are all of other classes."""
    members = np.flatnonzero(data.codes == code)
    sound = members[difficulty(data.with_indicators(), data.codes, members) != NOISE]
    # When nearly all rows look like noise, the class is only sparse.
    return sound if len(sound) >= minimum else members


def require_rows(sampler: str, data: Labelled, code: int, minimum: int) -> None:
    if data.counts[code] < minimum:
        raise RarefoldError(
            f"Class {str(data.classes[code])!r} has {data.counts[code]} row(s), and {sampler} "
            f"needs at least {minimum}. Add rows, or use random oversampling or class weights."
        )


class SyntheticOverSampler(Resampling, BaseOverSampler):
    """Base of the samplers that make rows from seed rows. A subclass writes `_learn`."""

    adds_rows = True
    minimum_rows = 2
    skip_noise: bool

    @abstractmethod
    def _learn(
        self, rare: Array, others: Array, count: int, rng: np.random.Generator
    ) -> ClassManifold:
        """Learn to make `count` rows of one class from its rows and a sample of the others.

        Both are standardised over the whole table, so results do not depend on units.
        """

    def _fit_resample(self, data: Labelled, wanted: dict[int, int]) -> Resampled:
        rng, n_real = generator(self.random_state), len(data.codes)
        made = Resampled.blank(data, np.arange(n_real), np.zeros(sum(wanted.values())))
        start, step = n_real, max(256, CHUNK_CELLS // max(1, data.matrix.shape[1]))
        for code, count in wanted.items():
            if count == 0:
                continue
            members = self._seed_rows(data, code)
            learned = self._learn_class(data, members, count, rng)
            seeds = learned.seeds
            if seeds is None:
                seeds = np.sort(np.resize(rng.permutation(len(members)), count))
            made.sources[start : start + count] = members[seeds]
            out = made.values[start : start + count]
            for first in range(0, count, step):
                data.to_units(learned.draw(seeds[first : first + step]), out[first : first + step])
            start += count
        return made

    def _learn_class(
        self, data: Labelled, members: Array, count: int, rng: np.random.Generator
    ) -> ClassManifold:
        others = at_most(np.flatnonzero(data.codes != data.codes[members[0]]), OTHER_ROWS, rng)
        rare = data.standardised(members)
        if not len(data.continuous):
            return ClassManifold(rare.__getitem__)
        return self._learn(rare, data.standardised(others), count, rng)

    def _seed_rows(self, data: Labelled, code: int) -> Array:
        require_rows(type(self).__name__, data, code, self.minimum_rows)
        if self.skip_noise:
            return sound_rows(data, code, self.minimum_rows)
        return np.flatnonzero(data.codes == code)


# The name that samplers written for release 0.1 import.
Learned = ClassManifold
