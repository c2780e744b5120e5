"""What the SQL functions answer. Each is a JSON array, to whose end a later schema may add fields."""

import stat
from datetime import datetime
from typing import Any, Literal
from uuid import UUID

from msgspec import Raw, Struct

LockKind = Literal["flock", "range", "open", "turn"]
Policy = Literal["merge", "reject", "overwrite"]
Outcome = Literal["merged", "conflict", "overwritten"]
Verb = Literal["create", "write", "append", "set", "remove", "rename"]
Decision = Literal["merged", "rejected", "withdrawn"]
# The first and the last.
CommitRange = tuple[int, int]


class Reply(Struct, array_like=True, frozen=True):
    """What a SQL function answers, or a part of that."""


class Stat(Reply, frozen=True, gc=False):
    """One version of an inode."""

    inode: int
    mode: int
    nlink: int = 1
    uid: int = 0
    gid: int = 0
    rdev: int = 0
    size: int = 0
    atime: int = 0
    mtime: int = 0
    ctime: int = 0
    version: int = 0
    content: int = 0
    written: int = 0
    quiet: bool = False
    target: bytes | None = None
    xattrs: dict[bytes, bytes] | None = None
    document: int = 0
    # gc or purge has removed its bytes.
    forgotten: bool = False
    # The id of the source that is shown here.
    source: int | None = None
    # A record or a rule file of up to 1 MiB, from when encodings were guessed.
    is_legacy_text: bool = False

    @property
    def content_version(self) -> tuple[int, int]:
        """Equal values mean equal bytes."""
        return self.content, self.written

    @property
    def is_folder(self) -> bool:
        return stat.S_ISDIR(self.mode)

    @property
    def is_file(self) -> bool:
        return stat.S_ISREG(self.mode)


class Block(Reply, frozen=True):
    """An object in the store, which holds bytes of files."""

    id: UUID
    size: int
    checksum: str


class Extent(Reply, frozen=True, gc=False):
    """Bytes of a file: `data`, or a part of `block` that begins `skip` bytes in."""

    start: int
    length: int
    data: bytes | None = None
    block: Block | None = None
    skip: int = 0

    @property
    def stop(self) -> int:
        return self.start + self.length


class EncodingSetting(Reply, frozen=True):
    """The workspace's encoding, if it has one."""

    name: str | None = None


class Invalidations(Reply, frozen=True):
    """What has changed in the caller's view since its cursor. With `reset`, all that it caches is void."""

    head: int
    view: int
    reset: bool
    entries: tuple[tuple[int, bytes, int | None], ...] = ()
    stats: tuple[Stat, ...] = ()
    hidden: tuple[int, ...] = ()
    outdated: frozenset[int] = frozenset()
    # It comes with a reset.
    encoding: EncodingSetting | None = None


class PastSave(Reply, frozen=True):
    """One save in a file's history."""

    version: Stat
    # This run, an earlier or a concurrent run of the same agent, or another agent.
    author: Literal["run", "earlier", "concurrent", "other"]
    is_append: bool


class StoredBase(Reply, frozen=True):
    """A version that the agent opened or wrote, in any run."""

    version: Stat
    attention: int
    is_written: bool
    # What it had written, if the version is a merge of that.
    submitted: bytes | None


class SaveContext(Reply, frozen=True):
    """What a save needs to know when its client cannot be sure that it is current."""

    path: bytes
    policy: Policy
    is_quiet: bool
    # The latest, newest first, and whether they go back to the file's making.
    saves: list[PastSave]
    is_whole_history: bool
    bases: list[StoredBase]
    # The bytes of the small versions that are likeliest to be compared.
    texts: list[tuple[Stat, list[Extent]]]


class QuotaRoom(Reply, frozen=True):
    """What an agent's quota allows a file that it has open to write."""

    # The bytes that it may add.
    left: int
    # Its own bytes in that file, which it may replace.
    charged: int


