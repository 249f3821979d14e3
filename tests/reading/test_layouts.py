"""Files with more in them than a header and rows, other formats, and inputs past the limits."""

import gzip
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyreadstat
import pytest
from pandas.testing import assert_frame_equal
from pyarrow import parquet

from helpers import LINEAR, QUICK, cli, make_project, patients, run_stages
from rarefold import RareClassifier, RarefoldError, RarefoldWarning, load_model, read_table
from rarefold.project.layout import Project
from rarefold.reading import delimited
from rarefold.schema.parsing import options

PARTS = pd.DataFrame(
    {
        "part": [f"p{number}" for number in range(12)],
        "width": np.linspace(2.5, 8, 12)[::-1],
        "mass": [17.3, 19.1, 22.6, 21.7] * 3,
        "count": [4, 67, 17, 30, 51, 9] * 2,
        "result": ["good", "good", "bad"] * 4,
    }
)
HEADER, BODY = PARTS.to_csv(index=False).split("\n", 1)
CLEAN = f"{HEADER}\n{BODY}"
SUMS = ",".join(f"{PARTS[name].sum():.6g}" for name in ("width", "mass", "count"))


@pytest.mark.parametrize(
    ("content", "message", "keys"),
    [
        (f"{HEADER}\n,mm,g,pieces,\n{BODY}", r"Row 2 .*data\.skip", {"skip": 2}),
        (f"{HEADER}\n,mm,g,pieces,\n{BODY}", r"Row 2 .*data\.skip", {"skip": "MM"}),
        (f"V1,V2,V3,V4,Y\n{CLEAN}", r"Row 2 .*data\.header", {"header": 2}),
        (f"{CLEAN}Total,{SUMS},\n", r"Row 14 .*sums up.*data\.skip", {"skip": ["total"]}),
        (f"{CLEAN},{SUMS},3\n\n", r"Row 14 .*sums up", {"skip": [-1]}),
        (f"{CLEAN}Average,5.25,20.2,29.7,\n", "sums up", {"skip": [14]}),
        (f"{CLEAN}\nExported at noon\n", r"Row 15 .*data\.skip", {"skip": "Exported*"}),
        (f"{CLEAN},,,,\nChecked by the night shift,,,,\n", r"a note.*data\.skip", {"skip": -1}),
        (f"{CLEAN}Total,{SUMS},\nEnd\n", "Row 15", {"skip": [-1, -2]}),
        (f"{HEADER}\n#7,2.5\n{BODY}", "Row 2 .*2 cells", {"skip": "#*"}),
    ],
)
@pytest.mark.parametrize("block", [40, delimited.BLOCK])
def test_a_row_that_is_no_data_is_refused_with_the_key_that_settles_it(
    read, monkeypatch, content, message, keys, block
):
    monkeypatch.setattr(delimited, "BLOCK", block)
    monkeypatch.setattr(delimited, "HEAD_ROWS", 8 if block == 40 else 200)
    with pytest.raises(RarefoldError, match=message):
        read(content)
    assert_frame_equal(read(content, **keys), PARTS)


@pytest.mark.parametrize("columns", [list(PARTS), ["width", "result"], ["count", "mass"]])
def test_no_row_of_data_becomes_the_header(read, columns):
    content = PARTS[columns].to_csv(index=False, header=False)
    with pytest.raises(RarefoldError, match=r"data\.header"):
        read(content)
    assert_frame_equal(read(content, header="none").set_axis(columns, axis=1), PARTS[columns])


def test_numbers_as_names_and_a_second_axis(read):
    rows = "".join(f"s{n},0.{n + 1},0.{9 - n},0.5{n}\n" for n in range(8))
    assert list(read("nm,400,410,420\n" + rows)) == ["nm", "400", "410", "420"]
    assert list(read(PARTS.iloc[:, 1:4].set_axis(range(3), axis=1).to_csv(index=False))) == list(
        "012"
    )
    with pytest.raises(RarefoldError, match=r"Row 2 .*data\.skip"):
        read(two := "nm,400,410,420\ncm-1,25000,24390,23810\n" + rows)
    assert (len(read(two, skip=2)), len(read(two, skip="none"))) == (8, 9)


def test_spaces_row_names_comments_padding_and_a_long_cell(read):
    assert_frame_equal(read(PARTS.to_string(index=False), "table.txt"), PARTS)
    with_names = PARTS.set_axis(range(1, 13)).to_csv(sep="\t", index_label=False)
    assert_frame_equal(read(with_names).iloc[:, 1:], PARTS)
    assert_frame_equal(read(CLEAN.replace("\n", "," * 16_000 + "\n")), PARTS)
    with pytest.warns(RarefoldWarning, match="'2'"):
        assert_frame_equal(read(f"{HEADER}\n# measured twice\n{BODY}"), PARTS)
    assert len(read(f'a,b\n1,"{"long " * 50_000}x"\n\n2,y\n')["b"][0]) == 250_001
    assert read("note\nthe 3 bolts\nall 4 nuts are loose\nfine\n").shape == (3, 1)


