"""The interface that stored files, private files and the control folder share.

The defaults are those of a read-only node, so each kind overrides only what it can do.
"""

import errno
import itertools
import os
from collections.abc import Callable
from typing import NamedTuple, Protocol

import trio

from backends import CairnError
from backends.postgres.arguments import Attributes, LockRequest, RenameMode
from backends.postgres.replies import Holder, Stat

# Far above any number that the database hands out.
FIRST_VIRTUAL_INODE = 1 << 56
_virtual_inodes = itertools.count(FIRST_VIRTUAL_INODE)


def virtual_inode() -> int:
    return next(_virtual_inodes)


def is_writing(flags: int) -> bool:
    return flags & os.O_ACCMODE != os.O_RDONLY or bool(flags & os.O_TRUNC)


class Caller(NamedTuple):
    """The process behind a request."""

    pid: int
    uid: int
    gid: int
    # Raises if the path by which it came has changed. For a caller that resolves paths from a cache.
    recheck_path: Callable[[], object] | None = None
    # Only a program on a mount makes temporary files. Any other client means each write as a save.
    is_on_mount: bool = True
    # For a client without a mount: whether what it reads is shown to no agent.
    is_glance: bool = False

    @classmethod
    def myself(cls) -> "Caller":
        return cls(os.getpid(), os.getuid(), os.getgid(), is_on_mount=False)


class Page(NamedTuple):
    """One page of a folder's names."""

    names: list[bytes]
    # What to pass to `Node.names` for the next page; None after the last.
    after: bytes | None = None


class Observer(Protocol):
    """A front end's cache, which is told what has changed. Its methods must not block."""

    def entry_changed(self, folder: int, name: bytes, inode: int | None) -> None: ...

    def attributes_changed(self, inode: int) -> None: ...

    def content_changed(self, inode: int) -> None: ...

    def everything_changed(self) -> None: ...


class Handle:
    """An open file."""

    # The bytes at open. Equal values mean equal bytes; with None, nothing cached before may be used.
    content_version: tuple[int, int] | None = None
    # Whether every read and write must come here as the program made it.
    direct = False
    # Whether a read may wait for as long as there is nothing to say.
    streaming = False
    # Whether a write is a command, which may change any name.
    commands = False
    # Whether `flush` may have more to do than to free range locks.
    flushes = True
    # What its last save has to tell its writer, such as the counts of a load.
    summary: str | None = None
    # The file's number as a mount's programs know it, or 0 without a mount.
    kernel_inode = 0

    def cached_bytes(self) -> bytes | None:
        """All the bytes that `content_version` stands for, if they are few and in memory."""
        return None

    async def read(self, offset: int, size: int) -> bytes | bytearray | memoryview:
        raise CairnError(errno.EBADF, "The file is not open for reading.")

    async def write(self, offset: int, data: bytes) -> None:
        raise CairnError(errno.EBADF, "The file is not open for writing.")

    def note_seen(self) -> None:
        """A client without a mount has given its agent all that it read."""

    def note_closer(self, pid: int) -> None:
        """Notes which process is closing the descriptor. Called just before `flush`."""

    async def flush(self, lock_owner: int = 0) -> None:
        """A descriptor was closed, which need not be the last."""

    async def sync(self) -> None:
        await self.flush()

    async def aclose(self) -> None:
        """The last descriptor was closed."""

    async def lock(self, request: LockRequest, give_up: trio.Event | None) -> None:
        """Waits until `give_up` is set, or without one not at all."""
        raise CairnError(errno.ENOLCK, "Only files in the workspace can be locked.")

    async def unlock(self, request: LockRequest) -> None:
        pass

    async def test_lock(self, request: LockRequest) -> Holder | None:
        return None


class Node:
    """A file, folder or link of any kind, as a front end sees it. The defaults are read-only."""

    inode: int
    # Whether observers hear of every change to it. If not, nothing about it may be cached.
    observed = False
    # For how long its name and attributes may be cached all the same.
    steady_seconds = 0.0
    # Whether its bytes are made as it is read. Then `stat` gives no true size or mtime, and a snapshot does.
    is_generated = False

    async def is_unwritten_since(self, commit: int) -> bool:
        """Whether no later commit can have changed a generated file, as far as is known."""
        return False

    async def outside_mark(self) -> str | None:
        """For a generated file: what changes whenever its source's data does. None if nothing tells."""
        return None

    def read_only(self) -> CairnError:
        return CairnError(errno.EACCES, "This file or folder is read-only. Write somewhere else.")

    def unreachable(self) -> CairnError:
        """Why a file of another tree cannot be renamed into this folder."""
        return self.read_only()

    def address_of(self, name: bytes) -> tuple[int, bytes] | None:
        """A stored folder and the path from there to a name in this one, if hide rules follow moves to it."""
        return None

    async def stat(self) -> Stat:
        raise NotImplementedError

    async def lookup(self, name: bytes, *, listed: bool = False) -> "Node | None":
        """With `listed`, the name has just come from `names`, and need not be asked for again."""
        raise CairnError(errno.ENOTDIR, "That is not a folder.")

    async def names(self, after: bytes = b"") -> Page:
        raise CairnError(errno.ENOTDIR, "That is not a folder.")

    def with_options(self, options: bytes) -> "Node | None":
        """What its name opens with a `?` and these after it."""
        return None

    async def hosts_scratch(self, name: bytes, targets: list[bytes]) -> bool:
        """Whether a name that this folder has refused may be a private file instead.

        `targets` are the files that it may be saved onto, from `scratch_targets`.
        """
        return False

    async def readlink(self) -> bytes:
        raise CairnError(errno.EINVAL, "That is not a symbolic link.")

    async def prepare_open(self, flags: int) -> None:
        """Catches up and checks access, but changes nothing, so that the caller may still think again."""

    async def open(self, flags: int, caller: Caller) -> Handle:
        """`prepare_open` comes first."""
        raise CairnError(errno.EISDIR, "That is a folder.")

    async def peek(self) -> bytes | None:
        """All of a source's row or object, with no trace: it moves no base, and is in no audit trail."""
        return None

    async def peek_part(self, start: int, stop: int) -> bytes:
        """As `peek`, for part of a file that holds the bytes that it was given, as a bucket's object does."""
        return b""

    async def set_attributes(self, attributes: Attributes, caller: Caller) -> None:
        raise self.read_only()

    async def truncate(self, size: int, caller: Caller, handle: Handle | None) -> None:
        raise self.read_only()

    async def create(self, name: bytes, mode: int, flags: int, caller: Caller) -> "tuple[Node, Handle]":
        raise self.read_only()

    async def make(
        self, name: bytes, mode: int, caller: Caller, *, rdev: int = 0, target: bytes | None = None
    ) -> "Node":
        raise self.read_only()

    async def link(self, name: bytes, node: "Node", caller: Caller) -> "Node":
        raise self.read_only()

    async def remove(self, name: bytes, caller: Caller, *, folder: bool) -> None:
        raise self.read_only()

    async def rename(
        self, name: bytes, new_parent: "Node", new_name: bytes, how: RenameMode, caller: Caller
    ) -> None:
        raise self.read_only()
