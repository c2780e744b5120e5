"""How a benchmark fails: on wrong content, a missing program, or a step that hangs."""

import shutil
import subprocess
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path


class BenchError(Exception):
    pass


def check(ok: object, problem: str) -> None:
    if not ok:
        raise BenchError(problem)


def find_program(name: str, remedy: str) -> str:
    found = shutil.which(name)
    check(found, f"{name} was not found: {remedy}.")
    return str(Path(found).absolute())


def output_of(*command: str | Path, environment: dict[str, str] | None = None) -> str:
    done = subprocess.run(
        command, capture_output=True, text=True, errors="replace", env=environment, cwd="/",
        stdin=subprocess.DEVNULL, check=False,
    )  # fmt: skip
    check(done.returncode == 0, f"{Path(command[0]).name} failed: {done.stderr.strip()[-300:]}")
    return done.stdout


def wait_until(probe: Callable[[], object], seconds: float, problem: str) -> None:
    deadline = time.monotonic() + seconds
    while True:
        with suppress(OSError):
            if probe():
                return
        check(time.monotonic() < deadline, f"{problem} after {seconds:g} s")
        time.sleep(0.05)


@contextmanager
def watchdog(seconds: float, kill_mounts: Callable[[], None]) -> Iterator[None]:
    """No signal ends a call that waits on a hung mount. Only the death of the mount's process does."""
    fired = threading.Event()

    def fire() -> None:
        fired.set()
        kill_mounts()

    timer = threading.Timer(seconds, fire)
    timer.start()
    try:
        yield
    except (OSError, BenchError):
        if not fired.is_set():
            raise
    finally:
        timer.cancel()
    check(not fired.is_set(), f"not done after {seconds:g} s; --limit allows more")
