"""One request by someone who is signed in."""

import re
from dataclasses import dataclass
from urllib.parse import parse_qsl

from starlette.datastructures import ImmutableMultiDict
from starlette.requests import Request
from starlette.responses import RedirectResponse, Response

from vfs.client import Client
from vfs.client.base import path_in
from vfs.formats.paths import path_text
from vfs.server.page.addresses import url
from vfs.server.page.rendering import render
from vfs.server.page.visitors import Visitor
from vfs.server.problems import HttpError
from vfs.server.site import Reply, Site, query_of, segment, whole_body

Fields = ImmutableMultiDict[str, str]

_MAX_FORM_SIZE = 256 << 10
_NUMBER = re.compile(r"[0-9]{1,18}")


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
        if not _NUMBER.fullmatch(text := segment(self.request, "id")):
            raise nothing_here()
        return int(text)

    def text(self, name: str) -> str:
        return self.fields.get(name, "").replace("\r\n", "\n")

    def number(self, name: str) -> int | None:
        return self.needed_number(name) if self.text(name) else None

    def needed_number(self, name: str) -> int:
        if not _NUMBER.fullmatch(text := self.text(name)):
            raise HttpError(400, f"{name} must be a whole number. Go back, and load the page again.")
        return int(text)

    def choice(self, name: str, *allowed: str) -> str:
        if (text := self.text(name)) not in allowed:
            raise HttpError(400, f"{name} must be one of: {', '.join(allowed)}. Use the page's buttons.")
        return text

    def here(self, **changed: object) -> str:
        """This address, with some options changed."""
        return url(self.request.scope["path"], **query_of(self.request) | changed)

    async def page(self, template: str, status: int = 200, /, **values: object) -> Response:
        notice, self.visitor.notice = self.visitor.notice, ""
        return await render(template, status, visit=self, notice=notice, **values)

    def done(self, notice: str, address: str) -> Response:
        self.visitor.notice = notice
        return RedirectResponse(address, 303)
