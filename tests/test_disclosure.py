"""A default model's file holds no training row and no rare name. All the data are simulated."""

import io
import json
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.neighbors import NearestCentroid

from helpers import cli, run_stages
from rarefold import (
    RareClassifier,
    RareRegressor,
    load_model,
    make_gamma_spectra,
    make_raman_spectra,
)
from rarefold._core.disclosure import POOLED_ROWS, Pools, rounded_range
from rarefold.classify.blend import BlendClassifier
from rarefold.classify.members import EllipsoidScorer
from rarefold.features.sparse import Grams, OneHot, count_grams
from rarefold.model.model_file import read_model, stored_rows_notice
from rarefold.project.layout import Project
from rarefold.regress.blend import ValueBlend
from rarefold.regress.scale import Scale

pytestmark = pytest.mark.filterwarnings("ignore::rarefold.RarefoldWarning")
QUICK = {"folds": 2, "n_jobs": 1}
# These are primes, so that no array has such a side by chance.
ROWS, RARE_ROWS = 173, 37
RARE_NAMES = ["Zorvath", "Quillby", "Xanthippe", "Wyndlesham"]


def people():
    """Return a table with a few rare names in each kind of column, and a risk for each row."""
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.lognormal(size=(ROWS, 3)), columns=["weight", "income", "dose"])
    table.loc[0] = table.max() * 1.7
    risk = np.log(table["weight"]) + rng.normal(size=ROWS)
    table.loc[5:9, "dose"] = np.nan
    table["ward"] = rng.choice(["east", "west", "north"], ROWS)
    table["doctor"] = [f"Doctor{number} Family{number}" for number in rng.integers(70, size=ROWS)]
    words = [
        "the",
        "pain",
        "is",
        "not",
        "very",
        "bad",
        "at",
        "night",
        "and",
        "eases",
        "with",
        "rest",
    ]
    table["note"] = [" ".join(rng.choice(words, 9)) for _ in range(ROWS)]
    table.loc[1:3, "ward"] = RARE_NAMES[0]
    table.loc[4:7, "doctor"] = RARE_NAMES[1]
    table.loc[8, "doctor"] = RARE_NAMES[1].upper()
    table.loc[9:12, "note"] += f" {RARE_NAMES[2]}"
    table.loc[13, "note"] += f" {RARE_NAMES[3]}"
    return table, risk.to_numpy()


def highest(values):
    return values >= np.sort(values)[-RARE_ROWS]


def spectra(table, common):
    """Return `ROWS` of the spectra and their labels. The last is the highest in each channel."""
    labels = table.pop("class").to_numpy(str)
    rows = np.r_[
        np.flatnonzero(labels == common)[: ROWS - RARE_ROWS],
        np.flatnonzero(labels != common)[:RARE_ROWS],
    ]
    table = table.iloc[rows].drop(columns="sample", errors="ignore").reset_index(drop=True)
    table.iloc[-1] += 2 * table.max()
    return table, labels[rows]


def gamma():
    options = {"n_channels": 64, "rare_fraction": 0.3, "snr": (30, 60), "random_state": 0}
    return spectra(make_gamma_spectra(300, **options), "background")


def raman():
    table = make_raman_spectra(300, rare_fraction=0.3, random_state=0)
    table = table[[*table.columns[1:-1][:100], "class"]]
    return spectra(table, table["class"].mode()[0])


def fitted(kind, folder):
    """Return a model of this kind, its training table, and which of the rows are rare."""
    if kind in ("counts", "continuous", "background"):
        table, labels = raman() if kind == "continuous" else gamma()
        is_rare = np.arange(ROWS) >= ROWS - RARE_ROWS
        if kind == "background":
            table.to_csv(folder / "spectra.csv", index=False)
            assert cli(folder, "init", "project", "--data", "spectra.csv", "--background")[0] == 0
            run_stages(Project(folder / "project"))
            return load_model(folder / "project/models/model.skops"), table, is_rare
        return RareClassifier(**QUICK).fit(table, labels), table, is_rare
    table, risk = people()
    if kind == "entities":
        table["bed"], table["day"] = np.arange(ROWS) % 9, np.arange(ROWS) // 9
    model, y = {
        "classes": (RareClassifier(**QUICK), highest(risk)),
        "cut": (RareClassifier(cut=f">={np.sort(risk)[-RARE_ROWS]}", **QUICK), risk),
        "values": (RareRegressor(**QUICK), risk),
        "exposure": (RareRegressor(exposure="income", **QUICK), risk.clip(min=0)),
        "entities": (RareClassifier(entity="bed", time="day", **QUICK), highest(risk)),
        "knn": (RareClassifier(classifier="knn", **QUICK), highest(risk)),
    }[kind]
    return model.fit(table, y), table, highest(risk)


