"""`.vfs/branches/NAME/` and `.vfs/requests/ID`."""

import errno
import stat as modes
from functools import partial

from backends import CairnError
from backends.postgres.arguments import Tree
from vfs.control.reports import mountctl_for
from vfs.control.virtual import TextFile, WorkspaceFolder
from vfs.core.nodes import Caller, Node
from vfs.core.session.read_effects import when_read_whole
from vfs.formats.paths import display_path, name_text, printable
from vfs.formats.quantities import local_time
from vfs.history.change_requests import Review
from vfs.workspace import Workspace

_DECIDED_LISTED = 100


class BranchesFolder(WorkspaceFolder):
    """`mkdir` makes a branch, and `rmdir` removes one."""

    mode = modes.S_IFDIR | 0o777

    def read_only(self) -> CairnError:
        return CairnError(
            errno.EACCES, ".vfs/branches holds only branches. Make one with mkdir, and write in it."
        )

    async def listed(self) -> list[bytes]:
        return [branch.name.encode() for branch in await self._workspace.branches.all()]

    async def lookup(self, name: bytes, *, listed: bool = False) -> Node | None:
        branch = await self._workspace.branches.find(name_text(name))
        return self._workspace.subtree(name, Tree(branch.id)) if branch else None

    async def make(
        self, name: bytes, mode: int, caller: Caller, *, rdev: int = 0, target: bytes | None = None
    ) -> Node:
        if not modes.S_ISDIR(mode):
            raise self.read_only()
        return self._workspace.subtree(name, Tree((await self._workspace.branches.add(name_text(name))).id))

    async def remove(self, name: bytes, caller: Caller, *, folder: bool) -> None:
        await self._workspace.branches.remove(await self._workspace.branches.named(name_text(name)))


def _indented(text: str) -> list[str]:
    return [f"    {printable(line)}" for line in text.splitlines()]


def restore_command(workspace: Workspace, request: int) -> str:
    return f"{mountctl_for(workspace)} request restore {request}"


async def request_text(workspace: Workspace, review: Review, *, by_fields: bool = True) -> bytes:
    request = review.request
    lines = [
        f"request {review.reference}: {review.state}",
        f"by {request.agent}, {local_time(request.created)}"
        + (f", asking {request.approver} whether a workflow may go on" if request.approver else "")
        + (f", from branch {request.branch}" if request.branch else "")
        + ("; still gathering its run's proposals" if review.is_pending and not request.submitted else ""),
        *_indented(request.message or ""),
    ]
    for note in request.notes:
        landed = f" as commit {note.commit}" if note.commit else ""
        lines.append(
            f"{local_time(note.time)}  {note.agent}: {note.kind} at revision {note.revision}{landed}"
        )
        lines += _indented(note.text or "")
    lines += [
        f"moved meanwhile: the change to {display_path(old)} lands at {display_path(new)}"
        for old, new in review.moved
    ]
    lines += [f"conflict: {conflict}" for conflict in review.conflicts]
    if review.turned_down:
        lines.append(
            f"What did not land is kept. To get it as a branch, write undrop --request {request.id} to "
            f".vfs/ctl, or run: {restore_command(workspace, request.id)}"
        )
    if request.about:
        changed = ", which have changed since it was asked" * (request.revision > 1)
        lines.append(f"It is about these files{changed}. An approval covers them exactly as they are here.")
    if any(change.hidden for change in request.changes):
        lines.append("It has other changes too, which are out of your sight.")
    parts = ["".join(f"{line}\n" for line in lines).encode()]
    groups = {o: changes for o in (None, "merged", "rejected", "withdrawn") if (changes := review.changes(o))}
    for outcome, changes in groups.items():
        if len(groups) > 1:
            parts.append(f"{outcome or 'waiting'}:\n".encode())
        parts += [(await workspace.diffs.of(change, by_fields=by_fields)).as_bytes() for change in changes]
    return b"\n".join(parts)


def paths_summary(paths: list[bytes]) -> str:
    return (display_path(paths[0]) if paths else "") + (
        f" and {len(paths) - 1:,} more" if len(paths) > 1 else ""
    )


class RequestsFolder(WorkspaceFolder):
    """Lists those that wait, and the latest that have been decided."""

    async def listed(self) -> list[bytes]:
        from vfs.client.base import first

        waiting = await first(self._workspace.requests.all(pending=True), None)
        decided = await first(self._workspace.requests.all(pending=False), _DECIDED_LISTED)
        return [b"%d" % number for number in sorted(review.request.id for review in waiting + decided)]

    async def child(self, name: bytes) -> Node | None:
        exists = name.isdigit() and await self._workspace.requests.exists(int(name))
        return TextFile(partial(self._text, name.decode())) if exists else None

    async def _text(self, reference: str) -> bytes:
        review = await self._workspace.requests.get(reference)
        text = await request_text(self._workspace, review)
        await when_read_whole(partial(self._workspace.requests.note_shown, review))
        return text
