"""`.vfs/ctl`: one command a line, carried out before `write` returns."""

import codecs
import errno
import os
import shlex
import stat as modes

from vfs.control.virtual import TextHandle, VirtualNode
from vfs.workspace import CairnError, Caller, Handle, Workspace, normal_path, parse_duration

DEFAULT_LOCK_TIME = "10m"

_LONGEST_LINE = 32 << 10
_HELP = b"""\
Write one command a line to this file. If it fails, .vfs/errors says why.

message TEXT              label my next saves; with no text, stop
lock PATH [--for 10m]     keep every other agent's writes off a file or folder; again, to extend
unlock PATH               end my lock
resolve ID [ours|theirs]  close a conflict in .vfs/conflicts, keeping one side or the file as it is
"""


async def _run(workspace: Workspace, line: str, caller: Caller) -> None:
    verb, rest = [*line.split(maxsplit=1), ""][:2]
    if verb.lower() == "message":
        workspace.set_message(rest)
        return
    try:
        words = shlex.split(rest)
    except ValueError:
        words = []
    match verb.lower(), *words:
        case ("lock", path, "--for", length) | ("lock", "--for", length, path) | ("lock", path, length):
            await workspace.hold(
                normal_path(os.fsencode(path)), parse_duration(length.removeprefix("--for="))
            )
        case ("lock", path):
            await workspace.hold(normal_path(os.fsencode(path)), parse_duration(DEFAULT_LOCK_TIME))
        case ("unlock", path):
            await workspace.release_hold(normal_path(os.fsencode(path)))
        case ("resolve", number) if number.isdecimal():
            await workspace.conflicts.resolve(int(number[:20]), None, caller)
        case ("resolve", number, "ours" | "theirs" as side) if number.isdecimal():
            await workspace.conflicts.resolve(
                int(number[:20]), "ours" if side == "ours" else "theirs", caller
            )
        case _:
            raise CairnError(
                errno.EINVAL,
                f"{line[:80]!r} is not a command. Read .vfs/ctl for the list, and quote a path with spaces.",
            )


class _CtlHandle(TextHandle):
    def __init__(self, workspace: Workspace, caller: Caller) -> None:
        super().__init__(_HELP)
        self._workspace = workspace
        self._caller = caller
        self._unfinished = b""

    async def write(self, offset: int, data: bytes) -> None:
        *lines, unfinished = (self._unfinished + data).replace(b"\r", b"\n").split(b"\n")
        self._unfinished = b""
        if any(len(line) > _LONGEST_LINE for line in (*lines, unfinished)):
            raise CairnError(errno.EINVAL, "A command for .vfs/ctl has at most 32 KiB. Shorten it.")
        for line in lines:
            if text := os.fsdecode(line.removeprefix(codecs.BOM_UTF8)).strip():
                try:
                    await _run(self._workspace, text, self._caller)
                except CairnError as error:
                    # An errno that is routine for a file would go unexplained in .vfs/errors.
                    raise (
                        CairnError(errno.EINVAL, error.message) if error.errno == errno.ENOENT else error
                    ) from None
        self._unfinished = unfinished

    async def flush(self, lock_owner: int = 0) -> None:
        await self.write(0, b"\n")


class CtlFile(VirtualNode):
    mode = modes.S_IFREG | 0o666

    def __init__(self, workspace: Workspace) -> None:
        super().__init__()
        self._workspace = workspace

    async def prepare_open(self, flags: int) -> None:
        pass

    async def open(self, flags: int, caller: Caller) -> Handle:
        return _CtlHandle(self._workspace, caller)

    async def truncate(self, size: int, caller: Caller, handle: Handle | None) -> None:
        """Some programs truncate whatever they write to."""
