import sys

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import spectra_files as files
from rarefold import RarefoldError, RarefoldWarning, read_spectra, read_table
from rarefold.schema.channels import bare_numbers, regridded

COUNTS = np.random.default_rng(0).poisson(400 * np.exp(-np.arange(256) / 40))
AXIS, VALUES = np.arange(1_000.0, 800, -2.5), (np.sin(np.arange(80) / 9) + 2).round(4)
WRITERS = {
    "a.jdx": lambda path: files.write_jcamp(path, AXIS, VALUES),
    "b.SPC": lambda path: files.write_galactic(path, AXIS, [VALUES]),
    "c.0": lambda path: files.write_opus(path, AXIS, VALUES),
    "d.dpt": lambda path: files.write_text(path, AXIS, VALUES, "\t"),
    "e.csv": lambda path: files.write_text(path, AXIS, VALUES, ",", "wavenumber,absorbance\n"),
    "f.csv": lambda path: files.write_text(path, AXIS, VALUES, ";", "Run 7\n\nx;y\n", ","),
    "g.txt": lambda path: files.write_text(path, AXIS, VALUES, "   ", "# 80 points\n"),
    "i.txt": lambda path: files.write_text(path, AXIS, VALUES, " ", "80\n", ","),
    "h.csv": lambda path: files.write_text(path, AXIS, VALUES, ", "),
}


def channels_of(table):
    names = bare_numbers(table)
    return np.array(names, float), table[names].to_numpy()


@pytest.mark.parametrize(("name", "kind"), files.GAMMA_FORMATS.items())
def test_a_gamma_file_keeps_its_counts_axis_and_times(tmp_path, name, kind):
    table = read_spectra(files.write_gamma(tmp_path / name, COUNTS, kind=kind))
    axis, values = channels_of(table)
    # A Chn file's outermost channels may hold times, so the library gives 0 for them.
    counted = slice(2, -2) if kind == "Chn" else slice(None)
    np.testing.assert_array_equal(values[0, counted], COUNTS[counted])
    np.testing.assert_allclose(axis, 3 * np.arange(256))
    assert table["file"][0] == name
    # The library's CNF writer is some seconds out.
    assert abs(table["time"][0] - files.STARTED).total_seconds() <= (10 if kind == "Cnf" else 0)
    assert table["live_time"][0] == pytest.approx(58)


@pytest.mark.parametrize("name", WRITERS)
def test_other_formats_keep_their_values_and_axis(tmp_path, name):
    axis, values = channels_of(read_spectra(WRITERS[name](tmp_path / name)))
    np.testing.assert_allclose(axis, AXIS)
    np.testing.assert_allclose(values, [VALUES], rtol=1e-6)


