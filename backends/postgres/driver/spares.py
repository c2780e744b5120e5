"""Connections that outlive their pool for a moment, for a process that opens one workspace after another.

To start a connection and plan the functions costs Postgres more than most work does.
"""

import select
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import psycopg

# A connection that no call has needed for this long is closed.
SPARE_SECONDS = 5.0


class Spare(NamedTuple):
    """An idle connection, and the statements that it has prepared."""

    blocking: psycopg.Connection[Any]
    is_pooled: bool
    prepared: set[str]


_lock = threading.Lock()
_kept: dict[threading.Timer, tuple[str, Spare]] = {}
# One for each `keeping_spares` that has not ended.
_keepers: set[object] = set()


@contextmanager
def keeping_spares() -> Iterator[None]:
    """For every thread of this process."""
    _keepers.add(keeper := object())
    try:
        yield
    finally:
        _keepers.remove(keeper)


def put_aside(url: str, spare: Spare) -> None:
    """Closes it, now or once it has not been wanted for a while."""
    if not _keepers:
        spare.blocking.close()
        return

    def expire() -> None:
        with _lock:
            is_unused = _kept.pop(timer, None)
        if is_unused:
            spare.blocking.close()

    timer = threading.Timer(SPARE_SECONDS, expire)
    timer.daemon = True
    with _lock:
        _kept[timer] = url, spare
    timer.start()


def take_spare(url: str) -> Spare | None:
    while _keepers:
        with _lock:
            timer = next((timer for timer, (own, _) in reversed(_kept.items()) if own == url), None)
            if timer is None:
                break
            spare = _kept.pop(timer)[1]
        timer.cancel()
        # An idle connection has nothing to say, unless the server has ended it.
        readable = select.poll()
        readable.register(spare.blocking.pgconn.socket, select.POLLIN)
        if not readable.poll(0):
            return spare
        spare.blocking.close()
    return None
