"""`.vfs/conflicts/ID/`: both sides of each open conflict."""

import errno
from functools import partial

from vfs.control.reports import conflict_sentence, overwritten_lines
from vfs.control.virtual import FixedFolder, TextFile, VirtualFolder, VirtualNode
from vfs.workspace import CairnError, Caller, Conflict, Handle, Node, Side, Workspace, at_version


class _SideHandle(Handle):
    direct = True

    def __init__(self, workspace: Workspace, conflict: Conflict, side: Side) -> None:
        self._read = partial(workspace.conflicts.read, conflict, side)

    async def read(self, offset: int, size: int) -> bytes:
        return await self._read(offset, size)


class _SideFile(VirtualNode):
    def __init__(self, workspace: Workspace, conflict: Conflict, side: Side) -> None:
        super().__init__()
        self._workspace, self._conflict, self._side = workspace, conflict, side

    async def size(self) -> int:
        return self._workspace.conflicts.size(self._conflict, self._side)

    async def open(self, flags: int, caller: Caller) -> Handle:
        conflict = await self._workspace.conflicts.get(self._conflict.id)
        return _SideHandle(self._workspace, at_version(conflict, self._conflict.theirs.version), self._side)


def _earlier(workspace: Workspace, conflict: Conflict, version: int, _: object) -> Node:
    return _SideFile(workspace, at_version(conflict, version), "theirs")


async def _about(conflict: Conflict) -> bytes:
    versions = "".join(f"  {line}\n" for line in overwritten_lines(conflict))
    return (
        f"{conflict_sentence(conflict)}\n"
        f"`ours` is what {conflict.agent} saved, and `theirs` what {conflict.other_agent} had saved before.\n"
        + (f"Each earlier one is here as theirs-VERSION:\n{versions}" if conflict.overwritten[1:] else "")
        + f'Edit the file, then: echo "resolve {conflict.id}" > .vfs/ctl\n'
        f'Or keep one side:    echo "resolve {conflict.id} theirs" > .vfs/ctl\n'
    ).encode()


class ConflictsFolder(VirtualFolder):
    def __init__(self, workspace: Workspace) -> None:
        super().__init__()
        self._workspace = workspace

    async def listed(self) -> list[bytes]:
        return [b"%d" % conflict.id for conflict in await self._workspace.conflicts.recent()]

    async def child(self, name: bytes) -> Node | None:
        workspace = self._workspace
        try:
            conflict = await workspace.conflicts.get(int(name) if name.isdigit() else 0)
        except CairnError as error:
            if error.errno != errno.ENOENT:
                raise
            return None
        earlier = {
            b"theirs-%d" % one.version.version: partial(_earlier, workspace, conflict, one.version.version)
            for one in conflict.overwritten[1:]
        }
        return FixedFolder(
            {
                b"about": lambda _: TextFile(partial(_about, conflict)),
                b"diff": lambda _: TextFile(partial(workspace.conflicts.diff, conflict)),
                b"ours": lambda _: _SideFile(workspace, conflict, "ours"),
                b"theirs": lambda _: _SideFile(workspace, conflict, "theirs"),
                **earlier,
            }
        )