@pytest.mark.parametrize("name", [*files.GAMMA_FORMATS, "a.jdx", "b.SPC", "c.0"])
def test_a_damaged_file_is_named(tmp_path, name):
    path, kind = tmp_path / name, files.GAMMA_FORMATS.get(name)
    files.write_gamma(path, COUNTS, kind=kind) if kind else WRITERS[name](path)
    whole = path.read_bytes()
    for content in (whole[: len(whole) // 2], b"", b"not a spectrum\n" * 99):
        path.write_bytes(content)
        with pytest.raises(RarefoldError, match=f"{name} is cut off, damaged"):
            read_spectra(tmp_path)


def test_a_spoiled_outer_row_is_no_note_and_a_row_of_units_is_no_header(tmp_path):
    path, rows = (
        tmp_path / "s.csv",
        [f"{x},{v:.3f},{v + 1:.3f}" for x, v in zip(AXIS, VALUES, strict=True)],
    )
    path.write_text("\n".join(["x,a,b", "nm,AU,%", *rows, "Mean,1,2"]))
    table = read_spectra(path)
    assert (table["spectrum"].tolist(), len(bare_numbers(table))) == (["a", "b"], len(AXIS))
    for lines in (["about 990,1,2", *rows], [*rows, "#DIV/0!,1,2"], ["NaN,1,2", *rows]):
        path.write_text("\n".join(["x,a,b", *lines]))
        with pytest.raises(RarefoldError, match=r"about 990|holds no spectrum"):
            read_spectra(path)


def test_a_word_or_a_short_row_in_text_is_named(tmp_path):
    lines = WRITERS["d.dpt"](path := tmp_path / "d.dpt").read_text().splitlines()
    for line, message in (("900\tlow", "'low' in row 41"), ("900", "Row 41.*1 cells")):
        path.write_text("\n".join([*lines[:40], line, *lines[41:]]))
        with pytest.raises(RarefoldError, match=message):
            read_spectra(path)


@pytest.mark.parametrize("suffix", ["csv", "xlsx", "parquet"])
@pytest.mark.parametrize("count", [3, 30])
def test_a_table_may_have_its_spectra_in_columns_or_in_rows(tmp_path, suffix, count):
    rows = np.outer(np.arange(1, count + 1), VALUES).round(4)
    names = [f"s{number}" for number in range(count)]
    in_rows = pd.DataFrame(rows, columns=AXIS.astype(str)).assign(sample=names)
    in_columns = pd.DataFrame({"nm": AXIS, **dict(zip(names, rows, strict=True))})
    for table, name_column in ((in_rows, "sample"), (in_columns, "spectrum")):
        write = getattr(table, {"xlsx": "to_excel"}.get(suffix, f"to_{suffix}"))
        write(path := tmp_path / f"a.{suffix}", index=False)
        np.testing.assert_allclose(channels_of(read := read_spectra(path))[1], rows)
        assert read[name_column].tolist() == names


def test_labels_come_from_folders_or_from_a_sheet(tmp_path):
    for name in ("good/one.csv", "good/deeper/two.csv", "bad/three.csv"):
        files.write_text(tmp_path / name, AXIS, VALUES)
    (tmp_path / "README.txt").write_text("Three spectra.")
    (tmp_path / "photo.png").touch()
    with pytest.warns(RarefoldWarning, match="1 file.*'photo.png'"):
        assert read_spectra(tmp_path)["class"].tolist() == ["bad", "good", "good"]
    (tmp_path / "photo.png").unlink()
    (tmp_path / "labels.csv").write_text(
        "Name;Verdict;kg\nONE;a;1,5\nbad\\three.csv;b;2\nlost;a;3\n"
    )
    with pytest.warns(RarefoldWarning, match="1 spectrum that could not be found: 'lost'"):
        table = read_spectra(tmp_path)
    assert table.columns[:3].tolist() == ["file", "Verdict", "kg"]
    assert table[["Verdict", "kg"]].astype(object).fillna("-").to_numpy().tolist() == [
        ["b", 2],
        ["-", "-"],
        ["a", 1.5],
    ]


def test_counts_on_another_axis_are_shared_out_and_conserved(tmp_path):
    for name in ("a.n42", "b.n42"):
        files.write_gamma(tmp_path / name, COUNTS[:128] + 9, kev_per_channel=6.0)
    files.write_gamma(tmp_path / "c.n42", COUNTS, kev_per_channel=3.0)
    files.write_gamma(tmp_path / "d.n42", COUNTS, kev_per_channel=2.9)
    axis, values = channels_of(read_spectra(tmp_path))
    np.testing.assert_array_equal(axis, 6 * np.arange(128))
    np.testing.assert_array_equal(values[2], COUNTS.reshape(128, 2).sum(axis=1))
    assert (np.nansum(values[3]), np.isnan(values[3]).sum()) == (COUNTS.sum(), 4)


@given(st.floats(0.5, 3), st.floats(0, 5))
def test_rebinning_conserves_counts_and_keeps_a_peak_in_its_place(step, start):
    axis, peak = np.arange(200) * 1.5 + 0.1, np.where(np.arange(200) == 120, 1_000.0, 0)
    target = np.arange(-start, 301, step) + 0.05
    moved = regridded(np.array([COUNTS[:200], peak]), axis, target, True, "it")
    assert np.nansum(moved, axis=1).tolist() == [COUNTS[:200].sum(), 1_000]
    assert np.nansum(moved[1] * (target + step / 2)) / 1_000 == pytest.approx(180.85, abs=step)


def test_other_values_are_interpolated_whichever_way_the_axis_runs(tmp_path):
    files.write_text(tmp_path / "a.csv", AXIS, 3 * AXIS)
    files.write_text(tmp_path / "b.csv", other := np.arange(799.5, 1_002, 1.5), 3 * other)
    np.testing.assert_allclose(channels_of(read_spectra(tmp_path))[1], [3 * AXIS] * 2)
    files.write_text(tmp_path / "c.csv", 1e7 / AXIS, VALUES)
    with pytest.raises(RarefoldError, match=r"c\.csv.*covers too little.*same unit"):
        read_spectra(tmp_path)


def test_no_calibration_is_made_up(tmp_path):
    table = read_spectra(files.write_uncalibrated(tmp_path / "b.spe", COUNTS))
    np.testing.assert_array_equal(channels_of(table)[0], np.arange(256))
    files.write_gamma(tmp_path / "a.n42", COUNTS)
    with pytest.raises(RarefoldError, match=r"b\.spe has 256 channels without a calibration"):
        read_spectra(tmp_path)


def test_a_missing_library_or_the_wrong_reader_names_the_remedy(tmp_path, monkeypatch):
    path = WRITERS["a.jdx"](tmp_path / "a.jdx")
    with pytest.raises(RarefoldError, match="read_spectra"):
        read_table(path)
    monkeypatch.setitem(sys.modules, "jcamp", None)
    with pytest.raises(RarefoldError, match="`spectra` extra"):
        read_spectra(path)
