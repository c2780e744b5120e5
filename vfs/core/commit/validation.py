"""Validating the files of a commit, as Postgres requires. A feature says what a file must be like."""

import errno
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from typing import NamedTuple

import trio
from msgspec.structs import replace

from backends.errors import CairnError, Fault, UnfinishedError
from backends.postgres.api.calls import Calls
from backends.postgres.api.rules import (
    PARSED_ROLES,
    Constraints,
    FileToValidate,
    NeedsValidation,
    Role,
    ValidationResult,
    WriteConstraints,
    write_constraints_in,
)
from backends.postgres.arguments import Op, Tree, Update
from backends.postgres.replies import Extent, Opened, QuotaRoom, Receipt
from vfs.core.commit.save_groups import DirEntry
from vfs.core.content.blocks import Blocks
from vfs.core.content.encoding import WorkspaceEncoding, legacy_as_utf8
from vfs.core.content.extents import touching
from vfs.core.content.reader import lay
from vfs.core.content.write_buffer import edit_of
from vfs.core.lru import LruDict
from vfs.formats.paths import display_path

FAULTS_NAMED = 50
_FILES_BETWEEN_PAUSES = 100


class Content(NamedTuple):
    """The bytes of a file that is to be validated."""

    size: int
    read: Callable[[int, int], Awaitable[bytes]]
    # Where there are new bytes. Up to 1 KiB around each span can be read too.
    spans: Sequence[tuple[int, int]]
    is_whole: bool
    # The workspace's, for text that is not UTF-8.
    encoding: str | None = None


class Screen:
    """A check that reads a run of consecutive writes as they come. This default leaves all to the commit."""

    async def feed(self, data: bytes) -> ValidationResult | None:
        """Raises what is wrong, but only if no later bytes could put it right. Returns what the file
        claims once that is settled, if it is new: only Postgres can check that."""
        return None

    async def fault_in(self, claims: ValidationResult, calls: Calls, inode: int) -> Fault | None:
        """Asks Postgres whether a commit would refuse the claims."""
        return None


class BrokenRuleError(CairnError):
    """A check has refused a file."""


class Rules:
    """The hook through which a feature says what files must be like. This default refuses what needs it."""

    async def check(self, role: Role, constraints: Constraints, content: Content) -> ValidationResult:
        """Raises what is wrong, without naming the file."""
        raise CairnError(errno.EINVAL, "this client cannot check rules. Call vfs.features.provide first.")

    def screen(
        self, constraints: WriteConstraints, start: int, before: bytes, encoding: str | None
    ) -> Screen:
        """For a run of writes, given its offset, the bytes before it and the workspace's encoding."""
        return Screen()

    def is_scratch(self, name: bytes, *, is_temporary: bool = False) -> bool:
        """Whether Postgres is to refuse a file's name where it takes no scratch."""
        return False

    def constraints_by_name(self, name: bytes) -> WriteConstraints | None:
        """What a file on main is held to for its name alone, whatever Postgres says. It has no digest."""
        return None

    def likely_role(self, name: bytes, constraints: Constraints, *, is_whole: bool) -> Role | None:
        """The role that Postgres will probably give a saved file. None if the save is too little to check."""
        return None


