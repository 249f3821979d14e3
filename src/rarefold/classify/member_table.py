"""Which members join the blend, when, and with what weight. A new one needs a line in `MEMBERS`."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy.special import softmax
from sklearn.ensemble import ExtraTreesRegressor, HistGradientBoostingRegressor

from rarefold._core.numerics import Array, draw_seed, subsample_classes
from rarefold.classify.extremes import ValueKernel, ValueTrees, extremeness
from rarefold.classify.linear import Ranks, SplineScorer
from rarefold.classify.member import Member, ones_if_none
from rarefold.classify.members import (
    AdditiveScorer,
    EllipsoidScorer,
    GivenScorer,
    KernelScorer,
    NeighbourScorer,
)
from rarefold.classify.trees import (
    PLENTY_OF_RARE_ROWS,
    BoostedScorer,
    ExtraTreesScorer,
    ForestScorer,
    deep_booster,
    fewest_leaf_rows,
    shallow_booster,
    weighted_booster,
)

# The training rows of a blend, and the samples of them that its members are fitted on.

# A common row's chance of being kept grows with the pilot's odds to this power. This fraction of
# the rows is drawn evenly instead, which bounds the weights where the pilot is wrong.
ODDS_POWER = 0.7
EVEN_FRACTION = 0.25


class Sample(NamedTuple):
    """What a member is fitted on, and the offset that is added to its scores afterwards."""

    X: Array
    y: Array
    weights: Array | None
    offset: Any = 0.0


def near_the_boundary(
    sample: Sample, pilot: Member, n_wanted: float, rng: np.random.Generator
) -> Sample:
    """Keep a two-class sample's rare rows, and about `n_wanted` common ones that look rare.

    Each row is weighted by 1 over its chance of being kept, so the class's total is unbiased.
    """
    is_common = sample.y == np.bincount(sample.y).argmax()
    scores = pilot.decision_function(sample.X[is_common])
    # The pilot scores the second class, which may be the common one.
    scores = -scores if sample.y[is_common][0] else scores
    shares = (1 - EVEN_FRACTION) * softmax(ODDS_POWER * scores) + EVEN_FRACTION / len(scores)
    chances = np.ones(len(sample.y))
    chances[is_common] = np.minimum(n_wanted * shares, 1) if n_wanted < len(scores) else 1
    kept = rng.random(len(chances)) < chances
    weights = ones_if_none(sample.weights, len(chances)) / chances
    return Sample(sample.X[kept], sample.y[kept], weights[kept], sample.offset)


class TailTarget(NamedTuple):
    """What the members for a numeric target learn, and the seeds of those that are random."""

    target: Array
    forest_seed: int
    boosting_seed: int


@dataclass
class TrainingSet:
    """Everything that decides which members join a blend and what they are fitted on.

    Attributes
    ----------
    X : ndarray
        The rows as they were given.
    order : ndarray
        The positions in `X` of the training rows. `class_indices`, `weights` and `values` are in
        this order.
    class_masses : ndarray
        Each class's total weight, class weights included.
    rare_rows : float
        The number of real rows in a rare class.
    values : ndarray or None
        The number behind each label, which is highest in the rare class.
    given_scores : dict
        The columns that already score the rare class, and each one's weight.
    hard_table : tuple or None
        The rows, class indices and weights of a sample that favours the common rows that look rare.
    fitted : list of Member
        The members that have been fitted so far.
    """

    X: Array
    order: Array
    class_indices: Array
    weights: Array
    class_masses: Array
    rare_rows: float
    rng: np.random.Generator
    n_estimators: int
    boosting_rounds: int
    values: Any = None
    given_scores: dict[Any, float] = field(default_factory=dict)
    hard_table: Any = None
    fitted: list[Member] = field(default_factory=list)

    def seed(self) -> int:
        """Draw a seed for a member."""
        return draw_seed(self.rng)

    def balanced_sample(self, most_rows: int) -> Sample:
        """Draw at most `most_rows` rows, with row weights that include the class weights."""
        X, class_indices, weights, class_weights = self._subsample(most_rows)
        return Sample(X, class_indices, weights * class_weights[class_indices])

    def natural_sample(self, most_rows: int) -> Sample:
        """Draw at most `most_rows` rows, with the class weights as an offset to the log-odds.

        If the member were fitted with class weights, its scores would rise with the number of rare
        rows, and a calibration made on folds would give probabilities that are too high.
        """
        X, class_indices, weights, class_weights = self._subsample(most_rows)
        shifts = np.log(class_weights)
        return Sample(
            X, class_indices, weights, shifts[1] - shifts[0] if len(shifts) == 2 else shifts
        )

    def given_sample(self) -> Sample:
        """Return every row, for a member that only standardises a column."""
        return Sample(self.X[self.order], self.class_indices, None)

    def value_sample(self, most_rows: int) -> Sample:
        """Draw at most `most_rows` rows for a numeric target, sparing rare rows and near misses."""
        target = self.tail.target
        kept = subsample_classes(self.class_indices + (target > 0), most_rows, self.rng)
        weights = self.weights[kept] / self.weights[kept].mean() if np.ptp(self.weights) else None
        return Sample(self.X[self.order[kept]], target[kept], weights)

    @cached_property
    def tail(self) -> TailTarget:
        """The target and the seeds of the members for a numeric target."""
        return TailTarget(
            extremeness(self.values, self.class_indices.mean()), self.seed(), self.seed()
        )

    def _subsample(self, most_rows: int) -> tuple[Array, Array, Array, Array]:
        """Return a subsample's rows, class indices, row weights and class weights.

        The largest classes are subsampled first, and the class weights make up for that.
        """
        kept = subsample_classes(self.class_indices, most_rows, self.rng)
        class_indices = self.class_indices[kept]
        weights = self.weights[kept] / self.weights[kept].mean()
        wanted_masses = self.class_masses / self.class_masses.sum() * len(kept)
        return (
            self.X[self.order[kept]],
            class_indices,
            weights,
            wanted_masses / np.bincount(class_indices, weights),
        )


# Which members join the blend, when, and with what weight. A new one needs a line in `MEMBERS`.

# Boosting needs rare rows to learn from, so it joins only above this many.
BOOSTING_FROM = 30
# The kernel and distance members are made for few rare rows, and have faded out by this many.
FEW_UNTIL = 200
# The factor of a growing member rises by 1 with each so many further rare rows, up to a limit.
ROWS_FOR_EACH_STEP = 30
MOST_STEPS = 3

# The most rows that a member is fitted on, which bounds its time. A kernel's is cubic in the rows.
FOREST_ROWS = 12_000
KERNEL_ROWS = 1_500
LINEAR_ROWS = 30_000
LINEAR_CELLS = 5_000_000
BOOSTING_ROWS = 400_000
VALUE_BOOSTING_ROWS = 200_000
# When boosting has joined, a forest needs only a few rows for each rare one, down to a minimum.
FOREST_ROWS_PER_RARE = 5
FEWEST_FOREST_ROWS = 2_000
# From this many rows, the boosters get a few common rows for each rare one, which the random forest
# chooses from a larger pool. On simulated tables that costs about 2% of average precision.
THINNED_FROM_ROWS = 50_000
HARD_ROWS_PER_RARE = 8
FEWEST_HARD_ROWS = 10_000
POOL_PER_HARD_ROW = 6

# The typical standard deviation of a member's scores. The blend is divided by the weighted sum of
# these, so that it keeps one scale whichever members join.
EXTRA_TREES_SPREAD = 0.85
LOG_ODDS_SPREAD = 1.1
# The four members for few rare rows have a spread of 1.5 together, and weights that add up to 5.7.
FEW_SPREAD = 1.5 / 5.7


# When a member joins. Each function returns a factor for its weight, and 0 leaves it out.


def always(data: TrainingSet) -> float:
    """Return 1, for a member that joins every blend."""
    return 1.0


def very_few_rare(data: TrainingSet) -> float:
    """Return 1 while there are too few rare rows for boosting, and then 0."""
    return float(data.rare_rows <= BOOSTING_FROM)


def few_rare(data: TrainingSet) -> float:
    """Return 1 up to half of `FEW_UNTIL` rare rows, and then fall linearly to 0."""
    return float(np.clip(2 * (1 - data.rare_rows / FEW_UNTIL), 0, 1))


def many_rare(data: TrainingSet) -> float:
    """Return 1 once there are enough rare rows for boosting, and 0 before."""
    return float(data.rare_rows > BOOSTING_FROM)


def growing(data: TrainingSet) -> float:
    """Return 0 up to `BOOSTING_FROM` rare rows, and then rise linearly to `MOST_STEPS`."""
    return float(np.clip((data.rare_rows - BOOSTING_FROM) / ROWS_FOR_EACH_STEP, 0, MOST_STEPS))


def growing_until_plenty(data: TrainingSet) -> float:
    """Return what `growing` does, but 0 with plenty of rare rows, where the lasso adds nothing."""
    return growing(data) if data.rare_rows < PLENTY_OF_RARE_ROWS else 0.0


def plenty_rare(data: TrainingSet) -> float:
    """Return `MOST_STEPS` with plenty of rare rows. With fewer, deep trees add nothing."""
    return MOST_STEPS if data.rare_rows >= PLENTY_OF_RARE_ROWS else 0.0


def has_hard_table(data: TrainingSet) -> float:
    """Return what `plenty_rare` does, if a larger table has given its hard rows."""
    return plenty_rare(data) if data.hard_table else 0.0


def growing_until_hard(data: TrainingSet) -> float:
    """Return what `growing` does, but 0 where the booster of the hard rows joins."""
    return 0.0 if has_hard_table(data) else growing(data)


def has_values(data: TrainingSet) -> float:
    """Return 1 if the labels were cut from a numeric target, and otherwise 0."""
    return float(data.values is not None)


def has_given_scores(data: TrainingSet) -> float:
    """Return 1 if some columns already score the rare class, as those made from spectra do."""
    return float(bool(data.given_scores))


# The rows that a member is fitted on.


def kernel_rows(data: TrainingSet) -> Sample:
    """Draw few enough rows for a member that compares every row with every other."""
    return data.balanced_sample(KERNEL_ROWS // 2 if many_rare(data) else KERNEL_ROWS)


def extra_trees_rows(data: TrainingSet) -> Sample:
    """Draw the rows of the extra trees, which need fewer once boosting has joined.

    With hundreds of rare rows they need no class weights, which would make the final fit's scores
    higher than its folds', and so its probabilities too high.
    """
    if data.rare_rows >= FEW_UNTIL:
        return forest_rows(data)
    return data.balanced_sample(_forest_size(data) if many_rare(data) else FOREST_ROWS)


def forest_rows(data: TrainingSet) -> Sample:
    """Draw the rows of the random forest."""
    return data.natural_sample(_forest_size(data))


def boosting_rows(data: TrainingSet) -> Sample:
    """Draw the rows of the boosters. Of a large table they get the common rows that are hard."""
    if len(data.order) < THINNED_FROM_ROWS or len(data.class_masses) > 2:
        return data.natural_sample(BOOSTING_ROWS)
    n_wanted = max(HARD_ROWS_PER_RARE * data.rare_rows, FEWEST_HARD_ROWS)
    pool = data.natural_sample(min(int(POOL_PER_HARD_ROW * n_wanted), BOOSTING_ROWS))
    return near_the_boundary(pool, data.fitted[-1], n_wanted, data.rng)


def hard_rows(data: TrainingSet) -> Sample:
    """Return the hard table, with the offset from its rate of rare rows to the other members'."""
    X, y, weights = data.hard_table
    shifts = np.log(data.class_masses / np.bincount(y, weights))
    return Sample(X, y, weights, shifts[1] - shifts[0])


