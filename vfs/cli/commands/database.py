"""init, migrate, fsck, sql and doctor."""

import errno
import os
import sys
from itertools import chain

import click

from backends import CairnError
from vfs.cli.options import with_settings
from vfs.cli.output import print_json, print_or_json, print_table, progress
from vfs.formats.paths import printable
from vfs.formats.quantities import plural
from vfs.host.messages import say
from vfs.host.settings import Settings


@click.command()
@with_settings
def init(settings: Settings) -> None:
    """Use your own servers: --database URL --store s3://BUCKET/PREFIX

    It creates the schema if there is none, and remembers the database for this host. To keep a password out
    of the command line, give --database env:NAME, file:PATH or - (standard input), or set MOUNTCTL_DATABASE;
    or leave the password out, and it is taken from PGPASSWORD or ~/.pgpass, or asked for. S3 credentials come
    from the usual AWS variables and files; add ?endpoint=URL to the store for a server other than AWS.
    """
    from vfs.host.setup.database import initialize

    database, store = initialize(settings)
    say(f"Using {database}, with content in {store}.\nNext: mountctl up ~/workspace")


@click.command()
@click.option("--force", is_flag=True, help="Upgrade even if it would break clients that are running.")
@with_settings
def migrate(settings: Settings, force: bool) -> None:
    """Upgrade the database's schema to this version's."""
    from vfs.host.connect import as_admin
    from vfs.host.setup.database import upgrade

    with as_admin(settings, checked=False) as admin:
        applied, now = upgrade(settings, admin, force=force), admin.installation()
    done = f"Applied {', '.join(applied)}" if applied else "Nothing to apply"
    print_or_json(
        settings,
        {"applied": applied, "version": now.schema_version, "oldest_client": now.oldest_client},
        f"{done}. The schema is version {now.schema_version}, for clients from {now.oldest_client} on.",
    )


@click.command()
@click.option("--quick", is_flag=True, help="Check that each block is there, without reading it.")
@with_settings
def fsck(settings: Settings, quick: bool) -> None:
    """Check the rows and the store. It is safe beside live mounts.

    It checks every workspace, or with --workspace that one, and changes nothing.
    """
    from vfs.core.content.blocks import BlockStore
    from vfs.host.connect import as_admin
    from vfs.transfer.fsck import check_workspace

    problems: list[dict[str, str]] = []
    with as_admin(settings) as admin:
        installation = admin.installation()
        chosen = [admin.workspace(settings.workspace)] if settings.workspace else admin.workspaces()
        for workspace in chosen:
            store = BlockStore(settings.store or installation.store or "", installation.id, workspace.id)
            with progress(f"Checking {workspace.name}:", "block") as report:
                found = check_workspace(admin, workspace, store, report, read_blocks=not quick)
            problems += [{"workspace": workspace.name, "problem": problem} for problem in found]
    if settings.json:
        print_json(problems)
    else:
        for problem in problems:
            click.echo(f"{problem['workspace']}: {problem['problem']}")
    if problems:
        raise CairnError(
            errno.EIO, f"Found {plural(len(problems), 'problem')}. Put back what is named from a backup."
        )
    if not settings.json:
        click.echo(f"No problems in {plural(len(chosen), 'workspace')}.")


@click.command()
@click.argument("query", required=False)
@click.option("-c", "--command", metavar="QUERY", hidden=True)
@with_settings
def sql(settings: Settings, query: str | None, command: str | None) -> None:
    """Run SQL as the schema's owner, or with no QUERY open psql.

    The query may also come on standard input. Changing cairnfs's own tables can damage a workspace.
    """
    from vfs.host.connect import as_admin, become_psql

    with as_admin(settings, checked=False) as admin:
        if not (query or command) and sys.stdin.isatty():
            become_psql(settings, is_pooled=admin.is_pooled())
        columns, rows = admin.query(os.fsencode(query or command or "") or sys.stdin.buffer.read())
    cells = [
        [value.decode(errors="backslashreplace") if isinstance(value, bytes) else value for value in row]
        for row in rows
    ]
    if settings.json:
        print_json([dict(zip(columns, row, strict=True)) for row in cells], default=str)
    elif columns:
        print_table(
            columns, [["" if value is None else printable(str(value)) for value in row] for row in cells]
        )


@click.command()
@with_settings
def doctor(settings: Settings) -> None:
    """Check this host and its servers, and say what to fix.

    It tries a mount and a sandbox, and checks the database, its extensions, the round trip, the versions,
    the key, the store and each source of the workspace. It sets nothing up. A failure makes the exit status
    1, and a warning does not.
    """
    from vfs.host.doctor.checks import check_machine, check_servers

    findings = []
    for finding in chain(check_machine(), check_servers(settings)):
        findings.append(finding)
        if not settings.json:
            click.echo(f"{finding.state:<8} {finding.check:<11} {printable(finding.detail)}")
            if finding.fix:
                click.echo(f"{'':<20} Fix: {printable(finding.fix)}")
    if settings.json:
        print_json([finding._asdict() for finding in findings])
    if failed := [finding.check for finding in findings if finding.state == "failed"]:
        raise CairnError(errno.EIO, f"{plural(len(failed), 'check')} failed: {', '.join(failed)}.")
