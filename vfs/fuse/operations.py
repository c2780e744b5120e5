"""The kernel's requests, each translated into a call on the namespace or on a node."""

import errno
import itertools
import logging
import stat as modes
from collections.abc import Awaitable, Callable, Coroutine, Sequence
from contextlib import suppress
from functools import wraps
from typing import Any, Concatenate, ParamSpec, TypeVar

import trio

from backends import CairnError
from backends.meters import metered
from backends.postgres.arguments import Attributes, RenameMode
from backends.postgres.replies import Quota, Stat
from vfs.core.nodes import Caller, Handle, Node
from vfs.core.programs import names_to_add
from vfs.fuse import libfuse
from vfs.fuse.generated import Alias, GeneratedFiles
from vfs.fuse.inodes import Inodes, Key
from vfs.fuse.libfuse import pyfuse3
from vfs.fuse.listing import Listing
from vfs.fuse.stale_paths import StalePaths
from vfs.fuse.syscalls import program_of
from vfs.workspace import Workspace

log = logging.getLogger(__name__)

P = ParamSpec("P")
T = TypeVar("T")

# The kernel is told of every change, so this only bounds the harm of a notification that it missed.
CACHE_SECONDS = 30

_RENAME_MODES: dict[int, RenameMode] = {
    0: "replace",
    pyfuse3.RENAME_NOREPLACE: "keep",
    pyfuse3.RENAME_EXCHANGE: "exchange",
}
_LATEST = (1 << 63) - 1
# Neither Postgres nor a bucket says how much room is left.
_CAPACITY, _FILES, _UNIT = 1 << 50, 1 << 40, 4096


def errno_for(error: Exception, workspace: Workspace) -> int:
    """The sentence goes to .vfs/errors, since the kernel carries only the number."""
    if not isinstance(error, CairnError):
        log.error("a request failed unexpectedly", exc_info=error)
        error = CairnError(
            errno.EIO, "The mount met a fault of its own. Its log has the details; please report it."
        )
    workspace.note_refusal(error)
    # The kernel takes ENOSYS to mean that it need never send this kind of request again.
    return errno.EOPNOTSUPP if error.errno == errno.ENOSYS else error.errno


def request(
    handler: Callable[Concatenate["Operations", P], Awaitable[T]],
) -> Callable[Concatenate["Operations", P], Coroutine[Any, Any, T]]:
    @wraps(handler)
    async def answer(self: "Operations", /, *args: P.args, **kwargs: P.kwargs) -> T:
        try:
            return await handler(self, *args, **kwargs)
        except pyfuse3.FUSEError:
            raise
        except Exception as error:  # noqa: BLE001
            raise pyfuse3.FUSEError(errno_for(error, self.workspace)) from None

    return answer


def _caller(ctx: pyfuse3.RequestContext) -> Caller:
    return Caller(ctx.pid, ctx.uid, ctx.gid)


def _time(nanoseconds: int) -> int:
    return max(-_LATEST, min(nanoseconds, _LATEST))