def linear_rows(data: TrainingSet) -> Sample:
    """Draw the rows of the linear members, which get fewer of a wide table."""
    return data.natural_sample(min(LINEAR_ROWS, LINEAR_CELLS // data.X.shape[1]))


def value_rows(most_rows: int) -> Callable[[TrainingSet], Sample]:
    """Return a function that draws at most so many rows, with a numeric target."""
    return lambda data: data.value_sample(most_rows)


def _forest_size(data: TrainingSet) -> int:
    """Return how many rows a forest is fitted on once boosting has joined."""
    return int(np.clip(FOREST_ROWS_PER_RARE * data.rare_rows, FEWEST_FOREST_ROWS, FOREST_ROWS))


# The arguments of a member's constructor.


def _no_arguments(data: TrainingSet) -> dict[str, Any]:
    return {}


def _forest(data: TrainingSet) -> dict[str, Any]:
    """Return a forest's arguments. Beside boosting or given scores it gets fewer trees."""
    divisor = 4 if any(data.given_scores.values()) else 2 if many_rare(data) else 1
    trees = max(1, data.n_estimators // divisor)
    return {"n_estimators": trees, "random_state": data.seed()}


def _extra_trees(data: TrainingSet) -> dict[str, Any]:
    return _forest(data) | {"ranks": Ranks(data.X) if many_rare(data) else None}


def _deep(data: TrainingSet) -> dict[str, Any]:
    booster = deep_booster(data.X.shape[1], data.rare_rows, data.boosting_rounds, data.seed())
    return {"booster": booster}


def _shallow(data: TrainingSet) -> dict[str, Any]:
    booster = shallow_booster(data.X.shape[1], data.rare_rows, data.boosting_rounds, data.seed())
    return {"booster": booster}


def _weighted(data: TrainingSet) -> dict[str, Any]:
    booster = weighted_booster(data.X.shape[1], data.rare_rows, data.boosting_rounds, data.seed())
    return {"booster": booster}


def _lasso(data: TrainingSet) -> dict[str, Any]:
    return {"sparse": True}


def _value_forest(data: TrainingSet) -> dict[str, Any]:
    forest = ExtraTreesRegressor(
        100,
        max_features=0.5,
        min_samples_leaf=fewest_leaf_rows(len(data.order)),
        random_state=data.tail.forest_seed,
    )
    return {"regressor": forest}


def _value_kernel(data: TrainingSet) -> dict[str, Any]:
    """Return the kernel's one argument: the forest that was fitted on the numeric target."""
    return {"forest": next(member for member in data.fitted if isinstance(member, ValueTrees))}


def _value_booster(data: TrainingSet) -> dict[str, Any]:
    """Return a strongly regularised booster, since only the extreme rows have a target above 0."""
    booster = HistGradientBoostingRegressor(
        max_iter=120,
        learning_rate=0.06,
        max_leaf_nodes=12,
        min_samples_leaf=5,
        max_features=0.4,
        l2_regularization=5,
        max_bins=100,
        early_stopping=False,
        random_state=data.tail.boosting_seed,
    )
    return {"regressor": booster}


@dataclass(frozen=True)
class MemberSpec:
    """What the table of members says of one of them.

    Attributes
    ----------
    kind : type
        A subclass of `Member`.
    when : function
        Returns a factor for the weight, and 0 to leave the member out.
    weight : float
        The member's weight, relative to 1 for the extra trees.
    spread : float or None
        The typical standard deviation of its scores. With None, it takes no part in the blend's
        scale, and its weight is relative to 1 for all the members with a spread together.
    rows : function
        Draws the sample that it is fitted on. Neighbours with one function share a draw.
    arguments : function
        Returns the arguments of its constructor.
    """

    kind: type[Member]
    when: Callable[[TrainingSet], float]
    weight: float
    spread: float | None
    rows: Callable[[TrainingSet], Sample]
    arguments: Callable[[TrainingSet], dict[str, Any]] = _no_arguments

    def members(self, data: TrainingSet) -> list[tuple[float, Member]]:
        """Return the unfitted members that this adds, each with its weight."""
        return [(self.when(data) * self.weight, self.kind(**self.arguments(data)))]


class GivenScoreSpec(MemberSpec):
    """One member for each given score, with the weight that came with it."""

    def members(self, data: TrainingSet) -> list[tuple[float, Member]]:
        return [
            (self.weight * weight, self.kind(column=column))
            for column, weight in data.given_scores.items()
        ]


# Members are fitted in this order. The extra trees come first, since the others use their
# importances. Random draws follow the order too, so a line at the end changes no other member.
MEMBERS = [
    MemberSpec(ExtraTreesScorer, always, 1.0, EXTRA_TREES_SPREAD, extra_trees_rows, _extra_trees),
    MemberSpec(KernelScorer, few_rare, 0.8, FEW_SPREAD, kernel_rows),
    MemberSpec(AdditiveScorer, few_rare, 1.6, FEW_SPREAD, kernel_rows),
    MemberSpec(EllipsoidScorer, few_rare, 2.0, FEW_SPREAD, kernel_rows),
    MemberSpec(NeighbourScorer, few_rare, 1.3, FEW_SPREAD, kernel_rows),
    MemberSpec(SplineScorer, very_few_rare, 0.35, 0.0, kernel_rows),
    MemberSpec(ForestScorer, many_rare, 0.7, LOG_ODDS_SPREAD, forest_rows, _forest),
    MemberSpec(BoostedScorer, plenty_rare, 1.0, LOG_ODDS_SPREAD, boosting_rows, _deep),
    MemberSpec(BoostedScorer, growing_until_hard, 1.0, LOG_ODDS_SPREAD, boosting_rows, _shallow),
    MemberSpec(BoostedScorer, has_hard_table, 1.0, LOG_ODDS_SPREAD, hard_rows, _weighted),
    MemberSpec(SplineScorer, growing_until_plenty, 0.5, LOG_ODDS_SPREAD, linear_rows, _lasso),
    MemberSpec(SplineScorer, growing, 0.5, LOG_ODDS_SPREAD, linear_rows),
    MemberSpec(ValueTrees, has_values, 1.0, None, value_rows(FOREST_ROWS), _value_forest),
    MemberSpec(ValueKernel, has_values, 1.0, None, value_rows(KERNEL_ROWS), _value_kernel),
    MemberSpec(ValueTrees, has_values, 0.75, None, value_rows(VALUE_BOOSTING_ROWS), _value_booster),
    MemberSpec(SplineScorer, has_values, 0.6, None, value_rows(FOREST_ROWS)),
    GivenScoreSpec(GivenScorer, has_given_scores, 1.0, None, TrainingSet.given_sample),
]


class FittedMember(NamedTuple):
    """A fitted member, with its weight, its spread and the offset of its scores."""

    member: Member
    weight: float
    spread: float | None
    offset: Any


def fit_members(data: TrainingSet, specs: list[MemberSpec]) -> Iterator[FittedMember]:
    """Fit those of the specified members that join for this training set."""
    drawn_by = None
    importance = None
    for spec in (spec for spec in specs if spec.when(data) > 0):
        if spec.rows is not drawn_by:
            sample = spec.rows(data)
            drawn_by = spec.rows
        for weight, member in spec.members(data):
            member.fit(sample.X, sample.y, sample.weights, importance)
            importance = getattr(member, "importance_", importance)
            data.fitted.append(member)
            yield FittedMember(member, weight, spec.spread, sample.offset)
