"""What a tree of processes uses, from /proc.

Call these in a thread: a look at a process can wait for a mount that the caller serves.
"""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

_FIELD = re.compile(rb"^(\w+):\s+(\d+)(?: kB)?$", re.MULTILINE)


class Process(NamedTuple):
    """What one process uses."""

    pid: int
    threads: int
    # Bytes that no file backs, in memory or in swap. Pages that a fork shares count for each process.
    private: int
    # Bytes of shared memory that it has mapped.
    shared: int


def _fields(path: Path) -> dict[bytes, int]:
    return {name: int(value) for name, value in _FIELD.findall(path.read_bytes())}


def process_tree(first: int) -> Iterator[Process]:
    """A process and all beneath it."""
    waiting = [first]
    while waiting:
        folder = Path(f"/proc/{(pid := waiting.pop())}")
        with suppress(OSError):
            status = _fields(folder / "status")
            private = status.get(b"RssAnon", 0) + status.get(b"VmSwap", 0)
            yield Process(pid, status[b"Threads"], private << 10, status.get(b"RssShmem", 0) << 10)
            for task in os.listdir(folder / "task"):
                with suppress(OSError):
                    waiting += map(int, (folder / "task" / task / "children").read_bytes().split())


def is_over_memory(processes: Sequence[Process], limit: int, in_tmpfs: int = 0) -> bool:
    """Whether they hold over `limit` bytes, with those `in_tmpfs`. Address space that is unused is free."""
    in_files = in_tmpfs + sum(dict(pair for one in processes for pair in _memory_files(one.pid)).values())

    def is_over(counted: Sequence[Process]) -> bool:
        # What is mapped may be those same files.
        return sum(one.private for one in counted) + max(sum(one.shared for one in counted), in_files) > limit

    return is_over(processes) and is_over([*map(_proportional, processes)])


def _proportional(process: Process) -> Process:
    """With only its share of the pages that others have too, which is slow to work out."""
    try:
        sizes = _fields(Path(f"/proc/{process.pid}/smaps_rollup"))
        private, shared = sizes[b"Pss_Anon"] + sizes[b"SwapPss"], sizes[b"Pss_Shmem"]
    except (ProcessLookupError, FileNotFoundError):
        private = shared = 0
    except (OSError, KeyError):
        return process
    return process._replace(private=private << 10, shared=shared << 10)


def _memory_files(pid: int) -> Iterator[tuple[int, int]]:
    """The inode and size of each memfd that it has open."""
    with suppress(OSError), os.scandir(f"/proc/{pid}/fd") as descriptors:
        for descriptor in descriptors:
            with suppress(OSError):
                if os.readlink(descriptor).startswith("/memfd:"):
                    found = descriptor.stat()
                    yield found.st_ino, found.st_blocks * 512
