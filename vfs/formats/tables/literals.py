"""Finds the parts of an array, a range or a record, as Postgres spells them. It judges nothing else."""

import re
from collections.abc import Callable, Sequence
from itertools import count

from backends.tables.model import NestedForm

Reader = Callable[[str], str]

_QUOTED = r'"(?:[^"\\]++|\\.|"")*+"?'
_ITEM = re.compile(rf'\A\s*\[[^{{]*+|((?:{_QUOTED}|\\.|[^{{}},"\\]++)++)', re.DOTALL)
_FIELD = re.compile(rf'(?:\A|(?<=,))(?:{_QUOTED}|\\.|[^,"\\]++)*+', re.DOTALL)
_RANGE = re.compile(rf'[\[(](?:{_QUOTED}|\\.|[^\])"\\]++)*+[\])]?', re.DOTALL)
_QUOTING = re.compile(r'\\(.)|(?<=.)"(")(?=.)|"', re.DOTALL)


def with_parts_read(text: str, form: NestedForm, readers: Sequence[Reader]) -> str:
    """A record has a reader for each field, and the others one. What they leave alone keeps its spelling."""
    if form == "array":
        return _ITEM.sub(lambda item: _item(item, readers[0]), text)
    if form == "multirange":
        return _RANGE.sub(lambda one: with_parts_read(one[0], "range", readers), text)
    whole, places = text.strip(), count()
    if not whole.startswith(("[", "(")) or not whole.endswith(("]", ")")):
        return text

    def field(found: re.Match[str]) -> str:
        return _part(found[0], readers[min(next(places), len(readers) - 1)])

    return whole[0] + _FIELD.sub(field, whole[1:-1]) + whole[-1]


def _item(found: re.Match[str], read: Reader) -> str:
    """Before the items may come the array's bounds."""
    return found[0] if (found[1] or "").strip().lower() in ("", "null") else _part(found[1], read)


def _part(written: str, read: Reader) -> str:
    given = _QUOTING.sub(lambda found: found[1] or found[2] or "", written.strip())
    meant = read(given) if given else given
    return written if meant == given else '"' + re.sub(r'(["\\])', r"\\\1", meant) + '"'
