"""Reading with no token: by a signed link, or in a public folder. Either shows only the live tree."""

import hmac
from collections.abc import Awaitable, Callable
from functools import partial

from starlette.requests import Request
from starlette.routing import Route

from backends.postgres.api.shares import Share, digest_of
from backends.postgres.arguments import MAIN
from vfs.client.access import SHARE_ID
from vfs.client.base import path_in
from vfs.core.access.agents import is_label
from vfs.core.fs.path_ops import Files, Found
from vfs.formats.paths import is_within
from vfs.server.http.problems import HttpError
from vfs.server.http.site import Exchange, Reply, Site, address_of, no_token, query_of, segment
from vfs.server.rest.get_path import show


async def _top(files: Files, share: Share) -> bytes | None:
    return await files.path_of(share.document) if share.document else share.path


async def _inside(files: Files, top: bytes, path: bytes) -> Found | None:
    """A symbolic link may not lead out."""
    found = await files.find(path) if is_within(path, top) else None
    return found if found and is_within(found.path, top) else None


async def get_public(
    site: Site, request: Request, reply: Reply, named: Callable[[Files], Awaitable[bytes | None]]
) -> None:
    """All that is not public answers alike, whether it is there or not."""
    workspace = segment(request, "workspace")
    for share in await site.sessions.shares(workspace, None) if is_label(workspace) else ():
        async with site.sessions.of_sharer(workspace, share) as client:
            files = client.workspace.files_in(MAIN)
            top, path = await _top(files, share), await named(files)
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


def routes(site: Site) -> list[Route]:
    return [Route("/s/{workspace}/{link}/{path:path}", Exchange(partial(_get_linked, site)), methods=["GET"])]
