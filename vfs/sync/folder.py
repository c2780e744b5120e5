"""The local folder. No symbolic link in it is followed, and nothing that has changed unseen is replaced."""

import errno
import hashlib
import os
import re
import shutil
import stat as modes
import tempfile
import time
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path
from typing import IO, NamedTuple

from backends import CairnError
from backends.system.durable import UNFINISHED_PREFIX
from vfs.sync.displaced import At, Displaced, has_writer, link_digest, rename_to_free_name, try_claim_name
from vfs.sync.remote import CONTROL, Kind, RacedError

REJECTED = b".rejected"
LEDGER = "sync.sqlite"

_LISTING_TRIES = 3
_FOLDER = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW
_MAX_STEM_LENGTH = 230
_WORD = re.compile(rb"[\w\x80-\xff]+")
_SAMPLED_BYTES = 1 << 16


class Stamp(NamedTuple):
    """What `stat` says of a file, by which a change to it is noticed."""

    inode: int
    size: int
    mtime: int
    ctime: int


class Local(NamedTuple):
    """One entry of the local folder."""

    kind: Kind
    stamp: Stamp
    mode: int
    target: str | None

    @property
    def executable(self) -> bool:
        return bool(self.mode & 0o100)

    @property
    def age(self) -> float:
        return time.time() - self.stamp.ctime / 1e9


def _stamp(stat: os.stat_result) -> Stamp:
    return Stamp(stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns)


def _local(entry: os.DirEntry[bytes]) -> Local:
    stat = entry.stat(follow_symlinks=False)
    kinds: dict[int, Kind] = {modes.S_IFREG: "file", modes.S_IFDIR: "folder", modes.S_IFLNK: "link"}
    kind = kinds.get(modes.S_IFMT(stat.st_mode), "special")
    target = os.fsdecode(os.readlink(entry.path)) if kind == "link" else None
    return Local(kind, _stamp(stat), stat.st_mode & 0o777, target)


def digest_of(file: IO[bytes], size: int | None = None) -> bytes:
    """Of all of it, or of its start."""
    digest = hashlib.sha256()
    file.seek(0)
    while chunk := file.read(1 << 20 if size is None else min(1 << 20, size - file.tell())):
        digest.update(chunk)
    return digest.digest()


def words_of(file: IO[bytes]) -> list[int]:
    """Checksums of the words at its start. The longest come first, since they best tell it from others."""
    words = dict.fromkeys(_WORD.findall(os.pread(file.fileno(), _SAMPLED_BYTES, 0)))
    return [zlib.crc32(word) for word in sorted(words, key=len, reverse=True)]


def is_workspace(folder: bytes) -> bool:
    """A mount or a synced folder. A workspace that was synced into itself would grow without end."""
    return any(os.path.lexists(folder + CONTROL + b"/" + name) for name in (b"ctl", LEDGER.encode()))


