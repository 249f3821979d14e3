"""The less common forms of instruments' files are read right, or named."""

from itertools import groupby

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import spectra_files as files
from rarefold import RarefoldError, RarefoldWarning, read_spectra, read_table
from rarefold.reading.inputs import read_cells
from rarefold.reading.instruments import read_jcamp
from rarefold.schema.channels import bare_numbers
from rarefold.schema.parsing.options import Reading

AXIS = np.arange(400, 720, 10)
CURVE = (0.5 + 0.3 * np.sin(np.arange(32) / 5)).round(4)
COUNTS = np.random.default_rng(0).poisson(50, 64)


def channels_of(table):
    names = bare_numbers(table)
    return np.array(names, float), table[names].to_numpy()


def test_peak_tables_have_zeros_between_their_peaks(tmp_path):
    for name, peaks in {"a": {50: 5.5, 53: 100.0}, "b": {55: 0.1, 51: 7.0}}.items():
        text = files.jcamp_block(list(peaks), peaks.values(), table="PEAK TABLE")
        (tmp_path / f"{name}.jdx").write_text(text)
    axis, values = channels_of(read_spectra(tmp_path))
    assert axis.tolist() == [50, 51, 52, 53, 54, 55]
    assert values.tolist() == [[5.5, 0, 0, 100, 0, 0], [0, 7, 0, 0, 0, 0.1]]
    values = channels_of(read_spectra(tmp_path, axis=[53, 52, 51]))[1]
    assert values.tolist() == [[100, 0, 0], [0, 0, 7]]
    (tmp_path / "c.jdx").write_text(files.jcamp_block(AXIS, CURVE))
    with pytest.raises(RarefoldError, match=r"a\.jdx is a table of peaks"):
        read_spectra(tmp_path)


def test_whole_masses_in_text_are_peaks_too(tmp_path):
    files.write_text(tmp_path / "a.csv", AXIS, CURVE, header="m/z,abundance\n")
    axis, values = channels_of(read_spectra(tmp_path))
    assert (len(axis), values.sum()) == (311, pytest.approx(CURVE.sum()))


@pytest.mark.parametrize(
    "changed",
    [
        lambda text: text.replace("##", "  ##"),
        lambda text: text + "\x1a",
        lambda text: "\ufeff" + text.replace("\n", "\r\n"),
        lambda text: text.replace("##NPOINTS", "##RESOLUTION=4\n cm-1\n##N Points"),
    ],
)
def test_jcamp_blocks_without_a_link_are_a_row_each_however_they_are_typed(tmp_path, changed):
    text = "".join(files.jcamp_block(AXIS, k * CURVE, f"s{k}") for k in (1, 2, 4))
    (tmp_path / "a.jdx").write_bytes(changed(text).encode())
    values = channels_of(read_spectra(tmp_path / "a.jdx"))[1]
    np.testing.assert_array_equal(values, np.outer([1, 2, 4], CURVE))


def squeezed(number, positive, negative):
    first, *rest = str(abs(number))
    return (negative if number < 0 else positive)[int(first)] + "".join(rest)


def compressed_row(values, as_differences):
    """Return a row in the standard's SQZ, DIF and DUP forms. The first value is always whole."""
    words = [
        squeezed(value - before, "%JKLMNOPQR", "%jklmnopqr")
        if is_difference
        else squeezed(value, "@ABCDEFGHI", "@abcdefghi")
        for before, value, is_difference in zip(
            [0, *values], values, [False, *as_differences], strict=False
        )
    ]
    runs = [(word, len(list(run))) for word, run in groupby(words)]
    return "1" + "".join(word + squeezed(n, " STUVWXYZs", "") * (n > 1) for word, n in runs)


