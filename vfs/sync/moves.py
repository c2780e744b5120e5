"""Renames on either side.

One that is not sent as a rename is a removal and a new file. That loses history, but hide rules still
follow it, since whatever may be a rename is announced first.
"""

import errno
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain

from vfs.formats.file_names import is_backup, is_scratch
from vfs.formats.paths import display_path, is_within
from vfs.sync.ledger import Synced
from vfs.sync.remote import RacedError, RefusedError
from vfs.sync.sides import Sides, is_same_thing, is_under_any

_MAX_TIES = 10


def follow_moves(sides: Sides, *, may_send: bool) -> bool:
    """True if any was made, after which `sides` is out of date. Folders go first, with all that they hold."""
    moves = [(old, new, False) for old, new in _moved_there(sides)]
    moves += [(old, new, True) for old, new in _moved_here(sides)] if may_send else []
    before = sides.report.changes
    for kinds in (("folder",), ("file", "link")):
        touched: set[bytes] = set()
        for old, new, is_ours in sorted(moves, key=lambda move: move[1]):
            synced = sides.ledger.agreed.get(old)
            if (
                synced
                and synced.kind in kinds
                and not (is_under_any(old, touched) or is_under_any(new, touched))
            ):
                with suppress(RacedError, OSError):
                    if (_send if is_ours else _follow)(sides, old, new):
                        touched |= {old, new}
        if sides.report.changes > before:
            return True
    return False


def announce_moves(sides: Sides) -> set[bytes]:
    """Returns the paths that must wait, since the server has refused a move between them."""
    waiting = set()
    for old, new in sorted(_possibly_moved_here(sides)):
        try:
            with suppress(RacedError):
                sides.remote.announce_move(old, new)
        except RefusedError as error:
            if error.errno != errno.ENOENT:
                sides.report.problem(old, error.message, named=error.path)
                waiting |= {old, new}
    return waiting


def _possibly_moved_here(sides: Sides) -> set[tuple[bytes, bytes]]:
    """By inodes, and for a file that was also edited, by content."""
    agreed = sides.ledger.agreed
    paths = {one.stamp.inode: path for path, one in sides.here.items()}
    moved = {
        old: new
        for old in sides.known
        if old in sides.there
        and (new := paths.get(agreed[old].inode or 0))
        and is_same_thing(agreed[old], sides.here[new])
        and (old not in sides.here or sides.here[old].stamp.inode != agreed[old].inode)
    }
    intact = {old: new for old, new in moved.items() if _holds(sides, new, agreed[old])}
    found = set(_moved_by_content(sides, intact))
    for old, new in moved.items():
        (old_folder, _, old_name), (new_folder, _, new_name) = old.rpartition(b"/"), new.rpartition(b"/")
        if (moved.get(old_folder), old_name) != (new_folder, new_name):
            # A save by rename frees the inode of the file or its backup, which a new file is likely to get.
            is_doubtful = old not in intact and (old in sides.here or is_backup(old_name))
            size, digest = agreed[old].size, agreed[old].digest
            with suppress(RacedError, OSError):
                if not is_doubtful or (size and sides.folder.digest(new, sides.here[new], size) == digest):
                    found.add((old, new))
    return found


def _moved_by_content(sides: Sides, intact: dict[bytes, bytes]) -> Iterator[tuple[bytes, bytes]]:
    """Each file that is gone or changed, with the new or changed ones that have the most of its words."""
    agreed = sides.ledger.agreed
    unchanged = {path for path in sides.known if _holds(sides, path, agreed[path])}
    samples = {
        old: words
        for old in sides.known
        if (words := agreed[old].words) and old in sides.there and old not in unchanged and old not in intact
    }
    holders: dict[int, list[bytes]] = {word: [] for words in samples.values() for word in words}
    for path in sorted(sides.here.keys() - unchanged - {*intact.values()}) if samples else ():
        with suppress(RacedError, OSError):
            for word in sides.folder.words(path, sides.here[path]) if sides.here[path].kind == "file" else ():
                if word in holders:
                    holders[word].append(path)
    for old, words in samples.items():
        counts = Counter(chain.from_iterable(holders[word] for word in words))
        most = max(counts.values(), default=0)
        best = [path for path, count in counts.items() if count == most and 2 * count >= len(words)]
        # Files of one pattern, such as two `.env`, tie. Then any of the new names may be its.
        arrived = [path for path in best if path not in agreed]
        for new in arrived[:_MAX_TIES] or ([] if old in best else best[:1]):
            yield old, new


def _holds(sides: Sides, path: bytes, synced: Synced) -> bool:
    with suppress(RacedError, OSError):
        return is_same_thing(synced, sides.here.get(path)) and not sides.is_edited_here(path, synced)
    return False


def _moved_there(sides: Sides) -> Iterator[tuple[bytes, bytes]]:
    agreed = sides.ledger.agreed
    arrived = {one.id: p for p, one in sides.there.items() if p not in agreed and p not in sides.here}
    for old in sides.known if arrived else ():
        synced = agreed[old]
        new = arrived.get(synced.id) if old not in sides.there else None
        if new and is_same_thing(synced, sides.there[new]) and is_same_thing(synced, sides.here.get(old)):
            yield old, new


def _moved_here(sides: Sides) -> Iterator[tuple[bytes, bytes]]:
    agreed = sides.ledger.agreed
    arrived = {
        one.stamp.inode: p for p, one in sides.here.items() if p not in agreed and p not in sides.there
    }
    for old in sides.missing() if arrived else ():
        new = arrived.get(agreed[old].inode or 0)
        if new and old not in sides.here and not is_scratch(new.rpartition(b"/")[2]):
            with suppress(RacedError, OSError):
                if _is_the_same(sides, old, new):
                    yield old, new


def _is_the_same(sides: Sides, old: bytes, new: bytes) -> bool:
    """An inode's number is soon used again, so it proves nothing alone."""
    agreed = sides.ledger.agreed
    # A file that has just been sent is known only by its version.
    is_known = agreed[old].id == sides.there[old].id or agreed[old].version == sides.there[old].version
    if not is_same_thing(agreed[old], sides.here.get(new)) or not is_known:
        return False
    if agreed[old].kind != "folder":
        return agreed[old].kind == "link" or (
            agreed[old].size > 0 and not sides.is_edited_here(new, agreed[old])
        )
    return any(
        (inside := sides.here.get(new + path[len(old) :])) and inside.stamp.inode == agreed[path].inode
        for path in sides.known
        if path != old and is_within(path, old)
    )


def _follow(sides: Sides, old: bytes, new: bytes) -> bool:
    sides.folder.move(old, new)
    sides.ledger.move(old, new)
    sides.report.did("moved here", new, f"from {display_path(old)}")
    return True


def _send(sides: Sides, old: bytes, new: bytes) -> bool:
    try:
        saved = sides.remote.move(old, new)
    except RefusedError as error:
        if error.errno != errno.EXDEV:
            # Otherwise the removal might be committed and the copy not.
            for path in sides.ledger.at_or_under(old):
                sides.ledger.forget(path)
            sides.report.turn_back(
                old, f"not moved to {display_path(new)}, and comes back here: {error.message}"
            )
        return error.errno != errno.EXDEV
    sides.ledger.move(old, new)
    sides.report.sent("moved", new, saved, f"from {display_path(old)}")
    return True
