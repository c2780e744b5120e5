"""Branches and transactions."""

import errno
import fcntl
import os
import shutil
import signal
import subprocess

import pytest

from tests.observing import (
    append,
    ctl,
    fails_with,
    fill,
    give_view,
    head,
    listing,
    replace_in,
    saves,
    snapshot,
    texts,
)
from tests.site import MOUNTCTL, shell, soon

LINES = "".join(f"line {n}\n" for n in range(1, 7))


@pytest.fixture
def name(site, here):
    yield here[1:]
    if here[1:] in [branch["name"] for branch in site.json("branch", "list")]:
        site.call("branch", "remove", here[1:])


def fork(root, name):
    """Makes a branch, and returns the test's folder in it."""
    (root / ".vfs/branches" / name).mkdir()
    return root / ".vfs/branches" / name / name


def test_a_branch_is_frozen_and_private(site, here, name, planner, executor, planner_root, executor_root):
    fill(planner, "a", "b", "folder/c")
    large = os.urandom(300_000)
    (planner / "large").write_bytes(large)
    draft = fork(executor_root, name)
    append(planner / "a", " on main")
    (planner / "b").unlink()
    append(draft / "a", " in the branch")
    (draft / "folder").rename(draft / "moved")
    with (draft / "large").open("r+b") as file:
        file.write(b"patch")
    assert (planner / "large").read_bytes() == large
    assert (draft / "large").read_bytes() == b"patch" + large[5:]
    assert listing(draft) == ["a", "b", "large", "moved/", "moved/c"]
    assert listing(executor) == ["a", "folder/", "folder/c", "large"]
    assert [(folder / "a").read_text() for folder in (executor, draft)] == ["a on main", "a in the branch"]
    assert saves(site, here, "", "--agent", "executor") == []
    assert not (planner_root / ".vfs/branches" / name).exists()
    assert [c["kind"] for c in site.json("branch", "diff", name)] == ["write", "write", "rename"]
    with fails_with(errno.EXDEV):
        (draft / "b").rename(executor / "b")


def test_a_mounted_branch_follows_its_other_users_and_goes_on_after_a_merge(
    site, here, name, planner, planner_root
):
    fill(planner, "a")
    draft = fork(planner_root, name)
    mount = site.mount("executor", "--branch", name, name="executor-branch")
    mounted = mount / name
    shell("cd $D; git init -q --template= . && git add a && sed -i s/a/b/ a", D=mounted)
    fill(draft, "from-planner")
    fill(planner, "from-main")
    assert sorted(os.listdir(mounted)) == [".git", "a", "from-planner"]
    assert saves(site, here) == ["create a", "create from-main"]
    assert site.json("log", mounted / "a")[0]["agent"] == "executor"
    site.call("branch", "merge", name)
    assert snapshot(mounted, times=False) == snapshot(planner, times=False)
    assert site.json("branch", "diff", name) == []
    append(mounted / "a", "c")
    site.call("branch", "merge", name)
    assert (planner / "a").read_text() == "bc"
    site.call("branch", "remove", name)
    with fails_with(errno.ESTALE):
        fill(mounted, "late")
    assert "branch has been removed" in (mount / ".vfs/errors").read_text()
    site.call("unmount", mount)


def test_a_merge_is_three_way_follows_renames_and_is_one_commit(site, here, name, planner, executor_root):
    for path in ("text", "moved-in-branch"):
        (planner / path).write_text(LINES)
    fill(planner, "folder/a", "log", "emptied/old", "removed-on-main/b")
    draft = fork(executor_root, name)
    replace_in(draft / "text", "line 1", "branch")
    (draft / "moved-in-branch").rename(draft / "new-name")
    fill(draft, "folder/new", "removed-on-main/new", "both/x")
    append(draft / "log", "\nbranch\n")
    shutil.rmtree(draft / "emptied")
    replace_in(planner / "text", "line 6", "main")
    (planner / "text").rename(planner / "renamed")
    replace_in(planner / "moved-in-branch", "line 6", "main")
    (planner / "folder").rename(planner / "place")
    fill(planner, "emptied/new", "both/y")
    shutil.rmtree(planner / "removed-on-main")
    before = head(executor_root)
    ctl(executor_root, f"merge {name}")
    assert head(executor_root) == before + 1
    assert texts(planner) == {
        "both/x": "both/x",
        "both/y": "both/y",
        "emptied/new": "emptied/new",
        "log": "log\nbranch\n",
        "new-name": LINES.replace("line 6", "main"),
        "place/a": "folder/a",
        "place/new": "folder/new",
        "removed-on-main/new": "removed-on-main/new",
        "renamed": LINES.replace("line 6", "main").replace("line 1", "branch"),
    }
    assert site.json("log", here, "-n", 1)[0]["agent"] == "executor"


