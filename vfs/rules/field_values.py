"""What a field's text means, by its type. A reader raises `ValueError` with the reason and the fix."""

import re
from collections.abc import Callable
from decimal import Decimal

from backends.errors import shown
from backends.tables.values import Number, Value
from vfs.formats.paths import name_bytes
from vfs.formats.tables import NO_OPTIONS, dates
from vfs.formats.tables.cells import BOOLEANS
from vfs.formats.tables.names import folded, loose_name
from vfs.formats.tables.values import AmbiguousError, meaning, usual_marks
from vfs.rules.schema import Field, FieldType
from vfs.rules.wikilinks import link_target, slug_of, unquoted_link
from vfs.rules.yaml_text import Yaml

_DIGITS_LIMIT = 1000
_CHOICES_SHOWN = 20
_PLAIN_NUMBER = re.compile(r"(?:0|-?[1-9][0-9]{0,99})(?:\.[0-9]{1,99})?")
_URL = re.compile(r"[a-z][a-z0-9+.-]*://[^\s/]\S*|(?:mailto|tel|urn|doi):\S+|file:///\S+", re.IGNORECASE)
_EXAMPLES: dict[FieldType, str] = {
    "text": "TEXT",
    "number": "12.5",
    "date": "YYYY-MM-DD",
    "boolean": "true",
    "url": "https://example.com",
}


def example(field: Field) -> str:
    """A line of front matter that shows what the field takes."""
    if field.item_type == "choice":
        value = " | ".join(field.choices[:_CHOICES_SHOWN])
    else:
        value = _EXAMPLES.get(field.item_type) or f"NAME OF A RECORD IN {field.to}"
    return f"`{field.name}: [{value}]`" if field.type == "list" else f"`{field.name}: {value}`"


def texts_of(field: Field, given: Yaml) -> list[str]:
    """Each value as it is written, without those that are blank."""
    if isinstance(given, str):
        return [given] if given.strip() else []
    several = isinstance(given, list) and not unquoted_link(given)
    texts = []
    for item in given if several and isinstance(given, list) else [given]:
        text = unquoted_link(item) or item
        if isinstance(text, list | dict):
            raise ValueError("has a list or `key: value` where text belongs. Put quotes around it.")
        if text and text.strip():
            texts.append(text)
    if several and texts and field.type != "list":
        raise ValueError("takes one value, not a list. Remove the brackets or dashes, or put it in quotes.")
    return texts


def value_of(field: Field, text: str) -> Value:
    """One value, or one item of a list, in the one form that tables and keys use."""
    if field.item_type == "text":
        return text
    try:
        return _READERS[field.item_type](text.strip(), field)
    except ValueError as error:
        raise ValueError(f"{shown(text)} {error}") from None


def key_part(field: Field, value: Value) -> str:
    if isinstance(value, Number):
        return value.text.rstrip("0").rstrip(".") if "." in value.text else value.text
    if field.item_type == "relation":
        return slug_of(name_bytes(str(value)))
    return folded(str(value))


def relation_key(text: str) -> str:
    """The same for `acme-inc`, `[[Acme Inc]]` and `/memory/companies/acme-inc.md`."""
    return loose_name(link_target(text).rpartition("/")[2]).removesuffix(".md")


def _number(text: str, _: Field) -> Value:
    if _PLAIN_NUMBER.fullmatch(text):
        return Number(text)
    too_long = ValueError(f"has over {_DIGITS_LIMIT} digits. Keep it in a text field.")
    if len(text) > _DIGITS_LIMIT or re.search(r"\d[eE][+-]?0*[1-9]\d{3}", text):
        raise too_long
    try:
        number = Decimal(meaning("decimal", text, NO_OPTIONS, lambda: usual_marks("decimal", text)))
    except AmbiguousError:
        raise
    except ValueError:
        number = Decimal("NaN")
    if not number.is_finite():
        raise ValueError("is not a number. Write digits alone, as in -1234.5.")
    # As Postgres gives it back.
    return Number(format(number or number.copy_abs(), "f"))


def _boolean(text: str, _: Field) -> Value:
    if text.lower() not in BOOLEANS:
        raise ValueError("is neither true nor false. Write one of those.")
    return BOOLEANS[text.lower()] == "t"


def _choice(text: str, field: Field) -> Value:
    if text in field.choices:
        return text
    wanted = folded(text)
    for choice in field.choices:
        if folded(choice) == wanted:
            return choice
    more = " (and more in BASE.yaml)" if len(field.choices) > _CHOICES_SHOWN else ""
    raise ValueError(f"is not a choice. Write one of: {', '.join(field.choices[:_CHOICES_SHOWN])}{more}.")


def _url(text: str, _: Field) -> Value:
    if not _URL.fullmatch(text):
        raise ValueError("is not a URL. Write it whole and with no spaces, as in https://example.com.")
    return text


def _relation(text: str, field: Field) -> Value:
    """The record's name alone, unless it is in some other folder."""
    target = link_target(text)
    folder, _, name = target.rpartition("/")
    if not name or re.search(r"\[\[|\]\]|[\r\n]|://", target):
        raise ValueError(f"does not name one record. Write the name of a file in {field.to}.")
    if name.lower().endswith(".md"):
        name = name[:-3]
    return name if _may_be_same(folder, field.to or "") else f"{folder}/{name}"


def _may_be_same(first: str, second: str) -> bool:
    """Either folder may be relative, to a base whose path is not known here."""
    if first.startswith("/") and second.startswith("/"):
        return first == second
    ours, theirs = ([part for part in path.split("/") if part.strip(".")] for path in (first, second))
    return all(a == b for a, b in zip(reversed(ours), reversed(theirs), strict=False))


_READERS: dict[FieldType, Callable[[str, Field], Value]] = {
    "number": _number,
    "date": lambda text, _: dates.day(text),
    "boolean": _boolean,
    "choice": _choice,
    "url": _url,
    "relation": _relation,
}
