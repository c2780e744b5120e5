"""The log has one entry for each save, however the program saved."""

import errno
import os
import sqlite3
from contextlib import closing
from datetime import datetime

import pytest

from tests.observing import RENAME_EXCHANGE, fails_with, fill, renameat2, saves
from tests.site import shell

VIM = "vim -u NONE -i NONE -N -es"
WAYS_TO_SAVE = {
    ">": "echo new > $D/f",
    "cat": "cat $L/f > $D/f",
    "cp": "cp $L/f $D/f",
    "cp -p": "cp -p $L/f $D/f",
    "install": "install -m 600 $L/f $D/f",
    "rsync": "rsync -aI $L/f $D/f",
    "tmp and mv": "echo new > $D/f.tmp && mv $D/f.tmp $D/f",
    "mv from another filesystem": "mv $L/f $D/f",
    "tar": "tar -C $L -c f | tar -C $D -x",
    "vim that inserts": f"{VIM} -c %d -c 'normal inew' -c wq $D/f",
}
WAYS_TO_EDIT = {
    "sed -i": "sed -i s/old/new/ $D/f",
    "perl -i": "perl -pi -e s/old/new/ $D/f",
    "another name and mv": "echo new > $D/next && mv $D/next $D/f",
    "vim that renames": f"{VIM} -c 'set backupskip= writebackup backupcopy=no' -c s/old/new/ -c wq $D/f",
    "vim that copies": f"{VIM} -c 'set backupskip= writebackup backupcopy=yes' -c s/old/new/ -c wq $D/f",
    "vim with a swap file": f"{VIM} -c 'set updatecount=1 swapfile' -c s/old/new/ -c preserve -c wq $D/f",
}


@pytest.fixture
def local(tmp_path):
    (tmp_path / "f").write_text("new\n")
    return tmp_path


@pytest.mark.parametrize("way", WAYS_TO_SAVE)
def test_making_a_file_is_one_entry(site, here, planner, local, way):
    shell(WAYS_TO_SAVE[way], D=planner, L=local)
    assert (planner / "f").read_text() == "new\n"
    assert saves(site, here) == ["create f"]


@pytest.mark.parametrize("way", WAYS_TO_SAVE | WAYS_TO_EDIT)
def test_saving_over_a_file_is_one_entry_in_its_history(site, here, planner, executor, local, way):
    (planner / "first").write_text("old\n")
    (planner / "first").rename(planner / "f")
    shell((WAYS_TO_SAVE | WAYS_TO_EDIT)[way], D=executor, L=local)
    assert (planner / "f").read_text() == "new\n"
    assert saves(site, here) == saves(site, here, "f") == ["create first", "rename first -> f", "write f"]


def test_a_save_that_keeps_a_backup_is_one_entry(site, here, planner, executor):
    (planner / "f").write_text("old\n")
    shell("sed -i.bak s/old/new/ $D/f", D=executor)
    assert saves(site, here) == saves(site, here, "f") == ["create f", "create f.bak, write f"]
    assert site.json("log", "-n", 1)[0]["message"] == f"write {here}/f and 1 more"


def test_saves_in_quick_succession_stay_apart(site, here, planner):
    shell("echo 1 > $F; echo 2 > $F; echo 3 >> $F; chmod 600 $F; sed -i s/2/4/ $F; rm $F", F=planner / "f")
    assert saves(site, here, "f") == ["create f", "write f", "append f", "set f", "write f", "remove f"]


def test_the_log_names_who_saved_what_newest_first(site, here, planner, executor):
    start = datetime.now().astimezone()
    (planner / "f").write_text("one")
    (executor / "f").write_text("two")
    second, first = site.json("log", f"{here}/f")
    assert [(e["agent"], e["message"], e["paths"]) for e in (first, second)] == [
        ("planner", f"create {here}/f", [f"{here}/f"]),
        ("executor", f"write {here}/f", [f"{here}/f"]),
    ]
    assert second["commit"] == first["commit"] + 1
    assert start < datetime.fromisoformat(first["time"]) < datetime.fromisoformat(second["time"])
    assert site.json("log", "-n", 1) == [second]
    assert site.json("log", executor / "f") == [second, first]


