"""`.vfs/ctl`: one command a line, carried out before `write` returns."""

import codecs
import errno
import stat as modes

from backends import CairnError
from vfs.control.commands import HELP, run_command
from vfs.control.virtual import TextHandle, VirtualNode
from vfs.core.nodes import Caller, Handle
from vfs.formats.paths import name_text
from vfs.workspace import Workspace

_MAX_LINE_LENGTH = 32 << 10
# An errno that is routine for a file would go unexplained in .vfs/errors.
_UNEXPLAINED = (errno.ENOENT, errno.EEXIST, errno.ENOTEMPTY, errno.ENOTDIR, errno.EISDIR)


class _CtlHandle(TextHandle):
    commands = True

    def __init__(self, workspace: Workspace, caller: Caller) -> None:
        super().__init__(HELP)
        self._workspace = workspace
        self._caller = caller
        self._unfinished = b""

    async def write(self, offset: int, data: bytes) -> None:
        *lines, unfinished = (self._unfinished + data).replace(b"\r", b"\n").split(b"\n")
        self._unfinished = b""
        if any(len(line) > _MAX_LINE_LENGTH for line in (*lines, unfinished)):
            raise CairnError(errno.EINVAL, "A command for .vfs/ctl has at most 32 KiB. Shorten it.")
        for line in lines:
            if text := name_text(line.removeprefix(codecs.BOM_UTF8)).strip():
                try:
                    await self._workspace.read_set.require_disclosable(line)
                    await run_command(self._workspace, text, self._caller)
                except CairnError as error:
                    if error.errno in _UNEXPLAINED:
                        raise CairnError(errno.EINVAL, error.message) from None
                    raise
        self._unfinished = unfinished

    async def flush(self, lock_owner: int = 0) -> None:
        await self.write(0, b"\n")


class CtlFile(VirtualNode):
    mode = modes.S_IFREG | 0o666

    def __init__(self, workspace: Workspace) -> None:
        super().__init__()
        self._workspace = workspace

    async def size(self) -> int:
        return len(HELP)

    async def prepare_open(self, flags: int) -> None:
        pass

    async def open(self, flags: int, caller: Caller) -> Handle:
        return _CtlHandle(self._workspace, caller)

    async def truncate(self, size: int, caller: Caller, handle: Handle | None) -> None:
        """Some programs truncate whatever they write to."""
