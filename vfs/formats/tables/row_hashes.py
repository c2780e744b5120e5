"""An export as a hash of each key and each cell, and what a save would take back of others' changes."""

import re
from array import array
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import cache, cached_property
from itertools import product
from typing import NamedTuple, cast

import msgspec
import xxhash

from backends.tables.copy_csv import cells_in, quoted
from backends.tables.model import Column, Format
from backends.tables.values import Row, Value, compact, parse

# A larger export has only its digest.
MAX_CELLS = 500_000
_MAX_BYTES = 32 << 20
_WIDTH = 4
_NULL = b"\0"
# In CSV it has a space for the T, and its offset has no minutes.
_TIMESTAMP = re.compile(r"^(\d{4}-\d\d-\d\d)T([\d:.]+(?:\+00)?)(?::00)?$")
# A string of JSON, or a mark outside strings that jsonb's text has a space after.
_SEPARATOR = re.compile(r'("(?:\\.|[^"\\])*")|[,:]')

# A key's hash and a column. With no column, it is whether the row exists.
Cell = tuple[int, str | None]


class RowHashes(msgspec.Struct, frozen=True, array_like=True, dict=True):
    """An export, as a hash of each key and each cell."""

    form: Format
    columns: tuple[str, ...]
    # Whether it has every row.
    is_whole: bool
    # Eight bytes for each row, and four for each cell.
    keys: bytes
    cells: bytes

    @cached_property
    def rows(self) -> dict[int, bytes]:
        width = _WIDTH * len(self.columns)
        keys = array("Q", self.keys)
        return {key: self.cells[at * width : (at + 1) * width] for at, key in enumerate(keys)}

    @property
    def cell_count(self) -> int:
        return len(self.cells) // _WIDTH

    def cell(self, key: int, column: str) -> bytes | None:
        if key not in self.rows or column not in self.columns:
            return None
        start = _WIDTH * self.columns.index(column)
        return self.rows[key][start : start + _WIDTH]

    def row_with(self, key: Sequence[Value], columns: Sequence[Column]) -> dict[str, bytes]:
        """The cells of one row, if it has that. `columns` are the key's."""
        width = _WIDTH * len(self.columns)
        for parts in product(*map(spellings, key, columns)):
            at, rest = divmod(self.keys.find(array("Q", [key_hash(parts)]).tobytes()), 8)
            if not rest:
                row = self.cells[at * width : (at + 1) * width]
                return {name: row[n * _WIDTH : (n + 1) * _WIDTH] for n, name in enumerate(self.columns)}
        return {}

    def only(self, columns: Iterable[str]) -> "RowHashes":
        """Without its other columns."""
        wanted = set(columns)
        kept = [at for at, column in enumerate(self.columns) if column in wanted]
        if len(kept) == len(self.columns):
            return self
        cells = array("I", self.cells)
        parts = zip(*(cells[at :: len(self.columns)] for at in kept), strict=True)
        packed = array("I", [cell for row in parts for cell in row]).tobytes()
        return RowHashes(self.form, tuple(self.columns[at] for at in kept), self.is_whole, self.keys, packed)

    def of_rows(self, keys: Iterable[int]) -> "RowHashes":
        """Without its other rows."""
        kept = array("Q", (key for key in keys if key in self.rows))
        return RowHashes(
            self.form, self.columns, False, kept.tobytes(), b"".join(self.rows[key] for key in kept)
        )

    def packed(self) -> bytes:
        return msgspec.msgpack.encode(self)


def key_hash(parts: Iterable[bytes]) -> int:
    return xxhash.xxh3_64_intdigest(b"\0".join(parts))


def header_tag(columns: Iterable[str]) -> str:
    return xxhash.xxh3_64_hexdigest("\0".join(columns).encode())


