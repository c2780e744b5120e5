"""The namespace by whole paths, for front ends that have no kernel to walk them."""

import errno
import os
import re
import stat as modes
from collections.abc import AsyncIterable, AsyncIterator
from contextlib import asynccontextmanager, suppress
from functools import partial
from typing import NamedTuple

import trio

from backends import CairnError, suppress_errno
from backends.postgres.arguments import Attributes, Guard, Remove, Tree
from backends.postgres.replies import Stat
from vfs.core.commit.save_groups import OpenSave
from vfs.core.content.blocks import BLOCK_SIZE
from vfs.core.content.write_buffer import check_size
from vfs.core.fs.open_trees import OpenTree, Trees
from vfs.core.fs.path_reader import PathReader, closed_surely, node_reader, stored_reader
from vfs.core.fs.stored_node import StoredNode
from vfs.core.local.private_files import PrivateFile
from vfs.core.lru import LruDict
from vfs.core.nodes import Caller, Node
from vfs.core.programs import Attention
from vfs.core.write.put import Condition, Put, PutRequest, Putter, version_of
from vfs.formats.paths import MAX_NAME_LENGTH, MAX_PATH_LENGTH, display_path, normal_path

_MAX_LINKS = 40
_MAX_WALKED = 100_000
_WALK_TRIES = 3
_VERSION = re.compile(r"([0-9]{1,18})-([0-9]{1,18})")
_ALWAYS = Condition()


class Found(NamedTuple):
    """A node that a path has led to."""

    # With no symbolic link above it.
    path: bytes
    node: Node
    stat: Stat

    @property
    def is_stored(self) -> bool:
        return isinstance(self.node, StoredNode)


class Bookmark(NamedTuple):
    """Where a listing goes on."""

    page: bytes = b""
    name: bytes = b""


class _Walk(NamedTuple):
    # The last node that is there, and the names beneath it that are not.
    reached: Found
    missing: list[bytes]

    @property
    def path(self) -> bytes:
        return b"/".join([self.reached.path, *self.missing])


def written_in(version: str) -> int | None:
    """The commit that wrote a stored file's version."""
    return int(match[2]) if (match := _VERSION.fullmatch(version)) else None


