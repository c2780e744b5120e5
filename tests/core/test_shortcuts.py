"""What is done for speed gives the same results as the long way, in fewer trips."""

import errno
import fcntl
import os
import subprocess
import sys
from collections import Counter
from contextlib import closing
from functools import partial
from pathlib import Path

import psycopg
import pytest
from psycopg.conninfo import conninfo_to_dict

from backends import CairnError
from tests.observing import fill, listing
from tests.services.proxy import PostgresProxy
from tests.site import shell, soon
from vfs.core.content.blocks import BlockCache
from vfs.core.session.metadata_cache import PAGE_SIZE
from vfs.transfer import import_tree

TRY_LOCK = "import fcntl, sys; fcntl.lockf(open(sys.argv[1], 'r+'), fcntl.LOCK_EX | fcntl.LOCK_NB)"


class Counting(PostgresProxy):
    def _read_request(self, stream, *, first):
        name, message = super()._read_request(stream, first=first)
        self.hits[name.decode()] += 1
        return name, message


@pytest.fixture(scope="module")
def counting(site):
    """Mounts an agent with a hidden glob, and counts its calls."""
    server = conninfo_to_dict(site.embedded.url)
    with closing(Counting(Path(f"{server['host']}/.s.PGSQL.{server['port']}"))) as proxy:
        url = f"postgresql://postgres@127.0.0.1:{proxy.port}/cairnfs?sslmode=disable&gssencmode=disable"
        site.call("agent", "add", "counted", "write:/", "hide:*.secret")
        yield partial(site.mount, "counted", MOUNTCTL_DATABASE=url), proxy.hits


@pytest.fixture(scope="module")
def counted(site, counting):
    mount, calls = counting
    yield (root := mount()), calls
    site.call("unmount", root)


def body(number):
    return f"{number}\n".encode() * (number % 7 * 100)


def imported(site, source, path, count):
    source.mkdir()
    for number in range(count):
        (source / f"{number}.txt").write_bytes(body(number))
    site.call("import", source, path)


def fetches(calls):
    return calls["api_open"] + calls["api_list"] + calls["api_list_many"] + calls["api_read"]


def test_reading_a_folder_through_takes_few_fetches_and_never_gives_old_bytes(
    site, here, planner, counted, tmp_path
):
    root, calls = counted
    imported(site, tmp_path / "many", here, 300)
    (planner / "150.secret").write_text("hidden")
    own, before = root / here[1:], fetches(calls)
    assert all((own / f"{number}.txt").read_bytes() == body(number) for number in range(200))
    # Each read earns eight more, so about 300 / 8 reads bring them all.
    assert fetches(calls) - before < 45
    (planner / "250.txt").write_text("changed")
    (planner / "251.txt").unlink()
    assert (own / "250.txt").read_text() == "changed"
    assert not (own / "251.txt").exists()
    assert not (own / "150.secret").exists()
    read = {entry["path"] for entry in site.json("audit", here, "--agent", "counted", "-n", 1000)}
    assert read == {f"{here}/{number}.txt" for number in (*range(200), 250)}


def test_a_walk_with_a_lag_gets_many_folders_in_a_fetch(site, here, planner, counting, tmp_path):
    mount, calls = counting
    source = tmp_path / "source"
    names = [f"{top}/{low}/{file}" for top in range(12) for low in range(9) for file in "ab"]
    fill(source, *names, "5/5/c.secret", "6/d.secret/e", "7/empty/")
    (source / "7/wide").mkdir()
    for number in range(PAGE_SIZE + 1):
        (source / f"7/wide/{number}").touch()
    site.call("import", source, f"{here}/read")
    site.call("import", source, f"{here}/listed")
    own = (root := mount("--lag", "1", name="counted-lagging")) / here[1:]
    try:
        before = fetches(calls)
        assert listing(own / "listed") == [name for name in listing(source) if ".secret" not in name]
        between = fetches(calls)
        found = shell("cd $TOP; grep -r --exclude-dir=wide .", TOP=own / "read").stdout
        assert sorted(found.splitlines()) == sorted(f"{name}:{name}" for name in names)
        assert max(between - before, fetches(calls) - between) < 40, "there are over 120 folders"
        (planner / "read/11/8/a").rename(planner / "read/11/8/c")
        soon(lambda: listing(own / "read/11/8") == ["b", "c"])
    finally:
        site.call("unmount", root)


def test_a_save_in_place_is_one_open_and_one_commit(here, counted):
    root, calls = counted
    (file := root / here[1:] / "a.md").write_text("one")
    before = Counter(calls)
    file.write_text("two")
    made = calls - before
    assert (made["api_open"], made["api_commit"], made["api_lookup"], made["api_stat"]) == (1, 1, 0, 0)


def test_a_save_in_place_costs_the_same_under_rules_and_a_quota(site, counting, crm):
    mount, calls = counting
    crm.write({"POLICY.md": "---\nforbid: [credentials]\n---\n"})
    crm.call("agent", "add", "counted", "write:/")
    crm.call("agent", "quota", "counted", "--bytes", "1M")
    root = mount("--workspace", "ruled", name="counted-ruled")
    text = (file := root / crm.here[1:] / "people/ada.md").read_text()
    before = Counter(calls)
    crm.sh(root, 'echo "$TEXT" > "$FILE"', TEXT=text + "A note.", FILE=file)
    made = calls - before
    site.call("unmount", root)
    assert (made["api_open"], made["api_commit"], made["api_read"]) == (1, 1, 0)
    assert (made["api_record_fault"], made["api_require_quota_room"]) == (0, 0)


