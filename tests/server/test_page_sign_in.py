"""Who gets into the page, and what its cookie opens."""

from contextlib import closing

import httpx
import pytest

from tests.server.page_visitor import Shown
from tests.server.served import Served
from vfs.server.http.sessions import MAX_FAILURES
from vfs.server.page.visit import LINK_SECONDS, MAX_BROWSERS, SIGN_IN_SECONDS, Visitors


@pytest.fixture(scope="module")
def second(site):
    with closing(Served(site, "second-page")) as server:
        yield server


def is_signed_in(visitor):
    return visitor.open("/").response.url.path == "/"


def test_the_link_signs_in_once_and_fetching_it_spends_nothing(second, visit):
    preview, first, late = (visit(None, second) for _ in range(3))
    secret = second.sign_in.partition("#")[2]
    assert secret.encode() not in preview.http.get(second.sign_in).request.url.raw_path
    assert not is_signed_in(preview)
    assert first.sign_in(second.sign_in).html.select_one(".whoami").text.split()[0] == "owner"
    refused = late.sign_in(second.sign_in)
    assert (refused.status, is_signed_in(late)) == (401, False)
    assert "has been used" in refused.text
    assert secret not in refused.response.text


def test_links_and_sign_ins_expire():
    now = 0
    visitors = Visitors(lambda: now)
    used, kept, cookie = visitors.new_link_secret(), visitors.new_link_secret(), visitors.admit("token")
    now = LINK_SECONDS - 1
    assert visitors.spend_link(used)
    now = LINK_SECONDS
    assert not visitors.spend_link(kept)
    assert visitors.find(cookie)
    now = SIGN_IN_SECONDS
    assert not visitors.find(cookie)


def test_one_token_cannot_push_out_the_others():
    visitors = Visitors()
    other = visitors.admit("other")
    cookies = [visitors.admit("busy") for _ in range(MAX_BROWSERS + 5)]
    assert [bool(visitors.find(cookie)) for cookie in cookies] == [False] * 5 + [True] * MAX_BROWSERS
    assert visitors.find(other)


def test_signing_in_leads_back_to_the_page_that_was_wanted_and_never_to_another_site(served, visit):
    token, visitor = served.token(), visit(None)
    shown = visitor.open("/search?q=a%26b").press("Sign in", secret=f" {token}\n")
    assert shown.main.select_one("[name=q]")["value"] == "a&b"
    for away in ("//other.example", "/\\other.example", "https://other.example", "/\t/other.example"):
        answer = visitor.http.post("/sign-in", data={"secret": token, "next": away}, follow_redirects=False)
        assert answer.headers["location"] == "/"


def test_the_cookie_is_for_the_page_alone(served, visit):
    token, visitor = served.token(), visit(None)

    def cookie(**headers):
        answer = visitor.http.post(
            "/sign-in", data={"secret": token}, headers=headers, follow_redirects=False
        )
        return answer.headers["set-cookie"].split("; ")

    plain = cookie()
    assert {"HttpOnly", "SameSite=lax"} <= set(plain)
    assert "Secure" not in plain
    assert token not in plain[0]
    assert is_signed_in(visitor)
    assert visitor.http.get(f"{served.api}/files/").status_code == 401
    assert visitor.http.post("/mcp", json={}).status_code == 401
    assert "Secure" in cookie(Origin=served.url.replace("http:", "https:"))


def test_two_servers_on_one_host_keep_their_own_cookies(served, second, visit):
    here, there = visit(), visit(None, second)
    there.http.cookies = here.http.cookies.jar
    assert not is_signed_in(there)
    there.sign_in(second.token())
    assert (is_signed_in(here), is_signed_in(there)) == (True, True)


def test_a_change_needs_the_form_of_this_sign_in(served, reviewer, visit):
    others = visit().open("/").html.select_one("[name=csrf]")["value"]
    own = reviewer.open("/").html.select_one("[name=csrf]")["value"]
    for address in (
        "/requests/1",
        "/conflicts/1",
        "/restore/a",
        "/undo",
        "/workflows/a",
        "/runs/1",
        "/sign-out",
    ):
        for form in ({}, {"csrf": others}, {"csrf": "é"}):
            refused = Shown(reviewer, reviewer.http.post(f"{address}?csrf={own}", data=form))
            assert (refused.status, "not from this sign-in" in refused.text) == (403, True)
        assert visit(None).http.post(address, data={"csrf": own}).status_code == 401
    foreign = {"Origin": "https://app.example"}
    assert reviewer.http.post("/sign-out", data={"csrf": own}, headers=foreign).status_code == 403
    assert reviewer.http.post("/sign-in", data={"secret": served.token()}, headers=foreign).status_code == 403
    assert reviewer.http.post("/undo", data={"csrf": own, "text": "x" * 300_000}).status_code == 413
    assert is_signed_in(reviewer)


def test_signing_out_ends_the_cookie_and_its_stream(reviewer, visit):
    copy = visit(None, cookies=dict(reviewer.http.cookies))
    with copy.http.stream("GET", "/events") as stream:
        lines = stream.iter_lines()
        assert next(lines).startswith("retry")
        reviewer.open("/").press("Sign out")
        with pytest.raises(httpx.RemoteProtocolError):
            list(lines)
    assert (is_signed_in(reviewer), is_signed_in(copy)) == (False, False)


def test_a_revoked_token_is_signed_out_at_once(served, visit):
    other, visitor = visit(agent := served.agent("read:/")), visit(None)
    token = served.token(agent)
    assert visitor.sign_in(token).texts("h1") == ["Inbox"]
    served.call("agent", "token", agent, "--revoke", token)
    assert (is_signed_in(visitor), is_signed_in(other)) == (False, True)


def test_guessing_is_limited(second, visit):
    guesser = visit(None, second, transport=httpx.HTTPTransport(local_address="127.0.0.2"))
    guesses = [f"{'#' * (number % 2)}guess-{number}" for number in range(MAX_FAILURES)]
    assert {guesser.sign_in(guess).status for guess in guesses} == {401}
    for guess in ("#another", "another"):
        refused = guesser.sign_in(guess)
        assert (refused.status, "Retry-After" in refused.response.headers) == (429, True)
    assert is_signed_in(visit("owner", second))
