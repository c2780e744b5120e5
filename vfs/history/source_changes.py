"""Sources as history knows them: which ones a view shows, and the changes to them that are on record."""

import errno
from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import AbstractAsyncContextManager
from datetime import UTC, datetime
from typing import NamedTuple, Self

from backends import CairnError
from backends.postgres.api.history import HistoryCalls
from backends.postgres.api.sources import SourceCalls
from backends.postgres.arguments import Logged, Selection
from backends.postgres.replies import Difference, Source, SourceChange
from vfs.core.access.view import View
from vfs.core.fs.open_trees import OpenTree
from vfs.history.row_masks import change_in, masked, showing


class RestorePoint(NamedTuple):
    """What a restore goes back to, for a source whose own clock says when an object was written."""

    path: bytes
    commit: int
    # What the user named in place of the commit, if so.
    time: datetime | None
    history: HistoryCalls

    async def is_before(self, nanoseconds: int) -> bool:
        moment = datetime.fromtimestamp(nanoseconds / 1e9, UTC)
        if self.time:
            return self.time.timestamp() < moment.timestamp()
        return await self.history.commit_at(moment, None) >= self.commit


class Assessment(NamedTuple):
    """What applying some changes to sources would do."""

    # One for each path that would change, from what it is now.
    changes: list[SourceChange]
    # Why each of the others cannot be.
    refused: dict[bytes, str]


class SourceChanges(ABC):
    """One tree's sources, and their changes. The abstract methods reach the systems behind them."""

    def __init__(self, opened: OpenTree) -> None:
        self.agent, self.tree = opened.agent, opened.tree
        self._metadata, self._calls = opened.metadata, opened.calls
        self.calls = SourceCalls(opened.calls)
        # These four are as of the view with that number. A change to any of them raises it.
        self._known_for = -1
        self.view = View([])
        self.is_owner = False
        self.sources: dict[int, Source] = {}
        self._claims: dict[str, dict[str, str]] = {}

    @classmethod
    def of(cls, opened: OpenTree) -> Self:
        if not isinstance(attached := opened.namespace.attached, cls):
            raise CairnError(errno.ENOSYS, "This client cannot reach sources. Use mountctl or a mount.")
        return attached

    async def refresh(self, *, fresh: bool = True) -> None:
        if fresh:
            await self._metadata.catch_up(lagging=True)
        while self._known_for != (number := self._metadata.cursor.view):
            me = next(
                agent for agent in await self._calls.agents(for_sources=True) if agent.name == self.agent
            )
            sources = await self.calls.all()
            self.view, self.is_owner, self._claims = View(me.rules), me.owner, {me.name: me.claims}
            self.sources, self._known_for = {source.id: source for source in sources}, number

    async def changes(self, selection: Selection, path: bytes) -> list[SourceChange]:
        """Those on record under a path, oldest first, without the rows and columns that the view hides."""
        found = await self.calls.changes(selection, path)
        if found:
            await self.refresh()
        return [shown for change in found if (shown := masked(self.view, change))]

    async def changes_to_reverse(self, selection: Selection, path: bytes) -> list[SourceChange]:
        """Like `changes`, once what interrupted writers have left is on record too."""
        await self.settle_selected(path, selection)
        return await self.changes(selection, path)

    async def visible(
        self, differences: Sequence[Difference], *, ask_sources: bool = True
    ) -> list[Difference]:
        """A branch's or a request's differences, one for one, as the view and row security show them.

        Postgres applies neither to rows, so whatever is shown must pass here. Without `ask_sources`, each row
        that needs its source's word is hidden.
        """
        changes = [change_in(difference) for difference in differences]
        if not any(changes):
            return list(differences)
        await self.refresh()
        pairs = list(zip(differences, changes, strict=True))
        guarded = {change for difference, change in pairs if change and difference.is_guarded}
        if guarded and ask_sources:
            guarded -= await self.readable(list(guarded))
        return [
            showing(difference, None if change in guarded else masked(self.view, change))
            if change
            else difference
            for difference, change in pairs
        ]

    @abstractmethod
    async def assess(self, changes: Sequence[SourceChange], *, strict: bool, for_anyone: bool) -> Assessment:
        """Changes nothing.

        With `strict`, any change to a row since refuses it, and not just one to its columns.
        With `for_anyone`, it gives only the refusals that would hold whoever applied the changes.
        """

    @abstractmethod
    async def assess_restore(self, changes: Sequence[SourceChange], point: RestorePoint) -> Assessment:
        """Like `assess`, for objects, but whatever has happened since gives way, unless no copy was kept."""

    @abstractmethod
    def objects_in(self, source: Source) -> bytes | None:
        """The folder of a source under which its objects are. None if it has only rows."""

    @abstractmethod
    async def settle_selected(self, path: bytes, selection: Selection) -> None:
        """Logs what the selected agent or run changed under a path, and was kept from logging itself."""

    @abstractmethod
    async def readable(self, changes: Sequence[SourceChange]) -> set[SourceChange]:
        """Those of other agents' staged changes that row security lets this agent read."""

    @abstractmethod
    def applying(self, changes: Sequence[SourceChange]) -> AbstractAsyncContextManager[list[list[Logged]]]:
        """Gives each change's entries for the log. They take effect when it is left without an error."""
