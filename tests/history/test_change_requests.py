"""Proposals, and the people who decide on them."""

import errno
import os
import shutil

import pytest

from backends import CairnError
from tests.observing import (
    append,
    ctl,
    fails_with,
    fill,
    give_view,
    listing,
    replace_in,
    saves,
    snapshot,
    texts,
)
from tests.site import shell

LINES = "".join(f"line {n}\n" for n in range(1, 7))


@pytest.fixture(scope="module")
def alice(site):
    site.call("agent", "add", "alice", "--person")


@pytest.fixture
def inbox(site, here, guest_root, planner):
    """The guest may propose in /memory and write in /work. Calling this lists its requests here."""
    fill(planner, "memory/", "work/")
    give_view(site, here, "read:/", "propose:/memory", "write:/work")
    yield lambda *options: site.json("request", "list", here, *options)
    if waiting := [request["id"] for request in site.json("request", "list", "--agent", "guest")]:
        site.call("--as", "guest", "request", "withdraw", *waiting)
    ctl(guest_root, "message")


def paths(request, here):
    return [path.removeprefix(f"{here}/memory/") for path in request["paths"]]


def test_proposals_read_back_for_their_agent_alone_on_top_of_the_live_tree(
    site, here, inbox, planner, guest, guest_root
):
    fill(planner, "memory/edited", "memory/removed", "memory/moved", "memory/live", "memory/folder/a")
    before = snapshot(planner / "memory")
    ctl(guest_root, "message Tidy up")
    shell(
        "cd $D; sed -i s/edited/new/ edited; rm removed; mv moved renamed; "
        "mkdir new; echo 1 >> new/log; mv folder place",
        D=guest / "memory",
    )
    fill(guest, "work/direct")
    assert snapshot(planner / "memory") == before
    assert (planner / "work/direct").exists()
    (planner / "memory/live").write_text("changed")
    fill(planner, "memory/later")
    expected = {
        "edited": "memory/new",
        "later": "memory/later",
        "live": "changed",
        "new/log": "1\n",
        "place/a": "memory/folder/a",
        "renamed": "memory/moved",
    }
    assert texts(guest / "memory") == expected
    [request] = inbox()
    assert (request["agent"], request["state"], request["message"]) == ("guest", "open", "Tidy up")
    assert f"{here}/memory/edited: open" in (guest_root / ".vfs/status").read_text()
    assert saves(site, here, "memory", "--agent", "guest") == []
    site.call("request", "approve", request["id"])
    assert texts(planner / "memory") == texts(guest / "memory") == expected
    assert "proposed" not in (guest_root / ".vfs/status").read_text()
    landed = site.json("log", here)[0]
    assert [landed[key] for key in ("agent", "landed_by", "request", "message")] == [
        "guest",
        "owner",
        request["id"],
        "Tidy up",
    ]
    site.call("undo", "--commit", landed["commit"])
    assert listing(planner / "memory") == sorted([*before, "later"])
    assert inbox("--all")[0]["state"] == "merged"
    assert "+memory/new" in site.call("request", "show", request["id"])


def test_submitting_starts_a_new_request_and_a_decision_reaches_the_agent(
    site, here, inbox, planner, guest, guest_root
):
    fill(guest, "memory/folder/a")
    ctl(guest_root, "submit It's the first")
    fill(guest, "memory/folder/b")
    first, second = inbox()
    assert [(r["message"], paths(r, here)) for r in (first, second)] == [
        ("It's the first", ["folder", "folder/a"]),
        (None, ["folder", "folder/b"]),
    ]
    site.call("request", "reject", first["id"], "-m", "Not true")
    assert listing(guest / "memory") == ["folder/", "folder/b"]
    decided = (guest_root / ".vfs/requests" / str(first["id"])).read_text()
    assert "owner: rejected" in decided
    assert "Not true" in decided
    assert str(first["id"]) in os.listdir(guest_root / ".vfs/requests")
    site.call("request", "approve", second["id"])
    assert listing(planner / "memory") == ["folder/", "folder/b"]


