"""Writers of one object take turns, on every host.

Some servers ignore the condition on a write. A backend therefore checks the tag just before it writes, and
the turn keeps the workspace's other writers out from that check until the change is in the log.
"""

import errno
import itertools
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress

import trio

from vfs.sources.site import Site
from vfs.workspace import CairnError, LockRequest

_UNLOCK_SECONDS = 3
_owners = itertools.count(1)


class Turns:
    """A turn is a lock of its own kind: it ends with its holder's lease, and never meets a program's lock."""

    def __init__(self, site: Site) -> None:
        self._site = site
        self._holders: dict[bytes, trio.lowlevel.Task] = {}

    @asynccontextmanager
    async def on(self, *paths: bytes) -> AsyncIterator[None]:
        """A task may ask again for those it has. It names all that it needs at once, or it could deadlock."""
        async with AsyncExitStack() as stack:
            for path in sorted(set(paths)):
                if self._holders.get(path) is not trio.lowlevel.current_task():
                    await stack.enter_async_context(self._turn(path))
            yield

    @asynccontextmanager
    async def _turn(self, path: bytes) -> AsyncIterator[None]:
        outside, request = self._site.outside, LockRequest(0, "turn", next(_owners))
        with trio.move_on_after(seconds := self._site.settings.timeout) as waiting:
            await outside.lock(path, request, request, 0, trio.Event())
        if waiting.cancelled_caught:
            reason = (
                f"other writers kept it busy for {seconds:g} s. Try again, or raise the source's --timeout."
            )
            raise self._site.refusal(path, reason, errno.EIO)
        self._holders[path] = trio.lowlevel.current_task()
        try:
            yield
        finally:
            self._holders.pop(path, None)
            with trio.move_on_after(_UNLOCK_SECONDS, shield=True), suppress(CairnError):
                await outside.unlock(path, request)
