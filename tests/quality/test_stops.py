"""What used to be a warning: a giant value, shared times, a limit on few rows, a missing group."""

import numpy as np
import pandas as pd
import pytest
import yaml
from sklearn.metrics import roc_auc_score

from helpers import LINEAR, cli, costs, labelled, make_project
from rarefold import RareClassifier, RareRegressor, TimeSeriesImputer
from rarefold._core.files import read_json
from rarefold._core.findings import OpenQuestions
from rarefold.project.data.examined import examine

RIDGE = {"regressor": "sklearn.linear_model.Ridge", "folds": 3}


def test_a_giant_is_asked_about_and_each_answer_settles_it(tmp_path):
    table = costs(300)
    project = make_project(tmp_path, table, {"data.value": True}, target="cost")
    table.loc[0, "cost"] = 4_321_000.5
    table.to_csv(path := tmp_path / "giant.csv", index=False)
    with pytest.raises(OpenQuestions, match=r"4321000\.5") as stop:
        examine(path, project.params())
    real, unknown, _ = stop.value.questions[0].answers.values()
    sizes = [len(examine(path, project.params().changed(keys)).rows) for keys in (real, unknown)]
    assert sizes == [300, 299]


@pytest.mark.parametrize(("sign", "exposure"), [(1, None), (-1, None), (1, "years")])
def test_a_real_giant_counts_in_the_total_and_the_tail_but_not_in_the_median(sign, exposure):
    X = costs(600).assign(years=np.resize([0.5, 1, 0.75], 600))
    y = sign * X.pop("cost") * X["years"]
    plain = RareRegressor(exposure=exposure, **RIDGE).fit(X, y)
    y[0] = 2 * y.sum()
    with pytest.raises(OpenQuestions) as stop:
        RareRegressor(exposure=exposure, **RIDGE).fit(X, y)
    keys, *_ = stop.value.questions[0].answers.values()
    model = RareRegressor(exposure=exposure, settings=keys, **RIDGE).fit(X, y)
    assert model.predict(X).sum() == pytest.approx(y.sum(), rel=0.07)
    assert np.corrcoef(model.predict(X), plain.predict(X))[0, 1] > 0.9
    medians = [one.predict_quantiles(X, [0.5]).mean() for one in (model, plain)]
    assert medians[0] == pytest.approx(medians[1], rel=0.15)
    above = model.predict_exceedance(X, [y[0] / 5]).mean()
    assert (above if sign > 0 else 1 - above) == pytest.approx(1 / 600, rel=0.3)


def test_a_gap_is_not_filled_from_another_machine_that_shares_its_time():
    hours = np.arange(60).repeat(3)
    both = pd.DataFrame({"hour": hours, "heat": np.resize([0.0, 100, 10], 180) + hours / 60})
    gaps = both.assign(heat=both["heat"].mask(np.arange(180) % 12 == 3))
    with pytest.warns(UserWarning, match="data.entity"):
        mixed = TimeSeriesImputer("hour").fit(gaps)
    single = TimeSeriesImputer("hour").fit(gaps[::3])
    for imputer in (mixed, single):
        assert set(imputer.transform(gaps)["heat"][3::12]) == {imputer.statistics_[0]}
    # Copies of one machine's rows are still one series.
    copied = single.transform(pd.concat([gaps[::3]] * 2))
    assert np.allclose(copied["heat"], np.tile(both["heat"][::3], 2))


def test_a_limit_that_the_rows_cannot_set_stops_and_the_proposed_one_holds():
    X, y = labelled(150)
    limit = {"rule": "false_alarm_rate", "max_false_alarm_rate": 0.001}
    with pytest.raises(OpenQuestions) as stop:
        RareClassifier(threshold=limit, **LINEAR).fit(X, y)
    [line] = (line for line in str(stop.value).splitlines() if "threshold: " in line)
    proposed = yaml.safe_load(line)["threshold"]
    rates = []
    for seed in range(4):
        model = RareClassifier(threshold=proposed, **LINEAR).fit(*labelled(150, seed))
        fresh, truth = labelled(4000, 99)
        rates.append((model.predict_proba(fresh)[truth == "well", 0] >= model.threshold_).mean())
    assert 0.001 < np.mean(rates) < 2 * proposed["max_false_alarm_rate"]


def test_a_file_without_the_group_is_evaluated_only_if_its_rows_are_separate_cases(tmp_path):
    X, y = labelled(200)
    model = RareClassifier(settings={"data.group": "who"}, **LINEAR)
    model.fit(X.assign(who=np.arange(200) // 2), y).save(tmp_path / "model.skops")
    fresh, truth = labelled(200, 1)
    fresh.assign(**{"class": truth}).to_csv(tmp_path / "new.csv", index=False)
    command = "evaluate", "new.csv", "--model", "model.skops", "--out", "out"
    status, said = cli(tmp_path, *command)
    assert (status, "--independent" in said, (tmp_path / "out").exists()) == (3, True, False)
    assert cli(tmp_path, *command, "--independent")[0] == 0
    auc = roc_auc_score(truth == "ill", model.predict_proba(fresh)[:, 0])
    assert read_json(tmp_path / "out/metrics.json")["roc_auc"] == pytest.approx(auc, abs=1e-4)


@pytest.mark.parametrize(
    ("trained_in", "scored_in", "is_marked"),
    [(1, 1, False), (1, 12, True), (1, 365, True), (365, 1, True), (12, 1, True), (12, 12, False)],
)
def test_a_batch_whose_exposure_has_another_unit_is_marked(trained_in, scored_in, is_marked):
    X = costs(300)
    years = np.random.default_rng(0).uniform(0.05, 1, 300)
    y = X.pop("cost") * years
    years[0] = 30  # which must not hide another unit
    model = RareRegressor(exposure="held", **RIDGE).fit(X.assign(held=years * trained_in), y)
    causes = pd.Series(model.doubtful(X.assign(held=years * scored_in)[1:]))
    assert causes.str.contains("another unit").mean() == is_marked
    assert not pd.Series(model.doubtful(X.assign(held=1.0))).str.contains("another unit").any()
