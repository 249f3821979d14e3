"""A doubtful value is read rightly, mended or asked about, and each offered answer works."""

import warnings

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

from rarefold import (
    RareClassifier,
    RarefoldError,
    RarefoldWarning,
    load_model,
    read_spectra,
    read_table,
)
from rarefold._core.findings import OpenQuestions, gathering
from rarefold.reading.inputs import read_cells, read_event_log, read_source
from rarefold.schema.codes import likely_codes
from rarefold.schema.infer import infer_columns
from rarefold.schema.parsing.dates import to_dates
from rarefold.schema.parsing.doubts import doubting
from rarefold.schema.parsing.options import Reading
from rarefold.schema.schema import Schema
from rarefold.schema.source import Roles

LINEAR = {"classifier": "logistic_regression"}
pytestmark = pytest.mark.filterwarnings("ignore::rarefold._core.errors.BatchWarning")


@pytest.fixture
def saved(tmp_path):
    def save(table, name="a.csv", **options):
        pd.DataFrame(table).to_csv(tmp_path / name, index=False, **options)
        return tmp_path / name

    return save


def answers(action):
    """Return the keys of each answer to the only question that `action` asks."""
    with pytest.raises(OpenQuestions) as stop:
        action()
    (question,) = stop.value.questions
    return [
        {key.removeprefix("data."): value for key, value in keys.items()}
        for keys in question.answers.values()
    ]


def schema_of(path, roles=None, **reading):
    schema = infer_columns(read_source(path, Reading(**reading), roles or Roles()))
    return Schema.from_dict(schema.to_dict())


def later_rows(schema, path, **reading):
    parser = schema.parser(**reading)
    return schema.conform(schema.typed(read_cells(path, parser.reading), parser))


@pytest.mark.parametrize("code", [-999, 9999, -99.9])
def test_far_nines_score_as_gaps_do_in_training_and_in_a_stored_model(tmp_path, code):
    rng = np.random.default_rng(0)
    level = rng.normal(100, 15, 1200).round(1)
    y = rng.random(1200) < 1 / (1 + np.exp(2.5 - (level - 100) / 9))
    gaps = pd.DataFrame({"level": np.where(rng.random(1200) < 0.1, np.nan, level)})
    with pytest.warns(RarefoldWarning, match="is read as missing in 'level'"):
        model = RareClassifier(**LINEAR).fit(gaps[:600].fillna(code), y[:600])
    model.save(tmp_path / "model")
    right = RareClassifier(**LINEAR).fit(gaps[:600], y[:600]).predict_proba(gaps[600:])
    got = load_model(tmp_path / "model").predict_proba(gaps[600:].fillna(code))
    np.testing.assert_allclose(got, right)
    kept = RareClassifier(**LINEAR, settings={"data.not_missing": [code]})
    scores = kept.fit(gaps[:600].fillna(code), y[:600]).predict_proba(gaps[600:].fillna(code))
    assert roc_auc_score(y[600:], scores[:, 1]) < roc_auc_score(y[600:], got[:, 1])


@pytest.mark.parametrize(
    ("values", "codes"),
    [
        ([*range(20, 90), 999], [999]),
        ([*range(20, 90), -999, 9999], [-999, 9999]),
        ([*range(20, 90), *[-7, -8, -9] * 5], [-9, -8, -7]),
        ([1, 2, 3, 4, 5] * 20 + [99] * 5, [99]),
        ([*range(20, 90), *[8888] * 5], [8888]),
        (np.float32([*range(20, 90), -999.9]), [-999.9]),
        ([*range(20, 90), 99], []),
        ([*range(100, 900, 7), *[999] * 20], []),
        ([*range(-900, 900, 7), -999], []),
        ([-1, 0, 1, 2] * 20, []),
        ([300, 400, 500, 5000] * 20, []),
        ([*range(20, 90), 5000], []),
    ],
)
def test_a_code_lies_far_from_the_other_values(values, codes):
    assert likely_codes(pd.Series(values)) == codes


