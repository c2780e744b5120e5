"""Ordering passages: BM25 and similarity, each as a share of the best, and bonuses for exact matches."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import pairwise

from backends.postgres.api.search import Written
from vfs.search.chunking.passage import Passage
from vfs.search.query import Query
from vfs.search.words import STOP_WORDS, folded, name_terms, terms_in, whole_name_terms, words_in

# `bm25_sql` in search/search.sql has these two as well.
_SATURATION, _LENGTH_EFFECT = 1.2, 0.75
# What two of the query's words count for when they stand together, beside what they count for apart.
_PAIR = 0.25
# The share of a score that is for meaning; and the same where the model does not know the language.
MEANING, FOREIGN_MEANING = 0.4, 0.1
# A passage with none of the words is no hit unless it is at least this similar.
_LEAST_SIMILARITY = 0.2
# Smaller differences in similarity are not stretched to the whole scale.
_LEAST_SPREAD = 0.2
# Other scores run from 0 to 1. So a file with the query as its name comes first, and then all that have the
# query to the letter, unless it is one plain word.
_NAME_BONUS, _PHRASE_BONUS, _DEFINITION_BONUS, _IDENTIFIER_BONUS, _WORD_BONUS = 3.5, 1.0, 1.0, 0.5, 0.25


def passage_terms(label: bytes, passage: Passage) -> list[str]:
    """A passage also has the words of its heading and its file's name. An empty one has the name alone."""
    if not passage.text:
        return [*whole_name_terms(label)]
    return [
        *terms_in(words_in(passage.text)),
        *terms_in(words_in(passage.heading)),
        *whole_name_terms(label),
        *name_terms(label),
    ]


@dataclass(slots=True)
class Match:
    """A passage, and what it has of a query."""

    path: bytes
    passage: Passage
    written: Written | None
    similarity: float | None = None
    length: int = 0
    uses: Counter[str] = field(default_factory=Counter)
    pairs: frozenset[tuple[str, str]] = frozenset()

    def count(self, query: Query, label: bytes) -> "Match":
        terms = passage_terms(label, self.passage)
        return self.counted(query, len(terms), Counter(filter(query.terms.__contains__, terms)))

    def counted(self, query: Query, length: int, uses: Counter[str]) -> "Match":
        self.length, self.uses = length, uses
        if any(one in uses and other in uses for one, other in query.pairs):
            words = words_in(self.passage.text)
            main = (word.terms[0][0] for word in words if not word.is_whole and word.text not in STOP_WORDS)
            self.pairs = query.pairs.intersection(pairwise(main))
        return self


@dataclass(slots=True)
class Collection:
    """What is being searched."""

    passages: int
    terms: int
    # How many passages have each term.
    counts: Counter[str]

    def add(self, match: Match) -> None:
        self.passages += 1
        self.terms += match.length
        self.counts.update(match.uses.keys())

    def rarity(self, term: str) -> float:
        count = max(self.counts[term], 1)
        return math.log(1 + (max(self.passages - count, 0) + 0.5) / (count + 0.5))

    def word_score(self, query: Query, match: Match) -> float:
        relative_length = match.length * self.passages / max(self.terms, 1)
        half = _SATURATION * (1 - _LENGTH_EFFECT + _LENGTH_EFFECT * relative_length)
        apart = sum(query.terms[term] * self.rarity(term) * n / (n + half) for term, n in match.uses.items())
        return apart + _PAIR * sum(self.rarity(one) + self.rarity(other) for one, other in match.pairs) / (
            1 + half
        )


def _verbatim_bonus(query: Query, match: Match) -> float:
    text = folded(f"{match.passage.heading}\n{match.passage.text}") if match.uses else ""
    identifiers = [bool(identifier.search(text)) for identifier in query.identifiers]
    whole = _PHRASE_BONUS if query.pairs or query.identifiers else _WORD_BONUS
    return (
        whole * bool(query.phrase.search(text))
        + _DEFINITION_BONUS * bool(query.definition and query.definition.search(text))
        + _IDENTIFIER_BONUS * sum(identifiers) / max(len(identifiers), 1)
    )


def ranked(
    query: Query, matches: Sequence[Match], collection: Collection, meaning: float
) -> list[tuple[float, Match]]:
    """Best first. A passage that has no vector yet is taken to be as near in meaning as it is in words."""
    matches = [match for match in matches if match.uses or (match.similarity or 0) >= _LEAST_SIMILARITY]
    by_words = [collection.word_score(query, match) for match in matches]
    similarities = [match.similarity for match in matches if match.similarity is not None]
    most, nearest = max(by_words, default=0) or 1, max(similarities, default=0)
    spread = max(nearest - min(similarities, default=0), _LEAST_SPREAD)
    scored = []
    for match, score in zip(matches, by_words, strict=True):
        near = score / most if match.similarity is None else 1 - (nearest - match.similarity) / spread
        scored.append(((1 - meaning) * score / most + meaning * near, match))
    return with_bonuses(query, scored)


def with_bonuses(query: Query, scored: list[tuple[float, Match]]) -> list[tuple[float, Match]]:
    """Best first. Only a file's best passage gains from its name."""
    scored = _best_first([(score + _verbatim_bonus(query, match), match) for score, match in scored])
    named = {match.path: match for _, match in reversed(scored) if query.name in match.uses}
    return _best_first(
        [(score + _NAME_BONUS * (named.get(match.path) is match), match) for score, match in scored]
    )


def with_gains(scored: list[tuple[float, Match]], gains: dict[bytes, float]) -> list[tuple[float, Match]]:
    """Each of a file's passages gains alike."""
    if not gains:
        return scored
    return _best_first([(score + gains.get(match.path, 0), match) for score, match in scored])


def _best_first(scored: list[tuple[float, Match]]) -> list[tuple[float, Match]]:
    return sorted(scored, key=lambda one: (-one[0], one[1].path, one[1].passage.line))
