"""What `/proc` tells of the processes on this host: which work for which, and where their output goes."""

import math
import os
import re
import stat
import time
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import trio
from msgspec import Struct
from msgspec.structs import replace

from vfs.core.lru import LruDict

SHELLS = {"sh", "dash", "bash", "zsh", "fish", "ksh", "ash", "busybox"}

_PIPE = b"pipe:"
_STATUS = re.compile(
    rb"Name:\t([^\n]*)\n.*?State:\t(.).*?\nTgid:\t(\d+).*?\nPPid:\t(\d+).*?\nThreads:\t(\d+)", re.DOTALL
)
_FDINFO = re.compile(rb"flags:\t(\d+)\nmnt_id:\t\d+\n(?:ino:\t(\d+))?")
_PF_FORKNOEXEC = 0x40
_MAX_THREADS = 4096
_MAX_ANCESTORS = 8
_MAX_PID_GAP = 24
_MAX_READ = 4096
# Where shells keep the descriptors that a redirection has replaced.
_SET_ASIDE = range(10, 16)
# A stage that has just been forked has its pipe where the shell had it, and may be moving it to 0.
_INPUTS = (0, *range(3, 10), 0)
# For how long a shell may take to fork the rest of a pipeline.
_FORKING_SECONDS = 0.5
# No pid is used again this soon.
_TRUSTED_SECONDS = 2.0


def lineage(thread: int) -> list[int]:
    """The process that a thread belongs to, and then its ancestors, as far as they can still be read."""
    return [status.pid for status in _statuses_from(thread)] or [thread]


def process_of(thread: int) -> int:
    return status.pid if (status := _status(thread)) else thread


def count_open_for_writing(pid: int, inode: int) -> int:
    """Read from fdinfo, since a stat of the descriptor would come back to this mount."""
    with suppress(OSError):
        return _writable_inodes(pid).count(inode)
    return 0


def may_still_write(pid: int, inode: int) -> bool:
    """False only if `/proc` shows that neither a process nor a descendant has the file open to write."""
    try:
        # One that is ending has no descriptors left, and only root may list them.
        is_ending = b"\nFDSize:\t0\n" in _read(f"/proc/{pid}/status")
        if not is_ending and not {inode, None}.isdisjoint(_writable_inodes(pid)):
            return True
        children = [
            child
            for task in os.listdir(f"/proc/{pid}/task")
            for child in Path(f"/proc/{pid}/task/{task}/children").read_bytes().split()
        ]
    except OSError:
        return True
    return any(may_still_write(int(child), inode) for child in children)


def _writable_inodes(pid: int) -> list[int | None]:
    """Linux names a descriptor's inode since 5.14."""
    found = (_FDINFO.search(_read(f"/proc/{pid}/fdinfo/{one}")) for one in os.listdir(f"/proc/{pid}/fdinfo"))
    return [int(one[2]) if one[2] else None for one in found if one and int(one[1], 8) & os.O_ACCMODE]


class Process(Struct, frozen=True):
    """A process that uses a mount, as `/proc` showed it. One that cannot be seen has no name and no id."""

    # Its pid and its start time, since pids are used again.
    id: tuple[int, int] | None = None
    name: str = ""
    arguments: tuple[bytes, ...] = ()
    folder: bytes = b"/"
    # The pids and names of its parent, its parent's parent, and so on.
    ancestors: tuple[tuple[int, str], ...] = ()
    # Its standard input: a path, or a name like `pipe:[12]`.
    input: bytes = b""
    # Its standard output, and then that of each later stage of its pipeline.
    outputs: tuple[bytes, ...] = ()
    # Whether that is also its standard error or its parent's output, as a log is.
    shares_output: bool = False
    # Whether it is still a copy of its parent, as a shell's child is while it opens the files of `<` and `>`.
    is_forked: bool = False

    @property
    def writes_to_pipe(self) -> bool:
        """Whether its output is known to go on to another program."""
        return len(self.outputs) > 1

    def is_under(self, other: "Process") -> bool:
        return other.id is not None and any(pid == other.id[0] for pid, _ in self.ancestors)

    def feeds(self, other: "Process") -> bool:
        """Whether `other` is this process, or takes its output from a pipe or as a file that it names."""
        if self.id is None or other.id is None:
            return False
        if self.id == other.id or (other.input.startswith(_PIPE) and other.input in self.outputs):
            return True
        return any(
            os.path.normpath(os.path.join(other.folder, argument)) in self.outputs[-1:]
            for argument in other.arguments
            if argument != b"/dev/null"
        )

    def has_exited(self) -> bool:
        return self.id is None or not os.path.exists(f"/proc/{self.id[0]}")


class _Status(NamedTuple):
    name: str
    is_running: bool
    pid: int
    parent: int
    threads: int


class Processes:
    """The processes behind recent requests, by thread."""

    def __init__(self) -> None:
        # Each with its thread's name, which changes at an exec, and when it was last met.
        self._known: LruDict[int, tuple[Process, bytes, float]] = LruDict(_MAX_THREADS)

    async def inspect(self, thread: int) -> Process:
        """For a thread that waits for its open or its rename. In a close, it may hold what `/proc` needs."""
        name, now = _read(f"/proc/{thread}/comm"), time.monotonic()
        process, known_name, met = self._known.get(thread, (_UNSEEN, b"", -math.inf))
        if name != known_name or now - met > _TRUSTED_SECONDS:
            process = await _inspect(thread)
        self._known[thread] = process, name, now
        return process

    def known(self, thread: int) -> Process:
        return self._known[thread][0] if thread in self._known else _UNSEEN


