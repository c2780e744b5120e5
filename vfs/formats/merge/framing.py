"""A file's encoding, line ends and final newline, merged apart from its text so that no edit conflicts."""

import re
from dataclasses import dataclass

from backends.decoding import BOM, WIDE, marked
from vfs.formats.merge.choice import UnmergeableError, prefer

_STRAY_BYTE = re.compile("[\udc80-\udcff]")


@dataclass(frozen=True, slots=True)
class Frame:
    """How a file's text is stored: its encoding, line ends and final newline."""

    codec: str
    bom: bool
    newline: str
    unterminated: bool

    def around(self, text: str) -> bytes:
        if self.unterminated:
            bare = text.removesuffix("\n").removesuffix("\r")
            # An empty last line is nothing but its line end.
            if bare and not bare.endswith("\n"):
                text = bare
        return (BOM * self.bom + text.replace("\n", self.newline)).encode(self.codec, "surrogateescape")


def wide_codec(data: bytes) -> str | None:
    """For UTF-16 and UTF-32. Text in any other encoding is merged and compared by its bytes."""
    codec = found.name if (found := marked(data)) else None
    # With no NUL it is 8-bit text that starts with these two bytes, and its diff must apply as such.
    if codec is None or codec not in WIDE or b"\0" not in data:
        return None
    try:
        return None if "\0" in data.decode(codec) else codec
    except UnicodeDecodeError:
        return None


def unframe(base: bytes, ours: bytes, theirs: bytes, *, has_whole_lines: bool) -> tuple[Frame, list[str]]:
    """The merged frame, and the three texts as whole lines. Mixed line ends stay in the text.

    Without `has_whole_lines`, the rest of an unfinished last line may be yet to come, as in a log.
    Raises UnmergeableError for binary content.
    """
    codecs = {wide_codec(content) or "utf-8" for content in (base, ours, theirs) if content}
    codec = codecs.pop()
    if codecs or (codec == "utf-8" and any(b"\0" in content for content in (base, ours, theirs))):
        raise UnmergeableError
    texts = [content.decode(codec, "surrogateescape") for content in (base, ours, theirs)]
    if not any(text.isascii() for text in texts[1:]) and has_stray_bytes(texts[1]) != has_stray_bytes(
        texts[2]
    ):
        # Lines from both would make a file that is text in no encoding.
        raise UnmergeableError
    bom = prefer(*(text.startswith(BOM) for text in texts))
    texts = [text.removeprefix(BOM) for text in texts]
    # Excel on a Mac can end lines with a lone CR.
    is_cr = any("\r" in text for text in texts) and not any("\n" in text for text in texts)
    if is_cr:
        texts = [text.replace("\r", "\n") for text in texts]

    open_ended = [bool(text) and not text.endswith("\n") for text in texts]
    last_lines = [text.rpartition("\n")[2] for text in texts]
    may_be_cut = open_ended == [False, True, True] and not (has_whole_lines and texts[0])
    if may_be_cut and last_lines[1] != last_lines[2] and _both_extend(*texts):
        raise UnmergeableError

    crlf, ending = False, "\n"
    if all(text.count("\r\n") in (0, text.count("\n")) for text in texts):
        old, *new = ("\r\n" in text if "\n" in text else None for text in texts)
        crlf = bool(prefer(old, *(old if style is None else style for style in new)))
        texts = [text.replace("\r\n", "\n") for text in texts]
    elif texts[0].rpartition("\n")[0].endswith("\r"):
        ending = "\r\n"
    if any(text.endswith("\r") for text in texts):
        # Ending such a line would make a CRLF, and taking that off again would lose the CR.
        raise UnmergeableError
    whole = [text + ending * is_open for text, is_open in zip(texts, open_ended, strict=True)]
    return Frame(codec, bom, "\r" if is_cr else "\r\n" if crlf else "\n", prefer(*open_ended)), whole


def has_stray_bytes(text: str) -> bool:
    """Whether it was decoded from bytes that are not all UTF-8."""
    return _STRAY_BYTE.search(text) is not None


def _both_extend(base: str, ours: str, theirs: str) -> bool:
    """Whether both sides added to the end. Parts of lines cannot both be kept; JSON records are whole."""
    is_json = ours.startswith(("{", "[")) and theirs.startswith(("{", "["))
    return ours.startswith(base) and theirs.startswith(base) and not is_json
