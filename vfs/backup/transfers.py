"""A few of a store's calls at a time, each waiting out an outage. That number bounds the memory."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

from backends.retry import retry_blocking

T = TypeVar("T")

_AT_ONCE = 6
_RETRY_SECONDS = 120.0


def with_retries(work: Callable[[], T]) -> T:
    return retry_blocking(work, _RETRY_SECONDS)


def in_order(calls: Iterable[Callable[[], T]]) -> Iterator[T]:
    with ThreadPoolExecutor(_AT_ONCE) as pool:
        running: deque[Future[T]] = deque()
        for call in calls:
            running.append(pool.submit(with_retries, call))
            if len(running) == _AT_ONCE:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()
