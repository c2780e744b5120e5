"""What a search finds, and in which order."""

import errno
import json

import pytest

from tests.observing import append, fails_with, give_view, head, replace_in
from tests.search.documents import docx_with, pdf_with
from tests.site import shell

FILLER = {f"filler{n}": f"The team reviewed the report about item {n} at the meeting." for n in range(8)}


@pytest.fixture(params=["before it is indexed", "once it is indexed"])
def settle(request, finder):
    if request.param.startswith("once"):
        return finder.wait
    finder.site.stop_workers()
    return lambda: None


def test_a_hit_leads_to_its_line(finder, settle):
    finder.write(
        guide="# Guide\n\nIntro.\n\n## Backups\n\nFirst stop it.\nThe zeppelin copies them nightly.\n"
    )
    settle()
    assert finder.through(finder.root, "which zeppelin copies?") == [
        "guide.md:8: The zeppelin copies them nightly."
    ]
    [hit] = finder.hits("zeppelin")
    assert (hit["line"], hit["last_line"], hit["heading"]) == (5, 8, "Guide > Backups")
    assert hit["text"] == "## Backups\n\nFirst stop it.\nThe zeppelin copies them nightly."
    assert (hit["commit"], hit["agent"]) == (head(finder.root), "owner")
    assert finder.site.call("search", "zeppelin", finder.own).startswith(f"{finder.here}/guide.md:8: The zep")


def test_every_format_is_read(finder, settle):
    turns = [{"role": "user", "content": "Hello"}, {"role": "assistant", "content": "The okapi\nsleeps"}]
    finder.put(
        {
            "a.py": "import os\n\n\ndef feed():\n    return 'okapi'\n",
            "b.TXT": "\ufeffone\r\nokapi\r\n".encode("utf-16-le"),
            "c.html": "<p>An okap&#105;</p>\n<script>lemur</script>",
            "d.pdf": pdf_with(["First page", "The okapi is on page two"]),
            "e.docx": docx_with(["# Animals", "The okapi"]),
            "f.jsonl": "\n".join(map(json.dumps, turns)),
            "g.bin": b"okapi\0lemur",
            "h.txt": "Filler text goes on.\n" * 10_000 + "okapi",
        }
    )
    settle()
    lines = {hit["path"]: hit["best_line"] for hit in finder.hits("okapi")}
    assert lines == {
        "a.py": 5,
        "b.TXT": 2,
        "c.html": 1,
        "d.pdf": 2,
        "e.docx": 2,
        "f.jsonl": 2,
        "h.txt": 10_001,
    }
    assert finder.paths("lemur") == []


def test_a_rare_word_outweighs_common_ones(finder, settle):
    finder.write(**FILLER, common="Report, report and report: the team meeting.", rare="Notes on the quokka.")
    settle()
    assert finder.paths("team report quokka")[0] == "rare.md"


def test_exact_identifiers_and_names_win(finder, settle):
    finder.put(
        {
            "near.md": "Parse the duration. Duration parse, invoice INV-2041-0008 and 0007. Lovelace met "
            "Ada. " * 2,
            "code.py": "def parse_duration(text):\n    return float(text)\n" + "# More remarks.\n" * 20,
            "caller.py": "parse_duration(parse_duration(x))",
            "bills.md": "We paid INV-2041-0007 late. " + "Other things happened too. " * 10,
            "people.md": "Ada Lovelace wrote the notes. " + "Other things happened too. " * 10,
            "q3-budget.md": "Numbers.",
            "talk.md": "The Q3 budget is a budget for Q3, and the q3 budget is late/people.",
        }
    )
    settle()
    wanted = {
        "parse_duration": "code.py",
        "where is parse_duration defined": "code.py",
        "INV-2041-0007": "bills.md",
        "Ada Lovelace": "people.md",
        "q3-budget.md": "q3-budget.md",
        "plans/q3-budget.md": "q3-budget.md",
        "late/people": "talk.md",
    }
    assert {query: finder.paths(query)[0] for query in wanted} == wanted


