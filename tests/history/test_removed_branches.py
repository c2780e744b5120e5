"""Getting back the work of a removed branch, a failed transaction or a request that was turned down."""

import errno
import os
import re
import shlex
import signal
import subprocess

import pytest

from backends.postgres.driver.connection import connect
from tests.observing import append, ctl, fails_with, fill, give_view, listing, replace_in, texts
from tests.site import MOUNTCTL, soon

LINES = "".join(f"line {n}\n" for n in range(1, 7))


def follow(site, message, *options):
    """Runs the command that a message gives, and returns the name of the branch that it makes."""
    return site.json(*options, *shlex.split(re.search(r"run: mountctl (.*)", message)[1]))["name"]


def inside(root, branch, here):
    return root / ".vfs/branches" / branch / here[1:]


def removed(site, *options):
    return [branch["name"] for branch in site.json(*options, "branch", "list", "--removed")]


@pytest.mark.parametrize(
    ("ending", "status"),
    [("kill -9 $$", 137), ("echo x > closed; true", 1), ("echo main >> $MAIN/read", 75)],
)
def test_a_txn_that_fails_keeps_its_output(site, here, planner, guest_root, executor_root, ending, status):
    fill(planner, "read")
    give_view(site, here, "write:/", "read:/closed")
    script = f"cd .{here} && mkdir out && cat read > out/result; {ending}"
    failed = site.run("--as", "guest", "txn", "--", "sh", "-c", script, check=False, MAIN=str(planner))
    assert failed.returncode == status
    assert listing(planner) == ["read"]
    reference = failed.stderr.split()[-1]
    with fails_with(errno.EINVAL):
        ctl(executor_root, f"undrop {reference}")
    assert reference not in removed(site, "--as", "executor")
    branch = follow(site, failed.stderr, "--as", "guest")
    assert not inside(executor_root, branch, here).exists()
    assert (inside(guest_root, branch, here) / "out/result").read_text() == "read"
    site.call("branch", "merge", branch)
    assert (planner / "out/result").read_text() == "read"
    assert site.json("log", here, "-n", 1)[0]["agent"] == "guest"
    assert "kept" not in site.run("branch", "remove", branch).stderr
    assert reference.partition("@")[2] not in [name.partition("@")[2] for name in removed(site)]


def test_a_txn_whose_mountctl_was_killed_is_kept_too(site, here, planner, planner_root, tmp_path):
    script = f"echo 1 > .{here}/a; cd /; echo $$ > {tmp_path}/ready; exec sleep 60"
    environment, before = site.environment | {"TMPDIR": str(tmp_path)}, removed(site)
    with subprocess.Popen([*MOUNTCTL, "txn", "--", "sh", "-c", script], env=environment, cwd="/") as process:
        child = int(soon((tmp_path / "ready").read_text, 30))
        assert removed(site) == before
        process.kill()
    os.kill(child, signal.SIGKILL)
    with open("/proc/self/mounts") as mounts:
        soon(lambda: mounts.seek(0) == 0 and str(tmp_path) not in mounts.read())
    with connect(site.embedded.url) as connection:
        connection.execute("update cairnfs.lease set expires = now() where pid = %s", [process.pid])
    assert listing(planner) == []
    branch = site.json("branch", "restore", "txn")["name"]
    assert not inside(planner_root, branch, here).exists()
    site.call("branch", "merge", branch)
    site.call("branch", "remove", branch)
    assert texts(planner) == {"a": "1\n"}


def test_a_writer_learns_that_its_branch_was_removed_and_gets_it_back(site, here, planner, executor_root):
    name = here[1:]
    (planner / "text").write_text(LINES)
    site.call("branch", "add", name)
    mount = site.mount("executor", "--branch", name, name="executor-removed")
    replace_in(mount / name / "text", "line 1", "branch")
    said = site.run("branch", "remove", name).stderr
    assert "work of executor is kept" in said
    with fails_with(errno.ESTALE):
        fill(mount / name, "late")
    line = re.search(r"write (undrop \S+) to", (mount / ".vfs/errors").read_text())[1]
    assert line in (executor_root / ".vfs/status").read_text()
    with fails_with(errno.ENOENT, line):
        site.call("branch", "merge", name)
    replace_in(planner / "text", "line 6", "main")
    ctl(executor_root, line)
    assert follow(site, said) == name
    fill(mount / name, "more")
    site.call("unmount", mount)
    ctl(executor_root, f"merge {name}")
    site.call("branch", "remove", name)
    assert texts(planner) == {
        "more": "more",
        "text": LINES.replace("line 1", "branch").replace("line 6", "main"),
    }


