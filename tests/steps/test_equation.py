import re

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, logit
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score

from helpers import ROOT, claims, labelled, make_project, patients, run_stages
from rarefold import RareClassifier, RarefoldError, load_model
from rarefold.classify.additive import AdditiveClassifier
from rarefold.steps.odds import confidence_limits
from tables import gamma

pytestmark = pytest.mark.filterwarnings("ignore::rarefold.BatchWarning")
REGRESSION = "logistic_regression"
DATE_PARTS = ("hour", "day_of_week", "day", "month")


def variables_of(row):
    """Return every variable that the manual defines for one raw row, with None if it is missing."""
    values = {}
    dates = {name: cell for name, cell in row.items() if isinstance(cell, pd.Timestamp)}
    for name, cell in row.items():
        values[f"{name}_was_missing"] = float(pd.isna(cell))
        if isinstance(cell, str):
            values |= {name: cell.lower(), f"{name} length": np.log(1 + len(cell))}
        elif isinstance(cell, pd.Timedelta):
            values[name] = cell / pd.Timedelta(days=1)
        elif name in dates:
            values |= {f"{name} {part}": getattr(cell, part) for part in DATE_PARTS}
            values[f"{name} date"] = (cell - pd.Timestamp(0)).days
            values |= {f"{name} - {other}": (cell - date).days for other, date in dates.items()}
        elif not pd.isna(cell):
            values[name] = float(cell)
    return values


def filled_by_hand(fill, row):
    """Return what `if_missing` gives for a raw row's variables: a value, or a formula's result."""
    if not (formula := re.fullmatch(r"\((\S+)(.*)\), kept from (\S+) to (\S+)", str(fill))):
        return fill
    terms = re.findall(r" ([-+]) (\S+) × \[(.*?), or (\S+)\]", formula[2])
    total = sum(
        float(sign + slope) * row.get(name, float(usual)) for sign, slope, name, usual in terms
    )
    return np.clip(float(formula[1]) + total, float(formula[3]), float(formula[4]))


def by_hand(equation, table):
    """Return each row's log-odds, worked out from the equation as the manual says."""
    groups = [
        (name, kind, terms["value"].tolist(), terms["coefficient"].tolist(), terms["if_missing"])
        for (name, kind), terms in equation.groupby(["variable", "kind"], sort=False)
    ]
    totals = []
    for row in table.to_dict("records"):
        given = variables_of(row)
        known = dict(given)
        total = 0
        for name, kind, values, coefficients, fills in groups:
            value = known.setdefault(name, filled_by_hand(fills.iloc[0], given))
            by_value = dict(zip(values, coefficients, strict=True))
            if kind == "intercept":
                total += coefficients[0]
            elif kind == "per unit":
                total += coefficients[0] * float(value)
            elif kind == "point":
                total += np.interp(float(value), [*map(float, values)], coefficients)
            elif kind == "level":
                total += by_value.get(value, by_value["(Any other)"])
            elif kind == "pair":
                total += by_value.get(" & ".join(known[one] for one in name.split(" & ")), 0)
            else:
                words = set(re.findall(r"\w+|\S", value if isinstance(value, str) else ""))
                total += sum(by_value.get(word, 0) for word in words)
        totals.append(total)
    return np.array(totals)


def of_every_kind(seed):
    table, fraud = claims(500, seed)
    rng = np.random.default_rng(seed)
    table["garage"] = [f"g{number}" for number in rng.geometric(0.08, 500) + 2 * fraud]
    table.loc[::12, ["job", "garage"]] = table["job"].mode()[0], "g1"  # a frequent pair
    table["closed"] = table["opened"] + pd.to_timedelta(rng.poisson(9 + 3 * fraud), "D")
    return table, fraud


