"""Passes runs of records that leave nothing in doubt, at the speed of one regular expression."""

import re
from collections.abc import Sequence

from backends.tables.model import Column
from vfs.formats.tables.cells import CLEAN, kind_of
from vfs.formats.tables.csv_records import Scanner
from vfs.formats.tables.load_options import LoadOptions
from vfs.formats.tables.values import LOCAL, holds, is_read

# Either mark, unless exactly three digits follow, when it may be a thousands separator.
_EITHER_MARK = rb"-?+[0-9]++(?:[.,](?:[0-9]{4,}+|[0-9][0-9]?+)|)"
_COMMA = rb"-?+[0-9]++(?:,[0-9]++|)"
# An array or a range as COPY writes it, with nothing but ISO dates in it; or money in dollars.
_ISO = rb"[0-9]{4}-[0-9]{2}-[0-9]{2}(?: [0-9]{2}:[0-9:.+]++|)"
_PLAIN_NESTED = rb'(?:"[{\[(](?:%s|""|[,{}\[\]()])*+"|\{(?:%s|)\}|\$[0-9.]++|)' % (_ISO, _ISO)
_LOCAL_NESTED = _PLAIN_NESTED.replace(b"[0-9:.+]", b"[0-9:.]")


class Runs:
    """Matches consecutive records that need no cleaning."""

    def __init__(self, columns: Sequence[Column], delimiter: bytes, options: LoadOptions) -> None:
        self._pattern = _pattern(columns, re.escape(delimiter), options.decimal)
        # Text with a comma outside quotes is never in a run, so any such comma is a decimal one.
        self._to_commas = None if delimiter == b"," else bytes.maketrans(b"," + delimiter, b".,")

    def is_run(self, lines: bytes) -> bool:
        return self._pattern.fullmatch(lines) is not None

    def take(self, scanner: Scanner) -> bytes:
        """As COPY reads them, which is with one kind of line end. Empty if the next record needs care."""
        run = scanner.take(self._pattern)
        if not self._to_commas and b"\r" not in run:
            return run
        # Every other piece is outside quotes, and none has NUL.
        pieces = run.split(b'"')
        pieces[::2] = b"\0".join(pieces[::2]).translate(self._to_commas, b"\r").split(b"\0")
        return b'"'.join(pieces)


def _pattern(columns: Sequence[Column], between: bytes, mark: str | None) -> re.Pattern[bytes]:
    typed = CLEAN if between == b"," else CLEAN | {"decimal": _EITHER_MARK}
    if mark == "comma":
        typed = CLEAN | {"decimal": CLEAN["integer"] if between == b"," else _COMMA}
    elif mark:
        typed = CLEAN
    kinds = [kind_of(column) for column in columns]
    cells = [
        b"(?:%s|)" % typed[kind]
        if kind in typed
        else (_LOCAL_NESTED if holds(column, LOCAL) else _PLAIN_NESTED)
        if is_read(column)
        else _any_text(between, may_be_empty=kind != "json")
        for column, kind in zip(columns, kinds, strict=True)
    ]
    guards = rb'(?![ \t"%s]*+[\r\n]|\\\.[\r\n])' % between
    if not any(kind in typed for kind in kinds):
        # Nothing else would stop at a repeated header, which `Names` finds however it is spaced.
        spellings = (rb"[ _-]*+".join(map(_either_case, re.sub("[ _-]", "", each.name))) for each in columns)
        guards += rb'(?!(?:\xef\xbb\xbf|)[ "]*+(?:%s)[ "]*+[%s\r\n])' % (b"|".join(spellings), between)
    # The atomic group is needed before Python 3.11.5, where a possessive repeat keeps part of a failed turn.
    return re.compile(rb"(?:(?>%s%s\r?+\n))++" % (guards, between.join(cells)))


def _any_text(between: bytes, *, may_be_empty: bool) -> bytes:
    opening = b'"' if may_be_empty else rb'"(?!"[^"])'
    return rb'(?:%s[^"]*+"(?:"[^"]*+")*|[^%s,"\r\n]*+)' % (opening, between)


def _either_case(letter: str) -> bytes:
    return b"(?:%s|%s)" % (re.escape(letter.lower().encode()), re.escape(letter.upper().encode()))
