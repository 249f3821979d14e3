"""The same values give the same answer, however they are typed and whatever rows are with them."""

import io
import warnings
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pytest
import sklearn
from hypothesis import given
from hypothesis import strategies as st
from imblearn.pipeline import make_pipeline
from sklearn import config_context
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import StandardScaler

from helpers import LINEAR, claims, cli, labelled, patients
from rarefold import (
    BatchWarning,
    EMImputer,
    GMMUnderSampler,
    RareClassifier,
    RarefoldError,
    TangentOverSampler,
    load_model,
    read_table,
)

WORDS = {True: ["TRUE", "yes", "Y", "1"], False: ["false", "No", "n", "0.0"]}
# For each column of `claims`, other ways in which the same values come.
RETYPINGS = {
    "amount": [
        lambda values: values.astype("Float64"),
        lambda values: values.astype(np.float32),
        lambda values: values.astype("str"),
        lambda values: values.map(lambda x: None if np.isnan(x) else Decimal(str(x))),
    ],
    "count": [lambda values, kind=kind: values.astype(kind) for kind in ("Int16", float, object)],
    "urgent": [
        *[lambda values, kind=kind: values.astype(kind) for kind in ("boolean", object, int)],
        *[lambda values, at=at: values.map(lambda x: WORDS[x][at]) for at in range(4)],
    ],
    "insured": [lambda values: values == 1, lambda values: values.map({1: "true", 0: "FALSE"})],
    "branch": [
        lambda values: values.astype(int),
        lambda values: values.astype(float),
        lambda values: values.astype("category"),
    ],
    "job": [lambda values: " " + values.str.upper(), lambda values: values.astype(object)],
    "note": [lambda values: values.str.title(), lambda values: values.astype("category")],
    "opened": [
        lambda values: values.dt.as_unit("s"),
        lambda values: values.dt.tz_localize("UTC").dt.tz_convert("Asia/Tokyo"),
        lambda values: values.astype("str"),
        lambda values: values.dt.date,
    ],
    "waited": [
        *[lambda values, unit=unit: values.dt.as_unit(unit) for unit in ("s", "ns")],
        lambda values: values.astype("str"),
        lambda values: values.astype(object),
    ],
}
CONTAINERS = [
    lambda frame: frame,
    lambda frame: frame.iloc[:, ::-1].rename(columns=str.upper).assign(other=1),
    lambda frame: frame.to_dict("list"),
    lambda frame: frame.to_dict("records"),
    pl.from_pandas,
]


@pytest.fixture(scope="module", params=["median", "em"])
def scored(request):
    settings = {
        "impute.options.em.fill": "draw",
        "train.options.blend": {"n_estimators": 10, "boosting_rounds": 10},
    }
    model = RareClassifier(imputer=request.param, folds=2, settings=settings).fit(*claims(400))
    rows = claims(60, seed=1)[0]
    return model, rows, model.predict_proba(rows)


@given(st.data())
def test_a_prediction_depends_neither_on_types_nor_on_other_rows(scored, data):
    model, rows, expected = scored
    chosen = data.draw(st.lists(st.integers(0, len(rows) - 1), min_size=1, max_size=12))
    batch = rows.iloc[chosen].copy()
    for name, ways in RETYPINGS.items():
        batch[name] = data.draw(st.sampled_from([lambda values: values, *ways]))(batch[name])
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", BatchWarning)  # a batch may be one odd row many times
        answers = model.predict_proba(data.draw(st.sampled_from(CONTAINERS))(batch))
    np.testing.assert_allclose(answers, expected[chosen], atol=1e-9)


@pytest.mark.filterwarnings("ignore::rarefold.BatchWarning")
@pytest.mark.parametrize("name", RETYPINGS)
def test_other_values_do_change_the_prediction(scored, name):
    model, rows, expected = scored
    swapped = rows.assign(**{name: rows[name].array[::-1]})
    assert np.abs(model.predict_proba(swapped) - expected).max() > 1e-4


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_the_command_predicts_what_the_library_does(scored, tmp_path, suffix):
    model, rows, expected = scored
    model.save(tmp_path / "model.skops")
    rows.to_csv(tmp_path / "rows.csv", index=False)
    rows.assign(waited=rows["waited"].dt.as_unit("ms")).to_parquet(tmp_path / "rows.parquet")
    status, said = cli(tmp_path, "predict", f"rows.{suffix}", "--model", "model.skops")
    assert status == 0, said
    np.testing.assert_allclose(pd.read_csv(io.StringIO(said))["probability"], expected[:, 1])
    # The reader gives the codes 01 and 02 as the numbers 1 and 2.
    reread = read_table(tmp_path / f"rows.{suffix}")
    np.testing.assert_allclose(load_model(tmp_path / "model.skops").predict_proba(reread), expected)


