"""The tools. Each docstring and annotation is what a model is told."""

import base64 as b64
import errno
import json
from collections.abc import Awaitable, Callable
from typing import Annotated, Literal, NamedTuple

from msgspec import Meta

from backends import CairnError
from backends.decoding import escaped
from vfs.client import Client
from vfs.client.base import Message, Number, When, WorkspacePath, path_in
from vfs.client.files import EncodingName, named_in
from vfs.client.review import Duration
from vfs.client.search import GrepFlags
from vfs.client.shapes import Changed, Diff, Entry, Line, Run
from vfs.control.branches import request_text
from vfs.core.fs.text_files import about
from vfs.formats.diff import lines_as_text
from vfs.formats.paths import printable
from vfs.formats.quantities import local_time
from vfs.history.log import undone_text
from vfs.server.mcp.answers import MAX_ANSWER_LENGTH, Image, Place, image_in, lines_of, page

Count = Annotated[int, Meta(ge=1, le=500, description="How many to give at most.")]
Offset = Annotated[int, Meta(ge=0, le=100_000, description="How many to skip.")]

_BASE64_BYTES = MAX_ANSWER_LENGTH * 3 // 4
_GREP_WIDTH = 500
_STALE = {
    "merged": " Another agent had saved it since you read it, and both edits were merged. Read it again.",
    "conflict": " It overwrote a change that you may not have seen, which a conflict keeps. Read it again.",
    "overwritten": " It replaced a save that another agent had made since you read it.",
}


def _said(done: str, changed: Changed) -> str:
    if changed.request:
        state = f"only proposed, in request {changed.request}. You see it; others will once a person approves"
    else:
        state = f"commit {changed.commit}" if changed.commit else "done"
    note = f" {changed.loaded}" if changed.loaded else _STALE.get(changed.stale or "", "")
    return f"{done} {printable(changed.path)} ({state}).{note}"


def _need(value: object, name: str, action: str) -> None:
    if value is None or value == "":
        raise CairnError(errno.EINVAL, f"{action} needs `{name}`. Give it.")


def _entry_line(entry: Entry) -> str:
    size = f"  {entry.size:,} bytes" if entry.id or entry.size else ""
    after = {"folder": "/", "link": f" -> {entry.target}"}.get(entry.kind, size)
    return printable(entry.name + after)


async def list_(
    client: Client,
    path: WorkspacePath = "/",
    limit: Annotated[int, Meta(ge=1, le=150)] = 100,
    after: Annotated[str, Meta(description="From the end of the previous page.")] | None = None,
) -> str:
    """List a folder. Folders end in /. What your view hides is absent."""
    found = await client.listing(path, after=after, limit=limit)
    more = [f'[More with after="{found.next}".]'] * bool(found.next)
    return "\n".join([*map(_entry_line, found.entries), *more]) or "The folder is empty."


async def read(
    client: Client,
    path: WorkspacePath,
    line: Annotated[int, Meta(ge=1, description="The first line to give.")] = 1,
    limit: Annotated[int, Meta(ge=1, description="How many lines at most.")] = 2000,
    at: When | None = None,
    base64: Annotated[
        bool, Meta(description="Give bytes from `byte` on, for a file that is not text.")
    ] = False,
    byte: Annotated[int, Meta(ge=0, lt=1 << 40)] = 0,
    column: Annotated[int, Meta(ge=1, description="Where to start in a long first line.")] = 1,
    encoding: EncodingName | None = None,
) -> str | Image:
    """Read a file, a range of its lines, or an image. `at` reads it as it was. /.vfs/status has your view and
    what became of your writes, and /.vfs/links/PATH a file's links."""
    first = Place(line, column)
    if first != Place() if base64 else byte:
        raise CairnError(
            errno.EINVAL, "Text starts at a `line`, and base64 at a `byte`. Give the one that fits."
        )
    async with client.reading(path, at=at) as reading:
        if base64:
            data = await reading.part(byte, byte + _BASE64_BYTES + 1)
            more = f"\n[More with byte={byte + _BASE64_BYTES}.]" * (len(data) > _BASE64_BYTES)
            return b64.b64encode(data[:_BASE64_BYTES]).decode() + more
        if image := await image_in(reading):
            reading.note_seen()
            return image
        with about(path_in(path)):
            text, following = await lines_of(
                reading, first, limit, client.workspace.encoding, named_in(encoding)
            )
        if first == Place() and not following:
            reading.note_seen()
    if following and following.column > 1:
        return f"{text}\n[This line goes on. More with line={following.line}, column={following.column}.]"
    return f"{text}\n[More with line={following.line}.]" if following else text


