"""A million rows through a mount, beside psql; and with --data, that a folder of tables comes back whole."""

import csv
import hashlib
import re
import subprocess
import sys
from argparse import Namespace
from pathlib import Path
from statistics import median

import psycopg
from psycopg import sql

from bench.checks import check, find_program, watchdog
from bench.command import execute, new_parser, say, scaled
from bench.deployment import Deployment, Mount, deployed
from bench.report import Report, Target
from bench.s3 import running_minio
from bench.timing import timed

ROWS, ROUNDS, GLANCES, ROW_READS = 1_000_000, 3, 9, 2000
UNDONE_ROWS = 100_000
BESIDE_COPY = Target("under", 4, "x")
AT_ONCE = Target("under", 200, "ms")
BESIDE_QUERY = Target("under", 10, "x")

_TABLE = "(id bigint primary key, name text not null, note text, amount numeric, seen timestamptz, doc jsonb)"
_FILL = """insert into big select n, 'name ' || n, case when n %% 3 = 0 then 'a, "quoted" note' end, n * 0.01,
    '2024-01-01'::timestamptz + n * interval '1 second', jsonb_build_object('n', n) from
    generate_series(1, %s) n"""
# The narrowest type that all of a column's cells have.
_TYPES = {
    "bigint": r"-?[1-9]\d*|0",
    "numeric": r"-?\d+\.\d+",
    "timestamp": r"\d{4}-\d\d-\d\dT[\d:]+",
    "text": r"(?s).*",
}


class Bench:
    def __init__(
        self, deployment: Deployment, mount: Mount, database: psycopg.Connection, folder: Path
    ) -> None:
        self.deployment, self.mount, self.database, self.folder = deployment, mount, database, folder
        self.db = mount.path / "db"
        self._url = deployment.database_url.replace("/cairnfs?", "/app?")
        self._psql = find_program("psql", "install postgresql-client")
        deployment.mountctl("source", "add", "/db", self._url, "--writable", "--allow-delete")

    def psql(self, command: str) -> None:
        subprocess.run(
            [self._psql, "-qX", self._url, "-c", "set timezone = 'UTC'", "-c", command], check=True
        )

    def peak_mebibytes(self) -> float:
        return (
            int(re.search(r"VmHWM:\s*(\d+) kB", Path(f"/proc/{self.mount.pid}/status").read_text())[1]) / 1024
        )


def shell(script: str, *arguments: Path) -> None:
    subprocess.run(["bash", "-c", script, "bash", *arguments], check=True, stdout=subprocess.DEVNULL)


def digest(path: Path) -> bytes:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").digest()


def measure(options: Namespace, folder: Path) -> Report:
    report = Report("Sources")
    with (
        running_minio(folder / "s3", report.versions) as s3,
        deployed(folder / "cairnfs", s3, report.versions) as deployment,
    ):
        deployment.mountctl("sql", "create database app")
        mount = deployment.mount("reader")
        with psycopg.connect(deployment.database_url, dbname="app", autocommit=True) as database:
            bench = Bench(deployment, mount, database, folder)
            if options.data:
                round_trip(report, bench, sorted(options.data.glob("*.csv")))
            rows = scaled(ROWS, options.scale, least=1000)
            say(f"Making {rows:,} rows")
            database.execute(f"create table big {_TABLE}; create table loaded {_TABLE}")
            database.execute(_FILL, [rows])
            database.execute("vacuum analyze")
            with watchdog(options.limit, deployment.kill_mounts):
                glances(report, bench)
                one_row(report, bench, rows)
                whole_table(report, bench, rows)
                undoing(report, bench, min(rows, UNDONE_ROWS))
    return report


def round_trip(report: Report, bench: Bench, files: list[Path]) -> None:
    """Each file becomes a table. Its key is its first column, or if that repeats, its first two."""
    check(bool(files), "the --data folder has no .csv files")
    total = 0
    for file in files:
        with file.open(newline="") as text:
            header, *rows = csv.reader(text)
        columns = [
            sql.SQL("{} {}").format(sql.Identifier(name), sql.SQL(_type_of(cells)))
            for name, *cells in zip(header, *rows, strict=True)
        ]
        key = sql.SQL(", ").join(
            map(sql.Identifier, header[: 1 if len({row[0] for row in rows}) == len(rows) else 2])
        )
        table, copy = (sql.Identifier(name).as_string() for name in (file.stem, f"{file.stem}_again"))
        for name in (table, copy):
            bench.database.execute(
                sql.SQL("create table {} ({}, primary key ({}))").format(
                    sql.SQL(name), sql.SQL(", ").join(columns), key
                )
            )
        bench.psql(rf"\copy {table} from '{file}' csv header")
        shell('cat "$1" >> "$2"', bench.db / file.name, bench.db / f"{file.stem}_again.csv")
        for name, shown in ((table, file.stem), (copy, f"{file.stem}_again")):
            bench.psql(
                rf"\copy (select * from {name} order by {key.as_string()}) to '{bench.folder / shown}' csv "
                r"header"
            )
            check(
                digest(bench.db / f"{shown}.csv")
                == digest(bench.folder / shown)
                == digest(bench.folder / file.stem),
                f"{shown} differs",
            )
        total += len(rows)
    report.add(
        f"rows of {len(files)} tables that read as psql's COPY gives them, and again once written back",
        total,
        "",
    )


