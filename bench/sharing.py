"""Many mounts at once: how soon one hears of another, how commits add up, and what an append costs."""

import sys
import time
from argparse import Namespace
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from statistics import median

from bench import content, handovers
from bench.checks import check, watchdog
from bench.command import execute, new_parser, say, scaled
from bench.deployment import Deployment, deployed
from bench.report import SAME_COST, Report, Target
from bench.s3 import running_minio
from bench.timing import percentile, timed

SAMPLES, WARM_UP_SAMPLES = 300, 3
MOUNTS, ROUNDS, ROUND_SECONDS = 8, 3, 5
SHORT_LINES, LONG_LINES, LINES_PER_APPEND = 10, 100_000, 10
HANDOVER = Target("under", 10, "ms")
THROUGHPUT = Target("at least", 1, "x")
HANDOVERS = {
    "an append's `open` until a reader of `.vfs/follow` has the line": handovers.follow,
    "a save's `open` until a reader of `.vfs/watch` has the event": handovers.watch,
    "unlock until a blocked `flock` has the lock": handovers.lock,
}


def measure(options: Namespace, folder: Path) -> Report:
    report = Report("Sharing", notes=["The waiter is always on another mount than the one that acts."])
    samples = scaled(SAMPLES, options.scale, least=5)
    with (
        running_minio(folder / "s3", report.versions) as s3,
        deployed(folder / "cairnfs", s3, report.versions) as deployment,
    ):
        limited = partial(watchdog, options.limit, deployment.kill_mounts)
        first = deployment.mount("agent-0").path
        with limited():
            # While it is the only mount, so that no idle listener slows it and flatters the ratio.
            alone = commit_rates(deployment, [first], ROUND_SECONDS * options.scale)
        second = deployment.mount("agent-1").path
        with limited():
            handover_delays(report, first, second, samples)
        with limited():
            append_cost(report, first, second, scaled(LONG_LINES, options.scale, 2 * SHORT_LINES), samples)
        say(f"Mounting {MOUNTS - 2} more")
        mounts = [first, second, *(deployment.mount(f"agent-{n}").path for n in range(2, MOUNTS))]
        with limited():
            together = commit_rates(deployment, mounts, ROUND_SECONDS * options.scale)
    report.raw["commits_per_second"] = {1: alone, MOUNTS: together}
    report.add(f"one mount with one writer, median of {ROUNDS} rounds", median(alone), "commits/s")
    report.add(f"{MOUNTS} mounts with one writer each", median(together), "commits/s")
    report.add(f"{MOUNTS} mounts over one", median(together) / median(alone), "x", THROUGHPUT)
    return report


def handover_delays(report: Report, first: Path, second: Path, samples: int) -> None:
    for what, sample in HANDOVERS.items():
        say(f"Timing {what}")
        delays = sample(first, second, WARM_UP_SAMPLES + samples)[WARM_UP_SAMPLES:]
        report.raw[f"{sample.__name__}_seconds"] = delays
        report.add(f"{what}, median of {samples}", median(delays) * 1000, "ms", HANDOVER)
        report.add("the same, 95th percentile", percentile(delays, 95) * 1000, "ms")


def append_cost(report: Report, writer: Path, reader: Path, length: int, samples: int) -> None:
    starts = range(0, length, LINES_PER_APPEND)
    say(f"Making a file of {length:,} lines by {len(starts):,} appends")
    for start in starts:
        content.append(writer / "long", content.lines(range(start, min(length, start + LINES_PER_APPEND))))
    say("Timing appends")
    short, long = [], []
    for number in range(samples):
        # A new one each time, or it would soon be short no more.
        name = f"short-{number}"
        content.append(writer / name, content.lines(range(SHORT_LINES)))
        short.append(_timed_append(writer / name, SHORT_LINES))
        long.append(_timed_append(writer / "long", length + number))
    for name, count in [
        ("long", length + samples),
        *((f"short-{n}", SHORT_LINES + 1) for n in range(samples)),
    ]:
        check(
            (reader / name).read_bytes() == content.lines(range(count)), f"{name} differs on the other mount"
        )
    report.raw["append_seconds"] = {SHORT_LINES: short, length: long}
    report.add(f"append to a file of {SHORT_LINES} lines, median of {samples}", median(short) * 1000, "ms")
    report.add(f"append to one of {length:,}, made by {len(starts):,} appends", median(long) * 1000, "ms")
    report.add("the longer over the shorter", median(long) / median(short), "x", SAME_COST)


def commit_rates(deployment: Deployment, mounts: list[Path], seconds: float) -> list[float]:
    """Each mount saves a file of its own again and again. The commits are counted in the log."""
    say(f"Committing on {len(mounts)} of {MOUNTS} mounts")
    names = [f"saved-{len(mounts)}-{number}" for number in range(len(mounts))]
    paths = [mount / name for mount, name in zip(mounts, names, strict=True)]
    rates = []
    with ThreadPoolExecutor(len(mounts)) as pool:
        list(pool.map(partial(_keep_saving, seconds=seconds / 5), paths))
        for _ in range(ROUNDS):
            before, start = deployment.last_commit(), time.perf_counter()
            texts = list(pool.map(partial(_keep_saving, seconds=seconds), paths))
            elapsed = time.perf_counter() - start
            rates.append((deployment.last_commit() - before) / elapsed)
    for name, text in zip(names, texts, strict=True):
        check((mounts[0] / name).read_bytes() == text, f"{name} does not hold its last save")
    return rates


def _timed_append(path: Path, number: int) -> float:
    return timed(content.append, path, content.lines(range(number, number + 1)))


def _keep_saving(path: Path, seconds: float) -> bytes:
    deadline = time.perf_counter() + seconds
    while True:
        text = f"{path.name} at {time.perf_counter_ns()}\n".encode()
        path.write_bytes(text)
        if time.perf_counter() > deadline:
            return text


if __name__ == "__main__":
    sys.exit(execute(new_parser("sharing", __doc__).parse_args(), measure))
