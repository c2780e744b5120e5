"""The control folder's plain reports and their options, and the wording that the commands share with them."""

import errno
from collections.abc import Mapping, Sequence
from contextlib import aclosing
from typing import NamedTuple

from backends import CairnError
from backends.errors import shown
from backends.postgres.arguments import LAST_BYTE
from backends.postgres.replies import Conflict, ListedLock
from backends.tables.model import Column, Order, Query
from backends.tables.values import Number, Row
from vfs.formats.paths import display_path, path_text, printable
from vfs.formats.quantities import local_time
from vfs.formats.tables.evaluator import TIME, Evaluator, time_value
from vfs.formats.tables.query import count_in, options_in, query_of
from vfs.history.log import Save, undone_text
from vfs.workspace import Workspace

IN_MEMORY_ONLY = "Lost when this mount ends:"

_LOG_LENGTH = 50
_MAX_CONFLICTS = 10


def text_field(name: str) -> Column:
    return Column(name, "text", "text")


def number_field(name: str) -> Column:
    return Column(name, "numeric", "integer")


def time_field(name: str) -> Column:
    return Column(name, TIME, "timestamp")


SAVE_FIELDS = (
    *map(number_field, ("commit", "run")),
    time_field("time"),
    *map(text_field, ("agent", "message", "path")),
)


class Options(NamedTuple):
    counts: Mapping[str, int]
    # It has only filters and an order.
    query: Query
    evaluator: Evaluator


def report_options(
    text: bytes, fields: Sequence[Column], counts: Sequence[str], *, sortable: bool = False
) -> Options:
    """Reads what follows a `?` in a report's name: a table's query, and a few counts such as `depth=2`.

    A save has many paths, of which one must match.
    """
    given = options_in(text)
    rest = [(name, value) for name, value in given if name not in counts]
    known = [*counts, *["order"] * sortable, *(field.name for field in fields)]
    for name, _ in rest:
        if name not in known and not (fields and name.removeprefix("not.") in ("and", "or")):
            reason = f"{shown(name)} is not an option of this file. It takes: {', '.join(known)}."
            raise CairnError(errno.EINVAL, reason)
    query = query_of(rest, fields)
    found = {name: count_in(name, value or "") for name, value in given if name in counts}
    return Options(found, query, Evaluator(fields, query, {}, any_of=["path"]))


def mountctl_for(workspace: Workspace) -> str:
    """How a suggested command starts, so that it is about this workspace."""
    return "mountctl" if workspace.name == "main" else f"mountctl --workspace {workspace.name}"


def save_row(save: Save) -> Row:
    return {
        "commit": Number(str(save.commit)),
        "run": Number(str(save.run)),
        "time": time_value(save.time),
        "agent": save.agent,
        "message": save.given_message or save.summary,
        "path": [*map(path_text, save.paths)],
    }


def save_cells(save: Save) -> list[str]:
    undone = undone_text(save.undone_by, save.partly_undone)
    return [
        str(save.commit),
        local_time(save.time),
        save.agent,
        save.summary,
        " ".join(filter(None, [undone and f"({undone})", printable(save.given_message or "")])),
    ]


def save_heading(save: Save) -> str:
    landed = f", landed by {save.landed_by}" if save.landed_by else ""
    request = f" as request {save.request}" if save.request else ""
    message = f"    {printable(save.given_message)}\n" if save.given_message else ""
    undone = undone_text(save.undone_by, save.partly_undone)
    who = f"{save.agent} (run {save.run}){landed}{request}{undone and f', {undone}'}"
    return f"commit {save.commit}  {local_time(save.time)}  {who}\n{message}"


def lock_cells(lock: ListedLock) -> list[str]:
    what = f"{'exclusive' if lock.exclusive else 'shared'} {lock.kind}"
    if lock.kind == "range":
        what += f" {lock.first}-{'end' if lock.last == LAST_BYTE else lock.last}"
    state = "waiting" if lock.waiting else "held"
    when = f"until {local_time(lock.until)}" if lock.until else f"since {local_time(lock.since)}"
    where = f"pid {lock.pid} on {printable(lock.host)}" if lock.host else ""
    return [display_path(lock.path), lock.agent, what, f"{state} {when}", where]


