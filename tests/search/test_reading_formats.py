import base64
import codecs
import errno
import json
import random

import pytest

from backends import CairnError
from vfs.search.chunking.formats import MAX_TEXT_SIZE, passages_of
from vfs.search.chunking.json_text import row_passages
from vfs.search.chunking.passage import Passage
from vfs.sources.tables.state import row_text

BLOB = base64.b64encode(random.Random(0).randbytes(900)).decode()


def outline(name, text):
    return [(passage.line, passage.heading) for passage in passages_of(name, text.encode())]


def test_markdown_is_cut_at_headings_and_knows_their_trail():
    text = "intro\n# Setup\n\n## Linux ##\napt\n\nmacOS\n-----\nbrew\n\nC#\n==\n#hashtag\n"
    assert passages_of(b"README.MD", text.encode()) == [
        Passage(1, 1, "", "intro"),
        Passage(2, 5, "Setup > Linux", "# Setup\n\n## Linux ##\napt"),
        Passage(7, 9, "Setup > macOS", "macOS\n-----\nbrew"),
        Passage(11, 13, "C#", "C#\n==\n#hashtag"),
    ]


@pytest.mark.parametrize(
    "text",
    [
        "```sh\n# comment\n```\n",
        "````\n```\n# comment\n```\n````\n",
        "~~~\n```\ntitle\n---\n~~~\n",
        "- ```\n  # comment\n  ```\n",
        "```inline``` code\n",
        "---\ntitle: Notes\n# comment\ntags: a\n---\n",
        "text\n\n---\n",
        "- item\n---\n",
        "    # indented\n",
    ],
)
def test_what_only_looks_like_a_markdown_heading_is_text(text):
    assert outline(b"a.md", f"{text}more\n# Real\nbody") == [(1, ""), (text.count("\n") + 2, "Real")]


def test_a_long_heading_stays_with_its_text_and_the_trail_keeps_its_nearest_part():
    text = f"# {'outer ' * 50}\n\n## Inner\n\n{'Some words here. ' * 58}"
    first = passages_of(b"a.md", text.encode())[0]
    assert first.heading == "Inner"
    assert "## Inner\n\nSome words" in first.text


def test_code_is_cut_before_definitions_with_their_decorators():
    body = "    total = first + second\n\n" * 20
    text = "\n".join(f"@cached\ndef step_{number}():\n{body}" for number in range(9))
    starts = [passage.text.split("(")[0] for passage in passages_of(b"a.py", text.encode())]
    assert starts == [f"@cached\ndef step_{number}" for number in range(9)]


@pytest.mark.parametrize(
    ("name", "opening", "heading"),
    [
        (b"a.py", "class Log:\n  def old(self): ...\n  async def add(\n    self,\n  ):\n", "Log > add"),
        (b"a.go", "func (l *Log) Add(x int) error {\n", "Add"),
        (b"a.rs", "impl<T> Write for Log<T> {\n  pub fn add(&self) {\n", "Log > add"),
        (b"a.ts", "export const add = async (x) => {\n", "add"),
        (b"a.c", "static struct log *add(int x)\n{\n  if (x) {\n", "add"),
        (b"A.JAVA", "public class Log {\n  public void add(int x) throws Full {\n", "Log > add"),
        (b"a.py", "def add(): ...\nSTEPS = [\n", ""),
    ],
)
def test_code_is_headed_by_the_definition_around_it(name, opening, heading):
    assert outline(name, opening + "      step(1, 2);\n" * 100)[-1][1] == heading


def test_html_is_its_visible_text_at_its_true_lines():
    page = """<!DOCTYPE html><title>Fish &amp; chips</title>
<style>p > a { color: red }</style><SCRIPT>
if (a < b) write("<h1>no</h1>")</SCRIPT><!-- <p>no
</p> --><p title="a > b">Open <b>dai</b>ly, 1 < 2
&lt;late&gt;&nbsp;too<h2
 id=x>Our
menu</h2>
<table><tr><td>cod<td>&pound;9<tr><td>hake</table>"""
    assert passages_of(b"a.HTM", page.encode()) == [
        Passage(4, 5, "Fish & chips", "Open daily, 1 < 2\n<late> too"),
        Passage(6, 8, "Fish & chips > Our menu", "Our menu\n\ncod £9\nhake", (6, 6, 8, 8)),
    ]


@pytest.mark.parametrize(
    ("declared", "saved", "word"),
    [
        ("windows-1251", "cp1251", "Привет"),
        ("Shift_JIS", "shift_jis", "日本語"),
        ("windows-1251", "utf-8", "Привет"),
        ("iso-8859-1", "cp1252", "€5"),
        ("utf-16", "utf-8", "plain"),
        ("hex", "utf-8", "plain"),
        ("unheard-of", "utf-8", "café"),
    ],
)
def test_html_is_decoded_as_it_declares_unless_that_is_plainly_wrong(declared, saved, word):
    page = f'<meta charset="{declared}"><p>{word}'.encode(saved)
    assert passages_of(b"a.html", page) == [Passage(1, 1, "", word)]


