"""mountctl request …"""

import errno
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, Literal

import click

from backends import CairnError
from vfs.cli.commands import branches
from vfs.cli.options import command_group, in_workspace, lines_option, opened, stacked, with_settings
from vfs.cli.output import print_content, print_json, print_list
from vfs.formats.paths import is_within, printable
from vfs.formats.quantities import local_time, plural
from vfs.host.messages import say
from vfs.host.mounts.path_arguments import locate
from vfs.host.settings import Settings

if TYPE_CHECKING:
    from vfs.history.change_requests import Review
    from vfs.workspace import Workspace

_STATES = ["open", "changes requested", "in conflict", "merged", "approved", "rejected", "withdrawn"]

_paths = click.option("--path", "paths", metavar="PATH", multiple=True, help="Only this part of one request.")
_deciding = stacked(
    click.argument("words", metavar="ID[@REVISION]...", nargs=-1, required=True),
    _paths,
    click.option("-m", "--message", "--comment", "--reason", "text", default="", help="Say why."),
)


class _State(click.Choice[str]):
    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        return super().convert(str(value).lower().replace("-", " ").replace("_", " "), param, ctx)


@command_group
def request() -> None:
    """Review what agents have proposed.

    An agent's writes under a propose rule gather in a request. A person who may write those paths decides.
    """


request.add_command(branches.submit)


@request.command("list")
@click.argument("path", required=False)
@click.option("--path", "path_option", metavar="PATH", hidden=True)
@click.option("--agent", metavar="AGENT", help="Only this agent's.")
@click.option("--older-than", "--until", metavar="AGE", help="Only those made before this age or time.")
@click.option("--newer-than", "--since", metavar="AGE", help="Only those made after this age or time.")
@click.option("--mergeable/--conflicting", default=None, help="Only those that would land now, or would not.")
@click.option("--state", type=_State(_STATES), help="Only those in this state.")
@click.option("--all", "every", is_flag=True, help="Include those that have been decided.")
@with_settings
async def list_(
    settings: Settings,
    path: str | None,
    path_option: str | None,
    agent: str | None,
    older_than: str | None,
    newer_than: str | None,
    mergeable: bool | None,
    state: str | None,
    every: bool,
) -> None:
    """List the requests that wait, oldest first."""
    from vfs.client import shapes
    from vfs.control.branches import paths_summary
    from vfs.history.when import time_at

    settings, where = locate(settings, path or path_option)
    for given in filter(None, (older_than, newer_than)):
        if time_at(given) is None:
            raise CairnError(
                errno.EINVAL, f"{given[:80]!r} is no age or time. Write one like 2h or 2026-03-01."
            )
    before, after = (time_at(given) if given else None for given in (older_than, newer_than))

    def is_wanted(review: "Review") -> bool:
        made = review.request.created
        return (
            (not where or any(is_within(own, where) for own in review.paths))
            and (before is None or made <= before)
            and (after is None or made > after)
            and (mergeable is None or (review.is_pending and mergeable != bool(review.conflicts)))
            and state in (None, review.state)
        )

    async with opened(settings, patient=True) as workspace:
        reviews = workspace.requests.all(agent=agent, pending=None if every or state else True)
        found = [review async for review in reviews if is_wanted(review)][::-1]
    values = (shapes.Request.of(review).as_json() for review in found)
    rows = [
        [
            r.reference,
            r.request.agent,
            r.state,
            local_time(r.request.created),
            f"(asks {r.request.approver})" if r.request.approver else paths_summary(r.paths),
            printable(r.request.message or ""),
        ]
        for r in found
    ]
    header = ["request", "agent", "state", "made", "paths", "message"]
    print_list(
        settings, values, header, rows, f"There are no such requests{'' if every or state else ' waiting'}."
    )


@request.command()
@click.argument("reference", metavar="ID")
@lines_option
@with_settings
async def show(settings: Settings, reference: str, lines: bool) -> None:
    """Show a request's author, message, comments and diff."""
    from vfs.client import shapes
    from vfs.control.branches import request_text

    async with opened(settings, patient=True) as workspace:
        review = await workspace.requests.get(reference)
        if settings.json:
            whole = await shapes.RequestInFull.with_diffs(workspace.diffs, review, by_fields=not lines)
            print_json(whole.as_json())
        else:
            print_content(await request_text(workspace, review, by_fields=not lines), always_escaped=True)
            is_whole = not any(change.hidden and not change.outcome for change in review.request.changes)
            if (
                review.is_pending
                and is_whole
                and not review.conflicts
                and review.may_be_decided_by(workspace.agent)
            ):
                say(f"\nTo approve exactly this: mountctl request approve {review.reference}")
        await workspace.requests.note_shown(review)


