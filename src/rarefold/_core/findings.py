"""Findings as decisions: a question that stops the work, or a mend that is made and said."""

import json
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from rarefold._core.errors import CheckFailed, RarefoldError, counted, warn

MEND, STOP, NOTE = "mend", "stop", "note"
# Values by their dotted keys in `params.yaml`.
Keys = dict[str, Any]


@dataclass
class Question:
    """Something that only the user can know, and that a wrong guess would make a wrong result of.

    `answers` takes what each answer means to the dotted keys of `params.yaml` that give it. An
    answer without keys is something to do to the data.
    """

    text: str
    answers: dict[str, Keys]

    def with_answers(self, as_lines: Callable[[Keys], list[str]]) -> str:
        """Return the question, and under each answer the lines that `as_lines` makes of it."""
        lines = [self.text]
        for meaning, keys in self.answers.items():
            lines.append(f"  {meaning} ({', '.join(keys)}):" if keys else f"  {meaning}.")
            lines += [f"      {line}" for line in as_lines(keys)]
        return "\n".join(lines)

    def __str__(self) -> str:
        return self.with_answers(as_yaml)


def as_yaml(keys: Keys) -> list[str]:
    """Return the keys as lines for their section of `params.yaml`."""
    return [
        f"{key.partition('.')[2]}: {json.dumps(value, ensure_ascii=False)}"
        for key, value in keys.items()
    ]


class OpenQuestions(CheckFailed):
    """The work stopped before any fit, since these `questions` have no answer.

    Whoever knows where the answers go sets `as_lines`, and says so in `advice`.
    """

    def __init__(self, questions: list[Question]) -> None:
        super().__init__(questions)
        self.questions = questions
        self.as_lines: Callable[[Keys], list[str]] = as_yaml
        self.advice = "An answer is a key of params.yaml, a flag or, in Python, one of `settings`."

    def __str__(self) -> str:
        title = f"{counted(len(self.questions), 'question')} must be answered first. {self.advice}"
        return "\n\n".join([title, *(one.with_answers(self.as_lines) for one in self.questions)])


class Finding(NamedTuple):
    """Something that was found in a table, and its `action`. A stop has a question's `answers`."""

    action: str
    kind: str
    columns: list[str]
    message: str
    answers: dict[str, Keys] | None = None


def questions_among(findings: Iterable[Finding]) -> list[Question]:
    """Return the question of each finding that stops the work."""
    return [Question(one.message, one.answers or {}) for one in findings if one.action == STOP]


@dataclass
class Findings:
    """What was asked and mended inside `gathering`."""

    questions: list[Question] = field(default_factory=list)
    mends: list[str] = field(default_factory=list)


_GATHERED: ContextVar[Findings | None] = ContextVar("findings", default=None)


@contextmanager
def gathering(stop: bool = True) -> Iterator[Findings]:
    """Let the block go on past its questions, and with `stop` raise them all at its end.

    They also take the place of a later error, which may only follow from a wrong guess.
    """
    token = _GATHERED.set(findings := Findings())
    try:
        yield findings
    except RarefoldError as error:
        if findings.questions:
            raise OpenQuestions(findings.questions) from error
        raise
    finally:
        _GATHERED.reset(token)
    if stop and findings.questions:
        raise OpenQuestions(findings.questions)


def ask(question: Question) -> None:
    """Stop for a question. Inside `gathering` this returns, and the caller goes on with a guess."""
    if (findings := _GATHERED.get()) is None:
        raise OpenQuestions([question])
    if question not in findings.questions:
        findings.questions.append(question)


def mended(text: str) -> None:
    """Say in one line what was mended, and which key undoes it."""
    if (findings := _GATHERED.get()) is None:
        warn(f"Mended. {text}")
    elif text not in findings.mends:
        findings.mends.append(text)
