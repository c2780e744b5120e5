"""Files over REST."""

import hashlib
import os
import random
import socket
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import quote

import pytest

from tests.observing import fill
from tests.server.served import problem
from tests.sources.application import Application

LARGE = random.Random(1).randbytes(9 << 20)


def test_a_large_file_goes_up_as_one_commit_and_comes_back(served, http, top, mounted):
    before = served.json("log", "-n", "1")[0]["commit"]
    chunks = (LARGE[at : at + 100_000] for at in range(0, len(LARGE), 100_000))
    put = http.put(f"/files/{top}/new/large.bin?message=Why", content=chunks)
    assert (put.status_code, put.json()["commit"]) == (201, before + 1)
    assert served.json("log", "-n", "1")[0]["message"] == "Why"
    assert (mounted / "new/large.bin").read_bytes() == LARGE
    got = http.get(f"/files/{top}/new/large.bin")
    assert (hashlib.md5(got.content).digest(), got.headers["etag"]) == (
        hashlib.md5(LARGE).digest(),
        put.headers["etag"],
    )
    part = http.get(f"/files/{top}/new/large.bin", headers={"Range": "bytes=4194000-4195000"})
    assert part.content == LARGE[4194000:4195001]


@pytest.mark.parametrize(
    ("asked", "status", "body", "given"),
    [
        ("bytes=2-4", 206, b"234", "bytes 2-4/10"),
        ("bytes=7-", 206, b"789", "bytes 7-9/10"),
        ("bytes=-2", 206, b"89", "bytes 8-9/10"),
        ("bytes=-20", 206, b"0123456789", "bytes 0-9/10"),
        ("bytes=8-99", 206, b"89", "bytes 8-9/10"),
        ("bytes=0-1,4-5", 200, b"0123456789", None),
        ("lines=1-2", 200, b"0123456789", None),
        ("bytes=10-", 416, None, "bytes */10"),
    ],
)
def test_ranges(http, top, mounted, asked, status, body, given):
    (mounted / "a").write_text("0123456789")
    got = http.get(f"/files/{top}/a", headers={"Range": asked})
    assert (got.status_code, got.headers.get("content-range")) == (status, given)
    assert body in (None, got.content)


def test_conditions(http, top, mounted):
    url = f"/files/{top}/a"
    assert http.put(url, content="x", headers={"If-Match": "*"}).status_code == 412
    tag = http.put(url, content="one", headers={"If-None-Match": "*"}).headers["etag"]
    assert http.put(url, content="x", headers={"If-None-Match": "*"}).status_code == 412
    assert http.get(url, headers={"If-None-Match": tag}).status_code == 304
    head = http.head(url)
    assert (head.headers["etag"], head.headers["content-length"], head.content) == (tag, "3", b"")
    (mounted / "a").write_text("two")
    assert "has changed" in problem(http.put(url, content="x", headers={"If-Match": tag}), 412)
    assert http.delete(url, headers={"If-Match": tag}).status_code == 412
    assert http.get(url, headers={"Range": "bytes=0-0", "If-Range": tag}).text == "two"
    assert http.delete(url, headers={"If-Match": http.head(url).headers["etag"]}).status_code == 200


def test_of_many_saves_from_one_version_one_lands(served, http, top):
    tag, other = http.put(f"/files/{top}/a", content="0").headers["etag"], served.http()

    def save(number):
        return (http, other)[number % 2].put(
            f"/files/{top}/a", content=str(number), headers={"If-Match": tag}
        )

    with ThreadPoolExecutor(8) as pool:
        statuses = [response.status_code for response in pool.map(save, range(8))]
    assert sorted(statuses) == [200] + [412] * 7
    assert http.get(f"/files/{top}/a").text == str(statuses.index(200))


def test_appends_and_edits_that_race_all_land(served, http, top, mounted):
    (mounted / "list").write_text("".join(f"todo {n}\n" for n in range(8)))
    clients = [http, served.http()]

    def work(n):
        clients[n % 2].post(f"/files/{top}/new/chat", content=f"{n}\n").raise_for_status()
        clients[n % 2].patch(
            f"/files/{top}/list", json={"old": f"todo {n}", "new": f"done {n}"}
        ).raise_for_status()

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(work, range(8)))
    assert sorted((mounted / "new/chat").read_text().split()) == list("01234567")
    assert (mounted / "list").read_text() == "".join(f"done {n}\n" for n in range(8))


def test_a_save_that_breaks_off_changes_nothing(served, http, top, mounted):
    (mounted / "a").write_text("kept")
    with socket.create_connection(("127.0.0.1", served.port)) as line:
        line.sendall(served.head_of("PUT", f"/files/{top}/a", http, len(LARGE)) + LARGE[: 6 << 20])
        line.shutdown(socket.SHUT_WR)
        line.recv(1)
    assert http.get(f"/files/{top}/a").text == "kept"


