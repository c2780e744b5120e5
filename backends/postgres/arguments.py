"""What the SQL functions are given: the ops of a commit, rules and lock requests."""

from typing import Any, Literal, NamedTuple

from msgspec import Struct

from backends.postgres.replies import CommitRange, Extent, Kept, LockKind, Outcome

RenameMode = Literal["replace", "keep", "exchange"]

LAST_BYTE = (1 << 63) - 1


class Tree(NamedTuple):
    """Which tree a call is about. The default is main as it is now, under the caller's own proposals."""

    branch: int = 0
    at: int | None = None
    proposals: bool = True

    def __str__(self) -> str:
        if self.branch:
            return f"branch {self.branch}"
        return f"at {self.at}" if self.at is not None else "" if self.proposals else "main"


LIVE = Tree()
MAIN = Tree(proposals=False)


class Selection(Struct, omit_defaults=True, frozen=True, kw_only=True):
    """The commits after `after` and up to `until` that match all that is given."""

    after: int | None = None
    until: int | None = None
    agent: str | None = None
    run: int | None = None
    # Stands for the whole save that it is a part of.
    commit: int | None = None
    removals: bool = False
    # Those in the range that the rest would leave out.
    inverted: bool = False
    # Branches and proposals too. Only the owner gets them.
    everywhere: bool = False


class Edit(Struct, omit_defaults=True):
    """A change to a file's bytes. It keeps the first `keep` (all, if None), lays the extents over them and
    makes the file at least `size` long. In an append, positions count from the end of the file."""

    keep: int | None
    size: int
    extents: list[Extent]
    append: bool
    # Whether the file now starts as a SQLite database does; None if its start is untouched.
    database: bool | None = None


class Attributes(Struct, omit_defaults=True, kw_only=True):
    """The attributes that an op sets. None leaves one as it is. In `xattrs`, None removes that name."""

    mode: int | None = None
    uid: int | None = None
    gid: int | None = None
    atime: int | None = None
    mtime: int | None = None
    xattrs: dict[bytes, bytes | None] | None = None


class Make(Attributes, tag_field="do", tag="make"):
    """Makes a file, folder, link or special file."""

    parent: int
    name: bytes
    rdev: int = 0
    target: bytes | None = None
    edit: Edit | None = None
    # The inode that this lease has just taken from the name, whose document goes on.
    succeeds: int | None = None
    # The inode and commit of a version whose bytes it takes, and whose document it goes on with if it can.
    like: tuple[int, int] | None = None
    # The name is an editor's scratch, which a base refuses.
    scratch: bool = False
    # For a temporary file: the inode that its process has just read, and so may be about to copy into it.
    copies: int | None = None
    # A hint: this many ops from here on make small files in this folder, and no later op names them.
    alike: int = 0


class Update(Attributes, tag_field="do", tag="update"):
    """Changes an inode's bytes or attributes."""

    inode: int
    edit: Edit | None = None
    expect: int | None = None
    like: tuple[int, int] | None = None
    # An edit with no mode clears the set-user-id and set-group-id bits, but for these.
    spares: int = 0


class Link(Struct, tag_field="do", tag="link"):
    """Gives an inode another name."""

    parent: int
    name: bytes
    inode: int


class Remove(Struct, omit_defaults=True, tag_field="do", tag="remove"):
    """Removes a name."""

    parent: int
    name: bytes
    folder: bool
    # Fails as changed if any folder has been moved or removed after this commit.
    paths_as_of: int | None = None
    # Only if it is this inode, which this lease made and which is still empty.
    unmakes: int | None = None


class Rename(Struct, omit_defaults=True, tag_field="do", tag="rename"):
    """Moves a name, or swaps two."""

    parent: int
    name: bytes
    new_parent: int
    new_name: bytes
    how: RenameMode
    # The target's `written`, or 0 for no target.
    expect: int | None = None
    succeeds: int | None = None
    scratch: bool = False


class StaleSave(Struct, tag_field="do", tag="stale"):
    """Records what became of a stale save. With no outcome, it withdraws the record of an earlier flush."""

    inode: int
    their_inode: int
    their_version: int
    outcome: Outcome | None
    reason: str
    submitted: bytes | None
    # The changes that the save had not seen came after this commit.
    since: int = 0


