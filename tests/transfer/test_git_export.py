"""Leaving is easy: `export --git` writes the history as a git repository."""

import errno
import os
import random
import shutil
import sqlite3
import subprocess
from contextlib import closing
from datetime import datetime

import pytest

from tests.cli.test_bad_input import small_disk
from tests.observing import RENAME_EXCHANGE, fails_with, fill, give_view, listing, renameat2, snapshot
from tests.site import shell
from vfs.core.content.blocks import BLOCK_SIZE
from vfs.core.content.reader import ContentReader, forgotten

PLAIN = {"PATH": os.environ["PATH"], "GIT_CONFIG_NOSYSTEM": "1"}


def git(repo, *arguments) -> str:
    done = subprocess.run(["git", "-C", repo, *arguments], capture_output=True, env=PLAIN, check=False)
    assert (done.returncode, done.stderr) == (0, b"")
    return os.fsdecode(done.stdout)


def column(repo, placeholder):
    return git(repo, "log", "--reverse", "-z", f"--format={placeholder}").split("\0")[:-1]


def changes(repo):
    """What each commit did, oldest first."""
    commits = git(repo, "log", "--reverse", "--format=%x00", "--name-status", "--no-renames").split("\0")[1:]
    return [", ".join(commit.strip().replace("\t", " ").splitlines()) for commit in commits]


def files_in(folder):
    """All that git can know of a folder."""
    return {
        name: (mode[0], mode[3], content)
        for name, (mode, _, content) in snapshot(folder).items()
        if mode[0] in "-l" and not name.startswith(".git/")
    }


def is_sound(repo):
    return git(repo, "fsck", "--strict") + git(repo, "status", "--porcelain", "--ignored") == ""


@pytest.fixture
def repo(tmp_path):
    return tmp_path / "repo"


@pytest.fixture
def export(site, here, repo):
    def run(path="", *options, **environment):
        done = site.json("export", f"{here}/{path}", repo, "--git", *options, **environment)
        assert is_sound(repo)
        return done

    return run


@pytest.fixture
def own(site, here, tmp_path):
    """Runs mountctl in a workspace of the test's own, after importing the files that are given."""
    site.call("workspace", "add", here[1:])

    def run(*arguments, **files):
        for name, text in files.items():
            (tmp_path / "source").mkdir(exist_ok=True)
            (tmp_path / "source" / name).write_text(text)
            site.call("--workspace", here[1:], "import", tmp_path / "source")
        return arguments and site.call("--workspace", here[1:], *arguments)

    return run


def test_each_save_is_a_commit_with_its_author_time_and_message(
    site, here, planner, executor, executor_root, export, repo
):
    (planner / "plan.md").write_text("one\n")
    (executor_root / ".vfs/ctl").write_text('message Say "two" $(id) \\ é\n')
    shell("timeout 9 sed -i s/one/two/ $D/plan.md", D=executor)
    (executor_root / ".vfs/ctl").write_text("message\n")
    (planner / "plan.md").unlink()
    export()
    log = site.json("log", here)[::-1]
    assert changes(repo) == ["", "A plan.md", "M plan.md", "D plan.md"]
    assert column(repo, "%an %ae") == [f"{e['agent']} {e['agent']}@main.invalid" for e in log]
    assert column(repo, "%at") == [str(int(datetime.fromisoformat(e["time"]).timestamp())) for e in log]
    assert column(repo, "%B") == [f"{e['message']}\n\nWorkspace-Commit: {e['commit']}\n" for e in log]
    assert git(repo, "branch") == "* main\n"


def test_whoever_approved_a_save_is_its_committer(site, here, guest, export, repo):
    give_view(site, here, "propose:/")
    (guest / "idea.md").write_text("idea\n")
    request = next(r for r in site.json("request", "list") if f"{here}/idea.md" in r["paths"])
    site.call("request", "approve", request["id"])
    export()
    assert (changes(repo)[-1], column(repo, "%an %cn")[-1]) == ("A idea.md", "guest owner")


def test_every_commit_is_the_folder_as_it_was_then(site, here, planner, export, repo, tmp_path):
    fill(planner, "out/in/deep/x", "out/y", "p/a/one", "p/b/two", "p/f")
    p = planner / "p"
    (p / "f").chmod(0o755)
    (p / "link").symlink_to("a/one")
    os.link(p / "f", p / "a/same")
    (p / "f").write_text("both names\n")
    (planner / "out/in").rename(p / "in")
    renameat2(p / "a", p / "b", RENAME_EXCHANGE)
    (p / "a").rename(planner / "out/a")
    (planner / "out/y").rename(p / "a")
    shell("timeout 9 sed -i.bak s/out/in/ $D/a", D=p)
    (p / "link").unlink()
    fill(p, "link/now a folder")
    export("p")
    trailers = column(repo, "%H %(trailers:key=Workspace-Commit,valueonly)")
    assert len(trailers) == len(site.json("log", f"{here}/p"))
    for commit, number in map(str.split, trailers):
        site.call("export", f"{here}/p", tmp_path / number, "--at", number)
        git(repo, "checkout", "-q", commit)
        assert files_in(repo) == files_in(tmp_path / number)
    assert files_in(repo) == files_in(p)


