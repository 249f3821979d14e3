"""Compare remedies for Algorithm 1's poor results on spectra of counts, with five classifiers."""

from functools import partial
from typing import Any

import numpy as np
import spectra_protocol as protocol
from common import arguments, report
from sklearn.preprocessing import StandardScaler
from spectra_protocol import Task

from rarefold import AutoencoderOverSampler, TangentOverSampler
from rarefold.benchmark.protocol import FIVE
from rarefold.evaluation.trials import Candidate, Split, Trial, Workers, run_trials
from rarefold.parameters.params import Params
from rarefold.sampling.adapted import AdaptedOverSampler
from rarefold.sampling.base import ClassManifold
from rarefold.steps.building import classifier

BACKGROUND_ROWS = 500


class WithPoissonNoise(AutoencoderOverSampler):
    """Algorithm 1 with Poisson noise added, which would help if its rows were too smooth."""

    def fit_resample(self, X: Any, y: Any) -> tuple[Any, Any]:
        rows, labels = super().fit_resample(X, y)
        rows[self.is_synthetic_] = np.random.default_rng(0).poisson(rows[self.is_synthetic_])
        return rows, labels


class OnRealBackground(AutoencoderOverSampler):
    """Algorithm 1 plus a real row's deviation, which would help if it saw too few backgrounds."""

    def _learn(self, rare: Any, others: Any, count: int, rng: Any) -> ClassManifold:
        draw = super()._learn(rare, others, count, rng).draw
        deviations = others - others.mean(0)
        return ClassManifold(lambda seeds: draw(seeds) + rng.choice(deviations, len(seeds)))


class WithoutTheNetwork(AutoencoderOverSampler):
    """The default on counts, with each seed's own source in place of the network's."""

    def _learn(self, rare: Any, others: Any, count: int, rng: Any) -> ClassManifold:
        return ClassManifold(rare.__getitem__)


SAMPLERS = {
    "none": None,
    "SMOTE": AdaptedOverSampler(random_state=0),
    "tangent": TangentOverSampler(random_state=0),
    "Algorithm 1": AutoencoderOverSampler(counts="ignore", random_state=0),
    "with Poisson noise": WithPoissonNoise(counts="ignore", random_state=0),
    "on real background": OnRealBackground(counts="ignore", random_state=0),
    "denoised sources, no network": WithoutTheNetwork(random_state=0),
    "autoencoder": AutoencoderOverSampler(random_state=0),
}


def split(task: Task) -> Split:
    """Return the task's imputed counts, and a scaler to apply after sampling."""
    train, test = (rows.fillna(task.train.median()).to_numpy() for rows in (task.train, task.test))
    return Split(train, task.labels, test, task.truth, StandardScaler().fit(train))


if __name__ == "__main__":
    args = arguments(__doc__, seed=0, trials=3)
    plain = {name: {"train.classifier": name, "train.class_weight": "none"} for name in FIVE}
    candidates = [
        Candidate(
            {"sampler": label, "classifier": name}, [sampler, classifier(Params().changed(keys))]
        )
        for label, sampler in SAMPLERS.items()
        for name, keys in plain.items()
    ]
    seeds = range(args.seed, args.seed + args.trials)
    trials = [
        Trial({"set": name, "seed": seed}, "counts", partial(split, task), candidates)
        for name in (*protocol.SIMULATED, *protocol.WEAK)
        for seed, task in zip(
            seeds, protocol.counts(args.data_dir, name, seeds, BACKGROUND_ROWS), strict=True
        )
    ]
    results = run_trials(trials, args.out / "autoencoder_counts", Workers())
    for by in ("set", "classifier"):
        table = (
            results.groupby(["sampler", by], sort=False)["roc_auc"]
            .mean(skipna=False)
            .unstack(sort=False)
        )
        report(table.assign(mean=table.mean(axis=1)), args.out, f"autoencoder_counts_by_{by}")
