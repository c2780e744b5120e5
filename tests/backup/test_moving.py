"""What a backup holds, and that it is one moment's whatever goes on beside it."""

import errno
import itertools
import random
import threading
from concurrent.futures import ThreadPoolExecutor
from unittest.mock import patch

import pytest

from backends import CairnError
from backends.postgres.api.upkeep import UpkeepCalls
from tests.backup.conftest import LARGE, rows
from tests.site import soon
from vfs.core.content.blocks import BlockStore

LEFT_OUT = {
    "installation",
    "migration",
    "lock",
    "hold",
    "unindexed",
    "indexed",
    "passage",
    "term",
    "vector_set",
}
# What a restore sets anew.
RESET = {
    "lease": "{ended,expires,hash}",
    "workspace": "{held_until}",
    "search_index": "{followed,last_branch,lease,passages,words,problem}",
    "source": "{indexed,index_problem}",
    "step": "{turn}",
}
FLOW = """\
as: owner
on: manual
steps:
  nap: {wait: 1h}
  note: {needs: nap, write: /woke.txt, text: awake}
"""


def content(writer, number):
    dice = random.Random(f"{writer} {number}")
    return dice.randbytes(dice.choice([10, 3000, 200_000]))


def contents_of(url):
    tables = rows(url, "select tablename from pg_tables where schemaname = 'cairnfs'")
    return {
        name: sorted(
            rows(url, f"select (to_jsonb(t) - '{RESET.get(name, '{}')}'::text[])::text from {name} t")
        )
        for (name,) in tables
        if name not in LEFT_OUT and not name.startswith("procrastinate_")
    }


def test_a_backup_taken_under_load_has_every_acknowledged_file(origin, target):
    work, acknowledged, stop = origin.root / "load", [], threading.Event()
    work.mkdir()
    origin.call("retention", "/load/churn", "0")

    def write(writer):
        for number in itertools.takewhile(lambda _: not stop.is_set(), itertools.count()):
            (work / f"{writer}-{number}").write_bytes(content(writer, number))
            (work / "churn").write_bytes(random.randbytes(150_000))
            acknowledged.append((writer, number))

    def collect():
        while not stop.is_set():
            origin.run("gc")

    with ThreadPoolExecutor() as pool:
        running = [pool.submit(write, "a"), pool.submit(write, "b"), pool.submit(collect)]
        try:
            soon(lambda: len(acknowledged) > 20, 30)
            before = list(acknowledged)
            done = origin.run("backup", "create", file := target.folder / "load.tar")
            assert len(acknowledged) > len(before)
        finally:
            stop.set()
        for one in running:
            one.result()
    assert "private" in done.stderr
    assert file.stat().st_mode & 0o777 == 0o600

    target.call("backup", "restore", file)
    assert target.json("fsck") == []
    target.call("export", "/load", out := target.folder / "out")
    for writer, number in before:
        assert (out / f"{writer}-{number}").read_bytes() == content(writer, number)
    origin.call("purge", "/load", "--yes")


def test_purge_waits_for_a_backup_that_needs_its_blocks(origin, target):
    (origin.root / "doomed").write_bytes(data := random.randbytes(200_000))
    origin.call("workspace", "add", "spare")
    has_waited, purging = threading.Event(), []
    get, doom_blocks = BlockStore.get, UpkeepCalls.doom_blocks

    async def noting_a_wait(calls):
        blocks = await doom_blocks(calls)
        has_waited.set()
        return blocks

    def get_after_purge(store, block):
        with once:
            if not purging:
                with pytest.raises(CairnError, match="A backup is being made"):
                    origin.call("workspace", "remove", "spare")
                purging.append(pool.submit(purge))
                assert has_waited.wait(30)
        return get(store, block)

    def purge():
        from vfs.host.connect import in_workspace
        from vfs.host.settings import load_settings

        return in_workspace(load_settings(), lambda opened: opened.gc.purge(b"/doomed", print))

    once = threading.Lock()
    with (
        ThreadPoolExecutor() as pool,
        patch.object(BlockStore, "get", get_after_purge),
        patch.object(UpkeepCalls, "doom_blocks", noting_a_wait),
    ):
        origin.call("backup", "create", file := target.folder / "b.tar", "--workspace", "main")
        assert purging[0].result(30).blocks == 1
    origin.call("workspace", "remove", "spare")

    target.call("backup", "restore", file)
    assert [workspace["name"] for workspace in target.json("workspace", "list")] == ["main"]
    target.call("export", "/doomed", target.folder / "out")
    assert (target.folder / "out/doomed").read_bytes() == data


