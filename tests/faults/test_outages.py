"""Each fault on its own: nothing acknowledged is lost, nothing lands twice, and the mount recovers."""

import itertools
import json
import os
import random
import signal
import subprocess
import threading
from contextlib import closing, contextmanager

import pytest

from tests.actors import Cast, append, control, error_of, errors
from tests.faults.rig import COMMIT, Rig
from tests.site import soon

TAKE = "flock(f, LOCK_EX)"
TRY = "flock(f, LOCK_EX | LOCK_NB)"
# Two blocks.
LARGE = random.Random(0).randbytes(5 << 20)
_numbers = itertools.count()


@pytest.fixture(scope="module")
def rig(tmp_path_factory, s3):
    with closing(Rig(tmp_path_factory.mktemp("rig"), s3)) as own:
        yield own


@pytest.fixture(scope="module")
def patient(rig):
    """It waits out any outage that a test makes."""
    return rig.host("patient", "--lease", 60)


@pytest.fixture(scope="module")
def hasty(rig):
    return rig.host("hasty", "--timeout", 1, "--lease", 60)


@pytest.fixture(scope="module")
def brisk(rig):
    """Its heartbeats come often."""
    return rig.host("brisk", "--lease", 2)


@pytest.fixture(scope="module")
def witness_root(rig):
    return rig.fresh_mount()


@pytest.fixture
def witness(rig, witness_root):
    folder = witness_root / f"test-{next(_numbers)}"
    folder.mkdir()
    yield folder
    rig.heal()


@pytest.fixture
def cast():
    with Cast() as processes:
        yield processes


def seen_by(host, folder):
    # A listing makes the mount look the folder up now, and not in the middle of a fault.
    os.listdir(host.root / folder.name)
    return host.root / folder.name


def head(rig):
    return rig.sql("select head from cairnfs.workspace")[0][0]


def tree(folder):
    return {path.name: path.is_file() and path.read_text() for path in folder.iterdir()}


CHANGES = {
    "append": (lambda root: append(root / "f", "+"), {"f": "old+"}),
    "overwrite": (lambda root: (root / "f").write_text("new"), {"f": "new"}),
    "create": (lambda root: (root / "g").touch(exist_ok=False), {"f": "old", "g": ""}),
    "mkdir": (lambda root: (root / "g").mkdir(), {"f": "old", "g": False}),
    "link": (lambda root: os.link(root / "f", root / "g"), {"f": "old", "g": "old"}),
    "rename": (lambda root: (root / "f").rename(root / "g"), {"g": "old"}),
    "remove": (lambda root: (root / "f").unlink(), {}),
}


@pytest.mark.parametrize("moment", ["before", "after"])
@pytest.mark.parametrize("kind", CHANGES)
def test_a_change_whose_connection_is_cut_succeeds_and_lands_once(rig, patient, witness, kind, moment):
    change, result = CHANGES[kind]
    (witness / "f").write_text("old")
    folder, before = seen_by(patient, witness), head(rig)
    trap = patient.database.trap(COMMIT, moment)
    change(folder)
    trap.wait()
    assert (tree(witness), tree(folder), head(rig)) == (result, result, before + 1)


@pytest.mark.parametrize("later", ["", "2"], ids=["after its retry", "after the next commit"])
def test_a_commit_that_arrives_late_does_not_land_again(patient, witness, later):
    (witness / "f").touch()
    folder, deliver = seen_by(patient, witness), threading.Event()
    trap = patient.database.trap(COMMIT, "late", deliver.wait)
    for text in ("1", later):
        append(folder / "f", text)
    deliver.set()
    trap.wait()
    assert tree(witness) == {"f": f"1{later}"}


def test_a_merge_whose_reply_is_lost_is_made_once(rig, patient, witness):
    (witness / "f").write_text("a\nb\nc\n")
    folder = seen_by(patient, witness)
    (folder / "f").read_text()
    (witness / "f").write_text("A\nb\nc\n")
    before, trap = head(rig), patient.database.trap(COMMIT, "after")
    (folder / "f").write_text("a\nb\nc\nd\n")
    trap.wait()
    assert (tree(folder), head(rig)) == ({"f": "A\nb\nc\nd\n"}, before + 1)


@pytest.mark.parametrize("moment", ["before", "after"])
def test_a_lock_is_taken_and_released_through_a_cut(patient, witness, cast, moment):
    holder, other = cast.actor(seen_by(patient, witness) / "f"), cast.actor(witness / "f")
    for request, call, others_try in (("api_lock", TRY, "EAGAIN"), ("api_unlock", "flock(f, LOCK_UN)", None)):
        trap = patient.database.trap(request, moment)
        assert holder.do(call) is None
        trap.wait()
        assert other.do(TRY) == others_try


def test_a_lock_request_that_arrives_late_leaves_no_lock_behind(brisk, witness, cast):
    holder, other = cast.actor(seen_by(brisk, witness) / "f"), cast.actor(witness / "f")
    deliver = threading.Event()
    trap = brisk.database.trap("api_lock", "late", deliver.wait)
    assert holder.do(f"{TAKE}, flock(f, LOCK_UN)") == (None, None)
    deliver.set()
    trap.wait()
    assert other.do(TAKE) is None


