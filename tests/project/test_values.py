"""A project of values through its life: train, score, serve, update, monitor and roll back."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import mean_pinball_loss, root_mean_squared_error

from helpers import cli, costs, make_project, predict, run_stages, serving, states, update
from rarefold import RareRegressor, load_model
from rarefold._core.files import read_json
from rarefold.project.layout import Project

SMALL = {
    "data.value": True,
    "train.folds": 3,
    "train.options.blend": {"n_estimators": 20, "boosting_rounds": 30},
}
RIDGE = {"data.value": True, "train.classifier": "sklearn.linear_model.Ridge", "train.folds": 3}


def test_the_life_of_a_project(tmp_path):
    table = costs(1600).rename_axis("claim_id").reset_index()
    table[:1200].to_csv(tmp_path / "claims.csv", index=False)
    flags = "--data", "claims.csv", "--target", "cost", "--value", "--id", "claim_id"
    assert cli(tmp_path, "init", "p", *flags)[0] == 0
    project = Project(tmp_path / "p")
    project.edit_params(SMALL | {"split.evaluation": "holdout", "update.when": "always"})
    run_stages(project)
    model, later = load_model(project.model), table[1200:]
    assert type(model) is RareRegressor and model.schema_.training_rows == 1200
    figures = read_json(project.reports / "metrics.json")["value"]
    assert figures["relative_pinball"] < 0.75 and 0.02 < figures["beyond_95"] < 0.09

    flags = "--quantiles", 0.5, 0.99, "--above", 5000, "--explain"
    answers = predict(project, later.drop(columns="cost"), *flags)
    np.testing.assert_allclose(answers["expected"], model.predict(later))
    np.testing.assert_allclose(answers["quantile_0.99"], model.predict_quantiles(later, 0.99)[:, 0])
    np.testing.assert_allclose(answers["above_5000"], model.predict_exceedance(later, 5000)[:, 0])
    at_cut = model.predict_exceedance(later, model.schema_.cut.bound)[:, 0]
    np.testing.assert_allclose(answers["probability"], at_cut)
    assert answers.nlargest(20, "probability")["reason_1"].str.match("size").all()

    assert cli(project.root, "export", tmp_path / "export")[0] == 0
    with serving(
        project.root, "rarefold", "serve", "--model", tmp_path / "export/model.skops"
    ) as client:
        row = later[["size", "region", "age"]].iloc[0].dropna().to_dict()
        body = {"rows": [row], "quantiles": [0.99], "above": [5000]}
        [reply] = client.post("/predict", json=body).json()["predictions"]
        assert client.post("/predict", json=body | {"quantiles": [99]}).status_code == 422
    served = [reply["expected"], reply["quantiles"]["0.99"], reply["above"]["5000"]]
    assert served == pytest.approx(
        answers.loc[0, ["expected", "quantile_0.99", "above_5000"]].tolist()
    )

    # These values are wrong below the cut only, so the alarms cannot show it.
    wrong = costs(1500, 1).rename_axis("claim_id").reset_index().eval("claim_id = claim_id + 5000")
    wrong["cost"] = wrong["cost"].where(wrong["cost"] > 3000, wrong["cost"] / 100)
    assert "more pinball loss" in update(project, wrong, "wrong.csv")[1]
    assert update(project, later[["claim_id", "cost"]], "costs.csv")[0] == 0
    assert states(project) == {"wrong.csv": "declined", "costs.csv": "learned"}
    assert load_model(project.model).schema_.training_rows == 1600
    assert cli(project.root, "monitor", "--strict")[0] == 0
    assert cli(project.root, "rollback")[0] == 0
    np.testing.assert_array_equal(load_model(project.model).predict(later), model.predict(later))

    later.eval("cost = 3 * cost").to_csv(tmp_path / "dear.csv", index=False)
    assert cli(project.root, "evaluate", "../dear.csv", "--out", "dear")[0] == 0
    assert read_json(project.root / "dear/metrics.json")["value"]["beyond_95"] > 0.4


def test_cross_validated_figures_are_those_of_the_rows_forecasts_with_a_sampler(tmp_path):
    table = costs(600).eval("cost = -cost")
    changes = {"split.evaluation": "cross_validation", "split.rounds": 1, "split.folds": 4}
    project = make_project(
        tmp_path, table, RIDGE | changes | {"oversample.method": "tangent"}, target="cost"
    )
    run_stages(project)
    figures = read_json(project.reports / "metrics.json")["value"]
    rows = pd.read_csv(project.reports / "out_of_fold.csv")
    np.testing.assert_array_equal(rows["value"], table["cost"])
    assert figures["rmse"] == pytest.approx(
        root_mean_squared_error(rows["value"], rows["expected"])
    )
    losses = [
        mean_pinball_loss(rows["value"], rows[f"quantile_{level}"], alpha=level)
        for level in (0.01, 0.05, 0.1)
    ]
    assert figures["tail_pinball"] == pytest.approx(np.mean(losses))
    assert figures["beyond_95"] == (rows["value"] < rows["quantile_0.05"]).mean()
    # The stages hand on the synthetic rows' values, so they give the model that Python does.
    model = load_model(project.model)
    X = table.drop(columns="cost")
    again = RareRegressor(**model.get_params(deep=False)).fit(X, table["cost"])
    slopes = [fitted.steps_.classifier.estimator_.coef_ for fitted in (again, model)]
    np.testing.assert_allclose(*slopes)
    project.edit_params({"train.threshold": {"rule": "share", "max_share": 0.1}})
    run_stages(project, "train")
    assert load_model(project.model).model_.threshold != model.model_.threshold


def test_entities_values_are_their_history_through_an_update(tmp_path):
    rng = np.random.default_rng(0)
    load = (rng.normal(0, 0.3, (120, 20)).cumsum(axis=0) + rng.normal(0, 0.3, (120, 20))).ravel()
    day = pd.Timestamp("2025-01-01") + pd.to_timedelta(np.arange(2400) // 20, "D")
    table = pd.DataFrame({"day": day, "meter": [f"M{n % 20}" for n in range(2400)], "load": load})
    table["heat"] = rng.normal(size=2400)
    roles = {"data.entity": "meter", "data.time": "day", "data.cut": ">2", "data.label_delay": "0"}
    changes = RIDGE | roles | {"update.when": "always"}
    run_stages(project := make_project(tmp_path, table[:2000], changes, target="load"))
    assert read_json(project.reports / "metrics.json")["value"]["relative_pinball"] < 0.4
    assert "published" in update(project, table[2000:2380])[1]
    answers = predict(project, table[2380:].drop(columns="load"), "--explain")
    assert np.corrcoef(answers["expected"], load[2380:])[0, 1] > 0.9
    assert answers["reason_1"].str.contains("values of load were").mean() > 0.7


@pytest.mark.parametrize(
    ("cell", "cause", "code"), [("unknown yet", "unknown yet", 3), ("inf", "finite", 2)]
)
def test_init_names_a_target_that_is_no_number(tmp_path, cell, cause, code):
    table = costs(300).astype({"cost": object})
    table.loc[7, "cost"] = cell
    table.to_csv(tmp_path / "t.csv", index=False)
    status, said = cli(tmp_path, "init", "p", "--data", "t.csv", "--target", "cost", "--value")
    assert (status, cause in said, (tmp_path / "p").exists()) == (code, True, False), said
