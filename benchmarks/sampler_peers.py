"""Compare more samplers, the two best of smote_variants, and ablations of the tangent sampler."""

import logging
from typing import Any

from common import arguments, report
from sklearn.base import BaseEstimator

from rarefold import TangentOverSampler
from rarefold.benchmark.protocol import Protocol
from rarefold.benchmark.running import tables
from rarefold.evaluation.trials import Candidate, Workers, run_trials

OURS = [
    "smote",
    "tangent",
    "kernel_pca",
    "lle",
    "isomap",
    "borderline_smote",
    "adasyn",
    "smote_enn",
]


class Variant(BaseEstimator):
    """One of smote_variants' samplers, by name, with imbalanced-learn's interface."""

    def __init__(self, name: str, random_state: int = 0) -> None:
        self.name = name
        self.random_state = random_state

    def fit_resample(self, X: Any, y: Any) -> Any:
        import smote_variants

        logging.getLogger("smote_variants").setLevel(logging.ERROR)
        return getattr(smote_variants, self.name)(random_state=self.random_state).sample(X, y)


OTHERS = {
    "ProWSyn": Variant("ProWSyn"),
    "polynom-fit-SMOTE star": Variant("polynom_fit_SMOTE_star"),
    "polynom-fit-SMOTE mesh": Variant("polynom_fit_SMOTE_mesh"),
    "tangent, doubt=0": TangentOverSampler(doubt=0, random_state=0),
    "tangent, nothing borrowed": TangentOverSampler(borrowed=0, isotropic=0.15, random_state=0),
}

if __name__ == "__main__":
    args = arguments(__doc__, trials=10)
    protocol = Protocol(args.data_dir, samplers=OURS, p=[0, 90], trials=args.trials)
    candidates = protocol.candidates()
    candidates += [
        Candidate({**candidate.names, "sampler": name}, [sampler, candidate.steps[-1]])
        for name, sampler in OTHERS.items()
        for candidate in candidates[: len(protocol.classifiers)]
    ]
    summaries = tables(run_trials(protocol.plan(candidates), args.out / "sampler_peers", Workers()))
    for name in summaries.keys() & {"overall", "failures"}:
        report(summaries[name], args.out, f"sampler_peers_{name}")
