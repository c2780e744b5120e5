"""All that a client has read, which decides who may see the result of a workflow's step."""

from collections.abc import Awaitable, Callable

from backends.postgres.records import Stat
from backends.postgres.requests import Tree


class ReadSet:
    """It has no bound, so it keeps nothing until `is_recording` is set."""

    def __init__(self) -> None:
        self.is_recording = False
        # The files that were opened to read and the links that were followed, by inode and commit.
        self.versions: dict[tuple[int, int], Stat] = {}
        # What was read by its path alone: a row, an object, a search's hit or a base's table.
        self.paths: set[tuple[Tree, bytes]] = set()
        # The stored folders that were listed, by inode.
        self.listings: set[tuple[Tree, int]] = set()
        # Set by a report that may tell of anything in the view, such as the log.
        self.has_whole_view = False
        # Raises if what has been read must not leave the client's transaction.
        self.guard: Callable[[], Awaitable[None]] | None = None

    def note_version(self, stat: Stat) -> None:
        if self.is_recording:
            self.versions[stat.inode, stat.version] = stat

    def note_path(self, tree: Tree, path: bytes) -> None:
        if self.is_recording:
            self.paths.add((tree, path))

    def note_listing(self, tree: Tree, folder: int) -> None:
        if self.is_recording:
            self.listings.add((tree, folder))

    async def require_disclosable(self) -> None:
        """Comes before anything that takes effect outside the client's transaction."""
        if self.guard:
            await self.guard()
