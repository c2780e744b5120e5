"""Renaming in the stored tree. A rename is often the last step of a save, and may then be stale."""

import errno
from collections.abc import Sequence
from functools import partial

from msgspec.structs import replace

from backends import CairnError, UnfinishedError
from backends.postgres.arguments import Edit, Op, Rename, RenameMode, Update
from backends.postgres.driver.errors import ChangedError
from backends.postgres.replies import Receipt, Stat
from vfs.core.commit.save_groups import DirEntry, OpenSave, UnlinkedName
from vfs.core.commit.validation import BrokenRuleError
from vfs.core.content.write_buffer import WriteBuffer
from vfs.core.fs.handles import OpenFiles
from vfs.core.local.rejected import MAX_COPY_SIZE
from vfs.core.session.metadata_cache import missing
from vfs.core.write.save import (
    SaveRequest,
    require_acceptable,
    save,
    submission_of,
    target_of,
    until_unchanged,
)
from vfs.core.write.services import Core
from vfs.formats.file_names import is_backup, is_scratch_in_base


class _Rename(SaveRequest):
    def __init__(
        self, core: Core, files: OpenFiles, op: Rename, source: Stat, replaced: Stat | None, group: OpenSave
    ) -> None:
        self._core, self._files, self._op, self._source, self._replaced = core, files, op, source, replaced
        self.place, self.group = DirEntry(op.new_parent, op.new_name), group
        # Whether the file was written in order to take this name.
        self.is_save = False
        self._is_merged = False

    async def commit(self, merged: Edit | None, record: Sequence[Op]) -> Receipt:
        op, source, replaced = self._op, self._source, self._replaced
        if source.is_file and op.how == "replace":
            # A file that has come since the lookup must be met as a target too.
            op.expect = replaced.written if replaced else 0
        self._is_merged = merged is not None
        update = [Update(inode=source.inode, edit=merged, expect=source.written)] if merged else []
        with self._files.unlinking(replaced):
            return await self._core.committer.commit(
                [*update, op, *record], self.group, inode=replaced.inode if replaced else None
            )

    async def version(self, receipt: Receipt) -> Stat | None:
        if not (self.is_save or self.target):
            return None
        stat = await self._core.metadata.stat(self._source.inode)
        if receipt.is_rewritten or self._is_merged:
            return stat if stat.written == receipt.commit else None
        return replace(self._source, version=receipt.commit, document=stat.document)


async def rename(
    core: Core, files: OpenFiles, old: DirEntry, new: DirEntry, how: RenameMode, pid: int
) -> None:
    await core.processes.inspect(pid)
    unlinked = core.saves.take_unlinked(new)

    async def attempt() -> None:
        source = await core.metadata.child(*old, fresh=False) or await core.metadata.child(*old, fresh=True)
        if source is None:
            raise missing()
        if file := files.get(source.inode):
            async with file.turn:
                await file.flush()
            source = await core.metadata.stat(source.inode)
        try:
            await _rename(core, files, source, old, new, how, pid, unlinked)
        except ChangedError:
            raise
        except CairnError as error:
            # The kernel answers ESTALE by trying again, and that try must be judged the same way.
            if unlinked:
                core.saves.vacate(new, unlinked)
            if error.errno == errno.EXDEV:
                # The program is likely to copy instead, and hide rules must follow that too.
                await core.calls.announce_move(old, new)
            if isinstance(error, BrokenRuleError | UnfinishedError) and how != "exchange":
                await _keep_if_saving(core, source, new, pid, error)
            raise
        if file:
            file.place = new

    await until_unchanged(core, attempt)


async def _keep_if_saving(core: Core, source: Stat, new: DirEntry, pid: int, error: CairnError) -> None:
    """sed and its like remove their new file when its rename fails."""
    if 0 < source.size <= MAX_COPY_SIZE and core.saves.for_landing(source, pid, replaces=True):
        kept = await core.refusals.keep(new, WriteBuffer(core.blocks), source, error)
        raise BrokenRuleError(kept.errno, kept.message, kept.path) from error


async def _awaits_renaming(core: Core, folder: int, save: OpenSave) -> bool:
    """Whether the new text is ready beside the file, as with `sed -i.bak`. A swap file is not that."""
    if save.made is None or not save.made_scratch or save.made.startswith(b"."):
        return False
    return await core.metadata.child(folder, save.made, fresh=False) is not None


async def _rename(
    core: Core,
    files: OpenFiles,
    source: Stat,
    old: DirEntry,
    new: DirEntry,
    how: RenameMode,
    pid: int,
    unlinked: UnlinkedName | None,
) -> None:
    replaced = await core.metadata.child(*new, fresh=False) if source.is_file and how == "replace" else None
    if replaced:
        unlinked = None
    theirs = replaced or (unlinked.stat if unlinked else None)
    saving = core.saves.for_landing(source, pid, replaces=theirs is not None) if how != "exchange" else None
    group = saving or core.saves.for_moving(new.name, pid)
    op = Rename(*old, *new, how, succeeds=unlinked.stat.inode if unlinked and saving else None)
    op.scratch = source.is_file and how != "exchange" and is_scratch_in_base(new.name)

    if not saving and await _awaits_renaming(core, old.folder, group):
        # Refused any later, the save would leave the file under its backup's name.
        await require_acceptable(core, old, source, group)

    request = _Rename(core, files, op, source, replaced, group)
    request.is_save = saving is not None
    if theirs and theirs.is_file and source.is_file and theirs.inode != source.inode:
        is_removed = unlinked is not None and not unlinked.backed_up
        request.target = target_of(core, new, theirs, group, is_removed=is_removed)
        read = partial(core.contents.read_all, source)
        submission = submission_of(core, request.target, group, source.inode, source.size, read)
        overwrites = submission.overwrites if saving else "another file was moved over it"
        request.submission = replace(submission, overwrites=overwrites, is_quiet=source.quiet)
    await save(core, request)

    if saving:
        saving.made = None
        core.saves.remember(source.inode, saving)
        core.bases.forget_after(old, 0)
    elif is_backup(new.name) and how != "exchange":
        # The bases stay behind, for the file that is about to be made there.
        moved = await core.metadata.child(*new, fresh=False)
        left = moved if moved and moved.stamp != source.stamp else source
        core.saves.vacate(old, UnlinkedName(left, group, True))
        core.bases.note_backup(old, left, new)
    else:
        core.bases.move(old, new, exchange=how == "exchange")
