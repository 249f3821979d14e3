"""A later file is read as the training file was: a key wins, and a stray row changes no other."""

import numpy as np
import pandas as pd
import pyreadstat
import pytest

from rarefold import RarefoldError
from rarefold.project.data.rows import batch_parser, read_batch
from rarefold.reading.inputs import read_cells, read_source
from rarefold.schema.parsing.options import Reading
from rarefold.schema.schema import Schema
from rarefold.schema.source import Roles
from rarefold.tasks.registry import infer_task, task_of


def schema_of(path, **keys):
    source = read_source(path, Reading(**keys), Roles(target="y"))
    task = infer_task(source)
    schema, rows = task.schema, task.conform(source.table)
    return Schema.from_dict(schema.described(rows, rows["y"].to_numpy()).to_dict())


def saved(path, cells, separator=";"):
    labels = np.resize(["a", "a", "b"], len(cells))
    pd.DataFrame({"x": cells, "y": labels}).to_csv(path, index=False, sep=separator)
    return path


def scored(schema, path, **flags):
    parser = schema.parser(**flags)
    return schema.conform(schema.typed(read_cells(path, parser.reading), parser))


# Training cells, the key that agrees, an ambiguous cell and its value, a stray and the other value.
NOTATIONS = {
    "day first": (
        ["13/04/2024", "03/04/2024", "20/04/2024"],
        {"dayfirst": True},
        ("03/04/2024", pd.Timestamp("2024-04-03")),
        ("11/13/2024", pd.Timestamp("2024-03-04")),
    ),
    "month first": (
        ["04/13/2024", "04/03/2024", "04/20/2024"],
        {"dayfirst": False},
        ("03/04/2024", pd.Timestamp("2024-03-04")),
        ("13/11/2024", pd.Timestamp("2024-04-03")),
    ),
    "point": (["1,234.5", "7.5", "20"], {"decimal": "."}, ("1,234", 1234), ("7,5", 1.234)),
    "comma": (["1.234,5", "7,5", "20"], {"decimal": ","}, ("1.234", 1234), ("7.5", 1.234)),
}


@pytest.mark.parametrize("has_key", [True, False])
@pytest.mark.parametrize("notation", NOTATIONS)
def test_a_stray_row_does_not_change_how_the_others_are_read(tmp_path, notation, has_key):
    training, key, (cell, value), (stray, other_value) = NOTATIONS[notation]
    schema = schema_of(saved(tmp_path / "train.csv", training), **(key if has_key else {}))
    assert scored(schema, saved(tmp_path / "a.csv", [cell] * 9))["x"].tolist() == [value] * 9
    for cells in ([cell] * 9 + [stray], [stray, cell]):
        with pytest.raises(RarefoldError, match=f"data.{next(iter(key))}"):
            scored(schema, saved(tmp_path / "a.csv", cells))
    with pytest.raises(RarefoldError, match=f"data.{next(iter(key))}"):
        schema.conform(pd.DataFrame({"x": [cell, *[stray] * 9]}))

    foreign = saved(tmp_path / "a.csv", [cell, *[stray] * 9])
    flag = {name: {".": ",", ",": "."}.get(given, not given) for name, given in key.items()}
    assert scored(schema, foreign, **flag)["x"].iloc[0] == other_value
    if has_key:
        with pytest.raises(RarefoldError, match=stray):
            scored(schema, foreign)
    else:
        assert scored(schema, foreign)["x"].iloc[0] == other_value


def test_a_stored_batch_is_read_as_when_it_was_accepted(tmp_path):
    schema = schema_of(saved(tmp_path / "train.csv", ["1,5", "2,5", "7"]), decimal=",")
    recorded = {"skip": [], "usual_decimal": ","}
    path = saved(tmp_path / "a.csv", ["1.234", "2.234", "7.5"])
    assert (
        read_batch(path, task_of(schema), batch_parser(schema, recorded))[0]["x"].iloc[0] == 1.234
    )


def test_each_column_keeps_its_own_notation(tmp_path):
    path = tmp_path / "train.csv"
    path.write_text("a;b;y\n1.5;1,234;n\n2.5;2,234;n\n3.5;7,5;p\n")
    schema = schema_of(path)
    assert scored(schema, path)["b"].tolist() == [1.234, 2.234, 7.5]
    assert schema.conform(pd.DataFrame({"a": ["1,234"], "b": ["1,234"]})).iloc[0].tolist() == [
        1234,
        1.234,
    ]


@pytest.mark.parametrize("name", ["a.xlsx", "a.jsonl"])
def test_a_declared_decimal_comma_does_not_spoil_a_format_that_stores_numbers(tmp_path, name):
    schema = schema_of(saved(tmp_path / "train.csv", ["1,5", "2,5", "7"]), decimal=",")
    table = pd.DataFrame({"x": [1.234, 7.5, 20], "y": "a"})
    table.to_excel(tmp_path / "a.xlsx", index=False)
    table.to_json(tmp_path / "a.jsonl", orient="records", lines=True)
    assert scored(schema, tmp_path / name)["x"].tolist() == [1.234, 7.5, 20]


@pytest.mark.parametrize("suffix", ["sav", "dta"])
def test_value_labels_are_applied_as_in_training(tmp_path, suffix):
    labels = {"ward": {1: "North", 2: "South"}, "pain": {0: "none at all", 9: "worst"}}
    labels["code"] = {1: "first"}

    def written(name, **columns):
        table = pd.DataFrame(columns, dtype=float).assign(y=["a", "a", "b"])
        # A model names only the levels that several rows have.
        table = pd.concat([table] * 5) if name == "train" else table
        write = getattr(pyreadstat, f"write_{suffix}")
        write(table, path := tmp_path / f"{name}.{suffix}", variable_value_labels=labels)
        return path

    training = written("train", ward=[1, 2, 1], pain=[0, 4, 9], code=[1, 2, 2])
    schema = schema_of(training, categorical="code")
    later = scored(schema, written("later", ward=[2, 7, 1], pain=[0, 9, 9], code=[1, 1, 1]))
    assert later.to_dict("list") == {
        "ward": ["south", "7", "north"],
        "pain": [0, 9, 9],
        "code": ["1", "1", "1"],
    }


@pytest.mark.parametrize(("suffix", "tick"), [("xpt", "Y"), ("csv", "x"), ("parquet", 1.0)])
def test_a_key_makes_a_blank_label_the_common_class(tmp_path, suffix, tick):
    table = pd.DataFrame({"x": [1.5, 2.5, 3.5, 4.5], "y": [None, tick, None, None]})
    pyreadstat.write_xport(table, tmp_path / "a.xpt")
    table.to_csv(tmp_path / "a.csv", index=False)
    table.to_parquet(tmp_path / "a.parquet")
    path = tmp_path / f"a.{suffix}"
    with pytest.raises(RarefoldError, match=r"a single class.*data\.blank_means_no"):
        schema_of(path)
    schema = schema_of(path, blank_means_no="Y")
    assert schema.classes == ["no", "1" if tick == 1 else tick]
    task = task_of(schema)
    assert task.conform(read_batch(path, task, schema.parser())[0])["y"].tolist() == [
        0,
        1,
        0,
        0,
    ]
