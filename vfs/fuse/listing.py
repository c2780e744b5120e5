"""An open folder. An offset is an index into the names fetched so far, so none is repeated or skipped."""

from vfs.workspace import Node, Workspace


class Listing:
    def __init__(self, workspace: Workspace, folder: Node) -> None:
        self._namespace = workspace.namespace
        self.folder = folder
        self._names: list[bytes] = []
        self._after: bytes | None = None
        self._is_read = False

    async def start(self) -> None:
        names, self._after = await self._namespace.names(self.folder)
        self._names, self._is_read = [b".", b"..", *names], False

    async def seek(self, offset: int) -> None:
        """Going back to the start lists the folder anew, as `rewinddir` must."""
        if offset == 0 and self._is_read:
            await self.start()
        self._is_read = True

    async def name_at(self, offset: int) -> bytes | None:
        while offset >= len(self._names) and self._after is not None:
            names, self._after = await self._namespace.names(self.folder, self._after)
            self._names += names
        return self._names[offset] if offset < len(self._names) else None
