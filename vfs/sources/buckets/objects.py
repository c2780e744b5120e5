"""One mount's dealings with a bucket: what it may do, and each change with its record."""

import errno
import io
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, aclosing, suppress
from functools import partial
from typing import BinaryIO

from msgspec.structs import replace

from backends import CairnError
from backends.buckets.model import ENCODING, STORAGE_CLASS, Bucket, Object, entries
from backends.gather import together
from backends.postgres.arguments import LockRequest, Logged
from backends.postgres.replies import Kept
from vfs.core.access.globs import Level
from vfs.core.local.private_files import PrivateFile
from vfs.core.lru import LruDict
from vfs.core.processes import Process
from vfs.formats.file_names import is_scratch, scratch_for
from vfs.formats.paths import display_path
from vfs.sources.buckets.descriptions import FOLDER_TYPE, describe, type_after_rename, type_for
from vfs.sources.buckets.kept import NOTHING, Note, fill, keep, properties_of, require_keepable
from vfs.sources.buckets.keys import file_path, folder_path, last_part, parent_of
from vfs.sources.buckets.pending_changes import ObjectLocks, Recorder
from vfs.sources.buckets.stale_saves import MAX_HASHED, StaleSaves, Words, words_of
from vfs.sources.common.site import Site

MAX_FETCH_SIZE = 16 << 20
_PIECE = 4 << 20
_GZIP_MARK = b"\x1f\x8b"


