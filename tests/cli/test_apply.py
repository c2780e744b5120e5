"""Groups of rules, and making a workspace match a file."""

import itertools
import os
import re
from pathlib import Path

import pytest

from backends import CairnError
from backends.postgres.driver.connection import connect
from tests.site import soon

_numbers = itertools.count()

TEAM = """
[groups]
billing = ["write:/billing", "hide:**/.env"]

[agents.clerk]
view = ["read:/", "group:billing"]
quota = { bytes = "1M", files = 100 }
claims = { team = "billing" }

[agents.reviewer]
person = true
view = ["read:/"]

[on-conflict]
"*.json" = "reject"
"/logs" = "overwrite"
"""


class Office:
    def __init__(self, site, file):
        self.site, self.file, self.name = site, file, f"applied-{next(_numbers)}"
        site.call("workspace", "add", self.name)

    def json(self, *arguments, **environment):
        return self.site.json("--workspace", self.name, *arguments, **environment)

    def call(self, *arguments):
        return self.site.call("--workspace", self.name, *arguments)

    def apply(self, text, *options, encoding="utf-8", **environment):
        self.file.write_bytes(text.encode(encoding))
        found = self.json("apply", self.file, *options, **environment)
        return {
            f"{one['action']} {one['name']}": [line for line in one["lines"] if line[0] != " "]
            for one in found
        }

    def agents(self):
        return {agent["name"]: agent for agent in self.json("agent", "list")}


@pytest.fixture
def office(site, tmp_path):
    yield (made := Office(site, tmp_path / "team.toml"))
    site.call("workspace", "remove", made.name, "--yes")


def test_the_file_may_be_piped_in(office):
    office.site.run("--workspace", office.name, "apply", "-", stdin=TEAM)
    assert set(office.agents()) == {"owner", "clerk", "reviewer"}


def test_it_shows_the_difference_then_makes_it_once(office):
    planned = office.apply(TEAM, "--dry-run")
    assert list(planned) == ["add billing", "add clerk", "add reviewer", "change on-conflict"]
    assert list(office.agents()) == ["owner"]
    assert office.apply(TEAM) == planned
    clerk = office.agents()["clerk"]
    assert clerk["rules"] == ["read:/", "write:/billing", "hide:**/.env"]
    assert (clerk["quota"], clerk["claims"]) == ({"bytes": 1 << 20, "files": 100}, {"team": "billing"})
    assert office.agents()["reviewer"]["person"]
    for encoding in ("utf-8-sig", "utf-16"):
        assert office.apply(TEAM.replace("\n", "\r\n").replace("view", "View", 1), encoding=encoding) == {}


def test_it_puts_drift_right_and_removes_only_when_told(office):
    office.apply(TEAM)
    office.call("agent", "add", "stray", "write:/")
    office.call("agent", "grant", "clerk", "write:/")
    office.call("on-conflict", "*.csv", "reject")
    with pytest.raises(CairnError, match=r"Nothing was changed\. To remove stray, add --yes"):
        office.apply(TEAM)
    assert office.apply("[groups]\nbilling = ['write:/billing', 'hide:**/.env']") == {}
    assert office.apply(TEAM, "--yes") == {
        "remove stray": ["- write:/"],
        "change clerk": ["+ read:/", "- write:/"],
        "change on-conflict": ["- *.csv reject"],
    }
    assert office.apply(TEAM) == {}
    office.apply("[groups]\n[agents.clerk]\n[on-conflict]", "--yes")
    assert (office.json("group", "list"), office.json("on-conflict")) == ([], [])
    assert [office.agents()["clerk"][key] for key in ("rules", "claims")] == [[], {}]


def test_a_groups_change_reaches_mounts_and_show_names_the_rule(site, office):
    office.apply(TEAM)
    mount = site.mount("clerk", "--workspace", office.name)
    try:
        (mount / "billing").mkdir()
        office.call("group", "set", "billing", "hide:/billing")
        soon(lambda: "billing" not in os.listdir(mount))
    finally:
        site.call("unmount", mount)
    assert office.call("agent", "show", "clerk", "/billing") == (
        "clerk has hide at /billing: rule 2, hide:/billing, is the last that matches (from group billing).\n"
    )
    assert office.json("agent", "show", "clerk", "/other")["rule"] == "read:/"
    with pytest.raises(CairnError, match="clerk still has the group"):
        office.call("group", "remove", "billing")


