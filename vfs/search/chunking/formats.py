"""Chooses the reader by the file's name."""

import errno

from backends import CairnError
from backends.decoding import NotTextError
from vfs.search.chunking.code import code_passages
from vfs.search.chunking.documents import docx_passages, pdf_passages
from vfs.search.chunking.json_text import conversation_passages
from vfs.search.chunking.markdown import markdown_passages
from vfs.search.chunking.passage import Passage, cut, text_of
from vfs.search.chunking.web import html_passages

LARGEST = 32 << 20
MAX_TEXT_SIZE = 8 << 20

_DOCUMENTS = {"pdf": pdf_passages, "docx": docx_passages}
_HTML = {"html", "htm", "xhtml"}
# With such a name, what looks binary is reported: it is likely to be UTF-16 with no byte order mark.
_ALWAYS_TEXT = {"md", "markdown", "txt", "csv", "tsv", "json", "jsonl", "yaml", "yml", *_HTML}
_TEXT = {
    extension: reader
    for reader, extensions in (
        (markdown_passages, "md markdown mdx mdc mdown mkd qmd rmd"),
        (conversation_passages, "jsonl ndjson"),
        (
            code_passages,
            "py pyi pyx js jsx mjs cjs ts tsx go rs java kt kts scala swift dart cs php rb pl pm",
        ),
        (code_passages, "c h cc cpp cxx hh hpp m mm zig lua r jl ex exs sh bash zsh sql proto tf css scss"),
    )
    for extension in extensions.split()
}


def is_document(name: bytes) -> bool:
    return _extension(name) in _DOCUMENTS


def passages_of(name: bytes, data: bytes, encoding: str | None = None) -> list[Passage]:
    """There are none in a binary or empty file. Raises `CairnError` for one that cannot be read."""
    extension = _extension(name)
    if data and extension in _DOCUMENTS:
        if len(data) > LARGEST:
            raise _too_large("document", LARGEST)
        return _DOCUMENTS[extension](data, MAX_TEXT_SIZE)
    try:
        if len(data) > MAX_TEXT_SIZE:
            text_of(data[:MAX_TEXT_SIZE], encoding, is_whole=False)
            raise _too_large("text", MAX_TEXT_SIZE)
        if extension in _HTML:
            return html_passages(data, encoding)
        return _TEXT.get(extension, cut)(text_of(data, encoding))
    except NotTextError as error:
        if error.is_binary and extension not in _ALWAYS_TEXT:
            return []
        raise


def _extension(name: bytes) -> str:
    _, dot, extension = name.rpartition(b".")
    return extension.lower().decode("latin-1") if dot else ""


def _too_large(what: str, limit: int) -> CairnError:
    return CairnError(
        errno.EFBIG, f"The {what} is larger than {limit >> 20} MiB, so split it into smaller files."
    )
