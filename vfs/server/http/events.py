"""Saves as server-sent events. An event's id is its commit, so a client resumes with no gap."""

import json
from collections.abc import AsyncGenerator
from typing import Annotated

import trio
from msgspec import Meta, to_builtins
from starlette.requests import Request
from starlette.responses import StreamingResponse

from vfs.client import Client
from vfs.client.base import WorkspacePath
from vfs.client.history import Events
from vfs.core.tasks import wait_for_any
from vfs.server.http.signatures import signature_of
from vfs.server.http.site import Reply, Site, query_of

# Proxies close a connection that is silent for long.
_PING_SECONDS = 15


def following(
    _: Client,
    path: WorkspacePath = "/",
    after: Annotated[int, Meta(ge=0, description="The commit to go on from.")] | None = None,
    limit: Annotated[int, Meta(ge=1, description="End after this many.")] | None = None,
) -> None:
    """Follow saves as they happen. Each event's data is a save, as in the log, and its id is the commit."""


async def _stream(events: Events, start: int, limit: int | None) -> AsyncGenerator[str, None]:
    # With an id from the start, a client that reconnects before any event misses none.
    yield f"retry: 1000\nid: {start}\n\n"
    while limit is None or limit > 0:
        saves = []
        with trio.move_on_after(_PING_SECONDS):
            saves = (await events.batch())[:limit]
        limit = limit and limit - len(saves)
        yield "".join(f"id: {s.commit}\ndata: {json.dumps(to_builtins(s))}\n\n" for s in saves) or ":\n\n"


async def send_events(site: Site, request: Request, reply: Reply, client: Client, *ends: trio.Event) -> None:
    """Until the server stops, or one of `ends` is set."""
    resumed = {"after": last} if (last := request.headers.get("last-event-id")) else {}
    options = signature_of(following).arguments(query_of(request) | resumed)
    start = await client.head() if options["after"] is None else options["after"]
    stream = _stream(await client.events(options["path"], after=start), start, options["limit"])
    response = StreamingResponse(stream, headers={"X-Accel-Buffering": "no"}, media_type="text/event-stream")

    async def end() -> None:
        await wait_for_any(site.stopping, *ends)
        nursery.cancel_scope.cancel()

    async with trio.open_nursery() as nursery:
        nursery.start_soon(end)
        await reply(response)
        nursery.cancel_scope.cancel()
