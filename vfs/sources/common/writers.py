"""What the process behind a request is up to, which the kernel does not say."""

import os
import re
import stat
import subprocess
from contextlib import suppress
from itertools import pairwise
from pathlib import Path

from vfs.core.processes import Process, lineage
from vfs.core.programs import is_shell
from vfs.sources.common.redirections import WRAPPERS, Script

# These remove a file in order to make it anew, when they cannot rename onto it.
_MOVERS = re.compile(r"mv|cp|install|tar|bsdtar|unzip|cpio")
# An editor does that when it puts its backup in place of a save that has failed.
_EDITORS = re.compile(r"[gn]?vim?(?:\..*)?|ex|emacs.*")
# Field 52 in proc_pid_stat(5), counted from the one after the name.
_EXIT_CODE_FIELD = 49
# A shell keeps its scripts open on descriptors from this one up.
_FIRST_SCRIPT_DESCRIPTOR = 10
_MAX_SCRIPT = 64 << 10
_READ_SCRIPTS = f'for f; do test -f "$f" && head -c {_MAX_SCRIPT} "$f" && echo; done'
_SCRIPT_SECONDS = 2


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


def command_of(shell: int, pid: int) -> str | None:
    """The name of a program that a shell has run itself, or by a wrapper such as `timeout`."""
    parent = next((one for one in lineage(pid)[1:] if one == shell or _program(one) not in WRAPPERS), 1)
    return _program(pid) if parent == shell else None


def script_of(shell: int, opener: Process, name: bytes, *, appends: bool) -> Script:
    """What the shell that opened a file was given with `-c`, and the scripts that it has open. It blocks."""
    texts: list[bytes] = []
    environment: dict[str, str] = {}
    with suppress(OSError, subprocess.TimeoutExpired):
        words, parent = _arguments(shell), opener.ancestors[0][0] if opener.ancestors else 1
        # After an exec, it runs a script that knows nothing of the redirection.
        began = _arguments(parent) if opener.is_forked else opener.arguments
        if words[: len(began)] != began:
            return Script("", {}, "", appends=appends)
        texts += [text for flag, text in pairwise(words) if re.fullmatch(rb"-[a-z]*c[a-z]*", flag)][:1]
        variables = os.fsdecode(Path(f"/proc/{shell}/environ").read_bytes()).split("\0")
        environment = dict(one.partition("=")[::2] for one in variables)
        if files := [one for one in Path(f"/proc/{shell}/fd").iterdir() if _may_be_script(one)]:
            # A script may be on this mount, and a process that waits for its own mount cannot be killed.
            command = ["sh", "-c", _READ_SCRIPTS, "sh", *map(str, files)]
            done = subprocess.run(command, capture_output=True, timeout=_SCRIPT_SECONDS, check=False)
            texts.append(done.stdout)
    text = b"\n".join(texts)
    # A part of a script may lack the redirection in question.
    return Script(
        os.fsdecode(text) * (len(text) < _MAX_SCRIPT), environment, os.fsdecode(name), appends=appends
    )


def _arguments(pid: int) -> tuple[bytes, ...]:
    return tuple(Path(f"/proc/{pid}/cmdline").read_bytes().split(b"\0")[1:-1])


def _may_be_script(descriptor: Path) -> bool:
    with suppress(OSError):
        is_only_read = descriptor.lstat().st_mode & (stat.S_IRUSR | stat.S_IWUSR) == stat.S_IRUSR
        is_file = not os.readlink(descriptor).startswith(("pipe:", "/dev/"))
        return int(descriptor.name) >= _FIRST_SCRIPT_DESCRIPTOR and is_only_read and is_file
    return False


def is_zip(pid: int) -> bool:
    """It removes an archive before it renames the next version onto it."""
    return _program(pid) == "zip"


def exit_code(pid: int) -> int:
    """Of a process that is closing its files as it ends: minus the signal if it was killed. Otherwise 0."""
    with suppress(OSError, IndexError, ValueError):
        after_name = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()
        return os.waitstatus_to_exitcode(int(after_name[_EXIT_CODE_FIELD]))
    return 0
