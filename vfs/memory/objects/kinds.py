"""What the objects of one kind offer, whether a base or a table holds them."""

import errno
from collections.abc import Sequence

from backends import CairnError
from backends.tables.model import Column
from backends.tables.values import Row, Value
from vfs.core.nodes import Page
from vfs.formats.paths import display_path
from vfs.formats.tables.names import Names, did_you_mean
from vfs.memory.objects.matching import Wanted, texts_in
from vfs.rules.ontology import Kind

_USUAL_TITLES = ("name", "title")


class FaultError(CairnError):
    """The ontology names something that is not there, or that the caller's view hides."""

    def __init__(self, line: int, subject: str, reason: str) -> None:
        super().__init__(errno.ENOENT, f"/ONTOLOGY.yaml: line {line}: {subject}: {reason}")


class Objects:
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