def test_another_code_is_asked_about(saved):
    path = saved({"co": [*np.linspace(1, 9, 50), *[-200] * 10], "n": [1, 2] * 30})
    missing, real = answers(lambda: schema_of(path))
    assert later_rows(schema_of(path, **missing), path)["co"].isna().sum() == 10
    assert later_rows(schema_of(path, **real), path)["co"].min() == -200


def test_fit_takes_a_small_negative_code_for_a_gap_that_still_tells():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"size": np.r_[[-5] * 30, rng.integers(20, 300, 270)]})
    model = RareClassifier(classifier="logistic_regression").fit(X, np.arange(300) < 35)
    of_code, of_small = model.predict_proba(pd.DataFrame({"size": [-5, 20]}))[:, 1]
    assert of_code > 0.7 > 0.2 > of_small


def test_a_dead_sensors_zero_is_missing_and_an_amounts_is_not(saved):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"pressure": rng.normal(70, 8, 200), "cost": rng.lognormal(3, 1, 200)})
    table[:20] = 0
    with pytest.warns(RarefoldWarning, match="0 is read as missing in 'pressure',"):
        schema = schema_of(path := saved(table))
    assert later_rows(schema, path).isna().sum().tolist() == [20, 0]
    assert later_rows(schema_of(path, not_missing="0"), path).notna().all(axis=None)


def test_a_later_files_codes_are_added_to_the_models(saved):
    schema = schema_of(saved({"dose": [1, 2, -1, "gone"]}), sentinels={"dose": -1}, missing="gone")
    later = saved({"dose": [1, -1, -2, "gone", "lost"]})
    rows = later_rows(schema, later, sentinels={"Dose": [-2]}, missing=["lost"])
    assert rows["dose"].isna().tolist() == [False, True, True, True, True]


def test_a_measurement_that_is_mostly_one_word_is_asked_about(saved):
    path = saved({"lactate": [*(np.arange(30) + 0.5), *["not done"] * 70], "n": range(100)})
    missing, *_ = answers(lambda: read_table(path))
    assert read_table(path, **missing)["lactate"].sum() == 450


def test_a_strong_source_is_no_code(saved):
    counts = np.random.default_rng(0).poisson(5, (40, 64))
    counts[3, 20], counts[4, 30] = 999, -999
    with pytest.warns(RarefoldWarning, match="-999 is read as missing"):
        schema = schema_of(saved(pd.DataFrame(counts).add_prefix("ch")), Roles(spectrum=True))
    assert schema.reading.sentinels == {"ch30": [-999]}


@pytest.mark.parametrize("cell", ["9999-12-31", "1970-01-01", "2042-03-05"])
def test_a_far_time_is_asked_about(saved, cell):
    days = pd.date_range("2024-01-02", periods=200).astype(str).tolist()
    path = saved({"day": [*days, cell], "x": np.arange(201) % 7})
    roles = Roles(time="day")
    missing, real = answers(lambda: schema_of(path, roles))
    with pytest.warns(RarefoldWarning, match="Left out 1 row"):
        source = read_source(path, Reading(**missing), roles)
    assert source.table["day"].astype(str).tolist() == days
    assert schema_of(path, roles, **real).time == "day"


def test_a_logs_placeholder_is_asked_about_and_then_left_out(saved):
    days = pd.date_range("2024-01-02", periods=20)
    table = saved({"pump": ["a", "b"] * 10, "day": days, "x": range(20)})
    log = saved(
        {"pump": list("aab"), "when": ["1900-01-01", "2024-01-09", "2024-01-12"]}, "log.csv"
    )
    roles = Roles(entity="pump", time="day")
    missing, _ = answers(lambda: read_event_log(log, schema_of(table, roles)))
    with pytest.warns(RarefoldWarning, match="Left out 1 row"):
        assert len(read_event_log(log, schema_of(table, roles, **missing))) == 2


