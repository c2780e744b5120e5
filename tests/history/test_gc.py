"""Retention, gc and purge, in a home of their own, whose store is a folder that can be searched."""

import errno
import os
import pty
import shutil
import subprocess
import threading
from contextlib import closing

import pytest

from backends.postgres.driver.connection import connect
from tests.observing import append, ctl, fails_with, fill, head, listing, replace_in, texts
from tests.site import MOUNTCTL, Site, shell, soon
from vfs.formats.file_names import originals_of

LARGE = 200_000
VIM = "vim -u NONE -i NONE -N --not-a-term"


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    with closing(Site(tmp_path_factory.mktemp("forgetting"))) as own:
        own.call("up")
        own.call("agent", "add", "proposer", "propose:/")
        yield own


@pytest.fixture(scope="module")
def root(site):
    return site.mount("owner")


@pytest.fixture(scope="module")
def proposer(site):
    return site.mount("proposer")


@pytest.fixture(scope="module")
def clerk(site):
    site.call("agent", "add", "clerk", "read:/", "write:*.md")
    return site.mount("clerk")


@pytest.fixture
def folder(root, request):
    (root / request.node.name).mkdir()
    return root / request.node.name


def at(folder, when):
    return folder.parent / ".vfs/at" / str(when) / folder.name


def noise(mark):
    return mark.encode() + os.urandom(LARGE)


def is_stored(site, mark):
    """Whether any row, block or cached block holds the text."""
    files = [path for part in ("store", "cache") for path in (site.home / part).rglob("*") if path.is_file()]
    with connect(site.embedded.url) as connection:
        tables = connection.execute("select tablename from pg_tables where schemaname = 'cairnfs'").fetchall()
        rows = " ".join(
            row for (t,) in tables for (row,) in connection.execute(f"select t::text from cairnfs.{t} t")
        )
    return (
        mark in rows
        or mark.encode().hex() in rows
        or any(mark.encode() in path.read_bytes() for path in files)
    )


def test_by_default_gc_keeps_every_version(site, root, folder):
    (folder / "a").write_bytes(first := noise("kept by default"))
    commit = head(root)
    (folder / "a").unlink()
    site.call("gc")
    assert (at(folder, commit) / "a").read_bytes() == first


def test_old_versions_go_where_and_when_retention_says(site, root, folder):
    for name in ("a.log", "b.txt", "c.md"):
        (folder / name).write_text("start")
        replace_in(folder / name, "start", f"old {name}")
    (folder / "large.log").write_bytes(noise("old large"))
    commit = head(root)
    for name in ("a.log", "b.txt", "c.md", "large.log"):
        (folder / name).write_text("new")
    site.call("retention", f"/{folder.name}/*.log", "0")
    site.call("retention", f"/{folder.name}/*.txt", "1h")
    assert site.json("gc")[0]["blocks"] == 1
    assert [
        mark for mark in ("old a.log", "old b.txt", "old c.md", "old large") if is_stored(site, mark)
    ] == ["old b.txt", "old c.md"]
    assert set(texts(folder).values()) == {"new"}
    with fails_with(errno.ENODATA):
        (at(folder, commit) / "a.log").read_text()
    with fails_with(errno.ESTALE, "removed by gc or purge"):
        site.call("restore", folder, "--to", commit)
    site.call("restore", folder, "--to", commit, "--skip-conflicts")
    assert texts(folder) == {"a.log": "new", "b.txt": "old b.txt", "c.md": "old c.md", "large.log": "new"}
    assert "removed by gc" in site.call("log", "-p", folder / "a.log")


def test_gc_keeps_what_tags_branches_requests_and_open_files_need(site, root, proposer, folder):
    site.call("retention", f"/{folder.name}", "0")
    versions = {}

    def write(name):
        versions[name] = noise(f"version {name}")
        (folder / "a").unlink(missing_ok=True)
        (folder / "a").write_bytes(versions[name])

    write("tagged")
    ctl(root, "tag kept")
    write("branched")
    (root / ".vfs/branches/kept").mkdir()
    write("proposed on")
    append(proposer / folder.name / "a", "more")
    write("unneeded")
    write("open")
    with (folder / "a").open("rb") as still_open:
        write("present")
        site.call("gc")
        shutil.rmtree(site.home / "cache", ignore_errors=True)
        assert [name for name in versions if not is_stored(site, f"version {name}")] == ["unneeded"]
        assert still_open.read() == versions["open"]
    assert (at(folder, "kept") / "a").read_bytes() == versions["tagged"]
    assert (root / ".vfs/branches/kept" / folder.name / "a").read_bytes() == versions["branched"]
    assert (proposer / folder.name / "a").read_bytes() == versions["proposed on"] + b"more"
    site.call("tag", "kept", "--remove")
    site.call("branch", "remove", "kept")
    site.call("request", "reject", site.json("request", "list")[0]["id"])
    site.call("gc")
    assert not any(is_stored(site, f"version {name}") for name in ("tagged", "branched", "open"))


