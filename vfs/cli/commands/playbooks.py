"""starter, playbooks and promote."""

import os
from typing import TYPE_CHECKING

import click

from vfs.cli.options import in_workspace, opened, with_settings
from vfs.cli.output import print_json
from vfs.formats.paths import display_path, printable
from vfs.formats.quantities import plural
from vfs.host.messages import say
from vfs.host.mounts.path_arguments import locate, searched_place
from vfs.host.settings import Settings

if TYPE_CHECKING:
    from vfs.memory.lessons import Promotion


def _mountctl(settings: Settings) -> str:
    """How a next step starts, so that it is about the same workspace."""
    return f"mountctl --workspace {settings.workspace}" if settings.workspace else "mountctl"


@click.command()
@with_settings
def starter(settings: Settings) -> None:
    """Make Agent HQ: shared memory, a standing policy and house rules.

    It adds the files that are missing, in one commit, and never changes one that is there.
    """
    from vfs.memory.starter import AGENT_VIEW, make_starter

    made, kept = in_workspace(settings, lambda workspace: make_starter(workspace.reader()))
    if settings.json:
        print_json({"made": made, "kept": kept})
        return
    if not made:
        click.echo("All of Agent HQ is already here. Nothing was changed.")
    elif kept:
        click.echo(f"Added what was missing from Agent HQ, and kept {plural(len(kept), 'file')} that it had:")
    else:
        click.echo("Made Agent HQ:")
    for path in made:
        click.echo(f"  {display_path(path)}")
    click.echo(
        "\nNext, give an agent a mount, and tell it to read AGENTS.md there:\n"
        f"  {_mountctl(settings)} agent add scout {' '.join(AGENT_VIEW)}\n"
        f"  {_mountctl(settings)} mount scout ~/scout"
    )


@click.command()
@click.argument("words", metavar="[QUERY]...", nargs=-1)
@click.option(
    "-n", "--limit", type=click.IntRange(1), help="How many. The default is 10 with a query, or all."
)
@click.option("--kind", type=click.Choice(["skill", "policy", "folder", "prompt"]), help="Only this kind.")
@click.option("--branch", metavar="NAME", help="Those of a branch, and not of the live tree.")
@with_settings
def playbooks(
    settings: Settings, words: tuple[str, ...], limit: int | None, kind: str | None, branch: str | None
) -> None:
    """List or search skills, policies and prompts.

    The catalog has each SKILL.md, POLICY.md and AGENTS.md, and each Markdown file's prompts: field.
    """
    from vfs.client import shapes
    from vfs.memory.playbook_search import LIMIT, find_playbooks

    settings, query = searched_place(settings, None, branch)[0], " ".join(words).strip()
    found, notes = in_workspace(
        settings, lambda workspace: find_playbooks(workspace.reader(), query, settings.home.downloads)
    )
    found = [one for one in found if kind in (None, one.kind)]
    listed = found[: limit or (LIMIT if query else None)]
    if settings.json:
        print_json([shapes.Playbook.of(one).as_json() for one in listed])
    elif listed:
        click.echo("\n".join(one.as_line() for one in listed))
    for note in notes:
        say(note)
    if len(listed) < len(found):
        say(f"There are {len(found) - len(listed):,} more. See them with -n.")
    elif not found and (query or kind):
        say(f"No playbook matches. See them all with {_mountctl(settings)} playbooks.")
    elif not found:
        say(f"There are no playbooks in your view. Make the first with {_mountctl(settings)} starter.")


@click.command()
@click.argument("lessons", metavar="[LESSON]...", nargs=-1)
@click.option(
    "--base", metavar="PATH", default="/memory/lessons", show_default=True, help="Where lessons are."
)
@with_settings
async def promote(settings: Settings, lessons: tuple[str, ...], base: str) -> None:
    """Turn adopted lessons into a request on their skill.

    Each rule is added under the skill's Lessons heading, and its lesson is marked as promoted, once a
    person approves. A LESSON is a file's name or path, and need not be adopted first.
    """
    from vfs.memory import lessons as promoting

    settings, folder = locate(settings, base)
    names = []
    for lesson in lessons:
        settings, name = locate(settings, lesson) if "/" in lesson else (settings, os.fsencode(lesson))
        names.append(name)
    if settings.branch:
        raise click.UsageError(
            "Lessons are promoted from the live tree. Give a path that is not in a branch."
        )
    async with opened(settings) as workspace:
        is_person = (await workspace.agents.named(workspace.agent)).person
        promotion = await promoting.promote(workspace, folder, names)
    request = promotion.request or max(promotion.waiting.values(), default=None)
    for note in promotion.notes:
        say(note)
    if settings.json:
        promoted = [
            {"path": lesson.path, "skill": skill, "rule": lesson.rule}
            for skill, its_lessons in promotion.promoted.items()
            for lesson in its_lessons
        ]
        waiting = [{"path": path, "id": held} for path, held in sorted(promotion.waiting.items())]
        print_json({"id": request, "lessons": promoted, "waiting": waiting})
    elif request:
        _print_promotion(promotion)
        review = f"{_mountctl(settings)} request"
        who = "Nothing changes until you approve it" if is_person else "A person must approve it"
        click.echo(f"{who}:\n  {review} show {request}\n  {review} approve {request}")
    if not request and not lessons:
        say(
            f"No lesson in {display_path(folder)} is adopted. To adopt one, set status: adopted in its file, "
            f"or name it: {_mountctl(settings)} promote NAME."
        )


def _print_promotion(promotion: "Promotion") -> None:
    for path, request in sorted(promotion.waiting.items()):
        click.echo(f"Request {request} already holds {display_path(path)}.")
    for skill, lessons in promotion.promoted.items():
        click.echo(
            f"Request {promotion.request} adds {plural(len(lessons), 'rule')} to {display_path(skill)}:"
        )
        for lesson in lessons:
            click.echo(f"  - {printable(lesson.rule)}")
