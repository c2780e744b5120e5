"""Files and folders on this host's disk, as nodes.

The mount's process may reach far more than its agent, so no step here follows a symbolic link: each is taken
from an open folder, by one name.
"""

import errno
import os
import shutil
import stat as modes
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from weakref import WeakSet, WeakValueDictionary

from msgspec.structs import replace

from backends import CairnError
from backends.postgres.arguments import Attributes, RenameMode
from backends.postgres.replies import Stat
from backends.system.syscalls import try_rename_exclusively
from vfs.core.local.disk_handle import DiskHandle, on_disk, stat_on_disk
from vfs.core.lru import LruDict
from vfs.core.nodes import Caller, Handle, Node, Page, virtual_inode

_PLACE = os.O_PATH | os.O_NOFOLLOW
_OPEN_FLAGS = os.O_ACCMODE | os.O_TRUNC | os.O_APPEND
_OPEN_FOLDERS = 64
# Without the bits that would let a program on the host's disk run as the mount's user.
_FILE_MODES = 0o777


class _Descriptor:
    def __init__(self, number: int) -> None:
        self.number = number

    def __del__(self) -> None:
        os.close(self.number)


class Disk:
    """The folder on this host's disk that holds an agent's local paths."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        # The inodes that it shares with another such folder. They are copied before they are changed.
        self.borrowed: set[int] = set()
        self.nodes: WeakValueDictionary[int, DiskNode] = WeakValueDictionary()
        self.open_folders: LruDict[int, _Descriptor] = LruDict(_OPEN_FOLDERS)

    async def top(self, name: str) -> "DiskNode":
        """A folder that is made when something is first put in it."""
        return _Top(self, self.folder / name)


class DiskNode(Node):
    """A file or folder at a local path."""

    # Another mount of the same agent on this host has the same files.
    steady_seconds = 1.0

    def __init__(self, disk: Disk, last: os.stat_result | None) -> None:
        self.inode = virtual_inode()
        self._disk, self._last = disk, last
        # The names by which it has been found.
        self._places: set[tuple[DiskNode, bytes]] = set()
        self._handles: WeakSet[DiskHandle] = WeakSet()

    def unreachable(self) -> CairnError:
        return CairnError(errno.EXDEV, "A local path is on another disk than the workspace. Use mv or cp.")

    def _is(self, found: os.stat_result) -> bool:
        last = self._last
        return last is not None and (last.st_ino, last.st_mode >> 12) == (found.st_ino, found.st_mode >> 12)

    def _reach(self) -> _Descriptor:
        for handle in self._handles:
            if handle.is_open:
                return _Descriptor(os.dup(handle.descriptor))
        for folder, name in self._places:
            with suppress(FileNotFoundError), folder._entered() as inside:
                place = _Descriptor(os.open(name, _PLACE, dir_fd=inside))
                if self._is(os.fstat(place.number)):
                    return place
        raise FileNotFoundError(errno.ENOENT, "it has been removed")

    @contextmanager
    def _entered(self, *, to_add: bool = False) -> Iterator[int]:
        folders = self._disk.open_folders
        place = folders[self.inode] = folders.pop(self.inode) if self.inode in folders else self._reach()
        yield place.number

    @contextmanager
    def _by_path(self, *, to_change: bool = True) -> Iterator[str]:
        """A path that leads to this very inode, and no further."""
        with on_disk():
            if to_change and self._last and self._last.st_ino in self._disk.borrowed:
                self._stop_borrowing(self._last.st_ino)
            place = self._reach()
            yield f"/proc/self/fd/{place.number}"

    def _stop_borrowing(self, old: int) -> None:
        """Puts a copy under each of its names and open handles. Those only read, or it would be its own."""
        if not self._places:
            raise FileNotFoundError(errno.ENOENT, "it has been removed")
        copy = self._disk.folder / "copy"
        for number, (folder, name) in enumerate(self._places):
            with folder._entered() as inside:
                if not number:
                    shutil.copy2(f"/proc/self/fd/{inside}/{os.fsdecode(name)}", copy, follow_symlinks=False)
                os.unlink(name, dir_fd=inside)
                os.link(copy, name, dst_dir_fd=inside, follow_symlinks=False)
        for handle in self._handles:
            if handle.is_open:
                with copy.open("rb") as file:
                    os.dup2(file.fileno(), handle.descriptor, inheritable=False)
        self._last = copy.lstat()
        copy.unlink()
        self._disk.borrowed.discard(self._last.st_ino)
        self._disk.nodes.pop(old, None)
        self._disk.nodes[self._last.st_ino] = self

    def _child(self, inside: int, name: bytes) -> "DiskNode":
        found = os.stat(name, dir_fd=inside, follow_symlinks=False)
        node = self._disk.nodes.get(found.st_ino)
        if node is None or not node._is(found):
            node = self._disk.nodes[found.st_ino] = DiskNode(self._disk, found)
        if (self, name) not in node._places and modes.S_ISDIR(found.st_mode):
            # Another mount may have moved it, or made it anew with the same number.
            node._places.clear()
            self._disk.open_folders.pop(node.inode, None)
        node._places.add((self, name))
        return node

    def _unname(self, folder: "DiskNode", name: bytes) -> None:
        """For a name that has gone. The disk may then give its number to another file."""
        assert self._last
        self._places.discard((folder, name))
        self._disk.open_folders.pop(self.inode, None)
        if not self._places and self._disk.nodes.get(self._last.st_ino) is self:
            del self._disk.nodes[self._last.st_ino]

    async def stat(self) -> Stat:
        links = 0
        with on_disk(), suppress(FileNotFoundError):
            place = self._reach()
            self._last = os.fstat(place.number)
            links = self._last.st_nlink
        assert self._last
        stat = stat_on_disk(self.inode, self._last, links=links)
        if self._last.st_ino in self._disk.borrowed:
            # These would tell what the file's other borrowers have done.
            return replace(stat, nlink=min(links, 1), atime=stat.mtime, ctime=stat.mtime)
        return stat

    async def lookup(self, name: bytes, *, listed: bool = False) -> "DiskNode | None":
        with on_disk(), suppress(FileNotFoundError), self._entered() as inside:
            return self._child(inside, name)
        return None

    async def names(self, after: bytes = b"") -> Page:
        with on_disk(), suppress(FileNotFoundError), self._entered() as inside:
            return Page(sorted(os.listdir(b"/proc/self/fd/%d/." % inside)))
        return Page([])

    async def readlink(self) -> bytes:
        with on_disk():
            place = self._reach()
            return os.readlink(b"", dir_fd=place.number)

    async def open(self, flags: int, caller: Caller) -> Handle:
        with self._by_path(to_change=bool(flags & (os.O_ACCMODE | os.O_TRUNC))) as path:
            return self._opened(os.open(path, flags & _OPEN_FLAGS | os.O_NONBLOCK))

    def _opened(self, descriptor: int) -> DiskHandle:
        self._handles.add(handle := DiskHandle(descriptor))
        return handle

    async def truncate(self, size: int, caller: Caller, handle: Handle | None) -> None:
        with self._by_path() as path:
            os.truncate(handle.descriptor if isinstance(handle, DiskHandle) else path, size)

    async def set_attributes(self, attributes: Attributes, caller: Caller) -> None:
        if attributes.xattrs:
            raise CairnError(errno.EOPNOTSUPP, "A local file takes no extended attributes.")
        now, (uid, gid) = await self.stat(), (attributes.uid, attributes.gid)
        with self._by_path() as path:
            if (uid, gid) != (None, None):
                os.chown(path, -1 if uid is None else uid, -1 if gid is None else gid)
            if attributes.mode is not None:
                os.chmod(path, attributes.mode & _FILE_MODES)
            if (attributes.atime, attributes.mtime) != (None, None):
                atime = now.atime if attributes.atime is None else attributes.atime
                os.utime(path, ns=(atime, now.mtime if attributes.mtime is None else attributes.mtime))

    def _made(self, inside: int, name: bytes, caller: Caller) -> "DiskNode":
        if caller.uid != os.getuid():
            with suppress(PermissionError):
                os.chown(name, caller.uid, caller.gid, dir_fd=inside, follow_symlinks=False)
        # The disk may give it the number of a borrowed file that has been removed.
        self._disk.borrowed.discard(os.stat(name, dir_fd=inside, follow_symlinks=False).st_ino)
        return self._child(inside, name)

    async def create(self, name: bytes, mode: int, flags: int, caller: Caller) -> tuple[Node, Handle]:
        how = flags & (_OPEN_FLAGS | os.O_EXCL) | os.O_CREAT | os.O_NOFOLLOW | os.O_NONBLOCK
        if self._disk.borrowed:
            # Opening a file that is there would write to the one that it was borrowed from.
            how |= os.O_EXCL
        with on_disk(), self._entered(to_add=True) as inside:
            descriptor = os.open(name, how, mode & _FILE_MODES, dir_fd=inside)
            os.fchmod(descriptor, mode & _FILE_MODES)
            node = self._made(inside, name, caller)
        return node, node._opened(descriptor)

    async def make(
        self, name: bytes, mode: int, caller: Caller, *, rdev: int = 0, target: bytes | None = None
    ) -> Node:
        if modes.S_ISCHR(mode) or modes.S_ISBLK(mode):
            raise CairnError(errno.EPERM, "A local path cannot hold a device.")
        with on_disk(), self._entered(to_add=True) as inside:
            if target is not None:
                os.symlink(target, name, dir_fd=inside)
                return self._made(inside, name, caller)
            if modes.S_ISDIR(mode):
                os.mkdir(name, 0o700, dir_fd=inside)
            else:
                os.mknod(name, modes.S_IFMT(mode), dir_fd=inside)
            node = self._made(inside, name, caller)
        await node.set_attributes(Attributes(mode=mode), caller)
        return node

    async def link(self, name: bytes, node: Node, caller: Caller) -> Node:
        if not isinstance(node, DiskNode):
            raise self.unreachable()
        with node._by_path() as path, self._entered(to_add=True) as inside:
            os.link(path, name, dst_dir_fd=inside)
            return self._child(inside, name)

    async def remove(self, name: bytes, caller: Caller, *, folder: bool) -> None:
        with on_disk(), self._entered() as inside:
            node = self._child(inside, name)
            (os.rmdir if folder else os.unlink)(name, dir_fd=inside)
        node._unname(self, name)

    async def rename(
        self, name: bytes, new_parent: Node, new_name: bytes, how: RenameMode, caller: Caller
    ) -> None:
        if not isinstance(new_parent, DiskNode):
            raise self.unreachable()
        replaced = await new_parent.lookup(new_name)
        if how == "exchange":
            raise CairnError(errno.EINVAL, "Local files cannot be exchanged. Rename them one at a time.")
        with on_disk(), self._entered() as inside, new_parent._entered(to_add=True) as there:
            moved = self._child(inside, name)
            if how == "keep" and replaced:
                raise CairnError(errno.EEXIST, "That name is taken.")
            # This fails if another mount has just taken the name. Some filesystems, such as NFS, lack it.
            if how != "keep" or not try_rename_exclusively(inside, name, there, new_name):
                os.rename(name, new_name, src_dir_fd=inside, dst_dir_fd=there)
        if replaced and replaced is not moved:
            replaced._unname(new_parent, new_name)
        moved._places = moved._places - {(self, name)} | {(new_parent, new_name)}


class _Top(DiskNode):
    def __init__(self, disk: Disk, path: Path) -> None:
        super().__init__(disk, None)
        self._path = path

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Top) and other._path == self._path

    def __hash__(self) -> int:
        return hash(self._path)

    @contextmanager
    def _entered(self, *, to_add: bool = False) -> Iterator[int]:
        if to_add:
            self._path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            self._path.mkdir(exist_ok=True)
        place = _Descriptor(os.open(self._path, _PLACE))
        yield place.number