def test_a_file_that_was_given_to_the_kernel_at_open_still_follows_changes(planner, executor):
    (planner / "log").write_text("one\n")
    with (executor / "log").open("rb", buffering=0) as file:
        with (planner / "log").open("a") as writer:
            writer.write("two\n")
        assert (executor / "log").read_text() == "one\ntwo\n"
        assert file.read() == b"one\ntwo\n"
    (planner / "log").write_text("1")
    assert (executor / "log").read_text() == "1"


def test_closing_a_read_only_descriptor_frees_the_process_s_range_locks(planner, executor):
    def is_free():
        command = [sys.executable, "-c", TRY_LOCK, executor / "db"]
        return subprocess.run(command, capture_output=True, timeout=30, check=False).returncode == 0

    (planner / "db").write_text("x")
    reader = os.open(planner / "db", os.O_RDONLY)
    with (planner / "db").open("r+") as file:
        fcntl.lockf(file, fcntl.LOCK_EX)
        assert not is_free()
        os.close(reader)
        assert is_free()


def test_files_made_in_bulk_have_the_rows_of_those_made_one_by_one(
    site, here, planner, tmp_path, monkeypatch
):
    source = tmp_path / "source"
    for name in (
        "plain/a.md",
        "plain/empty",
        "plain/b~",
        "plain/\udcff\\",
        ".git/HEAD",
        "db/x",
        "db/x-journal",
    ):
        (source / name).parent.mkdir(parents=True, exist_ok=True)
        (source / name).write_bytes(b"" if name in ("plain/empty", "db/x") else os.fsencode(name))
    (source / "plain/a.md").chmod(0o4750)
    (source / "plain").chmod(0o2755)
    os.chown(source / "plain/a.md", -1, 4321 if os.geteuid() == 0 else -1)
    site.call("import", source, f"{here}/bulk")
    monkeypatch.setattr(import_tree, "_mark_runs", lambda steps: None)
    site.call("import", source, f"{here}/each")
    query = """
        select substring(ch.path from length(%(top)s) + 1), ch.step, ch.part, ch.kind, ch.quiet, e.name,
               v.mode, v.nlink, v.uid, v.gid, v.size, v.mtime, v.quiet, v.document = v.inode,
               v.save = ch.commit, x.data
          from cairnfs.change ch join cairnfs.version v using (workspace, inode)
          join cairnfs.entry e using (workspace, inode)
          left join cairnfs.extent x on x.workspace = v.workspace and x.content = v.content
         where ch.path like %(top)s || '/%%'::bytea order by 1"""
    with psycopg.connect(site.embedded.url) as connection:
        bulk, each = (
            connection.execute(query, {"top": f"{here}/{how}".encode()}).fetchall()
            for how in ("bulk", "each")
        )
    assert bulk == each
    assert len(bulk) == 10


def test_one_file_that_the_view_refuses_stops_a_bulk_import(site, here, guest, planner, tmp_path):
    site.call("agent", "set", "guest", f"write:{here}", "read:3.txt")
    (tmp_path / "some").mkdir()
    for number in range(6):
        (tmp_path / "some" / f"{number}.txt").write_text("x")
    with pytest.raises(CairnError, match=r"3\.txt: not changed") as refusal:
        site.call("--as", "guest", "import", tmp_path / "some", here)
    assert refusal.value.errno == errno.EACCES
    assert not list(planner.iterdir())


def test_a_block_on_trial_is_cached_only_when_it_comes_again(tmp_path):
    cache = BlockCache(tmp_path, 1 << 20)
    cache.put("block", b"bytes", on_trial=True)
    assert not cache.get("block")
    cache.put("block", b"bytes", on_trial=True)
    assert cache.get("block") == b"bytes"


@pytest.mark.parametrize(
    "script",
    [
        'printf "$TEXT" > $F',
        'printf "$TEXT" > $F.tmp; mv $F.tmp $F',
        'printf "$TEXT" > $F.tmp; python3 -c "import os, sys; os.replace(*sys.argv[1:])" $F.tmp $F',
        'rm $F; printf "$TEXT" > $F',
    ],
)
def test_a_save_over_what_another_run_left_takes_no_trip_to_learn_of_that(
    site, here, counted, tmp_path, script
):
    root, calls = counted
    (tmp_path / "f").write_text("one\n")
    site.call("--as", "counted", "import", tmp_path, here)
    before = Counter(calls)
    shell(script, F=root / here[1:] / "f", TEXT="one\ntwo\n")
    made = calls - before
    assert (made["api_save_context"], made["api_read"]) == (0, 0)
    assert made["api_open"] + made["api_lookup_for_save"] == 1
    assert [one for one in site.json("conflicts", "--all") if one["path"] == f"{here}/f"] == []
