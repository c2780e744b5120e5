"""Loading rows into a base, as one commit. A load makes and updates records, and never deletes one."""

import errno
import itertools
import os
import unicodedata
from collections import ChainMap
from collections.abc import Callable, Container, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from typing import Any, BinaryIO, NamedTuple

import trio

from backends.errors import CairnError, Fault, refusal, shown
from backends.postgres.api.memory import RecordCalls
from backends.postgres.driver.errors import ChangedError
from backends.postgres.replies import Stat
from backends.tables.model import Format
from backends.tables.values import Row, Value
from vfs.core.commit.validation import fault_text, refusal_text
from vfs.core.fs.tree_reader import TreeReader
from vfs.core.processes import Process
from vfs.core.write.bulk_save import NewText
from vfs.formats.paths import display_path, name_text
from vfs.formats.tables import LoadOptions, form_of
from vfs.formats.tables.export import cell_text
from vfs.memory.bases.base import Base
from vfs.memory.bases.exports import require_fresh, site_of
from vfs.memory.bases.load_rows import PADDING, Incoming, incoming_rows, keyed_by, with_files
from vfs.memory.bases.rows import rows_of
from vfs.rules.names import is_record_name
from vfs.rules.records import SIZE_LIMIT as RECORD_LIMIT
from vfs.rules.records import Key, keys_of, parse_record, with_body, with_fields
from vfs.rules.schema import FILE, Schema
from vfs.sources.tables.stale_loads import StaleCheck

_NAME_BYTES = 255
_SLUG_BYTES = 100
SIZE_LIMIT = 64 << 20
_TRIES = 5

_Stored = dict[bytes, tuple[Stat, bytes]]


def given_name(text: str, base: bytes) -> bytes:
    """From `ada`, `ada.md` or the record's path. Raises `ValueError` with the fix."""
    name = text.encode().removeprefix(base + b"/")
    if not name.lower().endswith(b".md"):
        name += b".md"
    if b"/" in name or len(name) > _NAME_BYTES or not is_record_name(name):
        raise ValueError(f"{shown(text)} cannot name a record. Give a name such as ada.md, with no folder.")
    return name


def slug_of(values: Row, schema: Schema) -> bytes:
    """Empty if the row has nothing to be named by."""
    required = (field for field in schema.fields if field.required)
    for field in filter(None, (schema.field("name"), schema.field("title"), *required)):
        if (value := values.get(field.name)) is not None and (slug := _slug(cell_text(value))):
            return slug
    return b""


def _slug(text: str) -> bytes:
    letters = unicodedata.normalize("NFKC", text[: 4 * _SLUG_BYTES]).lower().replace("'", "")
    words = "".join(each if unicodedata.category(each)[0] in "LMN" else " " for each in letters).split()
    return "-".join(words).encode()[:_SLUG_BYTES].decode(errors="ignore").rstrip("-").encode()


def names_for(slug: bytes, taken: Container[bytes]) -> Iterator[bytes]:
    """`ada.md`, `ada-2.md` and so on."""
    stems = itertools.chain([slug], (b"%s-%d" % (slug, number) for number in itertools.count(2)))
    return (name for stem in stems if (name := stem + b".md") not in taken and is_record_name(name))


class Loaded(NamedTuple):
    """How many records a load made, changed and left alone."""

    created: int
    updated: int
    unchanged: int

    @property
    def counts(self) -> str:
        made = f"{self.created:,} record{'s' * (self.created != 1)} made"
        return f"{made}, {self.updated:,} updated, {self.unchanged:,} unchanged"


def too_large() -> CairnError:
    return CairnError(errno.EFBIG, f"a load takes at most {SIZE_LIMIT >> 20} MiB. Split the file.")


class RecordLoad:
    """One file's rows on their way into a base. `path` is the table's file, or None for a command."""

    def __init__(
        self,
        reader: TreeReader,
        base: Base,
        path: bytes | None,
        saver: Process,
        options: LoadOptions,
        report: Callable[[str], None] = lambda _: None,
    ) -> None:
        self._reader, self._base, self._report = reader, base, report
        self._check = partial(StaleCheck, site_of(reader, base.path), base.path, path, saver)
        self._options = replace(options, fallback=reader.encoding)
        self._keyed = keyed_by(base, options.upsert) if options.upsert else None
        self._incoming: list[Incoming] = []
        # By their records' paths, as of the last plan.
        self._rows: dict[bytes, Incoming] = {}

    async def read(self, file: BinaryIO, form: Format | None = None) -> None:
        """With no `form`, its first bytes tell."""
        if file.seek(0, os.SEEK_END) > SIZE_LIMIT:
            raise too_large()
        form = form or form_of(file, self._options)
        self._incoming = await trio.to_thread.run_sync(incoming_rows, file, form, self._base, self._options)

    @property
    def refers_to_own_base(self) -> bool:
        """Whether a row names a record of the base that it is loaded into."""
        home, fields = name_text(self._base.path), self._base.schema.fields
        names = [
            one.name for one in fields if one.to and os.path.normpath(os.path.join(home, one.to)) == home
        ]
        return any(row.values.get(name) for row in self._incoming for name in names)

    async def rehearse(self, *, with_rules: bool) -> None:
        """Raises what `save` would, and saves nothing."""
        texts, _ = await self._plan()
        with suppress(ChangedError), self._naming_lines():
            if texts and with_rules:
                await self._reader.rehearse(texts)

    async def save(self) -> Loaded:
        for _ in range(_TRIES):
            texts, check = await self._plan()
            self._report(f"Checking and saving {len(texts):,} records")
            with suppress(ChangedError), self._naming_lines():
                if texts and self._options.dry_run:
                    await self._reader.rehearse(texts)
                elif texts:
                    await self._reader.save(texts, f"load {display_path(self._base.path)}")
                if not self._options.dry_run:
                    check.note_saved()
                created = sum(text.over is None for text in texts)
                return Loaded(created, len(texts) - created, len(self._rows) - len(texts))
        raise CairnError(errno.ESTALE, "others keep changing these records. Load the file again.")

    async def _plan(self) -> tuple[list[NewText], StaleCheck]:
        reader, base, incoming, check = self._reader, self._base, self._incoming, self._check()
        self._report(f"Comparing {len(incoming):,} rows with the records")
        records = await rows_of(reader, base) if self._keyed else []
        if self._keyed:
            incoming = await trio.to_thread.run_sync(with_files, incoming, records, self._keyed)
        taken = {str(record[FILE]).encode() for record in records}
        self._rows = rows = await trio.to_thread.run_sync(_by_path, incoming, base, taken)
        stored = await _stored(reader, base, rows)
        texts = await trio.to_thread.run_sync(_new_texts, rows, stored, base, self._options)
        if any(rows[text.path].file for text in texts):
            await require_fresh(reader, base, {path: row.values for path, row in rows.items()}, check)
        return texts, check

    @contextmanager
    def _naming_lines(self) -> Iterator[None]:
        try:
            yield
        except ChangedError:
            raise
        except CairnError as error:
            raise _with_lines(error, self._rows) from error


