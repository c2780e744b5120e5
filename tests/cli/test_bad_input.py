"""Each gets one line with the cause and the fix, and nothing is lost."""

import errno
import os
import random
import shlex
import signal
import socket
import subprocess
from contextlib import closing, contextmanager

import pytest

from tests.observing import fails_with, fill, listing
from tests.site import MOUNTCTL, Site, shell, soon

SUDO = ["sudo", "-n"] * (os.geteuid() != 0)


def complaint(site, *arguments, **environment):
    done = site.run(*arguments, check=False, **environment)
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (1, "", 1), done.stderr
    return done.stderr.removeprefix("mountctl: ").removesuffix("\n")


@pytest.fixture
def closed_port():
    """Bound, so that nothing else can be listening there."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield held.getsockname()[1]


@contextmanager
def small_disk(folder, size):
    folder.mkdir(exist_ok=True)
    options = f"size={size},uid={os.getuid()},mode=711"
    subprocess.run([*SUDO, "mount", "-t", "tmpfs", "-o", options, "small", folder], check=True)
    try:
        yield folder
    finally:
        subprocess.run([*SUDO, "umount", "--lazy", folder], check=True)


@pytest.mark.parametrize(
    "url",
    [
        "mysql://ada:hunter2@127.0.0.1:{port}/app",
        "ada:hunter2@127.0.0.1:{port}/app",
        "postgresql://ada:hunter2@x@127.0.0.1:{port}/app",
        "postgresql://ada:hunter2/x@127.0.0.1:{port}/app",
        "postgresql://ada:hunter2%zz@127.0.0.1:{port}/app",
        "postgresql://ada:hunter2@127.0.0.1:{port}/app?colour=red",
    ],
)
def test_a_malformed_database_url(new_site, closed_port, url):
    with fails_with(errno.EINVAL, "The database URL is not valid. Write it as postgresql://USER:PASSWORD@"):
        new_site.call("init", "--database", url.format(port=closed_port))
    assert not (new_site.home / "config.toml").exists()


@pytest.mark.parametrize(
    "url", ["postgresql://ada:hunter2@{server}/app", "postgresql://ada@{server}/app?password=hunter2"]
)
def test_a_database_that_does_not_answer(new_site, closed_port, url):
    server = f"127.0.0.1:{closed_port}"
    assert complaint(new_site, "init", "--database", url.format(server=server)) == (
        f"Cannot connect to postgresql://ada@{server}/app (Connection refused). "
        "Check the host and the port, and that the server is running."
    )
    assert "hunter2" not in new_site.call("status", "--database", url.format(server=server))


def test_a_missing_bucket_or_a_wrong_key(site, s3):
    store = site.json("status")["store"]
    assert complaint(site, "init", "--store", "s3://missing/prefix") == (
        f"There is no bucket missing at {s3.endpoint}: create it, or correct the name."
    )
    refusal = complaint(site, "init", "--store", store, AWS_SECRET_ACCESS_KEY="hunter2")
    assert "refused the credentials" in refusal
    assert "hunter2" not in refusal
    assert site.json("status")["store"] == store


def test_a_store_that_is_not_this_databases(site, planner_root, tmp_path):
    store = site.json("status")["store"]
    for command in (["init"], ["mount", "owner", tmp_path / "mount"]):
        with fails_with(errno.EIO, f"does not hold this database's content. Use {store}"):
            site.call(*command, "--store", tmp_path / "empty")
    assert site.json("status")["store"] == store


def test_no_dev_fuse(site, tmp_path):
    command = shlex.join([*MOUNTCTL, "mount", "owner", str(tmp_path / "mount")])
    script = f"mount -t tmpfs none /dev && MOUNTCTL_HOME={shlex.quote(str(site.home))} exec {command}"
    done = subprocess.run(
        [*SUDO, "unshare", "--mount", "sh", "-c", script], capture_output=True, text=True, check=False
    )
    assert done.returncode == 1
    assert done.stderr == (
        "mountctl: There is no /dev/fuse. Run sudo modprobe fuse, or start the container with "
        "--device /dev/fuse --cap-add SYS_ADMIN.\n"
    )


def test_a_folder_that_cannot_be_a_mount_point(site, planner_root, planner, tmp_path):
    fill(tmp_path, "mine")
    for folder, code, words in (
        (tmp_path, errno.ENOTEMPTY, "is not empty, and a mount would hide its files. Choose an empty folder"),
        (tmp_path / "mine", errno.ENOTDIR, "is a file. Choose an empty folder"),
        (planner_root, errno.EBUSY, "is already mounted (planner@main). Unmount it"),
        (planner, errno.EBUSY, f"is inside the mount at {planner_root}. Choose a folder outside it."),
    ):
        with fails_with(code, f"{folder} {words}"):
            site.call("mount", "owner", folder)
    assert listing(tmp_path) == ["mine"]


def test_an_unknown_agent_or_a_bad_glob(site, tmp_path):
    assert complaint(site, "agent", "add", "clumsy", "read:/a[") == (
        r"'/a[' is not a valid glob: a [ is never closed; close it with ], or write \[ for a name with one."
    )
    assert complaint(site, "mount", "clumsy", tmp_path) == (
        "There is no agent named clumsy. See mountctl agent list, or add it with mountctl agent add."
    )


def test_a_config_file_that_cannot_be_read(tmp_path):
    site = Site(tmp_path)
    fill(site.home, "config.toml")
    (site.home / "config.toml").write_text("database = postgresql://ada:hunter2@127.0.0.1/app\n")
    refusal = complaint(site, "status")
    assert refusal.startswith(f"{site.home}/config.toml cannot be read (")
    assert "hunter2" not in refusal


def test_a_mount_that_is_in_use_stays_until_it_is_forced(site, here, planner):
    mount = site.mount("planner", name="busy")
    file = (mount / here[1:] / "f").open("wb", buffering=0)
    file.write(b"not yet closed")
    with fails_with(errno.EBUSY, f"{mount} is busy: a process has a file or its working folder there."):
        site.call("unmount", mount)
    site.call("unmount", "--force", mount)
    with fails_with(errno.ENOTCONN):
        file.close()
    assert (planner / "f").read_text() == "not yet closed"


def test_a_dead_mount_is_cleared_by_mount_and_by_unmount(site, here, planner):
    def kill():
        os.kill(site.pid(mount), signal.SIGKILL)
        soon(lambda: str(mount) in [entry["path"] for entry in site.json("status")["stopped"]])

    mount = site.mount("planner", name="dead")
    fill(mount / here[1:], "f")
    kill()
    assert (
        f"Clearing the dead mount that was left at {mount}.\n" in site.run("mount", "planner", mount).stderr
    )
    assert (mount / here[1:] / "f").read_text() == "f"
    kill()
    site.call("unmount", mount)
    assert listing(mount) == []


def test_a_full_disk_under_the_store(tmp_path):
    data = random.Random(0).randbytes(2 << 20)
    with small_disk(tmp_path / "disk", "3m") as disk, closing(Site(tmp_path)) as site:
        site.call("up", mount := tmp_path / "mount", "--store", disk / "store")
        (mount / "f").write_bytes(data)
        with fails_with(errno.ENOSPC):
            (mount / "f").write_bytes(data[::-1])
        assert f"{disk}/store is full: free some space" in (mount / ".vfs/errors").read_text()
        assert ((mount / "f").read_bytes(), (mount / "f.rejected").read_bytes()) == (data, data[::-1])

        shell(f"{shlex.join(SUDO)} mount -o remount,size=8m $DISK", DISK=disk)
        (mount / "f.rejected").rename(mount / "f")
        assert (mount / "f").read_bytes() == data[::-1]


def test_a_full_disk_under_an_export(site, here, planner, tmp_path):
    (planner / "f").write_bytes(random.Random(0).randbytes(100_000))
    with small_disk(tmp_path / "disk", "16k") as disk:
        with fails_with(errno.ENOSPC, f"{disk}/f: No space left on device. Free some space"):
            site.call("export", here, disk)
        assert listing(disk) == []


def test_a_full_disk_under_the_home(tmp_path):
    with small_disk(tmp_path / "home", "4k"), closing(Site(tmp_path)) as site:
        (site.home / "filler").write_bytes(bytes(4096))
        done = site.run("init", check=False)
        assert done.returncode == 1
        assert done.stderr.endswith("is too full for Postgres: free 200 MB and try again.\n")
        shell(f"{shlex.join(SUDO)} mount -o remount,size=500m $DISK", DISK=site.home)
        site.call("init")
        assert site.json("log") == []


def test_refused_content_that_is_only_in_memory_is_not_dropped_unasked(new_site, tmp_path):
    new_site.call("up", mount := tmp_path / "mount")
    new_site.call("agent", "add", "other", "write:/")
    (new_site.home / "rejected").mkdir()
    with small_disk(new_site.home / "rejected", "4k") as disk:
        (disk / "filler").write_bytes(bytes(4096))
        with fails_with(errno.EBUSY), (mount / "f").open("w") as file:
            file.write("my only copy")
            new_site.call("--as", "other", "lock", "/f")
        with fails_with(errno.EBUSY, "only in memory"):
            new_site.call("down")
        assert (mount / "f.rejected").read_text() == "my only copy"
        (mount / "f.rejected").unlink()
        new_site.call("unmount", mount)


def test_another_database_is_not_set_under_a_live_mount(site, new_site, tmp_path):
    new_site.call("up", mount := tmp_path / "mount")
    (mount / "f").write_text("here")
    other = site.json("status")["database"]
    with fails_with(errno.EBUSY, "is mounted from another database"):
        new_site.call("init", "--database", other)
    new_site.call("down")
    done = new_site.run("up", "--database", other, check=False)
    assert (done.returncode, "It showed another database" in done.stderr, listing(mount)) == (1, True, [])
    new_site.call("up")
    assert (mount / "f").read_text() == "here"


def test_a_rule_may_name_a_path_inside_a_mount(site, here, planner, guest_root):
    assert site.json("agent", "set", "guest", f"write:{planner}/*.md")["rules"] == [f"write:{here}/*.md"]


def test_a_mount_that_is_refused_leaves_no_folder(site, tmp_path):
    with fails_with(errno.ENOENT, "no agent named nobody"):
        site.call("mount", "nobody", tmp_path / "mount")
    assert listing(tmp_path) == []
