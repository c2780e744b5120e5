"""Unfinished uploads, on the server's disk. What has been acknowledged survives a crash. Methods block."""

import errno
import os
import re
import secrets
import shutil
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

import msgspec

from backends import CairnError
from backends.system.durable import write_file

LIFETIME = 24 * 3600
MAX_OPEN = 1000

_ID = re.compile(r"[0-9a-f]{32}")


class Upload(msgspec.Struct):
    """One upload, without its bytes."""

    id: str
    # Its agent, as no other ever is.
    owner: str
    path: bytes
    length: int
    metadata: str
    expires: float
    message: str = ""
    if_version: tuple[str, ...] | None = None
    if_new: bool = False
    base: str | None = None
    # Bytes past this are not acknowledged, and are written over.
    offset: int = 0
    # Set just before its commit: the version that is there then, or "" for none.
    replacing: str | None = None
    is_done: bool = False


class Uploads:
    """The folder of uploads."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def add(self, owner: str, path: bytes, length: int, metadata: str) -> Upload:
        """It is not kept until `save`."""
        self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        unfinished = [upload for upload in self._all() if not upload.is_done]
        if sum(upload.owner == owner for upload in unfinished) >= MAX_OPEN:
            raise CairnError(errno.EAGAIN, f"An agent has at most {MAX_OPEN:,} unfinished uploads. End some.")
        if length > shutil.disk_usage(self._folder).free:
            raise CairnError(
                errno.EFBIG, "The server's disk has no room for an upload of that size. Use PUT."
            )
        return Upload(secrets.token_hex(16), owner, path, length, metadata, time.time() + LIFETIME)

    def get(self, upload_id: str, owner: str) -> Upload | None:
        upload = self._load(self._folder / f"{upload_id}.json") if _ID.fullmatch(upload_id) else None
        return upload if upload and upload.owner == owner and upload.expires > time.time() else None

    def save(self, upload: Upload) -> None:
        write_file(self._folder / f"{upload.id}.json", msgspec.json.encode(upload))
        if upload.is_done:
            (self._folder / upload.id).unlink(missing_ok=True)
            (self._folder / f"{upload.id}.json").replace(self._folder / f"{upload.id}.done")

    def open(self, upload: Upload) -> BinaryIO:
        file = os.fdopen(os.open(self._folder / upload.id, os.O_RDWR | os.O_CREAT, 0o600), "r+b")
        file.truncate(upload.offset)
        return file

    def acknowledge(self, upload: Upload, file: BinaryIO) -> None:
        file.flush()
        os.fsync(file.fileno())
        upload.offset, upload.expires = file.tell(), time.time() + LIFETIME
        self.save(upload)

    def remove(self, upload: Upload) -> None:
        for suffix in ("", ".json", ".done"):
            (self._folder / f"{upload.id}{suffix}").unlink(missing_ok=True)

    def remove_expired(self) -> None:
        for upload in (*self._all(), *self._all(".done")):
            if upload.expires < time.time():
                self.remove(upload)

    def _all(self, suffix: str = ".json") -> Iterator[Upload]:
        return filter(None, map(self._load, self._folder.glob(f"*{suffix}")))

    def _load(self, path: Path) -> Upload | None:
        for candidate in (path, path.with_suffix(".done")):
            with suppress(FileNotFoundError, msgspec.DecodeError):
                return msgspec.json.decode(candidate.read_bytes(), type=Upload)
        return None
