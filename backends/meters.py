"""Where every layer reports what it does. Nothing is measured until something listens."""

import errno
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Literal, ParamSpec, Protocol, TypeVar

P = ParamSpec("P")
T = TypeVar("T")

Kind = Literal["fuse", "database", "store", "http", "step"]


class Listener(Protocol):
    """What receives the measurements."""

    def count(self, kind: Kind, name: str, result: str, seconds: float) -> None:
        """`name` and `result` come from the code, never from a user. Any thread may call this."""


@dataclass(slots=True)
class Measure:
    """The result of the work being measured, which its caller may set."""

    result: str = "ok"


listener: Listener | None = None


@contextmanager
def measuring(kind: Kind, name: str) -> Iterator[Measure]:
    began, measure = time.perf_counter(), Measure()
    try:
        yield measure
    except Exception as error:
        measure.result = errno.errorcode.get(getattr(error, "errno", errno.EIO), "EIO")
        raise
    except BaseException:
        measure.result = "cancelled"
        raise
    finally:
        if listener:
            listener.count(kind, name, measure.result, time.perf_counter() - began)


def metered(kind: Kind, name: str, work: Callable[P, Awaitable[T]]) -> Callable[P, Awaitable[T]]:
    """For what is done often: it is `work` itself if nothing listens."""
    if listener is None:
        return work

    async def measured(*args: P.args, **kwargs: P.kwargs) -> T:
        with measuring(kind, name):
            return await work(*args, **kwargs)

    return measured
