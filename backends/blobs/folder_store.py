"""The default store: a local folder with one file per object, private to the user."""

import errno
import os
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from backends.errors import CairnError, OutageError
from backends.system.durable import UNFINISHED_PREFIX, sync_folder, write_file

_PASSING = (errno.EMFILE, errno.ENFILE, errno.ENOMEM, errno.ESTALE, errno.ETIMEDOUT, errno.ENOTCONN)


class FolderStore:
    def __init__(self, root: Path) -> None:
        self.url = root.as_uri()
        self._root = root
        self._durable_folders: set[Path] = set()

    def put(self, key: str, data: bytes) -> None:
        path = self._path(key)
        with self._translated():
            try:
                self._make_folder(path.parent)
                write_file(path, data)
            except FileNotFoundError:
                # Someone tidied an empty folder away.
                self._durable_folders.clear()
                self._make_folder(path.parent)
                write_file(path, data)

    def get(self, key: str) -> bytes:
        with self._translated():
            try:
                return self._path(key).read_bytes()
            except FileNotFoundError as error:
                raise CairnError(
                    errno.ENOENT, f"{key} is missing from the store {self._root}: restore it from a backup."
                ) from error

    def sizes(self, prefix: str) -> Iterator[tuple[str, int]]:
        parent, slash, _ = prefix.rpartition("/")
        with self._translated():
            yield from self._walk(self._path(parent) if parent else self._root, parent + slash, prefix)

    def delete(self, keys: Iterable[str]) -> None:
        with self._translated():
            for key in keys:
                self._path(key).unlink(missing_ok=True)

    def check(self) -> None:
        """Also makes the folder if it is missing."""
        with self._translated():
            self._durable_folders.clear()
            self._make_folder(self._root)
            tempfile.TemporaryFile(dir=self._root, prefix=UNFINISHED_PREFIX).close()

    def _path(self, key: str) -> Path:
        # Keys come from a database that others write to, and must not lead out of the folder.
        if "\0" in key or {"", ".", ".."} & set(key.split("/")):
            raise CairnError(errno.EINVAL, f"{key!r} is not a key of a store: use names joined by slashes.")
        return self._root / key

    def _make_folder(self, folder: Path) -> None:
        if folder in self._durable_folders:
            return
        # Inside the store, a folder that exists may be one that another writer has not yet synced.
        if not folder.is_dir() or self._root in folder.parents:
            self._make_folder(folder.parent)
            folder.mkdir(mode=0o700, exist_ok=True)
            sync_folder(folder.parent)
        self._durable_folders.add(folder)

    def _walk(self, folder: Path, above: str, prefix: str) -> Iterator[tuple[str, int]]:
        with suppress(FileNotFoundError, NotADirectoryError), os.scandir(folder) as entries:
            for entry in entries:
                key = above + entry.name
                if not key.startswith(prefix) or entry.name.startswith(UNFINISHED_PREFIX):
                    continue
                if entry.is_dir():
                    yield from self._walk(Path(entry), key + "/", prefix)
                else:
                    with suppress(FileNotFoundError):
                        yield key, entry.stat().st_size

    @contextmanager
    def _translated(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            if error.errno in (errno.ENOSPC, errno.EDQUOT):
                raise CairnError(
                    errno.ENOSPC,
                    f"The disk of the store {self._root} is full:",
                    fix="free some space and try again.",
                ) from error
            cause = f"The store {self._root} cannot be used ({error.strerror})"
            if error.errno in _PASSING:
                raise OutageError(f"{cause}:", fix="try again.") from error
            denied = error.errno in (errno.EACCES, errno.EPERM, errno.EROFS)
            raise CairnError(
                errno.EACCES if denied else errno.EIO,
                f"{cause}:",
                fix="make it a folder that you can write to.",
            ) from error
