"""`.vfs/watch` and `.vfs/follow/PATH`."""

import json
from functools import partial

from vfs.control.query import parse_query
from vfs.control.reports import SAVE_FIELDS, save_row
from vfs.control.virtual import Chunks, StreamFile, VirtualFolder
from vfs.workspace import Node, Save, Workspace


async def watch(workspace: Workspace, options: bytes) -> Chunks:
    """`commit=gt.N`, or `after=N`, resumes from a number. With `limit` the stream ends."""
    query = parse_query(options, SAVE_FIELDS, ("after", "limit"))
    after = query.numbers.get("after")
    for item in query.filters:
        if item.field == "commit" and item.comparison in ("gt", "gte") and not item.negated:
            after = max(0, item.operand - (item.comparison == "gte"))
    saves = await workspace.watch(after)
    left = query.numbers.get("limit", 1 << 63)

    async def lines() -> bytes:
        nonlocal left
        admitted: list[Save] = []
        while left and not admitted:
            admitted = [save for save in await saves.next() if query.admits(save_row(save))][:left]
        left -= len(admitted)
        return "".join(json.dumps(save.as_json()) + "\n" for save in admitted).encode()

    return lines


async def _follow(workspace: Workspace, path: bytes, options: bytes) -> Chunks:
    offset = parse_query(options, {}, ("offset",)).numbers.get("offset")
    stat = await workspace.committed(path)
    return workspace.tail(path, (stat.size if stat else 0) if offset is None else offset).next


class FollowFolder(VirtualFolder):
    """Mirrors a stored folder, and lists nothing, so that a recursive command cannot block in it."""

    def __init__(self, workspace: Workspace, path: bytes = b"") -> None:
        super().__init__()
        self._workspace = workspace
        self._path = path

    async def child(self, name: bytes) -> Node | None:
        path, options = self._path + b"/" + name, b""
        stat = await self._workspace.committed(path)
        if stat is None and b"?" in name:
            path, _, options = path.rpartition(b"?")
            stat = await self._workspace.committed(path)
        if stat and stat.is_folder:
            return FollowFolder(self._workspace, path)
        return StreamFile(partial(_follow, self._workspace, path, options)) if stat and stat.is_file else None
