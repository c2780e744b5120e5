"""Each agent searches its own view of its own tree."""

import random

import pytest

from backends.postgres.driver.connection import connect
from tests.observing import ctl, give_view, head


def found(finder, root, query, folder="search"):
    return sorted(line.partition(":")[0] for line in finder.through(root, query, folder=folder))


def test_hidden_files_are_neither_found_nor_felt(finder):
    give_view(finder.site, finder.here, "read:/open", "hide:*.key")
    finder.put({"open/a.md": "marmot gecko", "open/b.md": "gecko", "open/c.md": "other"})
    finder.wait()
    before = finder.hits("marmot gecko", "--as", "guest")
    finder.put(dict.fromkeys(["shut/a.md", "shut/b.md", "open/d.key"], "marmot marmot"))
    for _ in range(2):
        assert finder.hits("marmot gecko", "--as", "guest") == before
        assert found(finder, finder.guest_root, "marmot") == ["open/a.md"]
        assert found(finder, finder.guest_root, "marmot", "grep") == ["open/a.md"]
        finder.wait()
    (finder.own / "open/a.md").rename(finder.own / "shut/moved.md")
    (finder.own / "open/link.md").hardlink_to(finder.own / "shut/b.md")
    assert found(finder, finder.guest_root, "marmot") == ["open/link.md"]


def test_a_proposal_is_found_by_its_author_alone_until_it_lands(finder):
    give_view(finder.site, finder.here, "propose:/")
    finder.write(edited="bison", removed="bison")
    finder.wait()
    (finder.guest / "edited.md").write_text("dingo physician")
    (finder.guest / "new.md").write_text("dingo")
    (finder.guest / "removed.md").unlink()
    for _ in range(2):
        for way in ("search", "grep"):
            assert found(finder, finder.guest_root, "dingo", way) == ["edited.md", "new.md"]
            assert found(finder, finder.root, "bison", way) == ["edited.md", "removed.md"]
            assert (
                found(finder, finder.guest_root, "bison", way)
                == found(finder, finder.root, "dingo", way)
                == []
            )
        finder.wait()
    assert found(finder, finder.guest_root, "doctor") == ["edited.md"]
    assert [hit["text"] for hit in finder.site.json("search", "dingo", finder.guest)] == [
        "dingo",
        "dingo physician",
    ]
    finder.site.call("request", "approve", finder.site.json("request", "list")[0]["id"])
    assert found(finder, finder.root, "dingo") == ["edited.md", "new.md"]
    assert found(finder, finder.root, "bison") == []


def test_a_branch_and_the_past_are_found_as_they_stand(finder):
    finder.write(kept="jackal canine", drafted="jackal")
    then = head(finder.root)
    finder.wait()
    branch = finder.root / ".vfs/branches/searched"
    branch.mkdir()
    (branch / finder.here[1:] / "drafted.md").write_text("koala")
    finder.write(kept="lynx", later="jackal")
    for _ in range(2):
        assert (
            finder.paths("jackal", "--branch", "searched")
            == finder.paths("dog", "--branch", "searched")
            == ["kept.md"]
        )
        for way in ("search", "grep"):
            assert found(finder, finder.root, "koala?branch=eq.searched", way) == ["drafted.md"]
        assert finder.paths("koala") == finder.paths("lynx", "--branch", "searched") == []
        assert finder.site.call("grep", "koala", branch) == f"{finder.here}/drafted.md:1: koala\n"
        finder.wait()
    ctl(finder.root, "merge searched")
    finder.site.call("branch", "remove", "searched")
    assert finder.paths("koala") == ["drafted.md"]
    finder.wait()
    past = finder.site.mount("owner", "--at", then, name="past")
    assert found(finder, past, "jackal") == found(finder, past, "jackal", "grep") == ["drafted.md", "kept.md"]
    finder.site.call("unmount", past)


WORDS = [f"{a}{b}{c}" for a in "bdfgklm" for b in "aeiou" for c in "nprstv"]