def contents(path):
    """Return a file's text, and each of its arrays of floats and of its columns' statistics."""
    with zipfile.ZipFile(path) as archive:
        files = {name: archive.read(name) for name in archive.namelist()}
    arrays = [np.load(io.BytesIO(files[name])) for name in files if name.endswith(".npy")]
    text = b" ".join(files.values()).replace(b"\0", b"").decode("latin-1").lower()
    description = json.loads(files["rarefold.json"])
    schema = description["schema"]
    for records in (schema["columns"], schema["norms"]):
        statistics = pd.DataFrame(records.values())
        for key in statistics.columns.intersection(
            ["low", "high", "median", "usual", "rare_usual"]
        ):
            recorded = [value for value in statistics[key].dropna() if np.size(value)]
            arrays.append(np.array(recorded, float))
    arrays.append(pd.DataFrame(description["probe"]["rows"]).select_dtypes("number").to_numpy())
    return text, [array for array in arrays if array.dtype.kind == "f" and array.size]


def vectors_in(arrays):
    """Yield each array as a matrix, once with its rows as rows and once with its columns."""
    for array in arrays:
        yield array.reshape(-1, array.shape[-1] if array.ndim else 1)
        if array.ndim > 1:
            yield array.swapaxes(-1, -2).reshape(-1, array.shape[-2])


def gap_ratios(values):
    """Return the ratios of neighbouring gaps between the values, which no affine map changes."""
    gaps = np.diff(np.unique(values[np.isfinite(values)]))
    return np.abs(np.log(gaps[1:] / gaps[:-1]))


def traces(arrays, table, is_rare):
    """Return the ways in which these arrays hold rows of the table."""
    numbers = table.select_dtypes("number").drop(columns=["bed", "day"], errors="ignore")
    numbers = numbers.fillna(numbers.median()).to_numpy(float)
    found = set()
    # A rotated or otherwise transformed copy still has a line for each row.
    if any(array.ndim > 1 and {ROWS, RARE_ROWS} & set(array.shape) for array in arrays):
        found.add("a line for each row")
    standardised = (numbers - numbers.mean(axis=0)) / numbers.std(axis=0)
    rows = np.vstack([numbers, standardised])
    # Whole numbers have gaps in simple ratios, which would match by chance.
    measured = numbers.T[(numbers % 1 > 0).mean(axis=0) > 0.5][:3]
    ratios = [gap_ratios(column[among]) for column in measured for among in (is_rare, slice(None))]
    for matrix in vectors_in(arrays):
        if matrix.shape[1] >= rows.shape[1]:
            starts = matrix[:, : rows.shape[1]]
            starts = starts[np.isin(starts[:, 0].round(6), rows[:, 0].round(6))]
            if any(np.isclose(rows, start, 1e-6).all(axis=1).any() for start in starts):
                found.add("a row, as it was or standardised")
        for vector in matrix[:200] if matrix.shape[1] >= 10 else ():
            own = gap_ratios(vector).round(7)
            if any(len(np.intersect1d(own, known.round(7))) >= 5 for known in ratios):
                found.add("a column, under an affine map")
    return found


@pytest.mark.parametrize(
    "kind",
    ["classes", "cut", "values", "exposure", "entities", "counts", "continuous", "background"],
)
def test_a_default_model_holds_no_row_and_no_rare_name(kind, tmp_path):
    model, table, is_rare = fitted(kind, tmp_path)
    model.save(tmp_path / "model.skops")
    text, arrays = contents(tmp_path / "model.skops")
    # An entity's latest values stay, as the notice says.
    history = [stream.values for stream in getattr(model.model_.history, "streams", {}).values()]
    arrays = [one for one in arrays if not any(np.array_equal(one, kept) for kept in history)]
    assert traces(arrays, table, is_rare) == set()
    assert [name for name in [*RARE_NAMES, "Family"] if name.lower() in text] == []
    assert ("north" in text) == ("ward" in table)
    notice = stored_rows_notice(read_model(tmp_path / "model.skops"))
    assert "each entity's latest" in notice if kind == "entities" else notice == ""


def test_an_equation_lists_the_common_words_and_levels_alone(tmp_path):
    table, risk = people()
    model = RareClassifier(classifier="additive", **QUICK).fit(table, highest(risk))
    model.save(tmp_path / "model.skops")
    text = contents(tmp_path / "model.skops")[0]
    assert [name for name in [*RARE_NAMES, "eases"] if name.lower() in text] == ["eases"]


