"""From settings to an open workspace."""

import errno
import secrets
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from typing import TypeVar

import trio

from backends import CairnError
from backends.postgres.admin import Admin, administer
from backends.postgres.migrate import require_compatible
from backends.postgres.records import Installation
from vfs.cli.settings import DEFAULT_WORKSPACE, Settings
from vfs.cli.stores import require_own_store
from vfs.workspace import Access, Options, Workspace, check_label, open_workspace

T = TypeVar("T")


def database_url(settings: Settings) -> str:
    if settings.database:
        return settings.database
    server = settings.home.embedded()
    if not server.running():
        raise CairnError(
            errno.ECONNREFUSED,
            "The database is not running. Start it with mountctl up, or set MOUNTCTL_DATABASE.",
        )
    return server.url


@contextmanager
def as_admin(settings: Settings, *, checked: bool = True) -> Iterator[Admin]:
    if settings.token or settings.agent not in (None, "owner"):
        raise CairnError(
            errno.EACCES,
            "This command works on the whole database, not as an agent. Drop --as and MOUNTCTL_TOKEN.",
        )
    with administer(database_url(settings)) as admin:
        if checked:
            require_compatible(admin.installation())
        yield admin


def open_access(settings: Settings, *, check_store: bool = False) -> Access:
    """Starts a lease. What is returned holds no credential beyond that lease and the mount's role."""
    url, secret = database_url(settings), secrets.token_bytes(32)
    for name, what in ((settings.workspace, "a workspace"), (settings.agent, "an agent")):
        if name is not None:
            check_label(name, what)
    with administer(url) as admin:
        installation = admin.installation()
        require_compatible(installation)
        _check_store(settings, installation, always=check_store)
        if settings.token:
            token = settings.token.encode(errors="replace").decode()
            admin.open_lease_by_token(token, settings.workspace, settings.agent, secret)
        else:
            admin.open_lease(settings.workspace or DEFAULT_WORKSPACE, settings.agent, secret)
        return Access(admin.mount_url() or url, secret, settings.store)


def installation_id(settings: Settings) -> str:
    with administer(database_url(settings)) as admin:
        return admin.installation().id.hex


def _check_store(settings: Settings, installation: Installation, *, always: bool) -> None:
    if always or settings.store not in (None, installation.store):
        require_own_store(settings.store or installation.store or "", installation)


def in_workspace(settings: Settings, work: Callable[[Workspace], Awaitable[T]], *, live: bool = False) -> T:
    access = open_access(settings)

    async def run() -> T:
        async with open_workspace(
            access, Options(settings.home.data, settings.home.blocks, live=live)
        ) as workspace:
            return await work(workspace)

    return trio.run(run)
