"""Editors work on a file that is writable alone, and what they write beside it is never committed."""

import errno
import os
import signal

import pytest

from tests.observing import fails_with, fill, give_view, listing, saves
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