@pytest.mark.parametrize(
    ("classifier", "settings"),
    [
        (REGRESSION, {}),
        (REGRESSION, {"train.scaling": "minmax", "oversample.method": "smote"}),
        ("additive", {}),
        ("additive", {"train.scaling": "robust", "impute.method": "mean"}),
    ],
)
def test_the_equation_worked_by_hand_is_the_models_probability(classifier, settings, tmp_path):
    table, fraud = of_every_kind(0)
    table = table.drop(columns=["note"] if classifier == REGRESSION else [])
    model = RareClassifier(classifier=classifier, folds=2, settings=settings).fit(table, fraud)
    later = of_every_kind(1)[0][table.columns][:120]
    later.loc[:5, ["branch", "garage"]] = "new"
    later.loc[6:9, ["count", "branch"]] = None  # these had no gaps in training
    later.loc[10, "amount"] = 20_000
    equation = model.equation()
    assert equation.index.is_unique
    assert equation.index[0] == "intercept"
    kinds = {"pair"} if classifier == REGRESSION else {"point", "word"}
    assert set(equation["kind"]) == {"intercept", "per unit", "level", *kinds}
    expected = model.predict_proba(later)[:, 1]
    np.testing.assert_allclose(expit(by_hand(equation, later)), expected, rtol=1e-7)
    uncalibrated = model.pipeline_.decision_function(later)
    assert not np.allclose(expit(uncalibrated), expected, atol=0.01)
    model.save(tmp_path / "model.skops")
    pd.testing.assert_frame_equal(load_model(tmp_path / "model.skops").equation(), equation)


@pytest.mark.parametrize("classifier", [REGRESSION, "additive"])
def test_the_default_imputer_beats_a_median_and_is_still_exact_by_hand(classifier):
    rng = np.random.default_rng(0)
    size, risk = rng.normal(size=(2, 4_000))
    X = pd.DataFrame(size[:, None] + rng.normal(0, 0.1, (4_000, 4))).add_prefix("gauge ")
    X["gauge 0"] += 0.3 * risk
    X = (1_000 - 20 * X).mask(rng.random(X.shape) < [0.05, 0.3, 0.3, 0.3])
    y = rng.random(4_000) < expit(2 * risk - 3)
    default, median = (
        RareClassifier(classifier=classifier, folds=2, settings={"impute.draws": 0}, **imputer).fit(
            X[:2_000], y[:2_000]
        )
        for imputer in ({}, {"imputer": "median"})
    )
    found, plain = (model.predict_proba(X[2_000:])[:, 1] for model in (default, median))
    assert roc_auc_score(y[2_000:], found) > roc_auc_score(y[2_000:], plain) + 0.02
    np.testing.assert_allclose(expit(by_hand(default.equation(), X[-300:])), found[-300:], 1e-7)


def test_an_option_set_in_python_leaves_the_additive_model_readable():
    table, fraud = claims(300)
    model = RareClassifier(classifier="additive", folds=2).set_params(classifier__flexibility=2)
    equation = model.fit(table, fraud).equation()
    expected = logit(model.predict_proba(table[:20])[:, 1])
    np.testing.assert_allclose(by_hand(equation, table[:20]), expected, atol=1e-7)
    assert equation[equation["kind"] == "word"]["value"].iloc[0] in ("no", "witness")


def test_odds_ratios_are_in_the_users_units_and_their_intervals_hold_the_truth():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(
        {
            "age": rng.normal(60, 12, 6_000).round(),
            "stage": rng.choice(["I", "II", "III"], 6_000, p=[0.5, 0.3, 0.2]),
            "smoker": rng.choice(["yes", "no"], 6_000),
            "intercept": rng.normal(size=6_000),
        }
    )
    truth = pd.Series({"intercept": -6, "age": 0.05, "stage=iii": 1, "smoker": 0.5, "stage=ii": 0})
    terms = [np.ones(6_000), table["age"], table["stage"] == "III", table["smoker"] == "yes"]
    died = rng.random(6_000) < expit(truth.to_numpy()[:4] @ np.array(terms, float))
    model = RareClassifier(classifier=REGRESSION).fit(table, np.where(died, "dead", "living"))
    equation = model.equation()
    found = equation.loc[truth.index]
    assert ((found["low"] < np.exp(truth)) & (np.exp(truth) < found["high"])).all()
    assert (found["low"][["age", "stage=iii", "smoker"]] > 1).all()
    assert found["coefficient"]["age"] == pytest.approx(0.05, abs=0.006)
    assert equation.loc["stage=i", ["odds_ratio", "low", "high"]].tolist() == [1, 1, 1]
    assert equation["if_missing"][["age", "stage=ii"]].tolist() == [table["age"].median(), "i"]
    assert equation.index.is_unique
    assert "dead" in equation["note"]["intercept"]


