"""What the objects of one kind offer, whether a base or a table holds them, and how a link joins two kinds.

Each rule for matching a link's fields gives the same answer from either end.
"""

import errno
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from backends.errors import CairnError, Fault
from backends.tables.model import Column
from backends.tables.values import Number, Row, Value, compact
from vfs.core.fs.tree_reader import TreeReader
from vfs.core.nodes import Page
from vfs.formats.paths import display_path
from vfs.formats.tables.names import Names, did_you_mean
from vfs.rules.ontology import Kind, Link, Way

_USUAL_TITLES = ("name", "title")


class Wanted(NamedTuple):
    """The objects in which a field has one of some values."""

    field: str
    texts: list[str]
    from_record: bool
    # Whether they are records' names.
    are_names: bool = False


def texts_in(value: Value) -> list[str]:
    """A list stands for each of its items."""
    if isinstance(value, list):
        return [text for item in value for text in texts_in(item)]
    if isinstance(value, Number):
        is_fraction = "." in value.text and "e" not in value.text.lower()
        return [value.text.rstrip("0").rstrip(".") if is_fraction else value.text]
    if isinstance(value, bool):
        return [compact(value)]
    return [value] if isinstance(value, str) and value.strip() else []


def spellings(texts: Iterable[str]) -> list[str]:
    """How a row may have a record's text. They are few, so that the table's index can find them."""
    stripped = (text.strip() for text in texts)
    return list(dict.fromkeys(form for text in stripped for form in (text, text.lower(), text.upper())))


class FaultError(CairnError):
    """The ontology names something that is not there, or that the caller's view hides."""

    def __init__(self, line: int, subject: str, reason: str) -> None:
        fault = Fault(f"{subject}: {reason}", line)
        super().__init__(errno.ENOENT, f"/ONTOLOGY.yaml: {fault.text}", faults=[fault])


class Objects:
    """The objects of one kind."""

    def __init__(self, kind: Kind, columns: Sequence[Column], key: Sequence[str]) -> None:
        self.kind, self.key = kind, key
        self.columns = Names(columns)

    def origin(self, name: bytes) -> bytes:
        """The path of its record or row."""
        raise NotImplementedError

    async def row(self, name: bytes) -> Row | None:
        raise NotImplementedError

    async def names(self, after: bytes = b"") -> Page:
        raise NotImplementedError

    async def values(self, names: Sequence[bytes], field: str) -> dict[bytes, Value]:
        raise NotImplementedError

    def wanting(self, far_field: str, row: Row, field: str) -> Wanted:
        """What to ask of the other end of a link."""
        raise NotImplementedError

    async def matching(self, wanted: Wanted, after: bytes, only: bytes | None) -> Page:
        raise NotImplementedError

    def field(self, name: str, line: int, subject: str) -> str:
        """As the base or table spells it."""
        if column := self.columns.find(name):
            return column.name
        known = [column.name for column in self.columns.columns]
        reason = f"{display_path(self.kind.path)} has no field {name!r}.{did_you_mean(name, known)}"
        raise FaultError(line, subject, f"{reason} Its fields are: {', '.join(known)}.")

    @property
    def title_field(self) -> str | None:
        names = [self.kind.title] if self.kind.title else _USUAL_TITLES
        return next((column.name for name in names if (column := self.columns.find(name))), None)

    def shown_fields(self, row: Row) -> Row:
        if not self.kind.fields:
            return row
        columns = filter(None, map(self.columns.find, self.kind.fields))
        return {column.name: row[column.name] for column in columns if column.name in row}


def title_from(value: Value) -> str | None:
    return ", ".join(texts_in(value)) or None


def subject_of(link: Link) -> str:
    return f"{link.start}'s link {link.name}"


class Join:
    """A link between two kinds, ready to follow.

    Making one raises `FaultError` if a field that it needs is not there.
    """

    def __init__(self, reader: TreeReader, way: Way, near: Objects, far: Objects) -> None:
        self._reader, self.way, self.near, self.far = reader, way, near, far
        link = way.link
        start, end = (far, near) if way.is_back else (near, far)
        self._by = start.field(link.by, link.line, subject_of(link))
        self._matches = end.field(link.matches, link.line, subject_of(link)) if link.matches else end.key[0]
        if not link.matches and len(end.key) > 1:
            reason = (
                f"the key of {display_path(end.kind.path)} has several columns. Name one column as `matches`."
            )
            raise FaultError(link.line, subject_of(link), reason)

    async def linked(self, name: bytes, row: Row, after: bytes = b"", only: bytes | None = None) -> Page:
        """The names at the far end, for an object at the near one. With `only`, that name or none."""
        near_field, far_field = (self._matches, self._by) if self.way.is_back else (self._by, self._matches)
        wanted = self.near.wanting(far_field, row, near_field)
        return await self.far.matching(wanted, after, only) if wanted.texts else Page([])
