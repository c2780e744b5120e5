"""mountctl worker"""

import errno

import click

from backends import CairnError
from vfs.cli.options import metrics_option, with_settings
from vfs.host.settings import Settings


@click.command()
@metrics_option
@with_settings
def worker(settings: Settings, metrics: tuple[str, int] | None) -> None:
    """Run workflows, the search index and sources' schedules.

    It runs until it is stopped, and serves every workspace as its owner; or only the one that --workspace
    or the owner's token names. Several may run at once. mountctl up starts one in the background.
    """
    from vfs.host.connect import as_admin, in_workspace
    from vfs.host.worker.main import work
    from vfs.host.worker.workers import Post
    from vfs.sources import require_owner

    if settings.agent:
        raise CairnError(errno.EINVAL, "A worker acts as each workspace's owner. Drop --as.")
    if settings.token or settings.workspace:
        in_workspace(settings, require_owner)
    else:
        with as_admin(settings):
            pass
    if metrics:
        from vfs.host.metrics import serve_metrics

        serve_metrics(metrics, role="worker")
    work(settings, Post(settings))