def test_the_search_finds_the_rows_of_nearest_neighbours_and_export_tells_of_them(tmp_path):
    model, table, is_rare = fitted("knn", tmp_path)
    model.save(tmp_path / "model.skops")
    assert len(traces(contents(tmp_path / "model.skops")[1], table, is_rare)) == 3
    assert "holds training rows" in stored_rows_notice(read_model(tmp_path / "model.skops"))


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"classifier": "svm"}, "holds training rows"),
        ({"classifier": "incremental_svc"}, "holds training rows"),
        ({"classifier": "naive_bayes", "imputer": "sklearn.impute.KNNImputer"}, "KNNImputer"),
        ({"classifier": NearestCentroid()}, "cannot tell whether 'NearestCentroid'"),
    ],
)
def test_the_notice_names_a_method_that_keeps_rows_or_may(options, words):
    table, risk = people()
    model = RareClassifier(**options, **QUICK).fit(table[["weight", "dose"]], highest(risk))
    assert words in stored_rows_notice(model.model_)


def test_a_model_of_an_earlier_release_still_gets_its_notice_when_saved_again(tmp_path):
    path = sorted(Path(__file__).parent.glob("fixtures/format_4/*.skops"))[0]
    load_model(path).save(tmp_path / "model.skops")
    assert "earlier release" in stored_rows_notice(read_model(tmp_path / "model.skops"))


def test_every_centre_is_of_several_distinct_rows_and_none_is_left_over():
    rows = np.random.default_rng(0).normal(size=(41, 4))
    codes = np.r_[[0] * 29, [1] * 11, 2]
    X, copied = np.vstack([rows, rows[29:], rows[29:]]), np.r_[codes, codes[29:], codes[29:]]
    pools = Pools(X, copied)
    assert min(len(np.unique(X[group], axis=0)) for group in pools.groups) == POOLED_ROWS
    assert sorted(np.concatenate(pools.groups[:-1])) == list(range(40))
    assert pools.codes.tolist() == [0] * 9 + [1] * 3 + [2]


@pytest.mark.parametrize("n_rare", [1, 2, 9])
def test_the_ellipsoid_gives_neither_a_lone_rare_row_nor_the_span_of_a_few(n_rare):
    X = np.random.default_rng(0).normal(size=(200, 20))
    member = EllipsoidScorer().fit(X, (np.arange(200) < n_rare).astype(int))
    rare = (X[:n_rare] - member.centre_) @ member.axes_
    rest, mixed = np.linalg.inv(member.precisions_[0])
    variances, axes = np.linalg.eigh(2 * mixed - rest)
    span = axes[:, variances > variances[0] + 1e-8]
    offsets = rare - member.means_[0, 1]
    assert np.linalg.norm(offsets - offsets @ span @ span.T, axis=1).min() > 0.5


def test_a_list_of_names_does_not_pick_the_rare_ones_out_of_the_hashes():
    names = pd.DataFrame({"name": [f"name {number}" for number in range(20_000)]}, dtype="str")
    block = OneHot("name")
    block.fit_transform(names.iloc[np.r_[:200, [200] * 10]])
    assert np.isin(block._hashes(names), block.keys).nonzero()[0].tolist() == [200]
    # Ten strangers match for each name that was there.
    assert block.transform(names).sum() > 10 * 200


def test_no_hash_is_kept_of_a_word_that_few_rows_have():
    block = Grams("note", [4, 5])
    block.fit_transform(people()[0].apply(lambda column: column.astype("str").str.lower()))
    kept = [np.isin(count_grams([word], [5]).indices, block.kept) for word in ("xanthippe", "pain")]
    assert (kept[0].any(), kept[1].all()) == (False, True)


def test_a_rounded_range_holds_the_values_without_being_them():
    rng = np.random.default_rng(0)
    low, high = np.sort(rng.normal(rng.normal(0, 5, 500), size=(2, 500)), axis=0) * np.logspace(
        -9, 9, 500
    )
    below, above = rounded_range(low, high)
    assert ((below < low) & (above > high) & (above - below < 2 * (high - low))).all()


@pytest.mark.parametrize("n_rows", [2, 3, 4])
def test_the_blends_fit_rows_that_are_too_few_to_pool(n_rows):
    X = np.random.default_rng(0).normal(size=(n_rows, 3))
    values = ValueBlend(3, 3).fit(X, X[:, 0], np.ones(n_rows), Scale()).scores(X)[0]
    classes = BlendClassifier(3).fit(X, np.arange(n_rows) == 0).decision_function(X)
    assert np.isfinite(np.column_stack([values, classes])).all()
