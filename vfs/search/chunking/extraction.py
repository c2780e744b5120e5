"""The program that takes the text out of a PDF or DOCX: the file on stdin, and JSON on stdout.

It is run by its path and imports nothing of this project, so that it starts fast whatever its packages load.
The answer is {"blocks": [[number, heading level, text], ...]} or {"refused": reason}.
"""

import io
import json
import re
import resource
import signal
import sys
import zipfile
from collections.abc import Iterator
from typing import Any

Block = tuple[int, int, str]

_MEMORY = 1 << 30
_MAX_UNPACKED_SIZE = 256 << 20
# Word wraps an encrypted document in its older container.
_COMPOUND_FILE = b"\xd0\xcf\x11\xe0"
_W = "{http://schemas.openxmlformats.org/wordprocessingml/2006/main}"
_REPEATS = ("{http://schemas.openxmlformats.org/markup-compatibility/2006}Fallback", f"{_W}moveFrom")
_SPELLED = {f"{_W}tab": "\t", f"{_W}br": "\n", f"{_W}cr": "\n", f"{_W}noBreakHyphen": "-", f"{_W}p": " "}
_HEADING_STYLE = re.compile(r"title|heading ([1-9])", re.IGNORECASE)


class _EncryptedError(Exception):
    pass


def _pdf_pages(data: bytes) -> Iterator[Block]:
    import pypdfium2  # type: ignore[import-untyped]

    try:
        document = pypdfium2.PdfDocument(data)
    except pypdfium2.PdfiumError as error:
        if re.search("password|security", str(error), re.IGNORECASE):
            raise _EncryptedError from error
        raise
    for number, page in enumerate(document, 1):
        # pdfium leaves one of these where it joined a word that was hyphenated across lines.
        yield number, 0, re.sub("[\x02\ufffe]", "", page.get_textpage().get_text_range())
        page.close()


def _docx_paragraphs(data: bytes) -> Iterator[Block]:
    import docx
    from lxml import etree

    if data.startswith(_COMPOUND_FILE) and "EncryptedPackage".encode("utf-16-le") in data:
        raise _EncryptedError
    if sum(member.file_size for member in zipfile.ZipFile(io.BytesIO(data)).infolist()) > _MAX_UNPACKED_SIZE:
        raise MemoryError
    document = docx.Document(io.BytesIO(data))
    levels = {style.style_id: _level(style) for style in document.styles}
    body = document.element.body
    etree.strip_elements(body, *_REPEATS)
    for number, block in enumerate(_outermost(body, f"{_W}p", f"{_W}tr"), 1):
        if block.tag == f"{_W}p":
            yield number, levels.get(block.style, 0), _text(block)
        else:
            cells = (" ".join(_text(cell).split()) for cell in _outermost(block, f"{_W}tc"))
            yield number, 0, " | ".join(filter(None, cells))


def _level(style: Any) -> int:
    """A title is above the first level of headings. Styles can be based on each other in a circle."""
    for _ in range(8):
        if match := _HEADING_STYLE.fullmatch(getattr(style, "name", None) or ""):
            return 1 + int(match[1] or 0)
        style = getattr(style, "base_style", None)
    return 0


def _outermost(element: Any, *tags: str) -> Iterator[Any]:
    """python-docx's own lists leave out what is inside content controls and tracked insertions."""
    for child in element:
        if child.tag in tags:
            yield child
        else:
            yield from _outermost(child, *tags)


def _text(element: Any) -> str:
    return "".join(_SPELLED.get(part.tag) or part.text or "" for part in element.iter(f"{_W}t", *_SPELLED))


def _answer(kind: str, most_text: int) -> dict[str, Any]:
    blocks = []
    try:
        for number, level, text in (_pdf_pages if kind == "PDF" else _docx_paragraphs)(
            sys.stdin.buffer.read()
        ):
            most_text -= len(text)
            if most_text < 0:
                return {"refused": "large"}
            if text.strip():
                blocks.append((number, level, text.strip()))
    except _EncryptedError:
        return {"refused": "encrypted"}
    except MemoryError:
        return {"refused": "large"}
    except ImportError:
        return {"refused": "unsupported"}
    return {"blocks": blocks}


def _limit(which: int, most: int) -> None:
    soft, hard = resource.getrlimit(which)
    resource.setrlimit(which, (most if soft == resource.RLIM_INFINITY else min(most, soft), hard))


def _main(kind: str, seconds: str, most_text: str) -> None:
    _limit(resource.RLIMIT_AS, _MEMORY)
    _limit(resource.RLIMIT_CORE, 0)
    signal.setitimer(signal.ITIMER_PROF, float(seconds))
    json.dump(_answer(kind, int(most_text)), sys.stdout)


if __name__ == "__main__":
    _main(*sys.argv[1:])