def test_one_gap_in_a_flag_changes_no_other_row():
    y = np.arange(120) % 6 == 0
    table = pd.DataFrame({"flag": y ^ (np.arange(120) % 29 == 1), "b": np.sin(np.arange(120))})
    model, later = RareClassifier(**LINEAR).fit(table, y), table.astype({"flag": object})
    later.loc[119, "flag"] = None
    np.testing.assert_array_equal(model.predict(later)[:119], table["flag"][:119])


def test_the_training_rows_types_do_not_matter_either():
    (X, y), (test, _) = claims(300), claims(40, seed=1)
    other = X.assign(**{name: RETYPINGS[name][-1](X[name]) for name in ("amount", "waited")})
    other = other.assign(urgent=X["urgent"].astype(int), opened=X["opened"].astype("str"))
    expected = RareClassifier(**LINEAR).fit(X, y).predict_proba(test)
    for table, labels in ((other, y), (pl.from_pandas(X), pl.Series(y)), (X.to_dict("records"), y)):
        answers = RareClassifier(**LINEAR).fit(table, labels).predict_proba(test)
        np.testing.assert_allclose(answers, expected, atol=1e-6)


def test_codes_that_only_look_alike_stay_apart():
    codes = pd.DataFrame({"code": ["0420", "00420", "Aa", "aa"] * 30})
    model = RareClassifier(**LINEAR).fit(codes, np.isin(codes["code"], ["0420", "aa"]))
    assert model.predict(codes[:4]).tolist() == [True, False, False, True]
    with pytest.warns(BatchWarning, match="'420'"):
        model.predict({"code": [420] * 5})


def test_a_value_of_another_kind_is_refused_with_its_column_and_row(scored):
    model, rows, _ = scored
    for name, value, message in (
        ("waited", 3, "'waited' held durations.*row 0"),
        ("amount", pd.Timestamp("2024-01-01"), "'amount' held numbers"),
        ("amount", "lots", "'amount'.*'lots' in row 0"),
        ("opened", 17, "'opened'.*not a date"),
    ):
        with pytest.raises(RarefoldError, match=message):
            model.predict(rows.assign(**{name: value}))


@pytest.mark.parametrize("huge", [1e200, -1.797e308])
def test_a_huge_cell_is_named(huge, trained):
    X, y = labelled()
    spoiled = X.assign(weight=X["weight"].mask(X.index == 7, huge))
    for work in (
        lambda: RareClassifier(**LINEAR).fit(spoiled, y),
        lambda: load_model(trained.model).predict(spoiled),
        lambda: EMImputer().fit(spoiled),
        lambda: TangentOverSampler().fit_resample(spoiled[["marker", "weight"]], y),
    ):
        with pytest.raises(RarefoldError, match=r"e\+[23]0[08] in 'weight'"):
            work()
    spoiled.assign(label=y).to_csv(trained.root / "a.csv", index=False)
    for command in (("inspect", "a.csv"), ("predict", "a.csv")):
        status, said = cli(trained.root, *command)
        assert (status, "'weight'" in said) == (2, True)


def test_columns_named_by_numbers_match_by_name():
    X, y = labelled()
    table = pd.DataFrame({400: X["marker"], 410.5: X["weight"]})
    later = table[[410.5, 400]].head(3).copy()
    later.loc[0, 400] = np.nan
    imputer = EMImputer(random_state=0).fit(table)
    pd.testing.assert_frame_equal(imputer.transform(later), imputer.transform(later[[400, 410.5]]))
    with pytest.raises(RarefoldError, match=r"lacks.*'400"):
        imputer.transform(later.rename(columns={400: 420}))
    model = RareClassifier(**LINEAR).fit(table, y)
    expected = model.predict_proba(table)
    np.testing.assert_array_equal(model.predict_proba(table[[410.5, 400]]), expected)
    np.testing.assert_array_equal(
        model.predict_proba(table.set_axis(["400", "410.50"], axis=1)), expected
    )


def test_codes_with_letters_are_a_category_and_a_word_among_numbers_is_asked_about(tmp_path):
    X, y = labelled(240)
    codes = [f"V{at % 9}" if at % 40 == 0 else f"{400 + at % 23}.5" for at in range(240)]
    model = RareClassifier(**LINEAR).fit(X.assign(diagnosis=codes), y)
    diagnosis = model.schema_.columns["diagnosis"]
    assert len(diagnosis.levels) + diagnosis.pooled_levels == 29
    X.assign(diagnosis=codes).to_csv(tmp_path / "a.csv", index=False)
    assert read_table(tmp_path / "a.csv")["diagnosis"].tolist() == codes
    X = X.assign(dose=["lots"] + ["1.5", "2.5"] * 119 + ["3"])
    with pytest.raises(RarefoldError, match=r"'dose'.*'lots' in row 0"):
        RareClassifier(**LINEAR).fit(X, y)
    model = RareClassifier(**LINEAR, settings={"data.missing": ["lots"]}).fit(X, y)
    assert model.schema_.columns["dose"].kind == "number"


