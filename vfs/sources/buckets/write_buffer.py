"""An object that is being written. All who have it open on a mount share one buffer."""

import errno
import os
import random
from collections.abc import Awaitable, Callable

import trio

from backends import CairnError
from backends.buckets.model import Object
from vfs.core.access.globs import Level
from vfs.core.local.private_files import PrivateFile
from vfs.core.nodes import Caller
from vfs.sources.buckets.objects import MAX_FETCH_SIZE, Objects
from vfs.sources.buckets.stale_saves import MAX_HASHED, is_one_of, words_of
from vfs.sources.common.handles import SavingHandle
from vfs.sources.common.source_versions import Versions


def buffer_at(objects: Objects, key: str) -> "ObjectBuffer | None":
    buffer = objects.site.buffers.get(objects.path_of(key))
    return buffer if isinstance(buffer, ObjectBuffer) else None


def is_unsaved(objects: Objects, key: str) -> bool:
    buffer = buffer_at(objects, key)
    return buffer is not None and buffer.is_unsaved


class ObjectBuffer(SavingHandle):
    def __init__(self, objects: Objects, key: str, found: Object | None, caller: Caller) -> None:
        super().__init__(objects.site, objects.path_of(key), caller)
        self._objects, self.key = objects, key
        self.users = 0
        # Unlike `is_dirty`, it holds until the save is over.
        self.is_unsaved = False
        self._is_removed = False
        # If it is being made: the versions that its agent had before someone else deleted it.
        self.deleted: Versions | None = None
        self._start_from(found)

    @property
    def is_new(self) -> bool:
        """Whether the file exists only here so far."""
        return self.is_unsaved and self.found is None

    def _start_from(self, found: Object | None) -> None:
        self.found = found
        self.size = found.size if found else 0
        self.is_written = False
        self._is_loaded = found is None
        # Whether all that `found` holds is untouched, and whether all that is new was appended.
        self._only_adds = self._only_appends = True

    async def catch_up(self) -> None:
        """Starts again from what the bucket holds now, unless there is something to lose."""
        async with self._mutex:
            if self.is_unsaved or self._is_removed:
                return
            found = await self._objects.head(self.key)
            self.spool = self.site.source_log.spool(self.caller)
            self._start_from(found)

    async def _load(self, most: int | None = None) -> None:
        if self.found and not self._is_loaded:
            size = self.found.size if most is None else min(most, self.found.size)
            await self._objects.download(self.found, size, self.spool)
            self._is_loaded = True

    async def read(self, offset: int, size: int) -> bytes:
        async with self._mutex:
            await self._load()
            return await super().read(offset, size)

    async def take(self, offset: int, data: bytes) -> None:
        self._require_changeable(offset)
        await self._load()
        self._note_change(offset)
        self.fill(offset, data)
        self.is_written = True

    async def check_write(self, data: bytes) -> None:
        """The bytes decide it if the object is stale whatever they are, or if they are an older version."""
        objects, found = self._objects, self.found
        if self._is_removed or not self.may_be_last(data):
            return
        if refusal := self._bringing_back():
            raise refusal
        if found is None:
            return
        if refusal := objects.saves.staleness(found, self.saver):
            if self.size != found.size or not await self._is_start_of(found):
                raise refusal
        elif older := objects.saves.doubted(found, self.saver, self.caller.pid):
            is_older = is_one_of(words_of(self._start()), older) and not await self._is_start_of(found)
            if is_older and (refusal := objects.saves.taking_back(found, self._start(), older, self.saver)):
                raise refusal

    def _bringing_back(self) -> CairnError | None:
        if not self.deleted or self._only_appends:
            return None
        return self._objects.saves.bringing_back(self.key, self._start(), self.deleted)

    def _start(self) -> bytes:
        """All of it, if it is small enough to be hashed."""
        return os.pread(self.spool.descriptor, MAX_HASHED + 1, 0)

    async def append(self, data: bytes) -> None:
        async with self._mutex:
            try:
                await self._load()
            except CairnError as error:
                if error.errno != errno.ESTALE:
                    raise
                await self._with_retries(self._load_latest)
            self.fill(self.size, data)
            self.is_dirty = self.is_unsaved = self.is_written = True

    async def resize(self, size: int) -> None:
        self._require_changeable(size)
        await self._load(size)
        self._note_change(size)
        await super().resize(size)

    def begin(self) -> None:
        """A new file exists even if nothing is written to it."""
        self.is_dirty = self.is_unsaved = True

    def _require_changeable(self, offset: int) -> None:
        if self.found and offset < self.found.size:
            self.site.require_level(self.path, self._objects.level(self.key), Level.WRITE)
            self._objects.require_keepable(self.found)

    def _note_change(self, offset: int) -> None:
        if self.found and offset < self.found.size:
            self._only_adds = False
        self._only_appends = False
        self.is_dirty = self.is_unsaved = True

    async def save(self) -> None:
        if not self._is_removed:
            needed = Level.APPEND if self._only_adds else Level.WRITE
            await self._objects.require(self.key, needed, to_replace=not self._only_adds)
            await self._save()

    async def end_save(self) -> None:
        self.is_unsaved = False
        if self.found and self._objects.is_own_placeholder(self.found, self.saver) and self._bringing_back():
            await self._objects.release_claim(self.found, self.caller.pid)
            self.found = None

    async def _save(self) -> None:
        objects = self._objects
        if refusal := self._bringing_back():
            raise refusal
        if self.deleted and self.size:
            self.deleted = None
            self.site.forget(self.path)
        if (found := self.found) and not self._only_appends:
            refusal = objects.saves.staleness(found, self.saver)
            if not (refusal or self._only_adds) and (
                older := objects.saves.doubted(found, self.saver, self.caller.pid)
            ):
                refusal = objects.saves.taking_back(found, self._start(), older, self.saver)
        try:
            if refusal:
                raise refusal
            await self._put()
        except CairnError as error:
            if error.errno != errno.ESTALE:
                raise
            if self._only_appends:
                await self._with_retries(self._append_to_latest)
            elif not await self._is_there_already():
                if refusal:
                    raise
                raise self._objects.saves.stale(self.key) from error

    async def _put(self) -> None:
        appends = self._only_adds and (self._only_appends or self._objects.level(self.key) == Level.APPEND)
        with self.content() as file:
            saved = await self._objects.put(
                self.key,
                file,
                self.size,
                self.found,
                self.caller.pid,
                self.saver,
                extends=self._only_adds,
                appends=appends,
            )
        self._start_from(saved)
        self._is_loaded = True

    async def _is_there_already(self) -> bool:
        """As when two agents make the same lock file, or an editor puts its backup back."""
        found = await self._objects.head(self.key)
        if found is None or found.size != self.size or not await self._is_start_of(found):
            return False
        self._start_from(found)
        return True

    async def _is_start_of(self, found: Object) -> bool:
        if self.size > found.size:
            return False
        for start in range(0, self.size, MAX_FETCH_SIZE):
            own = os.pread(self.spool.descriptor, MAX_FETCH_SIZE, start)
            if own != await self._objects.fetch(found, start, start + len(own)):
                return False
        return True

    async def _with_retries(self, attempt: Callable[[], Awaitable[None]]) -> None:
        """Repeats an attempt that other writers keep overtaking."""
        deadline = trio.current_time() + self.site.settings.timeout
        pause = 0.01
        while True:
            try:
                return await attempt()
            except CairnError as error:
                if error.errno != errno.ESTALE or trio.current_time() > deadline:
                    raise
            await trio.sleep(random.uniform(0, pause))
            pause = min(pause * 2, 0.5)

    async def _load_latest(self) -> None:
        """Puts what has been appended here after what the bucket holds now."""
        found = await self._objects.head(self.key)
        spool, size = self.site.source_log.spool(self.caller), found.size if found else 0
        if found:
            await self._objects.download(found, size, spool)
        start = self.found.size if self.found else 0
        await trio.to_thread.run_sync(_copy, self.spool, range(start, self.size), spool, size)
        self.spool, self.size, self.found = spool, size + self.size - start, found
        self._is_loaded = True

    async def _append_to_latest(self) -> None:
        async with self._objects.lock(self.key):
            await self._load_latest()
            if self.found and self.found.size == self.size:
                return
            await self._put()

    async def discard(self) -> None:
        """Its name is gone. Those who have it open may go on, and nothing is saved."""
        async with self._mutex:
            self._is_removed = True
            self._unregister()

    def follow(self, moved: Object) -> None:
        self._unregister()
        self.key, self.path = moved.key, self._objects.path_of(moved.key)
        self.found = moved
        self.site.buffers[self.path] = self

    async def release(self) -> None:
        self.users -= 1
        try:
            if not self.users:
                await self.sync()
        except CairnError as error:
            self.site.source_log.note_refusal(error)
        finally:
            # Someone may have opened it during the save.
            if not self.users:
                self._unregister()

    def _unregister(self) -> None:
        if self.site.buffers.get(self.path) is self:
            del self.site.buffers[self.path]


def _copy(source: PrivateFile, span: range, target: PrivateFile, offset: int) -> None:
    for start in span[::MAX_FETCH_SIZE]:
        target.write(offset + start - span.start, os.pread(source.descriptor, MAX_FETCH_SIZE, start))
