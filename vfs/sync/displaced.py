"""Files that a fetch or a removal has taken from their names, and whether a program still writes to them."""

import errno
import fcntl
import hashlib
import os
import signal
import stat as modes
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import msgspec

from backends.system.durable import write_file
from backends.system.syscalls import try_exchange, try_rename_exclusively
from vfs.sync.remote import RacedError

# A folder's descriptor, and a name in it.
At = tuple[int, bytes]

# Where a writer cannot be ruled out, a file is watched until this much has been displaced after it, and
# for at least so many seconds.
_MAX_WATCHED_FILES, _MAX_WATCHED_BYTES = 10_000, 1 << 30
_MIN_WATCH_SECONDS = 600
_NO_HARD_LINKS = (errno.EPERM, errno.EOPNOTSUPP, errno.ENOSYS, errno.EMLINK)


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


class _Note(msgspec.Struct, frozen=True):
    path: bytes
    # The digests of what may be deleted, since the workspace has had it.
    known: list[bytes]


def link_digest(target: bytes) -> bytes:
    return hashlib.sha256(b"link\0" + target).digest()


def rename_to_free_name(old: At, new: At) -> None:
    """For an old name that no program writes to. Raises `FileExistsError` if the new one is taken."""
    if _rename_or_link(old, new):
        os.unlink(old[1], dir_fd=old[0])


def try_claim_name(old: At, new: At) -> bool:
    """Gives a file a free name, as well as or in place of its old one. False if the filesystem cannot."""
    return try_rename_exclusively(*old, *new) or _try_link(old, new)


def _try_link(old: At, new: At) -> bool:
    try:
        os.link(old[1], new[1], src_dir_fd=old[0], dst_dir_fd=new[0], follow_symlinks=False)
    except OSError as error:
        if error.errno not in _NO_HARD_LINKS:
            raise
        return False
    return True


def _rename_or_link(old: At, new: At) -> bool:
    """Returns whether it made a hard link, which leaves the old name. A folder can have none."""
    if try_rename_exclusively(*old, *new):
        return False
    if _try_link(old, new):
        return True
    if _stat(new):
        raise FileExistsError(errno.EEXIST, os.strerror(errno.EEXIST))
    _rename(old, new)
    return False


def _rename(old: At, new: At) -> None:
    os.rename(old[1], new[1], src_dir_fd=old[0], dst_dir_fd=new[0])


def _stat(at: At) -> os.stat_result | None:
    try:
        return os.stat(at[1], dir_fd=at[0], follow_symlinks=False)
    except FileNotFoundError:
        return None


def _is_disposable(at: At, known: list[bytes]) -> bool | None:
    """Whether its bytes are known and it has no writer. None if so, but a writer cannot be ruled out."""
    stat = os.stat(at[1], dir_fd=at[0], follow_symlinks=False)
    if modes.S_ISLNK(stat.st_mode):
        return link_digest(os.readlink(at[1], dir_fd=at[0])) in known
    if not modes.S_ISREG(stat.st_mode):
        return False
    try:
        descriptor = os.open(at[1], os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=at[0])
    except (PermissionError, BlockingIOError):
        return False
    with open(descriptor, "rb") as file:
        # In this order, or a program could write and close between the two.
        is_open = has_writer(descriptor)
        if is_open or hashlib.file_digest(file, "sha256").digest() not in known:
            return False
    return None if is_open is None else True


class Displaced:
    """The folder of such files. Each is ID.note, the file ID, and ID.new while the name waits for a fetch."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        # The ctimes of the watched files when they were last read.
        self._watched: dict[bytes, int] = {}

    def replace(self, path: bytes, at: At, known: bytes, new: At, new_digest: bytes) -> None:
        """Gives the name to `new`. Raises `RacedError` unless what it had was `known`, and not open."""
        with self._entry(path, [known, new_digest]) as aside:
            _rename(new, aside)
            if try_exchange(*aside, *at):
                if _is_disposable(aside, [known]) is False:
                    try_exchange(*aside, *at)
                    raise RacedError
                return None
            _rename(aside, waiting := (aside[0], aside[1] + b".new"))
            self._take(at, aside, known)
            while True:
                try:
                    return rename_to_free_name(waiting, at)
                except FileExistsError:
                    # It was made while the name was empty, perhaps by `>>`, so it cannot pass for an edit.
                    with self._entry(path, []) as newcomer:
                        _rename(at, newcomer)

    def remove(self, path: bytes, at: At, known: bytes) -> None:
        """Raises `RacedError` unless what the name had was `known`, and not open."""
        with self._entry(path, [known]) as aside:
            self._take(at, aside, known)

    def move(self, path: bytes, old: At, new: At) -> None:
        """A rename between two names that programs may write to. Raises `FileExistsError`."""
        if not _rename_or_link(old, new):
            return
        with self._entry(path, []) as aside:
            _rename(old, aside)
            taken, linked = _stat(aside), _stat(new)
            if taken and linked and os.path.samestat(taken, linked):
                os.unlink(aside[1], dir_fd=aside[0])

    def sweep(self) -> Iterator[tuple[bytes, At]]:
        """Deletes what nobody has touched. Yields the rest with their paths, for the caller to move out."""
        if not self.folder.exists():
            return
        with self._opened() as folder:
            notes = [(file.stat().st_mtime, file) for file in self.folder.glob("*.note")]
            size = 0
            for newer, (made, file) in enumerate(sorted(notes, reverse=True)):
                name = os.fsencode(file.name)
                aside = folder, name.removesuffix(b".note")
                waiting = folder, aside[1] + b".new"
                if stat := _stat(aside):
                    has_room = newer < _MAX_WATCHED_FILES and size < _MAX_WATCHED_BYTES
                    is_watched = has_room or time.time() - made < _MIN_WATCH_SECONDS
                    size += stat.st_size
                    if self._watched.pop(name, None) == stat.st_ctime_ns and is_watched:
                        self._watched[name] = stat.st_ctime_ns
                        continue
                    note = msgspec.json.decode(file.read_bytes(), type=_Note)
                    is_disposable = False if _stat(waiting) else _is_disposable(aside, note.known)
                    if is_disposable is None and is_watched:
                        self._watched[name] = stat.st_ctime_ns
                        continue
                    if is_disposable is False:
                        yield note.path, aside
                        if _stat(aside):
                            continue
                    else:
                        os.unlink(aside[1], dir_fd=folder)
                with suppress(FileNotFoundError):
                    os.unlink(waiting[1], dir_fd=folder)
                # The file must not outlast its note.
                os.fsync(folder)
                file.unlink()

    def _take(self, at: At, aside: At, known: bytes) -> None:
        _rename(at, aside)
        if _is_disposable(aside, [known]) is False:
            with suppress(FileExistsError):
                rename_to_free_name(aside, at)
            raise RacedError

    @contextmanager
    def _entry(self, path: bytes, known: list[bytes]) -> Iterator[At]:
        """Writes a note, and gives the place for its file."""
        self.folder.mkdir(exist_ok=True)
        name = uuid.uuid4().hex
        write_file(self.folder / f"{name}.note", msgspec.json.encode(_Note(path, known)))
        with self._opened() as folder:
            yield folder, name.encode()

    @contextmanager
    def _opened(self) -> Iterator[int]:
        descriptor = os.open(self.folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
        try:
            yield descriptor
        finally:
            os.close(descriptor)
