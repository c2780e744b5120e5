"""Working out what each object is to be, once some logged changes are taken back. Nothing is changed here."""

from collections.abc import Sequence
from contextlib import aclosing
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

from msgspec.structs import replace

from backends.buckets.model import ENCODING, Object, entries
from backends.gather import together
from backends.postgres.arguments import Selection
from backends.postgres.replies import SourceChange
from vfs.core.access.globs import Level
from vfs.formats.paths import display_path, is_within
from vfs.history.source_changes import Assessment, RestorePoint
from vfs.sources.buckets.appends import rearranged, toggled_by
from vfs.sources.buckets.descriptions import FOLDER_TYPE, describe, is_marker, size_in, tag_in
from vfs.sources.buckets.kept import Note, Piece, note_of, properties_of, why_not_keepable
from vfs.sources.buckets.keys import key_of
from vfs.sources.buckets.objects import Objects

_AT_ONCE = 8
_CHANGED = "it has been changed since"

_FROM_OUTSIDE = "it was written from outside the workspace since, so no copy of what it held was kept"
_DELETED_OUTSIDE = "it has been deleted from outside the workspace, so no copy of it was kept"
_SECOND = 10**9


class Version(NamedTuple):
    """One version of an object, as the pieces from which it can be made again."""

    tag: str
    pieces: tuple[Piece, ...]
    properties: dict[str, str]

    @property
    def size(self) -> int:
        return sum(piece.size for piece in self.pieces)

    @property
    def original(self) -> Object | None:
        """The object in the bucket whose bytes it has, and no others."""
        origin, size, _ = self.pieces[0] if len(self.pieces) == 1 else (None, 0, 0)
        return origin if isinstance(origin, Object) and origin.size == size else None

    def shared_with(self, found: Object | None) -> int:
        """How many of its first bytes are the first of an object in the bucket."""
        return self.pieces[0].size if self.pieces and self.pieces[0].origin == found else 0

    def start(self, size: int) -> tuple[Piece, ...]:
        pieces = []
        for piece in self.pieces:
            if size > 0:
                pieces.append(piece._replace(size=min(size, piece.size)))
            size -= piece.size
        return tuple(pieces)


class ObjectChange(SourceChange, frozen=True):
    """What an object, or a folder's marker, is and is to be."""

    key: str = ""
    is_marker: bool = False
    now: Object | None = None
    wanted: Version | None = None
    # As in the `Note` that it will get.
    shared: int = 0
    moved_to: str | None = None
    toggled: tuple[int, ...] = ()


@dataclass(slots=True)
class _Track:
    """One key, as its changes are taken back one by one."""

    path: bytes
    now: Object | None
    version: Version | None
    # The oldest change that has been taken back.
    last: SourceChange | None = None
    # Whether it is left absent, since it was only a save's temporary file.
    is_dropped: bool = False
    refusal: str | None = None
    # The keys that it would take its content back from.
    takes_from: list[str] = field(default_factory=list)
    # The commits of the appends that this takes out or puts back. None if it does anything else.
    toggled: set[int] | None = field(default_factory=set)


