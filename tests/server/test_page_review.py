"""The inbox: requests and conflicts."""

import pytest

from tests.server.page_visitor import propose
from vfs.server.page.changes import MAX_FILES, MAX_ROWS, Row, Side, side_by_side


@pytest.fixture
def proposer(served, top):
    return served.http(served.agent(f"propose:/{top}"))


def test_a_request_shows_fields_and_lines_and_lands_when_approved(served, reviewer, proposer, top, mounted):
    (mounted / "a.md").write_text("---\nrole: lead\n---\nsame\nup to 10 units\n")
    new = "---\nrole: head\n---\nsame\nup to 50 units\nmore\n"
    address = propose(served, proposer, {f"{top}/a.md": new}, f"Promote in {top}")
    shown = reviewer.open("/").follow(f"Promote in {top}")
    assert shown.rows(".fields")[1:] == [["role", '"lead"', '"head"']]
    assert shown.rows(".lines") == [
        ["4", "same", "4", "same"],
        ["5", "up to 10 units", "5", "up to 50 units"],
        ["", "", "6", "more"],
    ]
    assert shown.texts("mark") == ["10", "50"]
    assert ["2", "role: lead", "2", "role: head"] in shown.follow("Compare by lines").rows(".lines")
    done = shown.press("Approve", text="Fine\r\nby me")
    assert "landed as commit" in done.text
    assert done.texts("#answer button[value]") == ["Comment"]
    assert done.main.select(".words")[-1].text == "Fine\nby me"
    assert (mounted / "a.md").read_text() == new
    assert not reviewer.open("/").main.select(f"[href='{address}']")
    assert reviewer.open("/?show=decided").main.select(f"[href='{address}']")


def test_an_answer_is_about_the_revision_that_was_shown(served, reviewer, proposer, top, mounted):
    address = propose(served, proposer, {f"{top}/a": "harmless\n"})
    seen = reviewer.open(address)
    revision = int(seen.main.select_one("[name=revision]")["value"])
    propose(served, proposer, {f"{top}/a": "swapped\n"})
    # Another tab has since been shown the new one.
    assert "swapped" in reviewer.open(address).text
    for button in ("Approve", "Reject", "Request changes"):
        refused = seen.press(button, text="my reasons")
        assert (refused.status, refused.texts("textarea")) == (409, ["my reasons"])
    assert {seen.press("Approve", revision=given).status for given in ("", "0")} == {400}
    assert reviewer.open(f"{address}?revision={revision}").status == 409
    assert not (mounted / "a").exists()
    seen.press("Comment", text="About the first")
    assert served.json("request", "show", address.split("/")[2])["comments"][-1]["revision"] == revision


def test_changes_can_be_asked_for_and_files_decided_one_by_one(served, reviewer, proposer, top, mounted):
    odd = "odd %41\udcff\n?.txt"
    address = propose(served, proposer, {f"{top}/{odd}": "yes\n", f"{top}/other": "no\n"})
    assert "The comment is empty" in reviewer.open(address).press("Comment").text
    shown = reviewer.open(address).press("Request changes", text="Drop one")
    assert shown.texts(".lead .badge") == ["changes requested"]
    shown = shown.press("Approve", path=shown.main.select_one("[name=path]")["value"])
    assert [path.name for path in mounted.iterdir()] == [odd]
    assert shown.press("Reject").texts(".change .badge") == ["create", "merged", "create", "rejected"]
    assert [path.name for path in mounted.iterdir()] == [odd]


def test_only_another_person_decides(served, visit, top, mounted):
    agent = served.agent(f"propose:/{top}")
    address = propose(served, served.http(agent), {f"{top}/a": "text\n"})
    own = visit(agent).open(address)
    assert own.texts("#answer button[value]") == ["Withdraw", "Comment"]
    assert own.press("Comment", action="approve").status == 403
    outsider = visit(served.agent("--person", "write:/", f"hide:/{top}"))
    assert outsider.open(address).text == outsider.open("/requests/999999").text.replace(
        "999999", address[10:]
    )
    assert own.press("Withdraw").texts(".lead .badge") == ["withdrawn"]
    assert not (mounted / "a").exists()


