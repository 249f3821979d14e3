"""What a column's name says about whether it identifies rows, people or things, or is a time."""

import re

_ID_WORDS = {"id", "uid", "uuid", "guid", "pid", "mrn", "key", "serial", "identifier"}
ROW_WORDS = {"index", "row", "rownames", "rowname", "unnamed"}
NUMBER_WORDS = {"number", "no", "nbr", "num", "nr", "ref", "reference", "code"}
# What rows are usually observations of. A column with just one of `PEOPLE` as its name is an
# identifier, while the other words could also name a measurement.
PEOPLE = {
    "animal", "applicant", "borrower", "client", "cust", "customer", "donor", "employee",
    "individual", "mouse", "participant", "patient", "person", "player", "respondent", "specimen",
    "student", "subj", "subject", "user",
}  # fmt: skip
SUBJECTS = PEOPLE | {
    "account", "batch", "card", "case", "child", "claim", "device", "encounter", "engine", "family",
    "household", "loan", "lot", "machine", "member", "policy", "sample", "sensor", "session",
    "vehicle", "wafer",
}  # fmt: skip
_TIME = re.compile(
    r"(?i)(time[\W_]*)?(stamp|step|cycle|hour|day|week|month|year|period)|time|t|tick"
)
_REPLICATE = re.compile(
    r"(?i)[\W_]+(run|rep|replicate|repeat|scan|measurement)[\W_]?(\d{1,2}|[a-z])(\.\w{1,5})?$"
)


def without_replicate(name: str) -> str:
    """Return the name of a measurement's sample, if it ends in the number of a replicate.

    >>> [without_replicate(name) for name in ("S12_RunA", "oil 3 rep 2.csv", "S_12", "my_report")]
    ['S12', 'oil 3', 'S_12', 'my_report']
    """
    return _REPLICATE.sub("", name)


def words_of(name: object) -> list[str]:
    """Split a column's name into lower-case words, so that "PatientID" gives "patient" and "id"."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", str(name)).replace("#", " no").lower()
    words = re.findall(r"[^\W\d_]+|\d+", spaced)
    if len(words) == 1 and words[0].removesuffix("id") in SUBJECTS - {words[0]}:
        return [words[0].removesuffix("id"), "id"]
    return words or [""]


def is_named_as_id(name: object) -> bool:
    """Return whether a column's name alone says that it is an identifier.

    >>> [is_named_as_id(name) for name in ("PatientID", "policy_number", "humid", "atomic_number")]
    [True, True, False, False]
    """
    words = words_of(name)
    numbers_a_subject = words[-1] in NUMBER_WORDS and bool(SUBJECTS & set(words[-2:-1]))
    return words[-1] in _ID_WORDS or words[0] == "id" or numbers_a_subject


def names_a_subject(name: object) -> bool:
    """Return whether a column's whole name is that of a thing which is observed many times."""
    words = words_of(name)
    return is_named_as_id(name) or (len(words) == 1 and words[0] in SUBJECTS)


def is_named_as_time(name: object) -> bool:
    return bool(_TIME.fullmatch(str(name)))


def is_personal(name: object) -> bool:
    """Return whether a column's name says that it holds subjects' names or email addresses."""
    words = words_of(name)
    return words[-1] in ("name", "email") and (len(words) == 1 or bool(SUBJECTS & set(words)))
