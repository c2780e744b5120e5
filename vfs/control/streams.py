"""`.vfs/watch` and `.vfs/follow/PATH`."""

import json
from functools import partial

from backends.tables.model import Filter
from vfs.control.reports import SAVE_FIELDS, report_options, save_row
from vfs.control.virtual import Chunks, StreamFile, WorkspaceFolder
from vfs.core.nodes import Node
from vfs.formats.tables.query import count_in
from vfs.history.log import Save
from vfs.workspace import Workspace


async def watch(workspace: Workspace, options: bytes) -> Chunks:
    """`commit=gt.N`, or `after=N`, resumes from a number. With `limit` the stream ends."""
    from vfs.client import shapes

    counts, query, evaluator = report_options(options, SAVE_FIELDS, ("after", "limit"))
    after = counts.get("after")
    for item in query.where:
        match item:
            case Filter("commit", "gt" | "gte", str(number), False):
                after = max(0, count_in("commit", number) - (item.operator == "gte"))
    saves = await workspace.watch(after)
    left = counts.get("limit", 1 << 63)

    async def lines() -> bytes:
        nonlocal left
        admitted: list[Save] = []
        while left and not admitted:
            admitted = [save for save in await saves.next() if evaluator.admits(save_row(save))][:left]
        left -= len(admitted)
        return "".join(json.dumps(shapes.Save.of(save).as_json()) + "\n" for save in admitted).encode()

    return lines


async def _follow(workspace: Workspace, path: bytes, options: bytes) -> Chunks:
    offset = report_options(options, (), ("offset",)).counts.get("offset")
    stat = await workspace.committed(path)
    return workspace.tail(path, (stat.size if stat else 0) if offset is None else offset).next


class FollowFolder(WorkspaceFolder):
    """Mirrors a stored folder, and lists nothing, so that a recursive command cannot block in it."""

    async def child(self, name: bytes) -> Node | None:
        path, options = self._path + b"/" + name, b""
        stat = await self._workspace.committed(path)
        if stat is None and b"?" in name:
            path, _, options = path.rpartition(b"?")
            stat = await self._workspace.committed(path)
        if stat and stat.is_folder:
            return FollowFolder(self._workspace, path)
        return StreamFile(partial(_follow, self._workspace, path, options)) if stat and stat.is_file else None