class Opened(Reply, frozen=True):
    """The reply to an open."""

    stat: Stat
    extents: list[Extent] | None
    save_context: SaveContext | None = None
    # See `api.rules.write_constraints_in`.
    write_constraints: Raw = Raw()
    quota_room: QuotaRoom | None = None


class Listed(Reply, frozen=True, gc=False):
    """One entry of a folder, with its extents if they were prefetched."""

    name: bytes
    stat: Stat
    extents: list[Extent] | None


class Receipt(Reply, frozen=True):
    """The reply to a commit."""

    commit: int
    save: int
    first_id: int
    # The `written` of the version that the last update replaced, and the content that it left. Both are
    # unknown when the reply is a repeat.
    replaced: int | None
    content: int | None
    # The digest of the constraints that one of its folders is under.
    constraints: str | None = None
    # The request that holds it, if it was only proposed.
    request: int | None = None
    # For a commit that only made a file. See `api.rules.write_constraints_in`.
    write_constraints: Raw = Raw()
    quota_room: QuotaRoom | None = None
    # Whether a function has put other bytes in the place of those that were sent.
    is_rewritten: bool = False


class Installation(Reply, frozen=True):
    """What the database says of the schema and the store."""

    id: UUID
    schema_version: int
    oldest_client: int
    store: str | None


class Quota(Reply, frozen=True):
    """An agent's limits, where None is no limit; or its usage, where None is not counted."""

    size: int | None = None
    files: int | None = None


class Identity(Reply, frozen=True):
    """Who a lease acts as, and the state that it starts from."""

    lease: int
    workspace_id: int
    workspace: str
    agent_id: int
    agent: str
    channel: str
    epoch: int
    head: int
    view: int
    # Inode, kind, owner and branch.
    locks: list[tuple[int, LockKind, int, int]]
    roll_call: int
    quota: Quota
    encoding: EncodingSetting


class Pulse(Reply, frozen=True):
    """The reply to a heartbeat."""

    head: int
    view: int
    epoch: int
    roll_call: int
    last_granted: datetime | None
    is_waiting: bool


class LiveLease(Reply, frozen=True):
    """A client that is connected now."""

    workspace: str
    id: int
    agent: str
    host: str
    pid: int | None
    mount: str | None
    version: str | None
    schema_version: int | None
    since: datetime


class Token(Reply, frozen=True):
    """An agent's token, without its secret."""

    id: str
    created: datetime
    expires: datetime | None


class Agent(Reply, frozen=True):
    """An agent or a person, with its view and its tokens."""

    name: str
    person: bool
    owner: bool
    rules: list[tuple[int, bytes]]
    tokens: list[Token]
    paused: bool
    claims: dict[str, str]
    # As they were given, with groups by name.
    given: list[tuple[int, bytes]]
    # For each of `rules`, the group that it is from.
    origins: list[str | None]
    quota: Quota


class MovedHide(Reply, frozen=True):
    """A hide rule that a move added to an agent's own rules, or to a group's."""

    agent: str | None
    group: str | None
    glob: bytes
    commit: int
    # The glob of the rule that named the old path.
    followed: bytes
    # Whether the view already had this rule, where a later one overruled it.
    was_overruled: bool


class Presence(Reply, frozen=True):
    """An agent that is connected now."""

    agent: str
    person: bool
    host: str
    since: datetime


class WorkspaceSummary(Reply, frozen=True):
    """One workspace in a listing."""

    id: int
    name: str
    owner: str
    commits: int
    created: datetime


class Change(Reply, frozen=True):
    """What a commit did to one path."""

    kind: Verb
    path: bytes
    old_path: bytes | None
    is_folder: bool
    replaced: bool
    quiet: bool
    old_quiet: bool
    undone_by: int | None = None


