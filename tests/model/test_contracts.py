"""scikit-learn's and imbalanced-learn's own checks, and numpydoc's, on every estimator."""

import inspect

import pytest
from imblearn.utils.estimator_checks import parametrize_with_checks as with_sampler_checks
from numpydoc.docscrape import ClassDoc
from sklearn.impute import KNNImputer
from sklearn.utils.estimator_checks import parametrize_with_checks

import rarefold
from rarefold.impute.simple import AdaptedImputer
from rarefold.parameters import methods

# The checks feed degenerate data on purpose, and those that expect a warning set their own filter.
pytestmark = pytest.mark.filterwarnings("ignore")
SMALL = {
    "autoencoder": {"n_candidates": 2, "steps": 3},
    "blend": {"n_estimators": 10, "boosting_rounds": 5},
    "gradient_boosting": {"max_iter": 20, "min_samples_leaf": 5},
}


def ours(*tables):
    """Other libraries' classes are checked by their own projects."""
    return [
        method.build(options=SMALL.get(name), random_state=0)
        for table in tables
        for name, method in table.items()
        if method.path.startswith("rarefold.")
    ]


SAMPLERS = ours(methods.SAMPLERS, methods.DOWNSAMPLERS)
OTHERS = [
    *ours(methods.IMPUTERS, methods.CLASSIFIERS),
    AdaptedImputer(KNNImputer()),
    rarefold.BackgroundDetector(0.05),
    rarefold.ManifoldAugmenter(0.5),
    rarefold.IncrementalGaussianMixture(),
    rarefold.RareRegressor(regressor="sklearn.linear_model.Ridge", folds=2),
    # One check wants the likeliest class predicted, which only this threshold gives.
    rarefold.RareClassifier(classifier="logistic_regression", folds=2, threshold=0.5),
]
CLASSES = sorted({type(estimator) for estimator in SAMPLERS + OTHERS}, key=str)


def departures(estimator):
    reason = (
        "Calibration undoes what weights do to probabilities; the threshold rule carries costs."
    )
    return {"check_class_weight_classifiers": reason} if estimator is OTHERS[-1] else {}


@parametrize_with_checks(SAMPLERS + OTHERS, expected_failed_checks=departures)
def test_scikit_learn(estimator, check):
    check(estimator)


# imbalanced-learn gives its checks as a generator, which pytest has deprecated.
SAMPLER_CHECKS = with_sampler_checks(SAMPLERS)


@pytest.mark.parametrize("estimator, check", list(SAMPLER_CHECKS.args[1]), **SAMPLER_CHECKS.kwargs)
def test_imbalanced_learn(estimator, check):
    check(estimator)


def test_every_public_estimator_is_checked():
    public = [getattr(rarefold, name) for name in rarefold.__all__]
    assert {kind for kind in public if hasattr(kind, "fit")} <= set(CLASSES)


def docstring_faults(kind):
    documented = ClassDoc(kind, doc=inspect.cleandoc(kind.__dict__["__doc__"]))
    described = {
        name.strip()
        for entry in documented["Parameters"]
        if entry.desc
        for name in entry.name.split(",")
    }
    sections = ("Attributes", "See Also", "References", "Examples")
    lacking = [name for name in sections if f"{name}\n---" not in inspect.cleandoc(kind.__doc__)]
    return sorted(described ^ set(inspect.signature(kind).parameters)) + lacking


@pytest.mark.parametrize("kind", CLASSES, ids=lambda kind: kind.__name__)
def test_a_docstring_has_every_parameter_and_section(kind):
    assert docstring_faults(kind) == []


def test_a_bare_docstring_is_noticed():
    class Bare:
        """A class."""

        def __init__(self, size): ...

    assert docstring_faults(Bare) == ["size", "Attributes", "See Also", "References", "Examples"]