class Validator:
    """Runs the checks that Postgres asks for, and remembers what each open file's writes are held to."""

    def __init__(self, rules: Callable[[], Rules], blocks: Blocks, encoding: WorkspaceEncoding) -> None:
        self.rules, self._blocks, self._encoding = rules, blocks, encoding
        self.write_constraints: LruDict[tuple[Tree, int], WriteConstraints] = LruDict(1000)
        self.quota_rooms: LruDict[tuple[Tree, int], QuotaRoom | None] = LruDict(1000)
        self._constraints: LruDict[str, Constraints] = LruDict(1000)
        # The constraints that each folder was last under. One that is not here is likely to be like the last.
        self._digests: LruDict[int, str | None] = LruDict(10_000)
        self._last: str | None = None

    def note_opened(self, tree: Tree, place: DirEntry, inode: int, reply: Opened | Receipt) -> None:
        """Remembers what Postgres has said of a file that is being made, or opened to write."""
        self.quota_rooms[tree, inode] = reply.quota_room
        if not tree.branch and (by_name := self.rules().constraints_by_name(place.name)):
            self.write_constraints[tree, inode] = by_name
            return
        if (given := write_constraints_in(reply.write_constraints)) is None:
            self.write_constraints.pop((tree, inode), None)
            return
        # Compiled constraints are cached by identity.
        self._constraints[given.digest] = constraints = self._constraints.get(given.digest, given.constraints)
        self._digests[place.folder] = given.digest
        self.write_constraints[tree, inode] = replace(given, constraints=constraints)

    async def prevalidate(self, place: DirEntry, ops: Sequence[Op]) -> dict[str, ValidationResult]:
        """The result that a small save is likely to need. A wrong guess costs only a second trip."""
        digest, op = self._digests.get(place.folder, self._last), ops[0]
        constraints = self._constraints.get(digest) if digest else None
        if constraints is None or not isinstance(op, Update) or (edit := op.edit) is None or not edit.extents:
            return {}
        role = self.rules().likely_role(place.name, constraints, is_whole=edit.keep == 0)
        if role is None or any(extent.block for extent in edit.extents):
            return {}
        spans = [(edit.extents[0].start, edit.size)]
        content = Content(
            edit.size, partial(self._read, edit.extents), spans, edit.keep == 0, self._encoding.name
        )
        try:
            return {f"{role}:{digest}:op 0": await self.rules().check(role, constraints, content)}
        except CairnError:
            return {}

    def learn(self, place: DirEntry, receipt: Receipt) -> None:
        self._digests[place.folder] = receipt.constraints
        if receipt.constraints is None or (
            receipt.constraints in self._constraints and not self._constraints[receipt.constraints].schema
        ):
            self._last = receipt.constraints

    async def validate_all(self, needed: NeedsValidation) -> dict[str, ValidationResult]:
        """Raises if any file is at fault, and names them all."""
        by_digest = dict(needed.constraints)
        for digest, own in needed.constraints:
            self._constraints[digest] = own
        results, faults, is_unfinished = {}, list(needed.faults), False
        for number, file in enumerate(needed.subjects, 1):
            try:
                results[file.key] = await self._validate(file, by_digest.get(file.digest, Constraints()))
            except CairnError as error:
                if error.errno == errno.EIO:
                    raise
                faults.append(error.fault._replace(path=file.path))
                is_unfinished = isinstance(error, UnfinishedError)
            if number % _FILES_BETWEEN_PAUSES == 0:
                await trio.lowlevel.checkpoint()
        if faults:
            kind = UnfinishedError if is_unfinished and len(faults) == 1 else BrokenRuleError
            path = None if needed.new_schema else faults[0].path
            faults.sort(key=lambda fault: (fault.path, fault.text))
            raise kind(errno.EINVAL, refusal_text(faults, new_schema=needed.new_schema), path, faults)
        return results

    async def _validate(self, file: FileToValidate, constraints: Constraints) -> ValidationResult:
        result = await self.rules().check(file.role, constraints, await self._content(file))
        return (
            result
            if result.output is None
            else ValidationResult(edit=await edit_of(self._blocks, result.output))
        )

    async def _content(self, file: FileToValidate) -> Content:
        extents = sorted(file.extents, key=lambda extent: extent.start)
        spans = file.spans or [(extent.start, extent.stop) for extent in extents]
        read, is_whole = partial(self._read, extents), file.spans is None
        if file.is_legacy_text and file.role in PARSED_ROLES:
            data = legacy_as_utf8(await read(0, file.size), self._encoding.name)
            read = partial(self._read, [Extent(0, len(data), data)])
            return Content(len(data), read, [(0, len(data))], True, self._encoding.name)
        return Content(file.size, read, _joined(spans), is_whole, self._encoding.name)

    async def _read(self, extents: list[Extent], start: int, stop: int) -> bytes:
        data = bytearray(stop - start)
        await lay(extents[touching(extents, start, stop)] if data else [], start, data, self._blocks.get)
        return bytes(data)


def _joined(spans: Sequence[tuple[int, int]]) -> list[tuple[int, int]]:
    joined: list[tuple[int, int]] = []
    for start, stop in spans:
        joined.append((joined.pop()[0] if joined and joined[-1][1] == start else start, stop))
    return joined


def fault_text(fault: Fault) -> str:
    return f"{display_path(fault.path)}: {fault.text}"


def refusal_text(
    faults: Sequence[Fault], describe: Callable[[Fault], str] = fault_text, *, new_schema: bool = False
) -> str:
    """`describe` words each fault of several."""
    if len(faults) == 1 and not new_schema:
        return f"{display_path(faults[0].path)}: not saved: {faults[0].text}"
    lines = [f"  {describe(fault)}" for fault in faults[:FAULTS_NAMED]]
    if len(faults) > FAULTS_NAMED:
        lines.append(f"  and {len(faults) - FAULTS_NAMED:,} more")
    if not new_schema:
        return "\n".join(["Nothing was changed, because these break the rules:", *lines])
    advice = "Put them right first, or change them and the schema together in a branch."
    return "\n".join(["Nothing was changed, because these would not fit the new schema:", *lines, advice])
