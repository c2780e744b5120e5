"""The one function that turns bytes into text."""

import pytest

from backends import CairnError
from backends.decoding import Decoder, NotTextError, decoded, encoding_named, fallback_named, saved_like

LEGACY = {"cp1251": "Иван", "cp1250": "Łódź", "shift_jis": "山田", "gbk": "王伟", "cp1252": "café"}


def bytewise(data, *names):
    decoder = Decoder(*names)
    return "".join(decoder.decode(bytes([byte])) for byte in data) + decoder.decode(b"", final=True)


@pytest.mark.parametrize(("name", "word"), LEGACY.items())
def test_other_text_is_refused_with_its_line_until_its_encoding_is_named(name, word):
    text, setting = f"id\r\n{word}", fallback_named(name)
    with pytest.raises(NotTextError, match=r"^line 2: this is not valid UTF-8.*mountctl encoding NAME"):
        decoded(text.encode(name))
    assert decoded(text.encode(name), setting) == bytewise(text.encode(name), None, setting) == text
    assert saved_like(text.encode(name), word * 2, setting) == (word * 2).encode(name)
    for mark in ("utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"):
        marked = f"\ufeff{text}".encode(mark)
        assert decoded(marked, None, setting) == bytewise(marked, setting) == text
    assert decoded(text.encode(), setting) == bytewise(text.encode(), setting) == text


def test_a_setting_reads_neither_damaged_utf8_nor_utf16_with_no_mark():
    for data in (
        "Zoë\ncrêpe\n".encode() + b"caf\xe9\n",
        "Zoë\n\n".encode() + "é".encode()[:1],
        b"\n\na\0b\0",
    ):
        with pytest.raises(NotTextError, match="line 3"):
            decoded(data, "windows-1252")
    with pytest.raises(NotTextError, match="line 2"):
        decoded("Zoë\n".encode() + "pâté\ncrêpe\n".encode("cp1252"), "windows-1252")
    assert decoded(b"\xcd\xb3\n\xd2\xe0\xea", "windows-1251") == "\u041d\u0456\n" + "Так"
    assert decoded(b"a\0b\0", None, encoding_named("UTF-16")) == "ab"


def test_names_of_encodings():
    assert {*map(encoding_named, ("CP1251", "Windows-1251", "win1251", " 1251"))} == {"windows-1251"}
    assert fallback_named("UTF8") is None
    for name in ("hex", "unicode_escape", "rot13", "idna", "utf-7", "ansi", "", "a\0", "utf-16", "cp037"):
        with pytest.raises(CairnError):
            fallback_named(name)


def test_lines_that_stay_keep_their_spelling():
    twins = b"\x87\x90\x81\xe0\n"
    data = twins + b"a\n" + twins
    assert saved_like(data, data.decode("cp932").replace("a", "b\nc"), "cp932") == twins + b"b\nc\n" + twins
