"""The way to every page: signing in and out, the cookie, the CSRF check, and failures as pages."""

import errno
import hmac
import re
from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager, AsyncExitStack
from functools import partial
from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.requests import Request
from starlette.responses import RedirectResponse, Response
from starlette.routing import Match, Route
from starlette.types import Scope

from backends import CairnError
from vfs.client import Client
from vfs.server.http.problems import HttpError, explained, status_of
from vfs.server.http.sessions import digest
from vfs.server.http.site import Exchange, Reply, Site, address_of, query_of
from vfs.server.page.render import render, url
from vfs.server.page.visit import SIGN_IN_SECONDS, Visit, Visitor, Visitors, fields_of, nothing_here

# One that returns None has sent its own response.
Handler = Callable[[Visit], Awaitable[Response | None]]

_TITLES = {401: "Signed out", 403: "Not allowed", 404: "Not found", 409: "Nothing was changed", 423: "Locked"}
_OTHER_FRONT_ENDS = ("/v1/", "/s/", "/mcp")
# A browser reads //host and /\host as other sites.
_OWN_ADDRESS = re.compile(r"/(?!/)[\w%/?=&+.~:@!$'()*,;-]*", re.ASCII)


def cookie_name(request: Request) -> str:
    """A browser keeps one set of cookies for all of a host's ports."""
    port = urlsplit(f"//{request.headers.get('host', '')}").netloc.rpartition("]")[2].partition(":")[2]
    return f"cairnfs-{port}" if port.isascii() and port.isdecimal() else "cairnfs"


async def error_page(error: CairnError, template: str = "error", **values: object) -> Response:
    status = status_of(error)
    title = _TITLES.get(status, "That did not work")
    response = await render(template, status, title=title, problem=error.message, **values)
    response.headers.update(error.headers if isinstance(error, HttpError) else {})
    return response


class _ForBrowsers(Route):
    def matches(self, scope: Scope) -> tuple[Match, Scope]:
        wants_page = scope["method"] == "GET" and "text/html" in Headers(scope=scope).get("accept", "")
        is_ours = wants_page and not scope["path"].startswith(_OTHER_FRONT_ENDS)
        return super().matches(scope) if is_ours else (Match.NONE, {})


class Gate:
    def __init__(self, site: Site) -> None:
        self.site, self.visitors = site, Visitors()

    def route(self, verb: str, pattern: str, handler: Handler) -> Route:
        return Route(pattern, Exchange(partial(self._serve, handler)), methods=[verb])

    def elsewhere(self) -> Route:
        async def missing(_: Visit) -> Response:
            raise nothing_here()

        return _ForBrowsers("/{rest:path}", Exchange(partial(self._serve, missing)), methods=["GET"])

    def visitor_of(self, request: Request) -> Visitor | None:
        return self.visitors.find(request.cookies.get(cookie_name(request), ""))

    def client_for(self, token: str | None, request: Request) -> AbstractAsyncContextManager[Client]:
        sessions = self.site.sessions
        return sessions.own() if token is None else sessions.by_token(token, "page", address_of(request))

    async def _serve(self, handler: Handler, request: Request, reply: Reply) -> None:
        visit, has_begun = None, False

        async def send(response: Response) -> None:
            nonlocal has_begun
            # A page on another port of this host is sent the cookie too, and must not embed what it opens.
            response.headers["Cross-Origin-Resource-Policy"] = "same-origin"
            has_begun = True
            await reply(response)

        try:
            async with AsyncExitStack() as stack:
                visit = await self._admit(request, send, stack)
                if response := await handler(visit) if visit else _to_sign_in(request):
                    await send(response)
        except Exception as error:
            if has_begun:
                raise
            await send(await error_page(explained(error), visit=visit))

    async def _admit(self, request: Request, reply: Reply, stack: AsyncExitStack) -> Visit | None:
        if not (visitor := self.visitor_of(request)):
            return None
        try:
            client = await stack.enter_async_context(self.client_for(visitor.token, request))
        except CairnError as error:
            if error.errno != errno.EACCES and status_of(error) != 401:
                raise
            self.visitors.dismiss(visitor)
            return None
        fields = await fields_of(request)
        is_own_form = hmac.compare_digest(digest(fields.get("csrf", "")), digest(visitor.csrf))
        if request.method == "POST" and not is_own_form:
            raise HttpError(
                403, "That form is not from this sign-in, so nothing was changed. Load its page again."
            )
        return Visit(self.site, request, reply, visitor, client, fields)


def _to_sign_in(request: Request) -> Response:
    if request.method == "POST":
        raise HttpError(401, "You are signed out, so nothing was changed. Sign in, and do it again.")
    wanted = url(request.scope["path"], **query_of(request))
    return RedirectResponse(url("/sign-in", next=None if wanted == "/" else wanted), 303)


async def sign_in(gate: Gate, request: Request) -> Response:
    wanted = "/"
    try:
        fields = await fields_of(request)
        wanted = given if _OWN_ADDRESS.fullmatch(given := fields.get("next", "")) else "/"
        if request.method != "POST":
            return await render("sign_in", visit=None, next=wanted, problem=None)
        token = await _token_for(gate, request, fields.get("secret", "").strip())
    except Exception as error:  # noqa: BLE001 - every failure is a page
        return await error_page(explained(error), "sign_in", visit=None, next=wanted)
    if earlier := gate.visitor_of(request):
        gate.visitors.dismiss(earlier)
    # Behind a proxy, only the browser knows that it uses HTTPS.
    is_secure = request.scope["scheme"] == "https" or request.headers.get("origin", "").startswith("https:")
    response = RedirectResponse(wanted, 303)
    response.set_cookie(
        cookie_name(request), gate.visitors.admit(token), SIGN_IN_SECONDS, secure=is_secure, httponly=True
    )
    return response


async def _token_for(gate: Gate, request: Request, given: str) -> str | None:
    """None for the link, which is whoever started the server."""
    if "#" not in given:
        async with gate.client_for(given, request):
            return given
    failures, address = gate.site.sessions.failures, address_of(request)
    failures.admit(address)
    if not gate.visitors.spend_link(given.rpartition("#")[2]):
        failures.note(address, digest(given))
        raise HttpError(
            401,
            "That link has been used, has expired, or is not this server's. Sign in with a token, or start "
            "mountctl serve again for a new link.",
        )
    return None


async def sign_out(gate: Gate, visit: Visit) -> Response:
    gate.visitors.dismiss(visit.visitor)
    response = RedirectResponse("/sign-in", 303)
    response.delete_cookie(cookie_name(visit.request), httponly=True)
    return response
