"""Sending and fetching one file's bytes."""

import errno
import mmap
import os
from typing import IO

from msgspec.structs import replace

from vfs.core.access.globs import Level
from vfs.formats.merge import MERGE_LIMIT
from vfs.formats.merge.files import keeps_both_insertions
from vfs.sync.folder import digest_of, words_of
from vfs.sync.ledger import SAMPLED_WORDS, Synced
from vfs.sync.remote import RefusedError, Saved
from vfs.sync.sides import Sides

_MAX_APPEND_SIZE = 16 << 20


def fetch(sides: Sides, path: bytes, synced: Synced | None) -> None:
    there = sides.there[path]
    with sides.folder.spool() as spool:
        fetched = _holding(Synced("file", id=there.id, version=sides.remote.download(path, spool)), spool)
        is_news = synced is None or fetched.digest != synced.digest
        if synced is None:
            sides.folder.place(path, spool, there.mode & 0o777 | 0o600)
        elif is_news:
            sides.folder.replace(path, spool, fetched.digest, sides.here[path], synced.digest)
    executable = synced.executable if synced else there.executable
    replaced = synced.replaced or (synced.version if is_news else "") if synced else ""
    sides.ledger.put(path, replace(fetched, executable=executable, replaced=replaced))
    if is_news:
        sides.report.did("fetched", path)
    else:
        sides.report.changes += 1


def send_new(sides: Sides, path: bytes) -> None:
    with sides.folder.copy_of(path, sides.here[path]) as copy:
        sent = _holding(Synced("file"), copy)
        _note(sides, path, sent, sides.remote.create(path, copy))


def compare(sides: Sides, path: bytes) -> None:
    """For a file on both sides and not in the ledger. With no merge base, the workspace's stands."""
    here, there = sides.here[path], sides.there[path]
    if here.stamp.size == there.size:
        with sides.folder.spool() as theirs:
            version = sides.remote.download(path, theirs)
            synced = _holding(Synced("file", version=version, executable=here.executable), theirs)
        if synced.digest == sides.folder.digest(path, here):
            sides.ledger.put(path, synced)
            sides.report.changes += 1
            return
    give_way(sides, path, "not saved: the workspace has another file of this name.")


def give_way(sides: Sides, path: bytes, why: str, named: bytes | None = None) -> None:
    """The ledger goes first, or a kill would leave what looks like a removal."""
    for known in sides.ledger.at_or_under(path):
        sides.ledger.forget(known)
    sides.report.turn_back(path, why, sides.folder.set_aside(path), named=named)


def send_edit(sides: Sides, path: bytes, synced: Synced) -> None:
    remote = sides.remote
    with sides.folder.copy_of(path, sides.here[path]) as copy:
        sent = _holding(synced, copy)
        if sides.is_edited_there(path, synced) and (found := _recognized(sides, path, synced, sent, copy)):
            sides.ledger.put(path, found)
            sides.report.changes += 1
            return
        is_stale = sides.is_edited_there(path, synced)
        must = sides.view.covering(path) == Level.APPEND
        if _is_append(path, copy, synced, sent, is_stale=is_stale, must=must):
            sides.ledger.put(path, replace(synced, appending=sent.size))
            copy.seek(synced.size)
            try:
                saved = remote.append(path, copy)
            except RefusedError:
                sides.ledger.put(path, synced)
                raise
            _note(sides, path, sent, saved, is_exact=False)
            return
        copy.seek(0)
        if not synced.version:
            raise RefusedError(errno.ESTALE, "it has changed there since you made it.")
        fetched = [version for version in (synced.replaced, synced.version) if version]
        _note(sides, path, replace(sent, replaced=""), remote.replace(path, copy, fetched, is_stale=is_stale))


def _holding(synced: Synced, file: IO[bytes]) -> Synced:
    """Leaves the file at its start."""
    digest, size = digest_of(file), file.tell()
    file.seek(0)
    return replace(
        synced, digest=digest, size=size, words=words_of(file)[:SAMPLED_WORDS], stamp=None, appending=0
    )


def _note(sides: Sides, path: bytes, sent: Synced, saved: Saved, *, is_exact: bool = True) -> None:
    sent = replace(sent, inode=sides.here[path].stamp.inode)
    if is_exact and saved.version and saved.stale != "merged" and not saved.rewritten:
        sides.ledger.put(path, replace(sent, version=saved.version, is_behind=False))
    else:
        sides.ledger.put(path, replace(sent, is_behind=True))
    sides.report.sent("sent", path, saved)


def _recognized(sides: Sides, path: bytes, synced: Synced, sent: Synced, copy: IO[bytes]) -> Synced | None:
    """A better entry, if the workspace's change is our own with its answer lost, or changed no bytes."""
    if not synced.appending and sides.there[path].size not in (sent.size, synced.size):
        return None
    with sides.folder.spool() as theirs:
        version = sides.remote.download(path, theirs)
        digest = digest_of(theirs)
        for same in (sent, synced):
            if digest == same.digest:
                return replace(same, version=version, is_behind=False, appending=0)
        if synced.size < synced.appending <= min(sent.size, theirs.tell(), synced.size + _MAX_APPEND_SIZE):
            end = os.pread(copy.fileno(), synced.appending - synced.size, synced.size)
            with mmap.mmap(theirs.fileno(), 0, access=mmap.ACCESS_READ) as text:
                if text.find(end, synced.size) >= 0:
                    appended = digest_of(copy, size := synced.appending)
                    return replace(
                        synced, digest=appended, size=size, is_behind=True, appending=0, stamp=None
                    )
    return None


def _is_append(
    path: bytes, copy: IO[bytes], synced: Synced, sent: Synced, *, is_stale: bool, must: bool
) -> bool:
    """Whether to send only the new lines at the file's end: for an agent that `must` append, for prose and
    logs, and for what is too large to merge. In any other file, an append could clash with the other side."""
    if not (is_stale or must) or sent.size <= synced.size or digest_of(copy, synced.size) != synced.digest:
        return False
    if must or not 0 < synced.size >= sent.size - _MAX_APPEND_SIZE:
        return must
    if not keeps_both_insertions(path) and sent.size <= MERGE_LIMIT:
        return False
    end = os.pread(copy.fileno(), sent.size - synced.size + 1, synced.size - 1)
    return end.startswith(b"\n") and end.endswith(b"\n") and b"\0" not in end
