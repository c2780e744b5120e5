"""The page's addresses."""

from functools import partial

from starlette.routing import Route

from vfs.server.page import agents, history, inbox, render, search, tree, workflows
from vfs.server.page.gate import Gate, Handler, sign_in, sign_out

_SIGNED_IN: list[tuple[str, str, Handler]] = [
    ("GET", "/", inbox.inbox),
    ("GET", "/requests/{id}", inbox.request_page),
    ("POST", "/requests/{id}", inbox.answer),
    ("GET", "/conflicts/{id}", inbox.conflict_page),
    ("GET", "/conflicts/{id}/{side}", inbox.conflict_side),
    ("POST", "/conflicts/{id}", inbox.resolve),
    ("GET", "/tree/{path:path}", tree.show),
    ("GET", "/raw/{path:path}", tree.raw),
    ("GET", "/image/{path:path}", partial(tree.raw, images_only=True)),
    ("GET", "/activity", history.activity),
    ("GET", "/events", history.events),
    ("GET", "/history/{path:path}", history.history_page),
    ("GET", "/commits/{id}", history.commit_page),
    ("GET", "/restore/{path:path}", history.restore_preview),
    ("POST", "/restore/{path:path}", history.restore),
    ("GET", "/undo", history.undo_preview),
    ("POST", "/undo", history.undo),
    ("GET", "/search", search.search),
    ("GET", "/agents", agents.agents),
    ("GET", "/workflows", workflows.workflows_page),
    ("GET", "/workflows/{path:path}", workflows.workflow_page),
    ("POST", "/workflows/{path:path}", workflows.start),
    ("GET", "/runs/{id}", workflows.run_page),
    ("POST", "/runs/{id}", workflows.steer),
]


def page_routes(gate: Gate) -> list[Route]:
    """They go after all others, as the last answers a browser at any address."""
    return [
        *render.routes(),
        Route("/sign-in", partial(sign_in, gate), methods=["GET", "POST"]),
        gate.route("POST", "/sign-out", partial(sign_out, gate)),
        *(gate.route(*one) for one in _SIGNED_IN),
        gate.elsewhere(),
    ]