class Commit(Reply, frozen=True):
    """One commit in the log."""

    number: int
    save: int
    agent: str
    time: datetime
    message: str | None
    changes: list[Change]
    run: int
    landed_by: str | None
    request: int | None
    # Where it was made, if not on main.
    draft: str | None


class Holder(Reply, frozen=True):
    """Who holds the lock that stands in the way."""

    agent: str
    exclusive: bool
    first: int
    last: int
    pid: int


class ListedLock(Reply, frozen=True):
    """A lock that is held or waited for."""

    path: bytes
    kind: LockKind | Literal["path"]
    agent: str
    exclusive: bool
    waiting: bool
    first: int | None
    last: int | None
    since: datetime
    until: datetime | None
    host: str | None
    pid: int | None


class Overwritten(Reply, frozen=True):
    """A version that a stale save found: when, who saved, and who had written what it had not seen."""

    version: Stat
    time: datetime
    agent: str
    other_agents: list[str]
    reason: str


class Conflict(Reply, frozen=True):
    """A stale save; or all those on one file while they are open, described by the latest."""

    id: int
    commit: int
    path: bytes
    outcome: Outcome
    reason: str
    resolved: bool
    time: datetime
    agent: str
    other_agent: str
    landed: Stat
    theirs: Stat
    submitted: bytes | None
    # Newest first, so the first is `theirs`.
    overwritten: list[Overwritten]
    # Whether the file got a merge of the two sides, and not `ours` as it was.
    is_merged: bool
    resolved_by: str | None


class NamedPath(Reply, frozen=True):
    """One name of a document: the document of its folder, and the path that this came to then."""

    folder: int
    path: bytes

    @property
    def key(self) -> tuple[int, bytes]:
        """It stays the same when a folder above is moved."""
        return self.folder, self.path.rpartition(b"/")[2]


class State(Reply, frozen=True):
    """A document at one commit: its version and its names."""

    stat: Stat
    spots: list[NamedPath]
    # A source's row has no version, and its bytes come along.
    text: bytes | None = None


class Difference(Reply, frozen=True):
    """A document before and after. A side is None where it does not exist, or is out of sight."""

    document: int
    before: State | None
    after: State | None
    writers: tuple[int, ...] = ()
    # Whether any of it is out of sight.
    hidden: bool = False
    outcome: Decision | None = None
    # For a change to a source, its id and the agent who made the change.
    outside: tuple[int, str] | None = None
    # Whether it is another agent's row under row security, which only the source can clear for the caller.
    is_guarded: bool = False


class Revision(Reply, frozen=True):
    """What an unbroken run of commits, from `commit` to `last`, did to one document."""

    commit: int
    before: State | None
    after: State | None
    hidden: bool
    last: int


class PastReversal(Reply, frozen=True):
    """An undo or a restore, and the commits whose changes to one document it took back."""

    commit: int
    # Whether it did nothing else to that document.
    exact: bool
    commits: list[CommitRange]


class Revised(Reply, frozen=True):
    """What the selected commits did to one document."""

    document: int
    revisions: list[Revision]
    # Since this commit, bytes have only been added to its end.
    rewritten: int | None
    # Whether a change to it was merged from several agents' work, of whom not all are selected.
    shared: bool
    # Newest first.
    reversals: list[PastReversal]


class Moment(Reply, frozen=True):
    """One commit in a file's history, and the version that it left."""

    commit: int
    agent: str
    time: datetime
    kind: Verb
    stat: Stat
    save: int


class Tag(Reply, frozen=True):
    """A name for a commit."""

    name: str
    commit: int
    agent: str
    created: datetime


class Branch(Reply, frozen=True):
    """A branch, and the commit at which it forked."""

    id: int
    name: str
    agent: str
    forked_at: int
    head: int
    created: datetime
    refusal: str | None


class RemovedBranch(Reply, frozen=True):
    """A removed branch or failed transaction whose unmerged work is kept."""

    id: int
    # NAME@ID
    reference: str
    agent: str
    writers: list[str]
    removed: datetime
    # The command line that restores it.
    command: str


