"""Files that are never committed: one client's scratch, and its agent's refused content."""

import os
import stat as modes
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path

import trio
from msgspec.structs import replace

from backends import CairnError
from backends.postgres.arguments import Attributes, LockRequest
from backends.postgres.replies import Stat
from backends.system.syscalls import memory_file
from vfs.core.commit.save_groups import DirEntry
from vfs.core.local.disk_handle import on_disk, stat_on_disk, write_all
from vfs.core.local.private_store import PrivateStore, Reason
from vfs.core.nodes import Caller, Handle, Node, virtual_inode
from vfs.formats.paths import MAX_NAME_LENGTH

REJECTED = b".rejected"


class PrivateFile(Node):
    """A file that is never committed. It is on this host's disk, or in memory if that is full."""

    def __init__(self, descriptor: int, mode: int, caller: Caller, store: PrivateStore | None = None) -> None:
        self.inode = virtual_inode()
        self.descriptor = descriptor
        self.disk_inode = os.fstat(descriptor).st_ino
        self.mode = modes.S_IFREG | modes.S_IMODE(mode)
        self.caller = caller
        # Where it outlives the mount, if it does.
        self.store = store
        self.is_rejected = False
        self.reason: Reason | None = None
        # The name that this client wrote it for. None if another client did.
        self.origin: DirEntry | None = None
        # Whether it is this client's work, and nothing that was saved since stands in for it.
        self.is_unsaved = False
        # Whether it was to be added to its file, so that no later save stands in for it.
        self.is_append = False
        self.dated = False
        # Until it is emptied: a program's write failed, so that saving it would save only a part.
        self.has_failed_write = False
        # Set once it has been renamed onto a real name, for those who still have it open.
        self.save_again: Callable[[], Awaitable[object]] | None = None
        # Set for the copy of a stored file that only seems to be renamed, to be told of each reader.
        self.on_read: Callable[[Caller], Awaitable[None]] | None = None

    def __del__(self) -> None:
        os.close(self.descriptor)

    async def stat(self) -> Stat:
        stat = stat_on_disk(self.inode, os.fstat(self.descriptor), links=1)
        return replace(stat, mode=self.mode, uid=self.caller.uid, gid=self.caller.gid)

    async def open(self, flags: int, caller: Caller) -> Handle:
        if flags & os.O_TRUNC:
            await self.truncate(0, caller, None)
        elif self.on_read and flags & os.O_ACCMODE != os.O_WRONLY:
            await self.on_read(caller)
        return _PrivateHandle(self)

    async def truncate(self, size: int, caller: Caller, handle: Handle | None) -> None:
        with on_disk():
            os.ftruncate(self.descriptor, size)
        self.has_failed_write = self.has_failed_write and size > 0

    async def set_attributes(self, attributes: Attributes, caller: Caller) -> None:
        if attributes.mode is not None:
            self.mode = modes.S_IFREG | modes.S_IMODE(attributes.mode)
        if attributes.mtime is not None:
            os.utime(self.descriptor, ns=(attributes.atime or attributes.mtime, attributes.mtime))
            self.dated = True

    def write(self, offset: int, data: bytes | bytearray | memoryview) -> None:
        write_all(self.descriptor, offset, data)

    @property
    def size(self) -> int:
        return os.fstat(self.descriptor).st_size

    @property
    def is_purged(self) -> bool:
        """Whether it is scratch that another process has removed, which only purge does."""
        return bool(self.store) and not self.is_rejected and os.fstat(self.descriptor).st_nlink == 0

    def copy_to(self, other: "PrivateFile") -> None:
        """Blocks until the copy is on disk."""
        with on_disk():
            for offset in range(0, self.size, 1 << 20):
                other.write(offset, os.pread(self.descriptor, 1 << 20, offset))
            os.fsync(other.descriptor)


