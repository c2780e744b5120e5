"""What a client has read, for whoever asks."""

from collections.abc import Awaitable, Callable

from backends.postgres.arguments import Tree
from backends.postgres.replies import Stat

# A tree, a folder's inode and a name.
Place = tuple[Tree, int, bytes]


class ReadSet:
    """All that a client has read. It has no bound, so it keeps nothing until `is_recording` is set."""

    def __init__(self) -> None:
        self.is_recording = False
        # The files that were opened to read and the links that were followed, by inode and commit.
        self.versions: dict[tuple[int, int], Stat] = {}
        # What was read by its path alone: a row, an object, a search's hit or a base's table.
        self.paths: set[tuple[Tree, bytes]] = set()
        # The entries that were listed or looked up, by path. A folder's ends in a slash.
        self.entries: set[bytes] = set()
        # Entries are noted only once this is set. It says which are to seem absent.
        self.is_masked: Callable[[bytes], bool] | None = None
        self._masked: dict[Place, bytes] = {}
        self._made: set[Place] = set()
        # Set by a report that may tell of anything in the view, such as the log.
        self.has_whole_view = False
        # Raises if what has been read must not leave the client's transaction.
        self.guard: Callable[[bytes | None], Awaitable[None]] | None = None

    def note_version(self, stat: Stat) -> None:
        if self.is_recording:
            self.versions[stat.inode, stat.version] = stat

    def note_path(self, tree: Tree, path: bytes) -> None:
        if self.is_recording:
            self.paths.add((tree, path))

    def shows_entry(self, place: Place, path: bytes) -> bool:
        """Notes an entry that was found, unless it is masked or this client has made it."""
        if self.is_masked and place not in self._made:
            if self.is_masked(path):
                self._masked[place] = path
                return False
            self.entries.add(path)
        return True

    def note_making(self, place: Place) -> None:
        """Taking the name of a masked entry shows that it is there."""
        if place in self._masked:
            self.entries.add(self._masked[place])
        elif self.is_masked:
            self._made.add(place)

    async def require_disclosable(self, text: bytes | None = None) -> None:
        """Comes before anything that takes effect outside the client's transaction. `text` is all that it
        would say there, if that is known."""
        if self.guard:
            await self.guard(text)
