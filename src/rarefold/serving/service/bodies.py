"""Reading a request's body within limits of size and time, and refusing a bad one cheaply."""

import asyncio
import logging
import re
from typing import Any

from fastapi import HTTPException, Request
from pydantic import BaseModel
from pydantic_core import from_json
from starlette.requests import ClientDisconnect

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
