"""A file as a response: ranges, versions, and headers that keep a browser from running it."""

import mimetypes
import os
import re
from collections.abc import AsyncGenerator
from contextlib import aclosing
from urllib.parse import quote

from starlette.requests import Request
from starlette.responses import Response, StreamingResponse

from backends.decoding import Decoder, NotTextError
from vfs.core.fs.path_reader import PathReader
from vfs.core.write.put import Condition
from vfs.server.http.problems import HttpError
from vfs.server.http.site import Reply

_RANGE = re.compile(r"bytes=([0-9]{0,19})-([0-9]{0,19})", re.IGNORECASE)
# What a browser shows without running anything.
_INERT = re.compile(
    r"text/(plain|markdown|csv)|application/json|image/(png|jpeg|gif|webp|avif)|(audio|video)/[\w.-]+"
)
_WEB_NAMES = {"cp932": "shift_jis", "cp949": "euc-kr", "euc_jp": "euc-jp"}
_HEAD = 64 << 10
_TYPES = mimetypes.MimeTypes().types_map[True] | {
    ".md": "text/markdown", ".jsonl": "application/jsonl", ".yaml": "application/yaml",
    ".yml": "application/yaml", ".webp": "image/webp", ".log": "text/plain",
}  # fmt: skip


def versions_in(request: Request, header: str) -> tuple[str, ...] | None:
    if (given := request.headers.get(header)) is None:
        return None
    return tuple(tag.strip().removeprefix("W/").strip('"') for tag in given.split(","))


def media_type_of(path: bytes) -> str:
    suffix = os.path.splitext(os.fsdecode(path.rpartition(b"/")[2].partition(b"?")[0]))[1].lower()
    return _TYPES.get(suffix, "application/octet-stream")


def _span(request: Request, reading: PathReader) -> tuple[int, int] | None:
    """Several ranges, like a malformed one, get the whole file."""
    match, size = _RANGE.fullmatch(request.headers.get("range", "").replace(" ", "")), reading.size
    if not match or not any(match.groups()) or size is None:
        return None
    if versions_in(request, "if-range") not in (None, (reading.version,)):
        return None
    first, last = (int(text) if text else None for text in match.groups())
    if first is not None and last is not None and last < first:
        return None
    start = max(size - (last or 0), 0) if first is None else first
    if start >= size:
        raise HttpError(
            416, f"The file has {size:,} bytes. Ask for some of those.", {"Content-Range": f"bytes */{size}"}
        )
    return start, size if first is None or last is None else min(last + 1, size)


async def send_file(
    request: Request, reply: Reply, path: bytes, reading: PathReader, encoding: str | None
) -> None:
    """`encoding` is the workspace's."""
    kind, name = media_type_of(path), path.rpartition(b"/")[2].partition(b"?")[0]
    Condition(versions_in(request, "if-match")).require(path, reading.version or "")
    headers = {"Cache-Control": "private, no-cache"}
    if reading.version:
        headers["ETag"] = f'"{reading.version}"'
    if not {reading.version, "*"}.isdisjoint(versions_in(request, "if-none-match") or ()):
        await reply(Response(status_code=304, headers=headers))
        return
    how = "inline" if _INERT.fullmatch(kind) else "attachment"
    headers["Content-Disposition"] = (
        f"{how}; filename*=UTF-8''{quote(name.decode(errors='replace'), safe='')}"
    )
    span = _span(request, reading)
    start, stop = span or (0, reading.size)
    if stop is not None:
        headers |= {"Accept-Ranges": "bytes", "Content-Length": str(stop - start)}
    if span:
        headers["Content-Range"] = f"bytes {start}-{span[1] - 1}/{reading.size}"
    async with aclosing(reading.chunks(start, start if request.method == "HEAD" else stop)) as chunks:
        # A store that is down is so still a status.
        head = await anext(chunks, b"")
        if kind.startswith("text/"):
            is_part = reading.size is not None and (span or request.method == "HEAD")
            first = await reading.part(0, _HEAD) if is_part else head
            headers["Content-Type"] = kind + _charset(first, encoding, is_whole=len(first) == reading.size)
        await reply(StreamingResponse(_joined(head, chunks), 206 if span else 200, headers, kind))


def _charset(head: bytes, fallback: str | None, *, is_whole: bool) -> str:
    """Text in no known encoding is not said to be in any."""
    decoder = Decoder(fallback)
    try:
        decoder.decode(head, final=is_whole)
    except NotTextError:
        return ""
    name = decoder.encoding.name
    return f"; charset={_WEB_NAMES.get(name, name.removesuffix('-le').removesuffix('-be'))}"


async def _joined(head: bytes, rest: AsyncGenerator[bytes, None]) -> AsyncGenerator[bytes, None]:
    yield head
    async for chunk in rest:
        yield chunk
