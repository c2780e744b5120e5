"""What the index keeps of a file's bytes. Everything here blocks."""

import errno
import logging
from collections.abc import Callable
from functools import lru_cache, partial
from uuid import UUID

import xxhash

from backends import CairnError
from backends.postgres.api.search import IndexedPassage, array_text
from vfs.formats.paths import display_path
from vfs.search.chunking.passage import Passage
from vfs.search.ranking import passage_terms
from vfs.search.words import term_hash

log = logging.getLogger(__name__)

_PASSING = (errno.EAGAIN, errno.ENOSYS)


def digest_of(data: bytes) -> UUID:
    return UUID(bytes=xxhash.xxh3_128_digest(data))


def embedded_text(heading: str, text: str) -> str:
    """It has nothing of the file's name, so that a rename embeds nothing."""
    return f"{heading}\n{text}" if heading and heading not in text[: len(heading) + 8] else text


def passage_digest(passage: Passage) -> UUID:
    return digest_of(embedded_text(passage.heading, passage.text).encode())


@lru_cache(4)
def _hasher(seed: int) -> Callable[[str], int]:
    return lru_cache(1 << 17)(partial(term_hash, seed=seed))


def passages_or_name(read: Callable[[], list[Passage]], label: bytes) -> tuple[list[Passage], str | None]:
    """And why it has only its name to be found by. This raises only what is no fault of the file."""
    passages, problem = [], None
    try:
        passages = read()
    except CairnError as error:
        if error.errno in _PASSING:
            raise
        problem = error.message
    except MemoryError:
        raise CairnError(errno.EAGAIN, "There was too little memory to read it.") from None
    except Exception:
        log.exception("%s could not be read for search", display_path(label))
        problem = "Reading it met an unexpected error. See the worker's log."
    return passages or ([Passage(1, 1, "", "")] if label else []), problem


def entries_of(
    read: Callable[[], list[Passage]], label: bytes, seed: int
) -> tuple[list[IndexedPassage], str | None]:
    passages, problem = passages_or_name(read, label)
    return [
        IndexedPassage(
            passage.line,
            passage.last_line,
            array_text(passage.lines),
            passage_digest(passage),
            array_text(sorted(map(_hasher(seed), passage_terms(label, passage)))),
            passage.heading,
            passage.text,
        )
        for passage in passages
    ], problem
