"""Text through MCP, Python and REST: a file keeps its encoding, and none is guessed."""

import base64
import re

import pytest

import cairnfs
from tests.server.doors import RefusedError, Tools, connect

PNG = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="


@pytest.fixture(scope="module")
def tools(served):
    with Tools(served, "owner", "http") as opened:
        yield opened


@pytest.fixture(scope="module")
def client(served):
    with connect(served) as opened:
        yield opened


@pytest.mark.parametrize(
    ("mark", "encoding", "end"),
    [
        ("", "utf-8", "\r\n"),
        ("\ufeff", "utf-8", "\n"),
        ("\ufeff", "utf-16-be", "\r\n"),
        ("\ufeff", "utf-32-le", "\r"),
    ],
)
def test_a_file_keeps_its_encoding_its_mark_and_its_line_ends(
    tools, client, http, top, mounted, mark, encoding, end
):
    def saved(text):
        return (mark + text.replace("\n", end)).encode(encoding)

    path, file = f"/{top}/menu", mounted / "menu"
    file.write_bytes(saved("crêpe=4\ntea=2\n"))
    assert (
        tools("read", path=path)
        == client.read_text(path)
        == client.read(path).text
        == f"crêpe=4{end}tea=2{end}"
    )
    (mounted / "menu.txt").write_bytes(file.read_bytes())
    assert http.get(f"/files{path}.txt").text.removeprefix("\ufeff") == client.read_text(path)
    assert tools("grep", pattern="^crêpe", path=path).startswith(f"{path}:1: crêpe=4")
    tools("edit", path=path, old="crêpe=4", new="crêpe=5\npâté=6")
    http.patch(f"/files{path}", json={"old": "6\ntea", "new": "7\nthé"}).raise_for_status()
    tools("write", path=path, content="a\n", mode="append")
    client.append(path, "œuf\n")
    assert file.read_bytes() == saved("crêpe=5\npâté=7\nthé=2\na\nœuf\n")
    tools("write", path=path, content=tools("read", path=path).replace(end, "\n").upper())
    assert file.read_bytes() == saved("CRÊPE=5\nPÂTÉ=7\nTHÉ=2\nA\nŒUF\n")


def test_an_edit_among_mixed_line_ends_takes_those_of_its_line(client, top, mounted):
    (mounted / "mixed").write_bytes(b"a\nb\r\nc\n")
    client.edit(f"/{top}/mixed", "b", "b\nB")
    client.edit(f"/{top}/mixed", "a", "a\nA")
    assert (mounted / "mixed").read_bytes() == b"a\nA\nb\r\nB\r\nc\n"
    client.edit(f"/{top}/mixed", "\r\n", "\n", replace_all=True)
    assert (mounted / "mixed").read_bytes() == b"a\nA\nb\nB\nc\n"


@pytest.mark.parametrize(
    ("encoding", "twins"), [("cp932", b"\x87\x90\x81\xe0\xfa\x5c\xed\x40"), ("euc_jp", b"\x8f\xa2\xb7~")]
)
def test_an_edit_respells_no_character_that_it_does_not_touch(client, top, mounted, encoding, twins):
    (file := mounted / "twins").write_bytes(b"%s a %s a\n%s" % (twins, twins, twins))
    client.edit(f"/{top}/twins", " a", "円", replace_all=True, encoding=encoding)
    assert file.read_bytes() == "円".encode(encoding).join([twins, b" " + twins, b"\n" + twins])


def test_other_text_is_refused_unless_the_call_names_its_encoding(tools, client, top, mounted):
    path, file, start = f"/{top}/names", mounted / "names", "x" * 20_000 + "\n"
    file.write_bytes(f"{start}Иван\n".encode("cp1251"))
    refusal = rf"{path}: line 2: this is not valid UTF-8.*`encoding`"
    for tool, arguments in (
        ("read", {}), ("edit", {"old": "x\n", "new": ""}), ("write", {"content": "Юля\n", "mode": "append"}),
    ):  # fmt: skip
        with pytest.raises(RefusedError, match=refusal):
            tools(tool, path=path, **arguments)
    with pytest.raises(cairnfs.CairnError, match=refusal):
        client.read_text(path)
    assert tools("read", path=path, line=2, encoding="windows-1251") == "Иван\n"
    tools("edit", path=path, old="Иван", new="Пётр", encoding="cp1251")
    client.append(path, "Юля\n", encoding="cp1251")
    client.append(path, "Bo\n")
    with pytest.raises(RefusedError, match="windows-1251, which cannot hold 'ë'"):
        tools("write", path=path, content="Zoë", encoding="cp1251")
    assert file.read_bytes() == f"{start}Пётр\nЮля\nBo\n".encode("cp1251")


def test_grep_keeps_the_match_and_counts_lines_as_read_does(tools, client, top, mounted):
    lines = ["wave " * 20_000, "a\rb\fc\u2028d\x85e", "é" * 60_000 + "HERON" + "ß" * 700, "PLOVER"]
    (mounted / "chat").write_bytes("\r\n".join(lines).encode())
    path = f"/{top}/chat"
    long, short = tools("grep", pattern="heron|plover", flags="i", path=path).split("\n")
    assert short == f"{path}:4: PLOVER"
    assert tools("read", path=path, line=4) == "PLOVER"
    found = re.fullmatch(
        rf"{path}:3: \[… 59,753 characters …\](é+HERONß+)\[… 452 characters …\] \[from column=(\d+)\]", long
    )
    assert tools("read", path=path, line=3, column=int(found[2])).startswith(found[1])
    (whole,) = client.grep(".*HERON", path, width=20)
    assert whole.text == f"{'é' * 10}[… 59,985 characters …]éééééHERON[… 700 characters …]"


def test_an_image_is_read_as_an_image(tools, top, mounted):
    (mounted / "dot").write_bytes(base64.b64decode(PNG))
    (image,) = tools.content("read", path=f"/{top}/dot")
    assert (image.type, image.mime_type, image.data) == ("image", "image/png", PNG)
    assert tools("read", path=f"/{top}/dot", base64=True) == PNG