def test_the_root_is_listed_with_or_without_its_slash(served, http, top):
    listed = http.get("/files").json()
    assert top in [entry["name"] for entry in listed["entries"]]
    assert listed == http.get("/files/").json()
    assert problem(served.http(None).get("/files"), 401)


def test_a_listing_comes_in_pages(http, top, mounted):
    fill(mounted, *(f"f{n:02}" for n in range(25)), "folder/")
    names, after = [], {}
    while after is not None:
        page = http.get(f"/files/{top}", params={"limit": 10, **after}).json()
        names += [entry["name"] for entry in page["entries"]]
        after = page["next"] and {"after": page["next"]}
    assert names == sorted(os.listdir(mounted))


@pytest.mark.parametrize(
    "name", [b"a b+c%20", b"q?x=1#y", b"line\nbreak", b"\xff\xfe", "日本".encode(), b"..."]
)
def test_any_name(http, top, mounted, name):
    put = http.put(f"/files/{top}/{quote(name)}", content="text")
    assert os.listdir(os.fsencode(mounted)) == [name]
    assert http.get(http.base_url.join(put.headers["location"])).text == "text"
    assert [os.fsencode(entry["name"]) for entry in http.get(f"/files/{top}/").json()["entries"]] == [name]


def test_the_past_and_a_stable_address(served, http, top, mounted):
    first = http.put(f"/files/{top}/a", content="one").json()["commit"]
    stable = served.call("share", "--stable", f"/{top}/a").strip()
    (mounted / "a.new").write_text("two")
    (mounted / "a.new").rename(mounted / "a")
    (mounted / "a").rename(mounted / "b")
    assert http.get(stable).text == "two"
    assert (http.get(f"/files/{top}/a?at={first}").text, http.get(f"{stable}?at={first}").text) == (
        "one",
        "one",
    )
    assert served.http(None).get(stable).status_code == 401
    assert served.http(served.agent("read:/elsewhere")).get(stable).status_code == 404
    assert http.post("/restore", json={"path": f"/{top}/b", "to": str(first)}).status_code == 200
    assert http.get(stable).text == "one"


def test_a_folder_goes_only_when_asked_and_comes_back_by_undo(http, top, mounted):
    fill(mounted, "d/a", "d/e/b")
    assert problem(http.delete(f"/files/{top}/d"), 409)
    commit = http.delete(f"/files/{top}/d?recursive=true").json()["commit"]
    assert os.listdir(mounted) == []
    assert len(http.get("/diff", params={"commit": commit}).json()) >= 2
    http.post("/undo", json={"commit": commit}).raise_for_status()
    assert (mounted / "d/e/b").exists()


def test_a_symbolic_link_leads_nowhere_that_the_view_does_not(served, top, mounted):
    fill(mounted, "open/a", "secret")
    for name, target in (("near", "a"), ("out", "../secret"), ("host", "/etc/hostname"), ("loop", "loop")):
        (mounted / "open" / name).symlink_to(target)
    http = served.http(served.agent(f"read:/{top}/open"))
    statuses = {
        name: http.get(f"/files/{top}/open/{name}").status_code for name in ("near", "out", "host", "loop")
    }
    assert statuses == {"near": 200, "out": 404, "host": 409, "loop": 409}
    assert http.get(f"/files/{top}/open/%2E%2E/secret").status_code == 404


def test_review(served, http, top, mounted):
    proposer = served.http(agent := served.agent(f"propose:/{top}"))
    put = proposer.put(f"/files/{top}/a.md", content="new\n")
    assert put.status_code == 202
    at = f"/requests/{put.json()['request']}"
    assert [one["paths"] for one in http.get("/requests", params={"agent": agent}).json()] == [
        [f"/{top}/a.md"]
    ]
    shown = http.get(at).json()
    assert "+new" in shown["changes"][0]["diff"]
    assert problem(proposer.post(f"{at}/approve"), 403)
    http.post(f"{at}/comments", json={"text": "Say more."}).raise_for_status()
    assert [one["text"] for one in proposer.get(at).json()["comments"]] == ["Say more."]
    proposer.put(f"/files/{top}/a.md", content="more\n")
    assert problem(http.post(f"{at}/approve", json={"revision": shown["revision"]}), 409)
    http.post(f"{at}/approve", json={"revision": http.get(at).json()["revision"]}).raise_for_status()
    assert (mounted / "a.md").read_text() == "more\n"


def test_finding_keeps_to_the_view(served, top, mounted):
    for name in ("shown.md", "secret.md"):
        (mounted / name).write_text(f"The quokka of {top}.\n")
    http = served.http(served.agent(f"read:/{top}/shown.md"))
    shown = [f"/{top}/shown.md"]
    assert [hit["path"] for hit in http.get("/search?q=quokka").json()["hits"]] == shown
    assert [line["path"] for line in http.get("/grep", params={"pattern": "quok+a"}).json()] == shown
    assert "secret" not in http.get("/log").text