class Objects:
    def __init__(self, site: Site, bucket: Bucket, path: bytes) -> None:
        self.site, self.bucket, self.path = site, bucket, path
        self.saves = StaleSaves(site, self.path_of)
        self.recorder = Recorder(site.source_log, bucket, path)
        self._locks = ObjectLocks(site)
        # What listings showed, by the path shown: an object, or a folder's prefix.
        self.listed: LruDict[bytes, Object | str] = LruDict(20_000)
        # The latest that is known of each key, for `stat`.
        self.known: LruDict[str, Object] = LruDict(20_000)
        self.refused_renames: LruDict[tuple[str, str, str], CairnError] = LruDict(100)
        # The tags of scratch that this mount made, which it may remove even where nothing else may be.
        self._own_scratch: LruDict[str, str] = LruDict(10_000)
        # The object that each process last made, as it was then.
        self._last_made: LruDict[tuple[int, int] | None, Object] = LruDict(1000)
        # Keys that are being made as temporary files, whatever their names.
        self._expected_scratch: LruDict[str, bool] = LruDict(10_000)

    def path_of(self, key: str) -> bytes:
        return file_path(self.path, key)

    def lock(self, *keys: str) -> AbstractAsyncContextManager[LockRequest | None]:
        """Each change here takes it. A caller takes it first to keep what it has looked at from changing."""
        return self._locks.on(*(self.path_of(key.removesuffix("/")) for key in keys))

    async def refresh(self) -> None:
        await self.site.refresh()
        if self.site.id not in self.site.source_log.sources:
            raise CairnError(errno.ENOENT, f"The source at {display_path(self.path)} is gone.")

    def level(self, key: str) -> Level:
        """A rule for the key as it is also holds for its escaped name."""
        return self.site.source_log.view.level(*{self.path_of(key), self.path + b"/" + key.encode()})

    def folder_level(self, prefix: str) -> Level:
        paths = {folder_path(self.path, prefix) + b"/", self.path + b"/" + prefix.encode()}
        return self.site.source_log.view.level(*paths)

    async def require(self, key: str, needed: Level, *, to_replace: bool = False) -> None:
        """With `to_replace`, it fetches all that `staleness` goes by."""
        path = self.path_of(key)
        await self.site.require_direct(path, self.level(key), needed, base=path, with_writers=to_replace)

    def expect_scratch(self, key: str) -> None:
        self._expected_scratch[key] = True

    def is_own_scratch(self, found: Object) -> bool:
        return self._own_scratch.get(found.key) == found.etag

    def is_own_placeholder(self, found: Object, process: Process) -> bool:
        """Whether a process has just made this and left it empty, as zip does to see that it can."""
        made = self._last_made.get(process.id)
        return made is not None and not found.size and (made.key, made.etag) == (found.key, found.etag)

    def has_scratch(self, process: Process, beside: Object) -> bool:
        made = self._last_made.get(process.id)
        return made is not None and made.key != beside.key and made.key in self._own_scratch

    async def release_claim(self, claim: Object, pid: int) -> None:
        """Deletes the empty object that an exclusive create made, unless someone has written it since."""
        with suppress(CairnError):
            await self._remove(claim, Note(key=claim.key), NOTHING, pid)

    async def head(self, key: str) -> Object | None:
        if found := await self.bucket.head(key):
            self.known[key] = found
        return found

    async def has_folder(self, prefix: str) -> bool:
        async with aclosing(entries(self.bucket, prefix, limit=1)) as found:
            return await anext(found, None) is not None

    async def fetch(self, found: Object, start: int, stop: int) -> bytes:
        pieces = [
            partial(self.bucket.read, found.key, offset, min(offset + _PIECE, stop), found.etag)
            for offset in range(start, stop, _PIECE)
        ]
        data = await pieces[0]() if len(pieces) == 1 else b"".join(await together(pieces))
        if len(data) != stop - start:
            path = self.path_of(found.key)
            raise CairnError(
                errno.EIO, f"{display_path(path)}: the bucket sent only part of it. Try again.", path
            )
        return data

    async def chunks(self, found: Object, start: int, stop: int) -> AsyncIterator[bytes]:
        for at in range(start, stop, MAX_FETCH_SIZE):
            yield await self.fetch(found, at, min(at + MAX_FETCH_SIZE, stop))

    async def download(self, found: Object, size: int, spool: PrivateFile) -> None:
        await fill(spool, self.chunks(found, 0, size))

    async def put(
        self,
        key: str,
        file: BinaryIO,
        size: int,
        old: Object | None,
        pid: int,
        saver: Process,
        *,
        extends: bool = False,
        appends: bool = False,
    ) -> Object:
        """Over `old` and nothing else. With `extends` it starts with all of that."""
        note = Note(key=key, shared=old.size if old and extends else 0)
        old = old and await self.bucket.in_full(old)
        file.seek(0)
        is_packed = _encoding_of(old) == "gzip" and file.read(2) == _GZIP_MARK
        planned = _successor(old, key, size, type_for(key), "gzip" if is_packed else None)
        change = self.entry(old, planned, note, await self.keep(old, note))
        change.kind = "append" if appends and old else None
        async with self.lock(key) as lock:
            async with self.recorder.prepared(change):
                new = await self.bucket.put(planned, file, old.etag if old else "")
            file.seek(0)
            self._note_write(
                old, new, saver, None if appends and old else words_of(file.read(MAX_HASHED + 1))
            )
            await self.recorder.record([replace(change, after=describe(new))], pid, lock)
        return new

    async def move(self, source: Object, key: str, old: Object | None, pid: int, saver: Process) -> Object:
        """The source goes only once the copy is there, and only if it is still what was copied."""
        source, old = await self.bucket.in_full(source), old and await self.bucket.in_full(old)
        like, content_type = old or source._replace(content_type=None), type_after_rename(source, key)
        planned = _successor(like, key, source.size, content_type, _encoding_of(source))
        ends_save = self.is_own_scratch(source)
        arrival = Note(key=key, moved_from=source.key, ends_save=ends_save)
        departure = Note(key=source.key, moved_to=key, shared=source.size, ends_save=ends_save)
        arriving = self.entry(old, planned, arrival, await self.keep(old, arrival))
        leaving = self.entry(source, None, departure, None)
        async with self.lock(source.key, key), self.recorder.prepared(arriving, leaving):
            new = await self.bucket.copy(source, planned, old.etag if old else "")
            self._note_write(old, new, saver, self.saves.words(source))
            changes = [replace(arriving, after=describe(new))]
            try:
                await self._delete(source)
                self.site.forget(leaving.path)
                changes.append(leaving)
            finally:
                await self.recorder.record(changes, pid)
        if parent_of(key) != parent_of(source.key):
            await self.keep_folder(parent_of(source.key))
        return new

    async def remove(self, found: Object, pid: int) -> None:
        note = Note(key=found.key)
        await self._remove(found, note, await self.keep(found, note), pid)
        self.site.forget(self.path_of(found.key))
        self.site.source_log.versions.end_force(self.path_of(found.key))
        await self.keep_folder(parent_of(found.key))

    async def _remove(self, found: Object, note: Note, kept: Kept | None, pid: int) -> None:
        change = self.entry(await self.bucket.in_full(found), None, note, kept)
        async with self.lock(found.key) as lock:
            async with self.recorder.prepared(change):
                await self._delete(found)
            await self.recorder.record([change], pid, lock)

    async def make_folder(self, prefix: str, pid: int) -> None:
        path = folder_path(self.path, prefix)
        async with self.lock(prefix):
            marker = await self._put_marker(prefix)
            await self.recorder.record([Logged(self.site.id, path, None, describe(marker))], pid)

    async def remove_folder(self, marker: Object, pid: int) -> None:
        path = folder_path(self.path, marker.key)
        async with self.lock(marker.key):
            await self.bucket.delete(marker.key, marker.etag)
            self.listed.pop(path, None)
            await self.recorder.record([Logged(self.site.id, path, describe(marker), None)], pid)
        await self.keep_folder(parent_of(marker.key[:-1]))

    async def keep_folder(self, prefix: str) -> None:
        """A folder that only its keys implied would go with the last of them, on every mount."""
        # The removal has happened, whether or not this works.
        with suppress(CairnError):
            if prefix and not await self.has_folder(prefix):
                await self._put_marker(prefix)

    async def _put_marker(self, prefix: str) -> Object:
        return await self.bucket.put(Object(prefix, 0, "", 0, FOLDER_TYPE), io.BytesIO(), "")

    async def _delete(self, found: Object) -> None:
        await self.bucket.delete(found.key, found.etag)
        self.listed.pop(self.path_of(found.key), None)
        self._own_scratch.pop(found.key, None)

    def _note_write(self, old: Object | None, new: Object, saver: Process, words: Words | None) -> None:
        key = new.key
        self.known[key] = new
        self.listed.pop(self.path_of(key), None)
        self.saves.note_write(old, new, saver, words)
        if old is None and saver.id:
            self._last_made[saver.id] = new
        is_temporary = self._expected_scratch.pop(key, False) or is_scratch(last_part(key).encode())
        if self.is_own_scratch(old) if old else is_temporary:
            self._own_scratch[key] = new.etag

    def require_keepable(self, found: Object) -> None:
        """Refuses early what `keep` would."""
        if not self._may_lose(found):
            require_keepable(self.site, self.path_of(found.key), found.size)

    def _may_lose(self, found: Object) -> bool:
        """A program must be able to clear away its own temporary file, however large."""
        return self.is_own_scratch(found) and found.size > self.site.settings.keep

    async def keep(self, old: Object | None, note: Note) -> Kept | None:
        """Before a change: stores what that would lose, and completes its note. None if nothing is stored."""
        if old is None:
            return None
        path = self.path_of(old.key)
        if self.is_own_scratch(old):
            folder, _, name = path.rpartition(b"/")
            note.heir = folder + b"/" + (scratch_for(name) or b"")
        if self._may_lose(old):
            return None
        return await keep(self.site, path, old.size - note.shared, self.chunks(old, note.shared, old.size))

    def entry(self, old: Object | None, new: Object | None, note: Note, kept: Kept | None) -> Logged:
        """A change as it is planned, so `new` has no tag yet. `old` is in full."""
        if note.moved_to:
            note = replace(note, heir=self.path_of(note.moved_to))
        if old:
            note = replace(note, is_kept=bool(kept), before=properties_of(old), after=properties_of(new))
            note.written_ns = old.modified_ns
        before, after = (describe(side) if side else None for side in (old, new))
        return Logged(
            self.site.id, self.path_of(note.key), before, after, kept=note.ahead_of(kept or NOTHING)
        )


def _encoding_of(found: Object | None) -> str | None:
    return (found.headers or {}).get(ENCODING) if found else None


def _successor(old: Object | None, key: str, size: int, content_type: str, encoding: str | None) -> Object:
    """A version that is yet to be written, with what it inherits. `content_type` serves if it gets none."""
    old = old or Object(key, 0, "", 0)
    headers = (old.headers or {}) | {ENCODING: encoding, STORAGE_CLASS: None}
    kept = {name: value for name, value in headers.items() if value}
    return Object(key, size, "", 0, old.content_type or content_type, old.metadata, kept)