class Operations(pyfuse3.Operations):
    """One mount's handlers for the kernel's requests, and its open files and folders."""

    supports_dot_lookup = False

    def __init__(
        self, workspace: Workspace, inodes: Inodes, root: Stat, *, owner: tuple[int, int] | None
    ) -> None:
        """`owner` is the user and group that every file shows, or None for those that are stored."""
        super().__init__()
        self.workspace = workspace
        self.handles: dict[int, Handle] = {}
        self.generated = GeneratedFiles(workspace)
        self._namespace = workspace.namespace
        self._inodes = inodes
        self._stale = StalePaths(inodes)
        self._root = root
        self._owner = owner
        self._listings: dict[int, Listing] = {}
        self._numbers = itertools.count(1)
        for name, handler in vars(Operations).items():
            if hasattr(handler, "__wrapped__"):
                setattr(self, name, metered("fuse", name, getattr(self, name)))

    def _attributes(self, node: Node, stat: Stat) -> pyfuse3.EntryAttributes:
        entry = pyfuse3.EntryAttributes()
        entry.st_ino = pyfuse3.InodeT(stat.inode)
        entry.st_mode = pyfuse3.ModeT(stat.mode)
        entry.st_nlink, entry.st_rdev, entry.st_size = stat.nlink, stat.rdev, stat.size
        entry.st_uid, entry.st_gid = self._owner or (stat.uid, stat.gid)
        entry.st_blksize, entry.st_blocks = 128 << 10, (stat.size + 511) // 512
        entry.st_atime_ns, entry.st_mtime_ns, entry.st_ctime_ns = stat.atime, stat.mtime, stat.ctime
        entry.entry_timeout = entry.attr_timeout = CACHE_SECONDS if node.observed else node.steady_seconds
        if self._inodes.stale_aliases(stat.inode):
            # An older kernel does not look up a rename's target while it has it cached. See stale_paths.py.
            entry.entry_timeout = 0
        return entry

    async def _entry(self, folder: int, name: bytes, node: Node) -> pyfuse3.EntryAttributes:
        stat = await node.stat()
        self._inodes.remember(folder, name, node, is_folder=stat.is_folder)
        return self._attributes(node, stat)

    def _opened(self, inode: int, handle: Handle) -> pyfuse3.FileInfo:
        # hook.c answers the flushes of odd numbers.
        number = 2 * next(self._numbers) + (not handle.flushes)
        self.handles[number], handle.kernel_inode = handle, inode
        keeps_pages = self._inodes.opened(inode, handle)
        return pyfuse3.FileInfo(pyfuse3.FileHandleT(number), handle.direct, keeps_pages, handle.streaming)

    @request
    async def lookup(
        self, parent_inode: int, name: bytes, ctx: pyfuse3.RequestContext
    ) -> pyfuse3.EntryAttributes:
        key = (parent_inode, name)
        was_wrong, cached = self._inodes.is_surely_wrong(parent_inode), self._inodes.named(key)
        try:
            node = await self._find(key, listed=False)
            if node and await self._stale.await_drops(ctx.pid, key, node.inode):
                node = await self._find(key, listed=True)
        except CairnError:
            self._stale.end(ctx.pid)
            raise
        if node:
            self._stale.check_aliases(ctx.pid, key, node.inode, cached)
        self._stale.check_lookup(ctx.pid, key, found=node is not None, was_wrong=was_wrong)
        if node is None:
            self._inodes.deny(key)
            raise pyfuse3.FUSEError(errno.ENOENT)
        if not node.is_generated:
            return await self._entry(parent_inode, name, node)
        alias = Alias(node, self.generated)
        entry = self._attributes(alias, await alias.stat())
        entry.st_ino = pyfuse3.InodeT(alias.inode)
        self._inodes.remember_alias(key, alias)
        return entry

    async def _find(self, key: Key, *, listed: bool) -> Node | None:
        """Nothing reports the rename of a node that is not observed, so its other names are checked too."""
        node = await self._namespace.lookup(self._inodes.node(key[0]), key[1], listed=listed)
        if node and not node.observed:
            for folder, name in self._inodes.other_keys(node.inode, key):
                actual = None
                with suppress(CairnError, KeyError):
                    actual = await self._namespace.lookup(self._inodes.node(folder), name, listed=True)
                self._inodes.entry_changed(folder, name, actual.inode if actual else None)
        return node

    async def forget(self, inode_list: Sequence[tuple[int, int]]) -> None:
        for inode, lookups in inode_list:
            self._inodes.forget(inode, lookups)

    @request
    async def getattr(self, inode: int, ctx: pyfuse3.RequestContext) -> pyfuse3.EntryAttributes:
        known = self._inodes[inode]
        # The kernel has the inode by now, and ignores this answer if it is told of a later change.
        node, known.attributes_stale = known.node, False
        if isinstance(node, Alias):
            return self._attributes(node, await node.stat_for(_caller(ctx)))
        try:
            return self._attributes(node, await node.stat())
        except CairnError:
            if inode != self._root.inode:
                raise
        # Whatever has gone wrong, the way to .vfs/errors and to unmounting stays open.
        entry = self._attributes(node, self._root)
        entry.attr_timeout = 1
        return entry

    @request
    async def setattr(
        self,
        inode: int,
        attr: pyfuse3.EntryAttributes,
        fields: pyfuse3.SetattrFields,
        fh: int | None,
        ctx: pyfuse3.RequestContext,
    ) -> pyfuse3.EntryAttributes:
        node = self._inodes.node(inode)
        if fields.update_size:
            self._inodes.truncating(inode)
            await node.truncate(attr.st_size, _caller(ctx), None if fh is None else self.handles[fh])
        # A truncation comes with an mtime of now, which is not a time that the program chose.
        attributes = Attributes(
            mode=attr.st_mode if fields.update_mode else None,
            uid=attr.st_uid if fields.update_uid else None,
            gid=attr.st_gid if fields.update_gid else None,
            atime=_time(attr.st_atime_ns) if fields.update_atime else None,
            mtime=_time(attr.st_mtime_ns) if fields.update_mtime and not fields.update_size else None,
        )
        if attributes != Attributes():
            await node.set_attributes(attributes, _caller(ctx))
        return self._attributes(node, await node.stat())

    @request
    async def readlink(self, inode: int, ctx: pyfuse3.RequestContext) -> bytes:
        target = await self._inodes.node(inode).readlink()
        self._stale.check_link(ctx.pid, inode)
        return target

    async def _make(
        self,
        folder: int,
        name: bytes,
        mode: int,
        ctx: pyfuse3.RequestContext,
        rdev: int = 0,
        target: bytes | None = None,
    ) -> pyfuse3.EntryAttributes:
        self._stale.check_end(ctx.pid, folder, making=(folder, name))
        with self._inodes.changing((folder, name)):
            parent = self._inodes.node(folder)
            node = await self._namespace.make(parent, name, mode, _caller(ctx), rdev=rdev, target=target)
            return await self._entry(folder, name, node)

    @request
    async def mknod(
        self, parent_inode: int, name: bytes, mode: int, rdev: int, ctx: pyfuse3.RequestContext
    ) -> pyfuse3.EntryAttributes:
        return await self._make(parent_inode, name, mode, ctx, rdev)

    @request
    async def mkdir(
        self, parent_inode: int, name: bytes, mode: int, ctx: pyfuse3.RequestContext
    ) -> pyfuse3.EntryAttributes:
        return await self._make(parent_inode, name, mode, ctx)

    @request
    async def symlink(
        self, parent_inode: int, name: bytes, target: bytes, ctx: pyfuse3.RequestContext
    ) -> pyfuse3.EntryAttributes:
        return await self._make(parent_inode, name, modes.S_IFLNK | 0o777, ctx, target=target)

    @request
    async def link(
        self, inode: int, new_parent_inode: int, new_name: bytes, ctx: pyfuse3.RequestContext
    ) -> pyfuse3.EntryAttributes:
        self._stale.check_end(ctx.pid, inode, new_parent_inode, making=(new_parent_inode, new_name))
        with self._inodes.changing((new_parent_inode, new_name)):
            folder, node = self._inodes.node(new_parent_inode), self._inodes.node(inode)
            node = await self._namespace.link(folder, new_name, node, _caller(ctx))
            return await self._entry(new_parent_inode, new_name, node)

    async def _remove(
        self, folder: int, name: bytes, ctx: pyfuse3.RequestContext, *, is_folder: bool
    ) -> None:
        # No lookup need come before a removal, so a folder's move may be heard of only with its refusal.
        self._stale.check_end(ctx.pid, folder)
        caller = Caller(ctx.pid, ctx.uid, ctx.gid, self._stale.later_check(ctx.pid, folder))
        with self._inodes.changing((folder, name)):
            await self._namespace.remove(self._inodes.node(folder), name, caller, is_folder=is_folder)
            self._inodes.unname(folder, name)

    @request
    async def unlink(self, parent_inode: int, name: bytes, ctx: pyfuse3.RequestContext) -> None:
        await self._remove(parent_inode, name, ctx, is_folder=False)

    @request
    async def rmdir(self, parent_inode: int, name: bytes, ctx: pyfuse3.RequestContext) -> None:
        await self._remove(parent_inode, name, ctx, is_folder=True)

    @request
    async def rename(
        self,
        parent_inode_old: int,
        name_old: bytes,
        parent_inode_new: int,
        name_new: bytes,
        flags: int,
        ctx: pyfuse3.RequestContext,
    ) -> None:
        if flags not in _RENAME_MODES:
            raise pyfuse3.FUSEError(errno.EINVAL)
        old, new, how = (parent_inode_old, name_old), (parent_inode_new, name_new), _RENAME_MODES[flags]
        self._stale.check_end(ctx.pid, old[0], new[0], making=new)
        with self._inodes.changing(old, new):
            folder, new_folder = self._inodes.node(old[0]), self._inodes.node(new[0])
            await self._namespace.rename(folder, name_old, new_folder, name_new, how, _caller(ctx))
            moved, replaced = self._inodes.unname(*old), self._inodes.unname(*new)
            if moved:
                await self._follow(moved.node, *new)
            if replaced and how == "exchange":
                await self._follow(replaced.node, *old)

    async def _follow(self, believed: Node, folder: int, name: bytes) -> None:
        """The kernel moves its own entry. That is wrong if the rename was a save of scratch, or a mask."""
        actual = None
        with suppress(CairnError):
            actual = await self._namespace.lookup(self._inodes.node(folder), name, listed=True)
        self._inodes.name(folder, name, actual if actual and actual.inode == believed.inode else believed)
        self._inodes.entry_changed(folder, name, actual.inode if actual else None)

    @request
    async def open(self, inode: int, flags: int, ctx: pyfuse3.RequestContext) -> pyfuse3.FileInfo:
        node = self._inodes.node(inode)
        try:
            await node.prepare_open(flags)
        finally:
            self._stale.check_end(ctx.pid, inode)
        return self._opened(inode, await node.open(flags, _caller(ctx)))

    @request
    async def create(
        self, parent_inode: int, name: bytes, mode: int, flags: int, ctx: pyfuse3.RequestContext
    ) -> tuple[pyfuse3.FileInfo, pyfuse3.EntryAttributes]:
        self._stale.check_end(ctx.pid, parent_inode, making=(parent_inode, name))
        with self._inodes.changing((parent_inode, name)):
            node, handle = await self._namespace.create(
                self._inodes.node(parent_inode), name, mode, flags, _caller(ctx)
            )
            try:
                entry = await self._entry(parent_inode, name, node)
            except CairnError:
                await handle.aclose()
                raise
            return self._opened(node.inode, handle), entry

    @request
    async def read(self, fh: int, off: int, size: int) -> Any:
        handle = self.handles[fh]
        if not handle.streaming:
            return await handle.read(off, size)
        with trio.CancelScope() as scope, libfuse.on_interrupt(libfuse.read_request(), scope.cancel):
            return await handle.read(off, size)
        raise pyfuse3.FUSEError(errno.EINTR)

    @request
    async def write(self, fh: int, off: int, buf: bytes) -> int:
        handle = self.handles[fh]
        self.generated.writes += 1
        await handle.write(off, buf)
        if handle.commands:
            await self._inodes.notifier.drain()
        return len(buf)

    @request
    async def flush(self, fh: int) -> None:
        handle = self.handles[fh]
        handle.note_closer(libfuse.flush_pid())
        await handle.flush(libfuse.flush_owner())

    @request
    async def fsync(self, fh: int, datasync: bool) -> None:
        await self.handles[fh].sync()

    @request
    async def release(self, fh: int) -> None:
        handle = self.handles.pop(fh)
        self._inodes.closed(handle.kernel_inode, handle)
        await handle.aclose()

    @request
    async def opendir(self, inode: int, ctx: pyfuse3.RequestContext) -> pyfuse3.FileHandleT:
        listing = Listing(self.workspace, self._inodes.node(inode), names_to_add(program_of(ctx.pid)))
        await listing.start()
        self._stale.check_end(ctx.pid, inode)
        self.workspace.opened.refusals.cleanups.note_listing(inode, ctx.pid)
        number = next(self._numbers)
        self._listings[number] = listing
        return pyfuse3.FileHandleT(number)

    @request
    async def readdir(self, fh: int, start_id: int, token: pyfuse3.ReaddirToken) -> None:
        listing = self._listings[fh]
        await listing.seek(start_id)
        folder, has_entries = listing.folder, False
        for offset in itertools.count(start_id):
            try:
                if (name := await listing.name_at(offset)) is None:
                    return
                node, entry = await self._listed(folder, name)
            except CairnError:
                # An error would discard the entries that are counted as given. The kernel asks again.
                if has_entries:
                    return
                raise
            if entry is None:
                continue
            if not pyfuse3.readdir_reply(token, name, entry, offset + 1):
                return
            has_entries = True
            if node:
                self._inodes.remember(folder.inode, name, node, is_folder=modes.S_ISDIR(entry.st_mode))

    async def _listed(self, folder: Node, name: bytes) -> tuple[Node | None, pyfuse3.EntryAttributes | None]:
        """The dots have no node, and a name that has gone since it was listed has neither."""
        if name in (b".", b".."):
            entry = pyfuse3.EntryAttributes()
            entry.st_mode = pyfuse3.ModeT(modes.S_IFDIR)
            entry.st_ino = pyfuse3.InodeT(
                (name == b".." and self._inodes[folder.inode].parent) or folder.inode
            )
            return None, entry
        node = await self._namespace.lookup(folder, name, listed=True)
        return node, self._attributes(node, await node.stat()) if node else None

    @request
    async def releasedir(self, fh: int) -> None:
        del self._listings[fh]

    async def fsyncdir(self, fh: int, datasync: bool) -> None:
        """Every change to a folder was durable when it returned."""

    @request
    async def statfs(self, ctx: pyfuse3.RequestContext) -> pyfuse3.StatvfsData:
        workspace, data = self.workspace, pyfuse3.StatvfsData()
        most = workspace.lease.identity.quota
        used = most if most == Quota() else await workspace.agents.usage(workspace.agent)
        size = _CAPACITY if most.size is None else most.size
        files = _FILES if most.files is None else most.files
        data.f_bsize = data.f_frsize = _UNIT
        data.f_blocks, data.f_files = size // _UNIT, files
        data.f_bfree = data.f_bavail = max(size - (used.size or 0), 0) // _UNIT
        data.f_ffree = data.f_favail = max(files - (used.files or 0), 0)
        data.f_namemax = 255
        return data

    @request
    async def getxattr(self, inode: int, name: bytes, ctx: pyfuse3.RequestContext) -> bytes:
        stat = await self._inodes.node(inode).stat()
        if (value := (stat.xattrs or {}).get(name)) is None:
            raise pyfuse3.FUSEError(errno.ENODATA)
        self.workspace.read_set.note_version(stat)
        return value

    @request
    async def listxattr(self, inode: int, ctx: pyfuse3.RequestContext) -> list[bytes]:
        return list((await self._inodes.node(inode).stat()).xattrs or ())

    @request
    async def setxattr(self, inode: int, name: bytes, value: bytes, ctx: pyfuse3.RequestContext) -> None:
        # An access list or a capability that is stored but not obeyed would mislead.
        if not name.startswith((b"user.", b"trusted.")):
            raise pyfuse3.FUSEError(errno.EOPNOTSUPP)
        await self._inodes.node(inode).set_attributes(Attributes(xattrs={name: value}), _caller(ctx))

    @request
    async def removexattr(self, inode: int, name: bytes, ctx: pyfuse3.RequestContext) -> None:
        await self.getxattr(inode, name, ctx)
        await self._inodes.node(inode).set_attributes(Attributes(xattrs={name: None}), _caller(ctx))
