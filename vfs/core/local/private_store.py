"""Private files on this host's disk, which all of one agent's clients share.

FOLDER-INODE/NAME            refused content
reasons/FOLDER-INODE/NAME    why it was refused
scratch/CLIENT/              one client's scratch, laid out the same way, and locked while it lives
"""

import fcntl
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import datetime
from pathlib import Path

import msgspec

from backends.system.durable import sync_folder
from vfs.core.commit.save_groups import DirEntry


class Reason(msgspec.Struct, frozen=True):
    """Why a private file is not in the workspace."""

    time: datetime
    message: str
    # The path that its folder had at that time, if that was known.
    folder: bytes | None
    # What the file holds, as the subject of "... is in NAME.rejected".
    what: str = "Your text"
    # The name that it was written under.
    name: bytes | None = None


class PrivateStore:
    """A folder of private files, each with its reason. Its methods raise `OSError`."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._reasons = folder / "reasons"
        # For a client's scratch: the descriptor whose lock shows that the client is alive.
        self._claim: int | None = None

    def __del__(self) -> None:
        if self._claim is not None:
            os.close(self._claim)

    def path(self, place: DirEntry) -> Path:
        return self._folder / str(place.folder) / os.fsdecode(place.name)

    def _reason_path(self, place: DirEntry) -> Path:
        return self._reasons / str(place.folder) / os.fsdecode(place.name)

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Keeps other clients from changing names. It is not reentrant, and must not span an `await`."""
        self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        descriptor = os.open(self._folder, os.O_RDONLY)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX)
            yield
        finally:
            os.close(descriptor)

    def folders(self) -> list[int]:
        return [int(entry.name) for entry in _entries(self._folder) if entry.name.isdecimal()]

    def entries(self, folder: int) -> dict[bytes, os.DirEntry[str]]:
        return {os.fsencode(entry.name): entry for entry in _entries(f"{self._folder}/{folder}")}

    def places(self) -> list[DirEntry]:
        return [DirEntry(folder, name) for folder in self.folders() for name in self.entries(folder)]

    def unnamed_file(self) -> int:
        self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        with tempfile.TemporaryFile(dir=self._folder) as file:
            return os.dup(file.fileno())

    def create(self, place: DirEntry) -> int:
        path = self.path(place)
        path.parent.mkdir(exist_ok=True)
        return os.open(path, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o600)

    def sync_name(self, place: DirEntry) -> None:
        sync_folder(self.path(place).parent)

    def move(self, place: DirEntry, other: "PrivateStore", new_place: DirEntry) -> None:
        target, reason = other.path(new_place), self.reason(place)
        target.parent.mkdir(exist_ok=True)
        self.path(place).rename(target)
        other.set_reason(new_place, reason)
        self.set_reason(place, None)

    def remove(self, place: DirEntry) -> None:
        self.path(place).unlink(missing_ok=True)
        self.set_reason(place, None)

    def destroy(self, place: DirEntry) -> None:
        """Removes a file and empties it, since a live client holds it open."""
        with suppress(FileNotFoundError), self.path(place).open("r+b") as file:
            self.remove(place)
            file.truncate()

    def reason(self, place: DirEntry) -> Reason | None:
        with suppress(OSError, msgspec.DecodeError):
            return msgspec.json.decode(self._reason_path(place).read_bytes(), type=Reason)
        return None

    def set_reason(self, place: DirEntry, reason: Reason | None) -> None:
        """Never fails: a disk with no room for the reason must still keep the content."""
        path = self._reason_path(place)
        with suppress(OSError):
            if reason is None:
                path.unlink()
            else:
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(msgspec.json.encode(reason))

    def of_branches(self) -> dict[int, "PrivateStore"]:
        """The same agent's stores for branches, which lie beside that for the live tree."""
        prefix = self._folder.name + "-branch-"
        numbers = {entry.name.removeprefix(prefix): entry for entry in _entries(self._folder.parent)}
        return {int(n): PrivateStore(Path(entry.path)) for n, entry in numbers.items() if n.isdecimal()}

    def new_scratch(self) -> "PrivateStore":
        """A store for this client alone. Call it under `locked`."""
        (self._folder / "scratch").mkdir(exist_ok=True)
        store = PrivateStore(Path(tempfile.mkdtemp(dir=self._folder / "scratch")))
        store._try_claim()
        return store

    def abandoned_scratch(self) -> list["PrivateStore"]:
        """The stores of clients that have died. Call it under `locked`."""
        stores = [PrivateStore(Path(entry.path)) for entry in _entries(self._folder / "scratch")]
        return [store for store in stores if store._try_claim()]

    def has_scratch(self) -> bool:
        return bool(_entries(self._folder / "scratch"))

    def remove_if_empty(self) -> None:
        for folder, _, _ in os.walk(self._folder, topdown=False):
            with suppress(OSError):
                Path(folder).rmdir()

    def _try_claim(self) -> bool:
        self._claim = os.open(self._folder, os.O_RDONLY)
        try:
            fcntl.flock(self._claim, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
        return True


def stores_under(prefix: Path) -> list[PrivateStore]:
    """Those whose paths begin so, of every agent and branch, and their clients' scratch."""
    agents = [entry.path for entry in _entries(prefix.parent) if entry.name.startswith(prefix.name)]
    clients = [entry.path for agent in agents for entry in _entries(f"{agent}/scratch")]
    return [PrivateStore(Path(folder)) for folder in (*clients, *agents)]


def _entries(folder: Path | str) -> list[os.DirEntry[str]]:
    try:
        with os.scandir(folder) as entries:
            return list(entries)
    except (FileNotFoundError, NotADirectoryError):
        return []
