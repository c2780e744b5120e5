"""Copying a part of the workspace to a local folder."""

import errno
import os
import stat as modes
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import BinaryIO, NamedTuple

from backends import CairnError
from backends.postgres.driver.errors import WithheldError
from backends.postgres.replies import Stat
from vfs.core.content.blocks import BLOCK_SIZE
from vfs.core.content.reader import ContentReader, forgotten
from vfs.core.fs.open_trees import OpenTree
from vfs.core.session.metadata_cache import MetadataCache
from vfs.formats.paths import display_path
from vfs.transfer.import_tree import Progress, local_files

# An agent chose the mode, and the copy belongs to whoever exports it: no set-user-id or set-group-id.
_SAFE_MODE = 0o1777


class Exported(NamedTuple):
    """What an export copied, and what it left out."""

    copied: int
    size: int
    # Devices and sockets.
    skipped: list[bytes]
    # Folders and files whose content is in a source, and was not copied.
    sources: list[bytes]
    # Why files of git directories were left out.
    withheld: list[str]


def marks_source(stat: Stat) -> bool:
    """Whether it only stands for a source's data. A scheduled query's result is stored."""
    return bool(stat.source and not stat.size)


async def stored_at(metadata: MetadataCache, path: bytes) -> Stat:
    """What an export starts from."""
    top = await metadata.at(path)
    only_stored = "An export has only stored files, so copy a table, a query or an object from a mount."
    if top is None:
        raise CairnError(
            errno.ENOENT,
            f"There is no {display_path(path)} stored in the workspace. Check the path. {only_stored}",
        )
    if marks_source(top):
        raise CairnError(errno.EINVAL, f"{display_path(path)} shows a source. {only_stored}")
    return top


async def export_path(tree: OpenTree, path: bytes, local: bytes, progress: Progress) -> Exported:
    """A folder's content, or a single file, goes into `local`, where nothing is ever overwritten."""
    await tree.metadata.catch_up()
    top = await stored_at(tree.metadata, path)
    with local_files():
        os.makedirs(local, exist_ok=True)
        if top.is_folder and os.listdir(local):
            raise CairnError(
                errno.ENOTEMPTY, f"{display_path(local)} is not empty. Export into a new or empty folder."
            )
        items = await tree.metadata.walk(
            top, local if top.is_folder else local + b"/" + path.rpartition(b"/")[2]
        )
        files = [(at, stat) for at, stat in items if not stat.is_folder and not marks_source(stat)]
        for target, stat in files:
            if stat.forgotten:
                raise CairnError(errno.ENODATA, f"{display_path(target)}: {forgotten().message}")
        tree.audit.read(tree.calls.tree, None, path)
        total, done, skipped = sum(stat.size for _, stat in files), 0, []
        for target, stat in items[1:]:
            if stat.is_folder:
                os.mkdir(target, 0o700)

        def report(count: int, before: int, written: int) -> None:
            progress(count, before + written, len(files), total)

        withheld: list[tuple[str, int]] = []
        first_names: dict[int, bytes] = {}
        for count, (target, stat) in enumerate(files):
            try:
                if stat.inode in first_names:
                    os.link(first_names[stat.inode], target, follow_symlinks=False)
                elif await _write(tree.contents, stat, target, partial(report, count, done)):
                    first_names[stat.inode] = target
                    _set_attributes(stat, target)
                else:
                    skipped.append(target)
            except WithheldError as error:
                withheld.append((error.message, stat.size))
            done += stat.size
            report(count + 1, done, 0)
        for target, stat in reversed(items):
            if stat.is_folder:
                _set_attributes(stat, target)
    sources = [target for target, stat in items if marks_source(stat)]
    copied, size = len(files) - len(skipped) - len(withheld), total - sum(size for _, size in withheld)
    return Exported(copied, size, skipped, sources, sorted({reason for reason, _ in withheld}))


async def _write(
    contents: ContentReader, stat: Stat, target: bytes, on_written: Callable[[int], None]
) -> bool:
    if stat.target is not None:
        os.symlink(stat.target, target)
    elif modes.S_ISFIFO(stat.mode):
        os.mkfifo(target)
    elif stat.is_file:
        with _new_file(target) as file:
            for offset in range(0, stat.size, BLOCK_SIZE):
                contents.read_ahead(stat, offset + BLOCK_SIZE)
                data = bytes(await contents.read(stat, offset, offset + BLOCK_SIZE))
                if data.count(0) < len(data):
                    file.seek(offset)
                    file.write(data)
                on_written(offset + len(data))
            file.truncate(stat.size)
    else:
        return False
    return True


@contextmanager
def _new_file(target: bytes) -> Iterator[BinaryIO]:
    """One that was cut short is removed, or it would pass for a copy."""
    descriptor = os.open(target, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
    try:
        with open(descriptor, "wb") as file:
            yield file
    except BaseException as error:
        os.unlink(target)
        if isinstance(error, OSError):
            error.filename = target
        raise


def _set_attributes(stat: Stat, target: bytes) -> None:
    if stat.target is None:
        for name, value in (stat.xattrs or {}).items():
            if name.startswith(b"user."):
                # Not every filesystem has them.
                with suppress(OSError):
                    os.setxattr(target, name, value)
        os.chmod(target, stat.mode & _SAFE_MODE)
    os.utime(target, ns=(stat.atime, stat.mtime), follow_symlinks=False)
