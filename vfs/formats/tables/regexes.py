"""Compiles a regular expression that someone gave us, unless it would use up the memory."""

import re

import regex

# The library writes out the rounds that a repeat must make, and one more, so nested repeats multiply.
_MAX_COPIES = 20_000
_TOKEN = r"""
    \(\?\#[^)]*+\)? | (?P<recursion>\(\?(?:R|[+-]?[0-9]|&|P[>&])) | (?P<open>\() | (?P<close>\))
    | (?:(?P<some>\+) | \{(?P<least>[0-9]++)(?:,[0-9]*+)?\}) [?+]? | [*?][?+]?
    | (?P<atom>\\. | \[\^?+\]?+(?:\[:\w++:\]|\\.|[^\]])*\]? | .)
"""
_IS_VERBOSE = re.compile(r"\(\?[a-zA-Z0-9]*x")
_UNSEEN = re.compile(r"(\\.|\[\^?+\]?+(?:\[:\w++:\]|\\.|[^\]])*\]?)|\s+|#[^\n]*", re.DOTALL)


def compile_regex(pattern: str, flags: int = 0) -> "regex.Pattern[str]":
    """A faulty one raises `ValueError` with the cause."""
    _require_small(_UNSEEN.sub(r"\1", pattern) if _IS_VERBOSE.search(pattern) else pattern)
    try:
        return regex.compile(pattern, flags)
    except (regex.error, RecursionError, OverflowError) as error:
        raise ValueError(str(error)) from None


def _require_small(pattern: str) -> None:
    # How many atoms there are with repeats written out, and how many came before each open group.
    total, last, starts = 0, 0, []
    for token in re.finditer(_TOKEN, pattern, re.VERBOSE | re.DOTALL):
        match token.lastgroup:
            case "recursion":
                raise ValueError("a group cannot call itself or another")
            case "open":
                starts.append(total)
                total, last = total + 1, 0
            case "close" if starts:
                last = total - starts.pop()
            case "some" | "least":
                copies = last * int((token["least"] or "1").lstrip("0")[:9] or "0")
                total, last = total + copies, last + copies
            case "atom":
                total, last = total + 1, 1
        if total > len(pattern) + _MAX_COPIES:
            raise ValueError(f"its repeats multiply to over {_MAX_COPIES:,}")
