"""All that the first release stored is whole after an upgrade and after a restore, and work goes on."""

import errno
import json
import os
import re
import subprocess

from backends.postgres.admin.owner import administer
from backends.postgres.api.shares import digest_of
from backends.postgres.driver.connection import connect
from backends.postgres.schema import migrate
from backends.system.keyring import key_id_of
from tests.actors import error_of
from tests.observing import fails_with
from tests.site import WORKER_SECONDS, soon
from tests.upgrade.conftest import lay_out_home

TOKEN = "cairn_00000000_example"
# Parts of the search index, which is made from the files.
MAY_BE_EMPTY = {"unindexed", "vector_set"}


def limited_to(known, answer):
    """An answer without the fields that were added since the release."""
    if isinstance(known, dict) and isinstance(answer, dict):
        return {key: limited_to(known[key], answer[key]) for key in known if key in answer}
    if isinstance(known, list) and isinstance(answer, list):
        return [*map(limited_to, known, answer), *answer[len(known) :]]
    return answer


def is_on_host(path):
    """A backup leaves these out."""
    return path.endswith(".rejected") or "node_modules" in path


def test_the_fixture_has_rows_in_every_table_of_its_schema(upgraded):
    tables = set(re.findall(r"^create table (\w+)", migrate.migrations()[0].text, re.MULTILINE))
    assert {name for name in tables if not upgraded.had_rows[name]} <= MAY_BE_EMPTY < tables


def test_an_upgrade_leaves_none_of_the_releases_own_types_and_functions(upgraded):
    defined = "".join(file.read_text() for file in migrate.SQL_FOLDER.rglob("*.sql"))
    with connect(upgraded.embedded.url) as connection:
        present = connection.execute(
            """select proname from pg_proc where pronamespace = 'cairnfs'::regnamespace
               union
               select relname from pg_class where relnamespace = 'cairnfs'::regnamespace and relkind = 'c'"""
        )
        ours = {name for (name,) in present if not name.startswith("procrastinate_")}
    assert ours == set(re.findall(r"^create (?:function|type) (\w+)[ (]", defined, re.MULTILINE))


def test_commands_answer_as_the_release_did(opened, surveyed):
    assert opened.json("migrate")["version"] == len(migrate.migrations())
    assert opened.json("fsck") == []
    for command, known in surveyed["commands"].items():
        assert limited_to(known, opened.survey["commands"][command]) == known, command


def test_an_upgraded_homes_mounts_show_what_the_release_did(upgraded, surveyed):
    for name, known in surveyed["trees"].items():
        assert upgraded.survey["trees"][name] == known, name
    assert "name: Twin" in (upgraded.folder / "clerk/crm/people/twin.md.1.rejected").read_text()
    assert "is in /crm/people/twin.md.1.rejected." in (upgraded.folder / "clerk/.vfs/errors").read_text()
    assert (upgraded.folder / "clerk/drafts/node_modules/index.js").read_text() == "local\n"
    assert error_of((upgraded.folder / "owner/notes/summary.md").write_text, "locked by bo") == "EBUSY"


def test_a_restored_backups_mounts_show_what_the_release_did(restored, surveyed):
    for name, known in surveyed["trees"].items():
        stored = {path: found for path, found in known.items() if not is_on_host(path)}
        assert restored.survey["trees"][name] == stored, name


def test_every_overwritten_version_is_still_in_a_conflict(opened):
    folder = opened.folder / "owner/.vfs/conflicts"
    sides = {path.read_text() for path in folder.rglob("*") if path.is_file()}
    assert sides >= {"other by bo\n", "other by ada\n", "status 3 by ada\n"}
    assert sides >= {f"status {number} by bo\n" for number in (1, 2, 3)}
    assert {found["path"] for found in opened.json("conflicts")} == {"/races/status.md", "/races/other.md"}

    settled = {found["path"]: found for found in opened.json("conflicts", "--all")}
    for name, outcome, side, text in [
        ("resolved", "conflict", "ours", "resolved by ada\n"),
        ("overwritten", "overwritten", "theirs", "overwritten by bo\n"),
        ("merged", "merged", "ours", "a\nb\nc\nd\nE\n"),
    ]:
        found = settled[f"/races/{name}.md"]
        assert (found["outcome"], (folder / str(found["id"]) / side).read_text()) == (outcome, text)

    for name, theirs in [("status", "status 3 by bo\n"), ("other", "other by bo\n")]:
        newest = next(found for found in opened.json("conflicts") if name in found["path"])
        opened.call("conflicts", "resolve", newest["id"], "theirs")
        assert (opened.folder / f"owner/races/{name}.md").read_text() == theirs