def test_synthetic_rows_weights_and_copies_do_not_narrow_an_interval():
    X, y = labelled()

    def width(X, y, **arguments):
        equation = RareClassifier(classifier=REGRESSION, **arguments).fit(X, y).equation()
        return np.log(equation["high"] / equation["low"])["visits"]

    plain = width(X, y, class_weight=None)
    assert width(X, y, sampler="smote") == pytest.approx(plain, rel=0.05)
    assert width(pd.concat([X] * 4), pd.concat([y] * 4)) == pytest.approx(plain, rel=0.15)
    assert width(*labelled(2_400)) == pytest.approx(plain / 2, rel=0.2)


def test_the_limits_are_walds_on_many_rows_and_finite_for_a_level_without_events():
    rng = np.random.default_rng(0)
    X = np.column_stack([rng.normal(50, 10, 20_000), rng.random(20_000) < 0.3])
    y = (rng.random(20_000) < expit(X @ [0.04, 0.7] - 4)).astype(int)
    fit = LogisticRegression(C=1e9, solver="newton-cholesky", tol=1e-9).fit(X, y)
    design = np.column_stack([np.ones(len(X)), X])
    variances = fit.predict_proba(X).prod(axis=1)
    errors = np.sqrt(np.diag(np.linalg.inv(design.T * variances @ design)))
    limits, _ = confidence_limits([X], y, np.ones(len(X)), np.arange(len(X)))
    np.testing.assert_allclose(
        limits.mean(axis=1), np.append(fit.intercept_, fit.coef_), rtol=0.002
    )
    np.testing.assert_allclose(np.ptp(limits, axis=1), 2 * 1.96 * errors, rtol=0.02)
    # For one 0/1 column, Firth's estimate adds a half to each cell of the 2 by 2 table.
    exposed = (np.arange(220) < 20).astype(float)[:, None]
    events = (np.arange(220) >= 190).astype(int)
    limits, _ = confidence_limits([exposed], events, np.ones(220), np.arange(220))
    assert limits[1].mean() == pytest.approx(np.log(0.5 / 20.5 / (30.5 / 170.5)), abs=1e-3)
    assert limits[1, 0] < 0 < limits[1, 1] < 3


def test_intervals_cover_a_sites_own_column_only_if_the_sites_count_as_cases():
    rng = np.random.default_rng(0)
    site = np.arange(800) // 80
    covered = []
    for _ in range(100):
        X = rng.normal(size=(10, 1))[site]
        y = (rng.random(800) < expit(rng.normal(-1.5, 0.8, 10)[site])).astype(int)
        limits = [
            confidence_limits([X], y, np.ones(800), units)[0][1] for units in (site, np.arange(800))
        ]
        covered.append([low < 0 < high for low, high in limits])
    by_site, by_row = np.mean(covered, axis=0)
    assert by_site >= 0.9
    assert by_row < 0.7


def test_an_imputer_that_reads_the_row_is_not_given_as_a_constant():
    equation = (
        RareClassifier(classifier=REGRESSION, imputer="em", folds=2).fit(*labelled()).equation()
    )
    assert equation["if_missing"]["echo"] == "(Imputed)"


