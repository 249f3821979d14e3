"""The FastAPI application behind `rarefold serve`."""

import asyncio
import hmac
import logging
import re
import threading
import time
from collections.abc import Collection
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any

from fastapi import Depends, FastAPI, HTTPException, Query, Request
from fastapi.concurrency import run_in_threadpool
from fastapi.exceptions import RequestValidationError
from fastapi.openapi.utils import get_openapi
from fastapi.responses import JSONResponse
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer
from pydantic import BaseModel, ConfigDict, Field, ValidationError
from pydantic_core import from_json
from starlette.requests import ClientDisconnect

from rarefold import __version__
from rarefold._core.errors import RarefoldError, StageFailed
from rarefold._core.files import file_digest
from rarefold.explanation.reasons import Reason
from rarefold.model import answers
from rarefold.model.live import HISTORY
from rarefold.model.scorer import Scorer
from rarefold.serving.journal.access import JournalAccess
from rarefold.serving.opening import ModelSource
from rarefold.serving.service.rows import row_schema, rows_of

# The model that the service answers with, which is reloaded when its project or file changes.

# After a failed load, wait this long before the next try, so that not every request pays for one.
RETRY_SECONDS = 2


@dataclass(frozen=True)
class Served:
    """A scorer, and how its model is identified.

    `version` is its number in its project, or its file's checksum if no project published it.
    `problem` says why a newer model could not be loaded, and is otherwise empty.
    """

    scorer: Scorer
    version: int | str
    checksum: str
    problem: str = ""


class LiveModelWatcher:
    """A thread-safe holder of the live model, which reloads it after a publication or rollback.

    The `source` is asked again whenever its `model.skops`, or the `history.json` beside that, has
    changed. Every model gets the same `journal`.
    """

    def __init__(self, source: ModelSource, journal: JournalAccess | None = None) -> None:
        path = source.place if isinstance(source.place, Path) else source.place.model
        self._watched = (path, path.with_name(HISTORY))
        self._source = source
        self._journal = journal
        self._lock = threading.Lock()
        self._last_states = self._file_states()
        self._last_attempt = 0.0
        self._served = self._load(None)

    def now(self) -> Served:
        """Return the model for this request, after reloading it if the watched files changed.

        If the new model cannot be loaded, the old one is returned with `problem` set.
        """
        with self._lock:
            is_retry_due = (
                self._served.problem and time.monotonic() - self._last_attempt > RETRY_SECONDS
            )
            states = self._file_states()
            if states != self._last_states or is_retry_due:
                self._last_states = states
                self._last_attempt = time.monotonic()
                try:
                    self._served = self._load(self._served)
                except Exception as error:  # whatever is wrong with it, the old one still works
                    problem = f"Version {self._served.version} is still served, since: {error}"
                    self._served = replace(self._served, problem=problem)
            return self._served

    def _file_states(self) -> list[Any]:
        """Return the inode, modification time and size of each watched file that exists."""
        states = []
        for path in self._watched:
            try:
                status = path.stat()
            except OSError:
                continue
            states.append((status.st_ino, status.st_mtime_ns, status.st_size))
        return states

    def _load(self, old: Served | None) -> Served:
        """Load the live model, or keep `old` if the file's checksum is the same."""
        path = self._source.file()
        checksum = file_digest(path) if path.is_file() else ""
        if old and old.checksum == checksum:
            return replace(old, problem="")
        scorer = self._source.open(self._journal)
        if scorer.path != path:  # another version went live meanwhile
            checksum = file_digest(scorer.path)
        version = scorer.model.version
        return Served(scorer, checksum if version is None else version, checksum)


# Reading a request's body within limits of size and time, and refusing a bad one cheaply.

# An upload may pause for this long, and take this long in all. The largest body then needs about
# 1 Mbit/s.
PAUSE_SECONDS = 10
UPLOAD_SECONDS = 120
# A parsed value takes about ten times the memory of its text. So before parsing, a body is limited
# to this many objects and lists, and each object to this many fields that the model does not need.
MAX_CONTAINERS = 200_000
MAX_OTHER_FIELDS = 1_000
# Free text has commas too. This many are allowed whatever the number of rows.
SPARE_COMMAS = 100_000
# A message is cut to about this length, since it may quote what the client sent.
MAX_MESSAGE_LENGTH = 1_000
# A sentence that advises a command-line flag, which a client of the service cannot pass.
_FLAG_ADVICE = re.compile(r"(?<=\. )If the names are in .* --header\.$| \(--[a-z-]+\)")


