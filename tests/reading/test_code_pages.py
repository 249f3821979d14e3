"""Latin code pages that are not Western, whose every byte is valid in Windows-1252."""

import warnings

import pandas as pd
import pytest

from rarefold import read_table
from rarefold._core.findings import OpenQuestions


def saved(folder, text, encoding):
    pd.DataFrame({"word": text.split(), "n": 1}).to_csv(
        path := folder / "a.csv", index=False, encoding=encoding
    )
    return path


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("Praha Plzeň Třebíč", "cp1250"),
        ("muž žena kuřák", "cp1250"),
        ("Budapest Győr Pécs", "cp1250"),
        ("nő férfi", "cp1250"),
        ("İzmir Muğla Şile", "cp1254"),
        ("kadın erkek", "cp1254"),
        ("Rīga Liepāja", "cp1257"),
        ("Šiauliai Klaipėda Panevėžys", "cp1257"),
    ],
)
def test_another_latin_code_page_is_asked_about_and_offered(tmp_path, text, encoding):
    with pytest.raises(OpenQuestions) as stop:
        read_table(path := saved(tmp_path, text, encoding))
    assert {"data.encoding": encoding} in stop.value.questions[0].answers.values()
    assert read_table(path, encoding=encoding)["word"].tolist() == text.split()


@pytest.mark.parametrize(
    "text",
    [
        "Genève Zürich",
        "Málaga España",
        "José Müller Søren",
        "Ålesund Tromsø",
        "Forlì Cantù",
        "m² 5°C",
    ],
)
def test_western_names_and_units_pass(tmp_path, text):
    with warnings.catch_warnings(action="ignore"):
        assert read_table(saved(tmp_path, text, "cp1252"))["word"].tolist() == text.split()
