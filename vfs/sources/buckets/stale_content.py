"""Telling by its words whether a save of an object is made from an older version than the bucket has."""

import re
from array import array
from collections import Counter
from collections.abc import Iterable

import xxhash

from backends.postgres.replies import SourceVersion
from vfs.core.providers.source_versions import Versions, copies_and_drafts, unsettled

# A larger object has only its tag.
MAX_HASHED = 256 << 10

_words = re.compile(rb"[\w\x80-\xff]+").findall

Words = Counter[int]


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
