"""What the SQL functions answer. Each is a JSON array, to whose end a later schema may add fields."""

import stat
from datetime import datetime
from typing import Literal
from uuid import UUID

from msgspec import Struct

LockKind = Literal["flock", "range", "open"]
Policy = Literal["merge", "reject", "overwrite"]
Outcome = Literal["merged", "conflict", "overwritten"]


class Record(Struct, array_like=True, frozen=True):
    pass


class Stat(Record, frozen=True, gc=False):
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

    @property
    def stamp(self) -> tuple[int, int]:
        """Equal stamps mean equal bytes."""
        return self.content, self.written

    @property
    def is_folder(self) -> bool:
        return stat.S_ISDIR(self.mode)

    @property
    def is_file(self) -> bool:
        return stat.S_ISREG(self.mode)


class Block(Record, frozen=True):
    id: UUID
    size: int
    checksum: str


class Extent(Record, frozen=True, gc=False):
    """Bytes of a file: `data`, or a part of `block` that begins `skip` bytes in."""

    start: int
    length: int
    data: bytes | None = None
    block: Block | None = None
    skip: int = 0

    @property
    def stop(self) -> int:
        return self.start + self.length


class News(Record, frozen=True):
    head: int
    view: int
    reset: bool
    entries: tuple[tuple[int, bytes, int | None], ...] = ()
    stats: tuple[Stat, ...] = ()
    hidden: tuple[int, ...] = ()
    outdated: frozenset[int] = frozenset()


class Opened(Record, frozen=True):
    stat: Stat
    extents: list[Extent] | None


class Receipt(Record, frozen=True):
    commit: int
    save: int
    first_id: int
    # The `written` of the version that the last update replaced; unknown when the reply is a repeat.
    replaced: int | None


class Installation(Record, frozen=True):
    id: UUID
    schema_version: int
    oldest_client: int
    store: str | None


class Identity(Record, frozen=True):
    lease: int
    workspace_id: int
    workspace: str
    agent_id: int
    agent: str
    channel: str
    epoch: int
    head: int
    view: int
    locks: list[tuple[int, LockKind, int]]


class Token(Record, frozen=True):
    id: str
    created: datetime
    expires: datetime | None


class Agent(Record, frozen=True):
    name: str
    person: bool
    owner: bool
    rules: list[tuple[int, bytes]]
    tokens: list[Token]


class Presence(Record, frozen=True):
    agent: str
    person: bool
    host: str
    since: datetime


class WorkspaceSummary(Record, frozen=True):
    id: int
    name: str
    owner: str
    commits: int
    created: datetime


class Change(Record, frozen=True):
    kind: Literal["create", "write", "append", "set", "remove", "rename"]
    path: bytes
    old_path: bytes | None
    is_folder: bool
    replaced: bool
    quiet: bool
    old_quiet: bool


class Commit(Record, frozen=True):
    number: int
    save: int
    agent: str
    time: datetime
    message: str | None
    changes: list[Change]


class Holder(Record, frozen=True):
    agent: str
    exclusive: bool
    first: int
    last: int
    pid: int


class ListedLock(Record, frozen=True):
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


class Conflict(Record, frozen=True):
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
