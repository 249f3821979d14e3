"""Unknown spectra, swapped units and samples' reasons, on simulated oils."""

import io

import numpy as np
import pandas as pd
import pytest

from helpers import LINEAR, cli
from rarefold import BatchWarning, RareClassifier, RarefoldWarning
from rarefold._core.files import read_json
from rarefold.model.answers import Request, as_records
from rarefold.model.scorer import Scorer
from rarefold.schema.splits import TrainingRows
from rarefold.steps.spectrum_checks import SpectrumChecks

AXIS = np.arange(800, 1400, 6)
CHANNELS = [str(value) for value in AXIS]
OWN_BANDS = {"plain": 860, "cut": 1100, "foreign": 1300}


def oils(seed, **samples):
    """Return two absorbance spectra of each sample. They share its own amounts of four bands."""
    rng = np.random.default_rng(seed)
    labels = np.repeat(list(samples), list(samples.values()))

    def bands(centres):
        return np.exp(-0.5 * ((AXIS - np.array(centres)[:, None]) / 15) ** 2)

    amounts = rng.normal([0.9, 0.5, 0.3, 0.2], 0.03, (len(labels), 4))
    spectra = 0.05 + amounts @ bands([900, 1000, 1180, 1240])
    spectra += 0.05 * bands([OWN_BANDS[label] for label in labels])
    table = pd.DataFrame(rng.normal(spectra.repeat(2, axis=0), 0.003), columns=CHANNELS)
    names = [f"{seed}-{number}" for number in range(len(labels))]
    return table.assign(sample=np.repeat(names, 2), kind=labels.repeat(2))


def fitted(table):
    return RareClassifier(**LINEAR).fit(table[CHANNELS], table["kind"], groups=table["sample"])


@pytest.fixture(scope="module")
def model():
    return fitted(oils(0, plain=45, cut=15))


@pytest.fixture
def run(model, tmp_path):
    model.save(tmp_path / "model.skops")

    def command(name, table, *flags):
        table.to_csv(tmp_path / "rows.csv", index=False)
        return cli(tmp_path, name, "rows.csv", "--model", "model.skops", *flags)

    return command


