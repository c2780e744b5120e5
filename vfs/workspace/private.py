"""Files that only this mount sees and that are never committed: editors' scratch, and refused content."""

import os
import stat as modes
import tempfile
from collections.abc import Awaitable, Callable
from contextlib import suppress
from pathlib import Path

import trio

from backends.durable import sync_folder
from backends.memory_file import memory_file
from backends.postgres.records import Stat
from backends.postgres.requests import Attributes, LockRequest
from vfs.workspace.disk_handles import on_disk
from vfs.workspace.nodes import Caller, Handle, Node, virtual_inode
from vfs.workspace.paths import LONGEST_NAME
from vfs.workspace.replica import ROOT
from vfs.workspace.saves import Place

_REJECTED = b".rejected"


class PrivateFile(Node):
    def __init__(self, descriptor: int, mode: int, caller: Caller, kept_at: Path | None = None) -> None:
        self.inode = virtual_inode()
        self.descriptor = descriptor
        self.mode = modes.S_IFREG | modes.S_IMODE(mode)
        self.caller = caller
        # Where it outlives the mount, if it does.
        self.kept_at = kept_at
        self.is_rejected = kept_at is not None
        self.dated = False
        # Set once it has been renamed onto a real name, for those who still have it open.
        self.save_again: Callable[[], Awaitable[None]] | None = None

    def __del__(self) -> None:
        os.close(self.descriptor)

    async def stat(self) -> Stat:
        local = os.fstat(self.descriptor)
        return Stat(
            self.inode,
            self.mode,
            uid=self.caller.uid,
            gid=self.caller.gid,
            size=local.st_size,
            atime=local.st_atime_ns,
            mtime=local.st_mtime_ns,
            ctime=local.st_ctime_ns,
        )

    async def open(self, flags: int, caller: Caller) -> Handle:
        if flags & os.O_TRUNC:
            await self.truncate(0, caller, None)
        return _PrivateHandle(self)

    async def truncate(self, size: int, caller: Caller, handle: Handle | None) -> None:
        with on_disk():
            os.ftruncate(self.descriptor, size)

    async def set_attributes(self, attributes: Attributes, caller: Caller) -> None:
        if attributes.mode is not None:
            self.mode = modes.S_IFREG | modes.S_IMODE(attributes.mode)
        if attributes.mtime is not None:
            os.utime(self.descriptor, ns=(attributes.atime or attributes.mtime, attributes.mtime))
            self.dated = True

    def write(self, offset: int, data: bytes | bytearray | memoryview) -> None:
        with on_disk():
            rest = memoryview(data)
            while rest:
                rest = rest[os.pwrite(self.descriptor, rest, offset + len(data) - len(rest)) :]

    def copy_to(self, other: "PrivateFile") -> None:
        """Blocks until the copy is on disk."""
        with on_disk():
            for offset in range(0, os.fstat(self.descriptor).st_size, 1 << 20):
                other.write(offset, os.pread(self.descriptor, 1 << 20, offset))
            os.fsync(other.descriptor)


class _PrivateHandle(Handle):
    def __init__(self, file: PrivateFile) -> None:
        self._file = file
        self._written = False

    async def read(self, offset: int, size: int) -> bytes:
        with on_disk():
            return os.pread(self._file.descriptor, size, offset)

    async def write(self, offset: int, data: bytes) -> None:
        self._file.write(offset, data)
        self._written = True

    async def flush(self, lock_owner: int = 0) -> None:
        written, self._written = self._written, False
        if written and self._file.save_again:
            await self._file.save_again()

    async def lock(self, request: LockRequest, give_up: trio.Event | None) -> None:
        """Granted unchecked: no other agent can reach the file."""


class PrivateFiles:
    """Refused content is also in `folder`, as FOLDER-INODE/NAME, so that it outlives the mount."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._files: dict[int, dict[bytes, PrivateFile]] = {}
        self.on_change: list[Callable[[int, bytes, int | None], None]] = []

    def load(self) -> None:
        for path in self._folder.glob("[0-9]*/*"):
            with suppress(OSError, ValueError):
                file = PrivateFile(os.open(path, os.O_RDWR), 0o644, Caller.myself(), path)
                self._files.setdefault(int(path.parent.name), {})[os.fsencode(path.name)] = file

    def get(self, place: Place) -> PrivateFile | None:
        return self._files[place.folder].get(place.name) if place.folder in self._files else None

    def names(self, folder: int) -> list[bytes]:
        return sorted(self._files.get(folder, ()))

    def places(self) -> list[Place]:
        return [Place(folder, name) for folder, files in self._files.items() for name in files]

    def new_file(self, mode: int, caller: Caller, *, in_memory: bool = False) -> PrivateFile:
        if in_memory:
            return PrivateFile(memory_file("private"), mode, caller)
        with on_disk():
            self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            with tempfile.TemporaryFile(dir=self._folder) as file:
                return PrivateFile(os.dup(file.fileno()), mode, caller)

    def put(self, place: Place, file: PrivateFile) -> None:
        """Gives a file a name, in place of any private file that had it."""
        if self.get(place):
            self.remove(place)
        if file.kept_at:
            with on_disk():
                file.kept_at = file.kept_at.replace(self._kept_path(place))
        self._files.setdefault(place.folder, {})[place.name] = file
        self._changed(place, file.inode)

    def move(self, place: Place, new_place: Place) -> None:
        file = self._files[place.folder][place.name]
        if place != new_place:
            self.put(new_place, file)
            self._forget(place)

    def move_to_root(self, place: Place) -> Place:
        home = Place(ROOT, place.name)
        if self.get(home):
            home = self._free_place(Place(ROOT, place.name.removesuffix(_REJECTED)))
        self.move(place, home)
        return home

    def remove(self, place: Place) -> None:
        file = self._forget(place)
        if file.kept_at:
            with on_disk():
                file.kept_at.unlink(missing_ok=True)
            file.kept_at = None

    def new_rejected(self, place: Place) -> PrivateFile:
        """An empty NAME.rejected that outlives the mount."""
        rejected = self.make_way_for_rejected(place)
        with on_disk():
            path = self._kept_path(rejected)
            # Another mount of the same agent may have kept something here.
            if path.exists():
                path.rename(self._kept_path(self._free_place(place)))
            file = PrivateFile(
                os.open(path, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o600), 0o644, Caller.myself(), path
            )
            sync_folder(path.parent)
        self.put(rejected, file)
        return file

    def make_way_for_rejected(self, place: Place) -> Place:
        """An earlier NAME.rejected becomes NAME.1.rejected."""
        rejected = rejected_place(place)
        if self.get(rejected):
            self.move(rejected, self._free_place(place))
        return rejected

    def _free_place(self, place: Place) -> Place:
        number = 1
        while self.get(free := rejected_place(place, b".%d" % number)) or self._kept_path(free).exists():
            number += 1
        return free

    def _kept_path(self, place: Place) -> Path:
        folder = self._folder / str(place.folder)
        self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        folder.mkdir(exist_ok=True)
        return folder / os.fsdecode(place.name)

    def _forget(self, place: Place) -> PrivateFile:
        file = self._files[place.folder].pop(place.name)
        if not self._files[place.folder]:
            del self._files[place.folder]
        self._changed(place, None)
        return file

    def _changed(self, place: Place, inode: int | None) -> None:
        for callback in self.on_change:
            callback(*place, inode)


def rejected_place(place: Place, infix: bytes = b"") -> Place:
    suffix = infix + _REJECTED
    return Place(place.folder, place.name[: LONGEST_NAME - len(suffix)] + suffix)