def conflict_lines(conflicts: list[Conflict], one_at: str, all_at: str) -> list[str]:
    """A line for each of the first few. A conflict's number is added to `one_at` to say where it is shown."""
    lines = [f"Conflict: {conflict_sentence(c)}; see {one_at}{c.id}" for c in conflicts[:_MAX_CONFLICTS]]
    if rest := len(conflicts) - len(lines):
        lines.append(f"Conflict: {rest:,} more; see {all_at}")
    return lines


def conflict_sentence(conflict: Conflict) -> str:
    latest, earlier = conflict.overwritten[0], len(conflict.overwritten) - 1
    unmerged = "clashed with" if conflict.is_merged else "replaced"
    how = "was merged with" if conflict.outcome == "merged" else unmerged
    others = " and ".join(
        "its other run's" if name == conflict.agent else f"{name}'s" for name in latest.other_agents
    )
    more = f", after {earlier:,} other overwritten version{'s' * (earlier > 1)}" if earlier else ""
    return (
        f"{display_path(conflict.path)}: {conflict.agent}'s save {how} {others} at "
        f"{local_time(conflict.time)} ({printable(conflict.reason)}){more}"
    )


def overwritten_lines(conflict: Conflict) -> list[str]:
    return [
        f"version {one.version.version}, by {' and '.join(one.other_agents)}: overwritten by {one.agent} at "
        f"{local_time(one.time)} ({printable(one.reason)})"
        for one in conflict.overwritten
    ]


def table_lines(rows: list[list[str]]) -> bytes:
    return "".join("  ".join(row).rstrip() + "\n" for row in rows).encode()


async def errors(workspace: Workspace) -> bytes:
    """This mount's latest refusals, and the reason for each rejected file, newest last.

    It needs no database, so it can explain an outage.
    """
    await workspace.locate_rejected()
    entries = [(refusal.time, refusal.message) for refusal in workspace.recent_refusals]
    told, kept = {refusal.kept_for for refusal in workspace.recent_refusals}, workspace.rejected_files()
    entries += [(file.time, file.message) for file in kept if not (file.is_own and file.reason in told)]
    rows = [[local_time(time), message] for time, message in sorted(entries, key=lambda entry: entry[0])]
    if in_memory := [display_path(file.path) for file in kept if file.is_in_memory]:
        rows.append([IN_MEMORY_ONLY, *in_memory])
    return table_lines(rows)


async def log(workspace: Workspace, options: bytes) -> bytes:
    counts, query, evaluator = report_options(options, SAVE_FIELDS, ("limit", "offset"), sortable=True)
    skip = counts.get("offset", 0)
    wanted = skip + counts.get("limit", _LOG_LENGTH)
    # In any order but the log's own, the first saves can be anywhere in it.
    reads_all = query.order not in ((), (Order("commit", True),), (Order("time", True),))
    found: list[Row] = []
    async with aclosing(workspace.history.log()) as saves:
        while (reads_all or len(found) < wanted) and (save := await anext(saves, None)):
            if evaluator.admits(row := save_row(save)):
                found.append(row | {"line": table_lines([save_cells(save)]).decode()})
    return "".join(str(row["line"]) for row in evaluator.in_order(found)[skip:wanted]).encode()


async def agents(workspace: Workspace) -> bytes:
    return table_lines(
        [
            [
                here.agent,
                "person" if here.person else "agent",
                f"on {printable(here.host)} since {local_time(here.since)}",
            ]
            for here in await workspace.calls.present()
        ]
    )


async def locks(workspace: Workspace) -> bytes:
    return table_lines([lock_cells(lock) for lock in await workspace.calls.locks()])