@request.command()
@click.argument("reference", metavar="ID")
@click.argument("words", metavar="TEXT", nargs=-1)
@click.option("-m", "--message", "text", default="", hidden=True)
@click.option(
    "--request-changes", is_flag=True, help="Send it back to its agent, whose next write reopens it."
)
@with_settings
def comment(
    settings: Settings, reference: str, words: tuple[str, ...], text: str, request_changes: bool
) -> None:
    """Add a comment, which its agent reads in .vfs/requests."""
    text = " ".join([*words, text])
    in_workspace(settings, lambda w: w.requests.comment(reference, text, request_changes=request_changes))


def _located(settings: Settings, paths: Sequence[str]) -> tuple[Settings, list[bytes]]:
    """A request is about the live tree, of the workspace that the first path is in."""
    located = [locate(settings, path) for path in paths]
    return located[0][0]._replace(branch=None) if located else settings, [path for _, path in located]


async def _decide(
    settings: Settings,
    decide: "Callable[[Workspace, str, list[bytes], str], Awaitable[str]]",
    words: tuple[str, ...],
    paths: tuple[str, ...],
    text: str,
) -> None:
    """Each request is decided by itself, so one that fails does not hold up the rest."""
    from vfs.client import shapes

    references = [word for word in words if "/" not in word]
    settings, chosen = _located(settings, [*paths, *(word for word in words if "/" in word)])
    if not references or (chosen and len(references) > 1):
        raise click.UsageError("Give some requests, or one request and some of its paths.")
    failures: list[CairnError] = []
    results = []
    async with opened(settings, patient=True) as workspace:
        for reference in references:
            try:
                say(await decide(workspace, reference, chosen, text))
                results.append(await workspace.requests.get(reference.partition("@")[0]))
            except CairnError as error:
                workspace.note_refusal(error)
                failures.append(error)
        if settings.json:
            print_json([shapes.Request.of(review).as_json() for review in results])
        if failures:
            worst = next((error for error in failures if error.errno != errno.ESTALE), failures[0])
            raise CairnError(worst.errno, "\n".join(error.message for error in failures))


async def _approve(workspace: "Workspace", reference: str, paths: list[bytes], text: str) -> str:
    outcome = await workspace.requests.approve(reference, paths, text)
    for change in outcome.changes:
        say(str(change.effect))
    if outcome.commit is None:
        return f"Approved {reference}."
    return f"Approved {reference}: {plural(len(outcome.changes), 'change')}, as commit {outcome.commit}."


async def _close(
    how: Literal["rejected", "withdrawn"],
    workspace: "Workspace",
    reference: str,
    paths: list[bytes],
    text: str,
) -> str:
    from vfs.control.branches import restore_command

    await workspace.requests.close(reference, how, paths, text)
    review = await workspace.requests.get(reference.partition("@")[0])
    done = f"{'Rejected' if how == 'rejected' else 'Withdrew'} {'that part of ' * bool(paths)}{reference}."
    command = restore_command(workspace, review.request.id)
    return f"{done} It is kept. To get it as a branch, run: {command}" if review.turned_down else done


@request.command()
@_deciding
@with_settings
async def approve(settings: Settings, **given: Any) -> None:
    """Land requests, each as one commit.

    Without @REVISION it means the revision that you were last shown, if any. One that has been written to
    since is refused, with exit status 75.
    """
    await _decide(settings, _approve, **given)


@request.command()
@_deciding
@with_settings
async def reject(settings: Settings, **given: Any) -> None:
    """Turn requests down. Their agents see the live files again."""
    await _decide(settings, partial(_close, "rejected"), **given)


@request.command()
@_deciding
@with_settings
async def withdraw(settings: Settings, **given: Any) -> None:
    """Take back your own requests."""
    await _decide(settings, partial(_close, "withdrawn"), **given)


@request.command()
@click.argument("reference", metavar="ID")
@_paths
@with_settings
async def restore(settings: Settings, reference: str, paths: tuple[str, ...]) -> None:
    """Get what was rejected or withdrawn, as a branch of your own."""
    settings, chosen = _located(settings, paths)
    async with opened(settings, patient=True) as workspace:
        branches.print_restored(settings, workspace, await workspace.requests.restore(reference, chosen))
