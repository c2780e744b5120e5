"""What an anchored hide rule names stays hidden when it is moved."""

import errno
import os

import pytest

from tests.observing import fails_with, fill, give_view, head, listing
from tests.site import shell


def files(folder):
    return [name for name in listing(folder) if not name.endswith("/")]


@pytest.fixture
def added(site, here):
    """Calling it lists the globs that moves have added to the guest's view."""
    return lambda: [
        one["rule"].removeprefix(f"hide:{here}") for one in site.json("agent", "show", "guest")["moved"]
    ]


@pytest.mark.parametrize(
    ("view", "moves", "shown", "globs"),
    [
        ("hide:/p/s", "mv p q; mv q r", "r/open", ["/q/s", "/r/s"]),
        ("hide:/p/s", "mv p/s p/s.bak", "p/open", ["/p/s.bak"]),
        ("hide:/p/s//", "mv p/s t", "p/open", ["/t/"]),
        ("hide:/p/s/a.key", "mv p/s/a.key b; cp b b~", "p/open", ["/b"]),
        ("hide:/p/s/*.key", "mv p/s/a.key b", "p/open", ["/b"]),
        ("hide:/p/s/**", "mv p q", "q/open", ["/q/s/**"]),
        ("hide:/*/s", "mv p q; mkdir d; mv q d", "d/q/open", ["/d/q/s"]),
        ("hide:/p/**/*.key", "mv p/s p/t; mv p/t u; mv u v", "p/open", ["/u/**/*.key", "/v/**/*.key"]),
        ("hide:/p/s write:/q", "mv p q", "q/open", ["/q/s"]),
        ("hide:/*/s write:/q/**/*.key", "mv p q", "q/open", ["/q/s"]),
        ("hide:/p/s", "mv p 'é [*]{a,b}'", "é [*]{a,b}/open", [r"/é \[\*]\{a,b}/s"]),
        ("hide:/p/s", "mv p/s 't '", "p/open", ["/t[ ]"]),
        ("hide:/p/s read:/p/s/a.key", "mv p q; mv q p", "p/open p/s/a.key", ["/q/s"]),
        ("hide:/p/s read:/p", "mv p q", "q/open q/s/a.key", []),
        ("hide:/p/s", "mv p/s/a.key b", "b p/open", []),
        ("hide:/p/s/*", "mv p/s/a.key b", "b p/open", []),
        ("hide:**/*.key", "mv p q", "q/open", []),
        (
            "hide:/p/s/a.key",
            "cd p/s; mv a.key a.key~; echo > a.key; sed -i.bak s/a/b/ a.key; mv a.key a.key___jb_old___",
            "p/open",
            [],
        ),
    ],
)
def test_a_move_adds_the_rule_for_the_new_path(site, here, planner, guest, added, view, moves, shown, globs):
    fill(planner, "p/open", "p/s/a.key")
    give_view(site, here, "read:/", *view.split())
    shell(f"cd $D; {moves}", D=planner)
    assert (" ".join(files(guest)), added()) == (shown, globs)
    # What Postgres built means the same as its text does when the owner gives it.
    site.call("agent", "set", "guest", *site.json("agent", "show", "guest")["given"])
    assert (" ".join(files(guest)), added()) == (shown, [])


def test_the_owner_is_told_and_can_show_it_again(site, here, planner, planner_root, guest):
    fill(planner, "p/s/a")
    give_view(site, here, "read:/", "hide:/p/s")
    (planner / "p").rename(planner / "q")
    reason = f"commit {head(planner_root)} moved what hide:{here}/p/s names"
    assert f"hide:{here}/q/s  (added when {reason})" in site.call("agent", "show", "guest")
    assert f"guest: added hide:{here}/q/s, since {reason}" in site.call("audit", f"{here}/q")
    fill(planner, "p/s/new")
    site.call("agent", "grant", "guest", f"read:{here}/q/s")
    assert files(guest) == ["q/s/a"]


def test_a_save_through_a_hidden_temporary_name_hides_nothing(site, here, planner, guest, added):
    fill(planner, "plan")
    give_view(site, here, "read:/", "hide:/sed*")
    shell("sed -i s/plan/new/ $D/plan", D=planner)
    assert ((guest / "plan").read_text(), added()) == ("new", [])


