"""Findings as decisions: a question that stops the work, or a mend that is made and said."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

from rarefold._core.errors import CheckFailed, counted, warn


@dataclass
class Question:
    """Something that only the user can know, and that a wrong guess would make a wrong result of.

    `answers` takes what each answer means to the dotted keys of `params.yaml` that give it.
    """

    text: str
    answers: dict[str, dict[str, Any]]

    def __str__(self) -> str:
        lines = [self.text]
        for meaning, keys in self.answers.items():
            settings = (
                f"{key}: {json.dumps(value, ensure_ascii=False)}" for key, value in keys.items()
            )
            lines.append(f"  {meaning}: {', '.join(settings)}")
        return "\n".join(lines)


class OpenQuestions(CheckFailed):
    """The work stopped before any fit, since these `questions` have no answer."""

    def __init__(self, questions: list[Question]) -> None:
        super().__init__(questions)
        self.questions = questions

    def __str__(self) -> str:
        title = f"{counted(len(self.questions), 'question')} must be answered first."
        return "\n\n".join([title, *map(str, self.questions)])


@dataclass
class Findings:
    """What was found inside `gathering`."""

    questions: list[Question] = field(default_factory=list)
    mends: list[str] = field(default_factory=list)


_GATHERED: ContextVar[Findings | None] = ContextVar("findings", default=None)


@contextmanager
def gathering() -> Iterator[Findings]:
    """Let the block go on past its questions, and raise them all at its end."""
    token = _GATHERED.set(findings := Findings())
    try:
        yield findings
    finally:
        _GATHERED.reset(token)
    if findings.questions:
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
        warn(text)
    elif text not in findings.mends:
        findings.mends.append(text)
