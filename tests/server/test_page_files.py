"""Browsing the tree: folders, Markdown, tables and odd files."""

import os

import pytest

from backends.postgres.driver.connection import connect
from vfs.server.page.tables import PAGE_ROWS
from vfs.server.page.tree import MAX_LINES, PAGE_ENTRIES

NAMES = [
    "a?b=c",
    "#1",
    "50%",
    "%2F",
    "two\nlines",
    "back\\slash",
    " é+&",
    "not-utf8-\udcff",
    "<b>\"'",
    "\u202egnp",
]


def test_every_name_can_be_opened_downloaded_and_traced(reviewer, top, mounted):
    (mounted / (folder := "".join(NAMES))).mkdir()
    for number, name in enumerate(NAMES):
        (mounted / folder / name).write_text(f"text {number}\n")
    listing = reviewer.open(reviewer.file(top).main.select_one(".files a")["href"])
    assert {"two\\nlines", "not-utf8-\\xff", "\\u202egnp", "<b>\"'"} < set(listing.texts(".files a"))
    texts = []
    for link in listing.main.select(".files a"):
        shown = reviewer.open(link["href"])
        texts += shown.texts(".source li")
        assert reviewer.http.get(shown.link("Download")).text == f"{texts[-1]}\n"
        assert shown.follow("History").follow("View").texts(".source li") == texts[-1:]
    assert sorted(texts) == [f"text {number}" for number in range(len(NAMES))]


def test_a_large_folder_comes_in_pages(served, reviewer, top, tmp_path):
    for name in (names := [f"{number:03}" for number in range(PAGE_ENTRIES + 3)]):
        (tmp_path / name).touch()
    served.call("import", tmp_path, f"/{top}")
    first = reviewer.file(top)
    assert first.texts(".files a") + first.follow("Next entries").texts(".files a") == names


def test_markdown_has_its_fields_and_links_that_work(reviewer, top, mounted):
    (mounted / "sub").mkdir()
    (mounted / "sub/a b.md").write_text("# Deep part\n")
    (mounted / f"{top}-old.md").write_text("renamed\n")
    (mounted / "dot.png").write_bytes(b"\x89PNG\0")
    (mounted / "sub/README.md").write_text(
        f"---\ntags: [x, y]\nsee: '[[{top}-old]]'\n---\n# Main\n\n"
        f"[near](<a b.md#Deep-part>) [up](../dot.png) [[{top}-old|wiki]] [[no-such-note]] `[[code]]` "
        "[web](https://example.com/a?b=1&c=2) ![dot](../dot.png)\n\n| n |\n|--:|\n| 1 |\n"
    )
    (mounted / f"{top}-old.md").rename(mounted / "new.md")
    shown = reviewer.file(f"{top}/sub")
    assert shown.texts(".matter > *") == ["tags", "x, y", "see", f"{top}-old"]
    assert shown.link("near") == f"/tree/{top}/sub/a%20b.md#h-deep-part"
    assert shown.follow("near").texts("#h-deep-part") == ["Deep part"]
    assert shown.link("wiki") == shown.link(f"{top}-old") == f"/tree/{top}/new.md"
    assert (shown.texts(".broken"), shown.texts("code")) == (["no-such-note"], ["[[code]]"])
    assert shown.link("web") == "https://example.com/a?b=1&c=2"
    assert shown.texts("td.right") == ["1"]
    for page in (shown, shown.follow("up")):
        assert reviewer.http.get(page.main.img["src"]).content == b"\x89PNG\0"


def test_markdown_can_name_no_script_no_other_site_and_no_route(reviewer, top, mounted):
    (mounted / "secret.txt").write_text("text")
    (mounted / "pretend.png").symlink_to("secret.txt")
    (mounted / "a.md").write_text(
        "---\nurl: javascript:alert(1)\n'<i>': <script>alert(1)</script>\n---\n<script>alert(1)</script>\n\n"
        "<img src=x onerror=alert(1)> [a](javascript:alert(1)) [b](JaVa&#x53;cript:alert(1)) <vbscript:x> "
        "[c](data:image/png;base64,AA) [d](//other.example) [e](/sign-out) [f](../../../../undo) "
        "[g](ssh://h) "
        '![h](https://other.example/p.png) ![i](//other.example/p.png) ![j](/requests/1) [[k"><i>|<i>]] '
        '![" onerror="alert(1)](pretend.png) &#x202e;\n\n```"><i>\n<i>\n```\n'
    )
    article = reviewer.file(f"{top}/a.md").main.article
    assert {tag.name for tag in article.select("*")} == {
        "dl",
        "dt",
        "dd",
        "div",
        "p",
        "a",
        "img",
        "pre",
        "code",
    }
    assert {name for tag in article.select("*") for name in tag.attrs} == {
        *("class", "href", "rel", "src", "alt", "loading")
    }
    assert [a["href"] for a in article.select("[href]")] == [
        *("/tree/sign-out", "/tree/undo", "https://other.example/p.png", "/tree/requests/1")
    ]
    assert [image["src"] for image in article.select("img")] == [f"/image/{top}/pretend.png"]
    assert reviewer.open(f"/image/{top}/pretend.png").status == 415
    assert "\\u202e" in article.text


