"""What follows a `?` in a report's name: a table's query, and a few counts such as `depth=2`."""

import errno
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from backends import CairnError
from backends.errors import shown
from backends.tables.model import Column, Query
from vfs.formats.tables.evaluator import TIME, Evaluator
from vfs.formats.tables.query import count_in, options_in, query_of


def text_field(name: str) -> Column:
    return Column(name, "text", "text")


def number_field(name: str) -> Column:
    return Column(name, "numeric", "integer")


def time_field(name: str) -> Column:
    return Column(name, TIME, "timestamp")


class Options(NamedTuple):
    counts: Mapping[str, int]
    # It has only filters and an order.
    query: Query
    evaluator: Evaluator


def report_options(
    text: bytes, fields: Sequence[Column], counts: Sequence[str], *, sortable: bool = False
) -> Options:
    """A save has many paths, of which one must match."""
    given = options_in(text)
    rest = [(name, value) for name, value in given if name not in counts]
    known = [*counts, *["order"] * sortable, *(field.name for field in fields)]
    for name, _ in rest:
        if name not in known and not (fields and name.removeprefix("not.") in ("and", "or")):
            reason = f"{shown(name)} is not an option of this file. It takes: {', '.join(known)}."
            raise CairnError(errno.EINVAL, reason)
    query = query_of(rest, fields)
    found = {name: count_in(name, value or "") for name, value in given if name in counts}
    return Options(found, query, Evaluator(fields, query, {}, any_of=["path"]))
