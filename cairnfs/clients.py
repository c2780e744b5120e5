"""Opening a `Client` with `mountctl`'s settings, for trio or for code that is not async.

A `BlockingClient` runs the real one in a thread, which also keeps its lease alive.
"""

import atexit
import errno
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, asynccontextmanager
from functools import partial, wraps
from typing import Concatenate, ParamSpec, Self, TypeVar

from anyio.from_thread import start_blocking_portal

from backends import CairnError
from cairnfs.arguments import check_arguments
from vfs.client import Client
from vfs.client.base import WorkspacePath
from vfs.client.shapes import Save
from vfs.host.connect import open_client
from vfs.host.settings import load_settings

P = ParamSpec("P")
T = TypeVar("T")


def _blocking(
    method: Callable[Concatenate[Client, P], Awaitable[T]],
) -> Callable[Concatenate["BlockingClient", P], T]:
    @wraps(method)
    def call(self: "BlockingClient", /, *arguments: P.args, **options: P.kwargs) -> T:
        checked: Callable[..., Awaitable[T]] = getattr(self._client, method.__name__)
        return self._wait(partial(checked, *arguments, **options))

    return call


class BlockingClient(AbstractContextManager["BlockingClient"]):
    """It has the methods of `Client`. Any thread may call them."""

    def __init__(self, **settings: str | None) -> None:
        with ExitStack() as stack:
            self._portal = stack.enter_context(start_blocking_portal("trio"))
            opening = self._portal.wrap_async_context_manager(connect_async(**settings))
            self._client = opening.__enter__()
            # A caller's exception is its own affair, and the client still closes in order.
            stack.callback(opening.__exit__, None, None, None)
            self._open: ExitStack | None = stack.pop_all()
        # Any later, and the thread would no longer run to be stopped.
        atexit.register(self.close)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """End the connection. It may be called again."""
        stack, self._open = self._open, None
        if stack:
            atexit.unregister(self.close)
            stack.close()

    def _wait(self, work: Callable[[], Awaitable[T]]) -> T:
        if self._open is None:
            raise CairnError(errno.EBADF, "This client has been closed. Connect again.")
        future = self._portal.start_task_soon(work)
        try:
            return future.result()
        finally:
            # As after Ctrl-C.
            future.cancel()

    def events(self, path: WorkspacePath = "/", *, after: int | None = None) -> Iterator[Save]:
        """Follow the saves at or under a path, from now or from after a commit. It never ends."""
        events = self._wait(partial(self._client.events, path, after=after))
        return iter(partial(self._wait, events.__anext__), None)

    stat = _blocking(Client.stat)
    exists = _blocking(Client.exists)
    listing = _blocking(Client.listing)
    entries = _blocking(Client.entries)
    tree = _blocking(Client.tree)
    read = _blocking(Client.read)
    read_text = _blocking(Client.read_text)
    download = _blocking(Client.download)
    write = _blocking(Client.write)
    append = _blocking(Client.append)
    edit = _blocking(Client.edit)
    mkdir = _blocking(Client.mkdir)
    symlink = _blocking(Client.symlink)
    set_executable = _blocking(Client.set_executable)
    move = _blocking(Client.move)
    announce_move = _blocking(Client.announce_move)
    remove = _blocking(Client.remove)
    search = _blocking(Client.search)
    grep = _blocking(Client.grep)
    playbooks = _blocking(Client.playbooks)
    log = _blocking(Client.log)
    diff = _blocking(Client.diff)
    restore = _blocking(Client.restore)
    undo = _blocking(Client.undo)
    head = _blocking(Client.head)
    requests = _blocking(Client.requests)
    request = _blocking(Client.request)
    submit = _blocking(Client.submit)
    comment = _blocking(Client.comment)
    approve = _blocking(Client.approve)
    reject = _blocking(Client.reject)
    withdraw = _blocking(Client.withdraw)
    conflicts = _blocking(Client.conflicts)
    resolve = _blocking(Client.resolve)
    lock = _blocking(Client.lock)
    unlock = _blocking(Client.unlock)
    locks = _blocking(Client.locks)
    workflows = _blocking(Client.workflows)
    start = _blocking(Client.start)
    runs = _blocking(Client.runs)
    run = _blocking(Client.run)
    cancel = _blocking(Client.cancel)
    retry = _blocking(Client.retry)
    me = _blocking(Client.me)
    agents = _blocking(Client.agents)
    access_to = _blocking(Client.access_to)
    add_agent = _blocking(Client.add_agent)
    set_view = _blocking(Client.set_view)
    pause = _blocking(Client.pause)
    remove_agent = _blocking(Client.remove_agent)
    share = _blocking(Client.share)
    stable_url = _blocking(Client.stable_url)
    shares = _blocking(Client.shares)
    revoke_share = _blocking(Client.revoke_share)


def connect(
    agent: str | None = None,
    *,
    workspace: str | None = None,
    token: str | None = None,
    database: str | None = None,
    branch: str | None = None,
) -> BlockingClient:
    """Like `connect_async`. Use it in `with`, or call `close`."""
    return BlockingClient(agent=agent, workspace=workspace, token=token, database=database, branch=branch)


@asynccontextmanager
async def connect_async(
    agent: str | None = None,
    *,
    workspace: str | None = None,
    token: str | None = None,
    database: str | None = None,
    branch: str | None = None,
) -> AsyncIterator[Client]:
    """What is not given comes from the environment and the config file. The agent is by default the token's,
    or else the owner."""
    given = {"agent": agent, "workspace": workspace, "token": token, "database": database}
    settings = load_settings(
        json=False, **{name: value for name, value in given.items() if value is not None}
    )
    async with open_client(settings._replace(branch=branch)) as client:
        check_arguments(client)
        yield client
