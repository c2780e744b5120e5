"""YAML and TOML, merged by lines or by blocks of lines under a key. Every byte and comment is kept.

A result counts only if it parses, and means what the two sides' changes do: lines from two sides can parse
as something that neither wrote.
"""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

from vfs.formats.merge.choice import Attempt, KeyPath, UnmergeableError, key_name, prefer
from vfs.formats.merge.code import repeated_declarations
from vfs.formats.merge.diff import diff
from vfs.formats.merge.identity import doubled, identity_of
from vfs.formats.merge.keys import merge_keys
from vfs.formats.merge.sequences import Rules, join_lines, line_name, merge_lines, split_lines

# Items of one list that both sides changed. Matching them up is quadratic.
MAX_CONTESTED_ITEMS = 50


@dataclass(frozen=True, slots=True)
class Block:
    """The lines of a key, from the comments above it. Any `children` lie between `head` and `tail`."""

    text: str
    children: "dict[str, Block] | None" = None
    head: str = ""
    tail: str = ""


@dataclass(frozen=True, slots=True)
class Document:
    """A parsed YAML or TOML file."""

    # Dicts, lists and scalars other than None. A YAML file can hold several.
    values: list[object]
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
    rules = Rules(name=lambda number, line: line_name(above + number, line))
    old, our, their = parse(base), parse(ours), parse(theirs)
    if old and our and their:
        return _Merge((base, ours, theirs), (old, our, their), parse, rules).merged(attempt)
    rules = replace(rules, is_code=True, faults=partial(_syntax_faults, parse))
    merged = merge_lines(base, ours, theirs, rules, attempt)
    if (our or their) and not parse(merged):
        raise UnmergeableError
    return merged


@dataclass(frozen=True, slots=True)
class _Merge:
    """Tries several ways to merge three valid texts, and takes the first whose result is right."""

    texts: tuple[str, str, str]
    documents: tuple[Document, Document, Document]
    parse: Parse
    rules: Rules

    def merged(self, attempt: Attempt) -> str:
        base, ours, theirs = self.texts
        clean: list[Callable[[Attempt], str]] = [
            partial(merge_lines, base, ours, theirs, self.rules),
            partial(self._by_blocks, opens_values=True),
            # Of two insertions at one place, ours may continue what lies above it.
            partial(merge_lines, base, theirs, ours, self.rules),
        ]
        clashing: list[Callable[[Attempt], str]] = [
            partial(self._by_blocks, opens_values=True),
            partial(self._by_blocks, opens_values=False),
            partial(merge_lines, base, ours, theirs, replace(self.rules, faults=self._line_faults)),
        ]
        trials = [(way, Attempt(attempt.is_undo)) for way in clean]
        trials += [(way, Attempt(clashes=[])) for way in clashing if attempt.keeps_ours]
        for way, trial in trials:
            with suppress(UnmergeableError):
                if not self._faults(merged := way(trial), keeps_ours=bool(trial.clashes)):
                    for place in trial.clashes or ():
                        attempt.clash(place)
                    return merged
        raise UnmergeableError

    def _by_blocks(self, attempt: Attempt, *, opens_values: bool) -> str:
        merged = _Blocks(attempt, opens_values).merged((), *(document.root() for document in self.documents))
        # A comment goes with the key below it, so two keys put under one comment would each bring it along.
        if not attempt.keeps_ours and not _comments(merged) <= _comments(self.texts[1]) | _comments(
            self.texts[2]
        ):
            raise UnmergeableError
        return merged

    def _faults(self, text: str, *, keeps_ours: bool) -> Counter[str]:
        base, ours, theirs = self.documents
        if not (found := self.parse(text)):
            return Counter(["the syntax"])
        if repeats := found.faults - (ours.faults | theirs.faults):
            return repeats
        streams = [found.values, base.values, ours.values, theirs.values]
        # The only document of a file is the same document, whatever it is called.
        values = [stream[0] for stream in streams] if set(map(len, streams)) == {1} else streams
        is_right = is_faithful(*values, keeps_ours=keeps_ours)
        return Counter() if is_right else Counter(["values that both changed"])

    def _line_faults(self, lines: list[str]) -> Counter[str]:
        # Theirs lacks our changes, which is no fault of its own, and must excuse none in the result.
        text = join_lines(lines)
        return Counter() if text == self.texts[2] else self._faults(text, keeps_ours=True)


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


