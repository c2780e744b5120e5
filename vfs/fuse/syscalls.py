"""What the thread behind a request is doing, which FUSE does not say and `/proc` may."""

import os
import signal
from contextlib import suppress
from enum import Enum, auto
from pathlib import Path

import trio

from vfs.core.processes import Process

_AT_SYMLINK_NOFOLLOW = 0x100
# STATX_ATIME, STATX_MTIME, STATX_CTIME, STATX_SIZE and STATX_BLOCKS.
_STATX_CONTENT = 0x20 | 0x40 | 0x80 | 0x200 | 0x400
_TRIES = 5

# None of these numbers is a 32-bit program's rename, stat or open.
_NAMES = {
    "x86_64": {
        **dict.fromkeys((83, 86, 88, 133, 258, 259, 265, 266), "make"),
        **dict.fromkeys((21, 191, 192, 269, 439), "access"),
        **dict.fromkeys((0, 17), "read"),
        2: "open",
        257: "openat",
        85: "creat",
        4: "stat",
        6: "lstat",
        262: "fstatat",
        332: "statx",
    },
    "aarch64": {
        **dict.fromkeys((33, 34, 36, 37), "make"),
        **dict.fromkeys((48, 439), "access"),
        **dict.fromkeys((63, 67), "read"),
        56: "openat",
        79: "fstatat",
        291: "statx",
    },
}.get(os.uname().machine, {})


class Purpose(Enum):
    """Why the kernel asks for a file's attributes."""

    # Only the mode matters: to open it for writing, for `access`, or for the colours of `ls`.
    MODE = auto()
    OPEN_TO_READ = auto()
    STAT = auto()
    LSTAT = auto()
    # Any other call, or one that cannot be seen, as where ptrace is restricted.
    OTHER = auto()


def _read(thread: int, name: str) -> str:
    try:
        return Path(f"/proc/{thread}/{name}").read_text(errors="replace")
    except OSError:
        return ""


def _call_in(text: str) -> tuple[str | None, list[int]]:
    number, *arguments = text.split() or [""]
    return _NAMES.get(int(number)) if number.isdigit() else None, [int(word, 16) for word in arguments]


def is_making_a_name(thread: int) -> bool:
    """Whether it is seen in link, mkdir, mknod or symlink, which pass ESTALE on where EEXIST is due."""
    return _call_in(_read(thread, "syscall"))[0] == "make"


async def _call_of(thread: int) -> tuple[str | None, list[int]]:
    for _ in range(_TRIES):
        # It may have sent its request, and not yet have gone to sleep.
        if (text := _read(thread, "syscall")) != "running\n":
            break
        await trio.sleep(0.001)
    return _call_in(text)


async def read_length(thread: int) -> int | None:
    """How much it asks `read` or `pread` for, which the kernel may split. None in any other call."""
    name, arguments = await _call_of(thread)
    return arguments[2] if name == "read" else None


async def purpose_of(thread: int) -> Purpose:
    match await _call_of(thread):
        case ("open", [_, flags, *_]) | ("openat", [_, _, flags, *_]):
            return Purpose.MODE if flags & os.O_ACCMODE else Purpose.OPEN_TO_READ
        case ("statx", [_, _, _, mask, *_]) if not mask & _STATX_CONTENT:
            return Purpose.MODE
        case ("statx", [_, _, flags, *_]) | ("fstatat", [_, _, _, flags, *_]):
            return Purpose.LSTAT if flags & _AT_SYMLINK_NOFOLLOW else Purpose.STAT
        case ("stat", _):
            return Purpose.STAT
        case ("lstat", _):
            return Purpose.LSTAT
        case ("access" | "creat", _):
            return Purpose.MODE
    return Purpose.OTHER


def program_of(thread: int) -> Process:
    """Only its name and, for `git` and `ls`, its arguments."""
    process = Process(name=_read(thread, "comm").strip())
    if process.name in ("git", "ls"):
        with suppress(OSError):
            arguments = Path(f"/proc/{thread}/cmdline").read_bytes().split(b"\0")[:-1]
            return Process(name=process.name, arguments=tuple(arguments))
    return process


def is_dying(thread: int) -> bool:
    """Any fatal signal shows as a pending SIGKILL."""
    pending = _read(thread, "status").partition("\nSigPnd:")[2].split(maxsplit=1)
    return bool(pending and int(pending[0], 16) >> (signal.SIGKILL - 1) & 1)
