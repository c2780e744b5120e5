"""It is POSIX, and the next open on any mount sees a change. tests/cases holds the commoner cases."""

import errno
import os
import stat
import tempfile
from pathlib import Path

import pytest

from tests.observing import RENAME_EXCHANGE, RENAME_NOREPLACE, fails_with, fill, listing, renameat2
from tests.site import shell, soon

TIB = 1 << 40


def test_rename_can_refuse_to_replace(planner, executor):
    fill(executor, "a")
    assert not (executor / "b").exists()
    fill(planner, "b")
    with fails_with(errno.EEXIST):
        renameat2(executor / "a", executor / "b", RENAME_NOREPLACE)
    renameat2(executor / "a", executor / "c", RENAME_NOREPLACE)
    assert {name: (planner / name).read_text() for name in listing(planner)} == {"b": "b", "c": "a"}


def test_rename_can_exchange_a_file_and_a_folder(planner, executor):
    fill(planner, "a", "d/b/inner")
    assert listing(executor) == ["a", "d/", "d/b/", "d/b/inner"]
    renameat2(planner / "a", planner / "d/b", RENAME_EXCHANGE)
    # The kernel answers ENOTDIR and EISDIR from its cache, so a name's new kind shows as stat does: soon.
    soon(lambda: (executor / "a").is_dir() and (executor / "d/b").is_file())
    for mount in (planner, executor):
        assert (mount / "d/b").read_text() == "a"
        assert (mount / "a/inner").read_text() == "d/b/inner"
        assert listing(mount) == ["a/", "a/inner", "d/", "d/b"]


def test_renaming_one_hard_link_onto_another_changes_nothing(planner, executor):
    fill(planner, "a")
    (planner / "b").hardlink_to(planner / "a")
    (planner / "a").rename(planner / "b")
    assert listing(executor) == ["a", "b"]


def test_a_fifo_is_stored_and_carries_bytes_on_one_mount(planner, executor):
    os.mkfifo(planner / "pipe", 0o600)
    assert stat.filemode((executor / "pipe").stat().st_mode) == "prw-------"
    assert shell("echo through > $P & cat $P", P=executor / "pipe").stdout == "through\n"


MISTAKES = {
    "open what is missing": lambda d: os.open(d / "missing", os.O_RDONLY),
    "create in a missing folder": lambda d: (d / "missing/a").touch(),
    "create what exists": lambda d: os.open(d / "file", os.O_CREAT | os.O_EXCL),
    "mkdir what exists": lambda d: (d / "file").mkdir(),
    "go through a file": lambda d: (d / "file/a").touch(),
    "write a folder": lambda d: os.open(d / "empty", os.O_WRONLY),
    "unlink a folder": lambda d: (d / "empty").unlink(),
    "rmdir a file": lambda d: (d / "file").rmdir(),
    "rmdir a full folder": lambda d: (d / "full").rmdir(),
    "rename a file over a folder": lambda d: (d / "file").rename(d / "empty"),
    "rename a folder over a file": lambda d: (d / "empty").rename(d / "file"),
    "rename over a full folder": lambda d: (d / "empty").rename(d / "full"),
    "rename into itself": lambda d: (d / "full").rename(d / "full/below"),
    "exchange with nothing": lambda d: renameat2(d / "file", d / "missing", RENAME_EXCHANGE),
    "link a folder": lambda d: (d / "link").hardlink_to(d / "empty"),
    "link over a file": lambda d: (d / "full/a").hardlink_to(d / "file"),
    "readlink a file": lambda d: (d / "file").readlink(),
    "follow a loop": lambda d: (d / "loop").read_text(),
    "get a missing xattr": lambda d: os.getxattr(d / "file", "user.none"),
    "remove a missing xattr": lambda d: os.removexattr(d / "file", "user.none"),
    "replace a missing xattr": lambda d: os.setxattr(d / "file", "user.none", b"", os.XATTR_REPLACE),
    "create an xattr twice": lambda d: [
        os.setxattr(d / "file", "user.a", b"", os.XATTR_CREATE) for _ in "12"
    ],
    "a long name": lambda d: (d / ("n" * 256)).mkdir(),
}


