"""A writer that carries on through any failure, and notes outside the mount what was acknowledged.

Its ledger has a line for each attempt: the kind of write, its number, `ok` or an errno, and any result.
"""

import errno
import fcntl
import itertools
import os
import random
import select
import sys
import time
from pathlib import Path


def content(writer: str, number: int, *, large: bool) -> bytes:
    dice = random.Random(f"{writer} {number}")
    size = dice.randrange(150_000, 400_000) if large else dice.randrange(2000)
    return b"%d\n" % number + dice.randbytes(size)


def line(writer: str, number: int) -> bytes:
    return f"{writer} {number} {'x' * (number % 100)}\n".encode()


def _write(path: Path, mode: str, data: bytes) -> None:
    with path.open(mode) as file:
        file.write(data)


def append(work: Path, writer: str, number: int) -> None:
    _write(work / "log", "ab", line(writer, number))


def create(work: Path, writer: str, number: int) -> None:
    _write(work / writer / str(number), "xb", content(writer, number, large=False))


def upload(work: Path, writer: str, number: int) -> None:
    _write(work / writer / str(number), "xb", content(writer, number, large=True))


def overwrite(work: Path, writer: str, number: int) -> None:
    _write(work / writer / "overwrite", "wb", content(writer, number, large=False))


def replace(work: Path, writer: str, number: int) -> None:
    scratch = work / writer / f"replace.tmp.{number}"
    _write(scratch, "xb", content(writer, number, large=False))
    scratch.rename(work / writer / "replace")


def mkdir(work: Path, writer: str, number: int) -> None:
    (work / writer / str(number)).mkdir()


def count(work: Path, writer: str, number: int) -> int:
    with (work / "counter").open("r+b", buffering=0) as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        value = int(file.read()) + 1
        os.pwrite(file.fileno(), b"%d" % value, 0)
    return value


WRITES = (append, append, append, create, upload, overwrite, replace, mkdir, count)


def main(work: Path, writer: str, ledger: Path, seed: str) -> None:
    """Runs until its standard input ends."""
    dice = random.Random(f"{seed} {writer}")
    with ledger.open("w", buffering=1) as notes:
        for number in itertools.count():
            if select.select([sys.stdin], [], [], 0.02)[0]:
                return
            write = dice.choice(WRITES)
            try:
                outcome = f"ok {write(work, writer, number) or 0}"
            except OSError as error:
                outcome = f"{errno.errorcode[error.errno]} 0"
                time.sleep(0.1)
            notes.write(f"{write.__name__} {number} {outcome}\n")


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2], Path(sys.argv[3]), sys.argv[4])