def is_faithful(merged: object, base: object, ours: object, theirs: object, *, keeps_ours: bool) -> bool:
    """Whether `merged` has each side's changes, each where it was made, and no other.

    None is a missing value. With `keeps_ours`, any of their changes may be left out.
    """
    if keeps_ours and _same(merged, ours):
        return True
    if _same(theirs, base) or _same(theirs, ours):
        return _same(merged, ours)
    if _same(ours, base) and _same(merged, theirs):
        return True
    if isinstance(merged, dict) and isinstance(ours, dict) and isinstance(theirs, dict):
        old = base or {}
        return isinstance(old, dict) and all(
            is_faithful(merged.get(key), old.get(key), ours.get(key), theirs.get(key), keeps_ours=keeps_ours)
            for key in merged | ours | theirs
        )
    if isinstance(merged, list) and isinstance(ours, list) and isinstance(theirs, list):
        # An empty YAML value may become a list.
        old = [] if base == "" else base
        return isinstance(old, list) and _is_faithful_list([merged, old, ours, theirs], keeps_ours)
    # Text of several lines is merged by lines. It may be a script, so two insertions at one place clash.
    texts = [text for text in (base, ours, theirs, merged) if isinstance(text, str) and "\n" in text]
    return len(texts) == 4 and not _insert_at_one_place(*(text.splitlines() for text in texts[:3]))


def _insert_at_one_place(base: list[str], ours: list[str], theirs: list[str]) -> bool:
    our, their = ({e.start: e.items for e in diff(base, side) if e.inserts} for side in (ours, theirs))
    return any(our[at] != their[at] for at in our.keys() & their.keys())


def _is_faithful_list(versions: list[list[object]], keeps_ours: bool) -> bool:
    if doubled(*(map(identity_of, versions[at]) for at in (0, 2, 3))):
        return False
    spelled = [list(map(_spelling, items)) for items in versions]
    values = {
        text: item for pair in zip(spelled, versions, strict=True) for text, item in zip(*pair, strict=True)
    }
    merged, base, ours, theirs = map(Counter, spelled)

    def nearest(pool: Counter[str], to: str) -> str:
        leaves = set(_leaves(values[to]))
        return max(pool, key=lambda text: len(leaves.intersection(_leaves(values[text]))))

    # An item that neither side has, or a side's that is missing, must be one that both have changed.
    while unexplained := (
        [text for text in +merged if not ours[text] and not theirs[text]]
        or list(ours - base - merged)
        or list(Counter() if keeps_ours else theirs - base - merged)
    ):
        if len(unexplained) > MAX_CONTESTED_ITEMS:
            raise UnmergeableError
        pools = merged - base, (base - ours) & (base - theirs), ours - base, theirs - base
        if not all(pools):
            return False
        four = [nearest(pool, unexplained[0]) for pool in pools]
        items = [values[text] for text in four]
        if not _is_one_item(items) or not is_faithful(*items, keeps_ours=keeps_ours):
            return False
        for counts, text in zip((merged, base, ours, theirs), four, strict=True):
            counts[text] -= 1
    return all(
        _is_fair_count(merged[text], base[text], ours[text], theirs[text], keeps_ours) for text in values
    )


def _is_one_item(versions: list[object]) -> bool:
    """One side may have put another record where the other's edit was. Or it may have renamed this one."""
    names = set(map(identity_of, versions))
    if len(names) == 1:
        return True
    shared = set.intersection(*(set(_leaves(item)) for item in versions))
    return len(shared) > 1 and not any(name and name.is_fixed for name in names)


def _is_fair_count(merged: int, base: int, ours: int, theirs: int, keeps_ours: bool) -> bool:
    """Two equal changes to how often an item occurs may be one change or two."""
    fair = [ours + theirs - base]
    if (ours - base) * (theirs - base) > 0:
        fair.append(max(ours, theirs) if ours > base else min(ours, theirs))
    if keeps_ours:
        fair.append(ours)
    return min(fair) <= merged <= max(fair)


def _same(a: object, b: object) -> bool:
    """Stricter than ==, to which 1, 1.0 and true are one value."""
    return a == b and _spelling(a) == _spelling(b)


def _spelling(value: object) -> str:
    if isinstance(value, dict):
        return "{" + ",".join(f"{key!r}:{_spelling(value[key])}" for key in sorted(value)) + "}"
    return "[" + ",".join(map(_spelling, value)) + "]" if isinstance(value, list) else repr(value)


def _leaves(value: object, path: str = "") -> Iterator[str]:
    if isinstance(value, dict):
        for key, child in value.items():
            yield from _leaves(child, f"{path}.{key}")
    elif isinstance(value, list):
        for child in value:
            yield from _leaves(child, path)
    else:
        yield f"{path}={value!r}"
