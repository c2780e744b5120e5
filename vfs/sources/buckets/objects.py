"""One mount's dealings with a bucket: what it may do, what it has read, and each change with its record."""

import errno
import io
from collections.abc import AsyncGenerator
from contextlib import suppress
from functools import partial
from typing import BinaryIO

from backends.buckets.model import Bucket, Object
from backends.together import together
from vfs.sources.buckets.descriptions import FOLDER_TYPE, describe, tag_in, type_after_rename, type_for
from vfs.sources.buckets.keys import file_path, folder_path, last_part, parent_of
from vfs.sources.buckets.stale_content import (
    MAX_HASHED,
    Words,
    doubted,
    is_copy,
    is_made_from,
    is_one_of,
    packed_words,
    takes_back,
    unpacked_words,
    words_of,
)
from vfs.sources.handles import is_value
from vfs.sources.site import Site
from vfs.workspace import (
    MAX_COUNTER,
    Attention,
    CairnError,
    Caller,
    Level,
    Logged,
    PrivateFile,
    Process,
    Recent,
    SourceVersion,
    Versions,
    how_to_force,
    is_scratch,
    shown,
    unsettled,
)

LARGEST_FETCH = 16 << 20
_PIECE = 4 << 20
# An object's one fingerprint.
_TAG = "etag"
# A walk or a glance hashes the words of no larger object.
_HASHED_IN_PASSING = 4 << 10


