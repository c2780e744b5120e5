"""The tools, through the official MCP client."""

import base64
import re

import pytest
from mcp.shared.exceptions import MCPError
from mcp.types import INVALID_PARAMS

from tests.observing import fill
from tests.rules.team import COMPANIES, record
from tests.server.doors import RefusedError, Tools
from vfs.server.mcp.answers import MAX_ANSWER_LENGTH


@pytest.fixture(scope="module")
def tools(served):
    with Tools(served, "owner", "http") as opened:
        yield opened


def test_a_researcher_a_planner_and_an_executor(served, tools, top, mounted):
    tools("write", path=f"/{top}/specs/billing.md", content="# Billing\n\nInvoices go out monthly.\n")
    stages = {
        "researcher": ("specs", "research"),
        "planner": ("research", "plans"),
        "executor": ("plans", "output"),
    }
    for name, (reads, writes) in stages.items():
        tools("agents", action="add", name=name, rules=[f"read:/{top}/{reads}", f"write:/{top}/{writes}"])

    with Tools(served, "researcher", "stdio", mode="legacy") as researcher:
        assert "agents" not in researcher.listed()
        found = researcher("search", query="when do invoices go out").partition(":")[0]
        researcher("write", path=f"/{top}/research/notes.md", content=researcher("read", path=found, line=3))
    with Tools(served, "planner", "http", mode="legacy") as planner:
        assert planner("list", path=f"/{top}") == "research/"
        line = planner("grep", pattern="month(ly)?").split(": ", 1)[1]
        planner("write", path=f"/{top}/plans/plan.md", content=f"- [ ] {line}\n", message="Plan billing")
    with Tools(served, "executor", "http") as executor:
        executor(
            "write", path=f"/{top}/output/done.md", content=executor("read", path=f"/{top}/plans/plan.md")
        )
        executor("edit", path=f"/{top}/output/done.md", old="[ ]", new="[x]")
        with pytest.raises(RefusedError, match="There is no"):
            executor("read", path=found)

    assert (mounted / "output/done.md").read_text() == "- [x] Invoices go out monthly.\n"
    writers = [save["agent"] for save in served.json("log", f"/{top}")]
    assert writers[:4] == ["executor", "executor", "planner", "researcher"]
    assert "Plan billing" in tools("history", path=f"/{top}", agent="planner")


def test_every_tool_is_described(tools):
    listed = tools.listed()
    assert len(listed) == 15
    assert [name for name, tool in listed.items() if tool.annotations.open_world_hint] == ["workflow"]
    for tool in listed.values():
        assert len(tool.description) > 40
        assert (tool.input_schema["type"], "$ref" in str(tool.input_schema)) == ("object", False)


def test_all_of_a_long_file_is_reached_in_bounded_pages(tools, top, mounted):
    text = "".join(f"line {n} ü\n" for n in range(5000)) + "x" * 100_000 + "\nend\n"
    (mounted / "long").write_text(text)
    parts, line, column = [], 1, None
    while line:
        answer = tools("read", path=f"/{top}/long", line=int(line), column=int(column or 1))
        assert len(answer) < MAX_ANSWER_LENGTH + 100
        more = r"\n\[(?:This line goes on. )?More with line=(\d+)(?:, column=(\d+))?\.\]"
        part, line, column = re.fullmatch(rf"(?s)(.*?)(?:{more})?", answer).groups()
        parts.append(part)
    assert "".join(parts) == text


def test_lists_and_matches_say_how_to_go_on(tools, top, mounted):
    fill(mounted, "a", "b", "c")
    (mounted / "a").write_text("hit\n" * 5)
    after = re.search(r'after="(.*)"', tools("list", path=f"/{top}", limit=2))[1]
    assert tools("list", path=f"/{top}", after=after).startswith("c ")
    expected = f"/{top}/a:3: hit\n/{top}/a:4: hit\n[More with offset=4.]"
    assert tools("grep", pattern="hit", path=f"/{top}", limit=2, offset=2) == expected