def test_a_release_that_arrives_late_spares_the_holders_next_lock(brisk, witness, cast):
    holder, deliver = cast.actor(seen_by(brisk, witness) / "f"), threading.Event()
    trap = brisk.database.trap("api_unlock", "late", deliver.wait)
    assert holder.do(f"{TAKE}, flock(f, LOCK_UN), {TAKE}") == (None,) * 3
    deliver.set()
    trap.wait()
    assert cast.actor(witness / "f").do(TRY) == "EAGAIN"
    assert holder.do("os.write(f, b'x'), os.fsync(f)") == (1, None)


def test_a_lock_that_was_granted_unheard_is_freed_after_the_outage(hasty, witness, cast):
    asker, other = cast.actor(seen_by(hasty, witness) / "f"), cast.actor(witness / "f")
    hasty.database.trap("api_lock", "after", hasty.database.go_down)
    assert asker.do(TAKE) == "EIO"
    hasty.heal()
    assert other.do(TAKE) is None


def test_a_wait_that_an_outage_ended_is_not_granted_later(rig, hasty, witness, cast):
    waiter, holder = cast.actor(seen_by(hasty, witness) / "f"), cast.actor(witness / "f")
    waiter.do("lockf(f, LOCK_EX, 1, 0)")
    holder.do("lockf(f, LOCK_EX, 1, 1)")
    hasty.database.trap("api_lock", "after", hasty.database.go_down)
    assert waiter.do("lockf(f, LOCK_EX, 1, 1)") == "EIO"
    hasty.heal()
    soon(lambda: not any(lock["waiting"] for lock in rig.site.json("locks")))
    assert holder.do("lockf(f, LOCK_UN), lockf(f, LOCK_EX, 1, 1)") == (None, None)
    assert holder.do("lockf(f, LOCK_EX | LOCK_NB, 1, 0)") == "EAGAIN"


@pytest.mark.parametrize(("moment", "text"), [("before", "acknowledged"), ("after", "acknowledged+")])
def test_a_killed_mount_loses_nothing_acknowledged_and_mounts_again(hasty, witness, moment, text):
    folder = seen_by(hasty, witness)
    (folder / "f").write_text("acknowledged")
    hasty.database.trap(COMMIT, moment, hasty.kill)
    assert error_of(append, folder / "f", "+") in ("ECONNABORTED", "ENOTCONN")
    hasty.mount()
    assert tree(witness) == tree(folder) == {"f": text}


@pytest.mark.parametrize("fault", ["stop_postgres", "crash_postgres"])
def test_writers_locks_and_watchers_carry_on_through_a_restart_of_postgres(
    rig, patient, witness, cast, fault
):
    (witness / "f").write_text("1")
    folder, before = seen_by(patient, witness), head(rig)
    watcher = cast.cat(control(folder) / "watch")
    writer = cast.actor(folder / "f", os.O_WRONLY | os.O_APPEND)
    writer.do(TAKE)
    trap = patient.database.trap(COMMIT, "after", getattr(rig, fault))
    writer.begin("os.write(f, b'2'), os.fsync(f), os.write(f, b'3'), os.fsync(f)")
    trap.wait()
    rig.start_postgres()
    assert writer.answer() == (1, None, 1, None)
    assert tree(witness) == {"f": "123"}
    assert cast.actor(witness / "f").do(TRY) == "EAGAIN"
    assert [json.loads(watcher.line())["commit"] for _ in range(2)] == [before + 1, before + 2]


@pytest.mark.parametrize("fault", ["go_down", "hang"])
def test_a_long_outage_gives_eio_keeps_the_text_and_ends_without_remounting(hasty, witness, fault):
    (witness / "f").write_text("old")
    folder = seen_by(hasty, witness)
    descriptor = os.open(folder / "f", os.O_WRONLY | os.O_TRUNC)
    os.write(descriptor, b"new")
    hasty.database.trap(COMMIT, "before", getattr(hasty.database, fault))
    assert error_of(os.close, descriptor) == "EIO"
    assert error_of(os.listdir, folder) == "EIO"
    assert "f: not saved: " in errors(hasty.root)
    (witness / "g").write_text("meanwhile")
    hasty.heal()
    assert tree(folder) == {"f": "old", "f.rejected": "new", "g": "meanwhile"}
    (folder / "f.rejected").rename(folder / "f")
    assert tree(witness) == {"f": "new", "g": "meanwhile"}


@pytest.mark.parametrize("server", ["database", "store"])
def test_a_rewrite_that_an_outage_cuts_off_between_two_parts_is_taken_back(hasty, witness, server):
    (witness / "f").write_text("old")
    folder = seen_by(hasty, witness)
    descriptor = os.open(folder / "f", os.O_WRONLY | os.O_TRUNC)
    os.write(descriptor, b"first part")
    os.fsync(descriptor)
    assert (witness / "f").read_text() == "first part"
    os.write(descriptor, rest := LARGE[:200_000])
    getattr(hasty, server).go_down()
    assert error_of(os.close, descriptor) == "EIO"
    hasty.heal()
    soon(lambda: (witness / "f").read_text() == "old")
    assert (folder / "f.rejected").read_bytes() == b"first part" + rest


