"""The answer to a GET of any path: a listing, or bytes."""

from starlette.requests import Request

from vfs.client import Client
from vfs.client.base import Limit, When
from vfs.client.files import listing_of
from vfs.core.fs.path_ops import Files, Found
from vfs.server.http.downloads import send_file
from vfs.server.http.problems import json_response
from vfs.server.http.signatures import signature_of
from vfs.server.http.site import Reply, query_of
from vfs.server.page.render import render


def getting(_: Client, at: When | None = None, after: str | None = None, limit: Limit = 1000) -> None:
    """Read a file, or list a folder. A table or a file in `.vfs` takes its own options instead of these."""


async def show(
    request: Request,
    reply: Reply,
    files: Files,
    found: Found,
    *,
    top: bytes = b"",
    start: str | None = None,
    as_base: bool = False,
) -> None:
    """A listing's paths start beneath `top`. With `start`, the address that they follow, a browser gets them
    as links. A stored file ignores the query, as links often carry one."""
    if found.stat.is_folder:
        options = signature_of(getting).arguments(query_of(request))
        listing = await listing_of(files, found, options["after"], options["limit"], top)
        if start and "text/html" in request.headers.get("accept", ""):
            title = found.path.rpartition(b"/")[2] or b"/"
            await reply(await render("shared", visit=None, title=title, start=start, listing=listing))
        else:
            await reply(json_response(listing))
        return
    if (query := request.scope["query_string"]) and not found.is_stored:
        found = await files.with_options(found, query)
    async with files.reading(found, as_base=as_base, is_glance=not as_base) as reading:
        if "range" not in request.headers:
            reading.note_seen()
        await send_file(request, reply, found.path, reading, files.encoding)
