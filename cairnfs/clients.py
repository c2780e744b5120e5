"""Opening a `Client` with `mountctl`'s settings, for trio or for code that is not async.

A `BlockingClient` runs the real one in a thread, which also keeps its lease alive.
"""

import atexit
import errno
import inspect
import io
import os
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, asynccontextmanager
from functools import partial, wraps
from types import UnionType
from typing import (
    Annotated,
    Any,
    BinaryIO,
    Concatenate,
    Literal,
    ParamSpec,
    Self,
    TypeVar,
    Union,
    get_args,
    get_origin,
    get_type_hints,
)

from anyio.from_thread import start_blocking_portal

from backends import CairnError
from vfs.client import Client
from vfs.client.base import WorkspacePath
from vfs.client.shapes import Save
from vfs.host.connect import open_client
from vfs.host.settings import load_settings

P = ParamSpec("P")
T = TypeVar("T")


def _lack(value: Any, hint: Any) -> str | None:
    """What the value should be, if it is not that."""
    kind, parts = get_origin(hint) or hint, get_args(hint)
    if hint == WorkspacePath:
        fits, wanted = isinstance(value, str | bytes | os.PathLike), "a path"
    elif kind is Annotated:
        least = parts[1].ge
        if least is None:
            return _lack(value, parts[0])
        fits, wanted = isinstance(value, int) and value >= least, f"an int of {least} or more"
    elif kind in (Union, UnionType):
        lacks = [_lack(value, part) for part in parts]
        fits, wanted = None in lacks, " or ".join(filter(None, lacks))
    elif kind is Literal:
        fits, wanted = value in parts, " or ".join(map(repr, parts))
    elif kind is Sequence:
        is_list = isinstance(value, Sequence) and not isinstance(value, str)
        fits, wanted = is_list and not any(_lack(item, parts[0]) for item in value), "a list of str"
    elif kind is Mapping:
        fits = isinstance(value, Mapping) and all(isinstance(x, str) for pair in value.items() for x in pair)
        wanted = "a dict of str"
    elif kind is BinaryIO:
        is_file = hasattr(value, "read") or hasattr(value, "write")
        fits, wanted = is_file and not isinstance(value, io.TextIOBase), "a file opened in binary mode"
    else:
        fits, wanted = isinstance(value, kind), kind.__name__.removesuffix("Type")
    return None if fits else wanted


def _checked(method: Callable[..., Awaitable[Any]]) -> Callable[..., Awaitable[Any]]:
    @wraps(method)
    async def call(*arguments: Any, **options: Any) -> Any:
        for name, value in signature.bind(*arguments, **options).arguments.items():
            if wanted := _lack(value, hints[name]):
                given = value if isinstance(value, int) else type(value).__name__
                raise CairnError(
                    errno.EINVAL, f"{method.__name__} cannot take {given} as `{name}`. Give {wanted}."
                )
        return await method(*arguments, **options)

    signature, hints = inspect.signature(method), get_type_hints(method, include_extras=True)
    return call


def check_arguments(client: Client) -> None:
    """Has each method check its arguments against its annotations, as REST and MCP check theirs."""
    for name, _ in inspect.getmembers(Client, inspect.iscoroutinefunction):
        if not name.startswith("_"):
            setattr(client, name, _checked(getattr(client, name)))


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
