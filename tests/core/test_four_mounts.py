"""Four mounts, each its own process and its own agent, all at once."""

import fcntl
import multiprocessing
import os
import sqlite3
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing

import pytest

from tests.actors import append, error_of

RACES = 25
ROWS = 15
_line_up = None


@pytest.fixture(scope="module")
def roots(site, planner_root, executor_root):
    extra = []
    for name in ("third", "fourth"):
        site.call("agent", "add", name, "write:/")
        extra.append(site.mount(name))
    yield [planner_root, executor_root, *extra]
    for root in extra:
        site.call("unmount", "--force", root)


@pytest.fixture
def mounts(roots, here):
    return [root / here[1:] for root in roots]


def _share(barrier):
    global _line_up  # noqa: PLW0603
    _line_up = barrier


def _start(work, folder, me):
    _line_up.wait()
    return work(folder, me)


def together(work, mounts):
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload([__name__])
    with ProcessPoolExecutor(4, context, _share, (context.Barrier(4, timeout=60),)) as pool:
        return list(pool.map(_start, [work] * 4, mounts, range(4)))


def line(me, number):
    return f"{me} {number} {'x' * (number % 90)}\n"


def append_500(folder, me):
    for number in range(500):
        append(folder / "log", line(me, number))


def test_2000_of_2000_appends_land_whole_and_in_each_writers_order(mounts):
    together(append_500, mounts)
    [text] = {(mount / "log").read_text() for mount in mounts}
    by_writer = sorted(text.splitlines(keepends=True), key=lambda found: found[0])
    assert by_writer == [line(me, number) for me in range(4) for number in range(500)]


def count_in_the_locked_file(folder, me):
    for _ in range(50):
        with (folder / "counter").open("r+") as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            value = int(file.read())
            file.seek(0)
            file.write(str(value + 1))


def count_beside_the_locked_file(folder, me):
    for _ in range(50):
        with (folder / "lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            (folder / "counter").write_text(str(int((folder / "counter").read_text()) + 1))


@pytest.mark.parametrize("count", [count_in_the_locked_file, count_beside_the_locked_file])
def test_a_counter_under_flock_is_exact(site, here, mounts, count):
    (mounts[0] / "counter").write_text("0")
    together(count, mounts)
    assert [(mount / "counter").read_text() for mount in mounts] == ["200"] * 4
    assert f"{here}/" not in site.call("conflicts", "--all")


def _race(attempt):
    outcomes = []
    for number in range(RACES):
        _line_up.wait()
        outcomes.append(error_of(attempt, number) or "won")
    return outcomes


def race_to_create(folder, me):
    return _race(lambda number: (folder / f"prize-{number}").touch(exist_ok=False))


def race_to_mkdir(folder, me):
    return _race(lambda number: (folder / f"prize-{number}").mkdir())


def race_to_link(folder, me):
    return _race(lambda number: os.link(folder / f"task-{me}", folder / f"prize-{number}"))


def race_to_rename(folder, me):
    return _race(lambda number: (folder / f"task-{number}").rename(folder / f"prize-{number}.{me}"))


@pytest.mark.parametrize(
    ("race", "loss"),
    [
        (race_to_create, "EEXIST"),
        (race_to_mkdir, "EEXIST"),
        (race_to_link, "EEXIST"),
        (race_to_rename, "ENOENT"),
    ],
)
def test_every_race_has_one_winner(mounts, race, loss):
    for number in range(RACES):
        (mounts[0] / f"task-{number}").touch()
    rounds = list(zip(*together(race, mounts), strict=True))
    assert [sorted(outcomes) for outcomes in rounds] == [[loss] * 3 + ["won"]] * RACES
    prizes = {
        f"prize-{number}" + (f".{outcomes.index('won')}" if race is race_to_rename else "")
        for number, outcomes in enumerate(rounds)
    }
    assert [{path.name for path in mount.glob("prize-*")} for mount in mounts] == [prizes] * 4


def insert_rows(folder, me):
    with closing(sqlite3.connect(folder / "db", timeout=100, isolation_level=None)) as database:
        for number in range(ROWS):
            database.execute("insert into t values (?, ?, ?)", (me, number, line(me, number) * 30))


def test_a_sqlite_database_written_from_all_has_every_row(mounts):
    with closing(sqlite3.connect(mounts[0] / "db")) as database:
        database.execute("create table t (writer, number, text, primary key (writer, number))")
    together(insert_rows, mounts)
    for mount in mounts:
        with closing(sqlite3.connect(mount / "db")) as database:
            assert database.execute("pragma journal_mode").fetchall() == [("delete",)]
            assert database.execute("pragma integrity_check").fetchall() == [("ok",)]
            assert database.execute("select * from t order by 1, 2").fetchall() == [
                (me, number, line(me, number) * 30) for me in range(4) for number in range(ROWS)
            ]


def section(me, edits):
    return f"# Section {me}\n" + "".join(f"edit {me}.{number}\n" for number in range(edits)) + f"End {me}\n\n"


def _edit(folder, me, save):
    for number in range(50):
        text = (folder / "plan.md").read_text()
        save(text.replace(f"End {me}\n", f"edit {me}.{number}\nEnd {me}\n"))


def edit_in_place(folder, me):
    _edit(folder, me, (folder / "plan.md").write_text)


def edit_by_rename(folder, me):
    def save(text):
        (folder / f"plan.md.tmp.{me}").write_text(text)
        (folder / f"plan.md.tmp.{me}").rename(folder / "plan.md")

    _edit(folder, me, save)


def edit_either_way(folder, me):
    (edit_in_place, edit_by_rename)[me % 2](folder, me)


@pytest.mark.parametrize("edit", [edit_in_place, edit_by_rename, edit_either_way])
def test_four_agents_edit_their_own_sections_50_times_and_every_edit_is_there(site, here, mounts, edit):
    (mounts[0] / "plan.md").write_text("".join(section(me, 0) for me in range(4)))
    together(edit, mounts)
    expected = "".join(section(me, 50) for me in range(4))
    assert [(mount / "plan.md").read_text() for mount in mounts] == [expected] * 4
    assert f"{here}/" not in site.call("conflicts")
    assert f"{here}/" in site.call("conflicts", "--all"), "no save was stale, so nothing was shown"
