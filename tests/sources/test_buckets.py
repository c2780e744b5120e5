"""A bucket as a folder, through real mounts. Keys that MinIO cannot hold are on a stand-in."""

import errno
import fcntl
import io
import json
import os
import random
import signal
import threading
import time
import zipfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import aclosing, closing, contextmanager
from unittest.mock import patch

import pytest
import trio

import cairnfs
from backends import CairnError
from backends.buckets.model import Object
from backends.buckets.s3 import S3Bucket
from backends.postgres.driver.connection import connect
from tests.fuse.claims import JOBS, one_winner
from tests.observing import give_view, texts
from tests.services.proxy import S3Proxy
from tests.site import shell, soon
from tests.sources.buckets import ALL, Remote, run
from vfs.sources.parts import BucketSurvey

MIB = 1 << 20
VIM = "vim --not-a-term -u NONE -i NONE -c 'set nocompatible writebackup backupskip='"


@pytest.fixture
def proxy(s3):
    with closing(S3Proxy(s3.port)) as server:
        yield server


@contextmanager
def refused(code):
    with pytest.raises(OSError) as caught:  # noqa: PT011
        yield
    assert caught.value.errno == code


def names(folder):
    return sorted(os.listdir(folder))


def test_folders_need_no_markers_and_a_marker_is_an_empty_folder(add, remote):
    remote.put("data/2024/a.csv", b"a")
    remote.put("vacant/")
    media = add()
    assert (media / "data/2024/a.csv").read_bytes() == b"a"
    assert (names(media), names(media / "data"), names(media / "vacant")) == (
        ["data", "vacant"],
        ["2024"],
        [],
    )


def test_text_that_is_appended_gets_the_objects_encoding_and_line_ends(site, add, remote, here):
    remote.put("log.txt", "one\r\n".encode("utf-16"))
    add("--writable")
    with patch.dict(os.environ, site.environment, clear=True), cairnfs.connect() as workspace:
        workspace.append(f"{here}/media/log.txt", "thé\n")
    assert remote.get("log.txt") == "one\r\nthé\r\n".encode("utf-16")


def test_removing_a_folder_recursively_leaves_no_key(add, remote):
    remote.put("tmp/a", b"a")
    remote.put("tmp/deep/er/b", b"b")
    run("rm -r $M/tmp", add(*ALL))
    assert remote.everything() == {}


def test_a_folder_outlasts_its_last_file_on_every_mount(add, remote, executor):
    remote.put("inbox/a", b"a")
    (add(*ALL) / "inbox/a").unlink()
    (executor / "media/inbox/b").write_bytes(b"b")
    assert remote.get("inbox/b") == b"b"


def test_mkdir_makes_a_marker_and_only_an_empty_folder_can_go(add, remote, executor):
    media = add(*ALL)
    (media / "new").mkdir()
    assert remote.everything() == {"new/": b""}
    with refused(errno.EEXIST):
        (executor / "media/new").mkdir()
    with (media / "new/f").open("w"), refused(errno.ENOTEMPTY):
        (media / "new").rmdir()
    with refused(errno.ENOTEMPTY):
        (media / "new").rmdir()


@pytest.mark.parametrize("page_size", [1, 1000])
def test_a_key_that_is_also_a_prefix_is_a_folder_and_has_an_alias(add, memory, page_size):
    memory.objects |= {"logs": b"file", "logs.txt": b"text", "logs/today": b"today"}
    memory.page_size = page_size
    media = add(*ALL, url=memory.url)
    assert names(media) == ["logs", "logs%file", "logs.txt"]
    assert (media / "logs/today").read_bytes() == b"today"
    run("sed -i s/file/FILE/ $M/logs%file; rm -r $M/logs", media)
    assert memory.objects == {"logs": b"FILE", "logs.txt": b"text"}
    assert names(media) == ["logs", "logs.txt"]


