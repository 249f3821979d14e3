"""Dates, identifiers and other values that a format stores in a type of its own."""

import gzip
import uuid
from datetime import date, datetime
from decimal import Decimal

import pandas as pd
import pyarrow as pa
import pyreadstat
import pytest
from pandas.testing import assert_frame_equal
from pyarrow import parquet

from rarefold import RarefoldError, RarefoldWarning, read_table
from rarefold.parameters.params import Params
from rarefold.reading.inputs import read_source
from rarefold.schema.infer import infer_columns
from rarefold.schema.parsing.options import Reading
from rarefold.schema.source import Roles, frame_source


@pytest.mark.parametrize(
    ("suffix", "form", "number", "expected"),
    [
        ("dta", "%tm", 770, "2024-03-01"),
        ("dta", "%tq", -1, "1959-10-01"),
        ("dta", "%thCCYY", 129, "2024-07-01"),
        ("dta", "%tw", 64 * 52 + 2, "2024-01-15"),
        ("dta", "%tdDD/NN/CCYY", 23_440, "2024-03-05"),
        ("dta", "%tcCCYY.NN.DD_HH:MM", 90_000_000, "1960-01-02 01:00"),
        ("sav", "MOYR8", 86_400 * (date(2024, 3, 1) - date(1582, 10, 14)).days, "2024-03-01"),
        ("xpt", "MONYY7", 23_436, "2024-03-01"),
    ],
)
def test_a_format_of_dates_gives_dates(tmp_path, suffix, form, number, expected):
    write = getattr(pyreadstat, f"write_{suffix.replace('xpt', 'xport')}")
    table = pd.DataFrame({"day": [number, None], "n": [770, 2]}, dtype=float)
    write(table, tmp_path / f"a.{suffix}", variable_format={"day": form})
    table = read_table(tmp_path / f"a.{suffix}")
    assert table["day"].tolist() == [pd.Timestamp(expected), pd.NaT]
    assert table["n"].tolist() == [770, 2]


def test_spss_times_past_a_day_are_durations(tmp_path):
    table = pd.DataFrame({"stay": [3_600.0, 93_600, None], "clock": [3_600.0, 7_200, 60]})
    formats = {"stay": "TIME11", "clock": "TIME8"}
    pyreadstat.write_sav(table, tmp_path / "a.sav", variable_format=formats)
    table = read_table(tmp_path / "a.sav")
    assert table["stay"].tolist() == [pd.Timedelta(hours=1), pd.Timedelta(hours=26), pd.NaT]
    assert table["clock"][0].startswith("01:00:00")


def test_parquet_keeps_far_dates_long_identifiers_and_uuids(tmp_path):
    ids = [10**19 + 1, 10**19 + 2]
    keys = [uuid.UUID(int=2**127 + 1), uuid.UUID(int=2**127 + 2)]
    columns = {
        "end": pa.array([datetime(9999, 12, 31), datetime(2024, 3, 5)]),
        "id": pa.array(map(Decimal, ids), pa.decimal128(20, 0)),
        "wide_id": pa.array(map(Decimal, ids), pa.decimal128(38, 10)),
        "count": pa.array(map(Decimal, [3, 4]), pa.decimal128(38, 0)),
        "key": pa.array([key.bytes for key in keys], pa.uuid()),
    }
    path = tmp_path / "a.parquet"
    parquet.write_table(pa.table(columns), path, use_deprecated_int96_timestamps=True)
    with pytest.warns(RarefoldWarning, match="placeholder"):
        assert read_table(path).to_dict("list") == {
            "end": [pd.NaT, datetime(2024, 3, 5)],
            "id": list(map(str, ids)),
            "wide_id": list(map(str, ids)),
            "count": [3, 4],
            "key": list(map(str, keys)),
        }
    assert read_table(path, not_missing="9999-12-31")["end"][0] == datetime(9999, 12, 31)


def test_a_column_of_lists_is_refused_unless_it_is_dropped(tmp_path):
    table = pd.DataFrame({"tags": [[1], [2, 3]], "n": [1, 2]})
    table.to_parquet(tmp_path / "a.parquet")
    table.to_json(tmp_path / "a.jsonl", orient="records", lines=True)
    for path in tmp_path.iterdir():
        with pytest.raises(RarefoldError, match=r"'tags'.*lists.*data\.drop"):
            read_table(path)
        assert read_source(path, Reading(), Roles(drop=["tags"])).table["n"].tolist() == [1, 2]


