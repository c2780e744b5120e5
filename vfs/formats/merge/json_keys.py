"""JSON, read one level at a time and merged by keys.

The result is cut from the three texts and laid out as their authors did, so nothing is respelled.
"""

import json
import re
from collections import Counter, defaultdict, deque
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cache
from itertools import islice
from operator import itemgetter
from typing import NamedTuple

from backends.tables.values import exact_decoder, unique_keys
from vfs.formats.merge.choice import Attempt, KeyPath, UnmergeableError, key_name, prefer
from vfs.formats.merge.code import CODE
from vfs.formats.merge.identity import Identity, identity_of
from vfs.formats.merge.keys import merge_keys
from vfs.formats.merge.sequences import Rules, merge_lines, merge_sequence

SPACE = " \t\r\n"
_PUNCTUATION = re.compile(r"[ \t\r\n,:]*")

_INDENT = re.compile(r"\n([ \t]+)")
# Re-indenting multiplies sizes, and nobody indents by more than this.
_WIDEST_INDENT = 8

# Work for one merge. Only containers that both sides changed are opened, and each level is scanned again.
MEMBER_LIMIT = 30_000
SCAN_LIMIT = 8 << 20


class Member(NamedTuple):
    """An object's member or an array's element. `gap` precedes it; `label` is its key and colon, if any."""

    key: str
    gap: str
    label: str
    value: str


def _by_key(pairs: list[tuple[str, object]]) -> tuple[tuple[str, object], ...]:
    return tuple(sorted(pairs, key=itemgetter(0)) if len(pairs) > 1 else pairs)


# Numbers become the bytes of their spelling: exact at any size, and equal to no string or boolean.
_SCANNER = exact_decoder(str.encode)
_VALUES = exact_decoder(str.encode, _by_key, float)
_STRICT = exact_decoder(str.encode, unique_keys)


def parse(text: str) -> object:
    """The value, with numbers as bytes. Raises ValueError unless `text` is unambiguous."""
    return _STRICT.decode(text)


def scan(text: str) -> object:
    """The value of valid JSON, with numbers as bytes."""
    return _SCANNER.decode(text)


def is_valid(text: str) -> bool:
    return _parses(_SCANNER, text)


def is_unambiguous(text: str) -> bool:
    """Valid, and with no duplicate key."""
    return _parses(_STRICT, text)


def _parses(decoder: json.JSONDecoder, text: str) -> bool:
    try:
        decoder.decode(text)
    except ValueError:
        return False
    return True


def is_container(text: str) -> bool:
    return text.lstrip(SPACE).startswith(("{", "[")) and is_valid(text)


def meaning(text: str) -> str:
    """Equal for texts that differ only in spacing, escapes and key order. Duplicate keys count."""
    return repr(_VALUES.decode(text))


def fields(text: str) -> dict[str, object]:
    """An object's members that are strings or numbers."""
    pairs = _SCANNER.decode(text).items() if text.startswith("{") else ()
    return {key: value for key, value in pairs if isinstance(value, str | bytes)}


def members(container: str) -> Iterator[Member]:
    """`container` is a valid object or array with no space around it."""
    end = 1
    while (start := _skip(container, end)) < len(container) - 1:
        gap, key, value_start = container[end:start], "", start
        if container[0] == "{":
            key, key_end = _SCANNER.raw_decode(container, start)
            value_start = _skip(container, key_end)
        end = _SCANNER.raw_decode(container, value_start)[1]
        yield Member(key, gap, container[start:value_start], container[value_start:end])


def _skip(text: str, at: int) -> int:
    match = _PUNCTUATION.match(text, at)
    return match.end() if match else at


def same_indent(texts: Sequence[str]) -> list[str]:
    """Base, ours and theirs, all indented as the side that changed the indent. No string holds a newline."""
    units = [match[1] if (match := _INDENT.search(text)) else "" for text in texts]
    wanted = prefer(*units)
    if not 0 < len(wanted) <= _WIDEST_INDENT:
        return list(texts)

    def reindent(text: str, unit: str) -> str:
        return _INDENT.sub(lambda match: match[0].replace(unit, wanted), text)

    return [
        text if unit in ("", wanted) else reindent(text, unit)
        for text, unit in zip(texts, units, strict=True)
    ]


def join(merged: list[Member], texts: Sequence[str], versions: Sequence[list[Member]]) -> str:
    """A container of `merged`, spaced like the three `texts`, whose members are `versions`."""
    opener, closer = texts[0][0], texts[0][-1]
    if not merged:
        return opener + closer
    head = _style([found[0].gap if found else None for found in versions]) or ""
    tails = [text[len(text[:-1].rstrip(SPACE)) : -1] for text in texts]
    tail = _style([space if found else None for space, found in zip(tails, versions, strict=True)]) or ""
    separator = _style([found[1].gap if len(found) > 1 else None for found in versions])
    if separator is None:
        separator = "," + (head or " " * merged[0].label.endswith(" "))
    parts = [opener, head, merged[0].label, merged[0].value]
    for member in merged[1:]:
        parts += (member.gap if "," in member.gap else separator, member.label, member.value)
    return "".join([*parts, tail, closer])


def _style(styles: list[str | None]) -> str | None:
    """None stands for a version too short to show the style."""
    base, *sides = styles
    return next((style for style in sides if style not in (None, base)), base)