def test_bytes_go_as_base64(tools, top, mounted):
    data = base64.b64encode(b"\0\xff\1").decode()
    tools("write", path=f"/{top}/a", content=data, base64=True)
    assert (mounted / "a").read_bytes() == b"\0\xff\1"
    with pytest.raises(RefusedError, match="base64=true"):
        tools("read", path=f"/{top}/a")
    assert tools("read", path=f"/{top}/a", base64=True) == data


def test_an_edit_needs_one_exact_match_and_keeps_line_ends(tools, top, mounted):
    (mounted / "a").write_bytes(b"x\r\ny\r\nx\r\n")
    for old, words in (("x", "2 times"), ("z", "is not in"), ("", "is not in")):
        with pytest.raises(RefusedError, match=words):
            tools("edit", path=f"/{top}/a", old=old, new="w")
    tools("edit", path=f"/{top}/a", old="x\ny", new="w\ny")
    assert (mounted / "a").read_bytes() == b"w\r\ny\r\nx\r\n"
    commit = int(tools("history", path=f"/{top}/a").split()[0])
    assert "+w" in tools("history", action="diff", commit=commit)
    tools("history", action="undo", commit=commit)
    assert "it was undone by commit" in tools("history", action="undo", commit=commit)
    assert "undone by commit" in tools("history", path=f"/{top}/a").splitlines()[1]
    assert (mounted / "a").read_bytes() == b"x\r\ny\r\nx\r\n"


def test_a_base_is_queried_and_its_playbook_found(tools, top, mounted):
    (mounted / "BASE.yaml").write_text(COMPANIES)
    (mounted / "AGENTS.md").write_text("# Filing companies\n\nOne record each.\n")
    for name in ("Acme", "Bolt", "Core"):
        tools("write", path=f"/{top}/{name}.md", content=record(name=name))
    rows = tools("query", table=f"/{top}", filters="select=name&name=neq.Acme&order=name", limit=1)
    assert rows.replace(" ", "") == '{"name":"Bolt"}\n[Morewithoffset=1.]'
    assert f"/{top}/AGENTS.md" in tools("playbooks", query="filing companies")


def test_a_request_and_a_workflow(served, tools, top, mounted):
    (mounted / "go.workflow.yaml").write_text("as: owner\non: manual\nsteps: {a: {wait: 1h}}\n")
    with Tools(served, served.agent(f"propose:/{top}"), "http") as agent:
        number = int(re.search(r"request (\d+)", agent("write", path=f"/{top}/a", content="new\n"))[1])
        with pytest.raises(RefusedError, match="person"):
            agent("requests", action="approve", id=number)
        assert "+new" in tools("requests", action="show", id=number)
        tools("requests", action="approve", id=number)
        assert (mounted / "a").read_text() == "new\n"
        run = int(
            re.match(r"Run (\d+) of go: running", agent("workflow", action="start", name=f"/{top}/go"))[1]
        )
    served.call("workflow", "cancel", run)


def test_an_unknown_tool_is_an_error_of_the_protocol(tools):
    with pytest.raises(MCPError, match="no such tool") as caught:
        tools("cat")
    assert caught.value.code == INVALID_PARAMS


def test_a_wrong_call_is_explained(tools):
    for name, arguments, words in (
        ("read", {}, "`path`"), ("read", {"pth": "/a"}, "path"),
        ("history", {"action": "diff"}, "`commit`"), ("grep", {"pattern": "("}, r"\("),
    ):  # fmt: skip
        with pytest.raises(RefusedError, match=words):
            tools(name, **arguments)


def test_an_argument_that_would_do_nothing_is_refused(tools, top):
    tools("write", path=(path := f"/{top}/a"), content="one\ntwo\n")
    for options in ({"byte": 4}, {"line": 2, "base64": True}):
        with pytest.raises(RefusedError, match="Give the one that fits"):
            tools("read", path=path, **options)
    until = tools("lock", path=path).partition(" until ")[2].removesuffix(".")
    with pytest.raises(RefusedError, match="needs `path`"):
        tools("lock", action="unlock")
    assert f"{path}  owner  path  until {until}" in tools("lock")
    tools("lock", action="unlock", path=path)
