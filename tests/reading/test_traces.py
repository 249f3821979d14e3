"""Only the sample's own trace gets a row, and units are never mixed."""

import numpy as np
import pytest

import spectra_files as files
from rarefold import RareClassifier, RarefoldError, RarefoldWarning, load_model, read_spectra
from rarefold.reading.inputs import read_cells, read_source
from rarefold.schema.channels import bare_numbers
from rarefold.schema.parsing.options import Reading
from rarefold.schema.schema import Schema
from rarefold.schema.source import Roles
from rarefold.tasks.registry import infer_task

AXIS = np.arange(400, 720, 10)
CURVE = (0.5 + 0.3 * np.sin(np.arange(32) / 5)).round(4)
COUNTS = np.random.default_rng(0).poisson(50, 64)


def saved(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


def columns(header, *values):
    rows = (",".join(map(str, row)) for row in zip(AXIS, *values, strict=True))
    return "\n".join([header, *rows]) + "\n"


def values_of(table):
    return table[bare_numbers(table)].to_numpy()


def test_a_dark_and_a_reference_block_are_named_and_can_be_chosen(tmp_path):
    scales = {"DARK SPECTRUM": 1, "PROCESSED SPECTRUM": 2, "Reference": 4}
    blocks = "".join(files.jcamp_block(AXIS, CURVE * k, title) for title, k in scales.items())
    saved(tmp_path / "bad/a.jdx", f"##TITLE=all\n##DATA TYPE=LINK\n##BLOCKS=3\n{blocks}##END=\n")
    with pytest.warns(RarefoldWarning, match="2 traces.*'DARK SPECTRUM', 'Reference'.*data.trace"):
        np.testing.assert_array_equal(values_of(read_spectra(tmp_path)), [2 * CURVE])
    for trace, chosen in (("dark", [1]), ("processed", [2]), (["ref*", "dark"], [1, 4])):
        table = read_spectra(tmp_path, trace=trace)
        np.testing.assert_array_equal(values_of(table), np.outer(chosen, CURVE))
    with pytest.raises(RarefoldError, match=r"a\.jdx has no such trace.*'PROCESSED SPECTRUM'"):
        read_spectra(tmp_path, trace="lamp")


@pytest.mark.parametrize("code", ["Background", "Calibration", "IntrinsicActivity", "Derived"])
def test_only_the_foreground_of_an_n42_file_takes_its_label(tmp_path, code):
    records = (code, COUNTS + 7, "PT60S"), ("Foreground", COUNTS, "PT60S")
    saved(tmp_path / "caesium/a.n42", files.n42_text(*records))
    with pytest.warns(RarefoldWarning, match=f"1 trace.*'{code.lower()[:7]}"):
        np.testing.assert_array_equal(values_of(read_spectra(tmp_path)), [COUNTS])
    assert len(read_spectra(tmp_path, trace="*")) == 2


def test_a_file_of_background_is_a_sample_unless_it_lies_among_another_class(tmp_path):
    for name in ("background/a", "background/b", "quiet/c", "caesium/d", "caesium/e"):
        code = "Foreground" if name[-1] in "bd" else "Background"
        saved(tmp_path / f"{name}.n42", files.n42_text((code, COUNTS, "PT60S")))
    with pytest.warns(RarefoldWarning, match=r"caesium/e\.n42"):
        assert [name[-5] for name in read_spectra(tmp_path)["file"]] == list("abdc")
    assert len(read_spectra(tmp_path / "caesium")) == 2


@pytest.mark.parametrize(
    "header",
    ["nm,Absorbance (AU),Reference Signal,Sample Signal", "nm,I0,I,ratio", "nm,raw,dark,net", ""],
)
@pytest.mark.parametrize("is_in_subfolder", [True, False])
def test_columns_that_do_not_say_which_is_the_sample_need_the_key(
    tmp_path, header, is_in_subfolder
):
    path = tmp_path / ("bad/a.csv" if is_in_subfolder else "a.csv")
    saved(path, columns(header, CURVE, 2 * CURVE, 4 * CURVE))
    if not is_in_subfolder:
        saved(tmp_path / "labels.csv", "file,class\na,bad\n")
    with pytest.raises(RarefoldError, match=r"a\.csv has several traces.*data\.trace"):
        read_spectra(tmp_path)
    table = read_spectra(tmp_path, trace=header.split(",")[1] if header else "column 2")
    np.testing.assert_array_equal(values_of(table), [CURVE])
    assert table["class"].tolist() == ["bad"]


def test_replicates_and_named_samples_need_no_key(tmp_path):
    saved(tmp_path / "one/bad/a.csv", columns("nm,scan 1,scan 2", CURVE, 2 * CURVE))
    assert read_spectra(tmp_path / "one")["spectrum"].tolist() == ["scan 1", "scan 2"]
    path = saved(tmp_path / "two/a.csv", columns("nm,dark roast,light roast", CURVE, 2 * CURVE))
    assert len(read_spectra(path)) == 2
    saved(path, columns("nm,background,caesium,cobalt", CURVE, CURVE, CURVE))
    saved(tmp_path / "two/labels.csv", "name,class\nbackground,no\ncaesium,yes\ncobalt,yes\n")
    assert read_spectra(tmp_path / "two")["class"].tolist() == ["no", "yes", "yes"]


WRITERS = {
    "b.jdx": lambda path: saved(path, files.jcamp_block(AXIS, CURVE, unit="TRANSMITTANCE")),
    "b.csv": lambda path: saved(path, columns("cm-1,%T", CURVE)),
    "b.txt": lambda path: saved(path, columns("x,lot 7\nnm,Transmittance", CURVE)),
    "b.spc": lambda path: files.write_galactic(path, AXIS, [CURVE], unit_code=128),
    "b.0": lambda path: files.write_opus(path, AXIS, None, transmittance=CURVE),
}


@pytest.mark.parametrize("name", WRITERS)
def test_units_are_carried_and_never_mixed(tmp_path, name):
    assert read_spectra(WRITERS[name](tmp_path / name)).attrs == {"signal_unit": "transmittance"}
    saved(tmp_path / "c.jdx", files.jcamp_block(AXIS, CURVE, unit="ARBITRARY UNITS"))
    assert len(read_spectra(tmp_path)) == 2
    for unit, scale in (("ABSORBANCE", 1), ("TRANSMITTANCE", 100)):
        saved(tmp_path / "a.jdx", files.jcamp_block(AXIS, scale * CURVE, unit=unit))
        with pytest.raises(RarefoldError, match=f"{name} is in transmittance, and .*a.jdx is in"):
            read_spectra(tmp_path)


def test_an_opus_file_gives_its_finished_block_or_the_one_that_is_named(tmp_path):
    path = files.write_opus(tmp_path / "a.0", AXIS, CURVE, transmittance=CURVE / 2, reference=AXIS)
    table = read_spectra(path)
    np.testing.assert_allclose(values_of(table), [CURVE], rtol=1e-6)
    assert table["time"][0] == files.STARTED
    chosen = read_spectra(path, trace="transmittance")
    np.testing.assert_allclose(values_of(chosen), [CURVE / 2], rtol=1e-6)


def test_a_model_keeps_its_trace_and_refuses_another_unit(tmp_path):
    noise = np.random.default_rng(0).normal(0, 0.01, (30, 32))
    for number, row in enumerate(noise):
        label = "bad" if number < 10 else "good"
        values = CURVE + row + 0.1 * (label == "bad") * (AXIS > 600)
        saved(tmp_path / f"all/{label}/{number}.csv", columns("nm,lamp,Abs", CURVE + 5, values))
    source = read_source(tmp_path / "all", Reading(trace="abs"), Roles(target="class"))
    later = Schema.from_dict(infer_task(source).schema.to_dict()).parser
    assert len(read_cells(tmp_path / "all/bad", later().reading).rows) == 10
    other = WRITERS["b.jdx"](tmp_path / "b.jdx")
    refusal = "is in transmittance, and the model was trained on absorbance"
    with pytest.raises(RarefoldError, match=refusal):
        read_cells(other, later(trace="*").reading)

    table = read_spectra(tmp_path / "all", trace="abs")
    model = RareClassifier(classifier="logistic_regression").fit(
        table.drop(columns="class"), table["class"]
    )
    model.save(tmp_path / "model")
    assert (load_model(tmp_path / "model").predict(table) == table["class"]).all()
    with pytest.raises(RarefoldError, match=refusal):
        load_model(tmp_path / "model").predict(read_spectra(other))
