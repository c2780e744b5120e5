"""Everything that an agent sees, joined: the stored tree, what is attached to it, and this host's files."""

import errno
import os
import stat as modes
from contextlib import aclosing
from functools import partial

from msgspec.structs import replace

from backends import CairnError, UnfinishedError
from backends.postgres.arguments import Attributes, RenameMode
from vfs.core.commit.save_groups import DirEntry
from vfs.core.commit.validation import BrokenRuleError
from vfs.core.content.blocks import BLOCK_SIZE
from vfs.core.fs.local_paths import LocalPaths
from vfs.core.fs.stored_node import StoredNode
from vfs.core.hooks import Attached, Hooks, VirtualNames
from vfs.core.local.private_files import REJECTED, PrivateFile, PrivateFiles
from vfs.core.local.rejected import Refusals, scratch_reason
from vfs.core.nodes import Caller, Handle, Node, Page
from vfs.core.session.metadata_cache import MetadataCache
from vfs.core.session.read_set import ReadSet
from vfs.formats.file_names import is_set_aside, scratch_targets
from vfs.formats.paths import check_name, display_path


class Namespace:
    """All the names of one tree: stored, private, local, virtual and attached ones.

    Operations on names go through here. Those on one node go straight to it.
    """

    def __init__(
        self,
        root: StoredNode,
        private: PrivateFiles,
        refusals: Refusals,
        metadata: MetadataCache,
        hooks: Hooks,
        read_set: ReadSet,
    ) -> None:
        self.root = root
        self._metadata, self._hooks, self._read_set = metadata, hooks, read_set
        self._virtual: VirtualNames | None = None
        self.attached: Attached | None = None
        self._private = private
        self._refusals = refusals
        self.local: LocalPaths | None = None
        self._unlisted: dict[bytes, Node] = {}
        self._defaults: dict[bytes, Node] = {}
        # Stored files that an editor has renamed to scratch, and that scratch.
        self._masked: dict[DirEntry, PrivateFile] = {}

    def attach_unlisted(self, name: bytes, node: Node) -> None:
        self._unlisted[name] = node

    def attach_default(self, name: bytes, node: Node) -> None:
        """Listed at the root, unless a stored file has the name."""
        self._defaults[name] = node

    async def resolve(self, path: bytes) -> Node | None:
        """Symbolic links are not followed."""
        node: Node | None = self.root
        for name in path.split(b"/")[1:]:
            node = node and await self.lookup(node, name)
        return node

    async def lookup(self, folder: Node, name: bytes, *, listed: bool = False) -> Node | None:
        check_name(name)
        at_root, place = folder.inode == self.root.inode, DirEntry(folder.inode, name)
        if at_root and name in self._unlisted:
            return self._unlisted[name]
        if not listed and name.endswith(REJECTED):
            self._private.refresh(folder.inode)
        if private := self._private.get(place):
            return private
        if self._is_masked(place):
            return None
        parent, folder = folder, await self._holder(folder, name)
        node = await folder.lookup(name, listed=listed)
        if node and self._read_set.is_masked and not await self._shows(parent, name, node):
            return None
        if isinstance(node, StoredNode) and node.source and self.attached:
            return await self.attached.shown_for(node.source, node)
        if node is None and isinstance(folder, StoredNode) and self._hooks.virtual_names:
            self._virtual = self._virtual or self._hooks.virtual_names(self._metadata)
            node = await self._virtual.node(folder.inode, name)
        if node is None and b"?" in name and isinstance(folder, StoredNode):
            base, _, options = name.partition(b"?")
            plain = await self.lookup(folder, base, listed=True) if base else None
            return plain and plain.with_options(options)
        return node or (self._defaults.get(name) if at_root else None)

    async def _shows(self, folder: Node, name: bytes, node: Node) -> bool:
        """For a workflow's command. What is in `.vfs` or in a local folder has no path in a view."""
        path = self._refusals.folder_paths.get(folder.inode)
        if path is None and (
            isinstance(folder, StoredNode) or folder.inode in self._refusals.virtual_folders
        ):
            path = await self._refusals.folder_path(folder.inode)
        is_folder = not node.is_generated and (await node.stat()).is_folder
        place = self._metadata.calls.tree, folder.inode, name
        return path is None or self._read_set.shows_entry(place, path + b"/" + name + b"/" * is_folder)

    def _claim(self, folder: Node, name: bytes) -> None:
        check_name(name)
        self._read_set.note_making((self._metadata.calls.tree, folder.inode, name))

    async def names(self, folder: Node, after: bytes = b"") -> Page:
        if self.attached:
            self.attached.note_listing(folder.inode)
        page = await folder.names(after)
        if not after:
            self._private.refresh(folder.inode)
        extra = self._private.names(folder.inode)
        if self.local:
            extra += await self.local.names(folder)
        if folder.inode == self.root.inode:
            extra += self._defaults
        if not extra and not self._masked:
            return page
        names = [n for n in page.names if n not in extra and not self._is_masked(DirEntry(folder.inode, n))]
        return Page(names if after else extra + names, page.after)

    async def create(
        self, folder: Node, name: bytes, mode: int, flags: int, caller: Caller
    ) -> tuple[Node, Handle]:
        self._claim(folder, name)
        folder = await self._holder(folder, name, is_folder=False)
        place = DirEntry(folder.inode, name)
        if self._end_mask(place):
            flags = flags & ~os.O_EXCL | os.O_TRUNC
        try:
            return await folder.create(name, mode, flags, caller)
        except CairnError as error:
            if not await self._may_be_scratch(folder, name, error, flags, mode):
                raise
            file = self._private.new_scratch(place, mode, caller, scratch_reason(place, error))
        return file, await file.open(flags, caller)

    async def make(
        self,
        folder: Node,
        name: bytes,
        mode: int,
        caller: Caller,
        *,
        rdev: int = 0,
        target: bytes | None = None,
    ) -> Node:
        self._claim(folder, name)
        folder = await self._holder(folder, name, is_folder=modes.S_ISDIR(mode))
        return await folder.make(name, mode, caller, rdev=rdev, target=target)

    async def link(self, folder: Node, name: bytes, node: Node, caller: Caller) -> Node:
        self._claim(folder, name)
        holder = await self._holder(folder, name, is_folder=False)
        if not isinstance(node, PrivateFile):
            return await holder.link(name, node, caller)
        # A save that must replace nothing links its scratch to the name.
        return await self._save_private(node, holder, name, caller, exclusive=True)

    async def remove(self, folder: Node, name: bytes, caller: Caller, *, is_folder: bool) -> None:
        place = DirEntry(folder.inode, name)
        if private := self._private.get(place):
            self._private.discard(private, place.folder)
            self._unmask(private)
            return
        await self._require_unattached(folder, name)
        folder = await self._holder(folder, name)
        if is_folder:
            await self._require_no_private_files(folder, name)
        else:
            await self._require_no_cleanup(folder, place, caller)
        await folder.remove(name, caller, folder=is_folder)

    async def rename(
        self,
        folder: Node,
        name: bytes,
        new_folder: Node,
        new_name: bytes,
        how: RenameMode,
        caller: Caller,
        *,
        may_mask: bool = True,
    ) -> None:
        """`may_mask` lets an editor's refused rename to a scratch name seem to succeed."""
        self._claim(new_folder, new_name)
        await self._require_unattached(folder, name)
        await self._require_unattached(new_folder, new_name)
        if (
            self.local
            and await self.local.is_used()
            and (moved := await self.lookup(folder, name, listed=True))
        ):
            new_folder = await self._holder(new_folder, new_name, is_folder=(await moved.stat()).is_folder)
            folder = folder if isinstance(moved, PrivateFile) else await self._holder(folder, name)
        old, new = DirEntry(folder.inode, name), DirEntry(new_folder.inode, new_name)
        private = self._private.get(old)
        if how == "exchange" and (private or self._private.get(new)):
            raise CairnError(errno.EINVAL, "A private file cannot be exchanged with another.")
        try:
            if private:
                await self._save_private(private, new_folder, new_name, caller, exclusive=how == "keep")
                self._private.discard(private, old.folder)
            else:
                await self._require_no_private_files(new_folder, new_name)
                await folder.rename(name, new_folder, new_name, how, caller)
        except (BrokenRuleError, UnfinishedError) as error:
            # mv reports EINVAL as a move of a folder into itself.
            raise CairnError(errno.EPERM, error.message, error.path) from error
        except CairnError as error:
            if private and error.errno == errno.EACCES and self._private.get(new):
                self._private.move(old, new)
                return
            may_stay_private = how != "exchange" and may_mask and (private or is_set_aside(new_name))
            if not may_stay_private or not await self._may_be_scratch(new_folder, new_name, error):
                raise
            if private:
                self._private.move(old, new)
                if not private.is_rejected:
                    self._private.set_reason(private, new.folder, scratch_reason(new, error))
            else:
                await self._mask(folder, name, new, caller, error)
            return
        self._end_mask(new)
        self._refusals.note_saved(new)
        if replaced := self._private.get(new):
            self._private.discard(replaced, new.folder)

    async def _holder(self, folder: Node, name: bytes, *, is_folder: bool | None = None) -> Node:
        return await self.local.holder(folder, name, is_folder=is_folder) if self.local else folder

    async def _may_be_scratch(
        self, folder: Node, name: bytes, refusal: CairnError, flags: int = 0, mode: int = 0
    ) -> bool:
        return refusal.errno == errno.EACCES and await folder.hosts_scratch(
            name, scratch_targets(name, flags, mode)
        )

    async def _save_private(
        self, file: PrivateFile, folder: Node, name: bytes, caller: Caller, *, exclusive: bool = False
    ) -> Node:
        """An ordinary save of the file's bytes, so it is checked and merged like any other."""
        if file.has_failed_write:
            raise CairnError(
                errno.EIO,
                f"{display_path(name)}: not saved: a write to its temporary file failed. Write it again.",
            )
        exclusive = exclusive and not self._is_masked(DirEntry(folder.inode, name))
        flags = os.O_WRONLY | os.O_TRUNC | (os.O_EXCL if exclusive else 0)
        node, handle = await folder.create(name, file.mode, flags, caller)
        async with aclosing(handle):
            stat = await file.stat()
            for offset in range(0, stat.size, BLOCK_SIZE):
                await handle.write(offset, os.pread(file.descriptor, BLOCK_SIZE, offset))
            if file.dated:
                await node.set_attributes(Attributes(mtime=stat.mtime), caller)
            await handle.sync()
        file.save_again = partial(self._save_private, file, folder, name, caller)
        return node

    async def _mask(
        self, folder: Node, name: bytes, scratch: DirEntry, caller: Caller, refusal: CairnError
    ) -> None:
        """The stored file stays where it is, and only looks renamed on this mount."""
        node = await folder.lookup(name)
        if node is None or not (stat := await node.stat()).is_file:
            raise refusal
        await node.prepare_open(os.O_WRONLY)
        # Not opened for reading, which would move the base of the save that is about to come.
        async with aclosing(await node.open(os.O_WRONLY, caller)) as handle:
            reason = scratch_reason(scratch, refusal)
            reason = replace(reason, what=f"A copy of {display_path(name)}, which only seemed to be renamed,")
            copy = self._private.new_scratch(scratch, stat.mode, caller, reason)
            try:
                for offset in range(0, stat.size, BLOCK_SIZE):
                    copy.write(offset, await handle.read(offset, BLOCK_SIZE))
            except CairnError:
                self._private.discard(copy, scratch.folder)
                raise
        self._masked[DirEntry(folder.inode, name)] = copy
        if isinstance(node, StoredNode):
            copy.on_read = partial(node.note_copy_read, stat, scratch)

    def _end_mask(self, place: DirEntry) -> bool:
        """For a name that is made again. What was set aside is then only a copy of an earlier version."""
        backup = self._masked.pop(place, None)
        if backup:
            backup.is_unsaved = False
        return backup is not None and not backup.is_purged

    def _is_masked(self, place: DirEntry) -> bool:
        return place in self._masked and not self._masked[place].is_purged

    def _unmask(self, scratch: PrivateFile) -> None:
        self._masked = {place: file for place, file in self._masked.items() if file is not scratch}

    async def _require_no_cleanup(self, folder: Node, place: DirEntry, caller: Caller) -> None:
        if self._refusals.cleanups.take(place, caller.pid) and (node := await folder.lookup(place.name)):
            # A pause or a lock is the better reason, since a second try would fail too.
            await node.prepare_open(os.O_WRONLY)
            raise CairnError(
                errno.EPERM,
                f"{display_path(place.name)}: not removed: it holds the content from before the write "
                "that failed, "
                "and nothing of that write. To remove it all the same, try again.",
            )

    async def _require_unattached(self, folder: Node, name: bytes) -> None:
        if folder.inode == self.root.inode and (
            name in self._unlisted or (name in self._defaults and not await folder.lookup(name))
        ):
            raise CairnError(
                errno.EACCES, f"/{display_path(name)} is part of the mount, and cannot be changed."
            )

    async def _require_no_private_files(self, parent: Node, name: bytes) -> None:
        is_local = self.local and await self.local.is_used()
        folder = await parent.lookup(name, listed=True) if is_local or self._private.places() else None
        if folder:
            self._private.refresh(folder.inode)
        if folder and (self._private.names(folder.inode) or (self.local and await self.local.names(folder))):
            raise CairnError(errno.ENOTEMPTY, f"{display_path(name)} holds private or local files.")
