"""What follows from a read, such as an entry in the audit trail or a base for the next save.

A generated file is read to learn its size. The effects of that wait until a program reads those bytes.
"""

from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar


class ReadEffects:
    """The effects of reading a generated file, put off until a program reads its snapshot."""

    def __init__(self) -> None:
        self.at_start: list[Callable[[], object]] = []
        self.at_end: list[Callable[[], Awaitable[None]]] = []
        self.has_begun = False

    @contextmanager
    def deferring(self) -> Iterator[None]:
        token = _deferred.set(self)
        try:
            yield
        finally:
            _deferred.reset(token)

    async def apply(self, *, has_ended: bool) -> None:
        """Each happens once."""
        self.has_begun = True
        while self.at_start:
            self.at_start.pop(0)()
        while has_ended and self.at_end:
            await self.at_end.pop(0)()


_deferred: ContextVar[ReadEffects | None] = ContextVar("deferred", default=None)


def when_read(effect: Callable[[], object]) -> None:
    if effects := _deferred.get():
        effects.at_start.append(effect)
    else:
        effect()


async def when_read_whole(effect: Callable[[], Awaitable[None]]) -> None:
    if effects := _deferred.get():
        effects.at_end.append(effect)
    else:
        await effect()
