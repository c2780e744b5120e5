"""What every benchmark's command has in common: options, progress, a scratch folder and the output."""

import argparse
import math
import shutil
import signal
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout
from pathlib import Path

import msgspec

from backends import CairnError
from bench.checks import BenchError
from bench.machine import await_quiet, describe, mount_table
from bench.report import Report

FAILURES = (BenchError, CairnError, OSError, subprocess.SubprocessError)
_QUIET_SECONDS = 5
_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


def say(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


def scaled(size: int, scale: float, least: int = 1) -> int:
    return max(least, round(size * scale))


def positive(kind: type) -> Callable[[str], float]:
    def number(text: str) -> float:
        if not 0 < (value := kind(text)) < math.inf:
            raise argparse.ArgumentTypeError(f"{text} is not a number above 0")
        return value

    return number


def new_parser(name: str, description: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog=f"python -m bench.{name}", description=description)
    add = parser.add_argument
    add("--scale", type=positive(float), default=1.0, help="multiplies the sizes; the targets are for 1")
    # Not /tmp, which is often in memory, where fsync costs nothing.
    add("--dir", type=Path, default=Path("/var/tmp"), help="a folder on the disk to use (%(default)s)")
    add("--limit", type=positive(float), default=600, help="seconds after which a step has hung (600)")
    add(
        "--json",
        nargs="?",
        const="-",
        metavar="FILE",
        help="print the raw figures in place of the table, or write them to FILE as well",
    )
    return parser


def execute(options: argparse.Namespace, measure: Callable[[argparse.Namespace, Path], Report]) -> int:
    """Returns the exit status: 1 if something could not be measured. A missed target is not that."""
    for number in _STOP_SIGNALS:
        signal.signal(number, _interrupt)
    try:
        with _scratch(options.dir) as folder, redirect_stdout(sys.stderr):
            quiet = await_quiet(_QUIET_SECONDS * options.scale)
            report = measure(options, folder)
            report.machine = describe(folder)
    except FAILURES as error:
        say(f"The benchmark failed: {error}")
        return 1
    except KeyboardInterrupt:
        return 130
    report.scale = options.scale
    if not quiet:
        report.notes.append("**Something else kept the machine busy when the run began.**")
    raw = msgspec.json.format(msgspec.json.encode(report)).decode()
    print(raw if options.json == "-" else report.markdown())
    if options.json not in (None, "-"):
        Path(options.json).write_text(raw + "\n")
    return int(bool(report.failures))


def _interrupt(*_: object) -> None:
    # A second Ctrl-C must not cut the cleaning short.
    for number in _STOP_SIGNALS:
        signal.signal(number, lambda *_: say("Still cleaning up."))
    raise KeyboardInterrupt


@contextmanager
def _scratch(parent: Path) -> Iterator[Path]:
    folder = Path(tempfile.mkdtemp(prefix="cairnfs-bench-", dir=parent)).resolve()
    try:
        # Under root, Postgres runs as another user, and keeps its data here only if it can get in.
        folder.chmod(0o711)
        yield folder
    finally:
        for point in mount_table():
            if folder in point.parents:
                subprocess.run(["fusermount3", "-uz", point], timeout=30, check=False)
        shutil.rmtree(folder)