def test_odd_keys_are_escaped_and_never_mistaken_for_others(add, memory):
    paths = {
        "d/ok": "d/ok",
        "d//x": "d/%dir/x",
        "d/./y": "d/.%dir/y",
        "/top": "%dir/top",
        "d/..": "d/..%file",
        "d/nul\0": "d/nul%00%file",
        "d/ok%file": "d/ok%25file%file",
        "full/": "full/%file",
    }
    memory.objects |= {key: key.encode() for key in paths}
    media = add(*ALL, url=memory.url)
    assert sorted(run("find $M -type f -printf '%P\\n'", media).stdout.split()) == sorted(paths.values())
    assert {key: (media / path).read_text() for key, path in paths.items()} == {key: key for key in paths}
    assert not any((media / path).exists() for path in ("d/x", "d/y", "top", "..%dir"))
    (media / "d/%dir/x").rename(media / "d/x")
    assert (memory.objects["d/x"], "d//x" in memory.objects) == (b"d//x", False)
    for name in ("new%file", os.fsdecode(b"\xff")):
        with refused(errno.EINVAL):
            (media / name).touch()


def test_names_that_are_too_long_are_shortened_and_stay_apart(add, memory):
    start = "é%" * 150
    memory.objects |= {f"{start}1": b"1", f"{start}2": b"2", f"{start}3/f": b"3"}
    assert sorted(run("find $M -type f -exec cat {} +", add(url=memory.url)).stdout) == ["1", "2", "3"]


def test_a_listing_has_every_page_and_needs_no_request_for_each_file(add, memory):
    memory.objects |= {f"many/{number:04}": b"abc" for number in range(1, 2101)} | {"many/zz/last": b"last"}
    media = add(url=memory.url)
    for _ in range(2):
        assert names(media / "many") == [*(f"{number:04}" for number in range(1, 2101)), "zz"]
    assert (media / "many/zz/last").read_bytes() == b"last"
    memory.requests.clear()
    sizes = [line.split()[4] for line in run("ls -l $M/many", media).stdout.splitlines()[1:-1]]
    assert sizes == ["3"] * 2100
    assert memory.requests.total() < 100


def test_an_open_right_after_a_listing_sees_what_has_changed(add, remote):
    remote.put("f", b"old")
    remote.put("gone", b"old")
    media = add("--writable")
    names(media)
    remote.put("f", b"much longer")
    remote.client.delete_object(**remote.at("gone"))
    with (media / "f").open("rb") as file:
        assert (os.fstat(file.fileno()).st_size, file.read()) == (11, b"much longer")
    with refused(errno.ENOENT):
        (media / "gone").read_bytes()


def test_names_are_exact_and_each_affects_only_its_own_key(add, remote):
    left = {key: key.encode() for key in ("a b", "a+b", "a%20b", "n#1/é?.txt")}
    for key, data in left.items():
        remote.put(key, data)
    media = add(*ALL)
    assert (names(media), names(media / "n#1")) == (["a b", "a%20b", "a+b", "n#1"], ["é?.txt"])
    for key in list(left):
        assert (media / key).read_bytes() == key.encode()
        (media / key).rename(media / f"{key}2")
        data = left.pop(key)
        assert remote.everything() == left | {f"{key}2": data}
        (media / f"{key}2").unlink()
    assert remote.everything() == {"n#1/": b""}


def test_a_control_character_in_a_key_spoils_no_listing(add, remote):
    remote.put("d/plain", b"1")
    remote.put("d/bad\x13name", b"2")
    assert {path.name: path.read_text() for path in (add() / "d").iterdir()} == {
        "plain": "1",
        "bad\x13name": "2",
    }


def test_a_new_object_gets_the_type_of_its_name(add, remote):
    run("mkdir $M/site; echo hi > $M/site/page.html; echo hi > $M/tmp; mv $M/tmp $M/a.css", add("--writable"))
    assert [remote.head(key)["ContentType"] for key in ("site/page.html", "a.css")] == [
        "text/html",
        "text/css",
    ]


