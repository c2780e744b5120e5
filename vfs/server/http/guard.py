"""What every request passes first: who may address the server, and what a browser may do with the answer."""

import ipaddress
import logging
from collections.abc import Collection
from contextlib import suppress
from urllib.parse import quote, urlsplit

import trio
from starlette.datastructures import Headers, MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from vfs.server.http.problems import HttpError, explained, problem_response

log = logging.getLogger(__name__)

# A route may set its own.
_DEFAULTS = {
    "Content-Security-Policy": "sandbox; default-src 'none'; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-store",
}
_LINGER_SECONDS = 2


def _is_address(name: str) -> bool:
    with suppress(ValueError):
        return bool(ipaddress.ip_address(name))
    return False


class Guard:
    """Checks each request. `urls` are the server's public addresses. Pages of `origins` may call the API."""

    def __init__(self, app: ASGIApp, urls: Collection[str], origins: Collection[str]) -> None:
        self._app, self._urls, self._origins = app, urls, origins
        self._names = {"localhost", *(urlsplit(url).hostname for url in urls)}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "websocket":
            await send({"type": "websocket.close"})
        elif scope["type"] == "http":
            await self._serve(scope, _Conversation(receive, send))
        else:
            await self._app(scope, receive, send)

    async def _serve(self, scope: Scope, talk: "_Conversation") -> None:
        scope["path"] = quote(scope["raw_path"], safe="%/:@!$&'()*+,;=")
        try:
            self._admit(scope)
            await self._app(scope, talk.receive, talk.send)
        except Exception as error:  # noqa: BLE001 - every failure is answered
            if talk.has_begun:
                # The client sees a body that breaks off.
                log.info("a response broke off: %s", explained(error).message)
            else:
                await problem_response(error)(scope, talk.receive, talk.send)

    def _admit(self, scope: Scope) -> None:
        headers, name = Headers(scope=scope), ""
        host, origin = headers.get("host", "").lower(), headers.get("origin")
        with suppress(ValueError):
            name = urlsplit(f"//{host}").hostname or ""
        if name not in self._names and not _is_address(name):
            raise HttpError(
                421, "This server does not answer to that name. Start it with --url for each that it has."
            )
        allowed = [None, f"http://{host}", f"https://{host}", *self._urls]
        if scope["path"].startswith(("/v1/", "/s/")):
            allowed += self._origins
        if origin not in allowed:
            raise HttpError(
                403, "Another site's page may not call this server. See mountctl serve --allow-origin."
            )


class _Conversation:
    """One request's messages."""

    def __init__(self, receive: Receive, send: Send) -> None:
        self._receive, self._send = receive, send
        self.has_begun = self._is_received = False

    async def receive(self) -> Message:
        message = await self._receive()
        self._is_received = not message.get("more_body")
        return message

    async def send(self, message: Message) -> None:
        if message["type"] == "http.response.start":
            self.has_begun = True
            headers = MutableHeaders(scope=message)
            for name, value in _DEFAULTS.items():
                headers.setdefault(name, value)
        elif not message.get("more_body") and not self._is_received:
            await self._end_early(message)
            return
        await self._send(message)

    async def _end_early(self, last: Message) -> None:
        """Closing on a client that is still sending would lose it the answer, and hypercorn cannot close at
        all while nobody takes what has come."""
        await self._send({**last, "more_body": True})
        with trio.move_on_after(_LINGER_SECONDS):
            await self._drain()
        async with trio.open_nursery() as nursery:
            nursery.start_soon(self._drain)
            await self._send({"type": "http.response.body"})
            nursery.cancel_scope.cancel()

    async def _drain(self) -> None:
        while not self._is_received:
            await self.receive()
