"""The mounts that this home has made. A record outlives its process, so that `up` can bring it back."""

import fcntl
import hashlib
import os
from contextlib import suppress
from pathlib import Path

import msgspec

from backends.system.durable import write_file
from vfs.host.detached import holder_of
from vfs.host.mounts.mount_points import descriptor_in
from vfs.host.settings import Home


class MountRecord(msgspec.Struct, frozen=True):
    # Bytes, since a folder's name need not be text.
    folder: bytes
    agent: str | None
    workspace: str | None
    token: str | None = None
    # The id of the database that it shows, once it has been mounted.
    installation: str | None = None
    lag: float = 0.0
    timeout: float = 30.0
    lease: float = 10.0
    cache_mib: int = 1024
    allow_other: bool = False
    # The user and group that every file shows.
    owner: tuple[int, int] | None = None
    # The kernel's, from fstab.
    flags: tuple[str, ...] = ()
    guide: bool = True
    # One that runs in the foreground, or comes from fstab, belongs to whatever started it.
    comes_back: bool = True
    branch: str | None = None
    # A WHEN; once it has been mounted, that commit's number.
    at: str | None = None
    metrics: tuple[str, int] | None = None
    # The id of its latest run.
    run: int | None = None

    @property
    def path(self) -> Path:
        return Path(os.fsdecode(self.folder))

    @property
    def descriptor(self) -> int | None:
        """Where the folder is /dev/fd/N. Such a mount is its supervisor's, and no record of it is kept."""
        return descriptor_in(os.fsdecode(self.folder))

    def __repr__(self) -> str:
        return f"MountRecord({self.path})"


class MountRecords:
    def __init__(self, home: Home) -> None:
        self._home = home
        self._folder = home.data / "mounts"

    def _file(self, path: Path, suffix: str) -> Path:
        return self._folder / (hashlib.sha256(bytes(path)).hexdigest()[:16] + suffix)

    def all(self) -> list[MountRecord]:
        records = []
        for file in self._folder.glob("*.json"):
            with suppress(FileNotFoundError, msgspec.DecodeError):
                records.append(msgspec.json.decode(file.read_bytes(), type=MountRecord))
        return sorted(records, key=lambda record: record.folder)

    def get(self, path: Path) -> MountRecord | None:
        return next((record for record in self.all() if record.path == path), None)

    def save(self, record: MountRecord) -> None:
        write_file(self._file(record.path, ".json"), msgspec.json.encode(record))

    def forget(self, path: Path) -> None:
        self._file(path, ".json").unlink(missing_ok=True)

    def log_file(self, path: Path) -> Path:
        self._home.create()
        self._folder.mkdir(mode=0o700, exist_ok=True)
        return self._file(path, ".log")

    def claim(self, path: Path) -> bool:
        """Marks this process as the one that serves the folder, until it ends."""
        descriptor = os.open(self.log_file(path).with_suffix(".lock"), os.O_RDWR | os.O_CREAT, 0o600)
        try:
            fcntl.lockf(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError:
            os.close(descriptor)
            return False
        return True

    def pid(self, path: Path) -> int | None:
        return holder_of(self._file(path, ".lock"))
