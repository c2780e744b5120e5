"""Requests, conflicts and locks."""

from collections.abc import Sequence
from typing import Annotated, Literal

from msgspec import Meta

from vfs.client.base import ClientBase, Limit, Message, Number, WorkspacePath, first, path_in
from vfs.client.shapes import Conflict, Held, Landed, Lock, Request, RequestInFull
from vfs.formats.paths import path_text
from vfs.formats.quantities import parse_duration

Duration = Annotated[str, Meta(description="A length of time, like 30s, 10m, 2h or 7d.")]
Revision = Annotated[
    int, Meta(ge=1, lt=10**9, description="The revision that was reviewed. No other will do.")
]
Paths = Annotated[Sequence[WorkspacePath], Meta(description="Only the changes at or under these paths.")]


def _reference(number: int, revision: int | None) -> str:
    return f"{number}@{revision}" if revision else str(number)


class ReviewMethods(ClientBase):
    async def requests(
        self, *, pending: bool | None = True, agent: str | None = None, limit: Limit = 100
    ) -> list[Request]:
        """List change requests and approvals, newest first: those that wait, or those that do not."""
        reviews = await first(self.workspace.requests.all(agent=agent, pending=pending), limit)
        return [*map(Request.of, reviews)]

    async def request(self, number: Number, *, by_fields: bool = True) -> RequestInFull:
        """Show a request with its diffs and comments."""
        review = await self.workspace.requests.get(str(number))
        found = await RequestInFull.with_diffs(self.workspace.diffs, review, by_fields=by_fields)
        await self.workspace.requests.note_shown(review)
        return found

    async def submit(self, message: Message = "") -> Request:
        """Send this client's proposals for review. What it proposes next starts a new request."""
        with self._changing():
            return await self._request(await self.workspace.requests.submit(message))

    async def comment(
        self, number: Number, text: str, *, revision: Revision | None = None, request_changes: bool = False
    ) -> Request:
        """Add a comment to a request."""
        await self.workspace.requests.comment(
            _reference(number, revision), text, request_changes=request_changes
        )
        return await self._request(number)

    async def approve(
        self, number: Number, *, revision: Revision | None = None, paths: Paths = (), text: str = ""
    ) -> Landed:
        """Land a request, or let a workflow go on. It takes a person."""
        with self._changing():
            chosen = [path_in(path) for path in paths]
            outcome = await self.workspace.requests.approve(_reference(number, revision), chosen, text)
        return Landed.of(outcome)

    async def reject(
        self, number: Number, *, revision: Revision | None = None, paths: Paths = (), text: str = ""
    ) -> Request:
        """Turn a request down. It takes a person."""
        with self._changing():
            chosen = [path_in(path) for path in paths]
            await self.workspace.requests.close(_reference(number, revision), "rejected", chosen, text)
        return await self._request(number)

    async def withdraw(self, number: Number, *, paths: Paths = ()) -> Request:
        """Take back one's own request."""
        await self.workspace.requests.close(str(number), "withdrawn", [path_in(path) for path in paths])
        return await self._request(number)

    async def conflicts(self) -> list[Conflict]:
        """List the stale saves that could not be merged."""
        return [*map(Conflict.of, await self.workspace.conflicts.recent())]

    async def resolve(self, number: Number, *, keep: Literal["ours", "theirs"] | None = None) -> None:
        """Close a conflict, keeping the stale save (ours), what it found, or the file as it is."""
        with self._changing():
            await self.workspace.conflicts.resolve(number, keep)

    async def lock(self, path: WorkspacePath, *, duration: Duration = "10m") -> Held:
        """Keep every other agent's writes off a file or folder. Lock again to extend it."""
        with self._changing():
            return Held(
                path_text(where := path_in(path)),
                await self.workspace.calls.hold(where, parse_duration(duration)),
            )

    async def unlock(self, path: WorkspacePath) -> None:
        """End one's own lock."""
        await self.workspace.release_hold(path_in(path))

    async def locks(self) -> list[Lock]:
        """Show who holds or awaits which lock."""
        return [*map(Lock.of, await self.workspace.calls.locks())]

    async def _request(self, number: int) -> Request:
        return Request.of(await self.workspace.requests.get(str(number)))
