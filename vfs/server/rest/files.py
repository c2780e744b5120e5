"""REST for files' bytes: `/files/PATH`, `/documents/ID`, which outlasts a rename, and signed links.

A signed link or a public folder needs no token, and shows only the live tree.
"""

import hmac
from collections.abc import AsyncIterator, Callable
from functools import partial
from typing import Any
from urllib.parse import quote, urlencode

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from backends.postgres.api.shares import Share, digest_of
from backends.postgres.arguments import MAIN
from vfs.client import Client
from vfs.client.access import SHARE_ID
from vfs.client.base import Limit, Message, When, path_in
from vfs.client.files import listing_of
from vfs.client.shapes import Changed
from vfs.core.access.agents import is_label
from vfs.core.fs.path_ops import Files, Found
from vfs.formats.paths import is_within
from vfs.formats.tables.load_options import OPTIONS
from vfs.server.http.downloads import send_file, versions_in
from vfs.server.http.problems import HttpError, json_response
from vfs.server.http.signatures import signature_of
from vfs.server.http.site import (
    NUMBER,
    Exchange,
    Reply,
    Site,
    address_of,
    body_chunks,
    caller,
    no_token,
    query_of,
    segment,
    token_in,
)
from vfs.server.page.render import render
from vfs.server.rest.calls import ROOT
from vfs.sources.tables.load_files import LoadName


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


async def _top(files: Files, share: Share) -> bytes | None:
    return await files.path_of(share.document) if share.document else share.path


async def _inside(files: Files, top: bytes, path: bytes) -> Found | None:
    """A symbolic link may not lead out."""
    found = await files.find(path) if is_within(path, top) else None
    return found if found and is_within(found.path, top) else None


async def _get_public(site: Site, request: Request, reply: Reply) -> None:
    """All that is not public answers alike, whether it is there or not."""
    workspace = segment(request, "workspace")
    for share in await site.sessions.shares(workspace, None) if is_label(workspace) else ():
        async with site.sessions.of_sharer(workspace, share) as client:
            files = client.workspace.files_in(MAIN)
            top, path = await _top(files, share), await _named(request, files)
            if top is None or path is None or not is_within(path, top) or "at" in query_of(request):
                continue
            if found := await _inside(files, top, path):
                await show(request, reply, files, found, start=f"/v1/{workspace}/files")
                return
            raise _missing()
    raise no_token()


def _missing() -> HttpError:
    return HttpError(404, "There is no such file here. Check the address.")


async def _share(site: Site, request: Request) -> Share:
    workspace = segment(request, "workspace")
    share_id, _, signature = request.path_params["link"].partition(".")
    is_formed = is_label(workspace) and SHARE_ID.fullmatch(share_id)
    site.sessions.failures.admit(guesser := f"links from {address_of(request)}")
    for share in await site.sessions.shares(workspace, share_id) if is_formed else ():
        if hmac.compare_digest(share.digest or b"", digest_of(signature)):
            return share
        site.sessions.failures.note(guesser, signature)
    raise HttpError(404, "This link is wrong, or has expired or been revoked. Ask for a new one.")


async def _get_linked(site: Site, request: Request, reply: Reply) -> None:
    """The first name after the signature is only for people to read. A folder's files follow it."""
    share = await _share(site, request)
    async with site.sessions.of_sharer(segment(request, "workspace"), share) as client:
        files = client.workspace.files_in(MAIN)
        top, beneath = await _top(files, share), path_in(segment(request, "path").partition("/")[2])
        if top is None or not (found := await _inside(files, top, top + beneath)):
            raise _missing()
        given = request.path_params
        start = f"/s/{given['workspace']}/{given['link']}/{given['path'].partition('/')[0] or 'files'}"
        await show(request, reply, files, found, top=top, start=start)


def putting(_: Client, message: Message = "") -> None:
    """Save a file as one commit, with any folders that it needs. A path that ends in / makes a folder."""


def appending(_: Client, message: Message = "") -> None:
    """Add to the end of a file, or make it. A table's file also takes a load's options, as `dates=dmy`."""


def removing(_: Client, message: Message = "", recursive: bool = False) -> None:
    """Remove a file or a folder. History keeps it."""


async def _named(request: Request, files: Files) -> bytes | None:
    if "id" not in request.path_params:
        return path_in(segment(request, "path") if "path" in request.path_params else "")
    number = segment(request, "id")
    return await files.path_of(int(number)) if NUMBER.fullmatch(number) else None


