"""Sending and fetching one file's bytes."""

import errno
import mmap
import os
from typing import IO

from msgspec.structs import replace

from vfs.formats.merge import MERGE_LIMIT
from vfs.formats.merge.formats import keeps_both_insertions
from vfs.formats.paths import display_path
from vfs.sync.folder import digest_of
from vfs.sync.ledger import Record
from vfs.sync.remote import RefusedError, Saved
from vfs.sync.sides import Sides

_MAX_APPEND_SIZE = 16 << 20


def fetch(sides: Sides, path: bytes, record: Record | None) -> None:
    there = sides.there[path]
    with sides.folder.spool() as spool:
        version = sides.remote.download(path, spool)
        size, digest = spool.tell(), digest_of(spool)
        is_news = record is None or digest != record.digest
        if record is None:
            sides.folder.place(path, spool, there.mode & 0o777 | 0o600)
        elif is_news:
            sides.folder.replace(path, spool, digest, sides.here[path], record.digest)
    executable = record.executable if record else there.executable
    replaced = record.replaced or (record.version if is_news else "") if record else ""
    sides.ledger.put(
        path, Record("file", None, there.id, None, version, digest, size, executable, replaced=replaced)
    )
    if is_news:
        sides.report.did("fetched", path)
    else:
        sides.report.changes += 1


def send_new(sides: Sides, path: bytes) -> None:
    with sides.folder.copy_of(path, sides.here[path]) as copy:
        sent = _holding(Record("file"), copy)
        _note(sides, path, sent, sides.remote.create(path, copy))


def compare(sides: Sides, path: bytes) -> None:
    """For a file on both sides with no record. With no base to merge from, the workspace's stands."""
    here, there = sides.here[path], sides.there[path]
    if here.stamp.size == there.size:
        with sides.folder.spool() as theirs:
            version = sides.remote.download(path, theirs)
            record = _holding(Record("file", version=version, executable=here.executable), theirs)
        if record.digest == sides.folder.digest(path, here):
            sides.ledger.put(path, record)
            sides.report.changes += 1
            return
    give_way(sides, path, "not saved: the workspace has another file of this name.")


def give_way(sides: Sides, path: bytes, why: str) -> None:
    """The record goes first, or a kill would leave what looks like a removal."""
    for known in sides.ledger.at_or_under(path):
        sides.ledger.forget(known)
    sides.report.turn_back(path, f"{why} Yours is in {display_path(sides.folder.set_aside(path))}.")


def send_edit(sides: Sides, path: bytes, record: Record) -> None:
    remote = sides.remote
    with sides.folder.copy_of(path, sides.here[path]) as copy:
        sent = _holding(record, copy)
        if sides.is_edited_there(path, record) and (found := _recognized(sides, path, record, sent, copy)):
            sides.ledger.put(path, found)
            sides.report.changes += 1
            return
        is_stale = sides.is_edited_there(path, record)
        if _is_append(path, copy, record, sent, is_stale=is_stale, must=sides.access.is_append_only(path)):
            sides.ledger.put(path, replace(record, appending=sent.size))
            copy.seek(record.size)
            try:
                saved = remote.append(path, copy)
            except RefusedError:
                sides.ledger.put(path, record)
                raise
            _note(sides, path, sent, saved, is_exact=False)
            return
        copy.seek(0)
        if not record.version:
            raise RefusedError(errno.ESTALE, "it has changed there since you made it.", is_passing=False)
        fetched = [version for version in (record.replaced, record.version) if version]
        _note(sides, path, replace(sent, replaced=""), remote.replace(path, copy, fetched, is_stale=is_stale))


def _holding(record: Record, file: IO[bytes]) -> Record:
    """Leaves the file at its start."""
    digest, size = digest_of(file), file.tell()
    file.seek(0)
    return replace(record, digest=digest, size=size, stamp=None, appending=0)


def _note(sides: Sides, path: bytes, sent: Record, saved: Saved, *, is_exact: bool = True) -> None:
    sent = replace(sent, inode=sides.here[path].stamp.inode)
    if is_exact and saved.version and saved.stale != "merged" and not saved.rewritten:
        sides.ledger.put(path, replace(sent, version=saved.version, is_behind=False))
    else:
        sides.ledger.put(path, replace(sent, is_behind=True))
    sides.report.sent("sent", path, saved)


def _recognized(sides: Sides, path: bytes, record: Record, sent: Record, copy: IO[bytes]) -> Record | None:
    """A better record, if the workspace's change is our own with its answer lost, or changed no bytes."""
    if not record.appending and sides.there[path].size not in (sent.size, record.size):
        return None
    with sides.folder.spool() as theirs:
        version = sides.remote.download(path, theirs)
        digest = digest_of(theirs)
        for same in (sent, record):
            if digest == same.digest:
                return replace(same, version=version, is_behind=False, appending=0)
        if record.size < record.appending <= min(sent.size, theirs.tell(), record.size + _MAX_APPEND_SIZE):
            end = os.pread(copy.fileno(), record.appending - record.size, record.size)
            with mmap.mmap(theirs.fileno(), 0, access=mmap.ACCESS_READ) as text:
                if text.find(end, record.size) >= 0:
                    appended = digest_of(copy, size := record.appending)
                    return replace(
                        record, digest=appended, size=size, is_behind=True, appending=0, stamp=None
                    )
    return None


def _is_append(
    path: bytes, copy: IO[bytes], record: Record, sent: Record, *, is_stale: bool, must: bool
) -> bool:
    """Whether to send only the new lines at the file's end: for an agent that `must` append, for prose and
    logs, and for what is too large to merge. In any other file, an append could clash with the other side."""
    if not (is_stale or must) or sent.size <= record.size or digest_of(copy, record.size) != record.digest:
        return False
    if must or not 0 < record.size >= sent.size - _MAX_APPEND_SIZE:
        return must
    if not keeps_both_insertions(path) and sent.size <= MERGE_LIMIT:
        return False
    end = os.pread(copy.fileno(), sent.size - record.size + 1, record.size - 1)
    return end.startswith(b"\n") and end.endswith(b"\n") and b"\0" not in end
