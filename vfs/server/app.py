"""The server: all routes behind the guard, on hypercorn."""

import logging
import socket
import time
from collections.abc import Callable
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import NamedTuple

import trio
from hypercorn.config import Config
from hypercorn.trio import serve as serve_asgi
from starlette.middleware.cors import CORSMiddleware
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Match, Route, Router
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from backends import meters
from vfs.server.http.guard import Guard
from vfs.server.http.problems import HttpError, json_response, wrong_method
from vfs.server.http.sessions import Logins, Sessions
from vfs.server.http.site import Site
from vfs.server.mcp.transports import over_http
from vfs.server.page.gate import Gate
from vfs.server.page.routes import page_routes
from vfs.server.rest import calls, files, openapi
from vfs.server.rest.tus import Tus
from vfs.workspace import Options

# The key under which the router leaves the method and pattern that matched.
_ROUTE = "cairnfs.route"
_GRACE_SECONDS = 10
_EXPOSED = (
    *("ETag", "Location", "Content-Range", "Content-Disposition", "Upload-Offset", "Upload-Length"),
    *("Upload-Expires", "Upload-Metadata", "Tus-Resumable", "Tus-Version", "Tus-Extension", "Tus-Max-Size"),
    "Tus-Checksum-Algorithm",
)


def _metered(app: ASGIApp) -> ASGIApp:
    """Counts each request under its route's pattern, which holds nothing that a client chose."""
    if (listener := meters.listener) is None:
        return app

    async def measure(scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await app(scope, receive, send)
        began = time.perf_counter()

        # The rest of a download or a stream of events takes as long as its client likes.
        async def note_start(message: Message) -> None:
            if message["type"] == "http.response.start":
                route = scope.get(_ROUTE, "other")
                listener.count("http", route, str(message["status"]), time.perf_counter() - began)
            await send(message)

        return await app(scope, receive, note_start)

    return measure


class ServerOptions(NamedTuple):
    """The options of `mountctl serve`."""

    host: str
    port: int
    urls: list[str]
    origins: list[str]
    largest_file: int
    # The files of a certificate and its key.
    tls: tuple[Path, Path] | None
    with_link: bool
    # MCP tool calls a minute, for each agent.
    tool_rate: int


class Serving(NamedTuple):
    """What a server is started with."""

    listener: socket.socket
    logins: Logins
    options: Options
    downloads: Path
    chosen: ServerOptions


class _Routes:
    """Starlette's router answers a wrong method in plain text, and with only one route's methods."""

    def __init__(self, routes: list[Route]) -> None:
        self._routes, self._router = routes, Router(routes, redirect_slashes=False)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._router(scope, receive, send)
        allowed: set[str] = set()
        for route in self._routes:
            match, found = route.matches(scope)
            if match == Match.FULL:
                scope[_ROUTE] = f"{scope['method']} {route.path}"
                return await route.handle({**scope, **found}, receive, send)
            allowed |= route.methods or set() if match == Match.PARTIAL else set()
        if allowed:
            raise wrong_method(sorted(allowed))
        raise HttpError(404, "There is nothing at this address. See /openapi.json for the routes.")


async def _health(_: Request) -> Response:
    return json_response({"status": "ok"})


def routes(site: Site, tus: Tus, gate: Gate) -> list[Route]:
    """All but MCP's, in the order in which they are tried."""
    rest = [*files.routes(site), *calls.routes(site)]
    return [*rest, *tus.routes(), *openapi.routes(), Route("/health", _health), *page_routes(gate)]


def _config(serving: Serving) -> Config:
    config = Config()
    config.bind = [f"fd://{serving.listener.detach()}"]
    config.errorlog = logging.getLogger("hypercorn")
    config.graceful_timeout, config.keep_alive_timeout = _GRACE_SECONDS, 75
    config.include_server_header = False
    if serving.chosen.tls:
        config.certfile, config.keyfile = map(str, serving.chosen.tls)
    return config


async def serve(serving: Serving, stopping: trio.Event, on_ready: Callable[[str], None]) -> None:
    """Until `stopping` is set. `on_ready` is given the path of a link that signs in, once."""
    async with trio.open_nursery() as nursery:
        with closing(Sessions(serving.logins, serving.options, serving.downloads, nursery)) as sessions:
            site = Site(sessions, serving.options.state / "uploads", serving.chosen.largest_file, stopping)
            tus, gate = Tus(site), Gate(site)
            nursery.start_soon(tus.sweep_forever)
            async with over_http(site, serving.chosen.tool_rate) as mcp:
                app: ASGIApp = _Routes([mcp, *routes(site, tus, gate)])
                app = Guard(app, serving.chosen.urls, serving.chosen.origins)
                if serving.chosen.origins:
                    app = CORSMiddleware(app, serving.chosen.origins, ["*"], ["*"], expose_headers=_EXPOSED)
                async with trio.open_nursery() as listening:
                    listen = partial(serve_asgi, shutdown_trigger=stopping.wait)
                    await listening.start(listen, _metered(app), _config(serving))
                    # A browser sends no fragment, so the secret reaches no log, Referer or link preview.
                    on_ready(f"/sign-in#{gate.visitors.new_link_secret()}")
            await sessions.end_all()
        nursery.cancel_scope.cancel()
