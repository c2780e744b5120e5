"""Finding the swap, backup, scratch and refused copies that go with a purged path.

A name that only this file's copy would have is enough. Any other must be borne out by the content, or the
file is kept.
"""

import os
import re
from collections import defaultdict
from collections.abc import Iterable
from datetime import UTC, datetime
from enum import IntEnum
from pathlib import Path

import msgspec
import trio

from backends.postgres.api.upkeep import Neighbour, Neighbours, UpkeepCalls
from backends.system.sandbox import WORKING_FOLDER
from vfs.core.commit.save_groups import DirEntry
from vfs.core.local.disk_handle import on_disk
from vfs.core.local.private_files import REJECTED
from vfs.core.local.private_store import PrivateStore, stores_under
from vfs.formats.file_names import (
    distant_original,
    has_file_type,
    is_backup,
    is_scratch,
    originals_of,
    scratch_for,
)
from vfs.formats.paths import MAX_NAME_LENGTH, is_within

_SAMPLE_BYTES = 8 << 20
# A swap file ends its lines with NUL.
_LINE = re.compile(rb"[^\0\r\n]+")


class _Evidence(IntEnum):
    """What a name says about being a copy."""

    NONE = 0
    # A temporary name that does not show whose it is.
    ANONYMOUS = 1
    POSSIBLE = 2
    CERTAIN = 3


class PrivateCopy(msgspec.Struct, frozen=True):
    """A scratch or refused copy of a purged file, which only this host has."""

    path: bytes
    store: PrivateStore
    place: DirEntry


class Copies(msgspec.Struct):
    """The copies that a purge has found of its path."""

    # The paths of each stored copy, by its document.
    stored: dict[int, list[bytes]] = {}
    private: list[PrivateCopy] = []
    # Files that are named like copies, and are kept because nothing else shows that they are.
    doubtful: set[bytes] = set()


async def find_copies(calls: UpkeepCalls, path: bytes, private_stores: Path) -> Copies:
    """`private_stores` is how the paths of this workspace's private stores begin."""
    return await _Search(calls, path, await calls.purge_neighbours(path)).run(private_stores)


