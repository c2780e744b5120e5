"""Templates as responses. Every value is escaped, and the policy lets nothing run but the page's script."""

from pathlib import Path

import trio
from jinja2 import Environment, FileSystemLoader, StrictUndefined
from markupsafe import Markup
from starlette.responses import HTMLResponse, Response

from vfs.core.commit.log import undone_text
from vfs.server.page import wording
from vfs.server.page.addresses import quoted, url
from vfs.server.page.assets import ASSETS

_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
        "form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "Cross-Origin-Opener-Policy": "same-origin",
    "X-DNS-Prefetch-Control": "off",
}
_HUES = 10


def _finalized(value: object) -> object:
    return wording.visible(value) if isinstance(value, str) and not isinstance(value, Markup) else value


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
    "name": wording.name,
    "cut": wording.cut,
    "counted": wording.counted,
    "summary": wording.summary,
    "size": wording.size,
    "exact_time": wording.exact_time,
    "rough_time": wording.rough_time,
    "quoted": quoted,
    # A plain sum gives worker-1 to worker-9 a colour each.
    "hue": lambda agent: sum(map(ord, agent)) % _HUES,
}


async def render(template: str, status: int = 200, /, **values: object) -> Response:
    text = await trio.to_thread.run_sync(lambda: _templates.get_template(f"{template}.html").render(values))
    return HTMLResponse(text, status, _HEADERS)