def test_a_stray_quote_swallows_no_row(read):
    content = 'id\tnote\n1\t"worn edge\n2\tok\n3\tgap 5"\n4\tok\n'
    with pytest.raises(RarefoldError, match=r"row 2 .*data\.quotes"):
        read(content)
    assert read(content, quotes=False)["note"].tolist() == ['"worn edge', "ok", 'gap 5"', "ok"]
    assert len(read(content, quotes=True)) == 2
    assert len(read('id,note\n1,"hello\nwell, then"\n2,ok\n')) == 2


def test_a_declared_or_stored_decimal_mark_wins(read, trained, monkeypatch):
    content = 'temp,load\n21.125,1500\n20,"1500,5"\n'
    with pytest.raises(RarefoldError, match=r"'1500,5' in row 3"):
        read(content, decimal=".")
    with pytest.raises(RarefoldError, match=r"'21\.125' in row 2.*data\.decimal"):
        read(content)
    rows = patients(300, 1).assign(marker="1.125", echo="7").astype(object)
    rows.loc[299, "echo"] = "7,5"
    rows.assign(weight=70).to_csv(trained.root / "new.csv", index=False, sep=";")
    status, said = cli(trained.root, "predict", "new.csv")
    assert (status, "'1.125' in row 2" in said) == (2, True)
    # In pieces, the mark is taken from training before the file shows another, and holds.
    monkeypatch.setattr(delimited, "BLOCK", 100)
    status, said = cli(trained.root, "predict", "new.csv", "-o", "out.csv")
    rows.assign(weight=70, echo=[7] * 299 + [7.5]).to_csv(trained.root / "plain.csv", index=False)
    assert status == 0, said
    assert cli(trained.root, "predict", "plain.csv", "-o", "whole.csv")[0] == 0
    pd.testing.assert_frame_equal(
        *(pd.read_csv(trained.root / name) for name in ("out.csv", "whole.csv"))
    )


def test_codes_and_declared_types_are_kept(read, tmp_path):
    table = read("post,id,n\n00420,1234567890123456789,0\n0420,1234567890123456788,10\n")
    assert table.to_dict("list") == {
        "post": ["00420", "0420"],
        "id": ["1234567890123456789", "1234567890123456788"],
        "n": [0, 10],
    }
    stored = pd.DataFrame(
        {"code": pd.Categorical([3, 17]), "text": ["1", "2"], "id": pd.array([2**60 + 1, None])}
    )
    stored.set_axis(pd.to_datetime(["2024-01-02", "2024-01-03"])).to_parquet(
        tmp_path / "x.parquet.gzip", compression="gzip"
    )
    table = read_table(tmp_path / "x.parquet.gzip")
    assert table.iloc[0].tolist() == ["3", "1", str(2**60 + 1), pd.Timestamp("2024-01-02")]
    assert read("a,b\nNA,1\nEU,NA\n", not_missing="na", categorical="b").to_dict("list") == {
        "a": ["NA", "EU"],
        "b": ["1", "NA"],
    }


def test_arff_keel_and_libsvm_are_read_as_declared(read):
    arff = "@relation r\n@attribute 'made on' date \"dd.MM.yy'T'HH\"\n"
    arff += "@attribute n integer\n@attribute m {3,17}\n@data\n"
    with pytest.raises(RarefoldError, match="'made on' has years of two digits"):
        read(arff + "03.04.60T10,17.3,3\n", "a.arff")
    assert read(arff + "03.04.60T10,1,3\n", "a.arff", latest_year=2000)["made on"][0].year == 1960
    table = read(arff + "03.04.24T10,17.3,3\n", "a.arff")
    assert table.iloc[0].tolist() == [
        pd.Timestamp("2024-04-03 10:00"),
        17.3,
        "3",
    ]
    keel = "@relation r\n@attribute Mcg real [0.0, 0.89]\n"
    keel += "@attribute N integer[1,9]\n@attribute Class{positive, negative}\n"
    table = read(
        keel + "@inputs Mcg, N\n@outputs Class\n@data\n0.49, <null>, negative\n0.1, 2, positive\n",
        "a.dat",
    )
    assert table.fillna(-1).to_dict("list") == {
        "Mcg": [0.49, 0.1],
        "N": [-1, 2],
        "Class": ["negative", "positive"],
    }
    table = read(gzip.compress(b"-1 1:7.5 3:2\n+1 2:1\n"), "a.txt.gz")
    assert table.to_dict("list") == {
        "feature_1": [7.5, 0],
        "feature_2": [0, 1],
        "feature_3": [2, 0],
        "class": [-1, 1],
    }


