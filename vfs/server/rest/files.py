"""REST for files' bytes: `/files/PATH`, and `/documents/ID`, which outlasts a rename."""

from collections.abc import AsyncIterator, Callable
from functools import partial
from typing import Any
from urllib.parse import quote, urlencode

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from vfs.client import Client
from vfs.client.base import Message, path_in
from vfs.client.shapes import Changed
from vfs.core.fs.path_ops import Files
from vfs.formats.tables.load_options import OPTIONS
from vfs.server.http.downloads import versions_in
from vfs.server.http.problems import HttpError, json_response
from vfs.server.http.signatures import signature_of
from vfs.server.http.site import (
    NUMBER,
    Exchange,
    Reply,
    Site,
    body_chunks,
    caller,
    query_of,
    segment,
    token_in,
)
from vfs.server.rest import shares
from vfs.server.rest.calls import ROOT
from vfs.server.rest.get_path import show
from vfs.sources.tables.load_files import LoadName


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
        await shares.get_public(site, request, reply, partial(_named, request))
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
    ]