def test_conflicts_are_listed_and_nothing_lands(site, here, name, planner, executor_root):
    fill(planner, "edited", "removed", "moved", "fine", "x/", "y/")
    draft = fork(executor_root, name)
    for folder, side in ((draft, "branch"), (planner, "main")):
        (folder / "edited").write_text(side)
        (folder / "added").write_text(side)
        (folder / "moved").rename(folder / f"to-{side}")
    (draft / "removed").write_text("branch")
    (planner / "removed").unlink()
    (draft / "fine").write_text("branch")
    before = snapshot(planner)
    refused = site.run("branch", "merge", name, check=False)
    assert refused.returncode == 75
    named = [line.split(":")[0].strip() for line in refused.stderr.splitlines() if line.startswith("  ")]
    assert named == [f"{here}/{path}" for path in ("added", "edited", "removed", "to-main")]
    assert snapshot(planner) == before
    assert (draft / "fine").read_text() == "branch"


def test_a_merge_is_held_to_the_view_of_the_writer_whoever_merges(site, here, name, planner, guest_root):
    fill(planner, "open/a", "closed/", "log")
    give_view(site, here, "read:/", "write:/open", "append:/log")
    draft = fork(guest_root, name)
    with fails_with(errno.EACCES):
        fill(draft, "closed/b")
    (draft / "open/a").write_text("draft")
    append(draft / "log", " more")
    (planner / "open/a").rename(planner / "closed/a")
    with fails_with(errno.EACCES, "guest may not write"):
        site.call("branch", "merge", name)
    (planner / "closed/a").rename(planner / "open/a")
    give_view(site, here, "read:/", "propose:/open", "append:/log")
    for merger in ("owner", "guest"):
        with fails_with(errno.EACCES, "may only propose"):
            site.call("--as", merger, "branch", "merge", name)
    assert texts(planner) == {"open/a": "open/a", "log": "log"}
    give_view(site, here, "read:/", "write:/open", "append:/log")
    site.call("branch", "merge", name)
    assert texts(planner) == {"open/a": "draft", "log": "log more"}


def test_a_branch_does_not_keep_in_sight_what_main_has_hidden(site, here, name, planner, guest_root):
    fill(planner, "open/secret", "closed/")
    give_view(site, here, "write:/open")
    draft = fork(guest_root, name)
    assert listing(draft) == ["open/", "open/secret"]
    (planner / "open/secret").rename(planner / "closed/secret")
    assert listing(draft) == ["open/"]
    assert not (draft / "open/secret").exists()


def test_locks_in_a_branch_are_its_own(name, planner, planner_root, executor_root, site):
    fill(planner, "a")
    site.call("branch", "add", name)
    one, other = (root / ".vfs/branches" / name / name / "a" for root in (planner_root, executor_root))
    with (planner / "a").open() as main, one.open() as first, other.open() as second:
        fcntl.flock(main, fcntl.LOCK_EX | fcntl.LOCK_NB)
        fcntl.flock(first, fcntl.LOCK_EX | fcntl.LOCK_NB)
        with fails_with(errno.EAGAIN):
            fcntl.flock(second, fcntl.LOCK_EX | fcntl.LOCK_NB)


def test_a_commit_by_hand_lands_as_one_and_removes_the_branch(site, here, name, planner, executor_root):
    draft = fork(executor_root, name)
    fill(draft, "a", "folder/b")
    fill(planner, "unrelated")
    ctl(executor_root, f"commit {name}")
    assert saves(site, here) == ["create unrelated", "create a, create folder, create folder/b"]
    assert name not in os.listdir(executor_root / ".vfs/branches")


