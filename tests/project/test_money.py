"""`data.amount`: expected loss, the cost rule row by row, and the money that a review catches."""

import numpy as np
import pandas as pd
import pytest

from helpers import LINEAR, QUICK, make_project, orders, predict, run_stages
from rarefold import RareClassifier
from rarefold._core.errors import RarefoldError

COST = {"train.threshold.rule": "cost", "train.threshold.false_alarm_cost": 20.0}


@pytest.mark.parametrize("evaluation", ["holdout", "cross_validation"])
def test_amounts_order_the_rows_and_set_each_ones_threshold(tmp_path, evaluation):
    changes = {"data.amount": "Amount", "split.evaluation": evaluation, "split.rounds": 1}
    project = make_project(tmp_path, orders(), QUICK | COST | changes)
    run_stages(project)
    later = orders(4000, 1)
    answers = predict(project, later)
    risk, is_fraud = answers["probability"], later["label"] == "fraud"
    np.testing.assert_allclose(answers["expected_loss"], risk * later["amount"])
    alarms = answers["prediction"] == "fraud"
    np.testing.assert_array_equal(alarms, risk * later["amount"] > 20 * (1 - risk))

    def cost(flagged):
        return later["amount"][is_fraud & ~flagged].sum() + 20 * (flagged & ~is_fraud).sum()

    assert cost(alarms) < min(cost(risk >= limit) for limit in np.linspace(0.02, 0.9, 45))
    top = predict(project, later, "--top", 200)
    assert top["expected_loss"].tolist() == answers["expected_loss"].nlargest(200).tolist()
    at_stake = (later["amount"] * is_fraud).set_axis(later["order_id"])
    budget = pd.read_csv(project.reports / "plots/budget.csv").set_index("share")
    caught = at_stake[top["order_id"]].sum() / at_stake.sum()
    assert budget["money_share"][0.05] == pytest.approx(caught, abs=0.2)
    assert budget["money_share"][0.05] > budget["recall"][0.05]


def test_an_amount_must_be_a_number_that_the_model_reads():
    table = orders()
    with pytest.raises(RarefoldError, match=r"data\.amount"):
        RareClassifier(**LINEAR, settings={"data.amount": "shop"}).fit(table, table.pop("label"))
