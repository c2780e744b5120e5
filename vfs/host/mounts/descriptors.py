"""A /dev/fuse that a supervisor has opened and mounted, and passes on as /dev/fd/N."""

import errno
import os
import re
import select
import stat

from backends import CairnError

_FUSE_DEVICE = os.makedev(10, 229)


def descriptor_in(folder: str) -> int | None:
    found = re.fullmatch(r"/dev/fd/([0-9]{1,9})", folder)
    return int(found[1]) if found else None


def take_descriptor(number: int) -> None:
    """libfuse takes any open descriptor, and then ends without a word or waits for ever."""
    if problem := _problem(number):
        raise CairnError(
            errno.EBADF,
            f"/dev/fd/{number} {problem}. For each start, the supervisor must open /dev/fuse, mount it with "
            "fd=N, and let this process inherit it.",
        )
    os.set_inheritable(number, False)


def _problem(number: int) -> str | None:
    try:
        found = os.fstat(number)
    except OSError:
        return "is not open"
    if not stat.S_ISCHR(found.st_mode) or found.st_rdev != _FUSE_DEVICE:
        return "is not /dev/fuse"
    queue = select.poll()
    queue.register(number, select.POLLIN)
    # A new mount has the kernel's first request waiting, which is sent only once.
    if not (events := queue.poll(0)):
        return "has been served before"
    return "is not mounted" if events[0][1] & select.POLLERR else None
