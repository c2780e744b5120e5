"""Failures of the history model, each shrunk to a few steps."""

import errno
import os
import shutil
import stat

import pytest

from tests.observing import fails_with, fill, give_view, listing, snapshot
from tests.site import shell, soon


@pytest.fixture
def head(site, here):
    return lambda: site.json("log", here, "-n", "1")[0]["commit"]


@pytest.fixture
def fork(site, planner_root, here):
    """Makes a branch that is named after the test's folder, and gives that folder in it."""
    branch = planner_root / ".vfs/branches" / here[1:]

    def make():
        branch.mkdir()
        return branch / here[1:]

    yield make
    branch.rmdir()


def test_undo_removes_a_file_from_a_folder_that_it_does_not_otherwise_touch(site, planner, head):
    fill(planner, "a/b/")
    since = head()
    fill(planner, "a/b/c")
    site.call("undo", "--agent", "planner", "--since", since)
    assert listing(planner) == ["a/", "a/b/"]


def test_a_folder_that_was_made_anew_in_a_branch_lands_with_its_new_mode(site, planner, here, fork):
    fill(planner, "a/old")
    branch = fork()
    shutil.rmtree(branch / "a")
    (branch / "a").mkdir(0o700)
    site.call("branch", "merge", here[1:])
    assert listing(planner) == ["a/"]
    assert stat.S_IMODE((planner / "a").stat().st_mode) == 0o700


def test_restoring_a_name_spares_the_file_that_has_been_linked_there(site, planner, here, head):
    fill(planner, "a", "b")
    then, commit = snapshot(planner, times=False), head()
    (planner / "a").unlink()
    os.link(planner / "b", planner / "a")
    site.call("restore", f"{here}/a", "--to", commit)
    assert snapshot(planner, times=False) == then


def test_undo_keeps_a_folder_that_the_agent_removed_and_later_brought_back(
    site, planner, executor, here, head
):
    fill(planner, "a/")
    since = head()
    (planner / "a").rmdir()
    site.call("--as", "executor", "restore", f"{here}/a", "--to", since)
    site.call("--as", "executor", "undo", "--commit", head())
    site.call("--as", "planner", "undo", "--commit", head())
    site.call("undo", "--agent", "planner", "--since", since)
    assert listing(planner) == ["a/"]


def test_restore_to_the_middle_of_a_save_gives_both_files(site, planner, here, head):
    fill(planner, "a", "a.tmp")
    then, commit = snapshot(planner, times=False), head()
    (planner / "a.tmp").rename(planner / "a")
    site.call("restore", here, "--to", commit)
    assert snapshot(planner, times=False) == then


def test_a_branch_that_was_forked_in_the_middle_of_a_save_loses_no_edit(site, planner, here, fork):
    fill(planner, "a", "a.tmp")
    branch = fork()
    (planner / "a.tmp").rename(planner / "a")
    (branch / "a").write_text("edited in the branch")
    (branch / "a.tmp").chmod(0o600)
    with fails_with(errno.ESTALE, f"{here}/a: it has been changed meanwhile"):
        site.call("branch", "merge", here[1:])


def test_undo_removes_a_file_that_was_made_again_after_another_agent_removed_it(
    site, planner, executor, head
):
    since = head()
    (planner / "a").write_text("first")
    soon((executor / "a").exists)
    (executor / "a").unlink()
    soon(lambda: not listing(planner))
    (planner / "a").write_text("second")
    site.call("undo", "--agent", "planner", "--since", since)
    assert listing(planner) == []


@pytest.mark.parametrize(("old", "new"), ["ab", "ba"])
def test_the_same_rename_over_an_equal_file_on_both_sides_keeps_it(
    site, planner, executor, here, fork, old, new
):
    (executor / "a").write_text("same")
    (executor / "b").write_text("same")
    for side in (fork(), planner):
        (side / old).rename(side / new)
    site.call("branch", "merge", here[1:])
    assert listing(planner) == [new]


@pytest.mark.parametrize("editor", [0, 1])
def test_an_edit_is_not_lost_when_each_side_removes_one_hard_link(site, planner, here, fork, editor):
    fill(planner, "a")
    os.link(planner / "a", planner / "b")
    sides = [planner, fork()]
    (sides[editor] / "a").write_text("edited")
    (sides[0] / "a").unlink()
    (sides[1] / "b").unlink()
    with fails_with(errno.ESTALE, "because of these conflicts"):
        site.call("branch", "merge", here[1:])


def test_undo_leaves_the_folders_that_hold_hidden_files(site, planner, guest, here, head):
    give_view(site, here, "write:/", "hide:/**/.env")
    since = head()
    soon(lambda: os.listdir(guest) == [])
    fill(guest, *(f"{folder}/in/file" for folder in "abcde"), "f/file")
    fill(planner, *(f"{folder}/in/.env" for folder in "abcde"))
    site.call("--as", "guest", "undo", "--agent", "guest", "--since", since)
    assert listing(planner) == [f"{folder}/{rest}" for folder in "abcde" for rest in ("", "in/", "in/.env")]


def test_a_file_cannot_be_proposed_under_two_names_at_once(site, planner, guest, here):
    fill(planner, "a")
    give_view(site, here, "propose:/")
    soon(lambda: os.listdir(guest))
    (guest / "a").write_text("proposed")
    shell("sed -i s/a/a/ $folder/a && mv $folder/a $folder/b", folder=planner)
    assert listing(guest) == ["a", "b"]
    with fails_with(errno.EBUSY):
        (guest / "b").chmod(0o600)
    (request,) = site.json("request", "list", here)
    site.call("request", "approve", request["id"])
    assert [(planner / name).read_text() for name in listing(planner)] == ["proposed"]