def test_a_later_files_short_years_are_in_the_century_of_training(saved):
    schema = schema_of(saved({"born": ["1935-03-14", "1990-07-21"], "n": [1, 2]}))
    later = saved({"born": ["14/03/45", "21/07/02"], "n": [1, 2]})
    assert later_rows(schema, later)["born"].dt.year.tolist() == [1945, 2002]


@pytest.fixture
def moments():
    hours = pd.date_range("2025-03-01 08:00", periods=240, freq="7h", tz="America/New_York")
    return pd.DataFrame({"when": hours, "n": np.arange(240) % 5})


@pytest.mark.parametrize("is_zoned_in_training", [False, True])
def test_a_zone_on_one_side_is_asked_for(saved, moments, is_zoned_in_training):
    local = moments.assign(when=moments["when"].dt.tz_localize(None))
    tables = (moments, local) if is_zoned_in_training else (local, moments)
    training, later = saved(tables[0]), saved(tables[1], "later.csv")
    schema = schema_of(training)
    right = later_rows(schema, training)["when"].tolist()
    key, _ = answers(lambda: later_rows(schema, later))
    assert answers(lambda: schema.select(tables[1]))[0] == key
    assert later_rows(schema, later, **key)["when"].tolist() == right
    told = schema_of(training, **key)
    assert later_rows(told, later)["when"].tolist() == right
    assert told.conform(told.select(tables[1]))["when"].tolist() == right
    assert schema.conform(schema.select(read_table(training)))["when"].tolist() == right
    again = saved(schema.with_zones(later_rows(schema, training)), "again.csv")
    assert later_rows(schema, again)["when"].tolist() == right


def test_a_schema_of_an_earlier_format_reads_zones_as_it_did(saved, moments):
    stored = schema_of(saved(moments.assign(when=moments["when"].dt.tz_localize(None)))).to_dict()
    del stored["reading"]["zones"]
    rows = later_rows(Schema.from_dict(stored | {"format": 4}), saved(moments))
    assert rows["when"].tolist() == moments["when"].dt.tz_convert(None).tolist()


@pytest.mark.parametrize("form", ["%Y-%m-%d %H:%M:%S %Z", "%a %b %d %H:%M:%S %Z %Y"])
def test_a_zones_abbreviation_is_read_once_the_zone_is_named(saved, form):
    times = pd.date_range("2025-11-01", periods=60, freq="h", tz="America/New_York")
    path = saved({"time": times.strftime(form), "flow": np.arange(60) % 7})
    (key,) = answers(lambda: read_table(path))
    assert read_table(path, **key)["time"].tolist() == times.tz_convert(None).tolist()
    with pytest.raises(RarefoldError, match="EDT"):
        read_table(path, timezone="Europe/Berlin")


@pytest.mark.parametrize(
    "text",
    [
        "13.03.1972 10.30", "13.03.72 10.30.00", "13-Mar-72 10:30", "13MAR72 10:30",
        "13/Mar/1972:06:30:00 -0400", "1972-03-13 10:30:00,000", "19720313T103000Z", "197203131030",
        "1972-03-13T11:30:00+01:00[Europe/Paris]", "Mon Mar 13 10:30:00 1972",
        "Mon Mar 13 1972 11:30:00 GMT+0100 (Central European Time)",
    ],
)  # fmt: skip
def test_a_time_is_read_in_any_usual_spelling(text):
    assert to_dates(pd.Series([text], dtype="str"), True)[0] == pd.Timestamp("1972-03-13 10:30")


def test_a_time_column_of_numbers_such_as_20250131_holds_dates(saved):
    days = pd.date_range("2025-01-20", periods=30)
    table = pd.DataFrame({"day": days.strftime("%Y%m%d").astype(int), "x": np.arange(30) % 4})
    schema = schema_of(path := saved(table), Roles(time="day"))
    assert later_rows(schema, path)["day"].tolist() == days.tolist()
    assert schema.conform(schema.select(table))["day"].tolist() == days.tolist()


