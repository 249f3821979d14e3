"""Oversampling with a denoising autoencoder: Algorithm 1 of Bellinger et al. (2016)."""

from typing import Any

import numpy as np
import pandas as pd

from rarefold._core.errors import RarefoldError, require_choice, require_number
from rarefold._core.numerics import Array, draw_seed
from rarefold.sampling.base import ClassManifold, Resampled, SyntheticOverSampler
from rarefold.sampling.counts import CountedSpectra
from rarefold.sampling.inputs import Labelled

# The fraction of a class's distinct rows that is held out to choose the best network. Below the
# minimum that would be no row at all, and the maximum bounds the time taken to compare them.
HELD_OUT_FRACTION = 0.2
MIN_ROWS_TO_HOLD_OUT = 5
MAX_HELD_OUT_ROWS = 2_000


class AutoencoderOverSampler(SyntheticOverSampler):
    """Make new rare rows by adding noise to real ones and passing them through an autoencoder.

    The noise pushes a row off its class's manifold, and the denoising autoencoder maps it back to a
    new place on it. Several networks with random settings are trained together, and the one that
    best denoises held-out rare rows is used.

    Parameters
    ----------
    sampling_strategy : float, str, dict or callable, default="auto"
        As in imbalanced-learn. A ratio also works with more than two classes.
    sigma : float, default=0.6
        Standard deviation of the noise added to a seed row before it is denoised (the paper's
        initiation noise), with the class scaled to [-1, 1].
    n_candidates : int, default=8
        The number of networks in the random search.
    hidden_units : int or (int, int), default=(5, 30)
        The hidden layer's width: one value, or a range to search, as for the next two parameters.
    steps : int or (int, int), default=(100, 200)
        The number of Adam steps. Each is an epoch if the class fits in one batch.
    training_noise : float or (float, float), default=(0.05, 0.2)
        Standard deviation of the noise that corrupts the rows during training.
    learning_rate : float, default=0.01
        Adam's step size.
    batch_size : int, default=256
        A larger class trains on random batches of this many rows.
    accelerator : str, default="auto"
        Lightning's accelerator: "auto" takes a GPU where there is one.
    counts : {"auto", "ignore"}, default="auto"
        In spectra of counts, a few rare rows hold far more Poisson noise than source, and the
        network would learn that noise. With "auto" it learns their excess over the background
        instead, and a new row is a real background row plus Poisson counts from a generated
        source. "ignore" runs the paper's Algorithm 1 on any input.
    skip_noise : bool, default=False
        Leave out rare rows whose five nearest neighbours are all of other classes.
    random_state : int, Generator or RandomState, optional
        Makes the result repeatable.

    Attributes
    ----------
    searches_ : list of dict
        For each class sampled, its `label`, the candidates' settings and held-out errors, `best`
        and `device`. A row of `losses` has a step's number, and each candidate's training loss.
    is_synthetic_ : ndarray of bool
        For each returned row, whether it is synthetic.
    seed_indices_ : ndarray of int
        For each returned row, its position in the input, or that of the row it was made from.

    See Also
    --------
    PCAOverSampler : The paper's linear sampler.

    References
    ----------
    .. [1] C. Bellinger, C. Drummond and N. Japkowicz, "Beyond the Boundaries of SMOTE: A
       Framework for Manifold-Based Synthetically Oversampling", ECML PKDD 2016.

    Examples
    --------
    >>> X, y = np.random.default_rng(0).normal(size=(100, 3)), np.arange(100) < 10
    >>> AutoencoderOverSampler(steps=5, random_state=0).fit_resample(X, y)[0].shape
    (180, 3)
    """

    reads_others = False

    def __init__(
        self,
        *,
        sampling_strategy: Any = "auto",
        sigma: float = 0.6,
        n_candidates: int = 8,
        hidden_units: Any = (5, 30),
        steps: Any = (100, 200),
        training_noise: Any = (0.05, 0.2),
        learning_rate: float = 0.01,
        batch_size: int = 256,
        accelerator: str = "auto",
        counts: str = "auto",
        skip_noise: bool = False,
        random_state: Any = None,
    ) -> None:
        self.sampling_strategy = sampling_strategy
        self.sigma = sigma
        self.n_candidates = n_candidates
        self.hidden_units = hidden_units
        self.steps = steps
        self.training_noise = training_noise
        self.learning_rate = learning_rate
        self.batch_size = batch_size
        self.accelerator = accelerator
        self.counts = counts
        self.skip_noise = skip_noise
        self.random_state = random_state

    def check_parameters(self) -> None:
        require_choice("counts", self.counts, ("auto", "ignore"))
        require_number("sigma", self.sigma)
        require_number("n_candidates", self.n_candidates, 1, whole=True)
        require_number("learning_rate", self.learning_rate, above=True)
        require_number("batch_size", self.batch_size, 1, whole=True)
        for name, whole in (("hidden_units", True), ("steps", True), ("training_noise", False)):
            ends = _as_range(getattr(self, name))
            for end in ends:
                require_number(name, end, int(whole), whole=whole)
            if len(ends) != 2 or ends[0] > ends[1]:
                raise RarefoldError(f"{name} must be one value or [least, most], not {ends}.")

    def _fit_resample(self, data: Labelled, n_by_class: dict[int, int]) -> Resampled:
        self.searches_: list[dict[str, Any]] = []
        result = super()._fit_resample(data, n_by_class)
        labels = [data.classes[code] for code, count in n_by_class.items() if count]
        # With no continuous column, there is no search.
        for search, label in zip(self.searches_, labels, strict=False):
            search["label"] = label
        return result

    def _learn_class(
        self, data: Labelled, members: Array, count: int, rng: np.random.Generator
    ) -> ClassManifold:
        """Learn one class. On spectra of counts, learn its sources apart from their background."""
        majority = np.flatnonzero(data.codes == data.counts.argmax())
        spectra = CountedSpectra.find(data) if self.counts == "auto" else None
        if spectra is None or members[0] in majority:
            return super()._learn_class(data, members, count, rng)
        sources, noise = spectra.sources(members, majority)
        new_source = self._learn(sources / noise, sources[:0], count, rng).draw
        return ClassManifold(
            spectra.drawing(data, members, majority, lambda seeds: new_source(seeds) * noise, rng)
        )

    def _learn(
        self, rare: Array, others: Array, count: int, rng: np.random.Generator
    ) -> ClassManifold:
        """Train the candidate networks on the class, and draw from the one with the least error."""
        from rarefold.sampling import network

        rare = np.ascontiguousarray(rare)
        sides = _split_for_validation(rare, rng)
        n_candidates = self.n_candidates
        min_units, max_units = _as_range(self.hidden_units)
        steps = _as_range(self.steps)
        noise = _as_range(self.training_noise)
        # One width from each stratum of the range, so that a few candidates still span it.
        strata = (np.arange(n_candidates) + rng.random(n_candidates)) / n_candidates
        search = network.Search(
            hidden=(min_units + strata * (max_units - min_units + 1)).astype(int),
            steps=rng.integers(steps[0], steps[1], size=n_candidates, endpoint=True),
            noise=rng.uniform(noise[0], noise[1], size=n_candidates),
            learning_rate=self.learning_rate,
            batch_size=self.batch_size,
            seed=draw_seed(rng),
        )
        device = network.usable_accelerator(self.accelerator)
        denoiser = network.Denoiser(rare, *sides, float(np.mean(noise)), search, device)
        self.searches_.append(
            {
                "hidden_units": search.hidden,
                "steps": search.steps,
                "training_noise": search.noise,
                "held_out_error": denoiser.errors,
                "losses": denoiser.losses,
                "best": denoiser.best,
                "device": network.device_name(device),
            }
        )
        return ClassManifold(lambda seeds: denoiser.draw(seeds, float(self.sigma)))


def _as_range(value: Any) -> list[Any]:
    """Return a range as a list, and a single value as [value, value]."""
    return list(value) if isinstance(value, list | tuple) else [value, value]


def _split_for_validation(rows: Array, rng: np.random.Generator) -> tuple[Array, Array]:
    """Return masks of the training and the validation rows, with a row's copies on one side.

    With too few distinct rows to hold any out, all rows serve as both.
    """
    distinct_index = pd.factorize(np.array([row.tobytes() for row in rows], object))[0]
    n_distinct = int(distinct_index.max()) + 1
    if n_distinct < MIN_ROWS_TO_HOLD_OUT:
        return np.ones(len(rows), bool), np.ones(len(rows), bool)
    n_held_out = min(int(HELD_OUT_FRACTION * n_distinct), MAX_HELD_OUT_ROWS)
    is_held_out = np.isin(distinct_index, rng.permutation(n_distinct)[:n_held_out])
    return ~is_held_out, is_held_out
