"""Which names a text repeats, however it quotes or escapes them."""

import re
from collections.abc import Collection

# A full stop at its end is the sentence's.
_WORD = re.compile(rb"[\w\x80-\xff.-]{0,254}[\w\x80-\xff-]")
# As JSON, Python and ls write them.
_ESCAPE = re.compile(rb"(?:\\(?:u[0-9a-fA-F]{4}|x[0-9a-fA-F]{2}|[0-3][0-7]{2}|[nrt]))+")


def _unescaped(match: re.Match[bytes]) -> bytes:
    text = match[0].decode("unicode_escape")
    if b"\\u" not in match[0]:
        return text.encode("latin-1")
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace").encode()


def names_in_text(names: Collection[bytes], text: bytes) -> set[bytes]:
    """Those whose words are all in it, so that quoting makes no difference."""
    words = {*_WORD.findall(text), *_WORD.findall(_ESCAPE.sub(_unescaped, text))}
    return {name for name in names if words.issuperset(_WORD.findall(name))}
