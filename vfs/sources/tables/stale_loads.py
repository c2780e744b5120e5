"""The exports that an agent has had of a table or a base, and the check of a load against them."""

import errno
from collections.abc import Awaitable, Callable, Collection, Iterator, Sequence
from functools import partial
from typing import NamedTuple

import msgspec
import trio
from msgspec.structs import replace

from backends import CairnError
from backends.postgres.replies import SourceVersion
from backends.tables.model import Column, Format, Loaded, Query
from vfs.core.processes import Process
from vfs.core.programs import Attention, attention_in_source
from vfs.formats.tables.row_hashes import (
    MAX_CELLS,
    Cell,
    Export,
    RowHasher,
    RowHashes,
    closest_origin,
    differences,
    rows_taken_back,
    unpacked_hashes,
)
from vfs.sources.common.site import Site
from vfs.sources.common.source_versions import how_to_force, unsettled
from vfs.sources.tables.loader import Batch, Loader, count_cells

# A save that sets more cells than this is not remembered as having set any.
_MAX_WRITTEN_CELLS = 50_000

# Exports the rows in a format.
Exporter = Callable[[Format], Awaitable[RowHasher]]


class BaseLog(NamedTuple):
    """A base's history, which tells the changes that are this run's own. A load may take those back."""

    commit: int
    # Gives the keys of the rows that the load has, and that another run has changed since a commit.
    changed_by_others: Callable[[int], Awaitable[set[int]]]


def hasher_for(form: Format, columns: Sequence[Column], key: Sequence[str], query: Query) -> RowHasher | None:
    """None for an export that could not be saved back, since it does not say which row is which."""
    names = [name for _, name in query.select] or [column.name for column in columns]
    if len(set(names)) < len(names) or not set(key or [column.name for column in columns]) <= set(names):
        return None
    return RowHasher(form, names, key, is_whole=not (query.where or query.offset) and query.limit is None)


async def note_export(
    site: Site, path: bytes, file: bytes, export: RowHasher, process: Process, commit: int = 0
) -> None:
    """A process has read the export at `file` to its end. `path` is the table's or the base's."""
    versions, packed = site.source_log.versions, None
    latest = versions.latest(site.id, path)
    if is_new := latest is None or latest.tag != export.digest:
        hashes = await trio.to_thread.run_sync(export.hashes)
        packed = hashes.packed() if hashes else None
    attention = attention_in_source(process, file.rpartition(b"/")[2])
    version = SourceVersion(
        export.digest,
        packed,
        is_partial=not export.is_whole,
        is_read=attention >= Attention.READ,
        commit=commit,
        is_staged=export.is_staged or bool(site.source_log.tree.branch),
        null_row=export.null_row,
    )
    versions.note_read(site.id, path, version, process, attention)
    if is_new:
        await versions.flush()


