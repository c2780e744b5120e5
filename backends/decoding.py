"""Bytes as text, and back. Nothing is guessed.

Text is in the encoding that its byte order mark says; or else in the one that the user has `named` for it;
or else in UTF-8. Only what is not UTF-8 is read in the `fallback`, which is the workspace's setting.
"""

import codecs
import errno
import re
from collections.abc import Iterable, Iterator
from itertools import accumulate
from typing import NamedTuple

from backends.errors import CairnError, Fault

BOM = "\ufeff"
SAVE_AS_UTF8 = "Save it as UTF-8."
SET_ENCODING = "Save it as UTF-8, or name the workspace's encoding with mountctl encoding NAME."
# Those whose ASCII is not ASCII. UTF-32's marks start as UTF-16's do, so they come first.
WIDE = ("utf-32-le", "utf-32-be", "utf-16-le", "utf-16-be")

_MARKS = {BOM.encode(name): name for name in ("utf-8", *WIDE)}
# Tabs, line ends, form feeds and a terminal's codes are text, and so is the ^Z that ends a DOS file.
_BINARY = re.compile(rb"\A%PDF-|[\x00-\x06\x0e-\x19\x1c-\x1f]|\x1a(?!\Z)")
_VALID_LINE = re.compile("^[^\n\udc80-\udcff]*+$", re.MULTILINE)
# What other text does not spell by chance: a Latin letter or a sign, or three letters in a row.
_LETTERS = re.compile("[\xa0-\u017f\u2000-\u20cf]|[^\0-\x7f]{3}")
# Python also has codecs that are not character sets.
_CHARACTER_SET = re.compile(r"utf-(8|16|32)|ascii|cp|iso|euc|gb|big5|shift_jis|johab|koi8|kz|mac|tis|hp|ptcp")
# What Windows calls by these names is the larger set.
_SUPERSETS = {"gb2312": "gb18030", "gbk": "gb18030", "shift_jis": "cp932", "euc_kr": "cp949"}


class NotTextError(CairnError):
    """Bytes are not text in any encoding that is known for them."""

    def __init__(self, line: int, reason: str, *, is_binary: bool) -> None:
        fault = Fault(reason, line)
        super().__init__(errno.EINVAL, fault.text, faults=[fault])
        self.is_binary = is_binary


class Encoding(NamedTuple):
    """How a file is saved. `mark` is the byte order mark that it starts with, if any."""

    name: str = "utf-8"
    mark: bytes = b""

    def encode(self, text: str) -> bytes:
        """Without the mark. In UTF-8, a surrogate from a file's name is the byte that it stands for."""
        try:
            return text.encode(self.name, "surrogateescape" if self.name == "utf-8" else "strict")
        except UnicodeEncodeError as error:
            character = text[error.start]
        if "\ud800" <= character <= "\udfff":
            raise CairnError(errno.EINVAL, "the text is not valid Unicode. Remove its lone surrogates.")
        raise CairnError(
            errno.EILSEQ,
            f"the file is in {self.name}, which cannot hold {character!r}. "
            "Leave that out, or save the whole file as UTF-8.",
        )


def marked(head: bytes) -> Encoding | None:
    """The encoding that a byte order mark names, if the bytes start with one."""
    return next((Encoding(name, mark) for mark, name in _MARKS.items() if head.startswith(mark)), None)


def is_utf8(data: bytes) -> bool:
    return data.isascii() or data.decode(errors="ignore").encode() == data


def looks_binary(data: bytes) -> bool:
    """It only chooses what is said of bytes that are not text, and never how any are read."""
    return _BINARY.search(data) is not None


