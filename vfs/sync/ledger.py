"""What each path was when the folder and the workspace last agreed on it.

An entry is written after the change that it tells of. So a kill leaves two equal sides and an old entry, or
none, and the next round finds that they agree.
"""

import errno
import sqlite3
from pathlib import Path

import msgspec

from backends import CairnError
from vfs.formats.paths import is_within
from vfs.sync.folder import LEDGER, Stamp
from vfs.sync.remote import Kind

SAMPLED_WORDS = 16

# In exclusive mode the log needs no shared memory, and the lock keeps a second process out.
_OPENING = """
    pragma locking_mode = exclusive;
    pragma journal_mode = wal;
    pragma synchronous = normal;
    begin exclusive;
    create table if not exists origin (name text not null);
    create table if not exists record (path blob primary key, fields blob not null) without rowid;
    commit;"""


class Synced(msgspec.Struct, frozen=True, omit_defaults=True):
    """What one path was when the two sides last agreed on it."""

    kind: Kind
    target: bytes | None = None
    # The document there and the inode here, by which a rename is known.
    id: int | None = None
    inode: int | None = None
    version: str = ""
    digest: bytes = b""
    size: int = 0
    executable: bool = False
    # A file with this stamp has that digest.
    stamp: Stamp | None = None
    # What was saved is not what was sent, as after a merge. `version` is then still the merge base.
    is_behind: bool = False
    # The file's size when its end was sent, with no answer yet.
    appending: int = 0
    # The first version that a fetch has replaced since the file was last sent. A program may still hold it.
    replaced: str = ""
    # A sample of `words_of`, by which a file is known after it has lost both its name and its inode.
    words: list[int] | None = None


class Ledger:
    """The entries of all paths, kept on disk."""

    def __init__(self, control: Path) -> None:
        self._path = control / LEDGER
        try:
            self._database = sqlite3.connect(self._path, timeout=0, isolation_level=None)
            self._database.executescript(_OPENING)
            self.origin: str | None = self._database.execute("select max(name) from origin").fetchone()[0]
            self.agreed: dict[bytes, Synced] = {
                path: msgspec.msgpack.decode(fields, type=Synced)
                for path, fields in self._database.execute("select path, fields from record")
            }
        except (sqlite3.Error, msgspec.DecodeError) as error:
            raise self._explained(error) from None
        self._inode = self._path.stat().st_ino

    def close(self) -> None:
        self._database.close()

    def require_in_place(self) -> None:
        if not self._path.exists() or self._path.stat().st_ino != self._inode:
            raise CairnError(
                errno.ENOENT,
                f"{self._path} is gone, so this is no longer the folder that was synced. Nothing was removed "
                "from the workspace. Run mountctl sync again.",
            )

    def belong_to(self, origin: str) -> None:
        self._write("insert into origin values (?)", origin)
        self.origin = origin

    def put(self, path: bytes, synced: Synced) -> None:
        if self.agreed.get(path) != synced:
            self._write("replace into record values (?, ?)", path, msgspec.msgpack.encode(synced))
            self.agreed[path] = synced

    def forget(self, path: bytes) -> None:
        if self.agreed.pop(path, None):
            self._write("delete from record where path = ?", path)

    def at_or_under(self, top: bytes) -> list[bytes]:
        if top not in self.agreed:
            return []
        return [p for p in self.agreed if is_within(p, top)] if self.agreed[top].kind == "folder" else [top]

    def move(self, old: bytes, new: bytes) -> None:
        self._write("begin")
        for path in self.at_or_under(old):
            self.put(new + path[len(old) :], self.agreed[path])
            self.forget(path)
        self._write("commit")

    def _write(self, statement: str, *values: object) -> None:
        try:
            self._database.execute(statement, values)
        except sqlite3.Error as error:
            raise self._explained(error) from None

    def _explained(self, error: Exception) -> CairnError:
        code = getattr(error, "sqlite_errorcode", sqlite3.SQLITE_CORRUPT) & 0xFF
        if code == sqlite3.SQLITE_BUSY:
            return CairnError(
                errno.EBUSY, f"Another mountctl sync has {self._path.parent.parent}. End it first."
            )
        if code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB):
            return CairnError(errno.EIO, f"{self._path} is damaged. {starting_afresh(self._path.parent)}")
        return CairnError(errno.EIO, f"{self._path}: {error}. Check that the disk has space and is writable.")


def starting_afresh(control: Path) -> str:
    return f"To start afresh, which removes and overwrites nothing, remove {control} and add --adopt."
