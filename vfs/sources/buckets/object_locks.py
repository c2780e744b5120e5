"""The locks that let one writer at a time change an object, on every host.

Some servers ignore the condition on a write. A backend therefore checks the tag just before it writes, and
the lock keeps the workspace's other writers out from that check until the change is in the log.
"""

import errno
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress

import trio

from backends import CairnError
from backends.postgres.arguments import LockRequest
from vfs.sources.common.settings import objects_in
from vfs.sources.common.site import Site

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
