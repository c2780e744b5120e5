"""A database that is 20 ms away: the round trips that each operation takes, and a cold grep -r."""

import os
import sys
import time
from argparse import Namespace
from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from statistics import median
from typing import BinaryIO

from psycopg.conninfo import conninfo_to_dict

from bench import content
from bench.checks import check, output_of, watchdog
from bench.command import execute, new_parser, say, scaled
from bench.deployment import Deployment, deployed
from bench.report import Report, Target
from bench.s3 import running_minio
from bench.timing import timed
from tests.services.proxy import PostgresProxy

DELAY, REPEATS, FILES = 0.02, 15, 1000
GREP, SAVE = Target("under", 3, "s"), Target("at most", 2, "")
# No program waits for heartbeats or for the audit trail.
_BACKGROUND = (b"api_renew", b"api_report")


class Distance(PostgresProxy):
    """Holds back each message that the client awaits an answer to."""

    calls = 0

    def _read_request(self, stream: BinaryIO, *, first: bool) -> tuple[bytes, bytes]:
        name, message = super()._read_request(stream, first=first)
        self.calls += bool(name) and name not in _BACKGROUND
        if first or name or message[:1] in (b"S", b"Q"):
            time.sleep(DELAY)
        return name, message


def measure(options: Namespace, folder: Path) -> Report:
    report = Report("A distant database")
    with (
        running_minio(folder / "s3", report.versions) as s3,
        deployed(folder / "cairnfs", s3, report.versions) as deployment,
        watchdog(options.limit, deployment.kill_mounts),
    ):
        near = conninfo_to_dict(deployment.database_url)
        with closing(Distance(Path(f"{near['host']}/.s.PGSQL.{near['port']}"))) as distance:
            url = f"postgresql://postgres@127.0.0.1:{distance.port}/{near['dbname']}?sslmode=disable&gssencmode=disable"
            operations(
                report,
                deployment.mount("worker", database=url).path,
                distance,
                scaled(REPEATS, options.scale, 3),
            )
            for folders in (1, 50, 250):
                cold_grep(
                    report, deployment, url, distance, folder, scaled(FILES, options.scale, 100), folders
                )
            deployment.kill_mounts()
    return report


def _save_by_rename(path: Path) -> None:
    path.with_suffix(".tmp").write_bytes(b"third")
    path.with_suffix(".tmp").replace(path)


def operations(report: Report, root: Path, distance: Distance, repeats: int) -> None:
    work: dict[str, Callable[[Path], object]] = {
        "make a file, with content": lambda path: path.write_bytes(b"first"),
        "`stat`": Path.stat,
        "read": Path.read_bytes,
        "save in place": lambda path: path.write_bytes(b"second"),
        "append": lambda path: content.append(path, b"more"),
        "save by rename": _save_by_rename,
        "list a folder": lambda path: os.listdir(path.parent),
        "`mkdir`": lambda path: path.with_suffix("").mkdir(),
        "rename": lambda path: path.rename(path.with_suffix(".old")),
        "remove": lambda path: path.with_suffix(".old").unlink(),
    }
    (root / "own").mkdir()
    for what, operation in work.items():
        say(what)
        seconds, calls = [], []
        for number in range(repeats):
            before = distance.calls
            seconds.append(timed(operation, root / "own" / f"{number}.md"))
            calls.append(distance.calls - before)
            # What an operation sets off must not count against the next.
            time.sleep(3 * DELAY)
        report.add(f"{what}: round trips", median(calls), "", SAVE if what == "save in place" else None)
        report.add(f"{what}: time", median(seconds) * 1000, "ms")


def cold_grep(
    report: Report,
    deployment: Deployment,
    url: str,
    distance: Distance,
    scratch: Path,
    files: int,
    folders: int,
) -> None:
    name, each = f"in-{folders}", max(files // folders, 1)
    for number in range(folders):
        content.write_small(scratch / name / str(number), range(number * each, (number + 1) * each))
    deployment.mountctl("import", scratch / name, f"/{name}")
    root = deployment.mount(f"reader-{folders}", "--lag", "1", database=url).path
    before, began = distance.calls, time.perf_counter()
    hits = output_of("grep", "-r", content.NEEDLE, root / name)
    seconds = time.perf_counter() - began
    check(len(hits.splitlines()) == len(range(0, folders * each, content.NEEDLE_EVERY)), "grep missed files")
    what = f"cold `grep -r` of {folders * each:,} files in {folders} folder(s), with `--lag 1`"
    report.add(what, seconds, "s", GREP)
    report.add("its round trips", distance.calls - before, "")


if __name__ == "__main__":
    sys.exit(execute(new_parser("distant", __doc__).parse_args(), measure))