def test_a_model_of_format_3_has_its_equation_without_intervals():
    folder = ROOT / "tests/fixtures/format_3/methods"
    model = load_model(folder / "logistic_regression.skops")
    rows = pd.read_parquet(folder / "predictions.parquet")[
        [*model.feature_names_in_, REGRESSION]
    ].dropna()
    equation = model.equation()
    # The stored predictions are those of the second label, and the rare one is the first.
    np.testing.assert_allclose(expit(by_hand(equation, rows)), 1 - rows[REGRESSION], atol=1e-5)
    assert equation["low"].isna().all()


@pytest.mark.parametrize(
    ("arguments", "data", "message"),
    [
        ({"classifier": "naive_bayes"}, labelled, "Only logistic_regression and additive"),
        ({"calibration": "isotonic"}, labelled, "Set it to sigmoid"),
        ({}, lambda: (labelled(150)[0], np.arange(150) % 3), "two classes"),
        ({}, lambda: claims(200), "Choose the classifier additive"),
        ({"classifier": "additive"}, lambda: gamma(100, 0, 0.2), "spectra"),
    ],
)
def test_a_model_that_no_table_can_hold_says_why(arguments, data, message):
    model = RareClassifier(**{"classifier": REGRESSION, "folds": 2} | arguments).fit(*data())
    with pytest.raises(RarefoldError, match=message):
        model.equation()


def test_the_additive_model_finds_a_bend_and_leaves_noise_flat():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(
        {"sodium": rng.normal(140, 5, 6_000).round(1), "noise": rng.normal(size=6_000)}
    )
    risk = np.abs(X["sodium"] - 140) / 4 - 3.5
    y = rng.random(6_000) < expit(risk)
    models = {
        name: RareClassifier(classifier=name).fit(X[:3_000], y[:3_000])
        for name in ("additive", REGRESSION)
    }
    auc = {
        name: roc_auc_score(y[3_000:], model.predict_proba(X[3_000:])[:, 1])
        for name, model in models.items()
    }
    assert auc["additive"] > roc_auc_score(y[3_000:], risk[3_000:]) - 0.015
    assert auc[REGRESSION] < 0.56
    curves = dict(list(models["additive"].equation().groupby("variable")))
    assert set(curves["sodium"]["value"]) <= set(X["sodium"])
    assert (
        np.ptp(curves["sodium"]["coefficient"]) > 2 > 0.5 > np.ptp(curves["noise"]["coefficient"])
    )


def test_a_curve_reaches_a_class_that_is_rarer_than_its_outer_quantile():
    X = np.random.default_rng(0).normal(size=(20_000, 1))
    y = X[:, 0] > np.sort(X[:, 0])[-21]
    scores = AdditiveClassifier(class_weight="balanced").fit(X, y).decision_function(X)
    assert roc_auc_score(y, scores) > 0.9999


def test_a_project_writes_its_equation_and_its_cost_until_the_classifier_changes(tmp_path):
    table = patients(400).rename(columns={"weight": "<weight>"})
    quick = {"train.folds": 2, "train.options.blend.n_estimators": 10}
    project = make_project(tmp_path, table, {"train.classifier": "additive", **quick})
    run_stages(project)
    equation = pd.read_csv(project.reports / "equation.csv", index_col="term")
    expected = load_model(project.model).predict_proba(table[:50])[:, 1]
    np.testing.assert_allclose(expit(by_hand(equation, table[:50])), expected, rtol=1e-7)
    page = (project.reports / "report.html").read_text()
    assert "What &lt;weight&gt; adds to the log-odds" in page
    own, blend, gain, low, high = re.search(
        r"is ([\d.]+), against the blend's ([\d.]+): a .*? of (\S+) \((\S+) to (\S+)\)", page
    ).groups()
    assert float(low) < float(high)  # so it is not compared with itself
    assert float(gain) == pytest.approx(float(own) - float(blend), abs=0.002)
    project.edit_params({"train.classifier": "naive_bayes", "evaluate.baselines": False})
    run_stages(project, "train")
    assert pd.read_csv(project.reports / "equation.csv").empty
    assert "The equation" not in (project.reports / "report.html").read_text()
