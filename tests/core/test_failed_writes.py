"""After a failed write the old content stays, the new is kept, and gc frees what was uploaded."""

import errno
import os
import random
import shutil
import subprocess
from contextlib import closing

import pytest

from tests.actors import errors
from tests.observing import append, fails_with, listing, texts
from tests.site import Site, shell, soon

OLD = b"the good version\n"
LARGE = random.Random(0).randbytes(5 << 20)


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """Its store is a small disk."""
    (store := tmp_path_factory.mktemp("failing") / "store").mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=64m", "tmpfs", store], check=True)
    try:
        with closing(Site(store.parent)) as own:
            own.call("init", "--store", store)
            own.call("index", "model", "none")
            yield own
    finally:
        subprocess.run(["umount", "--lazy", store], check=True)


@pytest.fixture(scope="module")
def planner_root(site):
    return site.mount("owner")


@pytest.fixture(scope="module")
def tenant_root(site):
    site.call("agent", "add", "tenant", "write:/")
    return site.mount("tenant")


def set_quota(site, root, size):
    site.call("agent", "quota", "tenant", "--bytes", size)
    soon(lambda: os.statvfs(root).f_blocks * os.statvfs(root).f_frsize == size)


@pytest.fixture
def tenant(site, tenant_root, planner, here):
    """A folder that holds the owner's file `f`, as an agent with a quota of 20 KiB has it."""
    set_quota(site, tenant_root, 20 << 10)
    (planner / "f").write_bytes(OLD)
    yield (folder := tenant_root / here[1:])
    for name in os.listdir(folder):
        (folder / name).unlink()


def run(folder, script, **variables):
    return shell(f'cd "$HERE" && {script}', HERE=folder, check=False, **variables)


def stored_size(site) -> int:
    return sum(path.stat().st_size for path in (site.folder / "store").rglob("*") if path.is_file())


@pytest.mark.parametrize(
    "way",
    [
        "seq 9000 > f",
        "seq 9000 >> f",
        "seq 9000 | dd of=f bs=1k conv=notrunc",
        "seq 9000 | dd of=f bs=4k iflag=fullblock oflag=sync",
        'cp "$SOURCE" f',
        'install "$SOURCE" f',
        'cp "$SOURCE" "$SOURCE.2"; mv "$SOURCE.2" f',
        "{ seq 100; seq 101 200; seq 201 9000; } > f",
        "{ seq 100; seq 101 9000; } 1<> f",
        "for n in $(seq 9000); do echo $n; done > f",
    ],
)
def test_a_write_past_a_quota_leaves_the_old_content(site, tenant, planner, tmp_path, way):
    new = "".join(f"{number}\n" for number in range(1, 9001))
    (tmp_path / "source").write_text(new)
    assert os.strerror(errno.EDQUOT) in run(tenant, way, SOURCE=tmp_path / "source").stderr
    assert (planner / "f").read_bytes() == (tenant / "f").read_bytes() == OLD
    assert listing(tenant) == ["f", "f.rejected"]
    assert (tenant / "f.rejected").read_text()[: 20 << 10] == new[: 20 << 10]
    assert not site.json("conflicts")


@pytest.mark.parametrize(("before", "left"), [(":", []), ("touch new", ["new"])])
def test_no_first_part_is_left_where_there_was_nothing(tenant, planner, before, left):
    run(planner, before)
    assert run(tenant, "{ seq 100; seq 9000; } > new").returncode
    assert texts(planner) == {"f": OLD.decode()} | dict.fromkeys(left, "")
    assert (tenant / "new.rejected").read_text().startswith("1\n2\n")


def test_the_save_after_one_that_was_taken_back_merges_from_what_was_read(tenant, planner):
    (planner / "plan.md").write_text("one\n\ntwo\n\nthree\n")
    text = (tenant / "plan.md").read_text()
    run(tenant, "{ seq 100; seq 9000; } > plan.md")
    (planner / "plan.md").write_text(text.replace("three", "THREE"))
    (tenant / "plan.md").write_text(text.replace("one", "ONE"))
    assert (planner / "plan.md").read_text() == "ONE\n\ntwo\n\nTHREE\n"


def test_a_large_file_that_was_committed_in_parts_is_taken_back(site, tenant, planner, tmp_path):
    set_quota(site, tenant, 8 << 20)
    (tmp_path / "part").write_bytes(LARGE)
    assert run(tenant, '{ cat "$PART"; cat "$PART"; } > f', PART=tmp_path / "part").returncode
    assert (planner / "f").read_bytes() == OLD
    # cat stops at the write that passes the quota.
    kept = (tenant / "f.rejected").read_bytes()
    assert len(kept) > 8 << 20
    assert (LARGE * 2).startswith(kept)


