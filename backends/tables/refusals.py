"""A database's refusals, whose own words may name tables, columns and rows that a view hides."""

from backends.errors import CairnError

# By SQLSTATE, and failing that by class.
_UNNAMED = {
    "23001": "That would violate a foreign key constraint: other rows refer to this one.",
    "23502": "That would violate a not-null constraint: a column that needs a value has none.",
    "23503": "That would violate a foreign key constraint: a row that is referred to would be missing.",
    "23505": "That would violate a unique constraint: another row has the same value.",
    "23514": "That would violate a check constraint.",
    "23P01": "That would violate an exclusion constraint: it conflicts with another row.",
    "23": "That would violate a constraint.",
    "44": "That would violate a view's check option.",
}


class RevealingError(CairnError):
    """A refusal that can also be told with less in it."""

    # The message with no name or value. Empty if it is not one of those that quote the database.
    unnamed = ""
    # The message without rows' values, where that names nothing but this table and its columns.
    summary = table = ""

    def for_reader_of(self, whole_tables: set[str]) -> str:
        """For one who sees all the columns of those tables, but perhaps not all their rows."""
        return self.summary if self.table in whole_tables else self.unnamed or self.message


def unnamed_refusal(state: str) -> str:
    return _UNNAMED.get(state) or _UNNAMED.get(state[:2], "")
