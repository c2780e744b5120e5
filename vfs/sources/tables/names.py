"""The file names of tables, rows and columns. Each thing has one name, so a view's rule cannot be dodged."""

import hashlib
import json
import re
from urllib.parse import unquote

from backends.tables.model import Key, Loaded, Table
from backends.tables.values import Row, key_text
from vfs.history.row_masks import UNSAFE_IN_NAME

SPREADSHEET = b".excel.csv"
# The longer of two that end alike comes first.
FORMATS = (SPREADSHEET, b".csv", b".jsonl", b".json", b".md")
ROW = b".json"
# The log has these in a table's folder, for rows that it does not hold: a large load's, and a cascade's.
ALL_ROWS, CASCADE = b"/+rows", b"/+cascade"
NO_ROW = b"{}\n"

_MAX_STEM_LENGTH = 240
_DIGEST = b"%~"
_ENDINGS = r"\.(?=(?:csv|jsonl?|md|rejected)$)"
_IN_KEY = re.compile(f"{UNSAFE_IN_NAME}|{_ENDINGS}")
_IN_KEY_PART = re.compile(f"{UNSAFE_IN_NAME}|{_ENDINGS}|,")
_IN_TABLE = re.compile(rf"{UNSAFE_IN_NAME}|\.|^(?=(?:csv|jsonl?|md|excel|rejected)$).")


def counts_text(loaded: Loaded) -> bytes:
    """What the log shows at `ALL_ROWS`."""
    counts = {"inserted": loaded.inserted, "updated": loaded.updated, "deleted": loaded.deleted}
    return f"{json.dumps(counts)}\n".encode()


def _escaped(pattern: re.Pattern[str], text: str) -> str:
    return pattern.sub(lambda match: f"%{ord(match[0]):02X}", text)


def table_name(table: Table) -> bytes:
    return ".".join(
        _escaped(_IN_TABLE, part) for part in (table.schema, table.name) if part is not None
    ).encode()


def row_stem(key: Key) -> bytes:
    """One that would be too long ends in a digest, and cannot be read back into its key."""
    pattern = _IN_KEY if len(key) == 1 else _IN_KEY_PART
    stem = ",".join(_escaped(pattern, part) for part in key).encode() or b"%"
    if len(stem) <= _MAX_STEM_LENGTH:
        return stem
    return (
        stem[:200].decode(errors="ignore").encode() + _DIGEST + hashlib.sha256(stem).hexdigest()[:32].encode()
    )


def is_shortened(stem: bytes) -> bool:
    return _DIGEST in stem


def key_in(stem: bytes, table: Table) -> Key | None:
    try:
        parts = [""] if stem == b"%" else stem.decode().split(",") if len(table.key) > 1 else [stem.decode()]
        key = tuple(unquote(part, errors="strict") for part in parts)
    except UnicodeError:
        return None
    is_valid = len(key) == len(table.key) and row_stem(key) == stem and "\0" not in "".join(key)
    return key if is_valid else None


def key_of(row: Row, table: Table) -> Key | None:
    values = [row.get(column) for column in table.key]
    if not values or None in values:
        return None
    return tuple(map(key_text, values))


def split_name(name: bytes) -> tuple[bytes, bytes, bytes | None]:
    """A table's name, its format or nothing, and what follows a `?`."""
    base, mark, options = name.partition(b"?")
    form = next((form for form in FORMATS if base.endswith(form)), b"")
    return base.removesuffix(form), form, options if mark else None
