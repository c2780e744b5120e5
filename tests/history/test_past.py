"""Reading the past, and going back to it."""

import errno
import os
import shutil
import sqlite3
from contextlib import closing
from datetime import datetime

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
    status_line,
    texts,
)
from tests.site import shell


def past(root, when, here):
    return root / ".vfs/at" / str(when) / here[1:]


def test_the_log_is_filtered_by_agent_run_and_time(site, here, planner, executor, executor_root):
    (planner / "first").write_text("1")
    between = head(executor_root)
    moment = datetime.now().astimezone().isoformat()
    (executor / "second").write_text("2")
    (planner / "third").write_text("3")
    assert saves(site, here, "", "--agent", "executor") == ["create second"]
    assert saves(site, here, "", "--run", status_line(executor_root, "run")) == ["create second"]
    for when in (between, moment):
        assert saves(site, here, "", "--since", when) == ["create second", "create third"]
        assert saves(site, here, "", "--until", when) == ["create first"]
    assert saves(site, here, "", "--since", "1h", "--agent", "planner") == ["create first", "create third"]
    assert saves(site, here, "", "--until", "1000d") == []


def test_the_log_counts_lines_and_lists_what_was_removed(site, here, planner):
    (planner / "a").write_text("one\ntwo\n")
    replace_in(planner / "a", "two", "2\n3")
    (planner / "a").unlink()
    counts = [
        (c["kind"], c["added"], c["removed"])
        for save in site.json("log", f"{here}/a", "--stat")
        for c in save["changes"]
    ]
    assert counts == [("remove", 0, 3), ("write", 2, 1), ("create", 2, 0)]
    assert saves(site, here, "", "--deleted") == ["remove a"]


def test_a_diff_is_by_fields_where_there_are_some_and_else_by_lines(site, here, planner, planner_root):
    old = {
        "a.json": '{"price": 1.10, "tags": ["x"]}',
        "b.yaml": "on: NO\n",
        "c.md": "---\nstate: draft\n---\nText\n",
        "d": "1\n",
    }
    new = {
        "a.json": '{"price": 1.20, "tags": ["x", "y"]}',
        "b.yaml": "on: YES\n",
        "c.md": "---\nstate: ready\n---\nWords\n",
        "d": "2\n",
    }
    commits = []
    for files in (old, new):
        for name, text in files.items():
            (planner / name).write_text(text)
        commits.append(head(planner_root))
    shown = site.call("diff", *commits, here)
    for line in (
        "~ price: 1.10 -> 1.20",
        '+ tags[1]: "y"',
        '~ on: "NO" -> "YES"',
        '~ state: "draft" -> "ready"',
        "-Text",
        "+2",
    ):
        assert line in shown.splitlines()
    assert site.call("diff", commits[0], here) == shown
    assert "~ price: 1.20 -> 1.10" in site.call("diff", *commits[::-1], here)
    assert "-on: NO" in site.call("diff", *commits, here, "--lines")


def test_a_diff_shows_a_moved_folder_as_one_rename(site, here, planner, planner_root):
    fill(planner, "old/a", "old/b")
    start = head(planner_root)
    (planner / "old/a").write_text("changed")
    (planner / "old").rename(planner / "new")
    changes = [(c["kind"], c["path"]) for c in site.json("diff", start, here)]
    assert changes == [("rename", f"{here}/new"), ("write", f"{here}/new/a")]


def test_blame_names_who_wrote_each_line_through_renames_and_appends(site, here, planner, executor):
    (planner / "a").write_text("one\ntwo\n")
    replace_in(executor / "a", "two", "TWO")
    (planner / "a").rename(planner / "b")
    append(executor / "b", "three\n")
    text = (planner / "b").read_text()
    (planner / "b").rename(planner / "b~")
    (planner / "b").write_text(text + "four\n")
    blamed = [(line["text"], line["agent"]) for line in site.json("blame", f"{here}/b")]
    assert blamed == [("one", "planner"), ("TWO", "executor"), ("three", "executor"), ("four", "planner")]


