"""Source code in any language, read by its indentation and not parsed."""

import re
from collections.abc import Iterable, Iterator

from vfs.search.chunking.passage import BLANK_LINE, LINE, WITHIN_LINE, Passage, numbered, spans, trail

_BOUNDARIES = (
    # The comments and decorators above a definition follow the blank line too, and so stay with it.
    re.compile(r"\n[ \t]*+\n(?=[^\s)\]}])(?!end\b)"),
    re.compile(r"\n[ \t]*+\n(?=[ \t]++(?:@|/\*\*|///|(?:async|def|fn|func?|pub|public|private|protected) ))"),
    BLANK_LINE,
    re.compile(r"\n(?=(?:class|def|fn|func|function|export|pub|static) )(?<=[;}]\n)"),
    LINE,
    *WITHIN_LINE,
)
# A line that starts with a bracket continues a signature or ends a block: it opens nothing of its own.
_INDENT = re.compile(r"^[ \t]*+(?=[^\s)\]{}])", re.MULTILINE)
_MODIFIERS = (
    r"(?:(?:export|default|pub(?:\(\w+\))?|public|private|protected|internal|static|abstract|final|async"
    r"|unsafe|sealed|open|data|override|typedef|local|partial) )*"
)
_DEFINITIONS = (
    re.compile(
        rf"{_MODIFIERS}(?:def|defp|defmodule|class|function\*?|func|fun|fn|sub|interface|trait|module|mod"
        r"|namespace|type|object|(?:struct|enum)(?!.*\()|impl(?:<[^>]*>)?(?: \S+ for)?)"
        r" (?:\([^)]*\) )?([\w$][\w$.]*+)"
    ),
    re.compile(rf"{_MODIFIERS}(?:const|let|var) ([\w$]++)[^=]*+= (?:async )?(?:function\b|\(.*=>|\w++ =>)"),
    re.compile(r"create (?:or replace )?(?:function|procedure|table|view) (?!if )([\w.]++)", re.IGNORECASE),
)
_SIGNATURE = re.compile(
    r"(?!(?:if|else|for|foreach|while|do|switch|catch|try|return|with|match|new|await|using|when)\b)"
    r"(?:\w[\w<>\[\],:]*+[ *&]++)*([\w:~]++) ?\([^()]*+\)[\w ,:<>\[\]]*+\s*+\{"
)
_DEEPEST = 6
_MAX_SIGNATURE_LENGTH = 200


def code_passages(text: str) -> list[Passage]:
    return list(numbered(text, _with_definitions(text, spans(text, 0, len(text), _BOUNDARIES))))


def _with_definitions(text: str, pieces: Iterable[tuple[int, int]]) -> Iterator[tuple[int, int, str]]:
    # The indent and offset of the latest line, after those of the lines that it is nested in.
    enclosing: list[tuple[int, int]] = []
    lines = _INDENT.finditer(text)
    line = next(lines, None)
    for start, end in pieces:
        while line and (at := line.end()) <= start:
            indent = at - line.start()
            while enclosing and enclosing[-1][0] >= indent:
                enclosing.pop()
            enclosing.append((indent, at))
            line = next(lines, None)
        yield start, end, trail(_name_defined(text, at) for _, at in enclosing[:_DEEPEST])


def _name_defined(text: str, at: int) -> str:
    for pattern in (*_DEFINITIONS, _SIGNATURE):
        if match := pattern.match(text, at, at + _MAX_SIGNATURE_LENGTH):
            return match[1]
    return ""
