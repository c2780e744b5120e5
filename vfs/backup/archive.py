"""The backup file: a tar archive whose last member is the SHA-256 of all the bytes before it."""

import errno
import hashlib
import tarfile
from collections.abc import Iterator
from datetime import datetime
from typing import TYPE_CHECKING

import msgspec

from backends import CairnError
from backends.postgres.admin.backup_rows import Table

if TYPE_CHECKING:
    from _typeshed import SupportsRead, SupportsWrite

FORMAT = 1
MANIFEST = "cairnfs-backup.json"
TOTALS = "totals.json"

_CHECKSUM = "SHA256"
_END = bytes(2 * tarfile.BLOCKSIZE)
# No row is larger.
_MAX_MEMBER_SIZE = 1 << 30


class Manifest(msgspec.Struct, frozen=True):
    format: int
    schema: int
    created: datetime
    # Each one's last commit.
    workspaces: dict[str, int]
    tables: list[Table]


class Totals(msgspec.Struct):
    rows: int = 0
    blocks: int = 0
    block_bytes: int = 0
    # Blocks that the store had lost.
    skipped: int = 0


class Writer:
    def __init__(self, file: "SupportsWrite[bytes]", created: datetime) -> None:
        self._file, self._created, self._digest = file, created, hashlib.sha256()

    def add(self, name: str, data: bytes) -> None:
        header = tarfile.TarInfo(name)
        header.size, header.mode, header.mtime = len(data), 0o600, int(self._created.timestamp())
        for part in (header.tobuf(tarfile.USTAR_FORMAT), data, _padding(len(data))):
            self._digest.update(part)
            self._file.write(part)

    def finish(self) -> None:
        self.add(_CHECKSUM, f"{self._digest.hexdigest()}\n".encode())
        self._file.write(_END)


class Reader:
    """Nothing that it gives is known to be sound until `members` has ended."""

    def __init__(self, file: "SupportsRead[bytes]", name: str) -> None:
        self._file, self._name, self._digest = file, name, hashlib.sha256()
        self.position = 0
        _, text = self._member()
        try:
            # A later format may have other fields.
            if (number := msgspec.json.decode(text)["format"]) > FORMAT:
                raise too_new(f"format {number}", FORMAT)
            self.manifest = msgspec.json.decode(text, type=Manifest)
        except (msgspec.DecodeError, LookupError, TypeError, ValueError):
            raise self.damaged("its first part cannot be read") from None

    def members(self) -> Iterator[tuple[str, bytes]]:
        while True:
            expected = f"{self._digest.hexdigest()}\n".encode()
            name, data = self._member()
            if name == _CHECKSUM:
                break
            yield name, data
        if data != expected or self._read(len(_END)) != _END or self._file.read(1):
            raise self.damaged("its checksum does not match")

    def damaged(self, how: str) -> CairnError:
        return CairnError(
            errno.EBADMSG, f"{self._name} is damaged: {how}. Copy it again, or use another backup."
        )

    def _member(self) -> tuple[str, bytes]:
        place = self.position
        try:
            header = tarfile.TarInfo.frombuf(self._read(tarfile.BLOCKSIZE), "ascii", "replace")
        except tarfile.HeaderError:
            header = None
        if header and 0 <= header.size <= _MAX_MEMBER_SIZE:
            data, padding = self._read(header.size), _padding(header.size)
            if self._read(len(padding)) == padding:
                return header.name, data
        raise self.damaged(f"the part at byte {place:,} cannot be read")

    def _read(self, size: int) -> bytes:
        data = self._file.read(size)
        if self.position == 0 and not data.startswith(MANIFEST.encode()):
            raise CairnError(
                errno.EINVAL,
                f"{self._name} is not a backup. Name a file that mountctl backup create made; "
                "if it was compressed or encrypted since, undo that first.",
            )
        if len(data) < size:
            raise self.damaged("it is cut off")
        self.position += size
        self._digest.update(data)
        return data


def too_new(what: str, known: int) -> CairnError:
    return CairnError(
        errno.EPROTO, f"The backup has {what}, and this cairnfs knows up to {known}. Upgrade it on this host."
    )


def _padding(size: int) -> bytes:
    return bytes(-size % tarfile.BLOCKSIZE)
