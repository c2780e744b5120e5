"""The control folder's plain reports, and the wording that the command line shares with them."""

from contextlib import aclosing
from datetime import datetime
from functools import partial
from typing import Any

from vfs.control.query import Convert, count, moment, parse_query
from vfs.workspace import LAST_BYTE, Conflict, ListedLock, Save, Workspace, printable, rule_text, shown

SAVE_FIELDS: dict[str, Convert] = {"commit": count, "agent": str, "time": moment, "message": str, "path": str}

IN_MEMORY_ONLY = "Lost when this mount ends:"

_LOG_LENGTH = 50


def local_time(time: datetime) -> str:
    return f"{time.astimezone():%Y-%m-%d %H:%M:%S}"


def save_row(save: Save) -> dict[str, list[Any]]:
    data = save.as_json()
    return {"path": data["paths"], "time": [save.time]} | {
        key: [data[key]] for key in ("commit", "agent", "message")
    }


def save_cells(save: Save) -> list[str]:
    return [
        str(save.commit),
        local_time(save.time),
        save.agent,
        save.summary,
        printable(save.given_message or ""),
    ]


def lock_cells(lock: ListedLock) -> list[str]:
    what = f"{'exclusive' if lock.exclusive else 'shared'} {lock.kind}"
    if lock.kind == "range":
        what += f" {lock.first}-{'end' if lock.last == LAST_BYTE else lock.last}"
    state = "waiting" if lock.waiting else "held"
    when = f"until {local_time(lock.until)}" if lock.until else f"since {local_time(lock.since)}"
    where = f"pid {lock.pid} on {printable(lock.host)}" if lock.host else ""
    return [shown(lock.path), lock.agent, what, f"{state} {when}", where]


def conflict_sentence(conflict: Conflict) -> str:
    how = "was merged with" if conflict.outcome == "merged" else "replaced"
    return (
        f"{shown(conflict.path)}: {conflict.agent}'s save {how} {conflict.other_agent}'s at "
        f"{local_time(conflict.time)} ({printable(conflict.reason)})"
    )


def _lines(rows: list[list[str]]) -> bytes:
    return "".join("  ".join(row).rstrip() + "\n" for row in rows).encode()


async def status(workspace: Workspace) -> bytes:
    me = await workspace.agents.named(workspace.agent)
    role = " (owns the workspace)" if me.owner else " (a person)" if me.person else ""
    lines = [f"agent: {me.name}{role}", f"workspace: {workspace.name}", f"commit: {await workspace.head()}"]
    if workspace.message:
        lines.append(f"message: {printable(workspace.message)}")
    private = await workspace.private_paths()
    mine = [c for c in await workspace.conflicts.recent() if me.name in (c.agent, c.other_agent)]
    sections = {
        "view (the last match wins)": [rule_text(*rule) for rule in me.rules] or ["no rules"],
        "refused (reasons in .vfs/errors)": [shown(path) for path, rejected in private if rejected],
        "in conflict": [f"{conflict_sentence(c)}; see .vfs/conflicts/{c.id}" for c in mine],
        "merged": [conflict_sentence(c) for c in await workspace.conflicts.own_merges()],
        "scratch (never saved)": [shown(path) for path, rejected in private if not rejected],
    }
    for title, items in sections.items():
        if items:
            lines += [f"{title}:", *(f"  {item}" for item in items)]
    return "".join(f"{line}\n" for line in lines).encode()


async def errors(workspace: Workspace) -> bytes:
    """Newest last. It needs no database, so it can explain an outage."""
    rows = [[local_time(refusal.time), refusal.message] for refusal in workspace.refusals.recent]
    if names := workspace.refused_in_memory():
        rows.append([IN_MEMORY_ONLY, *map(shown, names)])
    return _lines(rows)


async def log(workspace: Workspace, options: bytes) -> bytes:
    query = parse_query(options, SAVE_FIELDS, ("limit", "offset"), sortable=True)
    skip = query.numbers.get("offset", 0)
    wanted = skip + query.numbers.get("limit", _LOG_LENGTH)
    # In any order but the log's own, the first saves can be anywhere in it.
    reads_all = query.order not in ([], [("commit", True)], [("time", True)])
    found: list[Save] = []
    async with aclosing(workspace.log()) as saves:
        while (reads_all or len(found) < wanted) and (save := await anext(saves, None)):
            if query.admits(save_row(save)):
                found.append(save)
    for field, descending in reversed(query.order):
        found.sort(key=partial(_sort_key, field), reverse=descending)
    return _lines([save_cells(save) for save in found[skip:wanted]])


def _sort_key(field: str, save: Save) -> list[Any]:
    return save_row(save)[field]


async def agents(workspace: Workspace) -> bytes:
    return _lines(
        [
            [
                here.agent,
                "person" if here.person else "agent",
                f"on {printable(here.host)} since {local_time(here.since)}",
            ]
            for here in await workspace.present()
        ]
    )


async def locks(workspace: Workspace) -> bytes:
    return _lines([lock_cells(lock) for lock in await workspace.locks()])
