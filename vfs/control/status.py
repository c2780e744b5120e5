"""`.vfs/status`: who I am, my view, and what has become of my writes."""

from contextlib import aclosing

from backends.postgres.replies import Quota
from vfs.control.branches import paths_summary
from vfs.control.reports import conflict_sentence
from vfs.core.access.agents import quota_text
from vfs.core.access.globs import rule_text
from vfs.formats.paths import display_path, printable
from vfs.history.change_requests import Review
from vfs.sources import SourceAdmin, settings_of
from vfs.workspace import Workspace

_DECIDED_SHOWN = 10
_REMOVED_SHOWN = 10
_TABLES = "tables, with rows as TABLE/KEY.json (new.json inserts) and queries like 'TABLE.csv?n=gt.1&limit=5'"


async def status(workspace: Workspace) -> bytes:
    me = await workspace.agents.named(workspace.agent)
    role = " (owns the workspace)" if me.owner else " (a person)" if me.person else ""
    lines = [f"agent: {me.name}{role}", f"workspace: {workspace.name}", f"commit: {await workspace.head()}"]
    lines.append(f"run: {workspace.run}")
    if branch := await workspace.branches.current():
        lines.append(
            f"branch: {branch.name} (main as it was at commit {branch.forked_at}, and its own changes)"
        )
    if workspace.tree.at is not None:
        lines.append(f"at: commit {workspace.tree.at} (read-only)")
    if me.paused:
        lines.append("paused: your writes are refused until the owner resumes you")
    if me.quota != Quota():
        lines.append(f"quota: {quota_text(me.quota, await workspace.agents.usage(me.name))}")
    if workspace.message:
        lines.append(f"message: {printable(workspace.message)}")
    private = await workspace.private_paths()
    mine = await workspace.conflicts.own()
    sections = {
        "view (the last match wins)": [rule_text(*rule) for rule in me.rules] or ["no rules"],
        "sources": await _sources(workspace),
        "proposed (not in the live tree until a person approves)": await _proposed(workspace),
        "decided": await _decided(workspace),
        "removed branches with unmerged work of yours": [
            f"{branch.reference}: write undrop {branch.reference} to .vfs/ctl"
            for branch in await workspace.branches.removed(own=True, limit=_REMOVED_SHOWN)
        ],
        "refused (reasons in .vfs/errors)": [display_path(path) for path, rejected in private if rejected],
        "in conflict": [f"{conflict_sentence(c)}; see .vfs/conflicts/{c.id}" for c in mine],
        "merged": [conflict_sentence(c) for c in await workspace.conflicts.own_merges()],
        "scratch (never saved)": [display_path(path) for path, rejected in private if not rejected],
    }
    for title, items in sections.items():
        if items:
            lines += [f"{title}:", *(f"  {item}" for item in items)]
    return "".join(f"{line}\n" for line in lines).encode()


async def _sources(workspace: Workspace) -> list[str]:
    lines = []
    for source in await SourceAdmin(workspace).all():
        settings = settings_of(source)
        what = (
            "a query's result" if settings.is_file else "a bucket" if settings.kind == "bucket" else _TABLES
        )
        access = "writable" if settings.writable else "read-only"
        lines.append(
            f"{display_path(source.path)} ({access}): {what}"
            + (f"; not refreshed: {printable(source.problem)}" if source.problem else "")
        )
    return lines


def _line(what: str, state: str, review: Review) -> str:
    return f"{what}: {state}; see .vfs/requests/{review.request.id}"


async def _proposed(workspace: Workspace) -> list[str]:
    lines = []
    async for review in workspace.requests.all(agent=workspace.agent, pending=True):
        conflicting = {conflict.path for conflict in review.conflicts}
        # If none of its paths can be told to be the one, the whole request is in conflict.
        state = review.request.state if conflicting & set(review.paths) else review.state
        lines += [
            _line(display_path(path), "in conflict" if path in conflicting else state, review)
            for path in review.paths
        ]
    return lines


async def _decided(workspace: Workspace) -> list[str]:
    lines: list[str] = []
    async with aclosing(workspace.requests.all(agent=workspace.agent)) as reviews:
        while len(lines) < _DECIDED_SHOWN and (review := await anext(reviews, None)):
            decided = {outcome: review.paths_of(outcome) for outcome in ("merged", "rejected", "withdrawn")}
            lines += [
                _line(paths_summary(paths), outcome, review) for outcome, paths in decided.items() if paths
            ]
    return lines