@pytest.mark.parametrize("used", ["read", "written", "made", "refused"])
def test_a_commit_by_hand_is_refused_once_what_it_used_has_changed(
    site, here, name, planner, guest_root, used
):
    (planner / "shared").write_text(LINES)
    give_view(site, here, "write:/", "read:/closed")
    draft = fork(guest_root, name)
    fill(draft, "result")
    if used == "read":
        (draft / "shared").read_text()
    elif used == "written":
        append(draft / "shared", "more\n")
    elif used == "made":
        fill(draft, "same")
        fill(planner, "same")
    else:
        with fails_with(errno.EACCES):
            fill(draft, "closed")
    replace_in(planner / "shared", "line 1", "main")
    with fails_with(errno.EACCES if used == "refused" else errno.ESTALE):
        ctl(guest_root, f"commit {name}")
    assert not (planner / "result").exists()
    assert (draft / "result").exists()


def test_txn_lands_many_files_as_one_commit_or_none(site, here, planner, guest):
    def txn(script, *options):
        return site.run(
            *options, "txn", "-m", "Both", "--", "sh", "-c", f"cd .{here} && {script}", check=False
        )

    fill(planner, "a")
    assert txn("echo 1 > a; echo 2 > b; echo merge > ../.vfs/ctl; exit 3").returncode == 3
    assert txn(f"cat a > b; echo main > {planner}/a").returncode == 75
    give_view(site, here, "read:/", "write:/b")
    assert txn("echo 2 > b; echo 1 > a; true", "--as", "guest").returncode == 1
    assert texts(planner) == {"a": "main\n"}
    done = txn(f"echo 1 > a; echo 2 > b; cat a; ls {planner}")
    assert (done.returncode, done.stdout) == (0, "1\na\n")
    assert saves(site, here)[-1] == "create b, write a"
    assert site.json("log", here)[0]["message"] == "Both"
    assert not [branch for branch in site.json("branch", "list") if "transaction" in branch["name"]]


def test_txn_inside_a_mount_runs_as_its_agent_in_the_same_folder(site, here, executor):
    script = 'cd "$D" && exec "$@"'
    subprocess.run(
        ["sh", "-c", script, "sh", *MOUNTCTL, "txn", "--", "touch", "a"],
        env=site.environment | {"D": str(executor)},
        timeout=60,
        check=True,
    )
    assert [(save["agent"], save["paths"]) for save in site.json("log", f"{here}/a")] == [
        ("executor", [f"{here}/a"])
    ]


def test_a_crash_inside_txn_leaves_nothing(site, here, planner, tmp_path):
    script = f"echo 1 > .{here}/a; cd /; echo $$ > {tmp_path}/ready; exec sleep 60"
    environment = site.environment | {"TMPDIR": str(tmp_path)}
    with subprocess.Popen([*MOUNTCTL, "txn", "--", "sh", "-c", script], env=environment, cwd="/") as process:
        child = int(soon((tmp_path / "ready").read_text, 30))
        process.kill()
    os.kill(child, signal.SIGKILL)
    with open("/proc/self/mounts") as mounts:
        soon(lambda: mounts.seek(0) == 0 and str(tmp_path) not in mounts.read())
    assert listing(planner) == []
    assert saves(site, here) == []
    assert not [branch for branch in site.json("branch", "list") if "transaction" in branch["name"]]


def test_each_writer_of_a_shared_branch_can_be_undone_alone(
    site, here, name, planner, planner_root, executor_root
):
    site.call("branch", "add", name)
    start = head(planner_root)
    for root, file in ((planner_root, "planners"), (executor_root, "executors")):
        fill(root / ".vfs/branches" / name / name, file)
        append(root / ".vfs/branches" / name / name / "shared", f"{file}\n")
    site.call("branch", "merge", name)
    assert site.json("blame", f"{here}/executors")[0]["agent"] == "executor"
    done = site.json("undo", here, "--agent", "executor", "--since", start, "--skip-conflicts")
    assert [conflict["path"] for conflict in done["conflicts"]] == [f"{here}/shared"]
    assert listing(planner) == ["planners", "shared"]


def test_mkdir_is_exclusive_in_a_transaction(name, planner, executor_root):
    fill(planner, "remade/old")
    draft = fork(executor_root, name)
    shutil.rmtree(draft / "remade")
    fill(draft, "remade/", "job/")
    fill(planner, "job/")
    with fails_with(errno.ESTALE):
        ctl(executor_root, f"commit {name}")
    (draft / "job").rmdir()
    ctl(executor_root, f"commit {name}")
    assert listing(planner) == ["job/", "remade/"]
