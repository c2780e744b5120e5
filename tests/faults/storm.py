"""Faults at random under load, and then a check of every write that was acknowledged.

The seed fixes the faults, their order and each writer's work. Which write a fault meets is left to chance.
"""

import os
import random
import signal
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple

from tests.faults import load
from tests.faults.rig import COMMIT, Host, Rig
from tests.services.proxy import Moment, Proxy
from tests.site import soon

HOSTS = 3
WRITERS_PER_HOST = 2
TIMEOUT = 2
LEASE = 1
_MAX_WAIT = 60


class Attempt(NamedTuple):
    writer: str
    kind: str
    number: int
    outcome: str
    result: int


@dataclass
class Report:
    # A fault is counted only once it has met the request that it was aimed at.
    hits: Counter[str]
    outcomes: Counter[str]
    # Appends that failed in their writer's eyes and landed all the same.
    landed_unacknowledged: int
    problems: list[str]


class Writer:
    def __init__(self, host: Host, name: str, ledger: Path, seed: int) -> None:
        self.host, self.name, self._ledger = host, name, ledger
        ledger.touch()
        command = [sys.executable, "-S", load.__file__, host.root / "work", name, ledger, str(seed)]
        self.process = subprocess.Popen(command, stdin=subprocess.PIPE, cwd="/")

    def acknowledged(self) -> int:
        assert self.process.poll() is None, f"the writer {self.name} has died"
        return self._ledger.read_bytes().count(b" ok ")

    def attempts(self) -> list[Attempt]:
        rows = map(str.split, self._ledger.read_text().splitlines())
        return [Attempt(self.name, kind, int(number), how, int(result)) for kind, number, how, result in rows]


def cut(moment: Moment, rig: Rig, host: Host, dice: random.Random) -> None:
    host.database.trap(COMMIT, moment, partial(time.sleep, dice.uniform(0, 0.2))).wait()


def cut_lock(rig: Rig, host: Host, dice: random.Random) -> None:
    host.database.trap(dice.choice(["api_lock", "api_unlock"]), "after").wait()


def kill_mount(moment: Moment, rig: Rig, host: Host, dice: random.Random) -> None:
    host.database.trap(COMMIT, moment, host.kill).wait()
    host.mount()


def kill_uploader(rig: Rig, host: Host, dice: random.Random) -> None:
    host.store.trap("PUT", "after", host.kill).wait()
    host.mount()


def pause_holder(rig: Rig, host: Host, dice: random.Random) -> None:
    host.database.trap("api_lock", "after", partial(os.kill, host.pid, signal.SIGSTOP)).wait()
    time.sleep(LEASE * 1.2)
    os.kill(host.pid, signal.SIGCONT)


def crash_postgres(rig: Rig, host: Host, dice: random.Random) -> None:
    host.database.trap(COMMIT, "after", rig.crash_postgres).wait()
    rig.start_postgres()


def restart_postgres(rig: Rig, host: Host, dice: random.Random) -> None:
    host.database.trap(COMMIT, "before", rig.stop_postgres).wait()
    rig.start_postgres()


def hang_database(rig: Rig, host: Host, dice: random.Random) -> None:
    host.database.trap(COMMIT, "after", host.database.hang).wait()
    time.sleep(TIMEOUT * 1.2)


def _once_hit(proxy: Proxy, fault: str, begin: Callable[[], None], seconds: float) -> None:
    before = proxy.hits[fault]
    begin()
    soon(lambda: proxy.hits[fault] > before, _MAX_WAIT)
    time.sleep(seconds)


def store_down(rig: Rig, host: Host, dice: random.Random) -> None:
    _once_hit(host.store, "down", host.store.go_down, dice.uniform(0, TIMEOUT * 1.2))


def store_failing(rig: Rig, host: Host, dice: random.Random) -> None:
    fail = partial(setattr, host.store, "failure", dice.choice([500, 502, 503, 504]))
    _once_hit(host.store, "5xx", fail, dice.uniform(0, 0.5))


def store_slow(rig: Rig, host: Host, dice: random.Random) -> None:
    _once_hit(host.store, "slow", partial(setattr, host.store, "delay", dice.uniform(0.1, TIMEOUT * 1.2)), 0)


FAULTS = {
    "cut just before a commit": partial(cut, "before"),
    "cut between a commit and its reply": partial(cut, "after"),
    "a commit delivered after its connection was cut": partial(cut, "late"),
    "cut between a lock request and its reply": cut_lock,
    "mount killed just before a commit": partial(kill_mount, "before"),
    "mount killed between a commit and its reply": partial(kill_mount, "after"),
    "mount killed between an upload and its commit": kill_uploader,
    "mount paused past its lease on asking for a lock": pause_holder,
    "Postgres killed between a commit and its reply": crash_postgres,
    "Postgres restarted just before a commit": restart_postgres,
    "Postgres silent past the timeout after a commit": hang_database,
    "S3 down during an upload": store_down,
    "S3 answering 5xx to an upload": store_failing,
    "S3 slow during an upload": store_slow,
}


