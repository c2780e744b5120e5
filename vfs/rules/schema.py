"""A base's schema, and reading it from BASE.yaml."""

import re
from collections.abc import Collection
from functools import cached_property
from typing import Literal, cast, get_args

import msgspec

from backends.errors import refusal, shown
from vfs.formats.tables.cells import BOOLEANS
from vfs.formats.tables.names import did_you_mean, folded, loose_name
from vfs.formats.yaml_tree import Node, Pairs
from vfs.rules.yaml_text import items_in, maybe_unfinished, parse_pairs, word_in

FieldType = Literal["text", "number", "date", "boolean", "choice", "list", "url", "relation"]
TYPES: tuple[FieldType, ...] = get_args(FieldType)
FIELDS_LIMIT = 200
# The column of a base's table that holds each record's name.
FILE = "file"

_KEYS = ("description", "fields", "require", "unique")
_FIELD_KEYS = ("type", "required", "choices", "of", "to", "description")
# What other tools call the same things.
_ELSEWHERE = {
    word: meant
    for meant, words in {
        "text": "string str email",
        "number": "int integer float decimal numeric",
        "date": "datetime timestamp",
        "boolean": "bool checkbox",
        "choice": "enum select",
        "list": "array tags",
        "url": "uri",
        "relation": "link ref reference",
        "choices": "options values",
        "fields": "properties columns",
        "of": "items",
        "to": "target",
    }.items()
    for word in words.split()
}
_NOT_A_FOLDER = re.compile(r"[\x00-\x1f]|://|^\[\[|^~|\.(?:md|ya?ml)$", re.IGNORECASE)


class Field(msgspec.Struct, frozen=True, omit_defaults=True):
    """One field that a schema declares."""

    name: str
    type: FieldType = "text"
    required: bool = False
    choices: tuple[str, ...] = ()
    # The type of a list's items.
    of: FieldType | None = None
    # The folder that a relation points into, which may be relative to the base.
    to: str | None = None
    description: str = ""

    @property
    def item_type(self) -> FieldType:
        """That of each value, whether there is one or a list of them."""
        return (self.of or "text") if self.type == "list" else self.type


class Schema(msgspec.Struct, frozen=True, dict=True):
    """What a BASE.yaml says."""

    fields: tuple[Field, ...] = ()
    unique: tuple[tuple[str, ...], ...] = ()
    description: str = ""

    def field(self, name: str) -> Field | None:
        """Whatever the case and spacing of `name`."""
        return self._by_name.get(name) or self._by_name.get(loose_name(name))

    @cached_property
    def _by_name(self) -> dict[str, Field]:
        return {name: field for field in self.fields for name in (loose_name(field.name), field.name)}


def parse_schema(data: bytes, encoding: str | None = None) -> Schema:
    with maybe_unfinished():
        given = _settings(parse_pairs(data, encoding), _KEYS)
        fields = _fields(given.get("fields"))
        for node in items_in(given.get("require")):
            name = _field_name(node)
            field = fields.get(loose_name(name), Field(name))
            fields[loose_name(name)] = msgspec.structs.replace(field, required=True)
        if len(fields) > FIELDS_LIMIT:
            raise refusal(f"there are {len(fields)} fields, and the limit is {FIELDS_LIMIT}. Declare fewer.")
        keys = dict.fromkeys(_key(node, fields) for node in items_in(given.get("unique")))
        return Schema(tuple(fields.values()), tuple(keys), _description(given))


def _settings(pairs: Pairs, known: Collection[str]) -> dict[str, Node]:
    """By their proper names, and without those that are empty."""
    found = {}
    for key, value in pairs.values():
        name = _one_of(key, known, "key")
        if name in found:
            raise refusal(f"{name} is given twice. Remove one.", key.line)
        found[name] = value
    return {name: value for name, value in found.items() if not value.is_null}


def _one_of(node: Node, known: Collection[str], noun: str) -> str:
    given = word_in(node, f"a {noun}")
    word = loose_name(given)
    if word in known:
        return word
    hint = did_you_mean(meant if (meant := _ELSEWHERE.get(word, "")) in known else word, known)
    if word == "unique":
        hint = " Name the field in `unique: [...]`, which is not indented."
    raise refusal(f"there is no {noun} {shown(given)}.{hint} The {noun}s are: {', '.join(known)}.", node.line)


def _description(given: dict[str, Node]) -> str:
    node = given.get("description")
    return word_in(node, "a description") if node and node.value else ""