def test_a_delta_table_is_refused(tmp_path):
    pd.DataFrame({"n": [1]}).to_parquet(tmp_path / "part-0.parquet")
    (tmp_path / "_delta_log").mkdir()
    with pytest.raises(RarefoldError, match="Delta Lake"):
        read_table(tmp_path)


@pytest.mark.parametrize(
    ("cell", "day"),
    [
        ("9999-12-31", "9999-12-31"),
        ("9999-12-31 23:59:59.9999999", "9999-12-31"),
        ("31.12.9999", "9999-12-31"),
        ("0001-01-01T00:00:00.0000000", "0001-01-01"),
        ("1900-01-01", "1900-01-01"),
        ("2099-12-31", "2099-12-31"),
    ],
)
def test_a_placeholder_date_is_missing_or_asked_about(read, cell, day):
    content = f"closed,n\n2021-01-01,1\n{cell},2\n2022-03-04,3\n"
    expected = [False, True, False]
    if day[:4] in ("9999", "0001"):
        with pytest.warns(RarefoldWarning, match=f"{day} is read as missing"):
            assert read(content)["closed"].isna().tolist() == expected
    else:
        with pytest.raises(RarefoldError, match=f"'closed' has '{day}'"):
            read(content)
    assert read(content, missing=day)["closed"].isna().tolist() == expected
    frame = read(content, not_missing=f"closed={day}")
    assert frame["closed"].notna().all()
    schema = infer_columns(frame_source(frame, Reading(missing=day), Roles()))
    assert schema.conform(frame)["closed"].isna().tolist() == expected


def test_a_date_that_cannot_be_read_offers_the_key_which_takes_a_yaml_date(read):
    with pytest.raises(RarefoldError, match=r"'0000-00-00' in row 3.*data\.missing"):
        read("closed,n\n2021-01-05,1\n0000-00-00,2\n2022-03-04,3\n")
    assert Params().changed({"data.missing": [date(9999, 12, 31)]}).data.missing == ["9999-12-31"]


@pytest.mark.parametrize("cells", [["13.01.68", "14.01.69"], ["13-Jan-60", "14-Jan-99"]])
def test_two_digit_years_that_wrap_around_are_asked_about(read, cells):
    content = "born,n\n" + "".join(f"{cell},1\n" for cell in cells)
    with pytest.raises(RarefoldError, match="'born' has years of two digits"):
        read(content)
    years = read(content, latest_year="born=2025")["born"].dt.year
    assert years.tolist() == [1900 + int(cell[-2:]) for cell in cells]


@pytest.mark.parametrize("row", [",-,-", "----,----,---", "[-],,[-]"])
def test_a_row_of_dashes_under_the_header_is_no_row(read, row):
    rows = "p1,7.5,4\np2,2.5,6\np3,-,-\np4,1.5,3\n"
    assert_frame_equal(read(f"part,mass,n\n{row}\n{rows}"), read(f"part,mass,n\n{rows}"))


def test_json_lines_are_read_like_the_same_table_as_text(read):
    lines = (
        '{"id": 10000000000000000001, "mass": 1.234, "day": "2024-03-05", "ok": true}\n\n'
        '{"mass": 2, "id": 10000000000000000002, "ok": false, "day": null, "note": "é"}\n'
    )
    text = "id,mass,day,ok,note\n10000000000000000001,1.234,2024-03-05,true,\n"
    expected = read(text + "10000000000000000002,2,,false,é\n")
    assert_frame_equal(read(lines, "a.json"), expected)
    assert_frame_equal(read(gzip.compress(lines.encode()), "a.jsonl.gz"), expected)
    with pytest.raises(RarefoldError, match=r"Row 3 .* cut off"):
        read(lines[:-9], "a.jsonl")


def test_a_workbook_and_text_are_told_apart_by_their_content(read, tmp_path):
    table = pd.DataFrame({"part": ["a", "b"], "mass": [1.5, 2.5]})
    table.to_excel(tmp_path / "a.xlsx", index=False)
    for name in ("b.xls", "b.csv"):
        assert_frame_equal(read((tmp_path / "a.xlsx").read_bytes(), name), table)
    assert_frame_equal(read(table.to_csv(sep="\t", index=False).encode("utf-16"), "c.xls"), table)
