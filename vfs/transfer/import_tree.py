"""Copying a local folder into the workspace, many files to a commit."""

import errno
import os
import stat as modes
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import trio

from backends import CairnError, suppress_errno
from backends.gather import together
from backends.postgres.api.calls import Calls
from backends.postgres.arguments import Link, Make, Remove, Update, made_by
from backends.postgres.replies import Stat
from vfs.core.access.globs import Level
from vfs.core.access.view import View
from vfs.core.commit.committer import Committer
from vfs.core.commit.save_groups import OpenSave
from vfs.core.content.blocks import BLOCK_SIZE
from vfs.core.content.reader import INLINE_LIMIT
from vfs.core.content.write_buffer import WriteBuffer, check_size
from vfs.core.fs.open_trees import OpenTree
from vfs.core.session.metadata_cache import ROOT
from vfs.formats.paths import display_path

_INLINE_PER_COMMIT = 16 << 20

ImportOp = Make | Update | Link | Remove

# A commit holds the workspace's lock, so a larger import is several commits of one save.
OPS_PER_COMMIT = 2000
# The commit that is under way needs a turn now and then, to send its bytes.
_ITEMS_PER_TURN = 16

# Told the files and bytes that are done, and how many of each there are in all.
Progress = Callable[[int, int, int, int], None]


class Numbering:
    """The numbers of an import's new inodes. Until its op is committed, each is `made_by` that op's index."""

    def __init__(self) -> None:
        self.ops = 0
        self._committed: dict[int, int] = {}
        self._wanted: list[int] = []

    def keep(self, number: int) -> None:
        """Later ops may name this one."""
        self._wanted.append(number)

    def inode(self, number: int) -> int:
        return self._committed.get(number, number)

    def committed(self, first_op: int, ops: int, first_id: int) -> None:
        own = range(first_op, first_op + ops)
        self._committed |= {n: first_id + made_by(n) - first_op for n in self._wanted if made_by(n) in own}
        self._wanted = [number for number in self._wanted if number not in self._committed]


class Batch:
    """The ops of one commit of an import, with the write buffers that hold their files' bytes.

    They are gathered while the batch before is being committed.
    """

    def __init__(self, numbering: Numbering, max_ops: int) -> None:
        self._numbering, self._max_ops = numbering, max_ops
        self._first = numbering.ops
        self.ops: list[ImportOp] = []
        self._buffers: list[tuple[Make | Update, WriteBuffer]] = []
        self._inline = 0

    @property
    def is_full(self) -> bool:
        return len(self.ops) >= self._max_ops or self._inline >= _INLINE_PER_COMMIT

    def add(self, op: ImportOp) -> int:
        """Returns the number of the inode that it makes, if it makes one."""
        self.ops.append(op)
        self._numbering.ops += 1
        return made_by(self._numbering.ops - 1)

    def fill(self, op: Make | Update, buffer: WriteBuffer) -> None:
        self._buffers.append((op, buffer))
        self._inline += buffer.buffered

    async def commit(self, committer: Committer, save: OpenSave) -> None:
        for filled, buffer in self._buffers:
            await buffer.settle()
            filled.edit = buffer.edit()
        for op in self.ops:
            if not isinstance(op, Update):
                op.parent = self._named(op.parent)
            if isinstance(op, Link):
                op.inode = self._named(op.inode)
        _mark_runs(self.ops)
        receipt = await committer.commit(self.ops, save, unfinished=self.is_full)
        self._numbering.committed(self._first, len(self.ops), receipt.first_id)

    def _named(self, number: int) -> int:
        inode = self._numbering.inode(number)
        return inode if inode > 0 else inode + self._first


def _mark_runs(ops: list[ImportOp]) -> None:
    """Postgres makes a run of ordinary small files in one folder several times as fast."""
    linked = {op.inode for op in ops if isinstance(op, Link)}
    first: Make | None = None
    for number, op in enumerate(ops):
        if isinstance(op, Make) and _is_ordinary(op) and made_by(number) not in linked:
            first = first if first and first.parent == op.parent else op
            first.alike += 1
        else:
            first = None


def _is_ordinary(op: Make) -> bool:
    edit = op.edit
    if edit is None or edit.database or op.xattrs:
        return False
    return not edit.size or (len(edit.extents) == 1 and len(edit.extents[0].data or b"") == edit.size)


class Imported(NamedTuple):
    """How many files an import copied and skipped, and their size in all."""

    copied: int
    unchanged: int
    size: int


class _Item(NamedTuple):
    local: bytes
    path: bytes
    # None for a folder above the destination, which is made if it is missing.
    stat: os.stat_result | None

    @property
    def is_folder(self) -> bool:
        return self.stat is None or modes.S_ISDIR(self.stat.st_mode)


@dataclass(slots=True)
class _Inode:
    """Negative if this import makes it."""

    number: int
    is_new: bool
    is_listed: bool = False
    # Of a folder that this import makes.
    mtime: int | None = None


