"""Incoming webhooks: any body starts a workflow."""

import json
import re
from contextlib import suppress
from functools import partial
from urllib.parse import parse_qsl

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from backends.decoding import decoded, encoding_named
from vfs.server.http.problems import json_response
from vfs.server.http.site import Site, caller, query_of, segment, whole_body
from vfs.server.rest.calls import ROOT

MAX_BODY_SIZE = 24 << 10

# Where senders put what stays the same when they try again.
_KEYS = ("idempotency-key", "webhook-id", "x-github-delivery")
_CHARSET = re.compile(r';\s*charset="?([\w-]+)', re.IGNORECASE)
_FIX = "Send it as UTF-8, or name its charset in Content-Type."
_NAME = re.compile(r"[A-Za-z][\w-]{0,62}", re.ASCII)


def _fields(text: str, media_type: str) -> dict[str, str]:
    """curl calls any body a form, so JSON is tried first."""
    with suppress(ValueError, RecursionError):
        if isinstance(value := json.loads(text), dict):
            plain = {name: item for name, item in value.items() if isinstance(item, str | int | float)}
            return {name: item if isinstance(item, str) else json.dumps(item) for name, item in plain.items()}
    return dict(parse_qsl(text)) if media_type.lower().startswith("application/x-www-form-urlencoded") else {}


def _charset(request: Request) -> str | None:
    found = _CHARSET.search(request.headers.get("content-type", ""))
    return encoding_named(found[1]) if found else None


async def _start(site: Site, request: Request) -> Response:
    async with caller(site, request) as client:
        text = decoded(await whole_body(request, MAX_BODY_SIZE), None, _charset(request), fix=_FIX)
        given = _fields(text, request.headers.get("content-type", "")) | query_of(request)
        inputs = {"body": text} | {name: value for name, value in given.items() if _NAME.fullmatch(name)}
        key = next(filter(None, map(request.headers.get, _KEYS)), None)
        return json_response(await client.start(segment(request, "workflow"), inputs=inputs, key=key), 202)


def routes(site: Site) -> list[Route]:
    return [Route(ROOT + "/hooks/{workflow:path}", partial(_start, site), methods=["POST"])]