@pytest.mark.parametrize("name", ["a.html", "a.js", "a.css", "a.xml", "a.pdf", "a.svg", "a.txt"])
def test_no_file_goes_out_as_something_that_runs(reviewer, top, mounted, name):
    (mounted / name).write_text("<script>alert(1)</script>")
    headers = reviewer.http.get(f"/raw/{top}/{name}").headers
    kinds = {"a.svg": "image/svg+xml", "a.txt": "text/plain"}
    assert headers["content-type"].partition(";")[0] == kinds.get(name, "application/octet-stream")
    assert headers["content-disposition"].startswith("inline" if name == "a.txt" else "attachment")
    assert headers["content-security-policy"].startswith("sandbox; default-src 'none'")
    assert headers["cross-origin-resource-policy"] == "same-origin"


def test_huge_and_odd_files_are_bounded_and_say_so(reviewer, top, mounted):
    aliases = "".join(f"k{n + 1}: &k{n + 1} [{f'*k{n}, ' * 9}]\n" for n in range(12))
    files = {
        "lines.txt": ("line\n" * 300_000, "Only the start"),
        "large.md": ("word " * 60_000, "too large to lay out"),
        "dense.md": ("*a* " * 60_000, "too large to lay out"),
        "references.md": (f"[r]: https://example.com/{'a' * 100_000}\n\n" + "[r] " * 10_000, "r r r"),
        "aliases.md": (f"---\nk0: &k0 x\n{aliases}---\nbody", "body"),
        "nested.md": (">" * 5000 + "[" * 5000, ""),
        "faulty.md": ("---\n: [\n---\nstill here", "still here"),
        "wide.csv": ("a," * 5000 + "\n", "first 100 of 5,001 columns"),
        "binary.md": ("\0\1", "not text"),
        "empty.md": ("", "is empty"),
    }
    for name, (text, said) in files.items():
        (mounted / name).write_text(text)
        shown = reviewer.file(f"{top}/{name}")
        assert (shown.status, said in shown.text) == (200, True), name
        assert len(shown.response.content) < 2 << 20, name
    assert len(reviewer.file(f"{top}/lines.txt").texts(".source li")) == MAX_LINES
    (mounted / "utf16.txt").write_text("grüß\r\n", "utf-16")
    assert reviewer.file(f"{top}/utf16.txt").texts(".source li") == ["grüß"]
    os.mkfifo(mounted / "pipe")
    assert "no content" in reviewer.file(f"{top}/pipe").text
    (mounted / "near").symlink_to("utf16.txt")
    (mounted / "far").symlink_to("/etc/hostname")
    assert reviewer.file(f"{top}/near").link("utf16.txt") == f"/tree/{top}/utf16.txt"
    assert "outside the workspace" in reviewer.file(f"{top}/far").text


def test_a_hidden_path_answers_as_a_missing_one(served, visit, top, mounted):
    visitor = visit(served.agent("--person", f"write:/{top}", f"hide:/{top}/secret*"))
    (mounted / "note.md").write_text(f"[[secret-{top}]]\n")
    path, since = f"{top}/secret-{top}.md", served.json("log", "-n", "1")[0]["commit"]
    addresses = [f"/{start}/{path}" for start in ("tree", "raw", "image", "history", "workflows")]
    addresses += [f"/tree/{top}", f"/tree/{top}/note.md", f"/tree/{path}/x", f"/tree/{path}?at=now"]
    addresses += [
        f"/agents?path=/{path}",
        f"/search?q=zebra&path=/{path}",
        f"/search?q=zebra&exact=1&path=/{top}",
    ]
    addresses += [f"/restore/{path}?to={since}", f"/commits/{since + 2}", f"/history/{top}"]

    def answers():
        return [(shown.status, shown.text) for shown in map(visitor.open, addresses)]

    missing = answers()
    (served.owner / path).write_text("zebra\n")
    assert served.json("log", "-n", "1")[0]["commit"] == since + 2
    assert answers() == missing