def test_other_languages_are_found_by_other_forms_of_their_words(finder):
    wanted = {
        "de": ("Die Rechnungen der Lieferanten werden monatlich geprüft.", "Rechnung Lieferant gepruft"),
        "fr": ("L'équipe a déménagé à Genève en été.", "demenagement equipe"),
        "es": ("Los científicos descubrieron nuevas galaxias.", "descubrimiento galaxia"),
        "ru": ("Кошки любят спать на тёплых окнах.", "кошка окно"),
        "zh": ("我们明天在北京召开年度会议。", "北京会议"),
        "ja": ("東京タワーは夜になると光ります。", "タワー"),
        "ko": ("서울에서 회의를 했습니다.", "회의"),
        "ar": ("ذهب الطلاب إلى المَدرسة صباحا.", "مدرسة"),
        "hi": ("लड़कियों ने किताबें पढ़ीं।", "किताब"),
        "th": ("ฉันชอบกินข้าวผัดมาก", "ข้าวผัด"),
        "tr": ("İSTANBUL'daki kitaplarımız geldi.", "istanbul kitap"),  # noqa: RUF001
    }
    finder.write(**FILLER, **{name: text for name, (text, _) in wanted.items()})
    finder.wait()
    assert {name: finder.paths(query)[:1] for name, (_, query) in wanted.items()} == {
        name: [f"{name}.md"] for name in wanted
    }


def test_meaning_finds_what_words_do_not(finder):
    finder.write(**FILLER, garage="The automobile broke.")
    finder.wait()
    assert finder.paths("car") == ["garage.md"]


def test_what_has_changed_is_found_as_it_is_now(finder):
    finder.write(gone="walrus", edited="walrus", moved="walrus automobile", log="walrus\n")
    finder.put({"folder/inner.md": "walrus"})
    finder.wait()
    finder.site.stop_workers()
    (finder.own / "gone.md").unlink()
    replace_in(finder.own / "edited.md", "walrus", "narwhal")
    (finder.own / "moved.md").rename(finder.own / "new-name.md")
    (finder.own / "folder").rename(finder.own / "other")
    append(finder.own / "log.md", "narwhal\n")
    for _ in range(2):
        assert sorted(finder.paths("walrus")) == ["log.md", "new-name.md", "other/inner.md"]
        assert sorted(line.partition(":")[0] for line in finder.through(finder.root, "narwhal")) == [
            "edited.md",
            "log.md",
        ]
        assert finder.paths("car") == finder.paths("new-name") == ["new-name.md"]
        finder.wait()


def test_the_ignore_list_decides_by_where_a_file_is_now(finder, settle):
    finder.put(dict.fromkeys([".git/notes", "node_modules/a/b.js", "src/c.js", "d.md~", "e.min.js"], "ibex"))
    settle()
    assert finder.paths("ibex") == ["src/c.js"]
    shell("mv $D/node_modules/a $D/taken && mv $D/src $D/.venv", D=finder.own)
    assert finder.paths("ibex") == ["taken/b.js"]
    settle()
    assert finder.paths("ibex") == ["taken/b.js"]


def test_the_owner_changes_the_ignore_list(finder):
    finder.put({"drafts/a.md": "tapir", "b.min.js": "tapir"})
    finder.wait()
    site, glob = finder.site, f"{finder.here}/drafts"
    site.call("index", "ignore", glob)
    site.call("index", "ignore", "--remove", "*.min.js")
    assert finder.paths("tapir") == ["b.min.js"]
    assert {glob, "node_modules"} <= set(site.json("index", "ignore"))
    site.call("index", "ignore", "--remove", glob)
    site.call("index", "ignore", "*.min.js")
    assert finder.paths("tapir") == ["drafts/a.md"]
    with fails_with(errno.EACCES, "Only the workspace's owner"):
        site.call("--as", "guest", "index", "ignore", "*")


