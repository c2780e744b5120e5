"""Rows that name their values: in JSON (one object, an array, or one after another), and in Markdown."""

import io
import json
import re
from collections.abc import Iterator, Sequence
from typing import BinaryIO

from backends import CairnError
from backends.decoding import Decoder, NotTextError
from backends.errors import refusal
from backends.tables.model import Column
from backends.tables.values import Row, Value, compact, exact_decoder, unique_keys
from vfs.formats.front_matter import find_front_matter
from vfs.formats.tables.encoding import RECORD_LIMIT, Text, more_than
from vfs.formats.tables.load_options import NO_OPTIONS, LoadOptions
from vfs.formats.tables.names import Names
from vfs.formats.tables.values import is_read, read_value
from vfs.formats.yaml_tree import pairs_of, typed_value

# Values are compared and printed by recursion.
DEPTH_LIMIT = 128

_TOO_DEEP = f"this row is nested more than {DEPTH_LIMIT} deep. Flatten it."
# Files that are joined keep their byte-order marks.
_next_token = re.compile(r"[^ \t\r\n\ufeff]").search
_surrogate_escape = re.compile(r"\\u[dD][89a-fA-F]").search
# The decoder reports a cut-off word or escape at its start, which is at most this far from the cut.
_MAX_TOKEN_LENGTH = 12
_is_cut_token = re.compile(rf"[\w.+\-\\]{{0,{_MAX_TOKEN_LENGTH}}}").fullmatch

_TEXT_ARRAY = re.compile(r"(?:text|citext|char|varchar).*\[\]")


def _no_constant(name: str) -> None:
    raise ValueError(f'{name} is not JSON. Write it as the string "{name}".')


_decode = exact_decoder(members=unique_keys, constant=_no_constant).raw_decode


def load_json(
    file: BinaryIO, columns: Sequence[Column], options: LoadOptions = NO_OPTIONS
) -> Iterator[tuple[int, Row]]:
    reader = _Reader(file, columns, options)
    while token := reader.peek():
        if token != "[":
            yield reader.row()
            continue
        reader.expect("[")
        if reader.peek() != "]":
            yield reader.row()
            while reader.peek() == ",":
                reader.expect(",")
                yield reader.row()
        reader.expect("]")


def parse_row(data: bytes, columns: Sequence[Column], fallback: str | None = None) -> Row:
    reader = _Reader(io.BytesIO(data), columns, LoadOptions(fallback=fallback))
    _, row = reader.row()
    if reader.peek():
        raise reader.refusal("more follows the row. A row's file holds one JSON object.")
    return row


def parse_row_so_far(data: bytes, columns: Sequence[Column], fallback: str | None = None) -> Row | None:
    """As `parse_row`, for a file that may go on. None if what follows could still decide."""
    decoder = Decoder(fallback)
    try:
        text = decoder.decode(data)
    except NotTextError:
        if fallback:
            # The whole file decides between UTF-8 and that.
            return None
        raise
    if decoder.is_within_a_character or not (first := _next_token(text)):
        return None
    try:
        if first[0] == "{":
            _decode(text, first.start())
    except json.JSONDecodeError as error:
        if error.msg.startswith("Unterminated") or _is_cut_token(text, error.pos):
            return None
    except (ValueError, RecursionError):
        pass
    return parse_row(data, columns, fallback)


