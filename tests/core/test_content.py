"""Content comes back as it was written, at any size, and costs about what changed."""

import errno
import os
import random
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from tests.observing import fails_with
from tests.site import Site, shell
from vfs.core.content.blocks import BLOCK_SIZE
from vfs.core.content.reader import INLINE_LIMIT

MIB = 1 << 20


def noise(size):
    return random.Random(size).randbytes(size)


def differences(one: bytes, other: bytes):
    """Short, where pytest's own account of two large values takes minutes."""
    if one == other:
        return None
    first = next((at for at, (a, b) in enumerate(zip(one, other, strict=False)) if a != b), None)
    return f"{len(one)} and {len(other)} bytes, first differing at {first}"


def stored_bytes(site):
    query = """select ((select coalesce(sum(size), 0) from block)
                     + (select coalesce(sum(length(data)), 0) from extent))::bigint as size"""
    return site.json("sql", query)[0]["size"]


@pytest.mark.parametrize(
    "size", [0, 1, INLINE_LIMIT, INLINE_LIMIT + 1, BLOCK_SIZE - 1, BLOCK_SIZE, BLOCK_SIZE + 1, 45 * MIB + 7]
)
def test_a_file_of_any_size_comes_back_on_another_mount(planner, executor, size):
    (planner / "f").write_bytes(data := noise(size))
    assert not differences((executor / "f").read_bytes(), data)


@pytest.mark.parametrize("seed", range(4))
def test_random_changes_leave_what_they_leave_in_a_local_file(planner, executor, tmp_path, seed):
    chance = random.Random(seed)

    def near_an_edge():
        return max(
            0, chance.choice([0, 4096, INLINE_LIMIT, BLOCK_SIZE]) + chance.choice([-9, -1, 0, 1, 5000])
        )

    (local := tmp_path / "f").touch()
    (planner / "f").touch()
    for _ in range(10):
        writer, reader = chance.sample([planner / "f", executor / "f"], 2)
        mode = chance.choice(["r+b", "r+b", "r+b", "w+b", "a+b"])
        with local.open(mode, buffering=0) as model, writer.open(mode, buffering=0) as file:
            for _ in range(chance.randint(1, 8)):
                action = chance.choice(["write", "write", "truncate", "read", "sync"])
                offset, size = near_an_edge(), near_an_edge()
                data = chance.randbytes(size) if action == "write" else b""
                seen = []
                for each in (model, file):
                    each.seek(offset)
                    if action == "write":
                        each.write(data)
                    elif action == "truncate":
                        each.truncate(offset)
                    elif action == "sync":
                        os.fsync(each.fileno())
                    seen.append(each.read(size) if action == "read" else b"")
                assert not differences(*seen)
                assert os.fstat(file.fileno()).st_size == os.fstat(model.fileno()).st_size
        assert not differences(reader.read_bytes(), local.read_bytes())
        assert not differences(writer.read_bytes(), local.read_bytes())


def test_an_append_or_a_one_page_rewrite_stores_only_what_changed(site, planner, executor):
    (planner / "f").write_bytes(data := noise(9 * MIB))
    before = stored_bytes(site)
    with (executor / "f").open("ab") as file:
        file.write(b"more")
    assert stored_bytes(site) - before == 4
    with (planner / "f").open("r+b") as file:
        file.seek(5 * MIB)
        file.write(b"x" * 4096)
    assert stored_bytes(site) - before == 4 + 4096
    (planner / "f").rename(planner / "g")
    (planner / "g").chmod(0o600)
    assert stored_bytes(site) - before == 4 + 4096
    expected = data[: 5 * MIB] + b"x" * 4096 + data[5 * MIB + 4096 :] + b"more"
    assert not differences((executor / "g").read_bytes(), expected)


@pytest.mark.parametrize("size", [3, BLOCK_SIZE + 1])
def test_nobody_sees_the_empty_file_between_a_truncate_and_its_write(planner, executor, size):
    (planner / "f").write_text("old")
    with (planner / "f").open("wb", buffering=0) as file:
        assert (executor / "f").read_text() == "old"
        # As a shell does for `> f`: it moves the descriptor, and so closes it once before any write.
        os.close(os.dup(file.fileno()))
        assert (executor / "f").read_text() == "old"
        file.write(noise(size))
        assert (executor / "f").read_text() == "old"
    assert not differences((executor / "f").read_bytes(), noise(size))


