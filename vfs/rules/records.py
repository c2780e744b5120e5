"""A record, as its base's schema reads it."""

from itertools import product
from typing import NamedTuple

from backends.errors import Fault, refusal, shown
from backends.tables.values import Value, compact
from vfs.formats.tables.names import did_you_mean
from vfs.rules.field_values import example, key_part, texts_of, value_of
from vfs.rules.page_edits import with_body, with_fields
from vfs.rules.schema import Field, Schema
from vfs.rules.wikilinks import Link, link_target, page_links
from vfs.rules.yaml_text import Mapping, parse_page

__all__ = ["SIZE_LIMIT", "Key", "Record", "fields_json", "parse_record", "with_body", "with_fields"]

SIZE_LIMIT = 1 << 20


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


def fields_json(record: Record) -> bytes:
    return compact(record.fields).encode()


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
