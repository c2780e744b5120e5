"""Which names a text repeats, however it quotes or escapes them."""

import re
import string
from collections.abc import Collection

_IN_WORDS = (string.ascii_letters + string.digits + "._-").encode()
_ONLY_WORDS = bytes(byte if byte in _IN_WORDS or byte > 127 else ord(" ") for byte in range(256))
# As JSON, Python and ls write them.
_ESCAPE = re.compile(rb"(?:\\(?:u[0-9a-fA-F]{4}|x[0-9a-fA-F]{2}|[0-3][0-7]{2}|[nrt]))+")


def _unescaped(match: re.Match[bytes]) -> bytes:
    text = match[0].decode("unicode_escape")
    if b"\\u" not in match[0]:
        return text.encode("latin-1")
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace").encode()


def _words(text: bytes) -> list[bytes]:
    spaced = text.translate(_ONLY_WORDS) + b" "
    return spaced.replace(b". ", b" ").split()


def names_in_text(names: Collection[bytes], text: bytes) -> set[bytes]:
    """Those whose words are all in it, so that quoting makes no difference."""
    words = {*_words(text), *_words(_ESCAPE.sub(_unescaped, text))}
    return {name for name in names if words.issuperset(_words(name))}
