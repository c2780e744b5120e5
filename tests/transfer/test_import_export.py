"""mountctl import and export."""

import errno
import os
import random
import signal

import pytest

from tests.observing import fails_with, fill, give_view, listing, saves, snapshot
from vfs.core.content.blocks import BLOCK_SIZE
from vfs.transfer import import_tree

RESUMES = "Part of the import has landed. Running it again resumes it."


@pytest.fixture
def local(tmp_path):
    (tmp_path / "local").mkdir()
    return tmp_path / "local"


def test_a_tree_of_every_kind_of_file_makes_the_round_trip(site, here, executor, local, tmp_path):
    fill(local, "a/b/c.md", "empty/", "two\nlines", os.fsdecode(b"\xff"), "n" * 255, "script", "sparse")
    (local / "nothing").touch()
    (local / "large").write_bytes(random.Random(0).randbytes(BLOCK_SIZE + 5))
    os.truncate(local / "sparse", 3 * BLOCK_SIZE)
    (local / "dangling").symlink_to("../nowhere")
    os.mkfifo(local / "pipe")
    os.setxattr(local / "script", "user.note", b"\0\xff")
    (local / "script").chmod(0o750)
    (local / "a").chmod(0o700)
    assert site.json("import", local, f"{here}/new/below")["copied"] == 10
    assert site.json("export", f"{here}/new/below", tmp_path / "out")["copied"] == 10
    for copy in (executor / "new/below", tmp_path / "out"):
        assert snapshot(copy) == snapshot(local)
        assert os.getxattr(copy / "script", "user.note") == b"\0\xff"


def test_importing_again_copies_only_what_changed_and_removes_nothing(site, here, executor, local):
    fill(local, "same", "edited", "dropped", "relinked")
    site.call("import", local, here)
    (local / "edited").write_text("longer than before")
    (local / "dropped").unlink()
    (local / "relinked").unlink()
    (local / "relinked").symlink_to("same")
    assert site.json("import", local, executor, "-m", "Again") == {"copied": 2, "unchanged": 1, "size": 26}
    assert saves(site, here)[-1] == "write edited, write relinked"
    assert site.json("log", "-n", 1)[0]["message"] == "Again"
    assert {name: (executor / name).read_text() for name in listing(executor)} == {
        "same": "same",
        "edited": "longer than before",
        "dropped": "dropped",
        "relinked": "same",
    }
    assert site.json("import", local, here) == {"copied": 0, "unchanged": 3, "size": 26}
    assert len(saves(site, here)) == 2


def test_an_import_of_several_commits_is_one_save(site, here, executor, local, tmp_path, monkeypatch):
    monkeypatch.setattr(import_tree, "OPS_PER_COMMIT", 3)
    fill(local, *(f"{folder}/{name}" for folder in "ab" for name in "12345"))
    (local / "z").hardlink_to(local / "a/1")
    site.call("import", local, here)
    entry, before = site.json("log", "-n", 2)
    assert (len(entry["paths"]), entry["message"]) == (13, "Import local")
    assert entry["commit"] - before["commit"] == 6
    site.call("export", here, tmp_path / "out")
    for copy in (executor, tmp_path / "out"):
        assert snapshot(copy) == snapshot(local)
        assert (copy / "z").samefile(copy / "a/1")


def test_an_import_that_stopped_goes_on_where_it_was(site, here, planner, executor, local, monkeypatch):
    monkeypatch.setattr(import_tree, "OPS_PER_COMMIT", 2)
    fill(local, "a", "b", "c", "d")
    (local / "e").hardlink_to(local / "a")
    fill(planner, "d/")
    cause = f"{here}/d is a folder on one side and a file on the other. Move it, and import again."
    with fails_with(errno.EISDIR, f"{cause}\n{RESUMES}"):
        site.call("import", local, here)
    (planner / "d").rmdir()
    assert site.json("import", local, here) == {"copied": 3, "unchanged": 2, "size": 5}
    assert snapshot(executor) == snapshot(local)
    assert (executor / "e").samefile(executor / "a")