class JsonMerge:
    """One merge of a JSON document. Its methods take the text of a value, or its members, in each version."""

    def __init__(self, attempt: Attempt) -> None:
        self._attempt = attempt
        self._members_left, self._scan_left = MEMBER_LIMIT, SCAN_LIMIT

    def document(self, base: str, ours: str, theirs: str) -> str:
        if not base.strip(SPACE) and is_container(ours):
            base = "{}\n" if ours.lstrip(SPACE).startswith("{") else "[]\n"
        ours_valid, theirs_valid = is_valid(ours), is_valid(theirs)
        if not (ours_valid and theirs_valid and is_valid(base)):
            merged = merge_lines(base, ours, theirs, CODE, self._attempt)
            if (ours_valid or theirs_valid) and not is_unambiguous(merged):
                raise UnmergeableError
            return merged
        base, ours, theirs = texts = same_indent([base, ours, theirs])
        before = prefer(*(text[: -len(text.lstrip(SPACE))] for text in texts))
        after = prefer(*(text[len(text.rstrip(SPACE)) :] for text in texts))
        by_keys = before + self._value((), *(text.strip(SPACE) for text in texts)) + after
        # Where merging by lines means the same, it keeps more of the layout.
        with suppress(UnmergeableError):
            merged = merge_lines(base, ours, theirs, Rules(), Attempt())
            if merged == by_keys or (is_valid(merged) and meaning(merged) == meaning(by_keys)):
                return merged
        return by_keys

    def _value(self, path: KeyPath, base: str, ours: str, theirs: str) -> str:
        if base in (ours, theirs) or ours == theirs:
            return prefer(base, ours, theirs)
        texts = (base, ours, theirs)
        if base[0] not in "{[" or not base[0] == ours[0] == theirs[0]:
            return self._whole(path, *texts)
        versions = [self._open(text) for text in texts]
        merged = self._object(path, versions) if base[0] == "{" else self._array(path, versions)
        return join(merged, texts, versions)

    def _whole(self, path: KeyPath, base: str, ours: str, theirs: str) -> str:
        old, our, their = map(meaning, (base, ours, theirs))
        return ours if self._attempt.choose(old, our, their, self._name(path)) == our else theirs

    def _name(self, path: KeyPath) -> str:
        return key_name(path)

    def _open(self, text: str) -> list[Member]:
        self._scan_left -= len(text)
        found = list(islice(members(text), self._members_left + 1))
        self._members_left -= len(found)
        if self._members_left < 0 or self._scan_left < 0:
            raise UnmergeableError
        return found

    def _object(self, path: KeyPath, versions: list[list[Member]]) -> list[Member]:
        base, ours, theirs = keyed = [{member.key: member for member in found} for found in versions]
        if list(map(len, keyed)) != list(map(len, versions)):
            raise UnmergeableError
        return merge_keys(
            (base, ours, theirs),
            both=lambda key, *three: self._member((*path, key), *three),
            meaning=lambda member: meaning(member.value),
            name=lambda key: self._name((*path, key)),
            attempt=self._attempt,
        )

    def _member(self, path: KeyPath, base: Member, ours: Member, theirs: Member) -> Member:
        if base in (ours, theirs):
            return prefer(base, ours, theirs)
        gap, label = prefer(base.gap, ours.gap, theirs.gap), prefer(base.label, ours.label, theirs.label)
        return Member(base.key, gap, label, self._value(path, base.value, ours.value, theirs.value))

    def _array(self, path: KeyPath, versions: list[list[Member]]) -> list[Member]:
        meaning_of = cache(meaning)
        meanings = [[meaning_of(member.value) for member in found] for found in versions]
        # Elements of one meaning may be spelled differently, so each is used in its turn.
        unused: list[dict[str, deque[Member]]] = [defaultdict(deque) for _ in versions]
        for queues, items, found in zip(unused, meanings, versions, strict=True):
            for item, member in zip(items, found, strict=True):
                queues[item].append(member)
        known = {item: queue[0] for queues in unused for item, queue in queues.items()}

        @cache
        def field_counts() -> Counter[tuple[str, object]]:
            return Counter(field for member in versions[0] for field in fields(member.value).items())

        @cache
        def identity(item: str) -> Identity | None:
            return identity_of(scan(known[item].value))

        @cache
        def resolve(*items: str) -> str:
            records = [queues[item][0] for queues, item in zip(unused, items, strict=True)]
            if not self._is_one_record(path, records, field_counts()):
                raise UnmergeableError
            name = identity(items[0])
            member = self._member(
                (*path, name.value if name else str(meanings[0].index(items[0]) + 1)), *records
            )
            known[item := meaning(member.value)] = member
            return item

        rules = Rules(
            resolve=resolve, identity=identity, name=lambda number, _: self._name((*path, str(number)))
        )
        merged = []
        for item in merge_sequence((meanings[0], meanings[1], meanings[2]), rules, self._attempt):
            old, our, their = (queues[item].popleft() if queues.get(item) else None for queues in unused)
            merged.append(prefer(old, our or old, their or old) or known[item])
        return merged

    def _is_one_record(
        self, path: KeyPath, records: list[Member], counts: Counter[tuple[str, object]]
    ) -> bool:
        """Place alone does not show it: one side may have put another record where this one was."""
        base, ours, theirs = (fields(record.value) for record in records)
        kept = base.items() & ours.items() & theirs.items()
        return base.get("id") == ours.get("id") == theirs.get("id") and any(
            counts[field] == 1 for field in kept
        )