def _deal(dice: random.Random) -> Iterator[str]:
    """Like cards, so that even a short run has every kind."""
    while True:
        yield from dice.sample(list(FAULTS), len(FAULTS))


def _await_progress(writers: list[Writer]) -> None:
    for writer, before in [(writer, writer.acknowledged()) for writer in writers]:
        soon(lambda writer=writer, before=before: writer.acknowledged() > before, _MAX_WAIT)


def storm(rig: Rig, faults: int, seed: int, progress: Callable[[str], None] = lambda _: None) -> Report:
    dice, hits, writers = random.Random(seed), Counter[str](), list[Writer]()
    hosts = [rig.host(f"host{n}", "--timeout", TIMEOUT, "--lease", LEASE) for n in range(HOSTS)]
    # Not the root: while a mount is away, a write must fail rather than land in the folder beneath it.
    (work := hosts[0].root / "work").mkdir()
    (work / "counter").write_text("0")
    try:
        for number, host in enumerate(hosts * WRITERS_PER_HOST):
            (work / (name := f"writer{number}")).mkdir()
            writers.append(Writer(host, name, rig.site.folder / f"{name}.ledger", seed))
        _await_progress(writers)
        for number, fault in zip(range(1, faults + 1), _deal(dice), strict=False):
            host = dice.choice(hosts)
            FAULTS[fault](rig, host, dice)
            hits[fault] += 1
            host.heal()
            _await_progress(writers)
            acknowledged = sum(writer.acknowledged() for writer in writers)
            progress(f"{number}/{faults}  {acknowledged:,} writes acknowledged  {host.agent}: {fault}")
    finally:
        rig.heal()
        for writer in writers:
            writer.process.stdin.close()
        for writer in writers:
            writer.process.wait(_MAX_WAIT)
    # Nothing that a mount would still do on its way out may count.
    for host in hosts:
        host.kill()
    attempts = [attempt for writer in writers for attempt in writer.attempts()]
    work = rig.fresh_mount() / "work"
    log = (work / "log").read_bytes().splitlines(keepends=True)
    problems = [
        *_check_outcomes(attempts),
        *_check_log(log, attempts),
        *_check_files(work, attempts),
        *_check_counter(int((work / "counter").read_text()), attempts),
    ]
    if (fsck := rig.site.run("fsck", check=False)).returncode:
        problems.append(f"fsck: {fsck.stdout}{fsck.stderr}")
    unacknowledged = len(log) - sum(a.kind == "append" and a.outcome == "ok" for a in attempts)
    return Report(hits, Counter(attempt.outcome for attempt in attempts), unacknowledged, problems)


def _check_outcomes(attempts: list[Attempt]) -> Iterator[str]:
    """Every name is new, so EEXIST would be a retry that met its own first try."""
    of_a_dead_mount = {"ENOTCONN", "ECONNABORTED", "ENOENT"}
    for attempt in attempts:
        if attempt.outcome not in {"ok", "EIO", *of_a_dead_mount}:
            yield f"an unexpected failure: {attempt}"


def _check_log(log: list[bytes], attempts: list[Attempt]) -> Iterator[str]:
    tried = {load.line(a.writer, a.number): a for a in attempts if a.kind == "append"}
    found = Counter(log)
    yield from (f"a line that nobody wrote: {line!r}" for line in found if line not in tried)
    for line, attempt in tried.items():
        if found[line] > 1 or (attempt.outcome == "ok" and not found[line]):
            yield f"in the log {found[line]} times: {attempt}"
    landed = [tried[line] for line in log if line in tried and tried[line].outcome == "ok"]
    if sorted(landed, key=lambda a: a.writer) != sorted(landed, key=lambda a: (a.writer, a.number)):
        yield "a writer's appends are out of order"


def _check_files(work: Path, attempts: list[Attempt]) -> Iterator[str]:
    latest: dict[Path, Attempt] = {}
    for attempt in attempts:
        writer, kind, number, outcome, _ = attempt
        path = work / writer / str(number)
        if kind in ("create", "upload"):
            whole = load.content(writer, number, large=kind == "upload")
            found = path.read_bytes() if path.exists() else b""
            if found != whole and (outcome == "ok" or found):
                yield f"{len(found)} bytes that are not what was written: {attempt}"
        elif outcome == "ok" and kind == "mkdir" and not path.is_dir():
            yield f"a lost folder: {attempt}"
        elif outcome == "ok" and kind in ("overwrite", "replace"):
            latest[work / writer / kind] = attempt
    for path, attempt in latest.items():
        found = path.read_bytes()
        number = int(found.partition(b"\n")[0] or -1)
        if number < attempt.number or found != load.content(attempt.writer, number, large=False):
            yield f"save {number} is there, torn or older than {attempt}"


def _check_counter(value: int, attempts: list[Attempt]) -> Iterator[str]:
    tried = [attempt for attempt in attempts if attempt.kind == "count"]
    given = Counter(attempt.result for attempt in tried if attempt.outcome == "ok")
    yield from (f"{times} holders of the lock counted to {n}" for n, times in given.items() if times > 1)
    if not max(given, default=0) <= value <= len(tried):
        yield f"the counter is {value}, after {len(tried)} tries of which one reached {max(given)}"
