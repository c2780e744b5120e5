"""A private copy of an agent's local paths, whose changes can be published or dropped.

As in `disk_node`, nothing here follows a symbolic link: the agent's mounts may change the original meanwhile.
"""

import os
import secrets
import shutil
import stat as modes
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import trio

from vfs.core.local.disk_handle import on_disk
from vfs.core.local.disk_node import Disk, DiskNode


class _Entry(NamedTuple):
    """A file or folder, as two walks compare it."""

    # A folder's mode, or the inode of a file that is still borrowed. Any other file has changed.
    state: int | None
    children: "dict[str, _Entry] | None" = None


class DiskCopy(Disk):
    """Each top folder is copied when it is first used, from the first of `layers` that has it or else from
    the original. Its files are hard links until they are changed."""

    def __init__(self, folder: Path, original: Disk, layers: Sequence[Path]) -> None:
        super().__init__(folder)
        self._original, self._layers = original.folder, layers
        self.layers_used: set[Path] = set()
        self._as_copied: dict[str, _Entry | None] = {}
        self._copying = trio.Lock()

    async def top(self, name: str) -> DiskNode:
        async with self._copying:
            if name not in self._as_copied:
                source = next((one for one in (*self._layers, self._original) if (one / name).exists()), None)
                self._as_copied[name] = (
                    await trio.to_thread.run_sync(self._borrow, source, name) if source else None
                )
        return await super().top(name)

    def _borrow(self, source: Path, name: str) -> _Entry:
        self.layers_used |= {source} & {*self._layers}
        with on_disk():
            self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            with _opened(source) as origin, _opened(self.folder) as copy:
                _carry(name, origin, copy, self._walk(name, origin), None)
                return self._walk(name, copy, borrows=True)

    def _walk(self, name: str, parent: int, *, borrows: bool = False) -> _Entry:
        found = os.stat(name, dir_fd=parent, follow_symlinks=False)
        if not modes.S_ISDIR(found.st_mode):
            if borrows:
                self.borrowed.add(found.st_ino)
            return _Entry(found.st_ino if found.st_ino in self.borrowed else None)
        children = {}
        with _opened(name, parent) as inside:
            for child in os.listdir(inside):
                with suppress(FileNotFoundError):
                    children[child] = self._walk(child, inside, borrows=borrows)
        return _Entry(found.st_mode, children)

    def changes(self) -> dict[str, _Entry]:
        """The top folders that have changed, as they now are."""
        if not self.folder.exists():
            return {}
        with on_disk(), _opened(self.folder) as copy:
            tops = {name: self._walk(name, copy) for name in os.listdir(copy)}
        return {name: now for name, now in tops.items() if now != self._as_copied.get(name)}

    def publish(self, changes: dict[str, _Entry]) -> None:
        """What others have changed meanwhile stays, unless this copy has changed the same file."""
        for name, now in changes.items():
            with on_disk():
                self._original.mkdir(mode=0o700, parents=True, exist_ok=True)
                with _opened(self.folder) as copy, _opened(self._original) as original:
                    _carry(name, copy, original, now, self._as_copied.get(name))


@contextmanager
def _opened(folder: Path | str, parent: int | None = None) -> Iterator[int]:
    follows = 0 if parent is None else os.O_NOFOLLOW
    descriptor = os.open(folder, os.O_DIRECTORY | follows, dir_fd=parent)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def _carry(name: str, source: int, target: int, now: _Entry | None, before: _Entry | None) -> None:
    """Does in the folder `target` what has made `now` of `before` in `source`."""
    if now == before:
        return
    with suppress(FileNotFoundError):
        is_folder = modes.S_ISDIR(os.stat(name, dir_fd=target, follow_symlinks=False).st_mode)
        if now is None or is_folder != (now.children is not None):
            (shutil.rmtree if is_folder else os.unlink)(name, dir_fd=target)
    if now is None:
        return
    with suppress(FileNotFoundError):
        found = os.stat(name, dir_fd=source, follow_symlinks=False)
        if now.children is not None:
            _carry_folder(name, source, target, now.children, (before and before.children) or {})
        # A pipe or a socket would join the two sides.
        elif modes.S_ISREG(found.st_mode) or modes.S_ISLNK(found.st_mode):
            new = f".{secrets.token_hex(8)}"
            os.link(name, new, src_dir_fd=source, dst_dir_fd=target, follow_symlinks=False)
            os.rename(new, name, src_dir_fd=target, dst_dir_fd=target)
            # `rename` leaves both names if they were of one file.
            os.unlink(new, dir_fd=target)


def _carry_folder(
    name: str, source: int, target: int, now: dict[str, _Entry], before: dict[str, _Entry]
) -> None:
    with suppress(FileExistsError):
        os.mkdir(name, dir_fd=target)
    with _opened(name, source) as old, _opened(name, target) as new:
        found = os.fstat(old)
        os.chmod(new, found.st_mode | modes.S_IRWXU)
        for child in now | before:
            _carry(child, old, new, now.get(child), before.get(child))
        os.chmod(new, found.st_mode)
        os.utime(new, ns=(found.st_atime_ns, found.st_mtime_ns))
