"""What a search finds, and how every front end shows it."""

from typing import NamedTuple

from backends.postgres.api.search import Written
from vfs.formats.paths import display_path, printable
from vfs.search.chunking.passage import Passage


class Hit(NamedTuple):
    """A passage that a search returns."""

    path: bytes
    passage: Passage
    # Comparable only within one search.
    score: float
    # None for a row or object that the log knows nothing of.
    written: Written | None
    # The line with most of the query, and that part of it.
    best_line: int
    excerpt: str

    def as_line(self) -> str:
        return (
            f"{display_path(self.path)}:{self.best_line}: "
            f"{printable(' '.join(self.excerpt.split())) or '(no text)'}"
        )


class Found(NamedTuple):
    """The result of a search."""

    hits: list[Hit]
    # In what ways the search was less than it could be.
    notes: list[str]
    # Whether some passages are about to get their vectors.
    is_embedding: bool
    # Whether any hit has a word of the query.
    has_words: bool