def test_a_save_past_a_quota_is_kept_once_however_often_it_is_tried(served, http, top, mounted):
    served.call("agent", "quota", agent := served.agent("write:/"), "--bytes", "1K")
    headers, path = {"Authorization": f"Bearer {served.token(agent)}"}, f"/files/{top}"
    http.put(f"{path}/a", content=b"a" * 1000, headers=headers).raise_for_status()
    for name, text in (("b", b"b" * 100), ("a", bytes(range(256)) * 4000)):
        for _ in range(2):
            refusal = http.put(f"{path}/{name}", content=text, headers=headers)
            assert f"Your text is in /{top}/{name}.rejected" in problem(refusal, 507)
        assert http.get(f"{path}/{name}.rejected", headers=headers).content == text
        assert http.get(f"{path}/{name}.1.rejected", headers=headers).status_code == 404
    problem(http.post(f"{path}/c", content=b"c" * 100, headers=headers | {"Cairn-Keep-Refused": "no"}), 507)
    assert http.get(f"{path}/c.rejected", headers=headers).status_code == 404
    assert {file.name: file.read_bytes() for file in mounted.iterdir()} == {"a": b"a" * 1000}


def test_tables_and_the_control_folder(served, http, top):
    application = Application(served.site)
    application.sql("create table item (id int primary key, n int); insert into item values (1, 5), (2, 50)")
    served.call("source", "add", f"/{top}/db", application.url, "--writable")
    try:
        assert http.get(f"/files/{top}/db/item.csv?n=gt.10").text == "id,n\n2,50\n"
        tag = http.get(row := f"/files/{top}/db/item/1.json").headers["etag"]
        http.put(row, json={"id": 1, "n": 6}, headers={"If-Match": tag}).raise_for_status()
        assert http.put(row, json={"id": 1, "n": 7}, headers={"If-Match": tag}).status_code == 412
        tried = http.post(f"/files/{top}/db/item.csv?upsert=id&dry-run", content="id,n\n2,8\n3,8\n")
        assert tried.json()["loaded"].startswith("1 inserted, 1 updated, 0 deleted")
        assert "dry-run" in problem(http.post(f"/files/{top}/plain.csv?dry-run", content="x"), 400)
        http.post(f"/files/{top}/db/item.csv", content="id,n\n3,9\n").raise_for_status()
        assert "many" in problem(http.put(row, json={"id": 1, "n": "many"}), 400)
        for name in ("x.json", "new.json", "1.tmp.json", "7.json"):
            copy = http.put(f"/files/{top}/db/item/{name}", json={"id": 1, "n": 8})
            assert "the row in it is 1.json" in problem(copy, 400)
        for name, text in (("1.tmp.json", '{"id": '), ("7.json", "")):
            problem(http.put(f"/files/{top}/db/item/{name}", content=text), 400)
        assert application.sql("select n from item order by id") == [(6,), (50,), (9,)]
    finally:
        served.call("source", "remove", f"/{top}/db")
    assert "owner" in http.get("/files/.vfs/status").text
    assert "events" in problem(http.get("/files/.vfs/watch"), 400)


def test_a_condition_is_honoured_or_refused_and_never_ignored(http, top, mounted):
    path, edit = f"/files/{top}/a", {"old": "one", "new": "1"}
    first = http.put(path, content="one\n")
    stale = {"If-Match": first.headers["etag"]}
    current = {"If-Match": http.put(path, content="one\ntwo\n").headers["etag"]}
    assert problem(http.patch(path, json=edit, headers=stale), 412)
    assert problem(http.patch(path, json=edit, headers={"If-None-Match": "*"}), 400)
    move = {"path": f"/{top}/a", "to": f"/{top}/b"}
    assert "If-Match" in problem(http.post("/move", json=move, headers=stale), 400)
    http.patch(path, json=edit, headers=current)
    assert (mounted / "a").read_text() == "1\ntwo\n"
    http.post("/restore", json={"path": f"/{top}/a", "to": first.json()["commit"]})
    assert (mounted / "a").read_text() == "one\n"


def test_refusals_of_a_form_a_bad_record_and_a_full_folder(http, top, mounted):
    for send in (http.put, http.post):
        assert "not a form" in problem(send(f"/files/{top}/a", files={"file": b"x"}), 415)
    assert not (mounted / "a").exists()
    (mounted / "BASE.yaml").write_text("fields: {age: number}\n")
    assert "a.md.rejected" in problem(http.put(f"/files/{top}/a.md", content="---\nage: old\n---\n"), 422)
    assert "`recursive`" in problem(http.delete(f"/files/{top}"), 409)
