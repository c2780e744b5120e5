"""Feeds our parsers random and pumped inputs, and gives each one's slowest: python -m bench.fuzz"""

import itertools
import random
import resource
import secrets
import signal
import sys
import time
import traceback
from collections.abc import Iterator
from typing import NamedTuple

import click

from tests.fuzz.properties import PROPERTIES
from tests.fuzz.running import Target, as_bytes, run
from tests.fuzz.targets import TARGETS

_BATCH = 100
_MAX_SECONDS = 4
_MAX_MEMORY = 2 << 30
# Pumps are tried at this size, and the slowest few of them at the parser's limit.
_TRIAL_BYTES = 4096
_FINALISTS = 3
_PAIRS = [(b"(", b")"), (b"(", b")+"), (b"[", b"]"), (b'{"a":', b"}"), (b"or(", b")")]


class _TooSlow(BaseException):
    """No parser's handler catches it."""


class _Pump(NamedTuple):
    """A sample in which `opening` and `closing` are repeated around a part of it."""

    before: bytes
    opening: bytes
    inside: bytes
    closing: bytes
    after: bytes

    def filled(self, size: int) -> bytes:
        count = (size - len(self.before + self.inside + self.after)) // len(self.opening + self.closing)
        return self.before + self.opening * count + self.inside + self.closing * count + self.after


def _give_up(*_: object) -> None:
    raise _TooSlow


def _pumps(target: Target, chance: random.Random) -> Iterator[_Pump]:
    pieces = target.all_pieces()
    while True:
        sample = as_bytes(chance.choice(target.samples))
        start = chance.randrange(len(sample) + 1)
        stop = start + chance.choice([0, 1, 3])
        own = sample[start : start + chance.randint(1, 30)] or b"a"
        one, other = chance.choices(pieces, k=2)
        opening, closing = chance.choice(
            [(one, b""), (one, b""), (one + other, b""), (own, b""), (one, other), chance.choice(_PAIRS)]
        )
        yield _Pump(sample[:start], opening, sample[start:stop], closing, sample[stop:])


def _seconds(target: Target, pump: _Pump, size: int) -> float:
    data, start = pump.filled(size), time.thread_time()
    signal.setitimer(signal.ITIMER_PROF, _MAX_SECONDS)
    try:
        target.feed(data)
    except (Exception, _TooSlow) as error:
        raise AssertionError(f"{type(error).__name__} at {size:,} bytes of {pump}") from error
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
    # The process's clock goes by whole ticks while that timer is set.
    return time.thread_time() - start


def _slowest(target: Target, seed: int, seconds: float) -> str:
    chance, deadline = random.Random(seed), time.process_time() + seconds
    trials = []
    for pump in _pumps(target, chance):
        # A short input can be the slow one, where a long one is refused for its length.
        size = min(target.limit, chance.choice([_TRIAL_BYTES, len(b"".join(pump)) + chance.randrange(80)]))
        trials.append((_seconds(target, pump, size), size, pump))
        if time.process_time() > deadline:
            break
    finals = [
        (_seconds(target, pump, size), size, pump)
        for _, tried, pump in sorted(trials)[-_FINALISTS:]
        # The YAML in a long file has a limit of its own, of 64 KiB.
        for size in sorted({tried, min(target.limit, 60 << 10), target.limit})
    ]
    most, size, pump = max(finals)
    growth = most / _seconds(target, pump, size // 4)
    return (
        f"slowest of {len(trials):,} pumped: {most * 1000:,.1f} ms at {size:,} bytes, {growth:.1f} times "
        f"that of a quarter the size ({pump.before[-12:]!r}, then {pump.opening!r}… {pump.closing!r}…)"
    )


def _fuzz(name: str, seed: int, seconds: float) -> str:
    deadline, batches = time.process_time() + seconds, itertools.count()
    while not (batch := next(batches)) or time.process_time() < deadline:
        run(PROPERTIES[name], examples=_BATCH, seed=seed + batch)
    report = f"{batch * _BATCH:,} random"
    return f"{report}; {_slowest(TARGETS[name], seed, seconds)}" if name in TARGETS else report


@click.command(help=__doc__)
@click.option("--seed", type=int, help="Repeat the inputs of an earlier run.")
@click.option(
    "--seconds",
    type=click.FloatRange(0),
    default=5,
    show_default=True,
    help="Of CPU, for each kind of input.",
)
@click.option("--only", type=click.Choice(list(PROPERTIES)), multiple=True, help="Run these alone.")
def main(seed: int | None, seconds: float, only: tuple[str, ...]) -> None:
    seed = secrets.randbelow(1_000_000) if seed is None else seed
    print(f"--seed {seed}", flush=True)
    resource.setrlimit(resource.RLIMIT_DATA, (_MAX_MEMORY, _MAX_MEMORY))
    signal.signal(signal.SIGPROF, _give_up)
    failed = []
    for name in only or PROPERTIES:
        try:
            print(f"{name}: {_fuzz(name, seed, seconds)}", flush=True)
        except Exception:  # noqa: BLE001 - one parser's fault must not hide another's
            failed.append(name)
            print(f"{name}: FAILED\n{traceback.format_exc(limit=-2)}", flush=True)
    sys.exit(f"Failed: {', '.join(failed)}." if failed else 0)


if __name__ == "__main__":
    main()
