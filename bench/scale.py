"""Everyday operations at 1,000, 155,000 and 1,550,000 pages, a huge folder, and a mount's memory."""

import os
import random
import sys
from argparse import Namespace
from collections import defaultdict
from contextlib import ExitStack
from pathlib import Path
from statistics import median

import psycopg

from bench import content
from bench.checks import check, output_of, watchdog
from bench.command import execute, new_parser, say, scaled
from bench.deployment import Deployment, deployed
from bench.machine import await_quiet, peak_mebibytes
from bench.report import SAME_COST, Report, Target
from bench.s3 import running_minio
from bench.timing import timed

FEW, MANY, COPIES = 1000, 155_000, 10
PAGES_PER_FOLDER, PAGE_SIZE, HUGE_FOLDER, ROUNDS, RENAMES = 100, 1024, 100_000, 8, 40
LISTINGS = 5
NEAR_SAME, IMPORT = Target("under", 2, "x"), Target("at least", 5000, "files/s")
RUN, IDLE, IDLE_WITH_S3 = Target("under", 1, "s"), Target("under", 80, "MiB"), Target("under", 120, "MiB")


def _page(number: int) -> bytes:
    return f"{number}\n".encode() + content.small_body(number % 1000)[:PAGE_SIZE]


def _path(number: int) -> str:
    return f"topic-{number // PAGES_PER_FOLDER}/page-{number}.md"


def write_pages(folder: Path, count: int) -> Path:
    for number in range(count):
        if number % PAGES_PER_FOLDER == 0:
            (folder / _path(number)).parent.mkdir(parents=True)
        (folder / _path(number)).write_bytes(_page(number))
    return folder