def test_the_past_opens_by_commit_tag_and_time_and_cannot_be_changed(site, here, planner, planner_root):
    fill(planner, "folder/a", "b")
    (planner / "link").symlink_to("b")
    then, commit, moment = snapshot(planner, times=False), head(planner_root), datetime.now().isoformat()  # noqa: DTZ005
    site.call("tag", here[1:])
    shutil.rmtree(planner / "folder")
    append(planner / "b", "more")
    for when in (commit, here[1:], moment):
        assert snapshot(past(planner_root, when, here), times=False) == then
    assert here[1:] in os.listdir(planner_root / ".vfs/at")
    assert not past(planner_root, "no-such-tag", "/").exists()
    old = past(planner_root, commit, here)
    for change in (lambda: (old / "b").write_text(""), (old / "b").unlink, (old / "new").mkdir):
        with fails_with(errno.EROFS):
            change()


def test_a_mount_of_the_past_is_read_only_and_stays_put(site, here, planner, planner_root):
    (planner / "a").write_text("then")
    commit = head(planner_root)
    (planner / "a").write_text("now")
    mount = site.mount("planner", "--at", commit, name="planner-then")
    (planner / "b").write_text("later")
    assert texts(mount / here[1:]) == {"a": "then"}
    with fails_with(errno.EROFS):
        (mount / here[1:] / "a").write_text("")
    site.call("unmount", mount)


def test_the_past_obeys_the_present_view(site, here, planner, guest_root):
    fill(planner, "open/kept", "open/moved", "closed/secret")
    give_view(site, here, "read:/")
    commit = head(guest_root)
    old = past(guest_root, commit, here)
    assert len(texts(old)) == 3
    give_view(site, here, "read:/open")
    assert texts(old) == {"open/kept": "open/kept", "open/moved": "open/moved"}
    (planner / "open/moved").rename(planner / "closed/moved")
    assert listing(old) == ["open/", "open/kept"]
    assert not (guest_root / ".vfs/history" / here[1:] / "closed/secret").exists()
    assert not (guest_root / ".vfs/history" / here[1:] / "open/moved").exists()
    shown = site.call("--as", "guest", "diff", 0, commit, here) + site.call(
        "--as", "guest", "log", "-p", here
    )
    assert "kept" in shown
    assert "secret" not in shown
    assert "moved" not in shown


def test_a_files_history_has_each_version_with_its_diff_even_once_it_is_removed(
    here, planner, executor, planner_root
):
    fill(planner, "folder/")
    (planner / "folder/a").write_text("one\n")
    replace_in(executor / "folder/a", "one", "two")
    shutil.rmtree(planner / "folder")
    history = planner_root / ".vfs/history" / here[1:] / "folder"
    text = (history / "a").read_text()
    assert [line for line in text.splitlines() if line[1:] in ("one", "two")] == [
        "-two",
        "-one",
        "+two",
        "+one",
    ]
    assert (history / "a?agent=eq.executor").read_text().count("commit ") == 1


def test_a_removed_folder_is_restored_whole_as_one_new_commit(site, here, planner, executor, planner_root):
    fill(planner, "tree/deep/a", "tree/empty/")
    (planner / "tree/large").write_bytes(os.urandom(300_000))
    (planner / "tree/link").symlink_to("deep/a")
    os.link(planner / "tree/deep/a", planner / "tree/twin")
    (planner / "tree/deep/a").chmod(0o750)
    os.setxattr(planner / "tree/large", "user.kind", b"noise")
    then, commit = snapshot(planner, times=False), head(planner_root)
    shutil.rmtree(planner / "tree")
    removed = head(planner_root)
    assert f"create {here}/tree/large" in site.call("restore", f"{here}/tree", "--to", commit, "--dry-run")
    assert listing(planner) == []
    assert site.json("restore", f"{here}/tree", "--to", commit)["commit"] == removed + 1 == head(planner_root)
    assert snapshot(executor, times=False) == then
    assert (executor / "tree/twin").samefile(executor / "tree/deep/a")
    assert os.getxattr(executor / "tree/large", "user.kind") == b"noise"
    assert listing(past(planner_root, removed, here)) == []
    assert saves(site, here, "tree/large")[-2:] == ["remove tree/large", "create tree/large"]