def test_mistakes_get_the_errno_that_a_local_disk_gives(planner, executor, tmp_path):
    def errnos(folder):
        found = {}
        for name, mistake in MISTAKES.items():
            with pytest.raises(OSError, match="Errno") as caught:
                mistake(folder)
            found[name] = errno.errorcode[caught.value.errno]
        return found

    for folder in (planner, tmp_path):
        fill(folder, "file", "empty/", "full/a")
        (folder / "loop").symlink_to("loop")
    assert errnos(executor) == errnos(tmp_path)


def test_a_file_holds_at_most_a_tebibyte(planner, planner_root, executor):
    with (planner / "f").open("wb", buffering=0) as file:
        os.pwrite(file.fileno(), b"z", TIB - 1)
    with (planner / "f").open("r+b", buffering=0) as file:
        with fails_with(errno.EFBIG):
            file.truncate(TIB + 1)
        with fails_with(errno.EFBIG):
            os.pwrite(file.fileno(), b"z", TIB)
    assert "at most 1 TiB" in (planner_root / ".vfs/errors").read_text()
    with (executor / "f").open("rb") as file:
        file.seek(-3, os.SEEK_END)
        assert (file.tell(), file.read()) == (TIB - 3, b"\0\0z")
    (planner / "f").unlink()


def test_an_xattr_holds_at_most_64_kib(planner, executor):
    fill(planner, "f")
    os.setxattr(planner / "f", "user.big", value := bytes(range(256)) * 256)
    with fails_with(errno.E2BIG):
        os.setxattr(planner / "f", "user.big", value + b"!")
    assert os.getxattr(executor / "f", "user.big") == value


def test_a_path_has_at_most_4096_bytes(here, planner, planner_root):
    name = "d" * 254
    folder = os.open(planner, os.O_RDONLY)
    for _ in range(16):
        os.mkdir(name, dir_fd=folder)
        above, folder = folder, os.open(name, os.O_RDONLY, dir_fd=folder)
        os.close(above)
    room = 4096 - len(here) - 16 * 255 - 1
    os.mkdir("n" * room, dir_fd=folder)
    with fails_with(errno.ENAMETOOLONG):
        os.mkdir("n" * (room + 1), dir_fd=folder)
    os.close(folder)
    assert "a path 4,096" in (planner_root / ".vfs/errors").read_text()
    shell("rm -r $D", D=planner / name)


def test_times_before_1970_and_after_2038_are_kept(planner, executor):
    fill(planner, "f")
    os.utime(planner / "f", ns=(-1_500_000_001, 2**33 * 10**9 + 1))
    status = (executor / "f").stat()
    assert (status.st_atime_ns, status.st_mtime_ns) == (-1_500_000_001, 2**33 * 10**9 + 1)


def test_a_listing_of_many_pages_has_each_name_once(site, here, planner, executor, tmp_path):
    names = [f"{number:04}" for number in range(2500)]
    fill(tmp_path, *names)
    site.call("import", tmp_path, here)
    assert sorted(os.listdir(planner)) == names
    seen = []
    with os.scandir(executor) as entries:
        for entry in entries:
            seen.append(entry.name)
            if len(seen) % 100 == 0:
                (planner / entry.name).unlink()
    assert sorted(seen) == names


def test_the_next_open_sees_a_file_that_was_replaced_by_rename(planner, executor):
    for number in range(40):
        (planner / "next").write_text(text := "x" * (number % 7) + str(number))
        (planner / "next").rename(planner / "f")
        assert (executor / "f").read_text() == text


def test_the_next_open_sees_a_rewrite_of_the_same_size_and_mtime(planner, executor):
    for number in range(10, 50):
        (planner / "f").write_text(str(number))
        os.utime(planner / "f", (1, 1))
        assert (executor / "f").read_text() == str(number)


def test_the_next_open_sees_a_folder_that_was_replaced_by_rename(planner, executor):
    fill(planner, "live/")
    for number in range(30):
        fill(planner, f"next/deep/{number}")
        (planner / "next/deep/f").write_text(str(number))
        (planner / "live").rename(planner / f"old-{number}")
        (planner / "next").rename(planner / "live")
        assert (executor / "live/deep/f").read_text() == str(number)
        assert sorted(os.listdir(executor / "live/deep")) == [str(number), "f"]