async def _get(site: Site, request: Request, reply: Reply) -> None:
    if token_in(request) is None:
        await _get_public(site, request, reply)
        return
    async with caller(site, request) as client:
        files, at = client.workspace.files, query_of(request).get("at")
        found = await files.find(path) if (path := await _named(request, files)) is not None else None
        if at is not None and (found is None or found.is_stored):
            files = await client.files_at(at)
            path = await _named(request, files)
        if path is None:
            raise HttpError(404, "There is no file with that id. It may have been removed.")
        # A copy that is fetched in case it is wanted, as sync's is, has not been read.
        is_read = request.method == "GET" and "prefetch" not in request.headers.get("sec-purpose", "")
        await show(request, reply, files, await files.need(path), as_base=is_read)


def _answer(request: Request, changed: Changed) -> Response:
    is_as_sent = changed.version and not (changed.stale or changed.rewritten)
    headers = {"ETag": f'"{changed.version}"'} if is_as_sent else {}
    if changed.created:
        headers["Location"] = f"/v1/{request.path_params['workspace']}/files{quote(path_in(changed.path))}"
    return json_response(changed, 202 if changed.request else 201 if changed.created else 200, headers)


def base_in(request: Request) -> str | None:
    return next(iter(versions_in(request, "cairn-base") or ()), None)


def wants_new(request: Request) -> bool:
    if (given := versions_in(request, "if-none-match")) not in (None, ("*",)):
        raise HttpError(400, "For a save, If-None-Match can only be *. Use If-Match for a version.")
    return given is not None


def _keeps_refused(request: Request) -> bool:
    return request.headers.get("cairn-keep-refused", "").strip().lower() != "no"


def _content(site: Site, request: Request) -> AsyncIterator[bytes]:
    if request.headers.get("content-type", "").lower().startswith("multipart/form-data"):
        raise HttpError(415, "The body is the file itself, and not a form. Send its bytes, as curl -T does.")
    return body_chunks(request, site.largest_file)


async def _path_and_arguments(
    request: Request, files: Files, call: Callable[..., None]
) -> tuple[str, dict[str, Any]]:
    """The options of a load go after a `?` in the path, as in a mount."""
    path, given = segment(request, "path"), query_of(request)
    load = {name: given.pop(name) for name in OPTIONS if name in given}
    arguments = signature_of(call).arguments(given)
    if load:
        path += "?" + urlencode(load, quote_via=quote, errors="surrogateescape")
        found = await files.find(path_in(path))
        if found is None or not isinstance(found.node, LoadName):
            raise HttpError(400, f"Only a table's or a base's file takes {next(iter(load))}. Check the path.")
    return path, arguments


async def _put(site: Site, request: Request) -> Response:
    async with caller(site, request) as client:
        path, options = await _path_and_arguments(request, client.workspace.files, putting)
        if "content-range" in request.headers:
            raise HttpError(400, "PUT takes a whole file. Send parts to /uploads, by TUS.")
        if path.endswith("/"):
            if any([chunk async for chunk in body_chunks(request, site.largest_file)]):
                raise HttpError(
                    400, "A path that ends in / is a folder, and takes no body. Add the file's name."
                )
            return _answer(request, await client.mkdir(path, **options))
        changed = await client.write(
            path,
            _content(site, request),
            if_version=versions_in(request, "if-match"),
            if_new=wants_new(request),
            base=base_in(request),
            fetched=versions_in(request, "cairn-fetched") or (),
            keep_refused=_keeps_refused(request),
            **options,
        )
    return _answer(request, changed)


async def _append(site: Site, request: Request) -> Response:
    async with caller(site, request) as client:
        path, options = await _path_and_arguments(request, client.workspace.files, appending)
        if not {"if-match", "if-none-match"}.isdisjoint(request.headers):
            raise HttpError(400, "An append takes no condition. Use PUT for that.")
        chunks = _content(site, request)
        changed = await client.append(path, chunks, keep_refused=_keeps_refused(request), **options)
        return _answer(request, changed)


async def _remove(site: Site, request: Request) -> Response:
    async with caller(site, request) as client:
        options = signature_of(removing).arguments(query_of(request))
        versions = versions_in(request, "if-match")
        return _answer(request, await client.remove(segment(request, "path"), if_version=versions, **options))


def routes(site: Site) -> list[Route]:
    get, path = Exchange(partial(_get, site)), ROOT + "/files/{path:path}"
    return [
        Route(ROOT + "/files", get, methods=["GET"]),
        Route(path, get, methods=["GET"]),
        Route(path, partial(_put, site), methods=["PUT"]),
        Route(path, partial(_append, site), methods=["POST"]),
        Route(path, partial(_remove, site), methods=["DELETE"]),
        Route(ROOT + "/documents/{id}", get, methods=["GET"]),
        Route("/s/{workspace}/{link}/{path:path}", Exchange(partial(_get_linked, site)), methods=["GET"]),
    ]
