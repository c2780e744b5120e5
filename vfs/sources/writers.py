"""What the process behind a request is up to, which the kernel does not say."""

import os
import re
from contextlib import suppress
from pathlib import Path

from vfs.workspace import Process, is_shell

# These remove a file in order to make it anew, when they cannot rename onto it.
_MOVERS = re.compile(r"mv|cp|install|tar|bsdtar|unzip|cpio")
# An editor does that when it puts its backup in place of a save that has failed.
_EDITORS = re.compile(r"[gn]?vim?(?:\..*)?|ex|emacs.*")
# Field 52 in proc_pid_stat(5), counted from the one after the name.
_EXIT_CODE_FIELD = 49


def _program(pid: int) -> str:
    with suppress(OSError):
        return Path(f"/proc/{pid}/comm").read_text(errors="replace").strip()
    return ""


def is_mover(pid: int) -> bool:
    return _MOVERS.fullmatch(_program(pid)) is not None


def is_editor(pid: int) -> bool:
    return _EDITORS.fullmatch(_program(pid)) is not None


def is_shell_pid(pid: int) -> bool:
    return is_shell(Process(name=_program(pid)))


def is_writing_shell(pid: int) -> bool:
    """Whether it is a shell that waits for no command, so that what comes through its file is its own."""
    with suppress(OSError):
        if Path(f"/proc/{pid}/wchan").read_text() == "do_wait":
            return False
    return is_shell_pid(pid)


def is_zip(pid: int) -> bool:
    """It removes an archive before it renames the next version onto it."""
    return _program(pid) == "zip"


def exit_code(pid: int) -> int:
    """Of a process that is closing its files as it ends: minus the signal if it was killed. Otherwise 0."""
    with suppress(OSError, IndexError, ValueError):
        after_name = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()
        return os.waitstatus_to_exitcode(int(after_name[_EXIT_CODE_FIELD]))
    return 0


def count_open_for_writing(pid: int, inode: int) -> int:
    """Read from fdinfo, since a stat of the descriptor would come back to this mount."""
    pattern, count = re.compile(rf"^flags:\s*(\d+)$.*^ino:\s*{inode}$", re.MULTILINE | re.DOTALL), 0
    with suppress(OSError):
        for descriptor in Path(f"/proc/{pid}/fdinfo").iterdir():
            with suppress(OSError):
                found = pattern.search(descriptor.read_text())
                count += bool(found and int(found[1], 8) & os.O_ACCMODE != os.O_RDONLY)
    return count
