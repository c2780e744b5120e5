"""Names, times, sizes and URLs as the page shows them."""

import os
import re
from collections.abc import Sequence
from datetime import UTC, datetime
from urllib.parse import quote, urlencode

from vfs.client.shapes import Effect
from vfs.formats.paths import display_path

# Bytes that are not UTF-8, and characters with which text could look other than it is. Joiners are left,
# since emoji and several scripts need them.
_UNSEEN = re.compile(
    "[\0-\x08\x0b-\x1f\x7f-\x9f\u200b\u2028-\u202e\u2060-\u2069\ud800-\udfff\ufeff\U000e0000-\U000e01ef]"
)
_SPANS = (("d", 86400), ("h", 3600), ("min", 60))
_DATED_AFTER = 14 * 86400


def visible(text: str) -> str:
    return _UNSEEN.sub(_escaped, text.replace("\r\n", "\n"))


def _escaped(match: re.Match[str]) -> str:
    code = ord(match[0])
    return f"\\x{code & 0xFF:02x}" if 0xDC80 <= code <= 0xDCFF else match[0].encode("unicode_escape").decode()


def name(path: str | bytes) -> str:
    return display_path(os.fsencode(path))


def summary(effects: Sequence[Effect]) -> str:
    """As the log words a save that has no message."""
    firsts = (f"{e.kind} {' -> '.join(name(path) for path in (e.old_path, e.path) if path)}" for e in effects)
    return next(firsts, "") + f" and {len(effects) - 1:,} more" * (len(effects) > 1)


def cut(text: str, most: int) -> str:
    return text if len(text) <= most else text[: most - 1] + "…"


def exact_time(time: datetime) -> str:
    return f"{time.astimezone():%Y-%m-%d %H:%M:%S %Z}"


def rough_time(time: datetime) -> str:
    seconds = (datetime.now(UTC) - time).total_seconds()
    if abs(seconds) > _DATED_AFTER:
        return f"{time.astimezone():%Y-%m-%d}"
    for unit, length in _SPANS:
        if abs(seconds) >= length:
            count = round(abs(seconds) / length)
            return f"{count} {unit} ago" if seconds > 0 else f"in {count} {unit}"
    return "just now" if seconds > -1 else "within a minute"


def quoted(path: str | bytes) -> str:
    return quote(os.fsencode(path))


def url(start: str, path: str | bytes | None = None, /, **query: object) -> str:
    """`path` is a workspace path, with any bytes. An option that is None or empty is left out."""
    given = {name: os.fsencode(str(value)) for name, value in query.items() if value not in (None, "")}
    address = start if path is None else start + (quoted(path) or "/")
    return f"{address}?{urlencode(given, safe='/')}" if given else address
