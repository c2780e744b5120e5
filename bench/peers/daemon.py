"""A peer's server or mount, as a child process with a log."""

import os
import subprocess
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from bench.checks import BenchError, wait_until
from bench.machine import mount_table

_START_SECONDS = 90


@contextmanager
def running(
    command: Sequence[str | Path], folder: Path, ready: Callable[[], object]
) -> Iterator[subprocess.Popen]:
    log = folder / "log"
    with log.open("wb") as output:
        process = subprocess.Popen(
            command,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            cwd=folder,
            start_new_session=True,
            # The caller's credentials, proxies and settings must not reach it.
            env={"PATH": os.environ["PATH"], "HOME": str(folder), "AWS_EC2_METADATA_DISABLED": "true"},
        )

    def started() -> object:
        # Not by its command line in /proc: between fork and exec that is the parent's, or empty.
        if (status := process.poll()) is not None:
            raise BenchError(f"it exited with status {status}")
        return ready()

    try:
        try:
            wait_until(started, _START_SECONDS, "it was not ready")
        except BenchError as error:
            ending = log.read_text(errors="replace").strip()[-400:] or "(empty)"
            raise BenchError(f"{Path(command[0]).name}: {error}. Its log ends: {ending}") from error
        yield process
    finally:
        # Its data is about to be removed, so a graceful end would only be slower.
        process.kill()
        process.wait()


@contextmanager
def mounted(command: Sequence[str | Path], point: Path) -> Iterator[subprocess.Popen]:
    point.mkdir(parents=True)
    try:
        with running(command, point.parent, lambda: point in mount_table()) as process:
            yield process
    finally:
        if point in mount_table():
            subprocess.run(["fusermount3", "-uz", point], timeout=30, check=False)
