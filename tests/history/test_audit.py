"""The audit trail, and handing a workspace over."""

import errno
import json
import time

from tests.observing import fails_with, fill, give_view, head


def trail(site, *options):
    return [
        (entry["agent"], entry["action"], entry["path"]) for entry in reversed(site.json("audit", *options))
    ]


def test_it_answers_who_read_wrote_and_was_refused_what(site, here, planner, guest, guest_root):
    give_view(site, here, "read:/")
    fill(planner, "a")
    (guest / "a").read_text()
    with fails_with(errno.EACCES):
        (guest / "a").write_text("")
    # A mount reports how long ago it was, so that time is late by the report's own trip.
    time.sleep(0.2)
    (planner / "a").unlink()
    path = f"{here}/a"
    assert trail(site, path) == [
        ("planner", "write", path),
        ("guest", "read", path),
        ("guest", "refused", path),
        ("planner", "write", path),
    ]
    assert trail(site, here, "--agent", "guest", "--action", "refused") == [("guest", "refused", path)]
    lines = site.call("audit", path, "--jsonl").splitlines()
    assert [json.loads(line) for line in lines] == site.json("audit", path)
    assert trail(site, path, "--since", head(guest_root)) == trail(site, path, "--until", "1h") == []


def test_reading_the_past_and_writing_drafts_are_on_record_too(site, here, planner, executor_root):
    fill(planner, "a")
    (executor_root / ".vfs/at/now" / here[1:] / "a").read_text()
    branch = executor_root / ".vfs/branches" / here[1:]
    branch.mkdir()
    (branch / here[1:] / "a").write_text("draft")
    branch.rmdir()
    write, read = site.json("audit", f"{here}/a", "--agent", "executor")
    assert f"in branch {here[1:]}" in write["detail"]
    assert read["detail"].startswith("at commit")


def test_changes_to_views_and_tokens_are_on_record_without_the_secret(site, here, guest_root):
    site.call("agent", "set", "guest", f"read:{here}")
    token = site.call("agent", "token", "guest").strip()
    site.call("agent", "token", "guest", "--revoke", token)
    entries = site.json("audit", "--action", "view", "--action", "token", "-n", 3)
    token_id = token.split("_")[1]
    assert [(entry["agent"], entry["detail"]) for entry in entries] == [
        ("owner", f"revoked {token_id} of guest"),
        ("owner", f"made {token_id} for guest"),
        ("owner", f"guest: read:{here}"),
    ]


def test_only_the_owner_reads_it_and_trying_is_on_record(site, planner_root):
    with fails_with(errno.EACCES, "Only the workspace's owner"):
        site.call("--as", "planner", "audit")
    assert trail(site, "--action", "refused", "-n", 1) == [("planner", "refused", None)]


def test_an_agent_hands_its_workspace_to_a_person_and_keeps_only_what_it_is_left(site):
    site.call("workspace", "add", "built", "--owner", "builder")
    inside = ("--workspace", "built")
    as_builder = {"MOUNTCTL_TOKEN": site.call(*inside, "agent", "token", "builder").strip()}
    site.call("agent", "add", "client", **as_builder)
    mount = site.mount("builder", **as_builder)
    fill(mount, "public/a", "private/b")
    with fails_with(errno.EINVAL, "goes to a person"):
        site.call("workspace", "transfer", "built", "client", **as_builder)
    site.call("agent", "set", "client", "--person", **as_builder)
    kept = {"MOUNTCTL_TOKEN": site.call("agent", "token", "client", **as_builder).strip()}
    site.call("workspace", "transfer", "built", "client", **as_builder)
    assert [w["owner"] for w in site.json("workspace", "list") if w["name"] == "built"] == ["client"]
    assert [path.name for path in mount.iterdir()] == ["WORKSPACE.md"]
    for arguments, login in (
        (("agent", "set", "builder", "write:/"), as_builder),
        (("--as", "client", "log"), as_builder),
        (("log",), kept),
    ):
        with fails_with(errno.EACCES):
            site.call(*arguments, **login)
    site.call(*inside, "--as", "client", "agent", "set", "builder", "read:/public")
    assert (mount / "public/a").read_text() == "public/a"
    assert not (mount / "private").exists()
    assert trail(site, *inside, "--action", "transfer") == [("builder", "transfer", None)]
    site.call("unmount", mount)
    site.call("workspace", "remove", "built", "--yes")