class Problem(BaseModel):
    """The body of every response that refuses a request."""

    detail: str


def briefly(message: str) -> str:
    """Return a message for a client, without advice on flags and with any long middle cut out.

    >>> briefly("Set data.decimal (--decimal) to '.' or ','.")
    "Set data.decimal to '.' or ','."
    """
    if len(message) > MAX_MESSAGE_LENGTH:
        half = MAX_MESSAGE_LENGTH // 2
        message = f"{message[:half]} … {message[-half:]}"
    return _FLAG_ADVICE.sub("", message).strip()


async def read_body(request: Request, max_bytes: int) -> bytes:
    """Return the request's body, or raise status 413 if it is too large and 408 if too slow."""
    too_large = HTTPException(413, f"The body is past the limit of {max_bytes:,} bytes.")
    if int(request.headers.get("content-length", "0")) > max_bytes:
        raise too_large
    clock = asyncio.get_running_loop().time
    deadline = clock() + UPLOAD_SECONDS
    body = bytearray()
    try:
        async with asyncio.timeout(PAUSE_SECONDS) as timeout:
            async for chunk in request.stream():
                if len(body) + len(chunk) > max_bytes:
                    raise too_large
                body += chunk
                timeout.reschedule(min(clock() + PAUSE_SECONDS, deadline))
    # The server cancels the uploads that are still going when it must stop.
    except (TimeoutError, asyncio.CancelledError):
        detail = "The body did not arrive in time."
        raise HTTPException(408, detail, {"Connection": "close"}) from None
    except ClientDisconnect:
        detail = f"A client hung up after sending {len(body):,} bytes of its request."
        logging.getLogger("uvicorn.error").warning(detail)
        raise HTTPException(400, detail) from None
    return bytes(body)


def parse_body(body: bytes, n_columns: int) -> Any:
    """Return the JSON in a body of rows with `n_columns` needed fields, or raise 413 or 422."""
    n_objects = body.count(b"{")
    max_commas = n_objects * (n_columns + MAX_OTHER_FIELDS) + SPARE_COMMAS
    if n_objects + body.count(b"[") > MAX_CONTAINERS or body.count(b",") > max_commas:
        raise HTTPException(
            413, "The body has far more values than its rows need. Send only the model's columns."
        )
    try:
        return from_json(body)
    except ValueError as error:
        raise HTTPException(422, f"The body: Invalid JSON: {error}.") from None


# The FastAPI application behind `rarefold serve`.

# These limits keep one request from using up the memory, or from delaying the others for long.
MAX_BODY_BYTES = 16 * 2**20
MAX_ROWS = 10_000
# Explaining a row costs many predictions, so fewer are allowed.
MAX_EXPLAINED_ROWS = 1_000
MAX_ASKED = 100
REFUSALS = {
    401: "The service has a token, and the request did not send it.",
    403: "The service has no token, and the request came from another site's page.",
    408: "The body did not arrive in time.",
    413: "The body has too many bytes, rows or fields.",
    422: "The body or a row is not valid. The detail names the field.",
    503: "The journal cannot be used, so nothing was answered. Send the rows again later.",
}

# No other site can have an address, or a name that is not in the public DNS, as its own.
_LOCAL_HOST = re.compile(r"[\d.]+|\[[\da-f:.]+\]|[\w-]+|.+\.localhost")

# It means the same as the body's field, which is the documented way to ask for reasons.
ExplainInQuery = Annotated[bool, Query(include_in_schema=False)]


