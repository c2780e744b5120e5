"""Stale saves without a mount: what the server remembers, and whom it tells."""

import pytest

from tests.actors import append
from tests.server.doors import Tools, connect

PLAN = "# Plan\n\none\ntwo\nthree\nfour\nfive\nsix\n"
OURS = PLAN.replace("one", "ONE!")
LINE = "from the owner\n"


@pytest.fixture
def plan(mounted):
    (file := mounted / "plan.md").write_text(PLAN)
    return file


@pytest.fixture
def conflicts(served, top):
    return lambda: [one for one in served.json("conflicts") if one["path"].startswith(f"/{top}/")]


@pytest.fixture
def agent(served):
    return served.agent("write:/")


def test_a_read_outlasts_the_server(served, top, plan, agent, conflicts):
    with Tools(served, agent, "http") as tools:
        tools("read", path=f"/{top}/plan.md")
    served.stop()
    served.start()
    append(plan, LINE)
    with Tools(served, agent, "http") as tools:
        assert "merged" in tools("write", path=f"/{top}/plan.md", content=OURS)
    assert (plan.read_text(), conflicts()) == (OURS + LINE, [])


def test_mcp_tells_both_agents_of_a_conflict_once(served, top, agent, conflicts):
    path = f"/{top}/status.txt"
    with Tools(served, agent, "http") as loser, Tools(served, served.agent("write:/"), "http") as winner:
        loser("write", path=path, content="mine\n")
        assert loser.notices == []
        assert "conflict" in winner("write", path=path, content="no, mine\n")
        loser("list", path="/")
        [conflict] = conflicts()
        for tools in (winner, loser):
            [notice] = tools.notices
            assert notice.startswith(f"Conflict: {path}:")
            assert notice.endswith(f"/conflicts/{conflict['id']}")
            tools("list", path="/")
            assert tools.notices == []


@pytest.mark.parametrize(("reads_again", "count"), [(False, 1), (True, 0)])
def test_a_plain_put_lands_as_it_is_with_a_conflict_if_it_was_stale(
    served, top, plan, agent, conflicts, reads_again, count
):
    http, url = served.http(agent), f"/files/{top}/plan.md"
    http.get(url)
    append(plan, LINE)
    http.request("GET" if reads_again else "HEAD", url)
    http.put(url, content=OURS).raise_for_status()
    assert (plan.read_text(), len(conflicts())) == (OURS, count)


def test_an_edit_shows_its_agent_nothing(served, top, plan, agent, conflicts):
    with connect(served, agent) as client:
        client.read(path := f"/{top}/plan.md")
        append(plan, LINE)
        client.edit(path, "four", "4")
        client.write(path, OURS.replace("four", "4"))
    assert (plan.read_text(), conflicts()) == (OURS.replace("four", "4") + LINE, [])


def test_a_read_of_a_part_does_not_excuse_taking_an_edit_back(served, top, plan, agent, conflicts):
    with Tools(served, agent, "http") as tools:
        tools("read", path=(path := f"/{top}/plan.md"))
        append(plan, LINE)
        tools("read", path=path, limit=2)
        tools("write", path=path, content=OURS)
    assert (plan.read_text(), len(conflicts())) == (OURS, 1)