def test_a_name_that_is_used_again_loses_neither_branch(site, here, planner, executor_root):
    name, messages = here[1:], []
    for file in ("first", "second"):
        (executor_root / ".vfs/branches" / name).mkdir()
        fill(inside(executor_root, name, here), file)
        messages.append(site.run("branch", "remove", name).stderr)
    site.call("branch", "add", name)
    branches = [follow(site, message) for message in messages]
    assert [listing(inside(executor_root, one, here)) for one in (name, *branches)] == [
        [],
        ["first"],
        ["second"],
    ]
    for one in (name, *branches):
        site.call("branch", "remove", one)
    for wrong in ("nothing", f"{name}@999999", f"other@{messages[0].rpartition('@')[2].strip()}", "@", "a@b"):
        with fails_with(errno.ENOENT, "branch list --removed"):
            site.call("branch", "restore", wrong)


def test_what_is_restored_is_held_to_the_present_view_and_counts_again(site, here, planner, guest_root):
    name = here[1:]
    give_view(site, here, "write:/")
    (guest_root / ".vfs/branches" / name).mkdir()
    fill(inside(guest_root, name, here), "open", "secret")
    (guest_root / ".vfs/branches" / name).rmdir()
    give_view(site, here, "write:/", "hide:/secret")
    site.call("agent", "quota", "guest", "--files", 1_000_000)
    try:
        used = site.json("agent", "quota", "guest")["used"]["files"]
        ctl(guest_root, f"undrop {name}")
        assert site.json("agent", "quota", "guest")["used"]["files"] == used + 2
    finally:
        site.call("agent", "quota", "guest", "--files", "none")
    assert listing(inside(guest_root, name, here)) == ["open"]
    with fails_with(errno.EACCES):
        ctl(guest_root, f"merge {name}")
    site.call("branch", "remove", name)


def test_a_write_that_outlives_its_branch_is_told_the_whole_path_of_its_copy(site, here, planner):
    site.call("branch", "add", name := here[1:])
    root = site.mount("owner", "--branch", name, name=name)
    with fails_with(errno.ESTALE), (root / name / "open").open("w") as file:
        site.call("branch", "remove", name)
        file.write("late")
    assert f"Your text is in {here}/open.rejected." in (root / ".vfs/errors").read_text()
    site.call("unmount", root)


def test_the_work_of_a_removed_agent_stays_for_the_owner(site, here, planner):
    site.call("agent", "add", "passing", f"write:{here}")
    failed = site.run("--as", "passing", "txn", "--", "sh", "-c", f"echo 1 > .{here}/a; false", check=False)
    site.call("agent", "remove", "passing")
    branch = follow(site, failed.stderr)
    assert "+1" in site.call("branch", "diff", branch)
    site.call("branch", "remove", branch)


@pytest.mark.parametrize("by_txn", [False, True], ids=["proposals", "txn"])
def test_a_request_that_was_turned_down_comes_back_as_a_branch(
    site, here, planner, guest, guest_root, executor_root, by_txn
):
    fill(planner, "contested")
    give_view(site, here, "propose:/")
    if by_txn:
        script = f"cd .{here}; printf mine > contested; mkdir new; printf 'a\\0b' > new/binary"
        before = removed(site)
        site.run("--as", "guest", "txn", "--", "sh", "-c", script)
        assert removed(site) == before
    else:
        (guest / "contested").write_text("mine")
        (guest / "new").mkdir()
        (guest / "new/binary").write_text("a\0b")
    append(planner / "contested", " on main")
    number = site.json("request", "list", here)[0]["id"]
    said = site.run("--as", "guest", "request", "withdraw", number).stderr
    ctl(
        guest_root,
        re.search(r"write (undrop .*) to", (guest_root / f".vfs/requests/{number}").read_text())[1],
    )
    assert texts(inside(guest_root, f"request-{number}", here)) == {"contested": "mine", "new/binary": "a\0b"}
    owners = follow(site, said)
    assert not inside(executor_root, owners, here).exists()
    with fails_with(errno.ESTALE, "contested"):
        site.call("branch", "merge", owners)
    with fails_with(errno.EINVAL):
        ctl(executor_root, f"undrop --request {number}")
    for branch in (owners, f"request-{number}"):
        site.call("branch", "remove", branch)