@pytest.mark.parametrize("way", ["merge", "approve", "undo", "restore"])
def test_a_swap_that_reaches_main_in_one_commit(
    site, here, planner, planner_root, guest, guest_root, added, way
):
    fill(planner, "p/s/one", "q/s/two")
    swap, name, before = "cd $D; mv p x; mv q p; mv x q", here[1:], head(planner_root)
    if way in ("undo", "restore"):
        shell(swap, D=planner)
        give_view(site, here, "read:/", "hide:/q/s")
        site.call(
            way, here, *(["--agent", "planner", "--since", before] if way == "undo" else ["--to", before])
        )
        assert added() == ["/p/s"]
    else:
        give_view(site, here, "read:/", "hide:/p/s")
        site.call("branch", "add", name)
        shell(swap, D=planner_root / ".vfs/branches" / name / name)
        assert (files(guest_root / ".vfs/branches" / name / name), added()) == ([], [])
        if way == "merge":
            site.call("branch", "merge", name)
        else:
            site.call("--as", "planner", "branch", "submit", name)
            site.call("request", "approve", site.json("request", "list", here)[0]["id"])
        site.call("branch", "remove", name)
        assert added() == ["/q/s"]
    assert (files(guest), len(files(planner))) == ([], 2)


@pytest.fixture
def reviewer(site, here):
    """A person from whom /p/s is hidden. Calling this runs a command as them."""
    name = here[1:]
    site.call("agent", "add", name, "--person", f"write:{here}", f"hide:{here}/p/s")
    yield lambda *command: site.call("--as", name, *command)
    site.call("agent", "remove", name)


@pytest.mark.parametrize(
    ("view", "work", "part"),
    [
        ("propose:/", "mkdir old; mv p old/q", None),
        ("propose:/", "mv p q; sed -i s/^/edited/ q/open q/s/SECRET; echo SECRET > q/s/new", None),
        ("propose:/", "mv p q; mv q/s q/t; mv q r; mv r/t/SECRET r/t/SECRET.2", None),
        ("propose:/", "mv p/s t; touch t/*", None),
        ("propose:/", "mv p q", "q"),
        ("write:/ propose:/q", "mv p q", None),
        ("propose:/ write:/q", "mv p q", None),
    ],
)
def test_a_proposed_move_stays_hidden_while_it_waits_and_once_it_lands(
    site, here, planner, guest, reviewer, view, work, part
):
    fill(planner, "p/open", "p/s/SECRET")
    give_view(site, here, *view.split())
    shell(f"cd $D; {work}; echo > also", D=guest)
    number = site.json("request", "list", here)[0]["id"]
    shown = reviewer("request", "show", number)
    assert "SECRET" in site.call("request", "show", number)
    site.call("request", "approve", number, *(["--path", f"{here}/{part}"] if part else []))
    shown += reviewer("request", "show", number) + reviewer("diff", "0", "now", here)
    assert ("open" in shown, "SECRET" in shown) == (True, False)
    assert any("SECRET" in name and not name.startswith("p/") for name in files(planner))
    if part:
        site.call("request", "reject", number)


def test_a_proposal_changes_no_view_until_it_lands(site, here, planner, guest, reviewer):
    fill(planner, "p/open", "p/s/SECRET")
    give_view(site, here, "propose:/")
    shell("cd $D; mv p q", D=guest)
    site.call("request", "reject", number := site.json("request", "list", here)[0]["id"])
    assert site.json("agent", "show", here[1:])["moved"] == []
    assert "SECRET" not in reviewer("request", "show", number)
    site.call("request", "restore", number)
    site.call("branch", "merge", f"request-{number}")
    site.call("branch", "remove", f"request-{number}")
    assert site.json("agent", "show", here[1:])["rules"][-1] == f"hide:{here}/q/s"


def test_a_file_that_is_moved_onto_a_proposed_path(site, here, planner, guest, reviewer):
    fill(planner, "p/s", "q/open")
    give_view(site, here, "write:/", "propose:/q")
    (guest / "p/s").rename(guest / "q/t")
    site.call("request", "approve", site.json("request", "list", here)[0]["id"])
    assert site.json("agent", "show", here[1:])["rules"][-1] == f"hide:{here}/q/t"


