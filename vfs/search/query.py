"""What a query asks for: its terms, and what a passage can match exactly."""

import errno
import re
from dataclasses import dataclass
from itertools import pairwise

import regex

from backends import CairnError
from vfs.search.words import STOP_WORDS, folded, name_term, words_in

MAX_QUERY_LENGTH = 2000
_MAX_TERMS = 300

_TOKEN = regex.compile(r"[A-Za-z0-9_]+(?:[-./:@][A-Za-z0-9_]+)*")
# With an underscore or an at sign, in camel case, with a call's or file's dot, or a code such as INV-2041.
_IDENTIFIER = regex.compile(
    r"_|@|^[a-z]+[A-Z]|[a-z][A-Z][a-z]+[A-Z]|[a-z]{2}\.[a-z]{2}|[A-Za-z]-?\d\w\w|\d[A-Za-z]+\d"
)
# Unlike TCP/IP.
_PATH = regex.compile(r"(?=/|.*\.\w+$)\S*/([^/]+)")
_DEFINING = "def|class|function|func|fn|type|struct|enum|interface|trait|const|table"
_NOT_ENGLISH = regex.compile(r"[\p{L}--[A-Za-z]]", regex.V1)


def _verbatim(text: str) -> re.Pattern[str]:
    """For folded text. Where a script has no spaces, it has no ends of words either."""
    words = r"\s+".join(map(re.escape, text.split()))
    return re.compile(rf"(?<![a-z0-9_]){words}(?![a-z0-9_])")


@dataclass(frozen=True)
class Query:
    """A parsed search."""

    text: str
    # Each with its weight.
    terms: dict[str, float]
    # The main terms of words that follow each other.
    pairs: frozenset[tuple[str, str]]
    # The term of a file that has all of it as its name.
    name: str
    phrase: re.Pattern[str]
    identifiers: list[re.Pattern[str]]
    # Where code defines one of those.
    definition: re.Pattern[str] | None
    seems_english: bool


def parse_query(given: str) -> Query:
    text = " ".join(given.encode(errors="replace").decode().replace("\0", " ").split())
    if len(text) > MAX_QUERY_LENGTH:
        raise CairnError(
            errno.E2BIG, f"A query has at most {MAX_QUERY_LENGTH:,} characters. Keep its key words."
        )
    if not text:
        raise CairnError(errno.EINVAL, "The query is empty. Say in words what you are looking for.")
    words = words_in(text)
    if not words:
        raise CairnError(
            errno.EINVAL,
            f"There are no words in the query. Use words of up to 100 letters, or grep for {text[:40]!r}.",
        )
    telling = [word for word in words if word.text not in STOP_WORDS] or words
    name = name_term(path[1] if (path := _PATH.fullmatch(text)) else text)
    terms = {name: 1.0}
    for word in telling:
        if len(terms) < _MAX_TERMS:
            terms.update({term: max(weight, terms.get(term, 0)) for term, weight in word.terms})
    identifiers = {folded(token) for token in _TOKEN.findall(text) if _IDENTIFIER.search(token)}
    foreign = sum(bool(_NOT_ENGLISH.search(word)) for word in text.split())
    return Query(
        text,
        terms,
        frozenset(pairwise(word.terms[0][0] for word in telling if not word.is_whole)),
        name,
        _verbatim(folded(text).strip("\"'`?!. ")),
        [_verbatim(identifier) for identifier in sorted(identifiers)],
        re.compile(rf"\b(?:{_DEFINING})\s+(?:{'|'.join(map(re.escape, identifiers))})(?!\w)")
        if identifiers
        else None,
        foreign * 2 < len(text.split()) and (len(words) < 5 or len(words) - len(telling) > len(words) / 8),
    )
