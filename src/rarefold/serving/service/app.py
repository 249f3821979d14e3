"""The HTTP service."""

import hmac
from dataclasses import asdict
from typing import Any

import numpy as np
from fastapi import Depends, FastAPI, HTTPException, Request
from fastapi.concurrency import run_in_threadpool
from fastapi.openapi.utils import get_openapi
from fastapi.responses import JSONResponse
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from rarefold import __version__
from rarefold._core.errors import RarefoldError
from rarefold.explanation.reasons import Reason
from rarefold.serving.scoring.answers import answer, filled, reasons_for
from rarefold.serving.service.rows import as_table, row_schema
from rarefold.serving.service.served import Following, Served

MAX_BODY_BYTES, MAX_ROWS, MAX_EXPLAINED_ROWS = 16 * 2**20, 10_000, 1_000


class Question(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)

    rows: list[dict[str, Any]] = Field(min_length=1, max_length=MAX_ROWS)
    explain: bool = Field(default=False, description="Add each row's leading reasons.")
    threshold: float | None = Field(
        default=None, ge=0, le=1, description="In place of the model's."
    )


class Prediction(BaseModel):
    prediction: str
    probability: float | None = Field(default=None, description="Of any rare class.")
    probabilities: dict[str, float] | None = Field(default=None, description="Of several classes.")
    background_below: float | None = Field(default=None, description="For background alone.")
    unusual: bool | None = Field(default=None, description="A spectrum unlike every class.")
    reasons: list[Reason] | None = None


class Reply(BaseModel):
    predictions: list[Prediction]
    version: int | str
    warnings: list[str]


class Health(BaseModel):
    status: str = Field(description='"ok", or "stale" while a newer model cannot be opened.')
    version: int | str


def build_app(following: Following, token: str | None = None) -> FastAPI:
    """With a `token`, all but /health needs it."""
    bearer = HTTPBearer(auto_error=False)

    async def check_token(given: HTTPAuthorizationCredentials | None = Depends(bearer)) -> None:  # noqa: B008
        if not (
            given and token and hmac.compare_digest(given.credentials.encode(), token.encode())
        ):
            hint = "Send the service's token as `Authorization: Bearer TOKEN`."
            raise HTTPException(401, hint, {"WWW-Authenticate": "Bearer"})

    # FastAPI's own pages would load scripts from another site.
    app, guards = FastAPI(openapi_url=None), [Depends(check_token)] if token else []

    @app.post("/predict", response_model=Reply, dependencies=guards)
    async def predict(request: Request, explain: bool = False) -> JSONResponse:
        """A prediction for each row, with warnings if the rows are unlike the training rows."""
        body = await _limited_body(request)
        return await run_in_threadpool(lambda: JSONResponse(_reply(following.now(), body, explain)))

    @app.get("/health")
    def health() -> Health:
        served = following.now()
        return Health(status="stale" if served.problem else "ok", version=served.version)

    @app.get("/openapi.json", include_in_schema=False, dependencies=guards)
    def openapi() -> dict[str, Any]:
        described = get_openapi(title="Rarefold", version=__version__, routes=app.routes)
        question = Question.model_json_schema()
        question["properties"]["rows"]["items"] = row_schema(following.now().model)
        content = {"application/json": {"schema": question}}
        described["paths"]["/predict"]["post"]["requestBody"] = {
            "required": True,
            "content": content,
        }
        return described

    return app


async def _limited_body(request: Request) -> bytes:
    body, declared = bytearray(), request.headers.get("content-length", "0")
    too_large = HTTPException(413, f"The body is past the limit of {MAX_BODY_BYTES:,} bytes.")
    if int(declared) > MAX_BODY_BYTES:
        raise too_large
    async for chunk in request.stream():
        if len(body) + len(chunk) > MAX_BODY_BYTES:
            raise too_large
        body += chunk
    return bytes(body)


def _reply(served: Served, body: bytes, explain: bool) -> dict[str, Any]:
    try:
        question = Question.model_validate_json(body)
    except ValidationError as error:
        problem = error.errors()[0]
        place = ".".join(map(str, problem["loc"])) or "The body"
        status = 413 if problem["type"] == "too_long" else 422
        raise HTTPException(status, f"{place}: {problem['msg']}.") from None
    if (explain := explain or question.explain) and len(question.rows) > MAX_EXPLAINED_ROWS:
        raise HTTPException(413, f"rows: at most {MAX_EXPLAINED_ROWS:,} can be explained at once.")
    try:
        predictions, findings = _predictions(served, question, explain)
    except RarefoldError as error:
        raise HTTPException(422, str(error)) from None
    warnings = findings + [served.problem] * bool(served.problem)
    return {"predictions": predictions, "version": served.version, "warnings": warnings}


def _predictions(served: Served, question: Question, explain: bool) -> tuple[list[Any], list[str]]:
    model, schema = served.model, served.model.schema_
    rows = schema.conform(given := as_table(model, question.rows))
    answers, check = answer(model, rows, question.threshold), model.batch_check()
    check.add(rows, answers.usual_alarms)
    columns = {name: values.tolist() for name, values in answers.columns.items()}
    if len(schema.classes) > 2:
        each = np.transpose([columns.pop(f"probability_{label}") for label in schema.classes])
        columns["probability"] = answers.risk.tolist()
        columns["probabilities"] = [
            dict(zip(schema.classes, row, strict=True)) for row in each.tolist()
        ]
    if explain:
        reasons = reasons_for(model, given, filled(model, rows), answers.alarms)
        columns["reasons"] = [[asdict(reason) for reason in row] for row in reasons]
    predictions = [
        dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)
    ]
    return predictions, check.findings()