@settings(max_examples=40)
@given(st.lists(st.tuples(st.integers(-120, 120), st.integers(1, 13), st.booleans()), min_size=1))
def test_compressed_jcamp_gives_back_its_values(tmp_path_factory, runs):
    first = [0, *(value for value, count, _ in runs for _ in range(count)), 9]
    as_differences = [*(flag for _, count, flag in runs for _ in range(count)), True]
    second = [9, 9, 11, 13, 15]
    header = f"##TITLE=t\n##FIRSTX=1\n##LASTX=2\n##YFACTOR=2\n##NPOINTS={len(first) + 4}\n"
    rows = [compressed_row(first, as_differences), compressed_row(second, [False, *[True] * 3])]
    path = tmp_path_factory.mktemp("jcamp") / "a.dx"
    path.write_text(header + "\n".join(["##XYDATA=(X++(Y..Y))", *rows, "1A5", "##END="]))
    assert (read_jcamp(path)[0].values / 2).tolist() == first + second[1:]
    path.write_text(path.read_text().replace("\n1A5", "\n1A6"))
    with pytest.raises(RarefoldError, match="check values"):
        read_spectra(path)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.dx", b"##TITLE=t\n##NTUPLES=NMR SPECTRUM\n##END=\n", "NTUPLES.*unsupported variant"),
        ("a.spc", b"\0\x4d" + bytes(300), "old form.*unsupported variant"),
        ("a.spa", b"Spectral Data File\r\n" + bytes(300), "unsupported format Thermo OMNIC"),
        ("a.wdf", b"WDF1" + bytes(300), "unsupported format Renishaw"),
    ],
)
def test_a_form_that_is_not_read_is_named(tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content)
    for path in (tmp_path, tmp_path / name):
        with pytest.raises(RarefoldError, match=message):
            read_spectra(path)
    with pytest.raises(RarefoldError, match=f"{message}|read_spectra"):
        read_table(tmp_path / name)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be"])
@pytest.mark.parametrize("name", ["a.n42", "a.xml"])
def test_n42_in_any_encoding_keeps_its_counts_and_a_live_time_of_days(tmp_path, name, encoding):
    (tmp_path / name).write_text(files.n42_text(("Foreground", COUNTS, "P1DT2H")), encoding)
    table = read_spectra(tmp_path)
    np.testing.assert_array_equal(channels_of(table)[1], [COUNTS])
    assert table["live_time"][0] == 93_600


def test_radiacode_xml_is_read_and_other_xml_is_not(tmp_path):
    points = "".join(f"<DataPoint>{count}</DataPoint>\n" for count in np.tile(COUNTS, 16))
    (tmp_path / "a.xml").write_text(
        '<?xml version="1.0"?>\n<ResultDataFile><FormatVersion>120920</FormatVersion>'
        "<ResultDataList><ResultData><DeviceConfigReference><Name>RadiaCode-102</Name>"
        "</DeviceConfigReference><EnergySpectrum><NumberOfChannels>1024</NumberOfChannels>"
        "<EnergyCalibration><PolynomialOrder>2</PolynomialOrder><Coefficients>"
        + "".join(f"<Coefficient>{value}</Coefficient>" for value in (0, 2.5, 0))
        + "</Coefficients></EnergyCalibration><MeasurementTime>60</MeasurementTime>"
        f"<Spectrum>{points}</Spectrum></EnergySpectrum></ResultData></ResultDataList>"
        "</ResultDataFile>"
    )
    (tmp_path / "settings.xml").write_text("<settings><gain>2</gain></settings>")
    with pytest.warns(RarefoldWarning, match=r"'settings\.xml'"):
        axis, values = channels_of(read_spectra(tmp_path))
    np.testing.assert_array_equal(values, [np.tile(COUNTS, 16)])
    np.testing.assert_allclose(axis, 2.5 * np.arange(1_024))


@pytest.mark.parametrize(
    ("calibration", "step"), [("", 1), ("<<CALIBRATION>>\nLABEL - keV\n10 0.2\n50 1\n", 0.02)]
)
def test_an_amptek_file_takes_its_axis_from_its_calibration_points(tmp_path, calibration, step):
    text = "<<PMCA SPECTRUM>>\nGAIN - 3\nLIVE_TIME - 58.5\nSTART_TIME - 03/05/2024 14:30:00\n"
    text += f"{calibration}<<DATA>>\n" + "".join(f"{count}\n" for count in COUNTS)
    (tmp_path / "a.mca").write_text(text + "<<END>>\n", newline="\r\n")
    table = read_spectra(tmp_path)
    np.testing.assert_allclose(channels_of(table)[0], step * np.arange(64))
    np.testing.assert_array_equal(channels_of(table)[1], [COUNTS])
    assert (table["live_time"][0], table["time"][0]) == (58.5, files.STARTED)
    (tmp_path / "a.mca").write_text(text)
    with pytest.raises(RarefoldError, match="cut off"):
        read_spectra(tmp_path)


def test_a_lone_spectrum_that_is_refused_as_a_table_gets_the_right_key(tmp_path):
    path = files.write_text(tmp_path / "a.txt", AXIS + 0.5, CURVE, "\t", "#Wave\t\t#Intensity\n")
    with pytest.raises(RarefoldError, match=r"data\.spectra_in_columns"):
        read_cells(path, Reading())
    assert len(read_cells(path, Reading(spectra_in_columns=True)).rows) == 1