def test_sources_follow_the_file_and_the_manuals_example_applies(site, office):
    with connect(site.embedded.url) as admin:
        admin.execute("create database applied")
    url = site.embedded.url.replace("/cairnfs?", "/applied?")
    with connect(url) as application:
        application.execute("create table customer (id int primary key, active boolean)")
    example = re.search(
        r"```toml\n(.*?)```", (Path(__file__).parents[2] / "docs/agents.md").read_text(), re.DOTALL
    )[1]
    assert "add /db/active.csv" in office.apply(example, CRM_URL=url)
    assert office.apply(example, CRM_URL=url) == {}
    changed = office.apply(example.replace("writable = true", ""), CRM_URL=f"{url}&password=hunter2")
    assert changed == {"change /db": ["- writable", "+ another secret"]}
    assert [one["writable"] for one in office.json("source", "list")] == [False, False]
    assert office.apply(example.replace("writable = true", ""), CRM_URL=url) == {}
    assert list(office.apply("[sources]", "--yes")) == ["remove /db/active.csv", "remove /db"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "it is empty"),
        ("[agents", "not valid TOML"),
        ("[agent.a]", "unknown key `agent`. The keys here are groups, agents, on-conflict, sources"),
        ("[agents.a]\nview = 'read:/'", "agent 'a': Expected `array`, got `str` at `view`"),
        ("[agents.a]\n[agents.b]\nview = ['reed:/']", "agent 'b': 'reed:/' is not a rule"),
        ("[agents.a]\n[agents.b]\nview = ['group:none']", "b has the group 'none'"),
        ("[agents.a]\nquota = {bytes = 'lots'}", "'lots' is not a size"),
        ("[groups]\na = ['group:b']", "cannot hold a group"),
        ("[on-conflict]\n'*' = 'ask'", "merge"),
        ("[agents.a]\n[sources.'/db']\nurl = 'env:NOT_SET'", "NOT_SET is not set"),
        ("[sources.'/q.csv']\nquery = 'select 1'", "give it a url"),
        ("[sources.'/q.csv']\nclaims = {'' = 'x'}", "source '/q.csv': A claim needs a key"),
    ],
)
def test_a_bad_file_changes_nothing(site, tmp_path, text, message):
    (tmp_path / "bad.toml").write_text(text)
    before = site.json("agent", "list")
    with pytest.raises(CairnError, match=re.escape(message)):
        site.call("apply", tmp_path / "bad.toml")
    assert site.json("agent", "list") == before


def test_it_keeps_what_moves_have_hidden_unless_the_file_names_it(office, tmp_path):
    def team(own, member='"group:g"', group=""):
        return (
            f'[groups]\ng = [{group}"read:/", "hide:/p/s"]\n'
            f'[agents.own]\nview = ["read:/", "hide:/p/s", {own}]\n[agents.member]\nview = [{member}]\n'
            '[agents.overruled]\nview = ["hide:/p/s", "hide:/q/s", "read:/q"]\n'
        )

    def hidden():
        return {name for name, agent in office.agents().items() if agent["rules"][-1] == "hide:/q/s"}

    office.apply(team(""))
    (mount := tmp_path / "mount").mkdir()
    office.call("mount", "owner", mount)
    try:
        (mount / "p/s").mkdir(parents=True)
        (mount / "p").rename(mount / "q")
    finally:
        office.call("unmount", mount)
    everyone = {"own", "member", "overruled"}
    assert list(office.apply(team(""))) == ["change overruled"]
    assert (office.apply(team("")), hidden()) == ({}, everyone)
    changed = office.apply(team('"write:/q"', group='"write:/x", '))
    assert (changed, hidden()) == ({"change g": ["+ write:/x"], "change own": ["+ write:/q"]}, everyone)
    office.apply(team('"read:/q/s"', member='"read:/"'))
    assert (office.apply(team('"read:/q/s"', member='"read:/"')), hidden()) == ({}, everyone - {"own"})
