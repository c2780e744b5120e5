"""From settings to an open workspace."""

import errno
import itertools
import os
import secrets
import shutil
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar

import trio
from psycopg.conninfo import conninfo_to_dict

from backends import CairnError
from backends.postgres.admin.owner import Admin, administer, administer_briefly
from backends.postgres.driver.urls import without_password
from backends.postgres.schema.migrate import require_compatible
from vfs.core.access.agents import check_label
from vfs.features import provide
from vfs.host.messages import say
from vfs.host.scanners import run_scanner
from vfs.host.settings import DEFAULT_WORKSPACE, Settings, has_joined
from vfs.host.stores import require_own_store
from vfs.workspace import Access, Options, Workspace, open_workspace

if TYPE_CHECKING:
    from vfs.client import Client

T = TypeVar("T")

_PATIENT_SECONDS = 600
_SILENCE = 10


def database_url(settings: Settings) -> str:
    if settings.database:
        return settings.database
    server = settings.home.embedded()
    if not server.running():
        raise CairnError(
            errno.ECONNREFUSED,
            "The database is not running.",
            fix="Start it with mountctl up, or set MOUNTCTL_DATABASE.",
        )
    return server.url


@contextmanager
def as_admin(settings: Settings, *, checked: bool = True) -> Iterator[Admin]:
    if has_joined(settings):
        raise CairnError(
            errno.EACCES,
            f"This command works on the whole database, and {settings.home.config} makes this host an agent. "
            "Run it on the owner's host.",
        )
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
    """Starts a lease. What is returned holds no credential beyond that lease and the mount's role,
    and the place of this host's keys."""
    url, secret = database_url(settings), secrets.token_bytes(32)
    for name, what in ((settings.workspace, "a workspace"), (settings.agent, "an agent")):
        if name is not None:
            check_label(name, what)
    with administer_briefly(url) as admin:
        installation = admin.installation()
        require_compatible(installation)
        if check_store or settings.store not in (None, installation.store):
            require_own_store(settings.store, installation)
        if settings.token:
            token = settings.token.encode(errors="replace").decode()
            admin.open_lease_by_token(token, settings.workspace, settings.agent, secret)
        else:
            admin.open_lease(settings.workspace or DEFAULT_WORKSPACE, settings.agent, secret)
        keyring = settings.home.keyring()
        return Access(admin.url_for_mounts(keyring), secret, settings.store, keyring)


def installation_id(settings: Settings) -> str:
    with administer(database_url(settings)) as admin:
        return admin.installation().id.hex


@asynccontextmanager
async def opened(
    settings: Settings,
    *,
    live: bool = False,
    patient: bool = False,
    transaction: bool = False,
    check_store: bool = False,
    at: str | None = None,
    mount: str | None = None,
) -> AsyncIterator[Workspace]:
    """`patient` is for work in which one call may take minutes, as when it is about a whole large tree."""
    log_in = partial(open_access, settings, check_store=check_store)
    access = await trio.to_thread.run_sync(log_in, abandon_on_cancel=True)
    options = Options(
        settings.home.data,
        settings.home.blocks,
        timeout=_PATIENT_SECONDS if patient else Options.timeout,
        live=live,
        mount="a transaction" if transaction else mount,
        branch=None if at else settings.branch,
        at=at,
        transaction=transaction,
        run_scanner=partial(run_scanner, settings),
    )
    async with open_workspace(access, options) as workspace:
        provide(workspace)
        async with trio.open_nursery() as nursery:
            if patient:
                nursery.start_soon(_say_it_goes_on)
            try:
                yield workspace
            except CairnError as error:
                if error.errno == errno.EACCES and not transaction:
                    workspace.note_refusal(error)
                raise
            nursery.cancel_scope.cancel()


def in_workspace(settings: Settings, work: Callable[[Workspace], Awaitable[T]], **how: Any) -> T:
    """For a caller outside trio. `how` is as for `opened`."""

    async def run() -> T:
        async with opened(settings, **how) as workspace:
            return await work(workspace)

    return trio.run(run)


def identity(settings: Settings, **how: Any) -> tuple[str, str]:
    """The agent and the workspace that the settings lead to. Only the database knows a token's."""

    async def look(workspace: Workspace) -> tuple[str, str]:
        return workspace.agent, workspace.name

    return in_workspace(settings, look, **how)


@asynccontextmanager
async def open_client(settings: Settings) -> AsyncIterator["Client"]:
    from vfs.control.folder import client_in

    access = await trio.to_thread.run_sync(open_access, settings)
    home = settings.home
    options = Options(
        home.data, home.blocks, live=True, branch=settings.branch, run_scanner=partial(run_scanner, settings)
    )
    async with client_in(access, options, home.downloads) as client:
        yield client


async def _say_it_goes_on() -> None:
    for seconds in itertools.count(_SILENCE, _SILENCE):
        await trio.sleep(_SILENCE)
        say(f"Still working, after {seconds} s.")


def become_psql(settings: Settings, *, is_pooled: bool) -> None:
    program = shutil.which("psql") if settings.database else str(settings.home.embedded().program("psql"))
    if program is None:
        raise CairnError(
            errno.ENOENT,
            "psql is not installed. Install postgresql-client, or give the query as an argument.",
        )
    url = database_url(settings)
    # PgBouncer refuses a client that sends options.
    environment = os.environ | ({} if is_pooled else {"PGOPTIONS": "-c search_path=public,cairnfs"})
    if password := conninfo_to_dict(url).get("password"):
        environment["PGPASSWORD"] = str(password)
    os.execve(program, [program, without_password(url)], environment)
