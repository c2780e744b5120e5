"""A few of a store's calls at a time, each waiting out an outage. That number bounds the memory."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

from backends.retry import patiently_blocking

T = TypeVar("T")

_AT_ONCE = 6
_PATIENCE = 120.0


def patiently(work: Callable[[], T]) -> T:
    return patiently_blocking(work, _PATIENCE)


def in_order(calls: Iterable[Callable[[], T]]) -> Iterator[T]:
    with ThreadPoolExecutor(_AT_ONCE) as pool:
        running: deque[Future[T]] = deque()
        for call in calls:
            running.append(pool.submit(patiently, call))
            if len(running) == _AT_ONCE:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()
