"""Signed links and public folders."""

import pytest

from backends import CairnError
from backends.postgres.driver.connection import connect
from tests.observing import fill
from tests.server.served import problem


@pytest.fixture(scope="module")
def anyone(served):
    return served.http(None)


def test_a_link_follows_its_file_until_it_is_revoked(served, anyone, top, mounted):
    (mounted / "a b.txt").write_text("one")
    link = served.call("share", mounted / "a b.txt", "--for", "1h").strip()
    assert anyone.get(link).text == "one"
    (mounted / "a b.txt").rename(mounted / "c.txt")
    (mounted / "c.txt").write_text("two")
    (mounted / "a b.txt").write_text("another")
    assert anyone.get(link, headers={"Range": "bytes=1-"}).text == "wo"
    assert anyone.put(link, content="x").status_code == 405
    start, _, rest = link.rpartition("/")
    assert problem(anyone.get(f"{start[:-1]}{'01'[start[-1] == '0']}/{rest}"), 404)
    assert f"/{top}/c.txt" in [one["path"] for one in served.json("share", "--list")]
    served.call("share", "--revoke", link)
    assert "revoked" in problem(anyone.get(link), 404)


def test_a_link_expires(served, anyone, top, mounted):
    fill(mounted, "a")
    link = served.json("share", f"/{top}/a", "--for", "0.001s")["url"]
    assert "expired" in problem(anyone.get(link), 404)
    made = served.json("share", f"/{top}/a")
    with connect(served.site.embedded.url) as admin:
        (lasts,) = admin.execute(
            "select expires - created from cairnfs.share where id = %s", [made["id"]]
        ).fetchone()
    assert lasts.total_seconds() == 3600


def test_a_folders_link_shows_that_folder_alone(served, anyone, top, mounted):
    fill(mounted, "open/inner/a", "secret")
    (mounted / "open/out").symlink_to("../secret")
    link = served.call("share", f"/{top}/open").strip()
    assert [entry["path"] for entry in anyone.get(link).json()["entries"]] == ["/inner", "/out"]
    assert anyone.get(f"{link}/inner/a").content == (mounted / "open/inner/a").read_bytes()
    for way in ("out", "%2E%2E/secret", "inner/%2E%2E%2F%2E%2E/secret"):
        assert anyone.get(f"{link}/{way}").status_code == 404


def test_a_link_shows_no_more_than_its_maker_still_sees(served, anyone, top, mounted):
    fill(mounted, "a")
    with pytest.raises(CairnError, match="Only a person"):
        served.call("--as", served.agent("write:/"), "share", f"/{top}/a")
    person = served.agent("--person", f"read:/{top}")
    with pytest.raises(CairnError, match="owner"):
        served.call("--as", person, "share", f"/{top}", "--public")
    link = served.call("--as", person, "share", f"/{top}/a").strip()
    assert anyone.get(link).status_code == 200
    served.call("agent", "set", person, "read:/elsewhere")
    assert anyone.get(link).status_code == 404


def test_a_public_folder_needs_no_token_and_all_else_does(served, anyone, top, mounted):
    fill(mounted, "site/a", "site-private")
    (mounted / "site/out").symlink_to("../site-private")
    assert anyone.get(f"/files/{top}/site/a").status_code == 401
    served.call("share", f"/{top}/site", "--public")
    assert anyone.get(f"/files/{top}/site/a").status_code == 200
    assert anyone.get(served.call("share", "--stable", f"/{top}/site/a").strip()).status_code == 200
    assert anyone.get(f"/files/{top}/site/out").status_code == 404
    private, absent = (anyone.get(f"/files/{top}/{name}") for name in ("site-private", "absent"))
    assert (private.status_code, private.text) == (401, absent.text)
    assert anyone.get(f"/files/{top}/site/a?at=1").status_code == 401
    assert anyone.put(f"/files/{top}/site/a", content="x").status_code == 401
    served.call("share", "--revoke", f"/{top}/site")
    assert anyone.get(f"/files/{top}/site/a").status_code == 401


@pytest.mark.parametrize("options", [(), ("--public",)])
def test_a_browser_can_walk_a_shared_folder(served, visit, top, mounted, options):
    (mounted / "in ner").mkdir()
    (mounted / "in ner/<b>%41?.txt").write_text("inside")
    share = served.json("share", f"/{top}", *options)
    guest = visit(None)
    inner = guest.open(share["url"]).follow("in ner/")
    assert guest.http.get(inner.link("<b>%41?.txt")).text == "inside"
    served.call("share", "--revoke", share["id"])