def test_spss_stata_sas_a_zipped_folder_and_a_folder_of_parquet(tmp_path):
    coded = PARTS.assign(result=(PARTS["result"] == "bad") + 1)
    pyreadstat.write_sav(
        coded, tmp_path / "a.sav", variable_value_labels={"result": {1: "good", 2: "bad"}}
    )
    PARTS.to_stata(tmp_path / "a.dta", write_index=False)
    pyreadstat.write_xport(PARTS, tmp_path / "a.xpt")
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.mkdir("folder")
        archive.writestr("folder/a.csv", CLEAN)
        archive.writestr("__MACOSX/folder/._a.csv", "\0")
    (tmp_path / "parts").mkdir()
    (tmp_path / "parts/_SUCCESS").touch()
    for number in range(12):
        PARTS[number : number + 1].to_parquet(tmp_path / f"parts/part-{number}.parquet")
    for name in ("a.sav", "a.dta", "a.xpt", "a.zip", "parts"):
        assert_frame_equal(read_table(tmp_path / name), PARTS)
    PARTS.to_parquet(tmp_path / "keyed", partition_cols=["result"])
    assert_frame_equal(
        read_table(tmp_path / "keyed"),
        PARTS.sort_values("result", kind="stable", ignore_index=True),
    )
    PARTS.drop(columns="mass").to_parquet(tmp_path / "parts/part-12.parquet")
    with zipfile.ZipFile(tmp_path / "a.zip", "a") as archive:
        archive.writestr("b.csv", CLEAN)
    (tmp_path / "a.sav").write_bytes((tmp_path / "a.sav").read_bytes()[:300])
    for name, message in {
        "parts": "part-12.*'mass'",
        "a.zip": "2 files.*'b.csv'",
        "a.sav": "cut off",
    }.items():
        with pytest.raises(RarefoldError, match=message):
            read_table(tmp_path / name)


@pytest.mark.parametrize(
    ("content", "named"),
    [
        ('<?xml version="1.0"?>\n<a/>', "XML"),
        ("##TITLE=x\n##JCAMP-DX=4\n", "JCAMP"),
        ('[{"a": 1}]', "JSON"),
    ],
)
def test_a_format_that_is_no_table_is_named(read, content, named):
    with pytest.raises(RarefoldError, match=named):
        read(content, "a.txt")


def test_a_workbook_is_read_as_it_is_seen(tmp_path):
    book = openpyxl.Workbook()
    for row in (["lot", "mass"], ["A", 1.5], [None, 2.5], ["B", 3.5]):
        book.active.append(row)
    book.active.merge_cells("A2:A3")
    (hidden := book.create_sheet("lists")).sheet_state = "veryHidden"
    [hidden.append(row) for row in (["x", "y"], [1, 2])]
    book.save(tmp_path / "a.xlsx")
    assert read_table(tmp_path / "a.xlsx")["lot"].tolist() == ["A", "A", "B"]
    book.active["Z1048576"] = "stray"
    book.save(tmp_path / "a.xlsx")
    with pytest.raises(RarefoldError, match="Z1048576"):
        read_table(tmp_path / "a.xlsx")


def test_an_opendocument_sheet_is_read(tmp_path):
    def cell(value):
        if isinstance(value, float):
            return f'<table:table-cell office:value-type="float" office:value="{value}"/>'
        text = f"<text:p>{value}</text:p>"
        return f'<table:table-cell office:value-type="string">{text}</table:table-cell>'

    rows = "".join(
        f"<table:table-row>{''.join(map(cell, row))}</table:table-row>"
        for row in (["lot", "mass"], ["A", 1.5], ["B", 2.5])
    )
    with zipfile.ZipFile(tmp_path / "a.ods", "w") as archive:
        archive.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        archive.writestr("META-INF/manifest.xml", "<manifest:manifest/>")
        archive.writestr("content.xml", f'<table:table table:name="lots">{rows}</table:table>')
    assert read_table(tmp_path / "a.ods").to_dict("list") == {"lot": ["A", "B"], "mass": [1.5, 2.5]}


