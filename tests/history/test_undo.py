"""Undoing one agent, and sparing the rest."""

import errno
import json
import os
import shutil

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
    snapshot,
    status_line,
    texts,
)
from tests.site import shell

LINES = "".join(f"line {n}\n" for n in range(1, 7))


@pytest.fixture
def undo(site, here, planner_root):
    """Undoes what the executor has done since the call of `undo.mark()`."""

    def run(*options, path=""):
        return site.json("undo", here + path, "--agent", "executor", "--since", run.since, *options)

    run.mark = lambda: setattr(run, "since", head(planner_root))
    return run


def test_every_kind_of_change_is_reversed_in_one_commit(site, undo, planner, executor, planner_root):
    fill(
        planner, "edited", "replaced", "moved", "gone", "folder/a", "folder/deep/b", "wiped/c", "over", "onto"
    )
    before = snapshot(planner, times=False)
    undo.mark()
    (executor / "edited").write_text("new")
    replace_in(executor / "replaced", "replaced", "new")
    (executor / "moved").rename(executor / "folder/deep/moved")
    (executor / "gone").unlink()
    (executor / "folder").rename(executor / "renamed")
    (executor / "renamed/a").chmod(0o700)
    shutil.rmtree(executor / "wiped")
    (executor / "over").rename(executor / "onto")
    fill(executor, "made/new", "wiped")
    damaged, last = snapshot(planner, times=False), head(planner_root)
    assert undo("--dry-run")["changes"]
    assert snapshot(planner, times=False) == damaged
    assert undo()["commit"] == last + 1
    assert snapshot(planner, times=False) == before
    assert undo() == {"commit": None, "changes": [], "conflicts": []}
    site.call("undo", "--commit", last + 1)
    assert snapshot(planner, times=False) == damaged


def test_what_others_did_since_is_kept_in_the_same_files(undo, planner, executor):
    (planner / "text.md").write_text(LINES)
    (planner / "data.json").write_text('{"a": 1, "b": 1}')
    undo.mark()
    replace_in(executor / "text.md", "line 2", "bad")
    replace_in(executor / "data.json", '"a": 1', '"a": 2')
    replace_in(planner / "text.md", "line 3", "good")
    replace_in(planner / "data.json", '"b": 1', '"b": 2')
    replace_in(executor / "text.md", "line 5", "worse")
    fill(executor, "folder/junk")
    fill(planner, "folder/wanted")
    (planner / "text.md").rename(planner / "renamed.md")
    undo()
    assert (planner / "renamed.md").read_text() == LINES.replace("line 3", "good")
    assert json.loads((planner / "data.json").read_text()) == {"a": 1, "b": 2}
    assert listing(planner) == ["data.json", "folder/", "folder/wanted", "renamed.md"]


@pytest.mark.parametrize(
    "start", ["", "first\n", "long line\n" * 150_000], ids=["new", "short", "too long to merge"]
)
def test_one_agents_lines_are_taken_out_of_a_shared_log(undo, planner, executor, start):
    if start:
        (planner / "log").write_text(start)
    undo.mark()
    for _ in range(3):
        append(executor / "log", "same\n")
        append(planner / "log", "same\n")
        append(planner / "log", "planner\n")
    undo()
    assert (planner / "log").read_text() == start + "same\nplanner\n" * 3


def test_a_conflict_names_the_file_and_changes_nothing_unless_it_is_skipped(
    site, here, undo, planner, executor
):
    fill(planner, "contested", "free", "gone")
    undo.mark()
    for name in ("contested", "free"):
        (executor / name).write_text("executor")
    (executor / "gone").unlink()
    replace_in(planner / "contested", "executor", "planner")
    (planner / "gone").write_text("another")
    before = texts(planner)
    refused = site.run("undo", here, "--agent", "executor", "--since", undo.since, check=False)
    assert refused.returncode == 75
    assert f"{here}/contested: it has been changed meanwhile" in refused.stderr
    assert f"{here}/gone: something else has taken its name" in refused.stderr
    assert texts(planner) == before
    assert [c["path"] for c in undo("--skip-conflicts")["conflicts"]] == [f"{here}/contested", f"{here}/gone"]
    assert texts(planner) == before | {"free": "free"}


