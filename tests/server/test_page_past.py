"""History, restore, undo, search, and who has which access."""

from vfs.server.page.history import PAGE_SAVES


def test_a_past_version_is_shown_and_restored(served, reviewer, top, mounted):
    (mounted / "old.txt").write_text("one\n")
    (mounted / "old.txt").rename(mounted / "a.txt")
    (mounted / "a.txt").write_text("two\n")
    history = reviewer.file(f"{top}/a.txt").follow("History")
    assert history.follow(f"write /{top}/a.txt").rows(".lines") == [["1", "one", "1", "two"]]
    versions = [reviewer.open(link["href"]) for link in history.main.select("[aria-label^=View]")]
    assert [version.texts(".source li") for version in versions] == [["two"], ["one"], ["one"]]
    assert [len(row.select("[aria-label^=Restore]")) for row in history.main.select(".saves li")] == [0, 1, 1]
    assert reviewer.http.get(versions[2].link("Download")).text == "one\n"
    preview = versions[1].follow("restore this version")
    assert preview.rows(".lines") == [["1", "two", "1", "one"]]
    (mounted / "a.txt").write_text("three\n")
    assert preview.press("Restore").status == 409
    assert (mounted / "a.txt").read_text() == "three\n"
    assert "Restored: 1 change" in versions[1].follow("restore this version").press("Restore").text
    assert (mounted / "a.txt").read_text() == "one\n"


def test_a_removed_file_is_brought_back(reviewer, top, mounted):
    (mounted / "a").write_text("kept\n")
    (mounted / "a").unlink()
    reviewer.file(f"{top}/a").follow("Look in its history").follow("Bring back…").press("Restore")
    assert (mounted / "a").read_text() == "kept\n"


def test_a_restore_by_someone_who_may_only_read_changes_nothing(served, visit, top, mounted):
    (mounted / "a").write_text("one\n")
    commit = served.json("log", "-n", "1")[0]["commit"]
    (mounted / "a").write_text("two\n")
    reader = visit(served.agent("--person", f"read:/{top}"))
    csrf = reader.open("/").html.select_one("[name=csrf]")["value"]
    form = {"csrf": csrf, "to": commit, "seen": served.json("log", "-n", "1")[0]["commit"]}
    assert reader.http.post(f"/restore/{top}/a", data=form).status_code in (403, 409)
    assert (mounted / "a").read_text() == "two\n"


def test_an_agent_is_undone_as_far_as_was_shown(served, reviewer, top, mounted):
    writer = served.http(agent := served.agent(f"write:/{top}"))
    (mounted / "a").write_text("1\n2\n3\n4\n")
    writer.put(f"/files/{top}/a", content="bad\n2\n3\n4\n", params={"message": "write /harmless"})
    (mounted / "a").write_text((mounted / "a").read_text().replace("4", "good"))
    activity = reviewer.open(f"/activity?agent={agent}")
    assert (activity.texts(".saves .strong"), activity.texts(".saves .path")) == (
        ["write /harmless"],
        [f"write /{top}/a"],
    )
    preview = activity.press("Show what would change")
    assert (preview.texts("del"), preview.texts("ins")) == (["bad"], ["1"])
    assert (mounted / "a").read_text().startswith("bad")
    writer.put(f"/files/{top}/later", content="not shown\n")
    assert "Undone: 1 change" in preview.press("Undo").text
    assert (mounted / "a").read_text() == "1\n2\n3\ngood\n"
    assert (mounted / "later").exists()


def test_a_commit_is_undone_unless_it_conflicts(served, reviewer, top, mounted):
    for text in ("one\n", "two\n", "three\n"):
        (mounted / "a").write_text(text)
    last, middle, _ = (save["commit"] for save in served.json("log", f"/{top}/a"))
    clashing = reviewer.open(f"/undo?commit={middle}")
    assert (clashing.texts(".bad a"), clashing.texts("button")) == ([f"/{top}/a"], [])
    reviewer.open(f"/commits/{last}").follow("Undo…").press("Undo")
    assert (mounted / "a").read_text() == "two\n"
    undo = served.json("log", f"/{top}/a")[0]["commit"]
    (mounted / "a").write_text("three\n")
    for address in ("/activity", f"/commits/{last}", f"/undo?commit={last}"):
        assert f"undone by commit {undo}" in reviewer.open(address).text
    again = served.http(served.agent(f"write:/{top}")).post("/undo", json={"commit": last}).json()
    assert (again["commit"], again["undone_by"], (mounted / "a").read_text()) == (None, [undo], "three\n")


def test_history_comes_in_pages_with_nothing_lost(served, reviewer, top, mounted):
    for number in range(PAGE_SAVES + 2):
        (mounted / f"f{number}").write_text("x")
    first = reviewer.open(f"/history/{top}")
    assert first.texts(".strong") + first.follow("Older").texts(".strong") == [
        save["message"] for save in served.json("log", f"/{top}", "-n", "100")
    ]


def test_search_leads_to_the_line(reviewer, top, mounted):
    (mounted / "a.txt").write_text("first\nthe <b>Walrus</b> owns billing (all of it)\n")
    search = reviewer.open("/search")
    found = search.press("Search", q="who own walrus", path=f"/{top}")
    assert (found.texts(".strong"), found.texts("mark")) == ([f"/{top}/a.txt"], ["Walrus", "owns"])
    exact = search.press("Search", q="(ALL of", path=f"/{top}", exact="1")
    assert exact.texts("mark") == ["(all of"]
    assert exact.link("line 2").endswith("#L2")
    assert exact.follow("line 2").texts("#L2") == ["the <b>Walrus</b> owns billing (all of it)"]
    assert "Nothing in your view" in search.press("Search", q="absent", path=f"/{top}").text


def test_the_owner_sees_who_has_which_access_and_lock(served, reviewer, visit, top, mounted):
    (mounted / "a").write_text("x")
    views = {
        "write": [f"write:/{top}"],
        "propose": ["read:/", f"propose:/{top}/a"],
        "hide": ["read:/", "hide:a"],
    }
    agents = {level: served.agent(*rules) for level, rules in views.items()}
    served.call("--as", agents["write"], "lock", f"/{top}/a")
    shown = reviewer.file(f"{top}/a").follow("Access")
    for level, agent in agents.items():
        assert shown.texts(f"#agent-{agent} .verdict .badge") == [level]
        assert shown.texts(f"#agent-{agent} .rule") == [rule.replace(":", " ") for rule in views[level]]
    assert any(row.startswith(f"/{top}/a {agents['write']} · exclusive") for row in shown.texts(".locks li"))
    own = visit(agents["hide"]).open(f"/agents?path=/{top}/a")
    assert own.texts(".agents .agent") == [agents["hide"]]
    assert f"/{top}/a" not in own.text
