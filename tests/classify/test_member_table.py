"""The table of members is the only place that knows which members the blend has."""

import inspect
import tracemalloc

import numpy as np
import pytest

from helpers import blobs
from rarefold.classify.blend import BlendClassifier
from rarefold.classify.member import Member
from rarefold.classify.member_table import MEMBERS, MemberSpec, always, linear_rows


class CentroidScorer(Member):
    """A whole new member, as its own file would hold it."""

    def fit(self, X, y, weights=None, importance=None):
        self.direction_ = X[y == 1].mean(axis=0) - X[y == 0].mean(axis=0)
        return self

    def score(self, columns):
        return columns.X @ self.direction_ / np.linalg.norm(self.direction_)


@pytest.fixture
def add_centroids():
    released = MEMBERS.copy()
    yield lambda: MEMBERS.append(MemberSpec(CentroidScorer, always, 0.5, 1.0, linear_rows))
    MEMBERS[:] = released


def test_a_member_joins_with_one_line_and_leaves_the_others_as_they_were(add_centroids):
    X, y = blobs()
    before = BlendClassifier(10, random_state=0).fit(X, y)
    add_centroids()
    after = BlendClassifier(10, random_state=0).fit(X, y)
    weight, member = after.members_[-1]
    assert (weight, type(member)) == (0.5, CentroidScorer)
    np.testing.assert_array_equal(after.member_scores(X)[:, :-1], before.member_scores(X))
    assert not np.allclose(after.decision_function(X), before.decision_function(X))


@pytest.mark.parametrize("method", ["fit", "score"])
def test_every_member_has_the_same_signature(method):
    def names(kind):
        return list(inspect.signature(getattr(kind, method)).parameters)

    for spec in MEMBERS:
        assert names(spec.kind) == names(Member)
        assert getattr(spec.kind, method) is not getattr(Member, method)


def test_thirty_classes_do_not_take_ten_times_the_memory_of_three():
    def peak_bytes(n_classes):
        rng = np.random.default_rng(0)
        y = np.where(np.arange(900) < 20 * (n_classes - 1), 1 + np.arange(900) // 20, 0)
        X = rng.normal(size=(900, 5)) + rng.normal(size=(n_classes, 5))[y]
        tracemalloc.start()
        try:
            BlendClassifier(10, random_state=0).fit(X, y).decision_function(X[:200])
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert peak_bytes(30) < 2 * peak_bytes(3)
