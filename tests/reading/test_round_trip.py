"""Random tables, written in each format and read back."""

from unittest import mock

import numpy as np
import pandas as pd
import pyreadstat
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pandas.testing import assert_frame_equal

from rarefold import RarefoldError, read_table
from rarefold.reading import delimited
from rarefold.reading import parquet as parquet_reader
from rarefold.reading.inputs import read_pieces
from rarefold.schema.parsing.options import Reading
from rarefold.schema.parsing.parse import Parser


def as_text(table, path, separator, decimal=".", **options):
    table.to_csv(path, index=False, sep=separator, decimal=decimal, **options)


def in_parts(table, path):
    path.mkdir()
    for start in range(0, len(table), 3):
        table[start : start + 3].to_parquet(path / f"{start}.parquet")


WRITERS = {
    "comma.csv": lambda table, path: as_text(table, path, ","),
    "german.csv": lambda table, path: as_text(table, path, ";", ",", date_format="%d.%m.%Y"),
    "american.tsv.gz": lambda table, path: as_text(
        table, path, "\t", date_format="%m/%d/%Y", encoding="utf-16"
    ),
    "quoted.csv": lambda table, path: as_text(
        table, path, ",", ",", quoting=1, lineterminator="\r"
    ),
    "spaces.txt": lambda table, path: as_text(table, path, " ", na_rep="?"),
    "a.xlsx": lambda table, path: table.to_excel(path, index=False),
    "a.parquet": lambda table, path: table.to_parquet(path),
    "parts": in_parts,
    "a.sav": pyreadstat.write_sav,
    "a.dta": pyreadstat.write_dta,
}


CELLS = {
    "number": st.integers(-30_000, 30_000).map(lambda n: n / 1_000)
    | st.sampled_from([1.125, 1500.5, None]),
    "count": st.integers(-5, 5_000),
    "word": st.sampled_from(
        ["é", 'say "hi"', "a;b", "c,d", "#1", "two\nlines", '5"', "Total", None]
    ),
    "code": st.sampled_from(["007", "07", "70"]),
    "day": st.dates(pd.Timestamp("2001-01-01").date(), pd.Timestamp("2030-01-01").date()).map(
        pd.Timestamp
    ),
}


@pytest.mark.parametrize("form", WRITERS)
def test_any_table_in_any_form_reads_back_equal_or_is_refused(tmp_path_factory, form):
    outcomes = []

    @settings(max_examples=15)
    @given(
        rows=st.lists(st.fixed_dictionaries(CELLS), min_size=1, max_size=7),
        piece=st.sampled_from([1, 30, 2**20]),
    )
    def check(rows, piece):
        table = pd.DataFrame(
            [
                *rows,
                {
                    "number": 0.5,
                    "count": 1,
                    "word": "last",
                    "code": "00",
                    "day": pd.Timestamp("2020-03-04"),
                },
            ]
        )
        table = table[list(CELLS)]
        WRITERS[form](table, path := tmp_path_factory.mktemp("any") / form)
        with (
            mock.patch.multiple(delimited, BLOCK=piece, HEAD_ROWS=3),
            mock.patch.object(parquet_reader, "CHUNK_CELLS", piece),
        ):
            try:
                parser, kinds = (
                    Parser(Reading()),
                    dict(zip(CELLS, ["number", "number", "text", "text", "date"], strict=True)),
                )
                in_pieces = pd.concat(
                    [parser.parse(cells, kinds) for cells in read_pieces(path, Reading())]
                )
                results = [
                    read_table(path),
                    in_pieces.astype({"word": "str", "code": "str"}).reset_index(drop=True),
                ]
            except RarefoldError:
                results = []
        outcomes.append(bool(results))
        for result in results:
            assert_frame_equal(
                result, table.replace({"two\nlines": "two lines"}), check_dtype=False
            )

    check()
    assert np.mean(outcomes) > 0.25