def test_every_way_of_saving_keeps_type_and_metadata_and_leaves_no_other_key(add, remote, tmp_path):
    kept = {
        "ContentType": "text/css; charset=utf-8",
        "Metadata": {"owner": "team"},
        "CacheControl": "no-cache",
    }
    remote.put("style.css", b"0\n", **kept)
    media = add("--writable")
    vim = VIM + " -c 'set backupcopy={}' -c %s/./{}/ -c wq"
    for number, script in enumerate(
        [
            "sed -i s/0/1/ $M/style.css",
            vim.format("no", 2) + " $M/style.css",
            vim.format("yes", 3) + " $M/style.css",
            "echo 4 > $M/style.css",
            "echo 5 > $M/style.css.tmp; mv $M/style.css.tmp $M/style.css",
            f"echo 6 > {tmp_path}/f; mv {tmp_path}/f $M/style.css",
        ],
        1,
    ):
        run(script, media)
        assert remote.everything() == {"style.css": b"%d\n" % number}, script
        assert {name: remote.head("style.css")[name] for name in kept} == kept, script
        assert names(media) == ["style.css"], script


def test_a_multipart_tag_is_only_a_version_and_no_read_mixes_two(add, remote):
    first, second = random.randbytes(6 * MIB), random.randbytes(6 * MIB)
    upload = remote.at("big") | {
        "UploadId": remote.client.create_multipart_upload(**remote.at("big"))["UploadId"]
    }
    parts = [
        {
            "PartNumber": number,
            "ETag": remote.client.upload_part(**upload, PartNumber=number, Body=data)["ETag"],
        }
        for number, data in enumerate((first[: 5 * MIB], first[5 * MIB :]), 1)
    ]
    remote.client.complete_multipart_upload(**upload, MultipartUpload={"Parts": parts})
    big = add() / "big"
    assert big.read_bytes() == first
    with big.open("rb", buffering=0) as early:
        assert os.pread(early.fileno(), 10, 3 * MIB) == first[3 * MIB :][:10]
        remote.put("big", second)
        with refused(errno.ESTALE):
            early.read()
    assert big.read_bytes() == second


def test_a_large_file_is_written_and_renamed_in_parts(add, remote):
    data, media = random.randbytes(9 * MIB), add(*ALL)
    (media / "a.bin").write_bytes(data)
    (media / "a.bin").rename(media / "b.bin")
    assert remote.head("b.bin")["ETag"].endswith('-2"')
    assert remote.everything() == {"b.bin": data}


def test_appends_partial_writes_and_truncation_keep_the_rest(add, remote):
    remote.put("f", b"hello\n")
    media = add("--writable")
    run(
        "echo world >> $M/f; printf J | dd of=$M/f conv=notrunc; truncate -s 9 $M/f; touch $M/f $M/new", media
    )
    assert remote.get("new") == b""
    soon(lambda: remote.get("f") == b"Jello\nwor")
    run(": > $M/f; echo again >> $M/f", media)
    assert remote.get("f") == b"again\n"


def test_writers_take_turns_on_a_server_that_ignores_conditions(add, memory, executor):
    def work(folder):
        """Returns which of the races it won."""
        script = """
            for n in 1 2 3 4; do echo $M $n >> $M/log; done
            mkdir $M/folder && echo mkdir
            echo $M | dd of=$M/claim conv=excl && echo create
            mv $M/job $M/job-$$ && echo rename
            flock $M/log sh -c 'echo $M locked >> $M/log'
        """
        return run(script, folder).stdout.split()

    memory.objects["job"], memory.ignores_conditions = b"job", True
    # Time for another writer to pass the check that comes before a write.
    memory.intercept = lambda method, _: time.sleep(0.03) if method == "PUT" else None
    folders = [add(*ALL, url=memory.url), executor / "media"]
    with ThreadPoolExecutor() as pool:
        won = [race for races in pool.map(work, folders) for race in races]
    assert sorted(memory.objects["log"].decode().splitlines()) == sorted(
        f"{folder} {line}" for folder in folders for line in (1, 2, 3, 4, "locked")
    )
    assert sorted(won) == ["create", "mkdir", "rename"]