async def write(
    client: Client,
    path: WorkspacePath,
    content: str,
    mode: Annotated[
        Literal["replace", "append", "new"], Meta(description="`new` refuses if the file is there.")
    ] = "replace",
    base64: Annotated[bool, Meta(description="The content is bytes in base64.")] = False,
    message: Message = "",
    encoding: EncodingName | None = None,
) -> str:
    """Save a whole file, or append to one, as a commit in your name. Folders are made as needed. If another
    agent has saved the file since you read it, both edits are merged. Appends from many agents all land. The
    file keeps its encoding and line ends."""
    try:
        data = b64.b64decode("".join(content.split()), validate=True) if base64 else content
    except ValueError:
        raise CairnError(errno.EINVAL, "The content is not base64. Encode it, or leave base64 out.") from None
    if mode == "append":
        return _said("Appended to", await client.append(path, data, message=message, encoding=encoding))
    return _said(
        "Saved", await client.write(path, data, if_new=mode == "new", message=message, encoding=encoding)
    )


async def edit(
    client: Client,
    path: WorkspacePath,
    old: Annotated[str, Meta(description="The exact text to replace, which must be in the file once.")],
    new: str,
    replace_all: bool = False,
    message: Message = "",
    encoding: EncodingName | None = None,
) -> str:
    """Replace exact text in a file as it is now, and keep the rest. Prefer this to `write` for a change."""
    done = await client.edit(path, old, new, replace_all=replace_all, message=message, encoding=encoding)
    return _said("Edited", done)


async def move(
    client: Client, path: WorkspacePath, to: WorkspacePath, replace: bool = False, message: Message = ""
) -> str:
    """Give a file or folder a new path. Its history goes with it."""
    return _said("Moved to", await client.move(path, to, replace=replace, message=message))


async def remove(client: Client, path: WorkspacePath, recursive: bool = False, message: Message = "") -> str:
    """Remove a file or an empty folder; with `recursive`, all that is in it. `history` can restore it."""
    return _said("Removed", await client.remove(path, recursive=recursive, message=message))


async def search(
    client: Client,
    query: Annotated[str, Meta(description="Words or a question.")],
    path: WorkspacePath = "/",
    limit: Annotated[int, Meta(ge=1, le=50)] = 8,
    offset: Annotated[int, Meta(ge=0, le=400)] = 0,
) -> str:
    """Find passages by their words and meaning, best first, each under its path and line."""
    found = await client.search(query, path, limit=offset + limit + 1)
    hits = [f"{printable(hit.path)}:{hit.line}\n{hit.text.strip()}\n" for hit in found.hits[offset:]]
    return "\n".join(
        [page(hits, offset, limit, "Nothing was found."), *(f"[{note}]" for note in found.notes)]
    )


async def grep(
    client: Client,
    pattern: Annotated[
        str, Meta(description="An extended regular expression, unless `flags` says otherwise.")
    ],
    path: WorkspacePath = "/",
    flags: GrepFlags = "",
    limit: Count = 100,
    offset: Offset = 0,
) -> str:
    """Find lines by a pattern, as path:line: text. It covers stored files, and not tables or buckets."""
    flags += "E" * set(flags).isdisjoint("EFP")
    found = await client.grep(pattern, path, flags=flags, limit=limit + 1, offset=offset, width=_GREP_WIDTH)
    return page([*map(_grep_line, found)], offset, limit, "No line matches.")


def _grep_line(found: Line) -> str:
    start = f" [from column={found.column}]" if found.column > 1 else ""
    return f"{printable(found.path)}:{found.line}: {found.text}{start}"


def _lines_in(text: str) -> list[str]:
    """`splitlines` would also end one at a form feed or U+2028."""
    return text.replace("\r\n", "\n").removesuffix("\n").split("\n") if text else []


def _diff_lines(diff: Diff) -> list[str]:
    fields = [f"{change.field}: {change.old} -> {change.new}" for change in diff.fields]
    return [f"{diff.kind} {printable(diff.path)}", *diff.notes, *fields, *_lines_in(diff.diff)]


