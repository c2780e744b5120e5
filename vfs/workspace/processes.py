"""Which processes on this host work for which."""

from pathlib import Path


def lineage(pid: int) -> list[int]:
    """The process that a thread belongs to, and then its ancestors, as far as they can still be read."""
    found: list[int] = []
    while pid > 1:
        try:
            lines = Path(f"/proc/{pid}/status").read_bytes().splitlines()
        except OSError:
            return found or [pid]
        fields = dict(line.split(b":", 1) for line in lines if b":" in line)
        found.append(int(fields[b"Tgid"]))
        pid = int(fields[b"PPid"])
    return found or [pid]


def process_of(thread: int) -> int:
    try:
        status = Path(f"/proc/{thread}/status").read_bytes()
    except OSError:
        return thread
    return int(status.partition(b"\nTgid:")[2].split(maxsplit=1)[0])
