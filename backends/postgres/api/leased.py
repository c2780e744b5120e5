"""Calling the database as a lease."""

from typing import Protocol, TypeVar
from weakref import WeakValueDictionary

import msgspec
import trio

from backends.postgres.arguments import LIVE, Tree
from backends.postgres.driver.connection import Argument
from backends.postgres.driver.errors import UnscannedError
from backends.postgres.driver.pool import Database, Generation, Shape

T = TypeVar("T")

NOTHING = type(None)

# How often one call waits for a git repository, which others may be changing meanwhile.
_MAX_SCANS = 4


class Scans(Protocol):
    async def prepare(self, error: UnscannedError, tree: Tree, attempt: int) -> None:
        """Does what the refused call needs before it is made again."""


# By the lease's secret.
_git_scans: WeakValueDictionary[bytes, Scans] = WeakValueDictionary()


def as_json(value: object) -> str:
    return msgspec.json.encode(value).decode()


class Leased:
    """Calls to `api_*` functions as one lease, on one tree. A subclass types the functions of one subject."""

    def __init__(self, database: Database, secret: bytes, tree: Tree) -> None:
        self.database = database
        self.tree = tree
        self._secret = secret
        self._ticket = secret + str(tree).encode()

    def use_git_scans(self, scans: Scans) -> None:
        """For all calls of this lease, for as long as anything else refers to `scans`."""
        _git_scans[self._secret] = scans

    async def _call(
        self, shape: Shape[T], function: str, *arguments: Argument | Generation, deadline: float = 0
    ) -> T:
        attempt = 0
        while True:
            try:
                return await self.database.call(shape, function, self._ticket, *arguments, deadline=deadline)
            except UnscannedError as error:
                scans = _git_scans.get(self._secret)
                if scans is None or attempt == _MAX_SCANS:
                    raise
                await scans.prepare(error, self.tree, attempt)
                attempt, deadline = attempt + 1, 0

    async def _slow_call(self, shape: Shape[T], function: str, *arguments: Argument) -> T:
        deadline = trio.current_time() + self.database.retry_timeout
        async with self.database.slow_calls:
            return await self._call(shape, function, *arguments, deadline=deadline)


class SubjectCalls(Leased):
    """The calls of one subject. Whoever needs them makes them from the lease's `Calls`."""

    # Whether they go to the live tree, whichever one the client is on.
    is_always_live = False

    def __init__(self, calls: Leased) -> None:
        super().__init__(calls.database, calls._secret, LIVE if self.is_always_live else calls.tree)
