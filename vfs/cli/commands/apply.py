"""mountctl apply"""

import errno
import sys
from typing import TYPE_CHECKING

import click

from backends import CairnError
from vfs.cli.options import dry_run_option, opened, with_settings
from vfs.cli.output import fields_of, print_json
from vfs.formats.quantities import plural
from vfs.host.messages import say
from vfs.host.settings import Settings

if TYPE_CHECKING:
    from vfs.host.apply.differences import Difference


@click.command()
@click.argument("file", type=click.Path(allow_dash=True))
@dry_run_option
@click.option("--yes", "-y", is_flag=True, help="Remove what the file lacks, without asking.")
@with_settings
async def apply(settings: Settings, file: str, dry_run: bool, yes: bool) -> None:
    """Make agents, views, conflict rules and sources match a file.

    It shows the difference first. A section that the file lacks is left alone. - is standard input.

    \b
    encoding = "windows-1252"
    [groups]
    billing = ["read:/billing", "write:/billing/notes"]
    [agents.researcher]
    view = ["group:billing", "write:/research"]
    quota = { bytes = "1G", files = 10000 }
    [on-conflict]
    "*.json" = "reject"
    [sources."/db"]
    url = "env:CRM_URL"
    writable = true
    """
    import trio

    from vfs.host.apply.differences import differences
    from vfs.host.apply.wanted import read_wanted

    wanted = read_wanted(file)
    async with opened(settings) as workspace:
        found = await differences(settings, workspace, wanted)
        if settings.json:
            print_json([fields_of(one, "action", "kind", "name", "lines") for one in found])
        elif found:
            click.echo("\n".join("\n    ".join([f"{d.action} {d.kind} {d.name}", *d.lines]) for d in found))
        if not found or dry_run:
            say(f"That would be {plural(len(found), 'change')}." if found else "Everything matches already.")
            return
        if not yes:
            await trio.to_thread.run_sync(_confirm, found)
        for done, one in enumerate(found):
            try:
                await one.make()
            except CairnError as error:
                rest = f"{done} of {plural(len(found), 'change')} had been made; apply it again for the rest."
                raise CairnError(error.errno, f"{one.kind} {one.name}: {error.message} {rest}") from error
        say(f"Made {plural(len(found), 'change')}.")


def _confirm(found: "list[Difference]") -> None:
    """A removed agent's tokens and a removed source's secret are gone for good."""
    if lost := ", ".join(one.name for one in found if one.action == "remove" and one.kind != "group"):
        if not sys.stdin.isatty():
            raise CairnError(errno.EINVAL, f"Nothing was changed. To remove {lost}, add --yes.")
        click.confirm(f"Remove {lost}?", abort=True, err=True)
