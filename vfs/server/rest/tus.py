"""TUS 1.0. The bytes gather on the server's disk, and the last of them make one commit."""

import base64
import errno
import hashlib
import os
import re
import secrets
import shutil
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import asynccontextmanager, suppress
from email.utils import formatdate
from functools import partial
from pathlib import Path
from typing import BinaryIO

import msgspec
import trio
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import Route
from trio.to_thread import run_sync

from backends import CairnError
from backends.system.durable import write_file
from vfs.client import Client
from vfs.core.commit.committer import commit_context
from vfs.core.write.put import Condition, PutRequest, version_of
from vfs.formats.paths import normal_path
from vfs.server.http.downloads import versions_in
from vfs.server.http.problems import HttpError, problem_response, wrong_method
from vfs.server.http.site import Site, body_chunks, caller, too_large
from vfs.server.rest.calls import ROOT
from vfs.server.rest.files import base_in, wants_new

LIFETIME = 24 * 3600
MAX_OPEN = 1000

_ID = re.compile(r"[0-9a-f]{32}")
VERSION = "1.0.0"
MEDIA_TYPE = "application/offset+octet-stream"
CHECKSUMS = ("sha1", "sha256", "sha512", "md5")

_EXTENSIONS = "creation,creation-with-upload,termination,expiration,checksum"
_WRITE_BYTES, _ACKNOWLEDGE_BYTES = 1 << 20, 64 << 20
_SWEEP_SECONDS = 600
_MISMATCH = 460

# By method.
_Handlers = dict[str, Callable[[Request, Client], Awaitable[Response]]]


class Upload(msgspec.Struct):
    """One upload, without its bytes."""

    id: str
    # Its agent, as no other ever is.
    owner: str
    path: bytes
    length: int
    metadata: str
    expires: float
    message: str = ""
    if_version: tuple[str, ...] | None = None
    if_new: bool = False
    base: str | None = None
    # Bytes past this are not acknowledged, and are written over.
    offset: int = 0
    # Set just before its commit: the version that is there then, or "" for none.
    replacing: str | None = None
    is_done: bool = False