class Guard(Struct, tag_field="do", tag="guard"):
    """Fails as changed if any of the documents has changed after a commit."""

    since: int
    documents: list[int]


class Merge(Struct, tag_field="do", tag="merge"):
    """The last op of a merge. `writers` has, for each earlier op, whose views it is held to."""

    branch: int
    head: int
    forked_at: int
    transaction: bool
    writers: list[list[int]]


class Approve(Struct, tag_field="do", tag="approve"):
    """The last op of an approval, of some documents or with None of all."""

    request: int
    revision: int
    documents: list[int] | None
    text: str | None
    writers: list[list[int]]


class Reversal(NamedTuple):
    """Some commits whose changes to one document, or to the row at a path, are being taken back."""

    document: int
    # The document that changes for it: the same one, or the file that has taken its place.
    through: int
    path: bytes
    commits: list[CommitRange]
    with_renames: bool = True


class Reverse(Struct, tag_field="do", tag="reverse"):
    """Records what the ops before it have undone."""

    items: list[Reversal]


class DryRun(Struct, omit_defaults=True, tag_field="do", tag="dry_run"):
    """Ends a commit by undoing it."""

    # Whether the rules check its content first.
    checked: bool = False


class Logged(Struct, omit_defaults=True, tag_field="do", tag="record"):
    """Puts a change that is being made to a source in the log."""

    source: int
    path: bytes
    before: bytes | None
    after: bytes | None
    # The file that was written, if it is not the one at `path`.
    through: bytes | None = None
    kind: Literal["append"] | None = None
    # What an undo needs beyond `before`.
    kept: Kept | None = None
    # The number of the pending change that it completes, which has what is kept.
    pending: int = 0
    # The owner of a turn at its path, which ends with it.
    turn: int = 0


class Stage(Struct, tag_field="do", tag="stage"):
    """Keeps a change to a source in a branch or request. With equal sides, it only notes what was read."""

    source: int
    path: bytes
    before: bytes | None
    after: bytes | None


class Manage(Struct, tag_field="do", tag="manage"):
    """Lets the owner's later ops change the inodes that show sources."""

    # Whether the commit is in the name of whoever changed the source from outside.
    from_outside: bool = False


class Attach(Struct, tag_field="do", tag="attach"):
    """Makes an inode show a source."""

    inode: int
    settings: dict[str, Any]
    secret: str | None
    secret_of: int | None

    def __repr__(self) -> str:
        return f"Attach({self.inode})"


class Detach(Struct, tag_field="do", tag="detach"):
    """Makes an inode show its source no longer."""

    inode: int


SourceOp = Logged | Stage | Manage | Attach | Detach
Op = (
    Make | Update | Link | Remove | Rename | StaleSave | Guard | Merge | Approve | Reverse | DryRun | SourceOp
)


def made_by(op: int) -> int:
    """How a later op of a commit names the inode that op number `op` makes."""
    return -op - 1


class Glob(Struct, frozen=True):
    """A view rule's glob, compiled."""

    source: bytes
    needle: bytes
    pattern: str
    stems: list[str]


class Rule(Struct, frozen=True):
    """One rule of a view."""

    access: int
    glob: Glob


class LockRequest(Struct, frozen=True):
    """A lock to take, test or release."""

    inode: int
    kind: LockKind
    owner: int
    pid: int = 0
    exclusive: bool = True
    first: int = 0
    last: int = LAST_BYTE
    # Set for a file in a source.
    path: bytes | None = None


class InUse(NamedTuple):
    """What a heartbeat tells gc to keep."""

    horizon: int | None = None
    # Each open inode, and the oldest of its versions that is in use.
    open_files: tuple[tuple[int, int], ...] = ()
    snapshot: int | None = None
    roll_call: int = 0
    # For triggers: its own last commit, and the inodes whose saves are not over.
    saved: int = 0
    saving: tuple[int, ...] = ()


class Report(NamedTuple):
    """One entry for the audit trail, or a merge base. Without a folder, `name` is a whole path."""

    action: Literal["read", "refused", "base", "source_base", "source_version"]
    seconds_ago: float
    tree: str
    folder: int | None
    name: bytes | None
    document: int | None
    detail: str | None
    # A merge base's inode, version and attention. For a source's base: its place in order, 0 and attention.
    # Then `document` is the source, and `detail` the fingerprints or the version as JSON.
    base: tuple[int, int, int] | None = None
