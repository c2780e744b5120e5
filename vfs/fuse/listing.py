"""An open folder. An offset is an index into the names fetched so far, so none is repeated or skipped."""

import re
from collections.abc import Sequence
from contextlib import suppress

from backends import CairnError
from vfs.core.nodes import Node
from vfs.workspace import Workspace


def _stem(name: bytes) -> bytes:
    return re.split(rb"[.?]", name, maxsplit=1)[0]


class Listing:
    def __init__(self, workspace: Workspace, folder: Node, sought: set[bytes]) -> None:
        self._namespace = workspace.namespace
        self.folder = folder
        self._sought = sought
        self._names: list[bytes] = []
        self._after: bytes | None = None
        self._is_read = False

    async def start(self) -> None:
        self._names, self._is_read = [b".", b".."], False
        await self._add(*await self._namespace.names(self.folder))

    async def seek(self, offset: int) -> None:
        """Going back to the start lists the folder anew, as `rewinddir` must."""
        if offset == 0 and self._is_read:
            await self.start()
        self._is_read = True

    async def name_at(self, offset: int) -> bytes | None:
        while offset >= len(self._names) and self._after is not None:
            await self._add(*await self._namespace.names(self.folder, self._after))
        return self._names[offset] if offset < len(self._names) else None

    async def _add(self, names: Sequence[bytes], after: bytes | None) -> None:
        """The last page also has the sought files that open only by name, such as a base's table."""
        self._names += names
        self._after = after
        if after is None and (unlisted := self._sought and self._sought - set(self._names)):
            stems = set(map(_stem, self._names))
            for name in sorted(name for name in unlisted if _stem(name) in stems):
                with suppress(CairnError):
                    if (node := await self._namespace.lookup(self.folder, name)) and node.is_generated:
                        self._names.append(name)
