"""Postgres's LIKE and regular expressions. A faulty pattern raises `ValueError` with the fix."""

import re
from collections.abc import Callable

from backends.errors import refusal, shown

_MATCH_SECONDS = 1.0
_REPEAT_LIMIT = 255
_ESCAPES = {"y": r"\b", "Y": r"\B", "b": r"\x08", "B": r"\\"}


def like_parts(pattern: str) -> list[list[str | None]]:
    """The runs between its `%` or `*` signs. None stands for any one character."""
    parts: list[list[str | None]] = [[]]
    for token in re.findall(r"\\.|.", pattern.replace("*", "%"), re.DOTALL):
        if token == "\\":
            raise ValueError("ends in a backslash. Write two for one.")
        if token == "%":
            parts.append([])
        else:
            parts[-1].append(None if token == "_" else token[-1])
    return parts


def like(pattern: str, *, ignore_case: bool) -> Callable[[str], bool]:
    first, *rest = (
        "".join("." if letter is None else re.escape(letter) for letter in part)
        for part in like_parts(pattern.lower() if ignore_case else pattern)
    )
    # The earliest place for each middle run is the best, so nothing need be tried twice.
    middle = "".join(f"(?>.*?{part})" for part in rest[:-1])
    matches = re.compile(first + middle + (f".*{rest[-1]}" if rest else ""), re.DOTALL).fullmatch
    return lambda text: matches(text.lower() if ignore_case else text) is not None


def regular_expression(pattern: str, *, ignore_case: bool) -> Callable[[str], bool]:
    import regex

    from vfs.formats.tables.regexes import compile_regex

    def translated(token: re.Match[str]) -> str:
        return r"\Z" if token[0] == "$" else _ESCAPES.get(token[1], token[0])

    if any(float(count) > _REPEAT_LIMIT for count in re.findall(r"(?<!\\)\{(\d+)", pattern)):
        raise ValueError(f"has too many repeats. Keep each count within {_REPEAT_LIMIT}, and use few.")
    source = re.sub(r"\\(.)|\[\^?\]?(?:\[:\w+:\]|\\.|[^\]])*\]|\$", translated, pattern)
    try:
        compiled = compile_regex(source, regex.DOTALL | (regex.IGNORECASE if ignore_case else 0))
    except ValueError as error:
        raise ValueError(f"is not a regular expression: {error}. Use like for plain text.") from None

    def matches(text: str) -> bool:
        try:
            return compiled.search(text, timeout=_MATCH_SECONDS) is not None
        except TimeoutError:
            raise refusal(f"{shown(pattern)} takes too long to match. Simplify it.") from None

    return matches