def test_an_approval_covers_exactly_what_was_shown(site, inbox, planner, guest):
    (planner / "memory/a.json").write_text('{"limit": 5}')
    (guest / "memory/a.json").write_text('{"limit": 6}')
    number = inbox()[0]["id"]
    shown = site.call("request", "show", number)
    assert "~ limit: 5 -> 6" in shown
    (guest / "memory/a.json").write_text('{"limit": 600}')
    for reference in (shown.split()[1].rstrip(":"), number):
        with fails_with(errno.ESTALE, "is now at revision"):
            site.call("request", "approve", reference)
    assert (planner / "memory/a.json").read_text() == '{"limit": 5}'
    site.call("request", "approve", f"{number}@{site.json('request', 'show', number)['revision']}")
    assert (planner / "memory/a.json").read_text() == '{"limit": 600}'


def test_only_another_person_who_may_write_there_decides(
    site, here, inbox, alice, planner, guest, executor_root
):
    fill(guest, "memory/a", "memory/b")
    number = inbox()[0]["id"]
    site.call("agent", "set", "guest", "--person")
    try:
        with fails_with(errno.EACCES, "own work"):
            site.call("--as", "guest", "request", "approve", number)
    finally:
        site.call("agent", "set", "guest", "--no-person")
    with fails_with(errno.ENOENT):
        site.call("--as", "executor", "request", "approve", number)
    assert not (executor_root / ".vfs/requests" / str(number)).exists()
    for other in ("read", "propose", "hide"):
        site.call("agent", "set", "alice", f"write:{here}", f"{other}:{here}/memory/b")
        for decision in ("approve", "reject"):
            with fails_with(errno.EACCES, "cannot decide on all"):
                site.call("--as", "alice", "request", decision, number)
    assert "memory/b" not in site.call("--as", "alice", "request", "show", number)
    assert listing(planner / "memory") == []
    site.call("--as", "alice", "request", "approve", number, "--path", f"{here}/memory/a")
    assert listing(planner / "memory") == ["a"]
    assert [(r["state"], paths(r, here)) for r in inbox()] == [("open", ["b"])]
    site.call("request", "reject", number)
    assert listing(guest / "memory") == ["a"]
    assert inbox("--all")[0]["state"] == "merged"


def test_a_request_merges_with_later_edits_or_is_in_conflict(site, here, inbox, planner, guest, guest_root):
    for name in ("fine", "contested"):
        (planner / "memory" / name).write_text(LINES)
        replace_in(guest / "memory" / name, "line 1", "proposed")
        ctl(guest_root, "submit")
    replace_in(planner / "memory/fine", "line 6", "live")
    (planner / "memory/fine").rename(planner / "memory/moved")
    replace_in(planner / "memory/contested", "line 1", "live")
    replace_in(guest / "memory/contested", "line 2", "still mine")
    fine, contested = inbox()
    assert (fine["state"], contested["state"]) == ("open", "in conflict")
    assert (inbox("--mergeable"), inbox("--conflicting")) == ([fine], [contested])
    assert (inbox("--older-than", "1h"), inbox("--agent", "planner")) == ([], [])
    assert inbox("--newer-than", "1h", "--state", "in-conflict") == [contested]
    with fails_with(errno.ESTALE, f"{here}/memory/contested"):
        site.call("request", "approve", contested["id"], fine["id"])
    assert texts(planner / "memory") == {
        "contested": LINES.replace("line 1", "live"),
        "moved": LINES.replace("line 1", "proposed").replace("line 6", "live"),
    }
    ctl(guest_root, f"withdraw {contested['id']}")
    assert texts(guest / "memory") == texts(planner / "memory")
    assert [request["state"] for request in inbox("--all")] == ["merged", "withdrawn"]


