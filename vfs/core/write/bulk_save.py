"""Saving several whole files as one commit, for a program that has their bytes at hand."""

import errno
import os
import stat as modes
import time
from collections.abc import Sequence
from typing import NamedTuple

from backends import CairnError
from backends.postgres.arguments import Make, Op, Update, made_by
from backends.postgres.driver.errors import ChangedError
from backends.postgres.replies import Stat
from vfs.core.commit.committer import Committer
from vfs.core.commit.save_groups import OpenSave
from vfs.core.content.blocks import Blocks
from vfs.core.content.write_buffer import edit_of
from vfs.core.session.metadata_cache import ROOT, MetadataCache
from vfs.formats.paths import display_path


class NewText(NamedTuple):
    """A whole file to be saved."""

    path: bytes
    data: bytes
    # The version that it takes the place of; None if there must be no file yet.
    over: Stat | None = None


class NewFiles:
    """The ops of a commit that makes files, and the folders that are missing above them."""

    def __init__(self, metadata: MetadataCache) -> None:
        self._metadata = metadata
        self._folders = {b"": ROOT}
        self.ops: list[Op] = []

    async def make(self, path: bytes, mode: int) -> Make:
        above, _, name = path.rpartition(b"/")
        op = Make(await self.folder(above), name, mode=mode, uid=os.getuid(), gid=os.getgid())
        self.ops.append(op)
        return op

    async def folder(self, path: bytes) -> int:
        if path not in self._folders:
            above, _, name = path.rpartition(b"/")
            parent = await self.folder(above)
            found = await self._metadata.child(parent, name, fresh=False) if parent > 0 else None
            if found and not found.is_folder:
                raise CairnError(
                    errno.ENOTDIR, f"{display_path(path)} is not a folder. Move it out of the way."
                )
            self._folders[path] = found.inode if found else made_by(len(self.ops))
            if not found:
                await self.make(path, modes.S_IFDIR | 0o755)
        return self._folders[path]


async def save_all(
    metadata: MetadataCache,
    committer: Committer,
    blocks: Blocks,
    texts: Sequence[NewText],
    label: str | None,
    last: Sequence[Op] = (),
) -> int:
    """Makes missing folders, and returns the commit. Raises `ChangedError` if a file is not as expected."""
    await metadata.catch_up()
    new_files = NewFiles(metadata)
    for path, data, over in texts:
        edit = await edit_of(blocks, data)
        if over:
            new_files.ops.append(
                Update(inode=over.inode, edit=edit, expect=over.written, mtime=time.time_ns())
            )
        else:
            (await new_files.make(path, modes.S_IFREG | 0o644)).edit = edit
    try:
        return (await committer.commit([*new_files.ops, *last], OpenSave(os.getpid()), label=label)).commit
    except CairnError as error:
        if error.errno in (errno.EEXIST, errno.ENOENT):
            raise ChangedError(errno.ESTALE, f"{error.message} Try again.") from error
        raise
