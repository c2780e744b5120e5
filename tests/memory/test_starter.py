"""Agent HQ, used as its own texts say."""

import re

import pytest

from tests.observing import texts
from tests.site import shell
from vfs.memory.playbooks import skill_faults

BASES = ["companies", "people", "decisions", "facts", "lessons"]
IN_HQ = ("--workspace", "hq")


@pytest.fixture(scope="module")
def scout(site):
    """The mount of the agent that the starter's last words make."""
    site.call("workspace", "add", "hq")
    said = site.call(*IN_HQ, "starter")
    site.call(*re.search(r"mountctl (.* agent add .*)", said)[1].split())
    root = site.mount("scout", *IN_HQ, name="hq-scout")
    yield root
    site.call("unmount", root)


def test_the_starter_is_one_commit_and_has_no_records(site, scout):
    commits = [entry for entry in site.json(*IN_HQ, "log") if entry["agent"] == "owner"]
    assert len({entry["commit"] for entry in commits}) == 1
    assert {"/POLICY.md", "/ONTOLOGY.yaml", "/memory/people/BASE.yaml"} <= set(commits[0]["paths"])
    assert {path.rpartition("/")[2] for path in commits[0]["paths"] if path.endswith(".md")} == {
        "AGENTS.md",
        "POLICY.md",
        "SKILL.md",
    }
    skill = "skills/house-rules/SKILL.md"
    assert skill_faults(f"/{skill}".encode(), (scout / ".vfs/at/now" / skill).read_bytes()) == []


def test_an_agent_that_follows_the_texts_can_save_each_record_that_they_show(site, scout):
    def in_mount(command):
        return shell(f'cd "$ROOT" && {command}', ROOT=scout).stdout

    def commands(path):
        blocks = re.findall(r"```sh\n(.*?)```", (scout / path).read_text(), re.DOTALL)
        return [line.strip() for block in blocks for line in block.strip().splitlines()]

    assert "House rules" in in_mount(" && ".join(commands("AGENTS.md")))
    for base, name in zip(BASES, ["example-ltd", "first-last", "a", "NAME", "a"], strict=True):
        guide = (scout / "memory" / base / "AGENTS.md").read_text()
        in_mount(re.search(r"Look first, with `(.*?)`", guide)[1])
        record = re.search(r"```markdown\n(.*?)```", guide, re.DOTALL)[1]
        (scout / "memory" / base / f"{name}.md").write_text(record)
        assert texts(scout / ".vfs/at/now/memory" / base)[f"{name}.md"] == record
    in_mount(" && ".join(line.partition("  #")[0] for line in commands("skills/house-rules/SKILL.md")))


def test_a_second_run_adds_only_what_is_missing(site, tmp_path):
    there = ("--workspace", "hq-again")
    site.call("workspace", "add", "hq-again")
    (tmp_path / "AGENTS.md").write_text("Our own.\n")
    (tmp_path / "POLICY.md").touch()
    site.call(*there, "import", tmp_path)
    first = site.json(*there, "starter")
    assert first["kept"] == ["/AGENTS.md", "/POLICY.md"]
    assert "/memory/POLICY.md" in first["made"]
    log = site.json(*there, "log")
    assert "Nothing was changed" in site.call(*there, "starter")
    assert site.json(*there, "log") == log
    assert "Our own." in site.call(*there, "grep", "own", "/AGENTS.md")