def encoding_named(given: str) -> str:
    """The name by which an encoding is kept and shown, for any of its spellings."""
    spelled = re.sub(r"^(?:x-|win(?:dows)?[-_ ]?(?=\d))", "", given.strip().lower())
    try:
        name = codecs.lookup(spelled).name
    except (LookupError, ValueError):
        name = ""
    if not _CHARACTER_SET.match(name):
        raise CairnError(
            errno.EINVAL,
            f"There is no encoding {given[:60]!r}. Name one such as windows-1252, windows-1251 or shift_jis.",
        )
    name = {"utf-8-sig": "utf-8", "utf-16": "utf-16-le", "utf-32": "utf-32-le"}.get(name, name)
    return re.sub(r"^cp(?=125\d)", "windows-", _SUPERSETS.get(name, name))


def fallback_named(given: str) -> str | None:
    """As `encoding_named`, for a workspace's setting. UTF-8 is None, since it is always read."""
    name, plain = encoding_named(given), bytes(range(0x20, 0x7F))
    if name.startswith("iso2022") or plain.decode(name, "replace") != plain.decode():
        raise CairnError(
            errno.EINVAL,
            f"A file in {name} cannot be told from one in UTF-8. Name it for each file that is read instead.",
        )
    return None if name in ("utf-8", "ascii") else name


class Decoder:
    """Decodes one file, a part at a time. `fix` ends its refusals, in the terms of the caller's interface.

    One that is not `strict` is for showing a file: it refuses nothing, and keeps other bytes as escapes.
    """

    def __init__(
        self,
        fallback: str | None = None,
        named: str | None = None,
        *,
        fix: str = SET_ENCODING,
        strict: bool = True,
    ) -> None:
        self._fallback, self._named, self._fix, self._strict = fallback, named, fix, strict
        # It is UTF-8 until `is_settled`, which ASCII alone never makes it.
        self.encoding, self.is_settled = Encoding(), False
        self._decoder: codecs.IncrementalDecoder = codecs.getincrementaldecoder("utf-8")()
        self._held, self.has_started, self._line = b"", False, 1

    def decode(self, data: bytes, *, final: bool = False) -> str:
        """The whole characters so far, without the byte order mark."""
        if not self.is_settled:
            data = self._settle(self._held + data, final)
        state = self._decoder.getstate()
        try:
            text = self._decoder.decode(data, final)
        except UnicodeDecodeError as error:
            before = error.object[: error.start].decode(self.encoding.name, "ignore")
            is_binary = not self.encoding.mark and looks_binary(state[0] + data)
            reason = f"this is not valid {self.encoding.name.replace('utf', 'UTF')}."
            raise self._refusal(before, reason, is_binary=is_binary) from None
        if self._strict and "\0" in text:
            reason = "a NUL character is not text. This may be binary, or UTF-16 with no byte order mark."
            raise self._refusal(text.partition("\0")[0], reason, is_binary=True)
        self._line += _line_ends(text)
        return text

    @property
    def is_within_a_character(self) -> bool:
        return bool(self._held or self._decoder.getstate()[0])

    def _settle(self, data: bytes, final: bool) -> bytes:
        """Returns what can be decoded now. The rest is held until more bytes tell what it is."""
        self._held = b""
        if not self.has_started:
            if not final and any(mark != data and mark.startswith(data) for mark in _MARKS):
                self._held = data
                return b""
            self.has_started = True
            if encoding := marked(data) or (Encoding(self._named) if self._named else None):
                self._use(encoding)
                return data[len(encoding.mark) :]
        if data.isascii():
            return data
        text, used = codecs.utf_8_decode(data, "surrogateescape", final)
        if text.isascii():
            self._held = data[used:]
            return data[:used]
        is_other = self._fallback and not _is_partly_utf8(text, self._fallback)
        self._use(Encoding(self._fallback) if self._fallback and is_other else Encoding())
        return data

    def _use(self, encoding: Encoding) -> None:
        self.encoding, self.is_settled = encoding, True
        escapes = "surrogateescape" if encoding.name == "utf-8" else "backslashreplace"
        self._decoder = codecs.getincrementaldecoder(encoding.name)("strict" if self._strict else escapes)

    def _refusal(self, before: str, reason: str, *, is_binary: bool) -> NotTextError:
        return NotTextError(self._line + _line_ends(before), f"{reason} {self._fix}", is_binary=is_binary)