def test_the_log_follows_a_file_through_its_own_and_its_folders_renames(site, here, planner, executor):
    fill(planner, "old/a", "old/other")
    (executor / "old/a").rename(executor / "old/b")
    (executor / "old").rename(executor / "new")
    (planner / "new/b").write_text("later")
    assert saves(site, here, "new/b") == ["create old/a", "rename old/a -> old/b", "write new/b"]
    assert saves(site, here, "new") == [
        "create old",
        "create old/a",
        "create old/other",
        "rename old/a -> old/b",
        "rename old -> new",
        "write new/b",
    ]


def test_a_folders_log_shows_what_left_it_and_not_its_namesakes(site, here, planner, executor):
    fill(planner, "d/a", "d2/a", "d.txt")
    (executor / "d/a").rename(executor / "a")
    (executor / "a").write_text("elsewhere")
    assert saves(site, here, "d") == ["create d", "create d/a", "rename d/a -> a"]


def test_an_exchange_is_one_entry(site, here, planner, executor):
    fill(planner, "a", "b")
    renameat2(executor / "a", executor / "b", RENAME_EXCHANGE)
    assert saves(site, here) == ["create a", "create b", "rename a -> b, rename b -> a"]


def test_a_long_log_is_whole(site, here, planner):
    names = [f"{number:03}" for number in range(170)]
    fill(planner, *names)
    assert saves(site, here) == [f"create {name}" for name in names]


def test_an_odd_name_cannot_forge_a_line_of_the_log(site, here, planner):
    name = os.fsdecode(b"a\n\x1b[2J\xff")
    fill(planner, name)
    assert site.json("log", "-n", 1)[0]["paths"] == [f"{here}/{name}"]
    _, line = site.call("log", "-n", 1).splitlines()
    assert line.endswith(rf"create {here}/a\n\x1b[2J\xff")


def test_git_is_quiet(site, here, planner):
    fill(planner, "a")
    shell(
        "cd $D && git init -q && git add a && git -c user.name=a -c user.email=a@example.org commit -qm a",
        D=planner,
        GIT_CONFIG_GLOBAL="/dev/null",
    )
    assert saves(site, here) == ["create a"]
    assert "create .git/objects" in saves(site, here, "", "--all")


def test_sqlite_is_quiet_whatever_its_file_is_called(site, here, planner):
    with closing(sqlite3.connect(planner / "notes", isolation_level=None)) as database:
        database.executescript("create table t (n); insert into t values (1)")
    fill(planner, "plain.db")
    assert saves(site, here) == ["create plain.db"]
    assert saves(site, here, "notes", "--all")[0] == "create notes"


def test_a_message_labels_only_its_agents_next_saves(site, here, planner, executor, executor_root):
    (executor_root / ".vfs/ctl").write_text("message Draft the plan\n")
    shell("echo a > $E/a; sed -i s/a/b/ $E/a; echo b > $P/b", E=executor, P=planner)
    (executor_root / ".vfs/ctl").write_text("message\n")
    fill(executor, "c")
    messages = [entry["message"] for entry in site.json("log", "-n", 4)]
    assert messages == [f"create {here}/c", f"create {here}/b", "Draft the plan", "Draft the plan"]


def test_a_path_with_no_history_has_an_empty_log(site, here):
    done = site.run("--json", "log", f"{here}/never")
    assert (done.stdout, done.stderr) == (
        "[]\n",
        f"There is no {here}/never in workspace main, and no history of one.\n",
    )
    with fails_with(errno.ENAMETOOLONG, "255 bytes"):
        site.call("log", "/" + "n" * 256)