def test_writers_take_turns_through_two_sources_of_one_bucket(site, here, add, memory, executor):
    memory.ignores_conditions = True
    memory.intercept = lambda method, _: time.sleep(0.03) if method == "PUT" else None
    site.call("source", "add", f"{here}/inner", memory.url.replace("?", "/logs?"), "--writable")
    memory.objects["logs/f"] = b""
    folders = [add("--writable", url=memory.url) / "logs", executor / "inner"]
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda folder: run("for n in 1 2 3 4; do echo $M $n >> $M/f; done", folder), folders))
    assert len(set(memory.objects["logs/f"].splitlines())) == 8


def test_a_turn_binds_the_same_agents_other_mount_and_ends_with_its_holder(site, here, add, memory):
    memory.objects["log"], memory.ignores_conditions = b"first\n", True
    media, doomed = add("--writable", url=memory.url), site.mount("planner", "--lease", 1, name="doomed")
    arrived, killed = threading.Event(), threading.Event()

    def hold_up(method, _):
        if method == "PUT" and not arrived.is_set():
            arrived.set()
            killed.wait(30)
            return 400, "IncompleteBody"
        return None

    memory.intercept = hold_up
    with ThreadPoolExecutor() as pool:
        pool.submit(run, "echo never >> $M/log", doomed / here[1:] / "media", check=False)
        assert arrived.wait(30)
        waiting = pool.submit(run, "echo second >> $M/log", media)
        with connect(site.embedded.url) as admin:
            soon(lambda: admin.execute("select from cairnfs.lock where kind = 'turn' and waiting").rowcount)
        assert (memory.objects["log"], site.json("locks")) == (b"first\n", [])
        os.kill(site.pid(doomed), signal.SIGKILL)
        killed.set()
        waiting.result()
    site.call("unmount", "--force", doomed)
    assert memory.objects["log"] == b"first\nsecond\n"


def test_a_file_that_is_being_written_shows_on_its_own_mount_and_follows_its_name(add, remote):
    media = add(*ALL)
    with (media / "a").open("wb", buffering=0) as moved, (media / "b").open("wb", buffering=0) as removed:
        moved.write(b"one")
        assert (names(media), (media / "a").read_bytes(), remote.everything()) == (["a", "b"], b"one", {})
        (media / "a").rename(media / "c")
        (media / "b").unlink()
        moved.write(b" two")
        removed.write(b"lost")
    assert remote.everything() == {"c": b"one two"}


@pytest.mark.parametrize("save", ["echo mine | tee $M/f", "echo mine > $M/f.tmp; mv $M/f.tmp $M/f"])
def test_a_lost_update_is_refused_and_kept(add, remote, save):
    remote.put("f", b"first\n")
    media = add("--writable")
    (media / "f").read_bytes()
    remote.put("f", b"theirs\n")
    assert "Stale file handle" in run(save, media, check=False).stderr
    assert remote.get("f") == b"theirs\n"
    assert {path.name: path.read_text() for path in media.glob("*.rejected")} == {"f.rejected": "mine\n"}
    run(f"rm $M/f.rejected; cat $M/f; {save}", media)
    assert remote.everything() == {"f": b"mine\n"}


@pytest.mark.parametrize("view", ["write:/", "write:/media/a.md"])
def test_programs_save_through_a_temporary_object(site, here, add, remote, guest, view):
    remote.put("a.md", b"1\n")
    add("--writable")
    give_view(site, here, "read:/", view)
    run(
        "perl -pi -e s/1/2/ $M/a.md; sed s/2/3/ $M/a.md > $M/a.md.4711; mv $M/a.md.4711 $M/a.md",
        guest / "media",
    )
    assert remote.everything() == {"a.md": b"3\n"}


@pytest.mark.parametrize("options", [["--writable"], ALL], ids=["writable", "may delete"])
def test_zip_makes_and_updates_an_archive(add, remote, executor, options):
    remote.put("a.md", b"a")
    remote.put("b.md", b"b")
    run("cd $M; zip -q z.zip a.md", add(*options))
    run("cd $M; zip -q z.zip b.md", executor / "media")
    assert sorted(remote.everything()) == ["a.md", "b.md", "z.zip"]
    assert zipfile.ZipFile(io.BytesIO(remote.get("z.zip"))).namelist() == ["a.md", "b.md"]


