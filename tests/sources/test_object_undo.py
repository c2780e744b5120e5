"""Undo and restore of objects, and what is kept for them."""

import errno
import gzip
import os
import random
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from backends import CairnError
from backends.postgres.driver.connection import connect
from tests.observing import ctl, fails_with, give_view, head, saves
from tests.site import soon
from tests.sources.buckets import ALL, run


def versions(remote):
    names = ("ContentType", "Metadata", "CacheControl", "ContentEncoding", "StorageClass")
    return {
        key: (data, remote.tags(key), *map(remote.head(key).get, names))
        for key, data in remote.everything().items()
        if not key.endswith("/")
    }


def test_each_kind_of_change_is_undone_and_so_is_the_undo(site, here, add, remote, planner_root):
    labels = {"ContentType": "text/x-own", "Metadata": {"owner": "team"}, "CacheControl": "no-cache"}
    labels |= {"Tagging": "keep=7%20years&team=a%2Bb", "StorageClass": "REDUCED_REDUNDANCY"}
    for key in ("written", "edited", "log", "log.1", "left", "right", "remade", "old/inside"):
        remote.put(key, f"{key}\n".encode(), **labels | {"Metadata": {"was": key}})
    remote.put("packed", gzip.compress(b"packed"), ContentEncoding="gzip", **labels)
    remote.put("removed", random.randbytes(200_000), **labels)
    media, path = add(*ALL), f"{here}/media"
    before, start = versions(remote), head(planner_root)
    script = """
        cd $M; echo one > written; echo two > written; echo plain > packed; sed -i s/edited/EDITED/ edited
        echo more >> log; mv log.1 log.2; mv log log.1; echo fresh >> log
        mv left middle; mv right left; mv middle right
        rm removed remade; echo anew > remade; rm -r old; mkdir -p made/deep; echo new > made/deep/new.txt
    """
    run(script, media)
    after = versions(remote)
    kept_tags = [after[key][1] for key in ("written", "edited", "log.1", "log.2", "left")]
    assert kept_tags == [before["written"][1]] * 5 != [after["log"][1]] * 5
    site.call("undo", path, "--agent", "planner", "--since", start, "--dry-run")
    assert versions(remote) == after
    site.call("undo", path, "--agent", "planner", "--since", start)
    assert (versions(remote), "made" in os.listdir(media)) == (before, False)
    assert not site.json("undo", path, "--agent", "planner", "--since", start)["changes"]
    site.call("undo", "--commit", head(planner_root))
    assert versions(remote) == after
    site.call("restore", path, "--to", start)
    assert versions(remote) == before


def test_what_has_changed_since_is_named_and_only_restore_replaces_it(site, here, add, remote, planner_root):
    for key in ("f", "g", "h"):
        remote.put(key, b"first\n")
    media, path, start = add(*ALL), f"{here}/media", head(planner_root)
    run("cd $M; echo mine | tee f g new; mv h moved", media)
    for key in ("f", "new", "moved"):
        remote.put(key, b"theirs\n")
    undo, changed = ("undo", path, "--agent", "planner", "--since", start), remote.everything()
    with pytest.raises(CairnError) as caught:
        site.call(*undo)
    assert [clash.path.decode() for clash in caught.value.conflicts] == [
        f"{path}/{name}" for name in ("f", "h", "moved", "new")
    ]
    assert remote.everything() == changed
    site.call(*undo, "--skip-conflicts")
    assert remote.everything() == changed | {"g": b"first\n"}
    site.call("restore", f"{path}/f", "--to", start)
    assert remote.get("f") == b"first\n"
    site.call("undo", "--commit", head(planner_root))
    assert remote.get("f") == b"theirs\n"


