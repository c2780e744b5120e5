"""YAML, merged by top-level keys and by lines within each. Bytes and comments are kept."""

from collections import Counter
from contextlib import suppress
from itertools import pairwise

from .choice import Attempt, UnmergeableError, key_name, key_order, prefer
from .lines import PROSE, join_lines, merge_lines, split_lines
from .sequences import Rules
from .yaml_syntax import Outline, outline


def merge_yaml(base: str, ours: str, theirs: str, attempt: Attempt) -> str:
    if base in (ours, theirs) or ours == theirs:
        return prefer(base, ours, theirs)
    old, our, their = outline(base), outline(ours), outline(theirs)
    if not (old and our and their):
        merged = merge_lines(base, ours, theirs, PROSE, attempt)
        if (our or their) and not outline(merged):
            raise UnmergeableError
        return merged

    candidates = []
    with suppress(UnmergeableError):
        candidates.append(merge_lines(base, ours, theirs, PROSE, Attempt(attempt.is_undo)))
    if old.keys is not None and our.keys is not None and their.keys is not None:
        blocks = _Blocks(base, old.keys), _Blocks(ours, our.keys), _Blocks(theirs, their.keys)
        by_keys = _merge_keys(*blocks, attempt)
        # A comment goes with the key below it, so two keys put under one comment would each bring it along.
        if by_keys not in candidates and _comments(by_keys) <= _comments(ours) | _comments(theirs):
            candidates.append(by_keys)
    for merged in candidates:
        if _faithful(outline(merged), old, our, their, attempt):
            return merged
    raise UnmergeableError


def _faithful(
    merged: Outline | None, base: Outline, ours: Outline, theirs: Outline, attempt: Attempt
) -> bool:
    """Lines from two sides can parse as something neither wrote: two scalars as one, or under another key."""
    written = ours.leaves | theirs.leaves
    needed = ours.leaves if attempt.keeps_ours else written
    return merged is not None and needed - base.leaves <= merged.leaves <= written


class _Blocks:
    """A mapping cut before each top-level key's comments. `head` and `tail` belong to no key."""

    def __init__(self, text: str, keys: dict[str, int]) -> None:
        lines = split_lines(text)
        cuts = [*keys.values(), len(lines)]
        for index in range(1, len(cuts)):
            while cuts[index - 1] + 1 < cuts[index] <= len(lines) and _is_filler(lines[cuts[index] - 1]):
                cuts[index] -= 1
        self.head, self.tail = join_lines(lines[: cuts[0]]), join_lines(lines[cuts[-1] :])
        self.blocks = {key: join_lines(lines[a:b]) for key, (a, b) in zip(keys, pairwise(cuts), strict=True)}


def _merge_keys(base: _Blocks, ours: _Blocks, theirs: _Blocks, attempt: Attempt) -> str:
    parts = [merge_lines(base.head, ours.head, theirs.head, PROSE, attempt)]
    for key in key_order(base.blocks, ours.blocks, theirs.blocks):
        old, our, their = (version.blocks.get(key, "") for version in (base, ours, theirs))
        place = key_name((key,))
        if old and our and their:
            parts.append(merge_lines(old, our, their, Rules(name=lambda *_, place=place: place), attempt))  # type: ignore[misc]
        else:
            parts.append(attempt.choose(old, our, their, place))
    return "".join([*parts, merge_lines(base.tail, ours.tail, theirs.tail, PROSE, attempt)])


def _is_filler(line: str) -> bool:
    return line.startswith("#") or not line.strip()


def _comments(text: str) -> Counter[str]:
    return Counter(line for line in split_lines(text) if line.startswith("#"))
