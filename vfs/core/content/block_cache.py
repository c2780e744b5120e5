"""Blocks kept on the local disk, up to a size. It blocks, and a fault in it only makes a miss."""

import os
import threading
from contextlib import suppress
from pathlib import Path

# What an empty file counts as, so that there are never very many.
_MARK_SIZE = 64 << 10


class BlockCache:
    """The blocks that are cached on this host's disk.

    Several mounts may share the folder. Whoever reads a block checks it, so a torn file does no harm.
    """

    def __init__(self, folder: Path, limit: int) -> None:
        self._folder = folder
        self._limit = limit
        self._lock = threading.Lock()
        self._room = 0

    def get(self, name: str) -> bytes | None:
        try:
            data = (self._folder / name).read_bytes()
            os.utime(self._folder / name)
        except OSError:
            return None
        return data

    def is_crowded_by(self, size: int) -> bool:
        return size > self._limit // 8

    def put(self, name: str, data: bytes, *, on_trial: bool = False) -> None:
        """A block on trial leaves only an empty file the first time, and is kept if it comes again."""
        try:
            if on_trial and not (self._folder / name).exists():
                data = b""
            size = len(data) or _MARK_SIZE
            with self._lock:
                if self._room < size:
                    self._room = self._trim(max(self._limit // 8, size))
                if self._room < size:
                    return
                self._room -= size
            (self._folder / name).write_bytes(data)
        except OSError:
            with suppress(OSError):
                (self._folder / name).unlink()

    def discard(self, name: str) -> None:
        with suppress(OSError):
            (self._folder / name).unlink()

    def _trim(self, wanted: int) -> int:
        """Removes the least recently used blocks to make room, and returns how much there is of `wanted`."""
        self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        blocks = []
        for file in self._folder.iterdir():
            with suppress(FileNotFoundError):
                stat = file.stat()
                blocks.append((stat.st_mtime_ns, stat.st_size or _MARK_SIZE, file))
        used = sum(size for _, size, _ in blocks)
        for _, size, file in sorted(blocks):
            if used + wanted <= self._limit:
                break
            file.unlink(missing_ok=True)
            used -= size
        return min(wanted, self._limit - used)
