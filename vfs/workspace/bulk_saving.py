"""Saving several whole files as one commit, for a program that has their bytes at hand."""

import errno
import os
import stat as modes
import time
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from backends import CairnError
from backends.postgres.errors import ChangedError, RehearsedError
from backends.postgres.records import Stat
from backends.postgres.requests import Make, Rehearse, Step, Update, made_by
from vfs.workspace.core import Core
from vfs.workspace.draft import edit_of
from vfs.workspace.paths import shown
from vfs.workspace.replica import ROOT
from vfs.workspace.saves import OpenSave


class NewText(NamedTuple):
    path: bytes
    data: bytes
    # The version that it takes the place of; None if there must be no file yet.
    over: Stat | None = None


class Making:
    """The steps of a commit that makes files, and the folders that are missing above them."""

    def __init__(self, core: Core) -> None:
        self._core = core
        self._folders = {b"": ROOT}
        self.steps: list[Step] = []

    async def make(self, path: bytes, mode: int) -> Make:
        above, _, name = path.rpartition(b"/")
        step = Make(await self.folder(above), name, mode=mode, uid=os.getuid(), gid=os.getgid())
        self.steps.append(step)
        return step

    async def folder(self, path: bytes) -> int:
        if path not in self._folders:
            above, _, name = path.rpartition(b"/")
            parent = await self.folder(above)
            found = await self._core.replica.child(parent, name, fresh=False) if parent > 0 else None
            if found and not found.is_folder:
                raise CairnError(errno.ENOTDIR, f"{shown(path)} is not a folder. Move it out of the way.")
            self._folders[path] = found.inode if found else made_by(len(self.steps))
            if not found:
                await self.make(path, modes.S_IFDIR | 0o755)
        return self._folders[path]


async def save_all(core: Core, texts: Sequence[NewText], label: str | None, last: Sequence[Step] = ()) -> int:
    """Makes missing folders, and returns the commit. Raises `ChangedError` if a file is not as expected."""
    await core.replica.catch_up()
    making = Making(core)
    for path, data, over in texts:
        edit = await edit_of(core.blocks, data)
        if over:
            making.steps.append(
                Update(inode=over.inode, edit=edit, expect=over.written, mtime=time.time_ns())
            )
        else:
            (await making.make(path, modes.S_IFREG | 0o644)).edit = edit
    try:
        return (
            await core.committer.commit([*making.steps, *last], OpenSave(os.getpid()), label=label)
        ).commit
    except CairnError as error:
        if error.errno in (errno.EEXIST, errno.ENOENT):
            raise ChangedError(errno.ESTALE, f"{error.message} Try again.") from error
        raise


async def rehearse_all(core: Core, texts: Sequence[NewText]) -> None:
    """Raises what `save_all` would, and saves nothing."""
    with suppress(RehearsedError):
        await save_all(core, texts, None, [Rehearse(checked=True)])
