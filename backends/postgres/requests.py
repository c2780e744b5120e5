"""What the SQL functions are given: the steps of a commit, rules and lock requests."""

from typing import Literal

from msgspec import Struct

from backends.postgres.records import Extent, LockKind, Outcome

RenameMode = Literal["replace", "keep", "exchange"]

LAST_BYTE = (1 << 63) - 1


class Edit(Struct, omit_defaults=True):
    """Keeps the first `keep` bytes (all, if None), lays the extents over them and makes the file at least
    `size` long. In an append, positions count from the end of the file."""

    keep: int | None
    size: int
    extents: list[Extent]
    append: bool
    # Whether the file now starts as a SQLite database does; None if its start is untouched.
    database: bool | None = None


class Attributes(Struct, omit_defaults=True, kw_only=True):
    """None leaves one as it is. In `xattrs`, None removes that name."""

    mode: int | None = None
    uid: int | None = None
    gid: int | None = None
    atime: int | None = None
    mtime: int | None = None
    xattrs: dict[bytes, bytes | None] | None = None


class Make(Attributes, tag_field="do", tag="make"):
    parent: int
    name: bytes
    rdev: int = 0
    target: bytes | None = None
    edit: Edit | None = None
    # The inode that this lease has just taken from the name, whose document goes on.
    succeeds: int | None = None


class Update(Attributes, tag_field="do", tag="update"):
    inode: int
    edit: Edit | None = None
    expect: int | None = None


class Link(Struct, tag_field="do", tag="link"):
    parent: int
    name: bytes
    inode: int


class Remove(Struct, omit_defaults=True, tag_field="do", tag="remove"):
    parent: int
    name: bytes
    folder: bool
    # Fails as changed if any folder has been moved or removed after this commit.
    paths_as_of: int | None = None


class Rename(Struct, omit_defaults=True, tag_field="do", tag="rename"):
    parent: int
    name: bytes
    new_parent: int
    new_name: bytes
    how: RenameMode
    # The target's `written`, or 0 for no target.
    expect: int | None = None
    succeeds: int | None = None


class StaleSave(Struct, tag_field="do", tag="stale"):
    inode: int
    their_inode: int
    their_version: int
    outcome: Outcome
    reason: str
    submitted: bytes | None


Step = Make | Update | Link | Remove | Rename | StaleSave


def made_by(step: int) -> int:
    """How a later step of a commit names the inode that step number `step` makes."""
    return -step - 1


class Glob(Struct, frozen=True):
    source: bytes
    needle: bytes
    pattern: str
    stems: list[str]


class Rule(Struct, frozen=True):
    access: int
    glob: Glob


class LockRequest(Struct, frozen=True):
    inode: int
    kind: LockKind
    owner: int
    pid: int = 0
    exclusive: bool = True
    first: int = 0
    last: int = LAST_BYTE
