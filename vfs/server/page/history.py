"""History and live activity, and going back. A restore or an undo first shows what it would change."""

import errno
from collections.abc import Mapping
from typing import Any

from starlette.responses import Response

from backends import CairnError
from backends.postgres.arguments import Selection
from vfs.client.base import first, path_in
from vfs.client.shapes import Landed
from vfs.formats.quantities import plural
from vfs.history.log import Save
from vfs.history.plans.commit_plan import Outcome
from vfs.server.http.events import send_events
from vfs.server.http.problems import HttpError
from vfs.server.page.changes import page_of_changes
from vfs.server.page.render import url
from vfs.server.page.visit import Visit

PAGE_SAVES = 50


async def _saves(visit: Visit, path: str) -> dict[str, object]:
    agent, until = visit.text("agent") or None, visit.text("until") or None
    saves = await visit.client.log(path, agent=agent, until=until, limit=PAGE_SAVES + 1)
    older = saves[PAGE_SAVES].commit if len(saves) > PAGE_SAVES else None
    return {"saves": saves[:PAGE_SAVES], "older": older, "agent": agent, "is_latest": until is None}


async def activity(visit: Visit) -> Response:
    # It is read first, so that the stream which goes on from it misses nothing.
    head = await visit.client.head()
    agents = [agent.name for agent in await visit.client.agents()]
    return await visit.page("activity", head=head, agents=agents, **await _saves(visit, "/"))


async def events(visit: Visit) -> None:
    await send_events(visit.site, visit.request, visit.reply, visit.client, visit.visitor.left)


async def history_page(visit: Visit) -> Response:
    return await visit.page("history", path=visit.path, **await _saves(visit, visit.path))


async def save_at(visit: Visit, commit: int) -> Save | None:
    if commit > await visit.client.head():
        return None
    saves = await first(visit.client.workspace.history.log(b"", Selection(commit=commit), with_quiet=True), 1)
    return saves[0] if saves else None


async def commit_page(visit: Visit) -> Response:
    if not (save := await save_at(visit, visit.id)):
        raise CairnError(
            errno.ENOENT, f"There is no commit {visit.id} in your view. Pick one under Activity."
        )
    path = path_in(visit.fields.get("path", ""))
    changes = await visit.client.workspace.history.changes(Selection(commit=visit.id), path)
    return await page_of_changes(visit, "commit", changes, save=save, path=path)


async def restore_preview(visit: Visit) -> Response:
    history, seen = visit.client.workspace.history, visit.number("seen") or await visit.client.head()
    to = await history.commit_at(visit.text("to"))
    outcome = await history.restore(path_in(visit.path), to, dry_run=True)
    return await _preview(visit, "restore", outcome, {"to": to, "seen": seen}, path=visit.path)


async def restore(visit: Visit) -> Response:
    if await visit.client.log(visit.path, since=str(visit.needed_number("seen")), limit=1):
        raise HttpError(409, "It has changed since you looked. Open Restore again, to see what would go.")
    landed = await visit.client.restore(visit.path, str(visit.needed_number("to")))
    return _landed(visit, "Restored", landed, url("/history", visit.path))


async def undo_preview(visit: Visit) -> Response:
    """An age and "now" become commits here, so that what is undone is what was shown."""
    history, agent = visit.client.workspace.history, visit.text("agent")
    if (commit := visit.number("commit")) is not None:
        pinned: dict[str, Any] = {"commit": commit}
    elif agent and visit.text("since"):
        selection = await history.selection(agent, visit.text("since"), visit.text("until") or "now")
        pinned = {"agent": agent, "since": selection.after, "until": selection.until}
    else:
        raise HttpError(400, "Say what to undo: a commit, or an agent and since when. Start from Activity.")
    return await _preview(visit, "undo", await history.undo(dry_run=True, **pinned), pinned)


async def _preview(
    visit: Visit, template: str, outcome: Outcome, pinned: Mapping[str, object], **values: object
) -> Response:
    return await page_of_changes(visit, template, outcome.changes, pinned, outcome=outcome, **values)


async def undo(visit: Visit) -> Response:
    if (commit := visit.number("commit")) is not None:
        landed = await visit.client.undo(commit=commit)
    else:
        since, until = (str(visit.needed_number(name)) for name in ("since", "until"))
        landed = await visit.client.undo(agent=visit.text("agent"), since=since, until=until)
    return _landed(visit, "Undone", landed, "/activity")


def _landed(visit: Visit, verb: str, landed: Landed, address: str) -> Response:
    if landed.request:
        return visit.done("You may only propose that, so it waits here.", f"/requests/{landed.request}")
    if landed.commit is None:
        return visit.done("There was nothing to change.", address)
    return visit.done(f"{verb}: {plural(len(landed.changes), 'change')}, as commit {landed.commit}.", address)