def test_a_workspace_moves_to_other_servers_and_goes_on(origin, target):
    root = origin.root
    (root / "notes").mkdir()
    (root / "notes/plan.md").write_text("The first plan.\n")
    origin.call("tag", "v1")
    (root / "notes/plan.md").write_text("Invoices are due.\n")
    (root / "notes/odd\udcff\t\\\nname").write_bytes(b"\\.\n\0")
    origin.call("agent", "add", "scout", "read:/", "propose:/notes", "hide:/large")
    token = origin.call("agent", "token", "scout").strip()
    (origin.mount("scout") / "notes/idea.md").write_text("An idea.\n")
    origin.call("unmount", origin.folder / "scout")
    origin.call("branch", "add", "draft")
    (root / ".vfs/branches/draft/drafted").write_bytes(LARGE[::-1])
    origin.call("on-conflict", "/notes", "reject")
    origin.call("share", "/notes", "--public")
    origin.call("source", "add", "/answer.csv", target.url, "--query", "select 42 as answer")
    (root / "nap.workflow.yaml").write_text(FLOW)
    run = origin.json("workflow", "start", "/nap")["id"]
    origin.call("up")
    soon(lambda: origin.json("workflow", "show", run)["steps"][0]["state"] == "asleep", 30)
    origin.call("index", "--wait")
    origin.call("lock", "/notes/plan.md")
    origin.stop_workers()
    origin.call("audit")

    origin.call("backup", "create", file := target.folder / "b.tar")
    kept = contents_of(origin.embedded.url)
    target.call("key", "import", origin.keyring.file)
    target.call("backup", "restore", file)
    assert contents_of(target.url) == kept
    assert rows(target.url, "select from lease where ended is null") == []
    assert target.json("locks") == []

    scout = target.mount("scout", MOUNTCTL_TOKEN=token)
    assert not (scout / "large").exists()
    assert (scout / "notes/idea.md").read_text() == "An idea.\n"
    assert (scout / ".vfs/at/v1/notes/plan.md").read_text() == "The first plan.\n"
    assert (scout / "answer.csv").read_text().split() == ["answer", "42"]
    target.call("request", "approve", target.json("request", "list")[0]["id"])
    target.call("branch", "merge", "draft")
    assert (scout / "drafted").read_bytes() == LARGE[::-1]
    rows(target.url, "update procrastinate_jobs set scheduled_at = now()")
    target.call("up")
    assert soon((scout / "woke.txt").read_text, 30).strip() == "awake"
    target.call("index", "--wait")
    assert [hit["path"] for hit in target.json("search", "invoice")] == ["/notes/plan.md"]


def test_a_backup_of_one_workspace_can_hold_no_row_of_another(origin):
    query = """select table_name::text from information_schema.columns where table_schema = 'cairnfs'
                group by table_name having not bool_or(column_name = 'workspace')"""
    shared = {name for (name,) in rows(origin.embedded.url, query) if not name.startswith("procrastinate_")}
    assert shared == {"current_key", "installation", "migration", "workspace"}


def test_a_lost_block_fails_a_backup_unless_it_is_to_be_skipped(origin, tmp_path):
    block = next(path for path in (origin.home / "store").glob("*/*/*/*") if path.read_bytes() == LARGE)
    block.write_bytes(LARGE[::-1])
    try:
        with pytest.raises(CairnError, match=r"is damaged .* add --skip-damaged") as refusal:
            origin.call("backup", "create", tmp_path / "b.tar")
        assert (refusal.value.errno, list(tmp_path.iterdir())) == (errno.EIO, [])
        assert origin.json("backup", "create", tmp_path / "b.tar", "--skip-damaged")["skipped"] == 1
    finally:
        block.write_bytes(LARGE)
