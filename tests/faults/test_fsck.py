"""fsck finds each kind of damage. Each test puts back what it damaged."""

import json
import os
from contextlib import closing

import psycopg
import pytest
from click.testing import CliRunner

from tests.actors import error_of, errors
from tests.site import Site, shell
from vfs.cli.main import mountctl

FILE = "(select inode from entry where name = 'small')"
FOLDER = "(select inode from entry where name = 'folder')"
LEASE = "(select min(id) from lease)"
LOCK = f"insert into lock values (1, default, {FILE}, 'flock', {LEASE}, {{}}, 1, true, 0, 9, false, now(), 0)"
REBUILD = "which mountctl index rebuild mends"
AGAIN = "again mends"
DAMAGE = {
    "the commits do not run from 1 to the head": "update workspace set head = head + 1",
    "a commit has no agent, lease or save": "update commit set agent = 99 where number = 2",
    "a change has no commit or no inode": "update change set commit = 999 where commit = 1",
    "a version was made by no change": "delete from change where commit = 2",
    "the versions of an inode overlap, leave a gap or lie in the future": (
        f"update version set died = died + 1 where inode = {FILE}"
    ),
    "the root is missing": "delete from version where inode = 1",
    "a link count differs from the number of names": f"update version set nlink = 2 where inode = {FILE}",
    "an entry is not in a live folder": f"update entry set parent = {FILE} where name = 'large'",
    "an inode cannot be reached from the root": f"update entry set parent = inode where inode = {FOLDER}",
    "a document has two live inodes": f"update version set document = {FOLDER} where inode = {FILE}",
    "extents overlap": "update extent set start = 1 where data = 'more'",
    "an extent reaches past the end of its file": f"update version set size = 1 where inode = {FILE}",
    "an extent belongs to no version, or its bytes are missing": "update extent set data = null",
    f"a file is neither indexed nor about to be, {REBUILD}": "update search_index set followed = 99",
    f"the index miscounts its passages, {REBUILD}": "update search_index set passages = 1",
    f"the rules in force are not those of the rule files, which saving the file {AGAIN}": (
        "insert into rule_file values (1, 1, 'POLICY.md', '', '', null)"
    ),
    f"a base's table differs from its records, which saving the record {AGAIN}": (
        "insert into record values (1, 1, 'a.md', 2, 2, 2, '{}', '[]', '{}')"
    ),
    "two held locks exclude each other": f"{LOCK.format(1)}; {LOCK.format(2)}",
    "a conflict record has lost a side": (
        f"insert into conflict values (1, 2, 2, 'conflict', '', {FILE}, {FILE}, 999, null, null, 0, 2, 2, "
        "'{1}')"
    ),
}


@pytest.fixture(scope="module")
def sound(tmp_path_factory):
    with closing(Site(tmp_path_factory.mktemp("fsck"))) as site:
        site.call("init")
        root = site.mount("owner")
        shell(
            'cd "$R"; mkdir folder; printf text > folder/small; printf more >> folder/small; cp "$L" large',
            R=root,
            L=large(site),
        )
        site.call("unmount", root)
        yield site


def large(site):
    (site.folder / "large").write_bytes(bytes(range(256)) * 1000)
    return site.folder / "large"


@pytest.fixture
def block(sound):
    [path] = sound.home.glob("store/*/1/*/*")
    data = path.read_bytes()
    yield path
    path.write_bytes(data)


def problems(site, *options):
    result = CliRunner().invoke(mountctl, ["--json", "fsck", *options], env=site.environment)
    found = [item["problem"] for item in json.loads(result.stdout)]
    assert result.exit_code == bool(found)
    return found


def test_a_sound_workspace_has_no_problems(sound):
    assert sound.call("fsck") == "No problems in 1 workspace.\n"


def test_it_takes_linear_time_while_the_planner_thinks_the_tables_tiny(sound):
    """As it does just after an import. A loop over a whole table for each row would take hours."""

    def repeated_scans(node, *, is_inner=False):
        if is_inner and node["Node Type"] == "CTE Scan":
            yield node["CTE Name"]
        for child in node.get("Plans", []):
            repeats = (
                node["Node Type"] in ("Nested Loop", "Merge Join") and child["Parent Relationship"] == "Inner"
            )
            is_per_workspace = node.get("Plans")[0].get("Relation Name") == "workspace"
            yield from repeated_scans(child, is_inner=(is_inner or repeats) and not is_per_workspace)

    plans = []
    with psycopg.connect(sound.embedded.url) as connection:
        connection.add_notice_handler(
            lambda notice: plans.append(notice.message_primary.partition("plan:")[2])
        )
        connection.execute("load 'auto_explain'")
        for setting in ("min_duration = 0", "nested_statements = on", "format = json", "level = notice"):
            connection.execute(f"set auto_explain.log_{setting}")
        connection.execute("select cairnfs.admin_check_rows('main')")
    assert list(repeated_scans(json.loads(max(plans, key=len))["Plan"])) == []


@pytest.mark.parametrize("problem", DAMAGE)
def test_damaged_rows_are_found(sound, problem):
    tables = ("commit", "change", "entry", "version", "extent", "lock", "conflict", "search_index")
    tables += ("rule_file", "record")
    with psycopg.connect(sound.embedded.url, autocommit=True, options="-c search_path=cairnfs") as database:
        [(head,)] = database.execute("select head from workspace")
        for table in tables:
            database.execute(f"create temporary table sound_{table} as table {table}")
        database.execute(DAMAGE[problem])
        try:
            assert problem in [found.partition(" (")[0] for found in problems(sound)]
        finally:
            database.execute("update workspace set head = %s", [head])
            for table in tables:
                database.execute(f"delete from {table}")
                database.execute(f"insert into {table} overriding system value table sound_{table}")


def test_a_missing_block_is_found_with_its_file(sound, block):
    block.unlink()
    key = block.relative_to(sound.home / "store")
    assert problems(sound, "--quick") == [f"the block {key} is missing; it was written to /large"]
    done = sound.run("fsck", check=False)
    assert (done.returncode, "Found 1 problem." in done.stderr) == (1, True)


def test_a_block_of_the_wrong_size_is_found(sound, block):
    os.truncate(block, 10)
    key = block.relative_to(sound.home / "store")
    assert problems(sound, "--quick") == [f"the block {key} is the wrong size; it was written to /large"]


def test_a_damaged_block_is_found_and_never_served(sound, block):
    block.write_bytes(block.read_bytes()[::-1])
    key = block.relative_to(sound.home / "store")
    assert problems(sound) == [f"the block {key} is damaged; it was written to /large"]
    root = sound.mount("owner", "--cache", 0)
    assert error_of((root / "large").read_bytes) == "EIO"
    assert f"The block {key} is damaged" in errors(root)
    sound.call("unmount", root)


def test_an_object_that_no_row_names_is_found(sound, block):
    stray = block.with_name("0" * 32)
    stray.write_text("x")
    found = problems(sound)
    stray.unlink()
    assert found == [f"the object {stray.relative_to(sound.home / 'store')} has no row"]
