"""Several calls at once, failing as one call does."""

from collections.abc import Awaitable, Callable, Iterable
from typing import TypeVar

import trio

from backends.errors import CairnError

T = TypeVar("T")


async def together(calls: Iterable[Callable[[], Awaitable[T]]], *, width: int = 4) -> list[T]:
    """The results, in order. The first failure cancels the rest, and is raised bare, not in a group."""
    waiting = enumerate(calls)
    results: dict[int, T] = {}
    failures: list[CairnError] = []

    async def work() -> None:
        try:
            for index, call in waiting:
                results[index] = await call()
        except CairnError as error:
            failures.append(error)
            nursery.cancel_scope.cancel()

    async with trio.open_nursery() as nursery:
        for _ in range(width):
            nursery.start_soon(work)
    if failures:
        raise failures[0]
    return [results[index] for index in range(len(results))]
