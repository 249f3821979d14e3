import bz2
import gzip
import zipfile
from contextlib import nullcontext

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pandas.testing import assert_frame_equal

from rarefold import RarefoldError, RarefoldWarning, read_table
from rarefold.reading import delimited, unpacking
from rarefold.schema.parsing import options

CLEAN = (
    "when,dose,count,town,label\n"
    "2024-01-13,1234.5,3,Zürich,ill\n"
    "2024-02-01,,4,Besançon,well\n"
    "2024-03-25,-0.25,5,,well\n"
    "2024-12-02,7.5,6,Zürich,well\n"
)
EXPECTED = pd.DataFrame(
    {
        "when": pd.to_datetime(["2024-01-13", "2024-02-01", "2024-03-25", "2024-12-02"]).as_unit(
            "us"
        ),
        "dose": [1234.5, np.nan, -0.25, 7.5],
        "count": [3, 4, 5, 6],
        "town": ["Zürich", "Besançon", None, "Zürich"],
        "label": ["ill", "well", "well", "well"],
    }
)


def dated(spelling):
    text = CLEAN
    for day in EXPECTED["when"]:
        text = text.replace(f"{day:%Y-%m-%d}", f'"{day:{spelling}}"')
    return text


GERMAN = CLEAN.replace(",", ";").replace(".", ",")
SAVED = {
    "clean": CLEAN,
    "decimal commas": GERMAN,
    "thousands with points": GERMAN.replace("1234", "1.234"),
    "thousands with commas": CLEAN.replace("1234.5", '"1,234.5"'),
    "thousands with spaces": GERMAN.replace("1234", "1\u00a0234"),
    "tabs": CLEAN.replace(",", "\t"),
    "pipes": CLEAN.replace(",", "|"),
    "sep line": "sep=;\n" + GERMAN,
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.replace(",", "\t").encode("utf-16"),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "no last newline": CLEAN.strip(),
    "title": "Ward report, March\nExported 2024-12-03\n\n" + CLEAN,
    "padded title": "Ward report,,,,\n,,,,\n" + CLEAN,
    "empty rows": "\n" + CLEAN.replace("ill\n", "ill\n\n,,,,\n  \n") + ",,,,\n\n",
    "trailing columns": CLEAN.replace("\n", ",,\n"),
    "some trailing columns": CLEAN.replace("well\n", "well,\n"),
    "spaces": CLEAN.replace(",", " , "),
    "space before a quote": CLEAN.replace(",Besançon", ', "Besançon"'),
    "label case": CLEAN.replace("5,,well", "5,, WELL "),
    "accents as macOS stores them": CLEAN.replace("6,Zürich", "6,Zu\u0308rich"),
    "minus sign": CLEAN.replace("-0.25", "−0.25"),
    **{
        f"gap {gap}": CLEAN.replace(",,", f",{gap},")
        for gap in ("?", "NaN", "N/A", "#N/A", "NA", "null")
    },
    **{
        f"date {spelling}": dated(spelling)
        for spelling in (
            "%d/%m/%Y",
            "%m/%d/%Y",
            "%d.%m.%y",
            "%Y/%m/%d",
            "%d-%b-%Y",
            "%B %d, %Y",
            "%Y-%m-%dT%H:%M:%SZ",
            "%m/%d/%Y %I:%M %p",
        )
    },
}


@pytest.mark.parametrize("way", SAVED)
def test_a_file_as_people_save_it_reads_like_the_clean_one(read, way):
    assert_frame_equal(read(SAVED[way]), EXPECTED)


