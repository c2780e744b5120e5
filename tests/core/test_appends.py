"""A channel is a file that agents append to."""

import os
import signal
from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest

from tests.actors import Cast, append, control, error_of, errors
from tests.site import shell, soon

APPENDING = os.O_WRONLY | os.O_APPEND | os.O_CREAT


@pytest.fixture
def cast():
    with Cast() as processes:
        yield processes


@pytest.fixture
def appender(site, here, planner, guest):
    (planner / "log").write_text("one\n")
    site.call("agent", "set", "guest", f"append:{here}")
    os.listdir(guest.parent)
    return guest


def test_append_access_may_create_files_and_add_to_their_ends(appender, planner):
    shell(
        'cd "$G"; echo two >> log; echo first > new; echo second >> new; mkdir d; echo x >> d/f', G=appender
    )
    texts = [(planner / name).read_text() for name in ("log", "new", "d/f")]
    assert texts == ["one\ntwo\n", "first\nsecond\n", "x\n"]


def test_append_access_may_not_change_what_is_there(appender, planner):
    log = appender / "log"
    (appender / "new").write_text("x")
    attempts = {
        "overwrite": (log.write_text, "x"),
        "update": (os.open, log, os.O_RDWR),
        "truncate": (os.truncate, log, 1),
        "chmod": (log.chmod, 0o600),
        "remove": (log.unlink,),
        "rename": (log.rename, appender / "other"),
        "rename over": (os.rename, appender / "new", log),
    }
    assert {kind: error_of(*call) for kind, call in attempts.items()} == dict.fromkeys(attempts, "EACCES")
    assert "may only add to it" in errors(appender)
    assert (planner / "log").read_text() == "one\n"


def test_appends_go_to_the_true_end_however_long_the_file_has_been_open(cast, planner, executor):
    actors = [cast.actor(mount / "log", APPENDING) for mount in (planner, executor)]
    for number in range(6):
        actors[number % 2].do(f"os.write(f, b'{number}'), os.fsync(f)")
    assert [(mount / "log").read_text() for mount in (planner, executor)] == ["012345"] * 2


def test_an_append_to_a_file_that_was_saved_by_rename_lands_in_the_new_one(cast, planner, executor):
    (planner / "log").write_text("one\n")
    actor = cast.actor(executor / "log", APPENDING)
    shell('sed -i s/one/ONE/ "$F"', F=planner / "log")
    for line in (b"two\n", b"three\n"):
        assert actor.do(f"os.write(f, {line}), os.fsync(f)") == (len(line), None)
    assert (planner / "log").read_text() == "ONE\ntwo\nthree\n"


def test_large_appends_from_two_mounts_each_land_whole(planner, executor):
    size = 3 << 20

    def write(mount, letters):
        for letter in letters:
            append(mount / "log", letter * size)

    with ThreadPoolExecutor() as pool:
        list(pool.map(write, (planner, executor), ("abc", "xyz")))
    text = (planner / "log").read_text()
    runs = ["".join(set(text[start : start + size])) for start in range(0, len(text), size)]
    assert [[run for run in runs if run in own] for own in ("abc", "xyz")] == [list("abc"), list("xyz")]
    assert len(text) == 6 * size


def test_only_a_file_held_open_for_appending_is_committed_on_a_timer(cast, planner, executor):
    (planner / "draft").write_text("old")
    writer = cast.actor(planner / "draft", os.O_WRONLY | os.O_TRUNC)
    logger = cast.actor(planner / "log", APPENDING)
    writer.do("os.write(f, b'new')")
    for text in ("1", "12"):
        logger.do(f"os.write(f, b'{text[-1]}')")
        soon(lambda text=text: (executor / "log").read_text() == text, 20)
    assert (executor / "draft").read_text() == "old"


def test_tail_follows_a_file_across_mounts(cast, planner, executor):
    (planner / "log").write_text("one\n")
    tail = cast.start("tail", "-f", "-s", "0.05", executor / "log")
    assert tail.line() == "one\n"
    for line in ("two\n", "three\n"):
        append(planner / "log", line)
        assert tail.line() == line


def test_follow_delivers_each_line_appended_after_it_was_opened(cast, here, planner, executor):
    (planner / "log").write_text("before\n")
    reader = cast.cat(control(executor) / f"follow{here}/log")
    for number in range(20):
        append((planner, executor)[number % 2] / "log", f"{number}\n")
        assert reader.line() == f"{number}\n"
    assert reader.kill() == -signal.SIGKILL


def test_follow_starts_from_an_offset_and_again_when_the_file_is_cut_short(cast, here, planner, executor):
    (planner / "log").write_text("one\ntwo\n")
    reader = cast.cat(control(executor) / f"follow{here}/log?offset=4")
    assert reader.line() == "two\n"
    (planner / "log").write_text("1\n")
    assert reader.line() == "1\n"


def test_follow_finds_no_hidden_file(site, here, planner, guest_root):
    (planner / "log").write_text("secret\n")
    site.call("agent", "set", "guest", f"read:{here}", f"hide:{here}/log")
    assert error_of(os.open, guest_root / f".vfs/follow{here}/log", os.O_RDONLY) == "ENOENT"


def rows_stored_bytes_stored_and_rows_read(database):
    # A connection hands in its counts when it ends.
    others = "select count(*) from pg_stat_activity where backend_type = 'client backend'"
    soon(lambda: database.execute(others).fetchone() == (1,))
    database.execute("select pg_stat_force_next_flush()")
    read = "select sum(seq_tup_read + idx_tup_fetch) from pg_stat_user_tables where relname = any(%s)"
    rows_read = database.execute(read, [["extent", "version", "change", "block"]]).fetchone()[0]
    rows, size = database.execute("select count(*), sum(length(data)) from cairnfs.extent").fetchone()
    return rows, size, rows_read


def test_an_append_costs_the_same_in_a_file_of_100_000_lines_as_in_one_of_10(new_site):
    new_site.call("init")

    def append_all(pieces):
        root = new_site.mount("owner")
        for name, text in pieces:
            append(root / name, text)
        new_site.call("unmount", root)

    append_all([("short", "a line\n" * 10), *[("long", "a line\n" * 500)] * 200])
    costs = {}
    with psycopg.connect(new_site.embedded.url, autocommit=True) as database:
        before = rows_stored_bytes_stored_and_rows_read(database)
        for name in ("short", "long"):
            append_all([(name, "a line\n")] * 20)
            after = rows_stored_bytes_stored_and_rows_read(database)
            # Counting what is stored reads each of those rows.
            costs[name] = after[0] - before[0], after[1] - before[1], after[2] - before[2] - before[0]
            before = after
    assert costs["short"][:2] == costs["long"][:2] == (20, 140)
    assert costs["long"][2] <= costs["short"][2] + 20, "a row more for each append is not growth, but more is"


def test_an_editor_leaves_nothing_where_it_may_only_append(site, here, planner, guest):
    (planner / "log").write_text("one\n")
    site.call("agent", "set", "guest", f"append:{here}")
    assert error_of((guest / "sedA1b2c3").touch) == error_of((guest / ".log.swp").touch) == "EACCES"
    assert os.listdir(planner) == ["log"]