def test_a_base_is_a_table_that_sorts_filters_and_links(reviewer, top, mounted):
    for base in ("firms", "people"):
        (mounted / base).mkdir()
    (mounted / "firms/BASE.yaml").write_text("fields: {name: text}\n")
    (mounted / "firms/acme.md").write_text("---\nname: Acme\n---\n")
    (mounted / "people/BASE.yaml").write_text(
        "fields: {full age: number, tags: list, firm: {type: relation, to: ../firms}}\n"
    )
    (mounted / "people/a.md").write_text("---\nfull age: 30\ntags: [x, <y>]\nfirm: acme\n---\n")
    (mounted / "people/b\udcff.md").write_text("---\nfull age: 4\n---\nthe odd one\n")
    shown = reviewer.file(f"{top}/people")
    assert [[" ".join(cell.split()) for cell in row] for row in shown.rows(".data")] == [
        ["file", "full age", "tags", "firm"],
        ["a", "30", "x, <y>", "acme"],
        ["b\ufffd", "4", "", ""],
    ]
    assert "the odd one" in shown.follow("b\ufffd").text
    assert shown.follow("acme").texts(".matter dd") == ["Acme"]
    assert shown.follow("full age").texts("td:nth-child(2)") == ["4", "30"]
    assert shown.press("Filter", where="firm=eq.acme").texts("td:first-child") == ["a"]
    refused = shown.press("Filter", where="frim=eq.acme")
    assert (refused.status, "firm" in refused.text) == (400, True)
    assert "BASE.yaml" in reviewer.file(f"{top}/people", "?view=files").texts(".files a")


def test_a_sources_table_and_a_csv_file_come_in_pages(served, site, reviewer, top, mounted):
    url = site.embedded.url.replace("/cairnfs?", "/paged?")
    with connect(site.embedded.url) as admin:
        admin.execute("create database paged")
    with connect(url) as application:
        application.execute("create table item (id int primary key, note text)")
        application.execute("insert into item select n, 'a,\"' || n from generate_series(1, 103) n")
    served.call("source", "add", f"/{top}/db", url)
    try:
        (mounted / "copy.csv").write_bytes((mounted / "db/item.csv").read_bytes())
        for path in ("db/item", "db/item.csv", "copy.csv"):
            first = reviewer.file(f"{top}/{path}")
            rows = first.rows(".data") + first.follow("Next rows").rows(".data")[1:]
            assert len(first.rows(".data")) == 1 + PAGE_ROWS
            assert rows == [["id", "note"], *([str(n), f'a,"{n}'] for n in range(1, 104))]
        table = reviewer.file(f"{top}/db").follow("item/")
        assert table.press("Filter", where="id=gt.101").follow("id").follow("id").texts("td:first-child") == [
            *("103", "102")
        ]
        assert '"id": 7' in reviewer.file(f"{top}/db/item", "?view=files").follow("7.json").text
    finally:
        served.call("source", "remove", f"/{top}/db")


def test_bad_input_gets_a_page_that_explains(reviewer, top, mounted):
    (mounted / "a.csv").write_text("a\n1\n")
    csrf = reviewer.open("/").html.select_one("[name=csrf]")["value"]
    options = {
        "/": "agent show", f"/tree/{top}": "at after view", f"/tree/{top}/a.csv": "offset at",
        "/activity": "agent until", "/undo": "commit",
        "/search?q=a": "q path", "/search?q=a&exact=1": "q offset path", "/agents": "path",
        "/undo?agent=nobody&since=1h": "agent since until", f"/restore/{top}?to=now": "to seen start whole",
        "/commits/1": "path start whole", "/events?limit=0": "after",
    }  # fmt: skip
    starts = (
        "/requests/",
        "/conflicts/",
        "/commits/",
        "/runs/",
        "/tree/",
        "/history/",
        "/workflows/",
        "/no-such/",
    )
    form = f"csrf={csrf}&revision=1&keep=file&to=1&seen=1&since=1&until=1&text=a"
    for bad in ("%00", "%ff", "-1", "9" * 18, "9" * 40, "x" * 5000):
        for address, names in options.items():
            for name in names.split():
                shown = reviewer.open(f"{address}{'&' if '?' in address else '?'}{name}={bad}")
                assert shown.status < 500, (address, name, bad)
        for start in starts:
            assert reviewer.open(start + bad).status < 500, (start, bad)
        posts = [(f"/requests/{bad}", "action=approve"), (f"/conflicts/{bad}", ""), (f"/restore/{bad}", "")]
        posts += [(f"/runs/{bad}", f"action={action}") for action in ("cancel", "retry")]
        posts += [(f"/workflows/{bad}", ""), ("/undo", f"agent={bad}"), ("/undo", f"commit={bad}")]
        for address, more in posts:
            answer = reviewer.http.post(address, content=f"{form}&{more}")
            assert answer.status_code < 500, (address, more)
            assert answer.headers["content-type"].startswith("text/html")
    assert "no page at this address" in reviewer.open("/no-such").text