class Objects:
    def __init__(self, site: Site, bucket: Bucket, path: bytes) -> None:
        self.site, self.bucket, self.path = site, bucket, path
        # What listings showed, by the path shown: an object, or a folder's prefix.
        self.listed: Recent[bytes, Object | str] = Recent(20_000)
        # The latest that is known of each key, for `stat`.
        self.known: Recent[str, Object] = Recent(20_000)
        self.refused_renames: Recent[tuple[str, str, str], CairnError] = Recent(100)
        # The tags of scratch that this mount made, which it may remove even where nothing else may be.
        self._own_scratch: Recent[str, str] = Recent(10_000)
        # The object that each process last made, as it was then.
        self._last_made: Recent[tuple[int, int] | None, Object] = Recent(1000)
        # Keys that are being made as temporary files, whatever their names.
        self._expected_scratch: Recent[str, bool] = Recent(10_000)

    def path_of(self, key: str) -> bytes:
        return file_path(self.path, key)

    async def refresh(self) -> None:
        await self.site.refresh()
        if self.site.id not in self.site.outside.sources:
            raise CairnError(errno.ENOENT, f"The source at {shown(self.path)} is gone.")

    def level(self, key: str) -> Level:
        """A rule for the key as it is also holds for its escaped name."""
        return self.site.outside.view.level(*{self.path_of(key), self.path + b"/" + key.encode()})

    def folder_level(self, prefix: str) -> Level:
        paths = {folder_path(self.path, prefix) + b"/", self.path + b"/" + prefix.encode()}
        return self.site.outside.view.level(*paths)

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

    async def note_read(self, found: Object, caller: Caller, content: bytes | None) -> None:
        """`content` is all of it, if that is at hand."""
        site, path, read = self.site, self.path_of(found.key), {_TAG: found.etag}
        if caller.is_glance:
            return
        process = await site.bases.process_of(caller)
        attention = site.bases.note_read(
            site.id, path, read, process, lasting=read, is_value=is_value(content or b"")
        )
        latest = site.outside.versions.latest(site.id, path)
        is_hashed = latest and latest.tag == found.etag and latest.hashes
        is_worth_it = attention >= Attention.READ or found.size <= _HASHED_IN_PASSING
        hashes = packed_words(words_of(content)) if is_worth_it and not is_hashed else None
        version = SourceVersion(
            found.etag,
            hashes,
            is_read=attention >= Attention.READ,
            is_seen=attention == Attention.SEEN,
        )
        site.outside.versions.note_read(site.id, path, version, process, attention)

    def staleness(self, found: Object, saver: Process) -> CairnError | None:
        """The refusal of a save over this version, if that would lose what its agent has not seen."""
        site, path = self.site, self.path_of(found.key)
        if site.outside.versions.is_forced(path):
            return None
        base, stored = site.bases.for_save(site.id, path, saver), site.bases.stored(site.id, path)
        if not base.known and stored.is_foreign and found.size:
            return self.stale(found.key, "another agent wrote it, and you have not read it")
        expected = base.known.get(_TAG) or tag_in(stored.own_write) or base.met.get(_TAG, found.etag)
        return None if expected == found.etag else self.stale(found.key)

    def doubted(self, found: Object, saver: Process, pid: int) -> list[SourceVersion]:
        """The older versions that a save over this one may be made from, though its agent has read this."""
        outside, path = self.site.outside, self.path_of(found.key)
        versions = self.site.versions_of(path, saver)
        older = doubted(versions.agent, found.etag)
        if not older or outside.versions.is_forced(path):
            return []
        if found.size <= MAX_COUNTER and outside.is_locked_by(path, pid):
            return []
        return doubted(versions.saver, found.etag) if versions.saver else older

    def taking_back(
        self, found: Object, saved: bytes | None, older: list[SourceVersion], saver: Process
    ) -> CairnError | None:
        """The refusal of a save that is more like one of those versions than like this one."""
        site, path, words = self.site, self.path_of(found.key), words_of(saved)
        if not takes_back(words, self._words(found), older):
            return None
        versions = site.versions_of(path, saver)
        read = versions.own_read or (versions.script_read if is_value(saved or b"") else None)
        if read and read.tag == found.etag and is_one_of(words, older):
            # It does nothing but take back what it has just read.
            return None
        site.outside.versions.note_refusal(site.id, path, saver)
        return self.stale(found.key, "it may take back a change that someone else has made since your copy")

    def deleted_versions(self, key: str, saver: Process) -> Versions | None:
        """What the agent has had of an object that is absent. Its own delete forgets them."""
        versions = self.site.versions_of(self.path_of(key), saver)
        return versions if versions.agent else None

    def bringing_back(self, key: str, saved: bytes | None, deleted: Versions) -> CairnError | None:
        """The refusal of a save that is a copy of one of those."""
        path = self.path_of(key)
        if self.site.outside.versions.is_forced(path) or not is_copy(words_of(saved), deleted):
            return None
        reason = f"it has been deleted since you read it. {how_to_force(path)}"
        return self.site.refusal(path, reason, errno.ESTALE)

    async def release_claim(self, claim: Object, pid: int) -> None:
        """Deletes the empty object that an exclusive create made, unless someone has written it since."""
        with suppress(CairnError):
            await self.bucket.delete(claim.key, claim.etag)
            self.listed.pop(self.path_of(claim.key), None)
            await self._record([self._change(claim.key, claim, None)], pid)

    def _words(self, found: Object) -> Words | None:
        """If the agent has had that version."""
        versions = unsettled(self.site.versions_of(self.path_of(found.key), Process()).agent)
        return next((unpacked_words(one) for one in versions if one.tag == found.etag), None)

    def stale(self, key: str, cause: str = "someone else has changed it meanwhile") -> CairnError:
        path = self.path_of(key)
        advice = f"Read all of it, as with cat, then repeat your change. {how_to_force(path)}"
        return CairnError(errno.ESTALE, f"{shown(path)}: not saved: {cause}. {advice}", path)

    async def head(self, key: str) -> Object | None:
        if found := await self.bucket.head(key):
            self.known[key] = found
        return found

    async def has_folder(self, prefix: str) -> bool:
        token = None
        while True:
            objects, prefixes, token = await self.bucket.list(prefix, token, limit=1)
            if objects or prefixes or token is None:
                return bool(objects or prefixes)

    async def entries(self, start: str, limit: int = 1000) -> AsyncGenerator[Object | str, None]:
        token = None
        while True:
            objects, prefixes, token = await self.bucket.list(start, token, limit=limit)
            for found in objects:
                yield found
            for prefix in prefixes:
                yield prefix
            if token is None:
                return

    async def fetch(self, found: Object, start: int, stop: int) -> bytes:
        pieces = [
            partial(self.bucket.read, found.key, offset, min(offset + _PIECE, stop), found.etag)
            for offset in range(start, stop, _PIECE)
        ]
        data = await pieces[0]() if len(pieces) == 1 else b"".join(await together(pieces))
        if len(data) != stop - start:
            path = self.path_of(found.key)
            raise CairnError(errno.EIO, f"{shown(path)}: the bucket sent only part of it. Try again.", path)
        return data

    async def download(self, found: Object, size: int, spool: PrivateFile) -> None:
        for start in range(0, size, LARGEST_FETCH):
            spool.write(start, await self.fetch(found, start, min(start + LARGEST_FETCH, size)))

    async def put(
        self,
        key: str,
        file: BinaryIO,
        size: int,
        old: Object | None,
        pid: int,
        saver: Process,
        *,
        appends: bool = False,
    ) -> Object:
        """Over `old` and nothing else."""
        content_type = (old and old.content_type) or type_for(key)
        metadata = (old and old.metadata) or {}
        new = await self.bucket.put(key, file, size, content_type, metadata, old.etag if old else "")
        file.seek(0)
        self._note_write(old, new, saver, None if appends and old else words_of(file.read(MAX_HASHED + 1)))
        change = self._change(key, old, new)
        change.kind = "append" if appends and old else None
        await self._record([change], pid)
        return new

    async def move(self, source: Object, key: str, old: Object | None, pid: int, saver: Process) -> Object:
        """The source goes only once the copy is there, and only if it is still what was copied."""
        content_type = (old and old.content_type) or type_after_rename(source, key)
        metadata = (old or source).metadata or {}
        new = await self.bucket.copy(source, key, content_type, metadata, old.etag if old else "")
        self._note_write(old, new, saver, self._words(source))
        changes = [self._change(key, old, new)]
        try:
            await self._delete(source)
            changes.append(self._change(source.key, source, None))
        finally:
            await self._record(changes, pid)
        if parent_of(key) != parent_of(source.key):
            await self.keep_folder(parent_of(source.key))
        return new

    async def remove(self, found: Object, pid: int) -> None:
        await self._delete(found)
        await self._record([self._change(found.key, found, None)], pid)
        await self.keep_folder(parent_of(found.key))

    async def make_folder(self, prefix: str, pid: int) -> None:
        marker = await self._put_marker(prefix)
        await self._record(
            [Logged(self.site.id, folder_path(self.path, prefix), None, describe(marker))], pid
        )

    async def remove_folder(self, marker: Object, pid: int) -> None:
        path = folder_path(self.path, marker.key)
        await self.bucket.delete(marker.key, marker.etag)
        self.listed.pop(path, None)
        await self._record([Logged(self.site.id, path, describe(marker), None)], pid)
        await self.keep_folder(parent_of(marker.key[:-1]))

    async def keep_folder(self, prefix: str) -> None:
        """A folder that only its keys implied would go with the last of them, on every mount."""
        # The removal has happened, whether or not this works.
        with suppress(CairnError):
            if prefix and not await self.has_folder(prefix):
                await self._put_marker(prefix)

    async def _put_marker(self, prefix: str) -> Object:
        return await self.bucket.put(prefix, io.BytesIO(), 0, FOLDER_TYPE, {}, "")

    async def _delete(self, found: Object) -> None:
        await self.bucket.delete(found.key, found.etag)
        self.listed.pop(self.path_of(found.key), None)
        self.site.forget(self.path_of(found.key))
        self._own_scratch.pop(found.key, None)

    def _note_write(self, old: Object | None, new: Object, saver: Process, words: Words | None) -> None:
        key = new.key
        self.known[key] = new
        self.listed.pop(self.path_of(key), None)
        self._move_base(old, new, saver)
        self._note_version(old, new, saver, words)
        if old is None and saver.id:
            self._last_made[saver.id] = new
        is_temporary = self._expected_scratch.pop(key, False) or is_scratch(last_part(key).encode())
        if self.is_own_scratch(old) if old else is_temporary:
            self._own_scratch[key] = new.etag

    def _move_base(self, old: Object | None, new: Object, saver: Process) -> None:
        """After a write on top of a version that was not read, a save of what was read is still stale.

        What the agent wrote without ever reading needs no base, as the log has it.
        """
        bases, source, path, written = self.site.bases, self.site.id, self.path_of(new.key), {_TAG: new.etag}
        if old is None:
            bases.forget(source, path)
        elif bases.for_save(source, path, Process()).known.get(_TAG) == old.etag:
            bases.note_write(source, path, written, saver, lasting=written)
        elif bases.for_save(source, path, saver).known.get(_TAG) == old.etag:
            bases.note_own_write(source, path, written, saver)

    def _note_version(self, old: Object | None, new: Object, saver: Process, words: Words | None) -> None:
        """A write that carries on changes which its agent may not have seen leaves them in doubt."""
        path, versions = self.path_of(new.key), self.site.outside.versions
        had, left = self.site.versions_of(path, saver).agent, []
        if old and not versions.is_forced(path):
            before = self._words(old)
            if words is None or before is None or is_made_from(words, before):
                left = doubted(had, old.etag)
        settles = tuple(one.tag for one in unsettled(had) if one.tag not in {each.tag for each in left})
        version = SourceVersion(new.etag, packed_words(words), is_written=True, settles=settles)
        versions.note(self.site.id, path, version, saver)
        # An exclusive create is only the start of the save.
        if old or new.size:
            versions.end_force(path)

    def _change(self, key: str, old: Object | None, new: Object | None) -> Logged:
        before, after = (describe(side) if side else None for side in (old, new))
        return Logged(self.site.id, self.path_of(key), before, after)

    async def _record(self, changes: list[Logged], pid: int) -> None:
        try:
            await self.site.outside.record(changes, pid)
        except CairnError as error:
            path = changes[0].path
            raise CairnError(
                errno.EIO, f"{shown(path)}: changed in the bucket, but not in the log: {error.message}", path
            ) from error
