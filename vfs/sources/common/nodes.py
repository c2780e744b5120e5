"""What every node of a source has in common. It is known by its path, and holds nothing that must last."""

import errno
import os
import stat as modes

from backends import CairnError
from backends.postgres.arguments import Attributes
from backends.postgres.replies import Stat
from vfs.core.nodes import Caller, Handle, Node
from vfs.sources.common.site import Site


class SourceFile(Node):
    """A file in a source."""

    def __init__(self, site: Site, path: bytes, size: int = 0, mtime: int | None = None) -> None:
        self.site, self.path = site, path
        self.inode = site.source_log.inode_of(path)
        self._size, self._mtime = size, site.started_ns if mtime is None else mtime

    def read_only(self) -> CairnError:
        return self.site.refusal(self.path, "it is read-only. Write somewhere else.")

    async def stat(self) -> Stat:
        buffer = self.site.buffers.get(self.path)
        size = self._size if buffer is None or buffer.appends else buffer.size
        return virtual_stat(self.inode, modes.S_IFREG | 0o644, size, self._mtime)

    async def set_attributes(self, attributes: Attributes, caller: Caller) -> None:
        """Editors and cp set modes and times, which a source has no place for."""

    async def truncate(self, size: int, caller: Caller, handle: Handle | None) -> None:
        if buffer := self.site.buffers.get(self.path):
            await buffer.truncate(size)
            return
        await self.prepare_open(os.O_WRONLY)
        own = await self.open(os.O_WRONLY, caller)
        try:
            await self.site.buffers[self.path].truncate(size)
            await own.sync()
        finally:
            await own.aclose()


class SourceFolder(Node):
    """A folder in a source."""

    # What is in it is checked at each lookup, so it does no harm if the folder lingers.
    steady_seconds = 1.0

    def __init__(self, site: Site, path: bytes) -> None:
        self.site, self.path = site, path
        self.inode = site.source_log.inode_of(path + b"/")
        site.source_log.note_folder(path)

    def read_only(self) -> CairnError:
        return self.site.refusal(self.path, "that cannot be done in this folder of a source.", errno.EPERM)

    def unreachable(self) -> CairnError:
        return CairnError(errno.EXDEV, "A file cannot be renamed into a source. Copy it.")

    def not_renamed(self, name: bytes, code: int = errno.EACCES) -> CairnError:
        """Never EXDEV, which would make mv copy and then delete.

        EACCES lets an editor's backup be scratch.
        """
        return self.site.refusal(self.path + b"/" + name, "it cannot be renamed. Copy it instead.", code)

    async def open_existing(
        self, name: bytes, flags: int, caller: Caller, otherwise: str
    ) -> tuple[Node, Handle]:
        """For `create`, when scratch is saved onto a name or a name that made way is made again."""
        path = self.path + b"/" + name
        had_made_way = self.site.take_way(path)
        node = await self.lookup(name)
        if node is None:
            raise self.site.refusal(path, otherwise)
        if had_made_way:
            flags = flags & ~os.O_EXCL | os.O_TRUNC
        elif flags & os.O_EXCL:
            raise CairnError(errno.EEXIST, "It already exists.")
        await node.prepare_open(flags)
        return node, await node.open(flags, caller)

    async def stat(self) -> Stat:
        return virtual_stat(self.inode, modes.S_IFDIR | 0o755, 0, self.site.started_ns)

    async def set_attributes(self, attributes: Attributes, caller: Caller) -> None:
        """As for a file."""


def virtual_stat(inode: int, mode: int, size: int, time: int) -> Stat:
    return Stat(inode, mode, 1, os.getuid(), os.getgid(), 0, size, time, time, time)
