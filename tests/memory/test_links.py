"""The graph of relations and wikilinks."""

import errno
import os
import random

import pytest

from backends.postgres.driver.connection import connect
from tests.observing import fails_with, head, replace_in
from tests.rules.team import PEOPLE, record
from vfs.rules.wikilinks import slug_of


def lines(team, path, agent="scout"):
    return [line for line in team.control(agent, f"links{team.here}/{path}").splitlines() if line[0] != "#"]


def test_both_directions_of_each_kind_of_link(crm):
    crm.write(
        {
            "notes/call.md": "With [[Ada]].\n\n`[[acme]]` is code, [[acme|they]] is not. See [[nobody]].\n",
            "people/ada.md": record(name="Ada", company="acme", source=f"{crm.here}/notes/call.md:3"),
        }
    )
    assert crm.control("scout", f"links{crm.here}/notes/call.md") == (
        "# Links from it: 3\n"
        "/notes/call.md:1 -> /people/ada.md\n"
        "/notes/call.md:3 -> /companies/acme.md\n"
        "/notes/call.md:3 -> [[nobody]] (broken)\n"
        "# Links to it: 1\n"
        "/people/ada.md:4 -> /notes/call.md (source)\n"
    )
    assert os.listdir(crm.roots["scout"] / f".vfs/links{crm.here}/notes") == ["call.md"]
    assert not (crm.roots["scout"] / f".vfs/links{crm.here}/absent.md").exists()


def test_links_outlast_renames_and_moves_and_no_file_is_rewritten(crm):
    crm.write({"notes/a/plan.md": "Plan.\n", "first.md": f"[[{crm.here}/notes/a/plan]] [[acme]]\n"})
    (crm.owner / "notes/a").rename(crm.owner / "notes/b")
    crm.write({"second.md": "[[b/plan]]\n"})
    (crm.owner / "notes").rename(crm.owner / "old")
    crm.sh(crm.scout, "mv companies/acme.md companies/apex.md && sed -i s/Acme/Apex/ companies/apex.md")
    (crm.owner / "old/b/plan.md").rename(crm.owner / "old/aims.md")
    assert lines(crm, "old/aims.md") == ["/first.md:1 -> /old/aims.md", "/second.md:1 -> /old/aims.md"]
    assert lines(crm, "companies/apex.md") == [
        "/first.md:1 -> /companies/apex.md",
        "/people/ada.md:4 -> /companies/apex.md (company)",
    ]
    assert "company: acme" in (crm.owner / "people/ada.md").read_text()


def test_a_name_that_is_used_again_leaves_older_links_where_they_were(crm):
    (crm.owner / "companies/acme.md").rename(crm.owner / "companies/apex.md")
    crm.write(
        {"companies/acme.md": record(name="New Acme"), "people/bo.md": record(name="Bo", company="acme")}
    )
    assert lines(crm, "companies/apex.md") == ["/people/ada.md:4 -> /companies/apex.md (company)"]
    assert lines(crm, "companies/acme.md") == ["/people/bo.md:3 -> /companies/acme.md (company)"]


def test_the_nearest_file_of_a_name_is_meant(team):
    team.write({"a/index.md": "A", "b/page.md": "[[index]] [[../a/index.md]]", "b/index.md": "B"})
    assert lines(team, "b/page.md") == ["/b/page.md:1 -> /b/index.md", "/b/page.md:1 -> /a/index.md"]


def test_a_file_that_is_removed_and_made_again_has_its_links_back(crm):
    (crm.owner / "companies/acme.md").unlink()
    assert lines(crm, "people/ada.md") == ["/people/ada.md:4 -> [[acme]] (broken) (company)"]
    crm.write({"companies/acme.md": record(name="Acme")})
    assert lines(crm, "companies/acme.md") == ["/people/ada.md:4 -> /companies/acme.md (company)"]


def test_a_hidden_file_is_at_neither_end_of_a_link(crm):
    crm.write({"open.md": "[[secret]]", "secret.md": "[[open]] [[acme]]"})
    crm.view("read:/", "hide:/secret.md", "hide:/people")
    assert lines(crm, "open.md", "clerk") == ["/open.md:1 -> [[secret]] (broken)"]
    assert lines(crm, "companies/acme.md", "clerk") == []
    (crm.owner / "secret.md").rename(crm.owner / "told.md")
    assert lines(crm, "open.md", "clerk") == ["/open.md:1 -> [[secret]] (broken)"], (
        "the rule follows the move"
    )
    crm.view("read:/", "hide:/secret.md", "hide:/people")
    assert lines(crm, "open.md", "clerk") == ["/open.md:1 -> [[secret]] (broken)", "/told.md:1 -> /open.md"]