def spellings(value: Value, column: Column) -> set[bytes]:
    """How an export in either format may have a value of a row's JSON."""
    if value is None:
        return {_NULL, b""}
    texts = {value if isinstance(value, str) else compact(value)}
    if isinstance(value, bool):
        texts.add("t" if value else "f")
    elif isinstance(value, str):
        texts.add(_TIMESTAMP.sub(r"\1 \2", value))
    elif column.item and isinstance(value, list):
        texts.add(re.sub(r'"([\w.-]+)"', r"\1", compact(value)).replace("[", "{").replace("]", "}"))
    elif isinstance(value, dict | list):
        texts.add(_SEPARATOR.sub(lambda found: found[1] or f"{found[0]} ", compact(value)))
    return {spelled for text in texts for spelled in (text.encode(), quoted(text.encode())) if spelled}


def cell_hashes(value: Value, column: Column) -> set[bytes]:
    return {array("I", [xxhash.xxh32_intdigest(one)]).tobytes() for one in spellings(value, column)}


def unpacked_hashes(data: bytes) -> RowHashes:
    return msgspec.msgpack.decode(data, type=RowHashes)


class RowHasher:
    """Takes an export's records as they pass, in bounded memory. In CSV the first is the header."""

    def __init__(self, form: Format, columns: Sequence[str], key: Sequence[str], *, is_whole: bool) -> None:
        self.form, self.is_whole = form, is_whole
        self._columns, self._key = tuple(columns), key
        self._digest = xxhash.xxh3_128(repr((form, self._columns, is_whole)).encode())
        self._batches: list[bytes] | None = []
        self._size = 0
        # Whether the export has changes that only wait.
        self.is_staged = False
        # Its `header_tag`, once it has had a row of NULLs in CSV. No table with a key has one.
        self.null_row = ""
        self._empty = b"," * (len(columns) - 1) + b"\n" if form == "csv" and not key else None
        self.count = -(form == "csv")

    @property
    def digest(self) -> str:
        """It starts with the format."""
        return f"{self.form}-{self._digest.hexdigest()}"

    def feed(self, records: list[bytes]) -> None:
        self._digest.update(batch := b"".join(records))
        if self._empty and self._empty in records:
            self.null_row = header_tag(self._columns)
        self.count, self._size = self.count + len(records), self._size + len(batch)
        if self.count * len(self._columns) > MAX_CELLS or self._size > _MAX_BYTES:
            self._batches = None
        elif self._batches is not None:
            self._batches.append(batch)

    def hashes(self) -> RowHashes | None:
        """None if it was too large."""
        if self._batches is None:
            return None
        keys, hashes, width = array("Q"), array("I"), len(self._columns)
        places = [self._columns.index(name) for name in self._key or sorted(self._columns)]
        # Where nothing tells rows apart, equal ones are numbered.
        repeats: Counter[int] = Counter()
        for cells in self._cells(self._batches):
            hashes.extend(map(xxhash.xxh32_intdigest, cells))
            for parts in zip(*(cells[place::width] for place in places), strict=True):
                key = key_hash(parts)
                keys.append(key ^ repeats[key] if key in repeats else key)
                repeats[key] += 1
        return RowHashes(self.form, self._columns, self.is_whole, keys.tobytes(), hashes.tobytes())

    def _cells(self, batches: list[bytes]) -> Iterator[list[bytes]]:
        for number, batch in enumerate(filter(None, batches)):
            if self.form == "csv":
                yield cells_in(batch)[0 if number else len(self._columns) :]
                continue
            rows = cast(list[Row], parse("[" + batch.rstrip().replace(b"\n", b",").decode() + "]"))
            yield [
                _NULL if value is None else (value if isinstance(value, str) else compact(value)).encode()
                for row in rows
                for value in row.values()
            ]


def differences(one: RowHashes, other: RowHashes) -> set[Cell]:
    """The cells in which they are known to differ."""
    found: set[Cell] = set()
    columns = [column for column in one.columns if column in other.columns]
    ones, others = one.only(columns), other.only(columns)
    for key, row in ones.rows.items():
        if key not in others.rows:
            found.update([(key, None)] * other.is_whole)
        elif row != others.rows[key] or ones.columns != others.columns:
            found.update((key, name) for name in columns if ones.cell(key, name) != others.cell(key, name))
    if one.is_whole:
        found.update((key, None) for key in others.rows.keys() - ones.rows.keys())
    return found