def test_fsync_commits_while_the_file_stays_open(planner, executor):
    with (planner / "f").open("wb", buffering=0) as file:
        for part, whole in ((b"one", b"one"), (b" two", b"one two")):
            file.write(part)
            os.fsync(file.fileno())
            assert (executor / "f").read_bytes() == whole


@pytest.mark.parametrize(
    "emptying",
    [": > $F", "/bin/true > $F", "exec 3> $F; exec 3>&-", "cp /dev/null $F", "sh -c '/bin/true > $F'"],
)
def test_a_truncate_with_no_write_is_committed_by_its_close(planner, executor, emptying):
    script = (
        f"for _ in {{1..20}}; do echo old > $F; {emptying}; read -r text < $G || true; echo -n $text; done"
    )
    assert shell(f"sleep 60 &>/dev/null & {script}; kill $!", F=planner / "f", G=executor / "f").stdout == ""


def test_a_file_that_was_opened_for_a_child_is_not_seen_empty(planner, executor):
    (planner / "f").write_text("old")
    with (planner / "f").open("w") as file:
        child = subprocess.Popen("cat", stdin=subprocess.PIPE, stdout=file)
    assert (executor / "f").read_text() == "old"
    child.communicate(b"new")
    assert (executor / "f").read_text() == "new"


def test_an_exec_may_close_a_truncated_file(planner, executor):
    (planner / "f").write_text("old")
    code = "import os, sys; f = open(sys.argv[1], 'w'); os.dup2(f.fileno(), 1); os.execlp('echo', '-', 'new')"
    subprocess.run([sys.executable, "-c", code, planner / "f"], timeout=20, check=True)
    assert (executor / "f").read_text() == "new\n"


@pytest.fixture(scope="module")
def folder_site(tmp_path_factory):
    """Its store is a folder, so a test can damage or stall one block."""
    with closing(Site(tmp_path_factory.mktemp("folder-store"))) as own:
        own.call("init")
        own.mount("owner", "--cache", 12)
        yield own


def import_file(site, name, data, tmp_path):
    """Returns the file on the mount, which has yet to read it, and its blocks in the store."""
    before = set(site.home.glob("store/*/*/*/*"))
    (tmp_path / name).write_bytes(data)
    site.call("import", tmp_path)
    return site.folder / "owner" / name, sorted(set(site.home.glob("store/*/*/*/*")) - before)


def test_a_damaged_block_is_an_error_and_never_wrong_bytes(folder_site, tmp_path):
    file, (block,) = import_file(folder_site, "damaged", data := noise(MIB), tmp_path)
    block.write_bytes(data[:-1] + bytes([data[-1] ^ 1]))
    with fails_with(errno.EIO):
        file.read_bytes()
    assert f"{block.name} is damaged" in (file.parent / ".vfs/errors").read_text()
    block.write_bytes(data)
    assert not differences(file.read_bytes(), data)


def test_a_damaged_copy_in_the_cache_is_fetched_again(folder_site, tmp_path):
    file, (block,) = import_file(folder_site, "cached", data := noise(MIB), tmp_path)
    (folder_site.home / "cache").mkdir(exist_ok=True)
    (folder_site.home / "cache" / block.name).write_bytes(bytes(MIB))
    assert not differences(file.read_bytes(), data)


def test_the_disk_cache_keeps_to_its_size(folder_site, tmp_path):
    file, _ = import_file(folder_site, "large", data := noise(40 * MIB), tmp_path)
    assert not differences(file.read_bytes(), data)
    assert 0 < sum(block.stat().st_size for block in (folder_site.home / "cache").iterdir()) <= 12 * MIB


def test_one_slow_read_stalls_no_other_request(folder_site, tmp_path):
    slow, (block,) = import_file(folder_site, "slow", data := noise(MIB), tmp_path)
    other, _ = import_file(folder_site, "other", noise(MIB + 1), tmp_path)
    block.unlink()
    os.mkfifo(block)
    with ThreadPoolExecutor() as threads:
        reading = threads.submit(slow.read_bytes)
        # Opening a fifo returns once the mount is waiting on it.
        with block.open("wb") as store:
            assert not differences(other.read_bytes(), noise(MIB + 1))
            (slow.parent / "meanwhile").write_bytes(noise(MIB + 2))
            assert slow.stat().st_size == MIB
            assert not reading.done()
            store.write(data)
        assert not differences(reading.result(), data)
    block.unlink()
    block.write_bytes(data)