def test_a_folder_is_followed_through_its_renames_and_those_above_it(planner, export, repo):
    fill(planner, "top/old/a", "top/beside")
    (planner / "top/old").rename(planner / "top/new")
    fill(planner, "top/new/b", "top/old/another")
    (planner / "top").rename(planner / "moved")
    fill(planner, "moved/new/c", "moved/new/d")
    export("moved/new")
    assert changes(repo) == ["", "A a", "", "A b", "A c", "A d"]


def test_a_folder_that_was_made_again_keeps_its_earlier_history(planner, export, repo):
    fill(planner, "d/a")
    (planner / "d").rename(planner / "gone")
    fill(planner, "gone/b", "d/c")
    export("d")
    assert changes(repo) == ["", "A a", "D a", "", "A c"]


def test_one_file_is_followed_through_its_renames(planner, export, repo):
    fill(planner, "draft", "other", "d/")
    shell("timeout 9 sed -i s/draft/text/ $D/draft", D=planner)
    (planner / "draft").rename(planner / "d/final")
    (planner / "d/final").write_text("done")
    export("d/final")
    assert changes(repo) == ["A draft", "M draft", "D draft, A final", "M final"]


def test_nobody_is_given_the_half_made_save_of_another(planner, executor, export, repo):
    with (planner / "slow").open("w") as slow:
        (executor / "quick").write_text("quick")
        slow.write("slow")
    fill(planner, "last")
    export()
    assert changes(repo)[1:] == ["A quick", "A slow", "A last"]


def test_an_editors_backup_is_exported_only_if_it_stayed(planner, executor, export, repo):
    fill(planner, "f")
    vim = "timeout 9 vim -u NONE -i NONE -N -es -c 'set backupskip= writebackup backupcopy=no'"
    shell(f"{vim} -c s/f/g/ -c wq $D/f", D=executor)
    fill(planner, "stays~", "last")
    export()
    assert changes(repo) == ["", "A f", "M f", "A last, A stays~"]


def test_a_database_is_exported_but_not_once_for_each_transaction(planner, executor, export, repo):
    with closing(sqlite3.connect(planner / "app.db", isolation_level=None)) as database:
        for n in range(4):
            database.execute(f"create table t{n} (x)")
    fill(executor, "notes")
    export()
    assert files_in(repo) == files_in(planner)
    assert len(changes(repo)) <= 4
    assert changes(repo)[-1] == "A notes"


def test_the_whole_workspace_leaves_with_its_tags_up_to_any_time(own, repo, tmp_path):
    own("export", "/", tmp_path / "nothing", "--git")
    assert listing(tmp_path / "nothing")[0] == ".git/"
    own("tag", "v1", a="one")
    own("tag", "v1..2", a="three")
    own("tag", "v2", b="new")
    own("export", "/", repo, "--git")
    assert is_sound(repo)
    assert changes(repo) == ["A a", "M a", "A b"]
    assert (git(repo, "tag"), git(repo, "show", "v1:a")) == ("v1\nv2\n", "one")
    own("export", "/", tmp_path / "then", "--git", "--at", "v1")
    assert git(tmp_path / "then", "show-ref", "-s").split() == git(repo, "rev-parse", "v1", "v1").split()


def test_what_is_hidden_now_is_absent_from_all_history(site, here, planner, guest, export, repo):
    fill(planner, "open", "later-secret", "secret/a", "secret/shared/b")
    (planner / "later-secret").rename(planner / "secret/moved")
    (planner / "secret/shared").rename(planner / "shared")
    fill(planner, "last")
    give_view(site, here, "read:/", "hide:/secret")
    export("", "--as", "guest")
    assert changes(repo) == ["", "A open", "A shared/b", "A last"]
    assert "secret" not in git(repo, "log")
    reads = site.json("audit", "--agent", "guest", "--action", "read", here)
    assert [entry["path"] for entry in reads] == [here]


def test_any_bytes_in_names_and_content_stay_data(planner, export, repo):
    names = [
        b"line\nD x",
        b'"quoted"',
        b"back\\slash\\n",
        b"\xff\xfe",
        b" space ",
        b"-rf",
        b"$(id)/\t",
        b":1",
    ]
    fill(planner, *map(os.fsdecode, names))
    (planner / "stream").write_bytes(b"\0\xff\r\ndone\ncommit refs/heads/other\n")
    (planner / "large").write_bytes(random.randbytes(2 * BLOCK_SIZE + 5))
    (planner / "large").rename(planner / "renamed")
    (planner / "empty").touch()
    done = export()
    assert files_in(repo) == files_in(planner)
    assert done["size"] < 3 * BLOCK_SIZE


