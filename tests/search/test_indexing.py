"""The worker, the models, and what goes wrong with them."""

import errno
import os
import select
import signal
from functools import partial

from backends.postgres.driver.connection import connect
from tests.observing import append, fails_with, replace_in
from tests.search.documents import pdf_with
from tests.services.endpoints import KEY
from tests.site import WORKER_SECONDS, soon

SECTIONS = "".join(f"## Part {n}\n\nThis is the text of part {n}.\n\n" for n in range(20))


def use(site, endpoints, role, name, *options):
    site.call("index", role, name, *(options or ("--url", endpoints.url)), "--key", "env:MODEL_KEY")


def test_only_changed_passages_are_embedded_and_a_rename_embeds_none(finder, endpoints):
    finder.put({"notes/plan.md": SECTIONS})
    finder.wait()
    endpoints.embedded.clear()
    replace_in(finder.own / "notes/plan.md", "text of part 7.", "new\ntext.")
    append(finder.own / "notes/plan.md", "## Last\n\nAdded.\n")
    finder.wait()
    assert sorted(endpoints.embedded) == ["## Last\n\nAdded.", "## Part 7\n\nThis is the new\ntext."]
    (finder.own / "notes/plan.md").rename(finder.own / "notes/agenda.md")
    (finder.own / "notes").rename(finder.own / "moved")
    finder.wait()
    assert len(endpoints.embedded) == 2
    assert [(hit["path"], hit["line"]) for hit in finder.hits("part 19", "-n", 1)] == [
        ("moved/agenda.md", 78)
    ]


def test_status_shows_the_lag_and_the_worker_resumes_after_a_crash(finder, endpoints, tmp_path):
    site = finder.site
    finder.wait()
    site.stop_workers()
    for number in range(600):
        (tmp_path / f"{number}.md").write_text(f"Crash note {number}")
    site.call("import", tmp_path, finder.here)
    assert site.json("status")["index"]["lag"]["commits"] > 0
    assert "commit behind" in site.call("status")
    endpoints.embedded.clear()
    site.call("index")
    soon(lambda: endpoints.embedded, 20)
    os.kill(site.json("status")["worker"]["pid"], signal.SIGKILL)
    with connect(site.embedded.url) as admin:
        # It would expire in ten seconds.
        admin.execute(
            "update cairnfs.lease set expires = now() where id in (select lease from cairnfs.search_index)"
        )
    soon(lambda: not site.json("status")["worker"]["pid"])
    assert finder.wait()["current"]
    assert "index:     up to date" in site.call("status")
    assert len(set(endpoints.embedded)) == 600
    assert len(endpoints.embedded) <= 600 + 32
    assert finder.paths("crash note 599")[0] == "599.md"


def test_a_broken_document_is_named_and_stops_nothing(finder):
    finder.put({"broken.pdf": pdf_with(["text"])[:200], "fine.md": "ocelot"})
    assert finder.paths("ocelot") == ["fine.md"]
    state = finder.wait()
    assert state["current"]
    assert [(one["path"], one["retried"]) for one in state["skipped"]] == [
        (f"{finder.here}/broken.pdf", False)
    ]
    assert f"skipped:   {finder.here}/broken.pdf: " in finder.site.call("index")
    finder.site.call("agent", "set", "guest", "read:/elsewhere")
    assert finder.site.json("--as", "guest", "index")["skipped"] == []
    (finder.own / "broken.pdf").write_bytes(pdf_with(["ocelot"]))
    assert finder.wait()["skipped"] == []
    assert sorted(finder.paths("ocelot")) == ["broken.pdf", "fine.md"]


def test_words_go_on_while_the_model_is_down_and_vectors_follow_once_it_is_back(finder, endpoints):
    finder.wait()
    endpoints.failing["large"] = 404
    finder.write(a="The physician fed a wombat.")
    state = finder.wait()
    assert not state["current"]
    assert "out of order" in state["problem"]
    hit, note = finder.through(finder.root, "wombat")
    assert hit == "a.md:1: The physician fed a wombat."
    assert note.startswith("# Searched by words only: large at 127.0.0.1 refused")
    endpoints.failing.clear()
    assert finder.wait()["current"]
    assert finder.paths("doctor") == ["a.md"]


def test_a_passage_that_the_service_refuses_holds_up_no_other(finder, endpoints):
    endpoints.refused_word = "poison"
    finder.write(a="canine one", b="canine poison", c="canine three")
    assert finder.wait()["current"]
    assert sorted(finder.paths("dog")) == ["a.md", "c.md"]
    endpoints.refused_word = None
    assert finder.paths("poison") == ["b.md"]


def test_the_old_model_serves_until_the_new_one_is_complete(finder, endpoints):
    site = finder.site
    finder.write(a="A red automobile.")
    finder.wait()
    site.stop_workers()
    # The first answer is for the check that it works.
    endpoints.script = [(200, {}, {"embeddings": {"float": [[1, 0]]}})]
    endpoints.failing["small"] = 404
    use(site, endpoints, "model", "small", "--api", "cohere", "--url", endpoints.cohere_url)
    assert finder.wait()["model_in_use"] == "large"
    assert finder.paths("car") == ["a.md"]
    assert "searches use large until it is ready" in site.call("index")
    endpoints.failing.clear()
    assert finder.wait()["model_in_use"] == "small"
    assert finder.paths("car") == ["a.md"]
    assert (endpoints.requests[-1][0], endpoints.requests[-1][1]["input_type"]) == (
        "/v2/embed",
        "search_query",
    )
    site.call("index", "model", "none")
    assert finder.through(finder.root, "automobile")[-1].startswith(
        "# Searched by words only: no model is set"
    )
    with connect(site.embedded.url) as admin:
        assert admin.execute("select from pg_tables where tablename like 'vectors_%'").rowcount == 0
    use(site, endpoints, "model", "large")


