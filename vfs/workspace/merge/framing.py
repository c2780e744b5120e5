"""A file's BOM, line ends and final newline, merged apart from its text so that no edit conflicts."""

from dataclasses import dataclass

from .choice import UnmergeableError, prefer

BOM = "\ufeff"


@dataclass(frozen=True, slots=True)
class Frame:
    bom: bool
    crlf: bool
    unterminated: bool

    def around(self, text: str) -> bytes:
        if self.unterminated:
            bare = text.removesuffix("\n").removesuffix("\r")
            # An empty last line is nothing but its line end.
            if bare and not bare.endswith("\n"):
                text = bare
        if self.crlf:
            text = text.replace("\n", "\r\n")
        return (BOM * self.bom + text).encode("utf-8", "surrogateescape")


def unframe(base: bytes, ours: bytes, theirs: bytes) -> tuple[Frame, list[str]]:
    """The merged frame, and the three texts as whole lines. Mixed line ends stay in the text."""
    texts = [content.decode("utf-8", "surrogateescape") for content in (base, ours, theirs)]
    bom = prefer(*(text.startswith(BOM) for text in texts))
    texts = [text.removeprefix(BOM) for text in texts]

    open_ended = [bool(text) and not text.endswith("\n") for text in texts]
    last_lines = [text.rpartition("\n")[2] for text in texts]
    if open_ended == [False, True, True] and last_lines[1] != last_lines[2] and _both_extend(*texts):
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
    return Frame(bom, crlf, prefer(*open_ended)), whole


def _both_extend(base: str, ours: str, theirs: str) -> bool:
    """Whether both sides added to the end. Parts of lines cannot both be kept; JSON records are whole."""
    is_json = ours.startswith(("{", "[")) and theirs.startswith(("{", "["))
    return ours.startswith(base) and theirs.startswith(base) and not is_json
