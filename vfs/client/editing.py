"""Replacing exact text in a file, which keeps its encoding, its byte order mark and its line ends."""

import errno
import re

from backends import CairnError
from backends.decoding import Decoder, spelled_as_before
from vfs.core.fs.text_files import GIVE_ENCODING, line_end_of, whole_file, with_line_ends
from vfs.formats.paths import display_path

MAX_EDIT_SIZE = 16 << 20

_LINE_END = re.compile(r"\r?\n")


def replaced(
    path: bytes,
    data: bytes,
    old: str,
    new: str,
    fallback: str | None,
    named: str | None,
    *,
    replace_all: bool,
) -> bytes:
    """A line feed in `old` stands for any line end, and one in `new` for that of the line that is changed."""
    _require_small(len(data))
    decoder = Decoder(fallback, named, fix=GIVE_ENCODING)
    text = decoder.decode(data, final=True)
    usual = line_end_of(text)
    # Replacing every CRLF is how a file's line ends are changed on purpose.
    is_exact = old == "\r\n"
    any_end = r"\r" if usual == "\r" else r"(?:\r\n|(?<!\r)\n)"
    pattern = re.compile(any_end.join(map(re.escape, re.split(r"(?<!\r)\n", old))))
    count = sum(1 for _ in pattern.finditer(text)) if old else 0
    _require_small(len(text) + count * (len(new) - len(old)))
    if not count:
        raise CairnError(
            errno.EINVAL, f"That text is not in {display_path(path)}. Read the file, and copy it exactly."
        )
    if count > 1 and not replace_all:
        raise CairnError(
            errno.EINVAL,
            f"That text is in {display_path(path)} {count:,} times. Give more of it, or replace all.",
        )

    def replacement(found: re.Match[str]) -> str:
        if "\n" not in new or is_exact:
            return new
        end = None if is_uniform else _LINE_END.search(text, found.start())
        return with_line_ends(new, end[0] if end else usual)

    is_uniform = usual != "\n" or "\r\n" not in text
    saved = whole_file(pattern.sub(replacement, text), decoder.encoding, fallback, named)
    edits = ((*found.span(), replacement(found)) for found in pattern.finditer(text))
    return spelled_as_before(data, text, saved, decoder.encoding, edits)


def _require_small(size: int) -> None:
    if size > MAX_EDIT_SIZE:
        raise CairnError(
            errno.EFBIG, f"An edit is for a file of up to {MAX_EDIT_SIZE >> 20} MiB. Write it whole."
        )