def test_proposals_and_branches_have_their_own_links(crm):
    crm.view("propose:/")
    (crm.clerk / "people/bo.md").write_text(record(name="Bo", company="acme"))
    replace_in(crm.clerk / "people/ada.md", "company: acme\n", "")
    ada, bo = (f"/people/{name} -> /companies/acme.md (company)" for name in ("ada.md:4", "bo.md:3"))
    assert (lines(crm, "companies/acme.md", "clerk"), lines(crm, "companies/acme.md")) == ([bo], [ada])
    crm.call("branch", "add", "linked")
    crm.approve("clerk")
    in_branch = crm.json("links", f"{crm.here}/companies/acme.md", "--branch", "linked")
    assert [one["path"] for one in in_branch] == [f"{crm.here}/people/ada.md"]
    assert lines(crm, "companies/acme.md") == [bo]
    crm.call("branch", "remove", "linked")


def test_a_walk_has_each_link_once_at_its_depth(crm):
    crm.write({"people/bo.md": record("[[ada]] [[far]]", name="Bo", company="acme"), "far.md": "[[far]]"})

    def walked(depth):
        steps = crm.json("links", f"{crm.here}/companies/acme.md", "--depth", depth)
        return [(one["depth"], one["direction"], one["path"].rpartition("/")[2]) for one in steps]

    assert walked(1) == [(1, "in", "ada.md"), (1, "in", "bo.md")]
    assert walked(10)[2:] == [(2, "in", "bo.md"), (2, "out", "far.md"), (3, "out", "far.md")]
    assert len(lines(crm, "companies/acme.md?depth=2")) == 4


@pytest.mark.parametrize(
    ("arguments", "number", "reason"),
    [
        (["people"], errno.EISDIR, "is a folder"),
        (["absent.md"], errno.ENOENT, "There is no"),
        (["people/ada.md", "--depth", 0], errno.EINVAL, "1 to 10"),
    ],
)
def test_what_cannot_be_walked_is_refused(crm, arguments, number, reason):
    with fails_with(number, reason):
        crm.call("links", f"{crm.here}/{arguments[0]}", *arguments[1:])


def test_a_target_that_no_name_could_have_is_only_broken(crm):
    long = "".join(random.Random(1).choices("éabcdefgh0123", k=4000))
    before = head(crm.roots["owner"])
    crm.write({"people/bo.md": record(f"[[{long}]] [[/{long}]] [[..]]", name="Bo")})
    assert head(crm.roots["owner"]) > before
    assert ["(broken)" in line for line in lines(crm, "people/bo.md")] == [True] * 3


def test_python_and_postgres_make_the_same_slugs(site):
    chance = random.Random(7)
    parts = [
        b".md",
        b".MD",
        b"/",
        b"\\",
        b"\n",
        b"A",
        b"z9",
        b"_ -",
        b".",
        "É語".encode(),
        b"\xff",
        b"\x7f\x01",
    ]
    paths = [b"".join(chance.choices(parts, k=chance.randrange(7))) for _ in range(2000)]
    with connect(site.embedded.url) as admin:
        (theirs,) = admin.execute(
            "select array(select cairnfs.slug_of(path) from unnest(%s::bytea[]) path)", [paths]
        ).fetchone()
    assert [*map(slug_of, paths)] == theirs


def test_keys_and_tables_follow_a_renamed_record(crm):
    def people(query):
        return (crm.scout / f"people.csv?select=file,company&{query}").read_text().split()[1:]

    crm.write({"people/BASE.yaml": PEOPLE.replace("[email]", "[[name, company]]")})
    (crm.owner / "companies/acme.md").rename(crm.owner / "companies/apex.md")
    with fails_with(errno.EINVAL):
        (crm.scout / "people/twin.md").write_text(record(name="ada", company="apex"))
    assert "/people/ada.md has the same name and company" in crm.control("scout", "errors")
    assert people("company=eq.apex") == people("company=like.ap*") == ["ada.md,apex"]
    crm.write({"companies/acme.md": record(name="New"), "people/bo.md": record(name="Bo", company="acme")})
    assert (people("company=eq.apex"), people("company=eq.acme")) == (["ada.md,apex"], ["bo.md,acme"])


def test_a_cited_path_needs_no_first_slash(crm):
    sources = "[notes/call.md, example.com/a.html, Q3/Q4 call, n/a]"
    crm.write({"notes/call.md": "Call.", "people/bo.md": record(name="Bo", sources=sources)})
    assert lines(crm, "people/bo.md") == ["/people/bo.md:3 -> /notes/call.md (source)"]