@pytest.mark.parametrize(("name", "landed"), [(b"a", []), (b"c", ["a"])])
def test_ctrl_c_says_how_to_resume_once_a_part_has_landed(
    site, here, executor, local, monkeypatch, name, landed
):
    def interrupted(path):
        if path.endswith(b"/" + name):
            signal.raise_signal(signal.SIGINT)
        return chunks(path)

    chunks = import_tree._chunks
    monkeypatch.setattr(import_tree, "OPS_PER_COMMIT", 1)
    monkeypatch.setattr(import_tree, "_chunks", interrupted)
    fill(local, "a", "b", "c")
    # A suite that was started in the background ignores the signal.
    inherited = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(AssertionError, match="Aborted") as stopped:
            site.call("import", local, here)
    finally:
        signal.signal(signal.SIGINT, inherited)
    assert (RESUMES in str(stopped.value), listing(executor)[:1]) == (bool(landed), landed)


def test_hard_links_stay_linked_when_their_content_is_imported_again(site, here, executor, local):
    fill(local, "a")
    (local / "b").hardlink_to(local / "a")
    site.call("import", local, here)
    (local / "a").write_text("changed")
    site.call("import", local, here)
    assert (executor / "b").read_text() == "changed"
    assert (executor / "b").samefile(executor / "a")


def test_an_import_does_not_write_through_a_link_that_its_source_has_dropped(site, here, executor, local):
    fill(local, "a")
    (local / "b").hardlink_to(local / "a")
    site.call("import", local, here)
    (local / "b").unlink()
    (local / "b").write_text("its own")
    site.call("import", local, here)
    assert [(executor / name).read_text() for name in "ab"] == ["a", "its own"]


def test_an_import_keeps_to_the_view(site, here, planner, guest_root, local):
    fill(local, "fine", "forbidden")
    give_view(site, here, "write:/", "read:/forbidden")
    with fails_with(errno.EACCES, f"{here}/forbidden"):
        site.call("--as", "guest", "import", local, here)
    assert listing(planner) == []


@pytest.mark.parametrize(
    ("source", "target", "refused"), [("", "", "app/build"), ("plain", "build/in", "build")]
)
def test_an_import_names_a_local_path_before_anything_lands(
    site, here, planner, guest_root, local, monkeypatch, source, target, refused
):
    monkeypatch.setattr(import_tree, "OPS_PER_COMMIT", 1)
    fill(local, "a", "app/build/x", "plain/build")
    site.call("agent", "set", "guest", f"write:{here}", "local:build/")
    with fails_with(errno.EACCES, f"{here}/{refused}: not imported: a local: rule of guest"):
        site.call("--as", "guest", "import", local / source, f"{here}/{target}")
    assert listing(planner) == []
    assert site.json("--as", "guest", "import", local / "plain", here)["copied"] == 1


def test_an_export_overwrites_nothing(site, here, planner, local):
    fill(planner, "a", "b")
    (local / "a").write_text("mine")
    with fails_with(errno.ENOTEMPTY, "Export into a new or empty folder"):
        site.call("export", here, local)
    with fails_with(errno.EEXIST):
        site.call("export", f"{here}/a", local)
    site.call("export", planner / "b", local)
    assert [(local / name).read_text() for name in listing(local)] == ["mine", "b"]


def test_an_export_makes_no_set_user_id_program(site, here, planner, local):
    fill(planner, "program")
    (planner / "program").chmod(0o6755)
    site.call("export", here, local)
    assert snapshot(local)["program"][0] == "-rwxr-xr-x"


def test_a_missing_source_is_named(site, here, local):
    with fails_with(errno.ENOTDIR, f"{local}/none is not a folder"):
        site.call("import", local / "none", here)
    with fails_with(errno.ENOENT, f"There is no {here}/none"):
        site.call("export", f"{here}/none", local)


def test_progress_goes_to_standard_error(site, here, local):
    fill(local, "one", "two")
    done = site.run("import", local, here)
    assert done.stdout == ""
    assert done.stderr.startswith("Importing 1 of 2 files, 3 bytes of 6 bytes\n")
    assert done.stderr.endswith("Imported 2 files (6 bytes in all).\n")


def test_a_file_that_is_imported_again_loses_the_xattrs_that_its_source_has_lost(site, here, executor, local):
    (local / "f").write_text("1")
    os.setxattr(local / "f", "user.old", b"x")
    site.call("import", local, here)
    os.removexattr(local / "f", "user.old")
    os.setxattr(local / "f", "user.new", b"y")
    (local / "f").write_text("22")
    site.call("import", local, here)
    assert ((executor / "f").read_text(), os.listxattr(executor / "f")) == ("22", ["user.new"])
