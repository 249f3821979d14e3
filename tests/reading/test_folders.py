import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

from helpers import patients
from rarefold import read_table
from rarefold._core.errors import RarefoldError
from rarefold.reading.spectra import holds_spectra
from rarefold.schema.parsing.options import Reading


def test_a_folder_of_csv_files_is_one_table(tmp_path):
    table = patients(120).reset_index(names="number")
    table.to_csv(tmp_path / "whole.csv", index=False)
    (parts := tmp_path / "parts").mkdir()
    (parts / "_SUCCESS").touch()
    for name, start in {"part-2.csv": 0, "part-10.csv.gz": 40, "part-11.csv": 80}.items():
        table[start : start + 40].to_csv(parts / name, index=False)
    assert_frame_equal(read_table(parts), read_table(tmp_path / "whole.csv"))
    table[:40].astype(str).replace({"number": {"30": "x"}}).to_csv(
        parts / "part-12.csv", index=False
    )
    with pytest.raises(RarefoldError, match=r"part-12\.csv has 'x' in row 32"):
        read_table(parts)
    with pytest.raises(RarefoldError, match="first cell instead"):
        read_table(parts, skip=[32])
    assert len(read_table(parts, skip=["x"])) == 159
    table.drop(columns="echo").to_csv(parts / "part-12.csv", index=False)
    with pytest.raises(RarefoldError, match=r"part-12\.csv differs .* in 'echo'"):
        read_table(parts)


def test_files_that_each_start_an_axis_anew_are_spectra(tmp_path):
    for name in "ab":
        spectrum = {"nm": np.arange(400, 500), "signal": 1.0, "error": 0.1}
        pd.DataFrame(spectrum).to_csv(tmp_path / f"{name}.csv", index=False)
    assert holds_spectra(tmp_path, Reading())