def test_unmerged_work_is_kept_until_its_retention_ends_or_it_is_purged(site, root, proposer, folder):
    site.call("retention", f"/{folder.name}", "1h")
    site.call("retention", f"/{folder.name}/brief", "0")
    for name in ("edited", "brief"):
        (folder / name).write_text(f"forked {name}\n")
    (branch := root / ".vfs/branches/unmerged").mkdir()
    append(branch / folder.name / "edited", "unmerged edit\n")
    for name in ("brief", "key", "large"):
        (branch / folder.name / name).write_bytes(noise(f"unmerged {name}"))
    (proposer / folder.name / "proposed").write_text("unmerged proposal")
    site.call("request", "reject", site.json("request", "list")[0]["id"])
    branch.rmdir()
    for name in ("edited", "brief"):
        (folder / name).write_text("main")
    site.call("purge", folder / "key")
    site.call("gc")
    marks = ["forked edited", "unmerged edit", "unmerged large", "unmerged proposal"]
    assert [
        mark for mark in (*marks, "forked brief", "unmerged brief", "unmerged key") if is_stored(site, mark)
    ] == marks
    ctl(root, "undrop unmerged")
    assert (branch / folder.name / "edited").read_text() == "forked edited\nunmerged edit\n"
    with fails_with(errno.ENODATA):
        (branch / folder.name / "brief").read_text()
    branch.rmdir()
    assert site.run("fsck").returncode == 0
    site.call("retention", f"/{folder.name}", "0")
    site.call("gc")
    assert [mark for mark in marks if is_stored(site, mark)] == []
    with fails_with(errno.ENOENT, "until its retention ends"):
        site.call("branch", "restore", "unmerged")


def test_gc_is_safe_beside_a_writer_whose_blocks_are_not_yet_committed(site, root, folder):
    site.call("retention", f"/{folder.name}", "0")
    slow, written, stop = os.urandom(9 << 20), [], threading.Event()

    def rewrite():
        while not stop.is_set():
            (folder / "hot").write_bytes(data := noise("hot"))
            written.append((folder / "hot").read_bytes() == data)

    writer = threading.Thread(target=rewrite)
    with (folder / "slow").open("wb", buffering=0) as file:
        file.write(slow)
        writer.start()
        try:
            collected = sum(site.json("gc")[0]["blocks"] for _ in range(4))
        finally:
            stop.set()
            writer.join()
    assert collected
    assert all(written)
    site.call("export", folder / "slow", site.folder / "exported")
    assert (site.folder / "exported/slow").read_bytes() == slow
    site.call("fsck")


def test_purge_removes_a_secret_from_every_version_row_and_block(site, root, proposer, folder):
    fill(folder, "innocent")
    (folder / "old-name").write_bytes(noise("SECRET in a block"))
    (folder / "old-name").rename(folder / "key")
    (folder / "key").read_bytes()
    (folder / "key").unlink()
    (folder / "key").write_text("SECRET in a row")
    replace_in(folder / "key", "row", "second row")
    ctl(root, "tag leaked")
    (root / ".vfs/branches/leaked").mkdir()
    append(root / ".vfs/branches/leaked" / folder.name / "key", "SECRET in a branch")
    append(proposer / folder.name / "key", "SECRET in a proposal")
    assert "SECRET" in (at(folder, "leaked") / "key").read_text()
    assert site.json("purge", folder / "key", "--dry-run")["versions"]
    assert is_stored(site, "SECRET in a block")
    with fails_with(errno.EACCES):
        site.call("--as", "proposer", "purge", folder / "key")
    assert site.json("purge", folder / "key")["spared"] == []
    assert not is_stored(site, "SECRET")
    assert listing(folder) == ["innocent"]
    for tree in (at(folder, "leaked"), root / ".vfs/branches/leaked" / folder.name, proposer / folder.name):
        assert (tree / "innocent").read_text() == "innocent"
        with fails_with(errno.ENODATA):
            (tree / "key").read_text()
    assert "SECRET" not in site.call("log", "-p", folder) + site.call(
        "request", "show", site.json("request", "list")[0]["id"]
    )
    assert site.json("audit", "--action", "purge")[0]["path"] == f"/{folder.name}/key"
    site.call("request", "reject", site.json("request", "list")[0]["id"])