class Sized:
    """A server of its own, with some copies of a folder of pages."""

    def __init__(self, deployment: Deployment, pages: int, copies: int) -> None:
        self.deployment, self._pages, self._copies = deployment, pages, copies
        self.files = pages * copies
        self.seconds: dict[str, list[float]] = defaultdict(list)
        self._random = random.Random(0)

    def fill(self, source: Path) -> float:
        seconds = 0.0
        for copy in range(self._copies):
            say(f"Importing {self._pages:,} pages, {copy + 1} of {self._copies}")
            seconds += timed(self.deployment.mountctl, "import", source, f"/part-{copy}")
        self.deployment.site.call("agent", "add", "sampler", "write:/")
        return seconds

    def sample(self, round_number: int) -> None:
        """On a new mount, so that nothing is cached, and in ten folders drawn from all."""
        site, root = self.deployment.site, self.deployment.site.folder / "sampler"
        self._time("mounting", self.deployment.mountctl, "mount", "sampler", root)
        try:
            for topic in self._random.sample(range(self._pages // PAGES_PER_FOLDER), FEW // PAGES_PER_FOLDER):
                part, number = (
                    f"part-{self._random.randrange(self._copies)}",
                    topic * PAGES_PER_FOLDER + round_number,
                )
                page = root / part / _path(number)
                page.parent.stat()
                self._time("`stat`", page.stat)
                self._time("`open` and read", _expect, page, _page(number))
                self._time("a save", page.write_bytes, _page(number) + b"edited\n")
                self._time("`log PATH`", site.call, "log", f"/{part}/{_path(number)}")
            # Last of all, since a log must follow each rename.
            for _ in range(RENAMES if round_number == ROUNDS - 1 else 0):
                self._time("renaming a top folder", os.rename, root / "part-0", root / "moved")
                self._time("renaming a top folder", os.rename, root / "moved", root / "part-0")
        finally:
            site.call("unmount", "--force", root)

    def _time(self, what: str, *call: object) -> None:
        self.seconds[what].append(timed(*call))


def _expect(path: Path, data: bytes) -> None:
    check(path.read_bytes() == data, f"{path.name} differs")


def measure(options: Namespace, folder: Path) -> Report:
    report = Report("Scale")
    many = scaled(MANY // FEW, options.scale, least=2) * FEW
    sources = {count: write_pages(folder / f"pages-{count}", count) for count in (FEW, many)}
    with running_minio(folder / "s3", report.versions) as s3, ExitStack() as cleanup:
        sizes = []
        for number, (pages, copies) in enumerate([(FEW, 1), (many, 1), (many, COPIES)]):
            name = f"size-{number}"
            sized = Sized(
                cleanup.enter_context(deployed(folder / name, s3, report.versions, name)), pages, copies
            )
            await_quiet(30)
            speed = sized.files / sized.fill(sources[pages])
            if pages == many:
                report.add(f"`import` of {sized.files:,} pages of 1 KiB", speed, "files/s", IMPORT)
                report.add("the database, for each page", _database_bytes(sized) / sized.files / 1024, "KiB")
            sizes.append(sized)
        await_quiet(60)
        compare(report, sizes)
        for step, sized in ((sandbox, sizes[1]), (walk, sizes[1]), (walk, sizes[2])):
            with watchdog(options.limit, sized.deployment.kill_mounts):
                step(report, sized)
        with watchdog(options.limit, sizes[0].deployment.kill_mounts):
            huge_folder(report, sizes[0].deployment, folder, scaled(HUGE_FOLDER, options.scale, least=100))
    return report


def _database_bytes(sized: Sized) -> int:
    with psycopg.connect(sized.deployment.database_url) as connection:
        return connection.execute("select pg_database_size(current_database())").fetchone()[0]


def compare(report: Report, sizes: list[Sized]) -> None:
    for number in range(ROUNDS):
        say(f"Round {number + 1} of {ROUNDS}")
        for sized in sizes:
            sized.sample(number)
    for what, seconds in sizes[0].seconds.items():
        report.add(f"{what} at {FEW:,} files, median", median(seconds) * 1000, "ms")
        for sized in sizes[1:]:
            report.add(
                f"at {sized.files:,}, over that",
                median(sized.seconds[what]) / median(seconds),
                "x",
                NEAR_SAME,
            )


def sandbox(report: Report, sized: Sized) -> None:
    runs = [timed(sized.deployment.mountctl, "run", "sampler", "--", "true") for _ in range(7)]
    report.add(f"`mountctl run AGENT -- true` at {sized.files:,} files, median", median(runs), "s", RUN)
    mount = sized.deployment.mount("idler")
    os.listdir(mount.path)
    report.add("an idle mount", peak_mebibytes(mount.pid, "VmRSS"), "MiB", IDLE)
    content.write_large(mount.path / "block", 1)
    report.add("once it has used S3", peak_mebibytes(mount.pid, "VmRSS"), "MiB", IDLE_WITH_S3)


def walk(report: Report, sized: Sized) -> None:
    say(f"Walking {sized.files:,} files")
    mount = sized.deployment.mount("walker")

    def find() -> None:
        found = output_of("find", mount.path, "-name", "page-*", "-printf", ".")
        check(len(found) == sized.files, f"find saw {len(found):,} pages")

    report.add(f"`find` over {sized.files:,} files", timed(find), "s")
    report.add("that mount's peak memory", peak_mebibytes(mount.pid), "MiB")


def _list(folder: Path, count: int) -> None:
    check(len(os.listdir(folder)) == count, "names are missing")


def huge_folder(report: Report, deployment: Deployment, scratch: Path, entries: int) -> None:
    seconds: dict[int, list[float]] = {entries // 10: [], entries: []}
    for count in seconds:
        (source := scratch / f"flat-{count}").mkdir()
        for number in range(count):
            (source / f"{number}.md").touch()
        deployment.mountctl("import", source, "/" + source.name)
    for number in range(LISTINGS):
        for count, times in seconds.items():
            say(f"Listing a folder of {count:,}")
            root = deployment.mount(f"lister-{count}-{number}").path
            times.append(timed(_list, root / f"flat-{count}", count))
    for count, times in seconds.items():
        report.add(f"listing a folder of {count:,}, cold, median", median(times), "s")
    each = {count: median(times) / count for count, times in seconds.items()}
    report.add(
        "an entry of the larger, over one of the smaller", each[entries] / each[entries // 10], "x", SAME_COST
    )


if __name__ == "__main__":
    sys.exit(execute(new_parser("scale", __doc__).parse_args(), measure))
