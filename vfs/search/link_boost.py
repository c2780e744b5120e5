"""Using links: where a query names a file, those that link to it gain, and are hits without its words."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from backends.postgres.api.memory import Linker
from vfs.core.fs.tree_reader import TreeReader
from vfs.rules.graph import Backlink, Graph
from vfs.search.query import Query
from vfs.search.ranking import Match
from vfs.search.words import STOP_WORDS, words_in

# Among the best files, those that the query may name.
_LOOKED_AT, _MAX_NAMED = 20, 3
# Other scores run from 0 to 1. The last is for a relation that the rest of the query asks about.
_WIKILINK, _RELATION, _ASKED = 0.15, 0.4, 0.7
_TITLE = re.compile(r"^(?:name|title) *: *(.+)", re.MULTILINE | re.IGNORECASE)
_WHO = "people person contact staff member employee team author"


class Gain(NamedTuple):
    """What a file's links add to its score."""

    score: float
    # None for the file that is named.
    linker: Linker | None = None


def _stems(text: str) -> list[str]:
    return [word.terms[0][0] for word in words_in(text) if not word.is_whole and word.text not in STOP_WORDS]


def _names(match: Match) -> Iterator[list[str]]:
    yield _stems(match.path.rpartition(b"/")[2].decode(errors="replace").removesuffix(".md"))
    if match.passage.line <= 2 and (title := _TITLE.search(match.passage.text)):
        yield _stems(title[1])


def _named(query: Query, best_first: list[Match]) -> dict[bytes, set[str]]:
    """Each with the words that name it: its first, and at least half. A fuller name puts out a part of it."""
    found: dict[bytes, tuple[float, set[str]]] = {}
    for match in best_first[:_LOOKED_AT]:
        for name in _names(match):
            asked = {stem for stem in name if stem in query.terms}
            share = len(asked) / max(len(set(name)), 1)
            if share >= max(0.5, found.get(match.path, (0,))[0]) and name[0] in asked:
                found[match.path] = share, asked
    kept = [
        (path, asked)
        for path, (share, asked) in found.items()
        if not any(asked < other or (asked == other and share < more) for more, other in found.values())
    ]
    return dict(kept[:_MAX_NAMED])


async def gains(reader: TreeReader, query: Query, best_first: list[Match]) -> dict[bytes, Gain]:
    """By path. A named file gains as its links do, so that only what is asked for overtakes it."""
    named, graph = _named(query, best_first), Graph(reader)
    found: dict[bytes, Gain] = {}
    asked = set(query.terms).union(_stems(_WHO) if re.search(r"\bwhom?\b", query.text, re.IGNORECASE) else ())
    meanings: dict[tuple[bytes, str | None], set[str]] = {}
    for one in await graph.backlinks([*named], for_search=True) if named else ():
        plain = score = _RELATION if one.link.to else _WIKILINK
        if one.link.to:
            relation = one.linker.file.path.rpartition(b"/")[0], one.link.field
            if relation not in meanings:
                meanings[relation] = await _meaning(graph, one)
            score += _ASKED * bool(meanings[relation] & (asked - named[one.end]))
        for path, gain in ((one.linker.file.path, Gain(score, one.linker)), (one.end, Gain(plain))):
            if path not in found or found[path].score < gain.score:
                found[path] = gain
    return found


async def _meaning(graph: Graph, one: Backlink) -> set[str]:
    """The words for a relation: its name and description, and the name of its base."""
    base = one.linker.file.path.rpartition(b"/")[0]
    schema = await graph.schema_of(base)
    field = schema.field(one.link.field or "") if schema else None
    words = (
        base.rpartition(b"/")[2].decode(errors="replace"),
        one.link.field,
        field.description if field else None,
    )
    return set(_stems(" ".join(filter(None, words))))
