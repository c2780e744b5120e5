"""mountctl doctor"""

import errno
from collections.abc import Iterator
from typing import TYPE_CHECKING

import click

from backends import CairnError
from vfs.cli.options import with_settings
from vfs.cli.output import print_json
from vfs.formats.paths import printable
from vfs.host.messages import plural
from vfs.host.settings import Settings

if TYPE_CHECKING:
    from vfs.host.doctor.findings import Finding


def _findings(settings: Settings) -> Iterator["Finding"]:
    from vfs.host.doctor.machine import check_fuse, check_network, check_sandbox
    from vfs.host.doctor.servers import check_servers

    yield check_fuse()
    yield check_sandbox()
    yield check_network()
    yield from check_servers(settings)


@click.command()
@with_settings
def doctor(settings: Settings) -> None:
    """Check this host and its servers, and say what to fix.

    It tries a mount and a sandbox, and checks the database, its extensions, the round trip, the versions,
    the key, the store and each source of the workspace. It sets nothing up. A failure makes the exit status
    1, and a warning does not.
    """
    findings = []
    for finding in _findings(settings):
        findings.append(finding)
        if not settings.json:
            click.echo(f"{finding.state:<8} {finding.check:<11} {printable(finding.detail)}")
            if finding.fix:
                click.echo(f"{'':<20} Fix: {printable(finding.fix)}")
    if settings.json:
        print_json([finding._asdict() for finding in findings])
    if failed := [finding.check for finding in findings if finding.state == "failed"]:
        raise CairnError(errno.EIO, f"{plural(len(failed), 'check')} failed: {', '.join(failed)}.")