def test_restore_names_what_was_changed_from_outside_and_never_logged(site, here, add, remote, planner_root):
    for key in ("replaced", "same", "then-mine", "and-back"):
        remote.put(key, b"first\n")
    media, path = add(*ALL), f"{here}/media"
    run("cd $M; echo first | tee deleted logged mine remade", media)
    start = head(planner_root)
    for key in ("replaced", "logged", "new"):
        remote.put(key, b"theirs\n")
    remote.client.delete_object(**remote.at("deleted"))
    remote.client.delete_object(**remote.at("remade"))
    run("echo second > $M/mine; echo second > $M/remade", media)
    with fails_with(errno.ESTALE, "replaced: it was written from outside"):
        site.call("restore", f"{path}/replaced", "--to", start)
    with fails_with(errno.ESTALE, "unknown: neither the bucket nor the log has it"):
        site.call("restore", f"{path}/unknown", "--to", start)
    time.sleep(1)  # HEAD gives an object's time in whole seconds.
    remote.put("then-mine", b"theirs\n")
    remote.put("and-back", b"theirs\n")
    run("cat $M/then-mine; echo mine > $M/then-mine", media)
    run("cat $M/and-back; echo mine > $M/and-back; echo theirs > $M/and-back", media)
    with pytest.raises(CairnError) as caught:
        site.call("restore", path, "--to", start)
    named = [os.path.basename(clash.path).decode() for clash in caught.value.conflicts]
    assert named == ["and-back", "deleted", "logged", "new", "remade", "replaced", "then-mine"]
    site.call("restore", path, "--to", start, "--skip-conflicts")
    assert remote.get("mine") == b"first\n"


def test_appends_are_undone_and_put_back_between_those_of_others(
    site, here, add, memory, planner_root, executor
):
    memory.objects["log"] = b"start\n"
    folders, made = [add("--writable", url=memory.url), executor / "media"], []
    start = head(planner_root)
    for number, line in enumerate(["same", "same", "p2", "e2"]):
        run(f"echo {line} >> $M/log", folders[number % 2])
        made.append(head(planner_root))

    def undo(*selection):
        site.call("undo", *selection)
        return memory.objects["log"].decode().split()

    assert undo(here, "--agent", "planner", "--since", start) == ["start", "same", "e2"]
    first_undo = head(planner_root)
    run("echo e3 >> $M/log", folders[1])
    assert undo("--commit", made[3]) == ["start", "same", "e3"]
    assert undo("--commit", first_undo) == ["start", "same", "same", "p2", "e3"]
    assert undo("--commit", made[2]) == ["start", "same", "same", "e3"]
    assert undo("--commit", head(planner_root)) == ["start", "same", "same", "p2", "e3"]
    assert undo("--commit", made[0]) == ["start", "same", "p2", "e3"]
    memory.objects["log"] = memory.objects["log"].upper()
    run("echo e4 >> $M/log", folders[1])
    with fails_with(errno.ESTALE, "changed since"):
        undo("--commit", made[1])


def test_a_header_that_later_rows_need_is_not_undone(site, add, memory, planner_root, executor):
    run("echo name >> $M/t.csv", add(*ALL, url=memory.url))
    header = head(planner_root)
    run("echo Ada >> $M/media/t.csv", executor)
    with fails_with(errno.ESTALE, "changed since"):
        site.call("undo", "--commit", header)


def test_an_object_keeps_its_acl(site, here, add, memory, planner_root):
    public = {"read": 'uri="http://acs.amazonaws.com/groups/global/AllUsers"'}
    shared = {"full-control": 'id="owner"', "read": 'id="ann", id="bo"', "read-acp": 'id="ann"'}
    grants = {"written": public, "edited": shared, "moved": shared, "removed": public, "private": {}}
    memory.objects |= dict.fromkeys(grants, b"old\n")
    memory.grants |= grants
    media, start = add(*ALL, url=memory.url), head(planner_root)
    run("cd $M; echo new | tee written private; sed -i s/old/new/ edited; mv moved there; rm removed", media)
    assert [memory.grants[key] for key in ("written", "edited", "there")] == [public, shared, shared]
    site.call("undo", here, "--agent", "planner", "--since", start)
    assert {key: memory.grants[key] for key in memory.objects} == grants


