"""Small ways for tasks to wait for each other."""

import logging
from collections.abc import Awaitable, Callable

import trio

log = logging.getLogger(__name__)


class Mutex:
    """A fair lock that, unlike trio's, costs no trip through the scheduler when it is free."""

    def __init__(self) -> None:
        self._held = False
        self._queue = trio.lowlevel.ParkingLot()

    async def __aenter__(self) -> None:
        if self._held:
            await self._queue.park()
        self._held = True

    async def __aexit__(self, *_: object) -> None:
        # It stays held while it passes to a waiter, so nobody can slip in between.
        self._held = bool(self._queue and self._queue.unpark())


class Signal:
    """An event that can fire many times.

    Take `next()` before looking at the state, and no change after the look can be missed.
    """

    def __init__(self) -> None:
        self._event: trio.Event | None = None

    def next(self) -> trio.Event:
        if self._event is None:
            self._event = trio.Event()
        return self._event

    def fire(self) -> None:
        if self._event is not None:
            self._event.set()
            self._event = None


async def wait_for_any(*events: trio.Event) -> None:
    async with trio.open_nursery() as nursery:

        async def wait(event: trio.Event) -> None:
            await event.wait()
            nursery.cancel_scope.cancel()

        for event in events:
            nursery.start_soon(wait, event)


async def supervised(task: Callable[[], Awaitable[None]]) -> None:
    """A fault in a background task must not end the process, and with it every write buffer."""
    while True:
        try:
            return await task()
        except Exception:
            log.exception("a background task failed, and starts again")
            await trio.sleep(1)
