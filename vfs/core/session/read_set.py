"""What a client has read: since its last commit, for provenance, and in all, for whoever asks."""

from collections.abc import Awaitable, Callable

from backends.postgres.api.rules import Read
from backends.postgres.arguments import Tree
from backends.postgres.replies import Stat
from vfs.core.lru import LruDict

# `core/commit.sql` keeps no more either.
MAX_READS = 500


class ReadSet:
    """All that a client has read. It has no bound, so it keeps nothing until `is_recording` is set."""

    def __init__(self) -> None:
        self.is_recording = False
        # The files that were opened to read and the links that were followed, by inode and commit.
        self.versions: dict[tuple[int, int], Stat] = {}
        # What was read by its path alone: a row, an object, a search's hit or a base's table.
        self.paths: set[tuple[Tree, bytes]] = set()
        # The names that were listed in each stored folder, by its inode.
        self.listings: dict[tuple[Tree, int], set[bytes]] = {}
        # The inodes of the files that were found by name in each.
        self.lookups: dict[tuple[Tree, int], set[int]] = {}
        # Set by a report that may tell of anything in the view, such as the log.
        self.has_whole_view = False
        # Raises if what has been read must not leave the client's transaction.
        self.guard: Callable[[bytes | None], Awaitable[None]] | None = None

    @property
    def listed_names(self) -> set[bytes]:
        return set[bytes]().union(*self.listings.values())

    def note_version(self, stat: Stat) -> None:
        if self.is_recording:
            self.versions[stat.inode, stat.version] = stat

    def note_path(self, tree: Tree, path: bytes) -> None:
        if self.is_recording:
            self.paths.add((tree, path))

    def note_listing(self, tree: Tree, folder: int, names: list[bytes]) -> None:
        if self.is_recording:
            self.listings.setdefault((tree, folder), set()).update(names)

    def note_lookup(self, tree: Tree, folder: int, found: Stat) -> None:
        if self.is_recording and not found.is_folder:
            self.lookups.setdefault((tree, folder), set()).add(found.inode)

    async def require_disclosable(self, text: bytes | None = None) -> None:
        """Comes before anything that takes effect outside the client's transaction. `text` is all that it
        would say there, if that is known."""
        if self.guard:
            await self.guard(text)


class RecentReads:
    """What a client has read since its last commit, which the next one stores as its provenance."""

    def __init__(self) -> None:
        self._waiting: LruDict[int | bytes, int] = LruDict(MAX_READS)

    def note(self, version: Stat) -> None:
        self._waiting[version.inode] = version.version

    def note_path(self, path: bytes, commit: int) -> None:
        self._waiting[path] = commit

    def waiting(self) -> list[Read]:
        return list(self._waiting.items())

    def sent(self, reads: list[Read]) -> None:
        for what, commit in reads:
            if self._waiting.get(what) == commit:
                del self._waiting[what]
