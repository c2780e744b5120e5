"""Seconds from an act on one mount until someone who is already waiting on another has its result."""

import fcntl
import json
import os
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import BinaryIO

from bench import content
from bench.checks import check

# Long enough for a waiter's request to reach its mount, and from there Postgres.
_SETTLE_SECONDS = 0.03


def follow(writer: Path, reader: Path, count: int) -> list[float]:
    def receive(stream: BinaryIO, line: bytes) -> None:
        check(_next_line(stream) == line, "follow delivered something other than the appended line")

    (writer / "channel").touch()
    with (reader / ".vfs/follow/channel").open("rb", 0) as stream:
        appended = (content.lines(range(number, number + 1)) for number in range(count))
        return [
            _delay(partial(content.append, writer / "channel", line), partial(receive, stream, line))
            for line in appended
        ]


def watch(writer: Path, reader: Path, count: int) -> list[float]:
    def receive(stream: BinaryIO, path: str) -> None:
        check(path in json.loads(_next_line(stream))["paths"], f"the next event did not name {path}")

    # Made beforehand, so that the event of an empty new file cannot pass for that of its content.
    content.write_small(writer / "watched", range(count))
    delays = []
    with (reader / ".vfs/watch").open("rb", 0) as stream:
        for number in range(count):
            name, text = f"watched/{number}.txt", content.small_body(count + number)
            delays.append(
                _delay(partial((writer / name).write_bytes, text), partial(receive, stream, f"/{name}"))
            )
            check((reader / name).read_bytes() == text, f"{name} differs on the other mount")
    return delays


def lock(first: Path, second: Path, count: int) -> list[float]:
    (first / "lock").touch()
    delays = []
    with (first / "lock").open("r+b", 0) as one, (second / "lock").open("r+b", 0) as other:
        holder, waiter = one.fileno(), other.fileno()
        fcntl.flock(holder, fcntl.LOCK_EX)
        for number in range(count):
            note = b"%8d" % number
            os.pwrite(holder, note, 0)
            os.fsync(holder)
            release, take = (
                partial(fcntl.flock, holder, fcntl.LOCK_UN),
                partial(fcntl.flock, waiter, fcntl.LOCK_EX),
            )
            delays.append(_delay(release, take))
            check(os.pread(waiter, 64, 0) == note, "the new holder does not see what the last one wrote")
            holder, waiter = waiter, holder
    return delays


def _delay(act: Callable[[], object], wait: Callable[[], object]) -> float:
    def waited_until() -> float:
        wait()
        return time.perf_counter()

    pool = ThreadPoolExecutor(1)
    arrival = pool.submit(waited_until)
    # After a failure the thread may stay blocked until its mount has gone.
    pool.shutdown(wait=False)
    time.sleep(_SETTLE_SECONDS)
    start = time.perf_counter()
    act()
    delay = arrival.result() - start
    check(delay > 0, "the waiter did not have to wait")
    return delay


def _next_line(stream: BinaryIO) -> bytes:
    """Streams are unbuffered, because closing a buffered one would wait for a thread blocked on it."""
    line = b""
    while not line.endswith(b"\n"):
        chunk = stream.read(1 << 16)
        check(chunk, "the stream ended")
        line += chunk
    check(line.count(b"\n") == 1, "one write delivered several lines")
    return line
