"""What waits for a person: change requests, workflows' approvals, and conflicts."""

import errno
from functools import partial
from urllib.parse import unquote

from starlette.responses import Response

from backends import suppress_errno
from backends.postgres.replies import Question
from vfs.client import Client
from vfs.client.base import first
from vfs.client.shapes import Request, Run
from vfs.core.access.agents import check_label
from vfs.core.fs.path_reader import PathReader
from vfs.history.conflicts import Side, at_version
from vfs.server.http.problems import HttpError
from vfs.server.page.changes import MAX_FIELDS, MAX_LINE_LENGTH, are_cut, page_of_changes, rows_of
from vfs.server.page.visit import Visit, nothing_here, send_inert
from vfs.server.page.workflows import progress_of

_LISTED = 100
_MAX_LISTED = 1000
_SIDES: dict[str, Side] = {"ours": "ours", "theirs": "theirs"}


async def _asking_run(client: Client, question: Question) -> Run | None:
    """None if the run is outside the view."""
    with suppress_errno(errno.ENOENT):
        return await client.run(question.run)
    return None


async def inbox(visit: Visit) -> Response:
    is_decided, agent = visit.text("show") == "decided", visit.text("agent") or None
    limit = _MAX_LISTED if visit.text("all") else _LISTED
    listed = visit.client.workspace.requests.all(
        agent=agent and check_label(agent, "an agent"), pending=not is_decided
    )
    reviews = await first(listed, limit + 1)
    conflicts = [] if is_decided else await visit.client.conflicts()
    return await visit.page(
        "inbox",
        is_decided=is_decided,
        agent=agent,
        requests=[*map(Request.of, reviews[:limit])],
        questions={one.request.id: one.request.question for one in reviews},
        conflicts=conflicts[:limit],
        cut_at=limit if max(len(reviews), len(conflicts)) > limit else None,
    )


async def request_page(visit: Visit) -> Response:
    workspace = visit.client.workspace
    review = await workspace.requests.get(str(visit.id))
    request = review.request
    if visit.number("revision") not in (None, request.revision):
        raise HttpError(
            409, f"Request {request.id} has changed since you began to read it. Open it again from the inbox."
        )
    outcomes = (None, "merged", "rejected", "withdrawn")
    changes = [(change, outcome) for outcome in outcomes for change in review.changes(outcome)]
    run = await _asking_run(visit.client, request.question) if request.question else None
    response = await page_of_changes(
        visit,
        "request",
        [change for change, _ in changes],
        {"revision": request.revision},
        review=review,
        run=run,
        message=request.question.text if run and request.question else request.message,
        progress=await progress_of(visit, run) if run else None,
        outcomes=[outcome for _, outcome in changes],
        may_decide=review.may_be_decided_by(workspace.agent) and (await visit.client.me()).person,
    )
    await workspace.requests.note_shown(review)
    return response


async def answer(visit: Visit) -> Response:
    client, number, text = visit.client, visit.id, visit.text("text")
    action = visit.choice("action", "approve", "reject", "request-changes", "comment", "withdraw")
    # Without one, the core would take whichever revision was last shown anywhere.
    if not (revision := visit.needed_number("revision")):
        raise HttpError(400, "Revisions start at 1. Load the request again.")
    paths = [unquote(path, errors="surrogateescape") for path in visit.fields.getlist("path")]
    if action == "approve":
        landed = await client.approve(number, revision=revision, paths=paths, text=text)
        notice = f"Approved, and landed as commit {landed.commit}." if landed.commit else "Approved."
    elif action == "reject":
        await client.reject(number, revision=revision, paths=paths, text=text)
        notice = "Rejected."
    elif action == "withdraw":
        await client.withdraw(number, paths=paths)
        notice = "Withdrawn."
    else:
        await client.comment(number, text, revision=revision, request_changes=action != "comment")
        notice = "Your comment is added." if action == "comment" else "You have asked for changes."
    return visit.done(notice, f"/requests/{number}")


async def conflict_page(visit: Visit) -> Response:
    conflicts = visit.client.workspace.conflicts
    conflict = await conflicts.get(visit.id)
    diff = await conflicts.diff(conflict)
    hunks = diff.split(b"\n", 2)[2] if diff.startswith(b"--- ") else None
    by_fields = None if hunks is None or visit.text("by") == "lines" else await conflicts.by_fields(conflict)
    fields = by_fields.fields if by_fields else []
    if by_fields and fields:
        hunks = by_fields.body
    return await visit.page(
        "conflict",
        conflict=conflict,
        fields=fields,
        most_fields=MAX_FIELDS,
        longest=MAX_LINE_LENGTH,
        are_fields_cut=are_cut(fields),
        lines=None if hunks is None else await rows_of(hunks, visit.client.workspace.encoding),
        sizes={"theirs": conflicts.size(conflict, "theirs"), "ours": conflicts.size(conflict, "ours")},
    )


async def conflict_side(visit: Visit) -> None:
    conflicts = visit.client.workspace.conflicts
    conflict = await conflicts.get(visit.id)
    if (version := visit.text("version")).isascii() and version.isdecimal():
        conflict = at_version(conflict, int(version[:20]))
    if (side := _SIDES.get(visit.request.path_params["side"])) is None:
        raise nothing_here()
    reading = PathReader(partial(conflicts.read, conflict, side), conflicts.size(conflict, side), None)
    await send_inert(visit, conflict.path, reading)


async def resolve(visit: Visit) -> Response:
    await visit.client.resolve(visit.id, keep=_SIDES.get(visit.choice("keep", *_SIDES, "file")))
    return visit.done(f"Conflict {visit.id} is resolved.", "/")