class Question(BaseModel):
    """The body of a request to /predict."""

    model_config = ConfigDict(extra="forbid", strict=True)

    rows: list[dict[str, Any]] = Field(min_length=1, max_length=MAX_ROWS, fail_fast=True)
    explain: bool = Field(
        default=False,
        description=f"Add each row's leading reasons, for at most {MAX_EXPLAINED_ROWS:,} rows.",
    )
    threshold: float | None = Field(
        default=None, ge=0, le=1, description="A probability threshold to replace the model's."
    )
    quantiles: list[float] | None = Field(
        default=None, max_length=MAX_ASKED, description="For a model of values, their levels."
    )
    above: list[float] | None = Field(
        default=None, max_length=MAX_ASKED, description="For a model of values, limits to pass."
    )


class Prediction(BaseModel):
    """The prediction for one row."""

    prediction: str | None = Field(description="Null if the rule top_per lacks a whole period.")
    period: str | None = Field(default=None, description="For a register, the period's start.")
    rank: int | None = Field(default=None, description="For a register, among the rows sent.")
    probability: float | None = Field(
        default=None, description="The probability of being in any rare class."
    )
    probabilities: dict[str, float] | None = Field(
        default=None, description="The probability of each class, if there are more than two."
    )
    expected: float | None = Field(default=None, description="The expected value.")
    quantiles: dict[str, float] | None = Field(
        default=None, description="The value's quantile at each level."
    )
    above: dict[str, float] | None = Field(
        default=None, description="The chance of a value above each limit."
    )
    expected_loss: float | None = Field(
        default=None, description="The probability times the row's amount, with data.amount."
    )
    background_below: float | None = Field(
        default=None,
        description="For a model of background alone, the fraction of it that scores lower.",
    )
    unusual: bool | None = Field(
        default=None, description="Whether the spectrum is unlike every class."
    )
    unknown: bool | None = Field(
        default=None, description="Whether the spectrum holds something that no class explains."
    )
    unknown_score: float | None = Field(
        default=None, description="How poorly the classes explain it. Above 1 it is unknown."
    )
    nearest: str | None = Field(
        default=None, description='The class that it gets, also where `prediction` is "unknown".'
    )
    sources: str | None = Field(
        default=None, description='What a spectrum of counts holds, as "Co-60 + Cs-137".'
    )
    doubtful: str | None = Field(description="Why the answer is not to be trusted, or null.")
    reasons: list[Reason] | None = None


class Reply(BaseModel):
    """The body of the response from /predict."""

    predictions: list[Prediction]
    version: int | str
    warnings: list[str]


class Health(BaseModel):
    """The body of the response from /health."""

    status: str = Field(description='"ok", or "stale" while a newer model cannot be opened.')
    version: int | str


