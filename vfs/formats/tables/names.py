"""Loose comparison of names and text, and finding the column that a header or a key means."""

import difflib
import re
import unicodedata
from collections.abc import Iterable, Sequence

from backends.errors import refusal, shown
from backends.tables.model import Column
from vfs.formats.tables.load_options import NO_OPTIONS, LoadOptions

_SEPARATORS = re.compile(r"[\s_\-\ufeff\u200b]+")
# Low enough for two swapped letters in a name of four.
_CLOSE = 0.75
# So many are named in a load's summary.
_MAX_IGNORED = 50

_SPACING = re.compile(r"[\s\u00ad\u200b-\u200f\u2060\ufeff]+")


def loose_name(name: str) -> str:
    return _SEPARATORS.sub("", unicodedata.normalize("NFKC", name).casefold())


def did_you_mean(name: str, known: Iterable[str]) -> str:
    """A question with a space before it, or nothing if none is close."""
    loose = {loose_name(each): each for each in known}
    close = difflib.get_close_matches(loose_name(name[:100]), loose, 1, _CLOSE)
    return f" Did you mean {loose[close[0]]}?" if close else ""


class Names:
    """A table's columns, found by loosely spelled names."""

    def __init__(self, columns: Sequence[Column], options: LoadOptions = NO_OPTIONS) -> None:
        self.columns, self.options = columns, options
        self._exact = {column.name: column for column in columns}
        self._loose: dict[str, list[Column]] = {}
        for column in columns:
            if folded := loose_name(column.name):
                self._loose.setdefault(folded, []).append(column)

    def find(self, name: str) -> Column | None:
        """Columns that differ only in case or spacing must be spelled exactly."""
        if column := self._exact.get(name) or self._exact.get(name.strip(" \t\ufeff")):
            return column
        alike = self._loose.get(loose_name(name), ())
        return alike[0] if len(alike) == 1 else None

    def resembles(self, name: str) -> bool:
        """Whether it could be a column's name, mistyped. `item1` is more likely a value of `item`."""
        folded = loose_name(name)
        if folded in self._loose or any(map(str.isdigit, folded)):
            return folded in self._loose
        return bool(difflib.get_close_matches(folded, self._loose, 1, _CLOSE))

    def is_ignored(self, name: str) -> bool:
        """Whether it is no column's, and the load may pass over such names."""
        if not self.options.ignore_extra or self.find(name) or loose_name(name) in self._loose:
            return False
        if len(self.options.ignored) < _MAX_IGNORED:
            self.options.ignored[name] = None
        return True

    def match(self, names: Iterable[str], line: int | None) -> list[Column]:
        found: dict[str, Column] = {}
        for name in names:
            column = self.find(name)
            if column is None:
                advice = self.options.advice("To pass over other columns", "ignore-extra")
                raise refusal(f"there is no column {shown(name)}. {self.listing()}{advice}", line)
            if column.name in found:
                raise refusal(f"the column {shown(column.name)} is given twice. Remove one.", line)
            found[column.name] = column
        return list(found.values())

    def listing(self) -> str:
        return f"The columns are: {', '.join(self._exact)}."


def folded(text: str) -> str:
    """Without regard to case, spacing, or how Unicode spells a character."""
    if not text.isascii():
        text = unicodedata.normalize("NFKC", unicodedata.normalize("NFKC", text).casefold())
    return _SPACING.sub("", text.lower())