@pytest.mark.slow
def test_a_value_below_the_limit_is_a_number_and_a_flag_in_files_and_frames(read, tmp_path):
    assert read("lead,b\n<0.5,1\n2.5,2\n< 0.5,3\n").to_dict("list") == {
        "lead": [0.5, 2.5, 0.5],
        "b": [1, 2, 3],
        "lead_below_limit": [1, 0, 1],
    }
    assert read("age,b\n<30,1\n>30,2\n")["age"].tolist() == ["<30", ">30"]
    table = patients().assign(lead=lambda rows: np.where(rows["label"] == "well", "<0.5", "0.5"))
    run_stages(
        project := make_project(tmp_path, table, QUICK | {"data.keep": ["lead"]}), last="train"
    )
    cli(project.root, "predict", "data/raw/table.csv", "--model", project.trained, "-o", "out.csv")
    found, model = pd.read_csv(project.root / "out.csv"), load_model(project.trained)
    assert (found["prediction"] == table["label"]).all()
    np.testing.assert_allclose(model.predict_proba(table)[:, 1], found["probability"])
    in_memory = RareClassifier(**LINEAR).fit(table[["lead", "visits"]], table["label"])
    assert in_memory.predict({"lead": ["<0.5", 0.5], "visits": [2, 2]}).tolist() == ["well", "ill"]


@pytest.mark.slow
def test_a_later_file_is_read_like_the_first_and_loses_no_row_by_its_number(tmp_path):
    def saved(name, rows, extra="u,u,kg,n,,\n", header=False):
        lines = rows.replace({"ill": "NA"}).to_csv(index=False, header=header).splitlines(True)
        (tmp_path / name).write_text("".join([lines[0], extra, *lines[1:], "Exported today\n"]))

    saved("table.csv", patients())
    flags = ("--header", "none", "--skip", 2, "--skip", "Exported*", "--not-missing", "NA")
    assert cli(tmp_path, "init", "p", "--data", "table.csv", "--target", "column_6", *flags)[0] == 0
    (project := Project(tmp_path / "p")).edit_params({**QUICK, "split.evaluation": "holdout"})
    run_stages(project, last="train")
    saved("later.csv", patients(50, 1), extra="")
    status, said = cli(tmp_path, "predict", "later.csv", "--model", project.trained)
    assert (status, len(said.splitlines()), ",NA," in said) == (0, 51, True)


def test_inputs_past_the_limits_are_refused_before_they_are_parsed(read, tmp_path, monkeypatch):
    with pytest.raises(RarefoldError, match="limit of 8,388,608 characters"):
        read("a" * 20_000_000 + "\n1\n")
    with pytest.raises(RarefoldError, match="20,000 columns"):
        read("," * 200_000 + "a\n" + "," * 200_000 + "1\n")
    bomb = pa.DictionaryArray.from_arrays(np.zeros(20_000, np.int32), ["x" * 10**6])
    parquet.write_table(
        pa.table({"a": bomb}),
        tmp_path / "a.parquet",
        compression="zstd",
        store_schema=False,
        dictionary_pagesize_limit=10**7,
    )
    with pytest.raises(RarefoldError, match="limit"):
        read_table(tmp_path / "a.parquet")
    monkeypatch.setattr(options, "MAX_ROWS", 100)
    with pytest.raises(RarefoldError, match="100 rows"):
        read("a,b\r" + "1,2\r" * 101)


def test_a_wide_table_reads_like_its_columns_one_by_one(read):
    odd = {
        "code": ["01", "2"],
        "word": ["x", "y"],
        "gap": ["NA", "1.5"],
        "day": ["2024-01-02", ""],
        "money": ["$5", "6"],
    }
    table = pd.DataFrame(
        {
            f"{name}{n}": cells
            for n in range(30)
            for name, cells in {**odd, "plain": ["1.125", "3"]}.items()
        }
    )
    wide = read(table.to_csv(index=False))
    assert_frame_equal(wide.iloc[:, :6], read(table.iloc[:, :6].to_csv(index=False)))


@pytest.mark.parametrize(
    ("text", "doses"),
    [
        ("dose size site\n1,5 2,5 a\n2,5 3,5 b\n3,5 4,5 c\n", [1.5, 2.5, 3.5]),
        ("dose size site\n1 2 c,d\n2 3 c,d\n3 4 e\n4 5 f\n", [1, 2, 3, 4]),
        ("dose size site\n1 2 c;d\n2 3 c;d\n3 4 c;d\n", [1, 2, 3]),
        # Here the spaces line up in the title too, and are still no separator.
        ("Trial of 2024\ndose, size, site\n1, 2, 7\n2, 3, 8\n3, 4, 9\n", [1, 2, 3]),
        ("dose,size,site\n1,2,Ward 7 east\n2,3,Ward 8 west\n3,4,Ward 9 east\n", [1, 2, 3]),
    ],
)
def test_a_mark_inside_cells_does_not_hide_a_separator_of_spaces(read, text, doses):
    table = read(text, "table.txt")
    assert list(table.columns) == ["dose", "size", "site"]
    assert table["dose"].tolist() == doses
