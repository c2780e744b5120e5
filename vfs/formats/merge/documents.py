"""YAML and TOML, merged by lines or by blocks of lines under a key. Every byte and comment is kept.

A result counts only if it parses, and means what the two sides' changes do.
"""

from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

from vfs.formats.merge.choice import Attempt, KeyPath, UnmergeableError, key_name, prefer
from vfs.formats.merge.code import repeated_declarations
from vfs.formats.merge.keys import merge_keys
from vfs.formats.merge.sequences import Rules, join_lines, line_name, merge_lines, split_lines
from vfs.formats.merge.values import is_faithful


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