@pytest.fixture(scope="module")
def large(search_site, endpoints_server, tmp_path_factory):
    """1,000 files in a workspace that counts as large, and the 1% of them in a workspace of their own."""
    chance, folder = random.Random(1), tmp_path_factory.mktemp("large")
    for number in range(1000):
        text = " ".join(chance.choices(WORDS, [1 / n for n in range(1, len(WORDS) + 1)], k=30))
        for workspace in ("large", "few")[: 1 + (number % 50 == 7 and number < 750)]:
            (folder / workspace / f"t{number % 50}").mkdir(parents=True, exist_ok=True)
            (folder / workspace / f"t{number % 50}/{number}.md").write_text(text)
    for workspace in ("large", "few"):
        search_site.call("workspace", "add", workspace)
        search_site.call("--workspace", workspace, "index", "model", "none")
        search_site.call("--workspace", workspace, "import", folder / workspace)
    with connect(search_site.embedded.url) as admin:
        admin.execute(
            """update cairnfs.search_index set settings = settings || '{"few_passages": 200}'
                where workspace = (select id from cairnfs.workspace where name = 'large')"""
        )
        for workspace in ("large", "few"):
            index = ("--workspace", workspace, "index")
            search_site.call(*index, "--wait")
            search_site.stop_workers()
            search_site.call(
                *index, "model", "small", "--url", endpoints_server.url, "--key", "env:MODEL_KEY"
            )
            assert search_site.json(*index, "--wait")["current"]
        assert admin.execute("select from pg_indexes where indexdef like '%USING hnsw%'").rowcount == 1
    yield [" ".join(chance.sample(WORDS[:120], 3)) for _ in range(6)]
    for workspace in ("large", "few"):
        search_site.call("workspace", "remove", workspace, "--yes")


def top_ten(site, workspace, query, *options):
    return [hit["path"] for hit in site.json("--workspace", workspace, "search", query, *options)]


def test_a_narrow_view_gets_its_own_best_ten(search_site, large):
    search_site.call(
        "--workspace",
        "large",
        "agent",
        "add",
        "narrow",
        "read:/t7",
        *(f"hide:{n}.md" for n in range(757, 1000, 50)),
    )
    for query in large:
        found = top_ten(search_site, "large", query, "--as", "narrow")
        assert found == top_ten(search_site, "few", query, "--exact")
        assert len(found) >= 3


@pytest.mark.parametrize("rules", [["write:/"], ["read:/", "hide:/t1*", "hide:/t2*"]], ids=["all", "half"])
def test_the_indexes_find_what_an_exact_scan_does(search_site, large, rules):
    agent = f"wide{len(rules)}"
    search_site.call("--workspace", "large", "agent", "add", agent, *rules)
    shared = 0
    for query in large:
        quick, exact = (
            top_ten(search_site, "large", query, "--as", agent, *way) for way in ((), ["--exact"])
        )
        assert len(quick) == 10
        assert len(rules) == 1 or not [path for path in quick if path.startswith(("/t1", "/t2"))]
        shared += len({*quick} & {*exact})
    assert shared >= 0.9 * 10 * len(large)


def test_no_score_in_a_wide_view_tells_of_a_hidden_word(search_site, large, tmp_path):
    def add(path, files):
        for name, text in files.items():
            (tmp_path / path).mkdir(exist_ok=True)
            (tmp_path / path / name).write_text(text)
        search_site.call("--workspace", "large", "import", tmp_path / path, f"/{path}")
        search_site.call("--workspace", "large", "index", "--wait")
        return search_site.json("--workspace", "large", "--as", "prober", "search", "acmecorp globexco")

    search_site.call("--workspace", "large", "agent", "add", "prober", "read:/", "hide:/shut")
    before = add("open", {f"{n}.md": f"{'globexco' if n % 9 == 0 else 'acmecorp'} {n}" for n in range(70)})
    after = add(
        "shut", {f"{n}.md": f"{'acmecorp' if n % 9 == 0 else 'globexco'} {n + 100}" for n in range(80)}
    )
    assert (len(before), after) == (10, before)