def test_global_pandas_output_and_binned_columns_change_nothing():
    X, y = labelled()
    bands = pd.cut(X["marker"], 3)
    expected = RareClassifier(**LINEAR).fit(named := X.assign(band=bands.astype("str")), y)
    with sklearn.config_context(transform_output="pandas"):
        model = RareClassifier(**LINEAR).fit(X.assign(band=bands), y)
        answers = model.predict_proba(X.assign(band=bands))
    np.testing.assert_array_equal(answers, expected.predict_proba(named))


@pytest.mark.parametrize("kind", ["boolean", "Int8", "category", "str"])
def test_labels_keep_their_type(kind):
    X, y = labelled()
    labels = (y == "ill").astype(kind)
    predicted = RareClassifier(**LINEAR).fit(X, labels).predict(X)
    assert {type(label) for label in predicted.tolist()} == {type(labels.tolist()[0])}
    assert (predicted == labels.to_numpy()).mean() > 0.7


def test_imputers_and_samplers_return_the_types_that_they_were_given():
    X, y = labelled(120)
    X = X.assign(seen=pd.to_datetime([None] + ["2024-03-01"] * 119))
    pipeline = make_pipeline(EMImputer(random_state=0), TangentOverSampler(random_state=0))
    rows, labels = pipeline.fit_resample(X, y)
    assert (rows["seen"].isna().sum() >= 1, labels.value_counts().nunique()) == (True, 1)
    polars_rows, polars_labels = pipeline.fit_resample(pl.from_pandas(X), pl.from_pandas(y))
    assert polars_rows.schema == pl.from_pandas(X).schema
    assert polars_rows["marker"].to_list() == rows["marker"].tolist()
    assert polars_labels.to_list() == labels.tolist()
    narrow = X[["marker", "echo"]].to_numpy(np.float32)
    assert EMImputer().fit_transform(narrow).dtype == np.float32


@pytest.mark.parametrize(
    "index",
    [
        pd.Index([f"r{at}" for at in range(120)]),
        pd.date_range("2024-01-01", periods=120),
        pd.MultiIndex.from_product([range(60), ["a", "b"]]),
    ],
    ids=lambda index: type(index).__name__,
)
def test_synthetic_rows_get_labels_of_their_own(index):
    X, y = labelled(120)
    rows, labels = TangentOverSampler().fit_resample(
        X[["marker"]].set_axis(index), y.set_axis(index)
    )
    assert (rows.index.is_unique, rows.index.equals(labels.index)) == (True, True)
    assert rows.index[:120].tolist() == index.tolist()


def test_a_routing_pipeline_cannot_give_resampled_rows_the_old_rows_weights():
    X, y = patients(120, rate=1 / 6)[["marker", "weight"]], np.arange(120) % 6 == 0
    samplers = GMMUnderSampler(sampling_strategy={False: 60}), TangentOverSampler()
    assert len(make_pipeline(*samplers).fit_resample(X, y)[1]) == len(y)  # no count gives it away
    with config_context(enable_metadata_routing=True):
        classifier = LogisticRegression().set_fit_request(sample_weight=True)
        pipeline = make_pipeline(*samplers, classifier)
        with pytest.raises(RarefoldError, match="would not match the rows that GMMUnderSampler"):
            pipeline.fit(X, y, sample_weight=np.where(y, 9.0, 1.0))
        assert pipeline.fit(X, y).predict(X).shape == (120,)


def test_weights_can_be_routed_to_a_step_before_the_sampler():
    X, y = patients(120, rate=1 / 6)[["marker", "weight"]], np.arange(120) % 6 == 0
    weights = np.where(y, 9.0, 1.0)
    with config_context(enable_metadata_routing=True):
        pipeline = make_pipeline(
            StandardScaler().set_fit_request(sample_weight=True),
            TangentOverSampler().set_fit_resample_request(sample_weight=False),
            LogisticRegression().set_fit_request(sample_weight=False),
        ).fit(X, y, sample_weight=weights)
    np.testing.assert_allclose(pipeline[0].mean_, np.average(X, axis=0, weights=weights))


def test_a_mask_names_the_categorical_columns(tmp_path):
    (tmp_path / "a.csv").write_text("a,b,c\n1,2,3\n4,5,6\n")
    table = read_table(tmp_path / "a.csv", categorical=np.arange(3) == 1)
    assert table.to_dict("list") == {"a": [1, 4], "b": ["2", "5"], "c": [3, 6]}
    with pytest.raises(RarefoldError, match="mask of 2 flags"):
        read_table(tmp_path / "a.csv", categorical=[True, False])
