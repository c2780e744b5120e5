"""What names an item of a list, so that one which both sides added is not kept twice."""

import re
from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

ID_FIELDS = ("id", "_id", "uuid")
NAME_FIELDS = (*ID_FIELDS, "key", "name")

_PACKAGE = "package"
_REQUIREMENT = re.compile(r"([A-Za-z0-9][\w.-]*)\s*(?:\[[^\]]*\]\s*)?(?:[<>]|[=~!]=|@ |;|#|$)")


class Identity(NamedTuple):
    """The field that names an item of a list, and its value."""

    field: str
    value: str

    @property
    def is_fixed(self) -> bool:
        """Whether an item with another value here is another item."""
        return self.field in (*ID_FIELDS, _PACKAGE)

    def __str__(self) -> str:
        return f"{self.field} {self.value}"


def identity_of(item: object) -> Identity | None:
    """For a parsed value. A string is its own name, and a requirement's is its package."""
    if isinstance(item, str):
        match = _REQUIREMENT.match(item)
        return Identity("item", _normalized(match[1]) if match else item)
    if not isinstance(item, dict):
        return None
    if "name" in item and "version" in item:
        return Identity(_PACKAGE, _text(item["name"]))
    if isinstance(about := item.get("metadata"), dict) and "kind" in item and "name" in about:
        return Identity(_text(item["kind"]), f"{about['name']} {about.get('namespace', '')}".strip())
    return field_identity(item, NAME_FIELDS)


def field_identity(record: dict[str, object], fields: Iterable[str]) -> Identity | None:
    return next((Identity(field, _text(record[field])) for field in fields if field in record), None)


def requirement_identity(line: str) -> Identity | None:
    match = _REQUIREMENT.match(line)
    return Identity(_PACKAGE, _normalized(match[1])) if match else None


def doubled(
    merged: Iterable[Identity | None], ours: Iterable[Identity | None], theirs: Iterable[Identity | None]
) -> list[Identity]:
    """The names that `merged` repeats more often than either side."""
    repeats = {name: count for name, count in Counter(merged).items() if name and count > 1}
    if not repeats:
        return []
    most = Counter(ours) | Counter(theirs)
    # A field that a side repeats is no key. But a lock file may hold several versions of one package.
    plain = {name.field for name, count in most.items() if name and count > 1} - {_PACKAGE}
    return [name for name, count in repeats.items() if count > most[name] and name.field not in plain]


def _normalized(package: str) -> str:
    return re.sub(r"[-_.]+", "-", package).lower()


def _text(value: object) -> str:
    return value.decode() if isinstance(value, bytes) else str(value)