class Planner:
    """Plans for one bucket. For a restore, to `point`, an object that has changed since is replaced too."""

    def __init__(self, objects: Objects, point: RestorePoint | None) -> None:
        self._objects, self._site, self._point = objects, objects.site, point
        self._tracks: dict[str, _Track] = {}
        self._logs: dict[bytes, list[SourceChange]] = {}

    async def run(self, changes: Sequence[SourceChange], found: Assessment) -> None:
        """`changes` are the log's, newest first and with their sides swapped."""
        steps, folders = [], {}
        for change in changes:
            note = await note_of(self._site.source_log, change)
            is_folder = not note and FOLDER_TYPE.encode() in (change.before or change.after or b"")
            key = key_of(self._objects.path, change.path, folder=is_folder)
            if note and self._objects.path_of(note.key) == change.path:
                key = note.key
            if key is None:
                found.refused[change.path] = "the log does not say which key it has"
            elif is_folder:
                folders[key] = change
            else:
                steps.append((key, change, note or Note(key=key)))
        await together([partial(self._track, key) for key in {key for key, _, _ in steps}], width=_AT_ONCE)
        for key, change, note in steps:
            await self._take_back(self._tracks[key], change, note)
        for key, _, note in steps:
            await self._check_whole_rename(self._tracks[key], note)
        notes = {key: note for key, _, note in steps}
        ages = [partial(self._check_age, self._tracks[key], note) for key, note in notes.items()]
        await together(ages, width=_AT_ONCE)
        for key, track in self._tracks.items():
            if track.refusal == _CHANGED:
                await self._keep_later_appends(key, track)
        planned = await self._plan(found)
        found.changes.extend([*planned, *await self._plan_folders(folders, planned, found)])

    async def _track(self, key: str) -> _Track:
        if key not in self._tracks:
            now = await self._objects.head(key)
            now = now and await self._objects.bucket.in_full(now)
            version = now and Version(now.etag, (Piece(now, now.size),), properties_of(now))
            self._tracks[key] = _Track(self._objects.path_of(key), now, version)
        return self._tracks[key]

    async def _take_back(self, track: _Track, change: SourceChange, note: Note) -> None:
        track.last, track.is_dropped = change, note.ends_save and note.moved_to is not None
        own = change.kept and toggled_by(replace(change, before=change.after, after=change.before), note)
        track.toggled = track.toggled ^ own if own and track.toggled is not None else None
        if b"" in (change.before, change.after):
            track.refusal = "what it held has been removed by gc or purge"
            return
        if change.after is not None and tag_in(change.after) is None:
            track.refusal = "the log does not list so many changes from outside"
            return
        if not track.refusal and not await self._is_tagged(track, track.version, tag_in(change.before)):
            track.refusal = _CHANGED if track.version else "it has been deleted since"
        newer = None if track.refusal else track.version
        if self._point and (note.moved_to or not note.shared):
            track.refusal = None
        elif self._point and track.refusal == _CHANGED:
            track.refusal = "it has been replaced from outside since an append, which keeps no copy"
        if track.refusal:
            return
        if change.after is None:
            track.version = None
            return
        holder = await self._moved_version(track, note.moved_to, change.commit) if note.moved_to else newer
        size, pieces = size_in(change.after), holder.start(note.shared) if holder else ()
        if size > note.shared and note.is_kept:
            pieces += (Piece(change, size - note.shared),)
        elif size > note.shared:
            track.refusal = "what it held was not kept"
        track.version = Version(tag_in(change.after) or "", pieces, _properties_before(note, newer))

    async def _keep_later_appends(self, key: str, track: _Track) -> None:
        if not (track.toggled and track.now and track.last):
            return
        if pieces := await rearranged(
            self._site.source_log, await self._log(track), track.now, track.toggled
        ):
            track.version, track.refusal = Version("", pieces, properties_of(track.now)), None
            # No version has had these bytes, so they have no tag yet.
            planned = Object(key, track.version.size, "", 0, track.now.content_type)
            track.last = replace(track.last, after=describe(planned))

    async def _moved_version(self, track: _Track, key: str, commit: int) -> Version | None:
        """A rename's other entry comes next, so that key is still as the rename left it."""
        if not self._objects.level(key):
            track.refusal = "it was moved out of your sight"
            return None
        other = await self._track(key)
        track.takes_from.append(key)
        tag = await self._tag_on_arrival(other, track, commit)
        if other.version and not other.refusal and await self._is_tagged(other, other.version, tag):
            return other.version
        track.refusal = f"it was moved to {display_path(other.path)}, which has been changed since"
        return None

    async def _tag_on_arrival(self, track: _Track, origin: _Track, commit: int) -> str | None:
        """The halves of a rename share a commit, unless they were logged after an interruption."""
        earlier = [one for one in await self._log(track) if one.commit <= commit]
        if not earlier or earlier[-1].commit == commit:
            return tag_in(earlier[-1].after) if earlier else None
        note = await note_of(self._site.source_log, earlier[-1])
        is_arrival = note and note.moved_from and self._objects.path_of(note.moved_from) == origin.path
        return tag_in(earlier[-1].after) if is_arrival else None

    async def _log(self, track: _Track) -> list[SourceChange]:
        if track.path not in self._logs:
            found = await self._site.source_log.changes(Selection(), track.path)
            self._logs[track.path] = [change for change in found if change.path == track.path]
        return self._logs[track.path]

    async def _is_tagged(self, track: _Track, version: Version | None, tag: str | None) -> bool:
        """Whether it is the version that had that tag, or one that an undo made of it."""
        own = version and version.tag
        if own == tag or None in (own, tag):
            return own == tag
        source_log, tags = self._site.source_log, {own}
        for change in reversed(await self._log(track)):
            is_made = tag_in(change.after) in tags
            if is_made and (note := await note_of(source_log, change)) and note.restores:
                tags.add(note.restores)
        return tag in tags

    async def _check_whole_rename(self, track: _Track, note: Note) -> None:
        """Taking back only the half that made the new name would leave the object with none."""
        old = note.moved_from
        if old is None or note.ends_save or track.version or track.refusal or self._point:
            return
        other = await self._track(old) if self._objects.level(old) else None
        if other is None or not (other.last or other.now):
            track.refusal = "it was moved here from outside that path, so undo a folder that has both names"

    async def _check_age(self, track: _Track, oldest: Note) -> None:
        """What the oldest change found may itself have been written or deleted after the point."""
        point = self._point
        if not point or not (oldest.written_ns or track.version is None):
            return
        logged = [tag_in(one.after) for one in await self._log(track) if one.commit <= point.commit]
        then = logged[-1] if logged else None
        if track.last and track.last.after is None and then:
            track.refusal = _DELETED_OUTSIDE
        elif track.version and track.version.tag != then and await point.is_before(oldest.written_ns):
            track.refusal = _FROM_OUTSIDE

    async def _plan(self, found: Assessment) -> list[ObjectChange]:
        waiting = {key: track for key, track in sorted(self._tracks.items()) if await self._differs(track)}
        for key, track in waiting.items():
            track.refusal = track.refusal or self._obstacle(key, track.now, track.version)
        while True:
            for track in waiting.values():
                for other in (self._tracks[key] for key in track.takes_from if track.refusal):
                    other.refusal = other.refusal or "the rename that made it cannot be taken back"
            if refused := [key for key, track in waiting.items() if track.refusal]:
                found.refused.update((one.path, str(one.refusal)) for one in map(waiting.pop, refused))
                continue
            planned = self._in_order(waiting)
            for change in planned:
                lost = change.now.size - change.shared if change.now else 0
                if reason := why_not_keepable(self._site, change.path, lost):
                    waiting[change.key].refusal = f"{reason}. Raise that with mountctl source set --keep"
            if not any(track.refusal for track in waiting.values()):
                return planned

    async def _differs(self, track: _Track) -> bool:
        """What is already as it was needs no undo, whatever has happened in between."""
        if track.last is None:
            return False
        if track.is_dropped:
            track.version, track.refusal = None, None
            return False
        if track.refusal in (_FROM_OUTSIDE, _DELETED_OUTSIDE):
            # What the oldest change found is not what it was at the point.
            return True
        if track.last.after is None or track.now is None:
            return track.last.after is not None or track.now is not None
        now = Version(track.now.etag, (), properties_of(track.now))
        if not track.refusal and track.version and track.version.properties != now.properties:
            return True
        return not await self._is_tagged(track, now, tag_in(track.last.after))

    def _obstacle(self, key: str, now: Object | None, wanted: Version | None) -> str | None:
        settings, objects = self._site.settings, self._objects
        level = objects.folder_level(key) if key.endswith("/") else objects.level(key)
        if not settings.writable:
            return "its source is read-only"
        if wanted is None and not settings.allow_delete:
            return "that would delete it, and its source deletes nothing"
        if level == Level.PROPOSE or level < (Level.WRITE if now else Level.APPEND):
            return f"{self._site.source_log.agent} may not write it"
        return None

    def _in_order(self, tracks: dict[str, _Track]) -> list[ObjectChange]:
        """An object is changed only after those that are made from it, unless they form a circle."""
        readers: dict[str, list[str]] = {key: [] for key in tracks}
        for key, track in tracks.items():
            for origin, *_ in track.version.pieces if track.version else ():
                if isinstance(origin, Object) and origin.key != key and origin.key in readers:
                    readers[origin.key].append(key)
        ordered: dict[str, ObjectChange] = {}
        for first in tracks:
            stack = [first] if first not in ordered else []
            while stack:
                if later := [one for one in readers[stack[-1]] if one not in ordered and one not in stack]:
                    stack.append(later[0])
                else:
                    key = stack.pop()
                    ordered[key] = self._change(key, [ordered[one] for one in readers[key] if one in ordered])
        return list(ordered.values())

    def _change(self, key: str, readers: list[ObjectChange]) -> ObjectChange:
        track = self._tracks[key]
        now, wanted = track.now, track.version
        heirs = [(None, wanted), *((one.key, one.wanted) for one in readers)]
        shares = {heir: version.shared_with(now) for heir, version in heirs if version}
        moved_to = max(shares, key=shares.__getitem__, default=None)
        assert track.last
        change, toggled = _object_change(key, track.last, now, wanted), track.toggled or ()
        shared = shares.get(moved_to, 0)
        return replace(change, shared=shared, moved_to=moved_to, toggled=() if moved_to else tuple(toggled))

    async def _plan_folders(
        self, folders: dict[str, SourceChange], planned: list[ObjectChange], found: Assessment
    ) -> list[ObjectChange]:
        """A folder that was made goes unless something stays in it. Inner ones come first."""
        gone, made = {one.key for one in planned if not one.wanted}, []
        filled = [one.key for one in planned if one.wanted]
        for key in sorted(folders, reverse=True):
            change, now = folders[key], await self._objects.head(key)
            wanted = None if change.after is None else Version("", (), {"type": FOLDER_TYPE})
            if bool(now) == bool(wanted):
                continue
            if now and (any(one.startswith(key) for one in filled) or await self._has_more(key, gone)):
                continue
            if reason := self._obstacle(key, now, wanted):
                found.refused[change.path] = reason
                continue
            gone |= set() if wanted else {key}
            filled += [key] if wanted else []
            made.append(replace(_object_change(key, change, now, wanted), is_marker=True))
        return made

    async def _has_more(self, prefix: str, gone: set[str]) -> bool:
        async with aclosing(entries(self._objects.bucket, prefix, deep=True)) as found:
            async for one in found:
                if isinstance(one, Object) and one.key != prefix and one.key not in gone:
                    return True
        return False