def test_a_stale_save_by_vim_loses_neither_side(add, remote, executor):
    remote.put("f", b"first\n", Metadata={"owner": "team"})
    media = add(*ALL)
    theirs = f"call system('echo theirs | tee {executor}/media/f')"
    script = f'yes | {VIM} -c "set backupcopy=no nofsync" -c "{theirs}" -c s/first/mine/ -c w!'
    run(f"{script} -c q! $M/f", media, check=False)
    assert remote.everything() == {"f": b"theirs\n"}
    assert remote.head("f")["Metadata"] == {"owner": "team"}
    assert {path.name: path.read_text() for path in media.iterdir()} == {
        "f": "theirs\n",
        "f.rejected": "mine\n",
    }


@pytest.mark.parametrize("theirs", [b"theirs", None])
def test_a_change_between_open_and_close_is_not_overwritten(add, remote, theirs):
    remote.put("f", b"first")
    media = add("--writable")
    with refused(errno.ESTALE), (media / "f").open("w") as file:
        file.write("mine")
        remote.put("f", theirs) if theirs else remote.client.delete_object(**remote.at("f"))
    assert remote.everything() == ({"f": theirs} if theirs else {})
    (media / "f.rejected").unlink()


def test_exclusive_creation_and_flock_bind_other_mounts(add, remote, executor):
    mine, theirs = add("--writable") / "f", executor / "media/f"
    with mine.open("xb", buffering=0) as first, theirs.open("r+b") as second:
        with refused(errno.EEXIST):
            theirs.open("x")
        fcntl.flock(first, fcntl.LOCK_EX)
        with refused(errno.EAGAIN):
            fcntl.flock(second, fcntl.LOCK_EX | fcntl.LOCK_NB)
        first.write(b"1")
        fcntl.flock(first, fcntl.LOCK_UN)
        fcntl.flock(second, fcntl.LOCK_EX)
        assert second.read() == b"1"
        first.close()
        second.write(b"2")
    assert remote.get("f") == b"12"


def test_mv_moves_folders_and_moves_out_by_copying(add, remote, planner):
    remote.put("old/a", b"a")
    remote.put("old/sub/b", b"b")
    media = add(*ALL)
    with refused(errno.EXDEV):
        (media / "old").rename(media / "new")
    run("mv $M/old $M/new; mv $M/new/a $M/../a", media)
    assert remote.everything() == {"new/": b"", "new/sub/": b"", "new/sub/b": b"b"}
    assert (planner / "a").read_text() == "a"


def test_a_source_is_read_only_unless_added_writable(add, remote):
    remote.put("f", b"f")
    media = add()
    for change in ((media / "f").unlink, (media / "new").touch, (media / "new").mkdir):
        with refused(errno.EROFS):
            change()
    with refused(errno.EROFS):
        (media / "f").write_text("changed")
    assert remote.everything() == {"f": b"f"}


def test_nothing_is_deleted_without_allow_delete(add, remote, tmp_path):
    before = {"f": b"f", "theirs.tmp": b"t", "d/g": b"g", "empty/": b""}
    for key, data in before.items():
        remote.put(key, data)
    media = add("--writable")
    for script in (
        "rm -rf $M/*",
        "mv $M/f $M/g",
        "mv $M/d $M/e",
        f"mv $M/f {tmp_path}",
        "mv $M/theirs.tmp $M/f",
    ):
        assert "not permitted" in run(script, media, check=False).stderr, script
    run("echo more >> $M/theirs.tmp; ! rm $M/theirs.tmp", media)
    assert remote.everything() == before | {"theirs.tmp": b"tmore\n"}


def test_hide_rules_follow_moves_in_a_bucket_and_into_and_out_of_one(add, remote, site, here, planner, guest):
    for key in ("p/open", "p/s/a", "lone"):
        remote.put(key, b"0")
    add(*ALL)
    give_view(site, here, "read:/", "hide:/media/p/s", "hide:/media/lone")
    for moves, shown in [
        ("mv media/p media/q; mv media/lone media/moved", "media/q/open"),
        ("mv media/q r; mv media/moved out", "r/open"),
        ("mv r media/t; mv out media/back", "media/t/open"),
    ]:
        shell(f"set -e; cd $D; {moves}", D=planner)
        assert (len(texts(planner)), list(texts(guest))) == (3, [shown])
    assert "moved" not in site.call("--as", "guest", "agent", "show", "guest")


