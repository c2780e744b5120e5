"""An insert whose rows so far are in an open transaction, so that trying them is not done twice."""

import math
import re
from collections.abc import Callable, Iterator
from contextlib import AsyncExitStack, suppress

import trio
import xxhash

from backends import CairnError
from backends.tables.model import Loaded
from vfs.core.tasks import Mutex
from vfs.sources.tables.loader import Batch, Loader, Loading

# An open transaction holds locks and a connection, so it waits only this long for its writer.
_IDLE_SECONDS = 2.0
_QUOTED = re.compile(rb'"[^"]*"')


class _RereadError(Exception):
    """Later lines have changed the meaning of earlier ones."""


class _Progress:
    """How much of the clean CSV is in the transaction."""

    def __init__(self) -> None:
        self._size, self._digest = 0, xxhash.xxh3_128()

    def rest_of(self, batches: Iterator[Batch]) -> Iterator[Batch]:
        """`batches` are the file's from its start. What they add counts as in the transaction."""
        left, expected = self._size, self._digest.digest()
        self._size, self._digest = 0, xxhash.xxh3_128()
        for batch in batches:
            self._digest.update(repr(batch.columns).encode())
            first, skipped = b"", 0
            for chunk in batch.chunks:
                done, first = chunk[:left], chunk[left:]
                left, skipped = left - len(done), skipped + _QUOTED.sub(b"", done).count(b"\n")
                self._count(done)
                if done and not left and self._digest.digest() != expected:
                    raise _RereadError
                if first:
                    break
            if first:
                yield batch._replace(
                    chunks=self._counted(first, batch.chunks), origin=_after(batch.origin, skipped)
                )
        if left:
            raise _RereadError

    def _count(self, chunk: bytes) -> None:
        self._size += len(chunk)
        self._digest.update(chunk)

    def _counted(self, first: bytes, rest: Iterator[bytes]) -> Iterator[bytes]:
        self._count(first)
        yield first
        for chunk in rest:
            self._count(chunk)
            yield chunk


def _after(origin: Callable[[int], str], skipped: int) -> Callable[[int], str]:
    return lambda record: origin(record + skipped)


class OpenLoad:
    """An insert in an open transaction. Any error rolls it back, and the next call starts the file again."""

    def __init__(self) -> None:
        self._open: tuple[AsyncExitStack, Loading] | None = None
        self._progress = _Progress()
        # How many of the file's bytes it holds.
        self._size = 0
        self._mutex = Mutex()
        self._idle = trio.CancelScope()
        # Whether it has been rolled back for waiting too long.
        self.has_expired = False

    @property
    def is_open(self) -> bool:
        return self._open is not None

    async def extend(
        self, loader: Loader, read: Callable[[], Iterator[Batch]], size: int, *, is_whole: bool
    ) -> None:
        """Inserts the rows that it lacks, of those that `read` gives from the file's first `size` bytes."""
        async with self._mutex:
            await self._extend(loader, read, size, is_whole=is_whole)
            self._idle.deadline = trio.current_time() + _IDLE_SECONDS

    async def commit(self, loader: Loader, read: Callable[[], Iterator[Batch]], size: int) -> Loaded:
        async with self._mutex:
            stack, loading = await self._extend(loader, read, size, is_whole=False)
            self._forget()
            await stack.aclose()
            return loading.total

    async def aclose(self) -> None:
        """Rolls back what has not been committed."""
        async with self._mutex:
            await self._roll_back()

    async def _extend(
        self, loader: Loader, read: Callable[[], Iterator[Batch]], size: int, *, is_whole: bool
    ) -> tuple[AsyncExitStack, Loading]:
        if self._open is None:
            stack = AsyncExitStack()
            self._open = stack, await stack.enter_async_context(loader.loading("insert"))
            self._progress, self._size, self._idle = _Progress(), 0, trio.CancelScope()
            trio.lowlevel.spawn_system_task(self._end_if_idle, self._idle)
        stack, loading = self._open
        self._idle.deadline = math.inf
        try:
            if size != self._size:
                await loading.add(self._progress.rest_of(read()))
                self._size = size
            await loading.check(is_whole=is_whole)
        except _RereadError:
            await self._roll_back()
            return await self._extend(loader, read, size, is_whole=is_whole)
        except BaseException as error:
            await self._roll_back(error)
            raise
        return stack, loading

    async def _roll_back(self, cause: BaseException | None = None) -> None:
        if self._open:
            stack, error = self._open[0], cause if isinstance(cause, CairnError) else _RereadError()
            self._forget()
            with trio.CancelScope(shield=True), suppress(CairnError):
                await stack.__aexit__(type(error), error, None)

    def _forget(self) -> None:
        self._open = None
        self._idle.cancel()

    async def _end_if_idle(self, idle: trio.CancelScope) -> None:
        with idle:
            await trio.sleep_forever()
        async with self._mutex:
            if self._open and self._idle is idle:
                self.has_expired = True
                await self._roll_back()
