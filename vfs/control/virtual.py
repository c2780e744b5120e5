"""The kinds of node that the control folder is made of."""

import errno
import os
import stat as modes
import time
from collections.abc import Awaitable, Callable, Mapping, Set
from weakref import WeakValueDictionary

from backends import CairnError
from backends.postgres.replies import Stat
from vfs.core.nodes import Caller, Handle, Node, Page, is_writing, virtual_inode
from vfs.workspace import Workspace

Chunks = Callable[[], Awaitable[bytes]]


class VirtualNode(Node):
    mode = modes.S_IFREG | 0o444

    def __init__(self) -> None:
        self.inode = virtual_inode()
        self._made = time.time_ns()

    def read_only(self) -> CairnError:
        return CairnError(
            errno.EACCES,
            "WORKSPACE.md and .vfs are read-only, but for ctl and branches. Write somewhere else.",
        )

    async def size(self) -> int:
        return 0

    async def mtime(self) -> int:
        return self._made

    async def stat(self) -> Stat:
        made, size = await self.mtime(), await self.size()
        return Stat(self.inode, self.mode, 1, os.getuid(), os.getgid(), 0, size, made, made, made)

    async def prepare_open(self, flags: int) -> None:
        if is_writing(flags):
            raise self.read_only()


class TextHandle(Handle):
    """Serves a text, or what makes one at the first read."""

    direct = True

    def __init__(self, text: bytes | Chunks) -> None:
        self._text = text

    async def read(self, offset: int, size: int) -> bytes:
        if callable(self._text):
            self._text = await self._text()
        return self._text[offset : offset + size]


class TextFile(VirtualNode):
    """A read-only report, which is made anew for each reader."""

    is_generated = True

    def __init__(self, render: Chunks) -> None:
        super().__init__()
        self.render = render

    async def open(self, flags: int, caller: Caller) -> Handle:
        return TextHandle(self.render)


class AnswerFile(TextFile):
    """The result of a search or a question. It may be paid for, so only an open asks for it, never a stat.

    Like a file in /proc, it shows a size of 0.
    """

    is_generated = False

    async def open(self, flags: int, caller: Caller) -> Handle:
        return TextHandle(await self.render())


class _StreamHandle(Handle):
    direct = streaming = True

    def __init__(self, chunks: Chunks) -> None:
        self._chunks = chunks
        self._unread = b""

    async def read(self, offset: int, size: int) -> bytes:
        if not self._unread:
            self._unread = await self._chunks()
        data, self._unread = self._unread[:size], self._unread[size:]
        return data


class StreamFile(VirtualNode):
    """A file that never ends. A read waits until there is something to say."""

    def __init__(self, start: Callable[[], Awaitable[Chunks]]) -> None:
        super().__init__()
        self._start = start

    async def open(self, flags: int, caller: Caller) -> Handle:
        return _StreamHandle(await self._start())


class VirtualFolder(VirtualNode):
    """A subclass says what its names are, and makes the node for each."""

    mode = modes.S_IFDIR | 0o555

    def __init__(self) -> None:
        super().__init__()
        # A name keeps its inode for as long as anything holds its node.
        self._children: WeakValueDictionary[tuple[bytes, type], Node] = WeakValueDictionary()

    async def listed(self) -> list[bytes]:
        return []

    async def child(self, name: bytes) -> Node | None:
        raise NotImplementedError

    async def names(self, after: bytes = b"") -> Page:
        return Page(await self.listed())

    async def lookup(self, name: bytes, *, listed: bool = False) -> Node | None:
        node = await self.child(name)
        return node and self._children.setdefault((name, type(node)), node)


class WorkspaceFolder(VirtualFolder):
    """Shows something of a workspace. One that mirrors a stored folder has that folder's `path`."""

    def __init__(self, workspace: Workspace, path: bytes = b"") -> None:
        super().__init__()
        self._workspace, self._path = workspace, path


class FixedFolder(VirtualFolder):
    """Each maker is given what follows a `?` in the name. Those names, and the `unlisted`, only open."""

    def __init__(self, makers: Mapping[bytes, Callable[[bytes], Node]], unlisted: Set[bytes]) -> None:
        super().__init__()
        self._makers = makers
        self._unlisted = unlisted

    async def listed(self) -> list[bytes]:
        return sorted(self._makers.keys() - self._unlisted)

    async def child(self, name: bytes) -> Node | None:
        title, _, options = name.partition(b"?")
        return self._makers[title](options) if title in self._makers else None