def test_what_git_cannot_hold_is_left_out_and_said_once(site, here, planner, repo):
    refused = [".GIT", "git~1", ".git. ", "a\\.git", ".g\u200cit", ".git:x", ".git\udcff", "d/.gitmodules/x"]
    kept = [".gitignore", ".github/x", "git~2", "sub/file"]
    fill(planner, *refused, *kept, "sub/.git/config", "sub/.git/HEAD", "void/")
    for name in (".gitmodules", "GITMOD~1", "gi7eb~12"):
        (planner / name).symlink_to("elsewhere")
    os.mkfifo(planner / "pipe")
    said = site.run("export", here, repo, "--git").stderr
    assert is_sound(repo)
    assert sorted(files_in(repo)) == sorted(kept)
    assert said.count("Left out") == 3
    assert "12 names that git refuses" in said
    assert "1 special file that git cannot hold: pipe." in said
    assert "1 empty folder that git cannot hold: void." in said
    assert "Exporting" in said


def test_git_settings_change_nothing_and_run_nothing(site, here, planner, export, repo, tmp_path):
    (planner / ".gitattributes").write_text("* text eol=crlf ident filter=spy\n")
    (planner / "mixed").write_bytes(b"$Id$\r\nunix\n")
    home = tmp_path / "home"
    fill(home, "hooks/reference-transaction")
    (home / "hooks/reference-transaction").write_text(f"#!/bin/sh\ntouch {tmp_path}/ran\n")
    (home / "hooks/reference-transaction").chmod(0o755)
    (home / ".gitconfig").write_text(
        f"[core]\nhooksPath={home}/hooks\nautocrlf=true\nsymlinks=false\n[init]\ndefaultBranch=trunk\n"
        f'[filter "spy"]\nsmudge=touch {tmp_path}/ran\n'
    )
    variables = {
        "GIT_DIR": tmp_path / "ran",
        "GIT_TEMPLATE_DIR": home,
        "GIT_CONFIG_GLOBAL": home / ".gitconfig",
    }
    export(HOME=str(home), **{name: str(value) for name, value in variables.items()})
    assert files_in(repo) == files_in(planner)
    assert not (tmp_path / "ran").exists()
    assert not (repo / ".git/hooks").exists()


def test_forgotten_versions_do_not_stop_the_export(own, repo):
    own("tag", "kept", a="1")
    own(a="22", b="1")
    own(a="333", b="22")
    own("retention", "/", "0s")
    own("gc")
    assert '"forgotten": 2' in own("--json", "export", "/", repo, "--git")
    assert is_sound(repo)
    assert changes(repo) == ["A a", "", "", "M a", "A b"]


def test_a_version_that_is_forgotten_midway_leaves_no_trace(planner, export, repo, monkeypatch):
    (planner / "f").write_bytes(b"x" * (BLOCK_SIZE + 1))
    (planner / "f").write_text("small")
    read = ContentReader.read

    async def read_until_gc(self, stat, start, stop):
        if start:
            raise forgotten()
        return await read(self, stat, start, stop)

    monkeypatch.setattr(ContentReader, "read", read_until_gc)
    assert export()["forgotten"] == 1
    assert changes(repo) == ["", "", "A f"]


def git_that(tmp_path, script):
    """A PATH on which git runs a script first."""
    (tmp_path / "git").write_text(f'#!/bin/sh\n{script}\nexec {shutil.which("git")} "$@"\n')
    (tmp_path / "git").chmod(0o755)
    return f"{tmp_path}:{os.environ['PATH']}"


def test_what_is_written_during_an_export_is_not_in_it(planner, export, repo, tmp_path):
    fill(planner, "f")
    export(PATH=git_that(tmp_path, f"echo more | timeout 9 tee -a {planner}/f {planner}/g"))
    assert (changes(repo), (repo / "f").read_text()) == (["", "A f"], "f")
    assert (planner / "g").exists()


def test_an_export_that_cannot_start_says_what_to_do(planner, export, repo, tmp_path):
    fill(planner, "f")
    with fails_with(errno.ENOENT, "Install git"):
        export(PATH=str(tmp_path))
    with fails_with(errno.ENOENT, "Check the path"):
        export("missing")
    fill(repo, "mine")
    with fails_with(errno.ENOTEMPTY, "new or empty"):
        export()
    assert listing(repo) == ["mine"]


@pytest.mark.parametrize("room", ["512k", "1536k"], ids=["for no history", "for no checkout"])
def test_a_full_disk_is_named_and_left_as_it_was(site, here, planner, tmp_path, room):
    (planner / "f").write_bytes(random.randbytes(1 << 20))
    with small_disk(tmp_path / "disk", room) as disk:
        with fails_with(errno.ENOSPC, "Free some space"):
            site.call("export", here, disk / "new/repo", "--git")
        assert listing(disk) == []