@pytest.mark.parametrize(
    "fail", [lambda file: os.pwrite(file, b"x", 1 << 40), lambda file: os.truncate(file, 1 << 41)]
)
def test_a_write_past_the_largest_size_leaves_the_old_content(tenant, planner, fail):
    file = os.open(tenant / "f", os.O_WRONLY | os.O_TRUNC)
    os.write(file, b"header")
    with fails_with(errno.EFBIG):
        fail(file)
    with fails_with(errno.EFBIG):
        os.close(file)
    assert ((planner / "f").read_bytes(), (tenant / "f.rejected").read_bytes()) == (OLD, b"header")


def test_what_was_synced_in_place_stays(tenant, planner):
    with fails_with(errno.EDQUOT), (tenant / "f").open("r+b", buffering=0) as file:
        file.write(b"THE")
        os.fsync(file.fileno())
        os.pwrite(file.fileno(), bytes(30_000), 4096)
    assert (planner / "f").read_bytes() == OLD.replace(b"the", b"THE")


def test_taking_a_save_back_spares_what_another_agent_has_added(tenant, planner):
    with fails_with(errno.EDQUOT), (tenant / "f").open("wb", buffering=0) as file:
        file.write(b"first part\n")
        os.close(os.dup(file.fileno()))
        append(planner / "f", "theirs\n")
        os.pwrite(file.fileno(), bytes(30_000), 4096)
    assert (planner / "f").read_text() == "first part\ntheirs\n"
    assert "could not be taken back. It has been changed since." in errors(tenant)


@pytest.mark.parametrize(
    "way",
    [
        "seq 9000 > out; mv out f",
        "echo older > f.tmp; { seq 10; seq 9000; } > f.tmp; mv f.tmp f",
        "seq 10 > out; seq 9000 >> out; echo end >> out; mv out f",
        "seq 9000 > f.tmp; mv f.tmp new",
    ],
)
def test_a_file_whose_write_failed_is_not_renamed_into_place(tenant, planner, way):
    assert os.strerror(errno.EPERM) in run(tenant, way).stderr
    assert "a write to it failed, so it is incomplete" in errors(tenant)
    assert (planner / "f").read_bytes() == OLD


@pytest.fixture(params=["quota", "rule"])
def refused(request, tenant, planner, tmp_path):
    """A file whose content the tenant's folder refuses."""
    if request.param == "rule":
        (planner / "POLICY.md").write_text("---\nforbid: [credentials]\n---\n")
    text = "postgres://app:hunter22@db/app\n" if request.param == "rule" else "a long line\n" * 4000
    (tmp_path / "refused").write_text(text)
    yield tmp_path / "refused"
    (planner / "POLICY.md").unlink(missing_ok=True)


COPY_AS_NODE = """python3 -c 'import os
file = os.open("f", os.O_WRONLY | os.O_CREAT)
os.ftruncate(file, 0)
try: os.write(file, open(os.environ["NEW"], "rb").read()); os.close(file)
except OSError: os.unlink("f")'"""
FILEINPUT = """python3 -c 'import fileinput, os
with fileinput.input("f", inplace=True) as lines:
    for line in lines: print(open(os.environ["NEW"]).read())'"""


@pytest.mark.parametrize(
    "way",
    [
        COPY_AS_NODE,
        'gzip < "$NEW" > f.gz; gunzip -f f.gz',
        FILEINPUT,
        'cp -b "$NEW" f',
        'mv f f.orig; cat "$NEW" > f',
        """vim -Es -u NONE -n -c 'set backupskip= writebackup backupcopy=no' -c "r $NEW" -c wq f""",
    ],
    ids=["node", "gunzip", "fileinput", "cp -b", "by hand", "vim"],
)
def test_a_program_that_cleans_up_after_its_failure_leaves_the_old_content(
    site, here, tenant, planner, refused, way
):
    assert run(tenant, way, NEW=refused).returncode
    assert (planner / "f").read_bytes() == (tenant / "f").read_bytes() == OLD
    assert refused.read_text()[:30] in (tenant / "f.rejected").read_text()
    assert not [one for one in site.json("conflicts") if one["path"].startswith(f"{here}/")]


@pytest.mark.parametrize("refused", ["quota"], indirect=True)
def test_a_backup_stays_if_there_is_no_room_to_put_the_file_back(here, tenant, planner, refused):
    (tenant / "f").write_bytes(old := OLD * 1000)
    assert run(tenant, FILEINPUT, NEW=refused).returncode
    assert (planner / "f.bak").read_bytes() == old
    assert f"What it replaced is in .vfs/history{here}/f." in errors(tenant)