def test_a_move_that_becomes_a_copy_is_followed(site, here, planner, guest, reviewer):
    fill(planner, "p/open", "p/s/SECRET")
    give_view(site, here, "write:/", "hide:/p/other")
    with fails_with(errno.EXDEV):
        (guest / "p").rename(guest / "q")
    assert site.json("agent", "show", here[1:])["moved"] == []
    shell("cd $D; mv p q", D=guest)
    assert files(planner) == ["q/open", "q/s/SECRET"]
    assert "SECRET" not in reviewer("diff", "0", "now", here)


@pytest.mark.parametrize(
    "work",
    ["mv p q; echo SECRET > q/s/new", "echo SECRET > p/s/new; mv p q", "mkdir n; echo SECRET > n/s; mv n m"],
)
def test_what_a_branch_makes_in_a_hidden_place_and_moves(site, here, planner, planner_root, reviewer, work):
    fill(planner, "p/open", "p/s/a")
    site.call("agent", "grant", name := here[1:], f"hide:{here}/n/s")
    site.call("branch", "add", name)
    shell(f"cd $D; {work}", D=planner_root / ".vfs/branches" / name / name)
    assert "SECRET" in site.call("branch", "diff", name)
    assert "SECRET" not in reviewer("branch", "diff", name)
    site.call("branch", "merge", name)
    site.call("branch", "remove", name)
    assert "SECRET" not in reviewer("diff", "0", "now", here)


def test_a_move_in_a_transaction(site, here, planner, guest):
    fill(planner, "p/open", "p/s/a")
    give_view(site, here, "read:/", "hide:/p/s")
    site.run("txn", "--", "mv", f"{here[1:]}/p", f"{here[1:]}/q")
    assert files(guest) == ["q/open"]


def test_what_was_removed_and_comes_back_at_an_earlier_path(site, here, planner, planner_root, guest):
    fill(planner, "p/open", "p/s/a")
    before = head(planner_root)
    (planner / "p").rename(planner / "q")
    give_view(site, here, "read:/", "hide:/q/s")
    shell("rm -r $D/q", D=planner)
    site.call("restore", here, "--to", before)
    assert (files(guest), files(planner)) == (["p/open"], ["p/open", "p/s/a"])


@pytest.mark.parametrize("through_group", [False, True])
def test_an_agent_is_not_told_the_new_name(site, here, planner, guest, guest_root, through_group):
    fill(planner, "p/s/a")
    rules = [f"read:{here}", f"hide:{here}/p/s"]
    site.call("group", "set", here[1:], *rules)
    site.call("agent", "set", "guest", *([f"group:{here[1:]}"] if through_group else rules))
    shell("cd $D; mv p/s p/SECRET; mv p q", D=planner)
    told = (guest_root / ".vfs/status").read_text() + (guest_root / "WORKSPACE.md").read_text()
    told += site.call("--as", "guest", "--json", "agent", "show", "guest")
    assert (f"hide:{here}/p/s" in told, "SECRET" in told, files(guest)) == (True, False, [])
    assert f"hide:{here}/q/SECRET" in site.call("agent", "show", "guest")
    give_view(site, here, "read:/")
    site.call("group", "remove", here[1:])


@pytest.mark.parametrize("later", [[], ["write:/q"]])
def test_a_group_gains_the_rule(site, here, planner, guest, later):
    fill(planner, "p/open", "p/s/a")
    group = f"group:{here[1:]}"
    site.call("group", "set", here[1:], f"read:{here}", f"hide:{here}/p/s")
    give_view(site, here, group, *later)
    (planner / "p").rename(planner / "q")
    assert files(guest) == ["q/open"]
    assert [one["group"] for one in site.json("agent", "show", "guest")["moved"]] == [None] * len(later) + [
        here[1:]
    ]
    give_view(site, here, "read:/")
    give_view(site, here, group)
    assert files(guest) == ["q/open"]
    give_view(site, here, "read:/")
    site.call("group", "remove", here[1:])


def test_a_move_that_the_rule_cannot_follow_is_refused(site, here, planner):
    fill(planner, "p/s/a")
    give_view(site, here, "read:/", "hide:/p/s")
    with fails_with(errno.ENAMETOOLONG):
        (planner / "p").rename(planner / ("*" * 33))
    give_view(site, here, *(f"read:/{n}" for n in range(199)), "hide:/p/s")
    with fails_with(errno.EPERM):
        (planner / "p").rename(planner / "q")
    assert os.listdir(planner) == ["p"]
    give_view(site, here, "read:/")