def test_views_hold_inside_a_bucket(add, remote, site, here, guest):
    for key in ("a.key", "secret/x", "docs/a", "docs/alone", "out/b.key", "logs/l"):
        remote.put(key, b"0\n")
    add(*ALL)
    rules = ["write:{}", "hide:{}/secret", "read:{}/docs", "write:{}/docs/alone", "append:{}/logs"]
    site.call("agent", "set", "guest", *(rule.format(f"{here}/media") for rule in rules), "hide:**/*.key")
    media = guest / "media"
    assert (names(media), names(media / "out")) == (["docs", "logs", "out"], [])
    assert not any((media / path).exists() for path in ("a.key", "secret", "secret/x"))
    for path in ("a.key", "new.key", "secret", "docs/a", "docs/new", "logs/l"):
        with refused(errno.EACCES):
            (media / path).write_text("changed")
    with refused(errno.EACCES):
        (media / "secret").mkdir()
    with refused(errno.ENOTEMPTY):
        (media / "out").rmdir()
    run("sed -i s/0/1/ $M/docs/alone; echo 1 >> $M/logs/l; cp $M/docs/a $M/logs/new", media)
    assert [remote.get(key) for key in ("docs/alone", "logs/l", "logs/new")] == [b"1\n", b"0\n1\n", b"0\n"]


def test_each_write_is_in_the_log_with_its_agent(add, site, here, executor):
    (add(*ALL) / "a.txt").write_text("one")
    (executor / "media/a.txt").rename(executor / "media/b.txt")
    entries = [(entry["agent"], sorted(entry["paths"])) for entry in site.json("log", f"{here}/media")]
    a, b = f"{here}/media/a.txt", f"{here}/media/b.txt"
    assert entries[:2] == [("executor", [a, b]), ("planner", [a])]


def test_a_dead_bucket_stalls_only_its_own_paths(add, remote, s3, proxy, planner):
    remote.put("f", b"f")
    media = add(url=remote.url.replace(str(s3.port), str(proxy.port)))
    proxy.hang()
    with ThreadPoolExecutor() as pool:
        try:
            stalled = pool.submit((media / "f").read_bytes)
            soon(lambda: proxy.hits["hang"])
            run("head -c 2M /dev/urandom > $M/stored; ls -l $M", planner)
            assert not stalled.done()
        finally:
            proxy.heal()
    assert stalled.result() == b"f"


def using(url, keys, work, timeout=5.0):
    async def main():
        async with aclosing(S3Bucket(url, *keys, timeout)) as bucket:
            return await work(bucket)

    return trio.run(main)


def putting(data, expect):
    return lambda bucket: bucket.put(Object("f", len(data), "", 0, "text/plain"), io.BytesIO(data), expect)


def failure(*arguments):
    with pytest.raises(CairnError) as caught:
        using(*arguments)
    return caught.value


def test_a_survey_describes_each_file_up_to_a_limit(memory, keys):
    memory.objects |= {"a": b"1", "a/b": b"22", "a//c": b"333", "empty/": b""}
    memory.page_size = 2

    async def survey(bucket, limit):
        return dict(*[batch async for batch in BucketSurvey(bucket, b"/m", limit).read()])

    found = using(memory.url, keys, lambda bucket: survey(bucket, 4))
    sizes = {path: json.loads(text)["size"] for path, text in found.items()}
    assert sizes == {b"/m/a": 1, b"/m/a/b": 2, b"/m/a/%dir/c": 3}
    assert failure(memory.url, keys, lambda bucket: survey(bucket, 3)).errno == errno.EFBIG


def test_a_refused_upload_leaves_no_parts(remote, keys):
    remote.put("f", b"theirs")
    assert failure(remote.url, keys, putting(bytes(9 * MIB), "")).errno == errno.ESTALE
    assert not remote.client.list_multipart_uploads(Bucket=remote.bucket).get("Uploads")
    assert remote.get("f") == b"theirs"


