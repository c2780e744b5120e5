"""Text as the index stores it, with plain line ends."""

import re

from backends.decoding import Decoder

_RETURNS = re.compile(r"\r(?<!\r\r)\r*+\n")
_UNSTORABLE = re.compile(r"[\0\ud800-\udfff]")


def text_of(
    data: bytes, fallback: str | None = None, named: str | None = None, *, is_whole: bool = True
) -> str:
    """Raises NotTextError."""
    return _with_line_feeds(Decoder(fallback, named).decode(data, final=is_whole))


def storable(text: str) -> str:
    """For text that came out of escapes or a parser, which can spell anything."""
    return _with_line_feeds(_UNSTORABLE.sub("\ufffd", text))


def _with_line_feeds(text: str) -> str:
    return _RETURNS.sub("\n", text) if "\r" in text else text
