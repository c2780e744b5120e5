"""The functions for rules, and what a commit and its checks tell each other."""

from typing import Any, Literal

from msgspec import Raw, Struct, json

from backends.errors import Fault
from backends.postgres.api.leased import NOTHING, SubjectCalls, as_json
from backends.postgres.arguments import Edit
from backends.postgres.replies import Extent, Reply, Stat

# A binding is a function's own file. One under its glob has the role `function`.
Role = Literal["schema", "policy", "ontology", "record", "file", "workflow", "binding", "function"]
# A file in one of these is parsed as text.
PARSED_ROLES = ("record", "schema", "policy", "ontology", "workflow", "binding")

# An inode and the commit that made its version; or a path, and the latest commit when it was read.
Read = tuple[int | bytes, int]
# A target, its line, its field, and the folder that a relation is to.
StoredLink = tuple[str, int, str | None, str | None]


class Constraints(Struct, frozen=True):
    """What the files of a folder are held to. The core does not look into a schema or a pattern."""

    # The folder's path, if it is a base.
    base: bytes | None = None
    schema: dict[str, Any] | None = None
    # Each with its policy's path, unless that is hidden.
    forbidden: list[tuple[bytes | None, list[Any]]] = []
    # For one file: its path, and the functions that it must pass, each with its path unless that is hidden.
    path: bytes = b""
    functions: list[tuple[bytes | None, dict[str, Any]]] = []


class WriteConstraints(Reply, frozen=True):
    """What a file that is being opened to write will be held to. By default, nothing."""

    role: Role = "file"
    digest: str = ""
    constraints: Constraints = Constraints()
    # The name that they hold for, which with hard links may not be the one that was opened.
    path: bytes = b""
    # For an append, the file's last bytes, if they are in the database.
    tail: bytes | None = None
    # For a record, the JSON of the fields that are stored under its name.
    fields: Raw = Raw(b"null")


def write_constraints_in(field: Raw) -> WriteConstraints | None:
    """Decodes `Opened.write_constraints` or `Receipt.write_constraints`."""
    return _WRITE_CONSTRAINTS.decode(field) if field else None


_WRITE_CONSTRAINTS = json.Decoder(WriteConstraints | None)


class FileToValidate(Reply, frozen=True):
    """A file as a commit would leave it."""

    key: str
    path: bytes
    role: Role
    digest: str
    size: int
    extents: list[Extent]
    # Where its new bytes are, if only those and their surroundings are given.
    spans: list[tuple[int, int]] | None
    is_legacy_text: bool = False


class NeedsValidation(Struct, frozen=True):
    """The reply to a commit that was not applied, because files must be validated first."""

    constraints: list[tuple[str, Constraints]]
    subjects: list[FileToValidate]
    faults: list[Fault]
    new_schema: bool


class ValidationResult(Struct, omit_defaults=True, frozen=True):
    """That a file has passed, and what is to be kept of it."""

    spec: Any = None
    fields: Raw | None = None
    # Each a label, a digest of its plain values, and its relations as their targets and folders.
    keys: list[tuple[str, str, list[tuple[str, str]]]] | None = None
    links: list[StoredLink] | None = None
    # What a function has made of it. The core turns `output` into `edit`.
    output: bytes | None = None
    edit: Edit | None = None


class Notes(Struct, omit_defaults=True):
    """What goes with a commit's ops."""

    reads: list[Read] | None = None
    results: dict[str, ValidationResult] = {}
    # More commits are to come, which may bring the records that this one's relations name.
    unfinished: bool = False


class RuleFile(Reply, frozen=True):
    folder_path: bytes
    folder: int
    name: bytes
    spec: dict[str, Any] | None

    @property
    def path(self) -> bytes:
        return self.folder_path + b"/" + self.name


class RuleCalls(SubjectCalls):
    async def note_read(self, version: Stat) -> None:
        await self._call(NOTHING, "api_note_read", version.inode, version.version)

    async def record_fault(self, inode: int, digest: str, result: ValidationResult) -> Fault | None:
        """What is wrong, if a commit would refuse these keys or relations."""
        return await self._call(Fault | None, "api_record_fault", inode, digest, as_json(result))

    async def files(self) -> list[RuleFile]:
        return await self._call(list[RuleFile], "api_rule_files")
