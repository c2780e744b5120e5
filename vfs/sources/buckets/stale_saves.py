"""What an agent has read and written of a bucket's objects, and which of its saves are therefore stale.

A save is also stale if its words show that it was made from an older version than the bucket has.
"""

import errno
import re
from array import array
from collections import Counter
from collections.abc import Callable, Iterable

import xxhash

from backends import CairnError
from backends.buckets.model import Object
from backends.postgres.replies import SourceVersion
from vfs.core.nodes import Caller
from vfs.core.processes import Process
from vfs.core.programs import Attention
from vfs.core.write.merge_bases import MAX_COUNTER
from vfs.formats.paths import display_path
from vfs.sources.buckets.descriptions import tag_in
from vfs.sources.common.handles import is_value
from vfs.sources.common.site import Site
from vfs.sources.common.source_versions import Versions, copies_and_drafts, how_to_force, unsettled

# A larger object has only its tag.
MAX_HASHED = 256 << 10

_words = re.compile(rb"[\w\x80-\xff]+").findall

Words = Counter[int]
# An object's one fingerprint.
_TAG = "etag"
# A walk or a glance hashes the words of no larger object.
_HASHED_IN_PASSING = 4 << 10


def words_of(data: bytes | None) -> Words | None:
    """How often each word and each line comes, by its hash. None for what is large, or no text."""
    if data is None or len(data) > MAX_HASHED or b"\0" in data:
        return None
    return Counter(
        map(xxhash.xxh32_intdigest, (*_words(data), *(line + b"\n" for line in data.splitlines())))
    )


def packed_words(words: Words | None) -> bytes | None:
    return None if words is None else array("I", [len(words), *words.keys(), *words.values()]).tobytes()


def unpacked_words(version: SourceVersion) -> Words | None:
    if version.hashes is None:
        return None
    count, *numbers = array("I", version.hashes)
    return Counter(dict(zip(numbers[:count], numbers[count:], strict=True)))


def doubted(versions: list[SourceVersion], tag: str) -> list[SourceVersion]:
    """The versions that the agent may still take for the latest, which is the one with `tag`."""
    since = max((at for at, one in enumerate(versions) if one.is_seen), default=0)
    return [one for one in unsettled(versions[since:]) if one.tag != tag]


def takes_back(saved: Words | None, current: Words | None, older: Iterable[SourceVersion]) -> bool:
    """Whether a save has most of what has changed since one of them as it was, or that is unknown."""
    for version in older:
        if saved is None or current is None or (old := unpacked_words(version)) is None:
            return True
        changed = [word for word in old.keys() | current.keys() if old[word] != current[word]]
        nearness = [abs(saved[word] - current[word]) - abs(saved[word] - old[word]) for word in changed]
        if not changed or sum((each > 0) - (each < 0) for each in nearness) > 0:
            return True
    return False


def is_one_of(saved: Words | None, versions: Iterable[SourceVersion]) -> bool:
    return saved is not None and any(saved == unpacked_words(one) for one in versions)


def is_copy(saved: Words | None, versions: Versions) -> bool:
    """Whether a save has much of an object that the agent read, rather than of one that it made."""
    copies, drafts = copies_and_drafts(versions)
    read = [unpacked_words(one) for one in copies if one.hashes or one.is_read]
    made = [unpacked_words(one) for one in drafts]
    if saved is None:
        return None in read and None not in made
    drafted = max(((saved & old).total() for old in made if old), default=0)
    return any(old and is_made_from(saved, old) and (saved & old).total() > drafted for old in read)


def is_made_from(saved: Words, current: Words) -> bool:
    return 2 * (saved & current).total() >= current.total()


