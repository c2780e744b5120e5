"""The documents that a change set touches, each as it is now and as it is to be."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from backends.postgres.arguments import Reversal
from backends.postgres.replies import SourceChange, Stat, State
from vfs.core.fs.open_trees import OpenTree
from vfs.formats.paths import display_path
from vfs.history.source_changes import Assessment, SourceChanges

ROOT_DOCUMENT = 1

# A folder's document, and a name in it.
Key = tuple[int, bytes]


class MergeConflict(NamedTuple):
    """A path whose change cannot be applied, and why."""

    path: bytes
    reason: str

    def __str__(self) -> str:
        return f"{display_path(self.path)}: {self.reason}"


class MergeConflictError(Exception):
    """One change cannot be applied. Its text is the reason."""


@dataclass(slots=True, eq=False)
class Target:
    """A document in a plan, as it is now and as it is to be."""

    document: int
    # Where it is now, or was last.
    path: bytes
    # None if it does not exist now.
    now: Stat | None
    # Its names now; or, if it does not exist, its last ones.
    keys: list[Key]
    # What it is to be: this version, with its mode and attributes changed to suit, under these names.
    like: Stat
    wanted: list[Key]
    # Bytes to have in place of the version's.
    text: bytes | None = None
    # A folder that goes, unless something is still in it.
    doomed: bool = False
    # The documents of the change set that it serves, and the agents who wrote them.
    origins: set[int] = field(default_factory=set)
    writers: set[int] = field(default_factory=set)

    @classmethod
    def new(cls, document: int, state: State) -> "Target":
        keys = [spot.key for spot in state.spots]
        return cls(document, state.spots[0].path, None, keys, state.stat, list(keys))

    @property
    def present(self) -> list[Key]:
        return self.keys if self.now else []


class Plan:
    """What a change set would do to a tree. Its commit guards all that it has read, so it may be slow."""

    def __init__(self, tree: OpenTree, occupied: Collection[bytes] = ()) -> None:
        self.tree = tree
        # The paths of folders that have turned out to hold what is out of sight.
        self.occupied = occupied
        self.since = tree.metadata.cursor.commit
        self.targets: dict[int, Target] = {}
        self.conflicts: dict[int, MergeConflict] = {}
        # Changes to sources, each from what is there now, and by their paths the agents who wrote them.
        self.outside: list[SourceChange] = []
        self.outside_writers: dict[bytes, tuple[int, ...]] = {}
        # The earlier commits that it takes back.
        self.reversals: list[Reversal] = []
        self._states: dict[int, State | None] = {}

    @property
    def guarded(self) -> list[int]:
        return list(self._states)

    async def add_outside(
        self, changes: list[SourceChange], *, strict: bool = False, for_anyone: bool = False
    ) -> None:
        if changes:
            source_log = SourceChanges.of(self.tree)
            self.take(await source_log.assess(changes, strict=strict, for_anyone=for_anyone))

    def take(self, assessment: Assessment) -> None:
        self.outside, refused = assessment
        # No document has a number this low.
        self.conflicts |= {-(1 << 62) - n: MergeConflict(*item) for n, item in enumerate(refused.items())}

    async def load(self, documents: Iterable[int]) -> None:
        """Fetches these and the folders above them, in few trips."""
        wanted = {document for document in documents if document > 0}
        while wanted := {document for document in wanted if document not in self._states}:
            asked = list(wanted)
            self._states.update(zip(asked, await self.tree.calls.history.states(asked), strict=True))
            wanted = {spot.folder for d in asked if (state := self._states[d]) for spot in state.spots}

    async def target(self, document: int) -> Target | None:
        """None if the tree has never had it, or it is out of sight. Its folders become targets too."""
        if document not in self.targets:
            await self.load([document])
        wanted = [document]
        while wanted:
            state = self._states.get(one := wanted.pop())
            if one in self.targets or state is None or not (state.spots or one == ROOT_DOCUMENT):
                continue
            keys, now = [spot.key for spot in state.spots], state.stat if state.stat.nlink else None
            path = state.spots[0].path if state.spots else b""
            self.targets[one] = Target(one, path, now, keys, state.stat, list(keys) if now else [])
            wanted += [folder for folder, _ in keys]
        return self.targets.get(document)

    async def occupant(self, key: Key) -> Target | None:
        """What has a name now."""
        folder = await self.target(key[0])
        if folder is None or folder.now is None:
            return None
        stat = await self.tree.metadata.child(folder.now.inode, key[1], fresh=False)
        return await self.target(stat.document) if stat else None

    def ancestors(self, key: Key) -> list[Target]:
        """The folders that are to be above a name, innermost first. In a loop, one of them comes twice."""
        found: dict[int, Target] = {}
        while key[0] != ROOT_DOCUMENT:
            folder = self.targets[key[0]]
            if folder.document in found:
                return [*found.values(), folder]
            found[folder.document] = folder
            key = (folder.wanted or folder.keys)[0]
        return list(found.values())

    def wanted_path(self, key: Key) -> bytes:
        names = [(folder.wanted or folder.keys)[0][1] for folder in reversed(self.ancestors(key))]
        return b"".join(b"/" + name for name in (*names, key[1]))

    def present_state(self, target: Target) -> State | None:
        return self._states.get(target.document) if target.now else None
