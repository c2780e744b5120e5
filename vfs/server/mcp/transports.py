"""The tools on the official SDK, over standard input and output or over HTTP, with a limit on their rate."""

import base64
import errno
import math
import time
from collections.abc import AsyncIterator, Callable, Hashable
from contextlib import asynccontextmanager
from importlib.metadata import version
from typing import Any

from mcp import types
from mcp.server.context import ServerRequestContext
from mcp.server.lowlevel import Server
from mcp.server.stdio import stdio_server
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from mcp.shared.exceptions import MCPError
from starlette.requests import Request
from starlette.routing import Route
from starlette.types import Receive, Scope, Send

from backends import CairnError
from vfs.client import Client
from vfs.control.reports import conflict_lines
from vfs.core.lru import LruDict
from vfs.server.http.problems import explained
from vfs.server.http.signatures import signature_of
from vfs.server.http.site import Site, caller
from vfs.server.mcp.answers import Image, bounded
from vfs.server.mcp.tools import TOOLS

_MAX_CALLERS = 10_000
MAX_MESSAGE_SIZE = 16 << 20


_INSTRUCTIONS = (
    "A workspace of files that you share with other agents. Each save is a commit in your name, which they "
    "see at once. You have a view: some paths are hidden or read-only, and under `propose` your writes wait "
    "for a person. Begin with `playbooks`, and `read` /.vfs/status for your view. Read a file before you "
    "replace it, so that what others save meanwhile is merged. A refusal says what to do."
)

Context = ServerRequestContext[Any, Any]


class RateLimit:
    """A token bucket for each caller, which holds a minute's calls. A refused call takes nothing from it."""

    def __init__(self, per_minute: int, clock: Callable[[], float] = time.monotonic) -> None:
        self._per_minute, self._clock = per_minute, clock
        # The calls that each caller had left, and when.
        self._buckets: LruDict[Hashable, tuple[float, float]] = LruDict(_MAX_CALLERS)

    def admit(self, caller: Hashable) -> None:
        now, per_second = self._clock(), self._per_minute / 60
        left, then = self._buckets.get(caller, (self._per_minute, now))
        left = min(left + (now - then) * per_second, self._per_minute)
        if left < 1:
            raise CairnError(
                errno.EAGAIN,
                f"This call was not made: you are over the rate limit of {self._per_minute:,} tool calls a "
                f"minute. Try again in {math.ceil((1 - left) / per_second)} s. Whoever starts the server "
                "can raise the limit with --tool-rate.",
            )
        self._buckets[caller] = left - 1, now


async def _conflict_news(client: Client) -> str:
    """Said once, beside any tool's answer, to both agents. After a failure it is said with a later one."""
    try:
        found = await client.workspace.conflicts.unreported()
    except CairnError:
        return ""
    return "\n".join(conflict_lines(found, "/.vfs/conflicts/", "/.vfs/status"))


def _block(part: str | Image) -> types.ContentBlock:
    if isinstance(part, Image):
        return types.ImageContent(
            type="image", data=base64.b64encode(part.data).decode(), mime_type=part.media_type
        )
    return types.TextContent(type="text", text=bounded(part))


def _result(*parts: str | Image, is_error: bool) -> types.CallToolResult:
    return types.CallToolResult(content=[*map(_block, parts)], is_error=is_error)


def _server(client_of: Callable[[Context], Client], tool_rate: int) -> Server[Any]:
    limit = RateLimit(tool_rate)

    async def list_tools(context: Context, _: object) -> types.ListToolsResult:
        is_owner = (await client_of(context).me()).owner
        return types.ListToolsResult(
            tools=[
                types.Tool(
                    name=name,
                    description=signature_of(tool.run).description,
                    input_schema=signature_of(tool.run).schema(),
                    annotations=types.ToolAnnotations(
                        read_only_hint=tool.only_reads, open_world_hint=tool.reaches_out
                    ),
                )
                for name, tool in TOOLS.items()
                if is_owner or not tool.is_owners
            ]
        )

    async def call_tool(context: Context, call: types.CallToolRequestParams) -> types.CallToolResult:
        if not (tool := TOOLS.get(call.name)):
            raise MCPError(types.INVALID_PARAMS, f"There is no such tool. There are: {', '.join(TOOLS)}.")
        client = client_of(context)
        try:
            limit.admit((client.workspace.name, client.workspace.agent))
        except CairnError as refusal:
            return _result(refusal.message, is_error=True)
        try:
            arguments = signature_of(tool.run).arguments(call.arguments or {})
            answer, has_failed = await tool.run(client, **arguments), False
        except Exception as failure:  # noqa: BLE001 - the model is told, and can try something else
            answer, has_failed = explained(failure).message, True
        return _result(answer, *filter(None, [await _conflict_news(client)]), is_error=has_failed)

    return Server(
        "cairnfs",
        version=version("cairnfs"),
        instructions=_INSTRUCTIONS,
        on_list_tools=list_tools,
        on_call_tool=call_tool,
    )


async def over_stdio(client: Client, tool_rate: int) -> None:
    server = _server(lambda _: client, tool_rate)
    async with stdio_server() as (incoming, outgoing):
        await server.run(incoming, outgoing, server.create_initialization_options())


class _Endpoint:
    def __init__(self, site: Site, manager: StreamableHTTPSessionManager) -> None:
        self._site, self._manager = site, manager

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async with caller(self._site, Request(scope), "mcp") as client:
            await self._manager.handle_request({**scope, "cairnfs.client": client}, receive, send)


@asynccontextmanager
async def over_http(site: Site, tool_rate: int) -> AsyncIterator[Route]:
    """It keeps no sessions of the protocol's. Each token is one run."""

    def client_of(context: Context) -> Client:
        assert context.request
        client: Client = context.request.scope["cairnfs.client"]
        return client

    manager = StreamableHTTPSessionManager(
        _server(client_of, tool_rate),
        json_response=True,
        stateless=True,
        max_request_body_size=MAX_MESSAGE_SIZE,
    )
    async with manager.run():
        yield Route("/mcp", _Endpoint(site, manager), methods=["POST"])
