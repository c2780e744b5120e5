"""Text as the terms that BM25 counts, with no need to know its language.

A word gives its stem, by the stemmer of its script, and its first letters, which stand in for a stemmer of
its own language. A script without spaces gives pairs of characters. An identifier gives its parts and itself.
Changing any of this outdates stored indexes, and so needs a migration that rebuilds them.
"""

import threading
import unicodedata
from collections.abc import Iterator
from functools import lru_cache
from itertools import chain, pairwise
from typing import NamedTuple

import regex
import Stemmer  # type: ignore[import-not-found]
import xxhash

_PREFIX = 5
_LONGEST = 100
# What the two terms of one word count for.
_MAIN, _SIDE = 0.65, 0.35

_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}ー\p{Hangul}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}"
_WORD = rf"[[\p{{L}}\p{{N}}\p{{M}}]--[{_UNSPACED}]]+"
_TOKEN = regex.compile(rf"([{_UNSPACED}]+)|{_WORD}(?:(?:[-./:@]|::|_+){_WORD})*", regex.V1)
# From the loosest joint in a name to the tightest.
_JOINTS = [
    regex.compile(joint, regex.V1)
    for joint in (
        r"[/:]+",
        "[.@]",
        "-",
        r"_+|(?<=[\p{Ll}\d])(?=\p{Lu}\p{Ll})|(?<=\p{Ll})(?=\p{Lu})|(?<=\p{Lu})(?=\p{Lu}\p{Ll}{2})",
    )
]
# As JSON and code write them.
_ESCAPE = regex.compile(r"\\(?:u([0-9a-fA-F]{4})|[nrt])")
_BETWEEN_LETTERS = regex.compile(r"(?<=\p{L})[-_.]+(?=\p{L})")
# Latin, Greek and Cyrillic accents, and Hebrew and Arabic vowels. Other scripts' marks are letters.
_OPTIONAL_MARKS = regex.compile("[\u0300-\u036f\u0591-\u05c7\u0640\u064b-\u065f]")
_WITHOUT_STROKES = str.maketrans({"ı": "i", "ø": "o", "ł": "l", "đ": "d", "æ": "ae", "œ": "oe"})  # noqa: RUF001
_LANGUAGES = {
    "CYRILLIC": "russian",
    "GREEK": "greek",
    "ARABIC": "arabic",
    "DEVANAGARI": "hindi",
    "TAMIL": "tamil",
    "ARMENIAN": "armenian",
}

# These are rare in documents and frequent in questions, or else say nothing, so rarity alone misjudges them.
_STOP_WORDS = """a about am an and any are as at be been being by can could did do does for from had has have
he her his how i if in into is it its me my of on or our s she should so than that the their them then there
these they this those to was we were what when where which who whom whose why will with would you your"""
STOP_WORDS = frozenset(_STOP_WORDS.split())

_stemmers = threading.local()


class Word(NamedTuple):
    """A word as it is compared: in lower case and without accents."""

    text: str
    # Each with its weight. The first stands for the word.
    terms: tuple[tuple[str, float], ...]
    # Whether it is an identifier whose parts follow.
    is_whole: bool = False


def folded(text: str) -> str:
    if text.isascii():
        return text.lower()
    plain = _OPTIONAL_MARKS.sub("", unicodedata.normalize("NFKD", text.casefold()))
    return unicodedata.normalize("NFC", plain).translate(_WITHOUT_STROKES)


def _stem(word: str) -> str:
    language = _LANGUAGES.get(unicodedata.name(word[0], "").partition(" ")[0], "english")
    if not hasattr(_stemmers, language):
        setattr(_stemmers, language, Stemmer.Stemmer(language, 0))
    stem = getattr(_stemmers, language).stemWord
    return str(stem(folded(word))) if language == "english" else folded(stem(word.casefold()))


def _plain(word: str) -> Word:
    text = folded(word)
    if len(text) < _PREFIX or not text[:_PREFIX].isalpha():
        return Word(text, ((_stem(word), 1.0),))
    return Word(text, ((_stem(word), _MAIN), (f"{text[:_PREFIX]}*", _SIDE)))


def _spaced(token: str, level: int = 0) -> Iterator[Word]:
    if level == len(_JOINTS):
        if len(token) <= _LONGEST:
            yield _plain(token)
        return
    parts = [part for part in _JOINTS[level].split(token) if part]
    if len(parts) > 1 and len(token) <= _LONGEST:
        yield Word(folded(token), ((_stem(_BETWEEN_LETTERS.sub("", token)), _MAIN),), is_whole=True)
    for part in parts:
        yield from _spaced(part, level + 1)


def _unspaced(run: str) -> Iterator[Word]:
    for first, second in pairwise(run):
        yield Word(first + second, ((first + second, _MAIN), (first, _SIDE)))
    yield Word(run[-1], ((run[-1], _SIDE if run[1:] else 1.0),))


@lru_cache(1 << 16)
def _words_of_run(run: str) -> tuple[Word, ...]:
    bare = run.rstrip(".,;:")
    if bare.isascii() and bare.isalpha() and bare[1:].islower() and len(bare) <= _LONGEST:
        return (_plain(bare),)
    if "\\" in run and (unescaped := _ESCAPE.sub(_unescaped, run)) != run:
        # It may as well be a Windows path, so both readings count.
        return tuple(dict.fromkeys(_tokens(unescaped) + _tokens(run)))
    return _tokens(run)


def _unescaped(escape: "regex.Match[str]") -> str:
    return chr(int(escape[1], 16)) if escape[1] else " "


def _tokens(run: str) -> tuple[Word, ...]:
    tokens = _TOKEN.finditer(unicodedata.normalize("NFKC", run))
    return tuple(
        chain.from_iterable(_unspaced(token[1]) if token[1] else _spaced(token[0]) for token in tokens)
    )


def words_in(text: str) -> list[Word]:
    return [
        word
        for run in text.split()
        for word in (_words_of_run if len(run) <= _LONGEST else _words_of_run.__wrapped__)(run)
    ]


def name_term(name: str) -> str:
    """The same for `Q3-budget.md` without its extension, and for the query `q3 budget`."""
    return "/" + "".join(filter(str.isalnum, folded(name)))


def _name_and_stem(label: bytes) -> tuple[str, str]:
    name = label.decode(errors="replace")
    return name, name.rpartition(".")[0] if "." in name else name


@lru_cache(1 << 10)
def whole_name_terms(label: bytes) -> tuple[str, ...]:
    return tuple({name_term(name) for name in _name_and_stem(label) if name})


@lru_cache(1 << 10)
def name_terms(label: bytes) -> tuple[str, ...]:
    return tuple(terms_in(words_in(_name_and_stem(label)[1])))


def terms_in(words: list[Word]) -> list[str]:
    return [term for word in words for term, _ in word.terms]


def term_hash(term: str, seed: int) -> int:
    return xxhash.xxh32_intdigest(term.encode(), seed) >> 1