def test_tokens_rules_and_quotas_still_bind(opened):
    assert [save["agent"] for save in opened.json("log", "/drafts/own.md", MOUNTCTL_TOKEN=TOKEN)] == ["clerk"]
    with fails_with(errno.EACCES, "owner"):
        opened.call("agent", "add", "other", MOUNTCTL_TOKEN=TOKEN)
    clerk = opened.folder / "clerk"
    (clerk / "crm/people/bo.md").write_text("---\nname: Bo\n---\n")
    assert error_of((clerk / "crm/people/copy.md").write_text, "---\nemail: ada@acme.example\n---\n")
    assert "ada.md" in (clerk / ".vfs/errors").read_text()
    assert os.statvfs(clerk).f_files == 100


def test_secrets_are_encrypted_and_no_plain_copy_stays(opened):
    with administer(opened.embedded.url) as admin:
        stored = {one.title: one.value for one in admin.stored_secrets()}
    assert all(map(key_id_of, stored.values()))
    assert opened.keyring.decrypt(stored["the workflow secret WORD"], "") == "example"
    with connect(opened.embedded.url) as connection:
        digests = connection.execute("select digest from cairnfs.share where not is_public").fetchall()
    assert digests == [(digest_of(opened.keyring.decrypt(stored["a link"], "")),)]


def test_passwords_and_model_keys_are_encrypted_by_migrate(released, new_site):
    """The fixture has none, so they are stored here as the release did."""
    lay_out_home(new_site, released)
    secret = json.dumps({"url": "postgresql://app:PLAIN-password@db/shop"})
    model = {"name": "large", "api": "openai", "key": "PLAIN-key"}
    with connect(new_site.embedded.url) as connection:
        connection.execute("set search_path = cairnfs")
        connection.execute("update source set secret = %s where secret is not null", [secret])
        connection.execute(
            "update search_index set settings = %s", [json.dumps({"model": model, "chat": model})]
        )
        connection.execute(
            "insert into vector_set (workspace, model, dimensions) values (1, %s, 3)", [json.dumps(model)]
        )
        connection.execute(
            "insert into secret values (1, 'A', 'PLAIN-word'), (1, 'B', 'PLAIN-word'); analyze"
        )
        assert connection.execute("select from pg_stats s where s::text like '%PLAIN-%'").rowcount
        assert "secrets.key" in new_site.run("migrate").stderr
        assert not connection.execute("select from pg_stats s where s::text like '%PLAIN-%'").rowcount
        same = "select model ->> 'key' from search_index, vector_set where settings -> 'model' = model"
        assert new_site.keyring.decrypt(connection.execute(same).fetchone()[0], "") == "PLAIN-key"
        (stored,) = connection.execute("select secret from source where secret is not null").fetchone()
        assert new_site.keyring.decrypt(stored, "") == secret
    assert b"PLAIN-" not in subprocess.check_output(
        [new_site.embedded.program("pg_dump"), new_site.embedded.url]
    )


def test_a_read_of_a_row_is_kept_for_later_runs(opened):
    assert (opened.folder / "owner/db/customer/1.json").read_text()
    with connect(opened.embedded.url) as connection:
        kept = "select from cairnfs.source_base where path = '/db/customer/1.json'"
        soon(lambda: connection.execute(kept).rowcount)


def test_what_waited_can_be_finished(opened):
    root = opened.folder / "owner"
    assert "Ada King" in (root / "customers.csv").read_text()
    assert "Bo Lee" in (opened.folder / "learner/db/customer/2.json").read_text()
    opened.call("request", "approve", "4", "5")
    opened.call("branch", "merge", "draft")
    assert "Bo Lee" in (root / "db/customer/2.json").read_text()
    assert (root / "notes/waiting.md").read_text() == "A new idea.\n"
    assert (root / "sent.md").read_text() == "sent\n"
    assert (root / "notes/plan.md").read_text().split()[2:] == ["ONE", "two", "three", "FOUR", "five"]

    opened.call("undo", "/log.txt", "--agent", "clerk", "--since", "1")
    assert (root / "log.txt").read_text() == "first\nsecond\n"
    opened.call("gc")
    assert opened.json("fsck") == []


def test_workflows_go_on_where_they_were(opened):
    root = opened.folder / "flows"
    assert opened.json("--workspace", "flows", "workflow", "show", 3)["steps"][0]["state"] == "asleep"
    opened.call("--workspace", "flows", "request", "show", 1)
    opened.call("--workspace", "flows", "request", "approve", 1)
    assert soon((root / "out/approved").read_text, WORKER_SECONDS).strip() == "approved"
    assert soon((root / "out/late").read_text, WORKER_SECONDS) == "2\n"
    soon(lambda: "2" in (root / "out/heard").read_text().split(), WORKER_SECONDS)
    (root / "a.upper").write_text("quiet\n")
    assert (root / "a.upper").read_text() == "QUIET\n"
    opened.call("index", "--wait")
    assert opened.json("search", "invoices")[0]["path"] == "/billing/terms.md"
