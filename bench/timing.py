"""Taking and summing up samples."""

import math
import time
from collections.abc import Callable, Sequence


def timed(work: Callable[..., object], *arguments: object) -> float:
    start = time.perf_counter()
    work(*arguments)
    return time.perf_counter() - start


def percentile(samples: Sequence[float], percent: float) -> float:
    return sorted(samples)[math.ceil(len(samples) * percent / 100) - 1]
