"""Reading a training table with all its findings, in the same way for every command."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

from rarefold._core.findings import (
    MEND,
    STOP,
    Finding,
    Findings,
    Keys,
    OpenQuestions,
    Question,
    as_yaml,
    ask,
    gathering,
    questions_among,
)
from rarefold.parameters.params import Params
from rarefold.project.data.census import Census
from rarefold.project.data.rows import read_data
from rarefold.project.data.streaming import Streamed, stream
from rarefold.quality.advice import about_columns, about_rows, findings_of
from rarefold.quality.profile import profile
from rarefold.reading.inputs import read_event_log
from rarefold.reading.logs import with_log_names
from rarefold.schema.infer import infer_columns
from rarefold.schema.sampled import Pieces
from rarefold.schema.source import Source
from rarefold.tasks.base import Task
from rarefold.tasks.registry import infer_task


@dataclass
class Examined:
    """A training table as it was read, its task, its conformed rows, any log, and its findings.

    Of a table that was `streamed`, the source is a pilot and the rows are a weighted sample.
    """

    source: Source
    task: Task
    rows: pd.DataFrame
    log: pd.DataFrame | None
    findings: list[Finding]
    streamed: Streamed | None = None

    @property
    def left_out(self) -> Pieces | None:
        """The rows that a sample of entities has left out, which their history still needs."""
        return self.streamed.left_out if self.streamed else None

    def profile(self) -> dict[str, Any]:
        """Return the description that `reports/profile.json` holds."""
        with gathering(stop=False):  # what conforming the rows finds is already listed
            described = profile(self.source, self.task, self.log, self.rows) | _listed(
                self.findings
            )
        return self.streamed.census.in_profile(described) if self.streamed else described


def examine(path: Path, params: Params, root: Path = Path(), stop: bool = True) -> Examined:
    """Read a labelled table and make its mends. With `stop`, raise all its open questions at once.

    The path of `data.events` starts at `root`.
    """
    try:
        with gathering(stop=False) as gathered:
            source = read_data(path, params.data, seed=params.seed)
            task = infer_task(source, repeats=params.split.repeats)
            rows = task.conform(source.table)
            events = params.data.events
            if events:
                entities = rows[task.schema.entity]
                task = task.changed(timeline=with_log_names(root / events, task.schema, entities))
            log = read_event_log(root / events, task.schema) if events else None
            if streamed := stream(path, source, task, log, params, gathered):
                task, rows = streamed.task, streamed.rows
            if log is not None:
                _ask_of_case(log[task.schema.entity], rows[task.schema.entity])
            findings = findings_of(source, task.for_split(params.split.method), rows, log)
    except OpenQuestions as error:
        raise _for_params(error, params) from error.__cause__
    sampled = streamed.findings(log) if streamed else []
    findings = [*sampled, *_of_reading(gathered), *findings]
    if stop:
        stop_for(findings, params)
    return Examined(source, task, rows, log, findings, streamed)


def _ask_of_case(logged: pd.Series, entities: pd.Series) -> None:
    """Stop if a log has the table's entities in another letter case, and so would lose events."""
    spellings = {name.casefold(): name for name in entities.dropna().unique()}
    for name in logged[~logged.isin(entities)].unique():
        if known := spellings.get(name.casefold()):
            text = f"The log of events has {name!r} where the table has {known!r}."
            return ask(Question(text, {"Write them alike, since letter case counts": {}}))


def profile_unlabelled(path: Path, params: Params) -> dict[str, Any]:
    """Return the profile of a table whose label is not named."""
    with gathering(stop=False) as gathered:
        source = read_data(path, params.data, labelled=False)
        schema = infer_columns(source)
        rows = schema.conform(source.table)
        described = profile(source, None, rows=rows)
        if source.weights is not None:
            described = Census(source, schema, sparse=1).of(path).in_profile(described)
    findings = [*about_columns(rows, schema), *about_rows(source, rows, schema)]
    return described | _listed([*_of_reading(gathered), *findings])


def _listed(findings: list[Finding]) -> dict[str, Any]:
    return {"warnings": [finding._asdict() for finding in findings]}


def _of_reading(gathered: Findings) -> list[Finding]:
    stops = [Finding(STOP, "reading", [], one.text, one.answers) for one in gathered.questions]
    return stops + [Finding(MEND, "reading", [], text) for text in gathered.mends]


def stop_for(findings: Iterable[Finding], params: Params) -> None:
    """Raise the questions among these findings, if there are any, with lines for `params.yaml`."""
    if questions := questions_among(findings):
        raise _for_params(OpenQuestions(questions), params)


def _for_params(error: OpenQuestions, params: Params) -> OpenQuestions:
    error.as_lines = partial(_lines_to_paste, params.to_dict())
    error.advice = (
        "Under `data:` in params.yaml, put each answer's lines in place of those keys' own. Join "
        "the lists of answers that share a key."
    )
    return error


def _lines_to_paste(sections: dict[str, Any], keys: Keys) -> list[str]:
    """Return an answer as lines of `params.yaml`, which keep what its lists already hold."""
    merged = {}
    for key, value in keys.items():
        section, _, name = key.partition(".")
        merged[key] = _merged(sections[section].get(name), value)
    return as_yaml(merged)


def _merged(present: Any, added: Any) -> Any:
    if isinstance(present, list) and isinstance(added, list):
        return list(dict.fromkeys([*present, *added]))
    if isinstance(present, dict) and isinstance(added, dict):
        return present | {name: _merged(present.get(name), value) for name, value in added.items()}
    return added