def test_known_samples_are_flagged_at_the_stated_rate(model):
    fresh = oils(99, plain=150, cut=150)
    rates = []
    for seed in range(12):
        table = oils(seed, plain=20, cut=10)
        rows = TrainingRows(table, (table["kind"] == "cut").to_numpy(int), np.arange(60) // 2)
        rates.append(np.mean(SpectrumChecks.fit(model.schema_, rows, None).contents(fresh)[0] > 1))
    assert 0.02 < np.mean(rates) < 0.08


def test_an_unknown_spectrum_passes_for_no_class_and_keeps_its_alarm(model, run, tmp_path):
    table = oils(1, plain=10, cut=10, foreign=1)
    table.loc[40:, CHANNELS] += table.loc[38, CHANNELS] - table.loc[0, CHANNELS]
    with pytest.warns(RarefoldWarning, match="only the nearest class.*'40', '41'"):
        nearest = model.predict(table)
    assert nearest[40:].tolist() == ["cut", "cut"]
    scores = model.unknown_scores(table)
    assert run("predict", table, "-o", "out.csv")[0] == 0
    scorer = Scorer(model.model_)
    replies = as_records(scorer.schema, scorer.score(scorer.read(table), Request())[0])
    for answers in (pd.read_csv(tmp_path / "out.csv"), pd.DataFrame(replies)):
        np.testing.assert_allclose(answers["unknown_score"], scores)
        assert answers["prediction"].tolist() == np.where(scores > 1, "unknown", nearest).tolist()
        assert answers["nearest"].tolist() == nearest.tolist()


@pytest.mark.parametrize("known", [{"plain": 20, "cut": 10}, {"plain": 20}, {}])
def test_evaluate_reports_an_unseen_class(model, run, tmp_path, known):
    table = oils(2, foreign=10, **known)
    status, said = run(
        "evaluate", table.rename(columns={"kind": model.schema_.target}), "--out", "e"
    )
    assert status == 0 and "100% of 20 spectra of no known class ('foreign')" in said, said
    metrics = read_json(tmp_path / "e/metrics.json")
    assert ("roc_auc" in metrics) == ("cut" in known)
    if known:
        assert metrics["unknown"]["known_called_unknown"] == model.is_unknown(table[20:]).mean()
    assert "<b>100</b> were called unknown" in (tmp_path / "e/report.html").read_text()


def test_a_samples_reasons_are_the_means_of_its_replicates(model, run):
    table = oils(3, plain=5, cut=2).sample(frac=1, random_state=0)
    status, said = run("predict", table, "--by", "sample", "--explain", "--top", "2")
    assert status == 0, said
    answers = pd.read_csv(io.StringIO(said)).set_index("sample")
    assert sorted(answers.index) == ["3-5", "3-6"]
    for name, reason in answers["reason_1"].items():
        replicates = table[table["sample"] == name]
        first, last = reason.partition(":")[0].split()[1::2]
        assert any(int(first) - 30 < OWN_BANDS[kind] < int(last) + 30 for kind in ("plain", "cut"))
        part = model.explain(replicates).loc[:, first:last].sum(axis=1).mean()
        assert float(reason.split()[-1]) == pytest.approx(part, abs=0.02)
        score = model.unknown_scores(replicates).mean()
        assert answers.loc[name, "unknown_score"] == pytest.approx(score)


@pytest.mark.parametrize(("scale", "unit"), [(1, "transmittance"), (100, "transmittance in %")])
def test_only_the_rows_in_the_other_unit_are_marked_and_it_is_named(model, scale, unit):
    def transmitted(table):
        return table.assign(**scale * 10 ** -table[CHANNELS])

    table = oils(4, plain=6, cut=2)
    mixed = pd.concat([table[:3], transmitted(table[3:])])
    of_light = fitted(transmitted(oils(0, plain=45, cut=15)))
    with pytest.warns(
        BatchWarning, match=f"1 row looks like {unit} given to a model of absorbance"
    ):
        model.predict_proba(mixed[-1:])
    named = [cause.partition(":")[0] if cause else "" for cause in model.doubtful(mixed)]
    assert named == [""] * 3 + [f"{unit} given to a model of absorbance"] * 13
    named = [cause.partition(":")[0] if cause else "" for cause in of_light.doubtful(mixed)]
    assert named == [f"absorbance given to a model of {unit}"] * 3 + [""] * 13


@pytest.mark.parametrize("suffix", ["csv", "xlsx"])
def test_a_model_reads_later_spectra_in_columns_under_their_classes(model, tmp_path, suffix):
    table = oils(5, plain=10, foreign=2)
    head = [["Sample:", *table["sample"]], [f"{model.schema_.target}:", *table["kind"]]]
    sheet = pd.DataFrame([*head, *np.column_stack([AXIS, table[CHANNELS].T])])
    write = sheet.to_csv if suffix == "csv" else sheet.to_excel
    write(tmp_path / f"oils.{suffix}", header=False, index=False)
    model.save(tmp_path / "model.skops")
    status, said = cli(
        tmp_path, "evaluate", f"oils.{suffix}", "--model", "model.skops", "--out", "e"
    )
    assert status == 0, said
    figures = read_json(tmp_path / "e/metrics.json")["unknown"]
    assert (figures["by_class"], figures["known_rows"]) == ({"foreign": 1.0}, 20)


def test_one_samples_replicates_in_columns_keep_their_sample_and_class(model, tmp_path):
    table = oils(5, cut=1)
    head = [["sample", *table["sample"]], ["Wavenumbers", *table["kind"]]]
    sheet = pd.DataFrame([*head, *np.column_stack([AXIS, table[CHANNELS].T])])
    sheet.to_csv(tmp_path / "one.csv", header=False, index=False)
    model.save(tmp_path / "model.skops")
    flags = ("--model", "model.skops", "--by", "sample", "-o", "out.csv")
    status, said = cli(tmp_path, "predict", "one.csv", *flags)
    assert status == 0, said
    assert pd.read_csv(tmp_path / "out.csv")[["sample", "nearest"]].values.tolist() == [
        ["5-0", "cut"]
    ]


def test_a_short_axis_is_named_and_not_taken_for_another_instrument(model):
    short = oils(5, plain=10)[CHANNELS].assign(**dict.fromkeys(CHANNELS[:17], np.nan))
    with pytest.warns(BatchWarning) as said:
        model.predict_proba(short)
    assert "axis lacks 17 channels" in " ".join(str(one.message) for one in said)
