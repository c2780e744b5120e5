"""flock and fcntl locks bind every mount."""

import os
import signal
import sqlite3
from contextlib import closing, contextmanager

import pytest

from backends import CairnError
from tests.actors import Cast, control, error_of, errors
from tests.site import shell, soon

TAKE = "flock(f, LOCK_EX)"
TRY = "flock(f, LOCK_EX | LOCK_NB)"
SHARE = "flock(f, LOCK_SH)"
TRY_SHARING = "flock(f, LOCK_SH | LOCK_NB)"
RELEASE = "flock(f, LOCK_UN)"


def ranged(verb, kind, start, length, descriptor="f"):
    return f"fcntl({descriptor}, {verb}, struct.pack('hhqqi4x', {kind}, 0, {start}, {length}, 0)) and None"


def in_the_way(actor, kind, start, length):
    """The kind, start and length of the lock that F_GETLK names."""
    reply = ranged("F_GETLK", kind, start, length).removesuffix(" and None")
    found, _, start, length, _ = actor.do(f"struct.unpack('hhqqi4x', {reply})")
    return {0: ("F_RDLCK", start, length), 1: ("F_WRLCK", start, length), 2: None}[found]


@pytest.fixture
def cast():
    with Cast() as processes:
        yield processes


@pytest.fixture
def pair(cast, planner, executor):
    return cast.actor(planner / "f"), cast.actor(executor / "f")


@pytest.fixture
def listed(site, here):
    return lambda: [lock for lock in site.json("locks") if lock["path"].startswith(f"{here}/")]


@pytest.fixture
def queue(listed):
    """Starts a wait, and returns once it stands in line."""

    def join(actor, expression):
        actor.begin(expression)
        soon(lambda: any(lock["waiting"] and lock["pid"] == actor.pid for lock in listed()))

    return join


@pytest.fixture(scope="module")
def fleeting_agent(site):
    site.call("agent", "add", "fleeting", "write:/")
    return "fleeting"


@pytest.fixture
def fleeting_root(site, fleeting_agent):
    root = site.mount(fleeting_agent, "--lease", "1")
    yield root
    site.call("unmount", "--force", root)


@contextmanager
def paused(pid):
    os.kill(pid, signal.SIGSTOP)
    try:
        yield
    finally:
        os.kill(pid, signal.SIGCONT)


def test_an_exclusive_flock_keeps_out_the_other_mount_until_released(pair):
    first, second = pair
    assert first.do(TRY) is None
    assert [second.do(TRY), second.do(TRY_SHARING)] == ["EAGAIN", "EAGAIN"]
    assert first.do(RELEASE) is None
    assert [second.do(TRY), first.do(TRY)] == [None, "EAGAIN"]


def test_shared_flocks_coexist_and_keep_out_an_exclusive_one(pair, cast, planner):
    third = cast.actor(planner / "f")
    assert [actor.do(TRY_SHARING) for actor in pair] == [None, None]
    pair[0].do(RELEASE)
    assert third.do(TRY) == "EAGAIN"
    pair[1].do(RELEASE)
    assert third.do(TRY) is None


def test_two_processes_on_one_mount_exclude_each_other_too(cast, planner):
    first, second = cast.actor(planner / "f"), cast.actor(planner / "f")
    whole = ranged("F_SETLK", "F_WRLCK", 0, 0)
    assert [first.do(TRY), second.do(TRY)] == [None, "EAGAIN"]
    assert [second.do(whole), first.do(whole)] == [None, "EAGAIN"]


def test_a_lock_follows_its_file_through_a_rename(pair, cast, planner, executor):
    pair[0].do(TAKE)
    (planner / "f").rename(planner / "g")
    assert [cast.actor(executor / name).do(TRY) for name in "gf"] == ["EAGAIN", None]


def test_a_range_lock_keeps_out_only_the_bytes_that_it_covers(pair):
    first, second = pair
    first.do(ranged("F_SETLK", "F_WRLCK", 10, 10))
    tries = [second.do(ranged("F_SETLK", "F_RDLCK", start, 1)) for start in (9, 10, 19, 20)]
    assert tries == [None, "EAGAIN", "EAGAIN", None]
    assert [first.do(ranged("F_SETLK", kind, 20, 0)) for kind in ("F_WRLCK", "F_RDLCK")] == ["EAGAIN", None]