class LastingFile(PrivateFile):
    """A file that no name shows, and that becomes NAME.rejected if its client dies before `let_go`."""

    def __init__(self, store: PrivateStore, place: DirEntry, caller: Caller) -> None:
        super().__init__(store.create(place), 0o644, caller)
        self._home, self._place = store, place

    def let_go(self) -> None:
        """It can still be read and written, but ends with its last reference."""
        with suppress(OSError):
            self._home.remove(self._place)
            self._home.remove_if_empty()


class _PrivateHandle(Handle):
    def __init__(self, file: PrivateFile) -> None:
        self._file = file
        self._written = False

    async def read(self, offset: int, size: int) -> bytes:
        with on_disk():
            return os.pread(self._file.descriptor, size, offset)

    async def write(self, offset: int, data: bytes) -> None:
        try:
            self._file.write(offset, data)
        except CairnError:
            self._file.has_failed_write = True
            raise
        self._written = True

    async def flush(self, lock_owner: int = 0) -> None:
        written, self._written = self._written, False
        if written and self._file.save_again:
            await self._file.save_again()

    async def sync(self) -> None:
        with on_disk():
            await trio.to_thread.run_sync(os.fsync, self._file.descriptor)
        await self.flush()

    async def lock(self, request: LockRequest, give_up: trio.Event | None) -> None:
        """Granted unchecked: no other agent can reach the file."""