class Note(Reply, frozen=True):
    """One entry in a change request's discussion, such as a comment or a decision."""

    agent: str
    time: datetime
    kind: str
    revision: int
    text: str | None
    commit: int | None


class Question(Reply, frozen=True):
    """The parts of a workflow's question. A request's `message` has the last two."""

    run: int
    origin: str | None
    text: str


class Request(Reply, frozen=True):
    """A change request, or a workflow's question."""

    id: int
    agent: str
    state: Literal["open", "changes requested"] | Decision
    revision: int
    message: str | None
    created: datetime
    submitted: bool
    branch: str | None
    run: int
    # The latest revision that the caller has been shown.
    shown: int | None
    changes: list[Difference]
    notes: list[Note]
    # Set for a workflow's question, which has no changes.
    approver: str | None = None
    # Set if it was made of a branch or a transaction.
    forked_at: int | None = None
    # The files that an open question is about, as they are.
    about: list[State] = []
    author_may_decide: bool = False
    question: Question | None = None


class AuditEntry(Reply, frozen=True):
    """One entry of the audit trail."""

    time: datetime
    id: int
    agent: str
    run: int | None
    action: str
    path: bytes | None
    detail: str | None


class Source(Reply, frozen=True):
    """A source as the core stores it."""

    id: int
    path: bytes
    # The core does not look into these two.
    settings: dict[str, Any]
    secret: str | None
    refreshed: datetime | None
    problem: str | None

    def __repr__(self) -> str:
        return f"Source({self.path!r})"


class SourceVersion(Struct, frozen=True, omit_defaults=True):
    """One version of a row, an object or a table that an agent has read or written."""

    tag: str
    # Of its columns, words or cells. None if it was too large, or has been purged.
    hashes: bytes | None = None
    # Whether it is only some of a table's rows, or of a row's columns.
    is_partial: bool = False
    # Whether it was more than glanced at, and whether this run has surely shown it whole.
    is_read: bool = False
    is_seen: bool = False
    is_written: bool = False
    # For a write: the tags of earlier versions, or a row's columns, whose older values count no more.
    settles: tuple[str, ...] = ()
    # For a write to a table: the cells that it set.
    changes: bytes | None = None
    # For a base: a commit from no later than when it was had.
    commit: int = 0
    # Whether it was read into a file, and so is kept for longer.
    is_copied: bool = False
    # Whether it may hold changes that only wait, and so is none of other agents' business.
    is_staged: bool = False
    # For CSV that has a row of NULLs: a hash of its header.
    null_row: str = ""


class StoredSourceBase(Reply, frozen=True):
    """What Postgres has of an agent's dealings with a source's row or object."""

    # The fingerprints of what it last read or wrote, and of what it passed in a walk.
    known: dict[str, str]
    walked: dict[str, str]
    # Whether the log has another agent's write in it.
    is_foreign: bool = False
    # If it is all this agent's work, the log's text for its last write.
    own_write: bytes | None = None
    versions: tuple[SourceVersion, ...] = ()


class Kept(Reply, frozen=True):
    """Content that is kept with a change to a source: the blocks, and then the tail."""

    blocks: list[Block]
    tail: bytes


class SourceChange(Reply, frozen=True):
    """A row or object of a source.

    A side is None if it does not exist, and empty if it has been forgotten.
    """

    source: int
    path: bytes
    before: bytes | None
    after: bytes | None
    agent: str = ""
    # For one on record: its commit, and whether an undo must pass it over, as when it is already undone.
    commit: int = 0
    spent: bool = False
    # The number of the content that is kept with it, or 0.
    kept: int = 0
    # Whether it also changes columns that the view hides, and that have been taken out. For one that
    # an undo plans: whether it leaves some of its rows as they are.
    is_partial: bool = False