def test_a_path_a_time_a_run_and_a_commit_each_narrow_it(site, here, undo, planner, executor, executor_root):
    undo.mark()
    fill(executor, "a", "b")
    middle = head(executor_root)
    fill(executor, "c", "d")
    replace_in(executor / "d", "d", "edited")
    site.call("undo", "--commit", site.json("log", here, "-n", 1)[0]["commit"])
    assert texts(planner) == {name: name for name in "abcd"}
    undo(path="/a")
    assert listing(planner) == ["b", "c", "d"]
    undo("--until", middle)
    assert listing(planner) == ["c", "d"]
    fill(planner, "e")
    site.call("undo", f"{here}/c", "--run", status_line(executor_root, "run"))
    assert listing(planner) == ["d", "e"]


def test_an_agent_undoes_its_own_work_with_a_plain_file(planner, executor, executor_root):
    start = head(executor_root)
    fill(executor, "mine")
    fill(planner, "theirs")
    ctl(executor_root, f"undo --since {start}")
    assert not (executor / "mine").exists()
    assert listing(executor) == ["theirs"]


def test_a_repository_is_undone_whole_or_not_at_all(undo, here, planner, executor):
    def commit(folder, text):
        script = "cd $D; echo $T > $T; git add $T; git -c user.name=a -c user.email=a@a.invalid commit -qm $T"
        shell(f"set -e; {script}", D=folder, T=text)

    shell("git init -q --template= $D", D=planner)
    commit(planner, "one")
    undo.mark()
    commit(executor, "two")
    undo()
    assert shell("git -C $D fsck --strict && git -C $D log --format=%s", D=planner).stdout == "one\n"
    undo.mark()
    commit(executor, "three")
    shell("git -C $D tag mark", D=planner)
    repository = snapshot(planner / ".git")
    assert [c["path"] for c in undo("--skip-conflicts")["conflicts"]] == [f"{here}/.git"]
    assert snapshot(planner / ".git") == repository
    assert not (planner / "three").exists()


def test_an_undo_is_held_to_the_view_and_leaves_what_is_hidden(site, here, undo, planner, executor, guest):
    undo.mark()
    fill(executor, "seen", "hidden")
    give_view(site, here, "read:/", "hide:/hidden")
    with fails_with(errno.EACCES):
        undo("--as", "guest")
    give_view(site, here, "write:/", "hide:/hidden")
    assert "hidden" not in str(undo("--as", "guest"))
    assert listing(planner) == ["hidden"]


def test_a_pause_stops_writes_at_once_even_to_open_files_and_keeps_their_content(
    site, here, planner, guest, guest_root
):
    give_view(site, here, "write:/")
    fill(guest, "a")
    ctl(guest_root, f"lock {here}/a")
    descriptor = os.open(guest / "a", os.O_WRONLY | os.O_TRUNC)
    os.write(descriptor, b"late")
    site.call("agent", "pause", "guest")
    try:
        with fails_with(errno.EACCES):
            os.close(descriptor)
        for change in (
            lambda: fill(guest, "b"),
            (guest / "a").unlink,
            (guest_root / ".vfs/branches/way-out").mkdir,
        ):
            with fails_with(errno.EACCES):
                change()
        assert texts(guest) == {"a": "a", "a.rejected": "late"}
        assert "guest is paused" in (guest_root / ".vfs/errors").read_text()
        assert status_line(guest_root, "paused")
        (planner / "a").write_text("the lock has ended")
    finally:
        site.call("agent", "resume", "guest")
    (guest / "a.rejected").rename(guest / "b")
    assert (planner / "b").read_text() == "late"
