"""The fields in which two files differ, where their format has fields."""

import re
from collections.abc import Iterator
from itertools import zip_longest
from typing import NamedTuple

from backends.decoding import readable
from vfs.formats.diff.lines import gaps, is_text, line_diff
from vfs.formats.diff.values import Document, IncomparableError, Value, read_json, read_yaml
from vfs.formats.front_matter import PageParts, split_page
from vfs.formats.merge.files import Format, format_of
from vfs.formats.merge.framing import has_stray_bytes, wide_codec

CHANGE_LIMIT = 2_000
# A long key is repeated in the path of every field under it.
TEXT_LIMIT = 4 << 20
ROOT = "."
_PLAIN_KEY = re.compile(r'"([^\W\d][\w-]*)"')

_Pair = tuple[str, Value | None, Value | None]


class FieldChange(NamedTuple):
    """A field that differs.

    None is a side that lacks the field. A removed item has its old index, and any other its new one.
    """

    field: str
    old: str | None
    new: str | None


def changed_fields(old: Document, new: Document) -> list[FieldChange]:
    if old.comments != new.comments:
        raise IncomparableError
    found, size = [], 0
    for change in _changes("", old.root or _emptied(new.root), new.root or _emptied(old.root)):
        found.append(change)
        size += sum(len(text or "") for text in change)
        if len(found) > CHANGE_LIMIT or size > TEXT_LIMIT:
            raise IncomparableError
    return found


def _emptied(root: Value | None) -> Value | None:
    """Stands for an empty file, so that the other side's fields are listed one by one."""
    if root is None or root.children is None:
        return None
    return Value("", "", (), False, type(root.children)())


def _changes(path: str, old: Value | None, new: Value | None) -> Iterator[FieldChange]:
    if (old.comments if old else ()) != (new.comments if new else ()):
        raise IncomparableError
    before, after = old.children if old else None, new.children if new else None
    if isinstance(before, dict) and isinstance(after, dict):
        pairs = _member_pairs(before, after)
    elif isinstance(before, list) and isinstance(after, list):
        pairs = _item_pairs(before, after)
    else:
        if any(child.commented for side in (before, after) for child in _each(side)):
            raise IncomparableError
        if _identity(old) != _identity(new):
            field = path.removeprefix(".") or ROOT
            yield FieldChange(field, old.text if old else None, new.text if new else None)
        return
    for step, old_child, new_child in pairs:
        if _identity(old_child) != _identity(new_child):
            yield from _changes(path + step, old_child, new_child)


def _member_pairs(old: dict[str, Value], new: dict[str, Value]) -> Iterator[_Pair]:
    for key in old | new:
        plain = _PLAIN_KEY.fullmatch(key)
        yield f".{plain[1]}" if plain else f"[{key}]", old.get(key), new.get(key)


def _item_pairs(old: list[Value], new: list[Value]) -> Iterator[_Pair]:
    for gap in gaps([item.identity for item in old], [item.identity for item in new]):
        before, after = old[gap.start : gap.end], new[gap.new_start : gap.new_end]
        for at, new_at in _counterparts(before, after):
            old_item = None if at is None else before[at]
            if new_at is not None:
                yield f"[{gap.new_start + new_at}]", old_item, after[new_at]
            elif at is not None:
                yield f"[{gap.start + at}]", old_item, None


def _counterparts(old: list[Value], new: list[Value]) -> Iterator[tuple[int | None, int | None]]:
    """Pairs changed items: records by their first field, which tends to name them, and the rest in order."""
    done = new_done = 0
    for gap in gaps(list(map(_heading, old)), list(map(_heading, new))):
        yield from zip(range(done, gap.start), range(new_done, gap.new_start), strict=True)
        yield from zip_longest(range(gap.start, gap.end), range(gap.new_start, gap.new_end))
        done, new_done = gap.end, gap.new_end
    yield from zip(range(done, len(old)), range(new_done, len(new)), strict=True)


def _heading(item: Value) -> str:
    return next(_each(item.children), item).text


def _each(children: dict[str, Value] | list[Value] | None) -> Iterator[Value]:
    return iter(children.values() if isinstance(children, dict) else children or ())


def _identity(value: Value | None) -> str | None:
    return value.identity if value else None


class FieldDiff(NamedTuple):
    """How two files differ by fields.

    `body` is the hunks of a Markdown body, numbered as lines of the whole file.
    """

    fields: list[FieldChange]
    body: bytes


def field_diff(name: bytes, old: bytes, new: bytes, encoding: str | None = None) -> FieldDiff | None:
    """None unless the result tells all that changed in meaning or wording."""
    if not (is_text(old) and is_text(new)) or (old and new and wide_codec(old) != wide_codec(new)):
        return None
    try:
        found = _compare(format_of(name), readable(old, encoding), readable(new, encoding))
    except (IncomparableError, RecursionError):
        return None
    return found if found.fields or found.body or old == new else None


def _compare(form: Format, old: str, new: str) -> FieldDiff:
    if form is Format.MARKDOWN:
        return _compare_pages(split_page(old), split_page(new))
    if form not in (Format.JSON, Format.YAML):
        raise IncomparableError
    read = read_json if form is Format.JSON else read_yaml
    return FieldDiff(changed_fields(read(_unicode(old)), read(_unicode(new))), b"")


def _compare_pages(old: PageParts, new: PageParts) -> FieldDiff:
    fields = changed_fields(_front_matter(old), _front_matter(new))
    if old.opening and new.opening:
        fences_are_told = (old.opening.rstrip(), old.closing.rstrip()) == (
            new.opening.rstrip(),
            new.closing.rstrip(),
        )
    else:
        fences_are_told = bool(fields)
    if not fences_are_told:
        raise IncomparableError
    old_body, new_body = (page.body.encode("utf-8", "surrogateescape") for page in (old, new))
    return FieldDiff(fields, line_diff(old_body, new_body, old.lines_above_body, new.lines_above_body))


def _front_matter(page: PageParts) -> Document:
    if page.is_toml:
        raise IncomparableError
    document = read_yaml(_unicode(page.matter))
    # Anything but a mapping may be prose between two rules.
    if document.root and not isinstance(document.root.children, dict):
        raise IncomparableError
    return document


def _unicode(text: str) -> str:
    if has_stray_bytes(text):
        raise IncomparableError
    return text
