"""Changing local files safely: whole and durably, or not at all, and one process at a time."""

import fcntl
import os
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

UNFINISHED_PREFIX = ".unfinished-"


def sync_folder(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def write_file(path: Path, data: bytes) -> None:
    """Replaces `path` with a file that only this user can read."""
    with writing(path) as file:
        file.write(data)


@contextmanager
def writing(path: Path, before_naming: Callable[[], None] = lambda: None) -> Iterator[BinaryIO]:
    """The same as a stream. The file gets its name once it is whole and durable."""
    descriptor, temporary = tempfile.mkstemp(prefix=UNFINISHED_PREFIX, dir=path.parent)
    try:
        with open(descriptor, "wb") as file:
            yield file
            file.flush()
            os.fsync(descriptor)
        before_naming()
        Path(temporary).replace(path)
    except BaseException:
        with suppress(OSError):
            Path(temporary).unlink()
        raise
    sync_folder(path.parent)


@contextmanager
def exclusive(path: Path) -> Iterator[int]:
    """Waits for the lock, and yields its descriptor. The kernel frees it when its holders die."""
    descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield descriptor
    finally:
        os.close(descriptor)