def test_getlk_names_ranges_as_they_join_split_and_change_kind(pair):
    first, second = pair
    assert in_the_way(second, "F_WRLCK", 0, 0) is None
    first.do(ranged("F_SETLK", "F_WRLCK", 0, 10))
    first.do(ranged("F_SETLK", "F_WRLCK", 10, 0))
    assert in_the_way(second, "F_RDLCK", 5, 1) == ("F_WRLCK", 0, 0)
    first.do(ranged("F_SETLK", "F_UNLCK", 10, 10))
    first.do(ranged("F_SETLK", "F_RDLCK", 30, 10))
    assert [in_the_way(second, "F_WRLCK", start, 1) for start in (9, 10, 20, 30, 40)] == [
        ("F_WRLCK", 0, 10), None, ("F_WRLCK", 20, 10), ("F_RDLCK", 30, 10), ("F_WRLCK", 40, 0),
    ]  # fmt: skip
    assert in_the_way(second, "F_RDLCK", 30, 10) is None
    assert in_the_way(first, "F_WRLCK", 0, 0) is None


def test_closing_any_descriptor_frees_the_range_locks_of_its_process(pair, planner):
    first, second = pair
    whole = ranged("F_SETLK", "F_WRLCK", 0, 0)
    first.do(whole)
    (planner / "f").read_bytes()
    assert second.do(whole) == "EAGAIN"
    first.do(f"os.close(os.open('{planner}/f', os.O_RDONLY))")
    assert second.do(whole) is None


def test_an_ofd_lock_belongs_to_its_open_file_and_not_to_its_process(pair, planner):
    first, second = pair
    whole = ranged("F_OFD_SETLK", "F_WRLCK", 0, 0)
    first.do(whole)
    first.do(f"(g := os.open('{planner}/f', os.O_RDWR))")
    assert first.do(ranged("F_OFD_SETLK", "F_WRLCK", 0, 0, "g")) == "EAGAIN"
    first.do("os.close(g), os.close(os.dup(f))")
    assert second.do(whole) == "EAGAIN"
    first.do("os.close(f)")
    assert second.do(ranged("F_OFD_SETLKW", "F_WRLCK", 0, 0)) is None


def test_an_flock_lasts_until_the_last_copy_of_its_descriptor_closes(pair):
    first, second = pair
    first.do(f"{TAKE}, (g := os.dup(f)), os.close(f)")
    assert second.do(TRY) == "EAGAIN"
    first.do("os.close(g)")
    assert second.do(TAKE) is None


@pytest.mark.parametrize(
    ("take", "release"),
    [
        (TAKE, RELEASE),
        (TAKE, "os.close(f)"),
        (ranged("F_SETLKW", "F_WRLCK", 0, 0), ranged("F_SETLK", "F_UNLCK", 0, 0)),
        (ranged("F_SETLKW", "F_WRLCK", 0, 0), "os.close(f)"),
        (ranged("F_OFD_SETLKW", "F_WRLCK", 0, 0), "os.close(f)"),
    ],
    ids=["flock", "flock-close", "fcntl", "fcntl-close", "ofd-close"],
)
def test_a_waiter_wakes_on_release_and_sees_what_was_written_under_the_lock(pair, queue, take, release):
    first, second = pair
    first.do("os.write(f, b'old'), os.fsync(f)")
    soon(lambda: second.do("os.pread(f, 99, 0)") == b"old")
    first.do(take)
    queue(second, f"{take}, os.pread(f, 99, 0)")
    first.do("os.pwrite(f, b'new and longer', 0)")
    first.do(release)
    assert second.answer() == (None, b"new and longer")


def test_taking_a_lock_shows_the_other_files_written_under_it(pair, planner, executor):
    first, second = pair
    for turn in range(1, 21):
        first.do(TAKE)
        (planner / "data").write_text("x" * turn)
        first.do(RELEASE)
        assert second.do(f"{TAKE}, os.stat('{executor}/data').st_size, {RELEASE}") == (None, turn, None)


def test_waiters_are_served_in_the_order_they_came(cast, queue, planner, executor):
    holder = cast.actor(planner / "f")
    holder.do(TAKE)
    waiters = [cast.actor(mount / "f", os.O_WRONLY | os.O_APPEND) for mount in (executor, planner) * 2]
    for number, waiter in enumerate(waiters):
        queue(waiter, f"{TAKE}, os.write(f, b'{number}'), {RELEASE}")
    holder.do(RELEASE)
    assert [waiter.answer() for waiter in waiters] == [(None, 1, None)] * 4
    assert (planner / "f").read_text() == "0123"


