"""What every route is given, and reading a request."""

import base64
import json
import re
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl, unquote

import trio
from starlette.requests import Request
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from vfs.client import Client
from vfs.server.http.problems import HttpError
from vfs.server.http.sessions import FrontEnd, Sessions

MAX_JSON_SIZE = 1 << 20
# One that fits in a bigint.
NUMBER = re.compile(r"[0-9]{1,18}")

_SILENCE_SECONDS = 120

Reply = Callable[[Response], Awaitable[None]]


@dataclass(frozen=True)
class Site:
    """The server's state, which every route is given."""

    sessions: Sessions
    # Where uploads gather.
    uploads: Path
    largest_file: int
    # Set when the server is asked to stop, so that streams can end.
    stopping: trio.Event


class Exchange:
    """An ASGI endpoint whose handler sends its response itself, and so can hold things open meanwhile."""

    def __init__(self, handler: Callable[[Request, Reply], Awaitable[None]]) -> None:
        self._handler = handler

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await self._handler(Request(scope, receive), lambda response: response(scope, receive, send))


def address_of(request: Request) -> str:
    return request.client.host if request.client else ""


def segment(request: Request, name: str) -> str:
    """Routes match the path as it was sent, so that a name may hold any byte."""
    return unquote(request.path_params[name], errors="surrogateescape")


def query_of(request: Request) -> dict[str, str]:
    text = request.scope["query_string"].decode(errors="surrogateescape")
    return dict(parse_qsl(text, keep_blank_values=True, errors="surrogateescape"))


def token_in(request: Request) -> str | None:
    """A bearer token; or a password, for senders of webhooks that can only be given a URL."""
    scheme, _, given = request.headers.get("authorization", "").strip().partition(" ")
    if scheme.lower() == "basic":
        with suppress(ValueError):
            return base64.b64decode(given).decode().partition(":")[2]
    return given.strip() if scheme.lower() == "bearer" else None


def no_token() -> HttpError:
    return HttpError(
        401, "This needs a token. Send Authorization: Bearer TOKEN, from mountctl agent token NAME."
    )


@asynccontextmanager
async def caller(site: Site, request: Request, front_end: FrontEnd = "rest") -> AsyncIterator[Client]:
    if (token := token_in(request)) is None:
        raise no_token()
    async with site.sessions.by_token(token, front_end, address_of(request)) as client:
        if "workspace" in request.path_params and segment(request, "workspace") != client.workspace.name:
            raise HttpError(
                404, f"This token is for the workspace {client.workspace.name}. Use that in the URL."
            )
        yield client


def too_large(limit: int) -> HttpError:
    return HttpError(413, f"The body is over the limit of {limit:,} bytes here. Send less.")


def body_chunks(request: Request, limit: int) -> AsyncIterator[bytes]:
    """One that is known to be too large is refused before any of it is read."""
    length = request.headers.get("content-length", "")
    if length.isdecimal() and int(length[:30]) > limit:
        raise too_large(limit)
    if request.headers.get("content-encoding", "identity").lower() != "identity":
        raise HttpError(415, "A body is taken as it is. Send it without Content-Encoding.")
    return _counted(request.stream(), limit)


async def _counted(chunks: AsyncIterator[bytes], limit: int) -> AsyncIterator[bytes]:
    size = 0
    while True:
        with trio.move_on_after(_SILENCE_SECONDS) as waiting:
            chunk = await anext(chunks, None)
        if waiting.cancelled_caught:
            raise HttpError(408, f"No more of the body came for {_SILENCE_SECONDS} s. Send it again.")
        if chunk is None:
            return
        if (size := size + len(chunk)) > limit:
            raise too_large(limit)
        yield chunk


async def whole_body(request: Request, limit: int = MAX_JSON_SIZE) -> bytes:
    return b"".join([chunk async for chunk in body_chunks(request, limit)])


async def json_body(request: Request) -> dict[str, Any]:
    try:
        value = json.loads((await whole_body(request)).strip() or b"{}")
    except (ValueError, RecursionError) as error:
        raise HttpError(400, f"The body is not JSON ({error}). Send one object.") from None
    if not isinstance(value, dict):
        raise HttpError(400, "The body is not a JSON object. Send one, like {}.")
    return value