def test_a_request_that_is_sent_back_reopens_with_the_next_write(site, inbox, guest, guest_root):
    fill(guest, "memory/a")
    ctl(guest_root, "submit")
    number = inbox()[0]["id"]
    site.call("request", "comment", number, "Give a source", "--request-changes")
    assert "memory/a: changes requested" in (guest_root / ".vfs/status").read_text()
    assert "Give a source" in (guest_root / ".vfs/requests" / str(number)).read_text()
    ctl(guest_root, f"comment {number} Added")
    append(guest / "memory/a", " (source)")
    assert [(request["id"], request["state"]) for request in inbox()] == [(number, "open")]
    assert site.json("request", "show", number)["comments"][-1]["text"] == "Added"


def test_only_who_could_decide_on_a_part_sends_a_request_back(site, here, alice, inbox, guest):
    fill(guest, "memory/a", "memory/b")
    send_back = ["--as", "alice", "request", "comment", inbox()[0]["id"], "Again", "--request-changes"]
    site.call("agent", "set", "alice", f"read:{here}")
    with pytest.raises(CairnError, match="cannot send it back"):
        site.call(*send_back)
    assert inbox()[0]["state"] == "open"
    site.call("agent", "set", "alice", f"read:{here}", f"write:{here}/memory/a")
    site.call(*send_back)
    assert inbox()[0]["state"] == "changes requested"


def test_a_removed_agents_request_can_only_be_rejected(site, here, planner, tmp_path):
    site.call("agent", "add", "leaver", f"propose:{here}")
    fill(tmp_path, "left")
    site.call("--as", "leaver", "import", tmp_path, here)
    [request] = site.json("request", "list", "--agent", "leaver")
    site.call("agent", "remove", "leaver")
    approve = ["request", "approve", f"{request['id']}@{request['revision']}"]
    with pytest.raises(CairnError, match="leaver, whom the owner has removed"):
        site.call(*approve)
    site.call("request", "reject", request["id"], "-m", "Gone")
    with pytest.raises(CairnError, match="already been rejected by owner"):
        site.call(*approve)
    assert listing(planner) == []
    site.call("request", "restore", request["id"])


def test_no_way_of_writing_gets_around_review(site, here, inbox, planner, guest):
    fill(planner, "memory/a", "memory/b", "memory/c", "work/folder/x")
    before = snapshot(planner / "memory")
    script = """cd $D; echo 1 > work/t; mv work/t memory/a; ln memory/b work/link; echo 2 >> work/link
        mv memory/c work/c; ln -s x memory/symlink; mv work/folder memory/
        chmod 700 memory; touch memory/a"""
    shell(f"set -e; {script}", D=guest)
    (site.folder / "import-me").mkdir(exist_ok=True)
    fill(site.folder / "import-me", "imported")
    site.call("--as", "guest", "import", site.folder / "import-me", f"{here}/memory")
    assert snapshot(planner / "memory") == before
    assert listing(planner / "work") == []
    assert (guest / "memory/a").read_text() == "1\n"
    site.call("request", "approve", *(request["id"] for request in inbox()))
    assert snapshot(planner, times=False) == snapshot(guest, times=False)
    assert listing(planner / "memory") == ["a", "b", "folder/", "folder/x", "imported", "symlink"]


def test_an_editor_can_save_a_file_that_alone_may_be_proposed(site, here, inbox, planner, guest):
    fill(planner, "policy.md")
    give_view(site, here, "read:/", "propose:/policy.md")
    shell("sed -i s/policy/rules/ $F", F=guest / "policy.md")
    assert ((guest / "policy.md").read_text(), (planner / "policy.md").read_text()) == (
        "rules.md",
        "policy.md",
    )
    assert inbox()[0]["paths"] == [f"{here}/policy.md"]


