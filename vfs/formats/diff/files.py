"""Chooses how a file is compared by fields."""

from typing import NamedTuple

from backends.decoding import readable
from vfs.formats.diff.fields import FieldChange, changed_fields
from vfs.formats.diff.lines import is_text, line_diff
from vfs.formats.diff.values import Document, IncomparableError, read_json, read_yaml
from vfs.formats.front_matter import PageParts, split_page
from vfs.formats.merge.formats import Format, format_of
from vfs.formats.merge.framing import has_stray_bytes, wide_codec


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