@pytest.mark.parametrize("look", ["retry", "read", "list", "rm"])
def test_a_file_whose_write_failed_can_be_removed_on_purpose(tenant, planner, look):
    with fails_with(errno.EDQUOT):
        (tenant / "f").write_bytes(bytes(30_000))
    if look == "retry":
        with fails_with(errno.EPERM):
            (tenant / "f").unlink()
    elif look != "rm":
        assert (tenant / "f").read_bytes() if look == "read" else os.listdir(tenant)
    run(tenant, "rm f") if look == "rm" else (tenant / "f").unlink()
    assert listing(planner) == []


@pytest.mark.parametrize(
    "way",
    [
        'cat "$NEW" > f.tmp; echo footer >> f.tmp; mv f.tmp f',
        'cat "$NEW" > out; echo footer >> out; mv out f',
        '{ seq 3; cat "$NEW"; } > out; echo footer >> out; mv out f',
        'x=$(mktemp -p .); cat "$NEW" > $x; touch $x; mv $x f',
    ],
)
def test_going_on_after_a_refusal_does_not_make_a_file_whole(tenant, planner, refused, way):
    assert os.strerror(errno.EPERM) in run(tenant, way, NEW=refused).stderr
    assert (planner / "f").read_bytes() == OLD
    assert not run(tenant, "echo one > f.tmp; echo two >> f.tmp; mv f.tmp f").returncode


@pytest.mark.parametrize(
    "way",
    [
        'echo good > d.md; cat "$NEW" > d.md; mv d.md f',
        'echo good >> app.log; cat "$NEW" >> app.log; mv app.log f',
        'cat "$NEW" >> app.log; echo good >> app.log; mv app.log f',
        'echo older > e.old; echo good >> events; cat "$NEW" >> events; mv events e.old && cp e.old f',
    ],
)
def test_a_file_that_is_intact_after_a_refusal_can_be_renamed(tenant, planner, refused, way):
    assert not run(tenant, way, NEW=refused).returncode
    assert (planner / "f").read_text() == "good\n"


def test_a_log_that_was_moved_aside_is_not_put_back(tenant, planner, refused):
    run(tenant, 'mv f f.bak; { /bin/echo new; cat "$NEW"; } >> f', NEW=refused)
    assert ((planner / "f").read_text(), (planner / "f.bak").read_bytes()) == ("new\n", OLD)


def test_such_a_file_can_be_moved_aside_or_written_again(tenant, planner):
    assert not run(tenant, "echo old > f.1; seq 9000 >> f; mv f f.1").returncode
    assert not run(tenant, "seq 9000 > out; seq 2 > out; mv out f.1").returncode
    assert (planner / "f.1").read_text() == "1\n2\n"


def test_gc_frees_what_a_live_mount_cannot_commit_and_nothing_else(site, tenant, planner):
    set_quota(site, tenant, 12 << 20)
    site.call("gc")
    before = stored_size(site)
    (tenant / "kept").write_bytes(LARGE)
    with (tenant / "open").open("wb", buffering=0) as unfinished:
        # The first block is written over before it is committed.
        unfinished.write(LARGE[::-1])
        unfinished.seek(0)
        unfinished.write(LARGE)
        held_open = os.open(tenant / "runaway", os.O_WRONLY | os.O_CREAT)
        with fails_with(errno.EDQUOT):
            for _ in range(20):
                os.write(held_open, LARGE[: 1 << 20])
        with fails_with(errno.EDQUOT):
            (tenant / "f").write_bytes(LARGE * 2)
        soon(lambda: stored_size(site) - before > 4 * len(LARGE))
        site.call("gc")
        assert stored_size(site) - before <= 3 * len(LARGE)
    with fails_with(errno.EDQUOT):
        os.close(held_open)
    site.call("gc")
    assert stored_size(site) - before <= 2 * len(LARGE) + (1 << 20)
    assert (planner / "kept").read_bytes() == (planner / "open").read_bytes() == LARGE
    site.call("fsck")


def test_a_full_store_leaves_the_old_content_and_has_room_again_after_gc(site, planner):
    (planner / "f").write_bytes(OLD)
    site.call("gc")
    store = site.folder / "store"
    (store / "filler").write_bytes(bytes(shutil.disk_usage(store).free - (9 << 20)))
    with fails_with(errno.ENOSPC):
        (planner / "f").write_bytes(LARGE * 3)
    assert (planner / "f").read_bytes() == OLD
    assert (planner / "f.rejected").read_bytes().startswith(LARGE * 2)
    with fails_with(errno.ENOSPC):
        (store / "rest").write_bytes(LARGE * 2)
    site.call("gc")
    (planner / "g").write_bytes(LARGE[: 3 << 20])
    for name in ("filler", "rest"):
        (store / name).unlink()
