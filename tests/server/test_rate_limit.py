"""The limit on MCP tool calls."""

from contextlib import closing

import pytest

from backends import CairnError
from tests.server.doors import RefusedError, Tools
from tests.server.served import Served
from vfs.server.mcp.transports import RateLimit


def test_a_caller_gets_a_minutes_calls_at_once_and_then_its_rate():
    now = 0.0
    limit = RateLimit(6, lambda: now)
    for now in (0.0, 3600.0):  # noqa: B007
        for _ in range(6):
            limit.admit("a")
        with pytest.raises(CairnError, match="Try again in 10 s"):
            limit.admit("a")
    now += 7.5
    with pytest.raises(CairnError, match="Try again in 3 s"):
        limit.admit("a")
    now += 3
    limit.admit("a")
    with pytest.raises(CairnError, match="Try again in 10 s"):
        limit.admit("a")


def test_a_call_over_the_limit_is_not_made_and_holds_up_no_other_agent(site, monkeypatch):
    monkeypatch.setitem(site.environment, "MOUNTCTL_TOOL_RATE", "1")
    refusal = r"limit of 1 tool calls a minute\. Try again in \d+ s.*--tool-rate"
    with closing(Served(site, "limited")) as served:
        agent = served.agent("write:/")
        for transport in ("stdio", "http"):
            with Tools(served, agent, transport) as tools:
                tools("write", path=f"/{transport}", content="x")
                with pytest.raises(RefusedError, match=refusal):
                    tools("remove", path=f"/{transport}")
                assert tools.listed()
        with Tools(served, agent, "http") as with_new_token, pytest.raises(RefusedError, match=refusal):
            with_new_token("list")
        with Tools(served, "owner", "http") as other:
            assert {"stdio", "http"} <= set(other("list").split())
