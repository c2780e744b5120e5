"""A token is one agent's access, and the owner can end it."""

import errno
import hashlib

import pytest

from tests.observing import fails_with, fill
from tests.site import soon


@pytest.fixture
def agent(site, here, planner):
    fill(planner, "a")
    site.call("agent", "add", name := f"agent-{here[1:]}", f"write:{here}")
    return name


def new_token(site, agent, *options):
    return site.json("agent", "token", agent, *options)


def agents_seen_with(site, token):
    return [found["name"] for found in site.json("agent", "list", MOUNTCTL_TOKEN=token["token"])]


def test_only_a_tokens_hash_is_stored(site, agent):
    token = new_token(site, agent)
    (row,) = site.json("sql", f"select encode(hash, 'hex'), t::text from token t where id = '{token['id']}'")
    assert row["encode"] == hashlib.sha256(token["token"].encode()).hexdigest()
    assert token["token"].split("_", 2)[2] not in row["t"] + site.call("agent", "show", agent)
    assert [listed["id"] for listed in site.json("agent", "show", agent)["tokens"]] == [token["id"]]


def test_a_token_is_its_agent_and_no_more(site, agent):
    token = new_token(site, agent)
    assert agents_seen_with(site, token) == [agent]
    for command in (
        ["--as", "planner", "log"],
        ["--as", "owner", "log"],
        ["--workspace", "another", "log"],
        ["agent", "grant", agent, "write:/"],
        ["agent", "token", "owner"],
        ["agent", "remove", "planner"],
        ["workspace", "list"],
        ["sql", "select 1"],
    ):
        with fails_with(errno.EACCES):
            site.call(*command, MOUNTCTL_TOKEN=token["token"])


def test_a_wrong_token_is_refused(site, agent):
    token = new_token(site, agent)["token"]
    for wrong in (token[:-1], token + "x", "nonsense"):
        with fails_with(errno.EACCES, "unknown, revoked or expired"):
            site.call("log", MOUNTCTL_TOKEN=wrong)


def test_a_token_expires(site, agent):
    lasting, brief = new_token(site, agent, "--expires", "1h"), new_token(site, agent, "--expires", "0.1s")
    soon(lambda: [t["id"] for t in site.json("agent", "show", agent)["tokens"]] == [lasting["id"]])
    assert agents_seen_with(site, lasting) == [agent]
    with fails_with(errno.EACCES, "unknown, revoked or expired"):
        agents_seen_with(site, brief)


def test_revoking_one_token_leaves_the_others(site, agent):
    revoked, kept = new_token(site, agent), new_token(site, agent)
    site.call("agent", "token", agent, "--revoke", revoked["token"])
    assert agents_seen_with(site, kept) == [agent]
    with fails_with(errno.EACCES, "unknown, revoked or expired"):
        agents_seen_with(site, revoked)
    with fails_with(errno.ENOENT, "no token with that id"):
        site.call("agent", "token", "planner", "--revoke", kept["id"])
    for mistake in ("", "\udcff"):
        with fails_with(errno.EINVAL, "no token's id"):
            site.call("agent", "token", agent, "--revoke", mistake)


ENDINGS = {
    "revoked": lambda agent, token: ["agent", "token", agent, "--revoke", token],
    "all revoked": lambda agent, token: ["agent", "token", agent, "--revoke", "all"],
    "agent removed": lambda agent, token: ["agent", "remove", agent],
    "expired": lambda agent, token: [
        "sql",
        f"update lease set token_expires = now() where token = '{token}'",
    ],
}


@pytest.mark.parametrize("ending", ENDINGS)
def test_a_live_mount_loses_its_access_at_once(site, here, planner, agent, ending):
    site.expected_warnings.append("This access has ended")
    token = new_token(site, agent)
    root = site.mount(agent, MOUNTCTL_TOKEN=token["token"])
    folder = root / here[1:]
    assert (folder / "a").read_text() == "a"
    site.call(*ENDINGS[ending](agent, token["id"]))
    for attempt in ((folder / "a").read_text, (folder / "b").touch, lambda: list(folder.iterdir())):
        with fails_with(errno.EACCES):
            attempt()
    with fails_with(errno.EIO, "is not working"):
        site.call("check", root)
    site.call("unmount", root)
    assert [path.name for path in planner.iterdir()] == ["a"]
