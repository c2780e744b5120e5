"""A record: reading it by its base's schema, and changing a part of it.

A change keeps the file's other bytes: comments, order, line ends and encoding.
"""

import json
import re
from itertools import product
from typing import NamedTuple

from backends.decoding import BOM, decoded, saved_like
from backends.errors import CairnError, Fault, refusal, shown
from backends.tables.values import Number, Value
from vfs.formats.front_matter import FrontMatter, find_front_matter
from vfs.formats.tables.names import did_you_mean, loose_name
from vfs.formats.yaml_tree import Node, pairs_of
from vfs.rules.field_values import example, key_part, texts_of, value_of
from vfs.rules.schema import Field, Schema
from vfs.rules.wikilinks import Link, link_target, page_links
from vfs.rules.yaml_text import Mapping, parse_page

SIZE_LIMIT = 1 << 20

# What every YAML reader takes for this same text, or for this date.
# Before Python 3.11.5, a group under *+ keeps a part of its last, failed try unless it is atomic.
_SAFE = re.compile(
    r"(?!(?:y|n|yes|no|on|off|true|false|null)\Z)(?:[^\W\d]|/)(?>[\w./@+()'&%=~ -]|:(?=[\w/]))*+(?<! )"
    r"|\d{4}-\d\d-\d\d",
    re.IGNORECASE,
)
_UNPRINTABLE = re.compile(r"[\x7f-\x9f\u2028\u2029\ufeff\ufffe\uffff]")
_LINE_END = re.compile(r"\r\n?|\n")
_COLON = re.compile(r"\s*:")


class Key(NamedTuple):
    """A record's values for one of its base's `unique` keys."""

    # Such as "name and company".
    label: str
    # The values, folded. A relation's comes with its folder.
    parts: tuple[str | tuple[str, str], ...]


class Record(NamedTuple):
    """A record that fits its schema."""

    # Those that the schema declares and that are not empty.
    fields: dict[str, Value]
    # A list gives a key for each of its items.
    keys: list[Key]
    links: list[Link]
    body: str


def parse_record(data: bytes, schema: Schema, encoding: str | None = None) -> Record:
    if len(data) > SIZE_LIMIT:
        raise refusal(f"it is over a record's limit of {SIZE_LIMIT >> 20} MiB. Link to long text instead.")
    page = parse_page(data, encoding)
    reading = _Reading(page.fields or Mapping({}, {}), schema)
    if reading.faults:
        first, *others = reading.faults
        reason = " ".join([first.reason, *(fault.text for fault in others)])
        if page.fields is None:
            reason += " Fields go at the top, between two lines of three dashes."
        raise refusal(reason, first.line, is_final=page.fields is not None or bool(page.body.strip()))
    links = reading.links + page_links(page, frozenset(reading.relations))
    return Record(reading.fields, keys_of(reading.fields, schema), links, page.body)


def keys_of(fields: dict[str, Value], schema: Schema) -> list[Key]:
    keys = []
    for names in schema.unique:
        parts = [_key_parts(schema.field(name), fields.get(name)) for name in names]
        keys += [Key(" and ".join(names), values) for values in product(*parts)]
    return keys


def _key_parts(field: Field | None, value: Value) -> list[str | tuple[str, str]]:
    if field is None or value is None:
        return []
    parts = dict.fromkeys(key_part(field, item) for item in (value if isinstance(value, list) else [value]))
    return [part if field.to is None else (part, field.to) for part in parts if part]


