"""Getting each change to an object into the log: one writer at a time, and also when it is interrupted.

Some servers ignore the condition on a write. A backend therefore checks the tag just before it writes, and
a lock keeps the workspace's other writers, on every host, out from that check until the change is in the log.

A change is stored as pending, with what it replaces, before the bucket is written. Its writer then logs it.
One that is left pending is settled by a look at the object: it is logged if it was applied, and else dropped.
"""

import errno
from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress

import trio

from backends import CairnError
from backends.buckets.model import Bucket
from backends.postgres.api.sources import PendingChange
from backends.postgres.arguments import LockRequest, Logged
from vfs.formats.paths import display_path
from vfs.sources.buckets.descriptions import describe, size_in, tag_in
from vfs.sources.buckets.kept import note_of
from vfs.sources.common.settings import objects_in
from vfs.sources.common.site import Site
from vfs.sources.common.source_log import SourceLog

_UNLOCK_SECONDS = 3


class ObjectLocks:
    """The locks on one source's objects. Each ends with its holder's lease, and never meets a `flock`."""

    def __init__(self, site: Site) -> None:
        self._site = site
        self._holders: dict[bytes, trio.lowlevel.Task] = {}

    @asynccontextmanager
    async def on(self, *paths: bytes) -> AsyncIterator[LockRequest | None]:
        """A task may ask again for those it has. It names all that it needs at once, or it could deadlock.

        Gives the first path's lock, unless the task had it already. The change's commit may end that one.
        """
        taken = {}
        async with AsyncExitStack() as stack:
            for path in sorted(set(paths)):
                if self._holders.get(path) is not trio.lowlevel.current_task():
                    taken[path] = await stack.enter_async_context(self._lock(path))
            yield taken.get(paths[0])

    def _address(self, path: bytes) -> bytes:
        """The bucket and the key, which are the same through every source that shows the object."""
        site = self._site
        bucket = site.settings.url.partition("?")[0].removeprefix("s3://").rstrip("/").encode()
        rest = path.removeprefix(objects_in(site.source) or b"")
        return bucket + rest if site.settings.kind == "bucket" else rest[1:]

    @asynccontextmanager
    async def _lock(self, path: bytes) -> AsyncIterator[LockRequest]:
        source_log = self._site.source_log
        request, task = source_log.turn_at(path, self._address(path)), trio.lowlevel.current_task()
        with trio.move_on_after(seconds := self._site.settings.timeout) as waiting:
            await source_log.lock(path, request, request, 0, trio.Event())
        if waiting.cancelled_caught:
            reason = (
                f"other writers kept it busy for {seconds:g} s. Try again, or raise the source's --timeout."
            )
            raise self._site.refusal(path, reason, errno.EIO)
        self._holders[path] = task
        try:
            yield request
        finally:
            if self._holders.get(path) is task:
                del self._holders[path]
            with trio.move_on_after(_UNLOCK_SECONDS, shield=True), suppress(CairnError):
                await source_log.unlock(path, request)


class Recorder:
    def __init__(self, source_log: SourceLog, bucket: Bucket, path: bytes) -> None:
        self._source_log, self._bucket, self._path = source_log, bucket, path

    @asynccontextmanager
    async def prepared(self, *changes: Logged) -> AsyncIterator[None]:
        """Around the requests that make the changes, by the holder of their locks."""
        while earlier := await self._source_log.prepare(self._path, changes):
            await self.settle(earlier, is_superseded=True)
        try:
            yield
        except CairnError as error:
            # After EIO, nobody knows whether the request was carried out.
            if error.errno != errno.EIO:
                with suppress(CairnError):
                    await self._source_log.withdraw(changes)
            raise

    async def record(self, changes: Sequence[Logged], pid: int, lock: LockRequest | None = None) -> None:
        try:
            await self._source_log.record(changes, pid, lock)
        except CairnError as error:
            path = changes[0].path
            message = f"{display_path(path)}: changed in the bucket, but not yet in the log: {error.message}"
            raise CairnError(errno.EIO, message, path) from error

    async def settle(self, pending: Sequence[PendingChange], *, is_superseded: bool = False) -> None:
        """An unapplied one is left while its request may still be on its way, unless superseded."""
        for run in dict.fromkeys(one.run for one in pending):
            own = [one for one in pending if one.run == run]
            applied = await self._applied(own)
            due = [one.change.kept for one in own if is_superseded or one.is_old]
            dropped = [number for number in due if number not in applied]
            if dropped or applied:
                await self._source_log.calls.settle(run, dropped, sorted(applied.items()))

    async def _applied(self, pending: Sequence[PendingChange]) -> dict[int, bytes | None]:
        """Each one's `after`, by its number. Newest first, as a rename's end shows that its copy was made."""
        applied: dict[int, bytes | None] = {}
        moved_to: set[str | None] = set()
        for change in (one.change for one in reversed(pending)):
            try:
                note = await note_of(self._source_log, change)
            except CairnError as error:
                # It has been purged, or another client has dropped it.
                if error.errno == errno.ENODATA:
                    continue
                raise
            assert note
            now = await self._bucket.head(note.key)
            if (now and now.etag) == tag_in(change.before) and note.key not in moved_to:
                continue
            if (now and now.size) == (change.after and size_in(change.after)):
                applied[change.kept] = now and describe(now)
                moved_to.add(note.moved_to)
            elif note.is_kept:
                # It has been changed from outside too. With no tag, only a restore replaces that.
                applied[change.kept] = change.after
        return applied
