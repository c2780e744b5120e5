"""Which names a view's `local` rules keep on this host's disk, and where."""

from pathlib import Path

from vfs.core.access.globs import Level
from vfs.core.access.view import View
from vfs.core.fs.stored_node import StoredNode
from vfs.core.local.disk_node import Disk
from vfs.core.lru import LruDict
from vfs.core.nodes import Node
from vfs.core.session.metadata_cache import MetadataCache


def _last_part(glob: bytes) -> bytes:
    return glob.rstrip(b"/").rpartition(b"/")[2] or b"*"


class LocalPaths:
    """The names that a view's `local` rules keep on this host's disk.

    A stored folder's local names are in a folder that is named for its inode, so they move with it.
    """

    def __init__(self, metadata: MetadataCache, agent: str, folder: Path) -> None:
        self._metadata, self._agent, self.disk = metadata, agent, Disk(folder)
        self._view_number: int | None = None
        # The whole view, and one that matches every name with which a local path can start.
        self._views: tuple[View, View] | None = None
        self._paths: LruDict[tuple[int, int], bytes] = LruDict(1000)

    async def holder(self, folder: Node, name: bytes, *, is_folder: bool | None = None) -> Node:
        """The node that has a folder's name. Without `is_folder`, it goes by what is on the disk."""
        if not isinstance(folder, StoredNode) or not (views := await self._current()):
            return folder
        if not views[1].is_local(b"/%s/" % name):
            return folder
        twin = await self.disk.top(str(folder.inode))
        if is_folder is None:
            is_folder = bool((found := await twin.lookup(name)) and (await found.stat()).is_folder)
        path = b"%s/%s%s" % (await self._path_of(folder), name, b"/" * is_folder)
        return twin if views[0].is_local(path) else folder

    async def names(self, folder: Node) -> list[bytes]:
        if not isinstance(folder, StoredNode) or not await self._current():
            return []
        found = (await (await self.disk.top(str(folder.inode))).names()).names
        return [name for name in found if await self.holder(folder, name) is not folder]

    async def is_used(self) -> bool:
        return await self._current() is not None

    async def _path_of(self, folder: StoredNode) -> bytes:
        key = folder.inode, self._metadata.cursor.commit
        if key not in self._paths:
            self._paths[key] = await self._metadata.calls.path(folder.inode)
        return self._paths[key]

    async def _current(self) -> tuple[View, View] | None:
        if (number := self._metadata.cursor.view) != self._view_number:
            rules = next(one.rules for one in await self._metadata.calls.agents() if one.name == self._agent)
            starts = [(access, b"/" + _last_part(glob)) for access, glob in rules if access == Level.LOCAL]
            self._views, self._view_number = (View(rules), View(starts)) if starts else None, number
        return self._views