def test_every_format_gives_the_same_table(read, tmp_path):
    assert_frame_equal(read(gzip.compress(CLEAN.encode()), "a.csv.gz"), EXPECTED)
    assert_frame_equal(read(bz2.compress(GERMAN.encode()), "A [1].CSV.BZ2"), EXPECTED)
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.writestr("a.csv", CLEAN)
    EXPECTED.to_excel(tmp_path / "a.xlsx", index=False, startrow=2, startcol=1)
    EXPECTED.astype({"town": "category", "count": "Int8"}).set_axis([9, 8, 7, 1]).to_parquet(
        tmp_path / "a.parquet"
    )
    for name in ("a.zip", "a.xlsx", "a.parquet"):
        assert_frame_equal(read_table(tmp_path / name), EXPECTED)
    kinds = {
        "when": 'date "yyyy-MM-dd"',
        "dose": "numeric",
        "count": "integer",
        "town": "string",
        "label": "{ill,well}",
    }
    header = "".join(f"@attribute {name} {kind}\n" for name, kind in kinds.items())
    rows = CLEAN.split("\n", 1)[1].replace(",,", ",?,")
    assert_frame_equal(read(f"% a note\n@relation r\n{header}@data\n{rows}", "a.arff"), EXPECTED)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("\n \n,,\n", "is empty"),
        ("a,b\n", "no rows"),
        ("a,b,a\n1,2,3\n", "repeated names: 'a'"),
        ("t,T\n1,2\n", "data.keep_case"),
        ("a,b\n1,2\na,b\n3,4\n", "repeated in row 3"),
        ("5.1,3.5,4.2\n4.9,3.0,1.4\n", "Add a header"),
        ('a,b\n"1,234",x\n"5,678",y\n', "'1,234' in row 2.*data.decimal"),
        ("a;b\n1.234;x\n5.678;y\n", "'1.234' in row 2.*data.decimal"),
        ("d,b\n03/04/2024,1\n05/06/2024,2\n", "'03/04/2024' in row 2.*data.dayfirst"),
        ("d,b\n13/04/2024,1\n14/04/2024,1\n04/15/2024,2\n", "'04/15/2024' in row 4.*not a date"),
        ("Title\n\na,b\n1.5,2\n2.5,3\n\nbroken,4\n4.5,5\n", "'a'.*'broken' in row 7"),
        ("a,b,c\n1,2,3\n4,5,6\n7,8", "Row 4 .* 2 cells.*cut off"),
        ("a,b\n1,2\n3,4\n5,6,7\n8,9\n1,1\n2,2\n", "Row 4 .* 3 cells"),
        ('a,b\n1,x\n2,"y\n3,z\n4,w\n', "Row 3 .* quote"),
        (b"\x00\x01\x02\x00" * 9 + b"\x00", "not text"),
    ],
)
def test_a_bad_file_gets_a_message_with_the_cause(read, content, message):
    with pytest.raises(RarefoldError, match=message):
        read(content)


@pytest.mark.parametrize("name", ["a.csv.gz", "a.parquet", "a.xlsx"])
def test_a_truncated_file_is_refused(read, tmp_path, name):
    write = {"gz": EXPECTED.to_csv, "parquet": EXPECTED.to_parquet, "xlsx": EXPECTED.to_excel}
    write[name.rsplit(".", 1)[1]](tmp_path / name)
    with pytest.raises(RarefoldError, match="cut off"):
        read((tmp_path / name).read_bytes()[:-30], name)


def test_settings_settle_what_is_ambiguous(read):
    assert read('a,b\n"1,234",x\n', decimal=".")["a"][0] == 1234
    assert read('a,b\n"1,234",x\n', decimal=",")["a"][0] == 1.234
    assert read("d,b\n03/04/2024,1\n", dayfirst=True)["d"][0].month == 4
    assert read("d,b\n03/04/2024,1\n", dayfirst=False)["d"][0].month == 3
    assert read("a,b\n1,x\nnot taken,y\n3,z\n", missing=["Not taken"])["a"].isna().tolist() == [
        False,
        True,
        False,
    ]
    assert read("a,b\n01,1\n2,2\n", categorical=["A"])["a"].tolist() == ["01", "2"]
    assert read("a,b\nx,1\nX,2\n", keep_case=True)["a"].tolist() == ["x", "X"]
    assert read("a,b\nŁódź,1\n".encode("cp1250"), encoding="cp1250")["a"][0] == "Łódź"


def test_another_column_settles_a_separator(read):
    assert read("a;b\n1.234;2,5\n")["a"][0] == 1234
    assert read("a;b\n1,234;2,5\n")["a"][0] == 1.234
    assert read('a,b\n"1,234",2.5\n')["a"][0] == 1234
    assert read("a,b\n1.234,2\n")["a"][0] == 1.234


def test_sentinels_are_per_column_and_zero_is_a_value(read):
    table = read("a;b;c\n-200,0;-200;0\n1,5;-999;2\n", sentinels={"A": [-200], "*": -999})
    assert table.isna().to_numpy().tolist() == [[True, False, False], [False, True, False]]
    with pytest.raises(RarefoldError, match="Did you mean 'dose'"):
        read(CLEAN, sentinels={"doze": 0})


def test_codes_with_a_word_among_them_are_categories(read):
    assert read("a,b\n" + "1,1\n2,1\n3+,1\n" * 4)["a"][:3].tolist() == ["1", "2", "3+"]


def test_a_workbook_with_two_tables_asks_which(tmp_path):
    with pd.ExcelWriter(tmp_path / "a.xlsx") as book:
        for name in ("May", "June"):
            EXPECTED.assign(dose=1.234 if name == "June" else 0).to_excel(
                book, sheet_name=name, index=False
            )
    with pytest.raises(RarefoldError, match=r"data\.sheet"):
        read_table(tmp_path / "a.xlsx")
    assert read_table(tmp_path / "a.xlsx", sheet="june")["dose"][0] == 1.234


def test_row_numbers_and_quoted_lines_survive_the_edges_of_blocks(read, monkeypatch):
    monkeypatch.setattr(delimited, "BLOCK", 64)
    rows = "".join(f'{number}.5,"two\nlines"\n' for number in range(100))
    assert read("a,b\n" + rows)["a"].tolist() == [number + 0.5 for number in range(100)]
    with pytest.raises(RarefoldError, match="row 202"):
        read("a,b\n" + rows + "oops,x\n")