def _object_change(key: str, last: SourceChange, now: Object | None, wanted: Version | None) -> ObjectChange:
    before = now and describe(now)
    return ObjectChange(
        last.source, last.path, before, last.after, last.agent, key=key, now=now, wanted=wanted
    )


def _properties_before(note: Note, newer: Version | None) -> dict[str, str]:
    """Those that the change left alone stay as they are now, since others may have set them."""
    if newer is None:
        return note.before
    changed = {name for name in note.before | note.after if note.before.get(name) != note.after.get(name)}
    changed.add(f"header {ENCODING}")
    return {name: value for name, value in newer.properties.items() if name not in changed} | {
        name: value for name, value in note.before.items() if name in changed
    }


async def unlogged_changes(objects: Objects, point: RestorePoint) -> dict[bytes, str]:
    """The objects that a restore cannot bring back, and why: they were changed from outside, in no log."""
    path = max(point.path, objects.path, key=len)
    last = {change.path: change for change in await objects.site.source_log.changes(Selection(), path)}
    listed = {
        objects.path_of(one.key): one
        async for one in entries(objects.bucket, key_of(objects.path, path) or "", deep=True)
        if isinstance(one, Object) and is_within(objects.path_of(one.key), path) and objects.level(one.key)
    }
    if not (listed or last or path == objects.path):
        return {path: "neither the bucket nor the log has it, so what it held is not known"}
    refused = {
        change.path: _DELETED_OUTSIDE
        for change in last.values()
        if change.commit <= point.commit and change.path not in listed
        if tag_in(change.after) and FOLDER_TYPE.encode() not in (change.after or b"")
    }
    # Most servers list whole seconds, and then the write may have come at the end of that second.
    slack = 0 if any(one.modified_ns % _SECOND for one in listed.values()) else _SECOND - 1
    for at, one in sorted(listed.items(), key=lambda item: -item[1].modified_ns):
        is_logged = at in last and (last[at].commit > point.commit or tag_in(last[at].after) == one.etag)
        if is_logged or is_marker(one):
            continue
        if not await point.is_before(one.modified_ns + slack):
            break
        refused[at] = _FROM_OUTSIDE
    return refused
