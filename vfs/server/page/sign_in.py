"""Signing in, with the server's one-time link or a token, and signing out."""

import re

from starlette.requests import Request
from starlette.responses import RedirectResponse, Response

from vfs.server.http.problems import HttpError, explained
from vfs.server.http.sessions import digest
from vfs.server.http.site import address_of
from vfs.server.page.gate import Gate, cookie_name, error_page
from vfs.server.page.render import render
from vfs.server.page.visit import SIGN_IN_SECONDS, Visit, fields_of

# A browser reads //host and /\host as other sites.
_OWN_ADDRESS = re.compile(r"/(?!/)[\w%/?=&+.~:@!$'()*,;-]*", re.ASCII)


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
