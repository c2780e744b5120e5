"""Where a backup is written or read: a file, an S3 object, or a pipe, which `-` names."""

import errno
import os
import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import IO, TYPE_CHECKING

from backends import CairnError
from backends.system.durable import writing
from vfs.backup.archive import Reader
from vfs.backup.encryption import MAGIC, Decrypted, Identity

if TYPE_CHECKING:
    from _typeshed import SupportsWrite


class Input:
    """A backup to be read. Unless it comes from a pipe, that can be done again."""

    def __init__(self, name: str, file: IO[bytes], identities: list[Identity]) -> None:
        self._name, self._file, self._identities = name, file, identities
        self._decrypted: Decrypted | None = None
        # Zero for a pipe.
        self.size = file.seek(0, os.SEEK_END) if file.seekable() else 0

    def reader(self) -> Reader:
        """From the start."""
        self.close()
        if self._file.seekable():
            self._file.seek(0)
        stream = _Peeked(self._file, len(MAGIC))
        if stream.start != MAGIC:
            return Reader(stream, self._name)
        if not self._identities:
            raise CairnError(errno.ENOKEY, f"{self._name} is encrypted. Name its secret key with --identity.")
        self._decrypted = Decrypted(stream, self._name, self._identities)
        return Reader(self._decrypted, self._name)

    def close(self) -> None:
        if self._decrypted:
            self._decrypted.close()


class _Peeked:
    """A stream whose first bytes are known, and still to be read."""

    def __init__(self, file: IO[bytes], count: int) -> None:
        self._file = file
        self.start = self._unread = file.read(count)

    def read(self, size: int = -1, /) -> bytes:
        first, self._unread = self._unread[:size], self._unread[size:]
        return first + self._file.read(size - len(first))


def _is_object(place: str) -> bool:
    if "://" in place and not place.startswith("s3://"):
        raise CairnError(
            errno.EINVAL, "A backup is a file, s3://BUCKET/KEY, or - for a pipe. Name one of those."
        )
    return place.startswith("s3://")


def scratch_file() -> IO[bytes]:
    """It has no name. /tmp is often memory, so /var/tmp comes before it."""
    is_on_disk = not os.environ.get("TMPDIR") and os.access("/var/tmp", os.W_OK)
    return tempfile.TemporaryFile(dir="/var/tmp" if is_on_disk else None)


@contextmanager
def new_output(place: str) -> Iterator["SupportsWrite[bytes]"]:
    """A file or an object is there only once the block has ended well."""
    if _is_object(place):
        from backends.blobs.s3_streams import S3Object

        with S3Object(place, "backup").writing() as upload:
            yield upload
    elif place == "-" or Path(place).is_fifo():
        # As /dev/stdout or a shell's process substitution may be.
        with _pipe_output(place) as pipe:
            yield pipe
    else:
        _require_free(path := Path(place).absolute())
        with writing(path, lambda: _require_free(path)) as file:
            yield file


@contextmanager
def _pipe_output(place: str) -> Iterator[IO[bytes]]:
    if place == "-" and sys.stdout.isatty():
        raise CairnError(errno.EINVAL, "Standard output is a terminal. Pipe the backup, or name a file.")
    try:
        with open(sys.stdout.fileno() if place == "-" else place, "wb", closefd=place != "-") as pipe:
            yield pipe
    except BrokenPipeError:
        raise CairnError(
            errno.EIO, "The pipe's reader has ended, so the backup is incomplete. Make it again."
        ) from None


def _require_free(path: Path) -> None:
    if os.path.lexists(path):
        raise CairnError(errno.EEXIST, f"{path} is already there. Name a new file, such as backup.tar.")
    if not path.parent.is_dir():
        raise CairnError(errno.ENOENT, f"There is no folder {path.parent}. Make it, or name another place.")


@contextmanager
def opened_input(place: str, identities: list[Identity], *, rereadable: bool) -> Iterator[Input]:
    """With `rereadable`, what comes from a pipe is first copied to disk, as it is."""
    with ExitStack() as stack:
        file = stack.enter_context(_open(place))
        if rereadable and not file.seekable():
            shutil.copyfileobj(file, file := stack.enter_context(scratch_file()))
        name = "Standard input" if place == "-" else place
        yield stack.enter_context(closing(Input(name, file, identities)))


def _open(place: str) -> IO[bytes]:
    if _is_object(place):
        from backends.blobs.s3_streams import S3Object

        return S3Object(place, "backup").reading()
    if place == "-":
        if sys.stdin.isatty():
            raise CairnError(errno.EINVAL, "Standard input is a terminal. Pipe a backup in, or name a file.")
        return open(sys.stdin.fileno(), "rb", closefd=False)
    if not ((path := Path(place)).is_file() or path.is_fifo()):
        raise CairnError(errno.ENOENT, f"{place} is not a file. Name one that mountctl backup create made.")
    return path.open("rb")
