"""Taking staged rows into their table, making sure that each arrived, and noting what changed."""

from backends.errors import CairnError
from backends.tables.journal import Journal
from backends.tables.model import Loaded, LoadError, RowChange
from backends.tables.postgres.connection import Result, cell, rows_in, statement
from backends.tables.postgres.errors import RefusalError, untouched
from backends.tables.postgres.merge_sql import (
    ADDED,
    JOURNAL_FORMAT,
    PROGRESS,
    REPLACED,
    STAGE,
    Merge,
    details,
    journal_lines,
)
from backends.tables.postgres.row_counts import Arrivals, check_cascade, count_changes
from backends.tables.postgres.session import Session
from backends.tables.postgres.shape import parse_row, parse_texts

_FORBIDDEN = "42501"
# Not null, unique, check, exclusion and row security: these are raised while their row is being stored.
_ABOUT_ONE_ROW = ("23502", "23505", "23514", "23P01", _FORBIDDEN, "44000")


class Application:
    """One use of a `Merge`, whose stage has been filled."""

    def __init__(self, session: Session, merge: Merge, journal: Journal | None, *, cascade: bool) -> None:
        self._session, self._merge, self._journal, self._cascade = session, merge, journal, cascade
        self._shape, self._target = merge.shape, merge.target

    async def run(self, max_details: int, *, is_detailed: bool) -> Loaded:
        session, merge, journal = self._session, self._merge, self._journal
        if journal and not (self._shape.key or self._target.has_places):
            journal.give_up()
        *_, due = await session.run(*map(statement, merge.prepare()))
        to_delete, to_update, to_insert = (int(cell(due, n)) for n in range(3))
        await session.run(session.allow_for(to_delete))
        if journal and self._shape.key and to_delete + to_update + to_insert > journal.room:
            journal.give_up()
        is_noted = is_detailed or bool(journal and journal.is_whole)
        try:
            cascaded = await self._change(to_delete, to_update, to_insert, is_noted=is_noted)
        except RefusalError as error:
            if not (is_noted and not is_detailed and self._target.is_secured and error.state == _FORBIDDEN):
                raise await self._explained(error) from error
            # Row security may let a row in that it does not let be read back.
            await session.run(statement("rollback to merge"))
            try:
                cascaded = await self._change(to_delete, to_update, to_insert, is_noted=False)
            except RefusalError as again:
                raise await self._explained(again) from again
        count, changes = to_delete + to_update + to_insert, None
        (found,) = await session.run(statement(merge.count_added()))
        if int(cell(found)) != to_insert:
            if journal:
                journal.give_up()
        elif is_detailed and count <= max_details:
            changes = self._changes(*await session.run(statement(details(self._shape))))
        if journal and journal.is_whole:
            await session.copy_out(
                f"copy ({journal_lines(self._shape)}) to stdout {JOURNAL_FORMAT}", journal.add
            )
        ending = ("release merge", f"drop table {STAGE}, {REPLACED}, {ADDED}", f"drop sequence {PROGRESS}")
        await session.run(*map(statement, ending))
        return Loaded(to_insert, to_update, to_delete, changes, cascaded)

    async def _change(self, to_delete: int, to_update: int, to_insert: int, *, is_noted: bool) -> bool:
        """Returns whether it cascaded."""
        session, merge, shape = self._session, self._merge, self._shape
        arrivals = Arrivals(session, shape, self._target)
        guard = [count_changes(shape)] if to_delete else []
        await arrivals.begin()
        *before, _ = await session.run(*guard, statement(f"select setval('{PROGRESS}', 0)"))
        if self._target.routes:
            reported = []
            for steps in merge.in_steps():
                results = await session.run(*map(statement, steps))
                reported.append(sum(result.command_tuples or 0 for result in results))
            deleted, updated, _, inserted = reported
        else:
            (result,) = await session.run(statement(merge.at_once(is_noted=is_noted)))
            deleted, updated, inserted = (int(cell(result, n)) for n in range(3))
        if deleted < to_delete or updated < to_update:
            await self._require_changed(deleted < to_delete, updated < to_update)
        if inserted < to_insert:
            (found,) = await session.run(statement(merge.count_added()))
            await arrivals.require(to_insert, max(inserted, int(cell(found))), updated)
        if not guard:
            return False
        (after,) = await session.run(*guard)
        return check_cascade(shape, before[0], after, to_delete + to_update, allowed=self._cascade)

    async def _require_changed(self, lacks_deletes: bool, lacks_updates: bool) -> None:
        """A trigger that does the work itself reports no row, so the rows are looked at."""
        undeleted = unchanged = True
        if self._shape.key:
            (result,) = await self._session.run(statement(self._merge.left_as_they_were()))
            undeleted, unchanged = (cell(result, n) == "t" for n in range(2))
        if lacks_deletes and undeleted:
            raise untouched(self._shape.table.name, "deleted")
        if lacks_updates and unchanged:
            raise untouched(self._shape.table.name, "updated")

    async def _explained(self, error: RefusalError) -> LoadError:
        return LoadError(error.errno, error.message, await self._failed_record(error), error.column or None)

    async def _failed_record(self, error: RefusalError) -> int | None:
        # A context means a trigger, and those may run after the last row, as deferrable constraints do.
        late = error.context or (self._target.deferrable and error.state in ("23505", "23P01"))
        if late or error.state not in _ABOUT_ONE_ROW:
            return None
        try:
            _, result = await self._session.run(
                statement("rollback to merge"), statement(f"select last_value from {PROGRESS}")
            )
        except CairnError:
            return None
        return int(cell(result)) or None

    def _changes(self, result: Result) -> list[RowChange]:
        changes = []
        for *sides, texts in rows_in(result):
            before, after = (parse_row(text) if text else None for text in sides)
            key = self._shape.table.key_of(after or before or {})
            changes.append(RowChange(key, before, after, parse_texts(texts) or None))
        return changes