@contextmanager
def local_files() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        name = display_path(os.fsencode(error.filename)) if error.filename else "A local file"
        fix = "Free some space" if error.errno in (errno.ENOSPC, errno.EDQUOT) else "Put that right"
        raise CairnError(
            error.errno or errno.EIO, f"{name}: {error.strerror}. {fix}, and run it again."
        ) from error


async def import_folder(tree: OpenTree, local: bytes, path: bytes, progress: Progress) -> Imported:
    """Files whose size, mode and mtime match are skipped, so a second run resumes. Nothing is removed."""
    with local_files():
        scan = _Scan(local, path)
        await _require_none_local(tree.calls, tree.agent, scan)
        await tree.metadata.catch_up()
        return await _Import(tree, scan, progress).run()


async def _require_none_local(calls: Calls, agent: str, scan: "_Scan") -> None:
    """Postgres takes a local path for a hidden one, and lets the owner write there."""
    rules = next(one.rules for one in await calls.agents() if one.name == agent)
    if all(access != Level.LOCAL for access, _ in rules):
        return
    view = View(rules)
    for item in scan.items():
        if view.is_local(item.path + b"/" * item.is_folder):
            raise CairnError(
                errno.EACCES,
                f"{display_path(item.path)}: not imported: a local: rule of {agent} keeps it on the "
                "mounting host's "
                "disk. Copy it into a mount with cp, or import a folder without it.",
                item.path,
            )


class _Scan:
    """Everything is found, and checked to be readable, before the first commit. Only the names are kept."""

    def __init__(self, local: bytes, path: bytes) -> None:
        self._top = _Item(local, path, os.stat(local))
        self.files = self.size = 0
        # Each folder's two paths, and its names with NUL between them.
        self._folders: list[tuple[bytes, bytes, bytes]] = []
        waiting = [(local, path)] if self._count(local, os.stat(local)) else []
        while waiting:
            local, path = waiting.pop()
            with os.scandir(local) as found:
                entries = sorted((e for e in found if path or e.name != b".vfs"), key=lambda e: e.name)
            self._folders.append((local, path, b"\0".join(entry.name for entry in entries)))
            inner = [e for e in entries if self._count(e.path, e.stat(follow_symlinks=False))]
            waiting += [(entry.path, path + b"/" + entry.name) for entry in reversed(inner)]

    def _count(self, local: bytes, stat: os.stat_result) -> bool:
        """Returns whether it is a folder."""
        if modes.S_ISDIR(stat.st_mode):
            return True
        if modes.S_ISREG(stat.st_mode):
            check_size(stat.st_size)
            if not os.access(local, os.R_OK):
                raise OSError(errno.EACCES, os.strerror(errno.EACCES), local)
        self.files, self.size = self.files + 1, self.size + stat.st_size
        return False

    def items(self) -> Iterator[_Item]:
        """Each folder comes before what is in it."""
        top = self._top.path
        yield from (_Item(b"", top[:n], None) for n in range(1, len(top)) if top[n : n + 1] == b"/")
        if top:
            yield self._top
        for local, path, names in self._folders:
            for name in names.split(b"\0") if names else ():
                own = local + b"/" + name
                yield _Item(own, path + b"/" + name, os.lstat(own))


