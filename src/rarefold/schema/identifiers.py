"""Recognising identifier columns, which name rows, people or things and do not describe them."""

import re

import pandas as pd

from rarefold._core.numerics import is_number

# The reasons for leaving a column out. Stored schemas hold these texts, so they must not change.
UNIQUE = "it looks like an identifier; list it under data.keep to use it"
NUMBERED = "it seems to number the rows; list it under data.keep if it is a measurement"
REPEATED = (
    "it looks like an identifier that several rows share, by which a model would only recognise "
    "them; name it as data.group, or list it under data.keep"
)
# A column with fewer distinct values is an ordinary category. Half as many are enough for a name
# like `patient_id`.
MIN_DISTINCT_VALUES = 20
# With more distinct values per row than this, a column names single rows. It allows a few repeats.
UNIQUE_FRACTION = 0.9
# The variance of the rows per value, over their mean, is near 1 if rows fall on values by chance.
# Categories such as products are far more uneven than that, and visits per patient are not.
MAX_DISPERSION = 1.5
_ID_WORDS = {"id", "uid", "uuid", "guid", "pid", "mrn", "key", "serial", "identifier"}
_ROW_WORDS = {"index", "row", "unnamed"}
_NUMBER_WORDS = {"number", "no", "nbr", "num", "nr", "ref", "reference", "code"}
# What rows are usually observations of. A column with just one of `_PEOPLE` as its name is an
# identifier, while the other words could also name a measurement.
_PEOPLE = {
    "animal", "applicant", "borrower", "client", "cust", "customer", "donor", "employee",
    "individual", "mouse", "participant", "patient", "person", "player", "respondent", "specimen",
    "student", "subj", "subject", "user",
}  # fmt: skip
_SUBJECTS = _PEOPLE | {
    "account", "batch", "card", "case", "child", "claim", "device", "encounter", "engine", "family",
    "household", "loan", "lot", "machine", "member", "policy", "sample", "sensor", "session",
    "vehicle", "wafer",
}  # fmt: skip


def _words(name: object) -> list[str]:
    """Split a column's name into lower-case words, so that "PatientID" gives "patient" and "id"."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", str(name)).replace("#", " no").lower()
    words = re.findall(r"[^\W\d_]+|\d+", spaced)
    if len(words) == 1 and words[0].removesuffix("id") in _SUBJECTS - {words[0]}:
        return [words[0].removesuffix("id"), "id"]
    return words or [""]


def is_named_as_id(name: object) -> bool:
    """Return whether a column's name alone says that it is an identifier.

    >>> [is_named_as_id(name) for name in ("PatientID", "policy_number", "humid", "atomic_number")]
    [True, True, False, False]
    """
    words = _words(name)
    numbers_a_subject = words[-1] in _NUMBER_WORDS and bool(_SUBJECTS & set(words[-2:-1]))
    return words[-1] in _ID_WORDS or words[0] == "id" or numbers_a_subject


def names_a_subject(name: object) -> bool:
    """Return whether a column's whole name is that of a thing which is observed many times."""
    words = _words(name)
    return is_named_as_id(name) or (len(words) == 1 and words[0] in _SUBJECTS)


def identifier_reason(values: pd.Series) -> str | None:
    """Return why a column of numbers or short text looks like an identifier, or None.

    The reason is `UNIQUE`, `NUMBERED` or `REPEATED`. Both the column's name and its values count,
    and a numeric column is suspected only if its name suggests it.
    """
    words = _words(values.name)
    is_numeric = is_number(values.dtype)
    has_id_name = is_named_as_id(values.name)
    has_subject_word = bool(_SUBJECTS & set(words))
    has_number_name = words[-1] in _NUMBER_WORDS | _ROW_WORDS or words[0] == "unnamed"
    names_a_person = str(values.name).strip().lower() in _PEOPLE
    if is_numeric and not (has_id_name or has_number_name or names_a_person):
        return None
    present = values.dropna()
    counts = present.value_counts().loc[lambda counts: counts > 0]
    if is_numeric and (present % 1 != 0).any():
        return None
    is_clearly_named = has_id_name and has_subject_word
    if len(counts) < (MIN_DISTINCT_VALUES // 2 if is_clearly_named else MIN_DISTINCT_VALUES):
        return None
    if len(counts) > UNIQUE_FRACTION * len(present):
        return UNIQUE if has_id_name or not is_numeric or words[0] == "unnamed" else NUMBERED
    dispersion = counts.var() / counts.mean()
    is_one_word = len(words) == 1
    if names_a_person or is_clearly_named:
        return REPEATED
    if has_id_name and (dispersion < MAX_DISPERSION or is_one_word):
        return REPEATED
    # Under any other name, it takes many codes such as "A17", each with about the same few rows.
    are_codes = not is_numeric and counts.index.astype("str").str.fullmatch(r"\S*\d\S*").all()
    is_even = len(counts) >= 50 and counts.mean() <= 20 and 2 * counts.min() > counts.max()
    return REPEATED if are_codes and (is_even or (has_subject_word and is_one_word)) else None
