"""What a view allows in one table.

A rule on its folder covers its whole-table files too, and one on a row or column follows it into exports.
"""

from collections.abc import Iterable

from backends.tables.model import Table
from vfs.core.access.globs import Level
from vfs.core.access.view import View
from vfs.history.row_masks import column_name
from vfs.sources.tables.names import ROW

# No rule is likely to single out the row with this name, so it stands for any.
_ANY_ROW = b"%"


class Access:
    def __init__(self, view: View, path: bytes, table: Table) -> None:
        self._view = view
        self.path, self._folder = path, path + b"/"
        # Those that rules give to single rows or columns.
        self.exceptions = view.levels_beneath(self._folder, dotted=False)
        # The hidden ones too.
        self.whole_table = table
        self.all_columns = [column.name for column in table.columns]
        self.table = self.table_for(_ANY_ROW, table)
        self.is_visible = view.level(self._folder) > Level.HIDE

    @property
    def is_named(self) -> bool:
        """Whether the view shows that the table exists."""
        return self.is_visible or self.shows(b".csv")

    def row_path(self, stem: bytes) -> bytes:
        return self._folder + stem + ROW

    def whole(self, form: bytes) -> Level:
        """The level of the rows that no rule singles out, through a whole-table file."""
        return self._view.covering(self.path + form, self._folder)

    def shows(self, form: bytes) -> bool:
        return self._view.level(self.path + form, self._folder) > Level.HIDE

    def row(self, stem: bytes, form: bytes | None = None) -> Level:
        """Through its own file, or through a whole-table one."""
        names = (self.row_path(stem), self._folder + stem + b"/")
        if form is None:
            return self._view.covering(*names)
        own = self._view.singling_out(self._folder, *names) if self.exceptions else None
        return self.whole(form) if own is None else own

    def column(self, stem: bytes, column: str, otherwise: Level) -> Level:
        folder = self._folder + stem + b"/"
        own = self._view.singling_out(folder, folder + column_name(column)) if self.exceptions else None
        return otherwise if own is None else own

    def levels(self, stem: bytes, columns: Iterable[str], row: Level) -> set[Level]:
        """All that a change to those columns must satisfy: the row's level, and each column's."""
        return {row, *(self.column(stem, name, row) for name in columns)}

    def inserting(self, stem: bytes | None, columns: Iterable[str], row: Level) -> Level:
        """The level for an insert that gives those columns. With no stem, it is any row."""
        levels = self.levels(stem or _ANY_ROW, columns, row)
        return Level.PROPOSE if Level.PROPOSE in levels and min(levels) >= Level.APPEND else min(levels)

    def deleting(self, stem: bytes) -> Level:
        return min(self.levels(stem, self.all_columns, self.row(stem)))

    def table_for(self, stem: bytes, table: Table | None = None) -> Table:
        """Without the columns that are hidden in that row. Its key cannot be."""
        table = table or self.table
        if Level.HIDE not in self.exceptions or not self._view.levels_beneath(
            self._folder + stem + b"/", dotted=False
        ):
            return table
        columns = [c for c in table.columns if c.name in table.key or self.column(stem, c.name, Level.READ)]
        return table if len(columns) == len(table.columns) else table._replace(columns=tuple(columns))

    def exports(self, stem: bytes, form: bytes | None) -> bool:
        return self.row(stem, form) > Level.HIDE and self.table_for(stem) is self.table

    def filters(self, form: bytes | None) -> bool:
        """Whether any row could be missing from an export or a listing."""
        covering = self._view.covering(self._folder) if form is None else self.whole(form)
        return Level.HIDE in self.exceptions or covering == Level.HIDE