def test_every_process_that_an_outage_blocks_can_be_killed(hasty, witness, cast):
    folder = seen_by(hasty, witness)
    calls = [TAKE, "os.write(f, b'x'), os.fsync(f)", f"os.mkdir('{folder}/d')", f"os.listdir('{folder}')"]
    actors = [cast.actor(folder / str(number)) for number in range(len(calls))]
    watcher = cast.cat(control(folder) / "watch")
    before = hasty.database.hits["hang"]
    hasty.database.hang()
    for actor, call in zip(actors, calls, strict=True):
        actor.begin(call)
    soon(lambda: hasty.database.hits["hang"] >= before + 3)
    assert [process.kill() for process in (*actors, watcher)] == [-signal.SIGKILL] * 5


STORE_FAULTS = {
    "down": lambda store: store.go_down(),
    "hang": lambda store: store.hang(),
    "5xx": lambda store: setattr(store, "failure", 503),
    "slow": lambda store: setattr(store, "delay", 1.5),
}


@pytest.mark.parametrize("fault", STORE_FAULTS)
def test_a_short_outage_of_s3_only_delays(patient, witness, cast, tmp_path, fault):
    (witness / "theirs").write_bytes(LARGE)
    folder, before = seen_by(patient, witness), patient.store.hits[fault]
    (tmp_path / "large").write_bytes(LARGE)
    STORE_FAULTS[fault](patient.store)
    copies = [
        cast.start("cp", tmp_path / "large", folder / "ours"),
        cast.start("cmp", tmp_path / "large", folder / "theirs"),
    ]
    soon(lambda: patient.store.hits[fault] >= before + 3, 20)
    patient.heal()
    assert [copy.process.wait(30) for copy in copies] == [0, 0]
    assert (witness / "ours").read_bytes() == LARGE


@pytest.mark.parametrize("fault", STORE_FAULTS)
def test_a_long_outage_of_s3_gives_eio_and_spares_small_files(hasty, witness, fault):
    large = LARGE[:500_000]
    (witness / "theirs").write_bytes(large)
    (witness / "ours").write_text("old")
    folder = seen_by(hasty, witness)
    STORE_FAULTS[fault](hasty.store)
    assert error_of((folder / "ours").write_bytes, large) == "EIO"
    assert "The store" in errors(folder).splitlines()[-2]
    assert error_of((folder / "theirs").read_bytes) == "EIO"
    (folder / "small").write_text("fine")
    assert [(witness / name).read_text() for name in ("ours", "small")] == ["old", "fine"]
    hasty.heal()
    assert (folder / "theirs").read_bytes() == (folder / "ours.rejected").read_bytes() == large


def test_an_upload_whose_reply_is_lost_succeeds(patient, witness):
    trap = patient.store.trap("PUT", "after")
    (seen_by(patient, witness) / "f").write_bytes(LARGE)
    trap.wait()
    assert (witness / "f").read_bytes() == LARGE


@contextmanager
def small_disk(folder):
    folder.mkdir(exist_ok=True)
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=1m", "tmpfs", folder], check=True)
    try:
        yield
    finally:
        subprocess.run(["umount", "--lazy", folder], check=True)


def test_a_full_cache_disk_fails_no_read_or_write(rig, patient, witness):
    with small_disk(rig.cache):
        assert error_of((rig.cache / "filler").write_bytes, LARGE) == "ENOSPC"
        (seen_by(patient, witness) / "f").write_bytes(LARGE)
        assert (witness / "f").read_bytes() == LARGE
        assert os.listdir(rig.cache) == ["filler"]


def test_refused_text_is_kept_even_on_a_full_disk(rig, patient, witness, cast):
    (witness / "f").write_text("old")
    folder = seen_by(patient, witness)
    writer = cast.actor(folder / "f", os.O_WRONLY | os.O_TRUNC)
    writer.do("os.write(f, b'new')")
    (witness / "f").unlink()
    with small_disk(rig.site.home / "rejected"):
        assert error_of((rig.site.home / "rejected/filler").write_bytes, LARGE) == "ENOSPC"
        assert writer.do("os.close(f)") == "ESTALE"
        assert tree(folder) == {"f.rejected": "new"}
        assert "disk is full" in errors(folder)


@pytest.mark.parametrize("damage", [lambda data: data[:-1] + bytes([data[-1] ^ 1]), lambda data: data[:100]])
def test_a_damaged_cache_block_is_fetched_again(rig, patient, hasty, witness, damage):
    (witness / "f").write_bytes(LARGE)
    others = set(rig.cache.glob("*"))
    assert (seen_by(hasty, witness) / "f").read_bytes() == LARGE
    blocks = {block: block.read_bytes() for block in set(rig.cache.glob("*")) - others}
    assert len(blocks) == 2
    for block, data in blocks.items():
        block.write_bytes(damage(data))
    assert (seen_by(patient, witness) / "f").read_bytes() == LARGE
    assert all(block.read_bytes() == data for block, data in blocks.items())