class StaleSaves:
    def __init__(self, site: Site, path_of: Callable[[str], bytes]) -> None:
        self.site, self.path_of = site, path_of

    async def note_read(self, found: Object, caller: Caller, content: bytes | None) -> None:
        """`content` is all of it, if that is at hand."""
        site, path, read = self.site, self.path_of(found.key), {_TAG: found.etag}
        if caller.is_glance:
            return
        process = await site.bases.process_of(caller)
        attention = site.bases.note_read(
            site.id, path, read, process, lasting=read, is_value=is_value(content or b"")
        )
        latest = site.source_log.versions.latest(site.id, path)
        is_hashed = latest and latest.tag == found.etag and latest.hashes
        is_worth_it = attention >= Attention.READ or found.size <= _HASHED_IN_PASSING
        hashes = packed_words(words_of(content)) if is_worth_it and not is_hashed else None
        version = SourceVersion(
            found.etag,
            hashes,
            is_read=attention >= Attention.READ,
            is_seen=attention == Attention.SEEN,
        )
        site.source_log.versions.note_read(site.id, path, version, process, attention)

    def staleness(self, found: Object, saver: Process) -> CairnError | None:
        """The refusal of a save over this version, if that would lose what its agent has not seen."""
        site, path = self.site, self.path_of(found.key)
        if site.source_log.versions.is_forced(path):
            return None
        base, stored = site.bases.for_save(site.id, path, saver), site.bases.stored(site.id, path)
        if not base.known and stored.is_foreign and found.size:
            return self.stale(found.key, "another agent wrote it, and you have not read it")
        expected = base.known.get(_TAG) or tag_in(stored.own_write) or base.met.get(_TAG, found.etag)
        return None if expected == found.etag else self.stale(found.key)

    def doubted(self, found: Object, saver: Process, pid: int) -> list[SourceVersion]:
        """The older versions that a save over this one may be made from, though its agent has read this."""
        source_log, path = self.site.source_log, self.path_of(found.key)
        versions = self.site.versions_of(path, saver)
        older = doubted(versions.agent, found.etag)
        if not older or source_log.versions.is_forced(path):
            return []
        if found.size <= MAX_COUNTER and source_log.is_locked_by(path, pid):
            return []
        return doubted(versions.saver, found.etag) if versions.saver else older

    def taking_back(
        self, found: Object, saved: bytes | None, older: list[SourceVersion], saver: Process
    ) -> CairnError | None:
        """The refusal of a save that is more like one of those versions than like this one."""
        site, path, words = self.site, self.path_of(found.key), words_of(saved)
        if not takes_back(words, self.words(found), older):
            return None
        versions = site.versions_of(path, saver)
        read = versions.own_read or (versions.script_read if is_value(saved or b"") else None)
        if read and read.tag == found.etag and is_one_of(words, older):
            # It does nothing but take back what it has just read.
            return None
        site.source_log.versions.note_refusal(site.id, path, saver)
        return self.stale(found.key, "it may take back a change that someone else has made since your copy")

    def deleted_versions(self, key: str, saver: Process) -> Versions | None:
        """What the agent has had of an object that is absent. Its own delete forgets them."""
        versions = self.site.versions_of(self.path_of(key), saver)
        return versions if versions.agent else None

    def bringing_back(self, key: str, saved: bytes | None, deleted: Versions) -> CairnError | None:
        """The refusal of a save that is a copy of one of those."""
        path = self.path_of(key)
        if self.site.source_log.versions.is_forced(path) or not is_copy(words_of(saved), deleted):
            return None
        reason = f"it has been deleted since you read it. {how_to_force(path)}"
        return self.site.refusal(path, reason, errno.ESTALE)

    def words(self, found: Object) -> Words | None:
        """If the agent has had that version."""
        versions = unsettled(self.site.versions_of(self.path_of(found.key), Process()).agent)
        return next((unpacked_words(one) for one in versions if one.tag == found.etag), None)

    def stale(self, key: str, cause: str = "someone else has changed it meanwhile") -> CairnError:
        path = self.path_of(key)
        advice = f"Read all of it, as with cat, then repeat your change. {how_to_force(path)}"
        return CairnError(errno.ESTALE, f"{display_path(path)}: not saved: {cause}. {advice}", path)

    def note_write(self, old: Object | None, new: Object, saver: Process, words: Words | None) -> None:
        self._move_base(old, new, saver)
        self._note_version(old, new, saver, words)

    def _move_base(self, old: Object | None, new: Object, saver: Process) -> None:
        """After a write on top of a version that was not read, a save of what was read is still stale.

        What the agent wrote without ever reading needs no base, as the log has it.
        """
        bases, source, path, written = self.site.bases, self.site.id, self.path_of(new.key), {_TAG: new.etag}
        if old is None:
            bases.forget(source, path)
        elif bases.for_save(source, path, Process()).known.get(_TAG) == old.etag:
            bases.note_write(source, path, written, saver, lasting=written)
        elif bases.for_save(source, path, saver).known.get(_TAG) == old.etag:
            bases.note_own_write(source, path, written, saver)

    def _note_version(self, old: Object | None, new: Object, saver: Process, words: Words | None) -> None:
        """A write that carries on changes which its agent may not have seen leaves them in doubt."""
        path, versions = self.path_of(new.key), self.site.source_log.versions
        had, left = self.site.versions_of(path, saver).agent, []
        if old and not versions.is_forced(path):
            before = self.words(old)
            if words is None or before is None or is_made_from(words, before):
                left = doubted(had, old.etag)
        settles = tuple(one.tag for one in unsettled(had) if one.tag not in {each.tag for each in left})
        version = SourceVersion(new.etag, packed_words(words), is_written=True, settles=settles)
        versions.note(self.site.id, path, version, saver)
        # An exclusive create is only the start of the save.
        if old or new.size:
            versions.end_force(path)