class Export(NamedTuple):
    """One that a save may have been made from, with the table and the save in the same format."""

    hashes: RowHashes
    current: RowHashes
    saved: RowHashes
    # Whether it was more than glanced at.
    is_read: bool
    # If the agent wrote this version: the cells that it set, and whether that was in this run.
    written: set[Cell] | None = None
    is_of_this_run: bool = False
    # Whether only another agent has had it.
    is_foreign: bool = False

    @property
    def is_resembled(self) -> bool:
        """Whether the save has over half of its cells."""
        old = self.hashes
        shared = [column for column in old.columns if column in self.saved.columns]
        cells = differences(old, self.saved)
        same = len(old.rows.keys() & self.saved.rows.keys()) * len(shared) - sum(bool(c) for _, c in cells)
        return 2 * same > old.cell_count


class _Comparison:
    """What a save does to each change that the table has had since one export."""

    def __init__(self, export: Export, changed: set[Cell]) -> None:
        self.export = export
        old, current, saved = export.hashes, export.current, export.saved
        self._since = differences(old, current)
        # It still holds the older value, or it sets a third.
        self.held: set[Cell] = set()
        self.clashes: set[Cell] = set()
        touched = {key for key, _ in changed}
        kept = 0
        for cell in self._since:
            key, column = cell
            if (not saved.is_whole and key not in saved.rows) or column not in (None, *saved.columns):
                continue
            if cell in changed and (column is None or saved.cell(key, column) == old.cell(key, column)):
                self.held.add(cell)
            elif cell in changed or (key, None) in changed or (column is None and key in touched):
                self.clashes.add(cell)
            else:
                kept += 1
        # A load that picks some columns means each of them.
        if not saved.is_whole and not set(old.columns) <= set(saved.columns):
            self.clashes.clear()
        # How much further the save is from this export than from the table.
        self.distance = kept - len(self.held)
        # Whether the save has none of those changes, and does more than take them back.
        self.is_edit = not kept and not changed <= self.held

    def shows(self, cell: Cell) -> bool:
        """Whether the export has a cell as the table does."""
        old, (key, column) = self.export.hashes, cell
        is_there = old.is_whole or key in old.rows if column is None else old.cell(key, column) is not None
        return is_there and cell not in self._since and (key, None) not in self._since

    def explains(self, cell: Cell, other: "_Comparison") -> bool:
        """Whether the save changes a cell on purpose, though by `other` it would take back a change."""
        if not self.shows(cell):
            return False
        own, written = self.export, self.export.written
        # Another run's write is someone else's change to an export, and only the next version of a write.
        follows_own_write = other.export.written is not None and not other.export.is_read
        if (
            written
            and cell in written
            and (own.is_of_this_run or follows_own_write or other.export.is_foreign)
        ):
            return True
        is_known = own.is_read or written is not None
        return self.distance < other.distance or (
            self.distance == other.distance and is_known and cell in other.clashes
        )


def closest_origin(exports: Iterable[Export]) -> int | None:
    """Which of other agents' exports a save seems made from. It may well be made from none, so it must
    resemble that one, and be closer to it than to the table."""
    changed = cache(differences)
    closer = [
        (distance, at)
        for at, one in enumerate(exports)
        if (distance := _Comparison(one, changed(one.current, one.saved)).distance) < 0 and one.is_resembled
    ]
    return min(closer)[1] if closer else None


def rows_taken_back(exports: Sequence[Export], *, has_just_read: bool = False) -> set[int]:
    """The keys of the rows in which a save undoes a change that no export of its agent's closer to it shows.

    If the saver itself has just read the table, only an edit of an older export counts.
    """
    pairs = {export.hashes.form: (export.current, export.saved) for export in exports}
    changed = {form: differences(*pair) for form, pair in pairs.items()}
    compared = [_Comparison(export, changed[export.hashes.form]) for export in exports]
    return {
        cell[0]
        for one in compared
        if one.is_edit or not has_just_read
        for cell in one.held | one.clashes
        if not any(other.explains(cell, one) for other in compared if not other.export.is_foreign)
    }
