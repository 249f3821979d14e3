"""The rare extremes of a numeric target."""

import io

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import average_precision_score

from helpers import LINEAR, QUICK, SMALL_BLEND, cli, make_project, run_stages
from rarefold import RareClassifier, RarefoldError, load_model
from rarefold._core.files import read_json
from rarefold.project.data.split import TrainTestSplit
from rarefold.project.versions.publishing import History
from rarefold.schema.cut import Cut
from rarefold.schema.splits import VALUE
from tables import losses


@pytest.mark.parametrize(
    ("text", "rare"),
    [
        (">8", [9, 10]),
        (" >= 8.0", [8, 9, 10]),
        ("<3", [1, 2]),
        ("≤ 1e0", [1]),
        ("top 20%", [9, 10]),
        ("Bottom 30 %", [1, 2, 3]),
    ],
)
def test_a_cut_marks_the_values_that_it_names(text, rare):
    values = np.arange(1, 11)
    assert values[Cut.parse(text).fixed_on(values).codes(values) == 1].tolist() == rare


def test_equal_values_stay_in_one_class_and_never_make_every_row_rare():
    mostly_zero = np.r_[np.zeros(97), 1, 2, 3]
    assert Cut.parse("top 10%").fixed_on(mostly_zero).codes(mostly_zero).sum() == 3


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({}, r"continuous.*'top 5%'.*'>=\d"),
        ({"cut": "150,000"}, "cannot be '150,000'"),
        ({"cut": "top 80%"}, "a percentage up to 50"),
        ({"cut": ">1e9"}, "no value meets"),
        ({"cut": ">1", "pos_label": 1}, "pos_label"),
    ],
)
def test_a_missing_or_mistaken_cut_is_explained(arguments, message):
    with pytest.raises(RarefoldError, match=message):
        RareClassifier(**LINEAR, **arguments).fit(*losses())


def test_the_values_teach_more_than_the_labels_alone(tmp_path):
    (X, values), (test, later) = losses(300), losses(4_000, seed=1)
    model = RareClassifier(cut="top 5%", folds=2, settings=SMALL_BLEND).fit(X, values)
    bound = model.schema_.cut.bound
    assert (values >= bound).sum() == 15
    by_labels = RareClassifier(folds=2, settings=SMALL_BLEND).fit(X, values >= bound)
    model.save(tmp_path / "model.skops")
    ours, plain = (
        average_precision_score(later >= bound, fitted.predict_proba(test)[:, 1])
        for fitted in (load_model(tmp_path / "model.skops"), by_labels)
    )
    assert ours > plain + 0.05
    assert model.score(test, later) == (model.predict(test) == (later >= bound)).mean()


def test_a_low_tail_is_the_high_tail_of_the_negated_values():
    X, values = losses(200)
    low, high = (
        RareClassifier(cut=cut, folds=2, settings=SMALL_BLEND).fit(X, target).predict_proba(X)
        for cut, target in (("<-5", -values), (">5", values))
    )
    np.testing.assert_allclose(low, high)


@pytest.mark.slow
def test_a_share_is_fixed_on_the_training_rows_and_no_batch_moves_it(tmp_path):
    X, values = losses(800)
    changes = QUICK | {"data.cut": "top 5%", "update.when": "always", "update.tolerance": 0.5}
    project = make_project(tmp_path, X.assign(loss=values), changes, target="loss")
    run_stages(project)
    split, model = TrainTestSplit.load(project.interim("split")), load_model(project.model)
    bound = split.train[VALUE].nlargest(30).min()
    assert (len(split.train), model.schema_.cut.bound) == (600, bound)
    assert (split.test["loss"] == (split.test[VALUE] >= bound)).all()
    assert read_json(project.reports / "metrics.json")["roc_auc"] > 0.9
    X, values = losses(300, seed=1)
    X.assign(loss=1.5 * values).to_csv(project.root / "batch.csv", index=False)
    written = pd.read_csv(io.StringIO(cli(project.root, "predict", "batch.csv")[1]))
    assert set(written["prediction"]) == {f"<{bound}", f">={bound}"}
    assert cli(project.root, "update", "batch.csv")[0] == 0
    assert (History(project).current, load_model(project.model).schema_.cut.bound) == (2, bound)
    assert cli(project.root, "compare", "--jobs", 1, "--samplers", "smote", "--repeats", 1)[0] == 0


@pytest.mark.slow
def test_init_proposes_a_cut_that_works(tmp_path):
    X, values = losses()
    X.assign(loss=values).to_csv(tmp_path / "a.csv", index=False, sep=";", decimal=",")
    start = ("init", "project", "--data", "a.csv", "--target", "loss")
    status, said = cli(tmp_path, *start)
    bound = float(said.split("'>=")[1].split("'")[0])
    assert (status, (values >= bound).sum()) == (2, 20)
    assert cli(tmp_path, *start, "--cut", ">5")[0] == 0
    assert 'cut: ">5"' in (tmp_path / "project/params.yaml").read_text().replace("'", '"')