class Uploads:
    """The folder of unfinished uploads. What has been acknowledged survives a crash. Methods block."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def add(self, owner: str, path: bytes, length: int, metadata: str) -> Upload:
        """It is not kept until `save`."""
        self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        unfinished = [upload for upload in self._all() if not upload.is_done]
        if sum(upload.owner == owner for upload in unfinished) >= MAX_OPEN:
            raise CairnError(errno.EAGAIN, f"An agent has at most {MAX_OPEN:,} unfinished uploads. End some.")
        if length > shutil.disk_usage(self._folder).free:
            raise CairnError(
                errno.EFBIG, "The server's disk has no room for an upload of that size. Use PUT."
            )
        return Upload(secrets.token_hex(16), owner, path, length, metadata, time.time() + LIFETIME)

    def get(self, upload_id: str, owner: str) -> Upload | None:
        upload = self._load(self._folder / f"{upload_id}.json") if _ID.fullmatch(upload_id) else None
        return upload if upload and upload.owner == owner and upload.expires > time.time() else None

    def save(self, upload: Upload) -> None:
        write_file(self._folder / f"{upload.id}.json", msgspec.json.encode(upload))
        if upload.is_done:
            (self._folder / upload.id).unlink(missing_ok=True)
            (self._folder / f"{upload.id}.json").replace(self._folder / f"{upload.id}.done")

    def open(self, upload: Upload) -> BinaryIO:
        file = os.fdopen(os.open(self._folder / upload.id, os.O_RDWR | os.O_CREAT, 0o600), "r+b")
        file.truncate(upload.offset)
        return file

    def acknowledge(self, upload: Upload, file: BinaryIO) -> None:
        file.flush()
        os.fsync(file.fileno())
        upload.offset, upload.expires = file.tell(), time.time() + LIFETIME
        self.save(upload)

    def remove(self, upload: Upload) -> None:
        for suffix in ("", ".json", ".done"):
            (self._folder / f"{upload.id}{suffix}").unlink(missing_ok=True)

    def remove_expired(self) -> None:
        for upload in (*self._all(), *self._all(".done")):
            if upload.expires < time.time():
                self.remove(upload)

    def _all(self, suffix: str = ".json") -> Iterator[Upload]:
        return filter(None, map(self._load, self._folder.glob(f"*{suffix}")))

    def _load(self, path: Path) -> Upload | None:
        for candidate in (path, path.with_suffix(".done")):
            with suppress(FileNotFoundError, msgspec.DecodeError):
                return msgspec.json.decode(candidate.read_bytes(), type=Upload)
        return None


def _count(request: Request, header: str) -> int:
    text = request.headers.get(header, "")
    if not (text.isascii() and text.isdecimal() and len(text) < 20):
        raise HttpError(400, f"{header} is missing or is no number of bytes. Send it.")
    return int(text)


def _metadata(text: str) -> dict[str, bytes]:
    try:
        pairs = [pair.strip().partition(" ") for pair in text.split(",") if pair.strip()]
        return {key: base64.b64decode(value, validate=True) for key, _, value in pairs}
    except ValueError:
        raise HttpError(
            400, "Upload-Metadata is pairs of a key and base64, with commas between. Correct it."
        ) from None


def _path(metadata: dict[str, bytes]) -> bytes:
    path, name = metadata.get("path", b"/"), metadata.get("filename", b"").rpartition(b"/")[2]
    if path.endswith(b"/") and name in (b"", b".", b".."):
        raise HttpError(400, "Upload-Metadata names no file. Give it a path, or a filename.")
    return normal_path(path + name if path.endswith(b"/") else path)


def _checksum(request: Request) -> tuple[str, bytes] | None:
    if (given := request.headers.get("upload-checksum")) is None:
        return None
    algorithm, _, digest = given.partition(" ")
    with suppress(ValueError):
        if algorithm in CHECKSUMS:
            return algorithm, base64.b64decode(digest, validate=True)
    raise HttpError(
        400, f"Upload-Checksum is one of {', '.join(CHECKSUMS)}, a space, and base64. Correct it."
    )


def _progress(upload: Upload) -> dict[str, str]:
    return {"Upload-Offset": str(upload.offset), "Upload-Expires": formatdate(upload.expires, usegmt=True)}


class Tus:
    def __init__(self, site: Site) -> None:
        self._site, self._uploads = site, Uploads(site.uploads)
        # For each upload that a request is at: how to stop it taking bytes, and when it has let go.
        self._busy: dict[str, tuple[trio.CancelScope, trio.Event]] = {}

    def routes(self) -> list[Route]:
        verbs: dict[str, _Handlers] = {
            "/uploads": {"POST": self._create},
            "/uploads/": {"POST": self._create},
            "/uploads/{id}": {"HEAD": self._head, "PATCH": self._patch, "DELETE": self._delete},
        }
        return [
            Route(ROOT + path, partial(self._answer, handlers), methods=list({*handlers, "POST", "OPTIONS"}))
            for path, handlers in verbs.items()
        ]

    async def sweep_forever(self) -> None:
        while True:
            await run_sync(self._uploads.remove_expired)
            await trio.sleep(_SWEEP_SECONDS)

    async def _answer(self, handlers: _Handlers, request: Request) -> Response:
        verb = request.headers.get("x-http-method-override", request.method).upper()
        try:
            if verb == "OPTIONS":
                offer = {"Tus-Extension": _EXTENSIONS, "Tus-Checksum-Algorithm": ",".join(CHECKSUMS)}
                response = Response(
                    status_code=204, headers=offer | {"Tus-Max-Size": str(self._site.largest_file)}
                )
            else:
                async with caller(self._site, request) as client:
                    if request.headers.get("tus-resumable") != VERSION:
                        raise HttpError(412, f"This server speaks TUS {VERSION}. Send that as Tus-Resumable.")
                    if verb not in handlers:
                        raise wrong_method(handlers)
                    response = await handlers[verb](request, client)
        except Exception as error:  # noqa: BLE001 - a refusal needs the protocol's headers too
            response = problem_response(error)
        response.headers.update({"Tus-Resumable": VERSION, "Tus-Version": VERSION})
        return response

    async def _create(self, request: Request, client: Client) -> Response:
        length, text = _count(request, "Upload-Length"), request.headers.get("upload-metadata", "")
        if length > self._site.largest_file:
            raise too_large(self._site.largest_file)
        metadata = _metadata(text)
        upload = await run_sync(self._uploads.add, client.workspace.identity, _path(metadata), length, text)
        upload.if_version = versions_in(request, "if-match")
        upload.if_new, upload.base = wants_new(request), base_in(request)
        upload.message = metadata.get("message", b"").decode(errors="replace")
        with commit_context(upload.message):
            how = PutRequest(condition=Condition(upload.if_version, upload.if_new))
            await client.workspace.files.rehearse(upload.path, how)
        await run_sync(self._uploads.save, upload)
        if request.headers.get("content-type") == MEDIA_TYPE:
            await self._receive(request, upload, trio.CancelScope())
        await self._finish(upload, client)
        location = f"/v1/{client.workspace.name}/uploads/{upload.id}"
        return Response(status_code=201, headers=_progress(upload) | {"Location": location})

    @asynccontextmanager
    async def _held(self, request: Request, client: Client) -> AsyncIterator[tuple[Upload, trio.CancelScope]]:
        """A connection may have been cut without a word, so a later request takes over from an earlier."""
        find = partial(self._uploads.get, upload_id := request.path_params["id"], client.workspace.identity)
        is_known = await run_sync(find) is not None
        while is_known and (earlier := self._busy.get(upload_id)):
            earlier[0].cancel()
            await earlier[1].wait()
        gone = HttpError(404, "There is no such upload, or it has expired. Start again.")
        if not is_known:
            raise gone
        scope, released = self._busy[upload_id] = trio.CancelScope(), trio.Event()
        try:
            if not (upload := await run_sync(find)):
                raise gone
            yield upload, scope
        finally:
            del self._busy[upload_id]
            released.set()

    async def _head(self, request: Request, client: Client) -> Response:
        async with self._held(request, client) as (upload, _):
            # A client takes a full offset to mean that the file is there.
            await self._finish(upload, client)
        headers = {"Upload-Length": str(upload.length), "Upload-Metadata": upload.metadata}
        return Response(headers=_progress(upload) | headers)

    async def _patch(self, request: Request, client: Client) -> Response:
        if request.headers.get("content-type") != MEDIA_TYPE:
            raise HttpError(415, f"Send the bytes as {MEDIA_TYPE}.")
        offset = _count(request, "Upload-Offset")
        async with self._held(request, client) as (upload, scope):
            if offset != upload.offset:
                raise HttpError(
                    409, f"The upload is at byte {upload.offset}. Go on from there.", _progress(upload)
                )
            if not upload.is_done:
                try:
                    await self._receive(request, upload, scope)
                except HttpError as refusal:
                    # Every answer to a PATCH must say when the upload expires.
                    refusal.headers |= _progress(upload)
                    raise
            await self._finish(upload, client)
        return Response(status_code=204, headers=_progress(upload))

    async def _delete(self, request: Request, client: Client) -> Response:
        async with self._held(request, client) as (upload, _):
            await run_sync(self._uploads.remove, upload)
        return Response(status_code=204)

    async def _receive(self, request: Request, upload: Upload, scope: trio.CancelScope) -> None:
        """What came before a cut is kept, unless a checksum was to vouch for it."""
        checksum, gathered = _checksum(request), bytearray()
        digest = hashlib.new(checksum[0], usedforsecurity=False) if checksum else None
        chunks, is_whole = body_chunks(request, upload.length - upload.offset), False
        with await run_sync(self._uploads.open, upload) as file:
            file.seek(upload.offset)
            with suppress(ClientDisconnect), scope:
                async for chunk in chunks:
                    gathered += chunk
                    if digest:
                        digest.update(chunk)
                    if len(gathered) >= _WRITE_BYTES:
                        await run_sync(file.write, gathered)
                        gathered.clear()
                    if not checksum and file.tell() - upload.offset >= _ACKNOWLEDGE_BYTES:
                        await run_sync(self._uploads.acknowledge, upload, file)
                is_whole = True
            if checksum and digest and digest.digest() != checksum[1]:
                raise HttpError(_MISMATCH, "The bytes do not match Upload-Checksum. Send them again.")
            await run_sync(file.write, gathered)
            await run_sync(self._uploads.acknowledge, upload, file)
        if not is_whole:
            raise HttpError(
                409, "The request broke off, or a later one took over. Ask for the offset with HEAD."
            )

    async def _finish(self, upload: Upload, client: Client) -> None:
        """If it is refused, the bytes stay until they expire, and each HEAD tries again."""
        if upload.is_done or upload.offset < upload.length:
            return
        if not await self._is_committed(upload, client):
            with await run_sync(self._uploads.open, upload) as file:
                await client.write(
                    os.fsdecode(upload.path),
                    file,
                    message=upload.message,
                    if_version=upload.if_version,
                    if_new=upload.if_new,
                    base=upload.base,
                )
        upload.is_done = True
        await run_sync(self._uploads.save, upload)

    async def _is_committed(self, upload: Upload, client: Client) -> bool:
        """Whether a server made its commit, and stopped before it could note that."""
        files = client.workspace.files
        found = await files.find(upload.path)
        before, upload.replacing = upload.replacing, version_of(found.stat) if found else ""
        if found and before not in (None, upload.replacing) and found.stat.size == upload.length:
            with await run_sync(self._uploads.open, upload) as file:
                async with files.reading(found) as reading:
                    if all(
                        [chunk == await run_sync(file.read, len(chunk)) async for chunk in reading.chunks()]
                    ):
                        return True
        await run_sync(self._uploads.save, upload)
        return False