def test_the_next_open_follows_a_symlink_that_was_replaced_by_rename(planner, executor):
    fill(planner, "0/f", "1/f")
    for number in range(40):
        (planner / "next").symlink_to(str(number % 2))
        (planner / "next").rename(planner / "current")
        assert (executor / "current/f").read_text() == f"{number % 2}/f"


def test_the_next_open_sees_that_a_name_has_come_or_gone(planner, executor):
    for _ in range(20):
        fill(planner, "f")
        assert (executor / "f").read_text() == "f"
        (planner / "f").unlink()
        with fails_with(errno.ENOENT):
            (executor / "f").read_text()
        assert os.listdir(executor) == []


def test_a_mount_with_lag_sees_its_own_saves_at_once_and_others_soon(site, here, planner):
    root = site.mount("planner", "--lag", 0.5, name="lagging")
    lagging = root / here[1:]
    (lagging / "f").write_text("one")
    assert (lagging / "f").read_text() == (planner / "f").read_text() == "one"
    (planner / "f").write_text("two")
    fill(planner, "g")
    soon(lambda: (lagging / "f").read_text() == "two" and listing(lagging) == ["f", "g"])
    site.call("unmount", root)


@pytest.fixture
def public():
    """Other users cannot pass through pytest's folders."""
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        os.chmod(folder, 0o755)
        yield Path(folder)


@pytest.fixture
def shared(site, here, public):
    """The test's folder, on a mount that lets other users in."""
    site.call("mount", "planner", root := public / "shared", "--allow-other")
    yield root / here[1:]
    site.call("unmount", root)


def test_only_allow_other_shows_stored_owners_and_checks_modes(planner, shared):
    def as_user(user, script):
        become = f"setpriv --reuid {user} --regid {user} --clear-groups" + ' bash -c "$SCRIPT"'
        sudo = "sudo -n " * (os.geteuid() != 0)
        return shell(sudo + become, SCRIPT=script, check=False).returncode == 0

    planner.chmod(0o777)
    file = shared / "f"
    assert as_user(4001, f"umask 077; echo mine > {file}; cat {file}")
    assert not as_user(4002, f"cat {file}")
    assert not as_user(4002, f"chmod 666 {file}")
    assert (file.stat().st_uid, file.stat().st_gid) == (4001, 4001)
    assert ((planner / "f").stat().st_uid, (planner / "f").read_text()) == (os.getuid(), "mine\n")


def test_a_write_clears_the_set_id_bits_as_on_a_local_disk(shared, public):
    script = """
        for who in 0:0 4001:4001 4001:4002; do for mode in 6777 2767; do
            for change in 'echo b >> f' ': > f' 'echo b > f' 'truncate -s 1 f'; do
                echo old > f; chown 4000:4002 f; chmod $mode f
                setpriv --reuid ${who%:*} --regid ${who#*:} --clear-groups bash -c "$change"
                cat f > /dev/null; echo $who $mode $change $(stat -c %a f)
            done
        done; done"""

    def outcomes(folder):
        return shell(
            "sudo -n " * (os.geteuid() != 0) + 'bash -ec "$SCRIPT"', SCRIPT=f"cd {folder}; {script}"
        ).stdout

    assert (seen := outcomes(shared)) == outcomes(public)
    assert "4001:4001 6777 echo b >> f 777\n" in seen


def test_set_id_bits_that_come_with_the_content_stay(site, here, planner, tmp_path):
    (source := tmp_path / "f").write_text("a\n")
    source.chmod(0o6755)
    shell("cp -p $FROM $TO", FROM=source, TO=planner)
    assert stat.S_IMODE((planner / "f").stat().st_mode) == 0o6755
    site.call("branch", "add", name := here[1:])
    shell("echo b >> $F; chmod 6755 $F", F=planner.parent / ".vfs/branches" / name / name / "f")
    site.call("branch", "merge", name)
    assert ((planner / "f").read_text(), stat.S_IMODE((planner / "f").stat().st_mode)) == ("a\nb\n", 0o6755)
