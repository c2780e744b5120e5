"""Rows from many files, gathered on disk with one for each key. Everything here blocks."""

import errno
import itertools
import os
import sqlite3
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import BinaryIO

from backends import CairnError
from backends.tables.copy_csv import cells_in, quoted
from backends.tables.model import Format, Table
from backends.tables.values import Row
from vfs.formats.paths import display_path, name_bytes, name_text
from vfs.formats.tables import (
    LoadOptions,
    form_of,
    front_matter_row,
    load_csv,
    load_json,
    read_value,
    rows_as_csv,
)
from vfs.sources.tables.loader import Batch, batches_in, batches_of

MARKDOWN = (b".md", b".markdown")
_FORMS: dict[bytes, Format] = {b".csv": "csv", b".xlsx": "csv", b".jsonl": "jsonl", b".json": "jsonl"}
SUFFIXES = (*_FORMS, *MARKDOWN)

_ROWS_PER_CHUNK = 2000

# By column, as COPY reads them. NULL is empty.
_Cells = dict[str, bytes]


class Gathered:
    """Rows by key. Where a key comes again, the later columns are laid over the earlier. Each row is then
    written once, so that loading the same files again changes nothing."""

    def __init__(
        self, table: Table, reopen: Callable[[bytes], BinaryIO], options: LoadOptions, *, names_keys: bool
    ) -> None:
        """With `names_keys`, a file that has one row and no key has its name as its key."""
        self._names_keys = names_keys
        self._table, self._reopen, self._options = table, reopen, options
        self._paths: list[bytes] = []
        self._layouts: dict[tuple[str, ...], int] = {}
        self._named: dict[bytes, bytes] = {}
        self.count = 0
        # With no name, it is a private file that goes when it is closed.
        self._db = sqlite3.connect("", check_same_thread=False)
        self._db.execute("create table row (key unique, layout, record, file, position)")

    def close(self) -> None:
        self._db.close()

    def add(self, path: bytes, file: BinaryIO) -> None:
        self._paths.append(path)
        with _naming(path):
            rows = self._rows_in(path, file)
            first = list(itertools.islice(rows, 2))
            if (
                len(first) == 1
                and len(self._table.key) == 1
                and self._names_keys
                and not first[0][1].get(self._table.key[0])
            ):
                first[0][1][self._table.key[0]] = self._key_from_name(path)
            for position, cells in itertools.chain(first, rows):
                self._put(position, cells)

    def batches(self) -> Iterator[Batch]:
        """In the files' order, since a row may refer to an earlier one."""
        layouts = list(self._layouts)
        is_json = any(_FORMS.get(suffix_of(path)) != "csv" for path in self._paths)
        rows = self._db.execute("select layout, rowid, record from row order by rowid")
        for layout, alike in itertools.groupby(rows, key=lambda row: row[0]):
            first = next(alike)
            records = (row[2] for row in itertools.chain([first], alike))
            origin, file = partial(self._origin, first[1]), partial(self._file, first[1])
            yield Batch(list(layouts[layout]), _chunks(records), origin, is_json, file)

    def in_order(self, paths: list[bytes]) -> Iterator[Batch]:
        """The rows of those files as they come, whatever their keys. Nothing is gathered."""
        columns = self._table.columns
        for path in paths:
            with self._reopen(path) as file, _naming(path):
                if _form(path, file, self._options) == "csv":
                    batches = batches_in(file, b".csv", columns, self._options)
                else:
                    rows = self._objects_in(path, file)
                    batches = batches_of(((f"line {line}", row) for line, row in rows), columns)
                for batch in batches:
                    yield _from_file(path, batch)

    def _rows_in(self, path: bytes, file: BinaryIO) -> Iterator[tuple[int, _Cells]]:
        """Each with its line; or in CSV, where that takes another pass, with its number."""
        columns, options = self._table.columns, self._options
        if _form(path, file, self._options) == "csv":
            load, numbers = load_csv(file, columns, options), itertools.count(1)
            width = len(load.columns)
            for chunk in load.chunks():
                cells = cells_in(chunk)
                for at in range(0, len(cells), width):
                    yield next(numbers), dict(zip(load.columns, cells[at : at + width], strict=True))
            return
        for line, row in self._objects_in(path, file):
            given = [column for column in columns if column.name in row]
            texts = cells_in(rows_as_csv([row], given))
            yield line, {column.name: text for column, text in zip(given, texts, strict=False)}

    def _objects_in(self, path: bytes, file: BinaryIO) -> Iterable[tuple[int, Row]]:
        if _form(path, file, self._options) == "jsonl":
            return load_json(file, self._table.columns, self._options)
        return [(1, front_matter_row(file.read(), self._table.columns, self._options))]

    def _key_from_name(self, path: bytes) -> bytes:
        stem = path.rpartition(b"/")[2].rpartition(b".")[0]
        if (other := self._named.setdefault(stem, path)) != path:
            raise CairnError(
                errno.EINVAL,
                f"its name gives it the same key as {display_path(other)}. Rename it, or give it a key.",
            )
        (column,) = (one for one in self._table.columns if one.name == self._table.key[0])
        return quoted(name_bytes(str(read_value(column, name_text(stem), self._options))))

    def _put(self, position: int, cells: _Cells) -> None:
        parts = [cells.get(name, b"") for name in self._table.key]
        if not all(parts):
            raise CairnError(
                errno.EINVAL,
                f"line {self._line(self._paths[-1], position)}: rows are matched by key, "
                f"so give {', '.join(self._table.key)}."
                + " To add them as new rows, use --append."
                * (self._options.spelling == "flag"),
            )
        key = b"\0".join([part[1:-1] if part.startswith(b'"') else part for part in parts])
        place = (len(self._paths) - 1, position)
        insert = "insert or ignore into row values (?, ?, ?, ?, ?)"
        if self._db.execute(insert, (key, *self._packed(cells), *place)).rowcount:
            self.count += 1
            return
        layout, record = self._db.execute("select layout, record from row where key = ?", [key]).fetchone()
        earlier = dict(zip(list(self._layouts)[layout], cells_in(record), strict=True))
        update = "update row set layout = ?, record = ?, file = ?, position = ? where key = ?"
        self._db.execute(update, (*self._packed(earlier | cells), *place, key))

    def _packed(self, cells: _Cells) -> tuple[int, bytes]:
        names = tuple(sorted(cells))
        layout = self._layouts.setdefault(names, len(self._layouts))
        return layout, b",".join([cells[name] for name in names]) + b"\n"

    def _place(self, first: int, record: int) -> tuple[bytes, int]:
        query = "select file, position from row where rowid <= ? order by rowid desc limit 1"
        file, position = self._db.execute(query, [first + record - 1]).fetchone()
        return self._paths[file], position

    def _file(self, first: int, record: int) -> bytes:
        return self._place(first, record)[0]

    def _origin(self, first: int, record: int) -> str:
        return f"line {self._line(*self._place(first, record))}"

    def _line(self, path: bytes, position: int) -> int:
        with self._reopen(path) as file:
            if _form(path, file, self._options) != "csv":
                return position
            return load_csv(file, self._table.columns, self._options).line_of(position)


def suffix_of(path: bytes) -> bytes:
    return os.path.splitext(path)[1].lower()


def _form(path: bytes, file: BinaryIO, options: LoadOptions) -> Format | None:
    """None for Markdown."""
    suffix = suffix_of(path)
    return _FORMS[suffix] if suffix in _FORMS else None if suffix in MARKDOWN else form_of(file, options)


@contextmanager
def _naming(path: bytes) -> Iterator[None]:
    try:
        yield
    except CairnError as error:
        raise CairnError(error.errno, f"{display_path(path)}: {error.message}", path) from error


def _from_file(path: bytes, batch: Batch) -> Batch:
    def chunks() -> Iterator[bytes]:
        with _naming(path):
            yield from batch.chunks

    return batch._replace(chunks=chunks(), file=lambda _: path)


def _chunks(records: Iterator[bytes]) -> Iterator[bytes]:
    while chunk := b"".join(itertools.islice(records, _ROWS_PER_CHUNK)):
        yield chunk