class _Reader:
    def __init__(self, file: BinaryIO, columns: Sequence[Column], options: LoadOptions) -> None:
        self._blocks = Text(file, options).blocks()
        self._options, self._names = options, Names(columns, options)
        self._exact = {column.name for column in columns}
        self._typed = list(filter(is_read, columns))
        self._text = ""
        self._at = 0
        self._line = 1
        # Where the current line begins in `_text`; negative if that part has been dropped.
        self._line_start = 0

    def peek(self) -> str:
        """Empty at the end."""
        while not (found := _next_token(self._text, self._at)):
            self._advance(len(self._text))
            if not self._refill():
                return ""
        self._advance(found.start())
        return found[0]

    def expect(self, token: str) -> None:
        if self.peek() != token:
            raise self.refusal("this is not valid JSON. Put a comma between rows, and ] after the last.")
        self._at += 1

    def row(self) -> tuple[int, Row]:
        if self.peek() != "{":
            raise self.refusal('a row must be here, as a JSON object such as {"column": "value"}.')
        row, end = self._decoded()
        source = self._text[self._at : end]
        if source.count("{") + source.count("[") > DEPTH_LIMIT and _is_too_deep(row):
            raise self.refusal(_TOO_DEEP)
        if _surrogate_escape(source):
            try:
                compact(row).encode()
            except UnicodeEncodeError:
                raise self.refusal(
                    "this row has half of a surrogate pair. Write the whole character."
                ) from None
        if not row.keys() <= self._exact:
            row = self._renamed(row, source)
        line = self._line
        for column in self._typed:
            if column.name in row:
                row[column.name] = read_value(column, row[column.name], self._options, line)
        self._advance(end)
        return line, row

    def refusal(self, reason: str) -> CairnError:
        is_final = _next_token(self._text, self._at) is not None
        return refusal(reason, self._line, self._at - self._line_start + 1, is_final=is_final)

    def _decoded(self) -> tuple[Row, int]:
        while True:
            try:
                return _decode(self._text, self._at)
            except json.JSONDecodeError as error:
                if error.msg.startswith("Unterminated") or len(self._text) - error.pos <= _MAX_TOKEN_LENGTH:
                    if len(self._text) - self._at > RECORD_LIMIT:
                        raise self.refusal(
                            f"this row is over the limit of {RECORD_LIMIT >> 20} MiB."
                        ) from None
                    if self._refill():
                        continue
                self._advance(error.pos)
                cause = re.sub("( starting)? at$", "", error.msg)
                raise self.refusal(f"this is not valid JSON. {cause}.") from None
            except ValueError as error:
                raise self.refusal(str(error)) from None
            except RecursionError:
                raise self.refusal(_TOO_DEEP) from None

    def _renamed(self, row: Row, source: str) -> Row:
        row = {key: value for key, value in row.items() if not self._names.is_ignored(key)}
        if not row:
            raise self.refusal(f"this row names no column. {self._names.listing()}")
        unknown = next((key for key in row if not self._names.find(key)), None)
        offset = 0 if unknown is None else max(source.find(compact(unknown)), 0)
        columns = self._names.match(row, self._line + source.count("\n", 0, offset))
        return {column.name: value for column, value in zip(columns, row.values(), strict=True)}

    def _advance(self, end: int) -> None:
        if lines := self._text.count("\n", self._at, end):
            self._line += lines
            self._line_start = self._text.rindex("\n", self._at, end) + 1
        self._at = end

    def _refill(self) -> bool:
        if more := more_than(len(self._text) - self._at, self._blocks):
            self._text = self._text[self._at :] + more.decode()
            self._at, self._line_start = 0, self._line_start - self._at
        return bool(more)


def _is_too_deep(row: Row) -> bool:
    level: list[Value] = [row]
    for _ in range(DEPTH_LIMIT):
        level = [
            item
            for value in level
            if isinstance(value, dict | list)
            for item in (value.values() if isinstance(value, dict) else value)
        ]
    return any(isinstance(value, dict | list) for value in level)


def front_matter_row(data: bytes, columns: Sequence[Column], options: LoadOptions = NO_OPTIONS) -> Row:
    """The row in a Markdown file's front matter and body."""
    text, names = options.decoder().decode(data, final=True), Names(columns, options)
    body = names.find("body") or names.find("content")
    row: Row = {}
    if found := find_front_matter(text):
        for name, (key, node) in pairs_of(found.node).items():
            if names.is_ignored(name):
                continue
            column = names.match([*row, name], key.line)[-1]
            as_text = column.kind == "text" or bool(_TEXT_ARRAY.fullmatch(column.type))
            row[column.name] = read_value(column, typed_value(node, as_text), options, key.line)
        text = text[found.body :]
    elif not body:
        raise refusal("there is no front matter. Begin with the fields, between lines of three dashes.", 1)
    if body:
        row.setdefault(body.name, text)
    return row
