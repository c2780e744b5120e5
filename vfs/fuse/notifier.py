"""Telling the kernel to drop what it has cached."""

from collections.abc import Callable
from contextlib import suppress

import trio


class Notifier:
    """A notification waits for requests that are under way, so it is sent from a thread.

    Those for one inode go in order. Those for different inodes never wait for each other.
    """

    def __init__(self, nursery: trio.Nursery) -> None:
        self._nursery = nursery
        self._queues: dict[int, list[Callable[[], object]]] = {}
        self._sent: dict[int, trio.Event] = {}
        self._threads = trio.CapacityLimiter(16)

    def send(self, inode: int, notification: Callable[[], object]) -> trio.Event:
        """Returns an event that is set once it has been sent."""
        if inode not in self._queues:
            earlier = self._sent.get(inode)
            self._queues[inode], self._sent[inode] = [], trio.Event()
            self._nursery.start_soon(self._send, inode, earlier, self._sent[inode])
        self._queues[inode].append(notification)
        return self._sent[inode]

    def pending(self, inode: int) -> trio.Event | None:
        """An event that is set once all that waits for this inode has been sent."""
        return self._sent.get(inode)

    async def drain(self) -> None:
        for sent in list(self._sent.values()):
            await sent.wait()

    async def _send(self, inode: int, earlier: trio.Event | None, sent: trio.Event) -> None:
        if earlier is not None:
            await earlier.wait()
        batch = self._queues.pop(inode)
        await trio.to_thread.run_sync(_send_all, batch, limiter=self._threads, abandon_on_cancel=True)
        if self._sent[inode] is sent:
            del self._sent[inode]
        sent.set()


def _send_all(notifications: list[Callable[[], object]]) -> None:
    for notification in notifications:
        # The kernel may have forgotten the inode, or the mount may be ending.
        with suppress(OSError):
            notification()
