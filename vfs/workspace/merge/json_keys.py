"""JSON, merged by keys. The result is cut from the three texts, so nothing is respelled."""

from collections import Counter, defaultdict, deque
from contextlib import suppress
from functools import cache
from itertools import islice

from .choice import Attempt, KeyPath, UnmergeableError, key_name, key_order, prefer
from .json_layout import join, same_indent
from .json_syntax import SPACE, Member, fields, is_container, is_unambiguous, is_valid, meaning, members
from .lines import PROSE, merge_lines
from .sequences import Rules, merge_sequence

# Work for one merge. Only containers that both sides changed are opened, and each level is scanned again.
MEMBER_LIMIT = 30_000
SCAN_LIMIT = 8 << 20


def merge_json(base: str, ours: str, theirs: str, attempt: Attempt) -> str:
    if not base.strip(SPACE) and is_container(ours):
        base = "{}\n" if ours.lstrip(SPACE).startswith("{") else "[]\n"
    ours_valid, theirs_valid = is_valid(ours), is_valid(theirs)
    if not (ours_valid and theirs_valid and is_valid(base)):
        merged = merge_lines(base, ours, theirs, PROSE, attempt)
        if (ours_valid or theirs_valid) and not is_unambiguous(merged):
            raise UnmergeableError
        return merged
    texts = same_indent([base, ours, theirs])
    before = prefer(*(text[: -len(text.lstrip(SPACE))] for text in texts))
    after = prefer(*(text[len(text.rstrip(SPACE)) :] for text in texts))
    by_keys = before + _Merge(attempt).value((), *(text.strip(SPACE) for text in texts)) + after
    with suppress(UnmergeableError):
        merged = merge_lines(texts[0], texts[1], texts[2], PROSE, Attempt())
        if merged == by_keys or (is_valid(merged) and meaning(merged) == meaning(by_keys)):
            return merged
    return by_keys


class _Merge:
    def __init__(self, attempt: Attempt) -> None:
        self._attempt = attempt
        self._members_left, self._scan_left = MEMBER_LIMIT, SCAN_LIMIT

    def value(self, path: KeyPath, base: str, ours: str, theirs: str) -> str:
        if base in (ours, theirs) or ours == theirs:
            return prefer(base, ours, theirs)
        texts = (base, ours, theirs)
        if base[0] not in "{[" or not base[0] == ours[0] == theirs[0]:
            old, our, their = map(meaning, texts)
            return ours if self._attempt.choose(old, our, their, key_name(path)) == our else theirs
        versions = [self._open(text) for text in texts]
        return join(
            self._object(path, versions) if base[0] == "{" else self._array(path, versions), texts, versions
        )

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
        merged = []
        for key in key_order(base, ours, theirs):
            old, our, their = base.get(key), ours.get(key), theirs.get(key)
            if old and our and their:
                merged.append(self._member((*path, key), old, our, their))
                continue
            was, mine, other = (member and meaning(member.value) for member in (old, our, their))
            if self._attempt.choose(was, mine, other, key_name((*path, key))):
                merged.append(our or theirs[key])
        return merged

    def _member(self, path: KeyPath, base: Member, ours: Member, theirs: Member) -> Member:
        if base in (ours, theirs):
            return prefer(base, ours, theirs)
        gap, label = prefer(base.gap, ours.gap, theirs.gap), prefer(base.label, ours.label, theirs.label)
        return Member(base.key, gap, label, self.value(path, base.value, ours.value, theirs.value))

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

        def resolve(*items: str) -> str:
            records = [queues[item][0] for queues, item in zip(unused, items, strict=True)]
            if not _same_record(records, field_counts()):
                raise UnmergeableError
            member = self._member(path, *records)
            known[item := meaning(member.value)] = member
            return item

        merged = []
        rules = Rules(resolve=resolve, name=lambda number, _: f"item {number} of {key_name(path)}")
        for item in merge_sequence((meanings[0], meanings[1], meanings[2]), rules, self._attempt):
            old, our, their = (queues[item].popleft() if queues.get(item) else None for queues in unused)
            merged.append(prefer(old, our or old, their or old) or known[item])
        return merged


def _same_record(records: list[Member], counts: Counter[tuple[str, object]]) -> bool:
    """Place alone does not show it: one side may have put another record where this one was."""
    base, ours, theirs = (fields(record.value) for record in records)
    kept = base.items() & ours.items() & theirs.items()
    return base.get("id") == ours.get("id") == theirs.get("id") and any(counts[field] == 1 for field in kept)