class StaleCheck:
    """The check of one load into the table or base at `path`, through `file` or else by a command."""

    def __init__(self, site: Site, path: bytes, file: bytes | None, saver: Process) -> None:
        self._site, self._path, self._file, self._saver = site, path, file or path, saver
        self._had: list[SourceVersion] = []
        self._own: list[SourceVersion] = []
        # What only other agents have had. One of them may have handed its copy on.
        self._foreign: list[SourceVersion] = []
        self._is_upsert = False
        self._own_read: SourceVersion | None = None
        self._script_read: SourceVersion | None = None
        self._current: dict[Format, RowHasher] = {}
        # The table and the save, in each format in which both could be hashed.
        self._pairs: dict[Format, tuple[RowHashes, RowHashes]] = {}
        self._written: SourceVersion | None = None
        # How many rows differ between the two looks, if they could be compared.
        self.rows_changed: int | None = None

    @property
    def is_forced(self) -> bool:
        return self._site.source_log.versions.is_forced(self._file)

    @property
    def rows_before(self) -> int | None:
        """If they were counted."""
        return next((export.count for export in self._current.values()), None)

    @property
    def is_outdated(self) -> bool:
        """Whether any agent has had the rows otherwise than they are."""
        return not all(map(self._is_current, self._had + self._foreign))

    async def look_before(self, export: Exporter, count_cells: Callable[[], int] | None = None) -> None:
        """`count_cells` is for an upsert. The table that it leaves does not show how little it gave."""
        site = self._site
        versions = await site.source_log.versions_of(site.id, self._path, self._saver)
        self._had = unsettled(versions.agent)
        self._own = unsettled(versions.saver) if any(not one.is_partial for one in versions.saver) else []
        known = {tag for one in versions.agent for tag in (one.tag, *one.settles)}
        others = await site.source_log.versions_of_others(site.id, self._path)
        self._foreign = [one for one in others if one.tag not in known]
        self._is_upsert = count_cells is not None
        if self._is_upsert and self._file == self._path:
            # `materialize` sets rows from files of their own. It is stale only as a copy of some export.
            self._foreign += [one for one in self._had if not one.is_written]
            self._had, self._own = [], []
        if count_cells and self._foreign:
            cells = await trio.to_thread.run_sync(count_cells)
            self._foreign = [one for one in self._foreign if 2 * cells > _cells_in(one)]
        for form in sorted({_form_of(one) for one in self._had + self._own + self._foreign}):
            self._current[form] = await export(form)
        self._own_read, self._script_read = versions.own_read, versions.script_read

    async def look_after(self, export: Exporter, columns: Collection[str], log: BaseLog | None = None) -> int:
        """Raises if the rows as saved take back a change. Returns how many there are."""
        forms: list[Format] = [*self._current] or ["csv"]
        saved = {form: await export(form) for form in forms}
        after = await trio.to_thread.run_sync(self._hash, saved, columns)
        is_fresh = self._has_just_read(columns)
        origin = await trio.to_thread.run_sync(self._foreign_origin, saved)
        cause = None if self.is_forced else await self._cause(self._had + origin, log, is_fresh=is_fresh)
        if cause and (not self._own or await self._cause(self._own, log, is_fresh=is_fresh)):
            tags = [one.tag for one in self._had + self._own + origin]
            self._site.source_log.versions.note_refusal(self._site.id, self._path, self._saver, tags)
            raise self.refusal(cause)
        first = saved[forms[0]]
        self._written = await trio.to_thread.run_sync(
            self._version_of, first, after, log.commit if log else 0
        )
        return first.count

    async def upsert(self, loader: Loader, read: Callable[[], Iterator[Batch]]) -> Loaded:
        """Upserts between the two looks, if the source has transactions in which to take them."""
        if not (await loader.tables.database()).atomic:
            return await loader.load(read(), "upsert")
        async with loader.loading("upsert") as loading:
            await self.look_before(loading.export, lambda: count_cells(read()))
            await loading.add(read())
            if self.rows_before is not None:
                await self.look_after(loading.export, loading.columns)
        return loading.total

    def note_saved(self) -> None:
        versions = self._site.source_log.versions
        if self._written:
            versions.note(self._site.id, self._path, self._written, self._saver)
        versions.end_force(self._file)

    def note_changes_saved(self) -> None:
        """For an upsert, whose writer has had only the rows that it changed."""
        if (written := self._written) and written.hashes and written.changes:
            keys = {key for key, _ in msgspec.msgpack.decode(written.changes, type=set[Cell])}
            hashes = unpacked_hashes(written.hashes).of_rows(keys).packed()
            self._written = replace(
                written, tag=f"{written.tag}+", hashes=hashes, is_partial=True, settles=()
            )
        else:
            self._written = None
        self.note_saved()

    def refusal(self, cause: str, code: int = errno.ESTALE) -> CairnError:
        if self._file == self._path:
            return CairnError(code, f"{cause} To load it anyway, use --force, or `force: true` in a step.")
        return self._site.refusal(self._file, f"{cause} {how_to_force(self._file)}", code)

    def _is_current(self, version: SourceVersion) -> bool:
        return version.tag == self._current[_form_of(version)].digest

    def _foreign_origin(self, saved: dict[Format, RowHasher]) -> list[SourceVersion]:
        """The older export of another agent's that the save seems made from, if there is one. It blocks."""
        older = [one for one in self._foreign if not self._is_current(one)]
        if unedited := [one for one in older if one.tag == saved[_form_of(one)].digest]:
            return unedited
        compared = [one for one in older if one.hashes and _form_of(one) in self._pairs]
        exports = [self._export_of(one) for one in compared]
        if self._is_upsert:
            # It leaves newer rows in place whatever it was made from, so they are no sign of a newer copy.
            exports = [one._replace(saved=one.saved.of_rows(one.hashes.rows)) for one in exports]
        at = closest_origin(exports)
        return [] if at is None else [compared[at]]

    def _export_of(self, version: SourceVersion) -> Export:
        """For one that can be compared."""
        hashes, pair = unpacked_hashes(version.hashes or b""), self._pairs[_form_of(version)]
        if version in self._foreign:
            return Export(hashes, *pair, is_read=True, is_foreign=True)
        written = msgspec.msgpack.decode(version.changes, type=set[Cell]) if version.changes else set()
        return Export(
            hashes, *pair, version.is_read, written if version.is_written else None, version.is_seen
        )

    def _has_just_read(self, columns: Collection[str]) -> bool:
        """Whether the saver has read the rows as they are. If it picks columns, its script's read will do."""
        had = (unpacked_hashes(one.hashes) for one in self._had + self._own if one.hashes)
        is_picked = any(not set(one.columns) <= set(columns) for one in had)
        read = self._own_read or (self._script_read if is_picked else None)
        return read is not None and any(read.tag == now.digest for now in self._current.values())

    def _hash(self, saved: dict[Format, RowHasher], columns: Collection[str]) -> RowHashes | None:
        """Returns the hashes of the first."""
        after = {form: export.hashes() for form, export in saved.items()}
        for form, export in self._current.items():
            if (hashes := after[form]) and (before := export.hashes()):
                self._pairs[form] = before, hashes.only(columns)
        first = next(iter(after.values()))
        return first.only(columns) if first and not first.is_whole else first

    def _version_of(self, saved: RowHasher, hashes: RowHashes | None, commit: int) -> SourceVersion:
        changed: set[Cell] = set()
        if hashes and saved.form in self._pairs:
            changed = differences(self._pairs[saved.form][0], hashes)
            self.rows_changed = len({key for key, column in changed if column})
        # What has no hashes would refuse every later save.
        settled = [one for one in self._had if not one.hashes] if self.is_forced or saved.is_whole else []
        return SourceVersion(
            saved.digest,
            hashes.packed() if hashes else None,
            is_partial=not saved.is_whole,
            is_seen=True,
            is_written=True,
            settles=tuple(one.tag for one in (self._had if self.is_forced and saved.is_whole else settled)),
            changes=msgspec.msgpack.encode(changed) if 0 < len(changed) <= _MAX_WRITTEN_CELLS else None,
            commit=commit,
            is_staged=bool(self._site.source_log.tree.branch),
            null_row=saved.null_row,
        )

    async def _cause(
        self, versions: list[SourceVersion], log: BaseLog | None, *, is_fresh: bool
    ) -> str | None:
        exports = []
        for one in versions:
            if one.hashes and _form_of(one) in self._pairs:
                exports.append(self._export_of(one))
            elif not self._is_current(one) and (log is None or await log.changed_by_others(one.commit)):
                return (
                    "it has changed since an export that this may be made from, and cannot be compared row "
                    "by row. Make sure that your copy is of the latest."
                )
        keys = await trio.to_thread.run_sync(partial(rows_taken_back, exports, has_just_read=is_fresh))
        if keys and log:
            keys &= await log.changed_by_others(min(one.commit for one in versions))
        if not keys:
            return None
        rows = f"{len(keys):,} rows" if len(keys) > 1 else "a row"
        return (
            f"it would take back changes to {rows}, made after your copy. Read it again, and redo your edit."
        )


def _cells_in(version: SourceVersion) -> int:
    """One that has no hashes is taken for the smallest that lacks them."""
    return unpacked_hashes(version.hashes).cell_count if version.hashes else MAX_CELLS


def _form_of(version: SourceVersion) -> Format:
    return "csv" if version.tag.startswith("csv") else "jsonl"
