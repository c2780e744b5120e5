"""Processes that outlive the command that starts them, and the locks by which they are found."""

import fcntl
import os
import struct
import subprocess
import sys
from contextlib import suppress
from importlib import import_module
from pathlib import Path

from vfs.host.interpreter import PYTHON, collect_rarely
from vfs.host.settings import Home

# What such a process tells its starter; anything else is why it failed.
READY = b"ready\n"

_MAX_LOG_SIZE = 8 << 20
_FLOCK = "hhqqi"
_NOT_PASSED_ON = ("MOUNTCTL_DATABASE", "MOUNTCTL_TOKEN", "NOTIFY_SOCKET")


def command_for(module: str) -> list[str]:
    """What calls the module's `run_detached`."""
    return [*PYTHON, "-m", __name__, module]


def environment_for(home: Home) -> dict[str, str]:
    environment = {key: value for key, value in os.environ.items() if key not in _NOT_PASSED_ON}
    if "MOUNTCTL_HOME" in environment:
        environment["MOUNTCTL_HOME"] = environment["MOUNTCTL_HOME"] and str(home.data)
    return environment


def start_detached(home: Home, module: str, orders: bytes, log: Path) -> bytes:
    """Returns the answer of the module's `run_detached`. Secrets reach it only in `orders`, on stdin."""
    if log.exists() and log.stat().st_size > _MAX_LOG_SIZE:
        log.replace(log.with_suffix(".old"))
    with log.open("ab") as output:
        process = subprocess.Popen(
            command_for(module),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=output,
            cwd="/",
            env=environment_for(home),
            start_new_session=True,
        )
    assert process.stdin
    assert process.stdout
    with suppress(BrokenPipeError), process.stdin:
        process.stdin.write(orders)
    with process.stdout:
        answer = process.stdout.read()
    if answer != READY:
        process.wait()
    return answer


def holder_of(lock: Path) -> int | None:
    """Asked of the kernel, so it is never stale."""
    try:
        with lock.open("rb") as file:
            answer = fcntl.fcntl(file, fcntl.F_GETLK, struct.pack(_FLOCK, fcntl.F_WRLCK, 0, 0, 0, 0))
    except FileNotFoundError:
        return None
    kind, *_, pid = struct.unpack(_FLOCK, answer)
    return None if kind == fcntl.F_UNLCK else int(pid)


if __name__ == "__main__":
    collect_rarely()
    import_module(sys.argv[1]).run_detached()