class _Reading:
    def __init__(self, given: Mapping, schema: Schema) -> None:
        self.fields: dict[str, Value] = {}
        self.links: list[Link] = []
        self.relations: list[str] = []
        self.faults: list[Fault] = []
        self._given = given
        seen: set[str] = set()
        for name, line in given.lines.items():
            if field := schema.field(name):
                try:
                    if field.name in seen:
                        raise ValueError(f"is given twice, here as {shown(name)}. Remove one.")
                    seen.add(field.name)
                    self._read(field, name, line)
                except ValueError as error:
                    self.faults.append(Fault(f"{field.name} {error}", line))
        for field in schema.fields:
            if field.required and field.name not in seen:
                self.faults.append(self._missing(field, schema))

    def _read(self, field: Field, name: str, line: int) -> None:
        texts = texts_of(field, self._given.values[name])
        if not texts:
            if field.required:
                raise ValueError(f"is required, and is empty. Write {example(field)}.")
            return
        values = [value_of(field, text) for text in texts]
        self.fields[field.name] = values if field.type == "list" else values[0]
        if field.to is not None:
            self.relations.append(name)
            self.links += (Link(link_target(text), line, field.name, field.to) for text in texts)

    def _missing(self, field: Field, schema: Schema) -> Fault:
        for name, line in self._given.lines.items():
            if not schema.field(name) and (hint := did_you_mean(name, [field.name])):
                return Fault(f"{field.name} is required, and {shown(name)} is not it.{hint}", line)
        return Fault(f"{field.name} is required. Add {example(field)}.", 1)


def with_fields(data: bytes, changes: dict[str, Value], encoding: str | None = None) -> bytes:
    """Sets top-level keys, whatever their case and spacing. None empties one. `b""` starts a new file."""
    text = decoded(data, encoding).lstrip(BOM)
    end = _line_end(text)
    found = find_front_matter(text)
    if found is None:
        lines = "".join(line + end for line in _lines(changes))
        return saved_like(data, f"---{end}{lines}---{end}{text}", encoding) if lines or not data else data
    pairs = pairs_of(found.node)
    loose = {loose_name(name): pair for name, pair in pairs.items()}
    edits, added = {}, {}
    for name, value in changes.items():
        if pair := pairs.get(name) or loose.get(loose_name(name)):
            edits[_span(text, found.origin, *pair)] = f" {_written(value)}".rstrip()
        else:
            added[name] = value
    if lines_to_add := _lines(added):
        place, addition = _addition(text, found, lines_to_add)
        edits[place, place] = edits.get((place, place), "") + addition
    for (start, stop), new in sorted(edits.items(), reverse=True):
        text = text[:start] + new + text[stop:]
    try:
        find_front_matter(text)
    except CairnError:
        raise refusal("its front matter uses YAML that only an editor can change. Edit the file.") from None
    return saved_like(data, text, encoding)


def with_body(data: bytes, body: str, encoding: str | None = None) -> bytes:
    text = decoded(data, encoding).lstrip(BOM)
    end = _line_end(text)
    found = find_front_matter(text)
    head = text[: found.body].rstrip("\r\n") if found else f"---{end}---"
    return saved_like(data, head + end + _LINE_END.sub(end, body), encoding)


def _line_end(text: str) -> str:
    return found[0] if (found := _LINE_END.search(text)) else "\n"


def _span(text: str, origin: int, key: Node, value: Node) -> tuple[int, int]:
    """From after the colon to the end of the value."""
    colon = _COLON.match(text, origin + key.end.index)
    start = colon.end() if colon else origin + key.end.index
    if value.bare and value.value == "":
        return start, start
    return start, start + len(text[start : origin + value.end.index].rstrip())


def _addition(text: str, found: FrontMatter, lines: list[str]) -> tuple[int, str]:
    node = found.node
    if node and not node.bare:
        return found.origin + node.start.index + 1, "".join(f"{line}, " for line in lines)
    margin = " " * node.start.column if node else ""
    return found.closing, "".join(margin + line + _line_end(text) for line in lines)


def _lines(fields: dict[str, Value]) -> list[str]:
    return [f"{_written(name)}: {_written(value)}" for name, value in fields.items() if value is not None]


def _written(value: Value) -> str:
    if isinstance(value, str):
        if _SAFE.fullmatch(value):
            return value
        return _UNPRINTABLE.sub(
            lambda found: f"\\u{ord(found[0]):04x}", json.dumps(value, ensure_ascii=False)
        )
    if isinstance(value, list):
        return f"[{', '.join(_written(item) or 'null' for item in value)}]"
    if isinstance(value, dict):
        return "{" + ", ".join(f"{_written(name)}: {_written(item)}" for name, item in value.items()) + "}"
    return "" if value is None else value.text if isinstance(value, Number) else json.dumps(value)