async def history(
    client: Client,
    path: WorkspacePath = "/",
    action: Literal["log", "diff", "restore", "undo"] = "log",
    commit: Annotated[int, Meta(ge=0, lt=1 << 62, description="For diff, restore and undo.")] | None = None,
    agent: Annotated[str, Meta(description="Only this agent's saves.")] | None = None,
    limit: Count = 30,
    offset: Offset = 0,
) -> str:
    """`log` lists who saved what under a path, newest first. `diff` shows what one commit changed. `restore`
    makes the path what it was at a commit. `undo` reverses one commit, and keeps later work."""
    if action == "log":
        saves = (await client.log(path, agent=agent, limit=offset + limit + 1))[offset:]
        lines = [
            printable(f"{s.commit}  {local_time(s.time)}  {s.agent}  {s.message}  ({', '.join(s.paths[:3])})")
            + f"  {undone_text(s.undone_by, s.partly_undone)}".rstrip()
            for s in saves
        ]
        return page(lines, offset, limit, "Nothing has been saved there.")
    _need(commit, "commit", action)
    if action == "diff":
        lines = [line for diff in await client.diff(path, commit=commit) for line in _diff_lines(diff)]
        return page(lines[offset:], offset, 1000, "That commit changed nothing there.")
    landed = await (
        client.restore(path, str(commit)) if action == "restore" else client.undo(commit=commit, path=path)
    )
    if landed.commit is None:
        undone = undone_text(landed.undone_by)
        return f"There is nothing to change{undone and f': it was {undone}'}."
    return _said(f"Made {len(landed.changes):,} changes under", Changed(path, landed.commit, landed.request))


async def lock(
    client: Client,
    path: WorkspacePath | None = None,
    action: Literal["lock", "unlock", "list"] = "lock",
    duration: Duration = "10m",
) -> str:
    """Keep every other agent's writes off a file or folder for a while, or end that. Lock again to extend.
    With no path, list who holds what."""
    if action == "unlock":
        _need(path, "path", action)
    if action == "list" or path is None:
        locks = [
            f"{printable(one.path)}  {one.agent}  {one.kind}"
            + "  waiting" * one.waiting
            + (f"  until {local_time(one.until)}" if one.until else "")
            for one in await client.locks()
        ]
        return "\n".join(locks) or "Nothing is locked."
    if action == "unlock":
        await client.unlock(path)
        return "Unlocked."
    held = await client.lock(path, duration=duration)
    return f"Locked {printable(held.path)} until {local_time(held.until)}."


async def requests(
    client: Client,
    action: Literal["list", "show", "submit", "comment", "withdraw", "approve", "reject"] = "list",
    id: Number | None = None,  # noqa: A002
    text: Annotated[str, Meta(description="A comment, or for submit what the request is about.")] = "",
    offset: Offset = 0,
) -> str:
    """Change requests. Where your view says `propose`, your writes gather in one and wait for a person.
    `submit` closes the gathering, and `show` has the diff, comments and decision. Only a person decides."""
    if action == "list":
        found = (await client.requests(pending=None, limit=offset + 31))[offset:]
        lines = [
            printable(f"{r.id}  {r.state}  {r.agent}  {r.message or ''}  ")
            + (f"(asks {r.approver})" if r.approver else printable(f"({', '.join(r.paths[:3])})"))
            for r in found
        ]
        return page(lines, offset, 30, "There are no requests.")
    if action == "submit":
        return f"Submitted request {(await client.submit(text)).id}."
    _need(id, "id", action)
    number = id or 0
    if action == "show":
        review = await client.workspace.requests.get(str(number))
        shown = await request_text(client.workspace, review)
        lines = _lines_in(escaped(lines_as_text(shown, client.workspace.encoding)))
        await client.workspace.requests.note_shown(review)
        return page(lines[offset:], offset, 1000, "There is no more.")
    if action == "approve":
        await client.approve(number, text=text)
        return f"Approved request {number}."
    if action == "comment":
        return f"Commented on request {(await client.comment(number, text)).id}."
    done = await (client.withdraw(number) if action == "withdraw" else client.reject(number, text=text))
    return f"Request {number} is {done.state}."


async def playbooks(client: Client, query: str = "", limit: Count = 50, offset: Offset = 0) -> str:
    """List this team's skills, policies and prompts, or those that fit some words. Start here. A policy may
    require that you `read` some of them before you write."""
    found = (await client.playbooks(query, limit=offset + limit + 1))[offset:]
    lines = [printable(f"{one.kind}  {one.path}  {one.name}: {one.description[:300]}") for one in found]
    return page(lines, offset, limit, "There are no playbooks in your view.")


