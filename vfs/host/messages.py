"""Telling the user what is going on. It goes to standard error, since standard output is for results."""

import sys


def say(text: str) -> None:
    if sys.stderr:
        sys.stderr.write(f"{text}\n")
        sys.stderr.flush()


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def size_text(size: float) -> str:
    for unit in ("bytes", "KiB", "MiB", "GiB"):
        if size < 1024:
            return f"{size:,.{0 if unit == 'bytes' else 1}f} {unit}"
        size /= 1024
    return f"{size:,.1f} TiB"
