"""Waiting out an outage, for a bounded time."""

from collections.abc import Awaitable, Callable
from functools import partial
from typing import TypeVar

import trio

from backends.errors import OutageError

T = TypeVar("T")


async def with_retries(attempt: Callable[[], Awaitable[T]], deadline: float, who: str) -> T:
    """Repeat `attempt` while it meets an outage. `deadline` is on trio's clock."""
    cause = f"{who} did not answer in time."
    fix = "Check that it is running and can be reached, then try again."
    pause = 0.0
    with trio.move_on_at(deadline):
        while True:
            try:
                return await attempt()
            except OutageError as error:
                cause, fix = error.cause, error.fix
            await trio.sleep(pause)
            pause = min(pause * 2 + 0.02, 0.5)
    raise OutageError(cause, fix=fix)


async def retry_in_thread(work: Callable[[], T], deadline: float, *, finish: bool = False) -> T:
    """For a store's blocking calls. With `finish`, an attempt that is under way may outlast the deadline."""
    return await with_retries(
        partial(trio.to_thread.run_sync, work, abandon_on_cancel=not finish), deadline, "The store"
    )


def retry_blocking(work: Callable[[], T], seconds: float) -> T:
    """The same, outside trio."""
    # trio keeps its result in a reference cycle, which would hold each block until the collector runs.
    results: list[T] = []
    trio.run(
        lambda: retry_in_thread(lambda: results.append(work()), trio.current_time() + seconds, finish=True)
    )
    return results.pop()
