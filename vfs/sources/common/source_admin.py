"""Adding, changing and removing sources, and committing what comes from them, for the owner."""

import errno
import os
import stat as modes
import time
from collections.abc import AsyncIterable, Sequence
from typing import Any

from backends import CairnError
from backends.postgres.api.sources import SourceCalls
from backends.postgres.arguments import (
    LIVE,
    MAIN,
    Attach,
    Detach,
    Logged,
    Make,
    Manage,
    Op,
    Remove,
    Update,
    made_by,
)
from backends.postgres.replies import Source, SourceChange, Stat
from vfs.core.commit.save_groups import OpenSave
from vfs.core.content.blocks import BLOCK_SIZE
from vfs.core.content.write_buffer import WriteBuffer
from vfs.core.fs.open_trees import OpenTree
from vfs.core.session.metadata_cache import ROOT
from vfs.formats.paths import display_path
from vfs.workspace import Workspace

_CHANGES_PER_COMMIT = 1000


class SourceAdmin:
    """The owner's operations on sources. They all go to main."""

    def __init__(self, workspace: Workspace) -> None:
        self._workspace, self._calls = workspace, SourceCalls(workspace.calls.on(LIVE))

    @property
    def _main(self) -> OpenTree:
        return self._workspace.trees.open(MAIN)

    async def all(self) -> list[Source]:
        """Those in the caller's view."""
        return await self._calls.all()

    async def add(
        self,
        path: bytes,
        settings: dict[str, Any],
        secret: str | None,
        secret_of: int | None,
        *,
        is_folder: bool,
    ) -> None:
        """The folders above it are made.

        A file's source goes at a new path, and a folder's also at an empty one.
        """
        metadata = self._main.metadata
        await metadata.catch_up()
        ops: list[Op] = [Manage()]
        inode = ROOT
        there: Stat | None = await metadata.stat(ROOT)
        names = path.split(b"/")[1:]
        for depth, name in enumerate(names, 1):
            if there and there.source and (is_folder or depth < len(names)):
                raise CairnError(
                    errno.EINVAL, f"{display_path(path)} is inside another source. Choose another path."
                )
            there = there and await metadata.child(there.inode, name, fresh=False)
            as_folder = is_folder or depth < len(names)
            if there and not (there.is_folder and as_folder):
                raise CairnError(
                    errno.EEXIST,
                    f"{display_path(path)} is taken. Choose a new path, or remove what is there.",
                )
            if not there:
                mode = modes.S_IFDIR | 0o755 if as_folder else modes.S_IFREG | 0o444
                ops.append(Make(inode, name, mode=mode, uid=os.getuid(), gid=os.getgid()))
            inode = there.inode if there else made_by(len(ops) - 1)
        await self._commit(
            [*ops, Attach(inode, settings, secret, secret_of)], f"Add the source {display_path(path)[:2000]}"
        )

    async def change(self, source: Source, settings: dict[str, Any], secret: str | None) -> None:
        await self._calls.change(source.id, settings, secret)

    async def remove(self, source: Source) -> None:
        """A file with content, or a folder with saved queries, stays as an ordinary one."""
        stored, (folder, _, name) = await self._stored(source), source.path.rpartition(b"/")
        ops: list[Op] = [Manage(), Detach(stored.inode)]
        parent = await self._main.metadata.at(folder)
        is_empty = not (await self._main.metadata.children(stored.inode) if stored.is_folder else stored.size)
        if parent and (is_empty or parent.source):
            ops.append(Remove(parent.inode, name, stored.is_folder))
        await self._commit(ops, f"Remove the source {display_path(source.path)[:2000]}")

    async def claim_refresh(self, source: Source) -> bool:
        """Whether its interval has passed. Among several workers, only one is told so."""
        return await self._calls.claim_refresh(source.id)

    async def note_refresh(self, source: Source, problem: str | None) -> None:
        await self._calls.note_refresh(source.id, problem)

    async def save_result(self, source: Source, chunks: AsyncIterable[bytes]) -> bool:
        """Makes these the content of a scheduled source's file, and returns whether that changed it."""
        contents, stored = self._main.contents, await self._stored(source)
        buffer, offset, is_same = WriteBuffer(contents.blocks), 0, not stored.forgotten
        buffer.truncate(0)
        async for chunk in chunks:
            # Nothing is uploaded for as long as it matches what is stored.
            if is_same and chunk != await contents.read(stored, offset, offset + len(chunk)):
                is_same = False
                await self._copy_start(buffer, stored, offset)
            if chunk and not is_same:
                buffer.write(offset, chunk)
                await buffer.spill(BLOCK_SIZE - 1)
            offset += len(chunk)
        if is_same and offset == stored.size:
            return False
        if is_same:
            await self._copy_start(buffer, stored, offset)
        await buffer.settle()
        op = Update(inode=stored.inode, edit=buffer.edit(), mtime=time.time_ns())
        await self._commit([Manage(from_outside=True), op], f"Refresh {display_path(source.path)[:2000]}")
        return True

    async def record_from_outside(self, changes: Sequence[SourceChange]) -> None:
        for first in range(0, len(changes), _CHANGES_PER_COMMIT):
            ops = [
                Logged(c.source, c.path, c.before, c.after)
                for c in changes[first : first + _CHANGES_PER_COMMIT]
            ]
            await self._commit([Manage(from_outside=True), *ops], None)

    async def _copy_start(self, buffer: WriteBuffer, stored: Stat, size: int) -> None:
        for start in range(0, size, BLOCK_SIZE):
            buffer.write(
                start, bytes(await self._main.contents.read(stored, start, min(size, start + BLOCK_SIZE)))
            )
            await buffer.spill(BLOCK_SIZE - 1)

    async def _stored(self, source: Source) -> Stat:
        await self._main.metadata.catch_up()
        stored = await self._main.metadata.at(source.path)
        if stored is None or stored.source != source.id:
            raise CairnError(errno.ESTALE, f"The source at {display_path(source.path)} has been removed.")
        return stored

    async def _commit(self, ops: list[Op], label: str | None) -> None:
        await self._main.committer.commit(ops, OpenSave(os.getpid()), label=label)
