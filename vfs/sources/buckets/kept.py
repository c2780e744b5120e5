"""What is kept with a change to an object, so that it can be undone: a note, and the bytes that it lost."""

import errno
import os
from collections.abc import AsyncIterator
from typing import NamedTuple

import msgspec

from backends import CairnError
from backends.buckets.model import Object
from backends.postgres.replies import Kept, SourceChange
from vfs.core.local.private_files import PrivateFile
from vfs.core.nodes import Caller
from vfs.sources.buckets.descriptions import type_for
from vfs.sources.common.site import Site
from vfs.sources.common.source_log import SourceLog
from vfs.sources.common.source_versions import how_to_force

NOTHING = Kept([], b"")


class Piece(NamedTuple):
    """Some bytes of an object in the bucket, or of what is kept with a change."""

    origin: Object | SourceChange
    size: int
    start: int = 0


class Note(msgspec.Struct, omit_defaults=True, kw_only=True):
    """How to undo one change. As the first line of the kept content's tail, it is read with no store."""

    # A purge of this path takes what is kept at the entry's own: the content went there, or is a copy of what
    # is there. With a slash at its end it is any file in that folder.
    # `sources/kept_objects.sql` needs it first.
    heir: bytes = b""
    key: str
    # The old version is that many of the new one's first bytes, and then the kept ones, if `is_kept`.
    shared: int = 0
    is_kept: bool = False
    # The other key of a rename. With `moved_to`, the shared bytes are at that key.
    moved_from: str | None = None
    moved_to: str | None = None
    # Whether that rename was the end of a save, whose temporary file nobody wants back.
    ends_save: bool = False
    # As `properties_of` gives them.
    before: dict[str, str] = {}
    after: dict[str, str] = {}
    # The tag that an undone version had. The same bytes need not get the same tag again.
    restores: str | None = None
    # For an undo that did nothing else: the commits of the appends that it took out or put back.
    toggled: tuple[int, ...] = ()
    # When the old version was written, by the bucket's clock.
    written_ns: int = 0

    def ahead_of(self, content: Kept) -> Kept:
        return Kept(content.blocks, msgspec.json.encode(self) + b"\n" + content.tail)


def properties_of(found: Object | None) -> dict[str, str]:
    """All that a version has besides its bytes."""
    if found is None:
        return {}
    return (
        ({"type": found.content_type} if found.content_type else {})
        | {f"metadata {name}": value for name, value in (found.metadata or {}).items()}
        | {f"header {name}": value for name, value in (found.headers or {}).items()}
    )


def object_with(key: str, size: int, properties: dict[str, str]) -> Object:
    """The reverse of `properties_of`, for a version that is yet to be written."""
    metadata, headers = (
        {name.removeprefix(kind): value for name, value in properties.items() if name.startswith(kind)}
        for kind in ("metadata ", "header ")
    )
    return Object(key, size, "", 0, properties.get("type") or type_for(key), metadata, headers)


async def note_of(source_log: SourceLog, change: SourceChange) -> Note | None:
    if not change.kept:
        return None
    return msgspec.json.decode((await source_log.kept.of(change)).tail.partition(b"\n")[0], type=Note)


async def kept_bytes(
    source_log: SourceLog, change: SourceChange, start: int, stop: int
) -> AsyncIterator[bytes]:
    kept = await source_log.kept.of(change)
    async for chunk in source_log.kept.chunks(Kept(kept.blocks, kept.tail.partition(b"\n")[2])):
        yield chunk[start:stop]
        start, stop = max(start - len(chunk), 0), max(stop - len(chunk), 0)


def _is_forced(site: Site, path: bytes) -> bool:
    """Forcing a folder serves `rm -r` and `mv`."""
    ends = [at for at in range(len(site.path), len(path)) if path[at : at + 1] == b"/"]
    return any(site.source_log.versions.is_forced(path[:end]) for end in (*ends, len(path)))


def why_not_keepable(site: Site, path: bytes, size: int) -> str | None:
    """None if that many bytes can be kept, or may be lost."""
    if not 0 < site.settings.keep < size or _is_forced(site, path):
        return None
    return (
        f"{size:,} bytes would be lost for good, as its source keeps at most {site.settings.keep:,} for undo"
    )


def require_keepable(site: Site, path: bytes, size: int) -> None:
    if reason := why_not_keepable(site, path, size):
        advice = f"{how_to_force(path)} The owner can raise that with mountctl source set --keep."
        raise site.refusal(path, f"{reason}. {advice}", errno.EPERM)


async def fill(spool: PrivateFile, chunks: AsyncIterator[bytes]) -> PrivateFile:
    end = 0
    async for chunk in chunks:
        spool.write(end, chunk)
        end += len(chunk)
    return spool


async def keep(site: Site, path: bytes, size: int, chunks: AsyncIterator[bytes]) -> Kept | None:
    """Stores the part of an object that a change is about to lose. None if it may be lost."""
    if not size:
        return NOTHING
    require_keepable(site, path, size)
    if size > site.settings.keep:
        return None
    try:
        spool = await fill(site.source_log.spool(Caller.myself()), chunks)
        with os.fdopen(os.dup(spool.descriptor), "rb") as file:
            file.seek(0)
            return await site.source_log.kept.store(file)
    except CairnError as error:
        if error.errno == errno.ESTALE:
            raise
        if _is_forced(site, path):
            return None
        reason = f"what it holds could not be kept for undo: {error.message} {how_to_force(path)}"
        raise site.refusal(path, reason, errno.EIO) from error
