"""Templates as responses, and the style sheet, script and icon that they use.

Every value is escaped, and the policy lets nothing run but the page's script.
"""

import hashlib
from functools import partial
from pathlib import Path

import trio
from jinja2 import Environment, FileSystemLoader, StrictUndefined
from markupsafe import Markup
from starlette.requests import Request
from starlette.responses import HTMLResponse, Response
from starlette.routing import Route

from vfs.formats.quantities import plural, size_text
from vfs.history.log import undone_text
from vfs.server.page.display import cut, exact_time, name, quoted, rough_time, summary, url, visible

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