def test_a_server_without_conditions_is_checked_before_each_write(memory, keys):
    memory.takes_conditions = False
    using(memory.url, keys, putting(b"first", ""))
    assert failure(memory.url, keys, putting(b"second", "")).errno == errno.ESTALE
    assert memory.objects == {"f": b"first"}


@contextmanager
def overtaken(remote, *operations):
    """The server ignores conditions, and another client writes just before the first such request arrives."""
    send, waiting = S3Bucket._send, [b"theirs"]

    def late(bucket, operation, key, fields):
        if operation in operations and waiting:
            remote.put("f", waiting.pop())
        return send(bucket, operation, key, {n: v for n, v in fields.items() if not n.startswith("If")})

    with patch.object(S3Bucket, "_send", late):
        yield


def test_an_outside_write_during_an_upload_is_kept_though_conditions_are_ignored(remote, keys):
    first = using(remote.url, keys, putting(b"first", ""))
    with overtaken(remote, "put_object", "upload_part"):
        assert failure(remote.url, keys, putting(bytes(MIB), first.etag)).errno == errno.ESTALE
    assert remote.get("f") == b"theirs"


def test_an_outside_write_after_the_last_check_comes_back_from_the_buckets_versions(s3, client, keys):
    s3.make_bucket("versioned")
    client.put_bucket_versioning(Bucket="versioned", VersioningConfiguration={"Status": "Enabled"})
    remote = Remote(client, "versioned", s3.endpoint)
    for operation, change in {
        "put_object": lambda tag: putting(b"mine", tag),
        "complete_multipart_upload": lambda tag: putting(bytes(MIB), tag),
        "delete_object": lambda tag: lambda bucket: bucket.delete("f", tag),
    }.items():
        remote.put("f", b"first")
        second = using(remote.url, keys, putting(b"second", remote.head("f")["ETag"].strip('"')))
        with overtaken(remote, operation):
            assert failure(remote.url, keys, change(second.etag)).errno == errno.ESTALE
        assert remote.get("f") == b"theirs"


def test_a_lost_answer_is_no_conflict_and_no_answer_is_an_error(remote, s3, keys, proxy):
    url = remote.url.replace(str(s3.port), str(proxy.port))
    proxy.trap("PUT", "after")
    assert using(url, keys, putting(b"once", "")).size == 4
    proxy.hang()
    assert failure(url, keys, lambda bucket: bucket.head("f"), 0.3).errno == errno.EIO


def test_an_expired_token_is_not_a_missing_object(memory, keys):
    memory.objects["f"], memory.token_has_expired = b"here", True
    error = failure(memory.url, keys, lambda bucket: bucket.head("f"))
    assert error.errno == errno.EACCES
    assert "ExpiredToken" in error.message


def test_a_key_that_the_server_cannot_hold_is_missing(remote, keys):
    assert using(remote.url, keys, lambda bucket: bucket.head("a//b")) is None


def test_an_overwritten_object_keeps_its_encryption_key_and_redirect(add, memory):
    headers = {
        "x-amz-server-side-encryption": "aws:kms",
        "x-amz-server-side-encryption-aws-kms-key-id": "payroll",
        "x-amz-website-redirect-location": "/elsewhere",
    }
    memory.objects["f"], memory.headers["f"] = b"first", dict(headers)
    (add("--writable", url=memory.url) / "f").write_bytes(b"second")
    assert (memory.objects["f"], memory.headers["f"]) == (b"second", headers)


def test_wrong_keys_are_named_but_not_shown(remote, keys):
    error = failure(remote.url, (keys[0], "hunter2"), lambda bucket: bucket.list("", None))
    assert error.errno == errno.EACCES
    assert "hunter2" not in error.message


def test_two_mounts_that_rename_an_object_never_both_win(add, remote, executor):
    for job in JOBS:
        remote.put(f"todo/{job}", job.encode())
    remote.put("doing/")
    folder = add(*ALL)
    one_winner([folder, executor / folder.name])
