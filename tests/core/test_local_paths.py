"""`local` paths live on the host's disk."""

import errno
import fcntl
import os
import sqlite3
from contextlib import closing

import pytest

from tests.site import shell, soon


@pytest.fixture
def project(site, guest, planner, here):
    site.call("agent", "set", "guest", f"write:{here}", "local:node_modules", "local:.venv/", "local:*.pyc")
    soon(lambda: "local:*.pyc" in (guest.parent / ".vfs/status").read_text())
    return guest


def head(site):
    return site.json("log", "--all", "-n", "1")[0]["commit"]


def test_a_virtual_environment_works_and_makes_no_commit(site, project, planner):
    before = head(site)
    script = """cd "$P"; /usr/bin/python3 -m venv --without-pip .venv
        echo 'print(6 * 7)' > "$(echo .venv/lib/*/site-packages)/answer.py"; .venv/bin/python -m answer"""
    assert shell(script, P=project).stdout == "42\n"
    assert (os.listdir(project), os.listdir(planner), head(site)) == ([".venv"], [], before)


def test_they_behave_as_on_a_disk(project, tmp_path):
    script = """set -e; cd "$P"; mkdir -p node_modules/.staging/a/b; cd node_modules
        echo one > .staging/a/f; ln .staging/a/f hard; ln -s a/f soft; mv .staging/a a; rmdir .staging
        echo two >> hard; truncate -s 6 a/f; chmod 750 a/f; touch -d @5 a/f; mkfifo pipe
        exec 3< a/f; cp -a a c; rm a/f; cat <&3; echo new > n; mv n c/f; cat c/f
        if rmdir c 2>&1; then exit 1; fi
        find . ! -type d -printf '%p %y %m %n %s %l\\n' | sort; stat -c %Y hard
        cd ..; rm -r node_modules; ls"""
    assert shell(script, P=project).stdout == shell(script, P=tmp_path).stdout


def test_they_move_with_their_folder_and_hold_it(project, planner):
    (project / "app/node_modules").mkdir(parents=True)
    (project / "app/node_modules/x").write_text("kept")
    (planner / "app").rename(planner / "site")
    assert (project / "site/node_modules/x").read_text() == "kept"
    with pytest.raises(OSError, match=os.strerror(errno.ENOTEMPTY)):
        (project / "site").rmdir()


def test_a_move_into_the_workspace_is_a_copy(project, planner):
    (project / "a.pyc").write_text("compiled")
    with pytest.raises(OSError, match=os.strerror(errno.EXDEV)):
        (project / "a.pyc").rename(project / "a.txt")
    shell('mv "$P/a.pyc" "$P/a.txt"; echo plain > "$P/.venv"', P=project)
    assert {file.name: file.read_text() for file in planner.iterdir()} == {
        "a.txt": "compiled",
        ".venv": "plain\n",
    }


def test_a_stored_file_at_a_local_path_is_not_seen_or_harmed(project, planner):
    (planner / "a.pyc").write_text("stored")
    assert not os.listdir(project)
    (project / "a.pyc").write_text("local")
    assert [(side / "a.pyc").read_text() for side in (project, planner)] == ["local", "stored"]


def test_the_agents_next_mount_has_them_and_their_locks(site, project, here):
    (project / "node_modules").mkdir()
    with closing(sqlite3.connect(project / "node_modules/cache.db")) as database, database:
        database.execute("create table t as select 7")
    other = site.mount("guest", name="guest-again")
    try:
        with closing(sqlite3.connect(file := other / here[1:] / "node_modules/cache.db")) as database:
            assert database.execute("select * from t").fetchall() == [(7,)]
        with file.open() as first, (project / "node_modules/cache.db").open() as second:
            fcntl.flock(first, fcntl.LOCK_EX)
            with pytest.raises(BlockingIOError):
                fcntl.flock(second, fcntl.LOCK_EX | fcntl.LOCK_NB)
    finally:
        site.call("unmount", other)


def test_the_mount_follows_no_link_that_has_taken_a_folders_place(site, project, tmp_path):
    (project / "node_modules/deep").mkdir(parents=True)
    (tmp_path / "secret").write_text("the host's")
    [on_disk] = site.home.glob(f"local/*/{project.stat().st_ino}/node_modules/deep")
    held = os.open(project / "node_modules/deep", os.O_RDONLY)
    try:
        on_disk.rmdir()
        on_disk.symlink_to(tmp_path)
        with pytest.raises(FileNotFoundError):
            os.open("secret", os.O_RDONLY, dir_fd=held)
    finally:
        os.close(held)
