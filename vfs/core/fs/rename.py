"""Renaming in the stored tree. A rename is often the last step of a save, and may then be stale."""

import errno
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from msgspec.structs import replace

from backends import CairnError, UnfinishedError
from backends.postgres.arguments import Edit, Op, Rename, RenameMode, Update
from backends.postgres.driver.errors import ChangedError
from backends.postgres.replies import Receipt, Stat
from vfs.core.commit.committer import Committer
from vfs.core.commit.save_groups import DirEntry, OpenSave, UnlinkedName
from vfs.core.commit.validation import BrokenRuleError
from vfs.core.content.reader import ContentReader
from vfs.core.content.write_buffer import WriteBuffer
from vfs.core.fs.handles import OpenFiles
from vfs.core.local.rejected import MAX_COPY_SIZE, Refusals
from vfs.core.session.metadata_cache import MetadataCache, missing
from vfs.core.write.failed_writes import IncompleteFiles
from vfs.core.write.save import Saver, SaveRequest
from vfs.formats.file_names import is_backup


class _Rename(SaveRequest):
    def __init__(
        self, files: OpenFiles, op: Rename, source: Stat, replaced: Stat | None, group: OpenSave
    ) -> None:
        self._files, self._op, self._source, self._replaced = files, op, source, replaced
        self.place, self.group = DirEntry(op.new_parent, op.new_name), group
        # Whether the file was written in order to take this name.
        self.is_save = False
        self._is_merged = False

    async def commit(self, committer: Committer, merged: Edit | None, stale_op: Sequence[Op]) -> Receipt:
        op, source, replaced, rules = self._op, self._source, self._replaced, committer.validator.rules()
        if source.is_file and op.how == "replace":
            # A file that has come since the lookup must be met as a target too.
            op.expect = replaced.written if replaced else 0
        op.scratch = source.is_file and op.how != "exchange" and rules.is_scratch(op.new_name)
        self._is_merged = merged is not None
        update = [Update(inode=source.inode, edit=merged, expect=source.written)] if merged else []
        with self._files.unlinking(replaced):
            return await committer.commit(
                [*update, op, *stale_op], self.group, inode=replaced.inode if replaced else None
            )

    async def version(self, metadata: MetadataCache, receipt: Receipt) -> Stat | None:
        if not (self.is_save or self.target):
            return None
        stat = await metadata.stat(self._source.inode)
        if receipt.is_rewritten or self._is_merged:
            return stat if stat.written == receipt.commit else None
        return replace(self._source, version=receipt.commit, document=stat.document)


@dataclass(eq=False, repr=False)
class Renamer:
    """Renames in one tree. A rename over a file is a save of that file, and is merged like any other."""

    _metadata: MetadataCache
    _contents: ContentReader
    _saver: Saver
    _refusals: Refusals
    _incomplete: IncompleteFiles
    _files: OpenFiles

    async def rename(self, old: DirEntry, new: DirEntry, how: RenameMode, pid: int) -> None:
        if how != "exchange":
            await self._incomplete.require_renamable(old, new)
        metadata, unlinked = self._metadata, self._saver.groups.take_unlinked(new)

        async def attempt() -> None:
            source = await metadata.child(*old, fresh=False) or await metadata.child(*old, fresh=True)
            if source is None:
                raise missing()
            if file := self._files.get(source.inode):
                async with file.lock:
                    await file.flush()
                source = await metadata.stat(source.inode)
            try:
                await self._rename(source, old, new, how, pid, unlinked)
            except ChangedError:
                raise
            except CairnError as error:
                # The kernel answers ESTALE by trying again, and that try must be treated the same way.
                if unlinked:
                    self._saver.groups.note_unlinked(new, unlinked)
                if error.errno == errno.EXDEV:
                    # The program is likely to copy instead, and hide rules must follow that too.
                    await metadata.calls.announce_move(old, new)
                if isinstance(error, BrokenRuleError | UnfinishedError) and how != "exchange":
                    await self._keep_if_saving(source, new, pid, error)
                raise
            if file:
                file.place = new

        await self._saver.until_unchanged(attempt)

    async def _keep_if_saving(self, source: Stat, new: DirEntry, pid: int, error: CairnError) -> None:
        """sed and its like remove their new file when its rename fails."""
        if 0 < source.size <= MAX_COPY_SIZE and self._saver.groups.for_completing(source, pid, replaces=True):
            kept = await self._refusals.keep(new, WriteBuffer(self._contents.blocks), source, error)
            raise BrokenRuleError(kept.errno, kept.message, kept.path) from error

    async def _awaits_renaming(self, folder: int, save: OpenSave) -> bool:
        """Whether the new text is ready beside the file, as with `sed -i.bak`. A swap file is not that."""
        if save.made is None or not save.made_scratch or save.made.startswith(b"."):
            return False
        return await self._metadata.child(folder, save.made, fresh=False) is not None

    async def _rename(
        self,
        source: Stat,
        old: DirEntry,
        new: DirEntry,
        how: RenameMode,
        pid: int,
        unlinked: UnlinkedName | None,
    ) -> None:
        metadata, groups = self._metadata, self._saver.groups
        replaced = await metadata.child(*new, fresh=False) if source.is_file and how == "replace" else None
        if replaced:
            unlinked = None
        theirs = replaced or (unlinked.stat if unlinked else None)
        saving = (
            groups.for_completing(source, pid, replaces=theirs is not None) if how != "exchange" else None
        )
        group = saving or groups.for_moving(new.name, pid)
        op = Rename(*old, *new, how, succeeds=unlinked.stat.inode if unlinked and saving else None)

        if not saving and await self._awaits_renaming(old.folder, group):
            # Refused any later, the save would leave the file under its backup's name.
            await self._saver.require_acceptable(old, source, group)

        request = _Rename(self._files, op, source, replaced, group)
        request.is_save = saving is not None
        if theirs and theirs.is_file and source.is_file and theirs.inode != source.inode:
            is_removed = unlinked is not None and not unlinked.backed_up
            request.target = self._saver.target_of(new, theirs, group, is_removed=is_removed)
            read = partial(self._contents.read_all, source)
            submission = self._saver.submission_of(request.target, group, source.inode, source.size, read)
            overwrites = submission.overwrites if saving else "another file was moved over it"
            request.submission = replace(submission, overwrites=overwrites, is_quiet=source.quiet)
        await self._saver.save(request)

        if saving:
            saving.made = None
            groups.remember(source.inode, saving)
            self._saver.bases.forget_after(old, 0)
        elif is_backup(new.name) and how != "exchange":
            # The bases stay behind, for the file that is about to be made there.
            moved = await metadata.child(*new, fresh=False)
            left = moved if moved and moved.content_version != source.content_version else source
            groups.note_unlinked(old, UnlinkedName(left, group, True))
            self._saver.bases.note_backup(old, left, new)
        else:
            self._saver.bases.move(old, new, exchange=how == "exchange")
