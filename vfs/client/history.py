"""History: reading it, following it, and going back."""

import errno
from collections.abc import Awaitable
from typing import Annotated, Any

from msgspec import Meta

from backends import CairnError
from vfs.client.base import MAX_ITEMS, ClientBase, Limit, When, WorkspacePath, first, path_in
from vfs.client.shapes import Diff, Landed, Save
from vfs.formats.paths import is_within
from vfs.history.plans.commit_plan import Outcome
from vfs.history.watch import Watch

Commit = Annotated[int, Meta(ge=0, lt=1 << 62)]


class Events:
    """Saves as they happen. `async for` never ends."""

    def __init__(self, watch: Watch, path: bytes) -> None:
        self._watch, self._path = watch, path
        self._ready: list[Save] = []

    def __aiter__(self) -> "Events":
        return self

    async def __anext__(self) -> Save:
        if not self._ready:
            self._ready = (await self.batch())[::-1]
        return self._ready.pop()

    async def batch(self) -> list[Save]:
        """Waits for at least one. Cancelling it loses nothing."""
        while True:
            saves = [s for s in await self._watch.next() if any(is_within(p, self._path) for p in s.paths)]
            if saves:
                return [*map(Save.of, saves)]


class HistoryMethods(ClientBase):
    async def log(
        self,
        path: WorkspacePath = "/",
        *,
        agent: str | None = None,
        since: When | None = None,
        until: When | None = None,
        limit: Limit = 50,
    ) -> list[Save]:
        """Who saved what, newest first. For more, pass the last commit less one as `until`."""
        history = self.workspace.history
        saves = await first(history.log(path_in(path), await history.selection(agent, since, until)), limit)
        return [*map(Save.of, saves)]

    async def diff(
        self,
        path: WorkspacePath = "/",
        *,
        commit: Commit | None = None,
        since: When | None = None,
        until: When | None = None,
        limit: Limit = MAX_ITEMS,
    ) -> list[Diff]:
        """What one save changed, or what has changed between two moments."""
        if commit is None and since is None:
            raise CairnError(errno.EINVAL, "Say which changes: give a commit, or since when.")
        history = self.workspace.history
        selection = await history.selection(None, since, until, commit=commit)
        changes = await history.changes(selection, path_in(path), with_quiet=False)
        return await Diff.of_all(self.workspace.diffs, changes[:limit])

    async def restore(self, path: WorkspacePath, to: When) -> Landed:
        """Make a file or folder what it was, as a new commit."""
        return await self._applied(self.workspace.history.restore(path_in(path), to))

    async def undo(
        self,
        *,
        commit: Commit | None = None,
        agent: str | None = None,
        since: When | None = None,
        until: When | None = None,
        path: WorkspacePath = "/",
        dry_run: bool = False,
    ) -> Landed:
        """Reverse one save, or one agent's since some time, and keep all other work."""
        if (commit is None) == (agent is None or since is None):
            raise CairnError(errno.EINVAL, "Say what to undo: give a commit, or an agent and since when.")
        filters: dict[str, Any] = {"agent": agent, "since": since, "until": until} if commit is None else {}
        return await self._applied(
            self.workspace.history.undo(path_in(path), dry_run=dry_run, commit=commit, **filters)
        )

    async def head(self) -> int:
        """The latest commit's number."""
        return await self.workspace.head()

    async def events(self, path: WorkspacePath = "/", *, after: int | None = None) -> Events:
        """Follow the saves at or under a path, from now or from after a commit."""
        return Events(await self.workspace.watch(after), path_in(path))

    async def _applied(self, change: Awaitable[Outcome]) -> Landed:
        with self._changing() as done:
            return Landed.of(await change, done.request)
