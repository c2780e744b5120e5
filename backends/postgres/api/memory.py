"""The functions for links, provenance, playbooks, near duplicates and a base's records."""

from collections.abc import Sequence
from typing import Literal

from msgspec import Raw, Struct

from backends.postgres.api.calls import StoredFile
from backends.postgres.api.leased import SubjectCalls, as_json
from backends.postgres.api.rules import StoredLink
from backends.postgres.api.search import Written, array_text
from backends.postgres.replies import Reply

# pgvector sends the number of dimensions, and two unused bytes, before the numbers.
_HEADER = 4


class Named(Reply, frozen=True):
    """A file that has a name, or had it."""

    file: StoredFile
    written: int
    paths: list[bytes]
    given: int
    lost: int | None


class Linker(Reply, frozen=True, gc=False):
    file: StoredFile
    written: int
    links: list[StoredLink]
    # Only for a search.
    writer: Written | None


class Linkers(Reply, frozen=True):
    slugs: set[str]
    known: list[Linker]
    # These come with no links, and are for the client to read.
    unread: list[Linker]


class FileRead(Reply, frozen=True):
    # Where it is now, or was last.
    path: bytes
    commit: int
    # Of a row or an object that nothing in the workspace has changed, it is `outside`.
    state: Literal["unchanged", "changed", "removed", "outside"]
    changed: int | None = None
    changed_by: str | None = None
    is_outside: bool = False


class LinkCalls(SubjectCalls):
    async def named(self, slugs: Sequence[str]) -> list[list[Named]]:
        return await self._slow_call(list[list[Named]], "api_named", as_json(slugs))

    async def linking(self, paths: Sequence[bytes], *, for_search: bool) -> Linkers:
        return await self._slow_call(Linkers, "api_linking", as_json(paths), for_search)

    async def readings(
        self, versions: Sequence[tuple[int, int]], most: int, *, only_changed: bool = False
    ) -> list[list[FileRead]]:
        """Each version is an inode, and the commit that made it."""
        return await self._slow_call(
            list[list[FileRead]], "api_readings", as_json(versions), most, only_changed
        )


class MemoryCalls(SubjectCalls):
    async def playbook_files(self, names: Sequence[bytes], word: str, bits: list[int]) -> list[StoredFile]:
        return await self._slow_call(
            list[StoredFile], "api_playbook_files", as_json(names), word, array_text(bits)
        )

    async def file_vectors(
        self, vector_set: int, files: Sequence[StoredFile], passages: int
    ) -> list[bytes | None]:
        """Each as big-endian numbers of half precision."""
        versions = as_json([(file.inode, file.version) for file in files])
        sent = await self._slow_call(list[bytes | None], "api_file_vectors", vector_set, versions, passages)
        return [vector and vector[_HEADER:] for vector in sent]


class Sieve(Struct, omit_defaults=True, frozen=True):
    """Narrows what Postgres sends. The caller still tests what it gets."""

    # A jsonpath predicate on a record's fields.
    test: str | None = None
    # A record has one of these names, none of which is given twice, and these bytes in its name.
    names: Sequence[bytes] | None = None
    needle: bytes | None = None
    # The fields to leave out.
    unused: Sequence[str] = ()
    limit: int | None = None


class Sifted(Reply, frozen=True):
    names: list[bytes]
    # A JSON array with an object for each name. It is left to the caller, so that numbers keep their digits.
    fields: Raw
    # Those that Postgres has not seen parsed by this schema.
    files: list[StoredFile]
    # For each name.
    written: list[int]


class FormerName(Reply, frozen=True):
    slug: str
    lost: int
    name_now: bytes
    # Whether another record has it now.
    is_taken: bool


class RecordCalls(SubjectCalls):
    async def sifted(self, base: bytes, schema: object, sieve: Sieve) -> Sifted:
        return await self._slow_call(Sifted, "api_records", base, as_json(schema), as_json(sieve))

    async def former_names(self, folder: bytes) -> list[FormerName]:
        """The oldest first."""
        return await self._slow_call(list[FormerName], "api_former_names", folder)

    async def files(self, base: bytes, names: Sequence[bytes]) -> list[StoredFile]:
        """The records that have those names, with any that are still empty."""
        return (await self.sifted(base, None, Sieve(names=names))).files