class Files:
    """One tree's files by whole paths: finding, listing, reading, writing, moving and removing them."""

    def __init__(self, trees: Trees, opened: OpenTree) -> None:
        self._trees, self._opened = trees, opened
        self._metadata, self._namespace, self._caller = opened.metadata, opened.namespace, Caller.myself()
        # A proposed version is in no past tree.
        self._given: LruDict[str, Stat] = LruDict(1000)

    async def find(self, path: bytes, *, follow: bool = True) -> Found | None:
        """Relative symbolic links are followed, within the view. With `follow`, the last is too."""
        walk = await self._walk(path, follow=follow)
        return None if walk.missing else walk.reached

    async def need(self, path: bytes, *, follow: bool = True) -> Found:
        if found := await self.find(path, follow=follow):
            return found
        raise CairnError(errno.ENOENT, f"There is no {display_path(path)}. Check the path.")

    async def with_options(self, found: Found, options: bytes) -> Found:
        """What its name opens with a `?` and these after it. They may be longer than a name."""
        node = found.node.with_options(options)
        if node is None and len(name := found.path.rpartition(b"/")[2] + b"?" + options) <= MAX_NAME_LENGTH:
            node = await self._namespace.lookup((await self._place(found))[0], name)
        if node is None:
            raise CairnError(
                errno.EINVAL, f"{display_path(found.path)} does not take those options. Leave them out."
            )
        return Found(found.path, node, await node.stat())

    async def path_of(self, document: int) -> bytes | None:
        (state,) = await self._opened.calls.history.states([document]) if 0 < document < 1 << 63 else [None]
        return state.spots[0].path if state and state.stat.nlink and state.spots else None

    async def children(
        self, folder: Found, after: Bookmark, limit: int
    ) -> tuple[list[Found], Bookmark | None]:
        if not folder.stat.is_folder:
            raise CairnError(errno.ENOTDIR, f"{display_path(folder.path)} is not a folder. Read it instead.")
        found: list[Found] = []
        while True:
            page = await self._namespace.names(folder.node, after.page)
            for name in sorted(name for name in page.names if name > after.name):
                if len(found) == limit:
                    return found, after
                after = after._replace(name=name)
                found += filter(None, [await self._child(folder, name)])
            if page.after is None:
                return found, None
            after = Bookmark(page.after)

    async def everything(self) -> list[tuple[bytes, Stat]]:
        """All that is stored, each folder before what is in it. It does not enter sources."""
        metadata = self._metadata
        # A folder that moves during a walk could be missed. A repeat finds nearly all in the cache.
        for _ in range(_WALK_TRIES):
            await self._metadata.catch_up()
            cursor, items = metadata.cursor, [(b"", await self._namespace.root.stat())]
            for path, stat in items:
                if stat.is_folder and stat.source is None:
                    items += [(path + b"/" + name, one) for name, one in await metadata.children(stat.inode)]
                    await trio.lowlevel.checkpoint()
                if len(items) > _MAX_WALKED:
                    raise CairnError(
                        errno.E2BIG,
                        f"This view has over {_MAX_WALKED:,} files and folders, too many to give at once. "
                        "Use an agent with a narrower view.",
                    )
            if metadata.cursor == cursor:
                break
        return items[1:]

    @asynccontextmanager
    async def reading(
        self, found: Found, *, as_base: bool = False, is_glance: bool = False
    ) -> AsyncIterator[PathReader]:
        """With `as_base`, a later save there may have been made from this.

        A source's row or object takes every read for that, unless it `is_glance`.
        """
        node = found.node
        if not found.stat.is_file:
            what = "a folder. List it instead" if found.stat.is_folder else "not a regular file. Read another"
            raise CairnError(errno.EISDIR, f"{display_path(found.path)} is {what}.")
        if not isinstance(node, StoredNode):
            async with node_reader(node, is_glance=is_glance) as reading:
                yield reading
            return
        await node.prepare_open(os.O_RDONLY)
        stat = await self._metadata.stat(node.inode)
        reading = stored_reader(self._opened.contents, stat)
        await self._opened.files.report_read(stat, node.place)
        self._given[version_of(stat)] = stat
        if as_base:
            self._opened.saver.bases.note_read(node.place, stat, Attention.READ)
            seen = partial(self._opened.saver.bases.note_read, node.place, stat, Attention.SEEN)
            reading = reading._replace(note_seen=seen)
        yield reading

    async def peek(self, found: Found, start: int, stop: int) -> bytes:
        """Part of a stored file or a bucket's object, which counts as no read. Anything else has none."""
        if not found.stat.is_file or start >= (stop := min(stop, found.stat.size)):
            return b""
        if found.is_stored:
            return bytes(await self._opened.contents.read(found.stat, start, stop))
        return await found.node.peek_part(start, stop)

    @property
    def encoding(self) -> str | None:
        """The workspace's, for text that is not UTF-8."""
        return self._metadata.encoding.name

    async def base(self, version: str) -> Stat | None:
        """None for a source's, whose own files know what was read."""
        if version[:1] in ("h", "s"):
            return None
        if stat := self._given.get(version):
            return stat
        if (match := _VERSION.fullmatch(version)) and int(match[2]) <= await self._metadata.head():
            with suppress(CairnError):
                stat = await self._trees.open(Tree(at=int(match[2]))).metadata.stat(int(match[1]))
        if stat is None or not stat.is_file or version_of(stat) != version:
            raise CairnError(errno.ESTALE, f"The version {version[:60]!r} is not known. Read the file again.")
        return stat

    async def rehearse(self, path: bytes, how: PutRequest) -> None:
        """Raises what would refuse a save there, whatever its content."""
        walk = await self._walk(path, follow=True)
        if walk.reached.is_stored:
            await self._putter(walk.path, how).rehearse()
        elif not walk.missing:
            await walk.reached.node.prepare_open(os.O_WRONLY | os.O_APPEND * how.append)

    async def write(self, path: bytes, chunks: AsyncIterable[bytes], how: PutRequest) -> Put:
        """Makes the folders that are missing. Nothing is changed before the last chunk has come."""
        walk = await self._walk(path, follow=True)
        if not walk.missing and not walk.reached.stat.is_file:
            raise CairnError(errno.EISDIR, f"{display_path(path)} is not a file. Use another name.")
        if walk.reached.is_stored:
            return await self._putter(walk.path, how).put(chunks)
        spool, size = self._opened.private.new_file(0o600, self._caller), 0
        async for chunk in chunks:
            check_size(size + len(chunk))
            spool.write(size, chunk)
            size += len(chunk)
        await self._require(walk, how.condition)
        with trio.CancelScope(shield=True):
            summary = await self._write_through(walk, spool, size, how)
        return Put(bool(walk.missing), None, summary=summary)

    async def make_folder(self, path: bytes) -> bool:
        """With those above it. False if it was there."""
        walk = await self._walk(path, follow=True)
        await self._made(walk.reached, walk.missing)
        return bool(walk.missing)

    async def make_link(self, path: bytes, target: bytes) -> None:
        """With the folders above it."""
        if not 0 < len(target) < MAX_PATH_LENGTH or b"\0" in target:
            raise CairnError(errno.EINVAL, "A link's target has 1 to 4,095 bytes, and no NUL. Give a path.")
        walk = await self._walk(path, follow=False)
        if not walk.missing:
            raise CairnError(
                errno.EEXIST, f"{display_path(path)} is already there. Remove it, or use another name."
            )
        folder = await self._made(walk.reached, walk.missing[:-1])
        mode = modes.S_IFLNK | 0o777
        await self._namespace.make(folder, walk.missing[-1], mode, self._caller, target=target)

    async def set_executable(self, path: bytes, executable: bool) -> None:
        found = await self.need(path, follow=False)
        if not (found.is_stored and found.stat.is_file):
            raise CairnError(errno.EINVAL, f"{display_path(path)} is not a stored file. Name one that is.")
        old = modes.S_IMODE(found.stat.mode)
        mode = old | 0o100 | (old & 0o044) >> 2 if executable else old & ~0o111
        if mode != old:
            await found.node.set_attributes(Attributes(mode=mode), self._caller)

    async def move(self, path: bytes, target: bytes, *, replace: bool = False) -> None:
        moved, walk = await self.need(path, follow=False), await self._walk(target, follow=False)
        if not walk.missing and not replace:
            raise CairnError(
                errno.EEXIST, f"{display_path(target)} is already there. Remove it, or use another name."
            )
        (old, name), (above, _, new_name) = await self._place(moved), walk.path.rpartition(b"/")
        if (walk.path + b"/").startswith(moved.path + b"/") or not new_name:
            raise CairnError(
                errno.EINVAL, f"{display_path(path)} cannot go to {display_path(target)}. Name another place."
            )
        new = (
            await self._made(walk.reached, walk.missing[:-1])
            if walk.missing
            else (await self.need(above)).node
        )
        await self._namespace.rename(
            old, name, new, new_name, "replace" if replace else "keep", self._caller, may_mask=False
        )

    async def announce_move(self, path: bytes, target: bytes) -> None:
        """Makes hide rules follow the copy that the caller is about to make."""
        moved, walk = await self.need(path, follow=False), await self._walk(target, follow=False)
        root = self._namespace.root.inode
        await self._opened.calls.announce_move((root, moved.path[1:]), (root, walk.path[1:]))

    async def remove(self, path: bytes, condition: Condition = _ALWAYS, *, recursive: bool = False) -> None:
        """A stored folder goes in one commit."""
        found = await self.need(path, follow=False)
        await self._require(_Walk(found, []), condition)
        folder, name = await self._place(found)
        if not found.is_stored or not (recursive or condition.versions):
            await self._namespace.remove(folder, name, self._caller, is_folder=found.stat.is_folder)
            return
        items = await self._metadata.walk(found.stat, found.path) if recursive else [(found.path, found.stat)]
        inodes = {at: stat.inode for at, stat in items} | {found.path.rpartition(b"/")[0]: folder.inode}
        ops = [
            Remove(inodes[at.rpartition(b"/")[0]], at.rpartition(b"/")[2], stat.is_folder)
            for at, stat in reversed(items)
        ]
        guard = [Guard(found.stat.version, [found.stat.document])] * bool(condition.versions)
        await self._opened.committer.commit([*guard, *ops], OpenSave(self._caller.pid))

    def _putter(self, path: bytes, how: PutRequest) -> Putter:
        tree = self._opened
        return Putter(tree.metadata, tree.contents, tree.committer, tree.saver, tree.refusals, path, how)

    async def _child(self, folder: Found, name: bytes, *, listed: bool = True) -> Found | None:
        node = await self._namespace.lookup(folder.node, name, listed=listed)
        return Found(folder.path + b"/" + name, node, await node.stat()) if node else None

    async def _walk(self, path: bytes, *, follow: bool) -> _Walk:
        await self._metadata.catch_up()
        root = Found(b"", self._namespace.root, await self._namespace.root.stat())
        reached, names, links = root, path.split(b"/")[1:], 0
        while names and reached.stat.is_folder:
            found = await self._child(reached, names[0], listed=reached.is_stored)
            if found is None:
                break
            del names[0]
            if not modes.S_ISLNK(found.stat.mode) or not (names or follow):
                reached = found
                continue
            target, links = await found.node.readlink(), links + 1
            if target.startswith(b"/") or links > _MAX_LINKS:
                how = "out of the workspace" if target.startswith(b"/") else "in a circle"
                raise CairnError(
                    errno.ELOOP, f"{display_path(found.path)} is a link that leads {how}. Name a file."
                )
            reached, names = root, normal_path(reached.path + b"/" + target).split(b"/")[1:] + names
        return _Walk(reached, names)

    async def _place(self, found: Found) -> tuple[Node, bytes]:
        above, _, name = found.path.rpartition(b"/")
        if not name:
            raise CairnError(errno.EINVAL, "The root cannot be moved or removed. Name something in it.")
        return (await self.need(above)).node, name

    async def _made(self, top: Found, names: list[bytes]) -> Node:
        for name in names:
            _require_folder(top)
            with suppress_errno(errno.EEXIST):
                await self._namespace.make(top.node, name, modes.S_IFDIR | 0o755, self._caller)
            top = await self.need(top.path + b"/" + name)
        _require_folder(top)
        return top.node

    async def _require(self, walk: _Walk, condition: Condition) -> None:
        found, version = walk.reached, None if walk.missing else version_of(walk.reached.stat)
        if condition.versions and not walk.missing and not found.is_stored and found.stat.is_file:
            async with node_reader(found.node) as reading:
                version = reading.version or ""
        condition.require(walk.path, version)

    async def _write_through(self, walk: _Walk, spool: PrivateFile, size: int, how: PutRequest) -> str | None:
        flags = os.O_WRONLY | (os.O_APPEND if how.append else os.O_TRUNC)
        if walk.missing:
            folder = await self._made(walk.reached, walk.missing[:-1])
            flags |= os.O_EXCL * how.condition.is_new
            _, handle = await folder.create(walk.missing[-1], modes.S_IFREG | 0o644, flags, self._caller)
        else:
            await walk.reached.node.prepare_open(flags)
            handle = await walk.reached.node.open(flags, self._caller)
        async with closed_surely(handle):
            for offset in range(0, size, BLOCK_SIZE):
                await handle.write(offset, os.pread(spool.descriptor, BLOCK_SIZE, offset))
            await handle.sync()
        return handle.summary


def _require_folder(found: Found) -> None:
    if not found.stat.is_folder:
        raise CairnError(
            errno.ENOTDIR, f"{display_path(found.path)} is not a folder. Move it out of the way."
        )
