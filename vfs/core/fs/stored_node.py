"""The stored tree, as nodes."""

import dataclasses
import errno
import os
import stat as modes
from contextlib import aclosing
from functools import partial

from msgspec.structs import asdict, replace

from backends import CairnError
from backends.postgres.arguments import Attributes, Link, Make, Remove, RenameMode, Update
from backends.postgres.driver.errors import ChangedError
from backends.postgres.replies import Invalidations, Opened, Receipt, Stat
from vfs.core.access.globs import Level
from vfs.core.commit.committer import Committer
from vfs.core.commit.save_groups import DirEntry, OpenSave, UnlinkedName
from vfs.core.content.reader import INLINE_LIMIT, ContentReader, forgotten
from vfs.core.fs.handles import FileHandle, OpenFiles
from vfs.core.fs.rename import Renamer
from vfs.core.nodes import Caller, Handle, Node, Page, is_writing
from vfs.core.processes import Processes
from vfs.core.session.metadata_cache import MetadataCache
from vfs.core.session.read_set import ReadSet
from vfs.core.write.flush import PreviousFlush
from vfs.core.write.save import Saver
from vfs.formats.file_names import has_file_type, is_mkstemp


@dataclasses.dataclass(eq=False, repr=False)
class StoredNode(Node):
    """A file, folder or link that is stored in Postgres: an inode, and the name by which it was reached."""

    observed = True

    _metadata: MetadataCache
    _contents: ContentReader
    _committer: Committer
    _saver: Saver
    _renamer: Renamer
    _files: OpenFiles
    _processes: Processes
    _read_set: ReadSet
    inode: int
    place: DirEntry
    source: int | None = None

    def _child(self, name: bytes, inode: int, source: int | None = None) -> "StoredNode":
        return dataclasses.replace(self, inode=inode, place=DirEntry(self.inode, name), source=source)

    async def stat(self) -> Stat:
        file = self._files.get(self.inode)
        return await (file.stat() if file else self._metadata.stat(self.inode))

    async def lookup(self, name: bytes, *, listed: bool = False) -> "StoredNode | None":
        place = DirEntry(self.inode, name)
        if not listed and self._saver.needs_context(place):
            stat = await self._saver.look_up_for_save(place)
        else:
            stat = await self._metadata.child(*place, fresh=not listed)
        return self._child(name, stat.inode, stat.source) if stat else None

    async def names(self, after: bytes = b"") -> Page:
        return await self._metadata.names(self.inode, after)

    async def hosts_scratch(self, name: bytes, targets: list[bytes]) -> bool:
        if not targets or await self.lookup(name, listed=True):
            return False
        for target in targets:
            is_likely = not target or has_file_type(target) or await self.lookup(target, listed=True)
            if is_likely and await self._metadata.calls.hosts_scratch(self.inode, target):
                return True
        return False

    async def readlink(self) -> bytes:
        await self._metadata.catch_up(lagging=True)
        self._read_set.note_version(stat := await self.stat())
        return stat.target or await super().readlink()

    async def prepare_open(self, flags: int) -> None:
        metadata = self._metadata
        if file := self._files.get(self.inode):
            # A commit that a last close set off may still be under way.
            async with file.lock:
                pass
        cached = metadata.cached_stat(self.inode)
        reads = flags & os.O_ACCMODE != os.O_WRONLY and not flags & os.O_TRUNC
        wants_bytes = reads and not (cached and (cached.size > INLINE_LIMIT or self._contents.has(cached)))
        if is_writing(flags):
            level = Level.APPEND if flags & os.O_APPEND and not flags & os.O_TRUNC else Level.WRITE
            is_known = cached is not None and self._saver.bases.is_probably_current(self.place, cached)
            await self._ask_to_open(
                level, wants_bytes, with_context=bool(flags & os.O_TRUNC) and not is_known
            )
        else:
            if cached and reads:
                metadata.prefetch.note_reading(cached)
            if not reads or (cached and self._contents.has(cached)):
                await metadata.catch_up(lagging=True)
            # A changed view has emptied the cache, and Postgres may now refuse the bytes.
            is_fetched = not reads or (cached and self._contents.has(cached))
            if not (is_fetched or (wants_bytes and cached and await self._fetch_with_neighbours(cached))):
                await self._ask_to_open(Level.READ, wants_bytes)
        if file := self._files.get(self.inode):
            await file.snapshot.wait(await metadata.stat(self.inode))

    async def _fetch_with_neighbours(self, believed: Stat) -> bool:
        """Returns whether that has caught up, and brought this file."""
        metadata = self._metadata
        if (batch := metadata.prefetch.batch_for(*self.place, believed)) is None:
            return False
        await metadata.fetch_page(self.place.folder, *batch, metadata.prefetch.credit)
        stat = metadata.cached_stat(self.inode)
        return stat is not None and self._contents.has(stat)

    async def _ask_to_open(self, level: Level, wants_bytes: bool, *, with_context: bool = False) -> None:
        def keep(changes: Invalidations, opened: Opened | None) -> None:
            if opened:
                self._metadata.keep_stat(changes, opened.stat)
                self._saver.stale.keep_context(self.place, opened.stat.version, opened.save_context)
                if opened.extents is not None:
                    self._contents.keep(opened.stat, opened.extents)

        call = partial(
            self._metadata.calls.open,
            inode=self.inode,
            access=int(level),
            prefetch_bytes=INLINE_LIMIT * wants_bytes,
        )
        call = partial(call, saving_as=self.place if with_context else None)
        if (opened := await self._metadata.ask(call, keep)) and level > Level.READ:
            self._committer.validator.note_opened(self._metadata.calls.tree, self.place, self.inode, opened)

    async def open(self, flags: int, caller: Caller) -> FileHandle:
        await self._processes.inspect(caller.pid)
        stat = await self._metadata.stat(self.inode)
        if not stat.is_file:
            raise CairnError(errno.EISDIR if stat.is_folder else errno.EINVAL, "That is not a regular file.")
        if stat.forgotten and not flags & os.O_TRUNC:
            raise forgotten()
        handle = await self._files.open(stat, self.place, flags, caller)
        if flags & os.O_ACCMODE != os.O_WRONLY and not flags & os.O_TRUNC:
            try:
                await self._files.report_read(stat, self.place)
            except CairnError:
                await handle.aclose()
                raise
        return handle

    async def note_copy_read(self, copied: Stat, copy: DirEntry, caller: Caller) -> None:
        """A read of a private backup is a read of this file, until that has been saved again."""
        current = self._metadata.cached_stat(self.inode)
        if current and current.content_version == copied.content_version:
            process = await self._processes.inspect(caller.pid)
            self._saver.bases.note_backup(self.place, copied, copy)
            self._saver.bases.note_open(copy, copied, process, is_counter=False)

    async def truncate(self, size: int, caller: Caller, handle: Handle | None) -> None:
        if not isinstance(handle, FileHandle) or handle.appends:
            await self.prepare_open(os.O_WRONLY)
        if isinstance(handle, FileHandle):
            await handle.truncate(size)
            return
        async with aclosing(await self.open(os.O_WRONLY, caller)) as own:
            await own.truncate(size)
            await own.sync()

    async def set_attributes(self, attributes: Attributes, caller: Caller) -> None:
        if file := self._files.get(self.inode):
            async with file.lock:
                if file.unlinked_here or (
                    file.is_saving and self._files.is_written_by(self.inode, caller.pid)
                ):
                    await file.set_attributes(attributes, caller.pid)
                    if file.unlinked_here:
                        await file.flush()
                    return
                await file.flush()
        save = self._saver.groups.for_attributes(await self._metadata.stat(self.inode), caller.pid)
        try:
            await self._committer.commit([Update(inode=self.inode, **asdict(attributes))], save)
        except ChangedError as error:
            raise CairnError(errno.ESTALE, "Another agent has removed the file.") from error
        save.dated = save.dated or attributes.mtime is not None
        self._saver.groups.remember(self.inode, save)

    async def create(self, name: bytes, mode: int, flags: int, caller: Caller) -> tuple[Node, Handle]:
        await self._processes.inspect(caller.pid)
        unlinked = self._saver.groups.take_unlinked(DirEntry(self.inode, name))
        while True:
            try:
                node, save = await self._make(
                    name, modes.S_IFREG | modes.S_IMODE(mode), caller, unlinked, flags=flags
                )
                break
            except CairnError as error:
                if error.errno != errno.EEXIST or flags & os.O_EXCL or name == b".vfs":
                    raise
            # Another mount made it first, and without O_EXCL that file is the one to open.
            await self._metadata.catch_up()
            if existing := await self.lookup(name, listed=True):
                await existing.prepare_open(flags)
                return existing, await existing.open(flags, caller)
        stat = await self._metadata.stat(node.inode)
        target = None
        if unlinked:
            target = self._saver.target_of(node.place, unlinked.stat, save, is_removed=not unlinked.backed_up)
        commit = save.last_commit
        empty = Stat(
            node.inode, stat.mode, version=commit, content=node.inode, written=commit, document=stat.document
        )
        self._saver.note_made(node.place, empty, save, target)
        handle = await self._files.open(stat, node.place, flags & ~os.O_TRUNC, caller)
        is_whole = handle.writes and (unlinked or flags & os.O_TRUNC)
        handle.file.begin_new(save, PreviousFlush(empty, True, target) if is_whole else None)
        return node, handle

    async def make(
        self, name: bytes, mode: int, caller: Caller, *, rdev: int = 0, target: bytes | None = None
    ) -> Node:
        return (await self._make(name, mode, caller, None, rdev, target))[0]

    async def _make(
        self,
        name: bytes,
        mode: int,
        caller: Caller,
        unlinked: UnlinkedName | None,
        rdev: int = 0,
        target: bytes | None = None,
        flags: int = 0,
    ) -> tuple["StoredNode", OpenSave]:
        def keep(changes: Invalidations, receipt: Receipt) -> None:
            if modes.S_ISDIR(mode) and changes.head == receipt.commit:
                self._metadata.keep_empty_folder(receipt.first_id)

        place = DirEntry(self.inode, name)
        save = self._saver.groups.for_making(place, caller.pid, unlinked)
        op = Make(self.inode, name, rdev, target, mode=mode, uid=caller.uid, gid=caller.gid)
        rules, is_temporary = self._committer.validator.rules(), is_mkstemp(flags, mode)
        op.scratch = modes.S_ISREG(mode) and rules.is_scratch(name, is_temporary=is_temporary)
        if op.scratch and is_temporary:
            op.copies = self._saver.bases.just_read(self._processes.known(caller.pid))
        op.succeeds = unlinked.stat.inode if unlinked else None
        receipt = await self._committer.commit([op], save, keep=keep)
        self._saver.groups.remember(receipt.first_id, save)
        if modes.S_ISREG(mode):
            self._committer.validator.note_opened(self._metadata.calls.tree, place, receipt.first_id, receipt)
        return self._child(name, receipt.first_id), save

    async def link(self, name: bytes, node: Node, caller: Caller) -> Node:
        if not isinstance(node, StoredNode):
            raise CairnError(errno.EXDEV, "Only a stored file can have a hard link. Copy it instead.")
        if file := self._files.get(node.inode):
            async with file.lock:
                await file.flush()
        stat = await self._metadata.stat(node.inode)
        save = self._saver.groups.for_completing(stat, caller.pid, replaces=False) or OpenSave(caller.pid)
        await self._committer.commit([Link(self.inode, name, node.inode)], save)
        return self._child(name, node.inode)

    async def remove(self, name: bytes, caller: Caller, *, folder: bool) -> None:
        place = DirEntry(self.inode, name)
        stat = None if folder else await self._metadata.child(self.inode, name, fresh=False)
        completed = stat and self._saver.groups.for_completing(stat, caller.pid, replaces=False)
        save = completed or OpenSave(caller.pid)

        def keep(changes: Invalidations, _: Receipt) -> None:
            nonlocal stat
            stat = stat and _removed_version(changes, place, stat)

        op = Remove(self.inode, name, folder)
        if caller.recheck_path:
            caller.recheck_path()
            op.paths_as_of = self._metadata.cursor.commit
        try:
            with self._files.unlinking(stat):
                await self._committer.commit([op], save, keep=keep)
        except ChangedError:
            await self._metadata.catch_up()
            if caller.recheck_path:
                caller.recheck_path()
            await self.remove(name, caller._replace(recheck_path=None), folder=folder)
            return
        if stat:
            self._saver.groups.note_unlinked(place, UnlinkedName(stat, save, backed_up=False))

    def address_of(self, name: bytes) -> tuple[int, bytes]:
        return self.inode, name

    async def rename(
        self, name: bytes, new_parent: Node, new_name: bytes, how: RenameMode, caller: Caller
    ) -> None:
        if not isinstance(new_parent, StoredNode):
            if target := new_parent.address_of(new_name):
                await self._metadata.calls.announce_move(self.address_of(name), target)
            raise new_parent.unreachable()
        old, new = DirEntry(self.inode, name), DirEntry(new_parent.inode, new_name)
        await self._processes.inspect(caller.pid)
        await self._renamer.rename(old, new, how, caller.pid)


def _removed_version(changes: Invalidations, place: DirEntry, believed: Stat) -> Stat:
    """What a removal took away, by its own reply. That is newer than any save that was still unheard of."""
    given = [
        inode for folder, name, inode in changes.entries if (folder, name) == place and inode is not None
    ]
    inode = given[-1] if given else believed.inode
    return next(
        (replace(stat, nlink=stat.nlink + 1) for stat in changes.stats if stat.inode == inode), believed
    )