def test_saves_are_undone_one_by_one_though_the_same_bytes_get_a_new_tag(
    site, here, add, memory, planner_root
):
    memory.objects["f"], memory.salts_tags = b"0\n", True
    media, made = add("--writable", url=memory.url), []
    for script in ("sed -i s/0/1/ $M/f", "sed -i s/1/2/ $M/f", "echo 3 >> $M/f"):
        run(script, media)
        made.append(head(planner_root))
    for commit, text in zip(reversed(made), (b"2\n", b"1\n", b"0\n"), strict=True):
        site.call("undo", "--commit", commit)
        assert memory.objects == {"f": text}


def test_an_undo_that_fails_midway_is_logged_and_can_be_finished(site, here, add, memory, planner_root):
    memory.objects |= {"a": b"old", "b": b"old"}
    media, start = add("--writable", url=memory.url), head(planner_root)
    run("echo new | tee $M/a; echo new | tee $M/b; echo new > $M/../stored", media)
    undo = ("undo", here, "--agent", "planner", "--since", start)
    ctl(planner_root, f"lock {here}/stored")
    with pytest.raises(CairnError, match="stored"):
        site.call(*undo)
    assert memory.objects == {"a": b"new\n", "b": b"new\n"}
    ctl(planner_root, f"unlock {here}/stored")
    memory.intercept = lambda *request: (403, "AccessDenied") if request == ("PUT", "b") else None
    with fails_with(errno.EACCES, "Only 1 of 2 objects were changed"):
        site.call(*undo)
    partial, memory.intercept = head(planner_root), lambda *_: None
    site.call(*undo)
    site.call("undo", "--commit", partial)
    assert memory.objects == {"a": b"new\n", "b": b"old"}


def test_what_a_killed_writer_replaced_comes_back(site, here, add, memory, planner_root, executor):
    written = ("written", "followed", "overtaken", "spared")
    memory.objects |= {key: key.encode() for key in (*written, "b/moved", "b/target")}
    memory.objects |= {"a/": b"", "a/removed": random.randbytes(200_000)}
    add(*ALL, url=memory.url)
    doomed, path = site.mount("planner", "--lease", 1, name="doomed"), f"{here}/media"
    before, start = memory.objects.copy(), head(planner_root)
    scripts = {("PUT", name): f"echo new > $M/{name}" for name in written}
    # The kernel lets one removal or rename at a time into a folder.
    scripts |= {
        ("DELETE", "a/removed"): "rm $M/a/removed",
        ("DELETE", "b/moved"): "mv $M/b/moved $M/b/target",
    }
    arrived, killed = threading.Semaphore(0), threading.Event()

    def hold_up(*request):
        if request in scripts and not killed.is_set():
            arrived.release()
            killed.wait(30)
            return (400, "IncompleteBody") if request[1] == "spared" else None
        return None

    memory.intercept = hold_up
    with ThreadPoolExecutor(len(scripts)) as pool:
        for script in scripts.values():
            pool.submit(run, script, doomed / path[1:], check=False)
            assert arrived.acquire(timeout=30)
        os.kill(site.pid(doomed), signal.SIGKILL)
        killed.set()
    site.call("unmount", "--force", doomed)
    soon(lambda: memory.objects["overtaken"] == b"new\n")
    memory.objects["overtaken"] = b"from outside"
    site.call("gc")
    run("echo more >> $M/followed", executor / "media")
    site.call("undo", path, "--agent", "executor", "--since", start)
    site.call("undo", path, "--agent", "planner", "--since", start, "--skip-conflicts")
    assert memory.objects == before | {"overtaken": b"from outside"}
    assert saves(site, here, "media/spared") == []
    site.call("restore", here, "--to", start)
    assert memory.objects == before


