"""A view evaluated in this process, for sources, whose many paths Postgres never sees.

It must agree with `access_at` in `core/views.sql`.
"""

import re
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from backends.postgres.arguments import Glob
from vfs.core.access.globs import ANY_FOLDERS, Level, compile_glob
from vfs.formats.paths import name_text

_CLASSES = {
    "alnum": "0-9A-Za-z",
    "alpha": "A-Za-z",
    "blank": r" \t",
    "digit": "0-9",
    "lower": "a-z",
    "punct": r"!-/:-@\[-`{-~",
    "space": r"\t-\r ",
    "upper": "A-Z",
    "xdigit": "0-9A-Fa-f",
}
_NO_PATH = Glob(b"", b"", "(?!)", [])
# A star, and what lies between it and the next star of the same name.
_BETWEEN_STARS = re.compile(
    r"\[\^/\]\*((?>\w|\\u|\[\^/\](?![*+])|\(\?!/\)\[(?>\[:\w+:\]|[^\]])++\])*+)(?=\[\^/\]\*)"
)


def _without_backtracking(pattern: str) -> str:
    """Unlike Postgres, Python would try every way of sharing a path out among the wildcards.

    The earliest place for what lies between two of them is the best, so nothing need be tried twice.
    """
    first, *rest = _BETWEEN_STARS.sub(r"(?>[^/]*?\1)", pattern).split(ANY_FOLDERS)
    middle = "".join(f"(?>{ANY_FOLDERS}?{names}(?=/))" for names in rest[:-1])
    return first + middle + (ANY_FOLDERS + rest[-1] if rest else "")


@lru_cache(1000)
def _compiled(pattern: str) -> re.Pattern[str]:
    pattern = _without_backtracking(pattern)
    # In Python, $ also matches before a last newline.
    return re.compile(re.sub(r"\[:(\w+):\]", lambda match: _CLASSES[match[1]], pattern).replace("$", r"\Z"))


def glob_matches(glob: Glob, path: bytes) -> bool:
    return glob.needle in path and _compiled(glob.pattern).match(path.decode("latin-1")) is not None


class _Rule(NamedTuple):
    level: Level
    needle: bytes
    pattern: re.Pattern[str]
    stems: list[re.Pattern[str]]
    is_for_dotted_names: bool
    is_local: bool

    def matches(self, path: bytes) -> bool:
        return self.needle in path and self.pattern.match(path.decode("latin-1")) is not None

    def reaches_beneath(self, folder: bytes) -> bool:
        return any(stem.match(folder.decode("latin-1")) for stem in self.stems)


class View:
    """An agent's view rules, compiled to tell its access to a path.

    A folder's path is given with a slash at its end.
    """

    def __init__(self, rules: Sequence[tuple[int, bytes]]) -> None:
        globs = [
            (
                Level(level),
                _NO_PATH if level == Level.GIT else compile_glob(name_text(glob), with_backups=not level),
            )
            for level, glob in rules
        ]
        self._rules = [
            _Rule(
                max(level, Level.HIDE),
                glob.needle,
                _compiled(glob.pattern),
                [_compiled(stem) for stem in glob.stems],
                glob.source.rstrip(b"/").rpartition(b"/")[2].startswith(b"."),
                level == Level.LOCAL,
            )
            for level, glob in reversed(globs)
        ]
        self.proposes = any(rule.level == Level.PROPOSE for rule in self._rules)

    def level(self, *paths: bytes) -> Level:
        """Several paths are names of one thing, and the last rule that matches any of them decides."""
        leads_somewhere = False
        for rule in self._rules:
            if any(map(rule.matches, paths)):
                return max(rule.level, Level(leads_somewhere))
            if rule.level and not leads_somewhere:
                leads_somewhere = any(path.endswith(b"/") and rule.reaches_beneath(path) for path in paths)
        return Level(leads_somewhere)

    def deciding(self, path: bytes) -> int | None:
        """The position of the last rule that matches, counted from the view's first."""
        return next(
            (len(self._rules) - 1 - n for n, rule in enumerate(self._rules) if rule.matches(path)), None
        )

    def is_local(self, path: bytes) -> bool:
        return next((rule.is_local for rule in self._rules if rule.matches(path)), False)

    def covering(self, *paths: bytes) -> Level:
        """Like `level`, but a folder gets nothing for what might be beneath it."""
        return next((rule.level for rule in self._rules if any(map(rule.matches, paths))), Level.HIDE)

    def singling_out(self, folder: bytes, *paths: bytes) -> Level | None:
        """The level of paths in a folder, if a rule that does not cover the whole folder decides it."""
        rule = next((rule for rule in self._rules if any(map(rule.matches, paths))), None)
        return rule.level if rule and not rule.matches(folder) else None

    def hides(self, path: bytes, folder: bytes) -> bool:
        """Whether a rule hides a path that is in a folder, and does not hide the whole folder."""
        return self.singling_out(folder, path) == Level.HIDE

    def levels_beneath(self, folder: bytes, *, dotted: bool = True) -> set[Level]:
        """Those of the rules that may single something out in a folder. Without `dotted`, no name there
        starts with a dot."""
        found = set()
        for rule in self._rules:
            if rule.matches(folder):
                break
            if rule.reaches_beneath(folder) and (dotted or not rule.is_for_dotted_names):
                found.add(rule.level)
        return found
