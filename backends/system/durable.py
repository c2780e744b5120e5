"""Changes to the local disk that survive a power cut, whole or not at all."""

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