async def query(
    client: Client,
    table: Annotated[
        str, Meta(description="A table's or a base's folder, like /db/invoice or /memory/people.")
    ],
    filters: Annotated[
        str, Meta(description="PostgREST's grammar, like total=gt.10&select=id,total&order=total.desc")
    ] = "",
    limit: Count = 50,
    offset: Annotated[int, Meta(ge=0, lt=1 << 40)] = 0,
) -> str:
    """Query a database table or a base of records, and get one JSON object a line. To change a row, `edit`
    TABLE/KEY.json; to insert one, `write` TABLE/new.json. To load many, append CSV to TABLE.csv, or to
    TABLE.csv?dry-run to try it."""
    files, parts = client.workspace.files, [part for part in filters.removeprefix("?").split("&") if part]
    given = {
        key: value for key, _, value in (part.partition("=") for part in parts) if key in ("limit", "offset")
    }
    if not all(value.isascii() and value.isdecimal() and len(value) < 13 for value in given.values()):
        raise CairnError(errno.EINVAL, "limit and offset are numbers. Give them as arguments.")
    limit, offset = min(int(given.get("limit", limit)), 500), offset or int(given.get("offset", 0))
    options = [part for part in parts if part.partition("=")[0] not in given]
    options += [f"limit={limit + 1}", f"offset={offset}"]
    whole = await files.find(path_in(table).removesuffix(b".csv").removesuffix(b".jsonl") + b".jsonl")
    if whole is None or whole.is_stored:
        raise CairnError(
            errno.ENOENT, f"{printable(table)} is no table or base. /.vfs/status lists your sources."
        )
    async with files.reading(await files.with_options(whole, "&".join(options).encode())) as reading:
        rows = (await reading.part(0, 8 * MAX_ANSWER_LENGTH)).decode(errors="replace").split("\n")
    return page([row for row in rows if row], offset, limit, "No row matches.")


def _run_text(run: Run) -> str:
    lines = [f"Run {run.id} of {run.workflow}: {run.state}" + f" ({run.reason})" * bool(run.reason)]
    return "\n".join(
        lines + [f"{s.name}: {s.state}  {(s.error or s.output)[:2000]}".rstrip() for s in run.steps]
    )


async def workflow(
    client: Client,
    action: Literal["list", "start", "show"] = "list",
    name: str = "",
    file: WorkspacePath | None = None,
    inputs: dict[str, str] | None = None,
    run: Number | None = None,
) -> str:
    """`list` the workflows, `start` one by its name with an optional file and inputs, or `show` a run."""
    if action == "list":
        found = [one for one in await client.workflows() if one.kind == "workflow"]
        lines = [
            printable(f"{w.name}  on {', '.join(w.on) or 'nothing'}  {w.problem or w.description}")
            for w in found
        ]
        return "\n".join(lines) or "There are no workflows in your view."
    if action == "start":
        _need(name, "name", action)
        return _run_text(await client.start(name, file=file, inputs=inputs))
    _need(run, "run", action)
    return _run_text(await client.run(run or 0))


async def agents(
    client: Client,
    action: Literal["list", "add", "set", "grant", "pause", "resume", "remove"] = "list",
    name: str = "",
    rules: Annotated[
        list[str],
        Meta(description="ACCESS:GLOB, with hide, read, append, propose or write. The last match wins."),
    ]
    | None = None,
    person: Annotated[bool, Meta(description="For add: whether it may review requests.")] = False,
) -> str:
    """List agents and views; add one; `set` (replace) or `grant` (add to) its rules; pause or remove it."""
    if action == "add":
        await client.add_agent(name, rules or (), person=person)
    elif action in ("set", "grant"):
        _need(rules, "rules", action)
        await client.set_view(name, rules or (), keep=action == "grant")
    elif action == "remove":
        await client.remove_agent(name)
        return f"Removed {name}."
    elif action != "list":
        await client.pause(name, paused=action == "pause")
    return "\n".join(
        f"{one.name}{' (person)' * one.person}{' (paused)' * one.paused}: {json.dumps(one.rules)}"
        for one in await client.agents()
        if name in ("", one.name)
    )


class Tool(NamedTuple):
    """A tool's function, and what is known of its effects."""

    run: Callable[..., Awaitable[str | Image]]
    only_reads: bool = False
    is_owners: bool = False
    reaches_out: bool = False


TOOLS = {
    "list": Tool(list_, only_reads=True),
    "read": Tool(read, only_reads=True),
    "write": Tool(write),
    "edit": Tool(edit),
    "move": Tool(move),
    "remove": Tool(remove),
    "search": Tool(search, only_reads=True),
    "grep": Tool(grep, only_reads=True),
    "history": Tool(history),
    "lock": Tool(lock),
    "requests": Tool(requests),
    "playbooks": Tool(playbooks, only_reads=True),
    "query": Tool(query, only_reads=True),
    "workflow": Tool(workflow, reaches_out=True),
    "agents": Tool(agents, is_owners=True),
}