class _Import:
    def __init__(self, tree: OpenTree, scan: _Scan, progress: Progress) -> None:
        self._tree = tree
        self._progress = progress
        self._totals = scan.files, scan.size
        self._copied = self._unchanged = self._bytes = 0
        self._save = OpenSave(os.getpid())
        self._folders = {b"": _Inode(ROOT, is_new=False)}
        self._linked: dict[tuple[int, int], _Inode] = {}
        # A stored inode stands for one local file at most, or a link that the source has dropped would stay.
        self._reused: set[int] = set()
        self._numbering = Numbering()
        self._batch = Batch(self._numbering, OPS_PER_COMMIT)
        self._left = enumerate(scan.items())

    async def run(self) -> Imported:
        await self._gather()
        while self._batch.ops:
            full, self._batch = self._batch, Batch(self._numbering, OPS_PER_COMMIT)
            both: list[Callable[[], Awaitable[CairnError | None]]] = [
                partial(full.commit, self._tree.committer, self._save),
                self._gather_next,
            ]
            _, failure = await together(both)
            if failure:
                raise failure
        await self._restore_folder_times()
        return Imported(self._copied, self._unchanged, self._totals[1])

    async def _gather_next(self) -> CairnError | None:
        """To raise would cut short the commit that is under way, and leave it unknown whether it was made."""
        try:
            await self._gather()
        except CairnError as error:
            return error
        return None

    async def _gather(self) -> None:
        with local_files():
            for number, item in self._left:
                await self._add(item)
                if self._batch.is_full:
                    return
                if number % _ITEMS_PER_TURN == 0:
                    await trio.lowlevel.checkpoint()

    async def _add(self, item: _Item) -> None:
        folder, _, name = item.path.rpartition(b"/")
        parent = self._folders[folder]
        existing = await self._existing(parent, name)
        is_folder = item.is_folder
        if existing and existing.is_folder != is_folder:
            raise CairnError(
                errno.ENOTDIR if is_folder else errno.EISDIR,
                f"{display_path(item.path)} is a folder on one side and a file on the other. "
                "Move it, and import again.",
            )
        if is_folder and existing:
            self._folders[item.path] = _Inode(existing.inode, is_new=False)
        elif is_folder:
            self._folders[item.path] = self._make(self._described(parent, name, item))
        elif item.stat:
            done = self._bytes + item.stat.st_size
            await self._add_file(item, item.stat, parent, name, existing)
            self._bytes = done
            self._report()

    async def _add_file(
        self, item: _Item, stat: os.stat_result, parent: _Inode, name: bytes, existing: Stat | None
    ) -> None:
        op = self._described(parent, name, item)
        twin = self._linked.get((stat.st_dev, stat.st_ino))
        wanted = (stat.st_mode, stat.st_size, op.mtime, op.target)
        free = existing if existing and not twin and existing.inode not in self._reused else None
        if existing and twin and existing.inode == twin.number:
            self._unchanged += 1
            return
        if free and (free.mode, free.size, free.mtime, free.target) == wanted:
            self._unchanged += 1
            self._reuse(free, stat)
            return
        self._copied += 1
        if free and free.is_file and modes.S_ISREG(stat.st_mode):
            dropped = dict.fromkeys(name for name in free.xattrs or () if name.startswith(b"user."))
            xattrs = dropped | (op.xattrs or {}) or None
            update = Update(inode=free.inode, mode=op.mode, mtime=op.mtime, xattrs=xattrs)
            await self._fill(update, item.local)
            self._batch.add(update)
            self._reuse(free, stat)
            return
        if existing:
            self._batch.add(Remove(parent.number, name, folder=False))
        if twin:
            self._batch.add(Link(parent.number, name, twin.number))
            return
        if modes.S_ISREG(stat.st_mode):
            await self._fill(op, item.local)
        if stat.st_nlink > 1:
            self._linked[stat.st_dev, stat.st_ino] = self._make(op)
        else:
            self._batch.add(op)

    def _reuse(self, stored: Stat, local: os.stat_result) -> None:
        self._reused.add(stored.inode)
        if local.st_nlink > 1:
            self._linked[local.st_dev, local.st_ino] = _Inode(stored.inode, is_new=False)

    async def _existing(self, parent: _Inode, name: bytes) -> Stat | None:
        if parent.is_new:
            return None
        after: bytes | None = None if parent.is_listed else b""
        while after is not None:
            after = (await self._tree.metadata.names(parent.number, after)).after
        parent.is_listed = True
        return await self._tree.metadata.child(parent.number, name, fresh=False)

    def _described(self, parent: _Inode, name: bytes, item: _Item) -> Make:
        op = Make(parent.number, name, mode=modes.S_IFDIR | 0o755, uid=os.getuid(), gid=os.getgid())
        if stat := item.stat:
            op.mode, op.uid, op.gid, op.rdev = stat.st_mode, stat.st_uid, stat.st_gid, stat.st_rdev
            op.atime, op.mtime = stat.st_atime_ns, stat.st_mtime_ns
            if modes.S_ISLNK(stat.st_mode):
                op.target = os.readlink(item.local)
            else:
                with suppress(OSError):
                    keys = [key for key in os.listxattr(item.local) if key.startswith("user.")]
                    op.xattrs = {os.fsencode(key): os.getxattr(item.local, key) for key in keys} or None
        return op

    def _make(self, op: Make) -> _Inode:
        """For one that later ops may name."""
        self._numbering.keep(number := self._batch.add(op))
        return _Inode(number, is_new=True, mtime=op.mtime)

    async def _fill(self, op: Make | Update, local: bytes) -> None:
        buffer, offset = WriteBuffer(self._tree.contents.blocks), 0
        buffer.truncate(0)
        for chunk in _chunks(local):
            if len(chunk) < BLOCK_SIZE or chunk.count(0) < len(chunk):
                try:
                    buffer.write(offset, chunk)
                except CairnError as error:
                    raise CairnError(error.errno, f"{display_path(local)}: {error.message}") from error
                await buffer.spill(INLINE_LIMIT)
            offset += len(chunk)
            self._bytes += len(chunk)
            self._report()
        buffer.size = offset
        self._batch.fill(op, buffer)

    def _report(self) -> None:
        self._progress(self._copied + self._unchanged, self._bytes, *self._totals)

    async def _restore_folder_times(self) -> None:
        """A folder that later commits added to has their time."""
        if self._save.number == self._save.last_commit:
            return
        ops = [
            Update(inode=self._numbering.inode(folder.number), mtime=folder.mtime)
            for folder in self._folders.values()
            if folder.mtime is not None
        ]
        for first in range(0, len(ops), OPS_PER_COMMIT):
            # A view may let an agent make a folder, and yet not change it.
            with suppress_errno(errno.EACCES):
                await self._tree.committer.commit(ops[first : first + OPS_PER_COMMIT], self._save)


def _chunks(local: bytes) -> Iterator[bytes]:
    with open(local, "rb", buffering=0) as file:
        size = os.fstat(file.fileno()).st_size
        while chunk := file.read(min(size + 1, BLOCK_SIZE) if size else BLOCK_SIZE):
            yield chunk
