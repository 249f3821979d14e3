"""Telling a column that names rows, people or things from one that describes them."""

import re

import pandas as pd

from rarefold._core.numerics import is_number

UNIQUE = "it looks like an identifier; list it under data.keep to use it"
NUMBERED = "it seems to number the rows; list it under data.keep if it is a measurement"
REPEATED = (
    "it looks like an identifier that several rows share, by which a model would only recognise "
    "them; name it as data.group, or list it under data.keep"
)
FEWEST_VALUES = 20
UNIQUE_SHARE = 0.9
_ID_WORDS = {"id", "uid", "uuid", "guid", "pid", "mrn", "key", "serial", "identifier"}
_ROW_WORDS = {"index", "row", "unnamed"}
_NUMBER_WORDS = {"number", "no", "nbr", "num", "nr", "ref", "reference", "code"}
# What rows are usually observations of. The first kind names no measurement, even by itself.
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
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", str(name)).replace("#", " no").lower()
    words = re.findall(r"[^\W\d_]+|\d+", spaced)
    if len(words) == 1 and words[0].removesuffix("id") in _SUBJECTS - {words[0]}:
        return [words[0].removesuffix("id"), "id"]
    return words or [""]


def is_named_as_id(name: object) -> bool:
    """Whether the name alone says that a column identifies something.

    >>> [is_named_as_id(name) for name in ("PatientID", "policy_number", "humid", "atomic_number")]
    [True, True, False, False]
    """
    words = _words(name)
    numbers_a_subject = words[-1] in _NUMBER_WORDS and bool(_SUBJECTS & set(words[-2:-1]))
    return words[-1] in _ID_WORDS or words[0] == "id" or numbers_a_subject


def identifier_reason(values: pd.Series) -> str | None:
    """Why a column of numbers or short text is an identifier, if it is one."""
    words, is_numeric = _words(values.name), is_number(values.dtype)
    named, subject = is_named_as_id(values.name), bool(_SUBJECTS & set(words))
    numbered = words[-1] in _NUMBER_WORDS | _ROW_WORDS or words[0] == "unnamed"
    is_person = str(values.name).strip().lower() in _PEOPLE
    if is_numeric and not (named or numbered or is_person):
        return None
    present = values.dropna()
    counts = present.value_counts().loc[lambda counts: counts > 0]
    if is_numeric and (present % 1 != 0).any():
        return None
    if len(counts) < (FEWEST_VALUES // 2 if named and subject else FEWEST_VALUES):
        return None
    if len(counts) > UNIQUE_SHARE * len(present):
        return UNIQUE if named or not is_numeric or words[0] == "unnamed" else NUMBERED
    # Products and managers are far more common than one another, and are categories. Visits
    # for each patient are much alike, and chance alone would give a ratio near 1.
    unevenness = counts.var() / counts.mean()
    if is_person or (named and (subject or unevenness < 1.5 or len(words) == 1)):
        return REPEATED
    is_code = not is_numeric and counts.index.astype("str").str.fullmatch(r"\S*\d\S*").all()
    is_even = len(counts) >= 50 and counts.mean() <= 20 and 2 * counts.min() > counts.max()
    return REPEATED if is_code and (is_even or (subject and len(words) == 1)) else None
