"""The catalog of skills, policies and prompts."""

import errno

import pytest

from tests.observing import fails_with, give_view
from vfs.memory.playbooks import skill_faults

IN_LIBRARY = ("--workspace", "library")
FILES = {
    "skills/refunds/SKILL.md": (
        "---\nname: refunds\ndescription: >\n  Pay a customer\n  back.\n---\nAsk finance.\n"
    ),
    "skills/deploy/SKILL.md": (
        "---\nname: deploy\ndescription: Ship a release.\n---\nNo refunds on Fridays.\n"
    ),
    "skills/broken/SKILL.md": "---\nname: [broken\ndescription: Use when: R&D asks\n---\n",
    "legal/POLICY.md": "# Contracts\n\nNever sign\nalone.\n\nMore.\n",
    "src/AGENTS.md": "<!-- generated -->\n```sh\nmake\n```\n\nRun the linter first.\n",
    "notes/one.md": "---\nprompts: Summarize this.\n---\n",
    "notes/list.MD": "\ufeff---\r\nPrompts : [Shorten it, Translate it]\r\n---\r\n",
    "notes/named.md": "---\nprompts:\n  review: Look for gaps.\n---\n".encode("utf-16"),
    "notes/plain.md": "prompts: in the body are only text\n",
    "node_modules/x/SKILL.md": "---\nname: x\ndescription: Not ours.\n---\n",
}


@pytest.fixture(scope="module")
def library(site):
    site.call("workspace", "add", "library")
    root = site.mount("owner", *IN_LIBRARY, name="library")
    for name, content in FILES.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(content.encode() if isinstance(content, str) else content)
    yield root
    site.call("unmount", root)


def entries(root, options=""):
    lines = (root / f".vfs/playbooks{options}").read_text().splitlines()
    return [" ".join(line.split()) for line in lines if not line.startswith("#")]


def test_the_catalog_has_every_skill_policy_and_prompt_however_it_was_saved(site, library):
    assert entries(library) == [
        "skill /skills/broken/SKILL.md [broken: Use when: R&D asks",
        "skill /skills/deploy/SKILL.md deploy: Ship a release.",
        "skill /skills/refunds/SKILL.md refunds: Pay a customer back.",
        "policy /legal/POLICY.md Contracts: Never sign alone.",
        "folder /src/AGENTS.md Run the linter first.",
        "prompt /notes/list.MD Shorten it",
        "prompt /notes/list.MD Translate it",
        "prompt /notes/named.md review: Look for gaps.",
        "prompt /notes/one.md Summarize this.",
    ]
    assert site.json(*IN_LIBRARY, "playbooks", "--kind", "policy") == [
        {
            "kind": "policy",
            "path": "/legal/POLICY.md",
            "name": "Contracts",
            "description": "Never sign alone.",
        }
    ]


def test_a_search_puts_a_name_before_a_mention(site, library):
    def paths(options):
        return [entry.split()[1] for entry in entries(library, options)]

    both = ["/skills/refunds/SKILL.md", "/skills/deploy/SKILL.md"]
    assert paths("?q=how do I refund someone?") == both
    assert [one["path"] for one in site.json(*IN_LIBRARY, "playbooks", "a", "refund")] == both
    assert paths("?q=refund&limit=1") == paths("?finance") == both[:1]
    assert paths("?q=R&D&kind=eq.skill") == ["/skills/broken/SKILL.md"]
    assert "No playbook matches" in (library / ".vfs/playbooks?q=zebra").read_text()


def test_a_wrong_option_says_how_to_search(library):
    with fails_with(errno.EINVAL):
        entries(library, "?query=refund")
    assert "q=WORDS" in (library / ".vfs/errors").read_text()


def test_an_agent_finds_what_was_just_saved_but_only_in_its_view(site, here, planner, guest_root):
    give_view(site, here, "read:/open")
    for folder in ("open", "shut"):
        (planner / folder).mkdir()
        (planner / folder / "AGENTS.md").write_text("Feed the cat.\n")
        (planner / folder / "a.md").write_text("---\nprompts: Count the cats.\n---\n")
    mine = [f"folder {here}/open/AGENTS.md Feed the cat.", f"prompt {here}/open/a.md Count the cats."]
    assert entries(guest_root) == sorted(entries(guest_root, "?q=cat")) == mine
    (planner / "open/a.md").write_text("No more.\n")
    assert entries(guest_root) == mine[:1]


@pytest.mark.parametrize(
    ("front", "fault"),
    [
        ("name: pdf-tools\ndescription: Fill forms.", None),
        ("Name: pdf-tools\r\nDescription: Fill forms.\r", None),
        ("description: Fill forms.", "Add name: pdf-tools"),
        ("name: pdf-tools", "no description"),
        ("name: pdf\ndescription: Fill forms.", "folder's is 'pdf-tools'"),
        ("name: PDF--tools\ndescription: Fill forms.", "lower-case"),
        (f"name: pdf-tools\ndescription: {'x' * 1025}", "limit is 1,024"),
        ("name: pdf-tools\ndescription: [a, b]", "not plain text"),
        ("name: [", "line "),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_skill_that_other_tools_would_refuse_is_told_why(front, fault):
    faults = skill_faults(b"/skills/pdf-tools/SKILL.md", f"---\n{front}\n---\n".encode())
    assert [fault in one.text for one in faults] == ([True] if fault else [])