class Folder:
    """The local side of a sync."""

    def __init__(self, root: Path) -> None:
        self.root, self.control = root, root / os.fsdecode(CONTROL[1:])
        self._displaced = Displaced(self.control / "displaced")

    def scan(
        self, is_left_alone: Callable[[bytes, bool], bool]
    ) -> tuple[dict[bytes, Local], dict[bytes, OSError]]:
        """What is in it, and the folders that cannot be entered."""
        found: dict[bytes, Local] = {}
        unread, folders = {}, [b""]
        for folder in folders:
            try:
                if folder and is_workspace(bytes(self.root) + folder):
                    raise OSError(errno.EXDEV, "it is a mount, or another synced folder")
                own = self._list(folder, is_left_alone)
                found |= own
                folders += [path for path, local in own.items() if local.kind == "folder"]
            except OSError as error:
                if not folder:
                    raise
                unread[folder] = error
        return found, unread

    def _list(self, folder: bytes, is_left_alone: Callable[[bytes, bool], bool]) -> dict[bytes, Local]:
        """A name that goes meanwhile may have been renamed, so the folder is read again for its new one."""
        for _ in range(_LISTING_TRIES):
            found: dict[bytes, Local] = {}
            is_whole = True
            with os.scandir(bytes(self.root) + folder) as entries:
                for entry in entries:
                    path = folder + b"/" + entry.name
                    if path != CONTROL and not is_left_alone(path, entry.is_dir(follow_symlinks=False)):
                        try:
                            found[path] = _local(entry)
                        except FileNotFoundError:
                            is_whole = False
            if is_whole:
                break
        return found

    def digest(self, path: bytes, seen: Local, size: int | None = None) -> bytes:
        with self._opened(path, seen) as file:
            return digest_of(file, size)

    def words(self, path: bytes, seen: Local) -> list[int]:
        with self._opened(path, seen) as file:
            return words_of(file)

    @contextmanager
    def copy_of(self, path: bytes, seen: Local) -> Iterator[IO[bytes]]:
        """It holds still while it is sent. A file may grow during the copying, but not change otherwise."""
        with self._opened(path, seen) as file, self.spool() as copy:
            before = os.fstat(file.fileno())
            shutil.copyfileobj(file, copy)
            copy.flush()
            if _stamp(os.fstat(file.fileno())) != _stamp(before):
                size = copy.tell()
                if size < before.st_size or digest_of(file, size) != digest_of(copy):
                    raise RacedError
            yield copy

    @contextmanager
    def spool(self) -> Iterator[IO[bytes]]:
        descriptor, name = tempfile.mkstemp(prefix=UNFINISHED_PREFIX, dir=self.control)
        os.close(descriptor)
        try:
            with open(name, "r+b") as file:
                yield file
        finally:
            Path(name).unlink(missing_ok=True)

    def prepare(self) -> None:
        """Refuses a filesystem on which a fetch could replace a file that is made in the same instant.
        Removes the temporary files of a sync that was killed."""
        with self.spool() as spool, self._finished(spool, 0o600) as (control, name):
            is_usable = try_claim_name((control, name), (control, name + b".claimed"))
        for folder in (self.control, self._displaced.folder):
            for left in folder.glob(f"{UNFINISHED_PREFIX}*"):
                left.unlink()
        if not is_usable:
            raise CairnError(
                errno.EOPNOTSUPP,
                f"{self.root} is on a filesystem with neither hard links nor RENAME_NOREPLACE, where a fetch "
                "could overwrite your files. Name a folder on a local disk.",
            )

    def is_being_written(self, path: bytes, seen: Local) -> bool:
        """False if it cannot tell."""
        with self._opened(path, seen) as file:
            return bool(has_writer(file.fileno()))

    def place(self, path: bytes, spool: IO[bytes], mode: int) -> None:
        """Gives a fetched file a name that is free."""
        with self._finished(spool, mode) as fetched, self._above(path) as at:
            try:
                rename_to_free_name(fetched, at)
            except FileExistsError:
                raise RacedError from None
            os.fsync(at[0])

    def replace(self, path: bytes, spool: IO[bytes], digest: bytes, seen: Local, known: bytes) -> None:
        """Puts a fetched file in the place of one whose digest is `known`."""
        with self._finished(spool, seen.mode) as fetched, self._above(path) as at:
            self._require_as_seen(path, *at, seen)
            self._displaced.replace(path, at, known, fetched, digest)
            os.fsync(at[0])

    def settle_displaced(self) -> Iterator[tuple[bytes, bytes]]:
        """Brings back the files that were written as they lost their names. Yields the path and the new path
        of each whose name is taken."""
        for path, aside in self._displaced.sweep():
            # The root is for one whose folder cannot be had.
            for home in (path, self._free_rejected_path(b"/" + path.rpartition(b"/")[2])):
                with suppress(RacedError, PermissionError):
                    if (kept := self._bring_back(aside, home)) != path:
                        yield path, kept
                    break

    def _bring_back(self, aside: At, path: bytes) -> bytes:
        while True:
            free = self._free_rejected_path(path) if os.path.lexists(bytes(self.root) + path) else path
            with suppress(FileExistsError), self._above(free, make=True) as at:
                rename_to_free_name(aside, at)
                os.fsync(at[0])
                return free

    def make(self, path: bytes, target: str | None) -> None:
        """A link, or without a target a folder."""
        with self._above(path) as (folder, name):
            try:
                os.mkdir(name, dir_fd=folder) if target is None else os.symlink(target, name, dir_fd=folder)
            except FileExistsError:
                raise RacedError from None
            os.fsync(folder)

    def remove(self, path: bytes, seen: Local, known: bytes) -> bool:
        """`known` is a file's digest. False for a folder that is not empty."""
        with self._above(path) as (folder, name):
            if seen.kind != "folder":
                self._require_as_seen(path, folder, name, seen)
                known = known if seen.target is None else link_digest(os.fsencode(seen.target))
                self._displaced.remove(path, (folder, name), known)
            else:
                try:
                    os.rmdir(name, dir_fd=folder)
                except OSError as error:
                    if error.errno != errno.ENOTEMPTY:
                        raise
                    return False
            os.fsync(folder)
        return True

    def move(self, path: bytes, to: bytes) -> None:
        with self._above(path) as old, self._above(to, make=True) as new:
            try:
                self._displaced.move(path, old, new)
            except FileExistsError:
                raise RacedError from None
            os.fsync(new[0])

    def set_aside(self, path: bytes) -> bytes:
        """Returns its new path."""
        self.move(path, free := self._free_rejected_path(path))
        return free

    def set_executable(self, path: bytes, seen: Local, executable: bool) -> None:
        with self._opened(path, seen) as file:
            mode = seen.mode | 0o100 | (seen.mode & 0o044) >> 2 if executable else seen.mode & ~0o111
            os.fchmod(file.fileno(), mode)

    def _free_rejected_path(self, path: bytes) -> bytes:
        above, _, name = path.rpartition(b"/")
        stem = above + b"/" + name[:_MAX_STEM_LENGTH]
        paths = (stem + (b".%d" % number if number > 1 else b"") + REJECTED for number in count(1))
        return next(one for one in paths if not os.path.lexists(bytes(self.root) + one))

    @contextmanager
    def _finished(self, spool: IO[bytes], mode: int) -> Iterator[At]:
        """Makes it durable, since after a power cut a file that is older than its entry would pass for an
        edit. It is closed, so as not to count as having a writer."""
        spool.flush()
        os.fchmod(spool.fileno(), mode)
        os.fsync(spool.fileno())
        spool.close()
        with self._above(CONTROL + b"/" + os.fsencode(Path(spool.name).name)) as at:
            yield at

    def _require_as_seen(self, path: bytes, folder: int, name: bytes, seen: Local) -> None:
        """Spares a file that is in use from being displaced and put back."""
        if seen.kind == "file" and self.is_being_written(path, seen):
            raise OSError(errno.EBUSY, "a program has it open for writing")
        try:
            now = _stamp(os.stat(name, dir_fd=folder, follow_symlinks=False))
        except FileNotFoundError:
            now = None
        if now != seen.stamp:
            raise RacedError

    @contextmanager
    def _opened(self, path: bytes, seen: Local) -> Iterator[IO[bytes]]:
        with self._above(path) as (folder, name):
            descriptor = os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=folder)
        with open(descriptor, "rb", buffering=0) as file:
            if (stat := os.fstat(descriptor)).st_ino != seen.stamp.inode or not modes.S_ISREG(stat.st_mode):
                raise RacedError
            yield file

    @contextmanager
    def _above(self, path: bytes, *, make: bool = False) -> Iterator[At]:
        """Its folder's descriptor, and its name."""
        *parts, name = path.split(b"/")[1:]
        folder = os.open(self.root, _FOLDER)
        try:
            for part in parts:
                if make:
                    with suppress(FileExistsError):
                        os.mkdir(part, dir_fd=folder)
                outer, folder = folder, os.open(part, _FOLDER, dir_fd=folder)
                os.close(outer)
            yield folder, name
        except (FileNotFoundError, NotADirectoryError):
            raise RacedError from None
        finally:
            os.close(folder)
