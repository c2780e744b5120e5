"""The limit on how fast an agent may call tools."""

import errno
import math
import time
from collections.abc import Callable, Hashable

from backends import CairnError
from vfs.core.lru import LruDict

_MAX_CALLERS = 10_000


class RateLimit:
    """A token bucket for each caller, which holds a minute's calls. A refused call takes nothing from it."""

    def __init__(self, per_minute: int, clock: Callable[[], float] = time.monotonic) -> None:
        self._per_minute, self._clock = per_minute, clock
        # The calls that each caller had left, and when.
        self._buckets: LruDict[Hashable, tuple[float, float]] = LruDict(_MAX_CALLERS)

    def admit(self, caller: Hashable) -> None:
        now, per_second = self._clock(), self._per_minute / 60
        left, then = self._buckets.get(caller, (self._per_minute, now))
        left = min(left + (now - then) * per_second, self._per_minute)
        if left < 1:
            raise CairnError(
                errno.EAGAIN,
                f"This call was not made: you are over the rate limit of {self._per_minute:,} tool calls a "
                f"minute. Try again in {math.ceil((1 - left) / per_second)} s. Whoever starts the server "
                "can raise the limit with --tool-rate.",
            )
        self._buckets[caller] = left - 1, now