_UNSEEN = Process()


def _read(path: str) -> bytes:
    try:
        with open(path, "rb", buffering=0) as file:
            return file.read(_MAX_READ)
    except OSError:
        return b""


def _link(pid: int, name: str) -> bytes:
    try:
        return os.readlink(f"/proc/{pid}/{name}".encode())
    except OSError:
        return b""


def _status(pid: int) -> _Status | None:
    if not (match := _STATUS.match(_read(f"/proc/{pid}/status"))):
        return None
    return _Status(os.fsdecode(match[1]), match[2] == b"R", *map(int, match.groups()[2:]))


def _statuses_from(pid: int) -> Iterator[_Status]:
    """A process's and its ancestors', without init's."""
    while pid > 1 and (status := _status(pid)):
        yield status
        pid = status.parent


async def _inspect(thread: int) -> Process:
    """Only `status` is always safe to read. The rest of `/proc` can wait for a process that is in an exec or
    an munmap, which can wait for this mount. So only a caller with one thread is read in place."""
    if (own := _status(thread)) is None:
        return _UNSEEN
    ancestors = tuple((one.pid, one.name) for one in islice(_statuses_from(own.parent), _MAX_ANCESTORS))
    process = _described(own.pid) if own.threads == 1 else await trio.to_thread.run_sync(_described, own.pid)
    process = replace(process, ancestors=ancestors)
    output = process.outputs[0] if process.outputs else b""
    if output.startswith(_PIPE) and not await _has_stopped_forking(own.parent):
        # There may be a later stage, whose output is not known.
        return replace(process, outputs=(output, b""))
    if output.startswith(_PIPE) and (later := _later_siblings(own)):
        return replace(process, outputs=await trio.to_thread.run_sync(_outputs, output, later))
    if output.startswith(b"/") and not (output.startswith(b"/dev/") or process.shares_output):
        return replace(process, shares_output=await trio.to_thread.run_sync(_is_inherited, output, own))
    return process


def _is_inherited(output: bytes, own: _Status) -> bool:
    """Whether it is the parent's own output. A shell that redirects itself for a command, as dash always
    does, keeps its own on a descriptor that the command does not get."""
    if output != _link(own.parent, "fd/1"):
        return False
    for descriptor in _SET_ASIDE:
        with suppress(OSError):
            is_output = os.lstat(f"/proc/{own.parent}/fd/{descriptor}").st_mode & stat.S_IWUSR
            if is_output and not _link(own.pid, f"fd/{descriptor}"):
                return False
    return True


def _described(pid: int) -> Process:
    head, _, rest = _read(f"/proc/{pid}/stat").rpartition(b") ")
    if len(fields := rest.split()) < 20:
        return _UNSEEN
    is_forked, output = bool(int(fields[6]) & _PF_FORKNOEXEC), _link(pid, "fd/1")
    return Process(
        id=(pid, int(fields[19])),
        name=os.fsdecode(head.partition(b" (")[2]),
        # Those of a fork are its parent's, in memory that it may share with the parent's threads.
        arguments=() if is_forked else tuple(_read(f"/proc/{pid}/cmdline").split(b"\0")[1:-1]),
        folder=_link(pid, "cwd"),
        input=_link(pid, "fd/0"),
        outputs=(output,),
        shares_output=output == _link(pid, "fd/2"),
        is_forked=is_forked,
    )


async def _has_stopped_forking(pid: int) -> bool:
    """A shell forks the stages of a pipeline in order and then sleeps. The first may open a file sooner."""
    with trio.move_on_after(_FORKING_SECONDS) as waiting:
        while _is_busy_shell(pid):  # noqa: ASYNC110
            await trio.sleep(0.0005)
    return not waiting.cancelled_caught


def _later_siblings(own: _Status) -> list[int]:
    children = list(map(int, _read(f"/proc/{own.parent}/task/{own.parent}/children").split()))
    if own.pid in children:
        return children[children.index(own.pid) + 1 :][:_MAX_PID_GAP]
    # Another thread of the parent started it, or the kernel lists no children.
    newest = int(_read("/proc/loadavg").rpartition(b" ")[2] or 0)
    later = range(own.pid + 1, min(newest, own.pid + _MAX_PID_GAP) + 1)
    return [
        pid for pid in later if (found := _status(pid)) and (found.pid, found.parent) == (pid, own.parent)
    ]


def _is_busy_shell(pid: int) -> bool:
    return (status := _status(pid)) is not None and status.is_running and status.name in SHELLS


def _outputs(first: bytes, siblings: list[int]) -> tuple[bytes, ...]:
    outputs = [first]
    for pid in siblings:
        if outputs[-1].startswith(_PIPE) and any(_link(pid, f"fd/{n}") == outputs[-1] for n in _INPUTS):
            outputs.append(_link(pid, "fd/1"))
    return tuple(outputs)
