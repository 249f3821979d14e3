"""The paper's Algorithm 1, with its random model search."""

from typing import Any

import numpy as np

from rarefold._core.errors import RarefoldError, require_choice, require_number
from rarefold._core.numerics import Array, draw_seed
from rarefold.sampling.base import ClassManifold, SyntheticOverSampler
from rarefold.sampling.counts import CountedSpectra
from rarefold.sampling.inputs import Labelled

HELD_OUT_SHARE = 0.2
HELD_OUT_DRAWS = 256


class AutoencoderOverSampler(SyntheticOverSampler):
    """Push rare rows off their manifold with noise, and let a denoising autoencoder return them.

    Candidates are drawn at random and trained together. The one that best denoises held-out
    rare rows is used.

    Parameters
    ----------
    sampling_strategy : float, str, dict or callable, default="auto"
        As in imbalanced-learn. A ratio also works with more than two classes.
    sigma : float, default=0.6
        Standard deviation of the initiation noise, with the class scaled to [-1, 1].
    n_candidates : int, default=8
        The networks in the random search.
    hidden_units : int or (int, int), default=(5, 30)
        A value, or the range searched. So are `steps` and `training_noise`.
    steps : int or (int, int), default=(100, 200)
        Adam steps. Each is an epoch while the class fits in one batch.
    training_noise : float or (float, float), default=(0.05, 0.2)
        Standard deviation of the corruption in training.
    learning_rate : float, default=0.01
        Adam's step size.
    batch_size : int, default=256
        A larger class trains on random batches of this many rows.
    accelerator : str, default="auto"
        Lightning's accelerator: "auto" takes a GPU where there is one.
    counts : {"auto", "ignore"}, default="auto"
        In spectra of counts, a few rare rows hold far more Poisson noise than source, and the
        network would learn that noise. With "auto" it learns their excess over the background
        instead, and each new source is counted on a real background row. "ignore" is the paper's
        Algorithm 1 on any input.
    skip_noise : bool, default=False
        Leave out rare rows whose five nearest neighbours are all of other classes.
    random_state : int, Generator or RandomState, optional
        Makes the result repeatable.

    Attributes
    ----------
    searches_ : list of dict
        For each class sampled, the candidates' settings and held-out errors, and `best`.
    is_synthetic_ : ndarray of bool
        For each returned row, whether it was made up.
    seed_indices_ : ndarray of int
        For each returned row, the position in the input of that row, or of its seed.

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
            ends = _ends(getattr(self, name))
            for end in ends:
                require_number(name, end, int(whole), whole=whole)
            if len(ends) != 2 or ends[0] > ends[1]:
                raise RarefoldError(f"{name} must be one value or [least, most], not {ends}.")

    def fit_resample(self, X: Any, y: Any, *, sample_weight: Any = None) -> tuple[Any, Any]:
        self.searches_: list[dict[str, Any]] = []
        return super().fit_resample(X, y, sample_weight=sample_weight)

    def _learn_class(
        self, data: Labelled, members: Array, count: int, rng: np.random.Generator
    ) -> ClassManifold:
        usual = np.flatnonzero(data.codes == data.counts.argmax())
        spectra = CountedSpectra.find(data) if self.counts == "auto" else None
        if spectra is None or members[0] in usual:
            return super()._learn_class(data, members, count, rng)
        sources, noise = spectra.sources(members, usual)
        new_source = self._learn(sources / noise, sources[:0], count, rng).draw
        return ClassManifold(
            spectra.drawing(data, members, usual, lambda seeds: new_source(seeds) * noise, rng)
        )

    def _learn(
        self, rare: Array, others: Array, count: int, rng: np.random.Generator
    ) -> ClassManifold:
        from rarefold.sampling import network

        low, high = rare.min(axis=0), rare.max(axis=0)
        middle, half = (high + low) / 2, (high - low) / 2
        scaled = (rare - middle) / np.where(half > 0, half, 1)
        trained_on, held_out = _hold_out(scaled, rng)

        size = self.n_candidates
        least, most = _ends(self.hidden_units)
        steps, noise = _ends(self.steps), _ends(self.training_noise)
        # One width from each stratum of the range, so that a few candidates still span it.
        strata = (np.arange(size) + rng.random(size)) / size
        search = network.Search(
            hidden=(least + strata * (most - least + 1)).astype(int),
            steps=rng.integers(steps[0], steps[1], size=size, endpoint=True),
            noise=rng.uniform(noise[0], noise[1], size=size),
            learning_rate=self.learning_rate,
            batch_size=self.batch_size,
            seed=draw_seed(rng),
        )
        candidates = network.train(trained_on, search, self.accelerator)

        clean = np.resize(held_out, (max(HELD_OUT_DRAWS, len(held_out)), rare.shape[1]))
        noisy = clean + np.mean(self.training_noise) * rng.standard_normal(clean.shape)
        errors = np.array([np.mean((_rebuild(w, noisy) - clean) ** 2) for w in candidates])
        best = int(np.argmin(np.nan_to_num(errors, nan=np.inf)))
        if not np.isfinite(errors[best]):
            raise RarefoldError("The autoencoder diverged. Lower its learning_rate.")
        self.searches_.append(
            {
                "hidden_units": search.hidden,
                "steps": search.steps,
                "training_noise": search.noise,
                "held_out_error": errors,
                "best": best,
            }
        )

        def draw(seeds: Array) -> Array:
            noise = rng.standard_normal((len(seeds), rare.shape[1]), dtype=rare.dtype)
            return _rebuild(candidates[best], scaled[seeds] + self.sigma * noise) * half + middle

        return ClassManifold(draw)


def _ends(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | tuple) else [value, value]


def _hold_out(rows: Array, rng: np.random.Generator) -> tuple[Array, Array]:
    """Rows to train on and rows to choose by. Copies of a row stay on one side."""
    unit = np.unique(rows.round(9), axis=0, return_inverse=True)[1].ravel()
    n_units = int(unit.max()) + 1
    if n_units < 5:
        return rows, rows
    held = np.isin(unit, rng.permutation(n_units)[: min(int(HELD_OUT_SHARE * n_units), 2_000)])
    return rows[~held], rows[held]


def _rebuild(weights: list[Array], rows: Array) -> Array:
    encoder, encoder_bias, decoder, decoder_bias = weights
    return np.tanh(rows @ encoder + encoder_bias) @ decoder + decoder_bias