def test_common_spellings_stay_apart_and_slips_do_not(saved):
    table = {
        "gene": ["AA"] * 60 + ["Aa"] * 38 + ["aa"] * 2,
        "town": ["North"] * 49 + ["north"] + ["South"] * 25 + ["East"] * 25,
        "paid": ["Yes", "yes", "no", "NO"] * 25,
    }
    with pytest.warns(RarefoldWarning, match="'gene'.*kept apart"):
        schema = schema_of(path := saved(table))
    assert later_rows(schema, path).nunique().tolist() == [3, 3, 2]
    assert later_rows(schema_of(path, merge_case="gene"), path)["gene"].nunique() == 1


def test_labels_that_differ_in_case_are_asked_about_unless_they_are_words(saved):
    path = saved({"x": range(60), "y": ["AA", "Aa", "bb"] * 20, "z": ["Fraud", "fraud", "ok"] * 20})
    apart, same = answers(lambda: read_source(path, Reading(), Roles(target="y")))
    assert read_source(path, Reading(**apart), Roles(target="y")).table["y"].nunique() == 3
    table = read_source(path, Reading(**same), Roles(target="y")).table
    assert table[["y", "z"]].nunique().tolist() == [2, 2]


def test_entities_are_one_key_however_they_are_written(saved):
    table = {"card": ["aB", "Ab", "007", "7"] * 5, "t": range(20), "x": np.arange(20) % 3}
    schema = schema_of(path := saved(table), Roles(entity="card", time="t"))
    assert later_rows(schema, path)["card"][:4].tolist() == ["aB", "Ab", "7", "7"]


@pytest.mark.parametrize("others", [["US", "DE"], ["EMEA", "APAC"]])
def test_na_among_codes_is_asked_about(saved, others):
    path = saved({"place": [*others, "NA"], "n": [1, "NA", 3], "size": ["big", "NA", "small"]})
    real, missing = answers(lambda: read_table(path))
    assert read_table(path, **real).isna().sum().tolist() == [0, 1, 1]
    assert later_rows(schema_of(path, **real), path)["place"].tolist()[2] == "na"
    assert read_table(path, **missing).isna().sum().tolist() == [1, 1, 1]


def test_mixed_currencies_are_asked_about(saved):
    path = saved({"price": ["$100", "¥100", "€100"], "n": [1, 2, 3]})
    as_text, _ = answers(lambda: read_table(path))
    assert read_table(path, **as_text)["price"].nunique() == 3


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("Москва Тверь", "cp1251"),
        ("Αθήνα Πάτρα", "cp1253"),
        ("東京 名古屋", "cp932"),
        ("Wrocław Białystok", "cp1250"),
    ],
)
def test_another_script_is_asked_about(saved, text, encoding):
    path = saved({"town": text.split(), "n": [1, 2]}, encoding=encoding)
    offered = answers(lambda: read_table(path))
    assert {"encoding": encoding} in offered
    assert read_table(path, encoding=encoding)["town"].tolist() == text.split()


@pytest.mark.parametrize(
    "text",
    ["Größe Köln", "CONCEIÇÃO São", "créée à", "é è", "°C µg/m³", "Þórður pää", "don’t “so”"],
)
def test_western_text_passes(saved, text):
    with pytest.warns(RarefoldWarning, match="Windows-1252"):
        table = read_table(saved({"word": text.split(), "n": [1, 2]}, encoding="cp1252"))
    assert table["word"].tolist() == text.split()


def test_a_tables_questions_come_at_once(saved):
    table = {
        "price": ["$1", "€2", "$3"],
        "day": ["01/02/2024", "03/04/2024", "05/06/2024"],
        "land": ["NA", "US", "DE"],
        "dose": ["1.5", "2.5", "refused"],
    }
    with pytest.raises(OpenQuestions) as stop, gathering():
        schema_of(saved(table))
    assert len(stop.value.questions) == 4