def _by_path(rows: list[Incoming], base: Base, taken: set[bytes]) -> dict[bytes, Incoming]:
    """A new record gets none of the names that are `taken`."""
    named: dict[bytes, Incoming] = {}
    for row in rows:
        if row.file:
            try:
                name = given_name(row.file, base.path)
            except ValueError as error:
                raise refusal(str(error), row.line, FILE) from None
            if (first := named.setdefault(name, row)) is not row:
                raise refusal(
                    f"{display_path(name)} is on line {first.line} too. Make the two rows one.", row.line
                )
    free: dict[bytes, Iterator[bytes]] = {}
    used = ChainMap[bytes, Any](named, dict.fromkeys(taken))
    for row in rows:
        if not row.file:
            if not (slug := slug_of(row.values, base.schema)):
                missing = [f"`{each.name}`" for each in base.schema.fields if each.required][:1]
                fix = f"Fill in {' or '.join([*missing, f'`{FILE}`'])}."
                raise refusal(f"nothing here can name the record. {fix}", row.line)
            named[next(free.setdefault(slug, names_for(slug, used)))] = row
    return {
        base.path + b"/" + name: row for name, row in sorted(named.items(), key=lambda item: item[1].line)
    }


async def _stored(reader: TreeReader, base: Base, rows: dict[bytes, Incoming]) -> _Stored:
    names = [path.rpartition(b"/")[2] for path in rows]
    files = await RecordCalls(reader.calls).files(base.path, names)
    return {
        file.path: (version, await reader.read(version, 0, RECORD_LIMIT + 1))
        async for file, version in reader.versions(files)
    }


def _new_texts(
    rows: dict[bytes, Incoming], stored: _Stored, base: Base, options: LoadOptions
) -> list[NewText]:
    texts = []
    lines: dict[Key, int] = {}
    for path, row in rows.items():
        over, before = stored.get(path, (None, b""))
        if before and not row.file:
            fix = f"To update it, give its name under `{FILE}`. For a new record, give another name there."
            if keys := [",".join(names) for names in base.schema.unique]:
                fix += options.advice("To match rows by a key", "upsert", *keys)
            raise refusal(f"{display_path(path)} already exists. {fix}", row.line)
        try:
            fields, after = _changed(before, row, base)
        except CairnError as error:
            raise refusal(
                f"{display_path(path)}: {error.message}" if before else error.message, row.line
            ) from None
        for key in keys_of(fields, base.schema):
            if (first := lines.setdefault(key, row.line)) != row.line:
                raise refusal(f"line {first} has the same {key.label}. Make the two rows one.", row.line)
        if after != before:
            texts.append(NewText(path, after, over))
    return texts


def _changed(data: bytes, row: Incoming, base: Base) -> tuple[Row, bytes]:
    """The record's fields and text, once the row is laid over it. What is equal keeps its spelling."""
    record = parse_record(data, base.schema, base.encoding) if data else None
    before = record.fields if record else {}
    fields = before | row.values
    missing = [each.name for each in base.schema.fields if each.required and fields.get(each.name) is None]
    if missing:
        raise refusal(f"a value is required under {' and '.join(missing)}. Add one.")
    changes = {
        name: row.written[name] for name, value in row.values.items() if _differs(before.get(name), value)
    }
    if changes or not data:
        data = with_fields(data, changes, base.encoding)
    if row.body and not (record and record.body.splitlines() == row.body.splitlines()):
        data = with_body(data, row.body if row.body.endswith("\n") else row.body + "\n", base.encoding)
    return fields, data


def _differs(stored: Value, given: Value) -> bool:
    """A cell of CSV has lost the spaces around it."""
    return given != stored and not (isinstance(stored, str) and given == stored.strip(PADDING))


def _with_lines(error: CairnError, rows: dict[bytes, Incoming]) -> CairnError:
    """A rule names each record that it refuses, and the writer knows only the rows."""

    def in_its_row(fault: Fault) -> str:
        if fault.path not in rows:
            return fault_text(fault)
        return f"line {rows[fault.path].line}: {display_path(fault.path)}: {fault.reason}"

    if len(error.faults) > 1:
        return CairnError(error.errno, refusal_text(error.faults, in_its_row))
    if error.fault.path in rows:
        return CairnError(error.errno, in_its_row(error.fault))
    return CairnError(error.errno, error.message, error.path)
