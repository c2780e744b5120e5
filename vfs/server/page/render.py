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

from vfs.core.commit.log import undone_text
from vfs.server.page import display
from vfs.server.page.display import quoted, url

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


async def _send(name: str, _: Request) -> Response:
    return Response(_CONTENTS[name], 200, {"Cache-Control": "max-age=31536000, immutable"}, _TYPES[name])


def routes() -> list[Route]:
    return [Route(f"/static/{name}", partial(_send, name)) for name in _TYPES]


def _finalized(value: object) -> object:
    return display.visible(value) if isinstance(value, str) and not isinstance(value, Markup) else value


_templates = Environment(
    loader=FileSystemLoader(Path(__file__).parent / "templates"),
    autoescape=True,
    auto_reload=False,
    finalize=_finalized,
    undefined=StrictUndefined,
    trim_blocks=True,
)
_templates.globals |= {"url": url, "assets": ASSETS, "undone_text": undone_text}
_templates.filters |= {
    "name": display.name,
    "cut": display.cut,
    "counted": display.counted,
    "summary": display.summary,
    "size": display.size,
    "exact_time": display.exact_time,
    "rough_time": display.rough_time,
    "quoted": quoted,
    # A plain sum gives worker-1 to worker-9 a colour each.
    "hue": lambda agent: sum(map(ord, agent)) % _HUES,
}


async def render(template: str, status: int = 200, /, **values: object) -> Response:
    text = await trio.to_thread.run_sync(lambda: _templates.get_template(f"{template}.html").render(values))
    return HTMLResponse(text, status, _HEADERS)
