"""Which commits make up one save.

No program says that it has finished saving, so this goes by what programs do: they make a file, write it,
set its times and rename it over another, or they move the old file aside and make a new one.
"""

import time
from dataclasses import dataclass, field
from typing import NamedTuple

from backends.postgres.replies import Receipt, Stat
from vfs.core.lru import LruDict
from vfs.core.processes import Process, Processes
from vfs.formats.file_names import is_backup, is_scratch

# How long a save may pause between two of its commits, unless its file has a scratch name.
_PAUSE = 5.0
_REMEMBERED = 4096


class DirEntry(NamedTuple):
    """A name in a folder, which is given by its inode."""

    folder: int
    name: bytes


@dataclass(slots=True)
class OpenSave:
    """A save that more commits may still join."""

    pid: int
    # The name under which it made its file, until it renames it.
    made: bytes | None = None
    # Whether it has set its own mtime, as a copy that means to overwrite does.
    dated: bool = False
    # The file that it removed in order to make its own, as mv does from another filesystem.
    removed: Stat | None = None
    # The file that it moved to a backup's name in order to make its own, as Python's fileinput does.
    backed_up: Stat | None = None
    number: int | None = None
    last_commit: int = 0
    last_at: float = 0.0
    # The processes that have had a hand in it, as they were then. The last is that of `pid`.
    processes: list[Process] = field(default_factory=list)

    def add(self, receipt: Receipt) -> None:
        self.number, self.last_commit, self.last_at = receipt.save, receipt.commit, time.monotonic()

    @property
    def is_recent(self) -> bool:
        return time.monotonic() - self.last_at < _PAUSE

    @property
    def displaced(self) -> Stat | None:
        """The file that made way for its own, and that its failure must put back."""
        return self.removed or self.backed_up

    @property
    def made_scratch(self) -> bool:
        return self.made is not None and is_scratch(self.made)


class UnlinkedName(NamedTuple):
    """A name whose file this client has removed, or moved aside as a backup."""

    stat: Stat
    save: OpenSave
    backed_up: bool


class SaveGroups:
    """Tells which save each commit belongs to, from what this client's processes have just done."""

    def __init__(self, processes: Processes) -> None:
        self._processes = processes
        # By folder, the last save that made a temporary file there, until a lookup has been taken for its
        # target's.
        self._temporary: LruDict[int, OpenSave] = LruDict(_REMEMBERED)
        # The last of git's `index.lock` files that each process made.
        self.index_locks: LruDict[int, DirEntry] = LruDict(_REMEMBERED)
        self._by_inode: LruDict[int, OpenSave] = LruDict(_REMEMBERED)
        self._by_pid: LruDict[int, OpenSave] = LruDict(_REMEMBERED)
        self._unlinked: LruDict[DirEntry, UnlinkedName] = LruDict(_REMEMBERED)

    def remember(self, inode: int, save: OpenSave) -> None:
        self._by_inode[inode] = self._by_pid[save.pid] = save

    def _latest(self, stat: Stat) -> OpenSave | None:
        """The save that made this very version."""
        save = self._by_inode.get(stat.inode)
        return save if save and save.last_commit >= stat.version else None

    def _joined(self, save: OpenSave | None, pid: int) -> OpenSave:
        save, process = save or OpenSave(pid), self._processes.known(pid)
        save.pid = pid
        if process not in save.processes[-1:]:
            save.processes.append(process)
        return save

    def for_making(self, place: DirEntry, pid: int, unlinked: UnlinkedName | None) -> OpenSave:
        if place.name == b"index.lock":
            self.index_locks[pid] = place
        save = OpenSave(pid, made=place.name)
        if save.made_scratch and not is_backup(place.name):
            self._temporary[place.folder] = save
        if unlinked and unlinked.save.is_recent and (unlinked.backed_up or unlinked.save.pid == pid):
            save.number = unlinked.save.number
            save.removed, save.backed_up = (
                (None, unlinked.stat) if unlinked.backed_up else (unlinked.stat, None)
            )
        return self._joined(save, pid)

    def awaits_rename(self, place: DirEntry) -> bool:
        """Whether a temporary file is probably about to take this name. Each one says so only once."""
        save = self._temporary.get(place.folder)
        if save is None or save.made in (None, place.name):
            return False
        del self._temporary[place.folder]
        return True

    def unlinked_at(self, place: DirEntry) -> UnlinkedName | None:
        unlinked = self._unlinked.get(place)
        return None if unlinked is None or is_scratch(place.name) else unlinked

    def for_writing(self, stat: Stat, pid: int) -> OpenSave:
        save = self._latest(stat)
        joins = save and save.made and save.is_recent and (not stat.size or save.made_scratch)
        return self._joined(save if joins else None, pid)

    def for_attributes(self, stat: Stat, pid: int) -> OpenSave:
        save = self._latest(stat)
        joins = save and ((save.is_recent and save.pid == pid) or save.made_scratch)
        return self._joined(save if joins else None, pid)

    def for_completing(self, source: Stat, pid: int, *, replaces: bool) -> OpenSave | None:
        """The save that a rename completes, if its file was made in order to be renamed."""
        save = self._latest(source)
        if save and save.made and source.is_file and (save.made_scratch or (replaces and save.is_recent)):
            return self._joined(save, pid)
        return None

    def for_moving(self, new_name: bytes, pid: int) -> OpenSave:
        """`sed -i.bak` moves the old file aside in the middle of its save."""
        save = self._by_pid.get(pid)
        joins = save and save.made_scratch and save.is_recent and is_backup(new_name)
        return self._joined(save if joins else None, pid)

    def note_unlinked(self, place: DirEntry, unlinked: UnlinkedName) -> None:
        if unlinked.stat.is_file and unlinked.stat.nlink == 1:
            self._unlinked[place] = unlinked

    def take_unlinked(self, place: DirEntry) -> UnlinkedName | None:
        """It does not expire: an agent may think for minutes between removing a file and writing it again."""
        unlinked = self.unlinked_at(place)
        self._unlinked.pop(place, None)
        return unlinked
