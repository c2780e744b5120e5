"""Reads a row from a Markdown file's front matter and body."""

import re
from collections.abc import Sequence

from backends.errors import refusal
from backends.tables.model import Column
from backends.tables.values import Row
from vfs.formats.front_matter import find_front_matter
from vfs.formats.tables.load_options import NO_OPTIONS, LoadOptions
from vfs.formats.tables.names import Names
from vfs.formats.tables.values import read_value
from vfs.formats.yaml_tree import pairs_of, typed_value

_TEXT_ARRAY = re.compile(r"(?:text|citext|char|varchar).*\[\]")


def front_matter_row(data: bytes, columns: Sequence[Column], options: LoadOptions = NO_OPTIONS) -> Row:
    text, names = options.decoder().decode(data, final=True), Names(columns, options)
    body = names.find("body") or names.find("content")
    row: Row = {}
    if found := find_front_matter(text):
        for name, (key, node) in pairs_of(found.node).items():
            if names.is_ignored(name):
                continue
            column = names.match([*row, name], key.line)[-1]
            as_text = column.kind == "text" or bool(_TEXT_ARRAY.fullmatch(column.type))
            row[column.name] = read_value(column, typed_value(node, as_text), options, key.line)
        text = text[found.body :]
    elif not body:
        raise refusal("there is no front matter. Begin with the fields, between lines of three dashes.", 1)
    if body:
        row.setdefault(body.name, text)
    return row