def test_later_readers_do_not_starve_a_waiting_writer(pair, cast, queue, planner):
    reader, writer = pair
    latecomer = cast.actor(planner / "f")
    reader.do(SHARE)
    queue(writer, f"{TAKE}, os.write(f, b'written'), {RELEASE}")
    queue(latecomer, f"{SHARE}, os.pread(f, 99, 0)")
    reader.do(RELEASE)
    assert latecomer.answer() == (None, b"written")


def test_two_readers_that_both_wait_to_write_take_turns(pair, queue):
    first, second = pair
    first.do(SHARE)
    second.do(SHARE)
    queue(first, f"{TAKE}, {RELEASE}")
    assert [second.do(f"{TAKE}, {RELEASE}"), first.answer()] == [(None, None)] * 2


@pytest.mark.parametrize("take", [TAKE, ranged("F_SETLKW", "F_WRLCK", 0, 0)], ids=["flock", "fcntl"])
class TestInterruption:
    def test_a_signal_ends_a_wait_and_takes_it_out_of_line(self, pair, queue, listed, take):
        first, second = pair
        first.do(take)
        # A handler that fails, since Python would otherwise start the call again.
        second.do("bool(signal.signal(signal.SIGUSR1, lambda *_: os.close(-1)))")
        queue(second, take)
        os.kill(second.pid, signal.SIGUSR1)
        assert second.answer() == "EBADF"
        assert [(lock["pid"], lock["waiting"]) for lock in listed()] == [(first.pid, False)]

    def test_a_waiter_can_be_killed(self, pair, queue, listed, take):
        first, second = pair
        first.do(take)
        queue(second, take)
        assert second.kill() == -signal.SIGKILL
        soon(lambda: [lock["pid"] for lock in listed()] == [first.pid])

    def test_a_killed_holders_lock_passes_on(self, pair, queue, take):
        first, second = pair
        first.do(take)
        queue(second, take)
        first.kill()
        assert second.answer() is None


def test_giving_up_on_a_conversion_is_not_losing_a_lock(fleeting_root, cast, here, planner):
    cast.actor(planner / "f").do(SHARE)
    # The pause lets a few heartbeats compare the mount's locks with the database's.
    script = 'exec 9< "$F"; flock -s 9; if flock -w 0.1 9; then exit 1; fi; sleep 1; flock -s 9'
    shell(script, F=fleeting_root / here[1:] / "f")


def test_flock_with_a_time_limit_gives_up(pair, executor):
    pair[0].do(TAKE)
    assert shell('flock -w 0.2 -E 75 "$F" true', F=executor / "f", check=False).returncode == 75


def test_a_wait_that_would_deadlock_is_refused(pair, queue):
    first, second = pair
    first.do(ranged("F_SETLK", "F_WRLCK", 0, 1))
    second.do(ranged("F_SETLK", "F_WRLCK", 1, 1))
    queue(first, ranged("F_SETLKW", "F_WRLCK", 1, 1))
    assert second.do(ranged("F_SETLKW", "F_WRLCK", 0, 1)) == "EDEADLK"
    second.do(ranged("F_SETLK", "F_UNLCK", 0, 0))
    assert first.answer() is None


def test_a_wait_does_not_deadlock_behind_a_waiter_that_waits_for_it(pair, cast, queue, planner, executor):
    """The reader of f waits for g, whose holder asks to read f too, behind a writer."""
    reader, writer = pair
    other = cast.actor(executor / "g")
    read, write = (ranged("F_SETLKW", kind, 0, 0) for kind in ("F_RDLCK", "F_WRLCK"))
    other.do(write)
    reader.do(read)
    queue(writer, write)
    reader.do(f"(g := os.open('{planner}/g', os.O_RDWR))")
    other.do(f"(g := os.open('{executor}/f', os.O_RDWR))")
    queue(reader, f"{ranged('F_SETLKW', 'F_WRLCK', 0, 0, 'g')}, os.close(f)")
    assert other.do(f"{ranged('F_SETLKW', 'F_RDLCK', 0, 0, 'g')}, os.close(g), os.close(f)") == (None,) * 3
    assert [reader.answer(), writer.answer()] == [(None, None), None]