def test_a_file_stays_open_through_its_approval(site, inbox, planner, guest):
    with (guest / "memory/log").open("ab", buffering=0) as log:
        log.write(b"one\n")
        os.fsync(log.fileno())
        site.call("request", "approve", inbox()[0]["id"])
        log.write(b"two\n")
    assert [(folder / "memory/log").read_text() for folder in (planner, guest)] == ["one\n", "one\ntwo\n"]


def test_a_proposal_outlasts_its_folder(site, inbox, planner, guest):
    fill(planner, "memory/folder/a")
    fill(guest, "memory/folder/b")
    shutil.rmtree(planner / "memory/folder")
    site.call("request", "approve", inbox()[0]["id"])
    assert listing(planner / "memory") == ["folder/", "folder/b"]


def test_a_branch_is_reviewed_as_it_was_submitted(site, here, inbox, planner, guest_root):
    branch = guest_root / ".vfs/branches" / here[1:]
    branch.mkdir()
    fill(branch / here[1:], "memory/a", "work/b")
    ctl(guest_root, f"submit {here[1:]} Both at once")
    (branch / here[1:] / "memory/a").write_text("unreviewed")
    ctl(guest_root, f"drop {here[1:]}")
    [request] = inbox()
    assert (request["message"], request["branch"]) == ("Both at once", here[1:])
    site.call("request", "approve", request["id"])
    assert texts(planner) == {"memory/a": "memory/a", "work/b": "work/b"}


def test_a_transaction_that_needs_review_waits_whole(site, here, inbox, planner):
    site.run("--as", "guest", "txn", "--", "touch", f".{here}/memory/a", f".{here}/work/b")
    assert texts(planner) == {}
    site.call("request", "approve", inbox()[0]["id"])
    assert texts(planner) == {"memory/a": "", "work/b": ""}


def test_a_reviewer_is_shown_what_a_terminal_would_obey(site, inbox, guest):
    (guest / "memory/a").write_text("harmful\r\x1b[2Kharmless\n")
    assert r"+harmful\r\x1b[2Kharmless" in site.call("request", "show", inbox()[0]["id"])


def test_an_approval_says_where_it_lands_and_is_held_to_the_proposers_view(site, here, inbox, planner, guest):
    fill(planner, "memory/a", "closed/")
    append(guest / "memory/a", " proposed")
    number = inbox()[0]["id"]
    (planner / "memory/a").rename(planner / "closed/a")
    assert f"lands at {here}/closed/a" in site.call("request", "show", number)
    with fails_with(errno.EACCES, "guest may not write"):
        site.call("request", "approve", number)
    assert texts(planner) == {"closed/a": "memory/a"}


def test_a_submitted_branch_cannot_move_hidden_files_into_sight(site, here, inbox, planner, guest_root):
    fill(planner, "work/x/seen")
    branch = guest_root / ".vfs/branches" / here[1:]
    branch.mkdir()
    (branch / here[1:] / "work/x").rename(branch / here[1:] / "work/y")
    give_view(site, here, "write:/work", "hide:/work/x/private")
    fill(planner, "work/x/private")
    ctl(guest_root, f"submit {here[1:]}")
    branch.rmdir()
    with fails_with(errno.EACCES, "would have other rights"):
        site.call("request", "approve", inbox()[0]["id"])


def test_another_run_revises_a_request_and_leaves_its_message(site, here, inbox, guest, guest_root):
    ctl(guest_root, "message Why")
    fill(guest, "memory/a", "memory/b")
    other = site.mount("guest", name="guest-again")
    append(other / here[1:] / "memory/a", " more")
    ctl(other, "submit")
    site.call("unmount", other)
    [request] = inbox()
    assert (request["message"], request["submitted"]) == ("Why", True)
    site.call("request", "reject", request["id"], "--path", f"{here}/memory/b")
    site.call("request", "approve", request["id"])
    status = (guest_root / ".vfs/status").read_text()
    assert f"{here}/memory/a: merged" in status
    assert f"{here}/memory/b: rejected" in status