def _type_of(cells: list[str]) -> str:
    return next(
        name for name, form in _TYPES.items() if all(re.fullmatch(form, cell) for cell in cells if cell)
    )


def glances(report: Report, bench: Bench) -> None:
    for what, script, path in (
        ("head", 'head "$1"', "big.csv"),
        ("cat \\| head", 'cat "$1" | head', "big.csv"),
        ("ls", 'ls --color=always "$1"', ""),
        ("ls -f \\| head", 'ls -f "$1" | head', "big"),
    ):
        seconds = report.raw[what] = [timed(shell, script, bench.db / path) for _ in range(GLANCES)]
        report.add(f"`{what}`", median(seconds) * 1000, "ms", AT_ONCE)


def one_row(report: Report, bench: Bench, rows: int) -> None:
    ours, bare = [], []
    for n in range(ROW_READS):
        key = n * 7919 % rows + 1
        ours.append(
            timed(
                lambda key=key: check(
                    b'"name %d"' % key in (bench.db / f"big/{key}.json").read_bytes(), "a row differs"
                )
            )
        )
        bare.append(
            timed(
                lambda key=key: bench.database.execute(
                    "select * from big where id = %s", [rows + 1 - key]
                ).fetchone()
            )
        )
    report.raw |= {"row_seconds": ours, "query_seconds": bare}
    report.add("read one row", median(ours) * 1000, "ms")
    report.add("that over the bare query, through psycopg", median(ours) / median(bare), "x", BESIDE_QUERY)


def whole_table(report: Report, bench: Bench, rows: int) -> None:
    ours, theirs, idle = bench.folder / "ours.csv", bench.folder / "theirs.csv", bench.peak_mebibytes()
    seconds: dict[str, list[float]] = {name: [] for name in ("cat", "cp", "copy out", ">>", "copy in")}
    by_key = bench.folder / "by-key.csv"
    bench.psql(rf"\copy (select * from big order by id) to '{by_key}' csv header")
    for _ in range(ROUNDS):
        say("Reading and loading them")
        seconds["copy out"].append(timed(bench.psql, rf"\copy big to '{theirs}' csv header"))
        seconds["cat"].append(timed(shell, 'cat "$1" > "$2"', bench.db / "big.csv", ours))
        check(digest(ours) == digest(by_key), "the export differs from psql's")
        seconds["cp"].append(timed(shell, 'cp "$1" "$2"', bench.db / "big.csv", ours))
        check(digest(ours) == digest(by_key), "the snapshot differs from psql's export")
        for name, work in (
            ("copy in", lambda: bench.psql(rf"\copy loaded from '{theirs}' csv header")),
            (">>", lambda: shell('cat "$1" >> "$2"', ours, bench.db / "loaded.csv")),
        ):
            bench.database.execute("truncate loaded")
            seconds[name].append(timed(work))
            check(
                bench.database.execute("select count(*) from loaded").fetchone() == (rows,),
                "rows are missing",
            )
    report.raw["seconds"] = seconds
    for name, theirs_name in (("cat", "copy out"), ("cp", "copy out"), (">>", "copy in")):
        report.add(f"`{name}` of {rows:,} rows ({ours.stat().st_size >> 20} MiB)", median(seconds[name]), "s")
        report.add(
            "that over psql's `\\copy`",
            median(seconds[name]) / median(seconds[theirs_name]),
            "x",
            BESIDE_COPY,
        )
    report.add("growth of the mount's peak memory over all that", bench.peak_mebibytes() - idle, "MiB")


def undoing(report: Report, bench: Bench, rows: int) -> None:
    """A load that small keeps its rows, which a larger one does not."""
    file, table = bench.folder / "some.csv", bench.db / "loaded.csv"

    def undo_last() -> None:
        status = (bench.mount.path / ".vfs/status").read_text()
        bench.deployment.mountctl("undo", "--commit", re.search(r"^commit: (\d+)", status, re.MULTILINE)[1])

    def content() -> object:
        return bench.database.execute("select count(*), sum(hashtext(t::text)) from loaded t").fetchone()

    say("Undoing loads")
    bench.psql(rf"\copy (select * from big order by id limit {rows}) to '{file}' csv header")
    bench.database.execute("truncate loaded")
    theirs = timed(bench.psql, rf"\copy loaded from '{file}' csv header")
    bench.database.execute("truncate loaded")
    ours = timed(shell, 'cat "$1" >> "$2"', file, table)
    report.add(f"`>>` of {rows:,} rows, which are kept for undo, over psql's `\\copy`", ours / theirs, "x")
    loaded = content()
    report.add("its undo", timed(undo_last), "s")
    check(content() == (0, None), "the undo left rows")
    report.add("the undo of that undo", timed(undo_last), "s")
    report.add(
        "`>` that changes each of them", timed(shell, 'sed "s/,name /,was /" "$1" > "$2"', file, table), "s"
    )
    check(content() != loaded, "the replacement changed nothing")
    report.add("the undo of that", timed(undo_last), "s")
    check(content() == loaded, "the undo did not bring the rows back")


if __name__ == "__main__":
    parser = new_parser("sources", __doc__)
    parser.add_argument("--data", type=Path, metavar="DIR", help="a folder with one CSV file for each table")
    sys.exit(execute(parser.parse_args(), measure))
