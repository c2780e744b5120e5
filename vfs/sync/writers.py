"""Finding out whether a program has a local file open for writing."""

import errno
import fcntl
import os
import signal
import stat as modes
from contextlib import suppress


def has_writer(descriptor: int) -> bool | None:
    """None if none was found, but there may be one. The descriptor is read-only, and is closed soon after.

    Linux grants a read lease only if nobody has the file open for writing. It grants none on another user's
    file, nor on some filesystems, and then only the processes that /proc shows can be asked.
    """
    try:
        # A writer that came now would otherwise end this process, by SIGIO.
        fcntl.fcntl(descriptor, fcntl.F_SETSIG, signal.SIGURG)
        fcntl.fcntl(descriptor, fcntl.F_SETLEASE, fcntl.F_RDLCK)
    except OSError as error:
        return error.errno == errno.EAGAIN or _has_visible_writer(descriptor) or None
    return False


def _has_visible_writer(descriptor: int) -> bool:
    """It compares paths, since a stat of another process's file could hang on a dead mount."""
    with suppress(OSError):
        path = os.readlink(f"/proc/self/fd/{descriptor}")
        return any(_writes(pid, path) for pid in os.listdir("/proc") if pid.isdigit())
    return False


def _writes(pid: str, path: str) -> bool:
    with suppress(OSError), os.scandir(f"/proc/{pid}/fd") as links:
        for link in links:
            with suppress(OSError):
                if os.readlink(link) == path and link.stat(follow_symlinks=False).st_mode & modes.S_IWUSR:
                    return True
    return False
