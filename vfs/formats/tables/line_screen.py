"""A quick look at the lines of a load as they are written, one or a few at a time."""

import io
from collections.abc import Sequence

from backends import CairnError, UnfinishedError
from backends.decoding import is_utf8
from backends.tables.model import Column, Format
from vfs.formats.tables.csv_load import Load, load_csv
from vfs.formats.tables.load_options import LoadOptions
from vfs.formats.tables.named_rows import load_json

_MAX_PENDING = 8 << 10


class LineScreen:
    """A quick check of a load's lines as they are written.

    It keeps only the file's first lines, so what it suspects must be checked against the whole.
    """

    def __init__(self, form: Format, columns: Sequence[Column], options: LoadOptions) -> None:
        self._form, self._columns, self._options = form, columns, options
        self._head, self._pending = b"", b""
        self._load: Load | None = None
        self._is_off = False

    def skip(self) -> None:
        """Some bytes have gone by, so it has lost its place."""
        self._is_off = True

    def suspects(self, data: bytes) -> bool:
        """Whether the next bytes complete a line that looks wrong. It suspects only once."""
        if self._is_off:
            return False
        self._pending += data
        self._is_off = len(self._pending) > _MAX_PENDING or b"\0" in data
        if self._is_off or not self._pending.endswith(b"\n"):
            return False
        try:
            self._read(self._pending)
        except UnfinishedError:
            return False
        except CairnError:
            self._is_off = True
            return True
        self._pending = b""
        return False

    def _read(self, lines: bytes) -> None:
        if self._form == "jsonl":
            list(load_json(io.BytesIO(lines), self._columns, self._options))
        elif not (self._load and is_utf8(lines) and self._load.is_clean(lines)):
            load = load_csv(io.BytesIO(self._head + lines), self._columns, self._options)
            list(load.records())
            if self._load is None and lines.strip():
                self._head, self._load = lines, load