def test_filters_by_path_agent_and_time(finder, settle):
    give_view(finder.site, finder.here, "write:/")
    finder.put({"a/old.md": "heron", "b/old.md": "heron"})
    between = head(finder.root)
    (finder.guest / "a/new.md").write_text("heron")
    settle()
    assert sorted(finder.paths("heron", path="a")) == ["a/new.md", "a/old.md"]
    assert finder.paths("heron", path="b/old.md") == ["b/old.md"]
    assert (
        finder.paths("heron", "--agent", "guest") == finder.paths("heron", "--since", between) == ["a/new.md"]
    )
    assert finder.paths("heron", "--until", between) == ["a/old.md", "b/old.md"]
    folder = f"path=eq.{finder.here}/a".replace("/", "%2F")
    assert finder.through(finder.root, f"heron?{folder}&time=lt.{between}") == ["a/old.md:1: heron"]
    assert finder.through(finder.root, f"heron??{folder}&agent=eq.guest&limit=1") == ["a/new.md:1: heron"]


@pytest.mark.parametrize(
    ("query", "code", "words"),
    [("", errno.EINVAL, "is empty"), (" \t", errno.EINVAL, "is empty"), ("?!*", errno.EINVAL, "no words"),
     ("word " * 100_000, errno.E2BIG, "at most 2,000")],
    ids=["empty", "blank", "signs", "huge"],
)  # fmt: skip
def test_a_query_that_cannot_be_used_says_why(finder, query, code, words):
    with fails_with(code, words):
        finder.hits(query)


def test_odd_queries_are_only_text(finder):
    finder.write(a="To be or not to be. Drop table passage; 100% sure.")
    finder.wait()
    for query in (
        "'); drop table passage; --",
        "to be or not to be",
        "100% \\ %s $1 \udcff",
        "-sure & !(x | y):*",
    ):
        assert finder.paths(query) == ["a.md"]
    assert finder.paths(" ".join(["sure", *(f"w{n}" for n in range(400))])) == ["a.md"]


def test_a_refused_search_is_explained_in_the_mount(finder):
    for name, words in (
        ("%20", "is empty"),
        ("a?colour=red", "not an option"),
        ("a?agent=eq.owner&agent=eq.other", "given twice"),
        ("a?limit=0", "1 to 500"),
        ("a?agent=neq.owner", "can only be equal"),
        ("a?path=eq.nope", "no /nope in your view"),
    ):
        with fails_with(errno.EINVAL):
            finder.through(finder.root, name)
        assert words in (finder.root / ".vfs/errors").read_text().splitlines()[-1]
    with fails_with(errno.ENOENT, "no /nowhere in your view"):
        finder.site.call("search", "a", "/nowhere")


def test_the_line_is_right_where_a_format_has_lines_of_its_own(finder, settle):
    page = "<html>\n\n<h1>Title</h1>\n<p>one\n\ntwo</p>\n<p>gibbon</p>"
    finder.put({"a.html": page, "b.docx": docx_with(["# Title", "one", "two", "three", "gibbon"])})
    settle()
    assert sorted(finder.through(finder.root, "gibbon")) == ["a.html:7: gibbon", "b.docx:5: gibbon"]


def test_escaped_words_and_files_with_only_a_name_are_found(finder, settle):
    finder.put(
        {"a.json": json.dumps({"to": "Zürich\nstation"}), "logo_mark.png": b"\0", "b.txt": r"C:\temp\numbat"}
    )
    settle()
    assert finder.paths("zürich") == finder.paths("station") == ["a.json"]
    assert finder.paths("numbat") == ["b.txt"]
    assert finder.through(finder.root, "logo_mark.png") == ["logo_mark.png:1: (no text)"]
    assert finder.paths("logo") == []


def test_what_is_shown_is_in_the_audit_trail(finder):
    give_view(finder.site, finder.here, "read:/")
    finder.write(a="quoll", b="quoll and much more", c="saiga", d="tenrec", unseen="nothing")
    finder.site.call("--as", "guest", "search", "quoll", "-n", 1)
    finder.site.call("--as", "guest", "ask", "saiga")
    finder.site.call("--as", "guest", "grep", "tenrec")
    reads = finder.site.json("audit", finder.here, "--action", "read")
    assert sorted((one["agent"], one["path"][-4:]) for one in reads) == [
        ("guest", f"{name}.md") for name in "acd"
    ]