def test_a_conversation_has_a_line_for_each_line_of_its_file():
    image = {"type": "image", "source": {"type": "base64", "data": BLOB}}
    call = {"type": "tool_use", "id": "t1", "name": "ls", "input": {"path": "/a"}}
    records = [
        ({"role": "user", "content": "two\nlines"}, "user: two lines"),
        ({"role": "user", "content": [{"type": "text", "text": "look"}, image]}, "user: look"),
        ({"uuid": "u", "message": {"role": "assistant", "content": [call]}}, "assistant: ls /a"),
        ({"payload": {"role": "user", "content": [{"type": "input_text", "text": "hi"}]}}, "user: hi"),
        ({"payload": {"type": "agent_message", "message": "\x1b[32mdone\x1b[0m"}}, "assistant: done"),
        ({"role": "assistant", "content": None}, ""),
        ({"messages": [{"role": "a", "content": "x"}, {"from": "b", "value": "y"}]}, "a: x b: y"),
        ({"author": {"name": "Ada"}, "text": "odd \0 \ud800"}, "Ada: odd \ufffd \ufffd"),
        ({"event": "saved", "sizes": [1.5, None], "file": BLOB}, "saved 1.5"),
    ]
    half = '{"role": "user", "cont'
    data = "\n".join([*(json.dumps(record) for record, _ in records), "", half]).encode()
    text = "\n".join([*(line for _, line in records), "", half])
    assert passages_of(b"a.jsonl", data) == [Passage(1, 11, "", text)]


def test_a_long_message_is_several_passages_on_one_line():
    lines = [json.dumps({"role": "user", "content": text}) for text in ("Hi", "It goes on.\n" * 400, "Bye")]
    passages = passages_of(b"a.ndjson", "\n".join(lines).encode())
    assert {(passage.line, passage.last_line) for passage in passages[1:-1]} == {(2, 2)}
    assert (passages[0].line, passages[-1].last_line) == (1, 3)


def test_a_question_stays_with_its_answer():
    turns = [(role, f"{number} {'word ' * 30}") for number in range(40) for role in ("user", "assistant")]
    data = "\n".join(json.dumps({"role": role, "content": text}) for role, text in turns).encode()
    assert {passage.text[:5] for passage in passages_of(b"a.jsonl", data)} == {"user:"}


def test_a_row_reads_as_columns_and_values():
    row = {"gone": None, "body": 'a "b"\r\nc', "meta": {"tags": ["x", "y"], "no": {}}, "ok": True, "s": "{"}
    text = 'body: a "b"\nc\nmeta.tags: x\nmeta.tags: y\nok: true\ns: {'
    assert row_passages(row_text(row)) == [Passage(3, 12, "", text, (3, 3, 6, 7, 11, 12))]


def test_a_long_value_keeps_the_line_of_its_column():
    passages = row_passages(row_text({"id": "7", "body": "A line.\n" * 400}))
    assert {(passage.line, passage.last_line) for passage in passages[1:]} == {(3, 3)}


@pytest.mark.parametrize("name", [b"a.md", b"a.txt", b"a.py", b"a.html", b"a.jsonl"])
def test_a_file_reads_the_same_however_it_was_saved(name):
    text = '{"role": "user", "content": "café “€5”"}\n\nTitle\n=====\n' + "A naïve line.\n" * 150
    clean = passages_of(name, text.encode())
    assert "café “€5”" in clean[0].text
    for saved in (
        text.encode("utf-8-sig"),
        text.replace("\n", "\r\n").encode(),
        text.replace("\n", "\r\r\n").encode(),
        text.replace("\n", "\r\n").encode("utf-16"),
        codecs.BOM_UTF16_BE + text.encode("utf-16-be"),
        text.encode("cp1252"),
        text.rstrip().encode(),
    ):
        assert passages_of(name, saved, "cp1252") == clean


@pytest.mark.parametrize("data", [b"", b" \n\t\n", b"\x89PNG\0text", b"\xff\xfea\0\0\0", codecs.BOM_UTF8])
def test_binary_and_blank_files_have_no_passages(data):
    for name in (b"a", b"a.py") if b"\0" in data else (b"a", b"a.md", b"a.py", b"a.html", b"a.jsonl"):
        assert passages_of(name, data) == []


@pytest.mark.parametrize(
    "data", [b"a\n\xc8\xe2\xe0\xed", "a\nb".encode("utf-16-le"), "é\n".encode() + b"\xe9"]
)
def test_text_in_no_known_encoding_is_reported(data):
    for name in (b"a.md", b"a.html", b"a.csv"):
        with pytest.raises(CairnError, match=r"line \d: .*mountctl encoding"):
            passages_of(name, data)


def test_too_much_text_is_refused_but_a_large_binary_is_only_skipped():
    assert passages_of(b"a.bin", bytes(MAX_TEXT_SIZE + 1)) == []
    with pytest.raises(CairnError, match="8 MiB") as raised:
        passages_of(b"a.txt", b"a" * (MAX_TEXT_SIZE + 1))
    assert raised.value.errno == errno.EFBIG


def test_empty_front_matter_hides_no_heading_above_a_later_rule():
    passages = passages_of(b"a.md", b"---\n---\n# Setup\napt\n\n---\n")
    assert passages[-1].heading == "Setup"