def test_purging_a_folder_spares_and_names_a_file_that_has_left_it(site, root, folder):
    fill(folder, "drafts/deep/LEAK-1", "drafts/kept")
    (folder / "drafts/deep/LEAK-1").write_text("TOKEN-1")
    shutil.rmtree(folder / "drafts/deep")
    (folder / "drafts/kept").rename(folder / "final")
    assert site.json("purge", folder / "drafts")["spared"] == [f"/{folder.name}/final"]
    assert not is_stored(site, "TOKEN-1")
    assert texts(folder) == {"final": "drafts/kept"}
    with fails_with(errno.ENOENT, "There has never been"):
        site.call("purge", folder / "mistyped")


def test_a_mount_of_a_removed_branch_holds_nothing_back(site, root, folder):
    site.call("retention", f"/{folder.name}", "0")
    site.call("branch", "add", "gone")
    mount = site.mount("owner", "--branch", "gone", name="adrift")
    site.call("branch", "remove", "gone")
    for mark in ("replaced since", "present"):
        (folder / "a").write_text(mark)
    site.call("gc")
    site.call("unmount", mount)
    assert not is_stored(site, "replaced since")


def names(paths):
    return sorted(path.rpartition("/")[2] for path in paths)


def kept_on_host(site):
    return b" ".join(path.read_bytes() for path in (site.home / "rejected").rglob("*") if path.is_file())


@pytest.mark.parametrize(
    ("name", "original", "is_certain"),
    [
        (b".env.swp", b".env", True),
        (b".a.md.bak.swo", b"a.md", False),
        (b"a.md~.2.rejected", b"a.md", True),
        (b"a.md.tmp.4711", b"a.md", False),
        (b"a.md.bak", b"a.md", False),
        (b".env.tmp", b".env", False),
        (b".env.tmp.4711.1700000000", b".env", False),
        (b".env.sample", b"env", False),
        (b"report-temp.md", b"report", False),
        (b"a.md.save", b"a.md", False),
        (b"a.md.gz", b"a.md", None),
        (b".env.local", b".env", None),
        (b"a.md.lock", b"a.md", None),
    ],
)
def test_what_a_name_says_about_being_a_copy(name, original, is_certain):
    assert originals_of(name).get(original) is is_certain


def test_copies_go_under_every_name_that_the_file_has_had(site, folder):
    shell(
        f"""set -e; cd $D; mkdir old; echo KEY=old > old/.draft
        {VIM} -c 'set backupskip= backup' -c 'normal oKEY=SECRET-1' -c preserve -c wq old/.draft
        mv old/.draft key; sed -i.bak s/-1/-2/ key
        {VIM} -c 'set backupskip= backup undofile' -c 'normal oKEY=SECRET-3' -c preserve -c wq key
        echo SECRET-4 > '#key#'; cat key > key.new; cat key > sedAb12Cd; rm sedAb12Cd
        echo later > old/.draft; echo 'later backup' > old/.draft.bak
        echo unrelated > key.part; echo unrelated > tmpAb12Cd; echo unrelated > keys.bak
        echo KEY=old | tee key.local key.v2
        echo promoted > key.orig; mv key.orig promoted""",
        D=folder,
    )
    planned = site.json("purge", folder / "key", "--dry-run")
    taken = {".draft.swp", ".draft~", "key.bak", ".key.swp", ".key.un~", "key~", "#key#", "key.new"}
    assert taken <= {*names(planned["copies"])}
    assert names(planned["doubtful"]) == ["key.part", "key.v2", "promoted"]
    assert "key.bak" in listing(folder)
    done = site.json("purge", folder / "key")
    assert (done["copies"], done["versions"], done["spared"]) == (planned["copies"], planned["versions"], [])
    assert not is_stored(site, "SECRET")
    kept = [name for name in listing(folder) if not name.startswith("old/")]
    assert kept == ["key.local", "key.part", "key.v2", "keys.bak", "promoted", "tmpAb12Cd"]
    assert texts(folder / "old") == {".draft": "later\n", ".draft.bak": "later backup\n"}
    assert site.json("purge", folder / "key")["copies"] == []
    site.call("fsck")