def build_app(
    following: LiveModelWatcher, token: str | None = None, hosts: Collection[str] | None = ()
) -> FastAPI:
    """Return the application with the routes /predict, /health and /openapi.json.

    `following` supplies the scorer for each request. If `token` is given, every route except
    /health needs it as a bearer token. Otherwise they refuse other sites' pages, and any public
    host name that is not among `hosts`, unless that is None. Rows are recorded in any journal
    before they are answered.
    """
    bearer = Depends(HTTPBearer(auto_error=False))

    async def check_token(sent: HTTPAuthorizationCredentials | None = bearer) -> None:
        if not (sent and token and hmac.compare_digest(sent.credentials.encode(), token.encode())):
            hint = "Send the service's token as `Authorization: Bearer TOKEN`."
            raise HTTPException(401, hint, {"WWW-Authenticate": "Bearer"})

    async def check_site(request: Request) -> None:
        host = request.headers.get("host", "localhost").lower()
        origin = request.headers.get("origin")
        if origin is not None and origin.lower().partition("://")[2] != host:
            raise HTTPException(403, REFUSALS[403])
        # A site can point its own name at this machine, and its pages then have the same origin.
        name = re.sub(r":\d*$", "", host)
        if hosts is not None and name not in hosts and not _LOCAL_HOST.fullmatch(name):
            detail = f"{name!r} is not this machine's name. Behind a proxy, set RAREFOLD_TOKEN."
            raise HTTPException(403, detail)

    journal_failed_at = 0.0

    def answer(body: bytes, explain: bool, arrived_at: float) -> JSONResponse:
        nonlocal journal_failed_at
        # Those who queued behind a locked journal would each wait as long again.
        if journal_failed_at > arrived_at:
            raise HTTPException(503, REFUSALS[503])
        try:
            return JSONResponse(_reply(following.now(), body, explain))
        except StageFailed as error:
            journal_failed_at = time.monotonic()
            logging.getLogger("uvicorn.error").error("%s", error)  # it names the database
            raise HTTPException(503, REFUSALS[503]) from None

    # FastAPI's documentation pages are off, since they would load scripts from another site.
    app = FastAPI(openapi_url=None)
    app.add_exception_handler(HTTPException, _refusal)
    app.add_exception_handler(RequestValidationError, _refusal)
    guards = [Depends(check_token if token else check_site)]
    refusals: Any = {
        status: {"model": Problem, "description": text} for status, text in REFUSALS.items()
    }

    @app.post("/predict", response_model=Reply, responses=refusals, dependencies=guards)
    async def predict(request: Request, explain: ExplainInQuery = False) -> JSONResponse:
        """Return a prediction for each row, which is marked `doubtful` if the row looks broken."""
        body = await read_body(request, MAX_BODY_BYTES)
        return await run_in_threadpool(answer, body, explain, time.monotonic())

    @app.get("/health")
    async def health() -> Health:
        # Not on the requests' threads, which may all be waiting for the journal.
        served = await asyncio.to_thread(following.now)
        return Health(status="stale" if served.problem else "ok", version=served.version)

    @app.get("/openapi.json", include_in_schema=False, dependencies=guards)
    def openapi() -> dict[str, Any]:
        specification = get_openapi(title="Rarefold", version=__version__, routes=app.routes)
        body_schema = Question.model_json_schema()
        body_schema["properties"]["rows"]["items"] = row_schema(following.now().scorer.model)
        specification["paths"]["/predict"]["post"]["requestBody"] = {
            "required": True,
            "content": {"application/json": {"schema": body_schema}},
        }
        return specification

    return app


async def _refusal(request: Request, error: Any) -> JSONResponse:
    """Return any refusal as a `Problem`, including FastAPI's own for a bad query."""
    if isinstance(error, RequestValidationError):
        error = _invalid(error.errors()[0])
    return JSONResponse({"detail": briefly(error.detail)}, error.status_code, error.headers)


def _invalid(problem: Any) -> HTTPException:
    """Return the refusal for one of pydantic's errors."""
    location = ".".join(map(str, problem["loc"])) or "The body"
    status = 413 if problem["type"] == "too_long" else 422
    return HTTPException(status, f"{location}: {problem['msg']}.")


def _question(body: bytes, n_columns: int) -> Question:
    """Return a validated request to /predict, or raise status 413 or 422."""
    content = parse_body(body, n_columns)
    if not isinstance(content, dict):
        raise HTTPException(422, 'The body: Input should be an object, such as {"rows": [...]}.')
    # Pydantic would describe every unknown key, and there may be very many.
    unknown = next((key for key in content if key not in Question.model_fields), None)
    if unknown is not None:
        raise HTTPException(422, f"{unknown:.80}: Extra inputs are not permitted.")
    try:
        return Question.model_validate(content)
    except ValidationError as error:
        raise _invalid(error.errors(include_input=False)[0]) from None


def _reply(served: Served, body: bytes, explain: bool) -> dict[str, Any]:
    """Validate a request to /predict and return the response's JSON, or raise status 413 or 422."""
    scorer = served.scorer
    question = _question(body, len(scorer.model.steps.inputs))
    explain = explain or question.explain
    if explain and len(question.rows) > MAX_EXPLAINED_ROWS:
        raise HTTPException(413, f"rows: at most {MAX_EXPLAINED_ROWS:,} can be explained at once.")
    try:
        rows = rows_of(scorer, question.rows)
        asked = question.threshold, question.quantiles, question.above
        answered, findings = scorer.score(
            rows, answers.Request.of(scorer.model.task, *asked), explain
        )
    except StageFailed:
        raise
    except RarefoldError as error:
        raise HTTPException(422, str(error)) from None
    warnings = [briefly(text) for text in (*findings, served.problem) if text]
    predictions = answers.as_records(scorer.schema, answered)
    return {"predictions": predictions, "version": served.version, "warnings": warnings}
