"""The REST routes that are each one method of `Client`, with JSON in and out, and `/events`."""

from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any, NamedTuple

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from vfs.client import Client
from vfs.server.http.downloads import versions_in
from vfs.server.http.events import send_events
from vfs.server.http.problems import HttpError, json_response
from vfs.server.http.signatures import signature_of
from vfs.server.http.site import Exchange, Reply, Site, caller, json_body, query_of, segment

ROOT = "/v1/{workspace}"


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


def routes(site: Site) -> list[Route]:
    calls = [Route(ROOT + call.path, partial(_answer, site, call), methods=[call.verb]) for call in CALLS]
    return [*calls, Route(ROOT + "/events", Exchange(partial(_follow, site)), methods=["GET"])]