def test_a_model_that_does_not_answer_is_not_taken_and_no_key_is_shown(finder, endpoints):
    site = finder.site
    done = site.run(
        "index",
        "model",
        "other",
        "--url",
        endpoints.url,
        "--key",
        "-",
        stdin="sk-wrong-secret\n",
        check=False,
    )
    assert (done.returncode, "refused the key" in done.stderr, "wrong-secret" in done.stderr) == (
        1,
        True,
        False,
    )
    assert site.json("index")["model"]["name"] == "large"
    with fails_with(errno.EACCES, "Only the workspace's owner"):
        site.call("--as", "guest", "index", "model", "none")
    shown = site.call("index") + site.call("--json", "status") + site.call("audit", "-n", "1000")
    assert KEY not in shown + "".join(log.read_text() for log in site.home.glob("*/*.log"))


def test_a_reranker_has_the_last_word_unless_it_is_down(finder, endpoints):
    finder.write(long="Egrets nest. Herons nest here. Egrets and herons nest.", short="Herons.")
    finder.wait()
    assert finder.paths("nest egret heron") == ["long.md", "short.md"]
    use(finder.site, endpoints, "reranker", "sorter")
    assert finder.paths("nest egret heron") == ["short.md", "long.md"]
    endpoints.failing["sorter"] = 404
    lines = finder.through(finder.root, "nest egret heron")
    finder.site.call("index", "reranker", "none")
    assert lines[0].startswith("long.md")
    assert lines[-1].startswith("# The hits were not reranked")


def test_purge_reaches_the_index_with_no_worker(finder):
    finder.write(secret="The password is axolotl.")
    finder.wait()
    finder.site.stop_workers()
    with connect(finder.site.embedded.url) as admin:
        [(digest,)] = admin.execute("select digest from cairnfs.passage where text like '%axolotl%'")
        [(number,)] = admin.execute("select max(id) from cairnfs.vector_set")
        finder.site.call("purge", f"{finder.here}/secret.md", "--yes")
        for table in ("passage", f"vectors_{number}"):
            assert admin.execute(f"select from cairnfs.{table} where digest = %s", [digest]).rowcount == 0


def test_a_workspace_with_nothing_to_embed_is_soon_up_to_date(finder, endpoints, tmp_path):
    site, own = finder.site, ("--workspace", "pictures")
    site.call("workspace", "add", "pictures")
    site.call(*own, "index", "model", "large", "--url", endpoints.url, "--key", "env:MODEL_KEY")
    (tmp_path / "a.png").write_bytes(b"\0")
    site.call(*own, "import", tmp_path)
    assert site.json(*own, "index", "--wait")["current"]
    site.call("workspace", "remove", "pictures", "--yes")


def test_a_rebuilt_index_finds_the_same(search_site, endpoints, tmp_path):
    """In a workspace of its own, which is quick to rebuild."""
    search_site.call("workspace", "add", "rebuilt")
    call, json = (partial(way, "--workspace", "rebuilt") for way in (search_site.call, search_site.json))
    call("index", "model", "large", "--url", endpoints.url, "--key", "env:MODEL_KEY")
    (tmp_path / "a.md").write_text("A physician saw a puffin.")
    (tmp_path / "b.md").write_text("puffin")
    call("import", tmp_path)
    call("index", "--wait")
    before = json("search", "doctor puffin")
    call("index", "rebuild")
    assert sorted(hit["path"] for hit in json("search", "puffin")) == ["/a.md", "/b.md"]
    call("index", "--wait")
    assert json("search", "doctor puffin") == before != []


def test_up_alone_gives_search_by_meaning_with_the_default_model(new_site):
    root = new_site.folder / "workspace"
    new_site.call("up", root)
    (root / "pets.md").write_text("Our puppy needs a walk every morning.")
    (root / "money.md").write_text("Invoices are due at the end of each quarter.")
    soon(lambda: new_site.json("status")["index"]["current"], 100)
    assert (
        root / ".vfs/search/exercising a dog"
    ).read_text() == "/pets.md:1: Our puppy needs a walk every morning.\n"


def test_only_the_indexer_has_a_low_priority_and_it_ends_with_the_worker(finder):
    finder.wait()
    worker = finder.site.json("status")["worker"]["pid"]
    query = """select pid from lease l join search_index i on i.lease = l.id
                 join workspace w on w.id = i.workspace where w.name = 'main'"""
    (row,) = finder.site.json("sql", query)
    own = os.nice(0)
    niceness = [os.getpriority(os.PRIO_PROCESS, pid) for pid in (worker, row["pid"])]
    assert niceness == [own, min(own + 10, 19)]
    assert os.getsid(row["pid"]) != os.getsid(worker)
    with open(os.pidfd_open(row["pid"])) as indexer:
        os.kill(worker, signal.SIGKILL)
        assert select.select([indexer], [], [], WORKER_SECONDS)[0]
