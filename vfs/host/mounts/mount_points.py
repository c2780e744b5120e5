"""Folders as the kernel has them: what is mounted where, and whether one can be mounted on."""

import errno
import os
import re
import select
import shutil
import stat
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from backends import CairnError
from vfs.host.messages import say

OUR_TYPE = "fuse.cairnfs"

_DEVICE = Path("/dev/fuse")
_FUSE_DEVICE = os.makedev(10, 229)

# Not FUSE's auto_unmount, which leaves the folder, and also the mount if it looks while the process is still
# dying: it then gets ECONNABORTED, and acts only on ENOTCONN.
_CLEAR_AT_END_OF_INPUT = 'trap "" HUP INT TERM; read -r _; "$0" -uzq "$1"; rmdir "$1"'


class Mounted(NamedTuple):
    type: str
    source: str

    @property
    def shows(self) -> tuple[str, str, str | None]:
        """The agent, workspace and branch of one of ours."""
        agent, _, rest = self.source.partition("@")
        workspace, _, branch = rest.partition(":")
        return agent, workspace, branch or None


def our_mounts() -> dict[Path, Mounted]:
    return {folder: mounted for folder, mounted in mount_table().items() if mounted.type == OUR_TYPE}


def mount_table() -> dict[Path, Mounted]:
    def unescaped(field: bytes) -> str:
        return os.fsdecode(re.sub(rb"\\([0-7]{3})", lambda match: bytes([int(match[1], 8)]), field))

    rows = (line.split(b" ") for line in Path("/proc/self/mounts").read_bytes().splitlines())
    return {Path(unescaped(row[1])): Mounted(unescaped(row[2]), unescaped(row[0])) for row in rows}


def is_ours(folder: Path) -> bool:
    return folder in our_mounts()


def real_path(path: str) -> Path:
    """Resolves links without touching a mount, which may be dead or stuck."""
    ours = our_mounts()
    resolved, parts = Path("/"), list(Path(path).expanduser().absolute().parts[1:])
    while parts and resolved not in ours:
        step = Path(os.path.normpath(resolved / parts.pop(0)))
        resolved = step if step in ours else Path(os.path.realpath(step))
    return Path(os.path.normpath(resolved.joinpath(*parts)))


def probe(command: list[str | Path], seconds: float) -> str | None:
    """Why a command on a mount failed, or None. It has its own process, since it may never return."""
    process = subprocess.Popen(
        command,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        text=True,
        errors="replace",
        env=os.environ | {"LC_ALL": "C"},
    )
    try:
        _, complaint = process.communicate(timeout=seconds)
    except subprocess.TimeoutExpired:
        process.kill()
        return f"no answer within {seconds:g} s"
    return complaint.strip().rpartition(": ")[2] if process.returncode else None


def is_dead(folder: Path) -> bool:
    return probe(["stat", "-f", folder], 2) in (os.strerror(errno.ENOTCONN), os.strerror(errno.ECONNABORTED))


def detach(folder: Path, *, lazily: bool) -> None:
    done = subprocess.run(
        [_fusermount(), "-uz" if lazily else "-u", folder],
        capture_output=True,
        text=True,
        errors="replace",
        env=os.environ | {"LC_ALL": "C"},
        check=False,
    )
    if done.returncode and is_ours(folder):
        if "busy" in done.stderr:
            raise CairnError(
                errno.EBUSY,
                f"{folder} is busy: a process has a file or its working folder there. "
                "End it, or use --force.",
            )
        raise CairnError(
            errno.EPERM,
            f"{folder} could not be unmounted ({done.stderr.strip()}). Do it as whoever mounted it.",
        )


def require_fuse(*, allow_other: bool = False) -> None:
    if not _DEVICE.is_char_device():
        raise CairnError(
            errno.ENODEV,
            "There is no /dev/fuse.",
            fix="Run sudo modprobe fuse, or start the container with --device /dev/fuse --cap-add SYS_ADMIN.",
        )
    if not os.access(_DEVICE, os.R_OK | os.W_OK):
        raise CairnError(
            errno.EACCES, "You may not open /dev/fuse.", fix="Run sudo chmod 666 /dev/fuse, its usual mode."
        )
    _fusermount()
    if os.geteuid() != 0 and not Path("/etc/mtab").exists():
        raise CairnError(
            errno.ENOENT,
            "There is no /etc/mtab, which unmounting needs.",
            fix="Run sudo ln -s ../proc/self/mounts /etc/mtab.",
        )
    if allow_other and os.geteuid() != 0:
        conf = Path("/etc/fuse.conf")
        if not (conf.exists() and re.search(r"^\s*user_allow_other", conf.read_text(), re.MULTILINE)):
            raise CairnError(
                errno.EPERM, "--allow-other needs root, or the line user_allow_other in /etc/fuse.conf."
            )


def prepare(folder: Path) -> None:
    """Clears a dead mount away, and refuses a folder that is taken or not empty."""
    if is_ours(folder) and is_dead(folder):
        say(f"Clearing the dead mount that was left at {folder}.")
        detach(folder, lazily=True)
    table = mount_table()
    if (mounted := table.get(folder)) and mounted.type.startswith("fuse"):
        raise CairnError(
            errno.EBUSY,
            f"{folder} is already mounted ({mounted.source}). Unmount it, or choose another folder.",
        )
    if outer := next(
        (above for above in folder.parents if above in table and table[above].type == OUR_TYPE), None
    ):
        raise CairnError(errno.EBUSY, f"{folder} is inside the mount at {outer}. Choose a folder outside it.")
    if folder.exists() and not folder.is_dir():
        raise CairnError(
            errno.ENOTDIR, f"{folder} is a file. Choose an empty folder, or a name that is not taken."
        )
    if folder.exists() and any(folder.iterdir()):
        raise CairnError(
            errno.ENOTEMPTY,
            f"{folder} is not empty, and a mount would hide its files. Choose an empty folder; "
            "mountctl import can copy them in.",
        )


@contextmanager
def temporary(prefix: str) -> Iterator[Path]:
    """A folder to mount on. It goes afterwards with its mount, even if this process is killed."""
    program, folder = _fusermount(), real_path(tempfile.mkdtemp(prefix=prefix))
    with subprocess.Popen(
        ["sh", "-c", _CLEAR_AT_END_OF_INPUT, program, folder],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        cwd="/",
        start_new_session=True,
    ):
        yield folder


def _fusermount() -> str:
    if program := shutil.which("fusermount3"):
        return program
    raise CairnError(errno.ENOENT, "fusermount3 is not installed.", fix="Run sudo apt-get install fuse3.")


def descriptor_in(folder: str) -> int | None:
    """A supervisor may open /dev/fuse and mount it, and pass it on as /dev/fd/N in place of a folder."""
    found = re.fullmatch(r"/dev/fd/([0-9]{1,9})", folder)
    return int(found[1]) if found else None


def take_descriptor(number: int) -> None:
    """libfuse takes any open descriptor, and then ends without a word or waits for ever."""
    if problem := _descriptor_problem(number):
        raise CairnError(
            errno.EBADF,
            f"/dev/fd/{number} {problem}. For each start, the supervisor must open /dev/fuse, mount it with "
            "fd=N, and let this process inherit it.",
        )
    os.set_inheritable(number, False)


def _descriptor_problem(number: int) -> str | None:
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
