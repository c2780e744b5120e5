"""Templates as responses: how they show names, times and URLs, and their style sheet, script and icon.

Every value is escaped, and the policy lets nothing run but the page's script.
"""

import hashlib
import os
import re
from collections.abc import Sequence
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from urllib.parse import quote, urlencode

import trio
from jinja2 import Environment, FileSystemLoader, StrictUndefined
from markupsafe import Markup
from starlette.requests import Request
from starlette.responses import HTMLResponse, Response
from starlette.routing import Route

from vfs.client.shapes import Effect
from vfs.formats.paths import display_path
from vfs.formats.quantities import plural, size_text
from vfs.history.log import undone_text

# Bytes that are not UTF-8, and characters with which text could look other than it is. Joiners are left,
# since emoji and several scripts need them.
_UNSEEN = re.compile(
    "[\0-\x08\x0b-\x1f\x7f-\x9f\u200b\u2028-\u202e\u2060-\u2069\ud800-\udfff\ufeff\U000e0000-\U000e01ef]"
)
_SPANS = (("d", 86400), ("h", 3600), ("min", 60))
_DATED_AFTER = 14 * 86400
_TYPES = {"page.css": "text/css", "page.js": "text/javascript", "icon.svg": "image/svg+xml"}
_CONTENTS = {name: (Path(__file__).parent / "static" / name).read_bytes() for name in _TYPES}

# Each changes with its content, so a browser may keep it for ever.
ASSETS = {name: f"/static/{name}?{hashlib.sha256(data).hexdigest()[:12]}" for name, data in _CONTENTS.items()}
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
        "form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "Cross-Origin-Opener-Policy": "same-origin",
    "X-DNS-Prefetch-Control": "off",
}
_HUES = 10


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


async def _send(asset: str, _: Request) -> Response:
    return Response(_CONTENTS[asset], 200, {"Cache-Control": "max-age=31536000, immutable"}, _TYPES[asset])


def routes() -> list[Route]:
    return [Route(f"/static/{name}", partial(_send, name)) for name in _TYPES]


def _finalized(value: object) -> object:
    return visible(value) if isinstance(value, str) and not isinstance(value, Markup) else value


_templates = Environment(
    loader=FileSystemLoader(Path(__file__).parent / "templates"),
    autoescape=True,
    auto_reload=False,
    finalize=_finalized,
    undefined=StrictUndefined,
    trim_blocks=True,
)
_templates.globals |= {"url": url, "assets": ASSETS, "undone_text": undone_text}
_FILTERS = (name, cut, plural, summary, size_text, exact_time, rough_time, quoted)
_templates.filters |= {function.__name__: function for function in _FILTERS}
# A plain sum gives worker-1 to worker-9 a colour each.
_templates.filters["hue"] = lambda agent: sum(map(ord, agent)) % _HUES


async def render(template: str, status: int = 200, /, **values: object) -> Response:
    text = await trio.to_thread.run_sync(lambda: _templates.get_template(f"{template}.html").render(values))
    return HTMLResponse(text, status, _HEADERS)