def test_editors_copies_in_other_folders_go_and_their_namesakes_stay(site, folder):
    shell(
        f"""set -e; cd $D; mkdir swap short emacs twin other; printf 'user=ada\nKEY=DISTANT-0\n' > conf
        edit() {{ {VIM} --cmd "set backupskip= backup undofile dir=$1 bdir=$1 udir=$1" \
                        -c "normal oKEY=DISTANT-$2" -c preserve -c wq conf; }}
        edit swap// 1; edit short 2
        spelt=$(echo $D | tr / !)
        cp conf "emacs/$spelt!conf.~1~"; cp conf "emacs/#$spelt!conf#"
        echo unrelated | tee other/conf~ conf.bak conf.tmp""",
        D=folder,
    )
    done = site.json("purge", folder / "conf")
    assert not is_stored(site, "DISTANT")
    assert names(done["doubtful"]) == ["conf.bak", "conf.tmp", "conf~"]
    assert texts(folder) == dict.fromkeys(["conf.bak", "conf.tmp", "other/conf~"], "unrelated\n")

    shell(
        'cd $D; echo same | tee plan twin/plan twin/plan~ "emacs/$(echo $D | tr / !)!twin!plan~"',
        D=folder,
    )
    done = site.json("purge", folder / "plan")
    assert (done["copies"], done["doubtful"]) == ([], [])


def test_private_files_go_from_live_mounts_and_from_ended_ones(site, clerk, folder):
    (folder / "BASE.yaml").write_text("fields: {port: number}")
    (folder / "web.md").write_text("---\nport: 22\n---\nPRIVATE-0\n")
    refuse = "printf -- '---\\nport: many\\n---\\n%s\\n' $TEXT > $F"
    ended, mine = site.mount("clerk", name="ended"), clerk / folder.name
    (ended / folder.name / "web.md.tmp").write_text("PRIVATE-1")
    site.call("unmount", ended)
    for number, where in enumerate((folder, folder, mine)):
        shell(refuse, check=False, TEXT=f"PRIVATE-{number + 2}", F=where / "web.md")
    shell(refuse, check=False, TEXT="INNOCENT", F=mine / "db.md")
    (mine / ".web.md.swp").write_text("PRIVATE-5")
    (mine / "web.md").rename(mine / "web.md~")
    assert (mine / ".web.md.swp").read_text() == "PRIVATE-5"
    assert names(site.json("purge", folder / "web.md")["private"]) == [
        ".web.md.swp",
        "web.md.1.rejected",
        "web.md.rejected",
        "web.md.rejected",
        "web.md.tmp.rejected",
        "web.md~",
    ]
    assert b"PRIVATE" not in kept_on_host(site)
    soon(lambda: not (mine / ".web.md.swp").exists())
    assert [name for name in listing(mine) + listing(folder) if "web" in name] == []
    assert "INNOCENT" in (mine / "db.md.rejected").read_text()
    (folder / "web.md").write_text("---\nport: 80\n---\n")
    soon(lambda: "80" in (mine / "web.md").read_text())


def test_a_folder_takes_its_private_files_and_a_file_need_never_have_been_saved(site, clerk, folder):
    for name in ("gone", "left"):
        (folder / "top" / name).mkdir(parents=True)
    (folder / "top/left").rename(folder / "left")
    for path in ("top/gone/a.md.tmp", "left/b.md.tmp", ".new.md.swp"):
        (clerk / folder.name / path).write_text(f"UNSAVED {path}")
    assert names(site.json("purge", folder / "top")["private"]) == ["a.md.tmp"]
    assert names(site.json("purge", folder / "new.md")["private"]) == [".new.md.swp"]
    assert kept_on_host(site).count(b"UNSAVED") == 1
    assert (clerk / folder.name / "left/b.md.tmp").read_text() == "UNSAVED left/b.md.tmp"


def test_purges_question_lists_what_will_go(site, folder):
    before = {"key": "key", "key.bak": "key", "key.orig": "unrelated"}
    for name, text in before.items():
        (folder / name).write_text(text)
    terminal, child = pty.openpty()
    os.write(terminal, b"n\n")
    command = [*MOUNTCTL, "purge", folder / "key"]
    asked = subprocess.run(
        command, stdin=child, env=site.environment, capture_output=True, text=True, timeout=60, check=False
    )
    os.close(terminal)
    os.close(child)
    assert (
        f"This will also remove:\n  /{folder.name}/key.bak\n/{folder.name}/key.orig is named" in asked.stderr
    )
    assert texts(folder) == before
    said = site.run("purge", folder / "key").stderr
    assert said.index("key.bak") < said.index("key.orig") < said.index("Purged")
    assert texts(folder) == {"key.orig": "unrelated"}
