"""Printing: results go to standard output, and everything else to standard error."""

import json
import re
import sys
import time
from collections.abc import Awaitable, Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime
from typing import TYPE_CHECKING, Any

import click

from vfs.formats.paths import path_text
from vfs.formats.quantities import plural, size_text
from vfs.host.messages import say
from vfs.host.settings import Settings

if TYPE_CHECKING:
    from vfs.history.plans.commit_plan import Outcome
    from vfs.history.plans.comparisons import Comparison
    from vfs.workspace import Workspace

EXIT_RETRY = 75

# What a terminal would obey, and so could use to show something other than what is there.
_CONTROL = re.compile(
    rb"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f]|\r(?!\n)|\xc2[\x80-\x9f]|\xe2\x80[\xaa-\xae]|\xe2\x81[\xa6-\xa9]"
)
_REPORT_EVERY = 2.0
_WIDEST_PADDED = 60


def _plain(value: object) -> str:
    """A time is local, and bytes are a path."""
    if isinstance(value, datetime):
        return value.astimezone().isoformat()
    return path_text(value) if isinstance(value, bytes) else str(value)


def print_json(value: object, *, indent: int | None = 2, default: Callable[[object], str] = _plain) -> None:
    click.echo(json.dumps(value, indent=indent, default=default))


def fields_of(source: object, *names: str) -> dict[str, object]:
    return {name: getattr(source, name) for name in names}


def print_table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    lines = [[title.upper() for title in header], *rows]
    widths = [min(_WIDEST_PADDED, max(len(line[n]) for line in lines)) for n in range(len(header))]
    click.echo("\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines))


def say_or_json(settings: Settings, value: object, sentence: str) -> None:
    print_json(value) if settings.json else say(sentence)


def print_or_json(settings: Settings, value: object, text: str) -> None:
    print_json(value) if settings.json else click.echo(text)


def print_list(
    settings: Settings,
    values: Iterable[object],
    header: Sequence[str],
    rows: Iterable[Sequence[str]],
    if_none: str,
    *,
    bare_header: bool = True,
) -> None:
    """As JSON or as a table. With `bare_header`, a script gets the header even if there are no rows."""
    if settings.json:
        print_json([*values])
        return
    if (rows := [*rows]) or (bare_header and not sys.stdout.isatty()):
        print_table(header, rows)
    if not rows:
        say(if_none)


@contextmanager
def progress(doing: str, noun: str = "file") -> Iterator[Callable[[int, int, int, int], None]]:
    """A bar on a terminal, and otherwise a line every two seconds. With a count of 0, it gives only sizes."""

    def counted(count: int, counts: int, after: str = "") -> str:
        return f"{doing} {count:,} of {plural(counts, noun)}{after}" if counts else doing

    if sys.stderr.isatty():
        from rich.console import Console
        from rich.progress import Progress

        with Progress(console=Console(stderr=True), transient=True) as bar:
            task = bar.add_task(doing, total=None)
            yield lambda count, size, counts, sizes: bar.update(
                task, description=counted(count, counts), completed=size, total=sizes
            )
        return
    report = say_now_and_then(at_once=True)
    yield lambda count, size, counts, sizes: report(
        f"{counted(count, counts, ',')} {size_text(size)} of {size_text(sizes)}"
    )


def say_now_and_then(*, at_once: bool = False) -> Callable[[str], None]:
    """For work whose size is not known. Unless it starts `at_once`, it says nothing of work soon done."""
    said = -_REPORT_EVERY if at_once else time.monotonic()

    def report(text: str) -> None:
        nonlocal said
        if time.monotonic() - said >= _REPORT_EVERY:
            said = time.monotonic()
            say(text)

    return report


def print_content(text: bytes, *, always_escaped: bool = False) -> None:
    if always_escaped or sys.stdout.isatty():
        text = _CONTROL.sub(lambda match: match[0].decode().encode("unicode_escape"), text)
    click.echo(text, nl=False)


async def _diffs_json(
    workspace: "Workspace", changes: Sequence["Comparison"], by_fields: bool
) -> list[object]:
    from vfs.client.shapes import Diff

    return [
        diff.as_json("outcome") for diff in await Diff.of_all(workspace.diffs, changes, by_fields=by_fields)
    ]


async def print_changes(
    workspace: "Workspace",
    changes: Sequence["Comparison"],
    *,
    json: bool,
    stat: bool = False,
    by_fields: bool = True,
) -> None:
    if json:
        print_json(await _diffs_json(workspace, changes, by_fields=by_fields))
        return
    for change in changes:
        diff = await workspace.diffs.of(change, by_fields=by_fields, counts_only=stat)
        print_content(
            f"{change.effect}  {diff.counts}".rstrip().encode() + b"\n" if stat else diff.as_bytes()
        )


async def say_if_proposed(workspace: "Workspace") -> None:
    if request := await workspace.requests.gathering():
        say(f"Some or all of it is only proposed, and waits for a person in request {request}.")


async def carry_out(
    settings: Settings, plan: Callable[..., Awaitable["Outcome"]], done: str, message: str, **how: Any
) -> None:
    """Runs an undo, a restore or a merge, and reports it. `plan` takes the workspace and `how`."""
    from vfs.client.shapes import Landed
    from vfs.history.plans.commit_plan import Outcome, PlanConflictsError
    from vfs.host.connect import opened

    async with opened(settings, patient=True) as workspace:
        workspace.set_message(message)
        try:
            outcome = await plan(workspace, **how)
        except PlanConflictsError as error:
            if settings.json:
                print_json(Landed.of(Outcome([], error.conflicts)).as_json("request", "undone_by"))
            raise
        if settings.json:
            diffs = {"changes": await _diffs_json(workspace, outcome.changes, True)} if how["dry_run"] else {}
            print_json(Landed.of(outcome).as_json("request", "undone_by") | diffs)
        else:
            await _print_outcome(workspace, outcome, done, dry_run=how["dry_run"])
    # A dry run ends as the real one would.
    if outcome.conflicts and not how.get("skip_conflicts"):
        sys.exit(EXIT_RETRY)


async def _print_outcome(workspace: "Workspace", outcome: "Outcome", done: str, *, dry_run: bool) -> None:
    from vfs.history.log import undone_text

    if dry_run:
        await print_changes(workspace, outcome.changes, json=False)
    else:
        for change in outcome.changes:
            click.echo(str(change.effect))
    for conflict in outcome.conflicts:
        click.echo(f"{'conflict' if dry_run else 'skipped'} {conflict}")
    count = plural(len(outcome.changes), "change")
    if not outcome.changes:
        undone = undone_text(outcome.undone_by)
        say(f"There is nothing to change{undone and f': it was {undone}'}.")
    elif dry_run:
        say(f"That would be {count}. Nothing has been changed.")
    else:
        say(f"{done}: {count}, as commit {outcome.commit}.")
        await say_if_proposed(workspace)
