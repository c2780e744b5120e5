"""`.vfs/ctl`: one command a line, carried out before `write` returns."""

import codecs
import errno
import shlex
import stat as modes

from backends import CairnError
from backends.postgres.api.workflows import WorkflowCalls
from backends.postgres.replies import Branch
from vfs.control.virtual import TextHandle, VirtualNode
from vfs.core.nodes import Caller, Handle
from vfs.formats.paths import name_bytes, name_text, normal_path
from vfs.formats.quantities import parse_duration
from vfs.sources.common.source_log import SourceLog
from vfs.workspace import Workspace

_LOCK_TIME = "10m"
_MAX_LINE_LENGTH = 32 << 10
# An errno that is routine for a file would go unexplained in .vfs/errors.
_UNEXPLAINED = (errno.ENOENT, errno.EEXIST, errno.ENOTEMPTY, errno.ENOTDIR, errno.EISDIR)

_HELP = b"""\
Write one command a line to this file. If it fails, .vfs/errors says why.

message TEXT              label my next saves and my open request; with no text, stop
lock PATH [--for 10m]     keep every other agent's writes off a file or folder; again, to extend
unlock PATH               end my lock
force PATH                let my next save of a row, an object or a table undo changes or delete many rows
resolve ID [ours|theirs]  close a conflict in .vfs/conflicts, keeping one side or the file as it is
restore PATH --to WHEN    make a file or folder what it was; WHEN is a commit, a tag, a time or an age like 2h
undo --commit N           reverse one save, and keep what was done since
undo --since WHEN         reverse all that I have done since then
tag NAME [WHEN]           name a commit
merge BRANCH              land a branch of .vfs/branches as one commit, merging with what others did
commit BRANCH             land it only if nothing that it read or wrote has changed, and remove it
drop BRANCH               remove a branch; what it has not merged is kept, and .vfs/status lists it
undrop BRANCH             bring back a removed branch or a failed transaction, in .vfs/branches
undrop --request ID       get what was rejected or withdrawn, as .vfs/branches/request-ID
submit [MESSAGE]          send my proposals for review; what I propose next starts a new request
submit BRANCH [MESSAGE]   send a branch for review
comment ID TEXT           add to a request in .vfs/requests
withdraw ID [PATH...]     take back my request, or some of its paths
approve ID@REVISION       for people: land a request
reject ID [TEXT]          for people: turn one down
start WORKFLOW [FILE] [NAME=TEXT...]  start one of .vfs/workflows; see .vfs/runs/index
cancel RUN                end a run that I started
retry RUN                 go on with it, from the steps that did not finish
"""


def _path(text: str) -> bytes:
    return normal_path(name_bytes(text))


def _first_word(text: str) -> list[str]:
    return [*text.split(maxsplit=1), "", ""][:2]


async def _run_command(workspace: Workspace, line: str) -> None:
    verb, rest = _first_word(line)
    try:
        words = shlex.split(rest)
    except ValueError:
        words = None
    # Free text is taken as it is, whatever quotes it holds.
    known = await _run_with_text(workspace, verb.lower(), rest) or (
        words is not None and await _run_with_words(workspace, verb.lower(), words)
    )
    if not known:
        forms = [
            form.partition("  ")[0]
            for form in _HELP.decode().splitlines()
            if form.startswith(f"{verb.lower()} ")
        ]
        fix = f"Write {' or '.join(forms)}" if forms else "Read .vfs/ctl for the list"
        raise CairnError(
            errno.EINVAL, f"{line[:80]!r} is not a command. {fix}, and quote a path with spaces."
        )
    await workspace.head()


async def _run_with_text(workspace: Workspace, verb: str, text: str) -> bool:
    first, rest = _first_word(text)
    match verb:
        case "message":
            workspace.set_message(text)
            await workspace.requests.label()
        case "submit":
            if branch := await workspace.branches.find(first):
                await workspace.branches.submit(branch, rest)
            elif branch := await workspace.branches.own():
                await workspace.branches.submit(branch, text)
            else:
                await workspace.requests.submit(text)
        case "comment" if first:
            await workspace.requests.comment(first, rest)
        case "approve" if first:
            await workspace.requests.approve(first, text=rest)
        case "reject" if first:
            await workspace.requests.close(first, "rejected", text=rest)
        case _:
            return False
    return True


async def _steer(workspace: Workspace, verb: str, first: str, rest: list[str]) -> None:
    from vfs.workflows.operations import run_number, start

    calls = WorkflowCalls(workspace.calls)
    if verb == "start":
        await start(workspace, first, rest)
    else:
        await (calls.cancel if verb == "cancel" else calls.retry)(run_number(first))


async def _branch(workspace: Workspace, names: list[str]) -> Branch:
    current = None if names else await workspace.branches.own()
    return current or await workspace.branches.named(names[0] if names else "")


async def _run_with_words(workspace: Workspace, verb: str, words: list[str]) -> bool:
    history = workspace.history
    match verb, *words:
        case ("lock", path, "--for", length) | ("lock", "--for", length, path) | ("lock", path, length):
            await workspace.calls.hold(_path(path), parse_duration(length.removeprefix("--for=")))
        case ("lock", path):
            await workspace.calls.hold(_path(path), parse_duration(_LOCK_TIME))
        case ("force", path):
            SourceLog.of(workspace.opened).versions.force(_path(path))
        case ("unlock", path):
            await workspace.release_hold(_path(path))
        case ("resolve", number) if number.isdecimal():
            await workspace.conflicts.resolve(int(number[:20]), None)
        case ("resolve", number, "ours" | "theirs" as side) if number.isdecimal():
            await workspace.conflicts.resolve(int(number[:20]), "ours" if side == "ours" else "theirs")
        case ("restore", path, "--to", when) | ("restore", "--to", when, path) | ("restore", path, when):
            await history.restore(_path(path), when.removeprefix("--to="))
        case ("undo", "--commit", when):
            await history.undo(commit=when)
        case ("undo", "--since", when):
            await history.undo(agent=workspace.agent, since=when)
        case ("tag", name, *whens) if len(whens) < 2:
            await history.add_tag(name, *whens)
        case ("merge", *names) if len(names) < 2:
            await workspace.branches.merge(await _branch(workspace, names))
        case ("commit", *names) if len(names) < 2:
            await workspace.branches.commit(await _branch(workspace, names))
        case ("drop", name):
            await workspace.branches.remove(await workspace.branches.named(name))
        case ("undrop", "--request", reference):
            await workspace.requests.restore(reference)
        case ("undrop", name):
            await workspace.branches.restore(name)
        case ("start" | "cancel" | "retry", first, *rest) if verb == "start" or not rest:
            await _steer(workspace, verb, first, rest)
        case ("withdraw", reference, *paths):
            await workspace.requests.close(reference, "withdrawn", [_path(path) for path in paths])
        case _:
            return False
    return True


class _CtlHandle(TextHandle):
    commands = True

    def __init__(self, workspace: Workspace) -> None:
        super().__init__(_HELP)
        self._workspace = workspace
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
                    await _run_command(self._workspace, text)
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
        return len(_HELP)

    async def prepare_open(self, flags: int) -> None:
        pass

    async def open(self, flags: int, caller: Caller) -> Handle:
        return _CtlHandle(self._workspace)

    async def truncate(self, size: int, caller: Caller, handle: Handle | None) -> None:
        """Some programs truncate whatever they write to."""
