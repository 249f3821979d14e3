"""scikit-learn's and imbalanced-learn's own checks, on every public estimator."""

import pytest
from imblearn.utils.estimator_checks import parametrize_with_checks as with_sampler_checks
from sklearn.utils.estimator_checks import parametrize_with_checks

import rarefold

pytestmark = pytest.mark.filterwarnings("ignore")
SAMPLERS = [
    rarefold.PCAOverSampler(random_state=0),
    rarefold.AutoencoderOverSampler(n_candidates=2, steps=3, random_state=0),
    rarefold.ManifoldOverSampler(random_state=0),
    rarefold.TangentOverSampler(random_state=0),
    rarefold.GMMOverSampler(random_state=0),
    rarefold.GMMUnderSampler(random_state=0),
]
OTHERS = [
    rarefold.EMImputer(),
    rarefold.RegressionImputer(),
    rarefold.TimeSeriesImputer(),
    rarefold.ManifoldAugmenter(0.5),
    rarefold.IncrementalGaussianMixture(),
    rarefold.IncrementalGMMClassifier(),
    rarefold.IncrementalSVC(),
    # One check wants the likeliest class predicted, which only this threshold gives.
    rarefold.RareClassifier(classifier="logistic_regression", folds=2, threshold=0.5),
]


def departures(estimator):
    reason = (
        "Calibration undoes what weights do to probabilities; the threshold rule carries costs."
    )
    return {"check_class_weight_classifiers": reason} if estimator is OTHERS[-1] else {}


@parametrize_with_checks(SAMPLERS + OTHERS, expected_failed_checks=departures)
def test_scikit_learn(estimator, check):
    check(estimator)


@with_sampler_checks(SAMPLERS)
def test_imbalanced_learn(estimator, check):
    check(estimator)


def test_every_public_estimator_is_checked():
    public = {name for name in rarefold.__all__ if hasattr(getattr(rarefold, name), "fit")}
    assert public == {type(one).__name__ for one in SAMPLERS + OTHERS}