def test_the_locks_of_a_killed_mount_end_with_its_lease(site, fleeting_root, cast, queue, here, planner):
    holder, waiter = cast.actor(fleeting_root / here[1:] / "f"), cast.actor(planner / "f")
    holder.do(TAKE)
    queue(waiter, TAKE)
    os.kill(site.pid(fleeting_root), signal.SIGKILL)
    assert waiter.answer() is None


def test_a_holder_paused_past_its_lease_gets_eio_and_its_text_is_kept(
    site, fleeting_root, cast, here, planner
):
    fleeting = fleeting_root / here[1:]
    late, successor = cast.actor(fleeting / "f"), cast.actor(planner / "f")
    late.do(f"{TAKE}, os.write(f, b'too late')")
    with paused(site.pid(fleeting_root)):
        assert successor.do(f"{TAKE}, os.write(f, b'in order'), {RELEASE}") == (None, 8, None)
    assert late.do("os.close(f)") == "EIO"
    assert (planner / "f").read_text() == "in order"
    assert (fleeting / "f.rejected").read_text() == "too late"
    assert "lost a lock" in errors(fleeting)
    again = cast.actor(fleeting / "f")
    assert again.do(f"{TAKE}, os.write(f, b'IN'), os.close(f)") == (None, 2, None)
    assert (planner / "f").read_text() == "IN order"


def test_locks_shows_who_holds_and_who_waits(site, pair, queue, listed, here, planner):
    first, second = pair
    first.do(ranged("F_SETLK", "F_RDLCK", 5, 10))
    queue(second, ranged("F_SETLKW", "F_WRLCK", 0, 6))
    fields = ("path", "agent", "kind", "exclusive", "waiting", "first", "last", "pid")
    assert [tuple(lock[field] for field in fields) for lock in listed()] == [
        (f"{here}/f", "planner", "range", False, False, 5, 14, first.pid),
        (f"{here}/f", "executor", "range", True, True, 0, 5, second.pid),
    ]
    for text in (site.call("locks"), (control(planner) / "locks").read_text()):
        assert [line.split()[1:6] for line in text.splitlines() if line.startswith(f"{here}/")] == [
            ["planner", "shared", "range", "5-14", "held"],
            ["executor", "exclusive", "range", "0-5", "waiting"],
        ]


def test_locks_on_hidden_files_are_not_shown(site, pair, here, guest_root):
    site.call("agent", "set", "guest", f"read:{here}", f"hide:{here}/f")
    pair[0].do(TAKE)
    assert (guest_root / ".vfs/locks").read_text() == ""


def test_a_broken_lock_passes_on_and_its_holder_can_no_longer_write(site, pair, queue, here, planner):
    first, second = pair
    first.do(TAKE)
    queue(second, TAKE)
    with pytest.raises(CairnError, match="no lock that you may break"):
        site.call("--as", "executor", "locks", "--break", f"{here}/f")
    site.call("locks", "--break", f"{here}/f")
    assert second.answer() is None
    assert first.do("os.write(f, b'late'), os.fsync(f)") == "EIO"
    assert [(planner / name).read_text() for name in ("f", "f.rejected")] == ["", "late"]


def test_a_broken_lock_also_stops_the_files_that_it_guarded(site, cast, here, planner):
    (planner / "data").write_text("before\n")
    script = cast.start(
        "flock", planner / "lock", "sh", "-c", 'echo; read _; echo late > "$0"; echo', planner / "data"
    )
    script.line()
    site.call("locks", "--break", f"{here}/lock")
    (planner / "unrelated").write_text("fine")
    script.process.stdin.write(b"\n")
    script.line()
    assert script.process.wait(20) == 0
    assert [(planner / name).read_text() for name in ("data", "data.rejected")] == ["before\n", "late\n"]


def test_a_database_in_wal_mode_is_busy_for_other_mounts(planner, executor):
    with closing(sqlite3.connect(planner / "db", isolation_level=None)) as database:
        database.executescript("pragma journal_mode = wal; create table t (n); insert into t values (7)")
        assert error_of(os.open, executor / "db-shm", os.O_RDWR) == "EBUSY"
        assert "PRAGMA journal_mode=DELETE" in errors(executor)
    with closing(sqlite3.connect(executor / "db")) as database:
        assert database.execute("select n from t").fetchall() == [(7,)]
