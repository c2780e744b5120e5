"""What the server refuses, and how it keeps a browser from running a file."""

import socket

import httpx
import pytest

from tests.server.served import problem
from vfs.server.http.sessions import MAX_FAILURES


def test_it_listens_on_loopback_alone(served):
    assert served.url.startswith("http://127.0.0.1:")
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection(("127.0.0.2", served.port))


def test_another_name_or_site_is_refused(served, http):
    assert "--url" in problem(http.get("/me", headers={"Host": "rebound.example"}), 421)
    assert problem(http.get("/me", headers={"Origin": "https://other.example"}), 403)
    assert problem(http.post(f"{served.url}/mcp", headers={"Origin": "null"}), 403)
    allowed = http.get("/me", headers={"Origin": "https://app.example"})
    assert allowed.headers["access-control-allow-origin"] == "https://app.example"
    assert "access-control-allow-credentials" not in allowed.headers


def test_a_token_is_needed_and_ends_at_once(served):
    nobody = served.http(None)
    for url in ("/me", "/files/", "/events", "/files/absent"):
        assert "mountctl agent token" in problem(nobody.get(url), 401)
    assert nobody.post(f"{served.url}/mcp", json={}).headers["www-authenticate"] == "Bearer"
    http = served.http(agent := served.agent("read:/"))
    assert http.get("/me").json()["name"] == agent
    assert served.workspace in problem(http.get(f"{served.url}/v1/main/me"), 404)
    assert problem(http.post("/agents", json={"name": "helper", "rules": ["write:/"]}), 403)
    served.call("agent", "token", agent, "--revoke", "all")
    assert problem(http.get("/me"), 401)


def test_guessing_is_limited_by_address(served, http):
    transport = httpx.HTTPTransport(local_address="127.0.0.9")
    http.get("/me").raise_for_status()
    with httpx.Client(base_url=served.api, transport=transport) as guesser:
        answers = [guesser.get("/me", headers={"Authorization": f"Bearer cairn_{n}"}) for n in range(12)]
        assert [one.status_code for one in answers] == [401] * MAX_FAILURES + [429] * 2
        assert 0 < int(answers[-1].headers["retry-after"]) <= 60
        assert guesser.get("/me", headers=http.headers).status_code == 200
    assert served.http().get("/me").status_code == 200


@pytest.mark.parametrize(("verb", "path"), [("PUT", "/files/huge"), ("POST", "/move"), ("POST", "/hooks/a")])
def test_a_body_past_the_limit_is_refused_before_it_is_sent(served, http, verb, path):
    with socket.create_connection(("127.0.0.1", served.port), timeout=10) as line:
        line.sendall(served.head_of(verb, path, http, 1 << 30))
        assert line.recv(12) == b"HTTP/1.1 413"


def test_a_sender_that_does_not_wait_still_gets_its_refusal(served, top):
    http = served.http(served.agent("read:/"))
    assert problem(http.put(f"/files/{top}/a", content=bytes(30 << 20)), 403)
    assert problem(http.post("/move", content=(b" " * 100_000 for _ in range(30))), 413)


@pytest.mark.parametrize("name", ["a.html", "a.svg", "a.xml", "a.HTML", "a.pdf", "noname"])
def test_what_a_browser_could_run_is_a_sandboxed_download(http, top, name):
    http.put(f"/files/{top}/{name}", content="<script>alert(1)</script>")
    headers = http.get(f"/files/{top}/{name}").headers
    assert headers["content-disposition"].startswith("attachment")
    assert headers["content-security-policy"].startswith("sandbox;")
    assert headers["x-content-type-options"] == "nosniff"


def test_bad_requests_say_what_to_do(http):
    assert "limit" in problem(http.get("/log?limt=5"), 400)
    assert "`limit`" in problem(http.get("/log?limit=many"), 400)
    assert "not JSON" in problem(http.post("/move", content="{"), 400)
    assert "GET" in problem(http.delete("/log"), 405)
    assert "openapi.json" in problem(http.get("/nothing"), 404)


def test_a_port_in_use_and_a_bad_size_are_explained(served):
    for arguments, words in ((["--port", served.port], "--port"), (["--max-file", "big"], "not a size")):
        done = served.site.run("serve", *arguments, check=False)
        assert (done.returncode, words in done.stderr) == (1, True)