def test_restoring_a_folder_takes_away_what_is_new_and_touches_nothing_outside(
    site, here, planner, planner_root
):
    fill(planner, "in/a", "in/b", "in/sub/c", "out")
    then, commit = texts(planner / "in"), head(planner_root)
    (planner / "in/a").rename(planner / "in/swap")
    (planner / "in/b").rename(planner / "in/a")
    (planner / "in/swap").rename(planner / "in/b")
    (planner / "in/sub").rename(planner / "left")
    fill(planner, "in/new/d")
    (planner / "out").write_text("changed")
    ctl(planner_root, f"restore {here}/in --to {commit}")
    assert texts(planner) == {f"in/{name}": text for name, text in then.items()} | {
        "left/c": "in/sub/c",
        "out": "changed",
    }


def test_a_restored_file_can_be_written_without_changing_its_past(site, here, planner, planner_root):
    (planner / "a").write_text("one\n")
    first = head(planner_root)
    append(planner / "a", "two\n")
    second = head(planner_root)
    (planner / "a").rename(planner / "b")
    site.call("restore", f"{here}/b", "--to", first)
    append(planner / "b", "three\n")
    assert texts(planner) == {"b": "one\nthree\n"}
    assert [(past(planner_root, n, here) / "a").read_text() for n in (first, second)] == [
        "one\n",
        "one\ntwo\n",
    ]


def test_restoring_what_was_not_there_says_so_and_removes_nothing(site, here, planner, planner_root):
    commit = head(planner_root)
    fill(planner, "a")
    with fails_with(errno.ENOENT, f"There was no {here}/a at commit {commit}"):
        site.call("restore", f"{here}/a", "--to", commit)
    assert listing(planner) == ["a"]


def test_a_restore_is_held_to_the_view(site, here, planner, planner_root, guest):
    fill(planner, "mine/a", "theirs/b")
    commit = head(planner_root)
    for name in ("mine/a", "theirs/b"):
        (planner / name).write_text("changed")
    give_view(site, here, "read:/", "write:/mine")
    for options in (["--dry-run"], []):
        with fails_with(errno.EACCES, "theirs/b"):
            site.call("--as", "guest", "restore", here, "--to", commit, *options)
    assert set(texts(planner).values()) == {"changed"}


def test_a_repository_and_a_database_are_restored_whole(site, here, planner, planner_root):
    commit_all = "git -C $D add -A && git -C $D -c user.name=a -c user.email=a@example.invalid commit -qm"
    shell(f"git init -q --template= $D && echo 1 > $D/f && {commit_all} one", D=planner / "repo")
    with closing(sqlite3.connect(planner / "db", isolation_level=None)) as database:
        database.execute("create table t as select 1 as n")
        commit = head(planner_root)
        database.execute("update t set n = 2")
    shell(f"echo 2 > $D/f && {commit_all} two", D=planner / "repo")
    site.call("restore", f"{here}/repo/.git/HEAD", "--to", commit)
    site.call("restore", f"{here}/db", "--to", commit)
    assert shell("git -C $D fsck --strict && git -C $D log --format=%s", D=planner / "repo").stdout == "one\n"
    with closing(sqlite3.connect(planner / "db")) as database:
        assert database.execute("select n from t").fetchall() == [(1,)]


@pytest.mark.parametrize("name", ["12", "2h", "now", "2026-03-01", "a/b", ""])
def test_a_tag_cannot_be_mistaken_for_anything_else(site, name):
    with fails_with(errno.EINVAL):
        site.call("tag", name)


def test_a_tag_does_not_move_and_is_removed_by_its_maker(site, here, planner):
    name = f"tag{here[1:]}"
    commit = site.json("--as", "planner", "tag", name)["commit"]
    fill(planner, "a")
    with fails_with(errno.EEXIST, f"already names commit {commit}"):
        site.call("tag", name)
    with fails_with(errno.ENOENT):
        site.call("--as", "executor", "tag", name, "--remove")
    site.call("--as", "planner", "tag", name, "--remove")
    assert name not in [tag["name"] for tag in site.json("tag", "list")]


@pytest.mark.parametrize("when", ["yesterday-ish", "-1", "99999999", "25:61", "2026-13-01", "\udcff"])
def test_a_when_that_names_nothing_is_refused(site, when):
    with fails_with(errno.EINVAL):
        site.call("restore", "/", f"--to={when}")