class _Search:
    def __init__(self, calls: UpkeepCalls, path: bytes, around: Neighbours) -> None:
        self._calls, self._path, self._around = calls, path, around
        self._found = Copies()
        self._lines: set[bytes] | None = None
        # For each name in a folder: when a file took it, and whether that file is being purged.
        self._holders: dict[DirEntry, list[tuple[datetime, bool]]] = defaultdict(list)
        self._folder_paths: dict[int, bytes] = {}
        # For each path, whether the files that have had it are being purged.
        self._purged_at: dict[bytes, set[bool]] = defaultdict(set, {path: {True}})
        folder, _, name = path.rpartition(b"/")
        # A source's folder has no inode, and neither has one that was never made.
        home = around.home or 0
        self._folder_paths[home] = folder
        self._holders[DirEntry(home, name)].append((datetime.min.replace(tzinfo=UTC), True))
        for file in around.files:
            has_left = any(not self._is_path_or_copy(present) for present in file.paths)
            for given in file.names:
                folder, _, name = given.path.rpartition(b"/")
                is_purged = file.is_at_path and (not has_left or is_within(given.path, path))
                self._holders[DirEntry(given.folder, name)].append((given.time, is_purged))
                self._purged_at[given.path].add(is_purged)
                if is_purged:
                    self._folder_paths.setdefault(given.folder, folder)
        for holders in self._holders.values():
            holders.sort()
        self._purged_names = {
            one.rpartition(b"/")[2] for one, kinds in self._purged_at.items() if True in kinds
        }

    async def run(self, private_stores: Path) -> Copies:
        for file in self._around.files:
            await self._consider_stored(file)
        with on_disk():
            private = [(store, place) for store in stores_under(private_stores) for place in store.places()]
        for store, place in private:
            await self._consider_private(store, place)
        return self._found

    def _is_path_or_copy(self, path: bytes) -> bool:
        folder, _, name = path.rpartition(b"/")
        return is_within(path, self._path) or any(
            (is_certain or is_backup(name)) and folder + b"/" + original == self._path
            for original, is_certain in originals_of(name).items()
        )

    async def _consider_stored(self, file: Neighbour) -> None:
        if file.is_at_path:
            # An editor has renamed the file itself to its backup's name.
            backups = [path for path in file.paths if not is_within(path, self._path)]
            if backups and all(self._is_backup(file, path) for path in backups):
                self._found.stored[file.document] = backups
            return
        evidence = [
            self._evidence(DirEntry(given.folder, given.path.rpartition(b"/")[2]), given.time, file.changed)
            for given in file.names
        ]
        if not any(evidence) or not (file.paths or file.has_content):
            return
        paths = file.paths or [file.names[-1].path]
        # One that has had a name of its own is a file in its own right, and so may `config.v2` be.
        is_copy = all(evidence)
        if is_copy and evidence[-1] is not _Evidence.CERTAIN:
            is_copy = all(
                is_scratch(name) or distant_original(name)
                for name in (path.rpartition(b"/")[2] for path in file.paths)
            ) and await self._is_alike(await self._calls.purge_samples([file.document]), max(evidence))
        if is_copy:
            self._found.stored[file.document] = paths
        elif evidence[-1] >= _Evidence.POSSIBLE or (file.paths and max(evidence) >= _Evidence.POSSIBLE):
            self._found.doubtful.update(paths)

    def _is_backup(self, file: Neighbour, path: bytes) -> bool:
        name = path.rpartition(b"/")[2]
        needed = _Evidence.POSSIBLE if is_backup(name) else _Evidence.CERTAIN
        return self._is_path_or_copy(path) or any(
            self._evidence(DirEntry(given.folder, name), given.time, given.time) >= needed
            for given in file.names
            if given.path.endswith(b"/" + name)
        )

    async def _consider_private(self, store: PrivateStore, place: DirEntry) -> None:
        reason, file = store.reason(place), trio.Path(store.path(place))
        folder = reason.folder if reason else None
        known = self._folder_paths.get(place.folder, folder)
        path = place.name if known is None else known + b"/" + place.name
        is_inside = place.folder in self._around.folders or is_within(path, self._path)
        # Its folder may have gone, or be a source's.
        inodes = {place.folder} | {inode for inode, at in self._folder_paths.items() if at == folder}
        # log.1.rejected may be an earlier log.rejected, or what was refused as log.1.
        is_numbered = not (reason and reason.name == place.name.removesuffix(REJECTED))
        with on_disk():
            try:
                written = datetime.fromtimestamp((await file.stat()).st_mtime, UTC)
                evidence = _Evidence.CERTAIN if is_inside else _Evidence.NONE
                for inode in inodes:
                    since = reason.time if reason else written
                    for whole in self._uncut(DirEntry(inode, place.name)):
                        evidence = max(
                            evidence,
                            self._evidence(whole, since, written, numbered=is_numbered, is_private=True),
                        )
                sample = b""
                if _Evidence.NONE < evidence < _Evidence.CERTAIN:
                    async with await file.open("rb") as opened:
                        sample = await opened.read(_SAMPLE_BYTES)
            except FileNotFoundError:
                return
        if evidence is _Evidence.CERTAIN or (evidence and await self._is_alike([sample], evidence)):
            self._found.private.append(PrivateCopy(path, store, place))
        elif evidence is _Evidence.POSSIBLE:
            self._found.doubtful.add(path)

    def _uncut(self, place: DirEntry) -> list[DirEntry]:
        """The names that a refused copy might have had, if names had no limit."""
        if len(place.name) < MAX_NAME_LENGTH or not place.name.endswith(REJECTED):
            return [place]
        start = re.sub(rb"\.\d+$", b"", place.name.removesuffix(REJECTED))
        longer = (one for one in self._holders if one.folder == place.folder and one.name.startswith(start))
        return [place, *(DirEntry(one.folder, one.name + REJECTED) for one in longer)]

    def _evidence_from_afar(self, place: DirEntry) -> _Evidence:
        """For a copy in an editor's own folder. It is none if the name fits another file better."""
        if not (original := distant_original(place.name.removesuffix(REJECTED))):
            return _Evidence.NONE
        if not original.startswith(b"/"):
            fits = original in self._purged_names and DirEntry(place.folder, original) not in self._holders
            return _Evidence.POSSIBLE if fits else _Evidence.NONE
        endings = (original[slash.start() :] for slash in re.finditer(b"/", original))
        path = next((one for one in endings if one in self._purged_at), None)
        if path is None or True not in self._purged_at[path]:
            return _Evidence.NONE
        is_in_mount = os.fsdecode(original.removesuffix(path)) in {WORKING_FOLDER, *self._around.mounts}
        return _Evidence.CERTAIN if is_in_mount and all(self._purged_at[path]) else _Evidence.POSSIBLE

    def _evidence(
        self,
        place: DirEntry,
        made: datetime,
        changed: datetime,
        *,
        numbered: bool = True,
        is_private: bool = False,
    ) -> _Evidence:
        """A former name counts only for the time until another file took it."""
        best = self._evidence_from_afar(place)
        if place.folder not in self._folder_paths:
            return best
        bare = place.name.removesuffix(REJECTED)
        is_anonymous = scratch_for(bare) == b"" and not has_file_type(bare)
        best = max(best, _Evidence.ANONYMOUS if is_anonymous else _Evidence.NONE)
        for original, is_certain in originals_of(
            place.name, numbered=numbered, is_private=is_private
        ).items():
            if holders := self._holders.get(DirEntry(place.folder, original)):
                purged = [_holder_at(holders, time) for time in (made, changed)]
                if any(purged):
                    best = max(best, _Evidence.CERTAIN if is_certain and all(purged) else _Evidence.POSSIBLE)
        return best

    async def _is_alike(self, samples: Iterable[bytes], evidence: _Evidence) -> bool:
        """Whether most of a file's text is the purged file's or, if it is named after that, the reverse."""
        if self._lines is None:
            purged = [file.document for file in self._around.files if file.is_at_path]
            self._lines = _lines_of(await self._calls.purge_samples(purged))
        lines = _lines_of(samples)
        sides = [lines] if evidence is _Evidence.ANONYMOUS else [lines, self._lines]
        return 2 * sum(map(len, lines & self._lines)) > min(sum(map(len, side)) for side in sides)


def _holder_at(holders: list[tuple[datetime, bool]], time: datetime) -> bool:
    """An editor makes its swap file before the first save, so the first holder also has the time before."""
    return next((is_purged for since, is_purged in reversed(holders) if since <= time), holders[0][1])


def _lines_of(samples: Iterable[bytes]) -> set[bytes]:
    return {line for sample in samples for line in _LINE.findall(sample)}