def test_a_write_whose_answer_was_lost_can_be_undone(site, here, add, memory, planner_root):
    memory.objects["f"], memory.salts_tags = b"old", True
    media, start = add("--writable", url=memory.url), head(planner_root)

    def land_and_fail(method, key):
        if method == "PUT":
            memory.objects[key], memory.intercept = b"new\n", lambda *_: None
            return 400, "IncompleteBody"
        return None

    memory.intercept = land_and_fail
    assert run("echo new | tee $M/f", media, check=False).returncode
    site.call("undo", here, "--agent", "planner", "--since", start)
    assert memory.objects == {"f": b"old"}
    (media / "f.rejected").unlink()


def test_a_kept_copy_is_an_old_version_which_no_quota_counts(site, here, add, memory, planner_root):
    memory.objects["f"] = b"old"
    run("head -c 200000 /dev/zero > $M/f", add("--writable", url=memory.url))
    site.call("agent", "add", "rationed-restorer", f"write:{here}")
    site.call("agent", "quota", "rationed-restorer", "--bytes", "10")
    site.call("--as", "rationed-restorer", "undo", "--commit", head(planner_root))
    assert memory.objects == {"f": b"old"}
    assert "0 of 10 bytes" in site.call("agent", "quota", "rationed-restorer")


def test_another_clients_empty_folder_comes_back_as_a_folder(site, add, remote, planner_root):
    remote.put("vacant/", ContentType="binary/octet-stream")
    (add(*ALL) / "vacant").rmdir()
    site.call("undo", "--commit", head(planner_root))
    assert remote.everything() == {"vacant/": b""}


def test_what_is_too_large_to_keep_is_lost_only_when_forced(site, here, add, remote, planner_root):
    large = b"large\n" * 200
    for key in ("f", "d/g", "small"):
        remote.put(key, b"small" if key == "small" else large)
    media, path, start = add(*ALL, "--keep", "1K"), f"{here}/media", head(planner_root)
    before = remote.everything()
    for script in ("echo x > f", "rm f", "truncate -s 1 f", "mv small f", "sed -i s/l/L/ f"):
        assert "not permitted" in run(f"cd $M; {script}", media, check=False).stderr, script
        assert remote.everything() == before, script
    (media / "f.rejected").unlink()
    assert f'"force {path}/f"' in (planner_root / ".vfs/errors").read_text()
    run("cd $M; echo more >> f; mv f moved", media)
    site.call("undo", path, "--agent", "planner", "--since", start)
    assert remote.everything() == before
    ctl(planner_root, f"force {path}/f")
    ctl(planner_root, f"force {path}/d")
    run("cd $M; rm -r d; cat f; echo x > f", media)
    with fails_with(errno.ESTALE, "was not kept"):
        site.call("undo", "--commit", head(planner_root))


@pytest.mark.usefixtures("guest_root")
def test_views_purge_and_gc_reach_what_is_kept(site, here, add, remote, planner_root):
    def kept():
        with connect(site.embedded.url) as admin:
            query = "select path from cairnfs.outside_change where position('hunter2' in kept_tail) > 0"
            return sorted(os.path.basename(path).decode() for (path,) in admin.execute(query))

    for key in ("first", "aged", "secret"):
        remote.put(key, b"hunter2\n")
    media, path, start = add(*ALL), f"{here}/media", head(planner_root)
    run(
        "cd $M; echo x | tee first aged; mv first f; echo hunter2 > .f.swp; rm .f.swp; mv secret hidden",
        media,
    )
    give_view(site, here, "write:/", "hide:/media/hidden")
    with pytest.raises(CairnError, match="secret: it was moved out of your sight") as caught:
        site.call("--as", "guest", "undo", "--commit", head(planner_root))
    assert "hidden" not in caught.value.message
    assert kept() == [".f.swp", "aged", "first"]
    site.call("purge", f"{path}/f", "--yes")
    assert kept() == ["aged"]
    site.call("retention", f"{path}/aged", "0s")
    site.call("gc")
    assert kept() == []
    with fails_with(errno.ESTALE, "removed by gc or purge"):
        site.call("undo", f"{path}/aged", "--agent", "planner", "--since", start)
