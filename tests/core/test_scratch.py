"""Editors work on a file that is writable alone, and what they write beside it is never committed."""

import errno
import os
import signal
import tempfile

import pytest

from tests.cli.test_bad_input import small_disk
from tests.observing import fails_with, fill, give_view, listing, saves, texts
from tests.site import shell, soon

VIM = "vim -u NONE -i NONE -N -es"
EDITS = {
    "sed": "sed -i s/1/2/ $F",
    "vim": f"{VIM} -c s/1/2/ -c wq $F",
    "vim that renames": f"{VIM} -c 'set backupskip= writebackup backupcopy=no' -c s/1/2/ -c wq $F",
    "vim that copies": f"{VIM} -c 'set backupskip= writebackup backupcopy=yes' -c s/1/2/ -c wq $F",
    "vim with a swap file": f"{VIM} -c 'set updatecount=1 swapfile' -c s/1/2/ -c preserve -c wq $F",
    "jq": "jq -c '.n = 2' $F > $F.tmp && mv $F.tmp $F",
    "jq with a pid": "jq -c '.n = 2' $F > $F.tmp.$$ && mv $F.tmp.$$ $F",
    "mktemp": "T=$(mktemp -p ${F%/*}) && jq -c '.n = 2' $F > $T && mv $T $F",
    "rsync": "sed s/1/2/ $F > $LOCAL && rsync -I $LOCAL $F",
    "perl": "perl -pi -e s/1/2/ $F",
    "patch": "sed s/1/2/ $F | diff $F - > $LOCAL || patch -s $F $LOCAL",
    "write-file-atomic": "sed s/1/2/ $F > $F.2871639405 && chmod 644 $F.2871639405 && mv $F.28* $F",
    "a suffix of its own": "sed s/1/2/ $F > $F.__new__ && mv $F.__new__ $F",
    "the old file set aside": "sed s/1/2/ $F > ${F}_next; mv $F $F.__old__; mv ${F}_next $F; rm $F.__old__",
    "mkstemp with any name": "T=$(mktemp ${F%/*}/workXXXX.txt) && sed s/1/2/ $F > $T && mv $T $F",
}


@pytest.fixture
def alone(site, here, planner, guest):
    (planner / "state.json").write_text('{"n":1}\n')
    fill(planner, "other")
    give_view(site, here, "read:/", "write:/state.json")
    return guest / "state.json"


@pytest.mark.parametrize("edit", EDITS)
def test_an_editor_saves_a_file_that_is_writable_alone(site, here, planner, guest, alone, edit, tmp_path):
    shell(EDITS[edit], F=alone, LOCAL=tmp_path / "local")
    assert (planner / "state.json").read_text() == alone.read_text() == '{"n":2}\n'
    assert listing(planner) == listing(guest) == ["other", "state.json"]
    assert saves(site, here, "", "--all") == ["create state.json", "create other", "write state.json"]


def test_scratch_is_seen_only_by_its_mount(site, here, planner, guest, guest_root, alone):
    (guest / "state.json.tmp").write_text("draft")
    assert (guest / "state.json.tmp").read_text() == "draft"
    assert listing(guest) == ["other", "state.json", "state.json.tmp"]
    assert listing(planner) == ["other", "state.json"]
    assert f"scratch (never saved):\n  {here}/state.json.tmp\n" in (guest_root / ".vfs/status").read_text()
    (guest / "state.json.tmp").unlink()
    assert saves(site, here, "", "--all") == ["create state.json", "create other"]


@pytest.mark.parametrize("is_killed", [False, True])
def test_scratch_that_outlasts_its_mount_is_kept_as_refused(site, here, guest, guest_root, alone, is_killed):
    mount = site.mount("guest", name="brief")
    (mount / here[1:] / "state.json.tmp").write_text("an hour of work")
    (guest_root / ".vfs/status").read_text()
    assert listing(guest) == ["other", "state.json"]
    if is_killed:
        os.kill(site.pid(mount), signal.SIGKILL)
    site.call("unmount", "--force", mount)
    where = f"as private scratch.\nYour text is in {here}/state.json.tmp.rejected."
    soon(lambda: where in (guest_root / ".vfs/errors").read_text())
    assert (guest / "state.json.tmp.rejected").read_text() == "an hour of work"


def test_scratch_is_no_way_to_change_another_file(planner, guest, alone):
    assert shell("sed -i s/other/mine/ $F", F=guest / "other", check=False).returncode != 0
    with fails_with(errno.EACCES):
        (guest / "other").rename(guest / "other~")
    with fails_with(errno.EACCES):
        (guest / "notes.md").write_text("an ordinary name")
    assert (planner / "other").read_text() == "other"
    assert listing(guest) == ["other", "state.json"]


