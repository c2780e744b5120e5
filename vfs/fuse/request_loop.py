"""pyfuse3's loop, without its two trips through the scheduler for each request.

pyfuse3 reaches trio through one module attribute, which is also how its own asyncio mode is switched on.
"""

import select
from functools import partial
from types import SimpleNamespace

import trio

from backends.fast_poll import waiting
from vfs.fuse import libfuse
from vfs.fuse.libfuse import pyfuse3

# Every blocked reader of a stream takes one.
_MAX_REQUESTS = 4096

_progress = SimpleNamespace(turns=0)


class _ReadingTurn:
    """Decides which task reads the next request. The task that had it last gets it again if it is quick.

    Leaving it makes a standby runnable, and that one runs only if the request's handler blocks.
    """

    def __init__(self) -> None:
        self._waiting = waiting()
        self._taken = False
        self._parked = trio.lowlevel.ParkingLot()

    async def __aenter__(self) -> None:
        while self._taken:
            await self._parked.park()
            self._waiting.standing_by = 0
        self._taken = True

    async def __aexit__(self, *_: object) -> None:
        self._taken = False
        _progress.turns += 1
        if not self._waiting.standing_by:
            self._waiting.standing_by = len(self._parked.unpark())


async def handle_requests(descriptor: int) -> None:
    """Until the mount ends."""
    next_request = partial(waiting().readable, is_near=True)
    lowlevel = SimpleNamespace(**vars(trio.lowlevel) | {"wait_readable": next_request})
    pyfuse3.trio = SimpleNamespace(**vars(trio) | {"Lock": _ReadingTurn, "lowlevel": lowlevel})  # type: ignore[attr-defined]
    waiting().watch(descriptor)
    try:
        await pyfuse3.main(min_tasks=4, max_tasks=_MAX_REQUESTS)
    finally:
        waiting().unwatch(descriptor)


async def prove_serving() -> None:
    """Returns once the kernel's queue is empty or has moved. How long answers take does not count, since
    in an outage they wait for the database, and may come to fill every task.

    A request of its own would prove more, but a process that is killed while it awaits one never ends.
    """
    queue, turns = select.poll(), _progress.turns
    queue.register(libfuse.descriptor(), select.POLLIN)
    while queue.poll(0) and _progress.turns == turns:
        if trio.lowlevel.current_statistics().tasks_living >= _MAX_REQUESTS:
            break
        await trio.sleep(0.05)