def test_bad_cells_in_later_rows_are_doubts_of_those_rows_alone(saved):
    sound = {"price": ["$1", "$2"] * 3, "dose": [1.5, 2] * 3, "day": ["2024-01-05 10:00"] * 6}
    schema = schema_of(saved(sound))
    later = pd.DataFrame(sound, dtype="str")
    later.loc[0, "price"], later.loc[1, "dose"] = "€1", "lots"
    later.loc[2:4, "day"] = ["2024-02-30", "9999-12-31", "2024-01-05 10:00+02:00"]
    with pytest.raises(RarefoldError, match="row 2"):
        later_rows(schema, path := saved(later))
    for first_row, read in (
        (2, lambda: later_rows(schema, path)),
        (0, lambda: schema.conform(schema.select(later))),
    ):
        with doubting() as doubts, warnings.catch_warnings(action="error"):
            rows = read()
        found = sorted((row - first_row, doubt.column) for doubt in doubts for row in doubt.rows)
        assert found == [(0, "price"), (1, "dose"), (2, "day"), (3, "day"), (4, "day")]
        assert rows.isna().sum().tolist() == [0, 1, 2]


def test_a_nested_records_fields_are_columns_unless_it_is_dropped(tmp_path):
    path = tmp_path / "a.jsonl"
    path.write_text('{"n": 1, "at": {"town": "Ys", "gps": {"x": 1.5}}}\n{"n": 2, "at": null}\n')
    table = read_table(path)
    assert table.iloc[0].to_dict() == {"n": 1, "at.town": "Ys", "at.gps.x": 1.5}
    assert table.iloc[1].isna().tolist() == [False, True, True]
    assert list(read_source(path, Reading(), Roles(drop=["at"])).table) == ["n", "at"]


def test_rows_above_spectra_are_columns_and_infinity_is_a_gap(saved):
    values = np.column_stack([np.arange(800, 900, 2), np.random.default_rng(0).random((50, 4))])
    values[-1, 2] = np.inf
    head = [["Sample:", "1", "1", "2", "2"], ["Wavenumber", "north", "north", "south", "south"]]
    with pytest.warns(RarefoldWarning, match=r"oils\.csv has 1 infinite value"):
        table = read_spectra(saved([*head, *values], "oils.csv", header=False))
    assert table["Sample"].tolist() == [1, 1, 2, 2]
    assert table["class"].tolist() == head[1][1:]
    assert table["898"].isna().tolist() == [False, True, False, False]


def test_an_n42_files_time_becomes_utc(tmp_path):
    pytest.importorskip("SpecUtils")
    (tmp_path / "a.n42").write_text(
        '<RadInstrumentData xmlns="http://physics.nist.gov/N42/2011/N42">'
        '<RadDetectorInformation id="g"><RadDetectorCategoryCode>Gamma</RadDetectorCategoryCode>'
        '</RadDetectorInformation><RadMeasurement id="m">'
        "<StartDateTime>2024-03-01T10:00:00+02:00</StartDateTime>"
        '<Spectrum id="s" radDetectorInformationReference="g">'
        f"<ChannelData>{'4 ' * 128}</ChannelData></Spectrum>"
        "</RadMeasurement></RadInstrumentData>"
    )
    assert read_spectra(tmp_path / "a.n42")["time"][0] == pd.Timestamp("2024-03-01 08:00")


def test_names_on_an_axis_that_steps_back_once_are_a_header(saved):
    axis = [*np.arange(400, 700, 10.0), *np.arange(685, 1000, 10.0)]
    table = pd.DataFrame(np.random.default_rng(0).integers(900, 5000, (9, len(axis))), columns=axis)
    assert read_table(saved(table)).shape == table.shape


def test_fractions_stored_as_text_are_numbers_unless_they_are_few(tmp_path):
    table = pd.DataFrame({"mass": np.arange(30) + 0.5, "dose": [0.5, 1.5] * 15})
    table.astype("str").to_parquet(tmp_path / "a.parquet")
    with pytest.warns(RarefoldWarning, match="'mass' is stored as text"):
        found = read_table(tmp_path / "a.parquet")
    assert found["mass"].tolist() == table["mass"].tolist()
    assert found["dose"][0] == "0.5"
