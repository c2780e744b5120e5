"""The REST routes that are each one method of `Client`: JSON calls, `/events` and incoming webhooks."""

import json
import re
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple
from urllib.parse import parse_qsl

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from backends.decoding import decoded, encoding_named
from vfs.client import Client
from vfs.server.http.downloads import versions_in
from vfs.server.http.events import send_events
from vfs.server.http.problems import HttpError, json_response
from vfs.server.http.signatures import signature_of
from vfs.server.http.site import Exchange, Reply, Site, caller, json_body, query_of, segment, whole_body

ROOT = "/v1/{workspace}"
MAX_HOOK_SIZE = 24 << 10

# Where senders put what stays the same when they try again.
_KEYS = ("idempotency-key", "webhook-id", "x-github-delivery")
_CHARSET = re.compile(r';\s*charset="?([\w-]+)', re.IGNORECASE)
_FIX = "Send it as UTF-8, or name its charset in Content-Type."
_NAME = re.compile(r"[A-Za-z][\w-]{0,62}", re.ASCII)


class Call(NamedTuple):
    """A route, and the method of `Client` that answers it."""

    verb: str
    path: str
    method: Callable[..., Awaitable[Any]]
    status: int = 200

    @property
    def has_body(self) -> bool:
        return self.verb in ("POST", "PUT", "PATCH")

    @property
    def takes_version(self) -> bool:
        return "if_version" in signature_of(self.method).parameters


CALLS = [
    Call("PATCH", "/files/{path:path}", Client.edit),
    Call("GET", "/stat/{path:path}", Client.stat),
    Call("GET", "/tree", Client.tree),
    Call("POST", "/folders", Client.mkdir),
    Call("POST", "/symlinks", Client.symlink),
    Call("POST", "/executable", Client.set_executable),
    Call("POST", "/move", Client.move),
    Call("POST", "/announced-moves", Client.announce_move, 204),
    Call("GET", "/log", Client.log),
    Call("GET", "/diff", Client.diff),
    Call("POST", "/restore", Client.restore),
    Call("POST", "/undo", Client.undo),
    Call("GET", "/search", Client.search),
    Call("GET", "/grep", Client.grep),
    Call("GET", "/playbooks", Client.playbooks),
    Call("GET", "/requests", Client.requests),
    Call("POST", "/requests", Client.submit, 201),
    Call("GET", "/requests/{number}", Client.request),
    Call("POST", "/requests/{number}/comments", Client.comment, 201),
    Call("POST", "/requests/{number}/approve", Client.approve),
    Call("POST", "/requests/{number}/reject", Client.reject),
    Call("POST", "/requests/{number}/withdraw", Client.withdraw),
    Call("GET", "/conflicts", Client.conflicts),
    Call("POST", "/conflicts/{number}/resolve", Client.resolve, 204),
    Call("GET", "/locks", Client.locks),
    Call("PUT", "/locks/{path:path}", Client.lock),
    Call("DELETE", "/locks/{path:path}", Client.unlock, 204),
    Call("GET", "/workflows", Client.workflows),
    Call("GET", "/runs", Client.runs),
    Call("POST", "/runs", Client.start, 202),
    Call("GET", "/runs/{number}", Client.run),
    Call("POST", "/runs/{number}/cancel", Client.cancel),
    Call("POST", "/runs/{number}/retry", Client.retry),
    Call("GET", "/me", Client.me),
    Call("GET", "/agents", Client.agents),
    Call("POST", "/agents", Client.add_agent, 201),
    Call("PUT", "/agents/{name}/view", Client.set_view),
    Call("POST", "/agents/{name}/pause", Client.pause, 204),
    Call("DELETE", "/agents/{name}", Client.remove_agent, 204),
    Call("GET", "/shares", Client.shares),
    Call("POST", "/shares", Client.share, 201),
    Call("DELETE", "/shares/{share}", Client.revoke_share, 204),
]


async def _answer(site: Site, call: Call, request: Request) -> Response:
    async with caller(site, request) as client:
        given = query_of(request) | (await json_body(request) if call.has_body else {})
        given |= {name: segment(request, name) for name in request.path_params if name != "workspace"}
        if call.takes_version and (versions := versions_in(request, "if-match")):
            given["if_version"] = versions
        for header in ("If-None-Match", *["If-Match"] * (not call.takes_version)):
            if call.verb != "GET" and header in request.headers:
                raise HttpError(400, f"This route cannot honour {header}. Send the request without it.")
        result = await call.method(client, **signature_of(call.method).arguments(given))
    return Response(status_code=204) if call.status == 204 else json_response(result, call.status)


async def _follow(site: Site, request: Request, reply: Reply) -> None:
    async with caller(site, request) as client:
        await send_events(site, request, reply, client)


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
    """An incoming webhook: any body starts a workflow."""
    async with caller(site, request) as client:
        text = decoded(await whole_body(request, MAX_HOOK_SIZE), None, _charset(request), fix=_FIX)
        given = _fields(text, request.headers.get("content-type", "")) | query_of(request)
        inputs = {"body": text} | {name: value for name, value in given.items() if _NAME.fullmatch(name)}
        key = next(filter(None, map(request.headers.get, _KEYS)), None)
        return json_response(await client.start(segment(request, "workflow"), inputs=inputs, key=key), 202)


def routes(site: Site) -> list[Route]:
    return [
        *(Route(ROOT + call.path, partial(_answer, site, call), methods=[call.verb]) for call in CALLS),
        Route(ROOT + "/events", Exchange(partial(_follow, site)), methods=["GET"]),
        Route(ROOT + "/hooks/{workflow:path}", partial(_start, site), methods=["POST"]),
    ]
