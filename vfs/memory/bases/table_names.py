"""The names beside a base, such as `people.csv`, that open as its table but are not stored."""

import re
from collections.abc import Awaitable, Callable

from backends.postgres.api.rules import RuleCalls
from backends.postgres.arguments import Tree
from backends.postgres.replies import Stat
from vfs.core.nodes import Node
from vfs.core.session.metadata_cache import MetadataCache

# Given the tree, the base's path, and what follows the base's name.
OpenTable = Callable[[Tree, bytes, bytes], Awaitable[Node | None]]

_SCHEMA = b"BASE.yaml"
_TABLE_NAME = re.compile(rb"([^?]+?)((?:\.[a-z]+){0,2})(\?.*)?", re.DOTALL)


class TableNames:
    """One tree's table names. It caches the bases' names, since most missing names are about to be made, and
    must cost no further trip."""

    def __init__(self, open_table: OpenTable, metadata: MetadataCache) -> None:
        self._open_table, self._metadata = open_table, metadata
        metadata.listeners.append(self)
        # Of main's bases, by their inodes. None if they must be fetched again.
        self._names: dict[int, bytes] | None = None
        self._changes = 0

    async def node(self, folder: int, name: bytes) -> Node | None:
        match, calls = _TABLE_NAME.fullmatch(name), self._metadata.calls
        if not match or match[1] == name:
            return None
        stems = [name.partition(b"?")[0].rsplit(b".", cut)[0] for cut in range(match[2].count(b".") + 1)]
        is_frozen = calls.tree.branch or calls.tree.at is not None
        for stem in stems:
            if stem == name or not (is_frozen or stem in await self._base_names()):
                continue
            base = await self._metadata.child(folder, stem, fresh=False)
            if base and base.is_folder and await self._metadata.child(base.inode, _SCHEMA, fresh=False):
                return await self._open_table(calls.tree, await calls.path(base.inode), name[len(stem) :])
        return None

    async def _base_names(self) -> list[bytes]:
        names, changes = self._names, self._changes
        if names is None:
            files = await RuleCalls(self._metadata.calls).files()
            names = {f.folder: f.folder_path.rpartition(b"/")[2] for f in files if f.name == _SCHEMA}
            self._names = names if changes == self._changes else None
        return list(names.values())

    def entry_changed(self, folder: int, name: bytes, inode: int | None) -> None:
        if name == _SCHEMA or self._names is None or inode in self._names:
            self.everything_changed()

    def stat_changed(self, inode: int, stat: Stat | None) -> None: ...

    def everything_changed(self) -> None:
        self._names = None
        self._changes += 1
