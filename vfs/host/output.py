"""Printing: results go to standard output, and everything else to standard error."""

import json
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import click

_REPORT_EVERY = 2.0
_WIDEST_PADDED = 60


def say(text: str) -> None:
    click.echo(text, err=True)


def print_json(value: object) -> None:
    click.echo(json.dumps(value, indent=2, default=str))


def print_table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    lines = [[title.upper() for title in header], *rows]
    widths = [min(_WIDEST_PADDED, max(len(line[n]) for line in lines)) for n in range(len(header))]
    click.echo("\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines))


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def size_text(size: float) -> str:
    for unit in ("bytes", "KiB", "MiB", "GiB"):
        if size < 1024:
            return f"{size:,.{0 if unit == 'bytes' else 1}f} {unit}"
        size /= 1024
    return f"{size:,.1f} TiB"


@contextmanager
def progress(doing: str, noun: str = "file") -> Iterator[Callable[[int, int, int, int], None]]:
    """A bar on a terminal, and otherwise a line every two seconds. With a count of 0, it gives only sizes."""

    def counted(count: int, counts: int, after: str = "") -> str:
        return f"{doing} {count:,} of {plural(counts, noun)}{after}" if counts else doing

    if sys.stderr.isatty():
        from rich.console import Console
        from rich.progress import Progress

        with Progress(console=Console(stderr=True), transient=True) as bar:
            task = bar.add_task(doing, total=None)
            yield lambda count, size, counts, sizes: bar.update(
                task, description=counted(count, counts), completed=size, total=sizes
            )
        return
    reported = -_REPORT_EVERY

    def report(count: int, size: int, counts: int, sizes: int) -> None:
        nonlocal reported
        if time.monotonic() - reported >= _REPORT_EVERY:
            reported = time.monotonic()
            say(f"{counted(count, counts, ',')} {size_text(size)} of {size_text(sizes)}")

    yield report


def say_now_and_then() -> Callable[[str], None]:
    """For work whose size is not known. It says nothing of work that is soon done."""
    said = time.monotonic()

    def report(text: str) -> None:
        nonlocal said
        if time.monotonic() - said >= _REPORT_EVERY:
            said = time.monotonic()
            say(text)

    return report
