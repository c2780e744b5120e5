"""YAML and TOML, merged by lines or by blocks of lines under a key. Every byte and comment is kept.

A result counts only if it parses, and means what the two sides' changes do.
"""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

from .choice import Attempt, KeyPath, UnmergeableError, key_name, prefer
from .code import CODE, repeated_declarations
from .keys import merge_keys
from .lines import join_lines, merge_lines, split_lines
from .sequences import Rules, line_name
from .values import is_faithful


@dataclass(frozen=True, slots=True)
class Block:
    """The lines of a key, from the comments above it. Any `children` lie between `head` and `tail`."""

    text: str
    children: "dict[str, Block] | None" = None
    head: str = ""
    tail: str = ""


@dataclass(frozen=True, slots=True)
class Document:
    # Dicts, lists and scalars other than None.
    value: object
    # Cuts the text into blocks. That is seldom needed.
    root: Callable[[], Block]
    # What parsers accept in silence, such as a repeated key, in words.
    faults: Counter[str]


# None if the text is invalid.
Parse = Callable[[str], Document | None]


def merge_document(base: str, ours: str, theirs: str, parse: Parse, attempt: Attempt, above: int = 0) -> str:
    """`above` is the number of lines that the file has above these."""
    if base in (ours, theirs) or ours == theirs:
        return prefer(base, ours, theirs)
    by_line = Rules(name=lambda number, line: line_name(above + number, line))
    old, our, their = parse(base), parse(ours), parse(theirs)
    if not (old and our and their):
        rules = replace(CODE, name=by_line.name, faults=partial(_syntax_faults, parse))
        merged = merge_lines(base, ours, theirs, rules, attempt)
        if (our or their) and not parse(merged):
            raise UnmergeableError
        return merged

    def faults(text: str, keeps_ours: bool) -> Counter[str]:
        if not (found := parse(text)):
            return Counter(["the syntax"])
        if repeats := found.faults - (our.faults | their.faults):
            return repeats
        is_right = is_faithful(found.value, old.value, our.value, their.value, keeps_ours=keeps_ours)
        return Counter() if is_right else Counter(["values that both changed"])

    def by_blocks(trial: Attempt, *, opens_values: bool) -> str:
        merged = _Blocks(trial, opens_values).merged((), old.root(), our.root(), their.root())
        # A comment goes with the key below it, so two keys put under one comment would each bring it along.
        if not trial.keeps_ours and not _comments(merged) <= _comments(ours) | _comments(theirs):
            raise UnmergeableError
        return merged

    def ways() -> Iterator[Callable[[Attempt], str]]:
        if not attempt.keeps_ours:
            yield partial(merge_lines, base, ours, theirs, by_line)
        yield partial(by_blocks, opens_values=True)
        if attempt.keeps_ours:
            yield partial(by_blocks, opens_values=False)
            checked = replace(by_line, faults=lambda lines: faults(join_lines(lines), True))
            yield partial(merge_lines, base, ours, theirs, checked)

    if attempt.keeps_ours:
        with suppress(UnmergeableError):
            return merge_document(base, ours, theirs, parse, replace(attempt, clashes=None))
    for way in ways():
        trial = replace(attempt, clashes=[] if attempt.keeps_ours else None)
        with suppress(UnmergeableError):
            if not faults(merged := way(trial), bool(trial.clashes)):
                for place in trial.clashes or ():
                    attempt.clash(place)
                return merged
    raise UnmergeableError


@dataclass(frozen=True, slots=True)
class _Blocks:
    attempt: Attempt
    # Whether a list or long text that both sides changed is merged by lines, or is a clash as a whole.
    opens_values: bool

    def merged(self, path: KeyPath, base: Block, ours: Block, theirs: Block) -> str:
        texts = base.text, ours.text, theirs.text
        if base.text in texts[1:] or ours.text == theirs.text:
            return prefer(*texts)
        rules = Rules(name=lambda number, line: key_name(path) if path else f"the line {line.strip()}")
        if base.children is None or ours.children is None or theirs.children is None:
            if not path:
                raise UnmergeableError
            if self.opens_values:
                return merge_lines(*texts, rules, self.attempt)
            return self.attempt.choose(*texts, key_name(path))
        children = merge_keys(
            (base.children, ours.children, theirs.children),
            both=lambda key, *blocks: Block(self.merged((*path, key), *blocks)),
            meaning=lambda block: block.text.strip(),
            name=lambda key: key_name((*path, key)),
            attempt=self.attempt,
        )
        return (
            merge_lines(base.head, ours.head, theirs.head, rules, self.attempt)
            + "".join(child.text for child in children)
            + merge_lines(base.tail, ours.tail, theirs.tail, rules, self.attempt)
        )


def _syntax_faults(parse: Parse, lines: list[str]) -> Counter[str]:
    found = parse(join_lines(lines))
    return found.faults if found else repeated_declarations(lines) + Counter(["the syntax"])


def _comments(text: str) -> Counter[str]:
    return Counter(line for line in split_lines(text) if line.lstrip().startswith("#"))
