"""Who is signed in, and one request by such a visitor.

Visitors are kept in memory, so a restart signs everyone out.
"""

import re
import secrets
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from urllib.parse import parse_qsl

import trio
from starlette.datastructures import ImmutableMultiDict
from starlette.requests import Request
from starlette.responses import RedirectResponse, Response

from vfs.client import Client
from vfs.client.base import path_in
from vfs.core.fs.path_reader import PathReader
from vfs.formats.paths import path_text
from vfs.server.http.downloads import media_type_of, send_file
from vfs.server.http.problems import HttpError
from vfs.server.http.sessions import digest
from vfs.server.http.site import NUMBER, Reply, Site, query_of, segment, whole_body
from vfs.server.page.render import render, url

LINK_SECONDS = 3600
SIGN_IN_SECONDS = 7 * 24 * 3600
# With one token. More push out its own oldest, and nobody else's.
MAX_BROWSERS = 32
Fields = ImmutableMultiDict[str, str]

_MAX_FORM_SIZE = 256 << 10
# In an <img>, an SVG runs no script and loads nothing.
_IMAGE = re.compile(r"image/(png|jpeg|gif|webp|avif|svg\+xml)")


@dataclass(eq=False)
class Visitor:
    """One browser that is signed in."""

    # None for whoever started the server.
    token: str | None = field(repr=False)
    expires: float
    csrf: str = field(default_factory=lambda: secrets.token_urlsafe(32), repr=False)
    # What the last change did, for the next page to say.
    notice: str = ""
    left: trio.Event = field(default_factory=trio.Event)


class Visitors:
    """The browsers that are signed in, and the secrets of links that sign in."""

    def __init__(self, clock: Callable[[], float] = time.time) -> None:
        self._clock = clock
        self._by_cookie: dict[bytes, Visitor] = {}
        self._links: dict[bytes, float] = {}

    def new_link_secret(self) -> str:
        secret = secrets.token_urlsafe(32)
        self._links[digest(secret)] = self._clock() + LINK_SECONDS
        return secret

    def spend_link(self, secret: str) -> bool:
        return self._clock() < self._links.pop(digest(secret), 0)

    def admit(self, token: str | None) -> str:
        """Returns the cookie's value, which is no token and so works for the page alone."""
        now, everyone = self._clock(), self._by_cookie.values()
        same = [one for one in everyone if one.token == token]
        for visitor in [*(one for one in everyone if one.expires <= now), *same[: 1 - MAX_BROWSERS]]:
            self.dismiss(visitor)
        cookie = secrets.token_urlsafe(32)
        self._by_cookie[digest(cookie)] = Visitor(token, now + SIGN_IN_SECONDS)
        return cookie

    def find(self, cookie: str) -> Visitor | None:
        visitor = self._by_cookie.get(digest(cookie))
        return visitor if visitor and self._clock() < visitor.expires else None

    def dismiss(self, visitor: Visitor) -> None:
        self._by_cookie = {key: one for key, one in self._by_cookie.items() if one is not visitor}
        visitor.left.set()


async def fields_of(request: Request) -> Fields:
    """A POST's form, and any other request's query."""
    if request.method != "POST":
        return Fields(query_of(request))
    text = (await whole_body(request, _MAX_FORM_SIZE)).decode(errors="surrogateescape")
    return Fields(parse_qsl(text, keep_blank_values=True, errors="surrogateescape"))


def nothing_here() -> HttpError:
    return HttpError(404, "There is no page at this address. Check it, or start from the inbox.")


@dataclass(frozen=True)
class Visit:
    """One request by a visitor."""

    site: Site
    request: Request
    reply: Reply
    visitor: Visitor
    client: Client
    fields: Fields

    @property
    def path(self) -> str:
        """The workspace path in the address."""
        return path_text(path_in(segment(self.request, "path")))

    @property
    def id(self) -> int:
        """The number in the address."""
        if not NUMBER.fullmatch(text := segment(self.request, "id")):
            raise nothing_here()
        return int(text)

    def text(self, name: str) -> str:
        return self.fields.get(name, "").replace("\r\n", "\n")

    def number(self, name: str) -> int | None:
        return self.needed_number(name) if self.text(name) else None

    def needed_number(self, name: str) -> int:
        if not NUMBER.fullmatch(text := self.text(name)):
            raise HttpError(400, f"{name} must be a whole number. Go back, and load the page again.")
        return int(text)

    def choice(self, name: str, *allowed: str) -> str:
        if (text := self.text(name)) not in allowed:
            raise HttpError(400, f"{name} must be one of: {', '.join(allowed)}. Use the page's buttons.")
        return text

    def here(self, **changed: object) -> str:
        """This address, with some options changed."""
        return url(self.request.scope["path"], **query_of(self.request) | changed)

    async def page(self, template: str, /, **values: object) -> Response:
        notice, self.visitor.notice = self.visitor.notice, ""
        return await render(template, visit=self, notice=notice, **values)

    def done(self, notice: str, address: str) -> Response:
        self.visitor.notice = notice
        return RedirectResponse(address, 303)


def is_image(path: bytes) -> bool:
    return bool(_IMAGE.fullmatch(media_type_of(path)))


async def send_inert(visit: Visit, path: bytes, reading: PathReader) -> None:
    """The page trusts scripts and styles from its own origin, so no file may go out as one."""

    async def reply(response: Response) -> None:
        if response.headers.get("content-disposition", "").startswith("attachment") and not is_image(path):
            response.headers["Content-Type"] = "application/octet-stream"
        await visit.reply(response)

    await send_file(visit.request, reply, path, reading, visit.client.workspace.encoding)
