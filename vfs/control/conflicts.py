"""`.vfs/conflicts/ID/`: both sides of each open conflict, and the versions that it overwrote before."""

import errno
from functools import partial

from backends import suppress_errno
from backends.postgres.replies import Conflict
from vfs.control.reports import conflict_sentence, overwritten_lines
from vfs.control.virtual import TextFile, VirtualFolder, VirtualNode, WorkspaceFolder
from vfs.core.nodes import Caller, Handle, Node
from vfs.history.conflicts import Side, at_version
from vfs.workspace import Workspace


class _SideHandle(Handle):
    direct = True

    def __init__(self, workspace: Workspace, conflict: Conflict, side: Side) -> None:
        self._read = partial(workspace.conflicts.read, conflict, side)

    async def read(self, offset: int, size: int) -> bytes:
        return await self._read(offset, size)


class _SideFile(VirtualNode):
    """The latest `ours` or `theirs`, or with a version an earlier `theirs`."""

    def __init__(self, folder: "_ConflictFolder", side: Side, version: int | None = None) -> None:
        super().__init__()
        self._folder, self._side, self._version = folder, side, version

    async def size(self) -> int:
        return self._folder.workspace.conflicts.size(await self._conflict(), self._side)

    async def mtime(self) -> int:
        return int((await self._conflict()).overwritten[0].time.timestamp() * 1e9)

    async def open(self, flags: int, caller: Caller) -> Handle:
        return _SideHandle(self._folder.workspace, await self._conflict(), self._side)

    async def _conflict(self) -> Conflict:
        conflict = await self._folder.current()
        return conflict if self._version is None else at_version(conflict, self._version)


class _ConflictFolder(VirtualFolder):
    """An open conflict grows with each stale save of its file."""

    def __init__(self, workspace: Workspace, number: int) -> None:
        super().__init__()
        self.workspace, self._number = workspace, number
        # The conflict, with the commit and the view that it was read at.
        self._known: tuple[Conflict, tuple[int, int]] | None = None

    async def current(self) -> Conflict:
        now = await self.workspace.head(), self.workspace.view_number
        if self._known is None or self._known[1] != now:
            self._known = await self.workspace.conflicts.get(self._number), now
        return self._known[0]

    async def listed(self) -> list[bytes]:
        return [b"about", b"diff", b"ours", b"theirs", *await self._earlier()]

    async def child(self, name: bytes) -> Node | None:
        if name in (b"about", b"diff"):
            return TextFile(self._about if name == b"about" else self._diff)
        if name in (b"ours", b"theirs"):
            return _SideFile(self, "ours" if name == b"ours" else "theirs")
        version = (await self._earlier()).get(name)
        return None if version is None else _SideFile(self, "theirs", version)

    async def _earlier(self) -> dict[bytes, int]:
        versions = [one.version.version for one in (await self.current()).overwritten[1:]]
        return {b"theirs-%d" % version: version for version in versions}

    async def _diff(self) -> bytes:
        return await self.workspace.conflicts.diff(await self.current())

    async def _about(self) -> bytes:
        conflict = await self.current()
        lines = [
            conflict_sentence(conflict),
            f"`ours` is what {conflict.agent} saved, and `theirs` what {conflict.other_agent} had saved.",
        ]
        if conflict.overwritten[1:]:
            lines += ["Each earlier one is here as theirs-VERSION:"]
            lines += [f"  {line}" for line in overwritten_lines(conflict)]
        lines += [
            f'Edit the file, then: echo "resolve {conflict.id}" > .vfs/ctl',
            f'Or keep one side:    echo "resolve {conflict.id} theirs" > .vfs/ctl',
        ]
        return "".join(f"{line}\n" for line in lines).encode()


class ConflictsFolder(WorkspaceFolder):
    async def listed(self) -> list[bytes]:
        return [b"%d" % conflict.id for conflict in await self._workspace.conflicts.recent()]

    async def child(self, name: bytes) -> Node | None:
        folder = _ConflictFolder(self._workspace, int(name) if name.isdigit() else 0)
        with suppress_errno(errno.ENOENT):
            await folder.current()
            return folder
        return None
