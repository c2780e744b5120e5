"""Renaming in the stored tree. A rename is often the last step of a save, and may then be stale."""

import errno
from collections.abc import Sequence
from functools import partial

from msgspec.structs import replace

from backends import CairnError, UnfinishedError
from backends.postgres.errors import ChangedError
from backends.postgres.records import Receipt, Stat
from backends.postgres.requests import Edit, Rename, RenameMode, Step, Update
from vfs.workspace.checks import BrokenRuleError
from vfs.workspace.core import Core
from vfs.workspace.draft import Draft
from vfs.workspace.handles import OpenFiles
from vfs.workspace.names import is_backup, is_scratch_in_base
from vfs.workspace.refusals import LARGEST_COPY
from vfs.workspace.replica import missing
from vfs.workspace.save import (
    SaveRequest,
    require_acceptable,
    save,
    submission_of,
    target_of,
    until_unchanged,
)
from vfs.workspace.saves import OpenSave, Place, Vacancy


class _Rename(SaveRequest):
    def __init__(
        self, core: Core, files: OpenFiles, op: Rename, source: Stat, replaced: Stat | None, group: OpenSave
    ) -> None:
        self._core, self._files, self._op, self._source, self._replaced = core, files, op, source, replaced
        self.place, self.group = Place(op.new_parent, op.new_name), group
        # Whether the file was written in order to take this name.
        self.is_save = False
        self._is_merged = False

    async def commit(self, merged: Edit | None, record: Sequence[Step]) -> Receipt:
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
        stat = await self._core.replica.stat(self._source.inode)
        if receipt.is_rewritten or self._is_merged:
            return stat if stat.written == receipt.commit else None
        return replace(self._source, version=receipt.commit, document=stat.document)


async def rename(core: Core, files: OpenFiles, old: Place, new: Place, how: RenameMode, pid: int) -> None:
    await core.processes.inspect(pid)
    vacancy = core.saves.take_vacancy(new)

    async def attempt() -> None:
        source = await core.replica.child(*old, fresh=False) or await core.replica.child(*old, fresh=True)
        if source is None:
            raise missing()
        if file := files.get(source.inode):
            async with file.turn:
                await file.flush()
            source = await core.replica.stat(source.inode)
        try:
            await _rename(core, files, source, old, new, how, pid, vacancy)
        except ChangedError:
            raise
        except CairnError as error:
            # The kernel answers ESTALE by trying again, and that try must be judged the same way.
            if vacancy:
                core.saves.vacate(new, vacancy)
            if error.errno == errno.EXDEV:
                # The program is likely to copy instead, and hide rules must follow that too.
                await core.calls.announce_move(old, new)
            if isinstance(error, BrokenRuleError | UnfinishedError) and how != "exchange":
                await _keep_if_saving(core, source, new, pid, error)
            raise
        if file:
            file.place = new

    await until_unchanged(core, attempt)


async def _keep_if_saving(core: Core, source: Stat, new: Place, pid: int, error: CairnError) -> None:
    """sed and its like remove their new file when its rename fails."""
    if 0 < source.size <= LARGEST_COPY and core.saves.for_landing(source, pid, replaces=True):
        kept = await core.refusals.keep(new, Draft(core.blocks), source, error)
        raise BrokenRuleError(kept.errno, kept.message, kept.path) from error


async def _awaits_renaming(core: Core, folder: int, save: OpenSave) -> bool:
    """Whether the new text is ready beside the file, as with `sed -i.bak`. A swap file is not that."""
    if save.made is None or not save.made_scratch or save.made.startswith(b"."):
        return False
    return await core.replica.child(folder, save.made, fresh=False) is not None


async def _rename(
    core: Core,
    files: OpenFiles,
    source: Stat,
    old: Place,
    new: Place,
    how: RenameMode,
    pid: int,
    vacancy: Vacancy | None,
) -> None:
    replaced = await core.replica.child(*new, fresh=False) if source.is_file and how == "replace" else None
    if replaced:
        vacancy = None
    theirs = replaced or (vacancy.stat if vacancy else None)
    saving = core.saves.for_landing(source, pid, replaces=theirs is not None) if how != "exchange" else None
    group = saving or core.saves.for_moving(new.name, pid)
    op = Rename(*old, *new, how, succeeds=vacancy.stat.inode if vacancy and saving else None)
    op.scratch = source.is_file and how != "exchange" and is_scratch_in_base(new.name)

    if not saving and await _awaits_renaming(core, old.folder, group):
        # Refused any later, the save would leave the file under its backup's name.
        await require_acceptable(core, old, source, group)

    request = _Rename(core, files, op, source, replaced, group)
    request.is_save = saving is not None
    if theirs and theirs.is_file and source.is_file and theirs.inode != source.inode:
        is_removed = vacancy is not None and not vacancy.backed_up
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
        moved = await core.replica.child(*new, fresh=False)
        left = moved if moved and moved.stamp != source.stamp else source
        core.saves.vacate(old, Vacancy(left, group, True))
        core.bases.note_backup(old, left, new)
    else:
        core.bases.move(old, new, exchange=how == "exchange")
