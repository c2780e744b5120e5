"""`.vfs/history/PATH` and `.vfs/at/WHEN/`, and the streams `.vfs/watch` and `.vfs/follow/PATH`."""

import errno
import json
from contextlib import aclosing
from functools import partial

from backends import suppress_errno
from backends.postgres.arguments import Selection, Tree
from backends.tables.model import Filter
from vfs.control.reports import SAVE_FIELDS, report_options, save_heading, save_row
from vfs.control.virtual import Chunks, StreamFile, TextFile, WorkspaceFolder
from vfs.core.nodes import Node
from vfs.formats.paths import is_within, name_text
from vfs.formats.tables.query import count_in
from vfs.history.log import Save
from vfs.workspace import Workspace

_VERSIONS_SHOWN = 50


async def _history(workspace: Workspace, path: bytes, options: bytes) -> bytes:
    counts, _, evaluator = report_options(options, SAVE_FIELDS, ("limit", "offset"))
    skip, left = counts.get("offset", 0), counts.get("limit", _VERSIONS_SHOWN)
    parts = []
    async with aclosing(workspace.history.log(path, with_quiet=True)) as saves:
        async for save in saves:
            if not evaluator.admits(save_row(save)) or (skip := skip - 1) >= 0:
                continue
            if (left := left - 1) < 0:
                if "limit" not in counts:
                    parts.append(
                        b"There are older versions. Add ?limit=N or ?offset=N to this file's name.\n"
                    )
                break
            changes = await workspace.history.changes(Selection(commit=save.commit), path)
            diffs = [(await workspace.diffs.of(change)).as_bytes() for change in changes]
            parts.append(save_heading(save).encode() + b"".join(diffs))
    return b"\n".join(parts)


class HistoryFolder(WorkspaceFolder):
    """Mirrors a stored folder. What has been removed opens by name."""

    async def listed(self) -> list[bytes]:
        return await self._workspace.committed_names(self._path)

    async def child(self, name: bytes) -> Node | None:
        path, options = self._path + b"/" + name, b""
        is_folder = await self._is_folder(path)
        if is_folder is None and b"?" in name:
            path, _, options = path.rpartition(b"?")
            is_folder = False if await self._is_folder(path) is not None else None
        if is_folder:
            return HistoryFolder(self._workspace, path)
        return None if is_folder is None else TextFile(partial(_history, self._workspace, path, options))

    async def _is_folder(self, path: bytes) -> bool | None:
        """None if there has never been anything there."""
        if stat := await self._workspace.committed(path):
            return stat.is_folder
        paths: list[bytes] = []
        async with aclosing(self._workspace.history.log(path, with_quiet=True)) as saves:
            while len(paths) < 2 and (save := await anext(saves, None)):
                paths += save.paths
        return any(is_within(own, path) and own != path for own in paths) if paths else None


class AtFolder(WorkspaceFolder):
    """Lists the tags, and opens any WHEN."""

    async def listed(self) -> list[bytes]:
        return [tag.name.encode() for tag in await self._workspace.history.tags()]

    async def lookup(self, name: bytes, *, listed: bool = False) -> Node | None:
        with suppress_errno(errno.EINVAL):
            commit = await self._workspace.history.commit_at(name_text(name))
            return self._workspace.subtree(name, Tree(at=commit))
        return None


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
