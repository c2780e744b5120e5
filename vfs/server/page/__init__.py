"""The page for people: HTML made on the server from what a `Client` answers. It has no rules of its own."""

from starlette.routing import Route

from vfs.server.http.site import Site
from vfs.server.page import agents, history, inbox, render, search, sign_in, tree, workflows
from vfs.server.page.gate import Gate


class Page:
    """The page's routes, and the link that signs in."""

    def __init__(self, site: Site) -> None:
        self._gate = Gate(site)

    def routes(self) -> list[Route]:
        """They go after all others, as the last answers a browser at any address."""
        parts = (sign_in, inbox, tree, history, search, agents, workflows)
        return [
            *render.routes(),
            *(route for part in parts for route in part.routes(self._gate)),
            self._gate.elsewhere(),
        ]

    def sign_in_link(self) -> str:
        """A browser sends no fragment, so the secret reaches no log, no Referer and no link preview."""
        return f"/sign-in#{self._gate.visitors.new_link_secret()}"