@pytest.mark.parametrize(
    ("limit", "value", "name", "message"),
    [
        ("MAX_ROWS", 100, "a.csv", "100 rows"),
        ("MAX_COLUMNS", 1, "a.csv", "1 columns"),
        ("MAX_BYTES", 9_000, "a.csv.gz", "9,000 bytes"),
        ("PACKING_CHECKED_FROM", 1_000, "a.csv.gz", "500 times"),
    ],
)
def test_input_past_a_limit_is_refused(read, monkeypatch, limit, value, name, message):
    content = b"a,b\n" + b"1,2\n" * 100_000
    content = gzip.compress(content) if name.endswith("gz") else content
    assert len(read(content, name)) == 100_000
    monkeypatch.setattr(options, limit, value)
    with pytest.raises(RarefoldError, match=message):
        read(content, name)


WORDS = st.sampled_from(["é", 'say "hi"', "a;b", "c,d", "$x", "=sum(a1)", "plain", None])


@given(
    rows=st.lists(
        st.tuples(st.floats(-1e9, 1e9) | st.none(), st.integers(-999, 999), WORDS), max_size=20
    ),
    style=st.sampled_from([(",", "."), (";", ","), ("\t", "."), ("\t", ","), (",", ",")]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
)
def test_any_table_survives_being_saved(tmp_path, rows, style, encoding):
    table = pd.DataFrame([(0.5, 1, "first"), *rows], columns=["x 1", "n's", 't"é$']).astype(
        {"x 1": float}
    )
    table.to_csv(tmp_path / "a.csv", index=False, sep=style[0], decimal=style[1], encoding=encoding)
    assert_frame_equal(read_table(tmp_path / "a.csv"), table, check_exact=True)


@pytest.mark.parametrize("word", ["缠剿景跨" * 5, "Нига Доберу", "Taë", "뛰꽂읔 겁맥"])
def test_valid_utf_8_is_never_taken_for_windows_1252(read, word):
    others = "".join(f"PORTLAND INTL (OR),Small,{number}\n" for number in range(40))
    assert read(f"airport,size,speed\n{word},Small,1\n{others}")["airport"].iloc[0] == word


def test_infinity_in_the_first_row_is_no_unit(read):
    assert read("name,cost\na,inf\nb,1.5\nc,2\nd,3\n")["cost"].tolist() == [float("inf"), 1.5, 2, 3]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "cp1252"])
@pytest.mark.parametrize("sample", range(40, 48))
def test_the_sample_for_the_encoding_may_end_anywhere(read, monkeypatch, encoding, sample):
    monkeypatch.setattr(unpacking, "ENCODING_SAMPLE_BYTES", sample)
    content = "n,drink\n" + "1,café\n22,thé\n" * 9
    with pytest.warns(RarefoldWarning) if encoding == "cp1252" else nullcontext():
        assert read(content.encode(encoding))["drink"].tolist() == ["café", "thé"] * 9


def test_text_that_is_not_unicode_is_read_as_western_or_asked_about(read):
    with pytest.warns(RarefoldWarning, match=r"'Zürich'.*data\.encoding"):
        assert_frame_equal(read(CLEAN.encode("cp1252")), EXPECTED)
    for town, encoding in (("Łódź", "cp1250"), ("Москва", "cp1251")):
        content = f"town,n\n{town},1\n"
        with pytest.raises(RarefoldError, match=r"neither Unicode.*data\.encoding"):
            read(content.encode(encoding))
        assert read(content.encode(encoding), encoding=encoding)["town"][0] == town
    with pytest.warns(RarefoldWarning, match="is Unicode"):
        assert read("town,n\nZürich,1\n", encoding="cp1250")["town"][0] == "Zürich"


@pytest.mark.filterwarnings("error")
def test_a_weekday_does_not_change_the_order_of_day_and_month(read):
    expected = pd.to_datetime(["2024-04-03", "2024-04-13"]).tolist()
    assert read("day,n\nWed 03/04/2024,1\nSat 13/04/2024,2\n")["day"].tolist() == expected
    assert read("day,n\nWed 03/04/2024,1\n", dayfirst=True)["day"].tolist() == expected[:1]
    with pytest.raises(RarefoldError, match="dayfirst"):
        read("day,n\nWed 03/04/2024,1\n")


def test_a_number_declared_missing_is_a_gap_beside_any_notation(read):
    table = read("a;b;c\n-999;-999;NA\n2;2,5;-nan\n3;$4;7\n", missing=["-999"])
    assert table.fillna(-1).to_dict("list") == {
        "a": [-1, 2, 3],
        "b": [-1, 2.5, 4],
        "c": [-1, -1, 7],
    }