class PrivateFiles:
    """The private files of one tree, by name.

    Each is on disk from the moment that it has a name, so a killed client loses none. The agent's other
    clients add and rename refused files too, so names are read again before any is changed.
    """

    def __init__(self, folder: Path) -> None:
        self._rejected = PrivateStore(folder)
        self._scratch: PrivateStore | None = None
        self._files: dict[int, dict[bytes, PrivateFile]] = {}
        self._shows_all = False
        self.on_change: Callable[[int, bytes, int | None], None] = lambda *_: None

    def load(self) -> None:
        """From here on, what the agent's other clients have kept is shown too."""
        self._shows_all = True
        self.refresh_all()

    def refresh_all(self) -> None:
        """Also turns the scratch of clients that were killed into refused content."""
        if not self._shows_all:
            return
        with suppress(OSError):
            if self._rejected.has_scratch():
                with self._rejected.locked():
                    for store in self._rejected.abandoned_scratch():
                        self._recover(store)
        with suppress(OSError):
            for folder in {*self._rejected.folders(), *self._files}:
                self._read_names(folder)

    def refresh(self, folder: int) -> None:
        if self._shows_all:
            with suppress(OSError):
                self._read_names(folder)

    def branches_with_files(self) -> set[int]:
        with on_disk():
            stores = self._rejected.of_branches()
            return {branch for branch, store in stores.items() if store.places() or store.has_scratch()}

    def adopt_branch(self, branch: int) -> None:
        """Takes over the files that were kept in a branch."""
        with self._changing():
            if store := self._rejected.of_branches().get(branch):
                with store.locked():
                    for scratch in store.abandoned_scratch():
                        self._recover(scratch)
                    for place in store.places():
                        self._read_names(place.folder)
                        store.move(place, self._rejected, self._free_place(place))
        self.refresh_all()

    def get(self, place: DirEntry) -> PrivateFile | None:
        file = self._files[place.folder].get(place.name) if place.folder in self._files else None
        if file and file.is_purged:
            self._unname(place)
            return None
        return file

    def names(self, folder: int) -> list[bytes]:
        return sorted(self._files.get(folder, ()))

    def places(self) -> list[DirEntry]:
        return [DirEntry(folder, name) for folder, files in self._files.items() for name in files]

    def in_folder(self, folder: int) -> list[tuple[DirEntry, PrivateFile]]:
        return [(DirEntry(folder, name), file) for name, file in self._files.get(folder, {}).items()]

    def all(self) -> list[tuple[DirEntry, PrivateFile]]:
        return [item for folder in self._files for item in self.in_folder(folder)]

    def reason(self, place: DirEntry) -> Reason | None:
        file = self._files[place.folder][place.name]
        return file.reason or (file.store.reason(place) if file.store else None)

    def set_reason(self, file: PrivateFile, folder: int, reason: Reason) -> None:
        file.reason = reason
        with suppress(CairnError), self._changing(folder):
            if file.store and (place := self._place_of(file, folder)):
                file.store.set_reason(place, reason)

    def new_file(self, mode: int, caller: Caller) -> PrivateFile:
        """A file with no name, which ends with its last reference."""
        with on_disk():
            return PrivateFile(self._rejected.unnamed_file(), mode, caller)

    def new_lasting_file(self, place: DirEntry, caller: Caller, reason: Reason) -> LastingFile:
        with self._changing():
            store = self._rejected.new_scratch()
            store.set_reason(place, reason)
            return LastingFile(store, place, caller)

    def new_scratch(self, place: DirEntry, mode: int, caller: Caller, reason: Reason) -> PrivateFile:
        """An empty file, in place of any scratch that had the name."""
        with self._changing():
            self._scratch = store = self._scratch or self._rejected.new_scratch()
            if self.get(place):
                self._remove(place)
            file = PrivateFile(store.create(place), mode, caller, store)
            store.set_reason(place, reason)
            file.reason, file.origin, file.is_unsaved = reason, place, True
            self._name(place, file)
        return file

    def new_rejected(self, place: DirEntry, reason: Reason) -> PrivateFile:
        """An empty NAME.rejected that outlives the mount."""
        with self._changing(place.folder):
            rejected = self._make_way(place)
            file = PrivateFile(self._rejected.create(rejected), 0o644, Caller.myself(), self._rejected)
            self._rejected.set_reason(rejected, reason)
            self._rejected.sync_name(rejected)
            return self._name_rejected(rejected, place, file, reason)

    def new_rejected_in_memory(self, place: DirEntry, reason: Reason) -> tuple[DirEntry, PrivateFile]:
        """For when the disk is full. Returns its name too, since an earlier one may be unable to move."""
        rejected = self._free_place(place)
        file = PrivateFile(memory_file("private"), 0o644, Caller.myself())
        return rejected, self._name_rejected(rejected, place, file, reason)

    def move(self, place: DirEntry, new_place: DirEntry) -> None:
        """Replaces any private file that has the new name. Scratch that replaces refused content is refused
        content, as when sed edits NAME.rejected."""
        file, replaced = self._files[place.folder][place.name], self.get(new_place)
        if file is replaced:
            return
        if replaced and replaced.is_rejected and not file.is_rejected:
            file.reason, file.origin = self.reason(new_place), replaced.origin
            file.is_rejected, file.is_append = True, replaced.is_append
        with self._changing(place.folder, new_place.folder):
            if replaced and (found := self._place_of(replaced, new_place.folder)):
                self._remove(found)
            if self.get(new_place):
                self._move(new_place, self._free_place(new_place))
            if found := self._place_of(file, place.folder):
                self._move(found, new_place)

    def move_to_folder(self, place: DirEntry, folder: int, path: bytes) -> DirEntry:
        """Into the folder at `path`, where it replaces nothing."""
        file, home = self._files[place.folder][place.name], DirEntry(folder, place.name)
        if reason := self.reason(place):
            file.reason = replace(reason, folder=path)
        with self._changing(place.folder, folder):
            home = self._free_place(home) if self.get(home) else home
            if found := self._place_of(file, place.folder):
                self._move(found, home)
        return home

    def discard(self, file: PrivateFile, folder: int) -> None:
        """Removes a file from a folder, under whatever name it has by now."""
        with self._changing(folder) if file.store else nullcontext():
            if place := self._place_of(file, folder):
                self._remove(place)

    def reject_scratch(self) -> list[PrivateFile]:
        """Renames this client's scratch to NAME.rejected. What cannot be is left for the next client."""
        left = [(place, file) for place, file in self.all() if not (file.is_rejected or file.is_purged)]
        for place, file in left:
            file.is_rejected = True
            with suppress(CairnError), self._changing(place.folder):
                os.fsync(file.descriptor)
                self._move(place, self._make_way(place))
        if self._scratch:
            with suppress(CairnError), self._changing():
                self._scratch.remove_if_empty()
                self._scratch = None
        return [file for _, file in left]

    @contextmanager
    def _changing(self, *folders: int) -> Iterator[None]:
        with on_disk(), self._rejected.locked():
            for folder in folders:
                self._read_names(folder)
            yield

    def _read_names(self, folder: int) -> None:
        """Brings a folder's refused files up to date with the disk. One that was renamed keeps its node."""
        kept = {file.disk_inode: file for _, file in self.in_folder(folder) if file.store is self._rejected}
        found: dict[bytes, PrivateFile] = {}
        for name, entry in self._rejected.entries(folder).items():
            with suppress(OSError):
                file = kept.get(entry.inode()) or kept.get(entry.stat().st_ino)
                if file is None:
                    file = PrivateFile(os.open(entry, os.O_RDWR), 0o644, Caller.myself(), self._rejected)
                    file.is_rejected = True
                found[name] = file
        for place, file in self.in_folder(folder):
            if file.is_purged or (file.store is self._rejected and found.get(place.name) is not file):
                self._unname(place)
        for name, file in found.items():
            if not self.get(DirEntry(folder, name)):
                self._name(DirEntry(folder, name), file)

    def _recover(self, store: PrivateStore) -> None:
        for place in store.places():
            self._read_names(place.folder)
            store.move(place, self._rejected, self._make_way(place))
        store.remove_if_empty()

    def _make_way(self, place: DirEntry) -> DirEntry:
        """An earlier NAME.rejected becomes NAME.1.rejected."""
        rejected = rejected_place(place)
        if self.get(rejected):
            self._move(rejected, self._free_place(place))
        if self._rejected.path(rejected).exists():
            # It was out of sight, behind a file in memory or for want of a descriptor.
            self._rejected.move(rejected, self._rejected, self._free_place(place))
        return rejected

    def _free_place(self, place: DirEntry) -> DirEntry:
        place = DirEntry(place.folder, place.name.removesuffix(REJECTED))
        free, number = rejected_place(place), 0
        while self.get(free) or os.path.lexists(self._rejected.path(free)):
            number += 1
            free = rejected_place(place, b".%d" % number)
        return free

    def _place_of(self, file: PrivateFile, folder: int) -> DirEntry | None:
        return next((place for place, other in self.in_folder(folder) if other is file), None)

    def _move(self, place: DirEntry, new_place: DirEntry) -> None:
        file = self._files[place.folder][place.name]
        if file.store:
            store = self._rejected if file.is_rejected else file.store
            file.store.move(place, store, new_place)
            if file.reason:
                store.set_reason(new_place, file.reason)
            file.store = store
        self._unname(place)
        self._name(new_place, file)

    def _remove(self, place: DirEntry) -> None:
        file = self._files[place.folder][place.name]
        if file.store:
            file.store.remove(place)
        file.store = None
        self._unname(place)

    def _name_rejected(
        self, place: DirEntry, origin: DirEntry, file: PrivateFile, reason: Reason
    ) -> PrivateFile:
        file.is_rejected, file.is_unsaved, file.origin, file.reason = True, True, origin, reason
        self._name(place, file)
        return file

    def _name(self, place: DirEntry, file: PrivateFile) -> None:
        self._files.setdefault(place.folder, {})[place.name] = file
        self.on_change(*place, file.inode)

    def _unname(self, place: DirEntry) -> None:
        del self._files[place.folder][place.name]
        if not self._files[place.folder]:
            del self._files[place.folder]
        self.on_change(*place, None)


def rejected_place(place: DirEntry, infix: bytes = b"") -> DirEntry:
    suffix = infix + REJECTED
    return DirEntry(place.folder, place.name[: MAX_NAME_LENGTH - len(suffix)] + suffix)