@pytest.mark.parametrize(
    "script",
    [
        "echo x > $D/forbidden",
        "echo x > $D/other.4711",
        "echo x > $F.txt",
        "gzip $F",
        "cp $LOCAL $D",
        "mv $LOCAL $D",
        "install -m 600 $LOCAL $D",
        "mv $F $F.done",
        "set -C; echo $$ > $F.lock",
        "echo x > $F-journal",
    ],
)
def test_a_file_in_its_own_right_is_refused_at_once(guest, alone, script, tmp_path):
    (local := tmp_path / "only-copy").write_text("mine")
    assert "Permission denied" in shell(script, F=alone, D=guest, LOCAL=local, check=False).stderr
    assert local.exists()
    assert listing(guest) == ["other", "state.json"]


def test_a_name_that_a_rule_singles_out_is_no_scratch(site, here, planner, guest):
    fill(planner, "a.md", "sub/a.md")
    give_view(site, here, "write:/", "read:*.signed")
    with fails_with(errno.EACCES):
        (guest / "a.md.signed").write_text("x")
    give_view(site, here, "read:/", "write:/sub")
    with fails_with(errno.EACCES):
        tempfile.mkstemp(dir=guest)


def test_the_first_file_of_a_folder_is_saved_through_scratch(site, here, planner, guest):
    give_view(site, here, "read:/", "write:/*.md")
    with tempfile.NamedTemporaryFile("w", dir=guest) as file:
        file.write("text")
        file.flush()
        os.link(file.name, guest / "a.md")
    assert texts(planner) == texts(guest) == {"a.md": "text"}


def test_what_would_never_be_proposed_is_scratch(site, here, planner, guest, guest_root):
    give_view(site, here, "propose:/")
    (guest / "notes~").write_text("draft")
    assert f"scratch (never saved):\n  {here}/notes~\n" in (guest_root / ".vfs/status").read_text()
    (guest / "notes~").unlink()


def test_scratch_that_a_full_disk_cut_off_is_not_saved(new_site, tmp_path):
    new_site.call("up", mount := tmp_path / "mount")
    (mount / "a.md").write_text("good")
    new_site.call("agent", "add", "narrow", "write:*.md")
    (new_site.home / "rejected").mkdir(exist_ok=True)
    with small_disk(new_site.home / "rejected", "64k"):
        narrow = new_site.mount("narrow")
        done = shell("seq 100000 > $F.tmp; mv $F.tmp $F", F=narrow / "a.md", check=False)
        new_site.call("unmount", narrow)
    assert "Input/output error" in done.stderr
    assert (mount / "a.md").read_text() == "good"


def test_there_is_no_scratch_where_nothing_is_writable(site, here, planner, guest):
    fill(planner, "a")
    give_view(site, here, "read:/")
    with fails_with(errno.EACCES):
        (guest / "a.tmp").write_text("draft")


def test_renaming_a_file_to_scratch_only_masks_it(site, here, planner, guest, alone):
    alone.rename(guest / "state.json~")
    assert listing(guest) == ["other", "state.json~"]
    assert listing(planner) == ["other", "state.json"]
    (guest / "state.json~").rename(alone)
    assert listing(guest) == ["other", "state.json"]
    assert (planner / "state.json").read_text() == alone.read_text() == '{"n":1}\n'


def test_a_backup_that_is_kept_holds_the_old_text(planner, guest, alone):
    shell("sed -i.bak s/1/2/ $F", F=alone)
    assert (guest / "state.json.bak").read_text() == '{"n":1}\n'
    assert (planner / "state.json").read_text() == alone.read_text() == '{"n":2}\n'
    assert listing(planner) == ["other", "state.json"]
    (guest / "state.json.bak").unlink()


def test_scratch_can_make_a_writable_file_that_is_not_there_yet(site, here, planner, guest):
    give_view(site, here, "write:/new.json")
    shell("echo {} > $F.tmp && mv $F.tmp $F", F=guest / "new.json")
    assert (planner / "new.json").read_text() == "{}\n"
    assert saves(site, here, "", "--all") == ["create new.json"]


def test_the_temporary_copy_of_a_hidden_file_is_never_shown(site, here, planner, guest):
    fill(planner, "api.key", "open")
    give_view(site, here, "read:/", "hide:/api.key")
    for name, listed in (("api.key", 1), ("open", 2)):
        text = (planner / name).read_bytes()
        descriptor, temporary = tempfile.mkstemp(dir=planner)
        with open(descriptor, "wb") as file:
            file.write(text + b"more")
        assert len(listing(guest)) == listed
        os.replace(temporary, planner / name)
        assert (planner / name).read_bytes() == text + b"more"
    shell("sed -i.bak s/more/less/ $F; perl -pi -e s/less/least/ $F", F=planner / "api.key")
    assert (planner / "api.key").read_text().endswith("least")
    assert (listing(planner), listing(guest)) == (["api.key", "api.key.bak", "open"], ["open"])
