"""Splits CSV into records. The csv module cannot tell `""` from an empty cell, which is NULL."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from backends.errors import refusal
from backends.tables.copy_csv import Cell
from vfs.formats.tables.encoding import RECORD_LIMIT, more_than

_INSIDE_QUOTES = rb'[^"]*+(?:""[^"]*+)*'
_END = rb"(?:\r?\n|\r(?=[^\n]))"
_without_quotes = re.compile(rb'([^"\r\n]*+)' + _END).match


class Record(NamedTuple):
    """A row of a CSV file, and the line on which it starts."""

    line: int
    cells: list[Cell]

    def texts(self) -> list[str]:
        return [(cell or b"").decode() for cell in self.cells]

    def filled(self) -> list[str]:
        return [text for text in self.texts() if text.strip()]


class Splitter:
    """Cuts one record into cells."""

    def __init__(self, delimiter: bytes, *, skips_spaces: bool = False) -> None:
        self._delimiter, self._skipped = delimiter, b" " * skips_spaces
        between = re.escape(delimiter)
        bare = rb'(?! *+")[^%s\r\n]*+' % between
        cell = rb'(?> *+"%s" *+|%s)' % (_INSIDE_QUOTES, bare)
        self._whole = re.compile(rb"(%s(?:%s%s)*)%s" % (cell, between, cell, _END)).match
        self._cells = re.compile(rb'(?: *+(")(%s)" *+|(%s))%s' % (_INSIDE_QUOTES, bare, between)).findall
        unfinished = rb'(?:%s%s)*(?: *+"%s|%s\r?)\Z' % (cell, between, _INSIDE_QUOTES, cell)
        self.is_unfinished = re.compile(unfinished).match

    def split(self, data: bytes, start: int = 0) -> tuple[list[Cell], int] | None:
        """The record at `start`, and its end. None if there is no whole one."""
        if found := _without_quotes(data, start):
            plain = found[1].split(self._delimiter)
            if self._skipped:
                plain = [cell.lstrip(self._skipped) for cell in plain]
            return [cell or None for cell in plain], found.end()
        if found := self._whole(data, start):
            cells = self._cells(found[1] + self._delimiter)
            return [
                inside.replace(b'""', b'"') if quote else bare.lstrip(self._skipped) or None
                for quote, inside, bare in cells
            ], found.end()
        return None


class Scanner:
    """Reads a file's records in turn, and counts its lines."""

    def __init__(self, blocks: Iterator[bytes], delimiter: bytes, *, skips_spaces: bool = False) -> None:
        self._blocks = blocks
        self._splitter = Splitter(delimiter, skips_spaces=skips_spaces)
        self._data = b""
        self._at = 0
        self._line = 1
        self._refill()
        first = re.search(rb"\r*\n|\r", self._data)
        self._newline = b"\r" if first and first[0] == b"\r" else b"\n"

    def __iter__(self) -> Iterator[Record]:
        return iter(self.record, None)

    def record(self) -> Record | None:
        while not (found := self._splitter.split(self._data, self._at)):
            if not self._splitter.is_unfinished(self._data, self._at):
                raise refusal(
                    "a quote is not closed, or text follows its closing quote. "
                    'Put the whole cell in quotes, and write each quote inside it as "".',
                    self._line,
                )
            if len(self._data) - self._at > RECORD_LIMIT:
                reason = (
                    f"a record is over the limit of {RECORD_LIMIT >> 20} MiB. Look for an unclosed quote."
                )
                raise refusal(reason, self._line)
            if self._refill():
                continue
            if self._at == len(self._data):
                return None
            if self._data.endswith(b"\n"):
                raise refusal(
                    'a quote is not closed. Close it, and write a quote inside a cell as "".',
                    self._line,
                    is_final=False,
                )
            self._data += b"\n"
        record = Record(self._line, found[0])
        self._advance(found[1])
        return record

    def take(self, pattern: re.Pattern[bytes]) -> bytes:
        """As many whole records as the pattern matches, of those already read from the file."""
        found = pattern.match(self._data, self._at)
        if not found:
            return b""
        self._advance(found.end())
        return found[0]

    def _advance(self, end: int) -> None:
        self._line += self._data.count(self._newline, self._at, end)
        self._at = end

    def _refill(self) -> bool:
        more = more_than(len(self._data) - self._at, self._blocks)
        self._data, self._at = self._data[self._at :] + more, 0
        return bool(more)