def test_a_request_that_no_longer_merges_says_so(served, reviewer, proposer, top, mounted):
    (mounted / "a").write_text("one\n")
    address = propose(served, proposer, {f"{top}/a": "two\n"})
    (mounted / "a").write_text("three\n")
    shown = reviewer.open(address)
    assert shown.texts(".lead .badge") == ["in conflict"]
    assert shown.texts(".bad a") == [f"/{top}/a"]
    assert shown.press("Approve").status == 409
    assert (mounted / "a").read_text() == "three\n"


def test_a_large_request_comes_in_pages_and_says_what_is_cut(served, reviewer, proposer, top):
    files = {f"{top}/f{number:02}": "x\n" for number in range(MAX_FILES)}
    files |= {f"{top}/long": "line\n" * 20_000 + "the end\n", f"{top}/wide": "w" * 500_000 + " the end\n"}
    first = reviewer.open(propose(served, proposer, files))
    assert len(first.texts(".change")) == MAX_FILES
    assert "2 more changes did not fit" in first.text
    rest = first.follow("Show the next")
    assert len(rest.rows(".lines")) == MAX_ROWS + 1
    assert "the end" not in rest.text
    wholes = [reviewer.http.get(link["href"]) for link in rest.main.select(".remark.warn a")]
    assert [whole.text.endswith("the end\n") for whole in wholes] == [True, True]
    assert wholes[0].headers["content-type"].startswith("text/plain")
    rest.press("Reject")


def test_rows_keep_their_numbers_and_show_what_only_a_line_ending_changed():
    hunks = "@@ -1 +1 @@\n-a\r\n+a\n@@ -9,2 +9 @@\n--b\n-c\n+-b\n\\ No newline at end of file\n"
    assert side_by_side(hunks, 10) == (
        [
            Row("changed", Side(1, "a", note="CRLF"), Side(1, "a", note="LF")),
            Row("gap"),
            Row("changed", Side(9, "-b", note="LF"), Side(9, "-b", note="no newline")),
            Row("changed", Side(10, "c"), None),
        ],
        False,
    )


@pytest.mark.parametrize(
    ("button", "kept"),
    [("Keep the earlier", "first\n"), ("Keep the later", "second\n"), ("Leave", "second\n")],
)
def test_a_conflict_shows_both_sides_and_is_resolved(reviewer, http, top, mounted, button, kept):
    (mounted / "a.html").write_text("base\n")
    (mounted / "a.html").read_text()
    http.put(f"/files/{top}/a.html", content="first\n")
    (mounted / "a.html").write_text("second\n")
    shown = reviewer.open("/").follow(f"/{top}/a.html")
    assert shown.rows(".lines") == [["1", "first", "1", "second"]]
    sides = [reviewer.http.get(link["href"]) for link in shown.main.select(".sides a")]
    assert [side.text for side in sides] == ["first\n", "second\n"]
    assert {side.headers["content-type"] for side in sides} == {"application/octet-stream"}
    inbox = shown.press(next(label for label in shown.texts("button") if label.startswith(button)))
    assert "is resolved" in inbox.text
    assert f"/{top}/a.html" not in inbox.text
    assert (mounted / "a.html").read_text() == kept


def test_a_new_record_and_a_conflict_on_one_are_shown_by_fields(served, reviewer, proposer, http, top):
    record, path = "---\nage: {}\n---\nAda\n".format, f"/files/{top}/ada.md"
    shown = reviewer.open(propose(served, proposer, {f"{top}/ada.md": record(1)}))
    assert (shown.rows(".fields")[1:], shown.rows(".lines")) == ([["age", "none", "1"]], [["4", "Ada"]])
    shown.press("Approve")
    base = http.get(path).headers["etag"]
    for age in (2, 3):
        http.put(path, content=record(age), headers={"Cairn-Base": base})
    shown = reviewer.open("/").follow(f"/{top}/ada.md")
    assert shown.rows(".fields") == [["Field", "Earlier", "Later"], ["age", "2", "3"]]
    assert "too large" not in shown.text
    assert ["2", "age: 2", "2", "age: 3"] in shown.follow("Compare by lines").rows(".lines")
    shown.press("Leave the file as it is now")
