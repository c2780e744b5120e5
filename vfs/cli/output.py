"""Printing: results go to standard output, and everything else to standard error."""

import json
import re
import sys
import time
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING

import click

from vfs.host.messages import plural, say, size_text

if TYPE_CHECKING:
    from vfs.history.plans import Comparison, Outcome
    from vfs.workspace import Workspace

# What a terminal would obey, and so could use to show something other than what is there.
_CONTROL = re.compile(
    rb"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f]|\r(?!\n)|\xc2[\x80-\x9f]|\xe2\x80[\xaa-\xae]|\xe2\x81[\xa6-\xa9]"
)
_REPORT_EVERY = 2.0
_WIDEST_PADDED = 60


def print_json(value: object) -> None:
    click.echo(json.dumps(value, indent=2, default=str))


def print_table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    lines = [[title.upper() for title in header], *rows]
    widths = [min(_WIDEST_PADDED, max(len(line[n]) for line in lines)) for n in range(len(header))]
    click.echo("\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines))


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
    reported = -_REPORT_EVERY

    def report(count: int, size: int, counts: int, sizes: int) -> None:
        nonlocal reported
        if time.monotonic() - reported >= _REPORT_EVERY:
            reported = time.monotonic()
            say(f"{counted(count, counts, ',')} {size_text(size)} of {size_text(sizes)}")

    yield report


def say_now_and_then() -> Callable[[str], None]:
    """For work whose size is not known. It says nothing of work that is soon done."""
    said = time.monotonic()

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


async def print_outcome(
    workspace: "Workspace", applying: Awaitable["Outcome"], done: str, *, json: bool, dry_run: bool
) -> "Outcome":
    from vfs.client.shapes import Landed
    from vfs.core.commit.log import undone_text
    from vfs.history.plans import Outcome, PlanConflictsError

    try:
        outcome = await applying
    except PlanConflictsError as error:
        if json:
            print_json(Landed.of(Outcome([], error.conflicts)).as_json("request", "undone_by"))
        raise
    if json:
        diffs = {"changes": await _diffs_json(workspace, outcome.changes, by_fields=True)} if dry_run else {}
        print_json(Landed.of(outcome).as_json("request", "undone_by") | diffs)
        return outcome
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
    return outcome


def exit_if_in_conflict(outcome: "Outcome", *, skipping: bool) -> None:
    """A dry run ends as the real one would."""
    if outcome.conflicts and not skipping:
        sys.exit(75)