def _is_partly_utf8(text: str, fallback: str) -> bool:
    """A file that is damaged, or joined from files in two encodings, is so refused and not garbled."""
    stray = len(text) - len(text.encode(errors="ignore").decode())
    if 2 * stray <= len(text) - len(text.encode("ascii", "ignore")):
        return True
    # In an encoding with two bytes to a letter, a short line is often valid UTF-8 by chance.
    has_one_byte_each = len(bytes(range(0x80, 0x100)).decode(fallback, "replace")) == 0x80
    return has_one_byte_each and any(map(_LETTERS.search, _VALID_LINE.findall(text)))


def _line_ends(text: str) -> int:
    return text.count("\n") or text.count("\r")


def decoded(
    data: bytes, fallback: str | None = None, named: str | None = None, *, fix: str = SET_ENCODING
) -> str:
    """A whole file's text. Raises NotTextError."""
    if named is None and data.isascii() and b"\0" not in data:
        return data.decode()
    return Decoder(fallback, named, fix=fix).decode(data, final=True)


def readable(data: bytes, fallback: str | None = None) -> str:
    """For showing. A byte in no known encoding is a surrogate, for the caller to show as an escape."""
    return Decoder(fallback, strict=False).decode(data, final=True)


def escaped(text: str) -> str:
    """With `\\xNN` for each byte that `readable` has kept, so that it can go into JSON."""
    return text.encode(errors="surrogateescape").decode(errors="backslashreplace")


def spelled_as_before(
    data: bytes, text: str, saved: bytes, encoding: Encoding, edits: Iterable[tuple[int, int, str]]
) -> bytes:
    """`saved`, with the very bytes of `data` between the edits: cp932 and others spell some letters two ways.

    `text` is what `data` reads as. Each edit is a start and a stop in it, in order, and what goes there.
    """
    if encoding.mark or encoding.name == "utf-8" or text.encode(encoding.name, "replace") == data:
        return saved
    decoder, offset, count = codecs.getincrementaldecoder(encoding.name)(), 0, 0
    parts: list[bytes] = []

    def bytes_until(index: int) -> bytes:
        nonlocal offset, count
        start = offset
        while count < index and (more := data[offset : offset + index - count]):
            offset, count = offset + len(more), count + len(decoder.decode(more))
        return data[start:offset]

    for start, stop, new in edits:
        parts += bytes_until(start), new.encode(encoding.name, "replace")
        bytes_until(stop)
    spliced = b"".join([*parts, data[offset:]])
    # In ISO 2022 a byte's meaning depends on the escape before it, which an edit may have changed.
    return spliced if spliced.decode(encoding.name, "replace") == saved.decode(encoding.name) else saved


def _changed_lines(old: str, new: str) -> Iterator[tuple[int, int, str]]:
    from difflib import SequenceMatcher  # Every command imports this module.

    before, after = old.splitlines(keepends=True), new.splitlines(keepends=True)
    starts = list(accumulate(map(len, before), initial=0))
    for verb, first, stop, new_first, new_stop in SequenceMatcher(None, before, after).get_opcodes():
        if verb != "equal":
            yield starts[first], starts[stop], "".join(after[new_first:new_stop])


def saved_like(data: bytes, text: str, fallback: str | None = None) -> bytes:
    """New text for a file that has `data`, in its encoding. If that would not read back so, it is UTF-8."""
    decoder = Decoder(fallback)
    old = decoder.decode(data, final=True)
    saved = decoder.encoding.mark + text.encode(decoder.encoding.name, "replace")
    saved = spelled_as_before(data, old, saved, decoder.encoding, _changed_lines(old, text))
    return saved if readable(saved, fallback) == text else Encoding().encode(text)


def local_text(data: bytes, name: str) -> str:
    """Of a file on this host, to which no workspace's setting applies."""
    try:
        return decoded(data, fix=SAVE_AS_UTF8)
    except NotTextError as error:
        raise CairnError(error.errno, f"{name}, {error.message}") from None