def _field_name(node: Node) -> str:
    name = word_in(node, "a field's name")
    if loose_name(name) == FILE:
        raise refusal(f"{FILE} is the column of records' names. Give the field another name.", node.line)
    if not loose_name(name) or re.search(r"[\x00-\x1f,]", name):
        raise refusal(f"{shown(name)} cannot name a field. Write several names as [a, b].", node.line)
    return name


def _fields(node: Node | None) -> dict[str, Field]:
    if node is None:
        return {}
    if not isinstance(node.value, dict):
        raise refusal("fields must be indented lines such as `name: text`, with no dashes.", node.line)
    fields: dict[str, Field] = {}
    for key, value in node.value.values():
        name = _field_name(key)
        if other := fields.get(loose_name(name)):
            raise refusal(f"{shown(name)} and {shown(other.name)} are the same field. Remove one.", key.line)
        fields[loose_name(name)] = _field(name, value, key.line)
    return fields


def _field(name: str, node: Node, line: int) -> Field:
    if isinstance(node.value, list):
        raise refusal(
            f"{name} needs a type, as in {{type: choice, choices: [a, b]}} or {{type: list}}.", line
        )
    if isinstance(node.value, dict):
        given = _settings(node.value, _FIELD_KEYS)
    else:
        given = {} if node.is_null else {"type": node}
    implied: FieldType = "choice" if "choices" in given else "relation" if "to" in given else "text"
    kind = _type(given.get("type"), "list" if "of" in given else implied)
    of = _type(given.get("of"), implied) if kind == "list" else None
    if of == "list":
        raise refusal(f"{name} cannot be a list of lists. Give `of` another type.", line)
    for key, owner, actual in (("of", "list", kind), ("choices", "choice", of), ("to", "relation", of)):
        if key in given and owner != (actual or kind):
            raise refusal(f"only a {owner} has `{key}`. Remove it from {name}, or change the type.", line)
    return Field(
        name,
        kind,
        _required(given.get("required")),
        _choices(name, given.get("choices"), line) if (of or kind) == "choice" else (),
        of,
        _folder(name, given.get("to"), line) if (of or kind) == "relation" else None,
        _description(given),
    )


def _type(node: Node | None, default: FieldType) -> FieldType:
    return cast("FieldType", _one_of(node, TYPES, "type")) if node else default


def _required(node: Node | None) -> bool:
    if node is None:
        return False
    word = word_in(node, "true or false")
    if word.lower() not in BOOLEANS:
        raise refusal(f"required is {shown(word)}. Write true or false.", node.line)
    return BOOLEANS[word.lower()] == "t"


def _choices(name: str, node: Node | None, line: int) -> tuple[str, ...]:
    if node is None or not isinstance(node.value, list) or not node.value:
        raise refusal(f"{name} needs a list of choices, as in {{type: choice, choices: [open, done]}}.", line)
    choices: dict[str, str] = {}
    for item in node.value:
        choice = word_in(item, "a choice")
        if folded(choice) in choices:
            raise refusal(f"the choice {shown(choice)} is given twice. Remove one.", item.line)
        choices[folded(choice)] = choice
    return tuple(choices.values())


def _folder(name: str, node: Node | None, line: int) -> str:
    path = node.value.strip() if node and isinstance(node.value, str) else ""
    if not path:
        example = "{type: relation, to: /memory/companies}"
        raise refusal(f"{name} needs the folder that it points to, as in {example}.", line)
    if _NOT_A_FOLDER.search(path):
        parent = path.rpartition("/")[0]
        hint = f" Did you mean {parent}?" if parent and not _NOT_A_FOLDER.search(parent) else ""
        reason = f"{shown(path)} is not a folder.{hint} Write `to` as /memory/companies or ../companies."
        raise refusal(reason, line)
    return path.replace("\\", "/").rstrip("/") or "/"


def _key(node: Node, fields: dict[str, Field]) -> tuple[str, ...]:
    parts: dict[str, Field] = {}
    for item in items_in(node) or [node]:
        name = word_in(item, "a field's name")
        if not (field := fields.get(loose_name(name))):
            hint = did_you_mean(name, (each.name for each in fields.values()))
            fix = hint or " Declare it under fields, and write several keys as [a, b]."
            raise refusal(f"unique names {shown(name)}, which is not a field.{fix}", item.line)
        parts[field.name] = field
    if sum(field.type == "list" for field in parts.values()) > 1:
        raise refusal("a key can have only one list among its fields. Remove the others.", node.line)
    return tuple(parts)
